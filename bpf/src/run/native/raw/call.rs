//! The ways into and out of compiled code: a call, the bridge and the runtime's callbacks.

use core::cell::Cell;
use core::mem::transmute;
use core::ptr::{self, NonNull};

use stillpoint_mem::{Id, Shared};
use stillpoint_runtime::{self as runtime, Backtrace, Thread};

use super::instance::of_runtime;
use super::{NativeInstance, OwnerRef, Pointer};
use crate::abi::ObjectId;
use crate::abi::state::{Guard, GuardSite, InstanceState, Naming, PREFIX_SIZE, Upcall};
use crate::model::{
    BYTES_PER_FUEL, Fault, FaultKind, HostCalls, LentMemory, Origin, Pc, RefusedAccess, Signal,
    Trap,
};
use crate::run::engine::EntryLoans;

/// What compiled code asks of the bridge. The owners are [`NativeInstance::argument_owner`]'s.
pub struct UpcallArguments {
    /// That of an [`Upcall`].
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
        host: &mut dyn HostCalls,
        request: &UpcallArguments,
    ) -> Result<Pointer<'i>, Trap>;
}

/// What the bridge and the callbacks need of a call. An instance has one for good, and each call only
/// sets the two pointers. While its code runs, nothing else uses what those lead to.
///
/// Its lifetimes are not really static. Naming the instance's here would keep that from shortening.
pub(super) struct ActiveCall {
    instance: Cell<*mut NativeInstance<'static>>,
    bridge: Cell<Option<NonNull<dyn Bridge<'static>>>>,
    signal: Shared<'static, Signal>,
    /// That of the state, which a callback reaches while the bridge has the instance borrowed.
    fuel: *const Cell<i64>,
    fault: Cell<Option<Fault>>,
}

// SAFETY: the pointers are used only during a call.
unsafe impl Send for ActiveCall {}

impl ActiveCall {
    /// # Safety
    /// It is dropped while the allocator of `signal` is still there, and `fuel` is good during each call.
    pub unsafe fn new(signal: Shared<'_, Signal>, fuel: *const Cell<i64>) -> Self {
        // SAFETY: only the lifetime changes.
        let signal = unsafe { transmute::<Shared<'_, Signal>, Shared<'static, Signal>>(signal) };
        let (instance, bridge) = (Cell::new(ptr::null_mut()), Cell::new(None));
        ActiveCall { instance, bridge, signal, fuel, fault: Cell::new(None) }
    }
}

impl<'a> NativeInstance<'a> {
    /// Calls the entry with this index, and gives the bits of `r0`. If it faults there are none, and
    /// [`take_fault`](Self::take_fault) says why.
    #[inline]
    pub fn call(
        &mut self,
        entry: usize,
        loans: EntryLoans,
        bridge: &mut (dyn Bridge<'a> + 'a),
        host: &mut dyn HostCalls,
    ) -> Option<u64> {
        if entry != self.selected.entry {
            self.select(entry);
        }
        let input = self.fix_loans(loans);
        // SAFETY: all the loans are this call's.
        unsafe { self.call_again(input, bridge, host) }
    }

    /// Repeats the last call with another packet, or with another context if the entry has no packet.
    ///
    /// # Safety
    /// There has been a call. If it had a packet, its context is lent to this one too, and has its pointers
    /// filled in for the `input`.
    #[inline(always)]
    pub unsafe fn call_again(
        &mut self,
        input: LentMemory,
        bridge: &mut (dyn Bridge<'a> + 'a),
        host: &mut dyn HostCalls,
    ) -> Option<u64> {
        let (state, this) = (ptr::from_ref(self.state()), ptr::from_mut(self));
        // SAFETY: State and Code. The entry takes no arguments, its input outlasts it, and the host has
        // promised the stack. Nothing else stops or runs the thread. The pointers are not used once this
        // has returned, so their lifetimes do not matter.
        unsafe {
            let (state, active) = (&*state, (*this).active());
            (*this).point_at(input);
            active.instance.set(this.cast());
            active.bridge.set(Some(transmute::<
                NonNull<dyn Bridge<'a> + 'a>,
                NonNull<dyn Bridge<'static>>,
            >(bridge.into())));
            // Every call from a kernel's hook is metered, so that much is done inline.
            let selected = &(*this).selected;
            let is_ready = !selected.needs_preparing
                || selected.needs_only_fuel
                    && host.refuel(0).map(|it| (*this).set_fuel(it)).is_ok();
            state.direct.set_host(host);
            if !is_ready && !(*this).prepare() {
                return None;
            }
            match state.thread.call_prepared(&(*this).prepared) {
                Ok(result) if !(*this).loans.are_open => Some(result),
                outcome => (*this).finish(outcome.ok()),
            }
        }
    }

    #[inline(never)]
    fn finish(&mut self, result: Option<u64>) -> Option<u64> {
        if self.loans.are_open {
            self.end_loans();
        }
        result
    }

    /// What a call may have to do first. Tells whether it can go on.
    ///
    /// # Safety
    /// `direct.host` is that of the call.
    #[inline(never)]
    unsafe fn prepare(&mut self) -> bool {
        if self.lacks_stack {
            self.state().direct.trap.set(Some(FaultKind::StackOverflow.into()));
            return false;
        }
        // A short call may store references and end with no poll, so the collector catches up here.
        if self.plan().uses_heap {
            self.keep_up();
        }
        // SAFETY: `direct.host` is that of the call.
        let outcome = unsafe { self.begin() };
        if let Err(trap) = outcome {
            self.state().direct.trap.set(Some(trap));
            self.end_loans();
        }
        outcome.is_ok()
    }

    /// # Safety
    /// As for `prepare`.
    unsafe fn begin(&mut self) -> Result<(), Trap> {
        if self.plan().is_metered {
            // SAFETY: nothing else has the host borrowed.
            self.refuel(unsafe { host_of(self.state()) }, 0)?;
        }
        if self.selected.is_lean { Ok(()) } else { self.begin_loans() }
    }

    /// See [`HostCalls::refuel`].
    #[inline]
    pub fn refuel(&self, host: &mut dyn HostCalls, overdraft: u64) -> Result<(), Trap> {
        host.refuel(overdraft).map(|fuel| self.set_fuel(fuel))
    }

    /// Why the last call gave no result. The fault may have no place yet.
    #[cold]
    pub fn take_fault(&mut self) -> Fault {
        let unplaced = || Fault::new(self.state().direct.trap.take().expect("the call has failed"));
        self.active().fault.take().unwrap_or_else(unplaced)
    }

    pub fn is_cancelled(&self) -> bool {
        self.active().signal.is_raised()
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
            Guard::Helper => {
                return self.state().direct.trap.take().expect("the helper has left its trap");
            }
            Guard::Bounds => FaultKind::OutOfBounds,
            Guard::Writable => FaultKind::ReadOnly,
        };
        let len = if site.width == 0 { self.state().target.get() } else { site.width.into() };
        let reference = match site.naming {
            Naming::Size => {
                let (offset, origin) = (position as i64, Origin::Loan);
                return Trap::of_access(
                    kind,
                    RefusedAccess { offset, len, object_size: name, origin },
                );
            }
            Naming::Reference => name as usize,
            Naming::Prefix => name as usize + PREFIX_SIZE as usize,
            Naming::Id => {
                self.at::<u8>(self.plan().objects[ObjectId::new(name as usize)].at).addr()
            }
        };
        // SAFETY: Code: a guard names an owner or null.
        match unsafe { self.owner_at(reference) } {
            Some(owner) => owner.refuse(kind, position, len),
            None => FaultKind::of_stray_pointer(position).into(),
        }
    }
}

impl runtime::Host for ActiveCall {
    fn poll(&self, thread: &Thread) -> Result<(), runtime::Trap> {
        if self.signal.is_raised() {
            return Err(runtime::Trap::Cancelled);
        }
        // SAFETY: Safepoint: the code is at a poll, so nothing has the instance borrowed.
        unsafe { (*(*self.instance.get()).heap()).poll(thread) }
    }

    fn is_cancelled(&self) -> bool {
        !self.may_zero(0)
    }

    fn may_zero(&self, bytes: usize) -> bool {
        // SAFETY: State.
        !self.signal.for_work(unsafe { &*self.fuel }.get(), bytes as u64).is_raised()
    }

    fn note_thrashing(&self, bytes: usize) {
        // SAFETY: State.
        let fuel = unsafe { &*self.fuel };
        let cost = bytes as u64 / BYTES_PER_FUEL;
        fuel.set(fuel.get().saturating_sub_unsigned(cost));
        self.signal.tank.refund(cost);
    }

    fn may_thrash(&self) -> bool {
        self.signal.tank.has_allowance()
    }

    fn trap(&self, trap: &runtime::Trap, backtrace: Backtrace<'_>) {
        // SAFETY: Safepoint: the runtime calls this before it unwinds.
        let instance = unsafe { &*self.instance.get() };
        let of_guard = match *trap {
            runtime::Trap::Fault { kind, site, details } => Guard::decode(kind).map(|guard| {
                // SAFETY: the frames are still there.
                unsafe { instance.explain(guard, GuardSite::decode(site), details) }
            }),
            _ => instance.state().direct.trap.take(),
        };
        let mut fault = Fault::new(of_guard.unwrap_or_else(|| of_runtime(*trap)));
        // A thunk has no place.
        for position in backtrace.filter_map(|frame| frame.position) {
            fault.push_frame(Pc::new(position as usize));
        }
        self.fault.set(Some(fault));
    }
}

/// The bits and the owner of a result, in two registers.
#[derive(Default)]
#[repr(C)]
pub(super) struct Reply(u64, usize);

/// # Safety
/// A call is running, and nothing else has its host borrowed.
unsafe fn host_of<'h>(state: &InstanceState<'_>) -> &'h mut dyn HostCalls {
    // SAFETY: the call has stored a pointer that is good until it returns.
    unsafe { state.direct.host.get().expect("a call is running").as_mut() }
}

/// # Safety
/// The code of the instance that has this state has called a leaf, which has not returned.
#[inline(always)]
pub(super) unsafe fn running_instance<'i>(state: &InstanceState<'_>) -> &'i NativeInstance<'i> {
    // SAFETY: Code: the call has stored the pointer, and nothing else has the instance borrowed.
    unsafe { &*(*ptr::with_exposed_provenance::<ActiveCall>(state.run)).instance.get() }
}

pub(super) unsafe extern "sysv64" fn bridge(
    state: &InstanceState<'_>,
    r1: u64,
    r2: u64,
    r3: u64,
    r4: u64,
    r5: u64,
) -> Reply {
    // SAFETY: Code: it calls this only inside `call`, and waits at a safepoint until this returns.
    let (active, bridge, instance, host) = unsafe {
        let active = &*ptr::with_exposed_provenance::<ActiveCall>(state.run);
        let bridge = active.bridge.get().expect("a call is running").as_mut();
        (active, bridge, &mut *active.instance.get(), host_of(state))
    };
    let (number, target) = (state.request.get(), state.target.get());
    let request = UpcallArguments { number, target, bits: [r1, r2, r3, r4, r5] };
    // A copy may store many references, and no barrier in the code asks for a poll on its behalf.
    if number == Upcall::Copy as u64 {
        instance.keep_up();
    }
    // A request may take long, so a row of them with no poll between must still stop. One does not
    // start once the run is cancelled, and the code does not go on after one.
    let result = active.signal.check().and_then(|()| bridge.serve(instance, host, &request));
    // An argument's owner may be a frame that is about to end.
    state.owners.arguments.iter().for_each(|owner| owner.set(0));
    if result.is_err() || active.signal.is_raised() {
        state.direct.trap.set(result.err());
        // SAFETY: Code: the bridge is a host function on that thread. The request's own trap wins.
        unsafe { state.thread.raise(runtime::Trap::Cancelled) };
    }
    result.map(|it| Reply(it.bits, it.owner.map_or(0, OwnerRef::reference))).unwrap_or_default()
}
