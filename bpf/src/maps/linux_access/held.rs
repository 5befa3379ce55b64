//! What a running call holds of its maps: a spin lock, and records that it has reserved.
//!
//! Linux's verifier sees to it that a program lets go of both. Here the end of the call does, however it ends.

#![allow(unsafe_code)]

use core::hint;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use stillpoint_mem::{Fallible, Memory, Vec};

use crate::maps::linux::Record;
use crate::maps::{MapSlot, Maps};
use crate::model::{FaultKind, MapType, Trap};

/// How often a program looks at a lock that is held, which takes some tenths of a second. That outlasts a
/// holder which has been preempted. But the holder may be the very code that this run has interrupted.
const LOCK_TRIES: u32 = 1 << 25;
/// How many records one call may have reserved and not yet submitted.
const MAX_RESERVATIONS: usize = 64;

/// The spin lock that a call holds, if any.
#[derive(Default)]
pub struct HeldLock(Option<NonNull<AtomicU32>>);

// SAFETY: it is empty between calls.
unsafe impl Send for HeldLock {}

impl HeldLock {
    /// Waits for `lock` and takes it. As in Linux a call holds one at a time, so no two can wait for each other.
    /// Each look that finds it held is followed by a `pause`, which may end the wait.
    ///
    /// # Safety
    /// The lock's bytes can be written until it is [released](Self::release).
    pub unsafe fn take(
        &mut self,
        lock: NonNull<AtomicU32>,
        mut pause: impl FnMut() -> Result<(), Trap>,
    ) -> Result<(), Trap> {
        if self.0.is_some() || !lock.is_aligned() {
            return Err(FaultKind::BadPointer.into());
        }
        // SAFETY: it is aligned, and the caller promises it valid.
        let word = unsafe { lock.as_ref() };
        for _ in 0..LOCK_TRIES {
            if word.load(Relaxed) == 0 && word.swap(1, Acquire) == 0 {
                self.0 = Some(lock);
                return Ok(());
            }
            pause()?;
            hint::spin_loop();
        }
        Err(FaultKind::Timeout.into())
    }

    pub fn is(&self, lock: NonNull<AtomicU32>) -> bool {
        self.0 == Some(lock)
    }

    #[inline]
    pub fn release(&mut self) {
        if let Some(lock) = self.0.take() {
            // SAFETY: the caller of `take` has promised it valid until now.
            unsafe { lock.as_ref() }.store(0, Release);
        }
    }
}

/// The records that a call has reserved, each with the index of its map. It is empty between calls, when a
/// map may be replaced, and it never grows.
pub struct Reservations<'a>(Vec<'a, (Record, usize)>);

impl<'a> Reservations<'a> {
    pub fn new(slots: &[MapSlot], memory: Memory<'a>) -> Fallible<Self> {
        let has_ring =
            slots.iter().any(|slot| slot.is_used && slot.definition.kind == MapType::RINGBUF);
        Vec::with_capacity(if has_ring { MAX_RESERVATIONS } else { 0 }, memory).map(Reservations)
    }
}

impl Maps<'_> {
    /// Whether a call has to be followed by [`discard_reservation`](Self::discard_reservation).
    pub fn may_reserve(&self) -> bool {
        self.reservations.0.capacity() != 0
    }

    /// Discards a record that the call has left, if there is one, and gives the index of its map.
    #[inline]
    pub fn discard_reservation(&mut self) -> Option<usize> {
        let (record, map) = self.reservations.0.pop()?;
        record.commit(false);
        Some(map)
    }
}

/// An instance's maps, for the helpers that lend a part of one. It stays valid until the call ends or commits it.
pub trait Lender {
    /// A new record of a ring buffer, if there is room.
    fn reserve(&mut self, map: usize, len: u64) -> Result<Option<NonNull<[u8]>>, Trap>;
    /// Submits or discards what `reserve` gave, and gives the index of its map.
    fn commit(&mut self, bytes: NonNull<[u8]>, is_kept: bool) -> Result<usize, Trap>;
    /// The value of `key`, without a use of an LRU entry.
    fn peek(&mut self, map: usize, key: &[u8]) -> Option<NonNull<[u8]>>;
    /// One CPU's value in a per-CPU map.
    fn value_of_cpu(&self, map: usize, key: &[u8], cpu: u32)
    -> Result<Option<NonNull<[u8]>>, Trap>;
}

impl Lender for Maps<'_> {
    fn reserve(&mut self, map: usize, len: u64) -> Result<Option<NonNull<[u8]>>, Trap> {
        let shared =
            self.slots[map].built_in().filter(|it| it.definition().kind == MapType::RINGBUF);
        let ring = shared.and_then(|it| it.ring().ok()).ok_or(FaultKind::BadPointer)?;
        if self.reservations.0.len() == MAX_RESERVATIONS {
            ring.count_a_loss();
            return Ok(None);
        }
        let Some(record) = ring.reserve(len) else { return Ok(None) };
        let bytes = record.bytes();
        self.reservations.0.push((record, map)).expect("it has room for them all");
        Ok(Some(bytes))
    }

    fn commit(&mut self, bytes: NonNull<[u8]>, is_kept: bool) -> Result<usize, Trap> {
        let index = self
            .reservations
            .0
            .iter()
            .position(|(record, _)| ptr::eq(record.bytes().as_ptr(), bytes.as_ptr()));
        let (record, map) = self.reservations.0.swap_remove(index.ok_or(FaultKind::BadPointer)?);
        record.commit(is_kept);
        Ok(map)
    }

    fn peek(&mut self, map: usize, key: &[u8]) -> Option<NonNull<[u8]>> {
        self.slots[map].peek(key).map(|value| value.as_ptr())
    }

    fn value_of_cpu(
        &self,
        map: usize,
        key: &[u8],
        cpu: u32,
    ) -> Result<Option<NonNull<[u8]>>, Trap> {
        let shared = self.slots[map].built_in().filter(|it| it.definition().kind.is_per_cpu());
        let shared = shared.ok_or(FaultKind::BadPointer)?;
        Ok(shared.peek(key, cpu).filter(|_| cpu < shared.copies()).map(|value| value.as_ptr()))
    }
}
