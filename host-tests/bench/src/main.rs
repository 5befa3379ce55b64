//! Stillpoint measured beside its peers. `docs/reference/performance.md` describes the method.

mod chart;
mod compiler;
mod measure;
mod report;
mod rows;
mod shapes;
mod ssa;
mod tools;
mod workload;

use std::thread;

use anyhow::{Result, ensure};
use clap::Parser;
use clap::builder::{PossibleValue, PossibleValuesParser};

use report::Report;
use rows::ROWS;

/// Measures Stillpoint beside Cranelift, LLVM, rbpf, clang and Boehm GC, and checks every result.
#[derive(Parser)]
pub struct Settings {
    /// What to measure [default: everything]
    #[arg(value_parser = PossibleValuesParser::new(ROWS.iter().map(|row| PossibleValue::new(row.name).help(row.about))))]
    rows: Vec<String>,
    /// Only the workloads and shapes whose names contain this
    #[arg(long, default_value = "", hide_default_value = true)]
    only: String,
    /// How often each contestant runs
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Rewrite the results in docs/reference/performance.md, and its charts
    #[arg(long, conflicts_with_all = ["rows", "only"])]
    write_docs: bool,
}

/// Deep recursion in the workloads, and the painted stack, need more than a thread's default.
const STACK_BYTES: usize = 64 << 20;

fn main() -> Result<()> {
    let settings = Settings::parse();
    let worker = thread::Builder::new().stack_size(STACK_BYTES).spawn(move || run(&settings))?;
    worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn run(settings: &Settings) -> Result<()> {
    let mut report = Report::default();
    let is_wanted =
        |name: &str| settings.rows.is_empty() || settings.rows.iter().any(|row| row == name);
    for row in ROWS.iter().filter(|row| is_wanted(row.name)) {
        eprintln!("{}: {}", row.name, row.about);
        // What was measured before a failure is still worth reading.
        (row.measure)(settings, &mut report).inspect_err(|_| print!("{report}"))?;
    }
    ensure!(!report.is_empty(), "no workload or shape has `{}` in its name", settings.only);
    print!("{report}");
    if settings.write_docs {
        report.write_docs(settings.rounds)?;
    }
    report.write_timelines(if settings.write_docs {
        "docs/reference/pauses.svg"
    } else {
        "target/pauses.svg"
    })
}
