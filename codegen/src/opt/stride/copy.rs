//! Builds the head and the copy of a loop.
//!
//! Each [track](super::affine) has a *cursor*, from which the copy takes the positions of its checks. If the loop uses
//! masks, the cursor is the mask:
//!
//! ```text
//! head:   fits = last < size
//!         branch fits, on, body
//! on:     start = select fits, first, POISON              for each test of the track
//! copy(cursor: i64, left: i64):
//!         x = load [p + cursor]
//!         y = load [p + cursor + 4]
//!         more = ne (left - 1), 0
//!         next = select more, cursor + 8, POISON
//!         branch more, copy(next, left - 1), body
//! ```
//!
//! The argument uses no branch. The count of rounds is from 1 to a constant, by a select. The first cursor is the
//! poison unless all that so many rounds reach is inside, by the very comparisons that the head branches on. After those
//! rounds it is the poison too, and each further round moves it by less than 2^17. No later pass trusts a branch, so
//! the selects stay.
//!
//! The cursor of an extension is not masked, and behind a misprediction it may leave the range of 32 bits. That is safe
//! because no mask has been dropped for that range: only `expand` drops one, by the instructions that it then finds.

use stillpoint_mem::{Arena, ArenaVec, Fallible, Map, Packed};

use super::affine::{Bound, Member, Track};
use super::{ExitTest, StripPlan};
use crate::analysis::Relation;
use crate::ir::BinaryOp::{self, Add, Mul, Shr, Sub};
use crate::ir::Condition::{Ne, Uge, Ule, Ult};
use crate::ir::{Block, Edge, EdgeData, Function, List, Node, POISON, Place, Type, UnaryOp, Value};
use crate::opt::expand::Bounded;
use crate::opt::fold::{Folded, fold};

struct Copier<'c, 'a> {
    f: &'c mut Function<'a>,
    plan: &'c StripPlan<'c>,
    /// The block that is being filled, and the place of what is not a copy.
    block: Block,
    place: Packed<Place>,
    /// What the loop's values and blocks are in the iteration that is being copied.
    values: Map<'c, Value, Value>,
    blocks: Map<'c, Block, Block>,
    /// The loop's parameters at the start of that iteration.
    state: ArenaVec<'c, Value>,
    /// For each track, its leader's value at the start of the round.
    cursors: ArenaVec<'c, Value>,
    /// Whether the loop uses what any of its checks and masks gives.
    is_masked: bool,
}

/// Gives the first block of the copy.
#[inline(never)]
pub(super) fn build(
    f: &mut Function<'_>,
    plan: &StripPlan<'_>,
    arena: &Arena<'_>,
) -> Fallible<Block> {
    let (block, place) = (plan.blocks[0], f.place_of(plan.exit.inst));
    let mut is_masked = false;
    for &block in plan.blocks {
        f.for_each_use(block, arena, |value, _| is_masked |= Bounded::of(f, value).is_some())?;
    }
    let (values, blocks, state, cursors) = (arena.map(), arena.map(), arena.vec(), arena.vec());
    let mut copier = Copier { f, plan, block, place, values, blocks, state, cursors, is_masked };
    let head = copier.block_like(block)?;
    copier.start_iteration(head)?;
    let rounds = copier.count_rounds()?;
    let iterations = copier.binary_imm(Mul, rounds, plan.factor as u64)?;
    let steps = copier.binary_imm(Add, iterations, u64::MAX)?;
    for index in 0..plan.tracks.tracks.len() {
        copier.test_track(index, steps)?;
    }
    let finals = arena.slice(copier.state.len(), None)?;
    for (index, last) in finals.iter_mut().enumerate() {
        *last = copier.counter_after(index, iterations)?;
    }

    let (copy, left) = copier.enter_copy(rounds)?;
    for iteration in 0..plan.factor {
        copier.copy_iteration(iteration as i64)?;
    }
    copier.end_round(copy, left, finals)?;
    for edge in [plan.entry, plan.back] {
        copier.f.redirect(edge, head, copier.f.edges[edge].args);
    }
    Ok(copy)
}

impl Copier<'_, '_> {
    fn body(&self) -> Block {
        self.plan.blocks[0]
    }

    /// A new block with parameters like those of `model`.
    fn block_like(&mut self, model: Block) -> Fallible<Block> {
        let block = self.f.add_block_like(model)?;
        for i in 0..self.f.params(model).len() {
            self.f.add_param(block, self.f.ty(self.f.params(model)[i]))?;
        }
        Ok(block)
    }

    /// Goes on in `block`, whose first parameters are the state.
    fn start_iteration(&mut self, block: Block) -> Fallible {
        self.state.clear();
        self.state.extend_from_slice(&self.f.params(block)[..self.f.params(self.body()).len()])?;
        self.go_on_in(block)
    }

    /// Starts an iteration in `block`, with the state as the loop's parameters.
    fn go_on_in(&mut self, block: Block) -> Fallible {
        self.block = block;
        self.values.clear();
        let mut bound = self.f.params(self.body()).iter().zip(&self.state);
        bound.try_for_each(|(&param, &value)| self.values.insert(param, value).map(drop))
    }

    fn mapped(&self, value: Value) -> Value {
        self.values.get(&value).copied().unwrap_or(value)
    }

    /// Appends an instruction, folded twice: that is enough to add up the steps of a counter, and to
    /// drop a sum of nothing.
    fn append(&mut self, node: Node, ty: Type, place: Packed<Place>) -> Fallible<Value> {
        let inst = self.f.append(self.block, node, ty, place)?;
        let folded = match fold(self.f, inst)? {
            Folded::Changed => fold(self.f, inst)?,
            once => once,
        };
        let Folded::Value(value) = folded else { return Ok(inst) };
        self.f.remove(inst);
        Ok(value)
    }

    fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Fallible<Value> {
        self.append(Node::Binary { op, args: [a, b] }, self.f.ty(a), self.place)
    }

    fn binary_imm(&mut self, op: BinaryOp, a: Value, b: u64) -> Fallible<Value> {
        let b = self.f.constant(self.f.ty(a), b)?;
        self.binary(op, a, b)
    }

    fn compare(&mut self, (cond, a, b): Relation) -> Fallible<Value> {
        self.append(Node::Compare { cond, args: [a, b] }, Type::I32, self.place)
    }

    fn convert(&mut self, arg: Value, ty: Type) -> Fallible<Value> {
        let op = if ty == Type::I64 { UnaryOp::Zext } else { UnaryOp::Trunc };
        if self.f.ty(arg) == ty {
            Ok(arg)
        } else {
            self.append(Node::Unary { op, arg }, ty, self.place)
        }
    }

    /// Appends `node`, which has operands of the loop's, as the copy of `inst`.
    fn copy_as(&mut self, inst: Value, node: Node) -> Fallible<Value> {
        let node = self.f.map_operands(node, |it| self.values.get(&it).copied().unwrap_or(it))?;
        let copy = match node {
            Node::Call { .. } => self.copy_call(inst, node)?,
            _ => self.append(node, self.f.ty(inst), self.f.place_of(inst))?,
        };
        self.values.insert(inst, copy).map(|_| copy)
    }

    /// A call needs a site of its own, and its results come right after it.
    fn copy_call(&mut self, inst: Value, mut node: Node) -> Fallible<Value> {
        if let Node::Call { site, .. } = &mut node {
            let data = self.f.calls[*site];
            *site = self.f.calls.push(data)?;
        }
        let call = self.f.append(self.block, node, self.f.ty(inst), self.f.place_of(inst))?;
        for (index, result) in (0..).zip(self.f.results(inst)) {
            let copy = self.f.create(Node::Result { call, index }, self.f.ty(result))?;
            self.values.insert(result, copy)?;
        }
        Ok(call)
    }

    /// What an affine value is in the iteration that starts here. Its depth is bounded.
    fn first_value(&mut self, value: Value) -> Fallible<Value> {
        if self.values.get(&value).is_some()
            || !self.f.block_of(value).is_some_and(|block| self.plan.blocks.contains(&block))
        {
            return Ok(self.mapped(value));
        }
        for i in 0..self.f.operands(value).len() {
            self.first_value(self.f.operands(value)[i])?;
        }
        self.copy_as(value, self.f[value])
    }

    /// Goes on in a new block if `test` holds, and otherwise to the body. Gives the comparison.
    fn go_on_if(&mut self, test: Relation) -> Fallible<Value> {
        let (cond, next) = (self.compare(test)?, self.f.add_block()?);
        self.branch(cond, next, List::EMPTY).map(|()| cond)
    }

    fn branch(&mut self, cond: Value, next: Block, args: List) -> Fallible {
        self.f.append(self.block, Node::Branch { cond }, Type::Void, self.place)?;
        self.f.add_edge(self.block, next, args)?;
        self.edge_to_body()?;
        self.block = next;
        Ok(())
    }

    fn edge_to_body(&mut self) -> Fallible {
        let state = self.f.new_list(&[&self.state])?;
        self.f.add_edge(self.block, self.body(), state).map(drop)
    }

    /// How many rounds the copy can do before the exit test may fail: at least one.
    fn count_rounds(&mut self) -> Fallible<Value> {
        let ExitTest { varying, slope, cond, limit, .. } = self.plan.exit;
        let first = self.first_value(varying)?;
        if cond != Ne {
            self.go_on_if((cond, first, limit))?;
        }
        let (from, to) = if slope > 0 { (first, limit) } else { (limit, first) };
        let distance = self.binary(Sub, to, from)?;
        // Rounding up saves a division, and only leaves more for the next visit to the head.
        let stride = (slope.unsigned_abs() * self.plan.factor as u64).next_power_of_two();
        let least = self.f.constant(self.f.ty(distance), stride)?;
        self.go_on_if((Uge, distance, least))?;
        // As one plus the rest, which lets the placing of polls see that the count does not wrap.
        let beyond = self.binary(Sub, distance, least)?;
        let more = self.binary_imm(Shr, beyond, stride.ilog2().into())?;
        let ty = self.f.ty(more);
        let most = self.f.constant(ty, self.plan.strip / self.plan.factor as u64 - 1)?;
        let args = [self.compare((Ult, more, most))?, more, most];
        let more = self.append(Node::Select { args }, ty, self.place)?;
        let more = self.convert(more, Type::I64)?;
        self.binary_imm(Add, more, 1)
    }

    /// Goes on only if a track stays within its bound for so many `steps`, without wrapping. Makes its first cursor.
    fn test_track(&mut self, index: usize, steps: Value) -> Fallible {
        let Track { leader, slope, bound } = self.plan.tracks.tracks[index];
        let (mut cursor, [low, high]) = (self.first_value(leader)?, self.plan.tracks.reach(index));
        let (cond, limit, bias) = match bound {
            Bound::Test(cond, limit) => (cond, limit, 0),
            Bound::Extension(op) => {
                (Ult, self.f.constant(Type::I64, 1 << 32)?, i64::from(op == UnaryOp::Sext) << 31)
            }
        };
        let mut ends = [cursor; 2];
        for (end, distance) in ends.iter_mut().zip([low, high]) {
            *end = self.binary_imm(Add, cursor, (i64::from(distance) + bias) as u64)?;
        }
        if slope != 0 {
            let steps = self.convert(steps, self.f.ty(leader))?;
            let (travel, last) =
                (self.binary_imm(Mul, steps, slope as u64)?, usize::from(slope > 0));
            ends[last] = self.binary(Add, ends[last], travel)?;
        }
        let [least, most] = ends;
        let tests =
            [(Ule, least, most), (cond, if let Ult | Ule = cond { most } else { least }, limit)];
        for test in tests.into_iter().skip((least == most).into()) {
            let holds = self.go_on_if(test)?;
            cursor = self.poison_unless(holds, index, cursor)?;
        }
        self.cursors.push(cursor)
    }

    /// The `cursor` of the track at `index`, made to depend on `holds` if it may stand for a mask.
    fn poison_unless(&mut self, holds: Value, index: usize, cursor: Value) -> Fallible<Value> {
        let is_test = matches!(self.plan.tracks.tracks[index].bound, Bound::Test(..));
        if !(self.is_masked && is_test && self.f.ty(cursor) == Type::I64) {
            return Ok(cursor);
        }
        let args = [holds, cursor, self.f.constant(Type::I64, POISON)?];
        self.append(Node::Select { args }, Type::I64, self.place)
    }

    /// What the loop's parameter at `index` is after so many `iterations`, if it is a counter. With that, the copy
    /// need not keep a counter that only led to positions.
    fn counter_after(&mut self, index: usize, iterations: Value) -> Fallible<Option<Value>> {
        let (param, step) = self.f.split_constant(self.f.edge_args(self.plan.back)[index]);
        if step == 0 || param != self.f.params(self.body())[index] || !self.f.ty(param).is_int() {
            return Ok(None);
        }
        let iterations = self.convert(iterations, self.f.ty(param))?;
        let travel = self.binary_imm(Mul, iterations, step as u64)?;
        self.binary(Add, self.state[index], travel).map(Some)
    }

    /// Jumps to the copy, which takes the state, the count of rounds and the cursors that move. Gives its first
    /// block, and that count there.
    fn enter_copy(&mut self, rounds: Value) -> Fallible<(Block, Value)> {
        let copy = self.block_like(self.body())?;
        let left = self.f.add_param(copy, Type::I64)?;
        self.state.push(rounds)?;
        for (cursor, track) in self.cursors.iter_mut().zip(self.plan.tracks.tracks) {
            if track.slope != 0 {
                self.state.push(*cursor)?;
                *cursor = self.f.add_param(copy, self.f.ty(*cursor))?;
            }
        }
        let args = self.f.new_list(&[&self.state])?;
        self.f.append_jump(self.block, copy, args, self.place)?;
        self.start_iteration(copy).map(|()| (copy, left))
    }

    /// Goes round again if any round is `left`, and otherwise to the body, with the counters at their `finals`.
    fn end_round(&mut self, copy: Block, left: Value, finals: &[Option<Value>]) -> Fallible {
        let tracks = self.plan.tracks.tracks.iter().enumerate().filter(|it| it.1.slope != 0);
        // The sums come first, so that the flags of the count reach the selects and the branch.
        for (index, track) in tracks.clone() {
            let travel = i64::from(track.slope) * self.plan.factor as i64;
            self.cursors[index] = self.binary_imm(Add, self.cursors[index], travel as u64)?;
        }
        let (left, zero) = (self.binary_imm(Add, left, u64::MAX)?, self.f.constant(Type::I64, 0)?);
        let more = self.compare((Ne, left, zero))?;
        self.state.push(left)?;
        for (index, _) in tracks {
            let cursor = self.poison_unless(more, index, self.cursors[index])?;
            self.state.push(cursor)?;
        }
        let again = self.f.new_list(&[&self.state])?;
        self.state.truncate(finals.len());
        self.state.iter_mut().zip(finals).for_each(|(it, last)| *it = last.unwrap_or(*it));
        self.branch(more, copy, again)
    }

    /// Says what the members of the tracks give in an iteration of the round. Without masks an address is not made from
    /// that, but from the position itself.
    fn place_members(&mut self, iteration: i64) -> Fallible {
        for &Member { inst, value, track, distance, .. } in self.plan.tracks.members {
            let slope = i64::from(self.plan.tracks.tracks[usize::from(track)].slope);
            let offset = i64::from(distance) + slope * iteration;
            let position = self.binary_imm(Add, self.cursors[usize::from(track)], offset as u64)?;
            self.values.insert(inst, position)?;
            if !self.is_masked && slope != 0 {
                self.values.insert(value, position)?;
            }
        }
        Ok(())
    }

    /// Copies the loop's blocks once, and leaves the state at the next iteration's.
    fn copy_iteration(&mut self, iteration: i64) -> Fallible {
        let plan = self.plan;
        self.place_members(iteration)?;
        self.blocks.insert(self.body(), self.block)?;
        for &block in &plan.blocks[1..] {
            let copy = self.block_like(block)?;
            self.blocks.insert(block, copy)?;
            for (&param, &copy) in self.f.params(block).iter().zip(self.f.params(copy)) {
                self.values.insert(param, copy)?;
            }
        }
        let mut end = self.block;
        for &block in plan.blocks {
            self.block = *self.blocks.get(&block).expect("each block has a copy");
            let mut inst = self.f.first(block).expect("a reachable block has a terminator");
            while let Some(next) = self.f.next(inst) {
                if self.values.get(&inst).is_none() {
                    self.copy_as(inst, self.f[inst])?;
                }
                inst = next;
            }
            end = self.copy_terminator(block, inst)?.unwrap_or(end);
        }
        for i in 0..self.state.len() {
            self.state[i] = self.mapped(self.f.edge_args(plan.back)[i]);
        }
        self.go_on_in(end)
    }

    /// Gives the block that stands for the back edge, if `block` has it.
    fn copy_terminator(&mut self, block: Block, inst: Value) -> Fallible<Option<Block>> {
        let stays = |edge: Edge| self.plan.blocks.contains(&self.f.edges[edge].to);
        let is_tested = inst == self.plan.exit.inst || self.plan.tracks.has(inst);
        let kept = self.f.out_edges(block).filter(|&it| !is_tested || stays(it));
        let edges: heapless::Vec<Edge, 2> = kept.collect();
        if edges == [self.plan.back] {
            return Ok(Some(self.block));
        }
        let node = match self.f[inst] {
            Node::Branch { cond } if edges.len() == 2 => Node::Branch { cond: self.mapped(cond) },
            _ => Node::Jump,
        };
        self.f.append(self.block, node, Type::Void, self.f.place_of(inst))?;
        let mut end = None;
        for edge in edges {
            let EdgeData { to, args, .. } = self.f.edges[edge];
            if edge == self.plan.back {
                let next = *end.insert(self.f.add_block()?);
                self.f.add_edge(self.block, next, List::EMPTY)?;
            } else if let Some(&to) = self.blocks.get(&to) {
                let args = self.f.copy_list(args)?;
                for i in 0..args.len() {
                    self.f.list_mut(args)[i] = self.mapped(self.f.list(args)[i]);
                }
                self.f.add_edge(self.block, to, args)?;
            } else {
                self.edge_to_body()?;
            }
        }
        Ok(end)
    }
}
