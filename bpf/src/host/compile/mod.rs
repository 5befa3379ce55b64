//! From validated code to machine code: lowering, the code generator, and the code memory.

mod lowering;
mod options;
mod stack;

use core::sync::atomic::AtomicBool;

pub use lowering::{Lowering, SiteLayout};
pub use options::CompileOptions;
use options::Variant;
use stillpoint_alloc::{Budget, Cancellable, CodeMemory};
pub use stillpoint_codegen::Tier;
pub use stillpoint_codegen::x64::{Target, Thunks};
use stillpoint_codegen::{self as codegen, Compiler};
use stillpoint_mem::{Memory, Shared};

use super::Program;
use crate::lower::Lowered;
use crate::model::limits::DEFAULT_COMPILE_MEMORY;
use crate::model::{Bytecode, Error, ErrorKind, Limits};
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
        let variant = options.variant(self.on_poll.is_some());
        let compiled = compile(&self.code, options, variant, code_memory)?;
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
    variant: Variant,
    code_memory: &'a dyn CodeMemory,
) -> Result<Shared<'a, Compiled<'a>>, ErrorKind> {
    static NEVER: AtomicBool = AtomicBool::new(false);
    let limit = options.memory.unwrap_or(DEFAULT_COMPILE_MEMORY);
    let budget =
        Budget::new(Cancellable::new(code.memory(), options.cancel.unwrap_or(&NEVER)), limit);
    let working = Memory::new(&budget);
    compile_to_fit(code, options, variant, working, code_memory).map_err(|error| match error {
        ErrorKind::OutOfMemory if budget.inner().is_cancelled() => ErrorKind::Cancelled,
        ErrorKind::OutOfMemory if budget.has_refused() => ErrorKind::CompileMemory { limit },
        other => other,
    })
}

/// Uses the fast tier in place of the opt tier if only its frames fit the [`stack`].
fn compile_to_fit<'a>(
    code: &Shared<'a, Bytecode<'a>>,
    options: &CompileOptions,
    variant: Variant,
    working: Memory<'_>,
    code_memory: &'a dyn CodeMemory,
) -> Result<Shared<'a, Compiled<'a>>, ErrorKind> {
    let limit = options.stack.unwrap_or(Limits::new().stack);
    let mut judged =
        if variant.tier == Tier::Opt { &[Tier::Opt, Tier::Fast][..] } else { &[] }.iter();
    loop {
        let attempt = judged.next();
        let variant = attempt.map_or(variant, |&tier| Variant { tier, ..variant });
        let stack_limit = attempt.map(|_| limit);
        let mut lowered = options.lower(variant, code, working)?;
        let memory = code.memory();
        if let Some(compiled) = generate(
            &mut lowered,
            (options, variant.tier),
            stack_limit,
            working,
            code_memory,
            memory,
        )? {
            return Ok(compiled);
        }
    }
}

/// Gives `None` if the code would pass `stack_limit`. Only the result is in `memory`.
#[inline(never)]
fn generate<'a>(
    lowered: &mut Lowered<'_>,
    (options, tier): (&CompileOptions, Tier),
    stack_limit: Option<usize>,
    working: Memory<'_>,
    code_memory: &'a dyn CodeMemory,
    memory: Memory<'a>,
) -> Result<Option<Shared<'a, Compiled<'a>>>, ErrorKind> {
    let compiler = Compiler::in_memory(working, options.codegen_target(), options.codegen(tier));
    match &compiler.compile_lean(&mut lowered.module) {
        Ok(object) => match stack_limit.filter(|_| cfg!(feature = "opt")) {
            Some(limit) if stack::overflows(&lowered.module, object, limit, working)? => Ok(None),
            _ => native::install(lowered, object, code_memory, memory).map(Some),
        },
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
