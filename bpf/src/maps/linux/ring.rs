//! A ring of records that any CPU or interrupt adds to with no lock, and that the host takes from.
//!
//! Positions count bytes from the start of time, as in Linux, and a record takes as many as it does there: a
//! header of 8, and its length rounded up to 8. Linux maps its ring twice so that a record can cross the end.
//! Here the block is twice as large, and such a record runs on into the second half.
//!
//! ```text
//!  0                                            size                  2 * size
//!  | (skipped) | h record | h record |    | h rec:ord |                |
//!              ^ consumed            ^ free     a record that crosses the end
//! ```
//!
//! The `unsafe` relies on two invariants.
//!
//! 1. **Zeros.** All bytes that are in no record are zeros, so a header that is not yet written says "not ready".
//! 2. **Turns.** A record's bytes are its [`Record`]'s until that is committed, and then the taker's, until it
//!    moves `consumed` past them.

#![allow(unsafe_code)]

use core::ptr::NonNull;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use spin::mutex::SpinMutex;
use stillpoint_mem::Fallible;

use crate::maps::copy::copy;
use crate::maps::values::{ValueLayout, ValueRef, Values};
use crate::maps::{MapError, Quota};
use crate::model::{Limits, MapDefinition, MapType, STEP, Signal, Trap};

/// A header is the record's length, above these flags.
const HEADER_BYTES: u64 = 8;
const READY: u64 = 1;
const DISCARDED: u64 = 2;
const FLAG_BITS: u32 = 2;

/// The positions that a record of `len` bytes takes.
#[inline]
fn span(len: u64) -> u64 {
    HEADER_BYTES + len.next_multiple_of(8)
}

/// A record that has been reserved. It must not outlive its ring, and holds up all later ones until it is committed.
pub(in crate::maps) struct Record(NonNull<AtomicU64>);

// SAFETY: Turns.
unsafe impl Send for Record {}

impl Record {
    #[inline]
    fn header(&self) -> &AtomicU64 {
        // SAFETY: the ring outlives the record.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub fn bytes(&self) -> NonNull<[u8]> {
        let len = self.header().load(Relaxed) >> FLAG_BITS;
        // SAFETY: the block has room for a whole record after any header.
        NonNull::slice_from_raw_parts(unsafe { self.0.add(1) }.cast(), len as usize)
    }

    #[inline]
    pub fn commit(self, is_kept: bool) {
        let flags = if is_kept { READY } else { READY | DISCARDED };
        self.header().store(self.header().load(Relaxed) | flags, Release);
    }
}

pub struct Ring<'a> {
    block: Values<'a>,
    /// A power of two.
    size: u64,
    produced: AtomicU64,
    consumed: AtomicU64,
    lost: AtomicU64,
    /// Nobody ever waits for it.
    taker: SpinMutex<()>,
}

impl<'a> Ring<'a> {
    /// libbpf rounds the size of a ring buffer in the same way.
    fn size_of(map: &MapDefinition, limits: &Limits) -> u32 {
        let wanted =
            if map.kind == MapType::RINGBUF { map.max_entries } else { limits.perf_buffer };
        wanted.max(4096).next_power_of_two()
    }

    pub fn bytes(map: &MapDefinition, limits: &Limits) -> usize {
        2 * Self::size_of(map, limits) as usize
    }

    pub fn new(map: &MapDefinition, limits: &Limits, quota: &Quota<'a>) -> Fallible<Self> {
        let size = Self::size_of(map, limits);
        let layout = ValueLayout::of(&MapDefinition::new(MapType::ARRAY, 4, 2 * size, 1), 1);
        let [produced, consumed, lost] = [0; 3].map(AtomicU64::new);
        let (block, taker) = (Values::new(layout, 1, quota)?, SpinMutex::new(()));
        Ok(Ring { block, size: size.into(), produced, consumed, lost, taker })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// The positions up to which records have been taken, and reserved.
    pub fn positions(&self) -> (u64, u64) {
        (self.consumed.load(Acquire), self.produced.load(Acquire))
    }

    pub fn lost(&self) -> u64 {
        self.lost.load(Relaxed)
    }

    #[inline]
    fn record_at(&self, position: u64) -> Record {
        let block = self.block.get(0, 0).expect("the block is one value").as_ptr();
        // SAFETY: the offset is in the first half of the block. Both are multiples of 8.
        Record(unsafe { block.cast().byte_add((position & (self.size - 1)) as usize) })
    }

    /// A record of `len` zeros, if there is room. As in Linux, the ring is never quite full.
    #[inline]
    pub(in crate::maps) fn reserve(&self, len: u64) -> Option<Record> {
        let span = span(len.min(self.size));
        let reserved = self.produced.fetch_update(Relaxed, Relaxed, |at| {
            ((at + span).saturating_sub(self.consumed.load(Acquire)) < self.size)
                .then_some(at + span)
        });
        let record = self.record_at(reserved.inspect_err(|_| self.count_a_loss()).ok()?);
        record.header().store(len << FLAG_BITS, Relaxed);
        Some(record)
    }

    pub fn count_a_loss(&self) {
        self.lost.fetch_add(1, Relaxed);
    }

    /// Adds a record that consists of `parts`, and says whether there was room.
    #[inline]
    pub fn output(&self, parts: [ValueRef; 2], signal: &Signal) -> Result<bool, Trap> {
        let parts = parts.map(ValueRef::as_ptr);
        let Some(record) = self.reserve((parts[0].len() + parts[1].len()) as u64) else {
            return Ok(false);
        };
        let mut to = record.bytes().cast::<u8>().as_ptr();
        for part in parts {
            let (mut from, mut left) = (part.cast::<u8>().as_ptr(), part.len());
            while let len @ 1.. = left.min(STEP) {
                if let Err(trap) = signal.check() {
                    record.commit(false);
                    return Err(trap);
                }
                // SAFETY: Turns, and the record is as long as all the parts, which can be read.
                unsafe {
                    copy(from, to, len);
                    (from, to, left) = (from.add(len), to.add(len), left - len);
                }
            }
        }
        record.commit(true);
        Ok(true)
    }

    /// Takes the oldest record that was kept, if it and all before it are ready.
    pub fn take(&self, visit: &mut dyn FnMut(&[u8])) -> Result<(), MapError> {
        let _turn = self.taker.try_lock().ok_or(MapError::Busy)?;
        let (mut position, end) = self.positions();
        while position < end {
            let record = self.record_at(position);
            let header = record.header().load(Acquire);
            if header & READY == 0 {
                break;
            }
            // SAFETY: Turns. The record is ready, and nobody else is taking.
            let bytes = unsafe { record.bytes().as_mut() };
            if header & DISCARDED == 0 {
                visit(bytes);
            }
            bytes.fill(0);
            record.header().store(0, Relaxed);
            position += span(bytes.len() as u64);
            self.consumed.store(position, Release);
            if header & DISCARDED == 0 {
                return Ok(());
            }
        }
        Err(MapError::NotFound)
    }
}
