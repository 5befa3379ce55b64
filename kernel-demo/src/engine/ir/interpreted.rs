//! The IR on its interpreter, which checks every access. Objects last until their call ends.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::ToString;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use core::time::Duration;

use stillpoint_codegen::interp::{self, Bits, Machine, Stack, Stop};
use stillpoint_codegen::ir::{Func, Type};

use super::{Import, Linked, WORD};
use crate::engine::program::{Outcome, Program};
use crate::engine::{Platform, supervised};
use crate::protocol::{Failure, Figures, Options};

/// Where the program sees the memory that it is lent, and its objects.
const MEMORY: u64 = 1 << 32;
const OBJECTS: u64 = 1 << 44;

pub(super) fn load(
    platform: &'static impl Platform,
    linked: Linked,
    options: &Options,
) -> (Box<dyn Program>, Figures) {
    let figures = super::code_figures(linked.module.instruction_count(), None);
    (Box::new(Interpreted { platform, linked, heap_limit: options.heap }), figures)
}

struct Interpreted<P: 'static> {
    platform: &'static P,
    linked: Linked,
    heap_limit: usize,
}

impl<P: Platform> Program for Interpreted<P> {
    fn call(&mut self, entry: usize, memory: &mut [u8], budget: Option<Duration>) -> Outcome {
        let (arguments, mut results) = ([MEMORY.into(), memory.len() as Bits], [0]);
        let (Linked { module, entries, .. }, cancelled) = (&self.linked, &AtomicBool::new(false));
        let mut world =
            World { program: self, cancelled, memory, objects: Vec::new(), ends: Vec::new() };
        let run = || interp::run(module, entries[entry], &arguments, &mut results, &mut world);
        match supervised(self.platform, budget, &|| cancelled.store(true, Relaxed), run) {
            Ok(()) => Ok(results[0] as u64),
            Err(Stop::Cancelled) => Err(Failure::Fault("timeout".into())),
            Err(Stop::BadAccess(address)) => {
                let kind = if address < 4096 { "null pointer" } else { "out of bounds" };
                Err(Failure::Fault(format!("{kind}: an access at {address:#x}")))
            }
            Err(stop) => Err(Failure::Fault(stop.to_string())),
        }
    }

    fn add_heap_figures(&self, figures: &mut Figures) {
        figures.add([("collections", 0), ("moved_objects", 0), ("max_pause_ns", 0)]);
    }
}

/// What one call can reach.
struct World<'a, P: 'static> {
    program: &'a Interpreted<P>,
    cancelled: &'a AtomicBool,
    memory: &'a mut [u8],
    /// One after the other, each behind a word that belongs to none.
    objects: Vec<u8>,
    ends: Vec<usize>,
}

impl<P> World<'_, P> {
    fn allocate(&mut self, references: u64, words: u64) -> Option<u64> {
        let size = references.checked_add(words)?.checked_mul(WORD)?;
        let start = self.objects.len() + WORD as usize;
        let end = start.checked_add(size as usize).filter(|&end| end <= self.program.heap_limit)?;
        self.objects.try_reserve(end - self.objects.len()).and(self.ends.try_reserve(1)).ok()?;
        self.objects.resize(end, 0);
        self.ends.push(end);
        Some(OBJECTS + start as u64)
    }
}

impl<P: Platform> Machine for World<'_, P> {
    fn memory(&mut self, address: u64, size: usize, _: Type) -> Option<&mut [u8]> {
        let Some(at) = address.checked_sub(OBJECTS).map(|at| at as usize) else {
            return self.memory.get_mut(address.checked_sub(MEMORY)? as usize..)?.get_mut(..size);
        };
        let object = self.ends.partition_point(|&end| end <= at);
        let start = self.ends[..object].last().unwrap_or(&0) + WORD as usize;
        let bytes = self.objects.get_mut(start..*self.ends.get(object)?)?;
        bytes.get_mut(at.checked_sub(start)?..)?.get_mut(..size)
    }

    fn call(
        &mut self,
        function: Func,
        arguments: &[Bits],
        results: &mut [Bits],
        _: &Stack<'_, '_>,
    ) -> Result<(), Stop> {
        let import = self.program.linked.imports.iter().find(|import| import.0 == function);
        let argument = |index: usize| arguments[index] as u64;
        match import.expect("loading resolves every import").1 {
            Import::New => {
                results[0] =
                    self.allocate(argument(0), argument(1)).ok_or(Stop::OutOfMemory)?.into();
            }
            Import::Collect => {}
            Import::Throw => return Err(Stop::Thrown(argument(0))),
            Import::Print => self.program.platform.print(&format!("{:#x}", argument(0))),
        }
        Ok(())
    }

    fn tick(&mut self) -> Result<(), Stop> {
        if self.cancelled.load(Relaxed) { Err(Stop::Cancelled) } else { Ok(()) }
    }
}
