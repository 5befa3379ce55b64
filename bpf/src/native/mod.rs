//! Compiles programs into code memory, and runs them.

#![allow(unsafe_code)]

mod bridge;
mod fault;
mod guest;
mod leaves;
mod loans;
mod lowering;
mod machine;
mod object;

use core::ptr;
use core::sync::atomic::AtomicBool;

pub use lowering::{Lowering, SiteLayout};
pub use machine::Machine;
use stillpoint_alloc::{Budget, Cancellable, CodeMemory, ExecutableCode, WritableCode};
use stillpoint_codegen::ir::Func;
use stillpoint_codegen::tables::{LineTable, StackMaps};
use stillpoint_codegen::x64::{Object, Target, WriteError};
use stillpoint_codegen::{self as codegen, Compiler};
use stillpoint_mem::{Memory, Shared, Vec};
use stillpoint_runtime as runtime;

use crate::analysis::ObjectId;
use crate::code::Code;
use crate::limits::DEFAULT_COMPILE_MEMORY;
use crate::lower::plan::Plan;
use crate::lower::{self, Lowered};
use crate::{CompileOptions, CompileStats, ErrorKind};

/// Machine code, and what every instance of it shares.
pub struct Compiled<'a> {
    code: ExecutableCode<'a>,
    maps: Vec<'a, u8>,
    lines: Vec<'a, u8>,
    /// Those three as the runtime reads them. It borrows from them, and so is never handed out.
    opened: runtime::Code<'a>,
    plan: Plan<'a>,
    /// The offset in the code of each entry.
    entries: Vec<'a, u32>,
    /// Each function that `callx` may reach, and the offset of what it calls.
    indirect: Vec<'a, (ObjectId, u32)>,
    stats: CompileStats,
    target: Target,
}

/// Allocates from `code.memory()`.
///
/// The passes know nothing of the limit on memory or of a cancel. Their allocator refuses them for
/// either, and is asked afterwards why it did.
pub fn compile<'a>(
    code: &Shared<'a, Code<'a>>,
    options: &CompileOptions,
    code_memory: &'a dyn CodeMemory,
) -> Result<Shared<'a, Compiled<'a>>, ErrorKind> {
    static NEVER: AtomicBool = AtomicBool::new(false);
    let limit = options.memory.unwrap_or(DEFAULT_COMPILE_MEMORY);
    let budget =
        Budget::new(Cancellable::new(code.memory(), options.cancel.unwrap_or(&NEVER)), limit);
    let working = Memory::new(&budget);
    let compiled =
        lower::lower(code, options, leaves::services(), working).and_then(|mut lowered| {
            generate(&mut lowered, options, working, code_memory, code.memory())
        });
    compiled.map_err(|error| match error {
        ErrorKind::OutOfMemory if budget.inner().is_cancelled() => ErrorKind::Cancelled,
        ErrorKind::OutOfMemory if budget.has_refused() => ErrorKind::CompileMemory { limit },
        other => other,
    })
}

/// Only the result is in `memory`.
#[inline(never)]
fn generate<'a>(
    lowered: &mut Lowered<'_>,
    options: &CompileOptions,
    working: Memory<'_>,
    code_memory: &'a dyn CodeMemory,
    memory: Memory<'a>,
) -> Result<Shared<'a, Compiled<'a>>, ErrorKind> {
    let compiler = Compiler::in_memory(working, options.codegen_target(), options.codegen());
    // Matching by reference keeps one copy of the object on the stack.
    match &compiler.compile(&mut lowered.module) {
        Ok(object) => install(lowered, object, code_memory, memory),
        Err(codegen::Error::OutOfMemory) => Err(ErrorKind::OutOfMemory),
        Err(codegen::Error::TooLarge) => {
            Err(ErrorKind::Codegen("the code or a frame is too large: split the function"))
        }
        Err(_) => {
            Err(ErrorKind::Codegen("the program's IR is invalid, which is a bug in Stillpoint"))
        }
    }
}

#[inline(never)]
fn install<'a>(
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

    pub fn stats(&self) -> CompileStats {
        self.stats
    }
}
