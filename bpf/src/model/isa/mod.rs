//! The encoding of RFC 9669, little-endian, with what clang has
//! added since: `callx`, `gotox`, `may_goto`, acquire loads, release stores and stack arguments.

mod encodings;

pub use encodings::*;

use crate::model::{ErrorKind, Operand, Reg, Width};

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

/// What `slot` would be as `form`: the form's fixed fields with the slot's operands.
fn as_form(slot: InstSlot, form: &Encoding) -> InstSlot {
    let InstSlot { opcode, dst, src, offset, imm } = slot;
    let fixed = InstSlot { opcode, ..form.fixed };
    let with_operand = match opcode & FROM_REGISTER {
        0 => InstSlot { dst, imm, ..fixed },
        _ => InstSlot { dst, src, ..fixed },
    };
    match form.meaning {
        Semantics::Alu(_) => with_operand,
        Semantics::Branch(_) => InstSlot { offset, ..with_operand },
        Semantics::InPlace(_) | Semantics::CallRegister | Semantics::IndirectJump => {
            InstSlot { dst, ..fixed }
        }
        Semantics::Extend(..) => InstSlot { dst, src, ..fixed },
        Semantics::LoadWide => InstSlot { dst, imm, ..fixed },
        Semantics::Load { .. } | Semantics::StoreRegister(_) | Semantics::Atomic(_) => {
            InstSlot { dst, src, offset, ..fixed }
        }
        Semantics::PacketLoad { is_indexed: true, .. } => InstSlot { src, imm, ..fixed },
        Semantics::StoreImmediate(_) => InstSlot { dst, offset, imm, ..fixed },
        Semantics::Jump | Semantics::BudgetJump => InstSlot { offset, ..fixed },
        Semantics::LongJump
        | Semantics::CallHelper
        | Semantics::CallLocal
        | Semantics::PacketLoad { .. } => InstSlot { imm, ..fixed },
        Semantics::Exit => fixed,
    }
}

pub fn decode(mut slot: InstSlot) -> Result<DecodedSlot, ErrorKind> {
    // Before version 19, clang put the register of `callx` in the immediate.
    if slot.opcode == CALL_REGISTER.fixed.opcode && slot.dst == 0 && (0..16).contains(&slot.imm) {
        (slot.dst, slot.imm) = (slot.imm as u8, 0);
    }
    let (form, width) = encodings::encodings_from(slot.opcode)
        .iter()
        .filter_map(|form| Some((form, form.width_of(slot.opcode)?)))
        .find(|(form, _)| as_form(slot, form) == slot)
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
    let Some(form) = encodings::encodings_from(slot.opcode).first() else {
        return ErrorKind::Instruction("no instruction has this opcode");
    };
    let expected = as_form(slot, form);
    match (form.meaning, slot.src) {
        (Semantics::LoadWide, 1..=6) | (Semantics::CallHelper, 2) => ErrorKind::Unsupported(
            "it holds a loader's own number for a map, a variable or a function: load the ELF \
             object instead",
        ),
        _ => ErrorKind::Instruction(match () {
            _ if expected.dst != slot.dst => "its dst field has a reserved value",
            _ if expected.src != slot.src => "its src field has a reserved value",
            _ if expected.offset != slot.offset => "its offset field has a reserved value",
            _ => "its imm field has a reserved value",
        }),
    }
}
