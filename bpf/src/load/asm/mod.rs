//! The assembler, for the syntax that `docs/reference/assembly.md` gives, and the disassembler.
//!
//! One pass reads the lines and notes each use of a name. A second resolves those uses.

mod function;
mod instruction;
mod map;
mod print;
mod scanner;

use scanner::Scanner;

use stillpoint_mem::{Allocator, Map, Memory, Vec};

use crate::load::image::{CodeSymbol, Image, Linkage, Referent};
use crate::model::ErrorKind::{self, Syntax};
use crate::model::isa::Semantics;
use crate::model::limits::MAX_INSTRUCTIONS;
use crate::model::{Error, SourceLine, Text, within};

/// Where a name is used.
#[derive(Clone, Copy)]
enum UseSite {
    Instruction { slot: u32, meaning: Semantics },
    Data { section: u32, at: u32 },
}

#[derive(Clone, Copy)]
struct Use<'s> {
    site: UseSite,
    name: &'s str,
    offset: i32,
    line: u32,
}

struct TextAssembler<'s, 'i, 'a> {
    image: &'i mut Image<'a>,
    labels: Map<'a, &'s str, Referent>,
    uses: Vec<'a, Use<'s>>,
    data_sections: Map<'a, &'s str, u32>,
    /// The data section that is being filled. `None` in code.
    data: Option<u32>,
    /// The conformance suite lets `exit` name the first such instruction.
    first_exit: Option<u32>,
    /// The index among the symbols of the `.function` that has had no `.end` yet.
    open_function: Option<usize>,
    line: u32,
}

impl<'a> Image<'a> {
    /// Assembles text in the syntax of the eBPF conformance suite, with data and calls by name.
    pub fn from_assembly(
        source: &str,
        allocator: &'a (impl Allocator + Sync),
    ) -> Result<Self, Error> {
        Self::read(source.len(), Memory::new(allocator), &mut |image| assemble(source, image))
    }
}

fn assemble(source: &str, image: &mut Image) -> Result<(), Error> {
    image.add_code(Text::default(), &[])?;
    let memory = image.memory();
    let mut assembler = TextAssembler {
        image,
        labels: Map::new(memory),
        uses: Vec::new(memory),
        data_sections: Map::new(memory),
        data: None,
        first_exit: None,
        open_function: None,
        line: 0,
    };
    for line in source.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r')) {
        assembler.line += 1;
        assembler.read_line(line).map_err(|error| error.at_line(Some(assembler.line)))?;
    }
    if assembler.open_function.is_some() {
        let error = Error::from(Syntax("the last `.function` has no `.end`"));
        return Err(error.at_line(Some(assembler.line)));
    }
    for index in 0..assembler.uses.len() {
        let used = assembler.uses[index];
        assembler.resolve(used).map_err(|kind| kind.about(used.name).at_line(Some(used.line)))?;
    }
    Ok(())
}

impl<'s> TextAssembler<'s, '_, '_> {
    fn read_line(&mut self, line: &'s str) -> Result<(), Error> {
        let mut scanner = Scanner::new(line);
        while let Some(label) = scanner.attempt(|c| c.name().ok().filter(|_| c.eat(':'))) {
            self.define(label).map_err(|kind| kind.about(label))?;
        }
        if scanner.is_done() {
            return Ok(());
        }
        match scanner.attempt(|ahead| Some(ahead.word()).filter(|word| word.starts_with('.'))) {
            Some(directive) => self.directive(directive, &mut scanner)?,
            None => self.instruction(line, &mut scanner)?,
        }
        if scanner.is_done() { Ok(()) } else { Err(scanner.error("expected the end of the line")) }
    }

    fn define(&mut self, label: &'s str) -> Result<(), ErrorKind> {
        let target = match self.data {
            Some(section) => Referent::Data { section, offset: self.size_of(section).into() },
            None => {
                let (name, slot) = (self.image.strings.add(label.as_bytes())?, self.next_slot());
                let role = if label == "entry" { Linkage::Global } else { Linkage::Label };
                self.image.symbols.push(CodeSymbol { name, slot, end: slot, role })?;
                Referent::Code { slot, offset: 0 }
            }
        };
        match self.labels.insert(label, target)? {
            Some(_) => Err(Syntax("this label is defined twice")),
            None => Ok(()),
        }
    }

    fn next_slot(&self) -> u32 {
        self.image.slots.len() as u32
    }

    fn size_of(&self, section: u32) -> u32 {
        self.image.data[section as usize].size
    }

    fn note_use(&mut self, site: UseSite, (name, offset): (&'s str, i32)) -> Result<(), Error> {
        Ok(self.uses.push(Use { site, name, offset, line: self.line })?)
    }

    #[inline(never)]
    fn instruction(&mut self, line: &str, scanner: &mut Scanner<'s>) -> Result<(), Error> {
        if self.data.is_some() {
            return Err(scanner.error("an instruction among data: write `.text` before it"));
        }
        let (parsed, slot) = (instruction::parse(scanner)?, self.next_slot());
        self.image.slots.extend([parsed.slot].into_iter().chain(parsed.next))?;
        within(self.next_slot().into(), MAX_INSTRUCTIONS, "instructions")?;
        let source = self.image.strings.add(line.as_bytes())?;
        self.image
            .lines
            .insert(slot, SourceLine { file: Text::default(), number: self.line, source })?;
        if parsed.meaning == Semantics::Exit {
            self.first_exit.get_or_insert(slot);
        }
        let site = UseSite::Instruction { slot, meaning: parsed.meaning };
        parsed.reference.map_or(Ok(()), |reference| self.note_use(site, reference))
    }

    #[inline(never)]
    fn directive(&mut self, directive: &'s str, scanner: &mut Scanner<'s>) -> Result<(), Error> {
        let is = |name: &&str| directive.eq_ignore_ascii_case(name);
        if let Some(name) = [".text", ".data", ".rodata", ".bss"].into_iter().find(is) {
            return Ok(self.enter_section(name)?);
        }
        if is(&".section") {
            return Ok(self.enter_section(scanner.name()?)?);
        }
        if is(&".map") {
            return self.map(scanner);
        }
        if is(&".function") {
            return self.start_function(scanner);
        }
        if is(&".end") {
            return self.end_function();
        }
        let Some(&(_, item)) = DATA_DIRECTIVES.iter().find(|(name, _)| is(name)) else {
            return Err(Syntax("no such directive").about(directive));
        };
        let among_code = || Syntax("data among code: write `.data` before it").about(directive);
        let section = self.data.ok_or_else(among_code)?;
        loop {
            self.item(item, section, scanner)?;
            if !scanner.eat(',') {
                return Ok(());
            }
        }
    }

    fn enter_section(&mut self, name: &'s str) -> Result<(), ErrorKind> {
        self.data = self.data_sections.get(&name).copied();
        if self.data.is_some() {
            return Ok(());
        }
        let text = self.image.strings.add(name.as_bytes())?;
        let writable = name.starts_with(".data") || name.starts_with(".bss");
        if writable || name.starts_with(".rodata") {
            let section = self.image.add_data(text, writable)?;
            self.data = Some(*self.data_sections.get_or_insert(name, section)?);
            return Ok(());
        }
        // Code goes on across data, unless its section changes.
        let current = self.image.sections.last().map_or("", |s| self.image.strings.get(s.name));
        let goes_on = current == name || current.is_empty() && name == ".text";
        if goes_on { Ok(()) } else { self.image.add_code(text, &[]) }
    }

    fn item(&mut self, item: Item, section: u32, scanner: &mut Scanner<'s>) -> Result<(), Error> {
        let at = self.size_of(section);
        match item {
            Item::Number(8) if !scanner.at_number() => {
                self.note_use(UseSite::Data { section, at }, scanner.reference()?)?;
                self.image.append_data(section, &[0; 8])?;
            }
            Item::Number(len) => {
                let bytes = scanner.number(8 * len)?.to_le_bytes();
                self.image.append_data(section, &bytes[..len as usize])?;
            }
            Item::String { terminator } => {
                scanner.string(|byte| Ok(self.image.append_data(section, &[byte])?))?;
                self.image.append_data(section, terminator)?;
            }
            Item::Zeros => self.image.grow_data(section, scanner.number(64)? as u64)?,
            Item::Alignment => {
                let mistake = scanner.error("expected a power of two");
                let align = Some(scanner.number(64)? as u64).filter(|n| n.is_power_of_two());
                let align = align.ok_or(mistake)?;
                self.image.align_data(section, align)?;
                self.image.grow_data(section, u64::from(at).wrapping_neg() % align)?;
            }
        }
        Ok(())
    }

    fn resolve(&mut self, Use { site, name, offset, .. }: Use) -> Result<(), ErrorKind> {
        let first_exit = self
            .first_exit
            .filter(|_| name == "exit")
            .map(|slot| Referent::Code { slot, offset: 0 });
        let target = match self.labels.get(&name).copied().or(first_exit) {
            Some(Referent::Data { section, offset: label }) => {
                Referent::Data { section, offset: label + i64::from(offset) }
            }
            _ if offset != 0 => return Err(Syntax("only a label of data takes an offset")),
            Some(Referent::Code { slot, .. }) if slot == self.next_slot() => {
                return Err(Syntax("no instruction follows this label"));
            }
            Some(target) => target,
            None => {
                let name = self.image.strings.add(name.as_bytes())?;
                Referent::Extern { name, offset: 0, is_weak: false }
            }
        };
        let (slot, meaning) = match site {
            UseSite::Data { section, at } => {
                return Ok(self.image.data[section as usize].pointers.push((at, target))?);
            }
            UseSite::Instruction { slot, meaning } => (slot, meaning),
        };
        let encoded = &mut self.image.slots[slot as usize];
        let distance = |to: u32| to as i32 - slot as i32 - 1;
        match (meaning, target) {
            (Semantics::LoadWide, _) | (Semantics::CallLocal, Referent::Extern { .. }) => {
                self.image.relocations.insert(slot, target)?;
            }
            (Semantics::CallLocal | Semantics::LongJump, Referent::Code { slot: to, .. }) => {
                encoded.imm = distance(to)
            }
            (_, Referent::Code { slot: to, .. }) => {
                let too_far = |_| Syntax("this label is over 32767 slots away: use `ja32`");
                encoded.offset = distance(to).try_into().map_err(too_far)?;
            }
            (_, Referent::Data { .. } | Referent::Map(_)) => {
                return Err(Syntax("this label is of data, not of code"));
            }
            _ => return Err(Syntax("no such label")),
        }
        Ok(())
    }
}

/// What each operand of a data directive adds.
#[derive(Clone, Copy)]
enum Item {
    /// That many bytes. Eight may also hold a pointer.
    Number(u32),
    String {
        terminator: &'static [u8],
    },
    Zeros,
    Alignment,
}

const DATA_DIRECTIVES: &[(&str, Item)] = &[
    (".byte", Item::Number(1)),
    (".short", Item::Number(2)),
    (".long", Item::Number(4)),
    (".quad", Item::Number(8)),
    (".ascii", Item::String { terminator: b"" }),
    (".asciz", Item::String { terminator: b"\0" }),
    (".zero", Item::Zeros),
    (".align", Item::Alignment),
];
