//! The engine on the host, where its requests can be tried without booting.

mod permit;
mod replace;

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;
use std::{panic, thread};

use stillpoint_alloc::{Allocator, CodeMemory, MappedCode, System};
use stillpoint_kernel::engine::{CALL_STACK, Cancel, Engine, Platform, UncheckedPermit};
use stillpoint_kernel::protocol::{
    self, Action, ByteLimits, Call, Options, Reply, Request, Response, Tier,
};

struct Process;

// SAFETY: engines are made only by `with_engine`, on a thread with twice that stack.
unsafe impl Platform for Process {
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

    fn supervise(&self, _: Option<Duration>, _: Cancel<'_>, call: &mut dyn FnMut()) {
        call();
    }

    fn print(&self, _: &str) {}

    fn report(&self, _: &str, _: &str) {}
}

/// An engine, whose one program is called `p`.
struct Fixture(Engine<Process>);

fn with_engine(permit: Option<UncheckedPermit>, test: impl FnOnce(&mut Fixture) + Send) {
    thread::scope(|scope| {
        let run = || test(&mut Fixture(Engine::new(&Process, permit)));
        let thread = thread::Builder::new().stack_size(2 * CALL_STACK).spawn_scoped(scope, run);
        thread.unwrap().join().unwrap_or_else(|payload| panic::resume_unwind(payload));
    });
}

impl Fixture {
    /// The request and the response take the form that they have on the serial line.
    fn act<T: TryFrom<Reply, Error = Reply>>(&mut self, action: Action<'_>) -> Result<T, String> {
        let request = protocol::encode(&Request::Program("p", action)).unwrap();
        let response = self.0.serve(protocol::decode(&request).unwrap());
        let response: Response = protocol::decode(&protocol::encode(&response).unwrap()).unwrap();
        Ok(response.map_err(|failure| failure.to_string())?.try_into().unwrap())
    }

    fn run(&mut self) -> Result<u64, String> {
        self.act(Action::Run { call: Call::default(), memory: Some(&[]) })
    }
}

fn options(tier: Tier) -> Options {
    let (entries, heap, limits) = (Vec::new(), 1 << 20, ByteLimits::default());
    Options {
        tier,
        entries,
        checked: true,
        trusted: false,
        hardened: false,
        heap,
        gc_stress: None,
        limits,
    }
}
