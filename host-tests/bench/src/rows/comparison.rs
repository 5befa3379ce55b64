//! Races and counts several ways of running the same programs.

use anyhow::Result;

use crate::chart::Bars;
use crate::engine::Engine;
use crate::estimate::{Estimate, geometric_mean};
use crate::job::{self, Job};
use crate::measure::race;
use crate::native;
use crate::table::{Table, number};
use crate::workload::Workload;

#[derive(Clone, Copy, PartialEq)]
pub enum Runner {
    Native,
    Vectorised,
    Ebpf(Engine),
}

pub struct Lineup<'a> {
    /// Each with its name. The others are compared with the first.
    pub runners: &'a [(&'static str, Runner)],
    /// How many of the first have their instructions counted, and a column for each program.
    pub counted: usize,
}

/// What each runner took for one program, or the geometric means of that.
pub struct Outcome {
    pub name: String,
    ns: Vec<Estimate>,
    instructions: Vec<f64>,
}

impl Outcome {
    pub fn mean<'a>(name: &str, all: impl IntoIterator<Item = &'a Outcome>) -> Option<Outcome> {
        let all = Vec::from_iter(all);
        let first = all.first()?;
        let time = |at: usize| Estimate::geometric_mean(all.iter().map(|it| it.ns[at].clone()));
        let count = |at: usize| geometric_mean(all.iter().map(|it| it.instructions[at]));
        Some(Outcome {
            name: format!("**{name}**"),
            ns: (0..first.ns.len()).map(time).collect(),
            instructions: (0..first.instructions.len()).map(count).collect(),
        })
    }

    /// The time of the runner at `index` over that of the first.
    fn ratio(&self, index: usize) -> Estimate {
        &self.ns[index] / &self.ns[0]
    }
}

impl Lineup<'_> {
    pub fn measure(&self, workloads: &[Workload], rounds: u16) -> Result<Vec<Outcome>> {
        workloads.iter().map(|workload| self.measure_one(workload, rounds.into())).collect()
    }

    fn measure_one(&self, workload: &Workload, rounds: usize) -> Result<Outcome> {
        let job = |&(_, runner): &(&str, Runner)| match runner {
            Runner::Native => native::baseline(workload, rounds),
            Runner::Vectorised => native::vectorised(workload),
            Runner::Ebpf(engine) => workload.running(engine),
        };
        let jobs: Vec<Job<'_>> = self.runners.iter().map(job).collect::<Result<_>>()?;
        let contestants = jobs.iter().map(|job| job.contestant(workload.calls()));
        let ns = race(rounds, &mut Vec::from_iter(contestants))?;
        let instructions = job::instructions(&jobs[..self.counted])?;
        Ok(Outcome { name: workload.name.clone(), ns, instructions })
    }

    /// The time of `engine` over that of the first runner.
    pub fn ratio(&self, outcome: &Outcome, engine: Engine) -> Estimate {
        let index = self.runners.iter().position(|it| it.1 == Runner::Ebpf(engine));
        outcome.ratio(index.expect("the engine is in the lineup"))
    }

    /// The counted runners: the first one's time and instructions, and those of the others over them.
    pub fn table<'o>(&self, caption: &str, lines: impl IntoIterator<Item = &'o Outcome>) -> Table {
        let (first, others) = (self.runners[0].0, &self.runners[1..self.counted]);
        let mut heading =
            vec!["program".into(), format!("{first}, ms"), "million instructions".into()];
        heading.extend(
            others.iter().flat_map(|it| [format!("{}, time", it.0), "instructions".into()]),
        );
        let mut table = Table::new(caption, &heading);
        for outcome in lines {
            let base = [(&outcome.ns[0] / 1e6).to_string(), number(outcome.instructions[0] / 1e6)];
            let ratios = (1..self.counted).flat_map(|index| {
                let instructions = outcome.instructions[index] / outcome.instructions[0];
                [outcome.ratio(index).as_ratio(), format!("{instructions:.3}")]
            });
            table.add_cells(&outcome.name, base.into_iter().chain(ratios));
        }
        table
    }

    /// The runners that are only timed, over the first.
    pub fn others(&self, caption: &str, mean: &Outcome) -> Table {
        let mut table =
            Table::new(caption, &["way", &format!("mean time over {}", self.runners[0].0)]);
        for (index, (name, _)) in self.runners.iter().enumerate().skip(self.counted.max(1)) {
            table.add_cells(name, [mean.ratio(index).as_ratio()]);
        }
        table
    }

    pub fn bars(&self, title: &'static str, mean: &Outcome) -> Bars {
        let bar = |(index, &(name, runner)): (usize, &(&str, Runner))| {
            let is_ours = matches!(runner, Runner::Ebpf(_));
            (if is_ours { format!("Stillpoint, {name}") } else { name.into() }, mean.ratio(index))
        };
        Bars { title, bars: self.runners.iter().enumerate().map(bar).collect() }
    }
}
