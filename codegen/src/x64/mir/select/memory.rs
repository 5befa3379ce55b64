//! Loads, stores and atomics, and the folding of a load into its one user.

use stillpoint_mem::{Fallible, Id};

use super::address::Addressing;
use super::{MInput, Selector, size_of, vreg};
use crate::ir::{Access, AliasClass, AtomicOp, BinaryOp, Node, Slot, UnaryOp, Value};
use crate::regalloc::{Constraint, VOperand, VType};
use crate::x64::mir::inst::{Base, Mode, Op};
use crate::x64::mir::memory::{Effect, MemRegion, MemoryOperand};
use crate::x64::{Alu, BinaryForm, ConvertOp, Displacement, Reg, Scale, Size};

/// How many instructions before its user a volatile load may be, and still be folded into it.
const VOLATILE_REACH: usize = 6;

/// What a load or a store of the IR touches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct IrAccess {
    pub access: Access,
    pub addr: Value,
    pub offset: i32,
}

impl IrAccess {
    /// Its first `size` bytes, if it has as many. A volatile access keeps its size.
    pub fn narrowed(self, size: Size) -> Option<IrAccess> {
        let IrAccess { access, .. } = self;
        let narrow = access.resized(size.bytes());
        let narrow = if access.is_aligned() { narrow.aligned() } else { narrow };
        let is_cut = access.size() > size.bytes();
        (access.size() >= size.bytes() && !(is_cut && access.is_volatile()))
            .then_some(IrAccess { access: narrow, ..self })
    }

    pub fn size(self) -> Size {
        Size::of_bytes(self.access.size())
    }
}

impl Selector<'_, '_> {
    /// `mem` as an input of the next instruction, which gets its memory operand here.
    pub(super) fn touch(&mut self, mem: IrAccess, effect: Effect) -> Fallible<MInput> {
        let IrAccess { access, addr, offset } = mem;
        let reads_for_other = match self.f[self.root] {
            Node::Load { .. } | Node::Atomic { .. } | Node::CompareExchange { .. } => false,
            _ => effect != Effect::Store,
        };
        if access.is_volatile() && reads_for_other {
            let load = self.last_access().expect("only that load may be folded");
            self.info[load].must_run = false;
        }
        let addressing = match self.displacement(offset) {
            Some(offset) => self.addressing(addr, offset),
            None => {
                let index = self.copy_to_temporary(MInput::Immediate(offset))?;
                let base = self.addressing_of(addr, None, Displacement::ZERO);
                let mode = Mode { scale: Some(Scale::X1), ..base.mode };
                Addressing { mode, index: Value::new(index.index()).into(), ..base }
            }
        };
        if !self.code.describes_memory {
            return Ok(MInput::Memory(addressing));
        }
        let exact = addressing.index.is_none().then_some(addressing.mode.displacement.bytes());
        let (region, offset) = match (addressing.mode.base, addressing.base.get()) {
            (Base::Slot(slot), _) => (MemRegion::Slot(Slot::new(slot.into())), exact),
            (_, Some(base)) if exact.is_some() => (MemRegion::Value(base), exact),
            _ => (MemRegion::Value(addr), Some(offset)),
        };
        self.describe(MemoryOperand {
            region,
            offset,
            size: access.size(),
            align: if access.is_aligned() { access.size() as u8 } else { 1 },
            class: if self.f.contents.shared_slots { AliasClass::ANY } else { access.class() },
            effect,
            volatile: access.is_volatile(),
        })?;
        Ok(MInput::Memory(addressing))
    }

    /// What `value` loads, if the root may do that itself. The memory is still read only once.
    #[inline]
    pub(super) fn foldable(&self, value: Value) -> Option<IrAccess> {
        let Node::Load { access, addr, offset } = self.f[value] else { return None };
        let (info, root) = (self.info[value], self.info[self.root]);
        let movable = info.uses == 1
            && !info.demanded
            && match access.is_volatile() {
                true => self.last_access() == Some(value),
                false => info.writes == root.writes,
            };
        movable.then_some(IrAccess { access, addr, offset })
    }

    /// The last load or instruction with an effect before the root, if it is close. If that is a volatile load,
    /// doing it in the root moves it past no other access, and no fault.
    fn last_access(&self) -> Option<Value> {
        let earlier = core::iter::successors(self.f.prev(self.root), |&inst| self.f.prev(inst));
        earlier
            .take(VOLATILE_REACH)
            .find(|&inst| self.f[inst].has_effect() || matches!(self.f[inst], Node::Load { .. }))
    }

    /// `value` without a change of width that only the root sees, when the root reads at most 32 bits.
    fn without_resizing(&self, value: Value, size: Size) -> Value {
        match self.f[value] {
            Node::Unary { op: UnaryOp::Trunc | UnaryOp::Zext | UnaryOp::Sext, arg }
                if size <= Size::S32 && self.sole(value).is_some() =>
            {
                arg
            }
            _ => value,
        }
    }

    /// The memory that the root may read for the low `size` of `value`.
    #[inline]
    pub(super) fn foldable_as(&self, value: Value, size: Size) -> Option<IrAccess> {
        self.foldable(self.without_resizing(value, size))?.narrowed(size)
    }

    /// The low `size` of `value`, from a register, a spill slot or the memory that it is loaded from.
    #[inline]
    pub(super) fn reg_or_memory(&mut self, value: Value, size: Size) -> Fallible<MInput> {
        match self.foldable_as(value, size) {
            Some(mem) => self.touch(mem, Effect::Load),
            None => Ok(self.any(value)),
        }
    }

    /// Loads the root's value from `mem`.
    pub(super) fn load(&mut self, mem: IrAccess) -> Fallible {
        let (ty, from) = (self.f.ty(self.root), mem.size());
        let (op, size) = match mem.access.is_signed() && from < size_of(ty) {
            _ if ty.is_vector_class() => (Op::LoadSse, from),
            true => (Op::Convert(ConvertOp::SignExtend, from), size_of(ty)),
            false => (Op::ZeroExtend, from),
        };
        self.read_memory(op, size, mem)
    }

    pub(super) fn read_memory(&mut self, op: Op, size: Size, mem: IrAccess) -> Fallible {
        let inputs = [self.touch(mem, Effect::Load)?, MInput::None];
        self.compute(op, size, Constraint::Reg, inputs)
    }

    pub(super) fn store(&mut self, mem: IrAccess, value: Value) -> Fallible {
        let (size, value) = (mem.size(), self.without_resizing(value, mem.size()));
        if let Some((op, operand)) = self.as_update(mem, value) {
            let inputs = [self.touch(mem, Effect::Update)?, self.stored(operand, size)];
            return self.emit(Op::Update(op), size, None, inputs, &[]);
        }
        let swaps = self.code.target.movbe && mem.access.size() == self.f.ty(value).size();
        let (op, source) = match self.sole(value) {
            Some(Node::Unary { op: UnaryOp::Bswap, arg }) if swaps => {
                (Op::StoreSwapped, self.reg(arg))
            }
            _ => (Op::Store, self.stored(value, size)),
        };
        let inputs = [self.touch(mem, Effect::Store)?, source];
        self.emit(op, size, None, inputs, &[])
    }

    /// The input for writing the low `size` of `value` to memory.
    pub(super) fn stored(&self, value: Value, size: Size) -> MInput {
        let unused = 64 - size.bits();
        let constant = self.f.constant_of(value).filter(|_| self.f.ty(value).size() <= 8);
        let immediate = constant.and_then(|bits| self.allowed((bits << unused) as i64 >> unused));
        immediate.map_or_else(|| self.reg(value), MInput::Immediate)
    }

    /// The operation and its other operand, if storing `value` updates `mem` in place.
    fn as_update(&self, mem: IrAccess, value: Value) -> Option<(Alu, Value)> {
        let Node::Binary { op, args: [left, right] } = self.f[value] else { return None };
        let BinaryForm::Alu(alu) = BinaryForm::of(op) else { return None };
        self.sole(value).filter(|_| op != BinaryOp::Offset)?;
        let is_old = |operand| {
            self.foldable_as(operand, mem.size()).is_some_and(|old| {
                let key =
                    |it: IrAccess| (it.addr, it.offset, it.access.class(), it.access.is_volatile());
                key(old) == key(mem)
            })
        };
        match is_old(left) {
            true => Some((alu, right)),
            false => (op.is_commutative() && is_old(right)).then_some((alu, left)),
        }
    }

    /// The memory of an atomic operation, which also orders all that other threads can see.
    fn touch_atomically(&mut self, access: Access, addr: Value, size: Size) -> Fallible<MInput> {
        let access = access.resized(size.bytes());
        self.describe(MemoryOperand::ESCAPED)?;
        self.touch(IrAccess { access, addr, offset: 0 }, Effect::Update)
    }

    pub(super) fn atomic(&mut self, op: AtomicOp, access: Access, args: [Value; 2]) -> Fallible {
        let ([addr, operand], size) = (args, size_of(self.f.ty(self.root)));
        let memory = self.touch_atomically(access, addr, size)?;
        let inputs = [self.reg(operand), memory];
        let Some(alu) = Alu::of_atomic(op) else {
            return self.compute(Op::Exchange, size, Constraint::Reuse(1), inputs);
        };
        if !self.info[self.root].demanded {
            let inputs = [memory, self.reg_or_immediate(operand)];
            self.emit(Op::LockedUpdate(alu), size, None, inputs, &[])
        } else if alu == Alu::Add {
            self.compute(Op::FetchAdd, size, Constraint::Reuse(1), inputs)
        } else {
            let old = VOperand::early(vreg(self.root), Constraint::Fixed(Reg::RAX));
            let new = self.scratch(VType::I64)?;
            self.emit(Op::FetchUpdate(alu), size, Some(old), inputs, &[new])
        }
    }

    pub(super) fn compare_exchange(&mut self, access: Access, args: [Value; 3]) -> Fallible {
        let ([addr, expected, new], size) = (args, size_of(self.f.ty(self.root)));
        let inputs = [self.reg(new), self.touch_atomically(access, addr, size)?];
        let rax = Constraint::Fixed(Reg::RAX);
        self.emit(Op::CompareExchange, size, self.result(rax), inputs, &[self.read(expected, rax)])
    }
}
