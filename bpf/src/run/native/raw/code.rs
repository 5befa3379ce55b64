//! Compiled code in its executable memory, with the tables and the plan that go with it.

use core::ptr;

use stillpoint_alloc::{CodeMemory, ExecutableCode, WritableCode};
use stillpoint_codegen::tables::{LineTable, StackMaps};
use stillpoint_codegen::x64::{Object, Target, WriteError};
use stillpoint_mem::{Memory, Shared, Vacant, Vec};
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

/// Machine code, and what every instance of it shares.
pub struct Compiled<'a> {
    code: ExecutableCode<'a>,
    pub maps: Vec<'a, u8>,
    pub lines: Vec<'a, u8>,
    /// Those three as the runtime reads them. It borrows from them, and so is never handed out.
    pub(super) opened: runtime::Code<'a>,
    pub(super) plan: Plan<'a>,
    /// The address of each entry.
    pub(super) entries: Vec<'a, usize>,
    /// Each function that `callx` may reach, and the address of what it calls.
    pub(super) indirect: Vec<'a, (ObjectId, usize)>,
    pub stats: CompileStats,
    pub(super) target: Target,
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
    let start = buffer.address();
    object.write_code(buffer.bytes_mut(), start as u64).map_err(|error| match error {
        WriteError::TooSmall { needed } => ErrorKind::NoCodeMemory { needed },
        _ => ErrorKind::Unsupported("the target's thunks must be within 2 GiB of the code memory"),
    })?;
    let address = |func| start + object.function_offset(func).expect("an export is kept") as usize;
    let (mut entries, mut indirect) = (Vec::new(memory), Vec::new(memory));
    entries.extend(lowered.entries.iter().map(|&func| address(func)))?;
    indirect.extend(lowered.indirect.iter().map(|&(function, func)| (function, address(func))))?;
    let code = buffer.seal().map_err(no_room)?;
    let maps = Vec::from_slice(object.stack_maps(), memory)?;
    let lines = Vec::from_slice(object.lines(), memory)?;
    let (place, plan) = (Vacant::new(memory)?, lowered.plan.copy_to(memory)?);
    // SAFETY: a vector's bytes stay where they are when it moves. These never change, since
    // `Compiled` is only ever shared, and they are dropped with the result.
    let opened = unsafe { open(&code, &*ptr::from_ref(&*maps), &*ptr::from_ref(&*lines)) };
    let (code_bytes, stackmap_bytes) = (object.code_size(), object.stack_maps_size());
    let (safepoints, checks) = (object.safepoints(), lowered.checks);
    let stats = CompileStats { code_bytes, stackmap_bytes, safepoints, checks };
    let target = *object.target();
    let compiled = Compiled { code, maps, lines, opened, stats, target, plan, entries, indirect };
    Ok(place.fill(compiled).into())
}

#[inline(never)]
fn open<'t>(code: &ExecutableCode<'_>, maps: &'t [u8], lines: &'t [u8]) -> runtime::Code<'t> {
    let Ok(maps) = StackMaps::open(maps) else { panic!("the compiler wrote the stack maps") };
    let Ok(lines) = LineTable::open(lines) else { panic!("the compiler wrote the line table") };
    runtime::Code::new(code.address(), code.bytes().len(), maps, lines)
}

impl Compiled<'_> {
    pub fn is_metered(&self) -> bool {
        self.plan.is_metered
    }

    pub fn code(&self) -> &[u8] {
        self.code.bytes()
    }
}
