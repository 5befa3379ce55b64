//! Generated SSA on Stillpoint.

use anyhow::Result;
use stillpoint_alloc::{Allocator, ExecutableCode, MappedCode, WritableCode};
use stillpoint_codegen::OutOfMemory;
use stillpoint_codegen::ir::{
    self, Access, BinaryOp, Builder, CallKind, Condition, Declaration, Func, Module, Strategy,
};
use stillpoint_codegen::tables::{LineTable, StackMaps};
use stillpoint_codegen::x64::Object;
use stillpoint_runtime::{Arguments, Call, Code, Thread};

use super::{Exit, Inst, Op, Operand, Program, TRIPS, Type, Value};

/// The module for `program`, and its function. As with the peers, calls are the only safepoints.
pub fn export<'a>(
    program: &Program,
    allocator: &'a (impl Allocator + Sync),
) -> Result<(Module<'a>, Func)> {
    let mut module = Module::new(allocator);
    let mut strategy = Strategy::default();
    (strategy.entry_polls, strategy.back_edge_polls) = (false, false);
    let strategy = module.add_strategy(strategy)?;
    let signature =
        module.add_signature(&[ir::Type::Ref.into(), ir::Type::I64.into()], &[ir::Type::I64])?;
    let import = Declaration::import(signature, CallKind::Compiled, super::callee_address());
    let callee = module.declare("callee", import)?;
    let function =
        module.declare("program", Declaration::new(signature).with_strategy(strategy))?;

    let mut builder = Builder::new(&mut module, function)?;
    let mut blocks = vec![builder.entry()];
    let mut values = vec![builder.context(); program.types.len()];
    values[..2].copy_from_slice(builder.params(builder.entry()));
    for block in &program.blocks[1..] {
        let exported = builder.block()?;
        blocks.push(exported);
        for &param in &block.params {
            values[param] = builder.param(exported, type_of(program, param))?;
        }
    }
    let mut exporter = Exporter { program, builder, blocks, values, callee };
    (0..program.blocks.len()).try_for_each(|block| exporter.block(block))?;
    exporter.builder.finish()?;
    Ok((module, function))
}

fn type_of(program: &Program, value: Value) -> ir::Type {
    if program.types[value] == Type::Ref { ir::Type::Ref } else { ir::Type::I64 }
}

struct Exporter<'p, 'm, 'a> {
    program: &'p Program,
    builder: Builder<'m, 'a>,
    blocks: Vec<ir::Block>,
    values: Vec<ir::Value>,
    callee: Func,
}

impl Exporter<'_, '_, '_> {
    fn operand(&mut self, operand: Operand) -> Result<ir::Value> {
        Ok(match operand {
            Operand::Value(value) => self.values[value],
            Operand::Constant(constant) => self.builder.i64(constant)?,
        })
    }

    fn args(&self, args: &[Value]) -> Vec<ir::Value> {
        args.iter().map(|&arg| self.values[arg]).collect()
    }

    fn block(&mut self, index: usize) -> Result<()> {
        let block = &self.program.blocks[index];
        self.builder.switch_to(self.blocks[index]);
        block.insts.iter().try_for_each(|&inst| self.inst(inst))?;
        Ok(match block.exit {
            Exit::Jump { target, ref args } => {
                self.builder.jump(self.blocks[target], &self.args(args))
            }
            Exit::IfBelow { left, right, then, ref args, otherwise } => {
                let left = self.operand(left)?;
                let below = self.builder.compare(Condition::Ult, left, self.values[right])?;
                self.builder.branch(
                    below,
                    (self.blocks[then], &self.args(args)),
                    (self.blocks[otherwise], &[]),
                )
            }
            Exit::Return(value) => self.builder.ret(&[self.values[value]]),
        }?)
    }

    fn inst(&mut self, inst: Inst) -> Result<()> {
        match inst {
            Inst::Binary { result, op, left, right } => {
                let op = match op {
                    Op::Add => BinaryOp::Add,
                    Op::Sub => BinaryOp::Sub,
                    Op::Mul => BinaryOp::Mul,
                    Op::And => BinaryOp::And,
                    Op::Or => BinaryOp::Or,
                    Op::Xor => BinaryOp::Xor,
                    Op::Shl => BinaryOp::Shl,
                    Op::Shr => BinaryOp::Shr,
                };
                let right = self.operand(right)?;
                self.values[result] = self.builder.binary(op, self.values[left], right)?;
            }
            Inst::Load { result, object, offset } => {
                let ty = type_of(self.program, result);
                self.values[result] =
                    self.builder.load(ty, Access::of(ty), self.values[object], offset)?;
            }
            Inst::Store { value, object, offset } => {
                self.builder.store(
                    Access::of(ir::Type::I64),
                    self.values[object],
                    offset,
                    self.values[value],
                )?;
            }
            Inst::Call { result, object, number } => {
                let call = self.builder.call(self.callee, &self.args(&[object, number]))?;
                self.values[result] = self.builder.result(call, 0);
            }
        }
        Ok(())
    }
}

/// A compiled program in executable memory.
pub struct Loaded<'o> {
    memory: ExecutableCode<'static>,
    code: Code<'o>,
    offset: u32,
}

impl<'o> Loaded<'o> {
    pub fn new(object: &'o Object<'_>, function: Func) -> Result<Self> {
        let mut memory = WritableCode::new(&MappedCode, object.code_size()).or(Err(OutOfMemory))?;
        let address = memory.address();
        object.write_code(memory.bytes_mut(), address as u64)?;
        let (maps, lines) =
            (StackMaps::parse(object.stack_maps())?, LineTable::parse(object.lines())?);
        let code = Code::new(address, object.code_size(), maps, lines);
        let offset = object.function_offset(function).expect("the function has a body");
        Ok(Loaded { memory: memory.seal().or(Err(OutOfMemory))?, code, offset })
    }

    pub fn call(&self, thread: &Thread, object: *mut super::Object) -> u64 {
        let function = self.memory.address() + self.offset as usize;
        let call = Call { function, code: &[self.code], stack_bytes: 1 << 20, host: &() };
        // SAFETY: the function takes an object and a count, and the thread has the stack for it.
        let results = unsafe { thread.call(&call, Arguments::integers(&[object as u64, TRIPS])) };
        results.expect("a generated program never faults").general[0]
    }
}
