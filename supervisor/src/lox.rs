//! Scripts in Lox. Each call of one runs it from its start, with a heap and a JIT of its own.

use alloc::boxed::Box;
use alloc::vec;
use core::fmt;
use core::time::Duration;

use stillpoint_lox::{Options, Platform, Program, Stats, Vm};
use stillpoint_runtime::Registry;

use crate::environment::{Environment, STACK_RESERVE, supervised};
use crate::program::{CallResult, Callable, Executable, LoadResult, LoadedProgram};
use crate::protocol::{CodeStats, CollectorStats, ProgramSpec, RequestError, refusal};

const _: () = assert!(Vm::STACK_RESERVE <= STACK_RESERVE);

struct Script<E: 'static> {
    environment: &'static E,
    program: Program,
    options: Options,
    /// Of the last run.
    stats: Stats,
}

#[inline(never)]
pub(crate) fn load<E: Environment>(
    environment: &'static E,
    spec @ ProgramSpec { options, .. }: &ProgramSpec<'_>,
    text: &str,
) -> LoadResult {
    if !environment.allows_unchecked() || E::PROGRAM_STACK < Program::PARSER_STACK {
        return Err(refusal!("this supervisor runs no Lox, which needs trust and 1 MiB of stack"));
    }
    options.refuse_ebpf_only()?;
    // The parser recurses, so it runs on the stack for programs.
    let (program, compile_time) =
        E::timed(|| supervised(environment, None, &|| {}, || Program::parse(text)));
    let program = program.map_err(RequestError::refused)?;
    let code =
        CodeStats { instructions: program.instruction_count(), compile_time, ..Default::default() };
    let options = Options {
        compiler: options.tier.compiler().map(stillpoint_codegen::Options::new),
        target: environment.target(options),
        heap_bytes: options.heap,
        stack_bytes: E::PROGRAM_STACK,
        pause_clock: Some(|| E::cpu_time().as_nanos() as u64),
        gc_stress: options.gc_stress.map(Into::into),
        ..Options::default()
    };
    let script = Box::new(Script { environment, program, options, stats: Stats::default() });
    let entries = vec![Callable { name: "main".into(), program_type: None }];
    Ok(LoadedProgram::new(spec, script, entries, code))
}

impl<E: Environment> Platform for Script<E> {
    fn write(&self, text: &str) -> fmt::Result {
        self.environment.write(text.as_bytes());
        Ok(())
    }

    fn clock(&self) -> f64 {
        self.environment.now().as_secs_f64()
    }
}

impl<E: Environment> Script<E> {
    fn run(&self, timeout: Option<Duration>) -> Result<(CallResult, Stats), RequestError> {
        let Script { environment, ref program, options, .. } = *self;
        let registry = Registry::new(environment.allocator(), environment.code_memory());
        let vm = Vm::new(program, self, environment.allocator(), &registry, options);
        let vm = vm.map_err(RequestError::refused)?;
        let thread = vm.thread();
        // SAFETY: by the obligations of `Environment` the call is made once, with that much stack. The
        // target is the environment's own.
        let outcome = supervised(environment, timeout, &|| thread.cancel(), || unsafe { vm.run() });
        Ok((outcome.map(|()| 0).map_err(RequestError::fault), vm.stats()))
    }
}

impl<E: Environment> Executable for Script<E> {
    fn call(&mut self, _: usize, _: usize, _: &mut [u8], timeout: Option<Duration>) -> CallResult {
        let result;
        (result, self.stats) = self.run(timeout)?;
        result
    }

    fn collector_stats(&self) -> CollectorStats {
        self.stats.heap.into()
    }

    fn lazy_code_bytes(&self) -> usize {
        self.stats.code_bytes as usize
    }
}
