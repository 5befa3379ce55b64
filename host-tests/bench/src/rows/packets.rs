//! What a packet and a lookup cost, in instructions.

use std::process::Command;

use anyhow::{Context, Result};

use crate::report::Report;
use crate::table::Table;
use crate::tools::{in_root, optimised, run, table_from};
use crate::{Settings, goals};

const FILTER: &str = "xdp-filter, no rules";

pub fn through_an_instance(_: &Settings, report: &mut Report) -> Result<()> {
    let output = run(&mut Command::new(optimised("packet-cost")?))?;
    let mut table = Table::new("", &["call", "instructions"]);
    for line in str::from_utf8(&output.stdout)?.lines() {
        let (name, count) =
            line.split_once('\t').with_context(|| format!("cannot read `{line}`"))?;
        table.add_cells(name, [count.into()]);
    }
    for (call, goal) in [
        ("an empty XDP program", &goals::EMPTY_PACKET),
        (FILTER, &goals::FILTERED_PACKET),
        ("a lookup in an array", &goals::ARRAY_LOOKUP),
        ("a lookup in a hash table", &goals::HASH_LOOKUP),
    ] {
        report.goal(goal, table.figure(call, "instructions")?);
    }
    let count = table.figure(FILTER, "instructions")?;
    report.headline(&goals::PACKET, format!("{count} instructions"));
    report.add(table);
    Ok(())
}

pub fn in_linux(_: &Settings, report: &mut Report) -> Result<()> {
    let table = table_from(&mut in_root("make", &["bench-linux"]))?;
    // A guest that stops early leaves the last line out.
    table.figure("xdp-filter, 201 rules, dropped", "module, test run")?;
    let ours = table.figure(FILTER, "module, test run")?;
    let theirs = table.figure(FILTER, "Linux, test run")?;
    let text = format!("{ours} instructions, where Linux's own JIT takes {theirs}");
    report.headline(&goals::PACKET_LINUX, text);
    report.add(table);
    Ok(())
}
