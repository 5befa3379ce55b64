//! A supervisor in this process.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;
use std::{mem, ptr};

use anyhow::Result;
use stillpoint_alloc::{Allocator, CodeMemory, MappedCode, System};
use stillpoint_bpf::Program;
use stillpoint_supervisor::protocol::{Request, RequestError, Response};
use stillpoint_supervisor::{CancelFn, Environment, Supervisor};

use crate::client::Client;
use crate::events;
use crate::output::{self, FAULTED, note};
use crate::{observers, watchdog};

/// Runs programs on the calling thread.
impl Client for Supervisor<Process> {
    fn request(&mut self, request: Request<'_>) -> Result<Response> {
        Ok(self.serve(request))
    }
}

/// Has a crash end the command as a fault. For code without checks, which can cause one.
pub fn blame_crashes_on_the_program() {
    extern "C" fn report(signal: libc::c_int) {
        let cause = match signal {
            libc::SIGFPE => "a division by zero, or one that overflows",
            libc::SIGILL => "an illegal instruction",
            _ => "bad pointer",
        };
        let rest = ": the program runs without checks, and crashed. `--tier interp` shows where\n";
        // SAFETY: both calls are safe in a signal handler.
        unsafe {
            for part in ["stillpoint: ", cause, rest] {
                libc::write(libc::STDERR_FILENO, part.as_ptr().cast(), part.len());
            }
            libc::_exit(FAULTED.into());
        }
    }

    // SAFETY: all zeros is a valid action, and `report` is fit to be a handler. It runs on the
    // spare stack that Rust gives each thread, since the program may have spoilt its own.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (report as *const () as usize, libc::SA_ONSTACK);
        for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL] {
            libc::sigaction(signal, &action, ptr::null_mut());
        }
    }
}

/// What a Linux process lends to a supervisor.
pub struct Process;

// SAFETY: the command does all its work on a thread that `main` gives twice that stack. Every
// request is made from the user's own command line.
unsafe impl Environment for Process {
    const PROGRAM_STACK: usize = 8 << 20;

    fn allocator(&self) -> &(impl Allocator + Sync) {
        &System
    }

    fn code_memory(&self) -> &dyn CodeMemory {
        &MappedCode
    }

    fn now(&self) -> Duration {
        read_clock(libc::CLOCK_MONOTONIC)
    }

    fn cpu_time() -> Duration {
        read_clock(libc::CLOCK_THREAD_CPUTIME_ID)
    }

    fn secret(&self) -> u64 {
        RandomState::new().hash_one(())
    }

    fn supervise(&self, timeout: Option<Duration>, cancel: CancelFn<'_>, call: &mut dyn FnMut()) {
        match timeout {
            Some(timeout) => watchdog::with_deadline(timeout, cancel, call),
            None => call(),
        }
    }

    fn print(&self, line: &str) {
        note!("{line}");
    }

    fn write(&self, bytes: &[u8]) {
        output::note_bytes(bytes);
    }

    fn event(&self, program: &str, map: &str, record: &[u8]) {
        if let Some(line) = events::record(program, map, record) {
            output::note_text(line);
        }
    }

    fn report(&self, program: &str, fault: &str) {
        note!("{program}: {fault}");
    }

    fn allows_unchecked(&self) -> bool {
        true
    }

    fn wants_all_lines(&self) -> bool {
        observers::want_all_lines()
    }

    fn announce<C>(&self, program: &Program<'static, C>) -> Result<(), RequestError> {
        observers::announce(program).map_err(|error| RequestError::refused(format!("{error:#}")))
    }
}

fn read_clock(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only writes `time`.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
