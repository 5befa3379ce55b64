//! The native engine, which runs compiled programs.

#![allow(unsafe_code)]

mod bridge;
mod fault;
mod guest;
mod interrupt;
mod leaves;
mod loans;
mod machine;
mod object;

use core::ptr;

pub use leaves::services;
pub use machine::NativeEngine;
use stillpoint_alloc::{CodeMemory, ExecutableCode, WritableCode};
use stillpoint_codegen::ir::Func;
use stillpoint_codegen::tables::{LineTable, StackMaps};
use stillpoint_codegen::x64::{Object, Target, WriteError};
use stillpoint_mem::{Memory, Shared, Vec};
use stillpoint_runtime as runtime;

use crate::abi::{ObjectId, Plan};
use crate::lower::Lowered;
use crate::model::ErrorKind;

/// What a compile made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct CompileStats {
    /// The bytes of machine code.
    pub code_bytes: usize,
    /// The bytes of stack maps.
    pub stackmap_bytes: usize,
    /// The places at which a collection may happen.
    pub safepoints: usize,
    /// The memory checks that the analysis left in.
    pub checks: usize,
}

impl CompileStats {
    pub(crate) fn of(object: &Object<'_>, checks: usize) -> Self {
        let (code_bytes, stackmap_bytes) = (object.code_size(), object.stack_maps_size());
        CompileStats { code_bytes, stackmap_bytes, safepoints: object.safepoints(), checks }
    }
}

/// Machine code, and what every instance of it shares.
pub struct Compiled<'a> {
    code: ExecutableCode<'a>,
    pub maps: Vec<'a, u8>,
    pub lines: Vec<'a, u8>,
    /// Those three as the runtime reads them. It borrows from them, and so is never handed out.
    opened: runtime::Code<'a>,
    plan: Plan<'a>,
    /// The offset in the code of each entry.
    entries: Vec<'a, u32>,
    /// Each function that `callx` may reach, and the offset of what it calls.
    indirect: Vec<'a, (ObjectId, u32)>,
    pub stats: CompileStats,
    target: Target,
}

#[inline(never)]
pub fn install<'a>(
    lowered: &Lowered<'_>,
    object: &Object<'_>,
    code_memory: &'a dyn CodeMemory,
    memory: Memory<'a>,
) -> Result<Shared<'a, Compiled<'a>>, ErrorKind> {
    let no_room = |_| ErrorKind::NoCodeMemory { needed: object.code_size() };
    let mut buffer = WritableCode::new(code_memory, object.code_size()).map_err(no_room)?;
    let address = buffer.address() as u64;
    object.write_code(buffer.bytes_mut(), address).map_err(|error| match error {
        WriteError::TooSmall { needed } => ErrorKind::NoCodeMemory { needed },
        _ => ErrorKind::Unsupported("the target's thunks must be within 2 GiB of the code memory"),
    })?;
    let offset = |func: Func| object.function_offset(func).expect("an exported function is kept");
    let (mut entries, mut indirect) = (Vec::new(memory), Vec::new(memory));
    entries.extend(lowered.entries.iter().map(|&func| offset(func)))?;
    indirect.extend(lowered.indirect.iter().map(|&(function, func)| (function, offset(func))))?;
    let code = buffer.seal().map_err(no_room)?;
    let maps = Vec::from_slice(object.stack_maps(), memory)?;
    let lines = Vec::from_slice(object.lines(), memory)?;
    // SAFETY: a vector's bytes stay where they are when it moves, and these never change.
    let opened = unsafe { open(&code, &*ptr::from_ref(&*maps), &*ptr::from_ref(&*lines)) };
    let compiled = Compiled {
        code,
        maps,
        lines,
        opened,
        stats: CompileStats::of(object, lowered.checks),
        target: *object.target(),
        plan: lowered.plan.copy_to(memory)?,
        entries,
        indirect,
    };
    Ok(Shared::new(compiled, memory)?)
}

fn open<'t>(code: &ExecutableCode<'_>, maps: &'t [u8], lines: &'t [u8]) -> runtime::Code<'t> {
    let tables = StackMaps::open(maps).ok().zip(LineTable::open(lines).ok());
    let (maps, lines) = tables.expect("the compiler wrote the tables");
    runtime::Code::new(code.address(), code.bytes().len(), maps, lines)
}

impl Compiled<'_> {
    pub fn code(&self) -> &[u8] {
        self.code.bytes()
    }
}
