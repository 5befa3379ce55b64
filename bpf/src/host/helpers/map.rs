//! The arguments through which Linux's direct helpers reach the inside of maps.
//!
//! The `unsafe` relies on the invariant Signature of [`direct`](super::direct).

#![allow(unsafe_code)]

use core::marker::PhantomData;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicU32;

use super::direct::Registers;
use super::direct::sealed::Argument;
use super::{Bytes, Counted, DirectCall, MapId, MapKey};
use crate::maps::{KeyWords, MapError, MapSlot, Place, Queue, Ring, SharedMap, ValueRef};
use crate::model::limits::MAX_KEY_BYTES;
use crate::model::{FIRST_MAP_NUMBER, FaultKind, Length, Parameter, Signal, Trap};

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
    #[inline]
    pub fn cpu(&self) -> (u32, u32) {
        self.slot().cpu()
    }

    /// The value of a key of 4 bytes, unless the map's keys have another size.
    #[inline(always)]
    pub fn lookup(&mut self, key: [u8; 4]) -> Option<Bytes<'c>> {
        (self.slot().definition.key_size == 4).then_some(())?;
        // SAFETY: as in `slot`. A value stays where it is until the call ends.
        unsafe {
            let slot = self.0.as_mut();
            let quick = slot.quick_lookup(KeyWords::of(&key));
            quick.unwrap_or_else(|| slot.lookup(&key)).map(|value| Bytes::new(value))
        }
    }

    /// The id that a program array has at `index`.
    #[inline(always)]
    pub fn member_at(&mut self, index: u32) -> Option<[u8; 4]> {
        match self.slot().built_in().and_then(SharedMap::ids) {
            Some(ids) => ids.get(index),
            None => {
                MapRef(self.0, PhantomData).member_by_lookup(Bytes::from(&index.to_le_bytes()[..]))
            }
        }
    }

    /// The id that a map of maps has for `key`.
    #[inline(always)]
    pub fn member<L>(&mut self, key: Bytes<L>) -> Option<[u8; 4]> {
        let Some(ids) = self.slot().built_in().and_then(SharedMap::ids) else {
            return MapRef(self.0, PhantomData).member_by_lookup(key);
        };
        ids.get(u32::from_le_bytes(word_of(key)?))
    }

    /// It has a frame of its own, for the copy of the key.
    #[cold]
    #[inline(never)]
    fn member_by_lookup<L>(mut self, key: Bytes<L>) -> Option<[u8; 4]> {
        (key.len() == self.slot().definition.key_size as usize).then_some(())?;
        let mut copy = heapless::Vec::<u8, MAX_KEY_BYTES>::new();
        copy.resize_default(key.len()).expect("no key is longer");
        key.copy_to(&mut copy);
        // SAFETY: as in `lookup`.
        word_of::<Counted>(unsafe { Bytes::new(self.0.as_mut().lookup(&copy)?) })
    }

    /// What is at one place of an array or of a built-in hash table.
    pub fn place(&self, place: u32) -> Result<Place, Trap> {
        Ok(self.slot().place(place).ok_or(FaultKind::BadPointer)?)
    }

    #[inline(always)]
    fn part<T>(
        &self,
        part: for<'m> fn(&'m SharedMap<'c>) -> Result<&'m T, MapError>,
    ) -> Result<&T, Trap> {
        Ok(self.slot().built_in().and_then(|map| part(map).ok()).ok_or(FaultKind::BadPointer)?)
    }

    pub fn queue(&self) -> Result<&Queue<'c>, Trap> {
        self.part(SharedMap::queue)
    }

    #[inline]
    pub fn ring(&self) -> Result<&Ring<'c>, Trap> {
        self.part(SharedMap::ring)
    }
}

/// `bpf_map_lookup_elem` in a map of maps, which gives a map and no pointer.
#[inline]
pub(super) fn inner_map<C>(
    call: &mut DirectCall<C>,
    mut outer: MapRef,
    key: Bytes<MapKey>,
) -> Result<u64, Trap> {
    let Some(id) = outer.member(key) else { return Ok(0) };
    let index = call.members.inner_map(outer.id().index, id).ok_or(FaultKind::ForeignMember)?;
    Ok(FIRST_MAP_NUMBER + u64::from(index))
}

/// A copy of `bytes` if there are four.
#[inline(always)]
fn word_of<L>(bytes: Bytes<L>) -> Option<[u8; 4]> {
    let mut word = [0; 4];
    (bytes.len() == word.len()).then(|| bytes.copy_to(&mut word))?;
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
        self.signal.for_work(self.fuel.get(), 0)
    }

    /// Holds `lock` until [`unlock`](Self::unlock), or until the call ends.
    pub(crate) fn lock(&mut self, lock: LockRef) -> Result<(), Trap> {
        let Some(lock) = lock.0 else { return Ok(()) };
        let mut held = core::mem::take(self.lock);
        // SAFETY: Signature, by which it is in a value. That stays until the call has released its lock.
        let outcome = unsafe { held.take(lock, || self.spend(1)) };
        *self.lock = held;
        outcome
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
