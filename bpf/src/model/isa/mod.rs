//! The encoding of RFC 9669, little-endian, with what clang has
//! added since: `callx`, `gotox`, `may_goto`, acquire loads, release stores and stack arguments.

mod encodings;

pub use encodings::*;

use crate::model::{ErrorKind, Inst, Operand, Reg, UnaryOp, Width};

/// The fields of a slot after its opcode, as the members of a set.
mod field {
    pub const DST: u8 = 1;
    pub const SRC: u8 = 2;
    pub const OFFSET: u8 = 4;
    pub const IMM: u8 = 8;
}

/// Eight bytes of bytecode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct InstSlot {
    pub opcode: u8,
    pub dst: u8,
    pub src: u8,
    pub offset: i16,
    pub imm: i32,
}

impl InstSlot {
    pub const BYTES: usize = 8;

    pub fn from_bytes([opcode, registers, low, high, imm @ ..]: [u8; 8]) -> InstSlot {
        let (offset, imm) = (i16::from_le_bytes([low, high]), i32::from_le_bytes(imm));
        InstSlot { opcode, dst: registers & 15, src: registers >> 4, offset, imm }
    }

    pub fn to_bytes(self) -> [u8; 8] {
        let ([low, high], [a, b, c, d]) = (self.offset.to_le_bytes(), self.imm.to_le_bytes());
        [self.opcode, self.dst | self.src << 4, low, high, a, b, c, d]
    }

    /// The constant of an `lddw` whose second slot is `next`.
    pub fn wide_value(self, next: InstSlot) -> u64 {
        u64::from(self.imm as u32) | u64::from(next.imm as u32) << 32
    }

    /// Whether this can be the second slot of an `lddw`.
    pub fn is_continuation(self) -> bool {
        InstSlot { imm: 0, ..self } == InstSlot::default()
    }

    /// Whether its opcode is of the two classes that have every jump and call, and `exit`.
    #[inline]
    pub fn is_control(self) -> bool {
        matches!(self.opcode & 7, 5 | 6)
    }

    /// The set of the [fields](field) in which it differs from `other`.
    #[inline]
    fn differences(self, other: InstSlot) -> u8 {
        let when = |differs: bool, field: u8| u8::from(differs) * field;
        when(self.dst != other.dst, field::DST)
            | when(self.src != other.src, field::SRC)
            | when(self.offset != other.offset, field::OFFSET)
            | when(self.imm != other.imm, field::IMM)
    }
}

/// A slot that is a valid instruction by itself.
#[derive(Clone, Copy)]
pub struct DecodedSlot {
    pub form: &'static Encoding,
    pub width: Width,
    pub dst: Reg,
    pub src: Reg,
    pub slot: InstSlot,
}

impl DecodedSlot {
    /// The second operand of arithmetic or of a branch.
    pub fn operand(&self) -> Operand {
        match self.slot.opcode & FROM_REGISTER {
            0 => Operand::Imm(self.slot.imm),
            _ => Operand::Reg(self.src),
        }
    }

    /// The instruction, unless it refers to something that linking must find.
    #[cfg_attr(not(stillpoint_small), inline(always))]
    pub fn plain(&self) -> Option<Inst> {
        let &DecodedSlot { width, dst, src, slot: InstSlot { offset, imm, .. }, .. } = self;
        Some(match self.form.meaning {
            Semantics::Alu(op) => Inst::Alu { op, width, dst, src: self.operand() },
            Semantics::InPlace(op) => Inst::Unary { op, width, dst, src: dst },
            Semantics::Extend(size, width) => {
                Inst::Unary { op: UnaryOp::SignExtend(size), width, dst, src }
            }
            Semantics::Load { size, signed } => Inst::Load { size, signed, dst, base: src, offset },
            Semantics::StoreImmediate(size) => {
                Inst::Store { size, base: dst, offset, src: Operand::Imm(imm) }
            }
            Semantics::StoreRegister(size) => {
                Inst::Store { size, base: dst, offset, src: Operand::Reg(src) }
            }
            Semantics::Atomic(op) => Inst::Atomic { op, width, base: dst, offset, src },
            Semantics::Exit => Inst::Exit,
            _ => return None,
        })
    }

    /// The slot that a jump or a local call at `at` goes to.
    pub fn target(&self, at: usize) -> Option<i64> {
        let distance = match self.form.meaning {
            Semantics::Jump | Semantics::BudgetJump | Semantics::Branch(_) => {
                self.slot.offset.into()
            }
            Semantics::LongJump | Semantics::CallLocal => i64::from(self.slot.imm),
            _ => return None,
        };
        Some(at as i64 + 1 + distance)
    }

    /// Whether the next instruction never runs after this one.
    pub fn ends_flow(&self) -> bool {
        matches!(
            self.form.meaning,
            Semantics::Exit | Semantics::Jump | Semantics::LongJump | Semantics::IndirectJump
        )
    }
}

/// The rows from the first that has `opcode` on.
fn encodings_from(opcode: u8) -> &'static [Encoding] {
    &ENCODINGS[FIRST_FORMS[usize::from(opcode)].row.into()..]
}

/// The set of the fields that keep `slot` from being `form`, which has its opcode.
fn wrong_fields(slot: InstSlot, form: &Encoding) -> u8 {
    slot.differences(form.fixed) & !form.operands(slot.opcode)
}

#[inline]
pub fn decode(slot: InstSlot) -> Result<DecodedSlot, ErrorKind> {
    let FirstForm { row, operands, width } = FIRST_FORMS[usize::from(slot.opcode)];
    let register = |number| Reg::new(number).filter(|&it| it != Reg::CALL_AREA);
    match (ENCODINGS.get(usize::from(row)), register(slot.dst), register(slot.src)) {
        (Some(form), Some(dst), Some(src)) if slot.differences(form.fixed) & !operands == 0 => {
            Ok(DecodedSlot { form, width, dst, src, slot })
        }
        _ => search(slot),
    }
}

/// Decodes any slot, by trying each row.
#[inline(never)]
fn search(mut slot: InstSlot) -> Result<DecodedSlot, ErrorKind> {
    // Before version 19, clang put the register of `callx` in the immediate.
    if slot.opcode == CALL_REGISTER.fixed.opcode && slot.dst == 0 && (0..16).contains(&slot.imm) {
        (slot.dst, slot.imm) = (slot.imm as u8, 0);
    }
    let (form, width) = encodings_from(slot.opcode)
        .iter()
        .filter_map(|form| Some((form, form.width_of(slot.opcode)?)))
        .find(|(form, _)| wrong_fields(slot, form) == 0)
        .ok_or_else(|| why_not(slot))?;
    let (Some(dst), Some(src)) = (Reg::new(slot.dst), Reg::new(slot.src)) else {
        return Err(ErrorKind::Instruction("no such register: there are r0 to r10"));
    };
    let decoded = DecodedSlot { form, width, dst, src, slot };
    if [dst, src].contains(&Reg::CALL_AREA) && !is_stack_argument(&decoded) {
        return Err(ErrorKind::Instruction(
            "no such register: there are r0 to r10, and r11 is only for stack arguments: load from \
             r11+8, r11+16 and on, or store to r11-8, r11-16 and on",
        ));
    }
    Ok(decoded)
}

/// clang 23 passes a sixth argument by a store to `r11-8`, which the callee loads from `r11+8`.
fn is_stack_argument(&DecodedSlot { form, dst, src, slot, .. }: &DecodedSlot) -> bool {
    slot.offset % 8 == 0
        && match form.meaning {
            Semantics::Load { .. } => dst != Reg::CALL_AREA && slot.offset > 0,
            Semantics::StoreImmediate(_) | Semantics::StoreRegister(_) => {
                src != Reg::CALL_AREA && slot.offset < 0
            }
            _ => false,
        }
}

/// Why no form matches `slot`.
#[cold]
fn why_not(slot: InstSlot) -> ErrorKind {
    if matches!((slot.opcode, slot.offset, slot.imm), (0xbf, 1, 1 | 0x1_0000)) {
        return ErrorKind::Unsupported("arenas are not supported: remove the address space");
    }
    let Some(form) = encodings_from(slot.opcode).first() else {
        return ErrorKind::Instruction("no instruction has this opcode");
    };
    let is_wrong = |field: u8| wrong_fields(slot, form) & field != 0;
    match (form.meaning, slot.src) {
        (Semantics::LoadWide, 1..=6) | (Semantics::CallHelper, 2) => ErrorKind::Unsupported(
            "it holds a loader's own number for a map, a variable or a function: load the ELF \
             object instead",
        ),
        _ => ErrorKind::Instruction(match () {
            _ if is_wrong(field::DST) => "its dst field has a reserved value",
            _ if is_wrong(field::SRC) => "its src field has a reserved value",
            _ if is_wrong(field::OFFSET) => "its offset field has a reserved value",
            _ => "its imm field has a reserved value",
        }),
    }
}

#[cfg(test)]
#[test]
fn the_shortcut_decodes_as_the_search_does() {
    let parts = |it: DecodedSlot| (it.form.name, it.width, it.dst, it.src, it.slot);
    let registers = [0x00, 0x01, 0x10, 0x11, 0xaa, 0x0b, 0xb0, 0xcc];
    for (opcode, registers) in (0..=u8::MAX).flat_map(|it| registers.map(|both| (it, both))) {
        for (offset, imm) in [(0, 0), (1, 0), (8, 0), (0, 1), (0, 16), (8, 1)] {
            let slot = InstSlot::from_bytes([opcode, registers, offset, 0, imm, 0, 0, 0]);
            if let Ok(decoded) = decode(slot) {
                assert_eq!(Ok(parts(decoded)), search(slot).map(parts));
                assert!(slot.is_control() || !(decoded.ends_flow() || decoded.target(0).is_some()));
            }
        }
    }
}
