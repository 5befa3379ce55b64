//! What the interpreter says that a program must do.
//!
//! Virtual addresses differ between engines, so whatever a program computes from them may differ
//! too. To learn which parts of a transcript those are, the interpreter runs the program again with
//! its addresses spaced in other ways. A part that changes is excused, and every other part binds.

use std::ops::Range;

use stillpoint_bpf::{Limits, Program};

use super::host::Host;
use super::transcript::Transcript;

/// Tried on every program: one with low addresses, and two with round ones.
const FIRST_SPACINGS: [u32; 3] = [1, 30, 31];
/// Those that imitate the virtual addresses of other engines. Later ones are random.
const VIRTUAL_SPACINGS: Range<u32> = 2..64;
/// Some of those that imitate real addresses.
const REAL_SPACINGS: Range<u32> = 64..76;
/// How many spacings a part must survive if another part varies. A program that computes with its
/// addresses may well have a part that they change only seldom.
const MOST_SPACINGS: u32 = 8192;

pub struct Oracle<'p> {
    program: &'p Program<'static, Host>,
    limits: Limits,
    seed: u64,
    /// With the interpreter's own addresses.
    pub expected: Transcript,
    /// For each of its parts, whether some spacing has changed it or not got that far.
    varies: Vec<bool>,
    /// How many calls have ended in every spacing.
    pub calls_that_end: u32,
}

impl<'p> Oracle<'p> {
    pub fn new(program: &'p Program<'static, Host>, limits: Limits, seed: u64) -> Self {
        let expected = Transcript::record(program, &limits, seed, |_| None);
        let (varies, calls_that_end) =
            (vec![false; expected.parts.len()], expected.endings.len() as u32);
        let mut oracle = Oracle { program, limits, seed, expected, varies, calls_that_end };
        FIRST_SPACINGS.into_iter().for_each(|spacing| oracle.try_spacing(spacing));
        if oracle.depends_on_addresses() {
            // It might not even end with other addresses.
            VIRTUAL_SPACINGS.for_each(|spacing| oracle.try_spacing(spacing));
        }
        oracle
    }

    fn try_spacing(&mut self, spacing: u32) {
        // With no call that is sure to end, every part is excused already.
        if self.calls_that_end == 0 {
            return;
        }
        let limits = self.limits.spacing(spacing);
        let other = Transcript::record(self.program, &limits, self.seed, |_| None);
        for (index, part) in self.expected.parts.iter().enumerate() {
            self.varies[index] |= other.parts.get(index) != Some(part);
        }
        self.calls_that_end = self.calls_that_end.min(other.endings.len() as u32);
    }

    /// As far as the spacings that have been tried show.
    pub fn depends_on_addresses(&self) -> bool {
        self.varies.contains(&true)
    }

    /// Whether a call that ends would give something else in a heap of this size. Then the program needs so much
    /// that an engine whose words take more room may be refused, with a fault or with null.
    pub fn is_refused_memory_in(&self, heap: usize) -> bool {
        let other = Transcript::record(self.program, &self.limits.heap(heap), self.seed, |_| None);
        let mut pairs = other.parts.iter().zip(&self.expected.parts).zip(&self.varies);
        other.parts.len() < self.expected.parts.len()
            || pairs.any(|((other, expected), &varies)| !varies && other != expected)
    }

    /// Whether the program keeps the rules of unchecked mode, in which it sees real addresses.
    pub fn allows_unchecked(&mut self) -> bool {
        if self.expected.has_fault || self.expected.limit.is_some() {
            return false;
        }
        REAL_SPACINGS.for_each(|spacing| self.try_spacing(spacing));
        !self.depends_on_addresses()
    }

    /// The first of the parts in `suspects` that none of at least `spacings` spacings changes.
    pub fn first_that_binds(&mut self, suspects: &[usize], spacings: u32) -> Option<usize> {
        let mut spacing = VIRTUAL_SPACINGS.start;
        loop {
            let first = suspects.iter().copied().find(|&index| !self.varies[index])?;
            if spacing >= if self.depends_on_addresses() { MOST_SPACINGS } else { spacings } {
                return Some(first);
            }
            self.try_spacing(spacing);
            spacing += 1;
        }
    }
}
