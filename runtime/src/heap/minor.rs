//! The nursery collection: Cheney's algorithm, promoting every survivor.
//!
//! Needs room in the old space for the whole nursery. Guarantees that nothing refers to the
//! nursery any more. It allocates nothing, and so cannot fail.

use super::Heap;
use super::chunks::{Chunk, Chunks, OVERRUN};
use super::object::{Header, ObjectRef, RefMap, WORD, at, prefetch};
use crate::Stack;

/// How far ahead the remembered slots are fetched.
const LOOKAHEAD: usize = 12;

/// Copies young objects to the end of the old space.
struct Evacuator<'h> {
    young_start: usize,
    young_size: usize,
    /// The free part of the current chunk. That chunk's own `top` lags behind.
    top: usize,
    end: usize,
    chunks: &'h mut Chunks,
    objects: u64,
}

impl Evacuator<'_> {
    #[inline(always)]
    fn visit(&mut self, slot: &mut usize) {
        if slot.wrapping_sub(self.young_start) < self.young_size && slot.is_multiple_of(WORD) {
            // SAFETY: a reference into the nursery points at an object or at where one was.
            let object = unsafe { ObjectRef::new(*slot) };
            *slot = object.header().forwarded().unwrap_or_else(|| self.copy(object));
        }
    }

    #[inline(always)]
    fn copy(&mut self, object: ObjectRef) -> usize {
        let (header, from) = (object.header(), object.start());
        let extent = header.extent();
        if extent > self.end - self.top {
            (self.top, self.end) = next_chunk(self.chunks, self.top);
        }
        let to = self.top;
        // Most objects take one or two of these steps, which is far less than a call to `memcpy`.
        let mut done = 0;
        loop {
            // SAFETY: both spaces have `OVERRUN` spare bytes after their last object.
            unsafe { at::<CopyUnit>(to + done).write(at::<CopyUnit>(from + done).read()) };
            done += OVERRUN;
            if done >= extent {
                break;
            }
        }
        self.top += extent;
        self.objects += 1;
        // SAFETY: the object has just been copied there.
        let copy = unsafe { ObjectRef::new(to + header.bytes_before()) };
        copy.set_header(header.in_chunk());
        object.set_header(Header::forwarding_to(copy.reference()));
        copy.reference()
    }

    /// Visits `slots`. Then scans the copies from `scan` in `chunk` on, until there are no more.
    #[inline(never)]
    fn finish(
        mut self,
        maps: &[RefMap],
        slots: &[usize],
        mut chunk: Chunk,
        mut scan: usize,
    ) -> u64 {
        for (i, &slot) in slots.iter().enumerate() {
            prefetch(*slots.get(i + LOOKAHEAD).unwrap_or(&slot));
            // SAFETY: old objects have not moved since the barrier recorded their slots.
            self.visit(unsafe { &mut *at(slot) });
        }
        while scan != self.top {
            if scan == chunk.top.get() && chunk.end() != self.end {
                chunk = chunk.next.get().expect("the current chunk comes later");
                scan = chunk.start();
            }
            // SAFETY: the copies are packed, and this one is before the top.
            let object = unsafe { ObjectRef::starting_at(scan) };
            scan = object.end();
            object.scan(
                maps,
                #[inline(always)]
                |slot| self.visit(slot),
            );
        }
        close_chunk(self.chunks, self.top);
        self.objects
    }
}

type CopyUnit = core::mem::MaybeUninit<[u64; OVERRUN / 8]>;

fn close_chunk(chunks: &mut Chunks, top: usize) {
    chunks.bytes += chunks.current().map_or(0, |chunk| top - chunk.top.replace(top));
}

#[cold]
fn next_chunk(chunks: &mut Chunks, top: usize) -> (usize, usize) {
    close_chunk(chunks, top);
    let chunk = chunks.advance();
    (chunk.start(), chunk.end())
}

impl Heap<'_> {
    /// Copies what is live in the nursery to the old space, and forgets the remembered slots.
    pub(super) fn evacuate_nursery(&mut self, stack: &mut Stack<'_>) {
        let Some(chunk) = self.chunks.current().filter(|_| self.nursery.bytes() != 0) else {
            return;
        };
        let (maps, first_copy, old) = (&*self.maps, chunk.top.get(), self.old_objects());
        let mut evacuator = Evacuator {
            young_start: self.nursery.block.start,
            young_size: self.nursery.block.size,
            top: first_copy,
            end: chunk.end(),
            chunks: &mut self.chunks,
            objects: 0,
        };
        let slots = self.remembered.slots().filter(|_| self.config.barriers);
        self.roots.visit(stack, slots.is_none(), &mut |root| evacuator.visit(root));
        if slots.is_none() {
            old.for_each(|object| object.scan(maps, |slot| evacuator.visit(slot)));
        }
        self.stats.moved_objects += evacuator.finish(maps, slots.unwrap_or(&[]), chunk, first_copy);
        self.remembered.clear();
    }
}
