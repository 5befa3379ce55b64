//! Stillpoint measured beside its peers. `docs/reference/performance.md` describes the method.
//!
//! Each of the [`rows`] measures one thing and fills a [`Report`], which is printed, and which
//! [`pages`] can write into the manual. Times come from races, in [`measure`], and carry their noise,
//! in [`estimate`]. What is counted, or needs a fresh process, is a [`job`].

mod chart;
mod compiler;
mod engine;
mod estimate;
mod goals;
mod job;
mod measure;
mod native;
mod pages;
mod report;
mod rows;
mod shapes;
mod ssa;
mod table;
mod task;
mod third_party;
mod tools;
mod workload;

use std::{fs, thread};

use anyhow::{Result, ensure};
use clap::Parser;
use clap::builder::{PossibleValue, PossibleValuesParser};

use estimate::LEAST_ROUNDS;
use report::Report;
use rows::{ROWS, Row};
use table::Table;
use task::Task;

/// Measures Stillpoint beside Cranelift, LLVM, rbpf, clang, Boehm GC, Linux and Lua, and checks every result.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
pub struct Settings {
    /// What to measure [default: everything]
    #[arg(value_parser = row_names())]
    rows: Vec<String>,
    /// Start at this row, to resume a run
    #[arg(long, value_name = "ROW", value_parser = row_names(), hide_possible_values = true)]
    from: Option<String>,
    /// Only the programs and shapes whose names contain this
    #[arg(long, default_value = "", hide_default_value = true)]
    only: String,
    /// How often each contestant runs
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Write each row's results into docs/reference/performance.md and README.md
    #[arg(long, conflicts_with = "only")]
    write_docs: bool,
    #[command(subcommand)]
    task: Option<Task>,
}

fn row_names() -> PossibleValuesParser {
    PossibleValuesParser::new(ROWS.iter().map(|row| PossibleValue::new(row.name).help(row.about)))
}

/// Deep recursion in the workloads, and the painted stack, need more than a thread's default.
const STACK_BYTES: usize = 64 << 20;

fn main() -> Result<()> {
    let settings = Settings::parse();
    let work = move || settings.task.as_ref().map_or_else(|| run(&settings), Task::perform);
    let worker = thread::Builder::new().stack_size(STACK_BYTES).spawn(work)?;
    worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn run(settings: &Settings) -> Result<()> {
    let is_before = |row: &&Row| settings.from.as_ref().is_some_and(|first| first != row.name);
    let is_wanted =
        |row: &&Row| settings.rows.is_empty() || settings.rows.iter().any(|name| name == row.name);
    let rows: Vec<_> = ROWS.iter().skip_while(is_before).filter(is_wanted).collect();
    if settings.write_docs {
        let is_enough = usize::from(settings.rounds) >= LEAST_ROUNDS;
        ensure!(is_enough, "the manual needs the noise, which takes {LEAST_ROUNDS} rounds to find");
        pages::check(&rows)?;
    }

    let (mut goals, mut failed) = (Table::new("Goals", &goals::HEADING), Vec::new());
    let mut is_empty = true;
    for row in rows {
        eprintln!("{}: {}", row.name, row.about);
        match measure(row, settings) {
            Ok(report) => {
                is_empty &= report.is_empty();
                goals.lines.extend(report.goals);
            }
            // The other rows are still worth having.
            Err(error) => {
                eprintln!("{} has failed: {error:#}", row.name);
                failed.push(row.name);
            }
        }
    }
    if !goals.lines.is_empty() {
        print!("{goals}");
    }
    ensure!(failed.is_empty(), "these rows have failed: {}", failed.join(" "));
    ensure!(!is_empty, "no program or shape has `{}` in its name", settings.only);
    Ok(())
}

fn measure(row: &Row, settings: &Settings) -> Result<Report> {
    let mut report = Report::default();
    (row.measure)(settings, &mut report)?;
    print!("{report}");
    if settings.write_docs {
        pages::write(row, &report, settings.rounds)?;
    } else if let Some(chart) = report.chart()? {
        let name = format!("target/{}.svg", row.name);
        fs::create_dir_all(tools::in_repository("target"))?;
        fs::write(tools::in_repository(&name), chart)?;
        eprintln!("The chart is in {name}");
    }
    Ok(report)
}
