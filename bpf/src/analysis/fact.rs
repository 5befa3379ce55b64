//! What is known of a value: the numbers that it may be, and where it may point.
//!
//! Facts form a lattice, from [`Fact::NEVER`] up, in which a join covers both of its operands. The sets
//! also count the work of the whole analysis, against its budget.

use stillpoint_mem::{Fallible, Id, Memory, Vec};

use super::range::Range;
use crate::abi::ObjectId;

/// An owner, and the offsets from it that a value with that owner may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pointee {
    pub object: ObjectId,
    pub offset: Range,
}

/// A list in [`PointsToSets`], sorted by object. It never changes while the solver runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PointsTo {
    start: u32,
    len: u32,
}

impl PointsTo {
    pub const EMPTY: PointsTo = PointsTo { start: 0, len: 0 };

    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    pub fn len(self) -> usize {
        self.len as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fact {
    /// Its bits when it has no owner.
    pub number: Range,
    pub owners: PointsTo,
    /// Whether it is a *piece*: a value that may have an owner, at any offset, and whose bits `number`
    /// covers even then. A byte that may have been loaded from a pointer is one, and so is a sum of such.
    /// Nearly all pieces are plain numbers when the program runs.
    pub is_piece: bool,
}

impl Fact {
    /// The fact of a value that is never computed.
    pub const NEVER: Fact = Fact::number(Range::EMPTY);

    pub const fn number(number: Range) -> Fact {
        Fact { number, owners: PointsTo::EMPTY, is_piece: false }
    }

    pub const fn pointer(owners: PointsTo) -> Fact {
        Fact { number: Range::EMPTY, owners, is_piece: false }
    }

    /// Its bits, with or without an owner.
    pub fn bits(&self) -> Range {
        if self.knows_bits() { self.number } else { Range::FULL }
    }

    /// Whether `number` covers its bits.
    #[inline]
    pub fn knows_bits(&self) -> bool {
        self.owners.is_empty() || self.is_piece
    }

    /// Whether its join with `other` is a piece.
    #[inline]
    pub fn joins_as_piece(&self, other: &Fact) -> bool {
        (self.is_piece || other.is_piece) && self.knows_bits() && other.knows_bits()
    }
}

/// All the sets of one analysis.
pub struct PointsToSets<'a> {
    targets: Vec<'a, Pointee>,
    /// The steps of the analysis so far. Most are looks at a target, and storing one counts more.
    pub work: usize,
    budget: usize,
    /// After this much work, a set may have only so many members.
    pub patience: usize,
    pub affordable: u8,
    /// Whether each object is exposed, once any is. The last is the one that stands for them all.
    exposed: Vec<'a, bool>,
    /// The set of that one alone, at any offset. It is empty until then.
    pub any_exposed: PointsTo,
    /// Whether the fixed point is being checked. A union is then exact, whatever has been exposed since.
    is_frozen: bool,
}

/// The largest set that stays as it is once half of the budget is spent.
const AFFORDABLE: u8 = 4;
const STORE_COST: usize = 4;
/// The most exposed objects that a union names one by one.
const NAMED_EXPOSED: usize = 4;

impl<'a> PointsToSets<'a> {
    pub fn new(budget: usize, expected: usize, memory: Memory<'a>) -> Fallible<Self> {
        Ok(PointsToSets {
            targets: Vec::with_capacity(expected, memory)?,
            work: 0,
            budget,
            patience: budget / 2,
            affordable: AFFORDABLE,
            exposed: Vec::new(memory),
            any_exposed: PointsTo::EMPTY,
            is_frozen: false,
        })
    }

    /// `any` is the last object, which from now on stands for those that are exposed.
    pub fn start_exposing(&mut self, any: ObjectId) -> Fallible {
        self.any_exposed = self.single(any, Range::FULL)?;
        self.exposed.resize(any.index() + 1, false)
    }

    pub fn note_exposed(&mut self, object: ObjectId) {
        self.exposed[object.index()] = true;
    }

    #[inline]
    pub fn can_afford(&self, set: PointsTo) -> bool {
        let (len, affordable) = (set.len(), usize::from(self.affordable));
        len <= affordable || self.work <= self.patience || self.is_worth_keeping(set)
    }

    /// Whether `set` is like the parameter of a function with several callers: not very large, and with no
    /// offset that is unknown. Such sets seldom grow, so they are kept until three quarters of the budget are spent.
    fn is_worth_keeping(&self, set: PointsTo) -> bool {
        set.len() <= 4 * usize::from(self.affordable)
            && self.work <= self.patience + self.patience / 2
            && self.get(set).iter().all(|target| target.offset != Range::FULL)
    }

    #[inline]
    pub fn is_over_budget(&self) -> bool {
        self.work > self.budget
    }

    #[inline]
    pub fn get(&self, set: PointsTo) -> &[Pointee] {
        &self.targets[set.start as usize..][..set.len()]
    }

    /// One member, by value, for loops that make other sets as they go.
    #[inline]
    pub fn at(&self, set: PointsTo, position: usize) -> Pointee {
        self.targets[set.start as usize + position]
    }

    fn since(&mut self, start: usize) -> PointsTo {
        let len = self.targets.len() - start;
        self.work += STORE_COST * len;
        if len == 0 { PointsTo::EMPTY } else { PointsTo { start: start as u32, len: len as u32 } }
    }

    pub fn single(&mut self, object: ObjectId, offset: Range) -> Fallible<PointsTo> {
        self.targets.push(Pointee { object, offset })?;
        Ok(self.since(self.targets.len() - 1))
    }

    /// Gives each target new offsets, and drops those that are left with none.
    #[inline]
    pub fn map(&mut self, set: PointsTo, offsets: impl Fn(Pointee) -> Range) -> Fallible<PointsTo> {
        if set.is_empty() {
            return Ok(set);
        }
        let (start, mut changed) = (self.targets.len(), false);
        for position in 0..set.len() {
            let old = self.at(set, position);
            let offset = offsets(old);
            changed |= offset != old.offset;
            if !offset.is_empty() {
                self.targets.push(Pointee { offset, ..old })?;
            }
        }
        self.work += set.len();
        if changed {
            return Ok(self.since(start));
        }
        self.targets.truncate(start);
        Ok(set)
    }

    /// Counts the offsets of every set from a new start, which is `start(object)` past the old one.
    pub fn rebase(&mut self, start: impl Fn(ObjectId) -> u32) {
        for target in self.targets.iter_mut() {
            if let start @ 1.. = start(target.object) {
                target.offset = target.offset.plus(-i64::from(start));
            }
        }
    }

    /// The same owners, at any offset.
    pub fn anywhere(&mut self, set: PointsTo) -> Fallible<PointsTo> {
        if self.get(set).iter().all(|target| target.offset == Range::FULL) {
            self.work += set.len();
            return Ok(set);
        }
        self.map(set, |_| Range::FULL)
    }

    #[inline]
    pub fn join(&mut self, old: PointsTo, new: PointsTo) -> Fallible<PointsTo> {
        self.join_with(old, new, |joined, _| joined)
    }

    /// The union, which is `old` itself if that covers `new`. `adjust` gets the joined and the old
    /// offsets of each owner that is in both.
    #[inline]
    pub fn join_with(
        &mut self,
        old: PointsTo,
        new: PointsTo,
        adjust: fn(Range, Range) -> Range,
    ) -> Fallible<PointsTo> {
        if new.is_empty() || old == new {
            Ok(old)
        } else if old.is_empty() {
            Ok(new)
        } else {
            self.merge(old, new, adjust)
        }
    }

    fn merge(
        &mut self,
        old: PointsTo,
        new: PointsTo,
        adjust: fn(Range, Range) -> Range,
    ) -> Fallible<PointsTo> {
        let is_frozen = cfg!(debug_assertions) && self.is_frozen;
        if is_frozen && self.covers(old, new) {
            return Ok(old);
        }
        let (start, mut i, mut j) = (self.targets.len(), 0, 0);
        loop {
            let a = (i < old.len()).then(|| self.at(old, i));
            let b = (j < new.len()).then(|| self.at(new, j));
            let (target, from_old, from_new) = match (a, b) {
                (Some(a), Some(b)) if a.object == b.object => {
                    (Pointee { offset: adjust(a.offset.join(b.offset), a.offset), ..a }, 1, 1)
                }
                (Some(a), b) if b.is_none_or(|b| a.object < b.object) => (a, 1, 0),
                (_, Some(b)) => (b, 0, 1),
                (_, None) => break,
            };
            self.targets.push(target)?;
            (i, j) = (i + from_old, j + from_new);
        }
        self.work += i + j;
        if !self.any_exposed.is_empty() && !is_frozen {
            self.absorb_exposed(start)?;
        }
        let same = [old, new].into_iter().find(|&set| self.get(set) == &self.targets[start..]);
        if same.is_some() {
            self.targets.truncate(start);
        }
        Ok(same.unwrap_or_else(|| self.since(start)))
    }

    /// Lets one target stand for the exposed ones from `start` on, if it is there already or they are many.
    fn absorb_exposed(&mut self, start: usize) -> Fallible {
        let any = self.at(self.any_exposed, 0);
        let is_exposed = |target: &Pointee| self.exposed[target.object.index()];
        let count = self.targets[start..].iter().filter(|it| is_exposed(it)).count();
        let has_any = self.targets.last().is_some_and(|last| last.object == any.object);
        if count <= if has_any { 1 } else { NAMED_EXPOSED } {
            return Ok(());
        }
        let mut end = start;
        for position in start..self.targets.len() {
            self.targets[end] = self.targets[position];
            end += usize::from(!is_exposed(&self.targets[end]));
        }
        self.targets.truncate(end);
        self.targets.push(any)
    }

    /// Whether `set` stands for every pointer that `other` does.
    pub fn covers(&self, set: PointsTo, other: PointsTo) -> bool {
        let (set, any) = (self.get(set), self.get(self.any_exposed).first());
        let has_any = any.is_some_and(|any| set.last() == Some(any));
        self.get(other).iter().all(|target| {
            let found = set.binary_search_by_key(&target.object, |it| it.object);
            found.is_ok_and(|at| set[at].offset.join(target.offset) == set[at].offset)
                || has_any && self.exposed[target.object.index()]
        })
    }

    #[inline]
    pub fn are_equal(&self, a: &Fact, b: &Fact) -> bool {
        (a.number, a.is_piece) == (b.number, b.is_piece)
            && a.owners.len == b.owners.len
            && (a.owners == b.owners || self.get(a.owners) == self.get(b.owners))
    }

    #[inline]
    pub fn join_facts(&mut self, old: Fact, new: Fact) -> Fallible<Fact> {
        let (number, is_piece) = (old.number.join(new.number), old.joins_as_piece(&new));
        Ok(Fact { number, owners: self.join(old.owners, new.owners)?, is_piece })
    }
}

/// For the check of the [fixed point](super::fixed_point).
#[cfg(debug_assertions)]
impl PointsToSets<'_> {
    /// Gives the mark for [`Self::forget_since`].
    pub fn freeze(&mut self) -> (usize, usize) {
        self.is_frozen = true;
        (self.targets.len(), self.work)
    }

    /// Drops the sets that were made after the mark, and the work that they took.
    pub fn forget_since(&mut self, (targets, work): (usize, usize)) {
        self.targets.truncate(targets);
        self.work = work;
    }

    pub fn thaw(&mut self) {
        self.is_frozen = false;
    }
}
