//! Helpers that compiled code calls directly. A function's argument types are its signature.
//!
//! Each gets a *thunk* of its own, which turns registers into those types. The `unsafe` here relies on
//! two invariants, which whoever calls a thunk keeps:
//!
//! 1. **Signature.** The arguments have been checked as the helper's signature says.
//! 2. **Binding.** The frame's host starts with a [`HelperState`], which nothing else uses during the call. If the
//!    helper's function has a size, that state has it as a [`Binding::Direct`] under the frame's id.

#![allow(unsafe_code)]

use core::cell::{Cell, RefCell};
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::{fmt, hint};

use stillpoint_mem::{Shared, Vec};

use super::bytes::sealed::Extent;
use super::{Binding, Bytes, BytesMut, Counted, MapId, Meter};
use crate::host::input::RunningInput;
use crate::host::{Canceller, PacketBounds};
#[cfg(feature = "linux")]
use crate::maps::HeldLock;
use crate::maps::{MapError, MapSlot, Spend};
use crate::model::{
    DirectFrame, DirectReply, EntryKind, HelperSignature, Length, Parameter, Returns, Route,
    Signal, Trap, direct_abi,
};

/// What an instance has for its helpers of either kind.
pub(crate) struct HelperState<'a, C> {
    pub context: C,
    /// By `HelperId`.
    pub bindings: Shared<'a, Vec<'a, Binding<'a, C>>>,
    #[cfg(feature = "linux")]
    pub code: Shared<'a, crate::model::Bytecode<'a>>,
    pub meter: Meter<'a, C>,
    pub canceller: Canceller<'a>,
    pub(in crate::host) input: RunningInput,
    #[cfg(feature = "linux")]
    pub lock: HeldLock,
    /// How many tail calls other programs have made, of a chain that has come to this one.
    #[cfg(feature = "linux")]
    pub earlier_tail_calls: u8,
    /// What `Instance::set_cpu` was last given.
    #[cfg(feature = "linux")]
    pub cpu: u32,
}

/// What a direct helper gets before its arguments.
#[non_exhaustive]
pub struct DirectCall<'c, C = ()> {
    /// The instance's context.
    pub context: &'c mut C,
    pub(super) signal: &'c Signal,
    pub(super) fuel: &'c Cell<i64>,
    meter: &'c Meter<'c, C>,
    kind: EntryKind,
    #[cfg(feature = "linux")]
    pub(crate) earlier_tail_calls: u8,
    #[cfg(feature = "linux")]
    pub(super) lock: &'c mut HeldLock,
    #[cfg(feature = "linux")]
    pub(crate) members: &'c crate::model::Members<'c>,
    #[cfg(feature = "linux")]
    pub(crate) cpu: u32,
}

impl<C> DirectCall<'_, C> {
    /// The fault `timeout` if the run has been cancelled, or has spent all its fuel. A helper whose work the program chooses
    /// calls this as it goes, and returns the error.
    #[inline]
    pub fn poll(&self) -> Result<(), Trap> {
        self.signal.for_work(self.fuel.get(), 0).check()
    }

    /// The same, and takes so much [fuel](crate::Limits::fuel) from the run. That is one for an instruction, or for
    /// eight bytes. The bytes of the helper's arguments have been paid for.
    #[inline]
    pub fn spend(&mut self, fuel: u64) -> Result<(), Trap> {
        let mut left = self.fuel.get().saturating_sub_unsigned(fuel);
        if left < 0 {
            left = self.meter.refuel(left.unsigned_abs(), &self.signal.tank, self.context)?;
        }
        self.fuel.set(left);
        self.signal.check()
    }

    /// Has `work` pay as it goes, and gives the trap if that has stopped it.
    #[inline(always)]
    pub(crate) fn paying<T>(&mut self, work: impl FnOnce(Spend) -> T) -> Result<T, Trap> {
        let (call, trap) = (RefCell::new(self), Cell::new(None));
        let stop = |why| {
            trap.set(Some(why));
            MapError::Busy
        };
        let done = work(&|fuel| call.borrow_mut().spend(fuel).map_err(stop));
        match trap.into_inner() {
            None => Ok(done),
            Some(why) => Err(why),
        }
    }

    /// What the running entry was called with.
    pub fn kind(&self) -> EntryKind {
        self.kind
    }
}

impl<C> fmt::Debug for DirectCall<'_, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DirectCall").finish_non_exhaustive()
    }
}

/// The entry's context as the argument of a direct helper. Anything else there is a `bad pointer`.
#[derive(Clone, Copy)]
pub struct ContextRef<'c>(pub(super) &'c RunningInput);

impl<'c> ContextRef<'c> {
    /// What kind of context it is.
    #[inline]
    pub fn kind(self) -> EntryKind {
        self.0.kind
    }

    /// Where its packet is in the [`buffer`](Self::buffer).
    #[inline]
    pub fn bounds(self) -> PacketBounds {
        self.0.packet().bounds
    }

    /// All of its packet's buffer.
    #[inline]
    pub fn buffer(self) -> Bytes<'c> {
        // SAFETY: the input is valid until its call returns.
        unsafe { Bytes::new(self.0.packet().buffer) }
    }

    /// Its bytes.
    #[inline]
    pub fn bytes(self) -> Bytes<'c> {
        // SAFETY: the input is valid until its call returns.
        unsafe { Bytes::new(self.0.context) }
    }

    /// Some of its bytes to write, if it has any field that is written. They must have no part of a pointer,
    /// since those are Stillpoint's to set.
    #[inline]
    pub fn bytes_mut(self, range: Range<usize>) -> Option<BytesMut<'c>> {
        let (layout, start, len) = (&self.0.layout, range.start as u64, range.len() as u64);
        let is_allowed = layout.is_written() && !layout.units.has_pointer(start, len);
        // SAFETY: the input suits its layout, so such a context is writable.
        let all = is_allowed.then(|| unsafe { BytesMut::<Counted>::new(self.0.context) })?;
        all.part(start, len).ok()
    }

    #[inline]
    fn data(self) -> NonNull<[u8]> {
        self.0.packet().bytes_from(self.0.packet().bounds.data)
    }

    /// The data of its packet, which is empty if it has none.
    #[inline]
    pub fn packet(self) -> Bytes<'c> {
        // SAFETY: the input is valid until its call returns.
        unsafe { Bytes::new(self.data()) }
    }

    /// The same to write, if the program may.
    #[inline]
    pub fn packet_mut(self) -> Option<BytesMut<'c>> {
        let is_writable = self.0.layout.has_packet() && self.0.layout.is_packet_writable;
        // SAFETY: the input suits its layout, so such a packet is writable.
        is_writable.then(|| unsafe { BytesMut::new(self.data()) })
    }
}

impl fmt::Debug for ContextRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ContextRef").field(&self.0.layout).finish()
    }
}

/// The arguments of a call, as they have been checked.
pub struct Registers<'c> {
    pub(super) bits: [u64; 5],
    /// The position of the map, if there is one.
    pub(super) map: usize,
    /// It is borrowed mutably.
    pub(super) input: NonNull<RunningInput>,
    pub(super) frame: &'c DirectFrame,
    pub(super) signal: &'c Signal,
}

impl<'c> Registers<'c> {
    /// # Safety
    /// Signature, which has the context and so no [`PacketMut`](super::PacketMut).
    #[inline(always)]
    pub(super) unsafe fn context(&self) -> ContextRef<'c> {
        // SAFETY: nothing changes the input meanwhile.
        ContextRef(unsafe { self.input.as_ref() })
    }

    pub(super) fn slot<'a>(&self) -> *mut MapSlot<'a> {
        ptr::with_exposed_provenance_mut(self.bits[self.map] as usize)
    }

    /// # Safety
    /// Signature, by which the argument at `position` is such bytes.
    #[inline(always)]
    pub(super) unsafe fn bytes(&self, position: usize, length: Length) -> NonNull<[u8]> {
        // SAFETY: Signature: there is a map if there is a key or a value, and no bytes are at null.
        unsafe {
            let len = match length {
                Length::Fixed(len) => len as usize,
                #[cfg(feature = "linux")]
                Length::Lock => 4,
                Length::InNext => self.bits[position + 1] as usize,
                Length::Key => (*self.slot()).definition.key_size as usize,
                Length::Value => (*self.slot()).definition.value_size as usize,
            };
            let start = ptr::with_exposed_provenance_mut(self.bits[position] as usize);
            NonNull::slice_from_raw_parts(NonNull::new_unchecked(start), len)
        }
    }
}

pub(super) mod sealed {
    use super::{HelperSignature, Parameter, Registers, Trap};

    pub trait Argument {
        /// The same type, borrowed for one call.
        type For<'c>;
        const KIND: Parameter;
        /// # Safety
        /// Signature, which has `KIND` at `position`.
        unsafe fn get<'c>(registers: &Registers<'c>, position: usize) -> Self::For<'c>;
    }

    pub trait Return {
        fn into_bits(self) -> Result<u64, Trap>;
    }

    pub trait Callable<C, Arguments> {
        /// Its thunk expects to find the function itself in its binding.
        fn signature() -> HelperSignature;
    }
}

/// A function or closure that can be a [direct helper](crate::Helpers::add_direct). It takes
/// `&mut DirectCall<C>` and up to five arguments.
///
/// | | types |
/// | --- | --- |
/// | an argument | `u64`, `i64`, `u32`, `i32`, `usize`, [`Bytes`], [`BytesMut`], [`MapId`], [`ContextRef`], [`PacketMut`](crate::PacketMut) |
/// | the result | those numbers, `()`, or one of these in a `Result<_, `[`Trap`]`>` |
pub trait DirectFunction<C, Arguments>: sealed::Callable<C, Arguments> + Send + Sync {}

impl<C, A, F: sealed::Callable<C, A> + Send + Sync> DirectFunction<C, A> for F {}

macro_rules! arguments {
    ($([$($generics:tt)*] $type:ty => $borrowed:ty, $kind:expr, |$registers:ident, $position:pat_param| $get:expr;)*) => {$(
        impl<$($generics)*> sealed::Argument for $type {
            type For<'c> = $borrowed;
            const KIND: Parameter = $kind;
            #[inline(always)]
            unsafe fn get<'c>($registers: &Registers<'c>, $position: usize) -> $borrowed {
                $get
            }
        }
    )*};
}

arguments! {
    // SAFETY: Signature.
    [L: Extent] Bytes<'_, L> => Bytes<'c, L>, Parameter::In(L::LENGTH), |it, at| unsafe { Bytes::new(it.bytes(at, L::LENGTH)) };
    // SAFETY: Signature.
    [L: Extent] BytesMut<'_, L> => BytesMut<'c, L>, Parameter::Out(L::LENGTH), |it, at| unsafe { BytesMut::new(it.bytes(at, L::LENGTH)) };
    // SAFETY: Signature.
    [] MapId => MapId, Parameter::Map, |it, _| unsafe { MapId { index: (*it.slot()).index, definition: (*it.slot()).definition } };
    // SAFETY: Signature.
    [] ContextRef<'_> => ContextRef<'c>, Parameter::Context, |it, _| unsafe { it.context() };
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        arguments! { [] $number => $number, Parameter::Number, |it, at| it.bits[at] as $number; }

        impl sealed::Return for $number {
            #[inline(always)]
            fn into_bits(self) -> Result<u64, Trap> {
                Ok(self as u64)
            }
        }
    )*};
}

numbers!(u64, i64, u32, i32, usize);

impl sealed::Return for () {
    #[inline(always)]
    fn into_bits(self) -> Result<u64, Trap> {
        Ok(0)
    }
}

impl<T: sealed::Return> sealed::Return for Result<T, Trap> {
    #[inline(always)]
    fn into_bits(self) -> Result<u64, Trap> {
        self?.into_bits()
    }
}

/// The body of each thunk. A helper does not start once the run is cancelled, so that a row of long ones
/// with no poll between them still stops.
///
/// # Safety
/// Signature and Binding, for a helper whose function is an `F`.
#[inline(always)]
pub(super) unsafe fn enter<C, F>(
    frame: &DirectFrame,
    bits: [u64; 5],
    parameters: &[Parameter],
    invoke: impl for<'c> FnOnce(&F, &mut DirectCall<'c, C>, &Registers<'c>) -> Result<u64, Trap>,
) -> DirectReply {
    // SAFETY: Binding.
    let state =
        unsafe { frame.host.get().unwrap_unchecked().cast::<HelperState<'_, C>>().as_mut() };
    let function = if size_of::<F>() == 0 {
        // SAFETY: the helper was registered with an `F`, and one that has no size is the same at any address.
        unsafe { NonNull::<F>::dangling().as_ref() }
    } else {
        // SAFETY: Binding.
        unsafe {
            let binding = state.bindings.get_unchecked(frame.helper.get() as usize);
            let Binding::Direct(function) = binding else { hint::unreachable_unchecked() };
            &*ptr::from_ref(&**function).cast::<F>()
        }
    };
    let map = parameters.iter().position(|&it| it == Parameter::Map).unwrap_or(0);
    let signal = &*state.canceller.signal;
    let call = &mut DirectCall {
        context: &mut state.context,
        signal,
        fuel: &frame.fuel,
        meter: &state.meter,
        kind: state.input.kind,
        #[cfg(feature = "linux")]
        earlier_tail_calls: state.earlier_tail_calls,
        #[cfg(feature = "linux")]
        lock: &mut state.lock,
        #[cfg(feature = "linux")]
        members: &state.code.members,
        #[cfg(feature = "linux")]
        cpu: state.cpu,
    };
    let input = NonNull::from(&mut state.input);
    match call
        .poll()
        .and_then(|()| invoke(function, call, &Registers { bits, map, input, frame, signal }))
    {
        Ok(bits) => DirectReply { bits, has_failed: 0 },
        Err(trap) => {
            frame.trap.set(Some(trap));
            DirectReply { bits: 0, has_failed: 1 }
        }
    }
}

macro_rules! functions {
    ($(($($type:ident $position:literal),*))*) => {$(
        // The first bound finds the types, and the second keeps the function from holding on to its arguments.
        impl<C, F, R, $($type),*> sealed::Callable<C, ($($type,)*)> for F
        where
            F: Fn(&mut DirectCall<C>, $($type),*) -> R + for<'c> Fn(&mut DirectCall<'c, C>, $($type::For<'c>),*) -> R,
            R: sealed::Return,
            $($type: sealed::Argument,)*
        {
            fn signature() -> HelperSignature {
                direct_abi! {
                    [unsafe] fn thunk<C, F, R, $($type),*>(frame: &DirectFrame, a: u64, b: u64, c: u64, d: u64, e: u64) -> DirectReply
                    where
                        F: for<'c> Fn(&mut DirectCall<'c, C>, $($type::For<'c>),*) -> R,
                        R: sealed::Return,
                        $($type: sealed::Argument,)*
                    {
                        // SAFETY: Binding, and Signature, which was made from these types.
                        unsafe {
                            enter::<C, F>(frame, [a, b, c, d, e], &[$($type::KIND),*], |function, call, _registers| {
                                function(call, $($type::get(_registers, $position)),*).into_bits()
                            })
                        }
                    }
                }
                let route = Route::Direct(thunk::<C, F, R, $($type),*>);
                let has_closure = size_of::<F>() != 0;
                HelperSignature { has_closure, ..HelperSignature::new(&[$($type::KIND),*], Returns::Number, route) }
            }
        }
    )*};
}

functions! {
    ()
    (A1 0)
    (A1 0, A2 1)
    (A1 0, A2 1, A3 2)
    (A1 0, A2 1, A3 2, A4 3)
    (A1 0, A2 1, A3 2, A4 3, A5 4)
}
