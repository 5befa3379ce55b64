//! How far each record of a variable holds.
//!
//! The records are treated as the definitions of SSA construction. One holds up to the next, and on
//! down the dominator tree until a block in the iterated dominance frontier of them all, where paths
//! may disagree and so the variable is nowhere.

use stillpoint_mem::{Arena, ArenaVec, Fallible, Groups, Table};

use crate::ir::{Block, Cfg, Dominators, Function};

/// Where a record stands: its block, and the ordinal of the instruction after it.
pub(super) type Anchor = (Block, u32);

/// What the variable in hand does in a block. A stamp from an earlier variable means nothing.
#[derive(Clone, Copy, Default)]
struct Marks {
    recorded: u32,
    first_record: u32,
    merged: u32,
}

pub(super) struct ReachingRecords<'s> {
    children: Groups<'s, Block, Block>,
    frontiers: Groups<'s, Block, Block>,
    marks: Table<'s, Block, Marks>,
    stamp: u32,
    work: ArenaVec<'s, Block>,
}

impl<'s> ReachingRecords<'s> {
    pub fn new(f: &Function<'_>, cfg: &Cfg<'_>, arena: &'s Arena<'s>) -> Fallible<Self> {
        let dominators = Dominators::new(f, cfg, arena, arena)?;
        let tree = cfg.rpo().iter().filter_map(|&block| Some((dominators.parent(block)?, block)));
        Ok(ReachingRecords {
            children: Groups::new(f.blocks.len(), tree, arena)?,
            frontiers: dominators.frontiers(f, cfg, arena)?,
            marks: arena.table(f.blocks.len(), Marks::default())?,
            stamp: 0,
            work: arena.vec(),
        })
    }

    /// Follows the records of one variable, which are sorted within each block.
    ///
    /// `cover` gets the index of a record, a block, and the ordinals between which it holds there. It
    /// says whether the record is worth following further.
    pub fn follow(
        &mut self,
        anchors: &[Anchor],
        cover: &mut dyn FnMut(usize, Block, [u32; 2]) -> Fallible<bool>,
    ) -> Fallible {
        self.mark(anchors)?;
        for (i, &(block, ordinal)) in anchors.iter().enumerate() {
            let next = anchors.get(i + 1).filter(|next| next.0 == block);
            cover(i, block, [ordinal, next.map_or(u32::MAX, |next| next.1)])?;
            if next.is_none() {
                self.work.extend_from_slice(&self.children[block])?;
            }
            while let Some(block) = self.work.pop() {
                let marks = self.marks[block];
                if marks.merged == self.stamp {
                    continue;
                }
                if marks.recorded == self.stamp {
                    cover(i, block, [0, marks.first_record])?;
                } else if cover(i, block, [0, u32::MAX])? {
                    self.work.extend_from_slice(&self.children[block])?;
                }
            }
        }
        Ok(())
    }

    fn mark(&mut self, anchors: &[Anchor]) -> Fallible {
        self.stamp += 1;
        for &(block, ordinal) in anchors.iter().rev() {
            let marks = &mut self.marks[block];
            (marks.recorded, marks.first_record) = (self.stamp, ordinal);
            // One record cannot disagree with another, and holds wherever it dominates.
            if anchors.len() > 1 && self.work.last() != Some(&block) {
                self.work.push(block)?;
            }
        }
        while let Some(block) = self.work.pop() {
            for &join in &self.frontiers[block] {
                if core::mem::replace(&mut self.marks[join].merged, self.stamp) != self.stamp {
                    self.work.push(join)?;
                }
            }
        }
        Ok(())
    }
}
