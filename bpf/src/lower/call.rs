//! Calls: to functions, through pointers, and over the bridge to the host.
//!
//! The bridge gets the bits of the arguments in registers, and their owners and the request in the state:
//!
//! ```text
//! ; helper 0 takes a pointer and a number
//! call 0              store [context+ARGUMENT_OWNERS], owner
//!                     store [context+REQUEST], Upcall::Helper + 0
//!                     v1: i64, v2: ref = call @stillpoint_bridge(context, r1, r2, 0, 0, 0)
//! ```

use stillpoint_codegen::ir::BinaryOp::And;
use stillpoint_codegen::ir::Condition::{Eq, Ne};
use stillpoint_codegen::ir::Type::I64;
use stillpoint_codegen::ir::{CallKind, Callee, Func, Value};
use stillpoint_mem::{Fallible, Id, Memory, Vec};

use super::check::AccessChecks;
use super::convention::{PassMode, signature};
use super::emit::{IrEmitter, IrOwner, STATE, Val};
use super::value::NodeValues;
use crate::abi::state::{self, FUNCTION, HostFunction, Upcall};
use crate::analysis::{Demand, Formals, NodeId};
use crate::model::{FunctionId, Parameter, Reg};

/// How many registers the bridge gets.
const ARGUMENTS: usize = Reg::ARGUMENTS.len();

/// Calls the program's own functions.
pub struct FunctionCalls<'l> {
    /// The body of each.
    bodies: &'l [Func],
    /// Those of the call that is being built.
    arguments: Vec<'l, Value>,
}

impl<'l> FunctionCalls<'l> {
    pub fn new(bodies: &'l [Func], memory: Memory<'l>) -> Self {
        FunctionCalls { bodies, arguments: Vec::new(memory) }
    }

    /// Calls `function` with the `argument` at each position that it takes.
    pub fn direct(
        &mut self,
        e: &mut IrEmitter,
        function: FunctionId,
        argument: &dyn Fn(usize) -> Val,
    ) -> Fallible<Val> {
        self.call(e, (self.bodies[function.index()].into(), Formals::of(function)), argument)
    }

    fn call(
        &mut self,
        e: &mut IrEmitter,
        (callee, formals): (Callee, Formals),
        argument: &dyn Fn(usize) -> Val,
    ) -> Fallible<Val> {
        self.arguments.clear();
        for (position, node) in formals.parameters().enumerate() {
            PassMode::of(e.analysis, node).pass(e, &mut self.arguments, &|| argument(position))?;
        }
        let (call, mut results) = (e.b.call(callee, &self.arguments)?, 0..);
        let mode = PassMode::of(e.analysis, formals.result());
        mode.receive(e, &mut |e, _| Ok(e.b.result(call, results.next().unwrap_or(0))))
    }

    /// `callx`, which calls the owner of its target if that is a function and `offset == 0`, and else the
    /// helper whose number the bits are.
    pub fn indirect(
        &mut self,
        e: &mut IrEmitter,
        values: &NodeValues,
        checks: &mut AccessChecks,
        node: NodeId,
    ) -> Fallible<Val> {
        let target_node = e.analysis.graph.input(node, Formals::NODES);
        let (target, facts) = (values[target_node], e.facts(target_node, values[target_node]));
        // A function keeps the address of its code where another object has its first word.
        let call_function = |this: &mut Self, e: &mut IrEmitter| {
            let code = e.header(target.non_null(), I64, 0)?;
            let signature = signature(e.b.module(), e.analysis, Formals::INDIRECT)?;
            let callee = Callee::Indirect(code, signature, CallKind::Compiled);
            this.call(e, (callee, Formals::INDIRECT), &|position| values.input(node, position))
        };
        let may_call_helper = e.analysis.may_call_helper(node);
        if facts.only_functions && facts.offset.within(0, 0) && !may_call_helper {
            checks.require_owner(e, target, 0)?;
            return call_function(self, e);
        }

        let (flag, offset) = (e.flag(target, FUNCTION)?, e.offset(target)?);
        let (has_flag, at_start) = (e.b.compare_imm(Ne, flag, 0)?, e.b.compare_imm(Eq, offset, 0)?);
        let (is_function, bits) = (e.b.binary(And, has_flag, at_start)?, e.bits(target)?);
        if !may_call_helper {
            checks.require(e, is_function, bits, 0)?;
            return call_function(self, e);
        }

        let [to_function, to_helper, done] = [e.b.block()?, e.b.block()?, e.b.block()?];
        e.b.branch(is_function, (to_function, &[]), (to_helper, &[]))?;
        let (mode, any) = (PassMode::of(e.analysis, node), [Some(Parameter::Object); ARGUMENTS]);
        for block in [to_function, to_helper] {
            e.b.switch_to(block);
            let result = if block == to_function {
                call_function(self, e)?
            } else {
                e.b.store(STATE, e.b.context(), state::TARGET, bits)?;
                call_bridge(e, values, node, Upcall::Numbered as usize, &any)?
            };
            self.arguments.clear();
            mode.pass(e, &mut self.arguments, &|| result)?;
            e.b.jump(done, &self.arguments)?;
        }
        e.b.switch_to(done);
        mode.receive(e, &mut |e, ty| e.b.param(done, ty))
    }
}

/// Makes a [`Upcall`] of the bridge, with the inputs of `node`.
pub fn call_bridge(
    e: &mut IrEmitter,
    values: &NodeValues,
    node: NodeId,
    request: usize,
    parameters: &[Option<Parameter>],
) -> Fallible<Val> {
    let (mut arguments, context) = ([e.b.i64(0)?; ARGUMENTS], e.b.context());
    for (position, parameter) in parameters.iter().enumerate().filter(|(_, it)| it.is_some()) {
        let val = values.input(node, position);
        arguments[position] = e.bits(val)?;
        if parameter.is_some_and(Parameter::has_owner) && val.owner != IrOwner::None {
            e.use_header(val);
            let owner = e.reference(val.owner)?;
            e.b.store(STATE, context, state::ARGUMENT_OWNERS + 8 * position as i32, owner)?;
        }
    }
    let call = upcall(e, request, &arguments)?;
    let owner = match e.analysis.demands[node] {
        Demand::Owner => IrOwner::Dynamic(e.b.result(call, 1)),
        _ => IrOwner::None,
    };
    Ok(Val::absolute(owner, e.b.result(call, 0)))
}

/// Calls the bridge with the bits of its first arguments. The call's results are bits and an owner.
pub fn upcall(e: &mut IrEmitter, request: usize, bits: &[Value]) -> Fallible<Value> {
    let (mut arguments, context) = ([e.b.i64(0)?; 1 + ARGUMENTS], e.b.context());
    arguments[0] = context;
    arguments[1..][..bits.len()].copy_from_slice(bits);
    let request = e.b.i64(request as i64)?;
    e.b.store(STATE, context, state::REQUEST, request)?;
    e.call_host(HostFunction::Bridge, &arguments)
}
