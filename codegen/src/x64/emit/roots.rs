//! The roots that many maps of a function have in common: those in the IR's slots, and the spill slots
//! of a frame with more than [`LISTED_ROOTS`] of them.

use stillpoint_mem::Fallible;

use super::FunctionEmitter;
use crate::tables::{LISTED_ROOTS, RootInterval, RootRange, StackMapWriter};

impl<'a> FunctionEmitter<'_, 'a> {
    /// The writer of the next map, for what needs no translating.
    #[inline]
    pub fn maps(&mut self) -> &mut StackMapWriter<'a> {
        &mut self.out.maps
    }

    /// Takes the intervals, by their starts, in which the words at some offsets are roots. Gives the
    /// number that [`StackMapWriter::set_moment`] knows the first of their `moments` by.
    pub fn add_intervals(
        &mut self,
        intervals: impl Iterator<Item = RootInterval<i32>>,
        moments: u32,
    ) -> Fallible<u32> {
        self.lay_out_roots();
        let plain = intervals.map(|it| it.of(RootRange { offset: it.root, words: 0 }));
        self.out.maps.timeline.append(plain, moments)
    }

    /// Makes the `runs` of roots in the IR's slots intervals that last the whole function, if there are
    /// too many to list.
    pub(super) fn share_root_slots(&mut self, runs: &[(i32, u32)]) {
        for &(offset, words) in runs.iter().filter(|_| runs.len() > LISTED_ROOTS) {
            self.asm.note(self.out.maps.timeline.open(RootRange { offset, words }).map(drop));
        }
    }

    /// Adds the roots in the IR's slots, and those of the open intervals, to the next map.
    pub(super) fn add_common_roots(&mut self) {
        self.lay_out_roots();
        let listed = self.roots.as_deref().filter(|runs| runs.len() <= LISTED_ROOTS);
        for &(offset, words) in listed.unwrap_or_default() {
            self.asm.note(self.out.maps.root_range(offset, words));
        }
        self.out.maps.add_present_roots();
    }
}
