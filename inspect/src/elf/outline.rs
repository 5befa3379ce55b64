//! What DWARF and the unwind tables need to know of code, whether it comes with its module or not.

use std::boxed::Box;
use std::string::String;
use std::vec::Vec;

use iced_x86::{Mnemonic, Register};
use stillpoint_codegen::ir::{Func, Module};
use stillpoint_codegen::tables::LineTable;
use stillpoint_codegen::x64::Object;
use stillpoint_mem::Id;

use crate::{Listing, decode};

pub(super) struct Outline<'c> {
    pub code: &'c [u8],
    pub lines: LineTable<'c>,
    /// In the order of their code.
    pub functions: Vec<Function>,
    /// By a function's index in its module. One that was inlined has a name too.
    pub name: Box<dyn Fn(u32) -> String + 'c>,
}

pub(super) struct Function {
    pub index: u32,
    pub start: u32,
    /// Where its jump tables start.
    pub instructions_end: u32,
    pub end: u32,
    pub is_external: bool,
    /// The registers that it pushes after `rbp`, by DWARF's numbers.
    pub saved: Vec<u16>,
}

impl<'c> Outline<'c> {
    pub fn of_object(module: &'c Module<'_>, object: &'c Object<'_>) -> Self {
        let functions = object.functions().iter().map(|it| Function {
            index: it.id.index() as u32,
            start: it.start,
            instructions_end: it.instructions_end,
            end: it.end,
            is_external: !module.declaration(it.id).internal,
            saved: it.frame.saved.iter().map(|reg| reg.dwarf()).collect(),
        });
        Outline {
            code: object.code(),
            lines: LineTable::open(object.lines()).expect("the compiler's tables are well formed"),
            functions: functions.collect(),
            name: Box::new(|index| module.name(Func::new(index as usize)).into()),
        }
    }

    /// Reads off the instructions what the tables do not say.
    pub fn of_listing(listing: &'c Listing<'c>) -> Self {
        let Listing { code, lines, .. } = *listing;
        let functions = lines.functions().map(|it| {
            let decoded = decode::function(code, it.start..it.end);
            let pushes =
                decoded.instructions.iter().filter(|inst| inst.mnemonic() == Mnemonic::Push);
            Function {
                index: it.function,
                start: it.start,
                instructions_end: decoded.tables.first().map_or(it.end, |&(start, _)| start),
                end: it.end,
                is_external: true,
                saved: pushes.skip(1).map_while(|inst| callee_saved(inst.op0_register())).collect(),
            }
        });
        let name = Box::new(|index| listing.name(index));
        Outline { code, lines, functions: functions.collect(), name }
    }
}

/// DWARF's number for a register that a function must preserve.
fn callee_saved(register: Register) -> Option<u16> {
    match register {
        Register::RBX => Some(3),
        Register::R12 | Register::R13 | Register::R14 | Register::R15 => {
            Some(register.number() as u16)
        }
        _ => None,
    }
}
