//! Puts an answer in its instruction.

use super::relocation::Resolution;
use crate::model::ErrorKind::{self, Malformed, Unsupported};
use crate::model::isa::{self, InstSlot, Semantics};
use crate::model::{self, Size};

/// The bits of an access's opcode that give its size, and their values for 1, 2, 4 and 8 bytes.
const SIZE_BITS: u8 = 0x18;
const SIZES: [(u32, u8); 4] = [(1, 0x10), (2, 0x08), (4, 0x00), (8, 0x18)];
const TOO_LARGE: ErrorKind = Unsupported("CO-RE's answer does not fit in this instruction");

/// Where an instruction has the constant that a relocation replaces.
#[derive(Clone, Copy)]
pub enum Operand {
    Immediate,
    /// In both slots of an `lddw`.
    Wide,
    /// It is the offset of an access of this size.
    Offset(Size),
}

pub enum Patched {
    Done,
    /// The host's field has another size, at which the access would give a wrong value.
    WrongSize,
}

/// That of the first instruction in `slots`.
pub fn operand(slots: &[InstSlot]) -> Result<Operand, ErrorKind> {
    let misplaced = Malformed("a CO-RE relocation is on an instruction that has no constant");
    let decoded =
        slots.first().and_then(|&slot| isa::decode(slot).ok()).ok_or(misplaced.clone())?;
    Ok(match (decoded.form.meaning, decoded.operand()) {
        (Semantics::Alu(_), model::Operand::Imm(_)) => Operand::Immediate,
        (Semantics::LoadWide, _) if slots.get(1).is_some_and(|next| next.is_continuation()) => {
            Operand::Wide
        }
        (
            Semantics::Load { size, .. }
            | Semantics::StoreImmediate(size)
            | Semantics::StoreRegister(size),
            _,
        ) => Operand::Offset(size),
        (Semantics::Atomic(_), _) => Operand::Offset(decoded.width.into()),
        _ => return Err(misplaced),
    })
}

impl Operand {
    /// `own` is what the object's type answers, if the question is an offset.
    pub fn patch(
        self,
        slots: &mut [InstSlot],
        own: Option<Resolution>,
        new: Resolution,
    ) -> Result<Patched, ErrorKind> {
        let old = match self {
            Operand::Immediate => slots[0].imm as u64,
            Operand::Wide => slots[0].wide_value(slots[1]),
            Operand::Offset(_) => slots[0].offset as u64,
        };
        // If a compiler had folded more into it, that would be lost. It may choose any load for a bit field.
        if own.is_some_and(|own| own.access.is_some() && own.value != old) {
            return Err(Unsupported("this instruction lacks the offset that CO-RE is to replace"));
        }
        match self {
            Operand::Immediate => {
                slots[0].imm = (new.value as i64).try_into().or(Err(TOO_LARGE))?
            }
            Operand::Wide => {
                (slots[0].imm, slots[1].imm) = (new.value as i32, (new.value >> 32) as i32)
            }
            Operand::Offset(size) => {
                let offset = new.value.try_into().or(Err(TOO_LARGE))?;
                match (own.and_then(|own| own.access), new.access) {
                    (None, None) => {}
                    (Some(own), Some(new)) if own.size == new.size => {}
                    (Some(own), Some(new))
                        if own.resizable_as.is_some()
                            && own.resizable_as == new.resizable_as
                            && own.size == size.bytes() =>
                    {
                        let Some((_, bits)) = SIZES.iter().find(|it| it.0 == new.size) else {
                            return Ok(Patched::WrongSize);
                        };
                        slots[0].opcode = slots[0].opcode & !SIZE_BITS | bits;
                    }
                    _ => return Ok(Patched::WrongSize),
                }
                slots[0].offset = offset;
            }
        }
        Ok(Patched::Done)
    }
}
