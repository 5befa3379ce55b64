//! Loads, stores and atomic operations.

use super::SinglePass;
use crate::ir::{Access, AtomicOp, Node, Value};
use crate::x64::{Address, Alu, Displacement, Reg, RegClass, RmImm, Rvalue, Scale, Size};

/// An address, an offset from it, and whether the address is a sum that the instruction folds.
type MemoryOperand = (Value, i32, bool);

impl SinglePass<'_, '_> {
    /// The address of an access that has no [plain base](Self::plain_base).
    fn any_address(&mut self, (addr, offset, folds): MemoryOperand) -> Address {
        match folds.then(|| self.f[addr]) {
            Some(Node::Binary { args: [base, index], .. }) => {
                let by = self.hold(index).value;
                let sum = self.immediate(Size::S64, by).and_then(|by| by.checked_add(offset));
                match sum.filter(|&sum| self.allows_immediate(sum.into())) {
                    Some(sum) => self.based(base, sum),
                    None => self.based(base, offset).indexed(self.in_register(index), Scale::X1),
                }
            }
            _ if self.allows_immediate(offset.into()) => self.based(addr, offset),
            _ => {
                let (base, index) = (self.based(addr, 0), self.temp());
                self.copy(index, Rvalue::Const(offset.into()), addr);
                base.indexed(index, Scale::X1)
            }
        }
    }

    /// An address with no index.
    fn based(&mut self, base: Value, offset: i32) -> Address {
        if let Node::SlotAddr(slot) = self.f[base]
            && let Some(offset) = Displacement::new(offset.into())
        {
            return self.e.slot_address(slot, offset);
        }
        Address::new(self.in_register(base), offset)
    }

    /// The register of the address, if the access is to that plus its offset, as most are.
    #[inline(always)]
    fn plain_base(&mut self, (addr, _, folds): MemoryOperand) -> Option<Reg> {
        let info = &self.live.values[addr];
        match info.reg {
            _ if folds | self.blinds => None,
            Some(_) => self.hold(addr).reg,
            None => info.status.has_slot().then(|| self.reload(addr)),
        }
    }

    #[inline(always)]
    pub(super) fn load(&mut self, inst: Value, access: Access, from: MemoryOperand) {
        match self.plain_base(from) {
            Some(base) => self.load_from(inst, access, Address::new(base, from.1)),
            None => self.any_load(inst, access, from),
        }
    }

    #[inline(never)]
    fn any_load(&mut self, inst: Value, access: Access, from: MemoryOperand) {
        let from = self.any_address(from);
        self.load_from(inst, access, from);
    }

    #[inline(always)]
    fn load_from(&mut self, inst: Value, access: Access, from: Address) {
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
    #[inline(always)]
    pub(super) fn note_loaded(&mut self, reg: Reg, value: Value) {
        if self.keeps_notes && self.f.ty(value).has_refs() {
            self.e.holds(reg, self.f.ty(value));
        }
    }

    #[inline(always)]
    pub(super) fn store(&mut self, access: Access, to: MemoryOperand, value: Value) {
        if self.register_of(value).is_some()
            && let Some(from) = self.hold(value).reg
            && let Some(base) = self.plain_base(to)
        {
            return self.e.asm.store_any(access.size(), Address::new(base, to.1), from);
        }
        self.any_store(access, to, value);
    }

    #[inline(never)]
    fn any_store(&mut self, access: Access, to: MemoryOperand, value: Value) {
        let (value, to, size) =
            (self.hold(value).value, self.any_address(to), Size::of_bytes(access.size()));
        if let Some(bits) = self.immediate(size, value).filter(|_| access.size() <= 8) {
            return self.e.asm.store_imm(size, to, bits);
        }
        let from = self.in_register(value);
        self.e.asm.store_any(access.size(), to, from);
    }

    #[inline(never)]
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

    #[inline(never)]
    pub(super) fn compare_exchange(&mut self, inst: Value, [addr, expected, new]: [Value; 3]) {
        self.claim(Reg::RAX.into());
        let (to, new, expected) = (self.based(addr, 0), self.in_register(new), self.read(expected));
        self.copy(Reg::RAX, expected, inst);
        self.e.asm.lock_cmpxchg(self.size(inst), to, new);
        self.note_loaded(Reg::RAX, inst);
        self.define_in(Reg::RAX, inst);
    }
}
