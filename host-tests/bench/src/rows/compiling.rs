//! How fast the compilers are.

use anyhow::Result;
use stillpoint_alloc::{MappedCode, System};
use stillpoint_bpf::CompileOptions;
use stillpoint_codegen::ir::Module;

use crate::Settings;
use crate::chart::Panel;
use crate::compiler::{self, TIERS, Tier};
use crate::measure::{Contestant, geometric_mean, race, timed};
use crate::report::{Goal, Report, Table};
use crate::shapes::SHAPES;
use crate::ssa::cranelift::{Cranelift, Mode};
use crate::ssa::{self, Program};
use crate::workload::workloads;

/// The usual size of a generated program, and how many are taken of it.
pub const SMALL: usize = 1_000;
const PROGRAMS: u64 = 20;
const LARGE: usize = 100_000;

/// A compile is short, so it is raced more often than a workload.
const EXTRA_ROUNDS: usize = 3;

fn small_programs() -> Vec<Program> {
    (0..PROGRAMS).map(|seed| ssa::generate(SMALL, seed)).collect()
}

/// Compiles each of `modules` with one compiler, and gives the time for one of `instructions`.
fn compiling(
    modules: Vec<Module<'static>>,
    instructions: usize,
    tier: Tier,
) -> Contestant<'static> {
    let compiler = compiler::new(tier, &System);
    Box::new(move || {
        let mut total = 0.0;
        for module in &modules {
            let mut copy = module.try_clone()?;
            let (result, time) = timed(|| compiler.compile(&mut copy).map(drop));
            result?;
            total += time;
        }
        Ok(total / instructions as f64)
    })
}

fn instructions(programs: &[Program]) -> usize {
    programs.iter().map(|program| program.instructions).sum()
}

fn on_stillpoint(programs: &[Program], tier: Tier) -> Result<Contestant<'static>> {
    let modules = programs.iter().map(|program| Ok(ssa::stillpoint::export(program, &System)?.0));
    Ok(compiling(modules.collect::<Result<_>>()?, instructions(programs), tier))
}

fn on_cranelift(programs: &[Program], mode: Mode) -> Result<Contestant<'static>> {
    let (mut cranelift, instructions) = (Cranelift::new(mode)?, instructions(programs));
    let functions: Vec<_> = programs.iter().map(|program| cranelift.export(program)).collect();
    Ok(Box::new(move || {
        let mut total = 0.0;
        for function in &functions {
            cranelift.load(function.clone());
            let (result, time) = timed(|| cranelift.compile().map(drop));
            result?;
            total += time;
        }
        Ok(total / instructions as f64)
    }))
}

pub fn generated(settings: &Settings, report: &mut Report) -> Result<()> {
    let programs = small_programs();
    let mut contestants = [
        on_cranelift(&programs, Mode::Speed)?,
        on_cranelift(&programs, Mode::SinglePass)?,
        on_stillpoint(&programs, Tier::Opt)?,
        on_stillpoint(&programs, Tier::Fast)?,
    ];
    let times = race(EXTRA_ROUNDS * usize::from(settings.rounds), &mut contestants)?;
    report.goal(
        "opt tier compile speed over Cranelift speed",
        times[0] / times[2],
        Goal(5.0, 10.0),
    );
    report.goal(
        "fast tier compile speed over Cranelift single_pass",
        times[1] / times[3],
        Goal(10.0, 25.0),
    );
    let labels = ["Cranelift speed", "Cranelift single_pass", "Stillpoint opt", "Stillpoint fast"];
    let bars: Vec<_> = labels.into_iter().zip(times).collect();
    let mut table = Table::new("Compiling generated SSA", &["compiler", "ns per instruction"]);
    bars.iter().for_each(|&(label, time)| table.add(label, [time]));
    report.tables.push(table);
    report.panels.push(Panel { title: "Compile time, ns per SSA instruction", bars });
    Ok(())
}

pub fn scaling(settings: &Settings, report: &mut Report) -> Result<()> {
    let (small, large) = (small_programs(), [ssa::generate(LARGE, 0)]);
    for (name, tier) in TIERS {
        let mut contestants = [on_stillpoint(&small, tier)?, on_stillpoint(&large, tier)?];
        let times = race(EXTRA_ROUNDS * usize::from(settings.rounds), &mut contestants)?;
        let measure = format!("{name} tier cost per instruction at 100,000 over that at 1,000");
        report.goal(&measure, times[1] / times[0], Goal(1.5, 1.1));
    }
    Ok(())
}

pub fn ebpf(settings: &Settings, report: &mut Report) -> Result<()> {
    let heading = ["workload", "instructions", "rbpf on Cranelift", "rbpf JIT", "opt", "fast"];
    let mut table = Table::new("eBPF to runnable code, ns per instruction", &heading);
    let (mut cold, mut warm) = (Vec::new(), Vec::new());
    let rounds = EXTRA_ROUNDS * usize::from(settings.rounds);
    for workload in workloads("plain", &settings.only)? {
        let (bytecode, program) = (&workload.bytecode()?, &workload.load()?);
        let rbpf = |on_cranelift: bool| -> Contestant<'_> {
            Box::new(move || {
                let mut vm = rbpf::EbpfVmRaw::new(Some(bytecode))?;
                let (result, time) =
                    timed(|| if on_cranelift { vm.cranelift_compile() } else { vm.jit_compile() });
                Ok(result.map(|()| time)?)
            })
        };
        let stillpoint = |tier| -> Contestant<'_> {
            let options = CompileOptions::new().tier(tier);
            Box::new(move || {
                let (result, time) = timed(|| program.compile(&options, &MappedCode));
                Ok(result.map(|_| time)?)
            })
        };
        let mut contestants =
            [rbpf(true), rbpf(false), stillpoint(Tier::Opt), stillpoint(Tier::Fast)];
        let times = race(rounds, &mut contestants)?;
        let count = program.instructions() as f64;
        table.add(&workload.name, [count].into_iter().chain(times.iter().map(|time| time / count)));
        cold.push(times);
        warm.push(race(rounds, &mut contestants.map(warmed_up))?);
    }
    if cold.is_empty() {
        return Ok(());
    }
    let speeds = |all: &[Vec<f64>]| {
        [2, 3].map(|column| geometric_mean(all.iter().map(|times| times[0] / times[column])))
    };
    let goals = [Goal(12.0, 30.0), Goal(40.0, 150.0)];
    for (((name, _), speed), goal) in TIERS.into_iter().zip(speeds(&cold)).zip(goals) {
        let measure = format!("eBPF to runnable code on {name}, speed over rbpf on Cranelift");
        report.goal(&measure, speed, goal);
    }
    let title = "eBPF to runnable code, speed over rbpf on Cranelift";
    let mut caches = Table::new(title, &["each compile follows", "opt", "fast"]);
    caches.add("another compiler's, as in the goals", speeds(&cold));
    caches.add("the same compile", speeds(&warm));
    report.tables.extend([table, caches]);
    Ok(())
}

/// Times the second of two runs, which finds its code in the caches and its branches predicted.
fn warmed_up(mut contestant: Contestant<'_>) -> Contestant<'_> {
    Box::new(move || contestant().and_then(|_| contestant()))
}

pub fn shapes(settings: &Settings, report: &mut Report) -> Result<()> {
    let heading =
        ["shape", "opt ns", "opt growth", "opt heap", "fast ns", "fast growth", "fast heap"];
    let title = "Extreme shapes, per instruction (growth is over the shape at a tenth of the size)";
    let mut table = Table::new(title, &heading);
    let mut wanted = SHAPES.iter().filter(|shape| shape.name.contains(&settings.only)).peekable();
    if wanted.peek().is_none() {
        return Ok(());
    }
    for shape in wanted {
        let mut cells = Vec::new();
        for (_, tier) in TIERS {
            let at = |size| {
                shape
                    .build(size, &System)
                    .map(|(module, count)| compiling(vec![module], count, tier))
            };
            let times = race(settings.rounds.into(), &mut [at(shape.size / 10)?, at(shape.size)?])?;
            let count = shape.build(shape.size, &System)?.1;
            let heap = compiler::peak_heap(tier, |budget| Ok(shape.build(shape.size, budget)?.0))?;
            cells.extend([times[1], times[1] / times[0], heap / count as f64]);
        }
        table.add(shape.name, cells);
    }
    report.tables.push(table);
    Ok(())
}
