//! Relocatable ELF objects, for the system's linker and debugger.

mod dwarf;
mod llvm;
mod outline;
mod section;
mod symbol_file;
mod unwind;

use std::collections::BTreeSet;
use std::fmt;
use std::string::{String, ToString};
use std::vec::Vec;

use object::write::{Relocation, SectionId, StandardSection, Symbol, SymbolSection};
use object::{
    Architecture, BinaryFormat, Endianness, RelocationFlags, SectionKind, SymbolFlags, SymbolKind,
    SymbolScope, elf,
};
use stillpoint_codegen::ir::{Module, Type};

use stillpoint_codegen::x64::{Object, Thunks};

use crate::decode::BYTES_BEFORE_IMM64;
use outline::Outline;
use section::Relocatable;

/// The alignment at which the code is meant to run.
const CODE_ALIGNMENT: u64 = 64;

/// Describes the source of a module to a debugger.
///
/// A `&str` is one: the path of a file whose line numbers are the source places.
pub trait Source {
    /// The path of the main file.
    fn path(&self) -> &str;

    /// The file and the line of the source place `position` in `function`, which is an index into the
    /// module.
    fn line(&self, function: u32, position: u32) -> Option<(&str, u32)> {
        let _ = function;
        Some((self.path(), position))
    }

    /// The name and the type of the variable `number` of `function`. Without them it is `var` and its
    /// number, and has the type of its values, or else `i64`.
    fn variable(&self, function: u32, number: u32) -> Option<(&str, Type)> {
        let _ = (function, number);
        None
    }
}

impl Source for &str {
    fn path(&self) -> &str {
        self
    }
}

/// Why an object cannot be written as ELF.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ElfError {
    /// This name of a function is empty, has a NUL, or is exported twice.
    BadName(String),
    /// The code goes through the host's thunks, so it cannot be moved by a linker.
    HostThunks,
    /// The safepoint at this offset has more locations than LLVM's format can hold.
    TooManyLocations(u32),
    /// The library that encodes the file refused, with this message.
    Encoding(String),
}

impl fmt::Display for ElfError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BadName(name) => {
                write!(f, "{name:?} cannot be a symbol, or is one twice: rename it")
            }
            Self::HostThunks => f.write_str("code that uses the host's thunks cannot be linked"),
            Self::TooManyLocations(offset) => {
                write!(f, "the safepoint at {offset:#x} has too many locations for .llvm_stackmaps")
            }
            Self::Encoding(message) => write!(f, "cannot encode the object: {message}"),
        }
    }
}

impl std::error::Error for ElfError {}

fn encoding(error: impl fmt::Display) -> ElfError {
    ElfError::Encoding(error.to_string())
}

/// `object`, which was compiled from `module`, as an ELF file with `.llvm_stackmaps` and `.eh_frame`,
/// and with DWARF if there is a `source`. For a line at every instruction, compile with `all_lines`.
///
/// Each function that is not internal is a global symbol, and each import without an address an
/// undefined one. The file links into position-independent programs too.
///
/// ```
/// use stillpoint_codegen::{Object, ir::Module};
///
/// fn save(module: &Module<'_>, object: &Object<'_>) -> Result<(), Box<dyn std::error::Error>> {
///     let bytes = stillpoint_inspect::elf(module, object, Some(&"program.sir"))?;
///     Ok(std::fs::write("program.o", bytes)?)
/// }
/// ```
pub fn elf(
    module: &Module<'_>,
    object: &Object<'_>,
    source: Option<&dyn Source>,
) -> Result<Vec<u8>, ElfError> {
    if matches!(object.target().thunks, Thunks::Host { .. }) {
        return Err(ElfError::HostThunks);
    }
    let mut file = File::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
    let text = add_code(&mut file, module, object)?;
    let outline = Outline::of_object(module, object);
    let mut sections = Vec::from([
        // The maps hold addresses, which a loader may have to write.
        (".llvm_stackmaps", SectionKind::Data, llvm::stack_maps(object)?),
        (".eh_frame", SectionKind::ReadOnlyData, unwind::frames(&outline).map_err(encoding)?),
    ]);
    if let Some(source) = source {
        sections
            .extend(dwarf::sections(&outline, &mut object.variables(), source).map_err(encoding)?);
    }
    // Without this section the linker would make the stack executable.
    sections.push((".note.GNU-stack", SectionKind::Other, Relocatable::default()));
    let maps = section::add(&mut file, text, sections)?[0];
    let start = symbol("__LLVM_StackMaps", SymbolKind::Data, SymbolSection::Section(maps))?;
    file.add_symbol(Symbol { weak: true, ..start });
    file.write().map_err(encoding)
}

type File = object::write::Object<'static>;

fn symbol(name: &str, kind: SymbolKind, section: SymbolSection) -> Result<Symbol, ElfError> {
    if name.is_empty() || name.contains('\0') {
        return Err(ElfError::BadName(name.into()));
    }
    let (scope, flags) = (SymbolScope::Dynamic, SymbolFlags::None);
    Ok(Symbol { name: name.into(), value: 0, size: 0, kind, scope, weak: false, section, flags })
}

fn add_code(
    file: &mut File,
    module: &Module<'_>,
    object: &Object<'_>,
) -> Result<SectionId, ElfError> {
    let (text, mut code) = (file.section_id(StandardSection::Text), object.code().to_vec());
    let mut exported = BTreeSet::new();
    for function in object.functions() {
        let (name, is_internal) =
            (module.name(function.id), module.declaration(function.id).internal);
        if !is_internal && !exported.insert(name) {
            return Err(ElfError::BadName(name.into()));
        }
        let mut symbol = symbol(name, SymbolKind::Text, SymbolSection::Section(text))?;
        (symbol.value, symbol.size) =
            (function.start.into(), (function.end - function.start).into());
        symbol.scope = if is_internal { SymbolScope::Compilation } else { symbol.scope };
        file.add_symbol(symbol);
    }
    for relocation in object.relocations().iter().filter(|it| it.address.is_none()) {
        let name = module.name(relocation.import);
        let symbol = match file.symbol_id(name.as_bytes()) {
            Some(known) => known,
            None => file.add_symbol(symbol(name, SymbolKind::Text, SymbolSection::Undefined)?),
        };
        let start = (relocation.offset - BYTES_BEFORE_IMM64) as usize;
        let load = load_from_table(code[start], code[start + 1]);
        code[start..][..load.len()].copy_from_slice(&load);
        let flags = RelocationFlags::Elf { r_type: elf::R_X86_64_GOTPCREL };
        let relocation = Relocation { offset: start as u64 + 3, symbol, addend: -4, flags };
        file.add_relocation(text, relocation).map_err(encoding)?;
    }
    file.set_section_data(text, code, CODE_ALIGNMENT);
    Ok(text)
}

/// In place of `mov reg, imm64`, which a loader would have to patch: `mov reg, [rip + d]` and a `nop`.
fn load_from_table(rex: u8, opcode: u8) -> [u8; 10] {
    let (high, low) = (rex & 1, opcode & 7);
    [0x48 | high << 2, 0x8b, low << 3 | 0b101, 0, 0, 0, 0, 0x0f, 0x1f, 0x00]
}
