//! A linked and validated program: what both engines start from.
//!
//! A [`Bytecode`] proves that:
//! - its functions tile its instructions, none is empty, and each ends in `Exit` or `Jump`;
//! - jumps stay inside their function, and no instruction writes `r10`;
//! - every id is in range, and every pointer of a data section lies inside that section.
//!
//! It holds only the functions and data sections that its entries can reach. Instructions inside
//! a function may be unreachable.

use stillpoint_mem::{Id, IdRange, IdVec, Memory, Vec};

use super::{
    BYTES_PER_FUEL, Callee, ContextLayout, DataId, FIRST_MAP_NUMBER, FunctionId, HelperId,
    HelperSignature, InitialBytes, Inst, MapDefinition, Parameter, Pc, Route, Static, Strings,
    Text,
};

/// The bytes of a frame, unless its function needs more. A frame ends at `r10`.
pub const FRAME_SIZE: u32 = 512;
/// What the size and the virtual address of a frame are multiples of.
pub const FRAME_STEP: u32 = 64;
/// Addresses below this are null pointers.
pub const NULL_PAGE: u64 = 4096;

/// A line of C or assembly.
#[derive(Clone, Copy, Debug)]
pub struct SourceLine {
    /// Empty in assembly.
    pub file: Text,
    pub number: u32,
    pub source: Text,
}

#[derive(Clone, Copy, Debug)]
pub struct Function {
    /// Empty in raw bytecode.
    pub name: Text,
    pub start: Pc,
    pub end: Pc,
    /// The number of its first instruction in the input's section, as a disassembler counts.
    pub origin: u32,
    /// Whether an `Inst::Address` or a data section points at it, so that `callx` may reach it.
    pub address_taken: bool,
    /// From [`FRAME_SIZE`] to [`MAX_FRAME_BYTES`](super::limits::MAX_FRAME_BYTES).
    pub frame_size: u32,
    pub role: Role,
}

/// Whose a function is. Backtraces leave out all but the first kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Named,
    /// The linker's code between two of the program's functions, or between the host and one.
    Glue,
    /// It faults in place of an instruction that CO-RE could not relocate, and its name says why.
    Poison,
}

impl Function {
    /// What a call costs for zeroing its frame, if that is larger than the usual.
    pub fn frame_fuel(&self) -> u64 {
        u64::from(self.frame_size - FRAME_SIZE) / BYTES_PER_FUEL
    }

    pub fn pcs(&self) -> IdRange<Pc> {
        IdRange::new(self.start.index(), self.end.index() - self.start.index())
    }
}

/// A data section, which is one object.
#[derive(Debug)]
pub struct Data<'a, Pointer = DataPointer> {
    pub name: Text,
    pub size: u32,
    /// What its virtual address is a multiple of: a power of two from 8 to 4096.
    pub align: u32,
    pub writable: bool,
    pub contents: InitialBytes<'a>,
    /// Stored over the contents in this order, each as an 8-byte store would.
    pub pointers: Vec<'a, Pointer>,
}

/// A global variable, for the host to find by its name.
#[derive(Clone, Copy, Debug)]
pub struct Variable<Home = VariableHome> {
    pub name: Text,
    pub home: Home,
    /// Its bytes there.
    pub at: u32,
    pub size: u32,
    /// Whether it is a `__kconfig` extern, of which each object of an archive has a copy.
    pub is_setting: bool,
    /// Whether it is declared `const` and not `volatile`, so that its value may be built into the code.
    pub is_plain_constant: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum VariableHome {
    Data(DataId),
    /// The one value of the map that stands for a section of shared globals.
    Map(u32),
}

/// An initialised pointer.
#[derive(Clone, Copy, Debug)]
pub struct DataPointer {
    /// Where it is in its section. Only a packed struct leaves it unaligned.
    pub at: u32,
    pub to: Static,
    pub offset: i64,
}

/// What an entry is called with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum EntryKind {
    /// `r1` points at the host's memory, and `r2` is its length.
    Memory,
    /// `r1` points at a `struct xdp_md`.
    Xdp,
    /// `r1` points at a context that the host has described.
    Described,
    /// `r1` points at the `struct __sk_buff` of a tc program.
    Tc,
    /// `r1` points at that of a socket filter.
    Socket,
}

#[derive(Clone, Copy, Debug)]
pub struct EntryPoint {
    pub name: Text,
    pub function: FunctionId,
    pub kind: EntryKind,
    /// An index into [`Bytecode::contexts`].
    pub context: usize,
}

#[derive(Debug)]
pub struct Bytecode<'a> {
    pub insts: IdVec<'a, Pc, Inst>,
    /// In the order of their instructions.
    pub functions: IdVec<'a, FunctionId, Function>,
    pub data: IdVec<'a, DataId, Data<'a>>,
    /// All that the host offers, since `callx` may reach any that has a number.
    pub helpers: IdVec<'a, HelperId, HelperSignature>,
    /// At least one. They share the globals and the heap.
    pub entries: Vec<'a, EntryPoint>,
    /// Those of the entries, each once.
    pub contexts: Vec<'a, ContextLayout>,
    pub maps: Vec<'a, (Text, MapDefinition)>,
    /// The maps that stand for shared globals, each with what its one value starts as.
    pub initial_values: Vec<'a, (usize, InitialBytes<'a>)>,
    /// For each map, whether an instruction or a section refers to it.
    pub used_maps: Vec<'a, bool>,
    /// In the order of their names, which all differ.
    #[cfg(feature = "linux")]
    pub variables: Vec<'a, Variable>,
    #[cfg(feature = "linux")]
    pub members: super::Members<'a>,
    /// Where each line starts, in order.
    pub lines: Vec<'a, (Pc, SourceLine)>,
    /// The instructions that the linker added to those of the input, in order. Each belongs to the
    /// input's next instruction.
    pub inserted: Vec<'a, Pc>,
    /// Whether any call passes [`Reg::CALL_AREA`](super::Reg::CALL_AREA).
    pub has_call_areas: bool,
    pub strings: Strings<'a>,
}

impl<'a> Bytecode<'a> {
    pub fn new(memory: Memory<'a>) -> Self {
        Bytecode {
            insts: IdVec::new(memory),
            functions: IdVec::new(memory),
            data: IdVec::new(memory),
            helpers: IdVec::new(memory),
            entries: Vec::new(memory),
            contexts: Vec::new(memory),
            maps: Vec::new(memory),
            initial_values: Vec::new(memory),
            used_maps: Vec::new(memory),
            #[cfg(feature = "linux")]
            variables: Vec::new(memory),
            #[cfg(feature = "linux")]
            members: super::Members::new(memory),
            lines: Vec::new(memory),
            inserted: Vec::new(memory),
            has_call_areas: false,
            strings: Strings::new(memory),
        }
    }

    pub fn text(&self, text: Text) -> &str {
        self.strings.get(text)
    }

    #[inline]
    pub fn insts_of(&self, function: &Function) -> &[Inst] {
        &self.insts.values()[function.start.index()..function.end.index()]
    }

    /// The source line of `pc`, if the input has lines.
    pub fn line_at(&self, pc: Pc) -> Option<SourceLine> {
        let &(start, line) =
            self.lines[..self.lines.partition_point(|(at, _)| *at <= pc)].last()?;
        (start >= self.functions[self.function_at(pc)].start).then_some(line)
    }

    /// The number that the instruction at `pc` of `function` has in the input's section.
    pub fn origin_of(&self, function: &Function, pc: Pc) -> u32 {
        let in_input = |pc: Pc| pc.0 - self.inserted.partition_point(|&added| added < pc) as u32;
        function.origin + (in_input(pc) - in_input(function.start))
    }

    /// The function that holds `pc`.
    pub fn function_at(&self, pc: Pc) -> FunctionId {
        FunctionId::new(self.functions.values().partition_point(|function| function.end <= pc))
    }

    /// The helper that has this number.
    pub fn helper_numbered(&self, bits: u64) -> Option<HelperId> {
        let number = Some(u32::try_from(bits).ok()?);
        self.helpers.iter().find(|(_, helper)| helper.number == number).map(|(id, _)| id)
    }

    /// The helper that `callx` reaches with `bits`. One with a callback needs its loop, and is not among them: see
    /// `load::link::control::routing`.
    pub fn helper_for_callx(&self, bits: u64) -> Option<HelperId> {
        self.helper_numbered(bits)
            .filter(|&it| !matches!(self.helpers[it].route, Route::Rounds { .. }))
    }

    /// The index of the map that `bits` are the number of. One that the code does not use has none.
    pub fn map_numbered(&self, bits: u64) -> Option<usize> {
        let index = bits.wrapping_sub(FIRST_MAP_NUMBER) as usize;
        // Behind a mispredicted check it is 0, and so leads to nothing outside the maps.
        let mask = core::hint::black_box(usize::from(index < self.used_maps.len()).wrapping_neg());
        (*self.used_maps.get(index)?).then_some(index & mask)
    }

    /// Whether some helper that the code may call takes such a parameter.
    pub fn may_pass(&self, parameter: Parameter) -> bool {
        let takes = |helper: &HelperSignature| helper.takes(parameter);
        let by_number = self.helpers.values().iter().any(|it| it.number.is_some() && takes(it));
        self.helpers.values().iter().any(takes)
            && self.insts.values().iter().any(|inst| match *inst {
                Inst::Call(Callee::Helper(helper)) => takes(&self.helpers[helper]),
                Inst::Call(Callee::Register(_)) => by_number,
                _ => false,
            })
    }

    pub fn context_of(&self, entry: usize) -> &ContextLayout {
        &self.contexts[self.entries[entry].context]
    }
}
