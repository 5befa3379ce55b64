//! Where each record stands, after the passes.
//!
//! A pass may delete a block that still runs in effect, as when a branch becomes a select. The records
//! in it must still end what earlier ones said. If the pass left word of where the block's paths go,
//! they do that there. If not, nothing that is said of their variables can be trusted.

use stillpoint_mem::{Arena, Fallible, Groups, Packed};

use crate::ir::{Block, Cfg, DebugRecord, Function, Value};

/// A record in reachable code.
#[derive(Clone, Copy)]
pub(super) struct AnchoredRecord<'f> {
    pub block: Block,
    pub before: Value,
    /// `None` if it only ends the one before.
    pub record: Option<&'f DebugRecord>,
}

impl<'f> AnchoredRecord<'f> {
    /// The records of each of `count` variables, block by block and in order within each.
    pub fn by_variable<'s>(
        f: &'f Function<'_>,
        cfg: &Cfg<'_>,
        owners: &[Packed<u32>],
        count: usize,
        arena: &'s Arena<'s>,
    ) -> Fallible<Groups<'s, u32, Self>> {
        let (mut displaced, mut in_place) = (arena.vec(), arena.vec());
        let mut untrusted = arena.bits(count)?;
        for (record, owner) in f.debug_records.iter().zip(owners) {
            let Some(owner) = owner.get() else { continue };
            let is_reached = |inst| f.block_of(inst).is_some_and(|block| cfg.is_reachable(block));
            match f.follow_record(record).filter(|&(inst, _)| is_reached(inst)) {
                Some((inst, true)) => in_place.push((inst, (owner, Some(record))))?,
                Some((inst, false)) => displaced.push((inst, (owner, None)))?,
                None => drop(untrusted.insert(owner)),
            }
        }
        displaced.extend_from_slice(&in_place)?;
        let by_anchor = Groups::from_pairs(f.value_count(), &displaced, arena)?;
        let mut sorted = arena.vec();
        for &block in cfg.rpo() {
            for before in f.insts(block) {
                for &(owner, record) in
                    by_anchor[before].iter().filter(|it| !untrusted.contains(it.0))
                {
                    sorted.push((owner, Self { block, before, record }))?;
                }
            }
        }
        Groups::from_pairs(count, &sorted, arena)
    }
}
