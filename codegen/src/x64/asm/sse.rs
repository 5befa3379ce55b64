//! Instructions on SSE registers. Only rounding needs more than SSE2, and none memory that is aligned.

use super::encode::Opcode;
use super::{Address, Encoder, Rm, Rounding, Shift, Size, Sse, Vector};
use crate::x64::Reg;

fn scalar(code: u8, float: Size) -> Opcode {
    Opcode::escaped(code).prefixed(if float == Size::S32 { 0xf3 } else { 0xf2 })
}

/// `movss`, `movsd` or `movups`, by the bytes moved.
fn transfer(code: u8, bytes: u32) -> Opcode {
    if bytes == 16 { Opcode::escaped(code) } else { scalar(code, Size::of_bytes(bytes)) }
}

impl Encoder<'_> {
    /// Loads 4, 8 or 16 bytes.
    pub fn load_sse(&mut self, bytes: u32, to: Reg, from: Address) {
        self.encode(transfer(0x10, bytes), to, from);
    }

    /// Stores 4, 8 or 16 bytes.
    pub fn store_sse(&mut self, bytes: u32, to: Address, from: Reg) {
        self.encode(transfer(0x11, bytes), from, to);
    }

    /// `op to, from`, on the lowest float.
    pub fn sse(&mut self, op: Sse, float: Size, to: Reg, from: impl Into<Rm>) {
        self.encode(scalar(op as u8, float), to, from);
    }

    /// `op to, from`, on all 16 bytes.
    pub fn vector(&mut self, op: Vector, to: Reg, from: Reg) {
        self.encode(Opcode::escaped(op as u8), to, from);
    }

    /// SSE4.1's `roundss` or `roundsd`, which does not signal an inexact result.
    pub fn round(&mut self, mode: Rounding, float: Size, to: Reg, from: impl Into<Rm>) {
        let code = if float == Size::S32 { 0x0a } else { 0x0b };
        self.encode(Opcode::escaped_3a(code).prefixed(0x66), to, from);
        self.immediate(Size::S8, 8 | mode as i32);
    }

    /// `pslld` or `psllq` for [`Shift::Shl`], and otherwise `psrld` or `psrlq`.
    pub fn shift_lanes(&mut self, op: Shift, lane: Size, reg: Reg, count: u8) {
        let opcode = Opcode::escaped(if lane == Size::S32 { 0x72 } else { 0x73 }).prefixed(0x66);
        self.encode_digit(opcode, if op == Shift::Shl { 6 } else { 2 }, reg);
        self.immediate(Size::S8, count.into());
    }

    /// `pcmpeqd reg, reg`, which sets every bit.
    pub fn all_ones(&mut self, reg: Reg) {
        self.encode(Opcode::escaped(0x76).prefixed(0x66), reg, reg);
    }

    /// `ucomiss` or `ucomisd`. It sets the flags as an unsigned comparison does, and for a NaN
    /// sets zero, carry and parity.
    pub fn compare_floats(&mut self, float: Size, left: Reg, right: impl Into<Rm>) {
        let prefix = if float == Size::S32 { 0 } else { 0x66 };
        self.encode(Opcode::escaped(0x2e).prefixed(prefix), left, right);
    }

    /// `cvtsi2ss` or `cvtsi2sd`, from a signed integer of 32 or 64 bits.
    pub fn int_to_float(&mut self, float: Size, to: Reg, size: Size, from: impl Into<Rm>) {
        self.encode(scalar(0x2a, float).wide(size), to, from);
    }

    /// `cvttss2si` or `cvttsd2si`. What is out of range gives the lowest integer.
    pub fn float_to_int(&mut self, size: Size, to: Reg, float: Size, from: impl Into<Rm>) {
        self.encode(scalar(0x2c, float).wide(size), to, from);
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
