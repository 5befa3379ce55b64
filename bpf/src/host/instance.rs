//! A program with its globals, heap and maps.

use core::fmt;

use stillpoint_mem::{Fallible, Id, Memory, Shared, Unique};

use super::program::HelperBinding;
use super::scope::Stamp;
use super::{Call, Canceller, Entry, Program, Scope};
use crate::maps::{Map, MapView, Maps};
use crate::model::limits::MAX_PACKET_BYTES;
use crate::model::{
    Bytecode, EntryKind, Error, ErrorKind, Fault, FaultKind, Guest, HeapStats, HelperId, Limits,
    Signal, Trap, Value,
};
use crate::run::engine::{Engine, HostCalls, Input};
use crate::run::interp::InterpEngine;

/// A program with its globals, heap and maps, which last from one call to the next.
///
/// One CPU runs it at a time, so its collections stop nobody else. After a fault it can be called
/// again.
///
/// ```
/// # use stillpoint_bpf::*;
/// # use stillpoint_alloc::System;
/// let image = Image::from_assembly("ldxb %r0, [%r1+2]\nexit", &System)?;
/// let program = Program::new(&image, &Helpers::new(&System))?;
/// let mut instance = Instance::new(&program, (), &Limits::new())?;
/// assert_eq!(instance.run(&mut [5, 6]).unwrap_err().kind(), FaultKind::OutOfBounds);
/// assert_eq!(instance.run(&mut [5, 6, 7]), Ok(7));
/// # Ok::<(), Error>(())
/// ```
pub struct Instance<'a, C = ()> {
    engine: Unique<'a, dyn Engine + 'a>,
    host: HelperHost<'a, C>,
    interface: u32,
    queue: u32,
}

/// What an engine's helper calls reach.
struct HelperHost<'a, C> {
    program: Program<'a, C>,
    context: C,
    maps: Maps<'a>,
    stamp: Stamp,
    canceller: Canceller<'a>,
}

impl<C> HostCalls for HelperHost<'_, C> {
    fn call(
        &mut self,
        helper: HelperId,
        arguments: &[Value; 5],
        guest: &mut dyn Guest,
    ) -> Result<Value, Trap> {
        match &self.program.bindings[helper.index()] {
            HelperBinding::Map(operation) => self.maps.call(*operation, arguments, guest),
            HelperBinding::Host(function) => {
                let scope = Scope::new(guest, &mut self.stamp, Some(&self.canceller.signal));
                function(&mut Call { context: &mut self.context, scope }, arguments)
            }
        }
    }
}

fn erase<'a>(
    engine: impl Engine + 'a,
    memory: Memory<'a>,
) -> Fallible<Unique<'a, dyn Engine + 'a>> {
    Unique::new(engine, |engine| engine as &mut (dyn Engine + 'a), memory)
}

/// Counts the sections as the program declares them, so that all engines refuse the same programs.
fn check_globals(code: &Bytecode, limits: &Limits) -> Result<(), ErrorKind> {
    let sections = code.data.values().iter();
    let sizes =
        sections.map(|data| (data.size.max(1) as usize).next_multiple_of(data.align as usize));
    match sizes.sum() {
        needed if needed <= limits.globals => Ok(()),
        needed => Err(ErrorKind::GlobalsTooLarge { needed, limit: limits.globals }),
    }
}

impl<'a, C: 'a> Instance<'a, C> {
    /// A new instance of `program`, whose helpers get `context`. It is refused if its globals, or
    /// the maps that its code uses, need more than the `limits` allow.
    pub fn new(program: &Program<'a, C>, context: C, limits: &Limits) -> Result<Self, Error> {
        let (code, memory) = (program.code.clone(), program.code.memory());
        check_globals(&code, limits)?;
        let signal = Shared::new(Signal::default(), memory)?;
        let maps = Maps::new(&code, limits, memory)?;
        let (engine, interrupt) = match &program.compiled {
            #[cfg(feature = "fast")]
            Some(compiled) => {
                use crate::run::native::{NativeEngine, NativeInstance};
                let instance = NativeInstance::new(&code, compiled, limits)?;
                let interrupt = instance.interrupt();
                let engine = NativeEngine::new(instance, code, limits, signal.clone());
                (erase(engine, memory)?, Some(interrupt))
            }
            _ => (erase(InterpEngine::new(code, limits, signal.clone())?, memory)?, None),
        };
        let canceller = Canceller { signal, interrupt };
        let stamp = Stamp::for_new_instance();
        let host = HelperHost { program: program.clone(), context, maps, stamp, canceller };
        Ok(Instance { engine, host, interface: 1, queue: 0 })
    }

    /// Calls the program's first entry. See [`call`](Self::call).
    pub fn run(&mut self, memory: &mut [u8]) -> Result<u64, Fault> {
        self.call(Entry(0), memory)
    }

    /// Calls one of the program's entries and gives `r0`, or the status that it passes to `exit`.
    ///
    /// `memory` is lent until it returns: as `r1` with its length in `r2`, or to an XDP program as
    /// the packet of its `struct xdp_md`.
    pub fn call(&mut self, entry: Entry, memory: &mut [u8]) -> Result<u64, Fault> {
        let input = match self.host.program.code.entries.get(entry.0).map(|entry| entry.kind) {
            Some(EntryKind::Memory) => Input::Memory(memory),
            Some(EntryKind::Xdp) => {
                let len = memory.len().min(MAX_PACKET_BYTES);
                Input::Xdp {
                    packet: &mut memory[..len],
                    interface: self.interface,
                    queue: self.queue,
                }
            }
            None => return Err(Fault::new(FaultKind::BadPointer.into())),
        };
        let result = self.engine.run(entry.0, input, &mut self.host);
        self.host.maps.end_loans();
        if matches!(&result, Err(fault) if fault.kind() == FaultKind::Timeout) {
            self.host.canceller.clear();
        }
        result.or_else(|fault| fault.trap.exit_status.map(|status| status as u64).ok_or(fault))
    }

    /// The program that this is an instance of.
    pub fn program(&self) -> &Program<'a, C> {
        &self.host.program
    }

    /// The helpers' context.
    pub fn context(&self) -> &C {
        &self.host.context
    }

    /// The helpers' context, to change.
    pub fn context_mut(&mut self) -> &mut C {
        &mut self.host.context
    }

    /// A way to stop this instance's runs from another thread or an interrupt handler.
    pub fn canceller(&self) -> Canceller<'a> {
        self.host.canceller.clone()
    }

    /// Sets `ingress_ifindex` and `rx_queue_index` for later packets. They start as 1 and 0.
    pub fn set_ingress(&mut self, interface: u32, queue: u32) {
        (self.interface, self.queue) = (interface, queue);
    }

    /// Chooses which value of a per-CPU map the program and the host see from now on. It wraps
    /// around at [`Limits::cpus`], and starts as 0.
    pub fn set_cpu(&mut self, cpu: u32) {
        self.host.maps.set_cpu(cpu);
    }

    fn map_index(&self, name: &str) -> Option<usize> {
        self.host.program.maps().position(|(known, _)| known == name)
    }

    /// The map `name`.
    pub fn map(&mut self, name: &str) -> Option<MapView<'_>> {
        self.map_index(name).map(|index| self.host.maps.view(index))
    }

    /// Replaces the map `name` with one of the host's own.
    pub fn plug_map(&mut self, name: &str, map: impl Map + 'a) -> Result<(), Error> {
        let index = self.map_index(name).ok_or_else(|| ErrorKind::UnknownMap.about(name))?;
        Ok(self.host.maps.plug(index, map)?)
    }

    /// Lets the host allocate, and reach the objects that it holds, between calls.
    pub fn scope<T>(&mut self, body: impl FnOnce(&mut Scope, &mut C) -> T) -> T {
        let (mut body, mut result) = (Some(body), None);
        let HelperHost { context, stamp, .. } = &mut self.host;
        self.engine.with_guest(&mut |guest| {
            result = body.take().map(|body| body(&mut Scope::new(guest, stamp, None), context));
        });
        result.expect("an engine calls the body once")
    }

    /// Collects the whole heap now.
    pub fn collect(&mut self) {
        self.engine.collect();
    }

    /// Checks the heap and the collector's records. It is false after a bug in Stillpoint or a
    /// broken promise to an `unsafe` function, and if the allocator refuses its working memory.
    pub fn verify_heap(&mut self) -> bool {
        self.engine.verify()
    }

    /// What the collector has done so far.
    pub fn stats(&self) -> HeapStats {
        self.engine.stats()
    }
}

impl<C> fmt::Debug for Instance<'_, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Instance").field("heap", &self.engine.stats()).finish_non_exhaustive()
    }
}
