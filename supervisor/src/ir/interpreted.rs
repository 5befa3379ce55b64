//! The IR on its interpreter, which checks every access. Objects last until their call ends.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::ToString;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use core::time::Duration;

use stillpoint_codegen::interp::{self, Bits, Machine, Stack, Stop};
use stillpoint_codegen::ir::{Func, Type};

use super::interface::{
    BACKTRACE_FRAMES, IrImport, LinkedModule, TOO_MANY_REFERENCES, WORD, fault_in, object_size,
    print_number,
};
use crate::environment::{Environment, supervised};
use crate::program::{CallResult, Executable};
use crate::protocol::{CodeStats, LoadOptions};

/// Where the program sees the memory that it is lent, and its objects.
const MEMORY: u64 = 1 << 32;
const OBJECTS: u64 = 1 << 44;

pub fn load(
    environment: &'static impl Environment,
    linked: LinkedModule,
    options: &LoadOptions,
) -> (Box<dyn Executable>, CodeStats) {
    let code = CodeStats { instructions: linked.module.instruction_count(), ..Default::default() };
    (Box::new(InterpretedIr { environment, linked, heap_limit: options.heap }), code)
}

struct InterpretedIr<E: 'static> {
    environment: &'static E,
    linked: LinkedModule,
    heap_limit: usize,
}

impl<E: Environment> Executable for InterpretedIr<E> {
    fn call(
        &mut self,
        _: usize,
        entry: usize,
        memory: &mut [u8],
        timeout: Option<Duration>,
    ) -> CallResult {
        let (arguments, mut results) = ([MEMORY.into(), memory.len() as Bits], [0]);
        let LinkedModule { module, entries, .. } = &self.linked;
        let cancelled = &AtomicBool::new(false);
        let (objects, ends, backtrace) = Default::default();
        let mut sandbox = Sandbox { program: self, cancelled, memory, objects, ends, backtrace };
        let run = || interp::run(module, entries[entry], &arguments, &mut results, &mut sandbox);
        let what =
            match supervised(self.environment, timeout, &|| cancelled.store(true, Relaxed), run) {
                Ok(()) => return Ok(results[0] as u64),
                Err(Stop::Cancelled) => "timeout".into(),
                Err(Stop::BadAccess(address)) => {
                    let kind = if address < 4096 { "null pointer" } else { "out of bounds" };
                    format!("{kind}: an access at {address:#x}")
                }
                Err(Stop::Undefined(TOO_MANY_REFERENCES)) => TOO_MANY_REFERENCES.into(),
                Err(stop) => stop.to_string(),
            };
        let frames = sandbox.backtrace.into_iter();
        Err(fault_in(what, frames.map(|(function, line)| (module.name(function), line))))
    }
}

/// What one call can reach.
struct Sandbox<'a, E: 'static> {
    program: &'a InterpretedIr<E>,
    cancelled: &'a AtomicBool,
    memory: &'a mut [u8],
    /// One after the other, each behind a word that belongs to none.
    objects: Vec<u8>,
    /// Where in `objects` each one ends.
    ends: Vec<usize>,
    /// The innermost frames of a call that has stopped.
    backtrace: Vec<(Func, Option<u32>)>,
}

impl<E> Sandbox<'_, E> {
    fn allocate(&mut self, size: u64) -> Option<u64> {
        let start = self.objects.len() + WORD as usize;
        let end = start.checked_add(size as usize).filter(|&end| end <= self.program.heap_limit)?;
        self.objects.try_reserve(end - self.objects.len()).and(self.ends.try_reserve(1)).ok()?;
        self.objects.resize(end, 0);
        self.ends.push(end);
        Some(OBJECTS + start as u64)
    }
}

impl<E: Environment> Machine for Sandbox<'_, E> {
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
        match import.expect("linking resolves every import").1 {
            IrImport::New => {
                let size = object_size(argument(0), argument(1));
                let object = self.allocate(size.ok_or(Stop::Undefined(TOO_MANY_REFERENCES))?);
                results[0] = object.ok_or(Stop::OutOfMemory)?.into();
            }
            IrImport::Collect => {}
            IrImport::Throw => return Err(Stop::Thrown(argument(0))),
            IrImport::Print => print_number(self.program.environment, argument(0)),
        }
        Ok(())
    }

    fn stopped(&mut self, stack: &Stack<'_, '_>) {
        self.backtrace.extend(stack.backtrace().take(BACKTRACE_FRAMES));
    }

    fn tick(&mut self) -> Result<(), Stop> {
        if self.cancelled.load(Relaxed) { Err(Stop::Cancelled) } else { Ok(()) }
    }
}
