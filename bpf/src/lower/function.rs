//! The walk over one function: its parameters, blocks and edges, and who lowers each node.
//!
//! The blocks come in reverse postorder, so each value is lowered before its uses. A phi becomes block
//! parameters, as its [`PassMode`] says.
//!
//! ```text
//!       mov r0, 0             jump b1(0, r2)
//! loop: add r0, r2        b1(v1: i64, v2: i64):
//!       sub r2, 1             v3 = add v1, v2
//!       jne r2, 0, loop       v4 = sub v2, 1
//!       exit                  v5 = ne v4, 0
//!                             branch v5, b1(v3, v4), b2
//!                         b2: return v3
//! ```

use stillpoint_codegen::ir::{Block, Func, Value};
use stillpoint_mem::{Fallible, Id, IdRange, Memory, Unique, Vacant, Vec};

use super::allocate::Mutator;
use super::bytes::MemoryCall;
use super::call::{FunctionCalls, call_bridge};
use super::check::AccessChecks;
use super::convention::{PARAMETERS, PassMode};
use super::emit::{IrEmitter, IrOwner, Val};
use super::helper::{self, HelperCall};
use super::measure::measure;
use super::memory::CheckedAccess;
use super::polls::UnpolledWork;
use super::value::NodeValues;
use super::{arithmetic, frame, fuel};
use crate::abi::ObjectId;
use crate::abi::state::{self, Upcall};
use crate::analysis::{
    Analysis, Demand, Formals, NodeId, SsaBlockId, SsaEdge, SsaGraph, SsaNode, SsaOp, Terminator,
    WordKind,
};
use crate::model::{Builtin, Callee, Parameter, Pc, Size, UnaryOp, Width};

/// What an IR function is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FunctionRole {
    Body,
    /// A thunk that calls the body with what the host gives an entry, whose context has this index.
    Entry(usize),
    /// A thunk that calls the body with what `callx` gives any function.
    Indirect,
}

/// Lowers the functions of one module, one after another.
pub struct FunctionLowerer<'l> {
    graph: &'l SsaGraph<'l>,
    values: NodeValues<'l>,
    checks: AccessChecks,
    mutator: Mutator,
    calls: FunctionCalls<'l>,
    unpolled: UnpolledWork<'l>,
    debts: fuel::Debts<'l>,
    /// The IR block of each block of the current function.
    blocks: Vec<'l, Option<Block>>,
    /// The arguments of the terminator that is being built.
    arguments: Vec<'l, Value>,
}

impl<'l> FunctionLowerer<'l> {
    /// It is boxed, to spare the stack.
    #[inline(never)]
    pub fn new(
        graph: &'l SsaGraph<'l>,
        bodies: &'l [Func],
        has_barriers: bool,
        memory: Memory<'l>,
    ) -> Fallible<Unique<'l, Self>> {
        let (place, values) = (Vacant::new(memory)?, NodeValues::new(graph, memory)?);
        let unpolled = UnpolledWork::new(graph.blocks.len(), memory)?;
        let blocks = Vec::filled(graph.blocks.len(), None, memory)?;
        Ok(place.fill(FunctionLowerer {
            graph,
            values,
            checks: AccessChecks::default(),
            mutator: Mutator::new(has_barriers),
            calls: FunctionCalls::new(bodies, memory),
            unpolled,
            debts: fuel::Debts::none(memory),
            blocks,
            arguments: Vec::new(memory),
        }))
    }

    /// How many checks it has emitted.
    pub fn checks(&self) -> usize {
        self.checks.count
    }

    #[inline(never)]
    pub fn lower(&mut self, e: &mut IrEmitter, role: FunctionRole) -> Fallible {
        let (arguments, mode) = match role {
            FunctionRole::Body => return self.body(e),
            FunctionRole::Entry(context) => (entry_arguments(e, context)?, PassMode::bits()),
            FunctionRole::Indirect => {
                let mode = PassMode::of(e.analysis, Formals::INDIRECT.result());
                (parameters(e, Formals::INDIRECT)?, mode)
            }
        };
        let result = self.calls.direct(e, e.function, &|position| arguments[position])?;
        self.arguments.clear();
        mode.pass(e, &mut self.arguments, &|| result)?;
        e.b.ret(&self.arguments)
    }

    fn body(&mut self, e: &mut IrEmitter) -> Fallible {
        let (analysis, formals) = (e.analysis, Formals::of(e.function));
        let (function, body) =
            (&analysis.code.functions[e.function], self.graph.functions[e.function]);
        e.b.reserve(self.expected_values(analysis, body.blocks))?;
        e.start_at(function.start)?;
        let arguments = match body.sole_entry {
            Some(context) => entry_arguments(e, context)?,
            None => parameters(e, formals)?,
        };
        formals
            .parameters()
            .zip(arguments)
            .try_for_each(|(it, val)| self.values.define(e, it, val))?;

        let first = body.blocks.at(0);
        self.blocks[first.index()] = Some(e.b.entry());
        for id in body.blocks.skip(1) {
            let is_last = matches!(self.graph.blocks[id].terminator, Terminator::Unreachable);
            let block = if is_last { e.b.cold_block() } else { e.b.block() }?;
            self.blocks[id.index()] = Some(block);
            for phi in
                self.graph.blocks[id].phis.filter(|&it| analysis.demands[it] != Demand::Nothing)
            {
                let val =
                    PassMode::of(analysis, phi).receive(e, &mut |e, ty| e.b.param(block, ty))?;
                self.values.define(e, phi, val)?;
            }
        }
        for id in body.blocks {
            let block = &self.graph.blocks[id];
            e.b.switch_to(self.block(id));
            e.block = &analysis.graph.blocks[id];
            if !block.continues {
                self.checks.forget();
            }
            self.mutator.forget_fresh();
            if !block.continues && id != first {
                e.forget_values();
            }
            if e.plan.is_metered {
                self.pay_for(e, id, body.blocks)?;
            }
            for node in block.nodes {
                let data = &self.graph.nodes[node];
                if self.unpolled.count(id, Some(data.op)) {
                    self.poll(e, data.pc)?;
                }
                self.node(e, node, data)?;
            }
            if self.unpolled.count(id, None) {
                self.poll(e, block.last)?;
            }
            self.unpolled.carry(id, block.terminator.edges());
            self.terminator(e, id, body.sole_entry.is_some())?;
        }
        Ok(())
    }

    /// About how many IR values a function with these blocks comes to: one for each node, and several more for
    /// the checks and the address of each that has an effect. The latter is capped, since an effect may need no
    /// check and what is reserved counts against the memory limit. The owner in a pair always takes many more.
    fn expected_values(&self, analysis: &Analysis<'_>, blocks: IdRange<SsaBlockId>) -> usize {
        let (graph, last) = (self.graph, blocks.at(blocks.len() - 1));
        let (start, last) = (graph.blocks[blocks.at(0)].start, &graph.blocks[last]);
        let end = last.start.index() + last.phis.len() + last.nodes.len();
        let effects_before = |node: usize| graph.effects.partition_point(|it| it.index() < node);
        let effects = &graph.effects[effects_before(start.index())..effects_before(end)];
        let moves_owner = |&&node: &&NodeId| {
            analysis.word_kinds[node] == WordKind::Pair
                && (analysis.demands[node] == Demand::Owner
                    || matches!(graph.op(node), SsaOp::Store { .. }))
        };
        let pairs = effects.iter().filter(moves_owner).count();
        let nodes = end - start.index();
        nodes + 2 * blocks.len() + (6 * effects.len()).min(2 * nodes) + 16 * (pairs + 1)
    }

    fn block(&self, block: SsaBlockId) -> Block {
        self.blocks[block.index()].expect("a function's blocks are made before any is filled")
    }

    /// Spends the fuel of a block, among those of a function, or adds it to the debt.
    #[inline(never)]
    fn pay_for(
        &mut self,
        e: &mut IrEmitter,
        id: SsaBlockId,
        blocks: IdRange<SsaBlockId>,
    ) -> Fallible {
        let block = &self.graph.blocks[id];
        e.start_at(block.last)?;
        let is_first = id == blocks.at(0);
        let frame = if is_first { e.analysis.code.functions[e.function].frame_fuel() } else { 0 };
        self.debts.prepare(self.graph)?;
        let owed = core::mem::take(self.debts.of(id)) + block.size;
        let edges = block.terminator.edges();
        let looks = is_first || edges.iter().any(|edge| edge.target <= id);
        // Otherwise each level of a recursion could run up a debt.
        let calls = |node| {
            matches!(self.graph.op(node), SsaOp::Call(Callee::Function(_) | Callee::Register(_)))
        };
        if !looks && !edges.is_empty() && !block.nodes.into_iter().any(calls) {
            *self.debts.of(id) = owed;
            return Ok(());
        }
        let amount = e.b.i64(i64::from(owed) + frame as i64)?;
        if looks {
            e.forget_values();
            return fuel::spend_and_look(e, amount);
        }
        fuel::spend(e, amount).map(drop)
    }

    #[cold]
    fn poll(&mut self, e: &mut IrEmitter, pc: Pc) -> Fallible {
        self.mutator.forget_fresh();
        e.forget_values();
        e.start_at(pc)?;
        e.b.poll()
    }

    fn node(&mut self, e: &mut IrEmitter, id: NodeId, node: &SsaNode) -> Fallible {
        let &SsaNode { op, pc, inputs: [first, second], .. } = node;
        let is_needless = e.analysis.demands[id] == Demand::Nothing || e.analysis.is_known(id);
        if is_needless && !op.has_effect() {
            return self.values.define_known(e, id);
        }
        if !op.is_refinement() {
            e.start_at(pc)?;
        }
        let val = match op {
            SsaOp::Const(value) => Val::number(e.b.i64(value)?),
            SsaOp::Address(of, offset) => {
                let owner = IrOwner::Fixed(e.analysis.objects().of_static(of));
                Val::relative(owner, e.b.i64(offset.into())?)
            }
            SsaOp::MapValue(map, offset) => {
                self.mutator.forget_fresh();
                e.forget_values();
                helper::first_value(e, map as usize, offset)?
            }
            SsaOp::Frame(_) => frame::new_frame(e, id)?,
            SsaOp::Length => Val::number(e.entry_len(ObjectId::MEMORY)?),
            SsaOp::Formal | SsaOp::Phi { .. } => return Ok(()),
            SsaOp::Alu(op, width) => {
                arithmetic::alu(e, id, op, width, [self.values[first], self.values[second]])?
            }
            SsaOp::Unary(op, width) => arithmetic::unary(e, id, op, width, self.values[first])?,
            SsaOp::Truncate { size, .. } => {
                arithmetic::unary(e, id, UnaryOp::ZeroExtend(size), Width::W64, self.values[first])?
            }
            SsaOp::LowHalf => arithmetic::low_half(e, &self.values, id)?,
            SsaOp::Compared { .. }
            | SsaOp::Accessed(_)
            | SsaOp::Indexed { .. }
            | SsaOp::Related { .. } => self.values[first],
            SsaOp::Load { size, signed, offset } => {
                // It faults even if its value is needless.
                let access = self.check(e, id, offset, size)?;
                if is_needless {
                    return self.values.define_known(e, id);
                }
                access.load(e, signed)?
            }
            SsaOp::Store { size, offset } => {
                return self.check(e, id, offset, size)?.store(
                    e,
                    &self.mutator,
                    self.values[second],
                );
            }
            SsaOp::Atomic { op, width, offset } => self
                .check(e, id, offset, width.into())?
                .atomic(e, &self.values, &self.mutator, op)?,
            SsaOp::Call(callee) => self.call(e, id, callee)?,
        };
        self.values.define(e, id, val)
    }

    /// Checks a load, a store or an atomic.
    #[cfg_attr(not(stillpoint_small), inline(always))]
    fn check(
        &mut self,
        e: &mut IrEmitter,
        node: NodeId,
        offset: i16,
        size: Size,
    ) -> Fallible<CheckedAccess> {
        let SsaNode { op, inputs: [pointer, _], .. } = self.graph.nodes[node];
        let writes = !matches!(op, SsaOp::Load { .. });
        let at = self.checks.access(e, &self.values, (pointer, offset), size.bytes(), writes)?;
        Ok(CheckedAccess { node, at, size })
    }

    #[inline(never)]
    fn call(&mut self, e: &mut IrEmitter, node: NodeId, callee: Callee) -> Fallible<Val> {
        self.mutator.forget_fresh();
        e.forget_values();
        let result = self.dispatch(e, node, callee)?;
        if (e.analysis.resizes_packet || e.analysis.ends_loans)
            && !matches!(callee, Callee::Builtin(_))
        {
            self.checks.forget();
            e.forget_values();
        }
        if e.plan.is_metered
            && let Some(amount) = fuel::of_call(e, &self.values, node, callee, result)?
        {
            self.mutator.forget_fresh();
            e.forget_values();
            fuel::spend_and_look(e, amount)?;
        }
        Ok(result)
    }

    fn dispatch(&mut self, e: &mut IrEmitter, node: NodeId, callee: Callee) -> Fallible<Val> {
        let (values, checks) = (&self.values, &mut self.checks);
        let memory_call = |request| MemoryCall { values, node, request };
        match callee {
            Callee::Function(callee) => self.calls.direct(e, callee, &|it| values.input(node, it)),
            Callee::Register(_) => self.calls.indirect(e, values, checks, node),
            Callee::Helper(helper) => HelperCall { values, node, helper }.lower(e, checks),
            Callee::Builtin(Builtin::Room) => {
                call_bridge(e, values, node, Upcall::Room as usize, &[Some(Parameter::Number)])
            }
            Callee::Builtin(Builtin::Size) => {
                measure(e, values, checks, (node, Upcall::Size)).map(Val::number)
            }
            Callee::Builtin(Builtin::Trap) => {
                call_bridge(e, values, node, Upcall::Trap as usize, &[])
            }
            Callee::Builtin(Builtin::Exit) => {
                call_bridge(e, values, node, Upcall::Exit as usize, &[Some(Parameter::Number)])
            }
            Callee::Builtin(Builtin::Allocate) => self.mutator.allocate(e, values, node, false),
            Callee::Builtin(Builtin::TryAllocate) => self.mutator.allocate(e, values, node, true),
            Callee::Builtin(Builtin::Length) => {
                measure(e, values, checks, (node, Upcall::Length)).map(Val::number)
            }
            Callee::Builtin(Builtin::Copy) => memory_call(Upcall::Copy).lower(e, checks),
            Callee::Builtin(Builtin::Fill) => memory_call(Upcall::Fill).lower(e, checks),
            Callee::Builtin(Builtin::Compare) => memory_call(Upcall::Compare).lower(e, checks),
        }
    }

    fn terminator(&mut self, e: &mut IrEmitter, id: SsaBlockId, to_host: bool) -> Fallible {
        let block = &self.graph.blocks[id];
        e.start_at(block.last)?;
        self.arguments.clear();
        let (analysis, result) = (e.analysis, Formals::of(e.function).result());
        let mode = || if to_host { PassMode::bits() } else { PassMode::of(analysis, result) };
        match block.terminator {
            Terminator::Jump(edge) => self.jump(e, id, edge),
            // The IR's `unreachable` would mark the function as one that speculates, which costs more passes.
            Terminator::Unreachable => {
                let zero = Val::number(e.b.i64(0)?);
                mode().pass(e, &mut self.arguments, &|| zero)?;
                e.b.ret(&self.arguments)
            }
            Terminator::Return(mut value) => {
                // Demand stops at a result that the facts give, so `value` was not lowered.
                if to_host && e.analysis.is_known(result) {
                    self.values.define_known(e, result)?;
                    value = result;
                }
                mode().pass(e, &mut self.arguments, &|| self.values[value])?;
                e.b.ret(&self.arguments)
            }
            Terminator::Branch(test, [taken, untaken]) => {
                let holds = arithmetic::compare(e, &self.values, test)?;
                let (taken, split) = (self.target(e, id, taken)?, self.arguments.len());
                let untaken = self.target(e, id, untaken)?;
                let (first, second) = self.arguments.split_at(split);
                e.b.branch(holds, (taken, first), (untaken, second))
            }
        }
    }

    /// Appends the arguments for the phis at the end of `edge`, and gives its block.
    fn pass_along(&mut self, e: &mut IrEmitter, edge: SsaEdge) -> Fallible<Block> {
        for &(source, phi) in self.graph.phi_inputs(edge) {
            PassMode::of(e.analysis, phi).pass(e, &mut self.arguments, &|| self.values[source])?;
        }
        Ok(self.block(edge.target))
    }

    fn jump(&mut self, e: &mut IrEmitter, source: SsaBlockId, edge: SsaEdge) -> Fallible {
        if let due @ 1.. = self.debts.carry(source, edge) {
            let amount = e.b.i64(due.into())?;
            fuel::spend(e, amount)?;
        }
        let (start, target) = (self.arguments.len(), self.pass_along(e, edge)?);
        e.b.jump(target, &self.arguments[start..])?;
        self.arguments.truncate(start);
        Ok(())
    }

    /// The block that a branch goes to for `edge`, whose arguments this appends. A conversion may
    /// rely on the branch's outcome, so an edge that needs one is split, as is one on which fuel is due.
    fn target(&mut self, e: &mut IrEmitter, block: SsaBlockId, edge: SsaEdge) -> Fallible<Block> {
        let converts = |&(source, phi): &(NodeId, NodeId)| {
            let pointer = self.values.get(source).filter(|val| val.owner != IrOwner::None);
            pointer.is_some_and(|pointer| !PassMode::of(e.analysis, phi).fits(pointer))
        };
        if !self.graph.phi_inputs(edge).iter().any(converts) && self.debts.carry(block, edge) == 0 {
            return self.pass_along(e, edge);
        }
        let (from, split) = (e.b.current_block(), e.b.block()?);
        e.b.switch_to(split);
        self.jump(e, block, edge)?;
        e.b.switch_to(from);
        Ok(split)
    }
}

/// What the host calls an entry with.
fn entry_arguments(e: &mut IrEmitter, context: usize) -> Fallible<[Val; PARAMETERS]> {
    let (zero, context) = (e.b.i64(0)?, &e.analysis.code.contexts[context]);
    let (mut arguments, object) = ([Val::number(zero); PARAMETERS], ObjectId::of_context(context));
    arguments[0] = match object {
        ObjectId::MEMORY if e.plan.raw_loans => {
            Val::number(e.entry_field(object, state::LOAN_DATA)?)
        }
        _ => Val::relative(IrOwner::Fixed(object), zero),
    };
    let len = Formals::of(e.function).parameters().at(1);
    if context.size.is_none() && e.analysis.demands[len] != Demand::Nothing {
        arguments[1] = Val::number(e.entry_len(object)?);
    }
    Ok(arguments)
}

fn parameters(e: &mut IrEmitter, formals: Formals) -> Fallible<[Val; PARAMETERS]> {
    let (mut vals, mut positions) = ([Val::number(e.b.context()); PARAMETERS], 0..);
    let next =
        &mut |e: &mut IrEmitter, _| Ok(e.b.params(e.b.entry())[positions.next().unwrap_or(0)]);
    for (val, parameter) in vals.iter_mut().zip(formals.parameters()) {
        *val = PassMode::of(e.analysis, parameter).receive(e, next)?;
    }
    Ok(vals)
}
