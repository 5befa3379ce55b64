//! Generated SSA on Cranelift, with its user stack maps.

use anyhow::{Result, anyhow};
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{self, AbiParam, BlockArg, InstBuilder, MemFlagsData, Signature};
use cranelift_codegen::isa::{self, CallConv, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_codegen::{CompiledCode, Context};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use stillpoint_alloc::{ExecutableCode, MappedCode};

use super::{Exit, Inst, Op, Operand, Program, Type, Value};
use crate::compiler::Level;

/// A target, and the contexts that are reused, as Cranelift intends.
pub struct Cranelift {
    isa: OwnedTargetIsa,
    context: Context,
    scratch: FunctionBuilderContext,
}

impl Cranelift {
    pub fn new(level: Level, is_verified: bool) -> Result<Self> {
        let (level, allocator) = match level {
            Level::Opt => ("speed", "backtracking"),
            Level::Fast => ("none", "single_pass"),
        };
        let mut flags = settings::builder();
        flags.set("opt_level", level)?;
        flags.set("regalloc_algorithm", allocator)?;
        flags.set("enable_verifier", &is_verified.to_string())?;
        flags.set("unwind_info", "false")?;
        let mut isa = isa::lookup_by_name("x86_64-unknown-linux-gnu")?;
        if is_x86_feature_detected!("bmi2") {
            isa.enable("haswell")?;
        }
        let isa = isa.finish(settings::Flags::new(flags))?;
        Ok(Cranelift { isa, context: Context::new(), scratch: FunctionBuilderContext::new() })
    }

    /// Makes `program` the next to be compiled. The front end inserts the safepoints' spills here.
    pub fn build(&mut self, program: &Program) {
        let mut signature = Signature::new(CallConv::SystemV);
        signature.params = vec![AbiParam::new(I64); 2];
        signature.returns = vec![AbiParam::new(I64)];
        self.context.clear();
        self.context.func.signature = signature.clone();
        let mut builder = FunctionBuilder::new(&mut self.context.func, &mut self.scratch);
        let blocks = program.blocks.iter().map(|_| builder.create_block()).collect();
        let callee = builder.import_signature(signature);
        let values = vec![ir::Value::from_u32(0); program.types.len()];
        let mut exporter = Exporter { program, builder, blocks, values, callee };
        (0..program.blocks.len()).for_each(|block| exporter.block(block));
        exporter.builder.seal_all_blocks();
        exporter.builder.finalize(self.isa.frontend_config());
    }

    pub fn compile(&mut self) -> Result<&CompiledCode> {
        let result = self.context.compile(&*self.isa, &mut ControlPlane::default());
        result.map_err(|error| anyhow!("Cranelift: {}", error.inner))
    }

    /// Builds and compiles `program`, and puts its code where it can be called.
    pub fn install(&mut self, program: &Program) -> Result<ExecutableCode<'static>> {
        self.build(program);
        Ok(ExecutableCode::copy_of(&MappedCode, self.compile()?.code_buffer())?)
    }
}

struct Exporter<'a> {
    program: &'a Program,
    builder: FunctionBuilder<'a>,
    blocks: Vec<ir::Block>,
    values: Vec<ir::Value>,
    callee: ir::SigRef,
}

impl Exporter<'_> {
    fn define(&mut self, value: Value, exported: ir::Value) {
        self.values[value] = exported;
        if self.program.types[value] == Type::Ref {
            self.builder.declare_value_needs_stack_map(exported);
        }
    }

    fn operand(&mut self, operand: Operand) -> ir::Value {
        match operand {
            Operand::Value(value) => self.values[value],
            Operand::Constant(constant) => self.builder.ins().iconst(I64, constant),
        }
    }

    fn args(&self, args: &[Value]) -> Vec<BlockArg> {
        args.iter().map(|&arg| self.values[arg].into()).collect()
    }

    fn block(&mut self, index: usize) {
        let block = &self.program.blocks[index];
        for &param in &block.params {
            let exported = self.builder.append_block_param(self.blocks[index], I64);
            self.define(param, exported);
        }
        self.builder.switch_to_block(self.blocks[index]);
        block.insts.iter().for_each(|&inst| self.inst(inst));
        match block.exit {
            Exit::Jump { target, ref args } => {
                let args = self.args(args);
                self.builder.ins().jump(self.blocks[target], &args)
            }
            Exit::IfBelow { left, right, then, ref args, otherwise } => {
                let (left, args) = (self.operand(left), self.args(args));
                let below =
                    self.builder.ins().icmp(IntCC::UnsignedLessThan, left, self.values[right]);
                self.builder.ins().brif(
                    below,
                    self.blocks[then],
                    &args,
                    self.blocks[otherwise],
                    &[],
                )
            }
            Exit::Return(value) => self.builder.ins().return_(&[self.values[value]]),
        };
    }

    fn inst(&mut self, inst: Inst) {
        let trusted = MemFlagsData::trusted();
        match inst {
            Inst::Binary { result, op, left, right } => {
                let (left, right) = (self.values[left], self.operand(right));
                let ins = self.builder.ins();
                self.values[result] = match op {
                    Op::Add => ins.iadd(left, right),
                    Op::Sub => ins.isub(left, right),
                    Op::Mul => ins.imul(left, right),
                    Op::And => ins.band(left, right),
                    Op::Or => ins.bor(left, right),
                    Op::Xor => ins.bxor(left, right),
                    Op::Shl => ins.ishl(left, right),
                    Op::Shr => ins.ushr(left, right),
                };
            }
            Inst::Load { result, object, offset } => {
                let loaded = self.builder.ins().load(I64, trusted, self.values[object], offset);
                self.define(result, loaded);
            }
            Inst::Store { value, object, offset } => {
                self.builder.ins().store(trusted, self.values[value], self.values[object], offset);
            }
            Inst::Call { result, object, number } => {
                let target = self.operand(Operand::Constant(super::callee_address() as i64));
                let args = [self.values[object], self.values[number]];
                let call = self.builder.ins().call_indirect(self.callee, target, &args);
                self.values[result] = self.builder.inst_results(call)[0];
            }
        }
    }
}
