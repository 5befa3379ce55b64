//! The memory that a compile takes, and the size of the compiler.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use stillpoint_alloc::System;
use stillpoint_codegen::Verify;

use crate::compiler::LEVELS;
use crate::measure::{peak_heap, stack_used};
use crate::report::Report;
use crate::ssa::cranelift::Cranelift;
use crate::ssa::{self, SMALL};
use crate::table::Table;
use crate::tools::{in_parallel, in_repository, in_root, in_target, run, table_from};
use crate::workload::compile_for_ebpf;
use crate::{Settings, goals};

pub fn memory(_: &Settings, report: &mut Report) -> Result<()> {
    let program = ssa::generate(SMALL, 0);
    let count = program.instructions as f64;
    let heading = ["compiler", "peak heap bytes for each instruction", "stack bytes"];
    let mut table = Table::new("A compile of 1,000 instructions", &heading);
    for (level, goal) in LEVELS.into_iter().zip([&goals::OPT_HEAP, &goals::FAST_HEAP]) {
        let heap = level.peak_heap(|budget| Ok(ssa::stillpoint::export(&program, budget)?.0))?;
        let (mut module, _) = ssa::stillpoint::export(&program, &System)?;
        let compiler = level.compiler(Verify::Never, &System);
        let stack = stack_used(&mut || Ok(compiler.compile(&mut module).map(drop)?))?;
        table.add(&format!("Stillpoint {}", level.tier_name()), [heap / count, stack]);
        report.goal(goal, heap / count);
    }
    for level in LEVELS {
        let mut cranelift = Cranelift::new(level, false)?;
        let heap = peak_heap(|| {
            cranelift.build(&program);
            cranelift.compile().map(drop)
        })?;
        cranelift.build(&program);
        let stack = stack_used(&mut || cranelift.compile().map(drop))?;
        table.add(&format!("Cranelift {}", level.cranelift_name()), [heap / count, stack]);
    }
    report.add(table);
    Ok(())
}

const STACK_INPUTS: [&str; 5] =
    ["cases/legal", "cases/faulty", "workloads/plain", "workloads/managed", "workloads/extra"];

/// Runs the C library's own measuring host on every workload and case.
pub fn stack(settings: &Settings, report: &mut Report) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut sources = Vec::new();
    for inputs in STACK_INPUTS {
        for entry in fs::read_dir(in_repository("host-tests").join(inputs))? {
            let entry = entry?;
            if entry.file_name().to_string_lossy().contains(&settings.only) {
                sources.push(entry.path());
            }
        }
    }
    let objects = in_parallel(&sources, |source| {
        let object = Path::new(source.file_name().context("a file")?).with_extension("o");
        compile_for_ebpf(source, &folder.path().join(&object)).map(|()| object)
    })?;

    run(&mut in_root("make", &["library"]))?;
    let host = folder.path().join("host");
    // Binding symbols lazily would take a lot of stack.
    let mut cc = in_root("cc", &["-Wl,-znow", "-Icapi/include", "capi/tests/stack.c"]);
    run(cc.arg(in_target("kernel/libstillpoint_capi.a")).arg("-o").arg(&host))?;
    let output = run(Command::new(host).arg("compile").args(objects).current_dir(&folder))?;

    let mut deepest = BTreeMap::new();
    for line in str::from_utf8(&output.stdout)?.lines() {
        let words =
            line.split_once(' ').and_then(|(bytes, rest)| Some((bytes, rest.split_once(": ")?)));
        let (bytes, (step, file)) = words.with_context(|| format!("cannot read `{line}`"))?;
        let deepest: &mut (u32, &str) = deepest.entry(step).or_default();
        *deepest = (bytes.parse()?, file).max(*deepest);
    }
    let mut table = Table::new("The most stack that a step takes", &["step", "bytes", "on"]);
    for (step, (bytes, file)) in &deepest {
        table.add_cells(step, [bytes.to_string(), file.trim_end_matches(".o").into()]);
    }
    if let Some(bytes) = deepest.values().map(|it| it.0).max() {
        report.goal(&goals::STACK, f64::from(bytes));
    }
    report.add(table);
    Ok(())
}

pub fn sizes(_: &Settings, report: &mut Report) -> Result<()> {
    let table = table_from(&mut in_root(in_repository("scripts/library-sizes"), &[]))?;
    for (build, goal) in [
        ("C library, no features", &goals::LIBRARY_BARE),
        ("C library, fast", &goals::LIBRARY_FAST),
        ("codegen, fast", &goals::CODEGEN_FAST),
        ("codegen, default", &goals::CODEGEN_WHOLE),
    ] {
        report.goal(goal, table.figure(build, "text, KB")?);
    }
    report.add(table);
    Ok(())
}
