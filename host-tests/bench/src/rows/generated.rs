//! The code that each compiler makes of generated SSA. All must compute the same.

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::estimate::Estimate;
use crate::job::{self, Job};
use crate::measure::{Contestant, race, timed};
use crate::report::Report;
use crate::ssa::runnable::{self, Maker, Runnable};
use crate::ssa::{self, Program};
use crate::table::{Table, number};
use crate::{Settings, goals};

/// What each compiler made of `program`, with its time over that of LLVM's code.
fn contest(program: &Program, rounds: u16) -> Result<Vec<(Runnable, Estimate)>> {
    let makers = Maker::value_variants();
    let codes = makers.iter().map(|&maker| Runnable::new(maker, program));
    let codes = codes.collect::<Result<Vec<_>>>()?;
    let expected = codes[Maker::Llvm as usize].exercise(1);
    let contestants = codes.iter().zip(makers).map(|(code, maker)| -> Contestant<'_> {
        Box::new(move || {
            let (digest, time) = timed(|| code.exercise(1));
            ensure!(digest == expected, "{} and LLVM disagree on a program", maker.name());
            Ok(time)
        })
    });
    let times = race(rounds.into(), &mut Vec::from_iter(contestants))?;
    let ratios = times.iter().map(|time| time / &times[Maker::Llvm as usize]);
    Ok(codes.into_iter().zip(ratios).collect())
}

pub fn code(settings: &Settings, report: &mut Report) -> Result<()> {
    let programs = runnable::programs();
    let contests = programs.iter().map(|program| contest(program, settings.rounds));
    let contests = contests.collect::<Result<Vec<_>>>()?;
    let jobs = Maker::value_variants().iter().map(|&it| Ok(Job::task("Exercise")?.with_choice(it)));
    let counts = job::instructions(&jobs.collect::<Result<Vec<_>>>()?)?;
    let safepoints: usize = programs.iter().map(|program| program.safepoints).sum();

    let heading = [
        "compiler",
        "time over LLVM",
        "instructions over LLVM",
        "code bytes for each instruction",
        "stack-map bytes for each safepoint",
    ];
    let mut table = Table::new("", &heading);
    for (index, &maker) in Maker::value_variants().iter().enumerate() {
        let outcomes = || contests.iter().map(|contest| &contest[index]);
        let code: usize = outcomes().map(|(code, _)| code.code_bytes).sum();
        let maps: Option<usize> = outcomes().map(|(code, _)| code.stack_map_bytes).sum();
        let maps = maps.map_or(String::new(), |bytes| number(bytes as f64 / safepoints as f64));
        if matches!(maker, Maker::Opt) {
            report.headline(&goals::STACK_MAPS, format!("{maps} bytes for each safepoint"));
        }
        let cells = [
            Estimate::geometric_mean(outcomes().map(|(_, time)| time.clone())).as_ratio(),
            number(counts[index] / counts[Maker::Llvm as usize]),
            number(code as f64 / ssa::instructions(&programs)),
            maps,
        ];
        table.add_cells(maker.name(), cells);
    }
    report.add(table);
    Ok(())
}
