//! Where each object is and how it is laid out: the part of the analysis that an instance needs.

use core::ops::Range;

use stillpoint_mem::{Fallible, Id, IdVec, Memory, Vec};
use stillpoint_runtime::heap::{Header, Layout};

use super::state::{self, FIRST_STATIC_ADDRESS, FUNCTION, HEAD_SIZE, LENT, Loan, READ_ONLY};
use crate::analysis::{Analysis, Numbering, Object, ObjectId, Segment};
use crate::code::Static;
use crate::engine::Origin;
use crate::error::{self, ErrorKind};

/// The least distance between two virtual addresses of objects.
pub const GAP: u64 = 64;

#[derive(Clone, Debug)]
pub struct Placement {
    pub origin: Origin,
    pub layout: Layout,
    /// The element size of a site, or 0 if its objects keep their count.
    pub element: u32,
    pub in_heap: bool,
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
    segments: Range<u32>,
}

pub struct Plan<'a> {
    pub objects: IdVec<'a, ObjectId, Placement>,
    segments: Vec<'a, Segment>,
    numbering: Numbering,
    pub state_size: u64,
    pub state_align: u32,
    pub checked: bool,
    /// Whether lent memory is a plain address, with no owner.
    pub bare_loans: bool,
    /// Whether compiled code can come to hold an object of the heap.
    pub uses_heap: bool,
}

/// The references of a segment, as the collector wants them.
pub fn layout_of_segment(segment: &Segment) -> Layout {
    Layout {
        refs: segment.references(),
        head: segment.head,
        period: segment.period,
        ..Layout::NUMBERS
    }
}

fn layout_of(id: ObjectId, object: &Object, segments: &[Segment]) -> Layout {
    let read_only = if object.may_be_read_only && id != ObjectId::LOAN { READ_ONLY } else { 0 };
    match object.origin {
        Origin::Loan => {
            let packet = state::LOAN_PACKET as u8 / 8;
            Layout {
                refs: 1 << packet,
                head: packet + 1,
                flags: LENT | read_only,
                ..Layout::NUMBERS
            }
        }
        Origin::Function(_) => Layout { flags: FUNCTION, ..Layout::NUMBERS },
        _ => Layout {
            pairs: object.has_pairs,
            extra: object.is_allocation() && object.element.is_none(),
            flags: read_only,
            ..segments.first().map_or(Layout::NUMBERS, layout_of_segment)
        },
    }
}

impl<'a> Plan<'a> {
    pub fn empty(memory: Memory<'a>) -> Self {
        Plan {
            objects: IdVec::new(memory),
            segments: Vec::new(memory),
            numbering: Numbering::default(),
            state_size: state::ELEMENT_SIZES as u64,
            state_align: 64,
            checked: true,
            bare_loans: false,
            uses_heap: false,
        }
    }

    pub fn copy_to<'m>(&self, memory: Memory<'m>) -> Fallible<Plan<'m>> {
        let mut objects = IdVec::new(memory);
        objects.raw().reserve_exact(self.objects.len())?;
        objects.raw().extend(self.objects.values().iter().cloned())?;
        let Plan { numbering, state_size, state_align, checked, bare_loans, uses_heap, .. } = *self;
        let segments = Vec::from_slice(&self.segments, memory)?;
        Ok(Plan {
            objects,
            segments,
            numbering,
            state_size,
            state_align,
            checked,
            bare_loans,
            uses_heap,
        })
    }

    /// Fills in an empty self.
    #[inline(never)]
    pub fn place(&mut self, analysis: &Analysis<'_>) -> Result<(), ErrorKind> {
        let all = &analysis.objects().all;
        let what = "allocation sites, sections and twice the functions";
        error::within(all.len() as u64, Header::MAX_LAYOUTS, what)?;
        self.segments.extend_from_slice(&analysis.objects().segments)?;
        self.numbering = analysis.objects().numbering;
        (self.checked, self.bare_loans) = (analysis.settings.checked, analysis.settings.bare_loans);
        self.state_size += 4 * all.len() as u64;
        self.objects.raw().reserve_exact(all.len())?;
        let mut next_address = FIRST_STATIC_ADDRESS;
        for (id, object) in all.iter() {
            let segments = analysis.objects().segments_of(id);
            let layout = layout_of(id, object, segments);
            let size = if object.is_lent() { size_of::<Loan>() as i64 } else { object.max_size };
            let header = Header::outside(size as u32, id.index() as u32, &layout);
            let remembered = object.is_remembered() && !object.in_heap;
            let (mut at, mut address) = (0, 0);
            if state::is_entry_loan(id) {
                at = state::entry_loan(id.index());
            } else if analysis.objects().is_singleton(id) {
                let align = u64::from(object.align);
                at = (self.state_size + HEAD_SIZE as u64).next_multiple_of(align);
                address = next_address.next_multiple_of(align);
                // A function has no bytes, and keeps the address of its code in their place.
                self.state_size = at + header.bytes_after().max(8) as u64;
                self.state_align = self.state_align.max(object.align);
                next_address = address + size as u64 + GAP;
            }
            self.uses_heap |= object.in_heap && (id != ObjectId::HOST || object.exposed);
            self.objects.push(Placement {
                origin: object.origin,
                layout,
                element: object.element.unwrap_or(0),
                in_heap: object.in_heap,
                cut: analysis.objects().cut_bytes(id) as u16,
                at,
                address,
                header: if remembered { header.remembered() } else { header },
                remembered,
                has_references: segments.iter().any(|segment| segment.references() != 0),
                segments: object.segments.clone(),
            })?;
        }
        Ok(())
    }

    /// Leaves the virtual address out of each site that `is_hidden`.
    pub fn drop_addresses(&mut self, is_hidden: impl Fn(ObjectId) -> bool) {
        for id in self.objects.ids() {
            let object = &mut self.objects[id];
            object.layout.address =
                !(matches!(object.origin, Origin::Allocation(_)) && is_hidden(id));
        }
    }

    pub fn of_static(&self, of: Static) -> &Placement {
        &self.objects[self.numbering.of_static(of)]
    }

    pub fn segments(&self, object: ObjectId) -> &[Segment] {
        let ids = &self.objects[object].segments;
        &self.segments[ids.start as usize..ids.end as usize]
    }

    /// Whether the word with this index in an object is a reference in place.
    pub fn is_reference(&self, object: ObjectId, word: u32) -> bool {
        let segments = self.segments(object);
        let before = &segments[..segments.partition_point(|segment| segment.start <= word)];
        before.last().is_some_and(|it| it.references() >> it.cell(word - it.start) & 1 != 0)
    }
}
