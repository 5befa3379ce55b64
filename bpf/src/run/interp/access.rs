//! The rules for owners and accesses, each written as `model/value.rs` states it.
//!
//! All the interpreter's `unsafe` is here. Its own objects are in a vector, so only lent memory needs
//! any, under one invariant:
//!
//! **Place.** A [`Place::Lent`] comes only from `check`, and is used at once, for the length and the
//! intent that were checked. So it is inside a loan that has not ended, since one that has ended has
//! the size 0. That does not prove the loan's memory valid: it is the entry's borrowed input, or a
//! [`LentMemory`](crate::model::LentMemory).

#![allow(unsafe_code)]

use core::cmp::Ordering;
use core::ops::Range;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};
use core::{ptr, slice};

use super::alu;
use super::heap::{WordHeap, index};
use crate::model::{
    AluOp, FaultKind, NULL_PAGE, Origin, Owner, RefusedAccess, Signal, Size, Trap, Value, Width,
};
use crate::run::bounds::{self, Intent};
use crate::run::packed::{Window, starts_pointer};

/// Where some bytes are. One that `check` gave is good for its length and intent until the next
/// allocation.
#[derive(Clone, Copy)]
enum Place {
    /// A byte offset into the heap's words.
    Heap(usize),
    Lent(*mut u8, Field),
}

/// The packet of a context, and an offset in that context. Any other loan has no packet.
#[derive(Clone, Copy)]
struct Field {
    packet: Option<Owner>,
    offset: usize,
}

impl Place {
    /// The `len` bytes from here on, numbered so that the heap's words start at multiples of 8.
    fn range(self, len: usize) -> Range<usize> {
        match self {
            Place::Heap(at) => at..at + len,
            Place::Lent(..) => 0..len,
        }
    }

    fn skip(self, bytes: usize) -> Place {
        match self {
            Place::Heap(at) => Place::Heap(at + bytes),
            Place::Lent(data, field) => Place::Lent(
                data.wrapping_add(bytes),
                Field { offset: field.offset + bytes, ..field },
            ),
        }
    }
}

/// A copy into the heap that is under way. The ranges are of the heap's bytes.
struct Transfer {
    source: Place,
    target: Range<usize>,
    /// The end of the target's object.
    end: usize,
    /// What is still to be copied after the bytes that have been.
    ahead: Range<usize>,
}

impl WordHeap<'_> {
    #[inline(always)]
    pub fn arithmetic(&self, op: AluOp, width: Width, left: Value, right: Value) -> Value {
        let bits = alu::binary(op, width, left.bits, right.bits);
        if left.owner.is_none() && right.owner.is_none() {
            return Value::number(bits);
        }
        let owner = match (op, left.owner, right.owner) {
            (AluOp::Mov, _, owner) => owner,
            (AluOp::Sub, left, right) => left.filter(|_| left != right),
            (AluOp::Add | AluOp::And | AluOp::Or | AluOp::Xor, left, right) => {
                match (left, right) {
                    (Some(left), Some(right)) => Some(self.nearer(bits, left, right)),
                    _ => left.or(right),
                }
            }
            _ => None,
        };
        Value { bits, owner }
    }

    #[cold]
    fn nearer(&self, bits: u64, left: Owner, right: Owner) -> Owner {
        let distance = |owner| match bits.wrapping_sub(self.address(owner)) as i64 {
            before @ ..0 => before.unsigned_abs(),
            offset => (offset as u64).saturating_sub(self.size(owner)),
        };
        if distance(right) < distance(left) { right } else { left }
    }

    /// The owner of a pointer that is about to be used.
    #[inline(always)]
    pub fn owner_of(at: Value) -> Result<Owner, FaultKind> {
        at.owner.filter(|_| at.bits >= NULL_PAGE).ok_or(FaultKind::of_stray_pointer(at.bits))
    }

    /// Where an access is, if it is allowed. All but the loads and stores share this copy of the check.
    #[inline(never)]
    fn check(&self, at: Value, len: u64, intent: Intent) -> Result<Place, Trap> {
        self.check_inline(at, len, intent)
    }

    #[inline(always)]
    fn check_inline(&self, at: Value, len: u64, intent: Intent) -> Result<Place, Trap> {
        let owner = Self::owner_of(at)?;
        let offset = at.bits.wrapping_sub(self.address(owner));
        let Some((start, _)) = bounds::inside(offset, len, self.size(owner)) else {
            return Err(self.refuse(FaultKind::OutOfBounds, owner, offset, len));
        };
        let is_field = || self.is_context(owner) && self.units.is_writable(offset, len);
        if intent == Intent::Write && !self.is_writable(owner) && !is_field() {
            return Err(self.refuse(FaultKind::ReadOnly, owner, offset, len));
        }
        Ok(match self.lent(owner) {
            Some(data) => {
                let packet = if self.is_context(owner) { self.owners[index(owner)] } else { None };
                Place::Lent(
                    ptr::with_exposed_provenance_mut(data + start),
                    Field { packet, offset: start },
                )
            }
            None => Place::Heap(8 * index(owner) + start),
        })
    }

    #[cold]
    fn refuse(&self, kind: FaultKind, owner: Owner, offset: u64, len: u64) -> Trap {
        let (object_size, origin) = (self.size(owner), self.origin(owner));
        Trap::of_access(kind, RefusedAccess { offset: offset as i64, len, object_size, origin })
    }

    #[inline(always)]
    fn read(&self, place: Place, len: usize) -> &[u8] {
        match place {
            Place::Heap(at) => &self.words.as_flattened()[at..][..len],
            // SAFETY: Place.
            Place::Lent(data, _) => unsafe { slice::from_raw_parts(data, len) },
        }
    }

    #[inline(always)]
    fn write(&mut self, place: Place, len: usize) -> &mut [u8] {
        match place {
            Place::Heap(at) => &mut self.words.as_flattened_mut()[at..][..len],
            // SAFETY: Place, for writing.
            Place::Lent(data, _) => unsafe { slice::from_raw_parts_mut(data, len) },
        }
    }

    /// The owner of the word that holds the byte `offset` after `place`.
    #[inline(always)]
    fn owner_in(&self, place: Place, offset: usize) -> Option<Owner> {
        match place {
            Place::Heap(at) => self.owners[(at + offset) / 8],
            Place::Lent(_, field) => {
                field.packet.filter(|_| self.units.is_pointer((field.offset + offset) as u64))
            }
        }
    }

    /// Records a store of `len` bytes, at most 8, at the heap's byte `at`.
    #[inline(always)]
    fn set_owner(&mut self, at: usize, len: usize, owner: Option<Owner>) {
        if owner.is_some() || len == 8 && at.is_multiple_of(8) {
            self.replace_owner(at / 8, owner);
        }
    }

    #[inline(always)]
    fn load_from(&self, place: Place, size: Size) -> Value {
        fn widen<const N: usize>(bytes: &[u8]) -> u64 {
            let mut word = [0; 8];
            word[..N].copy_from_slice(bytes);
            u64::from_le_bytes(word)
        }

        if let Place::Lent(data, _) = place
            && data.addr().is_multiple_of(size as usize)
        {
            // SAFETY: Place, and the bytes are aligned. Another CPU may be writing them.
            let bits = unsafe {
                match size {
                    Size::B1 => AtomicU8::from_ptr(data).load(Relaxed).into(),
                    Size::B2 => AtomicU16::from_ptr(data.cast()).load(Relaxed).into(),
                    Size::B4 => AtomicU32::from_ptr(data.cast()).load(Relaxed).into(),
                    Size::B8 => AtomicU64::from_ptr(data.cast()).load(Relaxed),
                }
            };
            return Value { bits, owner: self.owner_in(place, 0) };
        }
        let bits = match size {
            Size::B1 => widen::<1>(self.read(place, 1)),
            Size::B2 => widen::<2>(self.read(place, 2)),
            Size::B4 => widen::<4>(self.read(place, 4)),
            Size::B8 => widen::<8>(self.read(place, 8)),
        };
        Value { bits, owner: self.owner_in(place, 0) }
    }

    #[inline(always)]
    fn store_to(&mut self, place: Place, size: Size, value: Value) {
        if let Place::Lent(data, _) = place
            && data.addr().is_multiple_of(size as usize)
        {
            // SAFETY: Place, for writing, and the bytes are aligned. Another CPU may be reading them.
            return unsafe {
                match size {
                    Size::B1 => AtomicU8::from_ptr(data).store(value.bits as u8, Relaxed),
                    Size::B2 => AtomicU16::from_ptr(data.cast()).store(value.bits as u16, Relaxed),
                    Size::B4 => AtomicU32::from_ptr(data.cast()).store(value.bits as u32, Relaxed),
                    Size::B8 => AtomicU64::from_ptr(data.cast()).store(value.bits, Relaxed),
                }
            };
        }
        let bytes = value.bits.to_le_bytes();
        match size {
            Size::B1 => self.write(place, 1).copy_from_slice(&bytes[..1]),
            Size::B2 => self.write(place, 2).copy_from_slice(&bytes[..2]),
            Size::B4 => self.write(place, 4).copy_from_slice(&bytes[..4]),
            Size::B8 => self.write(place, 8).copy_from_slice(&bytes),
        }
        if let Place::Heap(at) = place {
            self.set_owner(at, size as usize, value.owner);
        }
    }

    #[inline(always)]
    pub fn load(&self, at: Value, size: Size) -> Result<Value, Trap> {
        Ok(self.load_from(self.check_inline(at, size as u64, Intent::Read)?, size))
    }

    #[inline(always)]
    pub fn store(&mut self, at: Value, size: Size, value: Value) -> Result<(), Trap> {
        self.check_inline(at, size as u64, Intent::Write)
            .map(|place| self.store_to(place, size, value))
    }

    /// Stores 8 bytes at the heap's byte `at`, even in a constant.
    pub fn initialise(&mut self, at: usize, value: Value) {
        self.store_to(Place::Heap(at), Size::B8, value);
    }

    /// Stores what `change` makes of the value at `at`, if anything, and gives the old value. Other
    /// CPUs may share lent memory, so there it is one atomic step if it is aligned.
    pub fn update(
        &mut self,
        at: Value,
        width: Width,
        change: &dyn Fn(&Self, Value) -> Option<Value>,
    ) -> Result<Value, Trap> {
        let size = Size::from(width);
        let place = self.check(at, size as u64, Intent::Write)?;
        if let Place::Lent(data, _) = place
            && data.addr().is_multiple_of(size as usize)
        {
            let change = |bits| change(self, Value::number(bits)).map(|new| new.bits);
            // SAFETY: Place, for writing, and the bytes are aligned.
            let (Ok(old) | Err(old)) = unsafe {
                match width {
                    Width::W64 => {
                        AtomicU64::from_ptr(data.cast()).fetch_update(SeqCst, SeqCst, change)
                    }
                    Width::W32 => AtomicU32::from_ptr(data.cast())
                        .fetch_update(SeqCst, SeqCst, |old| {
                            change(old.into()).map(|new| new as u32)
                        })
                        .map(u64::from)
                        .map_err(u64::from),
                }
            };
            return Ok(Value::number(old));
        }
        let old = self.load_from(place, size);
        if let Some(new) = change(self, old) {
            self.store_to(place, size, new);
        }
        Ok(old)
    }

    /// The bytes from `at` to the end of its owner.
    pub fn remaining(&self, at: Value) -> Result<usize, Trap> {
        self.check(at, 0, Intent::Read)?;
        let owner = Self::owner_of(at)?;
        Ok((self.address(owner) + self.size(owner) - at.bits) as usize)
    }

    pub fn bytes(&self, at: Value, len: u64) -> Result<&[u8], Trap> {
        Ok(self.read(self.check(at, len, Intent::Read)?, len as usize))
    }

    /// Bytes to overwrite with numbers.
    pub fn bytes_mut(&mut self, at: Value, len: u64) -> Result<&mut [u8], Trap> {
        let place = self.check(at, len, Intent::Write)?;
        Ok(self.overwrite(place, len as usize))
    }

    fn overwrite(&mut self, place: Place, len: usize) -> &mut [u8] {
        if let Place::Heap(at) = place {
            (at.div_ceil(8)..(at + len) / 8).for_each(|word| self.replace_owner(word, None));
        }
        self.write(place, len)
    }

    #[inline(never)]
    pub fn fill(&mut self, at: Value, byte: u8, len: u64, signal: &Signal) -> Result<(), Trap> {
        let place = self.check(at, len, Intent::Write)?;
        let all = place.range(len as usize);
        signal.in_steps(all.clone(), |step| {
            self.overwrite(place.skip(step.start - all.start), step.len()).fill(byte);
        })
    }

    fn pointer(&mut self, place: Place) -> *mut u8 {
        match place {
            Place::Heap(at) => self.words.as_flattened_mut().as_mut_ptr().wrapping_add(at),
            Place::Lent(data, _) => data,
        }
    }

    #[inline(never)]
    pub fn copy(&mut self, to: Value, from: Value, len: u64, signal: &Signal) -> Result<(), Trap> {
        let source = self.check(from, len, Intent::Read)?;
        let target = self.check(to, len, Intent::Write)?;
        // As in `memmove`, this order reads each word before it is overwritten.
        let backwards = self.pointer(source) < self.pointer(target);
        let all = target.range(len as usize);
        let end = all.start + self.remaining(to)?;
        signal.in_directed_steps(all.clone(), backwards, |step| {
            let heap = self.pointer(Place::Heap(0));
            let [from, to] =
                [source, target].map(|place| match place.skip(step.start - all.start) {
                    Place::Heap(at) => heap.wrapping_add(at),
                    Place::Lent(data, _) => data,
                });
            // SAFETY: Place, for both ranges. The step is in them, and `copy` lets them overlap.
            unsafe { ptr::copy(from, to, step.len()) };
            if let Place::Heap(_) = target {
                let ahead = if backwards { 0..0 } else { step.end..all.end };
                let transfer = Transfer { source, target: all.clone(), end, ahead };
                let words = step.start / 8..step.end.div_ceil(8);
                let copy_owner = |word| self.copy_owner(word, &transfer);
                if backwards {
                    words.rev().for_each(copy_owner)
                } else {
                    words.for_each(copy_owner)
                }
            }
        })
    }

    /// Sets the owner of one word whose bytes have been copied.
    fn copy_owner(&mut self, word: usize, transfer: &Transfer) {
        let Transfer { source, target: to, .. } = transfer;
        let (start, end) = (to.start.max(8 * word), to.end.min(8 * word + 8));
        let [first, last] = [start, end - 1].map(|byte| self.owner_in(*source, byte - to.start));
        let kept = self.owners[word].filter(|_| end - start < 8);
        let usual = if to.start.is_multiple_of(8) { first } else { last }.or(kept);
        let candidates = [usual, first, last, kept];
        let mut candidates = candidates.iter().filter_map(|&owner| owner);
        let mut found = None;
        if candidates.clone().any(|owner| Some(owner) != usual) {
            let window = self.window(word, transfer);
            found = candidates.find(|&it| starts_pointer(&window, self.address(it), self.size(it)));
        }
        self.set_owner(start, end - start, found.or(usual));
    }

    /// The bytes from the start of `word` on, as they will be when the copy is done.
    #[inline(never)]
    fn window(&self, word: usize, transfer: &Transfer) -> Window {
        core::array::from_fn(|byte| match 8 * word + byte {
            at if transfer.ahead.contains(&at) => {
                self.read(transfer.source.skip(at - transfer.target.start), 1)[0]
            }
            at if at < transfer.end => self.read(Place::Heap(at), 1)[0],
            _ => 0,
        })
    }

    #[inline(never)]
    pub fn compare(
        &self,
        left: Value,
        right: Value,
        len: u64,
        signal: &Signal,
    ) -> Result<Ordering, Trap> {
        signal.compare(self.bytes(left, len)?, self.bytes(right, len)?)
    }

    pub fn element_count(&self, pointer: Value) -> Result<u64, FaultKind> {
        let owner = Self::owner_of(pointer)?;
        match self.origin(owner) {
            Origin::Allocation(_) | Origin::HostAllocation => Ok(self.count(owner)),
            _ => Err(FaultKind::BadPointer),
        }
    }

    pub fn allocation_size(&self, pointer: Value) -> Result<u64, FaultKind> {
        self.element_count(pointer)?;
        let owner = Self::owner_of(pointer)?;
        Ok(self.size(owner).saturating_sub(pointer.bits.wrapping_sub(self.address(owner))))
    }
}
