//! Finds a fact for every node: sparse abstract interpretation, to a fixed point.
//!
//! It needs the graph and the abstract objects. It guarantees that each fact covers every value that its
//! node has in any call of an instance, and that the cells cover all that memory ever holds.
//!
//! Nodes are reached in order, and each then signs up with its inputs to hear of their changes. A
//! merge takes in what each source pushes at it, and widens once it has changed a few times. A change
//! to memory sends the loads from that object round again. If the budget runs out, although half of it
//! was left when large sets began to be [exposed](super::exposed), there is no result at all.

use stillpoint_mem::{Arena, Fallible, Id, IdRange, IdVec, Lists, Memory, Table};

use super::cells::{CellSpan, Cells};
use super::fact::{Fact, PointsTo};
use super::graph::{Formals, NodeId, SsaGraph, SsaNode, SsaOp, Terminator};
use super::helpers::HelperCall;
use super::objects::{MAX_ALLOCATION, MAX_LOAN};
use super::range::Range;
use super::transfer::related;
use super::widen::Widener;
use super::worklist::Worklist;
use super::{IS_THOROUGH, Settings, fields, may_be_raw};
use crate::abi::ObjectId;
use crate::model::{
    AluOp, AtomicOp, Builtin, Bytecode, Callee, HelperSignature, Origin, Parameter, Returns, Route,
    Size, Width,
};

/// Gives the facts, or `None` if they cost more than the budget.
#[inline(never)]
pub fn solve<'a>(
    code: &Bytecode<'_>,
    graph: &SsaGraph<'_>,
    cells: &mut Cells<'a>,
    settings: Settings,
    memory: Memory<'a>,
) -> Fallible<Option<IdVec<'a, NodeId, Fact>>> {
    let (arena, nodes) = (Arena::new(memory), graph.nodes.len());
    let mut users = Lists::new(&arena, nodes, 2 * nodes + graph.merge_inputs.len())?;
    graph.merge_inputs.iter().try_for_each(|&(source, merge)| users.push(source, merge))?;
    let mut facts = IdVec::new(memory);
    facts.raw().resize(nodes, Fact::NEVER)?;
    let (worklist, widener) =
        (Worklist::new(&arena, nodes)?, Widener::new(&arena, graph, &cells.objects)?);
    widener.followers.iter().try_for_each(|it| users.push(it.leader(), it.phi()))?;
    let unreached = graph.nodes.ids();
    let thresholds = (IS_THOROUGH && graph.bounds_indices)
        .then(|| fields::thresholds(&arena, graph))
        .transpose()?;
    let mut solver = Solver {
        code,
        graph,
        settings,
        cells,
        facts,
        users,
        unreached,
        worklist,
        widener,
        thresholds,
    };
    if !solver.run(&arena)? {
        return Ok(None);
    }
    #[cfg(debug_assertions)]
    solver.check_fixed_point()?;
    Ok(Some(solver.facts))
}

pub struct Solver<'a, 's> {
    code: &'s Bytecode<'s>,
    pub graph: &'s SsaGraph<'s>,
    settings: Settings,
    pub cells: &'s mut Cells<'a>,
    pub facts: IdVec<'a, NodeId, Fact>,
    users: Lists<'s, NodeId>,
    unreached: IdRange<NodeId>,
    /// The nodes that have been reached, and must be visited again.
    worklist: Worklist<'s>,
    pub widener: Widener<'s>,
    /// If fields have bounds, the one that each load suggests.
    thresholds: Option<Table<'s, NodeId, u16>>,
}

impl Solver<'_, '_> {
    /// Says whether it reached the fixed point.
    fn run(&mut self, arena: &Arena<'_>) -> Fallible<bool> {
        self.cells.initialise(self.code)?;
        self.enter()?;
        loop {
            while let Some(node) = self.next()? {
                self.visit(node)?;
                arena.step()?;
                if self.cells.sets.is_over_budget() {
                    return Ok(false);
                }
            }
            self.cells.propagate()?;
            if self.cells.sets.is_over_budget() {
                return Ok(false);
            }
            if !core::mem::take(&mut self.cells.any_changed) {
                return Ok(self.pay_for_branches());
            }
            self.cells.sets.work += self.graph.effects.len();
            let has_new_fields = core::mem::take(&mut self.cells.fields.has_new);
            for &node in &self.graph.effects {
                if has_new_fields || self.may_see_change(node) {
                    self.worklist.push(node);
                }
            }
            self.cells.changed.fill(false);
        }
    }

    fn next(&mut self) -> Fallible<Option<NodeId>> {
        if let Some(node) = self.worklist.pop() {
            return Ok(Some(node));
        }
        let Some(id) = self.unreached.next() else { return Ok(None) };
        let node = &self.graph.nodes[id];
        for input in node.inputs {
            if input != NodeId::NONE {
                self.follow(input, id)?;
            }
        }
        if matches!(node.op, SsaOp::Atomic { .. } | SsaOp::Call(_)) {
            self.graph.further_inputs(id).iter().try_for_each(|&input| self.follow(input, id))?;
        }
        Ok(Some(id))
    }

    #[inline]
    fn follow(&mut self, input: NodeId, user: NodeId) -> Fallible {
        // This pays for the user's looks at the owners, here and in later passes.
        self.cells.sets.work += self.facts[input].owners.len() / 4;
        self.users.push(input, user)
    }

    /// Pays for the later looks at the owners of what is compared, and says whether the budget covers them.
    /// Every other use of a value is by a node or a merge, which has paid as its user.
    fn pay_for_branches(&mut self) -> bool {
        for block in self.graph.blocks.values() {
            if let Terminator::Branch(test, _) = block.terminator {
                let [left, right] = test.operands.map(|it| self.facts[it].owners.len());
                self.cells.sets.work += (left + right) / 4;
            }
        }
        !self.cells.sets.is_over_budget()
    }

    fn may_see_change(&mut self, reader: NodeId) -> bool {
        let pointer = match self.graph.op(reader) {
            SsaOp::Call(Callee::Builtin(Builtin::Copy)) => self.graph.input(reader, 1),
            SsaOp::Call(callee) => {
                return matches!(callee, Callee::Helper(_) | Callee::Register(_));
            }
            SsaOp::Store { .. } => return false,
            _ => self.graph.input(reader, 0),
        };
        let owners = self.facts[pointer].owners;
        self.cells.sets.work += owners.len();
        self.cells.sets.get(owners).iter().any(|target| self.cells.changed[target.object.index()])
    }

    /// Gives the entries what the host calls them with.
    fn enter(&mut self) -> Fallible {
        for entry in &self.code.entries {
            let context = &self.code.contexts[entry.context];
            let first = match ObjectId::of_context(context) {
                ObjectId::MEMORY => self.loan(ObjectId::MEMORY)?,
                object => self.start_of(object, 0)?,
            };
            let second = if context.size.is_some() { Range::ZERO } else { Range::new(0, MAX_LOAN) };
            let arguments = [first, Fact::number(second)].into_iter();
            let arguments = arguments.chain(core::iter::repeat(Fact::number(Range::ZERO)));
            for (parameter, argument) in Formals::of(entry.function).parameters().zip(arguments) {
                self.facts[parameter] =
                    self.cells.sets.join_facts(self.facts[parameter], argument)?;
            }
        }
        Ok(())
    }

    fn start_of(&mut self, object: ObjectId, offset: i64) -> Fallible<Fact> {
        self.cells.sets.single(object, Range::constant(offset)).map(Fact::pointer)
    }

    fn loan(&mut self, object: ObjectId) -> Fallible<Fact> {
        if self.settings.raw_loans {
            Ok(Fact::number(Range::FULL))
        } else {
            self.start_of(object, 0)
        }
    }

    fn loan_or_null(&mut self, object: ObjectId) -> Fallible<Fact> {
        let loan = self.loan(object)?;
        Ok(Fact { number: loan.number.join(Range::ZERO), ..loan })
    }

    fn visit(&mut self, id: NodeId) -> Fallible {
        self.cells.sets.work += 1;
        let node = &self.graph.nodes[id];
        if !node.op.is_merge() {
            // Every cycle goes through a merge or a cell, so only those need to join.
            let mut new = self.evaluate(id, node)?;
            self.cells.make_affordable(&mut new)?;
            let old = &mut self.facts[id];
            if self.cells.sets.are_equal(old, &new) {
                return Ok(());
            }
            *old = new;
        } else {
            self.cells.make_affordable(&mut self.facts[id])?;
        }
        let (mut cursor, cost) = (self.users.start(id), self.facts[id].owners.len().div_ceil(4));
        while let Some(user) = self.users.next(&mut cursor) {
            let sets = &mut self.cells.sets;
            sets.work += cost;
            let has_news = !self.graph.op(user).is_merge()
                || (self.widener.join(user, id, &mut self.facts, sets)?
                    && !self.unreached.contains(user));
            if has_news {
                self.worklist.push(user);
            }
        }
        Ok(())
    }

    fn input(&self, node: NodeId, position: usize) -> Fact {
        self.facts[self.graph.input(node, position)]
    }

    pub fn evaluate(
        &mut self,
        node: NodeId,
        &SsaNode { op, inputs, .. }: &SsaNode,
    ) -> Fallible<Fact> {
        let (first, second) = (&self.facts[inputs[0]], &self.facts[inputs[1]]);
        Ok(match op {
            SsaOp::Const(value) => Fact::number(Range::constant(value)),
            SsaOp::Address(of, offset) => {
                self.start_of(self.cells.objects.of_static(of), offset.into())?
            }
            SsaOp::MapValue(map, offset) => {
                let (value, offset) =
                    (self.loan_or_null(ObjectId::of_map(map as usize))?, offset.into());
                self.cells.alu(
                    AluOp::Add,
                    Width::W64,
                    &value,
                    &Fact::number(Range::constant(offset)),
                )?
            }
            SsaOp::Frame(function) => {
                let end = self.code.functions[function].frame_size;
                self.start_of(self.cells.objects.frame(function), end.into())?
            }
            SsaOp::Length => Fact::number(Range::new(0, MAX_LOAN)),
            SsaOp::Formal | SsaOp::Phi { .. } => self.facts[node],
            SsaOp::Alu(op, width) => self.cells.alu(op, width, first, second)?,
            SsaOp::Unary(op, width) => Fact::number(first.bits().unary(op, width)),
            SsaOp::Truncate { size, .. } => Fact::number(first.bits().extend(size, false)),
            SsaOp::LowHalf => self.cells.low_half(*first, *second)?,
            SsaOp::Compared { condition, width, holds } => {
                let first = *first;
                let refined =
                    self.cells.compared((condition, holds, width), first, second.bits())?;
                let owners = self.kept(first.owners, refined.owners);
                self.narrowed(first.number, Fact { owners, ..refined })
            }
            SsaOp::Accessed(offset) => {
                let Fact { number, owners, .. } = *first;
                let number = if may_be_raw(self.settings, number) { number } else { Range::EMPTY };
                let refined = self.cells.accessed(owners, offset)?;
                Fact { number, ..Fact::pointer(self.kept(owners, refined)) }
            }
            // Without checks, two numbers may add up to an address.
            SsaOp::Indexed { .. } if !self.settings.checked && !second.number.is_empty() => *first,
            // The access may have been to the piece's own owner.
            SsaOp::Indexed { .. } if first.is_piece => *first,
            SsaOp::Indexed { scale, offset } => {
                let number = self.cells.indexed(first.number, scale, second.owners, offset);
                self.narrowed(first.number, Fact { number, ..*first })
            }
            SsaOp::Related { .. } if !IS_THOROUGH => *first,
            SsaOp::Related { by, width } => {
                self.narrowed(first.number, related(*first, second.bits(), by, width))
            }
            SsaOp::Load { size, signed, offset } => self.load(node, offset, size, signed)?,
            SsaOp::Store { size, offset } => {
                self.cells.store(self.footprint(node, offset, size), *second)?;
                Fact::NEVER
            }
            SsaOp::Atomic { op, width, offset } => self.atomic(node, op, width, offset)?,
            SsaOp::Call(Callee::Function(function)) => self.facts[Formals::of(function).result()],
            SsaOp::Call(Callee::Helper(helper)) => self.helper(node, &self.code.helpers[helper])?,
            SsaOp::Call(Callee::Builtin(builtin)) => self.builtin(node, builtin)?,
            SsaOp::Call(Callee::Register(_)) => self.indirect_call(node)?,
        })
    }

    /// The owners after a refinement. See [`Settings::masked`]. If none is left, lowering drops the
    /// owner itself. Nor may one of several get a constant offset: lowering cannot put that in its
    /// place, and would mask by an alignment that only the check gave.
    fn kept(&self, before: PointsTo, after: PointsTo) -> PointsTo {
        let constants = |set| {
            self.cells.sets.get(set).iter().filter(|target| target.offset.stride == 0).count()
        };
        let decides_too_much = self.settings.masked
            && before.len() > 1
            && !after.is_empty()
            && (after.len() < before.len() || constants(after) > constants(before));
        if decides_too_much { before } else { after }
    }

    /// `after`, which a refinement has made of a value whose number was `before`. Masks may go by a new
    /// constant only if lowering puts it in the value's place, which it cannot where that may be a pointer.
    fn narrowed(&self, before: Range, after: Fact) -> Fact {
        let is_undone =
            self.settings.masked && !after.knows_bits() && after.number.as_constant().is_some();
        if is_undone { Fact { number: before, ..after } } else { after }
    }

    fn footprint(&self, node: NodeId, offset: i16, size: Size) -> CellSpan {
        let pointer = self.graph.input(node, 0);
        let footprint =
            CellSpan::new(self.facts[pointer], Range::constant(offset.into()), size.bytes());
        let needs_bits = matches!(self.graph.op(node), SsaOp::Atomic { .. });
        CellSpan {
            needs_bits,
            local: matches!(self.graph.op(pointer), SsaOp::Frame(_)),
            ..footprint
        }
    }

    fn load(&mut self, node: NodeId, offset: i16, size: Size, signed: bool) -> Fallible<Fact> {
        let footprint = self.footprint(node, offset, size);
        let mut result = self.cells.load(footprint, size, signed)?;
        if IS_THOROUGH && let Some(thresholds) = &self.thresholds {
            let bits = self.cells.field_bits(footprint, size, thresholds[node])?;
            if bits.fits(size, signed) {
                result.number = result.number.clamp(bits.lo, bits.hi);
            }
        }
        if may_be_raw(self.settings, self.input(node, 0).number) {
            result.number = Range::of_size(size, signed);
        }
        Ok(result)
    }

    #[inline(never)]
    fn atomic(&mut self, node: NodeId, op: AtomicOp, width: Width, offset: i16) -> Fallible<Fact> {
        let (old, operand) = (self.load(node, offset, width.into(), false)?, self.input(node, 1));
        let new = match op {
            AtomicOp::Update(op) | AtomicOp::Fetch(op) => {
                self.cells.alu(op, width, &old, &operand)?
            }
            AtomicOp::Exchange | AtomicOp::CompareExchange => operand,
        };
        self.cells.store(self.footprint(node, offset, width.into()), new)?;
        Ok(old)
    }

    #[inline(never)]
    fn builtin(&mut self, node: NodeId, builtin: Builtin) -> Fallible<Fact> {
        let first = self.input(node, 0);
        match builtin {
            Builtin::Trap | Builtin::Exit => return Ok(Fact::number(Range::ZERO)),
            Builtin::Size => return Ok(Fact::number(Range::new(0, MAX_ALLOCATION))),
            Builtin::Allocate => return self.allocate(node),
            Builtin::TryAllocate => {
                return Ok(Fact { number: Range::ZERO, ..self.allocate(node)? });
            }
            Builtin::Room => return Ok(Fact::number(Range::FULL)),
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
                        CellSpan::bytes(side, self.input(node, 2).bits()),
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
        let [element, count] = [0, 1].map(|i| allocatable(self.input(node, i).bits()));
        let mut size = allocatable(element.alu(AluOp::Mul, Width::W64, count));
        if element.contains(0) || count.contains(0) {
            size = size.join(Range::ZERO);
        }
        // The solver never reads this, so only the size from the final facts counts.
        self.cells.objects.all[site].size = size;
        self.start_of(site, 0)
    }

    fn lengths(&self, owners: PointsTo) -> Range {
        self.cells.sets.get(owners).iter().fold(Range::EMPTY, |lengths, target| {
            let object = &self.cells.objects.all[target.object];
            let most = object.element.map(|element| object.max_size / i64::from(element));
            lengths.join(most.map_or(Range::FULL, |most| Range::new(0, most)))
        })
    }

    #[inline(never)]
    fn helper(&mut self, node: NodeId, helper: &HelperSignature) -> Fallible<Fact> {
        let (graph, facts) = (self.graph, &self.facts);
        let bits = &|at| facts[graph.input(node, at)].bits();
        let call = HelperCall { code: self.code, helper, bits, shape: graph.map_shape(node) };
        for (position, parameter) in helper.parameters.into_iter().enumerate() {
            let argument = || facts[graph.input(node, position)];
            let (bytes, is_written) = match parameter {
                Some(Parameter::Object) => {
                    self.cells.expose(argument().owners)?;
                    continue;
                }
                Some(Parameter::In(len)) => {
                    (CellSpan::bytes(argument(), call.length(position, len)), false)
                }
                Some(Parameter::Out(len)) => {
                    (CellSpan::bytes(argument(), call.length(position, len)), true)
                }
                Some(Parameter::Pointer) => (CellSpan::onward(argument()), true),
                Some(Parameter::Number) if !self.settings.checked => {
                    (CellSpan::onward(argument()), true)
                }
                _ => continue,
            };
            // It may also read what it cannot write.
            self.cells.load(bytes, Size::B1, false)?;
            if is_written {
                self.cells.store(bytes, Fact::number(Range::FULL))?;
            }
        }
        // A `callx` goes over the bridge, whose results have descriptors.
        let is_inline = matches!(
            (helper.route, graph.op(node)),
            (Route::Lookup, SsaOp::Call(Callee::Helper(_)))
        );
        Ok(match helper.returns {
            Returns::Number => Fact::number(Range::FULL),
            Returns::Loan if is_inline && (call.bits)(0).is_empty() => Fact::NEVER,
            Returns::Loan => {
                let map = call.map().filter(|_| is_inline);
                let value = self.loan_or_null(map.map_or(ObjectId::LOAN, ObjectId::of_map))?;
                #[cfg(feature = "linux")]
                if matches!(helper.route, Route::Lookup) {
                    return Ok(self.or_inner_map(value, map));
                }
                value
            }
            Returns::Object => {
                let allocated = self.start_of(ObjectId::HOST, 0)?;
                self.cells.expose(allocated.owners)?;
                Fact { number: Range::FULL, ..Fact::pointer(self.cells.any_exposed()) }
            }
        })
    }

    /// The result of a lookup in `map`, or in any, which is a `value` unless that is a map of maps.
    #[cfg(feature = "linux")]
    fn or_inner_map(&self, value: Fact, map: Option<usize>) -> Fact {
        let members = &self.code.members;
        let numbers =
            Range::new(0, crate::model::FIRST_MAP_NUMBER as i64 + self.code.maps.len() as i64);
        match map {
            Some(map) if members.lookup_in(map).is_some() => Fact::number(numbers),
            None if !members.maps.all.is_empty() => {
                Fact { number: value.number.join(numbers), ..value }
            }
            _ => value,
        }
    }

    #[inline(never)]
    fn indirect_call(&mut self, node: NodeId) -> Fallible<Fact> {
        let numbers = helper_numbers(self.cells, self.input(node, Formals::NODES));
        let mut result = self.facts[Formals::INDIRECT.result()];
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

/// Covers the `sizes` that an allocation can have, and is a constant only if they are one.
///
/// Masks go by a constant size without reading the header. If the one size that fits were taken for a
/// constant, a mispredicted branch could make a smaller object with a size that it had ruled out.
fn allocatable(sizes: Range) -> Range {
    let fitting = sizes.clamp(0, MAX_ALLOCATION);
    let seems_constant = fitting.stride == 0 && sizes.as_constant().is_none();
    if seems_constant { Range::new(0, fitting.hi.max(1)) } else { fitting }
}

/// The bits that the target of a `callx` may have when it is not a function.
pub fn helper_numbers(cells: &Cells<'_>, target: Fact) -> Range {
    let only_functions = cells.sets.get(target.owners).iter().all(|target| {
        let origin = cells.objects.all[target.object].origin;
        matches!(origin, Origin::Function(_)) && target.offset == Range::ZERO
    });
    if only_functions { target.number } else { Range::FULL }
}
