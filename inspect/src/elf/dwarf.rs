//! DWARF: the lines, the functions with the calls inlined in them, and the variables.

use std::collections::BTreeMap;
use std::vec::Vec;

use gimli::write::{
    AttributeValue as Attribute, DwarfUnit, Expression, FileId, LineProgram, LineString,
    LocationList, Range, RangeList, Result, Sections, UnitEntryId,
};
use gimli::{DwAt, DwTag, Encoding, Format, LineEncoding, Register, X86_64, constants as dw};
use object::SectionKind;
use stillpoint_codegen::debug::{LocationRange, Meaning, Storage, Variable};
use stillpoint_codegen::ir::Type;
use stillpoint_codegen::tables::{Location, SourceFrame};
use stillpoint_mem::Id;

use super::Source;
use super::outline::Outline;
use super::section::{NamedSection, Relocatable, code_address};

const ENCODING: Encoding = Encoding { format: Format::Dwarf32, version: 4, address_size: 8 };

/// An inlined call: the scope that it is in, its callee, and its source place.
type Inlined = (UnitEntryId, u32, Option<u32>);

struct Describer<'d> {
    outline: &'d Outline<'d>,
    source: &'d dyn Source,
    dwarf: DwarfUnit,
    /// The entry of each function that has code, and of each that was inlined, by its index.
    functions: BTreeMap<u32, UnitEntryId>,
    origins: BTreeMap<u32, UnitEntryId>,
    inlined: std::collections::HashMap<Inlined, usize>,
    /// The entry of each inlined call, and its code.
    scopes: Vec<(UnitEntryId, Vec<core::ops::Range<u32>>)>,
    types: BTreeMap<&'static str, UnitEntryId>,
}

pub(super) fn sections(
    outline: &Outline<'_>,
    variables: &mut dyn Iterator<Item = Variable<'_>>,
    source: &dyn Source,
) -> Result<Vec<NamedSection>> {
    let mut describer = Describer {
        outline,
        source,
        dwarf: DwarfUnit::new(ENCODING),
        functions: BTreeMap::new(),
        origins: BTreeMap::new(),
        inlined: Default::default(),
        scopes: Vec::new(),
        types: BTreeMap::new(),
    };
    describer.unit();
    describer.lines();
    variables.for_each(|variable| describer.variable(variable));
    describer.scope_ranges();

    let (mut sections, mut named) = (Sections::new(Relocatable::default()), Vec::new());
    describer.dwarf.write(&mut sections)?;
    sections.for_each_mut(|id, section| {
        let is_used = gimli::write::Writer::len(section) != 0;
        named.extend(is_used.then(|| (id.name(), SectionKind::Debug, core::mem::take(section))));
        Ok(())
    })?;
    Ok(named)
}

/// DWARF's strings end at a NUL, and its file names cannot be empty.
fn bytes(text: &str) -> Vec<u8> {
    if text.is_empty() { b"?".into() } else { text.replace('\0', "?").into() }
}

impl Describer<'_> {
    fn set(&mut self, entry: UnitEntryId, name: DwAt, value: Attribute) {
        self.dwarf.unit.get_mut(entry).set(name, value);
    }

    fn set_extent(&mut self, entry: UnitEntryId, start: u32, end: u32) {
        self.set(entry, dw::DW_AT_low_pc, Attribute::Address(code_address(start)));
        self.set(entry, dw::DW_AT_high_pc, Attribute::Udata((end - start).into()));
    }

    fn add(&mut self, parent: UnitEntryId, tag: DwTag, name: &str) -> UnitEntryId {
        let entry = self.dwarf.unit.add(parent, tag);
        self.set(entry, dw::DW_AT_name, Attribute::String(bytes(name)));
        entry
    }

    /// The file and the line of `frame`, if they are known.
    fn line_of(&mut self, frame: &SourceFrame) -> Option<(FileId, u64)> {
        let known = self.source.line(frame.function, frame.position?);
        let (path, line) = known.filter(|(path, _)| !path.is_empty())?;
        let (program, path) = (&mut self.dwarf.unit.line_program, LineString::String(bytes(path)));
        Some((program.add_file(path, program.default_directory(), None), line.into()))
    }

    fn unit(&mut self) {
        let (root, path) = (self.dwarf.unit.root(), bytes(self.source.path()));
        let (here, main) = (LineString::String(b".".into()), LineString::String(path.clone()));
        self.dwarf.unit.line_program =
            LineProgram::new(ENCODING, LineEncoding::default(), here, None, main, None);
        self.set_extent(root, 0, self.outline.code.len() as u32);
        self.set(root, dw::DW_AT_name, Attribute::String(path));
        self.set(root, dw::DW_AT_producer, Attribute::String(b"stillpoint".into()));
        self.set(root, dw::DW_AT_language, Attribute::Language(dw::DW_LANG_C11));
        for function in &self.outline.functions {
            let entry = self.add(root, dw::DW_TAG_subprogram, &(self.outline.name)(function.index));
            self.set_extent(entry, function.start, function.instructions_end);
            self.set(entry, dw::DW_AT_external, Attribute::Flag(function.is_external));
            self.functions.insert(function.index, entry);
        }
    }

    fn lines(&mut self) {
        let mut lines = self.outline.lines.lines().peekable();
        for function in &self.outline.functions {
            let (start, end) = (function.start, function.instructions_end);
            self.dwarf.unit.line_program.begin_sequence(Some(code_address(start)));
            let mut is_first = true;
            while let Some(line) = lines.next_if(|line| line.offset < function.end) {
                let until = lines.peek().map_or(end, |next| next.offset.min(end));
                let frames: Vec<SourceFrame> = line.frames.collect();
                self.scope(function.index, &frames, Some(line.offset..until));
                // A debugger takes the function's second row for the end of its prologue.
                if is_first && line.offset != start {
                    is_first = !self.row(0, frames.last());
                }
                is_first &= !self.row(line.offset.min(end) - start, frames.first());
            }
            self.dwarf.unit.line_program.end_sequence((end - start).into());
        }
    }

    /// Adds a row at `offset` in the function, and says whether `frame` had a line for it.
    fn row(&mut self, offset: u32, frame: Option<&SourceFrame>) -> bool {
        let Some((file, line)) = frame.and_then(|it| self.line_of(it)) else { return false };
        let row = self.dwarf.unit.line_program.row();
        (row.address_offset, row.file, row.line) = (offset.into(), file, line);
        self.dwarf.unit.line_program.generate_row();
        true
    }

    /// The entry for the innermost of `frames` in `function`. Each inlined call on the way gets `code`.
    fn scope(
        &mut self,
        function: u32,
        frames: &[SourceFrame],
        code: Option<core::ops::Range<u32>>,
    ) -> UnitEntryId {
        let outermost = self.functions[&function];
        frames.windows(2).rev().fold(outermost, |parent, pair| {
            let (callee, call) = (pair[0].function, &pair[1]);
            let next = self.scopes.len();
            let index = *self.inlined.entry((parent, callee, call.position)).or_insert(next);
            if index == next {
                let entry = self.inlined_call(parent, &pair[0], call);
                self.scopes.push((entry, Vec::new()));
            }
            let (entry, ranges) = &mut self.scopes[index];
            match (ranges.last_mut(), code.clone().filter(|code| !code.is_empty())) {
                (Some(last), Some(code)) if last.end == code.start => last.end = code.end,
                (_, code) => ranges.extend(code),
            }
            *entry
        })
    }

    fn inlined_call(
        &mut self,
        parent: UnitEntryId,
        inside: &SourceFrame,
        call: &SourceFrame,
    ) -> UnitEntryId {
        let callee = inside.function;
        let origin = self.origins.get(&callee).copied().unwrap_or_else(|| {
            let name = (self.outline.name)(callee);
            let origin = self.add(self.dwarf.unit.root(), dw::DW_TAG_subprogram, &name);
            self.set(origin, dw::DW_AT_inline, Attribute::Inline(dw::DW_INL_inlined));
            self.origins.insert(callee, origin);
            origin
        });
        let entry = self.dwarf.unit.add(parent, dw::DW_TAG_inlined_subroutine);
        self.set(entry, dw::DW_AT_abstract_origin, Attribute::UnitRef(origin));
        // gdb shows no frame for a call that has no line, so such a call gets one of its callee's.
        if let Some((file, line)) = self.line_of(call).or_else(|| self.line_of(inside)) {
            self.set(entry, dw::DW_AT_call_file, Attribute::FileIndex(Some(file)));
            self.set(entry, dw::DW_AT_call_line, Attribute::Udata(line));
        }
        entry
    }

    fn scope_ranges(&mut self) {
        for (entry, code) in
            core::mem::take(&mut self.scopes).into_iter().filter(|it| !it.1.is_empty())
        {
            let ranges = code
                .iter()
                .map(|it| Range::OffsetPair { begin: it.start.into(), end: it.end.into() });
            let list = self.dwarf.unit.ranges.add(RangeList(ranges.collect()));
            self.set(entry, dw::DW_AT_ranges, Attribute::RangeListRef(list));
        }
    }

    fn ty(&mut self, ty: Type) -> UnitEntryId {
        self.types.get(ty.name()).copied().unwrap_or_else(|| {
            let entry = self.add(self.dwarf.unit.root(), dw::DW_TAG_base_type, ty.name());
            let encoding = match ty {
                _ if ty.is_int() => dw::DW_ATE_signed,
                _ if ty.is_float() => dw::DW_ATE_float,
                _ => dw::DW_ATE_unsigned,
            };
            self.set(entry, dw::DW_AT_byte_size, Attribute::Udata(ty.size().into()));
            self.set(entry, dw::DW_AT_encoding, Attribute::Encoding(encoding));
            self.types.insert(ty.name(), entry);
            entry
        })
    }

    fn variable(&mut self, variable: Variable<'_>) {
        let (location, mut held) = match variable.storage {
            Storage::Fixed { frame_offset, .. } => {
                let at = |offset| Attribute::Exprloc(expression(Location::Stack(offset), None));
                (frame_offset.map(at), Type::I64)
            }
            Storage::Ranges([]) => (None, Type::I64),
            Storage::Ranges(ranges) => {
                let list = LocationList(ranges.iter().map(entry_of).collect());
                let held = if let Meaning::Value(ty) = ranges[0].meaning { ty } else { Type::I64 };
                (Some(Attribute::LocationListRef(self.dwarf.unit.locations.add(list))), held)
            }
        };
        let function = variable.function.index() as u32;
        let written_in = variable.frames.first().map_or(function, |it| it.function);
        let mut name = std::format!("var{}", variable.number);
        if let Some((stated, ty)) = self.source.variable(written_in, variable.number) {
            (name, held) = (stated.into(), ty);
        }
        let (scope, ty) = (self.scope(function, variable.frames, None), self.ty(held));
        let entry = self.add(scope, dw::DW_TAG_variable, &name);
        self.set(entry, dw::DW_AT_type, Attribute::UnitRef(ty));
        location.into_iter().for_each(|location| self.set(entry, dw::DW_AT_location, location));
    }
}

fn entry_of(range: &LocationRange) -> gimli::write::Location {
    let further = if let Meaning::Address(offset) = range.meaning { Some(offset) } else { None };
    let data = expression(range.location, further);
    gimli::write::Location::OffsetPair { begin: range.start.into(), end: range.end.into(), data }
}

/// The variable that is at `location`, or else `further` bytes past the address that is there.
fn expression(location: Location, further: Option<i32>) -> Expression {
    let mut expression = Expression::new();
    match (location, further.map(i64::from)) {
        (Location::Register(reg), None) => expression.op_reg(Register(reg.dwarf())),
        (Location::Register(reg), Some(further)) => {
            expression.op_breg(Register(reg.dwarf()), further)
        }
        (Location::Stack(offset), None) => expression.op_breg(X86_64::RBP, offset.into()),
        (Location::Stack(offset), Some(further)) => {
            expression.op_breg(X86_64::RBP, offset.into());
            expression.op_deref();
            expression.op_consts(further);
            expression.op(dw::DW_OP_plus);
        }
        (Location::Address(offset), _) => {
            expression.op_breg(X86_64::RBP, i64::from(offset) + i64::from(further.unwrap_or(0)));
        }
        (Location::Constant(bits), _) => {
            expression.op_constu(bits.wrapping_add_signed(further.unwrap_or(0).into()));
        }
    }
    if further.is_none() && matches!(location, Location::Address(_) | Location::Constant(_)) {
        expression.op(dw::DW_OP_stack_value);
    }
    expression
}
