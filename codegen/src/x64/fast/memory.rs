//! Loads, stores and atomic operations.

use super::SinglePass;
use crate::ir::{Access, AtomicOp, Node, Value};
use crate::x64::{Address, Alu, Displacement, Reg, RegClass, RmImm, Rvalue, Scale, Size};

impl SinglePass<'_, '_> {
    /// The address `offset` bytes after `addr`, with the sum that `inst` folds.
    #[inline]
    fn address(&mut self, inst: Value, addr: Value, offset: i32) -> Address {
        match self.live.values[inst].folds.then(|| self.f[addr]) {
            Some(Node::Binary { args: [base, index], .. }) => {
                let held = self.hold(index);
                let sum = self.immediate(Size::S64, held).and_then(|by| by.checked_add(offset));
                match sum.filter(|&sum| self.e.target().allows_immediate(sum.into())) {
                    Some(sum) => self.based(base, sum),
                    None => self.based(base, offset).indexed(self.in_register(index), Scale::X1),
                }
            }
            _ if self.e.target().allows_immediate(offset.into()) => self.based(addr, offset),
            _ => {
                let (base, index) = (self.based(addr, 0), self.temp());
                self.copy(index, Rvalue::Const(offset.into()), addr);
                base.indexed(index, Scale::X1)
            }
        }
    }

    /// An address with no index.
    #[inline]
    fn based(&mut self, base: Value, offset: i32) -> Address {
        if let Some(reg) = self.hold(base).reg {
            return Address::new(reg, offset);
        }
        if let Node::SlotAddr(slot) = self.f[base]
            && let Some(offset) = Displacement::new(offset.into())
        {
            return self.e.slot_address(slot, offset);
        }
        Address::new(self.in_register(base), offset)
    }

    #[inline]
    pub(super) fn load(&mut self, inst: Value, access: Access, addr: Value, offset: i32) {
        let from = self.address(inst, addr, offset);
        let (to, size) = (self.define(inst), Size::of_bytes(access.size()));
        match to.class() {
            RegClass::Float => self.e.asm.load_sse(access.size(), to, from),
            RegClass::General if access.is_signed() => {
                self.e.asm.movsx(self.size(inst), to, size, from)
            }
            RegClass::General => self.e.asm.movzx(size, to, from),
        }
        self.note_loaded(to, inst);
    }

    /// Tells a checker that `reg` has `value`, which came from memory, if that holds references.
    #[inline]
    pub(super) fn note_loaded(&mut self, reg: Reg, value: Value) {
        if self.e.keeps_notes() && self.f.ty(value).has_refs() {
            self.e.holds(reg, self.f.ty(value));
        }
    }

    #[inline]
    pub(super) fn store(&mut self, inst: Value, access: Access, args: [Value; 2], offset: i32) {
        let ([addr, value], size) = (args, Size::of_bytes(access.size()));
        let to = self.address(inst, addr, offset);
        let held = self.hold(value);
        if let Some(bits) = self.immediate(size, held).filter(|_| access.size() <= 8) {
            return self.e.asm.store_imm(size, to, bits);
        }
        let from = held.reg.unwrap_or_else(|| self.in_register(value));
        self.e.asm.store_any(access.size(), to, from);
    }

    pub(super) fn atomic(&mut self, inst: Value, op: AtomicOp, [addr, operand]: [Value; 2]) {
        let size = self.size(inst);
        match Alu::of_atomic(op) {
            None | Some(Alu::Add) => {
                let (to, operand) = (self.based(addr, 0), self.hold(operand));
                let reg = self.define_from(inst, operand);
                match op {
                    AtomicOp::Add => self.e.asm.lock_xadd(size, to, reg),
                    _ => self.e.asm.xchg(size, to, reg),
                }
                self.note_loaded(reg, inst);
            }
            Some(op) if self.live.is_used(inst) => {
                self.claim(Reg::RAX.into());
                let (to, regs) = (self.based(addr, 0), [self.in_register(operand), self.temp()]);
                self.e.asm.fetch_update(op, size, to, regs);
                self.define_in(Reg::RAX, inst);
            }
            Some(op) => {
                let (to, operand) = (self.based(addr, 0), self.in_register(operand));
                self.e.asm.locked_update(op, size, to, RmImm::Rm(operand.into()));
            }
        }
    }

    pub(super) fn compare_exchange(&mut self, inst: Value, [addr, expected, new]: [Value; 3]) {
        self.claim(Reg::RAX.into());
        let (to, new, expected) = (self.based(addr, 0), self.in_register(new), self.read(expected));
        self.copy(Reg::RAX, expected, inst);
        self.e.asm.lock_cmpxchg(self.size(inst), to, new);
        self.note_loaded(Reg::RAX, inst);
        self.define_in(Reg::RAX, inst);
    }
}
