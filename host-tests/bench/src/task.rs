//! What this program does when it is started as a [job](crate::job).

use std::fs::{self, File};
use std::io::Read;
use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;
use stillpoint_alloc::System;
use stillpoint_codegen::Verify;

use crate::compiler::Level;
use crate::engine::{Engine, MEMORY_BYTES};
use crate::measure::timed;
use crate::shapes::SHAPES;
use crate::ssa;
use crate::ssa::pipeline::{Backend, Pipeline, Span};
use crate::ssa::runnable::{self, Maker, Runnable};

// The last argument of each is the job's number of times. Their capitals tell them from the rows.
#[derive(Subcommand)]
#[command(rename_all = "verbatim")]
pub enum Task {
    /// Runs an eBPF object on the start of the file `input`, with `heap` bytes for the collector.
    #[command(hide = true)]
    Run { engine: Engine, object: PathBuf, heap: usize, input: PathBuf, times: usize },
    /// Takes eBPF objects from their bytes to code.
    #[command(hide = true)]
    Load {
        engine: Engine,
        #[arg(required = true)]
        objects: Vec<PathBuf>,
        times: usize,
    },
    /// Compiles the sample of generated programs of this `size`, at most once.
    #[command(hide = true)]
    Compile { backend: Backend, level: Level, span: Span, size: usize, times: usize },
    /// Runs the code that is made of generated programs.
    #[command(hide = true)]
    Exercise { maker: Maker, times: usize },
    /// Compiles one of the extreme shapes, at most once.
    #[command(hide = true)]
    Shape { level: Level, index: usize, size: usize, times: usize },
}

impl Task {
    pub fn perform(&self) -> Result<()> {
        let (mut result, mut time) = (0, 0.0);
        match *self {
            Task::Run { engine, ref object, heap, ref input, times } => {
                let mut memory = Vec::new();
                File::open(input)?.take(MEMORY_BYTES as u64).read_to_end(&mut memory)?;
                (result, time) = engine.run(&fs::read(object)?, heap, &memory, times)?;
            }
            Task::Load { engine, ref objects, times } => {
                for object in objects {
                    let object = fs::read(object)?;
                    time += repeat(times, || engine.load(&object))?;
                }
            }
            Task::Compile { backend, level, span, size, times } => {
                let mut pipeline = Pipeline::new(backend, level, span)?;
                for program in ssa::sample(size) {
                    time += repeat(times, pipeline.prepare(&program)?)?;
                }
            }
            Task::Exercise { maker, times } => {
                for program in runnable::programs() {
                    let code = Runnable::new(maker, &program)?;
                    time += timed(|| code.exercise(times)).1;
                }
            }
            Task::Shape { level, index, size, times } => {
                let compiler = level.compiler(Verify::Never, &System);
                let mut module = SHAPES[index].build(size, &System)?.0;
                time = repeat(times, || Ok(compiler.compile(&mut module).map(drop)?))?;
            }
        }
        println!("{result:#x}");
        eprintln!("run_ns={time}");
        Ok(())
    }
}

fn repeat(times: usize, mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let (outcome, time) = timed(|| (0..times).try_for_each(|_| work()));
    outcome.map(|()| time)
}
