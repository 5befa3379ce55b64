//! Code without memory checks runs only where the environment allows it.

use stillpoint_supervisor::protocol::{ExecutionTier, LoadOptions, ProgramSource};

use crate::{CHECKED, Process, options, with_supervisor};

const EBPF: ProgramSource<'_> = ProgramSource::Assembly("mov %r0, 7\nexit");
const IR: ProgramSource<'_> = ProgramSource::Ir("func @entry() -> i64 {\n  return 7\n}");

#[test]
fn unchecked_ebpf_and_compiled_ir_must_be_allowed() {
    for tier in ExecutionTier::ALL {
        for (source, unchecked) in [(EBPF, true), (IR, false)] {
            let options = || LoadOptions { unchecked, ..options(tier) };
            with_supervisor(CHECKED, |it| {
                let outcome = it.load(source, options()).map(|_| it.run()).map_err(|it| it.message);
                let refusal = Err("this supervisor runs no code without memory checks".into());
                assert_eq!(outcome, if tier == ExecutionTier::Interp { Ok(7) } else { refusal });
            });
            with_supervisor(&const { Process { allows_unchecked: true, ..*CHECKED } }, |it| {
                it.load(source, options()).unwrap();
                assert_eq!(it.run(), 7);
            });
        }
    }
}
