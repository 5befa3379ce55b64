//! Tests of the Lox engine, in one binary.

mod book;
mod command;
mod engine;
mod generate;
mod generated;

use std::cell::RefCell;
use std::num::NonZeroU64;
use std::{fmt, thread};

use stillpoint_alloc::{CodeHeap, System};
use stillpoint_codegen::{Tier, Verify};
use stillpoint_lox::{Options, Platform, Program, Stats, Vm};
use stillpoint_runtime::Registry;

#[derive(Default)]
struct Recorder(RefCell<String>);

impl Platform for Recorder {
    fn write(&self, text: &str) -> fmt::Result {
        self.0.borrow_mut().push_str(text);
        Ok(())
    }

    fn clock(&self) -> f64 {
        0.0
    }
}

/// What a script shows of itself.
#[derive(Debug, Default, PartialEq)]
struct Shown {
    output: String,
    syntax_errors: Option<String>,
    runtime_error: Option<String>,
}

fn interpreted() -> Options {
    Options { compiler: None, heap_bytes: 64 << 20, stack_bytes: 1 << 20, ..Options::default() }
}

/// With the compiler's checks of its own work.
fn compiled(tier: Tier, threshold: u32) -> Options {
    let mut compiler = stillpoint_codegen::Options::new(tier);
    compiler.verify = Verify::EachPass;
    Options { compiler: Some(compiler), threshold, ..interpreted() }
}

fn stressed(options: Options, every: u64) -> Options {
    Options { gc_stress: NonZeroU64::new(every), ..options }
}

fn failing(options: Options, seed: u64) -> Options {
    Options { failing_guards: Some(seed), ..options }
}

/// Calls `run` with a `Vm` for `source`, on a stack that is large enough for it.
fn with_vm(
    source: &str,
    options: Options,
    run: impl FnOnce(&Vm<'_>) -> Option<String> + Send,
) -> (Shown, Stats) {
    let work = move || {
        let program = match Program::parse(source) {
            Ok(program) => program,
            Err(errors) => {
                let syntax_errors = Some(errors.to_string());
                return (Shown { syntax_errors, ..Shown::default() }, Stats::default());
            }
        };
        let (recorder, code) = (Recorder::default(), CodeHeap::mapped(64 << 20).unwrap());
        let registry = Registry::new(&System, &code);
        let vm = Vm::new(&program, &recorder, &System, &registry, options).unwrap();
        let runtime_error = run(&vm);
        (Shown { output: recorder.0.take(), syntax_errors: None, runtime_error }, vm.stats())
    };
    let builder = thread::Builder::new().stack_size(options.stack_bytes + (4 << 20));
    thread::scope(|scope| builder.spawn_scoped(scope, work).unwrap().join().unwrap())
}

fn run_vm(vm: &Vm<'_>) -> Option<String> {
    // SAFETY: `with_vm` has made the stack, and the target is this processor.
    unsafe { vm.run() }.err().map(|error| error.to_string())
}

fn run(source: &str, options: Options) -> (Shown, Stats) {
    with_vm(source, options, run_vm)
}
