//! The registers of x86-64: their names, and their roles in the calling convention.

use core::fmt;

use crate::register::{Reg, RegClass, RegSet};
use crate::tables::{self, Location};

/// Each register's name and DWARF number, by index.
#[rustfmt::skip]
const REGISTERS: [(&str, u8); Reg::COUNT] = [
    ("rax", 0), ("rcx", 2), ("rdx", 1), ("rbx", 3), ("rsp", 7), ("rbp", 6), ("rsi", 4), ("rdi", 5),
    ("r8", 8), ("r9", 9), ("r10", 10), ("r11", 11), ("r12", 12), ("r13", 13), ("r14", 14), ("r15", 15),
    ("xmm0", 17), ("xmm1", 18), ("xmm2", 19), ("xmm3", 20), ("xmm4", 21), ("xmm5", 22), ("xmm6", 23), ("xmm7", 24),
    ("xmm8", 25), ("xmm9", 26), ("xmm10", 27), ("xmm11", 28), ("xmm12", 29), ("xmm13", 30), ("xmm14", 31), ("xmm15", 32),
];

#[allow(missing_docs, reason = "the names are the architecture's")]
impl Reg {
    pub const RAX: Reg = Reg::from_index(0);
    pub const RCX: Reg = Reg::from_index(1);
    pub const RDX: Reg = Reg::from_index(2);
    pub const RBX: Reg = Reg::from_index(3);
    pub const RSP: Reg = Reg::from_index(4);
    pub const RBP: Reg = Reg::from_index(5);
    pub const RSI: Reg = Reg::from_index(6);
    pub const RDI: Reg = Reg::from_index(7);
    pub const R8: Reg = Reg::from_index(8);
    pub const R9: Reg = Reg::from_index(9);
    pub const R10: Reg = Reg::from_index(10);
    pub const R11: Reg = Reg::from_index(11);
    pub const R12: Reg = Reg::from_index(12);
    pub const R13: Reg = Reg::from_index(13);
    pub const R14: Reg = Reg::from_index(14);
    pub const R15: Reg = Reg::from_index(15);
    /// Pinned to the [`Context`](crate::context::Context).
    pub const CONTEXT: Reg = Reg::R15;

    /// The SSE register with this number, taken modulo 16.
    #[inline]
    pub const fn xmm(number: u8) -> Reg {
        Reg::from_index(16 + number as usize % 16)
    }

    /// The number by which DWARF and LLVM's stack maps know the register.
    pub const fn dwarf(self) -> u16 {
        REGISTERS[self.index()].1 as u16
    }

    /// The name of the whole register, in lower case.
    pub const fn name(self) -> &'static str {
        REGISTERS[self.index()].0
    }
}

impl fmt::Display for Reg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Debug for Reg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl RegClass {
    /// The registers of this class that may hold values.
    #[inline]
    pub(super) const fn allocatable(self) -> RegSet {
        self.registers().minus(RegSet::RESERVED)
    }
}

impl RegSet {
    /// The stack pointer, the frame pointer and the context.
    pub const RESERVED: RegSet = RegSet::of(&[Reg::RSP, Reg::RBP, Reg::CONTEXT]);
    /// Every register that may hold a value.
    pub const ALLOCATABLE: RegSet = RegSet::from_bits(u32::MAX).minus(RegSet::RESERVED);
    /// The allocatable registers that a call preserves.
    pub const CALLEE_SAVED: RegSet = RegSet::of(&[Reg::RBX, Reg::R12, Reg::R13, Reg::R14]);
    /// The registers that a call destroys, every SSE register among them.
    pub const CALLER_SAVED: RegSet = RegSet::ALLOCATABLE.minus(RegSet::CALLEE_SAVED);
}

// The format of stack maps is stored by users, and was made for these roles.
const _: () = assert!(tables::HEAD_REGISTERS.bits() == RegSet::CALLEE_SAVED.bits());
const _: () = assert!(tables::ROOT_REGISTERS.bits() == RegClass::General.allocatable().bits());

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Register(reg) => reg.fmt(f),
            Self::Stack(offset) => write!(f, "[rbp{offset:+}]"),
            Self::Address(offset) => write!(f, "rbp{offset:+}"),
            Self::Constant(bits) => write!(f, "{bits:#x}"),
        }
    }
}
