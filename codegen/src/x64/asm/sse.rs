//! Instructions on SSE registers. None needs more than SSE2, or memory that is aligned.

use super::encode::Opcode;
use super::{Address, Assembler, Precision, Rm, Size, Sse, Vector};
use crate::x64::Reg;

fn scalar(code: u8, precision: Precision) -> Opcode {
    Opcode::escaped(code).prefixed(if precision == Precision::Single { 0xf3 } else { 0xf2 })
}

/// `movss`, `movsd` or `movups`, by the bytes moved.
fn transfer(code: u8, bytes: u32) -> Opcode {
    match bytes {
        4 => scalar(code, Precision::Single),
        8 => scalar(code, Precision::Double),
        _ => Opcode::escaped(code),
    }
}

impl Assembler<'_> {
    /// Loads 4, 8 or 16 bytes.
    pub fn load_sse(&mut self, bytes: u32, to: Reg, from: Address) {
        self.encode(transfer(0x10, bytes), to, from);
    }

    /// Stores 4, 8 or 16 bytes.
    pub fn store_sse(&mut self, bytes: u32, to: Address, from: Reg) {
        self.encode(transfer(0x11, bytes), from, to);
    }

    /// `op to, from`, on the lowest float.
    pub fn sse(&mut self, op: Sse, precision: Precision, to: Reg, from: impl Into<Rm>) {
        self.encode(scalar(op as u8, precision), to, from);
    }

    /// `op to, from`, on all 16 bytes.
    pub fn vector(&mut self, op: Vector, to: Reg, from: Reg) {
        self.encode(Opcode::escaped(op as u8), to, from);
    }

    /// `ucomiss` or `ucomisd`. It sets the flags as an unsigned comparison does, and for a NaN
    /// sets zero, carry and parity.
    pub fn compare_floats(&mut self, precision: Precision, left: Reg, right: impl Into<Rm>) {
        let prefix = if precision == Precision::Single { 0 } else { 0x66 };
        self.encode(Opcode::escaped(0x2e).prefixed(prefix), left, right);
    }

    /// `cvtsi2ss` or `cvtsi2sd`, from a signed integer of 32 or 64 bits.
    pub fn int_to_float(&mut self, precision: Precision, to: Reg, size: Size, from: impl Into<Rm>) {
        self.encode(scalar(0x2a, precision).wide(size), to, from);
    }

    /// `cvttss2si` or `cvttsd2si`. What is out of range gives the lowest integer.
    pub fn float_to_int(&mut self, size: Size, to: Reg, precision: Precision, from: impl Into<Rm>) {
        self.encode(scalar(0x2c, precision).wide(size), to, from);
    }

    /// `movd` or `movq`, from a general register. It clears the rest of `to`.
    pub fn mov_to_sse(&mut self, size: Size, to: Reg, from: Reg) {
        self.encode(Opcode::escaped(0x6e).prefixed(0x66).wide(size), to, from);
    }

    /// `movd` or `movq`, to a general register.
    pub fn mov_from_sse(&mut self, size: Size, to: Reg, from: Reg) {
        self.encode(Opcode::escaped(0x7e).prefixed(0x66).wide(size), from, to);
    }
}
