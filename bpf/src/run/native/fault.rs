//! Turns what the runtime knows of a stopped call into the program's fault.

use core::cell::Cell;

use stillpoint_mem::Id;
use stillpoint_runtime::{self as runtime, Backtrace, Thread};

use super::object::Object;
use crate::abi::state::{Guard, GuardSite, InstanceState, Naming, PREFIX_SIZE};
use crate::abi::{ObjectId, Plan};
use crate::model::{Fault, FaultKind, Pc, Signal, Trap};

/// The fault for a trap that has no details.
pub fn of_runtime(trap: runtime::Trap) -> Trap {
    match trap {
        runtime::Trap::StackOverflow => FaultKind::StackOverflow,
        runtime::Trap::Cancelled => FaultKind::Timeout,
        runtime::Trap::OutOfMemory => FaultKind::OutOfMemory,
        _ => FaultKind::CorruptHeap,
    }
    .into()
}

/// Serves the runtime during one call.
pub struct Watcher<'w, 'a> {
    pub state: *mut InstanceState<'a>,
    pub plan: &'w Plan<'w>,
    pub signal: &'w Signal,
    /// What the bridge raised, if it did.
    pub trap: Cell<Option<Trap>>,
    pub fault: Cell<Option<Fault>>,
}

impl Watcher<'_, '_> {
    fn of_guard(&self, guard: Guard, site: GuardSite, [word, name]: [u64; 2]) -> Trap {
        let position = (word << site.shift).wrapping_add_signed(site.offset.into());
        let kind = match guard {
            Guard::Owner => return FaultKind::of_stray_pointer(position).into(),
            Guard::Size => return FaultKind::OutOfMemory.into(),
            Guard::Bounds => FaultKind::OutOfBounds,
            Guard::Writable => FaultKind::ReadOnly,
        };
        let reference = match site.naming {
            Naming::Reference => name,
            Naming::Prefix => name + PREFIX_SIZE as u64,
            Naming::Id => {
                self.state.addr() as u64 + self.plan.objects[ObjectId::new(name as usize)].at
            }
        };
        // SAFETY: the guard named an owner or null, and its frames have not been unwound.
        match unsafe { Object::at(reference as usize) } {
            Some(owner) => owner.refuse(self.plan, kind, position, site.width.into()),
            None => FaultKind::of_stray_pointer(position).into(),
        }
    }
}

impl runtime::Host for Watcher<'_, '_> {
    fn poll(&self, thread: &Thread) -> Result<(), runtime::Trap> {
        if self.signal.is_raised() {
            return Err(runtime::Trap::Cancelled);
        }
        // SAFETY: a poll is a safepoint, at which nothing else uses the heap.
        unsafe { (*self.state).heap.poll(thread) }
    }

    fn is_cancelled(&self) -> bool {
        self.signal.is_raised()
    }

    fn trap(&self, trap: &runtime::Trap, backtrace: Backtrace<'_>) {
        let of_guard = match *trap {
            runtime::Trap::Fault { kind, site, details } => Guard::decode(kind)
                .map(|guard| self.of_guard(guard, GuardSite::decode(site), details)),
            _ => self.trap.take(),
        };
        let mut fault = Fault::new(of_guard.unwrap_or_else(|| of_runtime(*trap)));
        // An adapter has no place.
        for position in backtrace.filter_map(|frame| frame.position) {
            fault.push_frame(Pc::new(position as usize));
        }
        self.fault.set(Some(fault));
    }
}
