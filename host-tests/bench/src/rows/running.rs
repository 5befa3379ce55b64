//! How fast programs in C run.

use anyhow::Result;

use super::comparison::Runner::{Ebpf, Native, Vectorised};
use super::comparison::{Lineup, Outcome, Runner};
use crate::engine::Engine;
use crate::estimate::Estimate;
use crate::report::Report;
use crate::table::Table;
use crate::workload::{Kind, Workload, of_kind};
use crate::{Settings, goals, job, third_party};

const MEAN: &str = "geometric mean";
const OTHER_WAYS: &str = "Other ways to run them";
const DEFAULT: (&str, Runner) = ("default", Ebpf(Engine::Default));
const TRUSTED: (&str, Runner) = ("trusted", Ebpf(Engine::Trusted));
const HARDENED: (&str, Runner) = ("hardened", Ebpf(Engine::Hardened));
const FAST: (&str, Runner) = ("fast tier", Ebpf(Engine::Fast));
const VECTORISED: (&str, Runner) = ("clang -O3 -march=native", Vectorised);

/// The README's words for the default and the trusted code, over `peer`.
fn headline(lineup: &Lineup<'_>, mean: &Outcome, peer: &str) -> String {
    let [default, trusted] =
        [Engine::Default, Engine::Trusted].map(|engine| lineup.ratio(mean, engine).as_ratio());
    format!("{default} of {peer}, and {trusted} with `--trusted`")
}

pub fn plain(settings: &Settings, report: &mut Report) -> Result<()> {
    let runners = [
        ("native", Native),
        DEFAULT,
        TRUSTED,
        HARDENED,
        ("unchecked", Ebpf(Engine::Unchecked)),
        FAST,
        VECTORISED,
    ];
    let lineup = Lineup { runners: &runners, counted: 3 };
    let mut workloads = of_kind(Kind::Plain, &settings.only)?;
    let outcomes = lineup.measure(&workloads, settings.rounds)?;
    let Some(mean) = Outcome::mean(MEAN, &outcomes) else { return Ok(()) };
    report.goal(&goals::PLAIN_DEFAULT, lineup.ratio(&mean, Engine::Default));
    report.goal(&goals::PLAIN_TRUSTED, lineup.ratio(&mean, Engine::Trusted));
    report.headline(&goals::RUNNING_PLAIN, headline(&lineup, &mean, "native `clang -O2`"));
    report.add(lineup.table("Over native", outcomes.iter().chain([&mean])));
    report.add(lineup.others(OTHER_WAYS, &mean));
    report.bars = Some(lineup.bars("Plain workloads, time over native", &mean));

    let unchecked = ("fast tier, unchecked", Ebpf(Engine::FastUnchecked));
    let runners = [("rbpf's JIT", Ebpf(Engine::RbpfJit)), unchecked, DEFAULT];
    let lineup = Lineup { runners: &runners, counted: 0 };
    workloads.retain(Workload::suits_rbpf);
    if let Some(mean) = Outcome::mean(MEAN, &lineup.measure(&workloads, settings.rounds)?) {
        report.add(lineup.others(&format!("The {} that rbpf can load", workloads.len()), &mean));
    }
    Ok(())
}

pub fn managed(settings: &Settings, report: &mut Report) -> Result<()> {
    let runners = [("Boehm GC", Native), DEFAULT, TRUSTED, HARDENED, FAST];
    let lineup = Lineup { runners: &runners, counted: 3 };
    let outcomes = lineup.measure(&of_kind(Kind::Managed, &settings.only)?, settings.rounds)?;
    let Some(mean) = Outcome::mean(MEAN, &outcomes) else { return Ok(()) };
    report.goal(&goals::MANAGED, lineup.ratio(&mean, Engine::Trusted));
    report.headline(&goals::RUNNING_GC, headline(&lineup, &mean, "native on Boehm GC"));
    report.add(lineup.table("Over native on Boehm GC", outcomes.iter().chain([&mean])));
    report.add(lineup.others(OTHER_WAYS, &mean));
    report.bars = Some(lineup.bars("Managed workloads, time over native on Boehm GC", &mean));
    Ok(())
}

pub fn third_party(settings: &Settings, report: &mut Report) -> Result<()> {
    let lineup =
        Lineup { runners: &[("native", Native), DEFAULT, TRUSTED, VECTORISED], counted: 3 };
    let (large, small) = third_party::by_size(&settings.only)?;
    let outcomes = lineup.measure(&large, settings.rounds)?;
    if let Some(mean) = Outcome::mean(MEAN, &outcomes) {
        let worst = |engine| Estimate::largest(outcomes.iter().map(|it| lineup.ratio(it, engine)));
        report.goal(&goals::LARGE_MEAN, lineup.ratio(&mean, Engine::Trusted));
        report.goal(&goals::LARGE_WORST, worst(Engine::Trusted));
        let peer = format!("native (the worst takes {})", worst(Engine::Default));
        report.headline(&goals::RUNNING_LARGE, headline(&lineup, &mean, &peer));

        let unseen = outcomes.iter().filter(|outcome| third_party::is_unseen(&outcome.name));
        let unseen = Outcome::mean("the same, of the unseen", unseen);
        let lines = outcomes.iter().chain([&mean]).chain(&unseen);
        report.add(lineup.table("Programs of 3,000 instructions and more, over native", lines));
        report.add(lineup.others(OTHER_WAYS, &mean));
        report.bars = Some(lineup.bars("Large third-party C, time over native", &mean));
    }
    let lineup = Lineup { runners: &lineup.runners[..lineup.counted], ..lineup };
    report.add(lineup.table("The smaller ones", &lineup.measure(&small, settings.rounds)?));
    Ok(())
}

/// A program that allocates cannot run without its polls, so this takes the plain ones.
pub fn polls(settings: &Settings, report: &mut Report) -> Result<()> {
    let heading = ["program", "million instructions without polls", "% more with them"];
    let mut table = Table::new("Trusted code", &heading);
    let mut costs = Vec::new();
    for workload in of_kind(Kind::Plain, &settings.only)? {
        let jobs =
            [workload.running(Engine::TrustedWithoutPolls)?, workload.running(Engine::Trusted)?];
        let counts = job::instructions(&jobs)?;
        let cost = 100.0 * (counts[1] / counts[0] - 1.0);
        table.add(&workload.name, [counts[0] / 1e6, cost]);
        costs.push(cost);
    }
    if let Some(worst) = costs.into_iter().reduce(f64::max) {
        report.goal(&goals::POLLS, worst);
    }
    report.add(table);
    Ok(())
}

pub fn options(settings: &Settings, report: &mut Report) -> Result<()> {
    let variants = [
        ("default", Engine::Default),
        ("hardened", Engine::Hardened),
        ("no tail merging", Engine::WithoutTailMerging),
        ("scheduling", Engine::WithScheduling),
    ];
    let runners = variants.map(|(name, engine)| (name, Ebpf(engine)));
    let lineup = Lineup { runners: &runners, counted: runners.len() };
    let (programs, _) = third_party::by_size(&settings.only)?;
    let outcomes = lineup.measure(&programs, settings.rounds)?;
    let Some(mean) = Outcome::mean(MEAN, &outcomes) else { return Ok(()) };
    report.add(lineup.table("Over the default", outcomes.iter().chain([&mean])));

    let mut sizes = Table::new("The code of them all", &["options", "bytes"]);
    for (name, engine) in variants {
        let options = engine.options().expect("it is Stillpoint");
        let bytes = |it: &Workload| Ok(it.compile(&options)?.machine_code().map_or(0, <[u8]>::len));
        sizes.add(name, [programs.iter().map(bytes).sum::<Result<usize>>()? as f64]);
    }
    report.add(sizes);
    Ok(())
}
