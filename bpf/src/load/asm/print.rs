//! The disassembler. What it prints for bytecode assembles to the same bytes.

use core::fmt::{self, Formatter};

use crate::load::image::{Image, Referent};
use crate::model::isa::{DecodedSlot, Semantics};
use crate::model::{Operand, Printable, Width, isa};

impl Image<'_> {
    /// The instructions as assembly.
    pub fn disassembly(&self) -> impl fmt::Display {
        fmt::from_fn(|f| self.print(f))
    }

    fn print(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for function in &self.functions {
            match self.strings.get(function.name) {
                "" => {}
                name => writeln!(f, "{}:", Printable(name))?,
            }
            let mut at = function.start as usize;
            while at < function.end as usize {
                f.write_str("    ")?;
                at += self.print_slot(at, f)?;
                f.write_str("\n")?;
            }
        }
        Ok(())
    }

    /// Prints the instruction at `at`, and gives its number of slots.
    fn print_slot(&self, at: usize, f: &mut Formatter<'_>) -> Result<usize, fmt::Error> {
        let slot = self.slots[at];
        let next = self.slots.get(at + 1).filter(|next| next.is_continuation());
        let target = self.relocations.get(at as u32);
        match (isa::decode(slot).map(|decoded| (decoded.form.meaning, decoded)), next, target) {
            (Ok((Semantics::LoadWide, _)), Some(&next), _) => {
                write!(f, "lddw %r{}, ", slot.dst)?;
                match target {
                    Some(&target) => self.print_target(target, f)?,
                    None => write!(f, "{:#x}", slot.wide_value(next))?,
                }
                return Ok(2);
            }
            (Ok((Semantics::LoadWide, _)) | Err(_), ..) => {
                write!(f, "invalid {:#018x}", u64::from_le_bytes(slot.to_bytes()))?;
            }
            (Ok((Semantics::CallLocal, _)), _, Some(&target)) => {
                f.write_str("call ").and_then(|()| self.print_target(target, f))?
            }
            (Ok((_, decoded)), ..) => instruction(&decoded, f)?,
        }
        Ok(1)
    }

    fn print_target(&self, target: Referent, f: &mut Formatter<'_>) -> fmt::Result {
        let (name, offset) = match target {
            Referent::Code { slot, offset } => {
                let function = self.functions[self.function_at(slot)];
                (function.name, offset.saturating_add(function.offset_of(slot)))
            }
            Referent::Data { section, offset } => (self.data[section as usize].name, offset),
            Referent::MapValue { map, offset } => (self.maps[map as usize].0, offset.into()),
            Referent::Map(map) => (self.maps[map as usize].0, 0),
            Referent::Extern { name, offset, .. } => (name, offset),
            Referent::Number(number) => return write!(f, "{number:#x}"),
            Referent::Refused { subject, .. }
            | Referent::ByType(subject)
            | Referent::Poisoned(subject) => (subject, 0),
        };
        write!(f, "{}", Printable(self.strings.get(name)))?;
        if offset == 0 { Ok(()) } else { write!(f, "{offset:+}") }
    }
}

fn instruction(decoded: &DecodedSlot, f: &mut Formatter<'_>) -> fmt::Result {
    let isa::InstSlot { dst, src, offset, imm, .. } = decoded.slot;
    let operand = fmt::from_fn(|f| match decoded.operand() {
        Operand::Reg(_) => write!(f, "%r{src}"),
        Operand::Imm(_) => write!(f, "{imm}"),
    });
    write!(f, "{}{}", decoded.form.name, if decoded.width == Width::W32 { "32" } else { "" })?;
    match decoded.form.meaning {
        Semantics::Alu(_) => write!(f, " %r{dst}, {operand}"),
        Semantics::InPlace(_) | Semantics::CallRegister | Semantics::IndirectJump => {
            write!(f, " %r{dst}")
        }
        Semantics::Extend(..) => write!(f, " %r{dst}, %r{src}"),
        Semantics::Load { .. } => write!(f, " %r{dst}, [%r{src}{offset:+}]"),
        Semantics::StoreImmediate(_) => write!(f, " [%r{dst}{offset:+}], {imm}"),
        Semantics::StoreRegister(_) | Semantics::Atomic(_) => {
            write!(f, " [%r{dst}{offset:+}], %r{src}")
        }
        Semantics::Jump | Semantics::BudgetJump => write!(f, " {offset:+}"),
        Semantics::LongJump | Semantics::CallLocal => write!(f, " {imm:+}"),
        Semantics::Branch(_) => write!(f, " %r{dst}, {operand}, {offset:+}"),
        Semantics::PacketLoad { is_indexed: true, .. } => write!(f, " %r{src}, {imm}"),
        Semantics::CallHelper | Semantics::PacketLoad { .. } => write!(f, " {imm}"),
        Semantics::Exit | Semantics::LoadWide => Ok(()),
    }
}
