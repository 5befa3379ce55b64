//! What an instruction other than a call does to the state.
//!
//! A move carries any kind along, stale ones too, since a dead copy does no harm. Everything else
//! uses its inputs.

use alloc::vec::Vec;
use core::ops::Range;

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use stillpoint_codegen::tables::Location;
use stillpoint_codegen::x64::{Reg, RegSet};

use super::Flaw;
use super::state::{AbstractState, Kinds, WordAt};

pub(super) struct TransferFunction {
    /// The distance from `rbp` down to `rsp`.
    pub frame_size: i32,
    /// The IR's slots and the arguments passed in memory. Like the heap, they are not followed.
    opaque: Vec<Range<i32>>,
    info: InstructionInfoFactory,
}

fn register(register: Register) -> Option<Location> {
    let reg = match register {
        _ if register.is_gpr() => Reg::from_index(register.full_register().number()),
        _ if register.is_vector_register() => Reg::xmm(register.number() as u8),
        _ => return None,
    };
    Some(Location::Register(reg))
}

fn reads(access: OpAccess) -> bool {
    use OpAccess::*;
    matches!(access, Read | CondRead | ReadWrite | ReadCondWrite)
}

fn writes(access: OpAccess) -> bool {
    use OpAccess::*;
    matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
}

/// For an instruction that only moves words from its second operand to its first: the half that each
/// half of the first comes from, where 0 and 1 are its own and 2 and 3 the second's.
fn moved_halves(inst: &Instruction) -> Option<&'static [usize]> {
    use Mnemonic::*;
    let is_wide = |operand| match inst.op_kind(operand) {
        OpKind::Register => inst.op_register(operand).size() >= 8,
        kind => kind == OpKind::Memory,
    };

    match inst.mnemonic() {
        Mov | Movq | Movsd if is_wide(0) && is_wide(1) => Some(&[2]),
        Movaps | Movups => Some(&[2, 3]),
        Movlhps => Some(&[0, 2]),
        Movhlps => Some(&[3, 1]),
        _ => None,
    }
}

/// Whether the old value of the first operand does not reach the result, though the processor reads it.
fn ignores_destination(inst: &Instruction) -> bool {
    use Mnemonic::*;
    let is_one_register = inst.op0_register() == inst.op1_register();
    match inst.mnemonic() {
        Cvtsi2ss | Cvtsi2sd | Cvtss2sd | Cvtsd2ss | Sqrtss | Sqrtsd | Movss => !is_one_register,
        Roundss | Roundsd | Bsf | Bsr => !is_one_register,
        Pcmpeqd => is_one_register,
        _ => false,
    }
}

/// Whether the instruction works on the bits of a float, so that it matters not what else is in the
/// register.
fn is_on_low_lane(inst: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(inst.mnemonic(), Xorps | Andps | Orps | Pslld | Psllq | Psrld | Psrlq)
}

impl TransferFunction {
    pub fn new(frame_size: i32, mut opaque: Vec<Range<i32>>) -> Self {
        opaque.sort_unstable_by_key(|range| range.end);
        TransferFunction { frame_size, opaque, info: InstructionInfoFactory::new() }
    }

    /// The offset from `rbp` of the memory operand, apart from any index.
    pub fn frame_offset(&self, inst: &Instruction) -> Option<i32> {
        let displacement = inst.memory_displacement32() as i32;
        match inst.memory_base() {
            Register::RBP => Some(displacement),
            Register::RSP => Some(displacement.wrapping_sub(self.frame_size)),
            _ => None,
        }
    }

    /// Whether the memory operand, if it has no index, overlaps the word at `offset` from `rbp`.
    pub fn touches_word(&self, inst: &Instruction, offset: i32) -> bool {
        let start = self.frame_offset(inst).filter(|_| inst.memory_index() == Register::None);
        let size = inst.memory_size().size() as i32;
        start.is_some_and(|start| size != 0 && start < offset + 8 && offset < start + size)
    }

    fn spill_slot(&self, inst: &Instruction) -> Option<i32> {
        let offset = self.frame_offset(inst).filter(|_| inst.memory_index() == Register::None)?;
        (!self.is_opaque(offset)).then_some(offset)
    }

    pub fn is_opaque(&self, offset: i32) -> bool {
        let next = self.opaque.partition_point(|range| range.end <= offset);
        self.opaque.get(next).is_some_and(|range| range.contains(&offset))
    }

    /// Where an operand is, if it is followed.
    fn location(&self, inst: &Instruction, operand: u32) -> Option<Location> {
        match inst.op_kind(operand) {
            OpKind::Register => register(inst.op_register(operand)),
            OpKind::Memory => self.spill_slot(inst).map(Location::Stack),
            _ => None,
        }
    }

    pub fn apply(&mut self, inst: &Instruction, state: &mut AbstractState) -> Result<(), Flaw> {
        use Mnemonic::*;
        let is_conditional_move = (Cmova..=Cmovs).contains(&inst.mnemonic());
        let is_wide = inst.op0_register().size() == 8 || inst.op1_register().size() == 8;

        let [to, from] = [0, 1].map(|operand| self.location(inst, operand));
        if inst.mnemonic() != Nop {
            for part in [inst.memory_base(), inst.memory_index()].into_iter().filter_map(register) {
                state.read((part, 0))?;
            }
        }
        match (inst.mnemonic(), to, from) {
            (Nop | Leave, ..) => {}
            (Xchg, Some(to), Some(from)) if is_wide => {
                let (first, second) = (state.get((to, 0)), state.get((from, 0)));
                state.set((to, 0), second);
                state.set((from, 0), first);
            }
            (_, Some(to), _) if is_conditional_move && is_wide => {
                let new = from.map_or(Kinds::NUMBER, |from| state.get((from, 0)));
                state.set((to, 0), state.get((to, 0)).or(new));
            }

            (_, Some(to), _) if let Some(halves) = moved_halves(inst) => {
                let source = |half: usize| match (half, from) {
                    (0 | 1, _) => state.get((to, half)),
                    (_, Some(from)) => state.get((from, half - 2)),
                    (_, None) => Kinds::NUMBER,
                };
                let new = [0, 1].map(|half| halves.get(half).map(|&from| source(from)));
                for (half, kinds) in new.into_iter().enumerate() {
                    kinds.into_iter().for_each(|kinds| write(state, (to, half), kinds));
                }
            }
            _ => self.compute(inst, state)?,
        }
        Ok(())
    }

    /// An instruction that uses what it reads.
    fn compute(&mut self, inst: &Instruction, state: &mut AbstractState) -> Result<(), Flaw> {
        use Mnemonic::*;
        let (slot, size) = (self.spill_slot(inst), inst.memory_size().size() as u32);
        let is_offset = matches!(inst.mnemonic(), Add | Sub | Lea | Inc | Dec)
            && (inst.op0_register().size() == 8 || inst.op0_kind() == OpKind::Memory && size == 8);
        let info = self.info.info(inst);
        let is_stack_operation = inst.is_stack_instruction();
        let memory = info.used_memory().first().map(|it| it.access());
        let memory = memory.filter(|_| !is_stack_operation || inst.op0_kind() == OpKind::Memory);

        let mut inputs = Kinds::FIXED;
        for used in info.used_registers().iter().filter(|used| reads(used.access())) {
            let is_ignored = used.register() == inst.op0_register() && ignores_destination(inst);
            let is_address = memory.is_some()
                && [inst.memory_base(), inst.memory_index()].contains(&used.register());
            let Some(location) = register(used.register()).filter(|_| !is_ignored) else {
                continue;
            };
            let kinds = state.read((location, 0))?;
            if size == 16 && used.register().is_vector_register() && !is_on_low_lane(inst) {
                state.read((location, 1))?;
            }
            inputs = if is_address { inputs } else { inputs.or(kinds) };
        }
        if memory.is_some_and(reads) {
            let kinds = slot.map_or(Kinds::NUMBER, |offset| state.get_bytes(offset, size));
            if let Some(offset) = slot.filter(|_| kinds.may_be(Kinds::STALE)) {
                return Err(Flaw::Stale(Location::Stack(offset)));
            }
            inputs = inputs.or(kinds);
        }

        let is_copy = matches!(inst.mnemonic(), Mov | Xor | Xorps | Bswap | Movd);
        let result = match inputs {
            Kinds::FIXED if is_copy || is_offset || inst.mnemonic() == Lea => Kinds::FIXED,
            _ if is_offset && inputs.may_be(Kinds::MOVABLE) => Kinds::DERIVED,
            _ if is_offset => Kinds::OFFSET,
            _ => Kinds::NUMBER,
        };
        for used in info.used_registers().iter().filter(|used| writes(used.access())) {
            if let Some(location) = register(used.register()) {
                (0..2).for_each(|half| write(state, (location, half), result));
            }
        }
        if let Some(offset) = slot.filter(|_| memory.is_some_and(writes)) {
            state.set_bytes(offset, size, result);
        }
        Ok(())
    }
}

/// The registers that a frame reserves keep their meaning through its prologue and epilogue.
fn write(state: &mut AbstractState, word: WordAt, kinds: Kinds) {
    if !matches!(word.0, Location::Register(reg) if RegSet::RESERVED.contains(reg)) {
        state.set(word, kinds);
    }
}
