//! Labels, and the pieces of code whose size is known only at the end of a function.
//!
//! A branch, padding or a splice is a *gap*: it takes no room in the buffer until [`lay_out`] opens
//! it. A [`CodePos`] counts the gaps before it, so its final offset is one addition and nothing
//! that was recorded has to be moved.
//!
//! Branches are relaxed downward. All start long, and each round shortens those that then reach.
//! Distances only ever shrink, so stopping after any round is correct, and the time is linear.
//!
//! [`lay_out`]: Encoder::lay_out

use stillpoint_mem::{Fallible, Id, OutOfMemory, define_id, in_range};

use super::{Cond, Encoder};

/// Later rounds shorten almost nothing.
const ROUNDS: usize = 3;
const SHORT_BRANCH: u32 = 2;
const LOOP_ALIGNMENT: u32 = 16;
/// The aligned bytes that a processor decodes and caches together.
const WINDOW: u32 = 32;

/// The recommended no-op of each length from 1 to 8, first byte lowest.
const NOPS: [u64; 8] =
    [0x90, 0x9066, 0x1f0f, 0x40_1f0f, 0x44_1f0f, 0x441f_0f66, 0x80_1f0f, 0x84_1f0f];

define_id! {
    /// The target of a branch within one function.
    pub struct Label = "L"
}

/// A point in a function's code, which keeps its meaning when gaps are opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct CodePos {
    at: u32,
    gaps_before: u32,
}

impl CodePos {
    #[inline]
    fn offset(self, gaps: &[Gap]) -> u32 {
        self.at + in_range(gaps.get(self.gaps_before as usize)).shift
    }
}

/// Code that is placed before it can be written, because it depends on the finished frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameCode {
    /// The prologue, up to the branch of its stack check.
    BeforeCheck,
    /// The rest of the prologue.
    AfterCheck,
    /// The epilogue, but for the return itself.
    Epilogue,
}

#[derive(Clone, Copy)]
enum Filling {
    Branch(Option<Cond>, Label),
    /// Padding to a multiple of [`LOOP_ALIGNMENT`].
    Padding,
    /// Padding that keeps the code up to the end of the next gap within one [`WINDOW`].
    Window,
    FrameCode(FrameCode),
    Nothing,
}

#[derive(Clone, Copy)]
pub(super) struct Gap {
    at: u32,
    /// The total size of the gaps before this one.
    shift: u32,
    size: u32,
    filling: Filling,
}

/// The four bytes before `end` are to hold the distance from `origin` to `target`.
#[derive(Clone, Copy)]
pub(super) struct Distance {
    end: CodePos,
    origin: CodePos,
    target: Label,
}

impl Encoder<'_> {
    /// The end of the code so far.
    #[inline]
    pub fn position(&self) -> CodePos {
        CodePos { at: self.len, gaps_before: self.gaps.len() as u32 }
    }

    /// A label that is not bound yet.
    pub fn new_label(&mut self) -> Label {
        self.new_labels(1)
    }

    /// The first of `count` labels with consecutive indices.
    pub fn new_labels(&mut self, count: usize) -> Label {
        let first = self.labels.len();
        self.failed |= self.labels.resize(first + count, CodePos::default()).is_err();
        Label::new(first)
    }

    /// Binds `label` to the end of the code so far.
    #[inline]
    pub fn bind(&mut self, label: Label) {
        let position = self.position();
        self.last_bound = self.len;
        // A label is missing only if there was no memory for it.
        if let Some(entry) = self.labels.get_mut(label.index()) {
            *entry = position;
        }
    }

    /// Whether a label was bound since the last instruction that is no branch.
    pub fn is_at_label(&self) -> bool {
        self.last_bound == self.len
    }

    #[inline]
    fn gap(&mut self, size: u32, filling: Filling) {
        let gap = Gap { at: self.len, shift: 0, size, filling };
        self.failed |= self.gaps.push(gap).is_err();
    }

    /// `jmp target`, or nothing if the target is bound right after it.
    pub fn jump(&mut self, target: Label) {
        self.gap(5, Filling::Branch(None, target));
    }

    /// `jcc target`.
    pub fn branch(&mut self, cond: Cond, target: Label) {
        self.gap(6, Filling::Branch(Some(cond), target));
    }

    /// Pads with no-ops if the code from here to the end of the next branch would cross or end on a
    /// boundary of [`WINDOW`].
    pub fn keep_in_window(&mut self) {
        self.gap(13, Filling::Window);
    }

    /// Aligns the head of a loop.
    pub fn align_loop(&mut self) {
        self.gap(LOOP_ALIGNMENT - 1, Filling::Padding);
    }

    /// Makes the last four bytes the distance from `origin` to `target`.
    pub fn patch_distance(&mut self, origin: CodePos, target: Label) {
        let distance = Distance { end: self.position(), origin, target };
        self.failed |= self.distances.push(distance).is_err();
    }

    /// A jump table's entry: the 32-bit distance from `table` to `target`.
    pub fn table_entry(&mut self, table: CodePos, target: Label) {
        self.put(0, 4);
        self.patch_distance(table, target);
    }

    /// A short `jcc`, or `jmp`, back to `target`, with no gap between. It may be in a splice.
    pub fn loop_back(&mut self, cond: Option<Cond>, target: CodePos) {
        let distance = target.at.wrapping_sub(self.len + SHORT_BRANCH);
        self.put(branch_bytes(cond, SHORT_BRANCH, distance), SHORT_BRANCH as usize);
    }

    /// Places `splice` here.
    pub fn splice(&mut self, splice: FrameCode) {
        self.gap(0, Filling::FrameCode(splice));
    }

    /// Takes the code since `start`, which has no gap, out of the buffer to fill each `splice`.
    pub fn define_splice(&mut self, splice: FrameCode, start: CodePos) {
        let first = self.splice_bytes.len() as u32;
        let code = self.bytes.get(start.at as usize..self.len as usize).unwrap_or_default();
        self.failed |= self.splice_bytes.extend_from_slice(code).is_err();
        self.splices[splice as usize] = (first, code.len() as u32);
        self.len = start.at;
    }

    /// Removes the branch that was emitted at `position`.
    pub fn cancel_branch(&mut self, position: CodePos) {
        if let Some(gap) = self.gaps.get_mut(position.gaps_before as usize) {
            (gap.size, gap.filling) = (0, Filling::Nothing);
        }
    }

    /// Makes the branch that was emitted at `position` a `jcc target`.
    pub fn change_branch(&mut self, position: CodePos, cond: Cond, target: Label) {
        if let Some(gap) = self.gaps.get_mut(position.gaps_before as usize) {
            gap.filling = Filling::Branch(Some(cond), target);
        }
    }

    /// Whether no gap was placed since `position`, so that code there runs on to here.
    pub fn is_straight_since(&self, position: CodePos) -> bool {
        self.gaps.len() == position.gaps_before as usize
    }

    /// The offset of `position` in the buffer, once the function is laid out.
    #[inline]
    pub fn offset(&self, position: CodePos) -> u32 {
        position.offset(&self.gaps)
    }

    /// The offset of `label` in the buffer, once the function is laid out.
    #[inline]
    pub fn label_offset(&self, label: Label) -> u32 {
        self.offset(self.labels[label.index()])
    }

    /// Ends a function: chooses the size of every gap, and fills it.
    pub fn lay_out(&mut self) -> Fallible {
        // Every position needs a gap after it, to hold its shift.
        self.gap(0, Filling::Nothing);
        self.status()?;
        self.start_long();
        for _ in 0..ROUNDS {
            if !self.shorten_branches() {
                break;
            }
        }
        let growth = self.settle_padding();
        if !self.make_room(growth as usize) {
            return Err(OutOfMemory);
        }
        self.open_gaps();
        self.len += growth;
        for i in 0..self.distances.len() {
            let Distance { end, origin, target } = self.distances[i];
            let distance = self.label_offset(target).wrapping_sub(self.offset(origin));
            let end = self.offset(end) as usize;
            self.bytes[end - 4..end].copy_from_slice(&distance.to_le_bytes());
        }
        Ok(())
    }

    fn start_long(&mut self) {
        let mut shift = 0u32;
        for (i, gap) in self.gaps.iter_mut().enumerate() {
            let next = CodePos { at: gap.at, gaps_before: i as u32 + 1 };
            match gap.filling {
                Filling::FrameCode(splice) => gap.size = self.splices[splice as usize].1,
                Filling::Branch(_, target) if self.labels[target.index()] == next => {
                    (gap.size, gap.filling) = (0, Filling::Nothing);
                }
                _ => {}
            }
            gap.shift = shift;
            shift += gap.size;
        }
    }

    /// One round of relaxation. Says whether it shortened anything.
    fn shorten_branches(&mut self) -> bool {
        let (gaps, labels) = (&mut self.gaps[..], &self.labels[..]);
        // Gaps ahead still have the last round's shifts, and gaps behind this round's.
        let mut saved = 0;
        for i in 0..gaps.len() {
            let Gap { at, shift, size, filling } = gaps[i];
            gaps[i].shift = shift - saved;
            if size > SHORT_BRANCH
                && let Filling::Branch(_, target) = filling
            {
                let target = labels[target.index()];
                let reaches = if target.gaps_before as usize > i {
                    target.offset(gaps) - (at + shift + size) <= 127
                } else {
                    at + shift - saved + SHORT_BRANCH - target.offset(gaps) <= 128
                };
                if reaches {
                    gaps[i].size = SHORT_BRANCH;
                    saved += size - SHORT_BRANCH;
                }
            }
        }
        saved != 0
    }

    /// Cuts padding down from its bound to what it takes, and returns the size of all gaps.
    fn settle_padding(&mut self) -> u32 {
        let (gaps, mut shift) = (&mut self.gaps[..], 0);
        for i in 0..gaps.len() {
            let Gap { at, size, filling, .. } = gaps[i];
            if let Filling::Padding | Filling::Window = filling {
                let to_next = |boundary: u32| (at + shift).wrapping_neg() % boundary;
                let covered = gaps[i + 1].at + gaps[i + 1].size - at;
                let padding = match filling {
                    Filling::Padding => to_next(LOOP_ALIGNMENT),
                    _ if to_next(WINDOW) <= covered => to_next(WINDOW),
                    _ => 0,
                };
                gaps[i].size = if padding <= size { padding } else { 0 };
            }
            gaps[i].shift = shift;
            shift += gaps[i].size;
        }
        shift
    }

    /// Moves the code apart, from its end backward so that no second buffer is needed.
    fn open_gaps(&mut self) {
        let (bytes, gaps, mut end) = (&mut self.bytes[..], &self.gaps[..], self.len as usize);
        for &Gap { at, shift, size, filling } in gaps.iter().rev().filter(|gap| gap.size != 0) {
            let next = at + shift + size;
            bytes.copy_within(at as usize..end, next as usize);
            end = at as usize;
            let room = &mut bytes[(at + shift) as usize..next as usize];
            match filling {
                Filling::Branch(cond, target) => {
                    let distance = self.labels[target.index()].offset(gaps).wrapping_sub(next);
                    let bytes = branch_bytes(cond, size, distance).to_le_bytes();
                    match room.len() {
                        2 => room.copy_from_slice(&bytes[..2]),
                        5 => room.copy_from_slice(&bytes[..5]),
                        _ => room.copy_from_slice(&bytes[..6]),
                    }
                }
                Filling::FrameCode(splice) => {
                    let code = &self.splice_bytes[self.splices[splice as usize].0 as usize..];
                    room.copy_from_slice(&code[..room.len()]);
                }
                _ => room.chunks_mut(NOPS.len()).for_each(|nop| {
                    nop.copy_from_slice(&NOPS[nop.len() - 1].to_le_bytes()[..nop.len()]);
                }),
            }
        }
    }
}

fn branch_bytes(cond: Option<Cond>, size: u32, distance: u32) -> u64 {
    let distance = u64::from(distance);
    match (cond, size) {
        (None, SHORT_BRANCH) => 0xeb | distance << 8,
        (None, _) => 0xe9 | distance << 8,
        (Some(cond), SHORT_BRANCH) => 0x70 | cond as u64 | distance << 8,
        (Some(cond), _) => 0x800f | (cond as u64) << 8 | distance << 16,
    }
}
