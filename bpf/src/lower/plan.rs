//! Makes the [`Plan`]: the layout of each abstract object, and the places of those in the state.
//!
//! Sections and functions lie behind the context register, so code is shared between instances:
//!
//! ```text
//! lddw r1, counter                                    ; 8 bytes into a section that is placed at `at`
//! ldxdw r0, [r1]      r0 = load [context+at+8]
//! ```

use stillpoint_mem::{Id, IdVec, Memory, Vec};
use stillpoint_runtime::heap::{Header, Layout};

use crate::abi::state::{FIRST_STATIC_ADDRESS, FUNCTION, LENT, LoanBody, PREFIX_SIZE, READ_ONLY};
use crate::abi::{GAP, ObjectId, Placement, Plan, state};
use crate::analysis::{AbstractObject, Analysis, Segment};
use crate::model::{ErrorKind, Origin, within};

fn layout_of(id: ObjectId, object: &AbstractObject, segments: &[Segment]) -> Layout {
    // Whether a packet or another loan is read-only is not the same in each call.
    let is_fixed = !object.is_lent() || id == ObjectId::CONTEXT;
    let read_only = if object.may_be_read_only && is_fixed { READ_ONLY } else { 0 };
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
            ..segments.first().map_or(Layout::NUMBERS, |it| it.layout().in_place())
        },
    }
}

impl<'a> Plan<'a> {
    #[inline(never)]
    pub fn new(analysis: &Analysis<'_>, memory: Memory<'a>) -> Result<Self, ErrorKind> {
        let all = &analysis.objects().all;
        let what = "allocation sites, sections and twice the functions";
        within(all.len() as u64, Header::MAX_LAYOUTS, what)?;
        let mut plan = Plan {
            objects: IdVec::new(memory),
            segments: Vec::new(memory),
            numbering: analysis.objects().numbering,
            state_size: state::ELEMENT_SIZES as u64 + 4 * all.len() as u64,
            state_align: 64,
            checked: analysis.settings.checked,
            raw_loans: analysis.settings.raw_loans,
            uses_heap: false,
            reads_limits: false,
            is_metered: false,
        };
        plan.segments.extend(analysis.objects().segments.iter().map(Segment::layout))?;
        plan.objects.raw().reserve_exact(all.len())?;
        let mut next_address = FIRST_STATIC_ADDRESS;
        for (id, object) in all.iter() {
            let segments = analysis.objects().segments_of(id);
            let layout = layout_of(id, object, segments);
            let size =
                if object.is_lent() { size_of::<LoanBody>() as i64 } else { object.max_size };
            let header = Header::outside(size as u32, id.index() as u32, &layout);
            let remembered = object.is_remembered() && !object.in_heap;
            let (mut at, mut address) = (0, 0);
            if state::is_entry_loan(id) {
                at = state::entry_loan(id.index());
            } else if analysis.objects().is_singleton(id) {
                let align = u64::from(object.align);
                at = (plan.state_size + PREFIX_SIZE as u64).next_multiple_of(align);
                address = next_address.next_multiple_of(align);
                // A function has no bytes, and keeps the address of its code in their place.
                plan.state_size = at + header.bytes_after().max(8) as u64;
                plan.state_align = plan.state_align.max(object.align);
                next_address = address + size as u64 + GAP;
            }
            plan.uses_heap |= object.in_heap && (id != ObjectId::HOST || object.exposed);
            plan.objects.push(Placement {
                origin: object.origin,
                layout,
                element: object.element.unwrap_or(0),
                in_heap: object.in_heap,
                align: object.align,
                cut: analysis.objects().cut_bytes(id) as u16,
                at,
                address,
                header: if remembered { header.remembered() } else { header },
                remembered,
                has_references: segments.iter().any(|segment| segment.references() != 0),
                segments: object.segments.clone(),
            })?;
        }
        Ok(plan)
    }

    /// Leaves the virtual address out of the objects of each site, unless it `is_used`.
    pub fn keep_addresses(&mut self, is_used: impl Fn(ObjectId) -> bool) {
        for (id, object) in self.objects.ids().zip(self.objects.values_mut()) {
            object.layout.address = is_used(id) || !matches!(object.origin, Origin::Allocation(_));
        }
    }
}
