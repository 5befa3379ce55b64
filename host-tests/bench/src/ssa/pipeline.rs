//! The steps from a generated program to code, and which of them are measured.

use anyhow::Result;
use clap::ValueEnum;
use stillpoint_alloc::System;
use stillpoint_codegen::{Compiler, Verify};

use super::Program;
use super::cranelift::Cranelift;
use super::stillpoint::{Loaded, export};
use crate::compiler::Level;

#[derive(Clone, Copy, ValueEnum)]
pub enum Backend {
    Stillpoint,
    Cranelift,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Span {
    /// From finished IR to bytes, with no verifier.
    Compile,
    /// An embedder's whole cost: building the IR, compiling it, making the code callable, and freeing it.
    Whole,
    /// The same with the verifier that the compiler has by default.
    Verified,
}

pub struct Pipeline {
    span: Span,
    compiler: AnyCompiler,
}

enum AnyCompiler {
    Stillpoint(Box<Compiler<'static>>),
    Cranelift(Box<Cranelift>),
}

/// The steps of a span, which are to be taken once.
pub type Steps<'a> = Box<dyn FnMut() -> Result<()> + 'a>;

impl Pipeline {
    pub fn new(backend: Backend, level: Level, span: Span) -> Result<Pipeline> {
        let is_verified = span == Span::Verified;
        let verify = if is_verified { Verify::default() } else { Verify::Never };
        let compiler = match backend {
            Backend::Stillpoint => AnyCompiler::Stillpoint(level.compiler(verify, &System).into()),
            Backend::Cranelift => {
                AnyCompiler::Cranelift(Cranelift::new(level, is_verified)?.into())
            }
        };
        Ok(Pipeline { span, compiler })
    }

    /// Takes the steps that come before the span, and gives those in it.
    pub fn prepare<'a>(&'a mut self, program: &'a Program) -> Result<Steps<'a>> {
        Ok(match (&mut self.compiler, self.span) {
            (AnyCompiler::Stillpoint(compiler), Span::Compile) => {
                let (mut module, _) = export(program, &System)?;
                Box::new(move || Ok(compiler.compile(&mut module).map(drop)?))
            }
            (AnyCompiler::Stillpoint(compiler), _) => Box::new(move || {
                let (mut module, function) = export(program, &System)?;
                Loaded::new(&compiler.compile(&mut module)?, function).map(drop)
            }),
            (AnyCompiler::Cranelift(cranelift), Span::Compile) => {
                cranelift.build(program);
                Box::new(move || cranelift.compile().map(drop))
            }
            (AnyCompiler::Cranelift(cranelift), _) => {
                Box::new(move || cranelift.install(program).map(drop))
            }
        })
    }
}
