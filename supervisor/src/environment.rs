//! What a supervisor needs of the kernel or the process that it runs in.

use core::time::Duration;

use stillpoint_alloc::{Allocator, CodeMemory};
use stillpoint_bpf::Program;
use stillpoint_codegen::Target;

use crate::protocol::{LoadOptions, RequestError, refusal};

/// The stack that the collector and the helpers may need below a program's own frames.
pub const STACK_RESERVE: usize = 256 << 10;

/// Stops the running program at its next poll. It may be called from an interrupt handler.
pub type CancelFn<'a> = &'a (dyn Fn() + Sync);

/// The services of the machine that a [`Supervisor`](crate::Supervisor) runs on.
///
/// # Safety
/// 1. [`supervise`](Self::supervise) makes its call with [`PROGRAM_STACK`](Self::PROGRAM_STACK)
///    and [`STACK_RESERVE`] bytes of stack to spare, on whichever CPU it is called. Compiled code
///    takes that on trust, and may step over a guard page.
/// 2. If [`allows_unchecked`](Self::allows_unchecked) is true, whoever sends requests vouches for
///    such code: it stays inside its own memory and keeps the collector's rules.
pub unsafe trait Environment: Sync + 'static {
    /// The bytes of stack that a program's own frames may fill.
    const PROGRAM_STACK: usize;

    /// Memory for compilers and collectors.
    fn allocator(&self) -> &(impl Allocator + Sync);

    /// Pages for compiled code.
    fn code_memory(&self) -> &dyn CodeMemory;

    /// A clock that never goes back.
    fn now(&self) -> Duration;

    /// A clock that runs only while the supervisor does.
    fn cpu_time() -> Duration;

    /// A number that no program can guess.
    fn secret(&self) -> u64;

    /// Makes `call` once, and invokes `cancel` if it outlasts `timeout`.
    fn supervise(&self, timeout: Option<Duration>, cancel: CancelFn<'_>, call: &mut dyn FnMut());

    /// Shows a line that a program printed.
    fn print(&self, line: &str);

    /// Shows some bytes that a program wrote through libc. They may be anything.
    fn write(&self, bytes: &[u8]);

    /// Shows a record that a program put in its ring buffer or perf event array `map`. They come
    /// after each call, in the order in which they were submitted.
    fn event(&self, program: &str, map: &str, record: &[u8]);

    /// Logs a fault that no request is waiting to hear of.
    fn report(&self, program: &str, fault: &str);

    /// How many CPUs packets are spread over. It is at least 1, and never changes.
    fn cpus(&self) -> usize {
        1
    }

    /// Returns once `is_ready` gives true. That may take as long as a call on another CPU, so it is
    /// better to sleep, and to ask again after each [`wake_waiters`](Self::wake_waiters).
    fn wait_until(&self, is_ready: &dyn Fn() -> bool) {
        while !is_ready() {
            core::hint::spin_loop();
        }
    }

    /// Says that what a CPU waits for may have come about.
    fn wake_waiters(&self) {}

    /// Whether requests may have IR compiled, or eBPF without its memory checks, or have Lox run.
    fn allows_unchecked(&self) -> bool {
        false
    }

    /// Whether eBPF is compiled with a line for every instruction, for a debugger.
    fn wants_all_lines(&self) -> bool {
        false
    }

    /// Is shown each eBPF program before its first instance is made, and may refuse it.
    fn announce<C>(&self, _program: &Program<'static, C>) -> Result<(), RequestError> {
        Ok(())
    }

    /// The processor to compile for. By default it is this one, with SSE only if the host is itself
    /// built with SSE, and so keeps that state.
    fn target(&self, options: &LoadOptions) -> Target {
        let target = Target::native();
        if options.hardened { target.hardened(self.secret()) } else { target }
    }

    /// The result of `work`, and the CPU time that it took.
    fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
        let start = Self::cpu_time();
        let result = work();
        (result, Self::cpu_time() - start)
    }
}

/// Succeeds only if obligation 2 of [`Environment`] holds.
pub fn require_unchecked(environment: &impl Environment) -> Result<(), RequestError> {
    let refusal = || refusal!("this supervisor runs no code without memory checks");
    environment.allows_unchecked().then_some(()).ok_or_else(refusal)
}

/// The result of `call`, made under [`Environment::supervise`].
pub fn supervised<T>(
    environment: &impl Environment,
    timeout: Option<Duration>,
    cancel: CancelFn<'_>,
    mut call: impl FnMut() -> T,
) -> T {
    let mut result = None;
    environment.supervise(timeout, cancel, &mut || result = Some(call()));
    result.expect("the environment makes the call")
}
