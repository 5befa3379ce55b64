//! Tests that run the stages by hand, on IR that no pass has touched.

mod layout;
mod memory;
mod merge;
mod schedule;

use std::string::{String, ToString};
use std::vec::Vec;

use allocator_api2::alloc::Global;
use stillpoint_mem::Memory;

use super::inst::Op;
use super::memory::MemoryOperand;
use super::*;
use crate::analysis::Flow;
use crate::text;
use crate::x64::{ModuleEmitter, Object};

/// Selects and allocates `@f` of `source`, and hands it to `test`.
fn allocated<T>(source: &str, test: impl FnOnce(&mut MFunction<'_>) -> T) -> T {
    allocated_for(Target { sse: true, ..Target::default() }, source, test)
}

fn allocated_for<T>(target: Target, source: &str, test: impl FnOnce(&mut MFunction<'_>) -> T) -> T {
    let module = text::parse(source, &Global).unwrap();
    let f = module.body(module.find("f").unwrap()).unwrap();
    let arena = Arena::new(module.memory());
    let mut code =
        select(f, &module, &target, &Flow::new(f, &arena).unwrap(), true, &arena).unwrap();
    allocate(&mut code, true).unwrap();
    test(&mut code)
}

fn object(code: &mut MFunction<'_>) -> Object<'static> {
    lay_out(code).unwrap();
    let (memory, options) = (Memory::new(&Global), crate::Options::default());
    let mut out = ModuleEmitter::new(memory, code.target, code.module, &options).unwrap();
    emit(code, &mut out).unwrap();
    out.finish(code.module).unwrap()
}

/// The instructions that `wanted` accepts, in the order of the layout.
fn find(code: &MFunction<'_>, wanted: impl Fn(Op) -> bool) -> Vec<InstId> {
    let insts = code.layout().flat_map(|block| code.insts_of(block)).copied();
    insts.filter(|&inst| wanted(code.insts[inst].form.op)).collect()
}

fn operands(code: &MFunction<'_>, inst: InstId) -> Vec<MemoryOperand> {
    let mut operands = Vec::new();
    code.memory_of(inst, |operand| operands.push(operand));
    operands
}

/// The memory operands of `inst` as text.
fn described(code: &MFunction<'_>, inst: InstId) -> Vec<String> {
    operands(code, inst).iter().map(ToString::to_string).collect()
}
