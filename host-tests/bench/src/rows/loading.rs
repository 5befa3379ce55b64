//! What it takes to go from the bytes of an eBPF object to code that can be called.

use std::slice;

use anyhow::Result;

use crate::engine::Engine;
use crate::job::{self, Job};
use crate::measure::{Contestant, race, timed};
use crate::report::Report;
use crate::table::{Table, number};
use crate::workload::{Workload, workloads};
use crate::{Settings, goals, third_party};

const TIERS: [Engine; 2] = [Engine::Default, Engine::Fast];

struct Lines {
    table: Table,
    rounds: usize,
}

impl Lines {
    /// Adds what `programs` take together, for each instruction of eBPF. It gives each engine's count.
    fn add(&mut self, label: &str, programs: &[Workload], engines: &[Engine]) -> Result<Vec<f64>> {
        if programs.is_empty() {
            return Ok(Vec::new());
        }
        let size = programs.iter().map(Workload::instructions).sum::<Result<usize>>()? as f64;
        let contestant = |&engine: &Engine| -> Contestant<'_> {
            Box::new(move || {
                let load_all = || programs.iter().try_for_each(|it| engine.load(&it.object));
                let (outcome, time) = timed(load_all);
                outcome.map(|()| time / size)
            })
        };
        let times = race(self.rounds, &mut Vec::from_iter(engines.iter().map(contestant)))?;
        let job = |&engine: &Engine| {
            let objects = programs.iter().map(Workload::object_file);
            Ok(objects.fold(Job::task("Load")?.with_choice(engine), Job::with))
        };
        let counts = job::instructions(&engines.iter().map(job).collect::<Result<Vec<_>>>()?)?;
        let counts = Vec::from_iter(counts.iter().map(|count| count / size));
        let costs =
            counts.iter().zip(times).flat_map(|(&count, ns)| [number(count), ns.to_string()]);
        self.table.add_cells(label, [number(size)].into_iter().chain(costs));
        Ok(counts)
    }
}

pub fn ebpf(settings: &Settings, report: &mut Report) -> Result<()> {
    let heading = [
        "programs",
        "eBPF instructions",
        "opt, instructions",
        "ns",
        "fast, instructions",
        "ns",
        "rbpf's JIT, instructions",
        "ns",
    ];
    let table = Table::new("For each instruction of eBPF", &heading);
    let mut lines = Lines { table, rounds: settings.rounds.into() };

    let mut programs = workloads("", &settings.only)?;
    let counts = lines.add("all the workloads", &programs, &TIERS)?;
    for (goal, count) in [&goals::OPT_LOAD, &goals::FAST_LOAD].into_iter().zip(counts) {
        report.goal(goal, count);
    }
    programs.retain(Workload::suits_rbpf);
    lines.add("those that rbpf can load", &programs, &[&TIERS[..], &[Engine::RbpfJit]].concat())?;
    for program in &third_party::by_size(&settings.only)?.0 {
        lines.add(&program.name, slice::from_ref(program), &TIERS)?;
    }
    report.add(lines.table);
    Ok(())
}
