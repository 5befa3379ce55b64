//! What the registers hold, and how an instruction gets those that it needs.
//!
//! An instruction first reads its operands, which locks their registers, and then takes registers
//! for its temporaries and its result. A value is evicted only when no register is free, and it is
//! the one whose interval ends last.
//!
//! Reading a value for the last time empties its register at once. The lock keeps others out of it until
//! the instruction is done, so a register that is locked and empty is one that the result may take over.

use super::SinglePass;
use super::values::Status;
use crate::ir::{Function, Type, Value};
use crate::x64::{Address, Loc, Reg, RegClass, RegSet, Rm, RmImm, Rvalue, Size, abi};

/// The value in each register.
#[derive(Clone, Copy)]
pub(super) struct Registers {
    pub holders: [Value; Reg::COUNT],
    pub occupied: RegSet,
    /// On entry to a block, those of them that hold its parameters.
    pub params: RegSet,
    /// Those of them whose value is not in its slot. What it says of the others means nothing.
    pub dirty: RegSet,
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

    /// Makes the holders of `regs` parameters of the block that this is the state of.
    #[inline]
    pub fn add_params(&mut self, regs: RegSet) {
        self.occupied |= regs;
        self.dirty |= regs;
        self.params |= regs;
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

    /// The register that holds `value`, which is live and no alias.
    #[inline]
    pub(super) fn register_of(&self, value: Value) -> Option<Reg> {
        self.live.values[value].reg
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
        if let Some(reg) = self.register_of(value) {
            return reg.into();
        }
        let value = self.live.original(value);
        self.register_of(value).map_or_else(|| self.home(value), Rvalue::from)
    }

    /// Where `value`, which is no alias, is apart from any register.
    #[inline]
    pub(super) fn home(&mut self, value: Value) -> Rvalue {
        match (self.live.slot_of(value), self.live.values[value].status) {
            (Some(offset), _) => Loc::Frame(offset).into(),
            (_, Status::ADDRESS) => Rvalue::FrameAddress(self.live.far_offset(value)),
            _ => self.e.rematerialise(value),
        }
    }

    /// Looks up an operand, and keeps its register as it is for the rest of the instruction.
    #[cfg_attr(not(stillpoint_small), inline(always))]
    pub(super) fn hold(&mut self, mut value: Value) -> Locked {
        let mut info = &self.live.values[value];
        if info.status == Status::ALIAS {
            value = self.live.original(value);
            info = &self.live.values[value];
        }
        if let Some(reg) = info.reg {
            self.locked.insert(reg);
            self.registers.occupied.remove_if(info.end <= self.now, reg);
        }
        Locked { value, reg: info.reg }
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
    pub(super) fn reload(&mut self, value: Value) -> Reg {
        if value == Function::CONTEXT {
            return Reg::CONTEXT;
        }
        let (reg, info) = (self.take_for(value), self.live.values[value]);
        self.fetch(reg, value);
        if info.status.has_slot() {
            self.assign(reg, value, false);
            self.registers.occupied.remove_if(info.end <= self.now, reg);
        }
        reg
    }

    /// A register or a slot that holds `operand`.
    #[inline]
    pub(super) fn in_register_or_slot(&mut self, operand: Locked) -> Rm {
        match operand.reg {
            Some(reg) => reg.into(),
            None if let Some(offset) = self.live.slot_of(operand.value) => {
                Loc::Frame(offset).into()
            }
            _ => self.reload(operand.value).into(),
        }
    }

    /// The immediate for `value` in an instruction of `size`, if it may be one.
    #[inline]
    pub(super) fn immediate(&self, size: Size, value: Value) -> Option<i32> {
        let bits = self.f.constant_of(value)?;
        let value = if size == Size::S64 { bits as i64 } else { (bits as i32).into() };
        self.allows_immediate(value).then_some(value as i32)
    }

    #[inline]
    pub(super) fn allows_immediate(&self, value: i64) -> bool {
        if self.blinds {
            self.e.target().allows_immediate(value)
        } else {
            value as i32 as i64 == value
        }
    }

    #[inline]
    pub(super) fn operand(&mut self, size: Size, operand: Locked) -> RmImm {
        match operand.reg.is_none().then(|| self.immediate(size, operand.value)).flatten() {
            Some(value) => RmImm::Immediate(value),
            None => RmImm::Rm(self.in_register_or_slot(operand)),
        }
    }

    /// The register of `operand`, if this instruction is the last to need it.
    #[inline]
    pub(super) fn dying_register(&self, operand: Locked) -> Option<Reg> {
        operand.reg.filter(|&reg| !self.registers.occupied.contains(reg))
    }

    /// Puts `value` in `to`, which is of its class, from the best place that has it.
    #[inline]
    pub(super) fn fetch(&mut self, to: Reg, value: Value) {
        match (to.class(), self.register_of(value)) {
            (RegClass::General, Some(from)) => self.e.asm.mov(Size::S64, to, from),
            (RegClass::General, None) if let Some(offset) = self.live.slot_of(value) => {
                self.e.asm.reload(to, offset);
            }
            _ => self.fetch_any(to, value),
        }
    }

    #[inline(never)]
    fn fetch_any(&mut self, to: Reg, value: Value) {
        let from = self.source(value);
        self.copy(to, from, value);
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
        self.live.values[value].pick(free, self.live.next_call())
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
        let is_needed = self.live.values[self.registers.holder(reg)].end >= self.now;
        if is_needed && self.registers.dirty.contains(reg) {
            self.spill(reg);
        }
        self.forget(reg.into());
    }

    /// Empties `regs`, and tells their values so.
    #[inline]
    pub(super) fn forget(&mut self, regs: RegSet) {
        regs.iter().for_each(|reg| self.live.values[self.registers.holder(reg)].reg = None);
        self.registers.occupied -= regs;
    }

    /// Stores the value in `reg` in its slot.
    pub(super) fn spill(&mut self, reg: Reg) {
        let value = self.registers.holder(reg);
        let offset = self.slot_until(value, self.now);
        match reg.class() {
            RegClass::General => self.e.asm.spill(offset, reg),
            RegClass::Float => {
                self.e.asm.store_sse(self.bytes(value), Address::new(Reg::RBP, offset), reg);
            }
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
        self.fetch(other, value);
        self.registers.occupied.remove(reg);
        self.assign(other, value, dirty);
        self.used.insert(other);
    }

    #[inline]
    pub(super) fn assign(&mut self, reg: Reg, value: Value, dirty: bool) {
        self.registers.put(reg, value, dirty);
        self.live.values[value].reg = Some(reg);
    }

    #[inline]
    pub(super) fn unlock(&mut self) {
        self.locked = RegSet::EMPTY;
    }

    /// Notes that `value` has arrived in `reg`, which was empty.
    #[inline]
    pub(super) fn define_in(&mut self, reg: Reg, value: Value) {
        if self.live.is_used(value) {
            self.assign(reg, value, true);
        }
    }

    /// The register for the result of an instruction that reads all its operands before it writes.
    #[inline]
    pub(super) fn define(&mut self, value: Value) -> Reg {
        self.unlock();
        let reg = self.take_for(value);
        self.assign(reg, value, true);
        reg
    }

    /// The register for the result of an instruction that works in place, with `first` in it. Any
    /// other operand has been read.
    #[cfg_attr(not(stillpoint_small), inline(always))]
    pub(super) fn define_from(&mut self, value: Value, first: Locked) -> Reg {
        let reg = self.dying_register(first).unwrap_or_else(|| self.copy_for(value, first.value));
        self.assign(reg, value, true);
        reg
    }

    #[inline(never)]
    fn copy_for(&mut self, value: Value, first: Value) -> Reg {
        let reg = self.take_for(value);
        self.fetch(reg, first);
        reg
    }
}
