//! Loop-invariant code motion (LICM).
//!
//! ```text
//! before                  after
//!     jump head(0)            m = mul a, b
//! head(i: i64):               jump head(0)
//!     m = mul a, b        head(i: i64):
//!     next = add i, m         next = add i, m
//! ```
//!
//! What is pure leaves as many loops as its operands allow. So does a speculatable load, of memory
//! that the loop does not write. Any other load, a division or a check leaves only from the top of a
//! loop, where nothing that could fault or be seen comes before it. A loop gets a preheader when the
//! first instruction moves there. A sum of three is reassociated if two of its terms can leave.
//!
//! Needs to run before `ranges`, which may remove the test that made a load speculatable. Guarantees
//! that the same fault comes first. It may leave dead code, for later passes or for selection to skip.

use stillpoint_mem::{Arena, ArenaVec, Fallible, Id, Packed, Table};

use super::memory::AliasSet;
use super::speculate::is_pure;
use crate::analysis::{Flow, Loop, Unit};
use crate::ir::BinaryOp::{Add, Sub};
use crate::ir::{Block, Function, List, Node, Value};

/// The most loops that one instruction leaves, which keeps the pass linear in deep nests.
const LEVELS: usize = 6;

struct Hoister<'s> {
    arena: &'s Arena<'s>,
    flow: &'s Flow<'s>,
    written: Table<'s, Loop, AliasSet>,
    preheaders: Table<'s, Loop, Packed<Block>>,
    /// The innermost loop of each value that has been found to stay where it is. Most instructions use
    /// such a value of their own loop, and need no closer look.
    stays_in: Table<'s, Value, Packed<Loop>>,
    /// For each block that has been added, the loop that it stands in front of.
    added: ArenaVec<'s, Loop>,
    first_added: usize,
    /// Each instruction that has been moved, and the one that followed it.
    moves: ArenaVec<'s, (Value, Value)>,
}

#[inline(never)]
pub(crate) fn hoist_invariants(Unit { f, flow, arena, .. }: Unit) -> Fallible {
    if !f.may_have_cycles() {
        return Ok(());
    }
    let flow = flow.get(f)?;
    let mut hoister = Hoister {
        arena,
        flow,
        written: AliasSet::of_loops(f, flow, arena)?,
        preheaders: arena.table(flow.loops.ids().len(), Packed::NONE)?,
        stays_in: arena.table(f.value_count(), Packed::NONE)?,
        added: arena.vec(),
        first_added: f.blocks.len(),
        moves: arena.vec(),
    };
    for &block in flow.cfg.rpo() {
        if let Some(this) = flow.loops.innermost(block).filter(|_| !f.blocks[block].cold) {
            hoister.hoist_from(f, this, block)?;
        }
    }
    f.leave_records_behind(&hoister.moves, arena)
}

impl Hoister<'_> {
    #[inline]
    fn is_known_inside(&self, this: Loop, value: Value) -> bool {
        self.stays_in.get(value) == Some(&this.into())
    }

    fn is_outside(&self, f: &Function<'_>, this: Loop, value: Value) -> bool {
        let loops = &self.flow.loops;
        f.block_of(value).is_none_or(|block| match block.index().checked_sub(self.first_added) {
            None => !loops.contains(this, block),
            Some(added) => loops
                .parent(self.added[added])
                .is_none_or(|around| !loops.contains(this, loops.header(around))),
        })
    }

    fn is_invariant(&self, f: &Function<'_>, this: Loop, inst: Value) -> bool {
        let is_rewritten = matches!(f[inst], Node::Load { access, .. }
            if !access.is_immutable() && self.written[this].overlaps(AliasSet::read_by(f, access, f.ty(inst))));
        !is_rewritten && !f.any_operand(inst, |operand| !self.is_outside(f, this, operand))
    }

    fn hoist_from(&mut self, f: &mut Function<'_>, this: Loop, block: Block) -> Fallible {
        let mut at_top = self.flow.loops.header(this) == block;
        f.params(block).iter().for_each(|&param| self.stays_in[param] = this.into());
        let mut cursor = f.first(block);
        while let Some(inst) = cursor {
            self.arena.step()?;
            cursor = f.next(inst);
            if !f.any_operand(inst, |operand| self.is_known_inside(this, operand))
                && let Some(left) = self.outermost_left(f, this, inst, at_top)
            {
                let preheader = self.preheader(f, left)?;
                self.moves.push((inst, f.move_before(inst, f.terminator(preheader))))?;
                continue;
            }
            if let Some(home) = self.stays_in.values_mut().get_mut(inst.index()) {
                *home = this.into();
            }
            let may_be_fixed =
                |term| !self.is_known_inside(this, term) && f.constant_of(term).is_none();
            match f[inst] {
                Node::Binary { op: Add | Sub, args: [a, b] }
                    if may_be_fixed(a) || may_be_fixed(b) =>
                {
                    self.regroup(f, this, inst)?;
                }
                node => at_top = at_top && !node.has_effect(),
            }
        }
        Ok(())
    }

    /// The outermost loop that `inst` can leave, from `this` on.
    fn outermost_left(
        &self,
        f: &Function<'_>,
        this: Loop,
        inst: Value,
        at_top: bool,
    ) -> Option<Loop> {
        let levels = match f[inst] {
            Node::Load { access, .. } if access.is_volatile() => 0,
            Node::Load { access, .. } if access.is_speculatable() => LEVELS,
            _ if is_pure(f, inst) => LEVELS,
            Node::Load { .. } | Node::Binary { .. } | Node::Guard { .. } => at_top.into(),
            Node::Bounds { .. } | Node::Mask { .. } => at_top.into(),
            _ => 0,
        };
        let around = core::iter::successors(Some(this), |&inner| self.flow.loops.parent(inner));
        around.take(levels).take_while(|&outer| self.is_invariant(f, outer, inst)).last()
    }

    /// Turns `(x + b) + a`, where only `x` changes in the loop, into `x + (b + a)`. Either of `a` and `b` may
    /// be subtracted instead.
    fn regroup(&mut self, f: &mut Function<'_>, this: Loop, inst: Value) -> Fallible {
        let terms = |sum: Value| {
            let Node::Binary { op: op @ (Add | Sub), args: [a, b] } = f[sum] else {
                return None;
            };
            let is_fixed = |term| self.is_outside(f, this, term) && f.constant_of(term).is_none();
            let mut orders = [(a, b), (b, a)].into_iter().take(if op == Add { 2 } else { 1 });
            orders.find(|&(_, fixed)| is_fixed(fixed)).map(|(rest, fixed)| (rest, op, fixed))
        };
        let Some((rest, outer, a)) = terms(inst) else { return Ok(()) };
        let Some((x, inner, b)) = terms(rest) else { return Ok(()) };
        let (op, fixed) = match (inner, outer) {
            _ if inner == outer => (outer, Node::Binary { op: Add, args: [a, b] }),
            (Add, _) => (Add, Node::Binary { op: Sub, args: [b, a] }),
            _ => (Add, Node::Binary { op: Sub, args: [a, b] }),
        };
        let preheader = self.preheader(f, this)?;
        let fixed = f.insert(fixed, f.ty(inst), f.terminator(preheader))?;
        f.set(inst, Node::Binary { op, args: if op == Add { [fixed, x] } else { [x, fixed] } });
        Ok(())
    }

    /// A block that runs exactly when `this` is entered.
    fn preheader(&mut self, f: &mut Function<'_>, this: Loop) -> Fallible<Block> {
        if let Some(block) = self.preheaders[this].get() {
            return Ok(block);
        }
        let (cfg, header) = (&self.flow.cfg, self.flow.loops.header(this));
        let edges = cfg.in_edges(header);
        let entries =
            edges.iter().filter(|&&edge| !self.flow.loops.contains(this, f.edges[edge].from));
        let entries = &*self.added.allocator().collect(entries.copied())?;
        let from = f.edges[entries[0]].from;
        let block = match entries {
            [_] if f.out_edges(from).len() == 1 => from,
            &[edge] => f.split_edge(edge)?,
            _ => {
                let block = f.add_block_like(header)?;
                let edge =
                    f.append_jump(block, header, List::EMPTY, f.place_of(f.terminator(from)))?;
                for i in 0..f.params(header).len() {
                    let param = f.add_param(block, f.ty(f.params(header)[i]))?;
                    f.push_edge_arg(edge, param)?;
                }
                entries.iter().for_each(|&edge| f.redirect(edge, block, f.edges[edge].args));
                block
            }
        };
        if block != from {
            self.added.push(this)?;
        }
        self.preheaders[this] = block.into();
        Ok(block)
    }
}

#[cfg(test)]
mod tests {
    use stillpoint_mem::{Arena, Packed};

    use crate::ir::{DebugKind, DebugRecord, Function};

    #[test]
    fn a_record_stays_when_its_instruction_moves_and_so_does_one_before_a_deleted_neighbour() {
        let source = "func @f(x: i64) -> i64 {
        jump rest
    rest:
        deleted = add x, 1
        first = add x, 2
        second = add x, 3
        return x
    }";
        let mut module = crate::text::parse(source, &allocator_api2::alloc::Global).unwrap();
        let edited = module.edit(module.find("f").unwrap(), |f, _| {
            let insts: std::vec::Vec<_> = f.insts(f.successor(Function::ENTRY, 0)).collect();
            for &inst in &insts {
                let record = DebugRecord::new(DebugKind::Value, 0, inst, Packed::NONE);
                f.debug_records.push(DebugRecord { before: inst.into(), ..record }).unwrap();
            }
            f.remove(insts[0]);
            let jump = f.terminator(Function::ENTRY);
            let moves = [insts[1], insts[2]].map(|inst| (inst, f.move_before(inst, jump)));
            f.leave_records_behind(&moves, &Arena::new(f.memory())).unwrap();
            assert!(f.insts(Function::ENTRY).eq([insts[1], insts[2], jump]));
            assert!(f.debug_records.iter().all(|record| f.debug_anchor(record) == Some(insts[3])));
        });
        assert!(edited.is_some());
    }
}
