//! The roots, and among them the ranges of words outside the heap.
//!
//! | roots | changes are | scanned |
//! | --- | --- | --- |
//! | *unwatched*: the running stack, and ranges with no barrier | not reported | by each nursery collection, and as marking ends |
//! | *watched*: remembered ranges, handles, parked stacks | reported | once in a cycle, in slices |
//!
//! For [`exhaustion`](super::exhaustion) they are also divided into the lasting and the transient.

use core::ops::Range;

use stillpoint_codegen::ir::Tags;
use stillpoint_mem::{Fallible, Memory};

use super::Heap;
use super::handles::Handles;
use super::object::{Layout, RefMap, Stride, WORD};
use super::stacks::{Stacks, visit_stack};
use super::table::{Key, Table};
use crate::Stack;

/// Names a range of roots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RootRange {
    key: Key,
    is_remembered: bool,
}

/// The ends of a stack of values, which its owner changes with no word to the heap.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct RootBounds {
    /// The first word.
    pub start: *mut usize,
    /// Where the words end.
    pub end: *mut usize,
}

enum Extent {
    Fixed(Range<usize>),
    Varying(*const RootBounds),
}

pub(super) struct RootArea {
    extent: Extent,
    map: RefMap,
    /// Whether overwrites in it go unreported, as those in the stack do.
    is_transient: bool,
}

impl RootArea {
    pub fn bytes(&self) -> Range<usize> {
        match self.extent {
            Extent::Fixed(ref bytes) => bytes.clone(),
            Extent::Varying(bounds) => {
                // SAFETY: `add_stack_roots` was promised that the bounds last.
                let RootBounds { start, end } = unsafe { bounds.read() };
                start.expose_provenance()..end.addr()
            }
        }
    }

    pub fn scan(&self, visit: &mut dyn FnMut(&mut usize)) {
        let mut from = 0;
        while let Some((stride, next)) = self.stride(from) {
            stride.scan(|word| {
                if *word != 0 {
                    visit(word);
                }
            });
            from = next;
        }
    }

    /// The references from the word numbered `from` on, some at a time, and where the next ones start.
    pub fn stride(&self, from: usize) -> Option<(Stride, usize)> {
        let bytes = self.bytes();
        // SAFETY: the heap was promised that the words are there, and are not borrowed.
        unsafe { self.map.stride(bytes.start, bytes.len() / WORD, from) }
    }
}

fn bytes_of(start: *mut usize, words: usize) -> Range<usize> {
    start.expose_provenance()..start.addr() + WORD * words
}

pub(super) struct Roots<'a> {
    pub handles: Handles<'a>,
    pub stacks: Stacks<'a>,
    pub remembered: Table<'a, RootArea>,
    unwatched: Table<'a, RootArea>,
    /// The size of the remembered ranges.
    remembered_bytes: usize,
    tags: Tags,
}

impl<'a> Roots<'a> {
    pub fn new(tags: Tags, memory: Memory<'a>) -> Self {
        Roots {
            handles: Handles::new(memory),
            stacks: Stacks::new(tags, memory),
            remembered: Table::new(memory),
            unwatched: Table::new(memory),
            remembered_bytes: 0,
            tags,
        }
    }

    fn ranges(&mut self, is_remembered: bool) -> &mut Table<'a, RootArea> {
        if is_remembered { &mut self.remembered } else { &mut self.unwatched }
    }

    /// The size of all ranges.
    pub fn range_bytes(&self) -> usize {
        self.remembered_bytes + self.unwatched.values().map(|it| it.bytes().len()).sum::<usize>()
    }

    /// The work of scanning the unwatched roots.
    pub fn unwatched_bytes(&self, stack: &Stack<'_>) -> usize {
        stack.bytes() + self.range_bytes() - self.remembered_bytes
    }

    /// The work of scanning the others.
    pub fn watched_bytes(&self) -> usize {
        self.remembered_bytes + self.stacks.bytes + super::work::HANDLE * self.handles.end()
    }

    pub fn visit_unwatched(&self, stack: &mut Stack<'_>, visit: &mut dyn FnMut(&mut usize)) {
        visit_stack(stack, self.tags, visit);
        self.unwatched.values().for_each(|range| range.scan(visit));
    }

    /// Visits once each root that keeps its object alive.
    pub fn visit_strong(&mut self, stack: &mut Stack<'_>, visit: &mut dyn FnMut(&mut usize)) {
        self.visit_unwatched(stack, visit);
        self.remembered.values().for_each(|range| range.scan(visit));
        for index in 0..self.stacks.end() {
            self.stacks.visit(index, visit);
        }
        for index in 0..self.handles.end() {
            if let Some(word) = self.handles.strong(index) {
                visit(word);
            }
        }
    }

    /// Visits the ranges that have no barrier, and whose overwrites are reported.
    pub fn visit_lasting_unwatched(&self, visit: &mut dyn FnMut(&mut usize)) {
        self.unwatched.values().filter(|it| !it.is_transient).for_each(|range| range.scan(visit));
    }
}

impl Heap<'_> {
    /// Makes roots of the references that `layout` finds among the `words` at `start`.
    ///
    /// If they are `remembered`, every later store to them has a write barrier, and they are scanned in
    /// slices. Otherwise each nursery collection scans them all, so there had better be few.
    ///
    /// # Safety
    /// The words are outside the heap and in no other range. They stay where they are until the range
    /// is moved or removed, from whichever CPU the heap is used, and are not borrowed while it is.
    pub unsafe fn add_roots(
        &mut self,
        start: *mut usize,
        words: usize,
        layout: &Layout,
        remembered: bool,
    ) -> Fallible<RootRange> {
        let area = || RootArea {
            extent: Extent::Fixed(bytes_of(start, words)),
            map: RefMap::new(0, layout),
            is_transient: false,
        };
        let key = self.roots.ranges(remembered).insert(area())?;
        if remembered {
            self.roots.remembered_bytes += WORD * words;
            if self.nursery.bytes() != 0 || self.cycle.is_tracing() {
                // SAFETY: the word has just become a remembered root.
                area().scan(&mut |word| unsafe { self.remember_root(word) });
            }
        }
        Ok(RootRange { key, is_remembered: remembered })
    }

    /// As [`add_roots`](Self::add_roots), for words that change as freely as the stack: with no write
    /// barrier and no [report](super::Config::reports_overwrites).
    ///
    /// # Safety
    /// As for `add_roots`.
    pub unsafe fn add_transient_roots(
        &mut self,
        start: *mut usize,
        words: usize,
        layout: &Layout,
    ) -> Fallible<RootRange> {
        self.add_transient(Extent::Fixed(bytes_of(start, words)), layout)
    }

    /// As [`add_transient_roots`](Self::add_transient_roots), for an interpreter's stack of values. The
    /// heap reads the `bounds` each time, so the words may come, go and move freely.
    ///
    /// # Safety
    /// The bounds stay where they are until the range is removed. Whenever the heap is used, they and
    /// the words between them are as `add_roots` requires.
    pub unsafe fn add_stack_roots(
        &mut self,
        bounds: *const RootBounds,
        layout: &Layout,
    ) -> Fallible<RootRange> {
        self.add_transient(Extent::Varying(bounds), layout)
    }

    fn add_transient(&mut self, extent: Extent, layout: &Layout) -> Fallible<RootRange> {
        let area = RootArea { extent, map: RefMap::new(0, layout), is_transient: true };
        Ok(RootRange { key: self.roots.unwatched.insert(area)?, is_remembered: false })
    }

    /// Tells the heap that a range has grown, shrunk or moved, and is now the `words` at `start`. It
    /// does nothing if the range was removed.
    ///
    /// # Safety
    /// As for [`add_roots`](Self::add_roots). Each word that the range had before has kept its index and
    /// its value. In a remembered range, the new ones refer to nothing until a barrier says so.
    pub unsafe fn move_roots(&mut self, range: RootRange, start: *mut usize, words: usize) {
        self.set_extent(range, bytes_of(start, words));
    }

    /// Ends a range, whose memory the heap then never touches again. Doing so twice does nothing.
    pub fn remove_roots(&mut self, range: RootRange) {
        self.set_extent(range, 0..0);
        let was_there = self.roots.ranges(range.is_remembered).remove(range.key).is_some();
        // The marker may have been in its middle, where a range that takes its index has no stride.
        if was_there && range.is_remembered && self.cycle.cursor.range == range.key.index() {
            self.cycle.cursor.word = 0;
        }
    }

    fn set_extent(&mut self, range: RootRange, to: Range<usize>) {
        let Some(area) = self.roots.ranges(range.is_remembered).get_mut(range.key) else { return };
        let from = match core::mem::replace(&mut area.extent, Extent::Fixed(to.clone())) {
            Extent::Fixed(from) => from,
            Extent::Varying(_) => return,
        };
        if to.len() < from.len() && !area.is_transient {
            self.note_overwrite();
        }
        if range.is_remembered {
            self.roots.remembered_bytes = self.roots.remembered_bytes - from.len() + to.len();
            if to.start != from.start || to.end < from.end {
                // The addresses of its words may have been recorded.
                self.remembered.relocate(from, to);
                self.marker.referrers.give_up();
            }
        }
    }
}
