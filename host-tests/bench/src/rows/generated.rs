//! The code that each compiler makes of generated SSA. All must compute the same.

use anyhow::{Result, ensure};
use stillpoint_alloc::{ExecutableCode, MappedCode, System};
use stillpoint_codegen::OutOfMemory;
use stillpoint_runtime::Thread;

use super::compiling::SMALL;
use crate::Settings;
use crate::compiler::{self, Tier};
use crate::measure::{Contestant, geometric_mean, race, timed};
use crate::report::{Goal, Report, Table};
use crate::ssa::cranelift::{Cranelift, Mode};
use crate::ssa::stillpoint::Loaded;
use crate::ssa::{self, Entry, Object, Program, TRIPS};

const PROGRAMS: u64 = 10;
/// The calls of a program in one timing.
const REPEATS: usize = 500;
const COMPILERS: [&str; 5] =
    ["Stillpoint opt", "Stillpoint fast", "LLVM -O2", "Cranelift speed", "Cranelift single_pass"];

/// What one compiler made of one program.
struct Outcome {
    time: f64,
    code_bytes: usize,
    stack_map_bytes: Option<usize>,
}

fn contest(program: &Program, rounds: usize) -> Result<Vec<Outcome>> {
    let (module, function) = ssa::stillpoint::export(program, &System)?;
    let ours = |tier| anyhow::Ok(compiler::new(tier, &System).compile(&mut module.try_clone()?)?);
    let objects = [ours(Tier::Opt)?, ours(Tier::Fast)?];
    let loaded = [Loaded::new(&objects[0], function)?, Loaded::new(&objects[1], function)?];
    let llvm = ssa::llvm::compile(program)?;
    let on_cranelift = |mode| {
        let mut cranelift = Cranelift::new(mode)?;
        cranelift.load(cranelift.export(program));
        anyhow::Ok(
            ExecutableCode::copy_of(&MappedCode, cranelift.compile()?.code_buffer())
                .or(Err(OutOfMemory))?,
        )
    };
    let cranelift = [on_cranelift(Mode::Speed)?, on_cranelift(Mode::SinglePass)?];

    // SAFETY: each is the code of the program, which has the type of `Entry`.
    let peer = |address: usize| {
        move |object| unsafe { std::mem::transmute::<usize, Entry>(address)(object, TRIPS) }
    };
    let thread = &Thread::new();
    let entries: [&dyn Fn(*mut Object) -> u64; 5] = [
        &|object| loaded[0].call(thread, object),
        &|object| loaded[1].call(thread, object),
        &peer(llvm.entry as usize),
        &peer(cranelift[0].address()),
        &peer(cranelift[1].address()),
    ];
    let expected = ssa::exercise(1, entries[2]);
    let contestants = entries.into_iter().zip(COMPILERS).map(|(entry, name)| -> Contestant<'_> {
        Box::new(move || {
            let (digest, time) = timed(|| ssa::exercise(REPEATS, entry));
            ensure!(digest == expected, "{name} and LLVM disagree on a generated program");
            Ok(time)
        })
    });
    let times = race(rounds, &mut contestants.collect::<Vec<_>>())?;
    let sizes = (objects.iter().map(|object| (object.code_size(), Some(object.stack_maps_size()))))
        .chain([(llvm.code_bytes, Some(llvm.stack_map_bytes))])
        .chain(cranelift.iter().map(|code| (code.bytes().len(), None)));
    let outcome =
        |(time, (code_bytes, stack_map_bytes))| Outcome { time, code_bytes, stack_map_bytes };
    Ok(times.into_iter().zip(sizes).map(outcome).collect())
}

pub fn code(settings: &Settings, report: &mut Report) -> Result<()> {
    let programs: Vec<_> = (0..PROGRAMS).map(|seed| ssa::generate(SMALL, seed)).collect();
    let contests = programs.iter().map(|program| contest(program, settings.rounds.into()));
    let contests = contests.collect::<Result<Vec<_>>>()?;
    let instructions: usize = programs.iter().map(|program| program.instructions).sum();
    let safepoints: usize = programs.iter().map(|program| program.safepoints).sum();

    let heading = [
        "compiler",
        "time over LLVM",
        "code bytes per instruction",
        "stack-map bytes per safepoint",
    ];
    let mut table = Table::new("Running generated SSA", &heading);
    let figures = [0, 1, 2, 3, 4].map(|compiler: usize| {
        let outcomes = || contests.iter().map(|contest| &contest[compiler]);
        let time =
            geometric_mean(contests.iter().map(|contest| contest[compiler].time / contest[2].time));
        let code: usize = outcomes().map(|outcome| outcome.code_bytes).sum();
        let maps: Option<usize> = outcomes().map(|outcome| outcome.stack_map_bytes).sum();
        let mut figures = vec![time, code as f64 / instructions as f64];
        figures.extend(maps.map(|bytes| bytes as f64 / safepoints as f64));
        table.add(COMPILERS[compiler], figures.clone());
        figures
    });
    let opt = &figures[0];
    report.goal(
        "run time of generated SSA over Cranelift speed",
        opt[0] / figures[3][0],
        Goal(0.9, 0.7),
    );
    report.goal("run time of generated SSA over LLVM -O2", opt[0], Goal(1.15, 1.0));
    report.goal("opt tier code bytes per instruction", opt[1], Goal(8.5, 7.0));
    report.goal("stack-map bytes per safepoint, index included", opt[2], Goal(8.0, 4.0));
    report.tables.push(table);
    Ok(())
}
