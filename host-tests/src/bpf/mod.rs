//! Loads and runs eBPF on any engine, with the global allocator forbidden inside the libraries.
//!
//! ```
//! use stillpoint_tests::bpf::{Engine, assemble, run};
//!
//! assert_eq!(run(&assemble("mov %r0, %r2\nexit"), Engine::Interp, &mut [0; 3]), Ok(3));
//! ```

pub mod canary;
mod clang;
pub mod conformance;
pub mod differential;
pub mod generate;
mod watchdog;
pub mod xdp_filter;

use std::net::IpAddr;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

pub use clang::Clang;
use stillpoint_alloc::{MappedCode, System};
use stillpoint_bpf::{
    CompileOptions, Error, Fault, FaultKind, Helpers, Image, Instance, KernelMemory, Limits,
    NoRoute, Platform, Program, Redirects, Route, RouteQuery, Routes, Tier, Tunnel, Tunnels,
};

use crate::guard::{allow_global, forbid_global};

/// A way to run a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    /// The reference interpreter.
    Interp,
    /// The optimising tier.
    Opt,
    /// The fast tier.
    Fast,
    /// The optimising tier, with every check and owner left in.
    OptWithoutAnalysis,
}

impl Engine {
    /// The interpreter comes first.
    pub const ALL: [Engine; 4] = [Self::Interp, Self::Opt, Self::Fast, Self::OptWithoutAnalysis];

    /// `interp`, `opt`, `fast` or `plain`.
    pub fn named(name: &str) -> Option<Engine> {
        ["interp", "opt", "fast", "plain"].iter().position(|n| *n == name).map(|i| Self::ALL[i])
    }

    /// All, or those that `STILLPOINT_ENGINES` lists by name with commas.
    pub fn selected() -> Vec<Engine> {
        let Ok(names) = std::env::var("STILLPOINT_ENGINES") else { return Self::ALL.into() };
        names.split(',').map(|name| Self::named(name).expect("the name of an engine")).collect()
    }

    /// How it compiles, if it does.
    pub fn options(self) -> Option<CompileOptions<'static>> {
        match self {
            Engine::Interp => None,
            Engine::Opt => Some(CompileOptions::new()),
            Engine::Fast => Some(CompileOptions::new().tier(Tier::Fast)),
            // It is also the one that runs the scheduler, which is off by default.
            Engine::OptWithoutAnalysis => {
                Some(CompileOptions::new().without_analysis().with_scheduling())
            }
        }
    }

    /// `program` as this engine runs it.
    pub fn prepare<'a, C: 'a>(self, program: &Program<'a, C>) -> Result<Program<'a, C>, Error> {
        let compile = |options| forbid_global(|| program.compile(&options, &MappedCode));
        self.options().map_or_else(|| Ok(program.clone()), compile)
    }
}

/// A platform that does the same in every run.
#[derive(Debug, Default)]
pub struct TestHost {
    /// All that the program has printed.
    pub printed: Vec<u8>,
    /// That of the packet.
    pub tunnel: Option<Tunnel>,
    /// Whether it forwards IPv4, by the routes that the command `routes` gives a guest of the test `linux`.
    pub has_routes: bool,
    ticks: u32,
}

impl Platform for TestHost {
    fn now_ns(&mut self) -> u64 {
        self.ticks += 1;
        self.ticks.into()
    }

    fn print(&mut self, message: &[u8]) {
        allow_global(|| self.printed.extend_from_slice(message));
    }

    fn random(&mut self) -> u32 {
        (self.now_ns() as u32).wrapping_mul(0x9e37_79b9)
    }
}

impl Tunnels for TestHost {
    fn tunnel(&mut self) -> &mut Option<Tunnel> {
        &mut self.tunnel
    }
}

impl Redirects for TestHost {}
impl KernelMemory for TestHost {}

impl Routes for TestHost {
    fn route(&mut self, query: &RouteQuery) -> Result<Route, NoRoute> {
        const MAIN_TABLE: u32 = 254;
        let network = match query.destination {
            _ if query.device != 1 => return Err(NoRoute::NoDevice),
            IpAddr::V4(address) if self.has_routes => address.octets(),
            _ => return Err(NoRoute::ForwardingDisabled),
        };
        let (gateway, metric, mtu) = match network {
            _ if query.table.is_some_and(|it| it != MAIN_TABLE) => {
                return Err(NoRoute::NotForwarded);
            }
            [10, 2, ..] => (None, 0, 70),
            [10, 3, ..] => (Some([10, 2, 0, 9].into()), 5, 68),
            [10, 4, ..] => return Err(NoRoute::Blackhole),
            [10, 5, ..] => return Err(NoRoute::Unreachable),
            [10, 6, ..] => return Err(NoRoute::Prohibited),
            [10, 7, ..] if query.flow == 0x10 => (None, 0, 70),
            _ => return Err(NoRoute::NotForwarded),
        };
        let (source, source_mac, destination_mac) = (Some([0; 4].into()), [0; 6], None);
        Ok(Route {
            device: 1,
            gateway,
            source,
            metric,
            mtu,
            device_mtu: 70,
            source_mac,
            destination_mac,
        })
    }
}

/// All of Linux's helpers that there are, as on a machine that has only its loopback device.
pub fn linux_helpers() -> Helpers<'static, TestHost> {
    let mut helpers = Helpers::new(&System);
    let sets = [
        Helpers::add_linux,
        Helpers::add_redirects,
        Helpers::add_routes,
        Helpers::add_tunnels,
        Helpers::add_kernel_memory,
    ];
    forbid_global(|| sets.iter().try_for_each(|add| add(&mut helpers)))
        .expect("room for the helpers");
    helpers
}

/// Helpers 5 to 8.
pub fn helpers() -> Helpers<'static, TestHost> {
    let mut helpers = Helpers::new(&System);
    forbid_global(|| helpers.add_standard()).expect("room for the helpers");
    helpers
}

/// The default limits, with half of the 2 MiB of stack that a test's thread has.
pub fn limits() -> Limits {
    // SAFETY: tests run instances near the top of a thread's stack.
    unsafe { Limits::new().stack(1 << 20) }
}

/// The image of valid assembly.
pub fn assemble(source: &str) -> Image<'static> {
    forbid_global(|| Image::from_assembly(source, &System))
        .unwrap_or_else(|error| panic!("{error}"))
}

/// The image of a valid object.
pub fn read_elf(object: &[u8]) -> Image<'static> {
    forbid_global(|| Image::from_elf(object, &System)).unwrap_or_else(|error| panic!("{error}"))
}

/// The image of C source, through [`Clang::source`].
pub fn compile_c(source: &str) -> Image<'static> {
    read_elf(&Clang::default().source(source))
}

/// The default entry of a valid image, with [`helpers`].
pub fn load(image: &Image, engine: Engine) -> Program<'static, TestHost> {
    let helpers = helpers();
    let program = forbid_global(|| Program::new(image, &helpers));
    program
        .and_then(|program| engine.prepare(&program))
        .unwrap_or_else(|e| panic!("{engine:?}: {e}"))
}

/// A new instance with a default context.
pub fn instantiate<'a, C: Default + 'a>(
    program: &Program<'a, C>,
    limits: &Limits,
) -> Instance<'a, C> {
    let context = C::default();
    forbid_global(|| Instance::new(program, context, limits))
        .unwrap_or_else(|error| panic!("{error}"))
}

/// Runs the first entry.
pub fn call<'a, C: 'a>(instance: &mut Instance<'a, C>, memory: &mut [u8]) -> Result<u64, Fault> {
    forbid_global(|| instance.run(memory))
}

/// Runs the first entry, and cancels it from another thread after `timeout`.
pub fn call_within<'a, C: 'a>(
    instance: &mut Instance<'a, C>,
    memory: &mut [u8],
    timeout: Duration,
) -> Result<u64, Fault> {
    let (canceller, (running, finished)) = (instance.canceller(), mpsc::channel::<()>());
    let result = std::thread::scope(|scope| {
        scope.spawn(move || {
            if finished.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout) {
                canceller.cancel();
            }
        });
        let _running = running;
        call(instance, memory)
    });
    instance.canceller().clear();
    result
}

/// Runs a valid image once, and checks that the heap verifies afterwards.
pub fn run(image: &Image, engine: Engine, memory: &mut [u8]) -> Result<u64, FaultKind> {
    let mut instance = instantiate(&load(image, engine), &limits());
    let result = call(&mut instance, memory).map_err(|fault| fault.kind());
    assert!(forbid_global(|| instance.verify_heap()), "{engine:?} left a corrupt heap");
    result
}
