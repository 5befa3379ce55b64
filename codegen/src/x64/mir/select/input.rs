//! The inputs of instructions: which register, slot or immediate gives a value.

use stillpoint_mem::{Fallible, Id};

use super::address::Addressing;
use super::{Selector, vreg};
use crate::ir::{BinaryOp, Node, UnaryOp, Value};
use crate::regalloc::{Constraint, VOperand, VOrigin, VReg, VType, ValueInfo};
use crate::x64::Size;
use crate::x64::mir::inst::{Base, Mode, Op};

/// The left or right input of an instruction.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(super) enum MInput {
    None,
    Value(Value, Constraint),
    Immediate(i32),
    Memory(Addressing),
}

impl MInput {
    /// How many operands the input has.
    pub(super) fn operand_count(&self) -> u8 {
        match *self {
            MInput::None | MInput::Immediate(_) => 0,
            MInput::Value(..) => 1,
            MInput::Memory(Addressing { mode: Mode { base, scale, .. }, .. }) => {
                u8::from(base == Base::Operand) + u8::from(scale.is_some())
            }
        }
    }

    /// The constraint for a result that is best in the register of this, the left input.
    pub(super) fn preferred(&self) -> Constraint {
        if matches!(self, MInput::Value(..)) { Constraint::Prefer(1) } else { Constraint::Reg }
    }
}

impl Selector<'_, '_> {
    /// A value whose register can be read in place of that of `value`, at `value`'s width.
    #[inline]
    pub(super) fn through(&self, value: Value) -> Value {
        if matches!(self.f[value], Node::Unary { .. }) {
            self.through_conversions(value)
        } else {
            value
        }
    }

    #[inline(never)]
    fn through_conversions(&self, mut value: Value) -> Value {
        // Every use walks the chain anew, so its length is bounded.
        for _ in 0..4 {
            match self.f[value] {
                Node::Unary { op, arg } if self.is_free(value, op, arg) => value = arg,
                _ => break,
            }
        }
        value
    }

    fn is_free(&self, value: Value, op: UnaryOp, arg: Value) -> bool {
        match op {
            UnaryOp::Trunc => !self.info[value].passed || self.is_narrow(arg),
            UnaryOp::Zext => self.is_clean(arg),
            UnaryOp::RefToInt => !self.info[value].passed && self.is_since_last_safepoint(value),
            // A collection leaves the tag as it is, so a base may be read wherever it has moved to.
            UnaryOp::RefBits => {
                !self.info[value].passed
                    && (self.is_since_last_safepoint(value) || !self.f.is_derived(arg))
            }
            _ => false,
        }
    }

    /// Whether the register that is read for an `i32` has a clear upper half.
    pub(super) fn is_clean(&self, value: Value) -> bool {
        match self.f[value] {
            Node::Unary { op: UnaryOp::Trunc, arg } => {
                self.info[value].passed || self.is_narrow(arg)
            }
            _ => !self.info[value].dirty,
        }
    }

    /// Whether the definition of an `i64` shows that its upper half is clear.
    fn is_narrow(&self, value: Value) -> bool {
        let is_plainly = |value| match self.f[value] {
            Node::Load { access, .. } => access.size() <= 4 && !access.is_signed(),
            Node::Unary { op, .. } => op == UnaryOp::Zext,
            Node::Binary { op, args } if let Some(c) = self.f.constant_of(args[1]) => {
                op == BinaryOp::Shr && c % 64 >= 32 || op == BinaryOp::And && c >> 32 == 0
            }
            _ => false,
        };
        match self.f[value] {
            Node::Binary { op: BinaryOp::Or | BinaryOp::Xor, args } => {
                args.into_iter().all(is_plainly)
            }
            _ => is_plainly(value),
        }
    }

    /// Whether `inst` is in the root's block, with no safepoint between them.
    pub(super) fn is_since_last_safepoint(&self, inst: Value) -> bool {
        self.info[inst].safepoints == self.info[self.root].safepoints
    }

    /// Whether `inst` is in the same loop as the root, so that its work may be done there.
    pub(super) fn is_near(&self, inst: Value) -> bool {
        self.is_since_last_safepoint(inst)
            || self.f.block_of(inst).and_then(|at| self.loops.innermost(at)) == self.current_loop
    }

    /// The definition of `value`, if it has one use and the root may take over its work.
    #[inline]
    pub(super) fn sole(&self, value: Value) -> Option<Node> {
        let info = self.info[value];
        (info.uses == 1 && !info.demanded && self.is_near(value)).then(|| self.f[value])
    }

    #[inline]
    pub(super) fn reg(&self, value: Value) -> MInput {
        MInput::Value(self.through(value), Constraint::Reg)
    }

    /// A register or a spill slot.
    #[inline]
    pub(super) fn any(&self, value: Value) -> MInput {
        let read = self.through(value);
        MInput::Value(read, self.readable(read))
    }

    /// The loosest constraint under which an instruction can read `value`.
    #[inline]
    pub(super) fn readable(&self, value: Value) -> Constraint {
        match self.code.values[value.index()].origin {
            VOrigin::Constant => Constraint::Reg,
            _ => Constraint::Any,
        }
    }

    /// `value` as an immediate, if it is a constant that may be one.
    #[inline]
    pub(super) fn immediate(&self, value: Value) -> Option<i32> {
        self.f.signed_constant_of(value).and_then(|constant| self.allowed(constant))
    }

    #[inline]
    pub(super) fn allowed(&self, constant: i64) -> Option<i32> {
        self.code.target.allows_immediate(constant).then_some(constant as i32)
    }

    pub(super) fn reg_or_immediate(&self, value: Value) -> MInput {
        self.immediate(value).map_or_else(|| self.reg(value), MInput::Immediate)
    }

    pub(super) fn read(&self, value: Value, constraint: Constraint) -> VOperand {
        VOperand::read(vreg(self.through(value)), constraint)
    }

    /// The root's value as a result.
    #[inline]
    pub(super) fn result(&self, constraint: Constraint) -> Option<VOperand> {
        Some(VOperand::write(vreg(self.root), constraint))
    }

    pub(super) fn temporary(&mut self, kind: VType) -> Fallible<VReg> {
        self.code.values.push(ValueInfo { kind, origin: VOrigin::Defined })?;
        Ok(VReg::new(self.code.values.len() - 1))
    }

    /// Appends an instruction that puts `input` in a new register of 64 bits.
    pub(super) fn copy_to_temporary(&mut self, input: MInput) -> Fallible<VReg> {
        let copy = self.temporary(VType::I64)?;
        let result = VOperand::write(copy, Constraint::Reg);
        self.emit(Op::Copy, Size::S64, Some(result), [input, MInput::None], &[]).map(|()| copy)
    }

    /// A register for the instruction's own use.
    pub(super) fn scratch(&mut self, kind: VType) -> Fallible<VOperand> {
        Ok(VOperand::early(self.temporary(kind)?, Constraint::Reg))
    }
}
