//! The kernel's replies as text for people.

use std::time::Duration;

use stillpoint_kernel::protocol::{Figures, Hook, Replaced, Summary, Tier, Verdict};

pub fn loaded(program: &Summary) -> String {
    let Summary { name, figures, .. } = program;
    let instructions = figures.get("instructions");
    if program.tier == Tier::Interp {
        return format!("{name}: {instructions} instructions, to be interpreted\n");
    }
    format!(
        "{name}: {instructions} instructions, compiled in {} to {} of code with {} safepoints\n",
        time(figures.get("compile_ns")),
        size(figures.get("code_bytes")),
        figures.get("safepoints"),
    )
}

pub fn replaced(Replaced { summary, changes }: &Replaced) -> String {
    changes.iter().fold(loaded(summary), |text, change| format!("{text}  {change}\n"))
}

pub fn programs(programs: &[Summary]) -> String {
    if programs.is_empty() {
        return "no program is loaded\n".into();
    }
    let hook = |(hook, entry): &(Hook, String)| match hook {
        Hook::Xdp => format!("xdp: {entry}"),
        Hook::Timer(period) => format!("every {period:?}: {entry}"),
    };
    let heading = ["PROGRAM", "TIER", "CALLS", "FAULTS", "HEAP", "ENTRIES", "HOOKS"];
    let rows = programs.iter().map(|program| {
        [
            program.name.clone(),
            program.tier.name().into(),
            program.figures.get("calls").to_string(),
            program.figures.get("faults").to_string(),
            size(program.figures.get("heap_used_bytes")),
            program.entries.join(", "),
            program.hooks.iter().map(hook).collect::<Vec<_>>().join(", "),
        ]
    });
    table([heading.map(String::from)].into_iter().chain(rows).collect())
}

/// Figures under the keys that `--stats` uses, with times and sizes also in handy units.
pub fn figures(figures: &Figures) -> String {
    let row = |(key, value): &(String, u64)| {
        let handy = match key.rsplit('_').next() {
            Some("ns") if *value >= 1000 => time(*value),
            Some("bytes") if *value >= 1024 => size(*value),
            _ => String::new(),
        };
        [key.clone(), value.to_string(), handy]
    };
    table(figures.0.iter().map(row).collect())
}

pub fn heap(figures: &Figures) -> String {
    format!(
        "{} collections moved {} objects; longest pause {}; {} in use, of {} held\n",
        figures.get("collections"),
        figures.get("moved_objects"),
        time(figures.get("max_pause_ns")),
        size(figures.get("heap_used_bytes")),
        size(figures.get("heap_held_bytes")),
    )
}

pub fn collected(before: &Figures, after: &Figures) -> String {
    format!(
        "{} objects moved, and {} are live\n",
        after.get("moved_objects") - before.get("moved_objects"),
        size(after.get("heap_used_bytes")),
    )
}

pub fn verdicts(counts: [u64; Verdict::ALL.len()]) -> String {
    let seen = Verdict::ALL.into_iter().zip(counts).filter(|&(_, count)| count > 0);
    let seen: String =
        seen.map(|(verdict, count)| format!(", {count} {}", verdict.name())).collect();
    format!("{} packets{}\n", counts.iter().sum::<u64>(), seen.replacen(',', ":", 1))
}

fn time(nanoseconds: u64) -> String {
    format!("{:.1?}", Duration::from_nanos(nanoseconds))
}

fn size(bytes: u64) -> String {
    match bytes {
        ..0x400 => format!("{bytes} bytes"),
        0x400..0x10_0000 => format!("{:.1} KiB", bytes as f64 / 1024.0),
        _ => format!("{:.1} MiB", bytes as f64 / 1024.0 / 1024.0),
    }
}

fn table<const COLUMNS: usize>(rows: Vec<[String; COLUMNS]>) -> String {
    let width = |column| rows.iter().map(|row: &[String; COLUMNS]| String::len(&row[column])).max();
    let widths: [usize; COLUMNS] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let line = |row: &[String; COLUMNS]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}
