//! How long the collector stops a program.
//!
//! The collector counts work and not time, so each round makes the same pauses. A pause's time is its
//! median over the rounds, which keeps a disturbance of the machine from being taken for the longest.

use std::cell::RefCell;

use anyhow::{Result, ensure};
use stillpoint_bpf::{CompileOptions, Target};

use crate::Settings;
use crate::chart::Timeline;
use crate::estimate::{Estimate, Rounds, median};
use crate::goals;
use crate::measure::cpu_ns;
use crate::report::Report;
use crate::table::{Table, number};
use crate::tools::in_repository;
use crate::workload::{Workload, workloads};

thread_local! {
    /// When each pause of this run began and ended.
    static READINGS: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) };
}

fn recording_clock() -> u64 {
    let now = cpu_ns();
    READINGS.with_borrow_mut(|readings| readings.push(now));
    now
}

/// What the collector did in a run. Times are in microseconds.
struct Trace {
    /// When each pause began, counted from the first, and how long it took.
    pauses: Vec<(f64, f64)>,
    longest: Estimate,
    /// A full collection after the run.
    full: Estimate,
    /// The bytes that the heap held after the run, and those that this collection found live.
    held: f64,
    live: f64,
}

impl Trace {
    fn of(workload: &Workload, input: u8, rounds: u16) -> Result<Trace> {
        let program = workload.compile(&CompileOptions::new().target(Target::native()))?;
        let (mut runs, mut fulls, mut sizes) = (Vec::new(), Vec::new(), [0; 2]);
        for _ in 0..rounds {
            READINGS.set(Vec::with_capacity(1 << 20));
            let (mut instance, _) = workload.run_with(&program, input, recording_clock)?;
            runs.push(READINGS.take());
            let held = instance.stats().reserved_bytes;
            instance.collect();
            fulls.push(instance.stats().last_full_pause_ns as f64 / 1e3);
            sizes = [held, instance.stats().used_bytes];
        }
        let readings = runs[0].len();
        ensure!(runs.iter().all(|run| run.len() == readings), "{}: rounds differ", workload.name);
        let between = |first: usize, last: usize| {
            median(runs.iter().map(|run| (run[last] - run[first]) as f64 / 1e3).collect())
        };
        let pauses = (0..readings).step_by(2).map(|at| (between(0, at), between(at, at + 1)));
        let [held, live] = sizes.map(|bytes| bytes as f64);
        let rounds = Rounds::new(rounds.into());
        let longest = rounds.estimate(|rounds| {
            let time = |at: usize| {
                let time_in = |&round: &usize| (runs[round][at + 1] - runs[round][at]) as f64 / 1e3;
                median(rounds.iter().map(time_in).collect())
            };
            (0..readings).step_by(2).map(time).fold(0.0, f64::max)
        });
        Ok(Trace { pauses: pauses.collect(), longest, full: rounds.median(&fulls), held, live })
    }

    /// The time that this `share` of the pauses stays within.
    fn quantile(&self, share: f64) -> f64 {
        let mut times: Vec<_> = self.pauses.iter().map(|pause| pause.1).collect();
        times.sort_by(f64::total_cmp);
        let rank = (share * times.len() as f64).ceil() as usize;
        times.get(rank.saturating_sub(1)).copied().unwrap_or(0.0)
    }

    fn cells(&self) -> [String; 7] {
        [
            self.pauses.len().to_string(),
            number(self.quantile(0.5)),
            number(self.quantile(0.99)),
            self.longest.to_string(),
            self.full.to_string(),
            number(self.live / 1e6),
            number(self.held / 1e6),
        ]
    }
}

pub fn pauses(settings: &Settings, report: &mut Report) -> Result<()> {
    let heading = [
        "program",
        "pauses",
        "median",
        "99th percentile",
        "longest",
        "full, at the end",
        "MB live then",
        "MB held",
    ];
    let mut table = Table::new("Pauses, in microseconds", &heading);
    let mut longest = Vec::new();
    let mut add = |title: String, trace: &Trace| {
        table.add_cells(&title, trace.cells());
        longest.push(trace.longest.clone());
        report.timelines.push(Timeline { title, pauses: trace.pauses.clone() });
    };
    for workload in workloads("managed", &settings.only)? {
        add(workload.name.clone(), &Trace::of(&workload, 0, settings.rounds)?);
    }

    let (mut growth, mut share) = (Vec::new(), Vec::new());
    for name in ["tree", "list", "graph"].into_iter().filter(|name| name.contains(&settings.only)) {
        let source = in_repository(format!("host-tests/bench/programs/{name}.c"));
        let workload = Workload::new(name, source, 0, true)?;
        let small = Trace::of(&workload, 10, settings.rounds)?;
        let large = Trace::of(&workload, 100, settings.rounds)?;
        add(format!("{name} of 10 MB"), &small);
        add(format!("{name} of 100 MB"), &large);
        growth.push(&large.longest / &small.longest);
        share.push(&large.longest / &(&large.full / 100.0));
    }
    if !growth.is_empty() {
        report.goal(&goals::PAUSE_GROWTH, Estimate::largest(growth));
        report.goal(&goals::PAUSE_SHARE, Estimate::largest(share));
        report.headline(&goals::LONGEST_PAUSE, format!("{} µs", Estimate::largest(longest)));
    }
    report.add(table);
    Ok(())
}
