//! What a packet and a lookup cost, in instructions.

use std::process::Command;

use anyhow::{Context, Result};

use crate::Settings;
use crate::report::{Goal, Report, Table};
use crate::tools::{in_repository, run};

const GOALS: [(&str, Goal); 4] = [
    ("an empty XDP program", Goal(90.0, 40.0)),
    ("xdp-filter, no rules", Goal(720.0, 400.0)),
    ("a lookup in an array", Goal(10.0, 5.0)),
    ("a lookup in a hash table", Goal(150.0, 70.0)),
];

pub fn instructions(_: &Settings, report: &mut Report) -> Result<()> {
    let output = run(Command::new(env!("CARGO"))
        .args(["run", "--release", "--package", "stillpoint-tests", "--bin", "packet-cost"])
        .current_dir(in_repository("")))?;
    let mut table = Table::new("Packets and lookups", &["through `Instance::run`", "instructions"]);
    for line in String::from_utf8(output.stdout)?.lines() {
        let (name, count) = line.split_once('\t').context("a name and a count")?;
        let count = count.parse()?;
        table.add(name, [count]);
        if let Some(&(_, goal)) = GOALS.iter().find(|goal| goal.0 == name) {
            report.goal(&format!("instructions for {name}"), count, goal);
        }
    }
    report.tables.push(table);
    Ok(())
}
