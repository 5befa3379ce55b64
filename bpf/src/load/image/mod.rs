//! An input as it was read: bytecode, data and names, before entries and helpers are chosen.

mod by_slot;
#[cfg(feature = "linux")]
pub mod declarations;
mod functions;
pub(crate) mod program_type;

use core::fmt;

use stillpoint_mem::{Allocator, Memory, Vec};

pub(crate) use self::by_slot::BySlot;
use crate::model::isa::InstSlot;
use crate::model::limits::{MAX_DATA_BYTES, MAX_INPUT_BYTES, MAX_INSTRUCTIONS};
use crate::model::{
    Data, EntryKind, Error, ErrorKind, InitialBytes, MapDefinition, SourceLine, Strings, Text,
    within,
};

/// What a relocation refers to.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Referent {
    /// So many bytes from a slot, which starts a function or is a label inside one.
    Code {
        slot: u32,
        offset: i64,
    },
    Data {
        section: u32,
        offset: i64,
    },
    Map(u32),
    /// So many bytes into the first value of a map.
    MapValue {
        map: u32,
        offset: i32,
    },
    /// A weak one is at address 0 if the host lacks it.
    Extern {
        name: Text,
        offset: i64,
        is_weak: bool,
    },
    Number(u64),
    /// A CO-RE relocation about this type, which has not been applied. Linking refuses it.
    ByType(Text),
    /// One that the host's types cannot satisfy, for this reason. The instruction faults if it is run.
    Poisoned(Text),
    /// Something that is not supported. Linking refuses an entry that reaches it.
    Refused {
        subject: Text,
        why: &'static str,
    },
}

impl Referent {
    pub fn refused(subject: Text, why: &'static str) -> Referent {
        Referent::Refused { subject, why }
    }
}

/// A name for a place in the bytecode.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CodeSymbol {
    pub name: Text,
    pub slot: u32,
    /// Where its function ends, if the input says. Otherwise it is `slot`.
    pub end: u32,
    pub role: Linkage,
}

impl CodeSymbol {
    /// The slot of a function that has no instructions.
    pub const NOWHERE: u32 = u32::MAX;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Linkage {
    /// It starts a function if it is called, or if control cannot reach or pass it.
    Label,
    Static,
    Global,
}

/// Consecutive slots that came from one section.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CodeSection {
    pub name: Text,
    pub start: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ImageFunction {
    pub name: Text,
    pub start: u32,
    pub end: u32,
    pub section: CodeSection,
    /// clang ends a function without `exit` after what never returns. Linking adds one.
    pub needs_exit: bool,
}

impl ImageFunction {
    /// The bytes from its start to `slot`.
    pub fn offset_of(&self, slot: u32) -> i64 {
        i64::from(slot - self.start) * InstSlot::BYTES as i64
    }
}

/// What BTF, or the assembly, declares about a function.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Prototype {
    /// Whether it is sure to return nothing outside `r0`.
    pub has_narrow_result: bool,
    /// Whether its first parameter points at a `struct __sk_buff`.
    pub takes_sk_buff: bool,
}

/// An eBPF object file, bytecode or assembly that has been read. It borrows nothing from its input.
///
/// [`Program::new`](crate::Program::new) links one with the host's helpers.
///
/// ```
/// # use stillpoint_bpf::*;
/// let bytecode = [0xb7, 0, 0, 0, 42, 0, 0, 0, 0x95, 0, 0, 0, 0, 0, 0, 0];
/// let image = Image::from_bytecode(&bytecode, &stillpoint_alloc::System)?;
/// assert_eq!(image.disassembly().to_string(), "    mov %r0, 42\n    exit\n");
/// # Ok::<(), Error>(())
/// ```
pub struct Image<'a> {
    /// All code sections, one after the other.
    pub(crate) slots: Vec<'a, InstSlot>,
    pub(crate) sections: Vec<'a, CodeSection>,
    /// What the `lddw` or call in a slot refers to. Any instruction may have a refusal.
    pub(crate) relocations: BySlot<'a, Referent>,
    pub(crate) symbols: Vec<'a, CodeSymbol>,
    /// They tile the slots.
    pub(crate) functions: Vec<'a, ImageFunction>,
    /// Their pointers are a place and what it refers to.
    pub(crate) data: Vec<'a, Data<'a, (u32, Referent)>>,
    pub(crate) maps: Vec<'a, (Text, MapDefinition)>,
    /// The source line that starts at a slot.
    pub(crate) lines: BySlot<'a, SourceLine>,
    /// That of the function that starts at a slot.
    pub(crate) signatures: BySlot<'a, Prototype>,
    /// The bytes under `r10` that the function which starts at a slot is declared to use.
    pub(crate) frames: BySlot<'a, u32>,
    /// The slots that a pointer refers to, in order.
    pub(crate) labels: Vec<'a, u32>,
    pub(crate) strings: Strings<'a>,
    #[cfg(feature = "linux")]
    pub(crate) declared: declarations::Declarations<'a>,
    /// Whether it was ELF. Other inputs start at their first instruction unless they name an `entry`.
    pub(crate) is_object: bool,
    pub(crate) shares_globals: bool,
    assumed_kind: Option<EntryKind>,
    data_bytes: u64,
}

impl<'a> Image<'a> {
    /// Reads raw instructions, of which the first is the entry.
    pub fn from_bytecode(
        bytecode: &[u8],
        allocator: &'a (impl Allocator + Sync),
    ) -> Result<Self, Error> {
        Self::read(bytecode.len(), Memory::new(allocator), &mut |image| {
            Ok(image.add_code(Text::default(), bytecode)?)
        })
    }

    pub(crate) fn read(
        len: usize,
        memory: Memory<'a>,
        fill: &mut dyn FnMut(&mut Self) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        within(len as u64, MAX_INPUT_BYTES, "bytes of input")?;
        let mut image = Image {
            slots: Vec::new(memory),
            sections: Vec::new(memory),
            relocations: BySlot::new(memory),
            symbols: Vec::new(memory),
            functions: Vec::new(memory),
            data: Vec::new(memory),
            maps: Vec::new(memory),
            lines: BySlot::new(memory),
            signatures: BySlot::new(memory),
            frames: BySlot::new(memory),
            labels: Vec::new(memory),
            strings: Strings::new(memory),
            #[cfg(feature = "linux")]
            declared: declarations::Declarations::new(memory),
            is_object: false,
            shares_globals: false,
            assumed_kind: None,
            data_bytes: 0,
        };
        fill(&mut image)?;
        functions::find(&mut image)?;
        Ok(image)
    }

    /// The global functions that can be entries, each with what it is called with.
    ///
    /// Programs of Linux's other types, such as `kprobe`, cannot. If the image has only those, the
    /// functions of `.text` are there to serve them, and are left out too.
    pub fn functions(&self) -> impl Iterator<Item = (&str, EntryKind)> {
        let mut programs = self.globals().filter(|symbol| self.is_program(symbol)).peekable();
        let has_entries =
            programs.peek().is_none() || programs.any(|it| self.entry_kind(it.slot).is_some());
        self.globals().filter(move |_| has_entries).filter_map(|symbol| {
            Some((self.strings.get(symbol.name), self.entry_kind(symbol.slot)?))
        })
    }

    /// Makes every entry an XDP program, as those in a section named `xdp` are anyway. One whose
    /// section or parameter shows it to be of another type is refused when it is linked.
    pub fn treat_as_xdp(&mut self) {
        self.treat_as(EntryKind::Xdp);
    }

    /// Gives this `kind` to every entry whose section names no type of program.
    pub fn treat_as(&mut self, kind: EntryKind) {
        self.assumed_kind = Some(kind);
    }

    /// Has the instances of its programs share their globals, as in Linux. Each writable section becomes
    /// an array of one value, under the section's name, which a [`Pool`](crate::Pool) shares as it does any
    /// map. Like any map's value it keeps no pointers, so a program whose globals start with one is refused.
    pub fn share_globals(&mut self) {
        self.shares_globals = true;
    }

    /// The instructions of all sections, with no relocation applied. Those of assembly that has
    /// no data or externs are a program for [`from_bytecode`](Self::from_bytecode).
    pub fn bytecode(&self) -> impl Iterator<Item = [u8; 8]> {
        self.slots.iter().map(|slot| slot.to_bytes())
    }

    pub(crate) fn memory(&self) -> Memory<'a> {
        *self.slots.allocator()
    }

    /// The index of the function that holds `slot`.
    pub(crate) fn function_at(&self, slot: u32) -> usize {
        self.functions.partition_point(|function| function.end <= slot)
    }

    /// `target` as a slot, if the instruction at `at` can name it by a distance. An object's
    /// sections have no fixed order, so there it must be in the same one.
    pub(crate) fn in_reach(&self, at: u32, target: i64) -> Option<u32> {
        let target = u32::try_from(target).ok().filter(|&it| (it as usize) < self.slots.len())?;
        let section = |slot| self.sections.partition_point(|section| section.start <= slot);
        (!self.is_object || section(at) == section(target)).then_some(target)
    }

    pub(crate) fn starts_function(&self, slot: u32) -> bool {
        self.functions.get(self.function_at(slot)).is_some_and(|function| function.start == slot)
    }

    pub(crate) fn signature(&self, slot: u32) -> Prototype {
        // A compiler may return a pair without saying so. Assembly has to say it.
        let undeclared = Prototype { has_narrow_result: !self.is_object, ..Prototype::default() };
        self.signatures.get(slot).copied().unwrap_or(undeclared)
    }

    fn section_name(&self, slot: u32) -> &str {
        self.strings.get(self.functions[self.function_at(slot)].section.name)
    }

    /// The symbols of the global functions.
    pub(crate) fn globals(&self) -> impl Iterator<Item = &CodeSymbol> {
        self.symbols.iter().filter(|it| it.role == Linkage::Global && self.starts_function(it.slot))
    }

    /// Whether a global function is a program to libbpf, and not one for programs to call.
    pub(crate) fn is_program(&self, global: &CodeSymbol) -> bool {
        !self.section_name(global.slot).starts_with(".text")
    }

    /// What the function at `slot` is called with as an entry, unless we cannot give that.
    pub(crate) fn entry_kind(&self, slot: u32) -> Option<EntryKind> {
        let section = self.section_name(slot);
        let kind = match (program_type::of_section(section)?, self.assumed_kind) {
            (EntryKind::Memory, Some(assumed)) => assumed,
            // tc's own loader takes any name for a section.
            (EntryKind::Memory, None)
                if cfg!(feature = "linux")
                    && self.signature(slot).takes_sk_buff
                    && !section.starts_with(".text") =>
            {
                EntryKind::Tc
            }
            (kind, _) => kind,
        };
        program_type::CONTEXTS.iter().any(|it| it.0 == kind).then_some(kind)
    }

    /// Starts a code section with `bytes`.
    pub(crate) fn add_code(&mut self, name: Text, bytes: &[u8]) -> Result<(), ErrorKind> {
        let (slots, []) = bytes.as_chunks() else {
            return Err(ErrorKind::Malformed("the code is not a whole number of 8-byte slots"));
        };
        within((self.slots.len() + slots.len()) as u64, MAX_INSTRUCTIONS, "instructions")?;
        self.sections.push(CodeSection { name, start: self.slots.len() as u32 })?;
        Ok(self.slots.extend(slots.iter().copied().map(InstSlot::from_bytes))?)
    }

    /// Adds an empty data section, and gives its index.
    pub(crate) fn add_data(&mut self, name: Text, writable: bool) -> Result<u32, ErrorKind> {
        let (contents, pointers) = (InitialBytes::new(self.memory()), Vec::new(self.memory()));
        self.data.push(Data { name, size: 0, align: 8, writable, contents, pointers })?;
        Ok(self.data.len() as u32 - 1)
    }

    /// Appends `len` zeros to a data section.
    pub(crate) fn grow_data(&mut self, section: u32, len: u64) -> Result<(), ErrorKind> {
        self.data_bytes = self.data_bytes.saturating_add(len);
        within(self.data_bytes, MAX_DATA_BYTES, "bytes of global data")?;
        self.data[section as usize].size += len as u32;
        Ok(())
    }

    pub(crate) fn append_data(&mut self, section: u32, bytes: &[u8]) -> Result<(), ErrorKind> {
        self.grow_data(section, bytes.len() as u64)?;
        let section = &mut self.data[section as usize];
        Ok(section.contents.append(section.size - bytes.len() as u32, bytes)?)
    }

    /// Makes a data section's address a multiple of `align`.
    pub(crate) fn align_data(&mut self, section: u32, align: u64) -> Result<(), ErrorKind> {
        within(align, 4096, "bytes of alignment")?;
        if align.count_ones() > 1 {
            return Err(ErrorKind::Malformed("an alignment is not a power of two"));
        }
        let section = &mut self.data[section as usize];
        section.align = section.align.max(align as u32);
        Ok(())
    }
}

impl fmt::Debug for Image<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Image").field("instructions", &self.slots.len()).finish_non_exhaustive()
    }
}
