//! Parses one instruction.

use super::cursor::Cursor;
use crate::model::isa::{CALL_LOCAL, CALL_REGISTER, FORMS, FROM_REGISTER, Form, Meaning, Slot};
use crate::model::{Error, ErrorKind};

pub struct Instruction<'s> {
    pub meaning: Meaning,
    pub slot: Slot,
    /// The second slot of `lddw`.
    pub next: Option<Slot>,
    /// A name and an offset, to be filled in once all labels are known.
    pub reference: Option<(&'s str, i32)>,
}

/// The form that starts the line, with the opcode of its width.
fn mnemonic(cursor: &mut Cursor) -> Result<Form, Error> {
    let unknown = cursor.error("no such instruction");
    let mut name = heapless::String::<24>::new();
    let mut add = |word: &str| name.push_str(word).map_err(|_| unknown.clone());
    if cursor.eat_word("lock") {
        add(if cursor.eat_word("fetch") { "lock fetch " } else { "lock " })?;
    }
    add(cursor.word())?;
    name.make_ascii_lowercase();
    let matching = |form: &Form| match (name.strip_prefix(form.name)?, form.narrow) {
        ("", _) | ("64", Some(_)) => Some(*form),
        ("32", Some(opcode)) => Some(Form { fixed: Slot { opcode, ..form.fixed }, ..*form }),
        _ => None,
    };
    match FORMS.iter().find_map(matching) {
        Some(form) if form.meaning == Meaning::CallHelper => Ok(call_form(form, cursor)),
        Some(form) => Ok(form),
        None if name.is_empty() => Err(unknown),
        None => Err(ErrorKind::Syntax("no such instruction").about(name.trim_end())),
    }
}

/// `call` takes a helper's number, a register or a name.
fn call_form(helper: Form, cursor: &mut Cursor) -> Form {
    let mut qualifier = |word| {
        cursor.attempt(|ahead| (ahead.eat_word(word) && !ahead.is_done()).then_some(())).is_some()
    };
    if qualifier("local") {
        return CALL_LOCAL;
    }
    qualifier("helper");
    match *cursor {
        ahead if ahead.at_number() => helper,
        mut ahead => ahead.try_register().map_or(CALL_LOCAL, |_| CALL_REGISTER),
    }
}

/// The `dst` and the second operand of arithmetic or of a branch.
fn two_operands(slot: &mut Slot, cursor: &mut Cursor) -> Result<(), Error> {
    slot.dst = cursor.register()?;
    cursor.comma()?;
    if cursor.at_number() {
        slot.imm = cursor.immediate()?;
    } else {
        (slot.opcode, slot.src) = (slot.opcode | FROM_REGISTER, cursor.register()?);
    }
    Ok(())
}

pub fn parse<'s>(cursor: &mut Cursor<'s>) -> Result<Instruction<'s>, Error> {
    let Form { meaning, fixed: mut slot, .. } = mnemonic(cursor)?;
    let (mut next, mut reference) = (None, None);
    match meaning {
        Meaning::Alu(_) => two_operands(&mut slot, cursor)?,
        Meaning::InPlace(_) | Meaning::CallRegister => slot.dst = cursor.register()?,
        Meaning::Extend(..) | Meaning::LoadWide | Meaning::Load { .. } => {
            slot.dst = cursor.register()?;
            cursor.comma()?;
        }
        Meaning::StoreImmediate(_) | Meaning::StoreRegister(_) | Meaning::Atomic(_) => {
            (slot.dst, slot.offset) = cursor.address()?;
            cursor.comma()?;
        }
        Meaning::Branch(_) => two_operands(&mut slot, cursor).and_then(|()| cursor.comma())?,
        _ => {}
    }
    match meaning {
        Meaning::Alu(_) | Meaning::InPlace(_) | Meaning::CallRegister | Meaning::Exit => {}
        Meaning::Extend(..) | Meaning::StoreRegister(_) | Meaning::Atomic(_) => {
            slot.src = cursor.register()?;
        }
        Meaning::Load { .. } => (slot.src, slot.offset) = cursor.address()?,
        Meaning::StoreImmediate(_) | Meaning::CallHelper => slot.imm = cursor.immediate()?,
        Meaning::LoadWide if cursor.at_number() => {
            let value = cursor.number(64)?;
            slot.imm = value as i32;
            next = Some(Slot { imm: (value >> 32) as i32, ..Slot::default() });
        }
        Meaning::LoadWide => (next, reference) = (Some(Slot::default()), Some(cursor.reference()?)),
        _ if !cursor.at_number() => reference = Some((cursor.name()?, 0)),
        Meaning::Jump | Meaning::Branch(_) => slot.offset = cursor.offset()?,
        Meaning::LongJump | Meaning::CallLocal => slot.imm = cursor.immediate()?,
    }
    Ok(Instruction { meaning, slot, next, reference })
}
