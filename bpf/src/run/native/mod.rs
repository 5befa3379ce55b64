//! The native engine, which runs compiled programs. Its `unsafe` is all in [`raw`].

mod bridge;
mod guest;
mod raw;

use bridge::Upcalls;
use guest::NativeGuest;
pub use raw::{CompileStats, Compiled, host_address, install};
use raw::{NativeInstance, StateBlock};
use stillpoint_mem::{Fallible, Shared, Unique, Vacant};

use crate::maps::MapSlot;
use crate::model::{Bytecode, Fault, Guest, HeapStats, HostCalls, LentMemory, Limits, Signal};
use crate::run::engine::{Engine, EntryLoans};
use crate::run::names::HostNames;

pub struct NativeEngine<'a> {
    pub instance: NativeInstance<'a>,
    upcalls: Upcalls<'a>,
}

impl<'a> NativeEngine<'a> {
    /// An engine for what `code` was `compiled` to. It is boxed, to spare the stack.
    ///
    /// # Safety
    /// As for [`NativeInstance::new`].
    #[allow(unsafe_code)]
    pub unsafe fn new(
        code: &Shared<'a, Bytecode<'a>>,
        compiled: &Shared<'a, Compiled<'a>>,
        limits: &Limits,
        signal: &Shared<'a, Signal>,
        map_slots: *mut MapSlot<'a>,
    ) -> Fallible<Unique<'a, Self>> {
        let block = StateBlock::new(compiled, limits, code.memory())?;
        // SAFETY: `map_slots` is as `NativeInstance::new` needs it, and the block was made for this code.
        let mut engine = unsafe { Self::around(block, code, compiled, limits, signal, map_slots) }?;
        engine.upcalls.names.reserve()?;
        engine.instance.set_up(limits).map(|()| engine)
    }

    /// Not inlined, so that the engine is not on the stack while its heap is made.
    ///
    /// # Safety
    /// As for [`NativeInstance::new`].
    #[allow(unsafe_code)]
    #[inline(never)]
    unsafe fn around(
        block: StateBlock<'a>,
        code: &Shared<'a, Bytecode<'a>>,
        compiled: &Shared<'a, Compiled<'a>>,
        limits: &Limits,
        signal: &Shared<'a, Signal>,
        map_slots: *mut MapSlot<'a>,
    ) -> Fallible<Unique<'a, Self>> {
        let place = Vacant::new(code.memory())?;
        // SAFETY: the block was made for this code, and `map_slots` is as `NativeInstance::new` needs it.
        let instance = unsafe {
            NativeInstance::new(block, code, compiled, limits, signal.clone(), map_slots)
        }?;
        let names = HostNames::new(limits, code.memory());
        let upcalls = Upcalls { names, code: code.clone(), signal: signal.clone() };
        Ok(place.fill(NativeEngine { instance, upcalls }))
    }

    /// Calls `code.entries[entry]`, and gives the bits of `r0`, unless there is a [fault](Self::fault).
    #[inline]
    pub fn run(
        &mut self,
        entry: usize,
        loans: EntryLoans,
        host: &mut dyn HostCalls,
    ) -> Option<u64> {
        self.instance.call(entry, loans, &mut self.upcalls, host)
    }

    /// See [`NativeInstance::call_again`].
    ///
    /// # Safety
    /// As there.
    #[allow(unsafe_code)]
    #[inline(always)]
    pub unsafe fn run_again(&mut self, input: LentMemory, host: &mut dyn HostCalls) -> Option<u64> {
        // SAFETY: there has been a call, whose context is lent again if it had a packet.
        unsafe { self.instance.call_again(input, &mut self.upcalls, host) }
    }

    pub fn fault(&mut self, entry: usize) -> Fault {
        let (mut fault, code) = (self.instance.take_fault(), &self.upcalls.code);
        if fault.depth() == 0 {
            fault.push_frame(code.functions[code.entries[entry].function].start);
        }
        fault
    }
}

impl Engine for NativeEngine<'_> {
    fn with_guest(&mut self, body: &mut dyn FnMut(&mut dyn Guest)) {
        self.instance.keep_up();
        body(&mut NativeGuest { instance: &mut self.instance, names: &mut self.upcalls.names });
        self.upcalls.names.end_scope(&self.instance);
    }

    fn collect(&mut self) {
        self.instance.collect();
    }

    fn idle(&mut self) -> bool {
        self.instance.idle()
    }

    fn verify(&mut self) -> bool {
        self.instance.verify()
    }

    fn stats(&self) -> HeapStats {
        let stats = self.instance.stats();
        HeapStats {
            collections: stats.collections,
            cycles: stats.cycles,
            full_collections: stats.full_collections,
            moved_objects: stats.moved_objects,
            max_pause_ns: stats.max_pause_ns,
            total_pause_ns: stats.total_pause_ns,
            nursery_pause_p99_ns: stats.nursery_pause_p99_ns,
            last_full_pause_ns: stats.last_full_pause_ns,
            used_bytes: stats.object_bytes as usize,
            reserved_bytes: stats.held_bytes as usize,
        }
    }
}
