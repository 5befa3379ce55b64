//! The accesses that the host's side makes for a program. Each is checked, and so becomes a [`Span`].
//!
//! Unlike compiled code, this knows nothing in advance: it looks up how each word is kept.

use core::cmp::Ordering;
use core::ops::Range;
use core::ptr;

use stillpoint_mem::Id;

use super::{NativeInstance, OwnerRef, Pointer};
use crate::abi::ObjectId;
use crate::abi::state::{LEAF_BYTES, LENT, READ_ONLY};
use crate::model::{FaultKind, NULL_PAGE, Signal, Trap};
use crate::run::bounds::{self, Intent};
use crate::run::packed::{Window, starts_pointer};

/// The most bytes that a leaf copies if it has to look at the owner of each word.
const OWNED_LEAF_BYTES: u64 = 256;

/// Bytes that have passed their check. One that is written was checked for that, or is being loaded
/// with the program.
#[derive(Clone, Copy)]
pub(super) struct Span<'i> {
    data: *mut u8,
    len: usize,
    /// `None` for a bare address.
    owner: Option<OwnerRef<'i>>,
    offset: usize,
}

impl NativeInstance<'_> {
    /// Checks an access of `len` bytes.
    pub(super) fn span<'i>(
        &self,
        at: Pointer<'i>,
        len: u64,
        intent: Intent,
    ) -> Result<Span<'i>, Trap> {
        if !self.plan().checked && at.owner.is_none() && at.bits >= NULL_PAGE {
            let data = ptr::with_exposed_provenance_mut(at.bits as usize);
            return Ok(Span { data, len: len as usize, owner: None, offset: 0 });
        }
        let (owner, offset) = at.resolve()?;
        let Some(span) = owner.span(offset, len) else {
            return Err(owner.refuse(FaultKind::OutOfBounds, offset, len));
        };
        let is_field =
            || owner.id() == ObjectId::CONTEXT && self.state().units.get().is_writable(offset, len);
        if intent == Intent::Write && !owner.is_writable() && !is_field() {
            return Err(owner.refuse(FaultKind::ReadOnly, offset, len));
        }
        Ok(span)
    }

    /// The bytes from `at` to the end of its owner. At a bare address it is what is known to be
    /// readable: the rest of the entry's memory or of a page.
    pub fn remaining(&self, at: Pointer<'_>) -> Result<u64, Trap> {
        let span = self.span(at, 0, Intent::Read)?;
        if let Some(owner) = span.owner {
            return Ok(owner.raw.size() - span.offset as u64);
        }
        let memory = self.state().entry[ObjectId::MEMORY.index()].get().descriptor.loan;
        let in_memory = memory.len.checked_sub(at.bits.wrapping_sub(memory.data as u64));
        Ok(in_memory.unwrap_or(NULL_PAGE - at.bits % NULL_PAGE))
    }

    /// The `len` bytes at what `at` gives. The borrow is mutable, to keep every store out.
    pub fn bytes(
        &mut self,
        at: impl FnOnce(&Self) -> Pointer<'_>,
        len: u64,
    ) -> Result<&[u8], Trap> {
        // SAFETY: Span, and the result keeps the instance borrowed.
        Ok(unsafe { &*self.span(at(self), len, Intent::Read)?.bytes() })
    }

    /// The same to write. The owners of their whole words are cleared.
    pub fn bytes_mut(
        &mut self,
        at: impl FnOnce(&Self) -> Pointer<'_>,
        len: u64,
    ) -> Result<&mut [u8], Trap> {
        // SAFETY: Span, and the result keeps the instance borrowed.
        Ok(unsafe { &mut *self.span(at(self), len, Intent::Write)?.overwrite() })
    }

    /// An 8-byte load.
    pub fn load<'i>(&self, at: Pointer<'i>) -> Result<Pointer<'i>, Trap> {
        Ok(self.span(at, 8, Intent::Read)?.load(0))
    }

    /// An 8-byte store.
    pub fn store(&self, at: Pointer<'_>, value: Pointer<'_>) -> Result<(), Trap> {
        self.span(at, 8, Intent::Write).map(|span| span.store(0, value))
    }

    /// `memset`.
    pub fn fill(&self, at: Pointer<'_>, byte: u8, len: u64, signal: &Signal) -> Result<(), Trap> {
        let span = self.span(at, len, Intent::Write)?;
        signal.in_steps(span.range(), |step| {
            let data = span.data.wrapping_add(step.start - span.offset);
            let part = Span { data, len: step.len(), offset: step.start, ..span };
            // SAFETY: Span. The analysis lets a fill reach references only with whole words of zeros,
            // and a step splits no word.
            unsafe { (*part.overwrite()).fill(byte) };
        })
    }

    /// `memmove`. A cancel leaves each word of the target either copied, with its owner, or as it was.
    pub fn copy(
        &self,
        [to, from]: [Pointer<'_>; 2],
        len: u64,
        signal: &Signal,
    ) -> Result<(), Trap> {
        let (from, to) = (self.span(from, len, Intent::Read)?, self.span(to, len, Intent::Write)?);
        signal.in_directed_steps(to.range(), from.data < to.data, |step| {
            let bytes = step.start - to.offset..step.end - to.offset;
            if !(cfg!(feature = "opt") && from.copy_numbers(to, bytes.clone())) {
                from.copy_words(to, bytes);
            }
        })
    }

    /// `memmove` for a leaf, between owners and offsets. It does nothing and gives `None` if that would
    /// fault or take long, or if the collector has to catch up first. Nor does it once the run is cancelled,
    /// since a loop may make many of them between two polls.
    #[inline(always)]
    pub(super) fn copy_at_once(
        &self,
        to: (Option<OwnerRef<'_>>, u64),
        from: (Option<OwnerRef<'_>>, u64),
        len: u64,
    ) -> Option<()> {
        let target = to.0.filter(|it| it.is_writable() && len <= LEAF_BYTES)?;
        if self.is_cancelled() {
            return None;
        }
        let (to, from) = (target.span(to.1, len)?, from.0?.span(from.1, len)?);
        if from.copy_numbers(to, 0..to.len) {
            return Some(());
        }
        // SAFETY: Safepoint.
        let is_behind = unsafe { (*self.heap()).is_behind() };
        (len <= OWNED_LEAF_BYTES && !is_behind).then(|| from.copy_words(to, 0..to.len))
    }

    /// `memcmp`.
    pub fn compare(
        &self,
        sides: [Pointer<'_>; 2],
        len: u64,
        signal: &Signal,
    ) -> Result<Ordering, Trap> {
        let [left, right] = sides.map(|side| self.span(side, len, Intent::Read).map(Span::bytes));
        // SAFETY: Span, and nothing writes meanwhile.
        unsafe { signal.compare(&*left?, &*right?) }
    }
}

impl<'i> OwnerRef<'i> {
    fn is_writable(self) -> bool {
        self.raw.header().flags() & READ_ONLY == 0
    }

    /// Its `len` bytes at `offset`, if it has them.
    #[inline(always)]
    fn span(self, offset: u64, len: u64) -> Option<Span<'i>> {
        let (offset, len) = bounds::inside(offset, len, self.raw.size())?;
        let lent = self.raw.loan().map(|loan| ptr::with_exposed_provenance_mut(loan.data));
        let start = lent.unwrap_or(self.raw.0.as_ptr());
        Some(Span { data: start.wrapping_add(offset), len, owner: Some(self), offset })
    }

    /// `memset` for a leaf. It does nothing and gives `None` if that would fault or take long.
    #[inline(always)]
    pub(super) fn fill_at_once(self, offset: u64, byte: u8, len: u64) -> Option<()> {
        let span = self.span(offset, len).filter(|_| self.is_writable() && len <= LEAF_BYTES)?;
        // SAFETY: Span. The analysis lets a fill reach references only with whole words of zeros.
        unsafe { (*span.overwrite()).fill(byte) };
        Some(())
    }
}

impl<'i> Span<'i> {
    /// The owner, if the bytes are its own and not lent.
    #[inline]
    fn direct_owner(self) -> Option<OwnerRef<'i>> {
        self.owner.filter(|owner| owner.raw.header().flags() & LENT == 0)
    }

    #[inline]
    fn has_references(self) -> bool {
        self.direct_owner().is_some_and(|owner| owner.placement().has_references)
    }

    fn is_reference(self, byte: usize) -> bool {
        let word = ((self.offset + byte) / 8) as u32;
        let is_it = |owner: OwnerRef| owner.instance.plan().is_reference(owner.id(), word);
        self.has_references() && self.owner.is_some_and(is_it)
    }

    /// Where the owner of the word that holds `byte` is, if the object has a second array.
    #[inline]
    fn owner_slot(self, byte: usize) -> Option<*mut usize> {
        let owner = self.direct_owner()?.raw;
        let position = owner.header().owners_offset()? + (self.offset + byte) / 8 * 8;
        Some(owner.0.as_ptr().wrapping_add(position).cast())
    }

    /// The owner of the word that holds `byte`, which is not a reference.
    fn owner_of_word(self, byte: usize) -> Option<OwnerRef<'i>> {
        let holder = self.owner?;
        let loan = holder.raw.loan().filter(|_| {
            holder.instance.state().units.get().is_pointer((self.offset + byte) as u64)
        });
        // SAFETY: Owner: both words are kept as references. By Span, the slot is in the second array.
        unsafe {
            let in_slot = self.owner_slot(byte).map(|slot| slot.read());
            holder.instance.owner_at(in_slot.or(loan.map(|loan| loan.packet))?)
        }
    }

    /// Records a store of `len` bytes of one word, which is not a reference.
    fn set_owner(self, byte: usize, len: usize, owner: Option<OwnerRef<'_>>) {
        let is_whole = len == 8 && (self.offset + byte).is_multiple_of(8);
        if let Some((holder, slot)) = self.owner.zip(self.owner_slot(byte))
            && (is_whole || owner.is_some())
        {
            // SAFETY: by Span, the slot is in the second array.
            unsafe { holder.set_slot(slot, owner) };
        }
    }

    /// Loads the 8 bytes from `byte` on, which are in the span.
    fn load(self, byte: usize) -> Pointer<'i> {
        // SAFETY: Span, and Owner for a word that is a reference.
        unsafe {
            let bits = self.data.add(byte).cast::<u64>().read_unaligned();
            let Some(holder) = self.owner.filter(|_| self.is_reference(byte)) else {
                return Pointer { bits, owner: self.owner_of_word(byte) };
            };
            holder.instance.owner_at(bits as usize).map(OwnerRef::pointer).unwrap_or_default()
        }
    }

    /// Stores the 8 bytes from `byte` on, which are in the span.
    pub fn store(self, byte: usize, value: Pointer<'_>) {
        let word = self.data.wrapping_add(byte);
        // SAFETY: Span. A word that is kept as a reference gets nothing else.
        unsafe {
            if let Some(holder) = self.owner.filter(|_| self.is_reference(byte)) {
                return holder.set_slot(word.cast(), value.owner);
            }
            word.cast::<u64>().write_unaligned(value.bits);
        }
        self.set_owner(byte, 8, value.owner);
    }

    fn bytes(self) -> *mut [u8] {
        ptr::slice_from_raw_parts_mut(self.data, self.len)
    }

    /// Clears the owners of the whole words, and gives the bytes.
    #[inline]
    fn overwrite(self) -> *mut [u8] {
        let first = self.offset.next_multiple_of(8) - self.offset;
        let owners = self.owner_slot(first);
        // SAFETY: Safepoint, and Span: the second array has a word for each of the data's.
        unsafe {
            if let Some(holder) = self.owner.filter(|_| self.has_references() || owners.is_some()) {
                (*holder.instance.heap()).note_overwrite();
            }
            owners.inspect(|owners| owners.write_bytes(0, self.len.saturating_sub(first) / 8));
        }
        self.bytes()
    }

    /// Its bytes, as offsets from its owner.
    fn range(self) -> Range<usize> {
        self.offset..self.offset + self.len
    }

    /// Copies some of its `bytes` to a span of the same length if that changes no owner, and says whether it has.
    #[inline(always)]
    fn copy_numbers(self, to: Span<'i>, bytes: Range<usize>) -> bool {
        let changes_owners = self.has_references()
            || to.has_references()
            || to.owner_slot(0).is_some()
                && (self.has_owners_in(&bytes) || to.has_owners_in(&bytes));
        if !changes_owners {
            // SAFETY: Span, for both, and `copy` lets them overlap.
            unsafe { ptr::copy(self.data.add(bytes.start), to.data.add(bytes.start), bytes.len()) };
        }
        !changes_owners
    }

    /// Copies some of its `bytes` to a span of the same length, with their owners.
    #[inline(never)]
    fn copy_words(self, to: Span<'i>, bytes: Range<usize>) {
        let skew = to.offset % 8;
        let (first, end) = ((skew + bytes.start) / 8, (skew + bytes.end).div_ceil(8));
        // As in `memmove`, this order reads each word before it is overwritten.
        let words = (first..end).map(|i| if self.data < to.data { first + end - 1 - i } else { i });
        // A context's pointer may start in the middle of a word.
        let is_aligned =
            (self.offset | to.offset | self.len).is_multiple_of(8) && !self.is_context();
        if is_aligned && (self.has_references() || to.has_references()) {
            return words.for_each(|word| to.store(8 * word, self.load(8 * word)));
        }
        // SAFETY: Span, for both, and `copy` lets them overlap. The analysis lets no other copy reach a
        // reference.
        unsafe { ptr::copy(self.data.add(bytes.start), to.data.add(bytes.start), bytes.len()) };
        let Some(slots) = to.owner_slot(0) else { return };
        let sources = self.owner_slot(0);
        if is_aligned && let Some(holder) = to.owner {
            // Each word takes the owner of the one that it is a copy of. Most have it already: none.
            for word in words {
                // SAFETY: by Span, both slots are in second arrays, and so hold owners.
                unsafe {
                    let owner = sources.map_or(0, |sources| sources.add(word).read());
                    if slots.add(word).read() != owner {
                        holder.set_slot(slots.add(word), holder.instance.owner_at(owner));
                    }
                }
            }
        } else if self.has_owners_in(&bytes) || to.has_owners_in(&bytes) {
            let ahead = if self.data < to.data { 0..0 } else { bytes.end..to.len };
            words.for_each(|word| self.copy_owner(to, 8 * word, &ahead));
        }
    }

    fn is_context(self) -> bool {
        self.owner.is_some_and(|owner| owner.id() == ObjectId::CONTEXT)
    }

    /// Whether a word with one of these `bytes`, which are not references, may have an owner.
    #[inline(always)]
    fn has_owners_in(self, bytes: &Range<usize>) -> bool {
        let Some(first) = self.owner_slot(bytes.start) else { return self.is_context() };
        let words = (self.offset + bytes.end).div_ceil(8) - (self.offset + bytes.start) / 8;
        // SAFETY: by Span, the slots are in the second array.
        (0..words).any(|word| unsafe { first.add(word).read() } != 0)
    }

    /// Sets the owner of the word of `to` that is `word` bytes after its first word. Its bytes have been
    /// copied, and those that are `ahead` of it have not.
    fn copy_owner(self, to: Span<'i>, word: usize, ahead: &Range<usize>) {
        let skew = to.offset % 8;
        let (start, end) = (word.saturating_sub(skew), to.len.min(word + 8 - skew));
        let (first, last) = (self.owner_of_word(start), self.owner_of_word(end - 1));
        let kept = if end - start < 8 { to.owner_of_word(start) } else { None };
        let usual = if skew == 0 { first } else { last }.or(kept);
        let candidates = [usual, first, last, kept];
        let is_rival = |it: &OwnerRef| Some(it.raw.0) != usual.map(|usual| usual.raw.0);
        let mut found = None;
        if candidates.iter().flatten().any(is_rival) {
            let window = self.window(to, to.offset - skew + word, ahead);
            let starts_here =
                |it: &&OwnerRef| starts_pointer(&window, it.pointer().bits, it.raw.size());
            found = candidates.iter().flatten().find(starts_here).copied();
        }
        to.set_owner(start, end - start, found.or(usual));
    }

    /// The bytes of the object of `to` from `offset` on, as they will be when the copy is done.
    fn window(self, to: Span<'i>, offset: usize, ahead: &Range<usize>) -> Window {
        let mut window = Window::default();
        let Some(owner) = to.direct_owner() else { return window };
        let (data, len) = (owner.raw.0.as_ptr(), owner.raw.size() as usize);
        let object = Span { data, len, owner: Some(owner), offset: 0 };
        for (at, byte) in (offset..len).zip(&mut window) {
            let in_copy = at.wrapping_sub(to.offset);
            // SAFETY: Span for what is ahead, and Owner for the rest of the object.
            unsafe {
                if ahead.contains(&in_copy) {
                    *byte = self.data.add(in_copy).read();
                } else if !object.is_reference(at) {
                    // A reference is a real address, on which nothing that a program sees may depend.
                    *byte = data.add(at).read();
                }
            }
        }
        window
    }
}
