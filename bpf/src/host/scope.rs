//! The host's checked view of an instance's memory.
//!
//! An engine's owners mean something only until the helper returns, and the analysis relies on
//! the host keeping no argument that it declared a mere `Ptr`. The types keep pointers and objects
//! apart, and a stamp turns a value from an earlier scope into a fault.

use core::fmt;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU64, Ordering};

use super::input::{PacketBounds, RunningInput};
use crate::model::{
    BYTES_PER_FUEL, Bytecode, FaultKind, Guest, LentMemory, STEP, Signal, Trap, Value,
};

/// Names one scope of one instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    instance: u64,
    scope: u64,
}

impl Stamp {
    pub fn for_new_instance() -> Stamp {
        // No instance is number 0, so a handle that C has zeroed is nobody's.
        static INSTANCES: AtomicU64 = AtomicU64::new(1);
        Stamp { instance: INSTANCES.fetch_add(1, Ordering::Relaxed), scope: 0 }
    }
}

/// A program's pointer, through which a helper may read and write bytes until it returns.
#[derive(Clone, Copy, Debug)]
pub struct Ptr {
    value: Value,
    stamp: Stamp,
}

impl Ptr {
    /// What the program sees: a virtual address, or a number if it is no pointer.
    pub fn bits(self) -> u64 {
        self.value.bits
    }

    /// Whether it came from an object of the program's, and is not just a number.
    pub fn has_owner(self) -> bool {
        self.value.owner.is_some()
    }

    /// The pointer `bytes` further on.
    #[must_use]
    pub fn skip(mut self, bytes: u64) -> Ptr {
        self.value.bits = self.value.bits.saturating_add(bytes);
        self
    }
}

/// A program's value that the host may also store, return, and keep through a [`Handle`].
///
/// It follows its object if that moves, and is good until its [`Scope`] ends.
#[derive(Clone, Copy, Debug)]
pub struct Object(Ptr);

impl Object {
    /// What the program sees: a virtual address, or a number if it is no pointer.
    pub fn bits(self) -> u64 {
        self.0.bits()
    }

    /// The pointer `bytes` further on.
    #[must_use]
    pub fn skip(self, bytes: u64) -> Object {
        Object(self.0.skip(bytes))
    }
}

impl From<Object> for Ptr {
    fn from(object: Object) -> Ptr {
        object.0
    }
}

/// Memory of the host's that a helper can return. See [`Scope::lend`].
#[derive(Clone, Copy, Debug)]
pub struct Loan {
    pub(crate) pointer: Ptr,
    pub(crate) memory: LentMemory,
}

/// The entry's context as the argument of a helper that may [resize its packet](Scope::resize_packet).
/// Anything else there, or a context that has no packet, is a `bad pointer`.
#[derive(Clone, Copy, Debug)]
pub struct PacketRef(Stamp);

/// What a scope has only inside a helper.
pub(super) struct Running<'s> {
    pub code: &'s Bytecode<'s>,
    pub signal: &'s Signal,
    pub input: &'s mut RunningInput,
    pub round_loans: &'s mut [Option<LentMemory>; 5],
    /// The words that the helper shares with its loop, if it has a callback.
    pub round: Option<Ptr>,
    #[cfg(feature = "linux")]
    pub maps: &'s mut dyn crate::maps::Lender,
}

/// Keeps an [`Object`] alive across calls, until it is released or its instance is dropped.
#[derive(Debug)]
#[must_use = "the object lives until `Scope::release` gets its handle"]
pub struct Handle {
    instance: u64,
    index: u32,
}

/// An instance's memory, inside a helper or between calls. Every access is checked as the
/// program's own are, and a value or handle from elsewhere is a `bad pointer`.
///
/// ```
/// # use stillpoint_bpf::*;
/// # use stillpoint_alloc::System;
/// # let program = Program::new(&Image::from_assembly("exit", &System)?, &Helpers::new(&System))?;
/// # let mut instance = Instance::new(&program, (), &Limits::new())?;
/// let handle = instance.scope(|scope, _| {
///     let object = scope.allocate(1, 5)?;
///     scope.bytes_mut(object, 5)?.copy_from_slice(b"still");
///     scope.hold(object)
/// })?;
/// instance.collect();
/// instance.scope(|scope, _| {
///     let object = scope.get(&handle)?;
///     assert_eq!(scope.bytes(object, 5)?, b"still");
///     assert_eq!(scope.bytes(object, 6).unwrap_err().kind(), FaultKind::OutOfBounds);
///     scope.release(handle)
/// })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Scope<'s> {
    pub(super) guest: &'s mut dyn Guest,
    stamp: Stamp,
    running: Option<Running<'s>>,
}

impl<'s> Scope<'s> {
    pub(super) fn new(
        guest: &'s mut dyn Guest,
        last: &mut Stamp,
        running: Option<Running<'s>>,
    ) -> Self {
        last.scope += 1;
        Scope { guest, stamp: *last, running }
    }

    pub(super) fn running(&mut self) -> Result<&mut Running<'s>, Trap> {
        Ok(self.running.as_mut().ok_or(FaultKind::BadPointer)?)
    }

    #[cfg(feature = "linux")]
    pub(crate) fn maps(&mut self) -> Result<&mut (dyn crate::maps::Lender + 's), Trap> {
        Ok(self.running()?.maps)
    }

    fn signal(&self) -> &'s Signal {
        self.running.as_ref().map_or(Signal::never(), |running| running.signal)
    }

    pub(crate) fn pointer(&self, value: Value) -> Ptr {
        Ptr { value, stamp: self.stamp }
    }

    pub(crate) fn object(&self, value: Value) -> Object {
        Object(self.pointer(value))
    }

    pub(crate) fn value(&self, pointer: impl Into<Ptr>) -> Result<Value, Trap> {
        let Ptr { value, stamp } = pointer.into();
        if stamp == self.stamp { Ok(value) } else { Err(FaultKind::BadPointer.into()) }
    }

    fn index(&self, handle: &Handle) -> Result<u32, Trap> {
        let is_ours = handle.instance == self.stamp.instance;
        if is_ours { Ok(handle.index) } else { Err(FaultKind::BadPointer.into()) }
    }

    /// The fault `timeout` if the run has been cancelled, or has spent all its fuel. A helper whose work the program chooses
    /// calls this as it goes, and returns the error.
    pub fn poll(&self) -> Result<(), Trap> {
        self.signal().for_work(self.guest.fuel(), 0).check()
    }

    /// A value that is no pointer, such as null.
    pub fn number(&self, bits: u64) -> Object {
        self.object(Value::number(bits))
    }

    /// Takes the fuel for `len` bytes at `at`, unless they are not there.
    fn paid_for(&mut self, at: Ptr, len: u64) -> Result<Value, Trap> {
        let at = self.value(at)?;
        if len >= BYTES_PER_FUEL {
            self.guest.bytes(at, len)?;
            self.pay_for(len)?;
        }
        Ok(at)
    }

    /// The fault `timeout` unless the run could pay for work on `len` bytes.
    #[cfg(feature = "linux")]
    pub(crate) fn check_fuel_for(&self, len: u64) -> Result<(), Trap> {
        self.signal().for_work(self.guest.fuel(), len).check()
    }

    /// Takes the fuel for work on `len` bytes. If that is long, and the run is to stop, it must not begin.
    pub(crate) fn pay_for(&mut self, len: u64) -> Result<(), Trap> {
        self.guest.spend(len / BYTES_PER_FUEL);
        if len > STEP as u64 { self.poll() } else { Ok(()) }
    }

    /// The `len` bytes at `at`.
    pub fn bytes(&mut self, at: impl Into<Ptr>, len: u64) -> Result<&[u8], Trap> {
        let at = self.paid_for(at.into(), len)?;
        if len == 0 { Ok(&[]) } else { self.guest.bytes(at, len) }
    }

    /// The `len` bytes at `at`, to write. Pointers that lie wholly in them become numbers.
    pub fn bytes_mut(&mut self, at: impl Into<Ptr>, len: u64) -> Result<&mut [u8], Trap> {
        let at = self.paid_for(at.into(), len)?;
        if len == 0 { Ok(&mut []) } else { self.guest.bytes_mut(at, len) }
    }

    /// The bytes at `at` up to the first zero, or to the end of the object if it has none. It
    /// [polls](Self::poll) as it searches.
    pub fn c_string(&mut self, at: impl Into<Ptr>) -> Result<&[u8], Trap> {
        let (at, signal, fuel) = (at.into(), self.signal(), self.guest.fuel());
        let value = self.value(at)?;
        let mut len = self.guest.remaining(value)?;
        let bytes = if len == 0 { &[] } else { self.guest.bytes(value, len as u64)? };
        for (start, step) in (0..).step_by(STEP).zip(bytes.chunks(STEP)) {
            signal.for_work(fuel, start as u64).check()?;
            if let Some(end) = step.iter().position(|&byte| byte == 0) {
                len = start + end;
                break;
            }
        }
        self.bytes(at, len as u64)
    }

    /// The pointer or number in the 8 bytes at `at`.
    pub fn load(&mut self, at: Object) -> Result<Object, Trap> {
        self.guest.spend(1);
        let value = self.guest.load(self.value(at)?)?;
        Ok(self.object(value))
    }

    /// Stores a pointer or a number in the 8 bytes at `at`. No object moves.
    pub fn store(&mut self, at: Object, value: Object) -> Result<(), Trap> {
        self.guest.spend(1);
        self.guest.store(self.value(at)?, self.value(value)?)
    }

    /// Lets the collector make a pause, if so many pointers have been stored that one is due. A host that stores
    /// thousands without allocating calls this between them, or the next pause grows with their number.
    pub fn keep_up(&mut self) {
        self.guest.keep_up();
    }

    /// A new heap object of `count` zeroed elements of `size` bytes.
    pub fn allocate(&mut self, size: u64, count: u64) -> Result<Object, Trap> {
        let value = self.guest.allocate(size, count)?;
        self.guest.spend(size * count / BYTES_PER_FUEL);
        Ok(self.object(value))
    }

    /// Keeps `object` for later scopes.
    pub fn hold(&mut self, object: Object) -> Result<Handle, Trap> {
        Ok(Handle { instance: self.stamp.instance, index: self.guest.hold(self.value(object)?)? })
    }

    /// The object that `handle` keeps.
    pub fn get(&mut self, handle: &Handle) -> Result<Object, Trap> {
        let value = self.guest.held(self.index(handle)?)?;
        Ok(self.object(value))
    }

    /// Lets go of an object.
    pub fn release(&mut self, handle: Handle) -> Result<(), Trap> {
        self.index(&handle).map(|index| self.guest.release(index))
    }

    /// Lends `memory` to the program until its entry returns. A pointer that it keeps for longer is
    /// out of bounds. Outside a helper there is no call to lend to, which is a `bad pointer`.
    ///
    /// # Safety
    /// Until the entry returns, the memory stays valid for reading, and for writing if it is
    /// `writable`. No reference to it is in use while the program or a scope accesses it.
    #[allow(unsafe_code)]
    pub unsafe fn lend(&mut self, memory: NonNull<[u8]>, writable: bool) -> Result<Loan, Trap> {
        self.running()?;
        // SAFETY: a helper lends it in the running call, for which the caller promises it valid.
        let memory = unsafe { LentMemory::new(memory, writable) };
        let value = self.guest.lend(memory)?;
        Ok(Loan { pointer: self.pointer(value), memory })
    }

    /// The same for a map's value, which no helper can take back, and whose spin lock the program can take.
    ///
    /// # Safety
    /// It is a value of one of the instance's maps.
    #[cfg(feature = "linux")]
    #[allow(unsafe_code)]
    pub(crate) unsafe fn lend_value(
        &mut self,
        value: NonNull<[u8]>,
        writable: bool,
    ) -> Result<Loan, Trap> {
        // SAFETY: a map keeps a value in place until the call has ended.
        let memory = unsafe { LentMemory::new(value, writable) }.into_value();
        self.guest.lend(memory).map(|value| Loan { pointer: self.pointer(value), memory })
    }

    pub(super) fn packet_of(&mut self, context: Value) -> Result<PacketRef, Trap> {
        match self.guest.is_context(context) && self.running()?.input.layout.has_packet() {
            true => Ok(PacketRef(self.stamp)),
            false => Err(FaultKind::of_stray_pointer(context.bits).into()),
        }
    }

    fn input(&mut self, packet: PacketRef) -> Result<&mut RunningInput, Trap> {
        if packet.0 == self.stamp {
            Ok(self.running()?.input)
        } else {
            Err(FaultKind::BadPointer.into())
        }
    }

    /// Where the packet is, and the size of its buffer.
    pub fn packet_bounds(&mut self, packet: PacketRef) -> Result<(PacketBounds, usize), Trap> {
        self.input(packet).map(|input| (input.packet().bounds, input.packet().buffer.len()))
    }

    /// All of the packet's buffer, unless the packet is `read-only`.
    pub fn packet_buffer(&mut self, packet: PacketRef) -> Result<&mut [u8], Trap> {
        let input = self.input(packet)?;
        input.layout.is_packet_writable.then_some(()).ok_or(FaultKind::ReadOnly)?;
        #[allow(unsafe_code)]
        // SAFETY: the call has the buffer borrowed mutably, and nothing else reaches it but through this scope.
        Ok(unsafe { { input.packet().buffer }.as_mut() })
    }

    /// Moves the ends of the packet in its buffer, and the context's pointers with them. No byte moves, so
    /// the program sees what the buffer holds. A pointer that it had before now has the same offset from
    /// the new start, and is checked against the new size.
    ///
    /// It is `out of bounds` if the packet would not lie in its buffer, or would have metadata that its
    /// context has no field for.
    pub fn resize_packet(&mut self, packet: PacketRef, bounds: PacketBounds) -> Result<(), Trap> {
        let bytes = self.input(packet)?.resize(bounds)?;
        self.guest.move_packet(bytes);
        Ok(())
    }
}

impl fmt::Debug for Scope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}
