//! The memory that a compile takes, and the size of the compiler.

use std::fs;
use std::process::Command;

use anyhow::Result;
use stillpoint_alloc::System;

use super::compiling::SMALL;
use crate::Settings;
use crate::compiler::{self, TIERS};
use crate::measure::{peak_heap, stack_used};
use crate::report::{Goal, Report, Table};
use crate::ssa;
use crate::ssa::cranelift::{Cranelift, Mode};
use crate::tools::{in_repository, run, section};

pub fn memory(_: &Settings, report: &mut Report) -> Result<()> {
    let program = ssa::generate(SMALL, 0);
    let count = program.instructions as f64;
    let heading = ["compiler", "peak heap bytes per instruction, IR included", "stack bytes"];
    let mut table = Table::new("Memory of a compile of 1,000 instructions", &heading);
    let mut deepest: f64 = 0.0;
    for ((name, tier), goal) in TIERS.into_iter().zip([Goal(400.0, 200.0), Goal(100.0, 50.0)]) {
        let heap =
            compiler::peak_heap(tier, |budget| Ok(ssa::stillpoint::export(&program, budget)?.0))?;
        let (mut module, _) = ssa::stillpoint::export(&program, &System)?;
        let stack =
            stack_used(&mut || Ok(compiler::new(tier, &System).compile(&mut module).map(drop)?))?;
        report.goal(
            &format!("{name} tier peak heap bytes per instruction, IR included"),
            heap / count,
            goal,
        );
        table.add(&format!("Stillpoint {name}"), [heap / count, stack]);
        deepest = deepest.max(stack);
    }
    report.goal("stack used by a compile, KiB", deepest / 1024.0, Goal(8.0, 4.0));
    for (name, mode) in
        [("Cranelift speed", Mode::Speed), ("Cranelift single_pass", Mode::SinglePass)]
    {
        let mut cranelift = Cranelift::new(mode)?;
        let heap = peak_heap(|| {
            cranelift.load(cranelift.export(&program));
            cranelift.compile().map(drop)
        })?;
        cranelift.load(cranelift.export(&program));
        table.add(name, [heap / count, stack_used(&mut || cranelift.compile().map(drop))?]);
    }
    report.tables.push(table);
    Ok(())
}

pub fn text(_: &Settings, report: &mut Report) -> Result<()> {
    let (package, target) = (
        in_repository("host-tests/bench/embedder"),
        in_repository("host-tests/bench/target/embedder"),
    );
    run(Command::new(env!("CARGO"))
        .args(["build", "--release", "--target-dir"])
        .arg(&target)
        .current_dir(package))?;
    let text = section(&fs::read(target.join("release/stillpoint-embedder"))?, ".text")?;
    report.goal(
        "text added by codegen at opt-level s, KB",
        text.len() as f64 / 1e3,
        Goal(300.0, 150.0),
    );
    Ok(())
}
