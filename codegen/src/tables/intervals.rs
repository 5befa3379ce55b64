//! The roots of frames that have too many to list in each map.
//!
//! Listing `r` roots at each of `s` safepoints takes `r * s` time and bytes. So the different sets of
//! roots are numbered, as *moments*, and each root is stored once, with the interval of moments in
//! which it is one. A map then holds only its moment.
//!
//! ```text
//! moment 0   roots: [rbp-8]                 [rbp-8]   in 0..2
//! moment 1   roots: [rbp-8] [rbp-16]   =>   [rbp-16]  in 1..3
//! moment 2   roots:         [rbp-16]
//! ```
//!
//! To find the roots of a moment, the moments are cut into *windows*, as in Chazelle's filtering
//! search. A window lists the intervals that overlap it by their starts, and it ends as soon as more
//! of them are over than not. So a reader passes at most two intervals for each root that it finds,
//! and the copies that a window takes from the last are paid for by those that have ended.

use core::iter;

use stillpoint_mem::{Fallible, Memory, Vec};

use super::RootRange;
use super::map::read_range;
use super::packing::{Column, Packer, Unpacker};

/// The most slots, and the most ranges, that a map lists itself.
pub(crate) const LISTED_ROOTS: usize = 64;

/// The end of an interval that has none yet.
const OPEN: u32 = u32::MAX;

/// `root` is a root from the moment `start` up to, but not at, `end`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RootInterval<T> {
    pub root: T,
    pub start: u32,
    pub end: u32,
}

impl<T> RootInterval<T> {
    /// The same moments, for another root.
    pub fn of<U>(&self, root: U) -> RootInterval<U> {
        RootInterval { root, start: self.start, end: self.end }
    }
}

/// Follows a set of roots as it changes, and numbers its states on request.
pub(crate) struct Timeline<'a, T> {
    /// By their starts.
    intervals: Vec<'a, RootInterval<T>>,
    moments: u32,
    /// Whether the last moment still describes the set.
    is_current: bool,
}

impl<'a, T: Copy> Timeline<'a, T> {
    pub fn new(memory: Memory<'a>) -> Self {
        Timeline { intervals: Vec::new(memory), moments: 0, is_current: false }
    }

    pub fn intervals(&self) -> &[RootInterval<T>] {
        &self.intervals
    }

    pub fn moments(&self) -> u32 {
        self.moments
    }

    /// Adds `root` to the set, and gives the index of its interval.
    pub fn open(&mut self, root: T) -> Fallible<u32> {
        self.is_current = false;
        let index = self.intervals.len() as u32;
        self.intervals.push(RootInterval { root, start: self.moments, end: OPEN }).map(|()| index)
    }

    /// Takes the root of the interval at `index` out of the set, if it is still there.
    pub fn close(&mut self, index: u32) {
        self.is_current = false;
        let end = &mut self.intervals[index as usize].end;
        *end = self.moments.min(*end);
    }

    /// The moment that describes the set as it is.
    pub fn now(&mut self) -> u32 {
        self.moments += u32::from(!core::mem::replace(&mut self.is_current, true));
        self.moments - 1
    }

    /// Adds the `intervals` of another timeline, which has so many `moments`. Gives what its first
    /// moment is here. The roots that are in this set stay there throughout.
    pub fn append(
        &mut self,
        intervals: impl Iterator<Item = RootInterval<T>>,
        moments: u32,
    ) -> Fallible<u32> {
        let first = self.moments;
        self.intervals.extend(intervals.map(|RootInterval { root, start, end }| RootInterval {
            root,
            start: first + start,
            end: first + end.min(moments),
        }))?;
        (self.moments, self.is_current) = (first + moments, false);
        Ok(first)
    }
}

/// Appends the windows of `timeline`, whose intervals are all closed. A range of no words stands for a
/// plain root.
#[inline(never)]
pub(super) fn write_windows(timeline: &Timeline<'_, RootRange>, out: &mut Packer<'_>) -> Fallible {
    let memory = *timeline.intervals.allocator();
    let mut upcoming = timeline.intervals.iter().filter(|it| it.start < it.end).peekable();
    let mut ending = Vec::filled(timeline.moments as usize + 1, 0u32, memory)?;
    upcoming.clone().for_each(|interval| ending[interval.end as usize] += 1);

    let (mut window, mut first, mut over) = (Vec::new(memory), 0, 0);
    let (mut rows, mut lists) = (Vec::new(memory), Packer::new(memory));
    for moment in 0..=timeline.moments {
        over += ending[moment as usize] as usize;
        if 2 * over > window.len() || moment == timeline.moments {
            write_window(&window, first, &mut lists)?;
            rows.push((first, lists.0.len()))?;
            window.retain(|interval| interval.end > moment);
            (first, over) = (moment, 0);
        }
        window.extend(iter::from_fn(|| upcoming.next_if(|next| next.start == moment).copied()))?;
    }
    out.column(rows.len(), &|row| rows[row].0.into())?;
    out.column(rows.len(), &|row| rows[row].1 as u64)?;
    out.section(&lists.0)
}

fn write_window(window: &[RootInterval<RootRange>], first: u32, out: &mut Packer<'_>) -> Fallible {
    let (mut last_start, mut last_offset) = (first, 0);
    for &RootInterval { root, start, end } in window {
        let start = start.max(first);
        out.unsigned((start - last_start).into())?;
        out.unsigned((end - start).into())?;
        out.signed(root.offset.wrapping_sub(last_offset).into())?;
        out.unsigned(root.words.into())?;
        (last_start, last_offset) = (start, root.offset);
    }
    Ok(())
}

/// The windows of a table.
pub(super) struct Windows<'t> {
    firsts: Column<'t>,
    /// Where the list of each ends in `lists`.
    ends: Column<'t>,
    lists: &'t [u8],
}

impl<'t> Windows<'t> {
    pub fn read(cursor: &mut Unpacker<'t>) -> Option<Self> {
        let (firsts, ends) = (cursor.column()?, cursor.column()?);
        Some(Windows { firsts, ends, lists: cursor.section()?.0 })
    }

    pub fn at(&self, moment: u32) -> Option<Moment<'t>> {
        let row = self.firsts.last_up_to(moment.into())?;
        let age = moment.checked_sub(self.firsts.get(row) as u32)?;
        Some(Moment { window: self.list(row)?, age })
    }

    fn list(&self, row: usize) -> Option<Unpacker<'t>> {
        let start = row.checked_sub(1).map_or(0, |before| self.ends.get(before));
        self.lists.get(start as usize..self.ends.get(row) as usize).map(Unpacker)
    }

    pub fn are_well_formed(&self) -> bool {
        let read_aligned =
            |cursor: &mut Unpacker<'_>| read_step(cursor).filter(|it| it.2.offset % 8 == 0);
        self.firsts.len() == self.ends.len()
            && self.firsts.ascends_strictly()
            && (0..self.ends.len())
                .all(|row| self.list(row).is_some_and(|list| list.holds_only(read_aligned)))
    }
}

/// An interval's start, length and root. The start and the offset count from those of the one before.
fn read_step(cursor: &mut Unpacker<'_>) -> Option<(u32, u32, RootRange)> {
    Some((cursor.u32()?, cursor.u32()?, read_range(cursor)?))
}

/// One moment of a window. The default has no roots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Moment<'t> {
    /// The intervals that are yet to be read.
    window: Unpacker<'t>,
    /// How long after the start of the last one read the moment is.
    age: u32,
}

impl<'t> Moment<'t> {
    /// Its ranges, or else its plain roots.
    #[inline]
    pub fn roots(mut self, ranges: bool) -> impl Iterator<Item = RootRange> + Clone + use<'t> {
        let mut offset = 0;
        iter::from_fn(move || (!self.window.is_empty()).then(|| self.next(&mut offset, ranges))?)
    }

    #[inline(never)]
    fn next(&mut self, offset: &mut i32, ranges: bool) -> Option<RootRange> {
        while let Some((start, length, root)) = read_step(&mut self.window)
            && start <= self.age
        {
            self.age -= start;
            *offset = offset.wrapping_add(root.offset);
            if self.age < length && (root.words != 0) == ranges {
                return Some(RootRange { offset: *offset, ..root });
            }
        }
        self.window = Unpacker::default();
        None
    }
}
