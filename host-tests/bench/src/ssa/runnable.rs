//! A generated program as code that can be called, from any of the compilers.

use anyhow::Result;
use clap::ValueEnum;
use stillpoint_alloc::System;
use stillpoint_codegen::Verify;
use stillpoint_runtime::Thread;

use super::cranelift::Cranelift;
use super::stillpoint::{Loaded, export};
use super::{Entry, Object, Program, SMALL, TRIPS, generate, llvm};
use crate::compiler::Level;

/// The calls of a program in one exercise.
const CALLS: usize = 500;

/// The programs that are run.
pub fn programs() -> Vec<Program> {
    (0..10).map(|seed| generate(SMALL, seed)).collect()
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Maker {
    Llvm,
    Opt,
    Fast,
    CraneliftSpeed,
    CraneliftSinglePass,
}

impl Maker {
    pub fn name(self) -> &'static str {
        match self {
            Maker::Llvm => "LLVM -O2",
            Maker::Opt => "Stillpoint opt",
            Maker::Fast => "Stillpoint fast",
            Maker::CraneliftSpeed => "Cranelift speed",
            Maker::CraneliftSinglePass => "Cranelift single_pass",
        }
    }
}

pub struct Runnable {
    call: Box<dyn Fn(*mut Object) -> u64>,
    pub code_bytes: usize,
    /// Cranelift leaves the encoding of its stack maps to the embedder.
    pub stack_map_bytes: Option<usize>,
}

impl Runnable {
    pub fn new(maker: Maker, program: &Program) -> Result<Runnable> {
        match maker {
            Maker::Llvm => Runnable::by_llvm(program),
            Maker::Opt => Runnable::by_stillpoint(Level::Opt, program),
            Maker::Fast => Runnable::by_stillpoint(Level::Fast, program),
            Maker::CraneliftSpeed => Runnable::by_cranelift(Level::Opt, program),
            Maker::CraneliftSinglePass => Runnable::by_cranelift(Level::Fast, program),
        }
    }

    fn by_llvm(program: &Program) -> Result<Runnable> {
        let compiled = llvm::compile(program)?;
        Ok(Runnable {
            code_bytes: compiled.code_bytes,
            stack_map_bytes: Some(compiled.stack_map_bytes),
            // SAFETY: `exercise` passes an object of its ring.
            call: Box::new(move |object| unsafe { compiled.entry()(object, TRIPS) }),
        })
    }

    fn by_stillpoint(level: Level, program: &Program) -> Result<Runnable> {
        let (mut module, function) = export(program, &System)?;
        // The loaded code borrows the tables, which are a few KiB.
        let compiled = level.compiler(Verify::Never, &System).compile(&mut module)?;
        let compiled = Box::leak(Box::new(compiled));
        let (loaded, thread) = (Loaded::new(compiled, function)?, Thread::new());
        Ok(Runnable {
            code_bytes: compiled.code_size(),
            stack_map_bytes: Some(compiled.stack_maps_size()),
            call: Box::new(move |object| loaded.call(&thread, object)),
        })
    }

    fn by_cranelift(level: Level, program: &Program) -> Result<Runnable> {
        let code = Cranelift::new(level, false)?.install(program)?;
        Ok(Runnable {
            code_bytes: code.bytes().len(),
            stack_map_bytes: None,
            // SAFETY: the code has the type of `Entry`, and `exercise` passes an object of its ring.
            call: Box::new(move |object| unsafe {
                std::mem::transmute::<usize, Entry>(code.address())(object, TRIPS)
            }),
        })
    }

    /// Exercises the code so many `times`, and gives a digest of what it computes.
    pub fn exercise(&self, times: usize) -> u64 {
        super::exercise(times * CALLS, &self.call)
    }
}
