//! An index of a function's emitted code: which bytes each block and each value has.

use stillpoint_mem::{Arena, Fallible, Groups, Table};

use super::EmittedFunction;
use crate::ir::{Block, Function, Value};
use crate::tables::Location;

/// Offsets in the code, from the first up to the second.
pub(super) type Extent = [u32; 2];

/// What a tier has reported, by block and by value.
pub(super) struct CodeIndex<'s> {
    /// The position of each instruction in its block.
    pub ordinals: Table<'s, Value, u32>,
    /// For each block, the offsets at which its code first comes from a later instruction, with that
    /// instruction's ordinal.
    progress: Groups<'s, Block, [u32; 2]>,
    /// The unbroken pieces of each block's code.
    pieces: Groups<'s, Block, Extent>,
    locations: Groups<'s, Value, (Location, Extent)>,
}

impl<'s> CodeIndex<'s> {
    pub fn new(emitted: &EmittedFunction<'_>, arena: &'s Arena<'s>) -> Fallible<Self> {
        let EmittedFunction { f, origins, locations, .. } = *emitted;
        let mut ordinals = arena.table(f.value_count(), 0)?;
        for block in f.blocks.ids() {
            f.insts(block).zip(1..).for_each(|(inst, ordinal)| ordinals[inst] = ordinal);
        }
        let steps = steps(f, origins, &ordinals, arena)?;
        let mut reached: Table<Block, u32> = arena.table(f.blocks.len(), 0)?;
        let (mut progress, mut pieces) = (arena.vec(), arena.vec::<(Block, Extent)>());
        for (i, &[(start, inst), (end, _)]) in origins.array_windows().enumerate() {
            let Some(block) = f.block_of(inst) else { continue };

            if steps[i] > reached[block] {
                reached[block] = steps[i];
                progress.push((block, [start, steps[i]]))?;
            }
            match pieces.last_mut() {
                Some((last, extent)) if (*last, extent[1]) == (block, start) => extent[1] = end,
                _ => pieces.push((block, [start, end]))?,
            }
        }
        Ok(CodeIndex {
            ordinals,
            progress: Groups::from_pairs(f.blocks.len(), &progress, arena)?,
            pieces: Groups::from_pairs(f.blocks.len(), &pieces, arena)?,
            locations: Groups::from_pairs(f.value_count(), locations, arena)?,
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
    pub fn locations(
        &self,
        value: Value,
        extent: Extent,
    ) -> impl Iterator<Item = (Location, Extent)> {
        let locations = &self.locations[value];
        let locations =
            locations[locations.partition_point(|range| range.1[1] <= extent[0])..].iter();
        let locations = locations.take_while(move |range| range.1[0] < extent[1]);
        locations.filter_map(move |&(location, range)| Some((location, overlap(range, extent)?)))
    }
}

/// How far into its block each origin takes the source. An instruction that was scheduled above a
/// call counts only as far as the call, since a debugger can stop in that.
fn steps<'s>(
    f: &Function<'_>,
    origins: &[(u32, Value)],
    ordinals: &Table<'_, Value, u32>,
    arena: &'s Arena<'s>,
) -> Fallible<&'s [u32]> {
    let steps = arena.slice(origins.len(), 0)?;
    let mut next_call: Table<Block, u32> = arena.table(f.blocks.len(), u32::MAX)?;
    for (step, &(_, inst)) in steps.iter_mut().zip(origins).rev() {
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
