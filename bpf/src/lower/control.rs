//! Function bodies: their parameters, blocks and edges, and the small branches within an
//! instruction.

use stillpoint_codegen::ir::{self, Type, Value};
use stillpoint_mem::{Fallible, Id};

use super::Lowerer;
use super::call::ARGUMENTS;
use super::value::{Form, Owner, Val};
use crate::abi::{ObjectId, state};
use crate::analysis::{Block, BlockId, Boundary, Demand, Edge, End, Node, NodeId, Op};
use crate::model::{EntryKind, Pc, UnaryOp, Width};

impl Lowerer<'_, '_> {
    /// What the host calls an entry with.
    fn entry_arguments(&mut self, kind: EntryKind) -> Fallible<[Val; ARGUMENTS]> {
        let zero = self.b.i64(0)?;
        let mut arguments = [Val::number(zero); ARGUMENTS];
        match kind {
            EntryKind::Xdp => arguments[0] = Val::relative(Owner::Fixed(ObjectId::CONTEXT), zero),
            EntryKind::Memory => {
                arguments[0] = match self.plan.bare_loans {
                    false => Val::relative(Owner::Fixed(ObjectId::MEMORY), zero),
                    true => Val::number(self.of_entry_loan(ObjectId::MEMORY, state::LOAN_DATA)?),
                };
                let len = Boundary::of(self.function).parameters().at(1);
                if self.analysis.demands[len] != Demand::Nothing {
                    arguments[1] = Val::number(self.entry_len(ObjectId::MEMORY)?);
                }
            }
        }
        Ok(arguments)
    }

    fn parameters(&mut self, boundary: Boundary) -> Fallible<[Val; ARGUMENTS]> {
        let (mut vals, mut positions) = ([Val::number(self.b.context()); ARGUMENTS], 0..);
        for (val, parameter) in vals.iter_mut().zip(boundary.parameters()) {
            *val = self.receive(Form::of(self.analysis, parameter), &mut |this, _| {
                Ok(this.b.params(this.b.entry())[positions.next().unwrap_or(0)])
            })?;
        }
        Ok(vals)
    }

    /// The body of a function that calls the one being lowered, for the host or else for `callx`.
    pub fn adapter(&mut self, entry: Option<EntryKind>) -> Fallible {
        let (arguments, form) = match entry {
            Some(kind) => (self.entry_arguments(kind)?, Form::NUMBER),
            None => {
                let result = Form::of(self.analysis, Boundary::INDIRECT.result());
                (self.parameters(Boundary::INDIRECT)?, result)
            }
        };
        let result = self.call_function(self.function, &arguments)?;
        self.operands.clear();
        self.pass(form, result)?;
        self.b.ret(self.operands)
    }

    pub fn body(&mut self) -> Fallible {
        let (analysis, boundary) = (self.analysis, Boundary::of(self.function));
        let body = analysis.graph.bodies[self.function];
        let function = &analysis.code.functions[self.function];
        self.b.reserve(2 * function.pcs().len())?;
        self.start_at(function.start)?;
        let arguments = match body.sole_entry {
            Some(kind) => self.entry_arguments(kind)?,
            None => self.parameters(boundary)?,
        };
        boundary.parameters().zip(arguments).try_for_each(|(node, val)| self.define(node, val))?;

        self.blocks[body.blocks.at(0).index()] = Some(self.b.entry());
        for id in body.blocks.skip(1) {
            let block = self.b.block()?;
            self.blocks[id.index()] = Some(block);
            for phi in
                analysis.graph.blocks[id].phis.filter(|&it| analysis.demands[it] != Demand::Nothing)
            {
                let val =
                    self.receive(Form::of(analysis, phi), &mut |this, ty| this.b.param(block, ty))?;
                self.define(phi, val)?;
            }
        }
        for id in body.blocks {
            let block = &analysis.graph.blocks[id];
            self.b.switch_to(self.block(id));
            (self.length, self.header, self.fresh) = (block.length, block.header.get(), None);
            if !block.continues && id != body.blocks.at(0) {
                self.recent.forget();
            }
            for node in block.nodes {
                let Node { op, pc, .. } = analysis.graph.nodes[node];
                self.count_work(id, op, pc)?;
                self.node(node)?;
            }
            self.count_work(id, Op::Boundary, block.last)?;
            self.pass_work_on(id);
            self.end(block, body.sole_entry.is_some())?;
        }
        Ok(())
    }

    fn block(&self, block: BlockId) -> ir::Block {
        self.blocks[block.index()].expect("a function's blocks are made before any is filled")
    }

    /// Defines a node that the facts give in full, or that nothing uses.
    pub fn define_known(&mut self, node: NodeId) -> Fallible {
        match self.analysis.demands[node] {
            Demand::Nothing => Ok(()),
            _ => self.define(node, Val::number(self.b.context())),
        }
    }

    fn node(&mut self, node: NodeId) -> Fallible {
        let data @ &Node { op, pc, .. } = &self.analysis.graph.nodes[node];
        if !op.has_effect()
            && (self.analysis.demands[node] == Demand::Nothing || self.analysis.is_known(node))
        {
            return self.define_known(node);
        }
        if !op.is_refinement() {
            self.start_at(pc)?;
        }
        let val = match op {
            Op::Const(value) => Val::number(self.b.i64(value)?),
            Op::Address(of, offset) => {
                let owner = Owner::Fixed(self.analysis.objects().of_static(of));
                Val::relative(owner, self.b.i64(offset.into())?)
            }
            Op::Frame(_) => self.frame(node)?,
            Op::Length => Val::number(self.entry_len(ObjectId::MEMORY)?),
            Op::Boundary | Op::Phi { .. } => return Ok(()),
            Op::Alu(op, width) => self.alu(node, data, op, width)?,
            Op::Unary(op, width) => Val::number(self.unary(node, op, width)?),
            Op::Narrow { size, .. } => {
                Val::number(self.unary(node, UnaryOp::ZeroExtend(size), Width::W64)?)
            }
            Op::Compared { .. } | Op::Accessed(_) | Op::Indexed { .. } => self.input(node, 0),
            Op::Load { size, signed, offset } => return self.load(node, size, signed, offset),
            Op::Store { size, offset } => return self.store(node, size, offset),
            Op::Atomic { op, width, offset } => return self.atomic(node, op, width, offset),
            Op::Call(callee) => return self.call(node, callee),
        };
        self.define(node, val)
    }

    #[inline]
    pub fn start_at(&mut self, pc: Pc) -> Fallible {
        self.recent.start_node(self.b.current_block());
        self.b.set_source(pc.index() as u32)
    }

    fn end(&mut self, block: &Block, returns_to_host: bool) -> Fallible {
        self.start_at(block.last)?;
        self.operands.clear();
        match block.end {
            End::Jump(edge) => self.jump(edge),
            End::Return(value) => {
                let result = Boundary::of(self.function).result();
                if !returns_to_host {
                    self.pass_node(value, result)?;
                } else if self.analysis.is_known(result) {
                    self.define_known(result)?;
                    self.pass(Form::NUMBER, self.val(result))?;
                } else {
                    self.pass(Form::NUMBER, self.val(value))?;
                }
                self.b.ret(self.operands)
            }
            End::Branch { condition, width, operands, edges } => {
                let holds = self.test(condition, width, operands)?;
                let taken = self.enter(edges[0])?;
                let split = self.operands.len();
                let untaken = self.enter(edges[1])?;
                let (first, second) = self.operands.split_at(split);
                self.b.branch(holds, (taken, first), (untaken, second))
            }
        }
    }

    fn pass_along(&mut self, edge: Edge) -> Fallible {
        let flows = self.analysis.graph.flows_along(edge);
        flows.iter().try_for_each(|&(source, phi)| self.pass_node(source, phi))
    }

    fn jump(&mut self, edge: Edge) -> Fallible {
        let start = self.operands.len();
        self.pass_along(edge)?;
        self.b.jump(self.block(edge.target), &self.operands[start..])?;
        self.operands.truncate(start);
        Ok(())
    }

    /// The block that a branch goes to for `edge`, whose arguments this appends. A conversion may
    /// rely on the branch's outcome, so an edge that needs one gets a block of its own.
    fn enter(&mut self, edge: Edge) -> Fallible<ir::Block> {
        let is_free = self.analysis.graph.flows_along(edge).iter().all(|&(source, phi)| {
            let converts =
                |val: Val| val.owner != Owner::None && !Form::of(self.analysis, phi).fits(val);
            !self.vals[source.index()].is_some_and(converts)
        });
        if is_free {
            return self.pass_along(edge).map(|()| self.block(edge.target));
        }
        let (from, own) = (self.b.current_block(), self.b.block()?);
        self.b.switch_to(own);
        self.jump(edge)?;
        self.b.switch_to(from);
        Ok(own)
    }

    /// Runs what `emit` emits only if `holds`, or always if there is no condition.
    pub fn when(
        &mut self,
        holds: Option<Value>,
        emit: &mut dyn FnMut(&mut Self) -> Fallible,
    ) -> Fallible {
        let Some(holds) = holds else { return emit(self) };
        let (then, done) = (self.b.block()?, self.b.block()?);
        self.b.branch(holds, (then, &[]), (done, &[]))?;
        self.b.switch_to(then);
        emit(self)?;
        self.b.jump(done, &[])?;
        self.b.switch_to(done);
        Ok(())
    }

    /// The value of `emit` for whichever way `unusual` turns out.
    pub fn choose(
        &mut self,
        unusual: Value,
        ty: Type,
        emit: &mut dyn FnMut(&mut Self, bool) -> Fallible<Value>,
    ) -> Fallible<Value> {
        let (common, rare, done) = (self.b.block()?, self.b.cold_block()?, self.b.block()?);
        self.b.branch(unusual, (rare, &[]), (common, &[]))?;
        for block in [common, rare] {
            self.b.switch_to(block);
            let value = emit(self, block == rare)?;
            self.b.jump(done, &[value])?;
        }
        self.b.switch_to(done);
        self.b.param(done, ty)
    }
}
