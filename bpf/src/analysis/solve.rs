//! Finds a fact for every node: sparse abstract interpretation, to a fixed point.
//!
//! A change flows along the graph's edges to the users of a node. A merge takes in what each source
//! pushes at it, and widens once it has changed a few times. A change to memory sends the loads
//! from that object round again. If the budget runs out there is no result at all.

use stillpoint_codegen::mem::{Arena, Fallible, Id, IdVec, Memory};

use super::cells::{Cells, Place};
use super::fact::{Fact, Set};
use super::graph::{Boundary, Graph, NodeId, Op};
use super::lists::Lists;
use super::objects::{MAX_ALLOCATION, MAX_LOAN, ObjectId};
use super::queue::Queue;
use super::range::Range;
use super::{Settings, may_be_raw};
use crate::code::{
    AluOp, AtomicOp, Builtin, Callee, Code, EntryKind, FRAME_SIZE, Helper, Parameter, Returns,
    Size, Width,
};
use crate::engine::Origin;

/// How often a merge may grow before it widens. A pointer gets longer, because the few fields that
/// it may point at arrive one by one, and a wide range would make pairs of all that follow them.
#[derive(Clone, Copy)]
struct Patience {
    number: u8,
    pointer: u8,
}

const IN_LOOPS: Patience = Patience { number: 1, pointer: 4 };
const IN_COARSE_LOOPS: Patience = Patience { number: 0, pointer: 2 };
const IN_CALLS: Patience = Patience { number: 4, pointer: 12 };

/// How far apart the looks at whether the compile is cancelled are.
const NODES_PER_LOOK: usize = 1024;

/// Gives the facts, or `None` if they cost more than the budget or the compile is cancelled.
#[inline(never)]
pub fn solve<'a>(
    code: &Code<'_>,
    graph: &Graph<'_>,
    cells: &mut Cells<'a>,
    settings: Settings,
    is_cancelled: &dyn Fn() -> bool,
    memory: Memory<'a>,
) -> Fallible<Option<IdVec<'a, NodeId, Fact>>> {
    let (arena, nodes) = (Arena::new(memory), graph.nodes.len());
    let users = Lists::new(&arena, nodes, || {
        let inputs = |user| graph.inputs(user).iter().map(move |&input| (input, user));
        let uses = graph.nodes.ids().flat_map(inputs);
        uses.chain(graph.flows.iter().copied())
    })?;
    let mut facts = IdVec::new(memory);
    facts.raw().resize(nodes, Fact::NEVER)?;
    let (queue, changes) = (Queue::new(&arena, nodes)?, arena.slice(nodes, 0)?);
    let mut solver = Solver { code, graph, settings, cells, facts, users, queue, changes };
    Ok(solver.run(&arena, is_cancelled)?.then_some(solver.facts))
}

struct Solver<'a, 's> {
    code: &'s Code<'s>,
    graph: &'s Graph<'s>,
    settings: Settings,
    cells: &'s mut Cells<'a>,
    facts: IdVec<'a, NodeId, Fact>,
    users: Lists<'s, NodeId>,
    queue: Queue<'s>,
    /// How often each merge has grown in a way that may go on.
    changes: &'s mut [u8],
}

impl Solver<'_, '_> {
    /// Says whether it reached the fixed point.
    fn run(&mut self, arena: &Arena<'_>, is_cancelled: &dyn Fn() -> bool) -> Fallible<bool> {
        self.cells.initialise(self.code)?;
        self.enter()?;
        let mut readers = arena.vec();
        readers.reserve(self.graph.nodes.len() / 4)?;
        for (id, node) in self.graph.nodes.iter() {
            if matches!(node.op, Op::Load { .. } | Op::Atomic { .. } | Op::Call(_)) {
                readers.push(id)?;
            }
        }
        loop {
            while let Some(node) = self.queue.pop() {
                self.visit(node)?;
                let may_stop = node.index().is_multiple_of(NODES_PER_LOOK) && is_cancelled();
                if may_stop || self.cells.sets.is_over_budget() {
                    return Ok(false);
                }
            }
            self.cells.spread()?;
            if self.cells.sets.is_over_budget() || is_cancelled() {
                return Ok(false);
            }
            if !core::mem::take(&mut self.cells.any_changed) {
                return Ok(true);
            }
            self.cells.sets.work += readers.len();
            for &reader in &readers {
                if self.may_see_change(reader) {
                    self.queue.push(reader);
                }
            }
            self.cells.changed.fill(false);
        }
    }

    fn may_see_change(&mut self, reader: NodeId) -> bool {
        let pointer = match self.graph.op(reader) {
            Op::Call(Callee::Builtin(Builtin::Copy)) => self.graph.input(reader, 1),
            Op::Call(callee) => return matches!(callee, Callee::Helper(_) | Callee::Register(_)),
            _ => self.graph.input(reader, 0),
        };
        let owners = self.facts[pointer].owners;
        self.cells.sets.work += owners.len();
        self.cells.sets.get(owners).iter().any(|target| self.cells.changed[target.object.index()])
    }

    /// Gives the entries what the host calls them with.
    fn enter(&mut self) -> Fallible {
        for entry in &self.code.entries {
            let (first, second) = match entry.kind {
                EntryKind::Memory => (self.loan(ObjectId::MEMORY)?, Range::new(0, MAX_LOAN)),
                EntryKind::Xdp => (self.start_of(ObjectId::CONTEXT, 0)?, Range::ZERO),
            };
            let arguments = [first, Fact::number(second)].into_iter();
            let arguments = arguments.chain(core::iter::repeat(Fact::number(Range::ZERO)));
            for (parameter, argument) in Boundary::of(entry.function).parameters().zip(arguments) {
                self.facts[parameter] =
                    self.cells.sets.join_facts(self.facts[parameter], argument)?;
                self.queue.push(parameter);
            }
        }
        Ok(())
    }

    fn start_of(&mut self, object: ObjectId, offset: i64) -> Fallible<Fact> {
        self.cells.sets.single(object, Range::constant(offset)).map(Fact::pointer)
    }

    fn loan(&mut self, object: ObjectId) -> Fallible<Fact> {
        if self.settings.bare_loans {
            Ok(Fact::number(Range::FULL))
        } else {
            self.start_of(object, 0)
        }
    }

    fn visit(&mut self, node: NodeId) -> Fallible {
        self.cells.sets.work += 1;
        if !self.graph.op(node).is_merge() {
            // Every cycle goes through a merge or a cell, so only those need to join.
            let new = self.evaluate(node)?;
            if self.cells.sets.are_equal(&self.facts[node], &new) {
                return Ok(());
            }
            self.facts[node] = new;
        }
        let users = self.users.of(node);
        // This also pays for each look at the node's owners by a user, here and in later passes.
        self.cells.sets.work += (1 + users.len()) * (1 + self.facts[node].owners.len()) / 4;
        for &user in users {
            if !self.graph.op(user).is_merge() || self.merge(user, node)? {
                self.queue.push(user);
            }
        }
        Ok(())
    }

    /// Says whether the merge grew.
    fn merge(&mut self, merge: NodeId, source: NodeId) -> Fallible<bool> {
        let (old, new) = (self.facts[merge], self.facts[source]);
        if old == new || new == Fact::NEVER {
            return Ok(false);
        }
        let is_coarse = matches!(self.graph.op(merge), Op::Phi { refined: false, .. });
        let patience = match self.graph.op(merge) {
            Op::Phi { .. } if source < merge => None,
            Op::Phi { .. } => Some(if is_coarse { IN_COARSE_LOOPS } else { IN_LOOPS }),
            _ => Some(IN_CALLS),
        };
        let last = self.cells.sets.get(old.owners).last();
        let has_cells = last.is_some_and(|last| last.object > ObjectId::EXPIRED);
        let changes = self.changes[merge.index()];
        let widens =
            patience.is_some_and(|it| changes >= if has_cells { it.pointer } else { it.number });
        let adjust: fn(Range, Range) -> Range = match (widens, is_coarse) {
            (false, _) => |joined, _| joined,
            (true, false) => |joined, old| joined.widen(old, Range::EMPTY),
            (true, true) => Range::unbound,
        };
        let mut number = old.number.join(new.number);
        if widens && number != old.number {
            number = match is_coarse {
                true => number.unbound(old.number),
                false => number.widen(old.number, self.last_compared(source)),
            };
        }
        let owners = self.cells.sets.join_with(old.owners, new.owners, adjust)?;
        self.facts[merge] = Fact { number, owners };
        let grew = self.facts[merge] != old;
        self.changes[merge.index()] = changes.saturating_add((grew && patience.is_some()).into());
        Ok(grew)
    }

    fn last_compared(&self, node: NodeId) -> Range {
        match self.graph.op(node) {
            Op::Compared { .. } => self.facts[self.graph.input(node, 1)].bits(),
            _ => Range::EMPTY,
        }
    }

    fn input(&self, node: NodeId, position: usize) -> Fact {
        self.facts[self.graph.input(node, position)]
    }

    fn evaluate(&mut self, node: NodeId) -> Fallible<Fact> {
        Ok(match self.graph.op(node) {
            Op::Const(value) => Fact::number(Range::constant(value)),
            Op::Address(of, offset) => {
                self.start_of(self.cells.objects.of_static(of), offset.into())?
            }
            Op::Frame(function) => {
                self.start_of(self.cells.objects.frame(function), FRAME_SIZE.into())?
            }
            Op::Length => Fact::number(Range::new(0, MAX_LOAN)),
            Op::Boundary | Op::Phi { .. } => self.facts[node],
            Op::Alu(op, width) => {
                self.cells.alu(op, width, self.input(node, 0), self.input(node, 1))?
            }
            Op::Unary(op, width) => Fact::number(self.input(node, 0).bits().unary(op, width)),
            Op::Narrow { size, .. } => Fact::number(self.input(node, 0).bits().extend(size, false)),
            Op::Compared { condition, width, holds } => {
                let (value, other) = (self.input(node, 0), self.input(node, 1).bits());
                self.cells.compared((condition, holds, width), value, other)?
            }
            Op::Accessed(offset) => {
                let Fact { number, owners } = self.input(node, 0);
                let number = if may_be_raw(self.settings, number) { number } else { Range::EMPTY };
                Fact { number, owners: self.cells.accessed(owners, offset)? }
            }
            Op::Load { size, signed, offset } => self.load(node, offset, size, signed)?,
            Op::Store { size, offset } => {
                self.cells.store(self.place(node, offset, size), self.input(node, 1))?;
                Fact::NEVER
            }
            Op::Atomic { op, width, offset } => self.atomic(node, op, width, offset)?,
            Op::Call(Callee::Function(function)) => self.facts[Boundary::of(function).result()],
            Op::Call(Callee::Helper(helper)) => self.helper(node, &self.code.helpers[helper])?,
            Op::Call(Callee::Builtin(builtin)) => self.builtin(node, builtin)?,
            Op::Call(Callee::Register(_)) => self.indirect_call(node)?,
        })
    }

    fn place(&self, node: NodeId, offset: i16, size: Size) -> Place {
        let pointer = self.graph.input(node, 0);
        let place = Place::new(self.facts[pointer], Range::constant(offset.into()), size.bytes());
        let plain = matches!(self.graph.op(node), Op::Atomic { .. });
        Place { plain, local: matches!(self.graph.op(pointer), Op::Frame(_)), ..place }
    }

    fn load(&mut self, node: NodeId, offset: i16, size: Size, signed: bool) -> Fallible<Fact> {
        let mut result = self.cells.load(self.place(node, offset, size), size, signed)?;
        if may_be_raw(self.settings, self.input(node, 0).number) {
            result.number = Range::of_size(size, signed);
        }
        Ok(result)
    }

    fn atomic(&mut self, node: NodeId, op: AtomicOp, width: Width, offset: i16) -> Fallible<Fact> {
        let (old, operand) = (self.load(node, offset, width.into(), false)?, self.input(node, 1));
        let new = match op {
            AtomicOp::Update(op) | AtomicOp::Fetch(op) => {
                self.cells.alu(op, width, old, operand)?
            }
            AtomicOp::Exchange | AtomicOp::CompareExchange => operand,
        };
        self.cells.store(self.place(node, offset, width.into()), new)?;
        Ok(old)
    }

    fn builtin(&mut self, node: NodeId, builtin: Builtin) -> Fallible<Fact> {
        let first = self.input(node, 0);
        match builtin {
            Builtin::Allocate => return self.allocate(node),
            Builtin::Length => return Ok(Fact::number(self.lengths(first.owners))),
            Builtin::Copy => {
                let (from, len) = (self.input(node, 1), self.input(node, 2).bits());
                self.cells.copy(first, from, len, may_be_raw(self.settings, from.number))?;
            }
            Builtin::Fill => {
                self.cells.fill(first, self.input(node, 1).bits(), self.input(node, 2).bits())?;
            }
            Builtin::Compare => {
                for side in [first, self.input(node, 1)] {
                    self.cells.load(
                        Place::bytes(side, self.input(node, 2).bits()),
                        Size::B1,
                        false,
                    )?;
                }
                return Ok(Fact::number(Range::new(-1, 1)));
            }
        }
        Ok(first)
    }

    fn allocate(&mut self, node: NodeId) -> Fallible<Fact> {
        let site = self.cells.objects.site(node);
        // Only a zero makes a product that fits out of a factor that does not.
        let [element, count] = [0, 1].map(|i| self.input(node, i).bits().clamp(0, MAX_ALLOCATION));
        let mut size = element.alu(AluOp::Mul, Width::W64, count).clamp(0, MAX_ALLOCATION);
        if element.contains(0) || count.contains(0) {
            size = size.join(Range::ZERO);
        }
        // The facts of the inputs only grow, so the last size covers the earlier ones.
        self.cells.objects.all[site].size = size;
        self.start_of(site, 0)
    }

    fn lengths(&self, owners: Set) -> Range {
        self.cells.sets.get(owners).iter().fold(Range::EMPTY, |lengths, target| {
            let object = &self.cells.objects.all[target.object];
            let most = object.element.map(|element| object.max_size / i64::from(element));
            lengths.join(most.map_or(Range::FULL, |most| Range::new(0, most)))
        })
    }

    fn helper(&mut self, node: NodeId, helper: &Helper) -> Fallible<Fact> {
        for (position, parameter) in helper.parameters.into_iter().enumerate() {
            match parameter {
                Some(Parameter::Object) => self.cells.expose(self.input(node, position).owners)?,
                Some(kind) if kind == Parameter::Pointer || !self.settings.checked => {
                    let bytes = Place::bytes(self.input(node, position), Range::FULL);
                    // It may also read what it cannot write.
                    self.cells.load(bytes, Size::B1, false)?;
                    self.cells.store(bytes, Fact::number(Range::FULL))?;
                }
                _ => {}
            }
        }
        Ok(match helper.returns {
            Returns::Number => Fact::number(Range::FULL),
            Returns::Loan => {
                let loan = self.loan(ObjectId::LOAN)?;
                Fact { number: loan.number.join(Range::ZERO), ..loan }
            }
            Returns::Object => {
                let allocated = self.start_of(ObjectId::HOST, 0)?;
                self.cells.expose(allocated.owners)?;
                Fact { number: Range::FULL, owners: self.cells.exposed }
            }
        })
    }

    fn indirect_call(&mut self, node: NodeId) -> Fallible<Fact> {
        let numbers = helper_numbers(self.cells, self.input(node, Boundary::NODES));
        let mut result = self.facts[Boundary::INDIRECT.result()];
        self.cells.sets.work += self.code.helpers.len();
        for helper in self.code.helpers.values() {
            if helper.number.is_some_and(|number| numbers.contains(number.into())) {
                let returned = self.helper(node, helper)?;
                result = self.cells.sets.join_facts(result, returned)?;
            }
        }
        Ok(result)
    }
}

/// The bits that the target of a `callx` may have when it is not a function.
pub fn helper_numbers(cells: &Cells<'_>, target: Fact) -> Range {
    let only_functions = cells.sets.get(target.owners).iter().all(|target| {
        let origin = cells.objects.all[target.object].origin;
        matches!(origin, Origin::Function(_)) && target.offset == Range::ZERO
    });
    if only_functions { target.number } else { Range::FULL }
}
