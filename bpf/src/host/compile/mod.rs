//! From validated code to machine code: lowering, the code generator, and the code memory.

mod lowering;
mod options;

use core::sync::atomic::AtomicBool;

pub use lowering::{Lowering, SiteLayout};
pub use options::CompileOptions;
use stillpoint_alloc::{Budget, Cancellable, CodeMemory};
pub use stillpoint_codegen::Tier;
pub use stillpoint_codegen::x64::{Target, Thunks};
use stillpoint_codegen::{self as codegen, Compiler};
use stillpoint_mem::{Memory, Shared};

use super::Program;
use crate::lower::Lowered;
use crate::model::limits::DEFAULT_COMPILE_MEMORY;
use crate::model::{Bytecode, Error, ErrorKind};
pub use crate::run::native::CompileStats;
use crate::run::native::{self, Compiled};

impl<'a, C: 'a> Program<'a, C> {
    /// The same program as x86-64 code, which stays in `code_memory` until the last clone of the
    /// result and the last of its instances are dropped.
    pub fn compile(
        &self,
        options: &CompileOptions,
        code_memory: &'a dyn CodeMemory,
    ) -> Result<Self, Error> {
        options.check_thunks()?;
        let compiled = compile(&self.code, options, code_memory)?;
        Ok(Program { compiled: Some(compiled), ..self.clone() })
    }

    /// What the compile made, if there was one.
    pub fn stats(&self) -> Option<CompileStats> {
        self.compiled.as_ref().map(|compiled| compiled.stats)
    }

    /// The machine code where it runs, if there is any.
    pub fn machine_code(&self) -> Option<&[u8]> {
        self.compiled.as_ref().map(|compiled| compiled.code())
    }
}

/// Allocates from `code.memory()`.
///
/// The passes know nothing of the limit on memory or of a cancel. Their allocator refuses them for
/// either, and is asked afterwards why it did.
fn compile<'a>(
    code: &Shared<'a, Bytecode<'a>>,
    options: &CompileOptions,
    code_memory: &'a dyn CodeMemory,
) -> Result<Shared<'a, Compiled<'a>>, ErrorKind> {
    static NEVER: AtomicBool = AtomicBool::new(false);
    let limit = options.memory.unwrap_or(DEFAULT_COMPILE_MEMORY);
    let budget =
        Budget::new(Cancellable::new(code.memory(), options.cancel.unwrap_or(&NEVER)), limit);
    let working = Memory::new(&budget);
    let compiled = options.lower(code, working).and_then(|mut lowered| {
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
        Ok(object) => native::install(lowered, object, code_memory, memory),
        Err(codegen::Error::OutOfMemory) => Err(ErrorKind::OutOfMemory),
        Err(codegen::Error::TooLarge) => {
            Err(ErrorKind::Codegen("the code or a frame is too large: split the function"))
        }
        Err(codegen::Error::TierNotBuilt) => Err(ErrorKind::Unsupported(
            "the opt tier was left out of this build: use the fast tier, or add the feature `opt`",
        )),
        Err(_) => {
            Err(ErrorKind::Codegen("the program's IR is invalid, which is a bug in Stillpoint"))
        }
    }
}
