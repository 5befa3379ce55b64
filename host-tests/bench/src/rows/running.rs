//! How fast the workloads run.

use anyhow::Result;
use stillpoint_bpf::{CompileOptions, Tier};
use stillpoint_codegen::x64::Target;

use crate::Settings;
use crate::chart::Panel;
use crate::measure::{Contestant, geometric_mean, race};
use crate::report::{Goal, Report, Table};
use crate::workload::{Workload, workloads};

#[derive(Clone, Copy)]
enum Engine {
    Native,
    RbpfJit,
    Stillpoint(CompileOptions<'static>),
}

use Engine::{Native, RbpfJit, Stillpoint};

fn checked() -> CompileOptions<'static> {
    CompileOptions::new().target(Target::native())
}

fn unchecked() -> CompileOptions<'static> {
    // SAFETY: the workloads never fault, as the checked runs show.
    unsafe { checked().unchecked() }
}

/// For each workload and engine after the first, the time over that of the first engine.
struct Ratios {
    table: Table,
    /// The geometric mean of each engine, the first included.
    means: Vec<f64>,
}

fn compare(
    title: &str,
    workloads: &[Workload],
    engines: &[(&str, Engine)],
    rounds: u16,
) -> Result<Ratios> {
    let first = format!("{}, ms", engines[0].0);
    let others = engines[1..].iter().map(|engine| engine.0);
    let mut table =
        Table::new(title, &["workload", &first].into_iter().chain(others).collect::<Vec<_>>());
    let mut all = Vec::new();
    for workload in workloads {
        let enter = |&(_, engine): &(&str, Engine)| match engine {
            Native => workload.native(),
            RbpfJit => workload.rbpf_jit(),
            Stillpoint(options) => Ok(workload.stillpoint(options)),
        };
        let mut contestants: Vec<Contestant<'_>> =
            engines.iter().map(enter).collect::<Result<_>>()?;
        let times = race(rounds.into(), &mut contestants)?;
        table.add(&workload.name, cells(&times));
        all.push(times);
    }
    let mean = |engine: usize| geometric_mean(all.iter().map(|times| times[engine]));
    let times: Vec<_> = (0..engines.len()).map(mean).collect();
    table.add("geometric mean", cells(&times));
    Ok(Ratios { table, means: times.iter().map(|time| time / times[0]).collect() })
}

/// The first time in milliseconds, and the others over it.
fn cells(times: &[f64]) -> impl Iterator<Item = f64> {
    [times[0] / 1e6].into_iter().chain(times[1..].iter().map(|time| time / times[0]))
}

pub fn plain(settings: &Settings, report: &mut Report) -> Result<()> {
    let workloads = workloads("plain", &settings.only)?;
    if workloads.is_empty() {
        return Ok(());
    }
    let engines = [
        ("native", Native),
        ("opt, default", Stillpoint(checked())),
        ("opt, trusted", Stillpoint(checked().trusted())),
        ("opt, unchecked", Stillpoint(unchecked())),
        ("fast, unchecked", Stillpoint(unchecked().tier(Tier::Fast))),
        ("rbpf JIT, unchecked", RbpfJit),
    ];
    let Ratios { table, means } =
        compare("Plain workloads, time over native", &workloads, &engines, settings.rounds)?;
    report.goal("plain workloads, by default, over native", means[1], Goal(1.35, 1.1));
    report.goal("plain workloads, trusted, over native", means[2], Goal(1.3, 1.05));
    report.goal("plain workloads, unchecked, over native", means[3], Goal(1.1, 1.0));
    report.goal(
        "plain workloads on fast, unchecked, over rbpf's JIT",
        means[4] / means[5],
        Goal(1.25, 1.0),
    );
    report.tables.push(table);
    let labels = [
        "clang -O2",
        "Stillpoint opt, default",
        "Stillpoint opt, trusted",
        "Stillpoint opt, unchecked",
        "Stillpoint fast, unchecked",
        "rbpf JIT, unchecked",
    ];
    report.panels.push(Panel {
        title: "Plain workloads, time over native",
        bars: labels.into_iter().zip(means).collect(),
    });
    Ok(())
}

pub fn managed(settings: &Settings, report: &mut Report) -> Result<()> {
    let workloads = workloads("managed", &settings.only)?;
    if workloads.is_empty() {
        return Ok(());
    }
    let title = "Managed workloads, time over native on Boehm GC";
    let engines = [
        ("Boehm", Native),
        ("opt, default", Stillpoint(checked())),
        ("opt, trusted", Stillpoint(checked().trusted())),
        ("fast, default", Stillpoint(checked().tier(Tier::Fast))),
    ];
    let Ratios { table, means } = compare(title, &workloads, &engines, settings.rounds)?;
    report.goal("managed workloads, trusted, over native on Boehm", means[2], Goal(0.9, 0.5));
    report.tables.push(table);
    let labels = ["clang -O2 on Boehm GC", "Stillpoint opt, default", "Stillpoint opt, trusted"];
    report.panels.push(Panel { title, bars: labels.into_iter().zip(means).collect() });
    Ok(())
}

pub fn extra(settings: &Settings, report: &mut Report) -> Result<()> {
    let workloads = workloads("extra", &settings.only)?;
    if !workloads.is_empty() {
        let title = "Further workloads, time over native on Boehm GC";
        let engines = [("native", Native), ("opt, default", Stillpoint(checked()))];
        report.tables.push(compare(title, &workloads, &engines, settings.rounds)?.table);
    }
    Ok(())
}

pub fn options(settings: &Settings, report: &mut Report) -> Result<()> {
    let variants = [
        ("default", checked()),
        ("hardened", checked().target(Target::native().hardened(fastrand::u64(..)))),
        ("no tail merging", checked().without_tail_merging()),
        ("scheduling", checked().with_scheduling()),
        ("no polls", checked().without_polls()),
    ];
    let heading: Vec<_> =
        ["workloads"].into_iter().chain(variants.map(|variant| variant.0)).collect();
    let mut sizes = Table::new("Code bytes with each option", &heading);
    // A program that allocates is never run without its polls.
    for (kind, variants) in [("plain", &variants[..]), ("managed", &variants[..4])] {
        let workloads = workloads(kind, &settings.only)?;
        if workloads.is_empty() {
            continue;
        }
        let engines: Vec<_> =
            variants.iter().map(|&(name, options)| (name, Stillpoint(options))).collect();
        let title = format!("Options on the {kind} workloads, time over the default");
        let Ratios { table, means } = compare(&title, &workloads, &engines, settings.rounds)?;
        report.tables.push(table);
        if let Some(unpolled) = means.get(4) {
            report.goal(
                "cost of polls, plain workloads, %",
                100.0 * (1.0 / unpolled - 1.0),
                Goal(3.0, 1.0),
            );
        }
        let bytes = |workload: &Workload, options| {
            Ok(workload.compile(&options)?.machine_code().map_or(0, <[u8]>::len) as f64)
        };
        let total = |&(_, options): &(&str, CompileOptions<'static>)| {
            workloads.iter().map(|workload| bytes(workload, options)).sum::<Result<f64>>()
        };
        sizes.add(kind, variants.iter().map(total).collect::<Result<Vec<_>>>()?);
    }
    report.tables.push(sizes);
    Ok(())
}
