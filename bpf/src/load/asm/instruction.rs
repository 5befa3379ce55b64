//! Parses one instruction.

use super::scanner::Scanner;
use crate::model::isa::{
    CALL_LOCAL, CALL_REGISTER, ENCODINGS, Encoding, FROM_REGISTER, InstSlot, Semantics,
};
use crate::model::{Error, ErrorKind};

pub struct Instruction<'s> {
    pub meaning: Semantics,
    pub slot: InstSlot,
    /// The second slot of `lddw`.
    pub next: Option<InstSlot>,
    /// A name and an offset, to be filled in once all labels are known.
    pub reference: Option<(&'s str, i32)>,
}

/// The form that starts the line, with the opcode of its width.
fn mnemonic(scanner: &mut Scanner) -> Result<Encoding, Error> {
    let unknown = scanner.error("no such instruction");
    let mut name = heapless::String::<24>::new();
    let mut add = |word: &str| name.push_str(word).map_err(|_| unknown.clone());
    if scanner.eat_word("lock") {
        add(if scanner.eat_word("fetch") { "lock fetch " } else { "lock " })?;
    }
    add(scanner.word())?;
    name.make_ascii_lowercase();
    let matching = |form: &Encoding| match (name.strip_prefix(form.name)?, form.narrow) {
        ("", _) | ("64", Some(_)) => Some(*form),
        ("32", Some(opcode)) => {
            Some(Encoding { fixed: InstSlot { opcode, ..form.fixed }, ..*form })
        }
        _ => None,
    };
    match ENCODINGS.iter().find_map(matching) {
        Some(form) if form.meaning == Semantics::CallHelper => Ok(call_form(form, scanner)),
        Some(form) => Ok(form),
        None if name.is_empty() => Err(unknown),
        None => Err(ErrorKind::Syntax("no such instruction").about(name.trim_end())),
    }
}

/// `call` takes a helper's number, a register or a name.
fn call_form(helper: Encoding, scanner: &mut Scanner) -> Encoding {
    let mut qualifier = |word| {
        scanner.attempt(|ahead| (ahead.eat_word(word) && !ahead.is_done()).then_some(())).is_some()
    };
    if qualifier("local") {
        return CALL_LOCAL;
    }
    qualifier("helper");
    match *scanner {
        ahead if ahead.at_number() => helper,
        mut ahead => ahead.try_register().map_or(CALL_LOCAL, |_| CALL_REGISTER),
    }
}

/// The `dst` and the second operand of arithmetic or of a branch.
fn two_operands(slot: &mut InstSlot, scanner: &mut Scanner) -> Result<(), Error> {
    slot.dst = scanner.register()?;
    scanner.comma()?;
    if scanner.at_number() {
        slot.imm = scanner.immediate()?;
    } else {
        (slot.opcode, slot.src) = (slot.opcode | FROM_REGISTER, scanner.register()?);
    }
    Ok(())
}

pub fn parse<'s>(scanner: &mut Scanner<'s>) -> Result<Instruction<'s>, Error> {
    let Encoding { meaning, fixed: mut slot, .. } = mnemonic(scanner)?;
    let (mut next, mut reference) = (None, None);
    match meaning {
        Semantics::Alu(_) => two_operands(&mut slot, scanner)?,
        Semantics::InPlace(_) | Semantics::CallRegister | Semantics::IndirectJump => {
            slot.dst = scanner.register()?
        }
        Semantics::Extend(..) | Semantics::LoadWide | Semantics::Load { .. } => {
            slot.dst = scanner.register()?;
            scanner.comma()?;
        }
        Semantics::StoreImmediate(_) | Semantics::StoreRegister(_) | Semantics::Atomic(_) => {
            (slot.dst, slot.offset) = scanner.address()?;
            scanner.comma()?;
        }
        Semantics::Branch(_) => two_operands(&mut slot, scanner).and_then(|()| scanner.comma())?,
        Semantics::PacketLoad { is_indexed: true, .. } => {
            slot.src = scanner.register()?;
            scanner.comma()?;
        }
        _ => {}
    }
    match meaning {
        Semantics::Alu(_)
        | Semantics::InPlace(_)
        | Semantics::CallRegister
        | Semantics::IndirectJump
        | Semantics::Exit => {}
        Semantics::Extend(..) | Semantics::StoreRegister(_) | Semantics::Atomic(_) => {
            slot.src = scanner.register()?;
        }
        Semantics::Load { .. } => (slot.src, slot.offset) = scanner.address()?,
        Semantics::StoreImmediate(_) | Semantics::CallHelper | Semantics::PacketLoad { .. } => {
            slot.imm = scanner.immediate()?
        }
        Semantics::LoadWide if scanner.at_number() => {
            let value = scanner.number(64)?;
            slot.imm = value as i32;
            next = Some(InstSlot { imm: (value >> 32) as i32, ..InstSlot::default() });
        }
        Semantics::LoadWide => {
            (next, reference) = (Some(InstSlot::default()), Some(scanner.reference()?))
        }
        _ if !scanner.at_number() => reference = Some((scanner.name()?, 0)),
        Semantics::Jump | Semantics::BudgetJump | Semantics::Branch(_) => {
            slot.offset = scanner.offset()?
        }
        Semantics::LongJump | Semantics::CallLocal => slot.imm = scanner.immediate()?,
    }
    Ok(Instruction { meaning, slot, next, reference })
}
