//! The result of a compile.

use core::fmt;
use core::ops::Range;

use stillpoint_mem::{Id, Memory, Vec};

use super::{FrameLayout, Reg, Target};
#[cfg(feature = "debug")]
use crate::debug::{Variable, VariableTable};
use crate::ir::{CallKind, Data, Func, Sig, SlotData, Type};

/// Machine code and its tables, ready to be written into the caller's buffers.
///
/// The code is position-independent, and the tables hold only offsets into it. The functions come
/// first, and after them the stubs that they share and the data objects. For speed, run the code from an address that is a
/// multiple of 64.
pub struct Object<'a> {
    pub(super) target: Target,
    pub(super) code: Vec<'a, u8>,
    pub(super) stack_maps: Vec<'a, u8>,
    pub(super) lines: Vec<'a, u8>,
    pub(super) safepoints: usize,
    pub(super) functions: Vec<'a, CompiledFunction>,
    /// The offset of each function of the module that has code.
    pub(super) entries: Vec<'a, Option<u32>>,
    /// Where each data object is.
    pub(super) data: Vec<'a, Range<u32>>,
    pub(super) relocations: Vec<'a, Relocation>,
    pub(super) host_thunks: Vec<'a, HostThunk>,
    #[cfg(feature = "debug")]
    pub(super) variables: VariableTable<'a>,
    pub(super) notes: Option<Vec<'a, (u32, Note)>>,
}

/// The code of one function. Offsets are from the start of the object's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CompiledFunction {
    /// The function.
    pub id: Func,
    /// Its entry.
    pub start: u32,
    /// The end of its instructions, where its jump tables start.
    pub instructions_end: u32,
    /// The end of its jump tables.
    pub end: u32,
    /// Its frame.
    pub frame: FrameLayout,
}

/// The immediate of a ten-byte `mov` that is to hold the address of an import.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Relocation {
    /// The offset of its eight bytes in the code.
    pub offset: u32,
    /// The import.
    pub import: Func,
    /// The address that its declaration gave, which is then in the code already.
    pub address: Option<u64>,
}

/// A fact about the code at some offset that its bytes do not show. Notes give types, and say nothing
/// of what is live, so a checker that reads them is still independent of the register allocators.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Note {
    /// A call ends here.
    Call {
        /// What it passes and gets.
        signature: Sig,
        /// What it calls.
        kind: CallKind,
        /// Whether its map has to list the live references.
        statepoint: bool,
    },
    /// The jump of a tail call ends here.
    TailCall {
        /// What it passes.
        signature: Sig,
        /// What it calls.
        kind: CallKind,
    },
    /// A return ends here.
    Return,
    /// The function that starts here has one of the IR's slots at `offset` from `rbp`.
    Slot {
        /// Where the slot is.
        offset: i32,
        /// What it holds.
        data: SlotData,
    },
    /// On falling out of the instruction that ends here, the register has a value of this type.
    Holds(Reg, Type),
}

/// A displacement that ends at the offset `end`, and leads to one of the host's thunks, or to an import.
pub(super) struct HostThunk {
    pub end: u32,
    pub address: u64,
    /// Whether it is a shortcut: the displacement leads to the import's own thunk already, which reaches anywhere.
    pub is_optional: bool,
}

/// Why an [`Object`] could not be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum WriteError {
    /// The buffer is too small.
    TooSmall {
        /// The size that is enough.
        needed: usize,
    },
    /// The code uses an import that was declared without an address.
    Unresolved {
        /// The import's index in its module.
        import: usize,
    },
    /// One of the host's thunks is more than 2 GiB from where the code is to run.
    ThunkOutOfReach {
        /// The thunk's address.
        address: u64,
    },
}

impl fmt::Display for WriteError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooSmall { needed } => {
                write!(f, "the buffer is too small: {needed} bytes are needed")
            }
            Self::Unresolved { import } => {
                write!(
                    f,
                    "function {import} has no body and no address: give it one, or use a linker"
                )
            }
            Self::ThunkOutOfReach { address } => {
                write!(
                    f,
                    "the thunk at {address:#x} is out of reach: run the code within 2 GiB of it"
                )
            }
        }
    }
}

impl core::error::Error for WriteError {}

fn copy(bytes: &[u8], buffer: &mut [u8]) -> Result<usize, WriteError> {
    let needed = bytes.len();
    buffer.get_mut(..needed).ok_or(WriteError::TooSmall { needed })?.copy_from_slice(bytes);
    Ok(needed)
}

impl<'a> Object<'a> {
    /// An object with no code.
    pub(super) fn empty(memory: Memory<'a>, target: Target) -> Self {
        Object {
            target,
            code: Vec::new(memory),
            stack_maps: Vec::new(memory),
            lines: Vec::new(memory),
            safepoints: 0,
            functions: Vec::new(memory),
            entries: Vec::new(memory),
            data: Vec::new(memory),
            relocations: Vec::new(memory),
            host_thunks: Vec::new(memory),
            #[cfg(feature = "debug")]
            variables: VariableTable::new(memory),
            notes: None,
        }
    }

    /// The target that the code is for.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The code, for a linker or a person to read. To run it, use [`Self::write_code`].
    pub fn code(&self) -> &[u8] {
        &self.code
    }

    /// The table that [`StackMaps`](crate::tables::StackMaps) reads.
    pub fn stack_maps(&self) -> &[u8] {
        &self.stack_maps
    }

    /// The table that [`LineTable`](crate::tables::LineTable) reads.
    pub fn lines(&self) -> &[u8] {
        &self.lines
    }

    /// The bytes that [`Self::write_code`] needs.
    pub fn code_size(&self) -> usize {
        self.code.len()
    }

    /// The bytes that [`Self::write_stack_maps`] needs.
    pub fn stack_maps_size(&self) -> usize {
        self.stack_maps.len()
    }

    /// The bytes that [`Self::write_lines`] needs.
    pub fn lines_size(&self) -> usize {
        self.lines.len()
    }

    /// Writes the code to the start of `buffer`, to be run at `run_address`, and returns its size.
    /// The address matters only to a target with the host's thunks.
    pub fn write_code(&self, buffer: &mut [u8], run_address: u64) -> Result<usize, WriteError> {
        if let Some(missing) = self.relocations.iter().find(|it| it.address.is_none()) {
            return Err(WriteError::Unresolved { import: missing.import.index() });
        }
        let size = copy(&self.code, buffer)?;
        for &HostThunk { end, address, is_optional } in &self.host_thunks {
            let distance = address.wrapping_sub(run_address.wrapping_add(end.into())) as i64;
            match i32::try_from(distance) {
                Ok(it) => buffer[end as usize - 4..end as usize].copy_from_slice(&it.to_le_bytes()),
                Err(_) if is_optional => {}
                Err(_) => return Err(WriteError::ThunkOutOfReach { address }),
            }
        }
        Ok(size)
    }

    /// Writes [`Self::stack_maps`] to the start of `buffer`, and returns its size.
    pub fn write_stack_maps(&self, buffer: &mut [u8]) -> Result<usize, WriteError> {
        copy(&self.stack_maps, buffer)
    }

    /// Writes [`Self::lines`] to the start of `buffer`, and returns its size.
    pub fn write_lines(&self, buffer: &mut [u8]) -> Result<usize, WriteError> {
        copy(&self.lines, buffer)
    }

    /// How many calls and polls have a stack map.
    pub fn safepoints(&self) -> usize {
        self.safepoints
    }

    /// The offset of the entry of `function`, unless it is an import or was left out.
    pub fn function_offset(&self, function: Func) -> Option<u32> {
        *self.entries.get(function.index())?
    }

    /// Where `data` is in the code, if it is the module's.
    pub fn data_range(&self, data: Data) -> Option<Range<u32>> {
        self.data.get(data.index()).cloned()
    }

    /// Where each data object is in the code, in the order of their ids.
    pub fn data_ranges(&self) -> &[Range<u32>] {
        &self.data
    }

    /// The functions that have code, by ascending offset.
    pub fn functions(&self) -> &[CompiledFunction] {
        &self.functions
    }

    /// Where the code holds the addresses of imports, by ascending offset.
    pub fn relocations(&self) -> &[Relocation] {
        &self.relocations
    }

    /// The variables that the module's debug records name, function by function.
    #[cfg(feature = "debug")]
    pub fn variables(&self) -> impl ExactSizeIterator<Item = Variable<'_>> {
        self.variables.iter()
    }

    /// What a checker needs beside the code, by ascending offset, if the compile was
    /// [`checkable`](crate::Options::checkable).
    pub fn notes(&self) -> Option<&[(u32, Note)]> {
        self.notes.as_deref()
    }
}

impl fmt::Debug for Object<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "an object with {} bytes of code", self.code.len())
    }
}
