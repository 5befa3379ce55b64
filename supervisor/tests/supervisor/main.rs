//! A supervisor in a process, where its requests can be tried without booting.

mod cpus;
mod hooks;
mod replace;
mod unchecked;

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;
use std::{panic, thread};

use stillpoint_alloc::{Allocator, CodeMemory, MappedCode, System};
use stillpoint_supervisor::protocol::{
    self, Action, ExecutionTier, Invocation, LoadOptions, ProgramSource, ProgramSpec,
    ProgramSummary, Reply, Request, RequestError, Response,
};
use stillpoint_supervisor::{CancelFn, Environment, STACK_RESERVE, Supervisor};

struct Process {
    allows_unchecked: bool,
    cpus: usize,
    /// It holds up a program that prints.
    gate: Option<&'static cpus::Gate>,
}

const CHECKED: &Process = &Process { allows_unchecked: false, cpus: 1, gate: None };

/// Twice what a call needs.
const STACK: usize = 2 * (Process::PROGRAM_STACK + STACK_RESERVE);

// SAFETY: programs are called only on threads that have `STACK`. The unchecked programs of these tests
// only return a number.
unsafe impl Environment for Process {
    const PROGRAM_STACK: usize = 1 << 20;

    fn allocator(&self) -> &(impl Allocator + Sync) {
        &System
    }

    fn code_memory(&self) -> &dyn CodeMemory {
        &MappedCode
    }

    fn now(&self) -> Duration {
        Duration::ZERO
    }

    fn cpu_time() -> Duration {
        Duration::ZERO
    }

    fn secret(&self) -> u64 {
        RandomState::new().hash_one(())
    }

    fn supervise(&self, _: Option<Duration>, _: CancelFn<'_>, call: &mut dyn FnMut()) {
        call();
    }

    fn print(&self, _: &str) {
        self.gate.inspect(|gate| gate.pass());
    }

    fn write(&self, _: &[u8]) {}

    fn event(&self, _: &str, _: &str, _: &[u8]) {}

    fn report(&self, _: &str, _: &str) {}

    fn cpus(&self) -> usize {
        self.cpus
    }

    fn wait_until(&self, is_ready: &dyn Fn() -> bool) {
        self.gate.inspect(|gate| gate.open());
        while !is_ready() {
            thread::yield_now();
        }
    }

    fn allows_unchecked(&self) -> bool {
        self.allows_unchecked
    }
}

/// A supervisor, whose one program is called `p`.
struct Fixture(Supervisor<Process>);

fn with_supervisor(process: &'static Process, test: impl FnOnce(&mut Fixture) + Send) {
    thread::scope(|scope| {
        let run = || test(&mut Fixture(Supervisor::new(process)));
        let thread = thread::Builder::new().stack_size(STACK).spawn_scoped(scope, run);
        thread.unwrap().join().unwrap_or_else(|payload| panic::resume_unwind(payload));
    });
}

type Answer<T> = Result<T, RequestError>;

impl Fixture {
    /// The request and the response are encoded and decoded on the way.
    fn ask<T: TryFrom<Reply, Error = RequestError>>(&mut self, request: Request<'_>) -> Answer<T> {
        let request = protocol::encode(&request).unwrap();
        let response = self.0.serve(protocol::decode(&request).unwrap());
        let response: Response = protocol::decode(&protocol::encode(&response).unwrap()).unwrap();
        Ok(response?.try_into().unwrap())
    }

    fn act<T: TryFrom<Reply, Error = RequestError>>(&mut self, action: Action<'_>) -> Answer<T> {
        self.ask(Request::Program("p", action))
    }

    fn load(&mut self, source: ProgramSource<'_>, options: LoadOptions) -> Answer<ProgramSummary> {
        self.ask(Request::Load(ProgramSpec { name: "p", source, options }))
    }

    fn run(&mut self) -> u64 {
        self.act(Action::Run { call: Invocation::default(), memory: Some(&[]) }).unwrap()
    }
}

fn options(tier: ExecutionTier) -> LoadOptions {
    LoadOptions { tier, heap: 1 << 20, ..LoadOptions::default() }
}
