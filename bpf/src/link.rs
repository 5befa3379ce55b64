//! Links an image with the host's helpers into validated [`Code`].
//!
//! A worklist takes in what the entries reach, so a function that none of them uses may call
//! helpers that this host lacks. Ids are given out in the order of discovery, which is also the
//! order of translation.

use stillpoint_codegen::mem::{Id, Map, Packed, Vec};

use crate::code::*;
use crate::error::Error;
use crate::error::ErrorKind::{self, Instruction};
use crate::image::{self, Image, Role, Target};
use crate::isa::{self, Decoded, Meaning};
use crate::maps::{self, MapType};

/// The externs that `stillpoint.h` declares.
const BUILTINS: [(&str, Builtin); 6] = [
    ("gc_calloc", Builtin::Allocate),
    ("gc_len", Builtin::Length),
    ("memcpy", Builtin::Copy),
    ("memmove", Builtin::Copy),
    ("memset", Builtin::Fill),
    ("memcmp", Builtin::Compare),
];

/// What the host offers, beyond the signatures that are in the code already.
pub trait Imports {
    fn helper_named(&self, name: &str) -> Option<HelperId>;
    fn accepts_map(&self, kind: MapType) -> bool;
}

/// Where a function's instructions come from.
#[derive(Clone, Copy)]
enum Body {
    Image(image::Function),
    /// A call and an `exit`, which gives an extern an address.
    Stub(Callee),
}

struct Linker<'l, 'i, 'a> {
    image: &'l Image<'i>,
    imports: &'l dyn Imports,
    code: &'l mut Code<'a>,
    /// By the image's indices.
    function_ids: Vec<'a, Packed<FunctionId>>,
    data_ids: Vec<'a, Packed<DataId>>,
    stubs: Map<'a, &'l str, FunctionId>,
    /// By the code's ids.
    bodies: Vec<'a, Body>,
    sections: Vec<'a, u32>,
}

/// Fills in `code`, which has only its helpers. With no `entries` it picks the default one.
pub fn link(
    image: &Image,
    imports: &dyn Imports,
    entries: &[&str],
    code: &mut Code,
) -> Result<(), Error> {
    let memory = *code.entries.allocator();
    code.strings = image.strings.try_clone(memory)?;
    code.maps.extend_from_slice(&image.maps)?;
    let mut linker = Linker {
        image,
        imports,
        code,
        function_ids: Vec::filled(image.functions.len(), Packed::NONE, memory)?,
        data_ids: Vec::filled(image.data.len(), Packed::NONE, memory)?,
        stubs: Map::new(memory),
        bodies: Vec::new(memory),
        sections: Vec::new(memory),
    };
    if entries.is_empty() {
        linker.add_entry(default_entry(image)?)?;
    }
    for name in entries {
        linker.add_entry(
            entry_named(image, name).ok_or_else(|| ErrorKind::NoSuchEntry.about(name))?,
        )?;
    }
    let (mut functions, mut data) = (0, 0);
    loop {
        if let Some(&body) = linker.bodies.get(functions) {
            linker.translate(body)?;
            functions += 1;
        } else if let Some(&section) = linker.sections.get(data) {
            linker.fill_pointers(DataId::new(data), section)?;
            data += 1;
        } else {
            return Ok(());
        }
    }
}

/// A name and a slot.
type Start = (Text, u32);

fn entry_named(image: &Image, name: &str) -> Option<Start> {
    let symbol = image.symbols.iter().find(|symbol| image.strings.get(symbol.name) == name);
    let top = !image.is_object && name == "entry" && !image.slots.is_empty();
    symbol
        .map(|symbol| (symbol.name, symbol.slot))
        .or_else(|| top.then(|| (image.functions[0].name, 0)))
}

/// `entry`, or the only program. Functions of `.text` count only if no other section has any.
fn default_entry(image: &Image) -> Result<Start, Error> {
    if let Some(start) = entry_named(image, "entry") {
        return Ok(start);
    }
    if !image.is_object {
        return Err(ErrorKind::Malformed("there are no instructions").into());
    }
    let global = image.symbols.iter().filter(|symbol| symbol.role == Role::Global);
    let is_program = |symbol: &image::Symbol| !image.section_name(symbol.slot).starts_with(".text");
    let has_programs = global.clone().any(is_program);
    let mut programs = global.filter(|symbol| is_program(symbol) == has_programs);
    let first = programs.next().ok_or(ErrorKind::NoDefaultEntry(0))?;
    match programs.count() as u32 {
        0 => Ok((first.name, first.slot)),
        others => Err(ErrorKind::NoDefaultEntry(1 + others).about(image.strings.get(first.name))),
    }
}

/// What a relocation comes to.
enum Resolved {
    Pointer(Static, i64),
    Number(u64),
}

impl Linker<'_, '_, '_> {
    fn add_entry(&mut self, (name, slot): Start) -> Result<(), Error> {
        let function = self.function(slot.into())?;
        Ok(self.code.entries.push(Entry { name, function, kind: self.image.entry_kind(slot) })?)
    }

    fn add_function(&mut self, name: Text, body: Body) -> Result<FunctionId, ErrorKind> {
        let (len, origin) = match body {
            Body::Image(source) => {
                let len = source.end - source.start + u32::from(source.needs_exit);
                (len, source.start - source.section.start)
            }
            Body::Stub(_) => (2, 0),
        };
        let start = self.code.functions.values().last().map_or(Pc(0), |last| last.end);
        self.bodies.push(body)?;
        let function =
            Function { name, start, end: Pc(start.0 + len), origin, address_taken: false };
        Ok(self.code.functions.push(function)?)
    }

    /// The function that starts at `slot`, as every call target does.
    fn function(&mut self, slot: i64) -> Result<FunctionId, ErrorKind> {
        let slot =
            u32::try_from(slot).ok().filter(|&slot| (slot as usize) < self.image.slots.len());
        let index =
            self.image.function_at(slot.ok_or(Instruction("it calls outside the program"))?);
        if let Some(id) = self.function_ids[index].get() {
            return Ok(id);
        }
        let source = self.image.functions[index];
        let id = self.add_function(source.name, Body::Image(source))?;
        self.function_ids[index] = id.into();
        Ok(id)
    }

    fn data(&mut self, section: u32) -> Result<DataId, ErrorKind> {
        if let Some(id) = self.data_ids[section as usize].get() {
            return Ok(id);
        }
        let source = &self.image.data[section as usize];
        let &image::DataSection { name, size, align, writable, .. } = source;
        let memory = *self.bodies.allocator();
        let (contents, pointers) = (source.contents.try_clone(memory)?, Vec::new(memory));
        let id = self.code.data.push(Data { name, size, align, writable, contents, pointers })?;
        self.sections.push(section)?;
        self.data_ids[section as usize] = id.into();
        Ok(id)
    }

    fn import(&self, name: Text) -> Result<Callee, Error> {
        let name = self.image.strings.get(name);
        let builtin = BUILTINS.iter().find(|(known, _)| *known == name);
        (builtin.map(|&(_, builtin)| Callee::Builtin(builtin)))
            .or_else(|| self.imports.helper_named(name).map(Callee::Helper))
            .ok_or_else(|| ErrorKind::UnknownExtern.about(name))
    }

    fn stub(&mut self, name: Text) -> Result<FunctionId, Error> {
        let key = self.image.strings.get(name);
        if let Some(&id) = self.stubs.get(&key) {
            return Ok(id);
        }
        let id = self.add_function(name, Body::Stub(self.import(name)?))?;
        Ok(*self.stubs.get_or_insert(key, id)?)
    }

    fn resolve(&mut self, target: Target) -> Result<Resolved, Error> {
        let function = match target {
            Target::Code(slot) => self.function(slot.into())?,
            Target::Extern(name) => self.stub(name)?,
            Target::Data { section, offset } => {
                return Ok(Resolved::Pointer(Static::Data(self.data(section)?), offset));
            }
            Target::Map(index) => {
                let (name, maps::MapDefinition { kind, .. }) = self.image.maps[index as usize];
                if !kind.is_built_in() && !self.imports.accepts_map(kind) {
                    return Err(ErrorKind::UnsupportedMap(kind).about(self.image.strings.get(name)));
                }
                return Ok(Resolved::Number(maps::number_of(index)));
            }
        };
        self.code.functions[function].address_taken = true;
        Ok(Resolved::Pointer(Static::Function(function), 0))
    }

    fn fill_pointers(&mut self, id: DataId, section: u32) -> Result<(), Error> {
        for &(at, target) in &self.image.data[section as usize].pointers {
            match self.resolve(target)? {
                Resolved::Pointer(to, offset) => {
                    self.code.data[id].pointers.push(Pointer { at, to, offset })?;
                }
                Resolved::Number(number) => {
                    let word = self.code.data[id].contents.word_mut(at);
                    *word.expect("a pointer's bytes are stored") = number.to_le_bytes();
                }
            }
        }
        Ok(())
    }

    fn translate(&mut self, body: Body) -> Result<(), Error> {
        let source = match body {
            Body::Image(source) => source,
            Body::Stub(callee) => {
                return Ok(self.code.insts.raw().extend([Inst::Call(callee), Inst::Exit])?);
            }
        };
        self.code.insts.raw().reserve((source.end - source.start) as usize)?;
        let (mut at, mut line_number) = (source.start, None);
        while at < source.end {
            if let Some(&line) = self.image.lines.get(&at) {
                self.code.lines.push((Pc::new(self.code.insts.len()), line))?;
                line_number = Some(line.number);
            }
            at += self.instruction(at, &source).map_err(|error| {
                let function = self.image.strings.get(source.name);
                error.at_instruction(function, at - source.section.start).at_line(line_number)
            })?;
        }
        Ok(self.code.insts.raw().extend(source.needs_exit.then_some(Inst::Exit))?)
    }

    /// Appends the instruction at `at`, and gives its number of slots.
    fn instruction(&mut self, at: u32, function: &image::Function) -> Result<u32, Error> {
        let decoded = isa::decode(self.image.slots[at as usize])?;
        let inst = self.meaning(&decoded, at, function)?;
        if inst.written() == Some(Reg::FRAME) {
            return Err(Instruction("it writes r10, which is read-only").into());
        }
        self.code.insts.push(inst)?;
        let mut len = 1;
        if decoded.form.meaning == Meaning::LoadWide {
            self.code.insts.push(Inst::Continuation)?;
            len += 1;
        }
        if at + len == function.end && !decoded.ends_flow() && !function.needs_exit {
            return Err(Instruction("the function runs past its end: finish it with `exit`").into());
        }
        Ok(len)
    }

    /// The target of the jump at `at`, which is about to be appended.
    fn jump(&self, decoded: &Decoded, at: u32, within: &image::Function) -> Result<Pc, ErrorKind> {
        let end = within.end + u32::from(within.needs_exit);
        let inside = |target: &i64| (within.start.into()..end.into()).contains(target);
        let target = decoded.target(at as usize).filter(inside);
        let target = target.ok_or(Instruction("it jumps out of its function"))? as usize;
        if target < within.end as usize && self.image.slots[target].is_continuation() {
            return Err(Instruction("it jumps into the middle of an `lddw`"));
        }
        Ok(Pc::new(self.code.insts.len() + target - at as usize))
    }

    fn meaning(
        &mut self,
        decoded: &Decoded,
        at: u32,
        within: &image::Function,
    ) -> Result<Inst, Error> {
        let &Decoded { width, dst, src, slot: isa::Slot { offset, imm, .. }, .. } = decoded;
        Ok(match decoded.form.meaning {
            Meaning::Alu(op) => Inst::Alu { op, width, dst, src: decoded.operand() },
            Meaning::InPlace(op) => Inst::Unary { op, width, dst, src: dst },
            Meaning::Extend(size, width) => {
                Inst::Unary { op: UnaryOp::SignExtend(size), width, dst, src }
            }
            Meaning::LoadWide => self.load_wide(decoded, at, within)?,
            Meaning::Load { size, signed } => Inst::Load { size, signed, dst, base: src, offset },
            Meaning::StoreImmediate(size) => {
                Inst::Store { size, base: dst, offset, src: Operand::Imm(imm) }
            }
            Meaning::StoreRegister(size) => {
                Inst::Store { size, base: dst, offset, src: Operand::Reg(src) }
            }
            Meaning::Atomic(op) => Inst::Atomic { op, width, base: dst, offset, src },
            Meaning::Jump | Meaning::LongJump => {
                Inst::Jump { target: self.jump(decoded, at, within)? }
            }
            Meaning::Branch(condition) => {
                let (right, target) = (decoded.operand(), self.jump(decoded, at, within)?);
                Inst::Branch { condition, width, left: dst, right, target }
            }
            Meaning::CallHelper => {
                let helper = self.code.helper_numbered((imm as u32).into());
                Inst::Call(Callee::Helper(helper.ok_or(ErrorKind::UnknownHelper(imm as u32))?))
            }
            Meaning::CallLocal => Inst::Call(match self.image.relocations.get(&at) {
                None => Callee::Function(self.function(i64::from(at) + 1 + i64::from(imm))?),
                Some(&Target::Code(slot)) => Callee::Function(self.function(slot.into())?),
                Some(&Target::Extern(name)) => self.import(name)?,
                Some(_) => return Err(Instruction("bad pointer: it calls data").into()),
            }),
            Meaning::CallRegister => Inst::Call(Callee::Register(dst)),
            Meaning::Exit => Inst::Exit,
        })
    }

    fn load_wide(
        &mut self,
        decoded: &Decoded,
        at: u32,
        within: &image::Function,
    ) -> Result<Inst, Error> {
        let next = self.image.slots[..within.end as usize].get(at as usize + 1);
        let next = next.filter(|next| next.is_continuation());
        let &next = next.ok_or(Instruction("the second slot of `lddw` is missing or not zero"))?;
        let resolved = match self.image.relocations.get(&at) {
            Some(&target) => self.resolve(target)?,
            None => Resolved::Number(decoded.slot.wide_value(next)),
        };
        Ok(match resolved {
            Resolved::Number(value) => Inst::Const { dst: decoded.dst, value },
            Resolved::Pointer(of, offset) => {
                let far = |_| Instruction("it points over 2 GiB from its section");
                Inst::Address { dst: decoded.dst, of, offset: offset.try_into().map_err(far)? }
            }
        })
    }
}
