//! Stress: the collections that give a missing root or barrier the best chance to show.
//!
//! At each event the heap is verified and every object is moved. Then, half of the time, a cycle is
//! taken in its smallest slices to a random point, so that the program runs against every state of one.
//! Some of those are full collections, such as a cancel leaves behind. The random numbers are the same in each run.

use super::cycle::Phase;
use super::full::Cause;
use super::pacer::Choice;
use super::pause::Task;
use super::{Heap, work};
use crate::{Stack, Trap};

const SMALLEST_SLICE: Task = Task::Slice(1);

pub(super) struct Stress {
    period: u64,
    /// The allocations and polls since the last event.
    count: u64,
    random: u64,
}

impl Stress {
    pub fn new(period: core::num::NonZeroU64) -> Self {
        Stress { period: period.get(), count: 0, random: period.get() }
    }
}

impl Heap<'_> {
    /// Counts an allocation or a poll.
    #[inline]
    pub(super) fn count_event(&mut self, stack: &mut Stack<'_>) -> Result<(), Trap> {
        if self.stress.is_some() { self.stress_heap(stack) } else { Ok(()) }
    }

    /// A number below `bound`, from a linear congruential generator.
    fn random(&mut self, bound: usize) -> usize {
        let Some(Stress { random, .. }) = &mut self.stress else { return 0 };
        *random = random.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        (*random >> 32) as usize % bound
    }

    #[inline(never)]
    fn stress_heap(&mut self, stack: &mut Stack<'_>) -> Result<(), Trap> {
        let Some(stress) = &mut self.stress else { return Ok(()) };
        stress.count = (stress.count + 1) % stress.period;
        let (is_event, is_in_cycle) = (stress.count == 0, self.cycle.phase != Phase::Idle);
        if !is_event {
            if is_in_cycle && self.random(16) == 0 {
                self.pause(stack, SMALLEST_SLICE);
            }
            return Ok(());
        }
        self.check(stack)?;
        if is_in_cycle && self.remembered.slots().is_some() && self.random(2) == 0 {
            self.wander(stack);
            self.check(stack)?;
        }
        self.pause(stack, Task::Full(Cause::Forced));
        if self.random(2) == 0 && self.config.barriers && self.open_buffers() {
            let moves_all = self.random(2) == 0;
            if moves_all {
                self.old.retire_current();
            }
            if self.random(4) == 0 {
                self.begin_full(Cause::Forced);
            } else {
                self.open_cycle(moves_all.then_some(Choice::ALL));
            }
            self.wander(stack);
        }
        Ok(())
    }

    /// Takes the cycle some way into a random phase, or into the next if it is past that. It stops short of
    /// a slide, since objects that move twice in one event may end up where they were.
    fn wander(&mut self, stack: &mut Stack<'_>) {
        use Phase::*;
        let phases = [Prepare, Mark, Mark, Mark, Mark, ClearWeak, Evacuate, Sweep];
        let mut target = phases[self.random(phases.len())];
        if target < self.cycle.phase {
            target = Release;
        }
        while (Prepare..target).contains(&self.cycle.phase) && !self.is_about_to_slide() {
            self.perform(stack, SMALLEST_SLICE);
        }
        let most = match target {
            Mark => {
                let (roots, strides) = (&self.roots, self.roots.range_bytes() / work::STRIDE);
                self.old.bytes / 32 + roots.handles.end() + roots.stacks.end() + strides + 8
            }
            _ => self.old.chunk_count() + 1,
        };
        for _ in 0..self.random(most) {
            if self.cycle.phase == target && !self.is_about_to_slide() {
                self.perform(stack, SMALLEST_SLICE);
            }
        }
    }
}
