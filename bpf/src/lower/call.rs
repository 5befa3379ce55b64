//! Calls: to functions, through pointers, and over the bridge to the host.

use stillpoint_codegen::ir::BinaryOp::And;
use stillpoint_codegen::ir::Condition::{Eq, Ne};
use stillpoint_codegen::ir::Type::I64;
use stillpoint_codegen::ir::{self, CallKind, Value};
use stillpoint_mem::{Fallible, Id};

use super::value::{Form, Owner, STATE, Val};
use super::{Lowerer, signature};
use crate::abi::state;
use crate::abi::state::{FUNCTION, Guard, GuardSite, Upcall};
use crate::analysis::{Boundary, Demand, NodeId};
use crate::model::{Builtin, Callee, FunctionId, Parameter, Reg};

/// How many registers a call passes.
pub const ARGUMENTS: usize = Reg::ARGUMENTS.len();

impl Lowerer<'_, '_> {
    #[inline(never)]
    pub fn call(&mut self, node: NodeId, callee: Callee) -> Fallible {
        self.fresh = None;
        self.recent.forget_values();
        let val = match callee {
            Callee::Function(function) => {
                let func = self.funcs[function.index()];
                self.call_across(node, func.into(), Boundary::of(function))?
            }
            Callee::Helper(helper) => {
                let parameters = self.analysis.code.helpers[helper].parameters;
                self.request(node, Upcall::Helper as usize + helper.index(), &parameters)?
            }
            Callee::Builtin(Builtin::Allocate) => self.allocate_site(node, false)?,
            Callee::Builtin(Builtin::TryAllocate) => self.allocate_site(node, true)?,
            Callee::Builtin(Builtin::Room) => {
                self.request(node, Upcall::Room as usize, &[Some(Parameter::Number)])?
            }
            Callee::Builtin(Builtin::Length) => Val::number(self.length(node)?),
            Callee::Builtin(Builtin::Copy) => self.memory_function(node, Upcall::Copy)?,
            Callee::Builtin(Builtin::Fill) => self.memory_function(node, Upcall::Fill)?,
            Callee::Builtin(Builtin::Compare) => self.memory_function(node, Upcall::Compare)?,
            Callee::Register(_) => self.call_through(node)?,
        };
        self.define(node, val)
    }

    fn call_across(
        &mut self,
        node: NodeId,
        callee: ir::Callee,
        boundary: Boundary,
    ) -> Fallible<Val> {
        self.operands.clear();
        for (position, parameter) in boundary.parameters().enumerate() {
            self.pass_node(self.analysis.graph.input(node, position), parameter)?;
        }
        self.call_with_operands(callee, boundary)
    }

    fn call_with_operands(&mut self, callee: ir::Callee, boundary: Boundary) -> Fallible<Val> {
        let (call, mut results) = (self.b.call(callee, self.operands)?, 0..);
        self.receive(Form::of(self.analysis, boundary.result()), &mut |this, _| {
            Ok(this.b.result(call, results.next().unwrap_or(0)))
        })
    }

    /// Calls a function with values that are not nodes. Those that it does not take may be missing.
    pub fn call_function(&mut self, function: FunctionId, arguments: &[Val]) -> Fallible<Val> {
        let boundary = Boundary::of(function);
        self.operands.clear();
        for (parameter, &argument) in boundary.parameters().zip(arguments) {
            self.pass(Form::of(self.analysis, parameter), argument)?;
        }
        self.call_with_operands(self.funcs[function.index()].into(), boundary)
    }

    /// `callx`.
    fn call_through(&mut self, node: NodeId) -> Fallible<Val> {
        let target_node = self.analysis.graph.input(node, Boundary::NODES);
        let (target, shape) = (self.val(target_node), self.shape(target_node));
        let may_call_helper = self.analysis.may_call_helper(node);
        let is_exact = shape.only_functions && shape.offset.within(0, 0);
        if is_exact && !may_call_helper {
            let target = self.require_owner(target, 0)?;
            return self.call_code_of(node, target);
        }

        let (flag, offset) = (self.flag(target, FUNCTION)?, self.offset(target)?);
        let (has_flag, at_start) =
            (self.b.compare_imm(Ne, flag, 0)?, self.b.compare_imm(Eq, offset, 0)?);
        let (is_function, bits) = (self.b.binary(And, has_flag, at_start)?, self.bits(target)?);
        let function = Val { nullable: false, ..target };
        if !may_call_helper {
            let site = GuardSite::at(0);
            self.guard(is_function, Guard::Owner, site, &[bits])?;
            return self.call_code_of(node, function);
        }

        let [to_function, to_helper, done] = [self.b.block()?, self.b.block()?, self.b.block()?];
        self.b.branch(is_function, (to_function, &[]), (to_helper, &[]))?;
        let form = Form::of(self.analysis, node);
        for block in [to_function, to_helper] {
            self.b.switch_to(block);
            let result = if block == to_function {
                self.call_code_of(node, function)?
            } else {
                self.b.store(STATE, self.b.context(), state::TARGET, bits)?;
                self.request(
                    node,
                    Upcall::Numbered as usize,
                    &[Some(Parameter::Object); ARGUMENTS],
                )?
            };
            self.operands.clear();
            self.pass(form, result)?;
            self.b.jump(done, self.operands)?;
        }
        self.b.switch_to(done);
        self.receive(form, &mut |this, ty| this.b.param(done, ty))
    }

    fn call_code_of(&mut self, node: NodeId, function: Val) -> Fallible<Val> {
        let code = self.header(function, I64, 0)?;
        let signature = signature(self.b.module(), self.analysis, Boundary::INDIRECT)?;
        let callee = ir::Callee::Indirect(code, signature, CallKind::Compiled);
        self.call_across(node, callee, Boundary::INDIRECT)
    }

    /// Calls the bridge with the inputs of `node`.
    pub fn request(
        &mut self,
        node: NodeId,
        request: usize,
        parameters: &[Option<Parameter>],
    ) -> Fallible<Val> {
        let mut arguments: [Value; ARGUMENTS + 1] = [self.b.i64(0)?; ARGUMENTS + 1];
        let context = self.b.context();
        arguments[0] = context;
        for (position, parameter) in parameters.iter().enumerate().filter(|(_, it)| it.is_some()) {
            let val = self.input(node, position);
            arguments[position + 1] = self.bits(val)?;
            if *parameter != Some(Parameter::Number) && val.owner != Owner::None {
                let owner = self.reference(val.owner)?;
                self.b.store(
                    STATE,
                    context,
                    state::ARGUMENT_OWNERS + 8 * position as i32,
                    owner,
                )?;
            }
        }
        let (request, bridge) =
            (self.b.i64(request as i64)?, self.imports.bridge(self.b.module())?);
        self.b.store(STATE, context, state::REQUEST, request)?;
        let call = self.b.call(bridge, &arguments)?;
        let owner = match self.analysis.demands[node] {
            Demand::Owner => Owner::Dynamic(self.b.result(call, 1)),
            _ => Owner::None,
        };
        Ok(Val::absolute(owner, self.b.result(call, 0)))
    }
}
