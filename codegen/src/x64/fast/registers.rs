//! What the registers hold, and how an instruction gets those that it needs.
//!
//! An instruction first reads its operands, which locks their registers, and then takes registers
//! for its temporaries and its result. A value is evicted only when no register is free, and it is
//! the one whose interval ends last.

use super::SinglePass;
use super::intervals::Backing;
use crate::ir::{Function, Type, Value};
use crate::x64::{Loc, Reg, RegClass, RegSet, Rm, RmImm, Rvalue, Size, abi};

/// The value in each register.
#[derive(Clone, Copy)]
pub(super) struct Registers {
    holders: [Value; Reg::COUNT],
    pub occupied: RegSet,
    /// The registers whose value is not in its slot.
    pub dirty: RegSet,
    /// On entry to a block, those that hold its parameters.
    pub params: RegSet,
}

impl Registers {
    pub const EMPTY: Registers = Registers {
        holders: [Function::CONTEXT; Reg::COUNT],
        occupied: RegSet::EMPTY,
        dirty: RegSet::EMPTY,
        params: RegSet::EMPTY,
    };

    /// The value in a register that is occupied.
    #[inline]
    pub fn holder(&self, reg: Reg) -> Value {
        self.holders[reg.index()]
    }

    #[inline]
    pub fn holds(&self, reg: Reg, value: Value) -> bool {
        self.occupied.contains(reg) & (self.holder(reg) == value)
    }

    #[inline]
    pub fn put(&mut self, reg: Reg, value: Value, dirty: bool) {
        self.holders[reg.index()] = value;
        self.occupied.insert(reg);
        self.dirty = if dirty { self.dirty.with(reg) } else { self.dirty.without(reg) };
    }

    #[inline]
    pub fn put_param(&mut self, reg: Reg, param: Value) {
        self.put(reg, param, true);
        self.params.insert(reg);
    }

    #[inline]
    pub fn clear(&mut self, regs: RegSet) {
        self.occupied -= regs;
        self.dirty -= regs;
    }
}

/// An operand that has been looked up. It is no alias, and its register is locked.
#[derive(Clone, Copy)]
pub(super) struct Locked {
    pub value: Value,
    pub reg: Option<Reg>,
}

/// Finding values.
impl SinglePass<'_, '_> {
    /// The bytes that a move of `value` takes. General registers are always moved whole.
    #[inline]
    pub(super) fn bytes(&self, value: Value) -> u32 {
        if self.class(value) == RegClass::Float { self.f.ty(value).size() } else { 8 }
    }

    #[inline]
    pub(super) fn class(&self, value: Value) -> RegClass {
        if self.has_sse { abi::class_of(self.f.ty(value)) } else { RegClass::General }
    }

    /// The register that holds `value`, which is no alias.
    #[inline]
    pub(super) fn register_of(&self, value: Value) -> Option<Reg> {
        Some(self.live.values[value].reg).filter(|&reg| self.registers.holds(reg, value))
    }

    /// Those of the occupied `regs` whose value is needed after this instruction.
    #[inline]
    pub(super) fn outliving(&self, regs: RegSet) -> RegSet {
        regs.filter(|reg| self.live.values[self.registers.holder(reg)].end > self.now)
    }

    /// Those of the occupied `regs` whose value has type `ty`.
    #[inline]
    pub(super) fn holding(&self, regs: RegSet, ty: Type) -> RegSet {
        regs.filter(|reg| self.f.ty(self.registers.holder(reg)) == ty)
    }

    /// The best place to get `value` from.
    #[inline]
    pub(super) fn source(&mut self, value: Value) -> Rvalue {
        let value = self.live.original(value);
        self.register_of(value).map_or_else(|| self.home(value), Rvalue::from)
    }

    /// Where `value`, which is no alias, is apart from any register.
    #[inline]
    pub(super) fn home(&mut self, value: Value) -> Rvalue {
        let info = &self.live.values[value];
        match info.home {
            Backing::Slot => Loc::Frame(info.link).into(),
            Backing::Address => Rvalue::FrameAddress(info.link),
            _ => self.e.rematerialise(value),
        }
    }

    /// Looks up an operand, and keeps its register as it is for the rest of the instruction.
    #[inline(always)]
    pub(super) fn hold(&mut self, mut value: Value) -> Locked {
        let mut info = &self.live.values[value];
        if let Some(original) = info.alias_of() {
            (value, info) = (original, &self.live.values[original]);
        }
        if !self.registers.holds(info.reg, value) {
            return Locked { value, reg: None };
        }
        self.locked.insert(info.reg);
        self.dying.insert_if(info.end <= self.now, info.reg);
        Locked { value, reg: Some(info.reg) }
    }

    /// As [`Self::source`], for an operand.
    #[inline]
    pub(super) fn read(&mut self, value: Value) -> Rvalue {
        let Locked { value, reg } = self.hold(value);
        reg.map_or_else(|| self.home(value), Rvalue::from)
    }

    /// A register that holds `value`, and must not be changed.
    #[inline]
    pub(super) fn in_register(&mut self, value: Value) -> Reg {
        let Locked { value, reg } = self.hold(value);
        reg.unwrap_or_else(|| self.reload(value))
    }

    #[inline(never)]
    fn reload(&mut self, value: Value) -> Reg {
        if value == Function::CONTEXT {
            return Reg::CONTEXT;
        }
        let (reg, from, info) = (self.take_for(value), self.home(value), self.live.values[value]);
        self.copy(reg, from, value);
        if info.home == Backing::Slot {
            self.assign(reg, value, false);
            self.dying.insert_if(info.end <= self.now, reg);
        }
        reg
    }

    /// A register or a slot that holds `operand`.
    #[inline]
    pub(super) fn in_register_or_slot(&mut self, operand: Locked) -> Rm {
        match (operand.reg, &self.live.values[operand.value]) {
            (Some(reg), _) => reg.into(),
            (_, info) if info.home == Backing::Slot => Loc::Frame(info.link).into(),
            _ => self.reload(operand.value).into(),
        }
    }

    /// The immediate for `operand` in an instruction of `size`, if it may be one.
    #[inline]
    pub(super) fn immediate(&self, size: Size, operand: Locked) -> Option<i32> {
        let bits = operand.reg.is_none().then(|| self.f.constant_of(operand.value))??;
        let value = if size == Size::S64 { bits as i64 } else { (bits as i32).into() };
        self.e.target().allows_immediate(value).then_some(value as i32)
    }

    #[inline]
    pub(super) fn operand(&mut self, size: Size, operand: Locked) -> RmImm {
        match self.immediate(size, operand) {
            Some(value) => RmImm::Immediate(value),
            None => RmImm::Rm(self.in_register_or_slot(operand)),
        }
    }

    /// The register of `operand`, if this instruction is the last to need it.
    #[inline]
    pub(super) fn dying_register(&self, operand: Locked) -> Option<Reg> {
        operand.reg.filter(|&reg| self.dying.contains(reg))
    }

    /// Puts `from`, which has the type of `like`, in `to`.
    #[inline]
    pub(super) fn copy(&mut self, to: Reg, from: Rvalue, like: Value) {
        self.e.move_one(to.into(), from, self.bytes(like), self.free());
    }
}

/// Taking registers.
impl SinglePass<'_, '_> {
    #[inline]
    pub(super) fn free(&self) -> RegSet {
        RegSet::ALLOCATABLE - self.registers.occupied - self.locked
    }

    /// The one of `free` that suits `value` best.
    #[inline]
    pub(super) fn pick(&self, free: RegSet, value: Value) -> Option<Reg> {
        let info = &self.live.values[value];
        let crosses_call = self.live.has_call_before(info.end);
        let suitable = if crosses_call { RegSet::CALLEE_SAVED } else { RegSet::CALLER_SAVED };
        free.narrowed_to(info.preferred.into()).narrowed_to(suitable).first()
    }

    /// Locks an empty register for `value`.
    #[inline]
    pub(super) fn take_for(&mut self, value: Value) -> Reg {
        let class = self.class(value).allocatable();
        let reg = self.pick(self.free() & class, value).unwrap_or_else(|| self.evict_one(class));
        self.locked.insert(reg);
        self.used.insert(reg);
        reg
    }

    /// Locks an empty general register until the instruction ends.
    pub(super) fn temp(&mut self) -> Reg {
        self.take_for(Function::CONTEXT)
    }

    #[inline(never)]
    fn evict_one(&mut self, class: RegSet) -> Reg {
        // A value that is dead already wraps around to the furthest of all.
        let distance =
            |&reg: &Reg| self.live.values[self.registers.holder(reg)].end.wrapping_sub(self.now);
        let candidates = (self.registers.occupied & class) - self.locked;
        let reg = candidates.iter().max_by_key(distance).expect("no instruction locks them all");
        self.evict(reg);
        reg
    }

    /// Empties `reg`, and leaves its value in its slot if it is still needed.
    pub(super) fn evict(&mut self, reg: Reg) {
        if self.live.values[self.registers.holder(reg)].end >= self.now {
            self.save(reg);
        }
        self.registers.clear(reg.into());
    }

    /// Stores the value in `reg` in its slot, unless it is there.
    pub(super) fn save(&mut self, reg: Reg) {
        if self.registers.dirty.contains(reg) {
            let value = self.registers.holder(reg);
            let slot = self.slot(value);
            self.e.move_one(slot, reg.into(), self.bytes(value), RegSet::EMPTY);
            self.registers.dirty.remove(reg);
        }
    }

    /// Empties and locks `regs`, before any operand is read. What they hold goes to other registers
    /// if there are any.
    pub(super) fn claim(&mut self, regs: RegSet) {
        self.locked |= regs;
        for reg in regs & self.registers.occupied {
            self.relocate(reg, self.free() & reg.class().allocatable());
        }
    }

    /// Moves the value in `reg` to one of `free`, or else evicts it.
    pub(super) fn relocate(&mut self, reg: Reg, free: RegSet) {
        let (value, dirty) = (self.registers.holder(reg), self.registers.dirty.contains(reg));
        let Some(other) = self.pick(free, value) else { return self.evict(reg) };
        self.copy(other, reg.into(), value);
        self.registers.clear(reg.into());
        self.assign(other, value, dirty);
        self.used.insert(other);
    }

    #[inline]
    pub(super) fn assign(&mut self, reg: Reg, value: Value, dirty: bool) {
        self.registers.put(reg, value, dirty);
        self.live.values[value].reg = reg;
    }

    /// Unlocks the registers, and empties those whose value is needed no more.
    #[inline]
    pub(super) fn unlock(&mut self) {
        self.registers.clear(self.dying);
        (self.locked, self.dying) = (RegSet::EMPTY, RegSet::EMPTY);
    }

    /// Makes `reg` the register of `value`, in place of any other.
    #[inline]
    pub(super) fn define_in(&mut self, reg: Reg, value: Value) {
        let info = &mut self.live.values[value];
        info.reg = reg;
        self.registers.put(reg, value, true);
        self.dying.insert_if(info.end == 0, reg);
    }

    /// The register for the result of an instruction that reads all its operands before it writes.
    #[inline]
    pub(super) fn define(&mut self, value: Value) -> Reg {
        self.unlock();
        let reg = self.take_for(value);
        self.define_in(reg, value);
        reg
    }

    /// The register for the result of an instruction that works in place, with `first` in it. Any
    /// other operand has been read.
    #[inline]
    pub(super) fn define_from(&mut self, value: Value, first: Locked) -> Reg {
        let reg = self.dying_register(first).unwrap_or_else(|| self.copy_for(value, first));
        self.dying.remove(reg);
        self.define_in(reg, value);
        reg
    }

    #[inline(never)]
    fn copy_for(&mut self, value: Value, first: Locked) -> Reg {
        let reg = self.take_for(value);
        let from = first.reg.map_or_else(|| self.home(first.value), Rvalue::from);
        self.copy(reg, from, value);
        reg
    }
}
