//! The Lox engine beside Lua, on twin programs that must print the same.

use std::cell::OnceCell;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::estimate::Estimate;
use crate::job::without_huge_pages;
use crate::measure::{Contestant, children_cpu_ns, race};
use crate::report::Report;
use crate::table::Table;
use crate::tools::{in_repository, optimised, run};
use crate::{Settings, goals};

/// The CPU time of the whole process, on Lox, Lua 5.4 and LuaJIT.
fn times(lox: &Path, script: &Path, rounds: u16) -> Result<Vec<Estimate>> {
    let (twin, expected) = (script.with_extension("lua"), &OnceCell::new());
    let engines = [(lox, script), ("lua5.4".as_ref(), &*twin), ("luajit".as_ref(), &*twin)];
    let mut contestants = engines.map(|(engine, file)| -> Contestant<'_> {
        Box::new(move || {
            let start = children_cpu_ns();
            let printed = run(without_huge_pages(Command::new(engine).arg(file)))?.stdout;
            let time = children_cpu_ns() - start;
            let agrees = printed == *expected.get_or_init(|| printed.clone());
            ensure!(agrees, "{} and Lox disagree on {}", engine.display(), file.display());
            Ok(time)
        })
    });
    race(rounds.into(), &mut contestants)
}

pub fn beside_lua(settings: &Settings, report: &mut Report) -> Result<()> {
    let folder = in_repository("examples/lox/benchmarks");
    let mut names = Vec::new();
    for entry in fs::read_dir(&folder)? {
        let file = entry?.file_name().to_string_lossy().into_owned();
        names.extend(file.strip_suffix(".lox").map(String::from));
    }
    names.retain(|name| name.contains(&settings.only));
    names.sort();
    if names.is_empty() {
        return Ok(());
    }

    let lox = optimised("lox")?;
    let mut table = Table::new("", &["program", "Lox, ms", "over Lua 5.4", "over LuaJIT"]);
    let mut add = |name: &str, times: &[Estimate]| {
        let ratios = times[1..].iter().map(|peer| (&times[0] / peer).as_ratio());
        table.add_cells(name, [(&times[0] / 1e6).to_string()].into_iter().chain(ratios));
    };
    let mut all = Vec::new();
    for name in names {
        let times = times(&lox, &folder.join(&name).with_extension("lox"), settings.rounds)?;
        add(&name, &times);
        all.push(times);
    }
    let means = [0, 1, 2].map(|at| Estimate::geometric_mean(all.iter().map(|it| it[at].clone())));
    add("**geometric mean**", &means);
    report.goal(&goals::LOX_OVER_LUA, &means[0] / &means[1]);
    report.goal(&goals::LOX_OVER_LUAJIT, &means[0] / &means[2]);
    report.add(table);
    Ok(())
}
