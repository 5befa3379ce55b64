//! The arguments through which Linux's direct helpers reach the inside of maps.
//!
//! The `unsafe` relies on the invariant Signature of [`direct`](super::direct).

#![allow(unsafe_code)]

use core::marker::PhantomData;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use super::direct::Registers;
use super::direct::sealed::Argument;
use super::{Bytes, DirectCall, MapId, MapKey};
use crate::maps::{MapError, MapSlot, Place, Queue, Ring, SharedMap, ValueRef};
use crate::model::limits::MAX_KEY_BYTES;
use crate::model::{FaultKind, Length, Parameter, Signal, Trap};

/// A map as the argument of a direct helper. A map of the wrong type is a `bad pointer` there.
pub struct MapRef<'c>(NonNull<MapSlot<'c>>, PhantomData<&'c ()>);

impl Argument for MapRef<'_> {
    type For<'c> = MapRef<'c>;
    const KIND: Parameter = Parameter::Map;

    #[inline(always)]
    unsafe fn get<'c>(registers: &Registers<'c>, _: usize) -> MapRef<'c> {
        // SAFETY: Signature.
        MapRef(unsafe { NonNull::new_unchecked(registers.slot()) }, PhantomData)
    }
}

impl<'c> MapRef<'c> {
    #[inline]
    fn slot(&self) -> &MapSlot<'c> {
        // SAFETY: Signature. Nothing else has the slot borrowed during a call.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub fn id(&self) -> MapId {
        MapId { index: self.slot().index, definition: self.slot().definition }
    }

    /// The instance's CPU, and how many it has.
    pub fn cpu(&self) -> (u32, u32) {
        self.slot().cpu()
    }

    /// The value of `key`, unless that has the wrong size.
    #[inline(always)]
    pub fn lookup(&mut self, key: &[u8]) -> Option<Bytes<'c>> {
        (key.len() == self.slot().definition.key_size as usize).then_some(())?;
        // SAFETY: as in `slot`. A value stays where it is until the call ends.
        unsafe { self.0.as_mut().lookup(key).map(|value| Bytes::new(value)) }
    }

    /// The id that a program array or a map of maps has for `key`.
    #[inline(always)]
    pub fn member(&mut self, key: &[u8]) -> Option<[u8; 4]> {
        self.lookup(key).and_then(word_of)
    }

    /// What is at one place of an array or of a built-in hash table.
    pub fn place(&self, place: u32) -> Result<Place, Trap> {
        Ok(self.slot().place(place).ok_or(FaultKind::BadPointer)?)
    }

    fn part<T>(
        &self,
        part: for<'m> fn(&'m SharedMap<'c>) -> Result<&'m T, MapError>,
    ) -> Result<&T, Trap> {
        Ok(self.slot().built_in().and_then(|map| part(map).ok()).ok_or(FaultKind::BadPointer)?)
    }

    pub fn queue(&self) -> Result<&Queue<'c>, Trap> {
        self.part(SharedMap::queue)
    }

    pub fn ring(&self) -> Result<&Ring<'c>, Trap> {
        self.part(SharedMap::ring)
    }
}

/// `bpf_map_lookup_elem` in a map of maps, which gives a map and no pointer.
pub(super) fn inner_map<C>(call: &mut DirectCall<C>, mut outer: MapRef, key: Bytes<MapKey>) -> u64 {
    let id = match word_of(key) {
        Some(index) => outer.member(&index),
        None => member_by_any_key(&mut outer, key),
    };
    id.map_or(0, |id| call.members.inner_number(outer.id().index, id))
}

/// It has a frame of its own, for the copy.
#[inline(never)]
fn member_by_any_key(outer: &mut MapRef, key: Bytes<MapKey>) -> Option<[u8; 4]> {
    let mut copy = heapless::Vec::<u8, MAX_KEY_BYTES>::new();
    copy.resize_default(key.len()).expect("no key is longer");
    key.copy_to(&mut copy);
    outer.member(&copy)
}

/// A copy of `bytes` if there are four. It is one load where they are aligned, as they nearly always are.
#[inline(always)]
fn word_of<L>(bytes: Bytes<L>) -> Option<[u8; 4]> {
    let (start, mut word) = (bytes.as_ptr().cast::<u32>(), [0; 4]);
    if bytes.len() != word.len() {
        return None;
    } else if start.is_aligned() {
        // SAFETY: Signature, by which the bytes can be read.
        return Some(unsafe { AtomicU32::from_ptr(start.as_ptr()) }.load(Relaxed).to_le_bytes());
    }
    bytes.copy_to(&mut word);
    Some(word)
}

impl<'c, L> Bytes<'c, L> {
    pub(crate) fn as_value(self) -> ValueRef<'c> {
        // SAFETY: both types promise that the bytes can be read.
        unsafe { ValueRef::new(self.as_ptr()) }
    }
}

impl<'c> Bytes<'c> {
    pub(crate) fn of_value(value: ValueRef<'c>) -> Self {
        // SAFETY: both types promise that the bytes can be read.
        unsafe { Bytes::new(value.as_ptr()) }
    }
}

/// A spin lock as the argument of a direct helper. One that is not in a map's value has no address here: only
/// this instance can reach it, so there is nobody to keep out.
#[derive(Clone, Copy)]
pub struct LockRef<'c>(Option<NonNull<AtomicU32>>, PhantomData<&'c ()>);

impl Argument for LockRef<'_> {
    type For<'c> = LockRef<'c>;
    const KIND: Parameter = Parameter::Out(Length::Lock);

    #[inline(always)]
    unsafe fn get<'c>(registers: &Registers<'c>, position: usize) -> LockRef<'c> {
        LockRef(
            NonNull::new(ptr::with_exposed_provenance_mut(registers.bits[position] as usize)),
            PhantomData,
        )
    }
}

impl<'c, C> DirectCall<'c, C> {
    pub(crate) fn signal(&self) -> &'c Signal {
        self.signal
    }

    /// Holds `lock` until [`unlock`](Self::unlock), or until the call ends.
    pub(crate) fn lock(&mut self, lock: LockRef) -> Result<(), Trap> {
        // SAFETY: Signature, by which it is in a value. That stays until the call has released its lock.
        lock.0.map_or(Ok(()), |lock| unsafe { self.lock.take(lock, self.signal) })
    }

    pub(crate) fn unlock(&mut self, lock: LockRef) -> Result<(), Trap> {
        match lock.0 {
            Some(lock) if self.lock.is(lock) => self.lock.release(),
            Some(_) => return Err(FaultKind::BadPointer.into()),
            None => {}
        }
        Ok(())
    }
}
