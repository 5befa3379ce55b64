//! Only an engine that has a permit runs code without memory checks.

use stillpoint_kernel::engine::UncheckedPermit;
use stillpoint_kernel::protocol::{Action, Options, Source, Summary, Tier};

use crate::{options, with_engine};

const EBPF: Source<'_> = Source::Assembly("mov %r0, 7\nexit");
const IR: Source<'_> = Source::Ir("func @entry() -> i64 {\n  return 7\n}");

#[test]
fn unchecked_ebpf_and_compiled_ir_need_a_permit() {
    // SAFETY: both programs only return a number.
    let permit = unsafe { UncheckedPermit::new() };
    for tier in Tier::ALL {
        for (source, checked) in [(EBPF, false), (IR, true)] {
            let load = || Action::Load(source, Options { checked, ..options(tier) });
            with_engine(None, |engine| {
                let outcome = engine.act::<Summary>(load()).and_then(|_| engine.run());
                let refusal = Err("this engine runs no code without memory checks".into());
                assert_eq!(outcome, if tier == Tier::Interp { Ok(7) } else { refusal });
            });
            with_engine(Some(permit), |engine| {
                assert_eq!(engine.act::<Summary>(load()).and_then(|_| engine.run()), Ok(7));
            });
        }
    }
}
