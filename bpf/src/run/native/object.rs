//! Objects as the host's side of an instance sees them, and the rules for accessing them.
//!
//! Unlike compiled code, this knows nothing in advance: it looks up how each word is kept.

use core::cmp::Ordering;
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::slice;

use stillpoint_mem::Id;
use stillpoint_runtime::heap::{Header, Heap};

use crate::abi::state::{LENT, LoanBody, Prefix, READ_ONLY};
use crate::abi::{CONTEXT_POINTERS, ObjectId, Placement, Plan};
use crate::model::{Cancelled, FaultKind, NULL_PAGE, RefusedAccess, Signal, Trap};
use crate::run::bounds;

/// An owner. It is good until the next collection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Object(NonNull<u8>);

impl Object {
    /// # Safety
    /// `reference` is null or a current owner, and the result is not used past a collection or the
    /// end of the owner's frame.
    pub unsafe fn at(reference: usize) -> Option<Object> {
        NonNull::new(ptr::with_exposed_provenance_mut(reference)).map(Object)
    }

    pub fn start(self) -> NonNull<u8> {
        self.0
    }

    pub fn reference(object: Option<Object>) -> usize {
        object.map_or(0, |object| object.0.as_ptr().expose_provenance())
    }

    pub fn head(self) -> *mut Prefix {
        self.0.as_ptr().cast::<Prefix>().wrapping_sub(1)
    }

    pub fn header(self) -> Header {
        // SAFETY: every owner has a header.
        unsafe { Header::of(self.0) }
    }

    pub fn id(self) -> ObjectId {
        ObjectId::new(self.header().layout() as usize)
    }

    /// The virtual address, unless the analysis found that the program never looks at it.
    fn address(self, plan: &Plan<'_>) -> Option<u64> {
        // SAFETY: the layout says that the word is there.
        plan.objects[self.id()].layout.address.then(|| unsafe { (*self.head()).address })
    }

    /// A pointer to its start.
    pub fn pointer(self, plan: &Plan<'_>) -> Pointer {
        Pointer { bits: self.address(plan).unwrap_or(UNOBSERVED), owner: Some(self) }
    }

    fn loan(self) -> Option<LoanBody> {
        // SAFETY: the flag marks the owners that point at one.
        (self.header().flags() & LENT != 0).then(|| unsafe { self.0.cast().read() })
    }

    pub fn size(self) -> u64 {
        self.loan().map_or(self.header().size().into(), |loan| loan.len)
    }

    /// Where an allocation whose element size is not in the plan keeps its count.
    pub fn count_word(self) -> Option<*mut u64> {
        self.header().extra_offset().map(|offset| self.0.as_ptr().wrapping_add(offset).cast())
    }

    /// The fault of an access that this does not allow.
    pub fn refuse(self, plan: &Plan<'_>, kind: FaultKind, offset: u64, len: u64) -> Trap {
        if self.pointer(plan).bits.wrapping_add(offset) < NULL_PAGE {
            return FaultKind::NullPointer.into();
        }
        // To the program a frame is whole.
        let Placement { origin, cut, .. } = plan.objects[self.id()];
        let (offset, object_size) = (offset.wrapping_add(cut.into()), self.size() + u64::from(cut));
        Trap {
            kind,
            access: Some(RefusedAccess { offset: offset as i64, len, object_size, origin }),
        }
    }
}

/// Stands in for the address of an object that has none.
const UNOBSERVED: u64 = stillpoint_runtime::heap::FIRST_ADDRESS;

/// A value of the program.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Pointer {
    pub bits: u64,
    pub owner: Option<Object>,
}

impl Pointer {
    /// The owner of a pointer that is about to be used, and the offset from it.
    pub fn resolve(self, plan: &Plan<'_>) -> Result<(Object, u64), FaultKind> {
        let owner = self.owner.filter(|_| self.bits >= NULL_PAGE);
        let owner = owner.ok_or(FaultKind::of_stray_pointer(self.bits))?;
        Ok((owner, self.bits.wrapping_sub(owner.pointer(plan).bits)))
    }
}

/// Bytes that have passed their check. They are good until the next collection.
#[derive(Clone, Copy)]
pub struct Span<'p> {
    plan: &'p Plan<'p>,
    data: *mut u8,
    len: usize,
    /// `None` for a bare address.
    owner: Option<Object>,
    offset: usize,
}

impl<'p> Span<'p> {
    /// Checks an access of `len` bytes.
    pub fn new(plan: &'p Plan<'p>, at: Pointer, len: u64, writes: bool) -> Result<Self, Trap> {
        if !plan.checked && at.owner.is_none() && at.bits >= NULL_PAGE {
            let data = ptr::with_exposed_provenance_mut(at.bits as usize);
            return Ok(Span { plan, data, len: len as usize, owner: None, offset: 0 });
        }
        let (owner, offset) = at.resolve(plan)?;
        let Some(inside) = bounds::inside(offset, len, owner.size()) else {
            return Err(owner.refuse(plan, FaultKind::OutOfBounds, offset, len));
        };
        if writes && owner.header().flags() & READ_ONLY != 0 {
            return Err(owner.refuse(plan, FaultKind::ReadOnly, offset, len));
        }
        let lent = owner.loan().map(|loan| ptr::with_exposed_provenance_mut(loan.data));
        let (start, (offset, len)) = (lent.unwrap_or(owner.0.as_ptr()), inside);
        Ok(Span { plan, data: start.wrapping_add(offset), len, owner: Some(owner), offset })
    }

    fn own(self) -> Option<Object> {
        self.owner.filter(|owner| owner.header().flags() & LENT == 0)
    }

    fn has_references(self) -> bool {
        self.own().is_some_and(|owner| self.plan.objects[owner.id()].has_references)
    }

    fn is_reference(self, byte: usize) -> bool {
        let word = ((self.offset + byte) / 8) as u32;
        self.has_references() && self.own().is_some_and(|it| self.plan.is_reference(it.id(), word))
    }

    /// Where the owner of the word that holds `byte` is, if the object has a second array.
    fn owner_slot(self, byte: usize) -> Option<*mut Option<Object>> {
        let owner = self.own()?;
        let position = owner.header().owners_offset()? + (self.offset + byte) / 8 * 8;
        Some(owner.0.as_ptr().wrapping_add(position).cast())
    }

    /// The owner of the word that holds `byte`, which is not a reference.
    fn owner_at(self, byte: usize) -> Option<Object> {
        let loan = self
            .owner
            .and_then(Object::loan)
            .filter(|_| self.offset + byte < CONTEXT_POINTERS as usize);
        // SAFETY: both are references that the collector keeps current.
        unsafe {
            match self.owner_slot(byte) {
                Some(slot) => slot.read(),
                None => Object::at(loan?.packet),
            }
        }
    }

    /// Stores a reference in a slot of the span's object.
    fn set_slot(self, heap: &mut Heap<'_>, slot: *mut Option<Object>, owner: Option<Object>) {
        // SAFETY: the slot is a word of a writable object that holds references.
        unsafe {
            if slot.replace(owner).is_some() {
                heap.note_overwrite();
            }
            self.owner.inspect(|object| heap.remember(object.0, slot.cast()));
        }
    }

    /// Records a store of `len` bytes of one word, which is not a reference.
    fn set_owner(self, heap: &mut Heap<'_>, byte: usize, len: usize, owner: Option<Object>) {
        let is_whole = len == 8 && (self.offset + byte).is_multiple_of(8);
        if let Some(slot) = self.owner_slot(byte).filter(|_| is_whole || owner.is_some()) {
            self.set_slot(heap, slot, owner);
        }
    }

    /// Loads the 8 bytes from `byte` on, which are in the span.
    pub fn load(self, byte: usize) -> Pointer {
        // SAFETY: the bytes were checked, and a reference is current.
        unsafe {
            let bits = self.data.add(byte).cast::<u64>().read_unaligned();
            if !self.is_reference(byte) {
                return Pointer { bits, owner: self.owner_at(byte) };
            }
            Object::at(bits as usize).map_or(Pointer::default(), |owner| owner.pointer(self.plan))
        }
    }

    /// Stores the 8 bytes from `byte` on, which are in a span that was checked for writing.
    pub fn store(self, heap: &mut Heap<'_>, byte: usize, value: Pointer) {
        let word = self.data.wrapping_add(byte);
        if self.is_reference(byte) {
            return self.set_slot(heap, word.cast(), value.owner);
        }
        // SAFETY: the bytes were checked.
        unsafe { word.cast::<u64>().write_unaligned(value.bits) };
        self.set_owner(heap, byte, 8, value.owner);
    }

    /// # Safety
    /// The analysis knew of this use, so that no word is a reference. The result is dropped before
    /// anything writes to the bytes or collects.
    pub unsafe fn bytes<'b>(self) -> &'b [u8] {
        // SAFETY: the bytes were checked, and the caller vouches for the rest.
        unsafe { slice::from_raw_parts(self.data, self.len) }
    }

    /// Clears the owners of the whole words, and gives the bytes.
    ///
    /// # Safety
    /// As for `bytes`, but references may be overwritten with zeros. The span was checked for
    /// writing, and nothing else uses the bytes meanwhile.
    pub unsafe fn overwrite<'b>(self, heap: &mut Heap<'_>) -> &'b mut [u8] {
        if self.has_references() || self.owner_slot(0).is_some() {
            heap.note_overwrite();
        }
        let first = self.offset.next_multiple_of(8) - self.offset;
        // SAFETY: the bytes were checked, and the second array has a word for each of theirs.
        unsafe {
            if let Some(owners) = self.owner_slot(first) {
                owners.write_bytes(0, self.len.saturating_sub(first) / 8);
            }
            slice::from_raw_parts_mut(self.data, self.len)
        }
    }

    /// Its bytes, as offsets from its owner.
    fn range(self) -> Range<usize> {
        self.offset..self.offset + self.len
    }

    /// `memset` of a span that was checked for writing.
    pub fn fill(self, byte: u8, heap: &mut Heap<'_>, signal: &Signal) -> Result<(), Cancelled> {
        signal.in_steps(self.range(), |step| {
            let data = self.data.wrapping_add(step.start - self.offset);
            let part = Span { data, len: step.len(), offset: step.start, ..self };
            // SAFETY: the analysis lets a fill reach references only with whole words of zeros, and
            // a step splits no word.
            unsafe { part.overwrite(heap) }.fill(byte);
        })
    }

    /// `memmove` to a span of the same length that was checked for writing. A cancel leaves each word
    /// of that either copied, with its owner, or as it was.
    pub fn copy_to(
        self,
        to: Span<'_>,
        heap: &mut Heap<'_>,
        signal: &Signal,
    ) -> Result<(), Cancelled> {
        signal.in_directed_steps(to.range(), self.data < to.data, |step| {
            self.copy_part(to, step.start - to.offset..step.end - to.offset, heap);
        })
    }

    fn copy_part(self, to: Span<'_>, bytes: Range<usize>, heap: &mut Heap<'_>) {
        let skew = to.offset % 8;
        let (first, end) = ((skew + bytes.start) / 8, (skew + bytes.end).div_ceil(8));
        // As in `memmove`, this order reads each word before it is overwritten.
        let words = (first..end).map(|i| if self.data < to.data { first + end - 1 - i } else { i });
        let is_aligned = (self.offset | to.offset | self.len).is_multiple_of(8);
        if is_aligned && (self.has_references() || to.has_references()) {
            return words.for_each(|word| to.store(heap, 8 * word, self.load(8 * word)));
        }
        // The analysis lets no other copy reach a reference.
        if to.owner_slot(0).is_some() {
            for word in words {
                let (start, end) =
                    ((8 * word).saturating_sub(skew), to.len.min(8 * word + 8 - skew));
                let deciding_byte = if skew == 0 { start } else { end - 1 };
                to.set_owner(heap, start, end - start, self.owner_at(deciding_byte));
            }
        }
        // SAFETY: both ranges were checked, and `copy` lets them overlap.
        unsafe { ptr::copy(self.data.add(bytes.start), to.data.add(bytes.start), bytes.len()) };
    }

    /// `memcmp`.
    pub fn compare(self, other: Span<'_>, signal: &Signal) -> Result<Ordering, Cancelled> {
        // SAFETY: the analysis has seen the comparison, and nothing runs during it.
        unsafe { signal.compare(self.bytes(), other.bytes()) }
    }
}
