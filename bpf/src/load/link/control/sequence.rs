//! A small assembler for the code that the linker writes.

use stillpoint_mem::{Fallible, Id, IdVec, Memory, Vec};

use crate::model::*;

const fn register(number: u8) -> Reg {
    Reg::new(number).expect("there is such a register")
}

pub const R0: Reg = register(0);
pub const R1: Reg = register(1);
pub const R2: Reg = register(2);
pub const R3: Reg = register(3);
pub const R4: Reg = register(4);
pub const R5: Reg = register(5);
pub const R6: Reg = register(6);
pub const R7: Reg = register(7);
pub const R8: Reg = register(8);
pub const R9: Reg = register(9);

pub fn copy(dst: Reg, src: Reg) -> Inst {
    Inst::alu(AluOp::Mov, dst, Operand::Reg(src))
}

pub fn set(dst: Reg, value: i32) -> Inst {
    Inst::alu(AluOp::Mov, dst, Operand::Imm(value))
}

pub fn add(dst: Reg, value: i32) -> Inst {
    Inst::alu(AluOp::Add, dst, Operand::Imm(value))
}

pub fn load(size: Size, dst: Reg, base: Reg, offset: i16) -> Inst {
    Inst::Load { size, signed: false, dst, base, offset }
}

pub fn store(size: Size, base: Reg, offset: i16, src: Operand) -> Inst {
    Inst::Store { size, base, offset, src }
}

pub fn call(function: FunctionId) -> Inst {
    Inst::Call(Callee::Function(function))
}

/// `inst`, with its target changed by `moved` if it has one.
pub fn retarget(mut inst: Inst, moved: impl Fn(Pc) -> Pc) -> Inst {
    if let Inst::Jump { target } | Inst::Branch { target, .. } = &mut inst {
        *target = moved(*target);
    }
    inst
}

/// Instructions whose targets count from the first. The one past the last is whatever comes to follow it.
pub struct Sequence<'a>(Vec<'a, Inst>);

impl<'a> Sequence<'a> {
    pub fn new(memory: Memory<'a>) -> Self {
        Sequence(Vec::new(memory))
    }

    /// The place of the next instruction to be added.
    pub fn here(&self) -> Pc {
        Pc::new(self.0.len())
    }

    pub fn add(&mut self, insts: &[Inst]) -> Fallible {
        self.0.extend_from_slice(insts)
    }

    /// Adds `insts`, to be run only if `left` compares so with `right`.
    pub fn when(
        &mut self,
        left: Reg,
        condition: Condition,
        right: i32,
        insts: &[Inst],
    ) -> Fallible {
        let opposite = match condition {
            Condition::Eq => Condition::Ne,
            Condition::Ne => Condition::Eq,
            Condition::Gt => Condition::Le,
            Condition::SLt => Condition::SGe,
            _ => unreachable!("the glue has no other"),
        };
        let after = Pc::new(self.0.len() + 1 + insts.len());
        self.add(&[Inst::branch(left, opposite, right, after)])?;
        self.add(insts)
    }

    pub fn append_to(&self, insts: &mut IdVec<Pc, Inst>) -> Fallible {
        let start = insts.len() as u32;
        insts.raw().extend(self.0.iter().map(|&inst| retarget(inst, |it| Pc(start + it.0))))
    }
}
