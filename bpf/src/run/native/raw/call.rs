//! The ways into and out of compiled code: a call, the bridge, the leaves and the runtime's callbacks.

use core::cell::Cell;
use core::{ptr, slice};

use stillpoint_mem::Id;
use stillpoint_runtime::{self as runtime, Arguments, Backtrace, Call, Thread};

use super::instance::of_runtime;
use super::owner::RawOwner;
use super::{NativeInstance, OwnerRef, Pointer};
use crate::abi::ObjectId;
use crate::abi::state::{Guard, GuardSite, HostFunction, InstanceState, Naming, PREFIX_SIZE};
use crate::model::{Fault, FaultKind, Pc, Signal, Trap};
use crate::run::engine::Input;

/// What compiled code asks of the bridge. The owners are [`NativeInstance::argument_owner`]'s.
pub struct UpcallArguments {
    /// That of an [`Upcall`](crate::abi::state::Upcall).
    pub number: u64,
    /// The bits that a `callx` called.
    pub target: u64,
    pub bits: [u64; 5],
}

/// The one way out of compiled code, for helpers and for what is too long to do inline.
pub trait Bridge<'a> {
    fn serve<'i>(
        &mut self,
        instance: &'i mut NativeInstance<'a>,
        request: &UpcallArguments,
    ) -> Result<Pointer<'i>, Trap>;
}

/// A call in progress. While its code runs, nothing else uses what the pointers lead to.
struct ActiveCall<'c, 'a> {
    instance: *mut NativeInstance<'a>,
    bridge: *mut (dyn Bridge<'a> + 'c),
    signal: &'c Signal,
    /// Why a request failed.
    trap: Cell<Option<Trap>>,
    fault: Cell<Option<Fault>>,
}

impl<'a> NativeInstance<'a> {
    /// Calls the entry with this index, and gives the bits of `r0`. A fault may have no place yet.
    ///
    /// # Panics
    /// If the instance is in a call already.
    pub fn call(
        &mut self,
        entry: usize,
        input: Input<'_>,
        bridge: &mut dyn Bridge<'a>,
        signal: &Signal,
    ) -> Result<u64, Fault> {
        assert_eq!(self.state().run.get(), 0);
        // SAFETY: Safepoint: the thread is in no call.
        unsafe { (*self.heap()).set_tenant(&self.state().thread, entry) };
        let (state, compiled) = (ptr::from_ref(self.state()), ptr::from_ref(&*self.compiled));
        let (stack_bytes, trap, fault) = (self.stack_bytes, Cell::new(None), Cell::new(None));
        let active = ActiveCall { instance: self, bridge, signal, trap, fault };
        // SAFETY: State and Code. The entry takes no arguments, its input and `active` outlast it, and
        // the host has promised the stack. The code does not start before `begin_loans` has returned.
        let result = unsafe {
            let (state, compiled) = (&*state, &*compiled);
            let (function, code) = (compiled.entries[entry], slice::from_ref(&compiled.opened));
            let call = Call { function, code, stack_bytes, host: &active };
            state.run.set((&raw const active).expose_provenance());
            (*active.instance)
                .begin_loans(input)
                .and_then(|()| state.thread.call(&call, Arguments::default()).map_err(of_runtime))
        };
        self.state().run.set(0);
        self.end_loans();
        if !signal.is_raised() {
            self.trim_loans();
        }
        result
            .map(|it| it.general[0])
            .map_err(|trap| active.fault.take().unwrap_or(Fault::new(trap)))
    }

    /// The trap of a guard that has failed.
    ///
    /// # Safety
    /// Its frames have not been unwound.
    unsafe fn explain(&self, guard: Guard, site: GuardSite, [word, name]: [u64; 2]) -> Trap {
        let position = (word << site.shift).wrapping_add_signed(site.offset.into());
        let kind = match guard {
            Guard::Owner => return FaultKind::of_stray_pointer(position).into(),
            Guard::Size => return FaultKind::OutOfMemory.into(),
            Guard::Bounds => FaultKind::OutOfBounds,
            Guard::Writable => FaultKind::ReadOnly,
        };
        let reference = match site.naming {
            Naming::Reference => name as usize,
            Naming::Prefix => name as usize + PREFIX_SIZE as usize,
            Naming::Id => {
                self.at::<u8>(self.plan().objects[ObjectId::new(name as usize)].at).addr()
            }
        };
        // SAFETY: Code: a guard names an owner or null.
        match unsafe { self.owner_at(reference) } {
            Some(owner) => owner.refuse(kind, position, site.width.into()),
            None => FaultKind::of_stray_pointer(position).into(),
        }
    }
}

impl runtime::Host for ActiveCall<'_, '_> {
    fn poll(&self, thread: &Thread) -> Result<(), runtime::Trap> {
        if self.signal.is_raised() {
            return Err(runtime::Trap::Cancelled);
        }
        // SAFETY: Safepoint: the code is at a poll, so nothing has the instance borrowed.
        unsafe { (*(*self.instance).heap()).poll(thread) }
    }

    fn is_cancelled(&self) -> bool {
        self.signal.is_raised()
    }

    fn trap(&self, trap: &runtime::Trap, backtrace: Backtrace<'_>) {
        let of_guard = match *trap {
            runtime::Trap::Fault { kind, site, details } => Guard::decode(kind).map(|guard| {
                // SAFETY: Safepoint: the runtime calls this before it unwinds.
                unsafe { (*self.instance).explain(guard, GuardSite::decode(site), details) }
            }),
            _ => self.trap.take(),
        };
        let mut fault = Fault::new(of_guard.unwrap_or_else(|| of_runtime(*trap)));
        // A thunk has no place.
        for position in backtrace.filter_map(|frame| frame.position) {
            fault.push_frame(Pc::new(position as usize));
        }
        self.fault.set(Some(fault));
    }
}

/// Where compiled code finds a function of the host's.
pub fn host_address(function: HostFunction) -> *const () {
    match function {
        HostFunction::Bridge => bridge as _,
        HostFunction::Nearer => nearer as _,
        HostFunction::Copy => copy as _,
        HostFunction::Fill => fill as _,
        HostFunction::Compare => compare as _,
    }
}

/// The bits and the owner of a result, in two registers.
#[derive(Default)]
#[repr(C)]
struct Reply(u64, usize);

unsafe extern "sysv64" fn bridge(
    state: &InstanceState<'_>,
    r1: u64,
    r2: u64,
    r3: u64,
    r4: u64,
    r5: u64,
) -> Reply {
    // SAFETY: Code: it calls this only inside `call`, and waits at a safepoint until this returns.
    let (active, bridge, instance) = unsafe {
        let active = &*ptr::with_exposed_provenance::<ActiveCall<'_, '_>>(state.run.get());
        (active, &mut *active.bridge, &mut *active.instance)
    };
    let (number, target) = (state.request.get(), state.target.get());
    let request = UpcallArguments { number, target, bits: [r1, r2, r3, r4, r5] };
    // A request may take long, so a row of them with no poll between must still stop. One does not
    // start once the run is cancelled, and the code does not go on after one.
    let result = active.signal.check().and_then(|()| bridge.serve(instance, &request));
    // An argument's owner may be a frame that is about to end.
    state.owners.arguments.iter().for_each(|owner| owner.set(0));
    if result.is_err() || active.signal.is_raised() {
        active.trap.set(result.err());
        // SAFETY: Code: the bridge is a host function on that thread. The request's own trap wins.
        unsafe { state.thread.raise(runtime::Trap::Cancelled) };
    }
    result.map(|it| Reply(it.bits, it.owner.map_or(0, OwnerRef::reference))).unwrap_or_default()
}

// The leaves, which compiled code calls directly because they neither collect nor fault.

/// Of two owners, the one that is nearer to `bits`.
unsafe extern "sysv64" fn nearer(left: RawOwner, right: RawOwner, bits: u64) -> RawOwner {
    // SAFETY: Code: it passes current owners, and has computed with their addresses, so they have one.
    let distance =
        |owner: RawOwner| match bits.wrapping_sub(unsafe { (*owner.prefix()).address }) as i64 {
            before @ ..0 => before.unsigned_abs(),
            offset => (offset as u64).saturating_sub(owner.size()),
        };
    if distance(right) < distance(left) { right } else { left }
}

unsafe extern "sysv64" fn copy(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: Code: it has checked both ranges, and neither holds an owner.
    unsafe { ptr::copy(from, to, len) }
}

unsafe extern "sysv64" fn fill(to: *mut u8, byte: u64, len: usize) {
    // SAFETY: Code: it has checked the range, which holds no owner.
    unsafe { to.write_bytes(byte as u8, len) }
}

unsafe extern "sysv64" fn compare(left: *const u8, right: *const u8, len: usize) -> i64 {
    // SAFETY: Code: it has checked both ranges.
    unsafe { slice::from_raw_parts(left, len).cmp(slice::from_raw_parts(right, len)) as i64 }
}
