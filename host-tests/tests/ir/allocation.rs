//! Failing each allocation in turn gives an error and leaks nothing.

use std::fmt::{self, Write};

use stillpoint_alloc::{Budget, FailNth, System};
use stillpoint_codegen::interp::{self, Stop};
use stillpoint_codegen::text::{self, Cause};
use stillpoint_codegen::{Compiler, Error};
use stillpoint_tests::guard::forbid_global;
use stillpoint_tests::ir::generate;

use crate::{TIERS, setting};

type Failing = FailNth<Budget<System>>;

/// Runs `work` with its first, second and later allocation failing, until none does. It says whether
/// it ran out of memory. The first `spared` allocations succeed.
fn fail_each(spared: usize, work: impl Fn(&Failing) -> bool) {
    for n in spared.. {
        let allocator = FailNth::new(Budget::unlimited(System), n);
        let ran_out = forbid_global(|| work(&allocator));
        assert_eq!(ran_out, allocator.has_failed(), "allocation {n}");
        assert_eq!(allocator.inner().live(), 0, "allocation {n} leaks");
        if !ran_out {
            return assert!(n > spared);
        }
    }
}

#[test]
fn a_compile_survives_each_failure() {
    let cases = (0..).map(|seed| generate(seed, true));
    let cases = cases.filter(|case| (100..300).contains(&case.module.instruction_count()));
    for case in cases.take(setting("STILLPOINT_PROGRAMS", 1000) as usize / 200) {
        // The passes grow the module, so it has to be in the failing memory too.
        let source = text::print(&case.module).to_string();
        let counter = FailNth::new(System, usize::MAX);
        drop(text::parse(&source, &counter));
        for tier in TIERS {
            let mut options = case.setup.options;
            options.tier = tier;
            fail_each(counter.requests(), |allocator| {
                let mut module = text::parse(&source, allocator).unwrap();
                let outcome =
                    Compiler::new(allocator, case.setup.target, options).compile(&mut module);
                outcome.inspect_err(|error| assert_eq!(*error, Error::OutOfMemory)).is_err()
            });
        }
    }
}

struct Discard;

impl Write for Discard {
    fn write_str(&mut self, _: &str) -> fmt::Result {
        Ok(())
    }
}

#[test]
fn parsing_printing_and_interpreting_survive_each_failure() {
    let source = include_str!("../../../codegen/src/text/every_form.sir");
    fail_each(0, |allocator| match text::parse(source, allocator) {
        Err(error) => error.cause() == Cause::OutOfMemory,
        Ok(module) => {
            let numbers = module.find("numbers").unwrap();
            write!(Discard, "{}", text::print(&module)).is_err()
                || interp::run(&module, numbers, &[], &mut [], &mut ()) == Err(Stop::OutOfMemory)
        }
    });
}
