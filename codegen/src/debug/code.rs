//! What a tier reports about the code that it emits, and the index that is made from it.

use stillpoint_mem::{Arena, Fallible, Groups, Memory, Table, Vec};

use crate::ir::{Block, Function, Value};
use crate::tables::Location;
use crate::x64::{Assembler, Position};

/// The reports on one function.
pub(crate) struct Trail<'a> {
    /// Where the code made from each instruction starts, in the order of the code.
    pub origins: Vec<'a, (Position, Value)>,
    /// The end of the last of that code.
    pub end: Position,
    /// Where values are. Those of one value ascend, and do not overlap.
    pub stays: Vec<'a, (Value, Location, [Position; 2])>,
}

impl<'a> Trail<'a> {
    pub fn new(memory: Memory<'a>) -> Self {
        Trail { origins: Vec::new(memory), end: Position::default(), stays: Vec::new(memory) }
    }
}

/// Offsets in the code, from the first up to the second.
pub(super) type Extent = [u32; 2];

/// A [`Trail`], laid out and indexed.
pub(super) struct CodeIndex<'s> {
    /// The position of each instruction in its block.
    pub ordinals: Table<'s, Value, u32>,
    /// For each block, the offsets at which its code first comes from a later instruction, with that
    /// instruction's ordinal.
    progress: Groups<'s, Block, [u32; 2]>,
    /// The unbroken pieces of each block's code.
    pieces: Groups<'s, Block, Extent>,
    stays: Groups<'s, Value, (Location, Extent)>,
}

impl<'s> CodeIndex<'s> {
    pub fn new(
        f: &Function,
        trail: &Trail,
        asm: &Assembler,
        arena: &'s Arena<'s>,
    ) -> Fallible<Self> {
        let mut ordinals = arena.table(f.value_count(), 0)?;
        for block in f.blocks.ids() {
            f.insts(block).zip(1..).for_each(|(inst, ordinal)| ordinals[inst] = ordinal);
        }
        let steps = steps(f, trail, &ordinals, arena)?;
        let mut reached: Table<Block, u32> = arena.table(f.blocks.len(), 0)?;
        let (mut progress, mut pieces) = (arena.vec(), arena.vec::<(Block, Extent)>());
        for (i, &(position, inst)) in trail.origins.iter().enumerate() {
            let Some(block) = f.block_of(inst) else { continue };
            let next = trail.origins.get(i + 1).map_or(trail.end, |next| next.0);
            let (start, end) = (asm.offset(position), asm.offset(next));
            if steps[i] > reached[block] {
                reached[block] = steps[i];
                progress.push((block, [start, steps[i]]))?;
            }
            match pieces.last_mut() {
                Some((last, extent)) if (*last, extent[1]) == (block, start) => extent[1] = end,
                _ => pieces.push((block, [start, end]))?,
            }
        }
        let stays = trail.stays.iter();
        let stays =
            stays.map(|&(value, at, extent)| (value, (at, extent.map(|it| asm.offset(it)))));
        Ok(CodeIndex {
            ordinals,
            progress: Groups::from_pairs(f.blocks.len(), &progress, arena)?,
            pieces: Groups::from_pairs(f.blocks.len(), &pieces, arena)?,
            stays: Groups::new(f.value_count(), stays, arena)?,
        })
    }

    /// The code of `block` from where it reaches the first of `ordinals` to where it reaches the
    /// second.
    pub fn extents(&self, block: Block, ordinals: [u32; 2]) -> impl Iterator<Item = Extent> {
        let progress = &self.progress[block];
        let bounds = ordinals.map(|ordinal| {
            let step = progress.get(progress.partition_point(|step| step[1] < ordinal));
            if ordinal == 0 { 0 } else { step.map_or(u32::MAX, |step| step[0]) }
        });
        let pieces = &self.pieces[block];
        let pieces = pieces[pieces.partition_point(|piece| piece[1] <= bounds[0])..].iter();
        pieces
            .take_while(move |piece| piece[0] < bounds[1])
            .filter_map(move |&it| overlap(it, bounds))
    }

    /// Where `value` is within `extent`.
    pub fn stays(&self, value: Value, extent: Extent) -> impl Iterator<Item = (Location, Extent)> {
        let stays = &self.stays[value];
        let stays = stays[stays.partition_point(|stay| stay.1[1] <= extent[0])..].iter();
        let stays = stays.take_while(move |stay| stay.1[0] < extent[1]);
        stays.filter_map(move |&(location, stay)| Some((location, overlap(stay, extent)?)))
    }
}

/// How far into its block each origin takes the source. An instruction that was scheduled above a
/// call counts only as far as the call, since a debugger can stop in that.
fn steps<'s>(
    f: &Function<'_>,
    trail: &Trail<'_>,
    ordinals: &Table<'_, Value, u32>,
    arena: &'s Arena<'s>,
) -> Fallible<&'s [u32]> {
    let steps = arena.slice(trail.origins.len(), 0)?;
    let mut next_call: Table<Block, u32> = arena.table(f.blocks.len(), u32::MAX)?;
    for (step, &(_, inst)) in steps.iter_mut().zip(&trail.origins).rev() {
        let Some(block) = f.block_of(inst) else { continue };
        *step = ordinals[inst].min(next_call[block]);
        if f[inst].call_site().is_some() || f.is_safepoint(inst) {
            next_call[block] = *step;
        }
    }
    Ok(steps)
}

fn overlap(a: Extent, b: Extent) -> Option<Extent> {
    Some([a[0].max(b[0]), a[1].min(b[1])]).filter(|[start, end]| start < end)
}
