//! Where each object is and how it is laid out: the part of the analysis that an instance needs.

use core::ops::Range;

use stillpoint_mem::{Fallible, IdVec, Memory, Vec};
use stillpoint_runtime::heap::{Header, Layout};

use super::{ObjectId, StaticIds};
use crate::model::{Origin, Static};

/// The least distance between two virtual addresses of objects.
pub const GAP: u64 = 64;

#[derive(Clone, Debug)]
pub struct Placement {
    pub origin: Origin,
    pub layout: Layout,
    /// The element size of a site, or 0 if its objects keep their count.
    pub element: u32,
    pub in_heap: bool,
    /// What its virtual address is a multiple of.
    pub align: u32,
    /// The bytes at the start of a frame that no access reaches, and that its objects lack.
    pub cut: u16,
    /// The offset in the state of the owner of a function, a section or an entry loan.
    pub at: u64,
    /// The virtual address of a function or a section.
    pub address: u64,
    /// The header of one outside the heap.
    pub header: Header,
    pub remembered: bool,
    pub has_references: bool,
    pub segments: Range<u32>,
}

pub struct Plan<'a> {
    pub objects: IdVec<'a, ObjectId, Placement>,
    pub segments: Vec<'a, SegmentLayout>,
    pub numbering: StaticIds,
    pub state_size: u64,
    pub state_align: u32,
    pub checked: bool,
    /// Whether lent memory is a plain address, with no owner.
    pub raw_loans: bool,
    /// Whether compiled code can come to hold an object of the heap.
    pub uses_heap: bool,
    /// Whether the code reads the `limits` of the entry loans.
    pub reads_limits: bool,
    /// Whether it spends fuel.
    pub is_metered: bool,
}

/// How a run of an object's words is kept. Each of the first `head` words has a *cell*, which is a
/// bit of the masks, and the others share `period` cells in turn. Any other word is a number.
#[derive(Clone, Copy, Debug)]
pub struct SegmentLayout {
    /// Its first word, counted from the start of the object.
    pub start: u32,
    pub words: u32,
    pub head: u8,
    /// Zero if every word is in the head.
    pub period: u8,
    /// The cells that hold a reference in place.
    pub references: u64,
    /// The cells whose owner is kept in the object's second array.
    pub pairs: u64,
}

impl SegmentLayout {
    /// Its references, as the collector wants them.
    pub fn in_place(&self) -> Layout {
        Layout { refs: self.references, head: self.head, period: self.period, ..Layout::NUMBERS }
    }

    /// The cell of a word, which is counted from the start of the segment.
    #[inline]
    pub fn cell(&self, word: u32) -> u32 {
        let (head, period) = (u32::from(self.head), u32::from(self.period));
        if word < head { word } else { head + (word - head) % period }
    }
}

impl<'a> Plan<'a> {
    #[inline(never)]
    pub fn copy_to<'m>(&self, memory: Memory<'m>) -> Fallible<Plan<'m>> {
        let mut objects = IdVec::new(memory);
        objects.raw().reserve_exact(self.objects.len())?;
        objects.raw().extend(self.objects.values().iter().cloned())?;
        Ok(Plan { objects, segments: Vec::from_slice(&self.segments, memory)?, ..*self })
    }

    pub fn of_static(&self, of: Static) -> &Placement {
        &self.objects[self.numbering.of_static(of)]
    }

    pub fn segments(&self, object: ObjectId) -> &[SegmentLayout] {
        let ids = &self.objects[object].segments;
        &self.segments[ids.start as usize..ids.end as usize]
    }

    /// Whether the word with this index in an object is a reference in place.
    pub fn is_reference(&self, object: ObjectId, word: u32) -> bool {
        let segments = self.segments(object);
        let before = &segments[..segments.partition_point(|segment| segment.start <= word)];
        before.last().is_some_and(|it| it.references >> it.cell(word - it.start) & 1 != 0)
    }
}
