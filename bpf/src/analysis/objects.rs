//! Abstract objects: one for each allocation site, function's frame, section, function, map's values,
//! and other kind of loan.
//!
//! It needs the graph. It guarantees that each object of a run belongs to one of them, and to no other but
//! [its aliases](Objects::aliases), and that the segments of one tile its words. Their ids are in a fixed
//! order: the named ones of [`ObjectId`], then maps, sections, functions, frames and sites, and last the one
//! that stands for all that are exposed.

use core::ops;

use stillpoint_mem::{Fallible, Id, IdRange, IdVec, Memory, Vec, sort};

use super::graph::{NodeId, SsaGraph, SsaOp};
use super::range::Range;
use super::segment::{CELLS, Segment};
use crate::abi::{FRAME_ALIGN, ObjectId, StaticIds};
use crate::model::{Builtin, Bytecode, Callee, FunctionId, Inst, Origin, Pc, Static};

/// More than any slice holds.
pub const MAX_LOAN: i64 = 1 << 56;
/// The size of an allocation fits its header.
pub const MAX_ALLOCATION: i64 = u32::MAX as i64;
/// The largest section that every collection scans.
const SCANNED_DATA: i64 = 4096;
/// The cells of a large global, whose element size is unknown. Most struct sizes divide it.
const DATA_PERIOD: u32 = 48;

#[derive(Clone, Debug)]
pub struct AbstractObject {
    pub origin: Origin,
    /// For a site, this grows with the facts.
    pub size: Range,
    pub max_size: i64,
    /// The element size of a site, if it is a constant.
    pub element: Option<u32>,
    /// What its virtual address is a multiple of.
    pub align: u32,
    pub may_be_read_only: bool,
    pub segments: ops::Range<u32>,
    /// Whether it can be reached after the call, from a section or from the host.
    pub persistent: bool,
    /// Whether it may hold anything. See `exposed`.
    pub exposed: bool,
    /// Whether it is in the collected heap. Of a loan, that is its descriptor.
    pub in_heap: bool,
    /// Whether it has a second array, of owners.
    pub has_pairs: bool,
    /// For a map's values, the class that it is bare with. See `bare_values`.
    pub bare_class: Option<ObjectId>,
}

impl AbstractObject {
    pub fn is_lent(&self) -> bool {
        self.origin == Origin::Loan
    }

    pub fn is_allocation(&self) -> bool {
        matches!(self.origin, Origin::Allocation(_) | Origin::HostAllocation)
    }

    /// Whether stores into it need the write barrier. A small section is scanned instead.
    pub fn is_remembered(&self) -> bool {
        match self.origin {
            Origin::Data(_) => self.max_size > SCANNED_DATA,
            origin => self.in_heap && origin != Origin::Loan,
        }
    }

    /// The offsets among `at` where an access of `width` bytes can succeed.
    pub fn inside(&self, at: Range, width: u32) -> Range {
        at.clamp(0, self.max_size - i64::from(width))
    }
}

pub struct Objects<'a> {
    pub all: IdVec<'a, ObjectId, AbstractObject>,
    pub segments: Vec<'a, Segment>,
    /// The node of each allocation, in the order of their objects.
    sites: Vec<'a, NodeId>,
    pub numbering: StaticIds,
    first_frame: usize,
}

impl<'a> Objects<'a> {
    #[inline(never)]
    pub fn new(
        code: &Bytecode<'_>,
        graph: &SsaGraph<'_>,
        checked: bool,
        memory: Memory<'a>,
    ) -> Fallible<Self> {
        let first_section = ObjectId::of_map(code.maps.len()).index();
        let first_function = first_section + code.data.len();
        let mut objects = Objects {
            all: IdVec::new(memory),
            segments: Vec::new(memory),
            sites: Vec::new(memory),
            numbering: StaticIds { first_section, first_function },
            first_frame: first_function + code.functions.len(),
        };
        objects.all.raw().reserve(objects.first_frame + code.functions.len() + 1)?;
        let any_loan = Range::new(0, MAX_LOAN);
        // Without checks the host's memory and the frames have their real addresses.
        let (memory_align, loan_align, frame_align) =
            if checked { (4096, 8, FRAME_ALIGN) } else { (1, 1, 16) };
        let described =
            || code.contexts.iter().filter(|it| ObjectId::of_context(it) == ObjectId::CONTEXT);
        let sizes =
            described().map(|it| it.size.map_or(any_loan, |size| Range::constant(size.into())));
        for (size, align, may_be_read_only) in [
            (any_loan, memory_align, false),
            (Range::new(0, i32::MAX.into()), 4096, described().any(|it| !it.is_packet_writable)),
            (sizes.reduce(Range::join).unwrap_or(Range::ZERO), loan_align, true),
            (any_loan, loan_align, true),
            (Range::ZERO, loan_align, false),
        ] {
            let object = objects.add(Origin::Loan, size, None)?;
            (object.align, object.may_be_read_only) = (align, may_be_read_only);
        }
        objects.add(Origin::HostAllocation, Range::new(0, MAX_ALLOCATION), Some(1))?.in_heap = true;
        for (_, map) in &code.maps {
            let values = objects.add(Origin::Loan, Range::constant(map.value_size.into()), None)?;
            (values.align, values.may_be_read_only) = (loan_align, !map.is_writable());
        }
        objects.add_sections(code, memory)?;
        for function in code.functions.ids() {
            objects.add(Origin::Function(function), Range::ZERO, None)?;
        }
        for function in code.functions.values() {
            let size = Range::constant(function.frame_size.into());
            objects.add(Origin::Frame, size, Some(0))?.align = frame_align;
        }
        for &id in &graph.effects {
            let node = &graph.nodes[id];
            if matches!(
                node.op,
                SsaOp::Call(Callee::Builtin(Builtin::Allocate | Builtin::TryAllocate))
            ) {
                let [element, count] = [0, 1].map(|i| graph.constant(graph.input(id, i)));
                objects.add_site(node.pc, element, count)?;
                objects.sites.push(id)?;
            }
        }
        objects.add(Origin::HostAllocation, any_loan, None)?.align = 1;
        Ok(objects)
    }

    /// Loans of at most these sizes, and nothing else.
    #[cfg(test)]
    pub fn of_sizes(sizes: &[i64], memory: Memory<'a>) -> Fallible<Self> {
        let mut objects = Objects {
            all: IdVec::new(memory),
            segments: Vec::new(memory),
            sites: Vec::new(memory),
            numbering: StaticIds { first_section: sizes.len(), first_function: sizes.len() },
            first_frame: sizes.len(),
        };
        for &size in sizes {
            objects.add(Origin::Loan, Range::new(0, size), None)?;
        }
        Ok(objects)
    }

    /// Adds an object, with one segment if there is a `period` for that.
    fn add(
        &mut self,
        origin: Origin,
        size: Range,
        period: Option<u32>,
    ) -> Fallible<&mut AbstractObject> {
        let first = self.segments.len() as u32;
        if let Some(period) = period {
            self.segments.push(Segment::new(0, (size.hi as u32).div_ceil(8), period))?;
        }
        let id = self.all.push(AbstractObject {
            origin,
            size,
            max_size: size.hi,
            element: None,
            align: 8,
            may_be_read_only: false,
            segments: first..self.segments.len() as u32,
            persistent: false,
            exposed: false,
            in_heap: false,
            has_pairs: false,
            bare_class: None,
        })?;
        Ok(&mut self.all[id])
    }

    fn add_site(&mut self, pc: Pc, element: Option<i64>, count: Option<i64>) -> Fallible {
        let [element, count] = [element, count].map(|n| n.and_then(|n| u32::try_from(n).ok()));
        let exact = element.zip(count).and_then(|(element, count)| element.checked_mul(count));
        let size = exact.map_or(Range::new(0, MAX_ALLOCATION), |size| Range::constant(size.into()));
        let period = element.filter(|element| element % 8 == 0).map_or(0, |element| element / 8);
        let object = self.add(Origin::Allocation(pc), size, Some(period))?;
        (object.element, object.in_heap) = (element.filter(|&element| element != 0), true);
        Ok(())
    }

    /// Cuts each section where the program takes an address, which is where its globals start.
    fn add_sections(&mut self, code: &Bytecode<'_>, memory: Memory<'_>) -> Fallible {
        if code.data.is_empty() {
            return Ok(());
        }
        let in_code = code.insts.values().iter().filter_map(|inst| match *inst {
            Inst::Address { of, offset, .. } => Some((of, i64::from(offset))),
            _ => None,
        });
        let pointers = code.data.values().iter().flat_map(|data| &data.pointers);
        let mut cuts = Vec::new(memory);
        for (of, offset) in in_code.chain(pointers.map(|pointer| (pointer.to, pointer.offset))) {
            if let (Static::Data(data), Ok(offset)) = (of, u32::try_from(offset))
                && code.data[data].size > 8 * CELLS
            {
                cuts.push((data.index() as u64) << 32 | u64::from(offset / 8))?;
            }
        }
        sort(&mut cuts);

        for (id, data) in code.data.iter() {
            let (first, words) = (self.segments.len() as u32, data.size.div_ceil(8));
            let key = |word: u32| (id.index() as u64) << 32 | u64::from(word);
            let mut start = 0;
            while start < words {
                // Small globals share a segment, and a large one has its own.
                let beyond = cuts.partition_point(|&cut| cut <= key(start + CELLS));
                let near = cuts[..beyond].last().filter(|&&cut| cut > key(start));
                let cut = near.or(cuts.get(beyond)).filter(|_| words - start > CELLS);
                let end = cut.map_or(words, |&cut| cut.min(key(words)) as u32);
                self.segments.push(Segment::new(start, end - start, DATA_PERIOD))?;
                start = end;
            }
            let object = self.add(Origin::Data(id), Range::constant(data.size.into()), None)?;
            object.segments.start = first;
            (object.align, object.may_be_read_only) = (data.align, !data.writable);
            object.persistent = true;
        }
        Ok(())
    }

    pub fn has_sections_or_sites(&self) -> bool {
        self.numbering.first_function > self.numbering.first_section || !self.sites.is_empty()
    }

    pub fn of_static(&self, of: Static) -> ObjectId {
        self.numbering.of_static(of)
    }

    pub fn frame(&self, function: FunctionId) -> ObjectId {
        ObjectId::new(self.first_frame + function.index())
    }

    /// The function whose frame `object` is, if it is one.
    pub fn function_of_frame(&self, object: ObjectId) -> Option<FunctionId> {
        let is_frame = self.all[object].origin == Origin::Frame;
        is_frame.then(|| FunctionId::new(object.index() - self.first_frame))
    }

    pub fn site(&self, node: NodeId) -> ObjectId {
        let later = self.sites.len() - self.sites.partition_point(|&site| site < node);
        ObjectId::new(self.any_exposed().index() - later)
    }

    /// The abstract object that stands for any of those that are exposed. It has no cells.
    pub fn any_exposed(&self) -> ObjectId {
        ObjectId::new(self.all.len() - 1)
    }

    /// A range that has each abstract object which may share an object with `object`, exposure aside.
    ///
    /// What a helper lends is named by how it was asked for. One value of a map is that map's if the map is a
    /// constant, that of the first map of its shape if only the shape is known, and otherwise a `LOAN`.
    pub fn aliases(&self, object: ObjectId) -> IdRange<ObjectId> {
        let first = ObjectId::LOAN.index();
        let lent = IdRange::new(first, self.numbering.first_section.saturating_sub(first));
        if lent.contains(object) { lent } else { IdRange::new(object.index(), 1) }
    }

    /// Whether an object of `object` may be the context.
    pub fn may_be_context(&self, object: ObjectId) -> bool {
        object == ObjectId::CONTEXT
            || (object == self.any_exposed() && self.all[ObjectId::CONTEXT].exposed)
    }

    /// Whether it stands for one object during a call.
    pub fn is_singleton(&self, object: ObjectId) -> bool {
        object <= ObjectId::CONTEXT
            || (self.numbering.first_section..self.first_frame).contains(&object.index())
    }

    /// The objects of the maps' values.
    pub fn map_values(&self) -> IdRange<ObjectId> {
        let first = ObjectId::of_map(0).index();
        IdRange::new(first, self.numbering.first_section.saturating_sub(first))
    }

    pub fn segments_of(&self, object: ObjectId) -> &[Segment] {
        &self.segments[self.segment_ids(object)]
    }

    pub fn segment_ids(&self, object: ObjectId) -> ops::Range<usize> {
        let ids = &self.all[object].segments;
        ids.start as usize..ids.end as usize
    }

    /// The segments with a byte of an access of `width` bytes at `at`, which is inside the object.
    pub fn segments_at(&self, object: ObjectId, at: Range, width: u32) -> ops::Range<usize> {
        let ids = self.segment_ids(object);
        if at.is_empty() {
            return 0..0;
        }
        if ids.len() <= 1 {
            return ids;
        }
        let up_to = |byte: i64| {
            let starts_before = |segment: &Segment| 8 * i64::from(segment.start) <= byte;
            ids.start + self.segments[ids.clone()].partition_point(starts_before)
        };
        up_to(at.lo) - 1..up_to(at.hi + i64::from(width) - 1)
    }
}
