//! What a program's helpers reach. The machine that they tell of has only a loopback device.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use stillpoint_bpf::{self as bpf, Helpers, Tunnel};

use crate::environment::Environment;

/// What Linux's helpers reach: the environment's clock and log, and random numbers.
pub struct HelperContext<E: 'static> {
    pub(super) environment: &'static E,
    random: fastrand::Rng,
    /// It is boxed to keep the frames of a load small.
    pub(super) state: Box<CallState>,
}

/// What the supervisor sets before a call, or reads after it.
#[derive(Default)]
pub(super) struct CallState {
    /// If a capture has given a time, the clocks stand at that.
    pub time: Option<Duration>,
    pub tunnel: Option<Tunnel>,
    /// Whether the call has submitted or discarded a record.
    pub has_submitted: bool,
    /// Whether anyone will see the order of the records.
    pub notes_order: bool,
    /// If so, the order of those submitted, as far as there was memory to note it: a map's index, and how many it got in a
    /// row. A record takes at least as much in its map, so the limit on maps bounds this too.
    pub submissions: Vec<(u32, u32)>,
}

impl<E: Environment> HelperContext<E> {
    #[inline(never)]
    pub(super) fn new(environment: &'static E) -> Self {
        let random = fastrand::Rng::with_seed(environment.secret());
        HelperContext { environment, random, state: Box::default() }
    }

    /// Registers all of Linux's helpers that `stillpoint-bpf` has.
    #[inline(never)]
    pub(super) fn register(helpers: &mut Helpers<'static, Self>) -> Result<(), bpf::Error> {
        helpers.add_linux()?;
        helpers.add_redirects()?;
        helpers.add_routes()?;
        helpers.add_tunnels()?;
        helpers.add_kernel_memory()
    }
}

impl<E: Environment> bpf::Platform for HelperContext<E> {
    fn now_ns(&mut self) -> u64 {
        self.state.time.unwrap_or_else(|| self.environment.now()).as_nanos() as u64
    }

    fn print(&mut self, text: &[u8]) {
        let mut line = String::new();
        for chunk in text.strip_suffix(b"\n").unwrap_or(text).utf8_chunks() {
            // Bytes that are not UTF-8 are spelt out, so that none is lost.
            line.push_str(chunk.valid());
            line.extend(chunk.invalid().escape_ascii().map(char::from));
        }
        self.environment.print(&line);
    }

    fn write(&mut self, bytes: &[u8]) {
        self.environment.write(bytes);
    }

    fn random(&mut self) -> u32 {
        self.random.u32(..)
    }

    fn submitted(&mut self, map: usize, _: bool) {
        let CallState { has_submitted, notes_order, submissions, .. } = &mut *self.state;
        *has_submitted = true;
        if let Some((_, count)) = submissions.last_mut().filter(|run| run.0 as usize == map) {
            *count += 1;
        } else if *notes_order && submissions.try_reserve(1).is_ok() {
            submissions.push((map as u32, 1));
        }
    }

    /// Its room has to be freed, but it has no place in the order.
    fn discarded(&mut self, _: usize, _: bool) {
        self.state.has_submitted = true;
    }
}

impl<E> bpf::Tunnels for HelperContext<E> {
    fn tunnel(&mut self) -> &mut Option<Tunnel> {
        &mut self.state.tunnel
    }
}

impl<E> bpf::Redirects for HelperContext<E> {}
impl<E> bpf::Routes for HelperContext<E> {}
impl<E> bpf::KernelMemory for HelperContext<E> {}
