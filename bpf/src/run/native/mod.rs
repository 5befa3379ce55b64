//! The native engine, which runs compiled programs. Its `unsafe` is all in [`raw`].

mod bridge;
mod guest;
mod raw;

use bridge::Upcalls;
use guest::NativeGuest;
use raw::Root;
pub use raw::{CompileStats, Compiled, NativeInstance, host_address, install};
use stillpoint_mem::Shared;

use crate::model::{Bytecode, Fault, Guest, HeapStats, Limits, Signal};
use crate::run::engine::{Engine, HostCalls, Input};
use crate::run::names::HostNames;

pub struct NativeEngine<'a> {
    instance: NativeInstance<'a>,
    names: HostNames<'a, Root>,
    code: Shared<'a, Bytecode<'a>>,
    signal: Shared<'a, Signal>,
}

impl<'a> NativeEngine<'a> {
    pub fn new(
        instance: NativeInstance<'a>,
        code: Shared<'a, Bytecode<'a>>,
        limits: &Limits,
        signal: Shared<'a, Signal>,
    ) -> Self {
        NativeEngine { instance, names: HostNames::new(limits, code.memory()), code, signal }
    }
}

impl Engine for NativeEngine<'_> {
    fn run(
        &mut self,
        entry: usize,
        input: Input<'_>,
        host: &mut dyn HostCalls,
    ) -> Result<u64, Fault> {
        let NativeEngine { instance, names, code, signal } = self;
        let mut upcalls = Upcalls { names, code, host, signal };
        instance.call(entry, input, &mut upcalls, signal).map_err(|mut fault| {
            if fault.depth() == 0 {
                fault.push_frame(code.functions[code.entries[entry].function].start);
            }
            fault
        })
    }

    fn with_guest(&mut self, body: &mut dyn FnMut(&mut dyn Guest)) {
        body(&mut NativeGuest { instance: &mut self.instance, names: &mut self.names });
        self.names.end_scope(&self.instance);
    }

    fn collect(&mut self) {
        self.instance.collect();
    }

    fn verify(&mut self) -> bool {
        self.instance.verify()
    }

    fn stats(&self) -> HeapStats {
        let stats = self.instance.stats();
        HeapStats {
            collections: stats.collections,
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
