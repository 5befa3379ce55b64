//! Running compiled programs.

use stillpoint_alloc::CodeMemory;

use crate::cancel::Signal;
use crate::code::Code;
use crate::engine::{Engine, Guest, Host, Input};
use crate::shared::Shared;
use crate::{CompileOptions, CompileStats, Error, ErrorKind, Fault, HeapStats, Limits};

pub struct Compiled<'a>(core::marker::PhantomData<&'a ()>);

/// Allocates from `code.memory()`.
pub fn compile<'a>(
    _code: &Shared<'a, Code<'a>>,
    _options: &CompileOptions,
    _code_memory: &'a dyn CodeMemory,
) -> Result<Compiled<'a>, Error> {
    Err(ErrorKind::Unsupported("there is no compiler").into())
}

impl Compiled<'_> {
    pub fn code(&self) -> &[u8] {
        &[]
    }

    pub fn stats(&self) -> CompileStats {
        CompileStats::default()
    }
}

pub struct Machine<'a>(Shared<'a, Compiled<'a>>);

impl<'a> Machine<'a> {
    /// Allocates from `code.memory()`.
    pub fn new(
        _code: Shared<'a, Code<'a>>,
        compiled: Shared<'a, Compiled<'a>>,
        _limits: &Limits,
        _signal: Shared<'a, Signal>,
    ) -> Result<Self, Error> {
        Ok(Machine(compiled))
    }
}

impl Engine for Machine<'_> {
    fn run(&mut self, _: usize, _: Input<'_>, _: &mut dyn Host) -> Result<u64, Fault> {
        unreachable!()
    }
    fn with_guest(&mut self, _: &mut dyn FnMut(&mut dyn Guest)) {}
    fn collect(&mut self) {}
    fn verify(&mut self) -> bool {
        false
    }
    fn stats(&self) -> HeapStats {
        HeapStats::default()
    }
}
