//! The functions in Rust that compiled code calls.
//!
//! The `unsafe` here relies on two invariants, which the translator keeps:
//!
//! 1. **Host call.** Compiled code has called the running import, which is declared `host`.
//! 2. **Slot.** A pointer and a count stand for so many values in a slot of the caller's frame.

use alloc::vec::Vec;
use core::slice;

use stillpoint_codegen::Fallible;
use stillpoint_codegen::ir::Type::{I32, I64, Ref};
use stillpoint_codegen::ir::{CallKind, Declaration, Func, Module, Param, Type};
use stillpoint_runtime::Trap;

use crate::bytecode::FunctionId;
use crate::value::{Object, Value};
use crate::vm::Vm;

/// Each has the name of its function below.
#[derive(Clone, Copy)]
pub struct Imports {
    pub side_exit: Func,
    pub execute: Func,
    pub enter: Func,
    pub are_equal_strings: Func,
}

impl Imports {
    pub fn declare(module: &mut Module<'_>) -> Fallible<Imports> {
        use CallKind::{Host, Leaf};
        let mut import = |name, kind, address: *const (), params: &[Type], result| {
            let params: Vec<Param> = params.iter().map(|&ty| ty.into()).collect();
            let signature = module.add_signature(&params, &[result])?;
            module.declare(name, Declaration::import(signature, kind, address as u64))
        };
        Ok(Imports {
            side_exit: import("side_exit", Host, side_exit as _, &[I64], Ref)?,
            execute: import("execute", Host, execute as _, &[I64; 5], Ref)?,
            enter: import("enter", Host, enter as _, &[I64; 4], Ref)?,
            are_equal_strings: import(
                "equal",
                Leaf,
                are_equal_strings as _,
                &[I64, Ref, Ref],
                I32,
            )?,
        })
    }
}

/// Gives a host function's result to compiled code, or else ends the call of that code.
///
/// # Safety
/// Host call.
unsafe fn answer(vm: &Vm<'_>, result: Result<Value, Trap>) -> Value {
    result.unwrap_or_else(|trap| {
        // SAFETY: Host call.
        unsafe { vm.thread.raise(trap) };
        Value::NIL
    })
}

/// Pushes the `operands`, which makes roots of them, and has `work` replace them by one value.
///
/// # Safety
/// Host call.
unsafe fn with_operands(
    vm: &Vm<'_>,
    operands: &[Value],
    work: impl FnOnce() -> Result<(), Trap>,
) -> Value {
    let result = vm.reserve(operands.len() + 1).and_then(|()| {
        operands.iter().for_each(|&operand| vm.stack.push(operand));
        work()
    });
    // SAFETY: Host call.
    unsafe { answer(vm, result.map(|()| vm.stack.pop())) }
}

/// Runs the rest of the calling function, from the instruction whose guard has failed.
unsafe extern "sysv64" fn side_exit(vm: &Vm<'_>) -> Value {
    // SAFETY: Host call.
    unsafe { answer(vm, vm.finish_frame(None)) }
}

/// Runs one instruction.
unsafe extern "sysv64" fn execute(
    vm: &Vm<'_>,
    operands: *const Value,
    count: usize,
    function: FunctionId,
    pc: usize,
) -> Value {
    let (op, site) = (vm.program.functions[function].code[pc], &vm.profiles[function].sites[pc]);
    // SAFETY: Host call and Slot.
    unsafe { with_operands(vm, slice::from_raw_parts(operands, count), || vm.execute(op, site)) }
}

/// Calls a function that had no compiled code, with the given frame.
unsafe extern "sysv64" fn enter(
    vm: &Vm<'_>,
    frame: *const Value,
    count: usize,
    function: FunctionId,
) -> Value {
    let base = vm.stack.len();
    // SAFETY: Host call and Slot.
    unsafe { with_operands(vm, slice::from_raw_parts(frame, count), || vm.enter(function, base)) }
}

extern "sysv64" fn are_equal_strings(vm: &Vm<'_>, a: Object, b: Object) -> u32 {
    vm.are_equal_strings(a, b).into()
}
