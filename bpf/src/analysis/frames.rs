//! Cuts each frame down to the part that the program uses.
//!
//! It needs the layouts, and must come before all that is drawn from offsets. It guarantees that every
//! access which can succeed lies in what is kept.
//!
//! A usual frame is an object of 512 bytes, and a function uses its top. The bytes under the lowest word
//! that any access can reach need not exist, so the object is made to start there, and every offset
//! from it becomes less by as much:
//!
//! ```text
//!           0                               496     512
//! before    | never accessed                | key   |      r10 is at offset 512 of 512 bytes
//! after                                     | key   |      r10 is at offset 16 of 16 bytes
//!                                           0       16
//! ```
//!
//! No result changes. An access that passed its check has all its bytes in what is kept, and one that
//! failed was outside the larger object already. Pointers keep their bits, since the virtual address
//! goes up by what is cut, and a fault adds that back to the offset and the size that it reports. The
//! nearer of two owners may be another, but such a value has any offset, so an access through it keeps
//! both frames whole.

use stillpoint_mem::{Arena, Fallible, Id, ones};

use super::Analysis;
use super::objects::Objects;
use super::range::Range;
use crate::abi::ObjectId;
use crate::model::{FRAME_SIZE, FunctionId};

/// Frames are cut at multiples of this, which is what the machine's stack is aligned to.
const STEP: u32 = 16;

impl Objects<'_> {
    /// The size of the part of a function's frame that exists.
    pub fn frame_size(&self, function: FunctionId) -> u32 {
        self.all[self.frame(function)].max_size as u32
    }

    /// The bytes that `object` lacks at its start. Only a frame lacks any.
    pub fn cut_bytes(&self, object: ObjectId) -> u32 {
        self.function_of_frame(object)
            .map_or(0, |function| FRAME_SIZE.saturating_sub(self.frame_size(function)))
    }

    /// Whether `object` is a frame of more than the usual size. Its words share cells, so it is never
    /// cut, and it is in the heap, since a kernel's whole stack may be smaller.
    pub fn is_large_frame(&self, object: ObjectId) -> bool {
        self.function_of_frame(object).is_some_and(|it| self.frame_size(it) > FRAME_SIZE)
    }

    /// Drops the words of a whole frame that are under all those that are touched.
    pub(super) fn cut_frame(&mut self, frame: ObjectId) {
        if self.is_large_frame(frame) {
            return;
        }
        let object = &mut self.all[frame];
        let segment = &mut self.segments[object.segments.start as usize];
        let cut = (8 * segment.accessed.trailing_zeros()).min(FRAME_SIZE - STEP) / STEP * STEP;
        if cut != 0 {
            segment.drop_first(cut / 8);
            object.max_size = (FRAME_SIZE - cut).into();
            object.size = Range::constant(object.max_size);
            object.align = object.align.min(1 << cut.trailing_zeros());
        }
    }
}

impl Analysis<'_> {
    #[inline(never)]
    pub(super) fn cut_frames(&mut self, arena: &Arena<'_>) -> Fallible {
        // A word that is kept as a reference has no room for an offset, so its object keeps its start.
        let keeps_start = arena.slice(self.objects().all.len(), false)?;
        for segment in &self.objects().segments {
            for cell in ones(segment.references()) {
                let held = self.cells.sets.get(self.cells.contents(segment, cell));
                held.iter().for_each(|target| keeps_start[target.object.index()] = true);
            }
        }
        let objects = &mut self.cells.objects;
        for function in self.code.functions.ids() {
            let frame = objects.frame(function);
            if !keeps_start[frame.index()] {
                objects.cut_frame(frame);
            }
        }
        self.cells.sets.rebase(|object| objects.cut_bytes(object));
        Ok(())
    }
}
