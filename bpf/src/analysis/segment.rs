//! Cells: the units in which the analysis tells the words of an object apart.
//!
//! A segment is a run of words with at most 64 cells, so that a set of them is one `u64`. Its first
//! `head` words have a cell each, and the others share `period` cells in turn.

use super::range::{Range, gcd};
use crate::abi::SegmentLayout;

pub const CELLS: u32 = u64::BITS;

#[derive(Clone, Copy, Debug, Default)]
pub struct Segment {
    /// Its first word, counted from the start of the object.
    pub start: u32,
    pub words: u32,
    pub head: u8,
    /// Zero if every word is in the head.
    pub period: u8,
    /// Where the owners of its cells start in the solver's table, once there are any.
    pub contents: Option<u32>,
    /// The cells that are accessed at all.
    pub accessed: u64,
    /// The cells that may hold a number other than zero.
    pub nonzero: u64,
    /// The cells of a section that do from the start.
    pub preset: u64,
    /// The cells that may have an owner.
    pub pointers: u64,
    /// The cells whose bits may change apart from their owner, so that the offset is unknown.
    pub partial: u64,
    /// The cells that must hold their bits, and so cannot be references.
    pub needs_bits: u64,
    /// The cells of a frame that may be given an owner by another activation.
    pub nonlocal: u64,
    /// The cells that may hold a byte above `max_byte`. Bytes often index tables.
    pub any_byte: u64,
    pub max_byte: u8,
    /// How often `max_byte` has grown.
    raises: u8,
}

impl Segment {
    /// A cell for each word if there are few, and else `period` cells, or a long head if that is 0.
    pub fn new(start: u32, words: u32, period: u32) -> Segment {
        let (head, period) = match period {
            _ if words <= CELLS => (words, 0),
            1..=CELLS => (0, period),
            _ => (CELLS - 1, 1),
        };
        Segment { start, words, head: head as u8, period: period as u8, ..Segment::default() }
    }

    pub fn cells(&self) -> u32 {
        u32::from(self.head + self.period)
    }

    pub fn all(&self) -> u64 {
        u64::MAX.checked_shr(CELLS - self.cells()).unwrap_or(0)
    }

    /// Drops fewer than all the words from the start of a segment that has a cell for each.
    pub fn drop_first(&mut self, words: u32) {
        let Segment {
            accessed, nonzero, pointers, partial, needs_bits, nonlocal, any_byte, ..
        } = self;
        for cells in [accessed, nonzero, pointers, partial, needs_bits, nonlocal, any_byte] {
            *cells >>= words;
        }
        self.contents = self.contents.map(|first| first + words);
        (self.words, self.head) = (self.words - words, self.head - words as u8);
    }

    /// The cells that hold a reference in place.
    pub fn references(&self) -> u64 {
        self.pointers & !self.needs_bits
    }

    /// The cells whose owner is kept in the object's second array.
    pub fn pairs(&self) -> u64 {
        self.pointers & self.needs_bits
    }

    /// Records that `cells` may hold bytes up to `byte`.
    pub fn allow_bytes(&mut self, cells: u64, byte: u8) {
        const RAISES: u8 = 4;
        if byte == u8::MAX || (byte > self.max_byte && self.raises == RAISES) {
            self.any_byte |= cells;
        } else if byte > self.max_byte && cells & !self.any_byte != 0 {
            (self.max_byte, self.raises) = (byte, self.raises + 1);
        }
    }

    /// What a load of one byte from `cells` can give.
    pub fn bytes(&self, cells: u64) -> Range {
        Range::new(0, if self.any_byte & cells == 0 { self.max_byte } else { u8::MAX }.into())
    }

    pub fn layout(&self) -> SegmentLayout {
        let &Segment { start, words, head, period, .. } = self;
        let (references, pairs) = (self.references(), self.pairs());
        SegmentLayout { start, words, head, period, references, pairs }
    }

    /// The cell of a word, which is counted from the start of the segment.
    #[inline]
    pub fn cell(&self, word: u32) -> u32 {
        self.layout().cell(word)
    }

    /// The cells with a byte of an access of `width` bytes, at one of the object's offsets `at`.
    #[inline]
    pub fn reach(&self, at: Range, width: u32) -> u64 {
        // Most accesses are of a field, or of a dense run of bytes, in the head of an object's first segment.
        let (first, last) = (at.lo, at.hi.saturating_add(i64::from(width) - 1));
        let is_in_head = self.start == 0 && first >= 0 && last < 8 * i64::from(self.head);
        if is_in_head && !at.is_empty() && at.stride <= 8 {
            return span(first as u32 / 8, last as u32 / 8);
        }
        self.reach_anywhere(at, width)
    }

    fn reach_anywhere(&self, at: Range, width: u32) -> u64 {
        let (first, last) = (8 * i64::from(self.start), 8 * i64::from(self.words) - 1);
        let width = i64::from(width);
        let at = at.clamp(first - (width - 1), first + last);
        if at.is_empty() {
            return 0;
        }
        let word = |byte: i64| ((byte - first).clamp(0, last) / 8) as u32;
        if at.stride <= 8 {
            return self.run(word(at.lo), word(at.hi + width - 1));
        }
        // Past the head, the cells come round again after one cycle of steps.
        let lap = 8 * u64::from(self.period);
        let (mut cycle, mut cells) = (lap / gcd(at.stride, lap) + 1, 0);
        for byte in (at.lo..=at.hi).step_by(at.stride as usize) {
            cells |= self.run(word(byte), word(byte + width - 1));
            cycle -= u64::from(word(byte) >= u32::from(self.head));
            if cycle == 0 {
                break;
            }
        }
        cells
    }

    fn run(&self, first: u32, last: u32) -> u64 {
        let head = u32::from(self.head);
        if last < head {
            return span(first, last);
        }
        let (in_head, first) =
            (if first < head { span(first, head - 1) } else { 0 }, first.max(head));
        let period = u32::from(self.period);
        if last - first >= period - 1 {
            return in_head | span(head, head + period - 1);
        }
        match [first, last].map(|word| self.cell(word)) {
            [first, last] if first <= last => in_head | span(first, last),
            [first, last] => in_head | span(first, head + period - 1) | span(head, last),
        }
    }
}

/// The cells from `first` to `last`, which is not less.
#[inline]
fn span(first: u32, last: u32) -> u64 {
    u64::MAX << first & u64::MAX >> (CELLS - 1 - last)
}

#[cfg(test)]
#[test]
fn an_access_reaches_the_cells_of_its_bytes() {
    for (start, words, period) in
        [(0, 5, 0), (0, 64, 0), (3, 9, 0), (0, 70, 0), (0, 70, 3), (2, 130, 64)]
    {
        let segment = Segment::new(start, words, period);
        let own = 8 * i64::from(start)..8 * i64::from(start + words);
        let shapes = [(0, 1), (1, 30), (4, 9), (8, 2), (8, 40), (8, 70), (16, 3), (24, 50)];
        for (lo, (stride, count)) in
            (-9..own.end + 9).step_by(5).flat_map(|lo| shapes.map(|it| (lo, it)))
        {
            let at = Range::stepping(lo, lo + stride * (count - 1), stride as u64);
            for width in [1, 4, 8] {
                let bytes = (0..count).flat_map(|it| lo + stride * it..lo + stride * it + width);
                let cell = |byte: i64| 1 << segment.cell((byte - own.start) as u32 / 8);
                let cells = bytes.filter(|it| own.contains(it)).fold(0, |all, it| all | cell(it));
                assert_eq!(segment.reach(at, width as u32), cells, "{at:?} {width} of {segment:?}");
            }
        }
    }
}
