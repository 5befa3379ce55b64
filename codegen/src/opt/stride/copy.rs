//! Builds the head and the copy of a loop.

use stillpoint_mem::{Arena, ArenaVec, Fallible, Map, Packed};

use super::{IvTest, StripPlan};
use crate::analysis::Relation;
use crate::ir::BinaryOp::{self, Add, Mul, Shr, Sub};
use crate::ir::Condition::{Ne, Uge, Ule, Ult};
use crate::ir::{Block, Edge, EdgeData, Function, List, Node, Place, Type, UnaryOp, Value};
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
    /// For each of the plan's checks, the size that its mask goes by, and later what that mask has given.
    spans: ArenaVec<'c, Value>,
}

/// Gives the first block of the copy.
#[inline(never)]
pub(super) fn build(
    f: &mut Function<'_>,
    plan: &StripPlan<'_>,
    arena: &Arena<'_>,
) -> Fallible<Block> {
    let (block, place) = (plan.blocks[0], f.place_of(plan.exit.inst));
    let (values, blocks, state) = (arena.map(), arena.map(), arena.vec());
    let mut copier = Copier { f, plan, block, place, values, blocks, state, spans: arena.vec() };
    let head = copier.block_like(block)?;
    copier.start_iteration(head)?;
    let rounds = copier.count_rounds()?;
    copier.test_checks(rounds)?;
    copier.shorten_sizes()?;

    let from = copier.block;
    copier.state.push(rounds)?;
    let args = copier.f.new_list(&[&copier.state])?;
    let copy = copier.block_like(block)?;
    let left = copier.f.add_param(copy, Type::I64)?;
    copier.f.append_jump(from, copy, args, place)?;
    copier.start_iteration(copy)?;
    for iteration in 0..plan.factor {
        copier.copy_iteration(iteration as i64)?;
    }
    let left = copier.binary_imm(Add, left, u64::MAX)?;
    let zero = copier.f.constant(Type::I64, 0)?;
    let again = copier.f.new_list(&[&copier.state, &[left]])?;
    copier.go_on_if((Ne, left, zero), Some((copy, again)))?;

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

    /// Ends the block: to `target`, or else a new block, if `test` holds, and otherwise to the body.
    fn go_on_if(&mut self, test: Relation, target: Option<(Block, List)>) -> Fallible {
        let cond = self.compare(test)?;
        let (next, args) = match target {
            Some(target) => target,
            None => (self.f.add_block()?, List::EMPTY),
        };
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
        let IvTest { varying, slope, cond, limit, .. } = self.plan.exit;
        let first = self.first_value(varying)?;
        if cond != Ne {
            self.go_on_if((cond, first, limit), None)?;
        }
        let (from, to) = if slope > 0 { (first, limit) } else { (limit, first) };
        let distance = self.binary(Sub, to, from)?;
        // Rounding up saves a division, and only leaves more for the next visit to the head.
        let stride = (slope.unsigned_abs() * self.plan.factor as u64).next_power_of_two();
        let least = self.f.constant(self.f.ty(distance), stride)?;
        self.go_on_if((Uge, distance, least), None)?;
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

    /// Goes on only if no affine value wraps in `rounds`, and the checks pass throughout.
    fn test_checks(&mut self, rounds: Value) -> Fallible {
        let iterations = self.binary_imm(Mul, rounds, self.plan.factor as u64)?;
        let steps = self.binary_imm(Add, iterations, u64::MAX)?;
        for &(value, slope) in &self.plan.extended {
            self.ends(value, slope, steps)?;
        }
        for &IvTest { varying, slope, cond, limit, lead, .. } in &self.plan.checks {
            let [least, most] = self.ends(varying, slope, steps)?;
            self.go_on_if((cond, if let Ult | Ule = cond { most } else { least }, limit), None)?;
            if lead != 0 {
                // `most` is below a size, so this does not wrap.
                let last = self.binary_imm(Add, most, lead.into())?;
                self.go_on_if((cond, last, limit), None)?;
            }
        }
        Ok(())
    }

    /// The width of a mask for all that `check` reaches in a round, unless that is too much for one.
    fn round_width(&self, check: &IvTest) -> Result<u8, u64> {
        let travel = check.slope.unsigned_abs() * (self.plan.factor as u64 - 1);
        let width = travel + u64::from(check.lead) + 1;
        u8::try_from(width).map_err(|_| width)
    }

    /// Where a round reaches too far for a mask's width, takes that distance from the size, or makes it 0.
    fn shorten_sizes(&mut self) -> Fallible {
        for check in &self.plan.checks {
            let mut size = check.limit;
            if let (Err(width), Some(_)) =
                (self.round_width(check), Bounded::of(self.f, check.inst))
            {
                let [travel, zero] =
                    [self.f.constant(Type::I64, width - 1)?, self.f.constant(Type::I64, 0)?];
                let args =
                    [self.compare((Ult, size, travel))?, zero, self.binary(Sub, size, travel)?];
                size = self.append(Node::Select { args }, Type::I64, self.place)?;
            }
            self.spans.push(size)?;
        }
        Ok(())
    }

    /// Copies the plan's check at `index` as a mask: the head has made the check, but a processor may
    /// mispredict that or the copy's count. The first iteration masks all that the round reaches, from its
    /// lowest position, so the others are inside too, or as far outside as that one.
    fn copy_mask(&mut self, index: usize, span: Bounded, iteration: i64) -> Fallible {
        let IvTest { inst, slope, .. } = self.plan.checks[index];
        let lowest = (slope * (self.plan.factor as i64 - 1)).min(0);
        if iteration == 0 {
            let position = self.binary_imm(Add, self.mapped(span.position), lowest as u64)?;
            let width = self.round_width(&self.plan.checks[index]).unwrap_or(1);
            let mask = Bounded { position, width, size: self.spans[index] }.mask();
            self.spans[index] = self.append(mask, Type::I64, self.f.place_of(inst))?;
        }
        let position =
            self.binary_imm(Add, self.spans[index], (slope * iteration - lowest) as u64)?;
        self.values.insert(inst, position).map(drop)
    }

    /// The least and the most that an affine value is within `steps`. Goes on only if it does not wrap.
    fn ends(&mut self, value: Value, slope: i64, steps: Value) -> Fallible<[Value; 2]> {
        let first = self.first_value(value)?;
        if slope == 0 {
            return Ok([first; 2]);
        }
        let steps = self.convert(steps, self.f.ty(value))?;
        let travel = self.binary_imm(Mul, steps, slope as u64)?;
        let last = self.binary(Add, first, travel)?;
        let [least, most] = if slope > 0 { [first, last] } else { [last, first] };
        self.go_on_if((Ule, least, most), None).map(|()| [least, most])
    }

    /// Copies the loop's blocks once, and leaves the state at the next iteration's.
    fn copy_iteration(&mut self, iteration: i64) -> Fallible {
        let plan = self.plan;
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
                match (plan.checks.iter().position(|it| it.inst == inst), Bounded::of(self.f, inst))
                {
                    (None, _) => self.copy_as(inst, self.f[inst]).map(drop)?,
                    (Some(index), Some(span)) => self.copy_mask(index, span, iteration)?,
                    (Some(_), None) => {}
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
        let is_tested =
            inst == self.plan.exit.inst || self.plan.checks.iter().any(|it| it.inst == inst);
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
