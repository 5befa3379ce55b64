//! Copying blocks within a function, for `thread`, `unswitch`, `peel` and `exit-checks`.
//!
//! A pass copies some *regions*, which share no block, and leads edges to the copies. A value that a
//! region defines then has several definitions. Its uses outside the region are put back into SSA
//! form at the end, all at once, by the construction that the builder's variables use.
//!
//! ```text
//! before                      after
//! region:                     region:                 copy:
//!     x = add a, 1                x = add a, 1            y = add a, 1
//!     jump rest                   jump rest(x)            jump rest(y)
//! rest:                       rest(merged: i64):
//!     return x                    return merged
//! ```

use stillpoint_mem::{Arena, ArenaVec, BitSet, Fallible, Groups, Packed, Table};

use crate::analysis::Flow;
use crate::ir::{
    Block, DebugRecord, Edge, EdgeData, Function, List, Node, Type, Value, Variable, Variables,
};

/// The most variables that one pass may put into SSA form.
const MAX_VARIABLES: usize = 256;
/// The most entries in the dominance frontiers, for each edge.
const MAX_FRONTIERS: usize = 16;

/// How many variables can be put into SSA form in linear time, if any can. That takes at worst the size
/// of the frontiers, and that of the graph again for each variable.
pub(super) fn most_variables(
    f: &Function<'_>,
    Flow { cfg, dominators, .. }: &Flow<'_>,
    arena: &Arena<'_>,
) -> Fallible<Option<usize>> {
    let limit = MAX_FRONTIERS * f.edges.len();
    Ok((dominators.frontier_pairs(f, cfg, limit, arena)?.len() <= limit).then_some(MAX_VARIABLES))
}

/// Counts the values that are used outside their regions, each of which takes a variable.
pub(super) struct CopyBudget<'s> {
    live_out: BitSet<'s, Value>,
    left: Option<usize>,
}

impl<'s> CopyBudget<'s> {
    /// For regions whose blocks have the same `key`, and no other block has.
    pub fn new<K: PartialEq>(
        f: &Function<'_>,
        flow: &Flow<'_>,
        key: impl Fn(Block) -> K,
        arena: &'s Arena<'s>,
    ) -> Fallible<Self> {
        Self::with_regions(f, flow, &|a, b| key(a) == key(b), arena)
    }

    /// All passes share this one copy of the sweep.
    #[inline(never)]
    fn with_regions(
        f: &Function<'_>,
        flow: &Flow<'_>,
        are_together: &dyn Fn(Block, Block) -> bool,
        arena: &'s Arena<'s>,
    ) -> Fallible<Self> {
        let mut live_out = arena.bits(f.value_count())?;
        for &block in flow.cfg.rpo() {
            f.for_each_use(block, arena, |value, _| {
                if f.block_of(value).is_some_and(|home| home != block && !are_together(home, block))
                {
                    live_out.insert(value);
                }
            })?;
        }
        Ok(CopyBudget { live_out, left: most_variables(f, flow, arena)? })
    }

    /// Pays for copies of `region`, if it can.
    pub fn admits(&mut self, f: &Function<'_>, region: &[Block]) -> bool {
        let defined = region.iter().flat_map(|&block| {
            let results = f.insts(block).flat_map(|inst| f.results(inst).chain([inst]));
            results.chain(f.params(block).iter().copied())
        });
        let cost = defined.filter(|&value| self.live_out.contains(value)).count();
        let left = self.left.and_then(|left| left.checked_sub(cost));
        left.inspect(|_| self.left = left).is_some()
    }
}

pub(super) struct Duplicator<'s> {
    arena: &'s Arena<'s>,
    /// For each block that has been copied, the first block of its region.
    regions: Table<'s, Block, Packed<Block>>,
    /// The latest copies. What has none has the entry, or the context.
    blocks: Table<'s, Block, Block>,
    values: Table<'s, Value, Value>,
    /// Each original with each of its copies.
    block_copies: ArenaVec<'s, (Block, Block)>,
    value_copies: ArenaVec<'s, (Value, Value)>,
}

impl<'s> Duplicator<'s> {
    /// It can copy the blocks that `f` has now.
    pub fn new(f: &Function<'_>, arena: &'s Arena<'s>) -> Fallible<Self> {
        Ok(Duplicator {
            arena,
            regions: arena.table(f.blocks.len(), Packed::NONE)?,
            blocks: arena.table(f.blocks.len(), Function::ENTRY)?,
            values: arena.table(f.value_count(), Function::CONTEXT)?,
            block_copies: arena.vec(),
            value_copies: arena.vec(),
        })
    }

    fn region_of(&self, block: Block) -> Option<Block> {
        self.regions.get(block)?.get()
    }

    fn region_defining(&self, f: &Function<'_>, value: Value) -> Option<Block> {
        self.region_of(f.block_of(value)?)
    }

    #[inline]
    fn is_copied(&self, value: Value) -> bool {
        self.values.get(value).is_some_and(|&copy| copy != Function::CONTEXT)
    }

    /// The latest copy of `block`.
    pub fn copy_of(&self, block: Block) -> Block {
        self.blocks[block]
    }

    /// Copies `region`, whose first block is its only way in, and whose definitions come before their
    /// uses. Nothing leads to the copy yet. Its edges to that first block go to the original, unless
    /// the copy is to be a loop `of_its_own`.
    pub fn copy(&mut self, f: &mut Function<'_>, region: &[Block], of_its_own: bool) -> Fallible {
        let head = region[0];
        for &block in region {
            let copy = f.add_block_like(block)?;
            (self.regions[block], self.blocks[block]) = (head.into(), copy);
            self.block_copies.push((block, copy))?;
            for i in 0..f.params(block).len() {
                let param = f.params(block)[i];
                self.define(param, f.add_param(copy, f.ty(param))?)?;
            }
        }
        for &block in region {
            let mut cursor = f.first(block);
            while let Some(inst) = cursor {
                self.arena.step()?;
                self.copy_inst(f, inst, self.blocks[block], head)?;
                cursor = f.next(inst);
            }
            for edge in f.out_edges(block) {
                let EdgeData { to, args, .. } = f.edges[edge];
                let args = f.copy_list(args)?;
                self.rename(f, args, head);
                let stays = self.region_of(to) == Some(head) && (of_its_own || to != head);
                f.add_edge(self.blocks[block], if stays { self.blocks[to] } else { to }, args)?;
            }
            if let Node::Invoke { .. } = f[f.terminator(block)] {
                for (edge, copy) in f.out_edges(block).zip(f.out_edges(self.blocks[block])) {
                    if f.edges[edge].to == f.edges[copy].to {
                        [edge, copy].into_iter().try_for_each(|it| give_own_target(f, it))?;
                    }
                }
            }
        }
        Ok(())
    }

    fn define(&mut self, original: Value, copy: Value) -> Fallible {
        self.values[original] = copy;
        self.value_copies.push((original, copy))
    }

    /// Puts in `list` the copies of those of its values that the region of `head` defines.
    fn rename(&self, f: &mut Function<'_>, list: List, head: Block) {
        for i in 0..list.len() {
            f.list_mut(list)[i] = self.renamed(f, f.list(list)[i], head);
        }
    }

    fn renamed(&self, f: &Function<'_>, value: Value, head: Block) -> Value {
        if self.region_defining(f, value) == Some(head) { self.values[value] } else { value }
    }

    fn copy_inst(&mut self, f: &mut Function<'_>, inst: Value, to: Block, head: Block) -> Fallible {
        let mut node = f.map_operands(f[inst], |operand| operand)?;
        if let Node::Call { site, .. } | Node::Invoke { site, .. } = &mut node {
            let data = f.calls[*site];
            *site = f.calls.push(data)?;
        }
        let copy = f.append(to, node, f.ty(inst), f.place_of(inst))?;
        for i in 0..f.operands(copy).len() {
            f.operands_mut(copy)[i] = self.renamed(f, f.operands(copy)[i], head);
        }
        for (index, result) in (0..).zip(f.results(inst)) {
            self.define(result, f.create(Node::Result { call: copy, index }, f.ty(result))?)?;
        }
        if f.ty(inst) == Type::Void { Ok(()) } else { self.define(inst, copy) }
    }

    /// Restores SSA form, once all edges are as they are to be. Says whether anything was copied.
    pub fn finish(self, f: &mut Function<'_>) -> Fallible<bool> {
        if self.block_copies.is_empty() {
            return Ok(false);
        }
        self.end_debug_records(f)?;
        let mut variables = Variables::new(f.memory());
        let mut of: Table<Value, Packed<Variable>> =
            self.arena.table(self.values.len(), Packed::NONE)?;
        for block in f.blocks.ids() {
            variables.leave_block();
            f.rewrite_uses(
                block,
                self.arena,
                |_, value| self.is_copied(value),
                &mut |f, value, _| {
                    let region = self.region_defining(f, value);
                    if region.is_none() || region == self.region_of(block) {
                        return Ok(value);
                    }
                    let variable =
                        of[value].get().map_or_else(|| variables.declare(f.ty(value)), Ok)?;
                    of[value] = variable.into();
                    variables.get(f, block, variable)
                },
            )?;
        }
        for &(original, copy) in &self.value_copies {
            let Some(variable) = of[original].get() else { continue };
            for value in [original, copy] {
                variables.leave_block();
                variables.set(f.block_of(value).expect("it is defined"), variable, value)?;
            }
        }
        variables.resolve(f).map(|()| true)
    }

    /// The copies have no debug records, so what those of the originals say ends there. And a record
    /// outside a region cannot tell which definition of a value from it has run.
    fn end_debug_records(&self, f: &mut Function<'_>) -> Fallible {
        if f.debug_records.is_empty() {
            return Ok(());
        }
        let copies = Groups::from_pairs(self.regions.len(), &self.block_copies, self.arena)?;
        let gone = f.create(Node::Removed, Type::Void)?;
        for i in 0..f.debug_records.len() {
            let record = f.debug_records[i];
            let block = f.follow_record(&record).and_then(|(inst, _)| f.block_of(inst));
            let region = block.and_then(|block| self.region_of(block));
            if self.region_defining(f, f.resolve(record.value)).is_some_and(|it| Some(it) != region)
            {
                f.debug_records[i].value = gone;
            }
            for &copy in block.filter(|_| region.is_some()).map_or(&[][..], |it| copies.get(it)) {
                let before = f.first(copy).into();
                f.debug_records.push(DebugRecord { value: gone, before, ..record })?;
            }
        }
        Ok(())
    }
}

/// A new block that takes parameters like those of `target`, and passes them on to it.
pub(super) fn forwarder(f: &mut Function<'_>, target: Block) -> Fallible<Block> {
    let block = f.add_block_like(target)?;
    let place = f.first(target).map_or(Packed::NONE, |first| f.place_of(first));
    let edge = f.append_jump(block, target, List::EMPTY, place)?;
    for i in 0..f.params(target).len() {
        let param = f.add_param(block, f.ty(f.params(target)[i]))?;
        f.push_edge_arg(edge, param)?;
    }
    Ok(block)
}

/// Each block that an invoke leads to must have no other way in.
fn give_own_target(f: &mut Function<'_>, edge: Edge) -> Fallible {
    forwarder(f, f.edges[edge].to).map(|own| f.redirect(edge, own, List::EMPTY))
}
