//! Chooses the functions that become a program's entries.

use stillpoint_mem::{Fallible, Map, Memory};

use crate::load::image::program_type::CONTEXTS;
use crate::load::image::{CodeSymbol, Image, Linkage};
use crate::model::ErrorKind::{self, Unsupported};
use crate::model::{
    AluOp, Callee, ContextLayout, EntryKind, Error, FunctionId, Inst, Operand, Reg, Size, Text,
    UnaryOp, Width,
};

/// Where an entry starts.
#[derive(Clone, Copy)]
pub struct Start {
    pub name: Text,
    pub slot: u32,
    pub kind: EntryKind,
    pub context: ContextLayout,
}

/// Calls `main` with no arguments, and extends the `int` that it returns. `argv` and `envp` are a word
/// of the new frame, which is null.
pub fn startup(main: FunctionId) -> [Inst; 7] {
    let ([argc, argv, envp, ..], result) = (Reg::ARGUMENTS, Reg::RESULT);
    [
        Inst::alu(AluOp::Mov, argc, Operand::Imm(0)),
        Inst::alu(AluOp::Mov, argv, Operand::Reg(Reg::FRAME)),
        Inst::alu(AluOp::Add, argv, Operand::Imm(-8)),
        Inst::alu(AluOp::Mov, envp, Operand::Reg(argv)),
        Inst::Call(Callee::Function(main)),
        Inst::Unary {
            op: UnaryOp::SignExtend(Size::B4),
            width: Width::W64,
            dst: result,
            src: result,
        },
        Inst::Exit,
    ]
}

/// A global function hides a static one of its name.
#[derive(Clone, Copy)]
struct Named {
    symbol: CodeSymbol,
    is_ambiguous: bool,
}

pub struct EntryFinder<'l, 'i, 'a> {
    image: &'l Image<'i>,
    by_name: Map<'a, &'l str, Named>,
}

impl<'l, 'i, 'a> EntryFinder<'l, 'i, 'a> {
    pub fn new(image: &'l Image<'i>, memory: Memory<'a>) -> Fallible<Self> {
        let mut by_name = Map::new(memory);
        for &symbol in &image.symbols {
            let new = Named { symbol, is_ambiguous: false };
            let named = by_name.get_or_insert(image.strings.get(symbol.name), new)?;
            if symbol.role > named.symbol.role {
                *named = new;
            }
            named.is_ambiguous |=
                symbol.role == named.symbol.role && symbol.slot != named.symbol.slot;
        }
        Ok(EntryFinder { image, by_name })
    }

    pub fn named(&self, name: &str, context: Option<ContextLayout>) -> Result<Start, Error> {
        let image = self.image;
        match self.by_name.get(&name) {
            Some(Named { is_ambiguous: true, .. }) => {
                Err(Unsupported("two functions have this name: rename one").about(name))
            }
            Some(Named { symbol, .. }) if !image.starts_function(symbol.slot) => {
                let why = "this entry is empty, or inside another function: clang empties one whose \
                           behaviour is undefined, except at -O0";
                Err(Unsupported(why).about(name))
            }
            Some(Named { symbol, .. }) => self.start(symbol.name, symbol.slot, context),
            None if !image.is_object && name == "entry" && !image.slots.is_empty() => {
                self.start(image.functions[0].name, 0, context)
            }
            None => Err(ErrorKind::NoSuchEntry.about(name)),
        }
    }

    /// `entry`, `main`, or the only program. Functions of `.text` count only if no other section has any.
    pub fn default(&self) -> Result<Start, Error> {
        let image = self.image;
        if !image.is_object && image.slots.is_empty() {
            return Err(ErrorKind::Malformed("there are no instructions").into());
        }
        let linkage = |name| self.by_name.get(&name).map(|named| named.symbol.role);
        let has_programs = image.globals().any(|symbol| image.is_program(symbol));
        // A static `entry` may be any helper, which exists or not as clang inlines it.
        let has_rival = has_programs || linkage("main") == Some(Linkage::Global);
        if !image.is_object
            || linkage("entry").is_some_and(|it| it == Linkage::Global || !has_rival)
        {
            return self.named("entry", None);
        }
        if !has_programs && linkage("main").is_some() {
            return self.named("main", None);
        }
        let mut programs = image.globals().filter(|it| image.is_program(it) == has_programs);
        let first = programs.next().ok_or(ErrorKind::NoDefaultEntry(0))?;
        match programs.count() as u32 {
            0 => self.start(first.name, first.slot, None),
            more => Err(ErrorKind::NoDefaultEntry(1 + more).about(image.strings.get(first.name))),
        }
    }

    fn start(&self, name: Text, slot: u32, context: Option<ContextLayout>) -> Result<Start, Error> {
        let image = self.image;
        if let Some(context) = context {
            context.check().map_err(|error| error.about(image.strings.get(name)))?;
            let known = CONTEXTS.iter().find(|it| it.1 == context);
            let kind = known.map_or(EntryKind::Described, |it| it.0);
            return Ok(Start { name, slot, kind, context });
        }
        let why = match CONTEXTS.iter().find(|it| Some(it.0) == image.entry_kind(slot)) {
            None if cfg!(feature = "linux") => {
                "programs of this section's type are not supported: only XDP programs, tc programs, socket \
                 filters and functions of plain memory are"
            }
            None => {
                "programs of this section's type are not supported: without the feature `linux`, only XDP \
                 programs and functions of plain memory are"
            }
            Some((EntryKind::Xdp, _)) if image.signature(slot).takes_sk_buff => {
                "a program that takes a `struct __sk_buff` cannot run as XDP"
            }
            Some(&(kind, context)) => return Ok(Start { name, slot, kind, context }),
        };
        let section = image.functions[image.function_at(slot)].section;
        let error = Unsupported(why).about(image.strings.get(section.name));
        let line = image.lines.get(slot).map(|line| line.number);
        Err(error.at_instruction(image.strings.get(name), slot - section.start, line))
    }
}
