//! Values that change by a constant in each iteration of a loop, and the tracks that they run on.
//!
//! Values that differ only by a constant share a *track*. The head tests its two ends once, and the copy has one
//! cursor for it:
//!
//! ```text
//! in the loop                         track           in the copy
//!     a = sext i                      sext, +0            a = x
//!     b = sext (add i, -1)            sext, -1            b = x - 1
//!     p = bounds (shl a, 2), 4, n     < n, +0             p = y
//!     q = bounds (shl b, 2), 4, n     < n, -4             q = y - 4
//! ```
//!
//! All sums wrap, so what is found holds modulo 2^32 or 2^64. An extension is affine only while its operand does
//! not wrap, and that is a check like the others: of its result, against the range of 32 bits.

use stillpoint_mem::{Arena, Fallible};

use crate::analysis::LoopView;
use crate::ir::BinaryOp::{Add, Mul, Shl, Sub};
use crate::ir::UnaryOp::{self, Sext, Trunc, Zext};
use crate::ir::{Condition, Edge, Node, Value};

/// How many operations an affine value may be away from the counters.
const DEPTH: u32 = 8;
/// Slopes are below the first, and a strip has no more iterations than the second. So their product fits 31 bits.
const MAX_SLOPE: u64 = 1 << 15;
pub(super) const MAX_STRIP: u64 = 1 << 16;
/// Members are nearer than this to their leader. So the ends of a track in a strip are less than 2^32 apart.
const MAX_DISTANCE: u32 = 1 << 29;
const MAX_TERMS: usize = 4;
pub(super) const MAX_TRACKS: usize = 8;
const MAX_MEMBERS: usize = 24;

/// What must hold of all the values on a track.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Bound {
    /// The condition, against an invariant.
    Test(Condition, Value),
    /// That this extension can give them.
    Extension(UnaryOp),
}

#[derive(Clone, Copy)]
pub(super) struct Track {
    /// The value from which distances are taken.
    pub leader: Value,
    pub slope: i32,
    pub bound: Bound,
}

/// An instruction that the copy does without.
#[derive(Clone, Copy)]
pub(super) struct Member {
    /// A bounds check, a mask, a guard, a side exit or an extension.
    pub inst: Value,
    /// What it tests, or the extension itself. The test is of that and of the next `lead` numbers.
    pub value: Value,
    pub lead: u8,
    pub track: u8,
    pub distance: i32,
}

/// Slices, so that a plan takes little of the stack wherever it is moved.
#[derive(Clone, Copy)]
pub(super) struct Tracks<'t> {
    pub tracks: &'t [Track],
    pub members: &'t [Member],
}

impl Tracks<'_> {
    pub fn copy_to<'s>(&self, arena: &'s Arena<'_>) -> Fallible<Tracks<'s>> {
        Ok(Tracks { tracks: arena.copy(self.tracks)?, members: arena.copy(self.members)? })
    }

    pub fn has(&self, inst: Value) -> bool {
        self.members.iter().any(|member| member.inst == inst)
    }

    /// The least and the greatest distance from its leader that is tested on a track.
    pub fn reach(&self, track: usize) -> [i32; 2] {
        let members = self.members.iter().filter(|it| usize::from(it.track) == track);
        members.fold([0, 0], |[low, high], it| {
            [low.min(it.distance), high.max(it.distance + i32::from(it.lead))]
        })
    }
}

/// `offset`, plus each term's value times its factor.
#[derive(Default)]
struct Sum {
    terms: heapless::Vec<(Value, i32), MAX_TERMS>,
    offset: i64,
    slope: i64,
}

pub(super) struct Affine<'v> {
    pub this: LoopView<'v>,
    back: Edge,
    tracks: heapless::Vec<Track, MAX_TRACKS>,
    members: heapless::Vec<Member, MAX_MEMBERS>,
    /// Whether a new member may start a track, or lengthen one.
    pub may_grow: bool,
    /// What the leader of each track is, or for an extension its operand.
    sums: heapless::Vec<Sum, MAX_TRACKS>,
}

impl<'v> Affine<'v> {
    /// For a loop whose only back edge is `back`.
    pub fn new(this: LoopView<'v>, back: Edge) -> Self {
        Affine {
            this,
            back,
            tracks: heapless::Vec::new(),
            members: heapless::Vec::new(),
            may_grow: true,
            sums: heapless::Vec::new(),
        }
    }

    pub fn found(&self) -> Tracks<'_> {
        Tracks { tracks: &self.tracks, members: &self.members }
    }

    /// By how much `value` changes in each iteration, if it is affine and `accepts` that.
    pub fn slope(&mut self, value: Value, accepts: &dyn Fn(i64) -> bool) -> Option<i64> {
        let is_fit = |&slope: &i64| slope.unsigned_abs() < MAX_SLOPE && accepts(slope);
        self.attempt(&|this| this.sum(value, DEPTH).map(|it| it.slope).filter(is_fit))
    }

    /// Puts `inst` on a track, if its test holds throughout once it does in the first and the last iteration.
    pub fn take_over(&mut self, inst: Value, (value, lead): (Value, u8), bound: Bound) {
        self.attempt(&|this| {
            let sum = this.sum(value, DEPTH)?;
            this.join(Member { inst, value, lead, track: 0, distance: 0 }, sum, bound).map(|_| 0)
        });
    }

    /// Forgets the extensions that `find` has relied on, if it fails.
    fn attempt(&mut self, find: &dyn Fn(&mut Self) -> Option<i64>) -> Option<i64> {
        let (tracks, members) = (self.sums.len(), self.members.len());
        let found = find(self);
        if found.is_none() {
            self.sums.truncate(tracks);
            self.tracks.truncate(tracks);
            self.members.truncate(members);
        }
        found
    }

    fn sum(&mut self, value: Value, depth: u32) -> Option<Sum> {
        let mut sum = Sum::default();
        self.add(&mut sum, value, 1, depth).map(|()| sum)
    }

    /// Adds `value * factor` to `sum`.
    fn add(&mut self, sum: &mut Sum, value: Value, factor: i32, depth: u32) -> Option<()> {
        let f = self.this.f;
        let (term, offset, slope) = match (f.signed_constant_of(value), f[value]) {
            (Some(constant), _) => (None, constant, 0),
            _ if self.this.is_invariant(value) => {
                let (rest, constant) = f.split_constant(value);
                (Some(rest), constant, 0)
            }
            (_, Node::Param { .. }) if let Some(counter) = self.this.counter(value) => {
                (Some(value), 0, counter.step)
            }
            (_, Node::Param { index }) => {
                let operand = self.low_counter(value, index)?;
                self.extension(value, Zext, operand)?
            }
            _ if depth == 0 => return None,
            (_, Node::Unary { op: Trunc, arg }) => return self.add(sum, arg, factor, depth - 1),
            (_, Node::Unary { op: op @ (Zext | Sext), arg }) => {
                let operand = self.sum(arg, depth - 1)?;
                self.extension(value, op, operand)?
            }
            (_, Node::Binary { op, args: [a, b] }) => {
                let scale = match (op, f.signed_constant_of(b)) {
                    (Add | Sub, _) => {
                        let signed = if op == Add { factor } else { factor.checked_neg()? };
                        self.add(sum, b, signed, depth - 1).map(|()| 1)?
                    }
                    (Mul, Some(scale)) => scale.try_into().ok()?,
                    (Shl, Some(count @ 0..16)) => 1 << count,
                    _ => return None,
                };
                return self.add(sum, a, factor.checked_mul(scale)?, depth - 1);
            }
            _ => return None,
        };
        sum.offset = sum.offset.wrapping_add(offset.wrapping_mul(factor.into()));
        sum.slope = sum.slope.wrapping_add(slope.wrapping_mul(factor.into()));
        term.map_or(Some(()), |term| sum.terms.push((term, factor)).ok())
    }

    /// The low half of `param`, if that counts and the back edge extends it: a `u32` that is kept in 64 bits.
    fn low_counter(&self, param: Value, index: u32) -> Option<Sum> {
        let f = self.this.f;
        f.block_of(param).filter(|&block| block == self.this.header())?;
        let Node::Unary { op: Zext, arg } = f[f.edge_args(self.back)[index as usize]] else {
            return None;
        };
        let (low, slope) = f.split_constant(arg);
        let terms = [(param, 1)].into_iter().collect();
        (f[low] == Node::Unary { op: Trunc, arg: param }).then_some(Sum { terms, offset: 0, slope })
    }

    /// Puts `value` on a track as an extension of `operand`. Gives it as a leader, a distance and a slope.
    fn extension(
        &mut self,
        value: Value,
        op: UnaryOp,
        operand: Sum,
    ) -> Option<(Option<Value>, i64, i64)> {
        let member = Member { inst: value, value, lead: 0, track: 0, distance: 0 };
        let (track, distance) = self.join(member, operand, Bound::Extension(op))?;
        Some((Some(track.leader), distance.into(), track.slope.into()))
    }

    /// Finds or starts the track of `member`, whose value or operand is `sum`. Gives that, and its distance there.
    fn join(&mut self, member: Member, sum: Sum, bound: Bound) -> Option<(Track, i32)> {
        // Only an unsigned order holds between two ends that it holds at.
        let is_ordered = !matches!(bound, Bound::Test(cond, _) if !cond.is_unsigned());
        let steepest = if is_ordered { MAX_SLOPE - 1 } else { 0 };
        let distance_on = |index: usize| {
            let leader = &self.sums[index];
            let distance = i32::try_from(sum.offset.wrapping_sub(leader.offset)).ok()?;
            let is_alike = self.tracks[index].bound == bound && leader.terms == sum.terms;
            (is_ordered && is_alike && distance.unsigned_abs() < MAX_DISTANCE)
                .then_some((index, distance))
        };
        let (index, distance) = match (0..self.sums.len()).find_map(distance_on) {
            Some(place) => place,
            None if self.may_grow && sum.slope.unsigned_abs() <= steepest => {
                let track = Track { leader: member.value, slope: sum.slope as i32, bound };
                self.tracks.push(track).ok()?;
                self.sums.push(sum).ok()?;
                (self.sums.len() - 1, 0)
            }
            None => return None,
        };
        let [low, high] = self.found().reach(index);
        if !self.may_grow && (distance < low || distance + i32::from(member.lead) > high) {
            return None;
        }
        if !self.found().has(member.inst) {
            self.members.push(Member { track: index as u8, distance, ..member }).ok()?;
        }
        Some((self.tracks[index], distance))
    }
}
