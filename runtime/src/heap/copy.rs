//! The copier, which empties a range of memory into the old space: the nursery, or a candidate.
//!
//! Needs room in the old space for all of the range, and is shown every slot outside it that refers
//! into it. Guarantees that nothing refers to the range any more. It allocates nothing, and so cannot
//! fail. While the old space is being traced, the copies are black.
//!
//! Copies go wherever there is a hole, so they cannot be scanned in a row as Cheney's are. Instead the
//! originals are chained, through their first data word, until their copies have been scanned.

use core::mem::{MaybeUninit, replace, take};
use core::ops::Range;

use super::Heap;
use super::chunks::{CHUNK, Chunk, Role};
use super::handles::Handles;
use super::mark::{Marker, fetch_object};
use super::object::{Header, ObjectRef, POISON, RefMap, Scanner, WORD, at, fill, prefetch};
use super::referrers::Referrers;
use super::remembered::{Place, Slot};
use super::space::Space;
use super::work;
use crate::Stack;

/// How far ahead the recorded slots are fetched.
const LOOKAHEAD: usize = 12;
const WAITING: usize = 8;
const NOTHING: (usize, Slot) = (0, Slot::handle(0));

struct Copier<'h> {
    /// The range, whose start has the tag of a pointer.
    tagged_start: usize,
    words: usize,
    /// The tag, and all bits but those that a pointer leaves to the language.
    pattern: usize,
    significant: usize,
    /// What is left of the region that copies go to.
    top: usize,
    end: usize,
    space: &'h mut Space,
    maps: &'h [RefMap],
    marker: Option<&'h mut Marker>,
    /// The last original whose copy has not been scanned, or 0.
    unscanned: usize,
    /// The references that are about to be shaded, and how many have come.
    waiting: [(usize, Slot); WAITING],
    shaded: usize,
    objects: u64,
}

impl<'h> Copier<'h> {
    fn new(
        (start, size): (usize, usize),
        tags: stillpoint_codegen::ir::Tags,
        space: &'h mut Space,
        maps: &'h [RefMap],
        marker: Option<&'h mut Marker>,
    ) -> Self {
        let (pattern, significant) = (tags.pattern() as usize, !tags.spare_bits() as usize);
        let tagged_start = start | pattern;
        Copier {
            tagged_start,
            words: size / WORD,
            pattern,
            significant,
            top: 0,
            end: 0,
            space,
            maps,
            marker,
            unscanned: 0,
            waiting: [NOTHING; WAITING],
            shaded: 0,
            objects: 0,
        }
    }

    /// The object in the range that `word` refers to, if any. A wrong tag puts a word out of the range
    /// or out of alignment.
    #[inline(always)]
    fn original(&self, word: usize) -> Option<ObjectRef> {
        let offset = (word & self.significant).wrapping_sub(self.tagged_start);
        // The low bits of an offset that is not aligned become the high ones of a large number.
        let is_inside = offset.rotate_right(WORD.ilog2()) < self.words;
        // SAFETY: a reference into the range points at an object or at where one was.
        is_inside.then(|| unsafe { ObjectRef::new(word & self.significant ^ self.pattern) })
    }

    /// Makes `word` refer to the copy if it refers into the range, and tells whether it did.
    #[inline(always)]
    fn forward(&mut self, word: &mut usize) -> bool {
        let Some(object) = self.original(*word) else { return false };
        let copy = object.header().forwarded().unwrap_or_else(|| self.copy(object));
        *word ^= object.reference() ^ copy;
        true
    }

    /// The same out of line, for the roots.
    #[inline(never)]
    fn forward_root(&mut self, word: &mut usize) -> bool {
        self.forward(word)
    }

    /// Forwards the `word` in `slot`, or else shades it.
    #[inline(always)]
    fn visit(&mut self, word: &mut usize, slot: Slot) {
        if *word != 0 && !self.forward(word) && self.marker.is_some() {
            self.shade(*word, slot);
        }
    }

    /// Has `word` wait for its object to reach the cache, and shades the one that has waited longest.
    #[inline(never)]
    fn shade(&mut self, word: usize, slot: Slot) {
        let Some(marker) = &mut self.marker else { return };
        fetch_object(word & self.significant ^ self.pattern);
        let (word, slot) = replace(&mut self.waiting[self.shaded % WAITING], (word, slot));
        self.shaded += 1;
        marker.shade_slot(self.space.directory.view(), word, slot);
    }

    #[inline(always)]
    fn copy(&mut self, object: ObjectRef) -> usize {
        let (header, from) = (object.header(), object.start());
        let extent = header.extent();
        if extent > self.end - self.top {
            Range { start: self.top, end: self.end } =
                self.space.next_region(self.top..self.end, extent);
        }
        let to = self.top;
        self.top += extent;
        // SAFETY: the room is as large as the object and is in a chunk, and the original is done with.
        let copy = unsafe {
            copy_words(from, to, extent);
            if self.marker.is_some() {
                Chunk::containing(to).mark(to, extent);
            }
            if header.size() != 0 && self.maps[header.layout() as usize].has_references {
                *at(object.reference()) = replace(&mut self.unscanned, object.reference());
            }
            ObjectRef::new(to + header.bytes_before())
        };
        copy.set_header(header.in_chunk());
        object.set_header(Header::forwarding_to(copy.reference()));
        self.objects += 1;
        copy.reference()
    }

    fn visit_slots(&mut self, slots: &[Slot], handles: &mut Handles<'_>) {
        for (i, &slot) in slots.iter().enumerate() {
            prefetch(slots.get(i + LOOKAHEAD).unwrap_or(&slot).address());
            match slot.place(&self.space.directory) {
                // SAFETY: a recorded word has neither moved nor been swept since.
                Place::Word(word) => self.visit(unsafe { &mut *word }, Slot::word(word)),
                Place::Handle(index) => {
                    if let Some(word) = handles.strong(index)
                        && !self.forward_root(word)
                    {
                        self.shade(*word, slot);
                    }
                }
                Place::Gone => {}
            }
        }
    }

    /// Scans copies until there are no more, and ends the region.
    #[inline(never)]
    fn drain(&mut self) {
        let mut scanner = Scanner::new(self.maps);
        while self.unscanned != 0 {
            // SAFETY: `copy` left the link in the original, and the copy's place in its header.
            let copy = unsafe {
                let original = ObjectRef::new(self.unscanned);
                self.unscanned = *at(original.reference());
                ObjectRef::new(original.header().forwarded().unwrap_unchecked())
            };
            scanner.scan(
                copy,
                #[inline(always)]
                |word| {
                    let slot = Slot::word(word);
                    self.visit(word, slot)
                },
            );
        }
        (0..WAITING).for_each(|_| self.shade(NOTHING.0, NOTHING.1));
        self.space.end_region(take(&mut self.top)..take(&mut self.end));
    }

    /// Once all is copied, has a weak handle into the range follow its object or else end.
    fn settle_weak(&self, handles: &mut Handles<'_>, index: usize) {
        handles.update_weak(index, |word| match self.original(*word) {
            Some(object) => {
                object.header().forwarded().map(|it| *word = it | self.pattern).is_some()
            }
            None => true,
        });
    }

    fn settle_weak_slots(&self, slots: &[Slot], handles: &mut Handles<'_>) {
        for slot in slots {
            if let Place::Handle(index) = slot.place(&self.space.directory) {
                self.settle_weak(handles, index);
            }
        }
    }
}

/// Copies `bytes`, a multiple of 8 that is not 0. Most objects take one or two of its steps, which is
/// far less than a call to `memcpy`.
///
/// # Safety
/// As for [`core::ptr::copy_nonoverlapping`].
#[inline(always)]
unsafe fn copy_words(from: usize, to: usize, bytes: usize) {
    type Pair = MaybeUninit<[usize; 2]>;
    // SAFETY: each step is within the bytes. The last may overlap the one before.
    unsafe {
        let Some(last) = bytes.checked_sub(2 * WORD) else { return *at::<usize>(to) = *at(from) };
        let mut done = 0;
        while done < last {
            *at::<Pair>(to + done) = *at(from + done);
            done += 2 * WORD;
        }
        *at::<Pair>(to + last) = *at(from + last);
    }
}

impl Heap<'_> {
    /// Promotes what is live in the nursery. While the old space is being traced, it also shades what
    /// the barrier has recorded. The buffer is then of no more use. Returns the work that it spent on holes.
    #[inline(never)]
    pub(super) fn promote(&mut self, stack: &mut Stack<'_>) -> usize {
        self.old.holes.allowance = self.config.most_holes();
        let slots = self.remembered.slots().filter(|_| self.config.barriers);
        let marker = self.cycle.is_tracing().then_some(&mut self.marker);
        let (maps, roots) = (&*self.maps, &mut self.roots);
        let mut copier =
            Copier::new(self.nursery.span(), self.config.tags, &mut self.old, maps, marker);
        match slots {
            Some(slots) => {
                roots.visit_unwatched(stack, &mut |root| _ = copier.forward_root(root));
                roots.stacks.visit_dirty(&mut |root| {
                    copier.forward_root(root);
                    if let Some(marker) = &mut copier.marker {
                        marker.shade_and_pin(copier.space.directory.view(), *root);
                    }
                });
                copier.visit_slots(slots, &mut roots.handles);
                copier.drain();
                if roots.handles.has_weak() {
                    copier.settle_weak_slots(slots, &mut roots.handles);
                }
            }
            // No cycle is under way, so even dead objects have references that are current.
            None if self.nursery.bytes() != 0 => {
                copier.space.holes.clear();
                let old = copier.space.objects();
                roots.visit_strong(stack, &mut |root| _ = copier.forward_root(root));
                old.for_each(|object| object.scan(maps, |word| _ = copier.forward_root(word)));
                copier.drain();
                (0..roots.handles.end()).for_each(|it| copier.settle_weak(&mut roots.handles, it));
            }
            None => {}
        }
        roots.stacks.clean();
        self.stats.moved_objects += copier.objects;
        self.work_on_holes()
    }

    /// What the last copier has spent on holes.
    fn work_on_holes(&self) -> usize {
        work::HOLE * (self.config.most_holes() - self.old.holes.allowance)
    }

    /// Moves the objects out of a candidate and makes it spare, unless it is pinned or there is no
    /// room. Marking has ended, and the heap [is quiet](Self::is_quiet). Returns the work that it did.
    #[inline(never)]
    pub(super) fn evacuate(&mut self, stack: &mut Stack<'_>, chunk: Chunk) -> usize {
        let is_movable =
            self.marker.referrers.is_recording() && chunk.role.get() == Role::Candidate;
        if !(is_movable && self.has_room(self.promised_room() + chunk.used())) {
            chunk.role.set(Role::Pinned);
            self.old.in_use.push(chunk);
            return work::VISIT;
        }
        self.old.holes.allowance = self.config.most_holes();
        let (roots, before) = (&mut self.roots, self.old.bytes);
        let marker = Some(&mut self.marker);
        let mut copier =
            Copier::new((chunk.base(), CHUNK), self.config.tags, &mut self.old, &self.maps, marker);
        // SAFETY: the referrers keep their chunks until the last candidate is done.
        let segments = unsafe { Referrers::of(chunk) };
        roots.visit_unwatched(stack, &mut |root| _ = copier.forward_root(root));
        segments.clone().for_each(|slots| copier.visit_slots(slots, &mut roots.handles));
        copier.drain();
        if roots.handles.has_weak() {
            segments.for_each(|slots| copier.settle_weak_slots(slots, &mut roots.handles));
        }
        self.stats.moved_objects += copier.objects;

        let copied = self.old.bytes - before + self.work_on_holes();
        if self.stress.is_some() {
            // SAFETY: the objects that were here have moved or died.
            unsafe { fill(chunk.start(), chunk.end(), POISON) };
        }
        chunk.clear_marks();
        self.old.bytes -= chunk.used();
        self.old.directory.remove_chunk(chunk);
        self.old.pool.put(chunk);
        let slots = chunk.referrers.get() as usize;
        work::SWEEP + copied + work::SLOT * slots + self.roots.unwatched_bytes(stack)
    }
}
