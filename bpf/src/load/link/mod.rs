//! Links an image with the host's helpers into validated [`Bytecode`].
//!
//! A worklist takes in what the entries reach, so a function that none of them uses may call
//! helpers that this host lacks. Ids are given out in the order of discovery, which is also the
//! order of translation.
//!
//! What newer compilers emit beyond RFC 9669 is rewritten here in the instructions that the engines
//! have: `gotox` by `dispatch`, and `may_goto`, stack arguments and pairs by `expand`. `control` does
//! the same for tail calls, `bpf_loop`, `bpf_for_each_map_elem` and the legacy packet loads.

#[cfg(feature = "linux")]
mod control;
mod dispatch;
mod entries;
mod expand;
mod frame;
mod pairs;
mod rounds;
#[cfg(feature = "linux")]
mod variables;

use entries::{EntryFinder, Start};

use stillpoint_mem::{Id, Map, Packed, Vec};

use crate::load::image::{Image, ImageFunction, Referent};
use crate::model::ErrorKind::{self, Instruction, Unsupported};
use crate::model::isa::{DecodedSlot, Semantics};
use crate::model::*;

/// The externs that the engines implement.
const BUILTINS: [(&str, Builtin); 13] = [
    ("__bpf_trap", Builtin::Trap),
    ("abort", Builtin::Trap),
    ("exit", Builtin::Exit),
    ("_Exit", Builtin::Exit),
    ("gc_size", Builtin::Size),
    ("gc_calloc", Builtin::Allocate),
    ("gc_try_calloc", Builtin::TryAllocate),
    ("gc_room", Builtin::Room),
    ("gc_len", Builtin::Length),
    ("memcpy", Builtin::Copy),
    ("memmove", Builtin::Copy),
    ("memset", Builtin::Fill),
    ("memcmp", Builtin::Compare),
];

/// The body of a weak function that the host lacks. `r0` starts as zero, so this is the fault that a
/// call of address 0 would be, in a frame that has the function's name.
const NULL_ACCESS: Inst =
    Inst::Load { size: Size::B1, signed: false, dst: Reg::RESULT, base: Reg::RESULT, offset: 0 };

/// A call of this gives the caller's own [`Reg::CALL_AREA`]. clang cannot compile `va_start`, so that
/// is how `printf` finds its stack arguments.
const OWN_CALL_AREA: &str = "__stillpoint_call_area";

/// An entry is likely to reach all of an image with up to so many instructions. A larger one may be a library.
const LIKELY_REACHED: usize = 4096;

/// What the host offers, beyond the signatures that are in the code already.
pub trait Externs {
    fn helper_named(&self, name: &str) -> Option<HelperId>;
    fn accepts_map(&self, kind: MapType) -> bool;

    /// Whether `callx` reaches this helper by its number, as far as the host is concerned.
    #[cfg(feature = "linux")]
    fn is_for_callx(&self, helper: HelperId) -> bool;

    /// Whether linking is to go on after this refusal, to find more. The code is then good for nothing.
    #[cfg(feature = "linux")]
    fn goes_on_after(&self, _refusal: &Error) -> bool {
        false
    }
}

/// Where a function's instructions come from.
#[derive(Clone, Copy)]
enum Definition {
    Image(ImageFunction),
    /// One instruction and an `exit`, which stand for an extern.
    Stub(Inst),
    /// What faults in place of an instruction that could not be relocated.
    Poison,
    /// What calls this `main` for the host.
    Startup(FunctionId),
    /// The loop around a helper that calls back.
    Loop(HelperId),
    /// Code that `control` writes, which appends it too.
    #[cfg(feature = "linux")]
    Glue,
}

/// The names of the entries, each with its context if the host describes that.
pub type Wanted<'w, 'n> = &'w mut dyn ExactSizeIterator<Item = (&'n str, Option<ContextLayout>)>;

struct ImageLinker<'l, 'i, 'a> {
    image: &'l Image<'i>,
    imports: &'l dyn Externs,
    code: &'l mut Bytecode<'a>,
    /// By the image's indices.
    function_ids: Vec<'a, Packed<FunctionId>>,
    data_ids: Vec<'a, Packed<DataId>>,
    /// The map that stands for each section, if the globals are shared.
    section_maps: Vec<'a, Option<u32>>,
    loops: Map<'a, HelperId, FunctionId>,
    stubs: Map<'a, &'l str, FunctionId>,
    /// By the code's ids.
    bodies: Vec<'a, Definition>,
    sections: Vec<'a, u32>,
    /// The `may_goto`s, in order. Each is a branch for now.
    budget_jumps: Vec<'a, Pc>,
    /// The `gotox`s of the function that is being translated, with their registers.
    indirect_jumps: Vec<'a, (Pc, Reg)>,
    /// The legacy packet loads, in order. Each is a call of its helper for now.
    #[cfg(feature = "linux")]
    packet_loads: Vec<'a, (Pc, DecodedSlot)>,
    /// How many of the `bodies` and of the `sections` have been taken in.
    done: (usize, usize),
}

/// Fills in `code`, which has only its helpers. With no `entries` it picks the default one.
#[inline(never)]
pub fn link(
    image: &Image,
    imports: &dyn Externs,
    entries: Wanted,
    code: &mut Bytecode,
) -> Result<(), Error> {
    let memory = *code.entries.allocator();
    code.strings = image.strings.try_clone(memory)?;
    code.maps.extend_from_slice(&image.maps)?;
    code.used_maps.resize(image.maps.len(), false)?;
    code.insts.raw().reserve(image.slots.len().min(LIKELY_REACHED))?;
    code.lines.reserve(image.lines.values().len().min(LIKELY_REACHED))?;
    let mut linker = ImageLinker {
        image,
        imports,
        code,
        function_ids: Vec::filled(image.functions.len(), Packed::NONE, memory)?,
        data_ids: Vec::filled(image.data.len(), Packed::NONE, memory)?,
        section_maps: Vec::filled(image.data.len(), None, memory)?,
        loops: Map::new(memory),
        stubs: Map::new(memory),
        bodies: Vec::new(memory),
        sections: Vec::new(memory),
        budget_jumps: Vec::new(memory),
        indirect_jumps: Vec::new(memory),
        #[cfg(feature = "linux")]
        packet_loads: Vec::new(memory),
        done: (0, 0),
    };
    linker.check_maps()?;
    linker.add_entries(entries)?;
    linker.take_in()?;
    #[cfg(feature = "linux")]
    {
        linker.add_control()?;
        linker.add_variables()?;
    }
    linker.expand()
}

const UNRELOCATED: &str = match cfg!(feature = "linux") {
    true => "this CO-RE relocation has not been applied: have the host call `Image::relocate`",
    false => "CO-RE relocations need the feature `linux`",
};
const TOO_FAR: ErrorKind = Instruction("it points over 2 GiB from its section");

/// What a relocation comes to.
enum Resolved {
    Pointer(Static, i64),
    /// So many bytes into the first value of a map.
    MapValue(u32, i64),
    Number(u64),
}

impl ImageLinker<'_, '_, '_> {
    /// Takes in the functions and sections that have been discovered, and all that those reach.
    #[inline(never)]
    fn take_in(&mut self) -> Result<(), Error> {
        loop {
            let (functions, data) = self.done;
            if let Some(&body) = self.bodies.get(functions) {
                self.define(FunctionId::new(functions), body)?;
                self.done.0 += 1;
            } else if let Some(&section) = self.sections.get(data) {
                self.fill_pointers(DataId::new(data), section)?;
                self.done.1 += 1;
            } else {
                return Ok(());
            }
        }
    }

    /// `outcome`, unless it is a refusal that linking is to go on after.
    fn unless_listed(&self, outcome: Result<(), Error>) -> Result<(), Error> {
        #[cfg(feature = "linux")]
        if outcome.as_ref().is_err_and(|error| self.imports.goes_on_after(error)) {
            return Ok(());
        }
        outcome
    }

    /// A map that still has no size is refused only if the code uses it.
    #[inline(never)]
    fn check_maps(&self) -> Result<(), Error> {
        for (name, definition) in self.image.maps.iter().filter(|(_, it)| it.max_entries != 0) {
            let name = self.image.strings.get(*name);
            self.unless_listed(definition.check().map_err(|kind| kind.about(name)))?;
        }
        Ok(())
    }

    #[inline(never)]
    fn add_entries(&mut self, names: Wanted) -> Result<(), Error> {
        let entries = EntryFinder::new(self.image, *self.bodies.allocator())?;
        if names.len() == 0 {
            return self.add_entry(entries.default()?);
        }
        for (name, context) in names {
            self.add_entry(entries.named(name, context)?)?;
        }
        Ok(())
    }

    fn add_entry(&mut self, Start { name, slot, kind, context }: Start) -> Result<(), Error> {
        let mut function = self.function(slot)?;
        if self.image.is_object
            && kind == EntryKind::Memory
            && self.image.strings.get(name) == "main"
        {
            function = self.add_function(Text::default(), Definition::Startup(function))?;
        }
        let known = self.code.contexts.iter().position(|known| *known == context);
        if known.is_none() {
            self.code.contexts.push(context)?;
        }
        let context = known.unwrap_or(self.code.contexts.len() - 1);
        Ok(self.code.entries.push(EntryPoint { name, function, kind, context })?)
    }

    /// The function gets its instructions later, from [`define`](Self::define).
    fn add_function(&mut self, name: Text, body: Definition) -> Result<FunctionId, ErrorKind> {
        self.bodies.push(body)?;
        Ok(self.code.functions.push(Function {
            name,
            start: Pc(0),
            end: Pc(0),
            origin: match body {
                Definition::Image(source) => source.start - source.section.start,
                _ => 0,
            },
            address_taken: false,
            frame_size: FRAME_SIZE,
            role: match body {
                Definition::Startup(_) => Role::Glue,
                #[cfg(feature = "linux")]
                Definition::Glue => Role::Glue,
                Definition::Poison => Role::Poison,
                _ => Role::Named,
            },
        })?)
    }

    /// The function that holds `slot`.
    fn function(&mut self, slot: u32) -> Result<FunctionId, ErrorKind> {
        let index = self.image.function_at(slot);
        if let Some(id) = self.function_ids[index].get() {
            return Ok(id);
        }
        let source = self.image.functions[index];
        let id = self.add_function(source.name, Definition::Image(source))?;
        self.function_ids[index] = id.into();
        Ok(id)
    }

    fn data(&mut self, section: u32) -> Result<DataId, ErrorKind> {
        if let Some(id) = self.data_ids[section as usize].get() {
            return Ok(id);
        }
        let source = &self.image.data[section as usize];
        let &Data { name, size, align, writable, .. } = source;
        let memory = *self.bodies.allocator();
        let (contents, pointers) = (source.contents.try_clone(memory)?, Vec::new(memory));
        let id = self.code.data.push(Data { name, size, align, writable, contents, pointers })?;
        self.sections.push(section)?;
        self.data_ids[section as usize] = id.into();
        Ok(id)
    }

    /// What an extern is, or `None` if it is weak and the host lacks it.
    fn import(&mut self, name: Text, is_weak: bool) -> Result<Option<Callee>, Error> {
        let name = self.image.strings.get(name);
        let builtin = BUILTINS.iter().find(|(known, _)| *known == name);
        let builtin = builtin.map(|&(_, builtin)| Callee::Builtin(builtin));
        let helper = self.imports.helper_named(name).map(|it| self.helper(it)).transpose()?;
        // A host may have an `exit` or an `abort` of its own.
        let is_ending = matches!(builtin, Some(Callee::Builtin(Builtin::Exit | Builtin::Trap)));
        match if is_ending { helper.or(builtin) } else { builtin.or(helper) } {
            None if !is_weak => Err(ErrorKind::UnknownExtern.about(name)),
            callee => Ok(callee),
        }
    }

    /// What a call of `helper` calls.
    fn helper(&mut self, helper: HelperId) -> Result<Callee, ErrorKind> {
        if !matches!(self.code.helpers[helper].route, Route::Rounds { .. }) {
            return Ok(Callee::Helper(helper));
        }
        if self.loops.get(&helper).is_none() {
            let name = self.code.strings.add(b"a helper's loop")?;
            let function = self.add_function(name, Definition::Loop(helper))?;
            self.loops.insert(helper, function)?;
        }
        Ok(Callee::Function(*self.loops.get(&helper).expect("it has been added")))
    }

    /// The number of a map that the code uses.
    fn use_map(&mut self, index: u32) -> Result<u64, Error> {
        let (name, definition @ MapDefinition { kind, .. }) = self.image.maps[index as usize];
        definition.check().map_err(|kind| kind.about(self.image.strings.get(name)))?;
        if !kind.is_built_in() && !self.imports.accepts_map(kind) {
            return Err(ErrorKind::UnsupportedMap(kind).about(self.image.strings.get(name)));
        }
        self.code.used_maps[index as usize] = true;
        Ok(FIRST_MAP_NUMBER + u64::from(index))
    }

    /// The map that stands for a section of shared globals.
    fn section_map(&mut self, section: u32) -> Result<u32, Error> {
        let (source, index) = (&self.image.data[section as usize], self.code.maps.len());
        if !source.pointers.is_empty() || source.align > 8 {
            let why = "shared globals cannot start with pointers, or be aligned to over 8 bytes: set the \
                       pointers in code, or make them `const`";
            return Err(self.refusal(source.name, why));
        }
        if self.section_maps[section as usize].is_none() {
            within(
                index as u64 + 1,
                limits::MAX_MAPS,
                "maps, with the sections of shared globals",
            )?;
            let text = |name| self.image.strings.get(name);
            if self.code.maps.iter().any(|&(name, _)| text(name) == text(source.name)) {
                let why = "a section of shared globals becomes a map, and another has its name: rename one";
                return Err(self.refusal(source.name, why));
            }
            let definition = MapDefinition::new(MapType::ARRAY, 4, source.size.max(1), 1);
            self.code.maps.push((source.name, definition))?;
            self.code.used_maps.push(true)?;
            self.code
                .initial_values
                .push((index, source.contents.try_clone(*self.bodies.allocator())?))?;
        }
        Ok(*self.section_maps[section as usize].get_or_insert(index as u32))
    }

    fn stub(&mut self, name: Text, body: Definition) -> Result<FunctionId, ErrorKind> {
        let key = self.image.strings.get(name);
        if let Some(&id) = self.stubs.get(&key) {
            return Ok(id);
        }
        let id = self.add_function(name, body)?;
        Ok(*self.stubs.get_or_insert(key, id)?)
    }

    fn callee(&mut self, target: Referent) -> Result<Callee, Error> {
        Ok(match target {
            Referent::Code { slot, offset: 0 } if self.image.starts_function(slot) => {
                Callee::Function(self.function(slot)?)
            }
            Referent::Extern { name, offset: 0, is_weak } => match self.import(name, is_weak)? {
                Some(callee) => callee,
                None => Callee::Function(self.stub(name, Definition::Stub(NULL_ACCESS))?),
            },
            Referent::Code { .. } | Referent::Extern { .. } => {
                return Err(Instruction("it calls into the middle of a function").into());
            }
            _ => return Err(Instruction("bad pointer: it calls data").into()),
        })
    }

    fn refusal(&self, subject: Text, why: &'static str) -> Error {
        Unsupported(why).about(self.image.strings.get(subject))
    }

    fn resolve(&mut self, target: Referent) -> Result<Resolved, Error> {
        let (function, offset) = match target {
            Referent::Code { slot, offset } => {
                let label = self.image.functions[self.image.function_at(slot)].offset_of(slot);
                (self.function(slot)?, label.checked_add(offset).ok_or(TOO_FAR)?)
            }
            Referent::Extern { name, offset, is_weak } => match self.import(name, is_weak)? {
                Some(callee) => (self.stub(name, Definition::Stub(Inst::Call(callee)))?, offset),
                None => return Ok(Resolved::Number(offset as u64)),
            },
            Referent::Number(number) => return Ok(Resolved::Number(number)),
            Referent::Refused { subject, why } => return Err(self.refusal(subject, why)),
            Referent::ByType(subject) | Referent::Poisoned(subject) => {
                return Err(self.refusal(subject, UNRELOCATED));
            }
            Referent::Data { section, offset }
                if self.image.shares_globals && self.image.data[section as usize].writable =>
            {
                return Ok(Resolved::MapValue(self.section_map(section)?, offset));
            }
            Referent::Data { section, offset } => {
                return Ok(Resolved::Pointer(Static::Data(self.data(section)?), offset));
            }
            Referent::Map(index) => return self.use_map(index).map(Resolved::Number),
            Referent::MapValue { map, offset } => {
                return self.use_map(map).map(|_| Resolved::MapValue(map, offset.into()));
            }
        };
        self.code.functions[function].address_taken = true;
        Ok(Resolved::Pointer(Static::Function(function), offset))
    }

    #[inline(never)]
    fn fill_pointers(&mut self, id: DataId, section: u32) -> Result<(), Error> {
        for &(at, target) in &self.image.data[section as usize].pointers {
            let resolved = self.resolve(target);
            #[cfg(feature = "linux")]
            if resolved.as_ref().is_err_and(|error| self.imports.goes_on_after(error)) {
                continue;
            }
            match resolved? {
                Resolved::Pointer(to, offset) => {
                    self.code.data[id].pointers.push(DataPointer { at, to, offset })?;
                }
                Resolved::MapValue(..) => {
                    let why =
                        "a constant cannot point at a shared global: take that address in code";
                    return Err(self.refusal(self.code.data[id].name, why));
                }
                Resolved::Number(number) => {
                    let word = self.code.data[id].contents.word_mut(at);
                    *word.expect("a pointer's bytes are stored") = number.to_le_bytes();
                }
            }
        }
        Ok(())
    }

    /// Appends the instructions of a function.
    fn define(&mut self, id: FunctionId, body: Definition) -> Result<(), Error> {
        self.code.functions[id].start = self.next_pc();
        match body {
            Definition::Image(source) => {
                self.translate(source)?;
                self.add_dispatch(id, &source)?;
            }
            Definition::Stub(inst) => {
                self.code.insts.raw().extend_from_slice(&[inst, Inst::Exit])?
            }
            Definition::Poison => {
                self.code
                    .insts
                    .raw()
                    .extend_from_slice(&[Inst::Call(Callee::Builtin(Builtin::Trap)), Inst::Exit])?;
            }
            Definition::Startup(main) => {
                self.code.insts.raw().extend_from_slice(&entries::startup(main))?
            }
            Definition::Loop(helper) => rounds::append(self.code, helper)?,
            #[cfg(feature = "linux")]
            Definition::Glue => unreachable!("nothing is taken in after the glue"),
        }
        self.code.functions[id].end = self.next_pc();
        Ok(())
    }

    fn next_pc(&self) -> Pc {
        Pc::new(self.code.insts.len())
    }

    fn translate(&mut self, source: ImageFunction) -> Result<(), Error> {
        self.code.insts.raw().reserve((source.end - source.start) as usize)?;
        let (mut at, mut line_number) = (source.start, None);
        while at < source.end {
            if let Some(&line) = self.image.lines.get(at) {
                self.code.lines.push((self.next_pc(), line))?;
                line_number = Some(line.number);
            }
            // Most instructions mean the same wherever they stand, and need nothing of the linker.
            if at + 1 < source.end
                && self.image.relocations.get(at).is_none()
                && let Ok(decoded) = isa::decode(self.image.slots[at as usize])
                && let Some(inst) = decoded.plain().filter(|it| it.written() != Some(Reg::FRAME))
            {
                self.code.insts.push(inst)?;
                at += 1;
                continue;
            }
            let slots = self.instruction(at, &source).map_err(|error| {
                let function = self.image.strings.get(source.name);
                error.at_instruction(function, at - source.section.start, line_number)
            });
            #[cfg(feature = "linux")]
            if slots.as_ref().is_err_and(|error| self.imports.goes_on_after(error)) {
                at += self.stand_in(at, &source)?;
                continue;
            }
            at += slots?;
        }
        if source.needs_exit {
            self.code.insts.push(Inst::Exit)?;
        }
        Ok(())
    }

    /// Appends an `exit` for each slot of the refused instruction at `at`, and gives their number.
    fn stand_in(&mut self, at: u32, function: &ImageFunction) -> Result<u32, Error> {
        let next = self.image.slots[..function.end as usize].get(at as usize + 1);
        let len = 1 + usize::from(next.is_some_and(|next| next.is_continuation()));
        self.code.insts.raw().extend(core::iter::repeat_n(Inst::Exit, len))?;
        Ok(len as u32)
    }

    /// Appends the instruction at `at`, and gives its number of slots.
    #[inline(never)]
    fn instruction(&mut self, at: u32, function: &ImageFunction) -> Result<u32, Error> {
        let poison = match self.image.relocations.get(at) {
            Some(&Referent::Refused { subject, why }) => return Err(self.refusal(subject, why)),
            Some(&Referent::ByType(subject)) => return Err(self.refusal(subject, UNRELOCATED)),
            Some(&Referent::Poisoned(why)) if cfg!(feature = "linux") => {
                Some(self.stub(why, Definition::Poison)?)
            }
            _ => None,
        };
        let decoded = isa::decode(self.image.slots[at as usize])?;
        let inst = match poison {
            Some(stub) => Inst::Call(Callee::Function(stub)),
            None => self.meaning(&decoded, at, function)?,
        };
        if inst.written() == Some(Reg::FRAME) {
            return Err(Instruction("it writes r10, which is read-only").into());
        }
        self.code.insts.push(inst)?;
        let mut len = 1;
        if matches!(decoded.form.meaning, Semantics::LoadWide) {
            self.code.insts.push(Inst::Continuation)?;
            len += 1;
        }
        if at + len == function.end && !decoded.ends_flow() && !function.needs_exit {
            return Err(Instruction("the function runs past its end: finish it with `exit`").into());
        }
        Ok(len)
    }

    /// The target of the jump at `at`, which is about to be appended.
    fn jump(
        &self,
        decoded: &DecodedSlot,
        at: u32,
        within: &ImageFunction,
    ) -> Result<Pc, ErrorKind> {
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
        decoded: &DecodedSlot,
        at: u32,
        within: &ImageFunction,
    ) -> Result<Inst, Error> {
        let &DecodedSlot { width, dst, slot: isa::InstSlot { imm, .. }, .. } = decoded;
        Ok(match decoded.form.meaning {
            Semantics::LoadWide => self.load_wide(decoded, at, within)?,
            #[cfg(feature = "linux")]
            Semantics::PacketLoad { .. } => self.packet_load(decoded)?,
            #[cfg(not(feature = "linux"))]
            Semantics::PacketLoad { .. } => {
                return Err(Unsupported("a legacy packet load needs the feature `linux`").into());
            }
            Semantics::Jump | Semantics::LongJump => {
                Inst::Jump { target: self.jump(decoded, at, within)? }
            }
            Semantics::IndirectJump => {
                self.indirect_jumps.push((self.next_pc(), dst))?;
                // `add_dispatch` puts a jump in its place.
                Inst::Exit
            }
            Semantics::BudgetJump => {
                self.budget_jumps.push(self.next_pc())?;
                expand::budget_test(self.jump(decoded, at, within)?)
            }
            Semantics::Branch(condition) => {
                let (right, target) = (decoded.operand(), self.jump(decoded, at, within)?);
                Inst::Branch { condition, width, left: dst, right, target }
            }
            Semantics::CallHelper => {
                let helper = self.code.helper_numbered((imm as u32).into());
                Inst::Call(self.helper(helper.ok_or(ErrorKind::UnknownHelper(imm as u32))?)?)
            }
            Semantics::CallLocal => self.local_call(decoded, at)?,
            Semantics::CallRegister => Inst::Call(Callee::Register(dst)),
            _ => decoded.plain().expect("the others are plain"),
        })
    }

    #[inline(never)]
    fn local_call(&mut self, decoded: &DecodedSlot, at: u32) -> Result<Inst, Error> {
        let nearby = || self.image.in_reach(at, decoded.target(at as usize)?);
        let nearby = || nearby().map(|slot| Referent::Code { slot, offset: 0 });
        let target = self.image.relocations.get(at).copied().or_else(nearby);
        let outside = match self.image.is_object {
            true => "it calls outside its section",
            false => "it calls outside the program",
        };
        match target.ok_or(Instruction(outside))? {
            Referent::Extern { name, offset: 0, .. }
                if self.image.strings.get(name) == OWN_CALL_AREA =>
            {
                Ok(expand::READ_CALL_AREA)
            }
            target => self.callee(target).map(Inst::Call),
        }
    }

    #[inline(never)]
    fn load_wide(
        &mut self,
        decoded: &DecodedSlot,
        at: u32,
        within: &ImageFunction,
    ) -> Result<Inst, Error> {
        let next = self.image.slots[..within.end as usize].get(at as usize + 1);
        let next = next.filter(|next| next.is_continuation());
        let &next = next.ok_or(Instruction("the second slot of `lddw` is missing or not zero"))?;
        let resolved = match self.image.relocations.get(at) {
            Some(&target) => self.resolve(target)?,
            None => Resolved::Number(decoded.slot.wide_value(next)),
        };
        Ok(match resolved {
            Resolved::Number(value) => Inst::Const { dst: decoded.dst, value },
            Resolved::MapValue(map, offset) => Inst::MapValue {
                dst: decoded.dst,
                map,
                offset: offset.try_into().map_err(|_| TOO_FAR)?,
            },
            Resolved::Pointer(of, offset) => {
                let offset = offset.try_into().map_err(|_| TOO_FAR)?;
                Inst::Address { dst: decoded.dst, of, offset }
            }
        })
    }
}
