//! The kernel's replies as text for people.

use std::fmt::Display;
use std::time::Duration;

use stillpoint_supervisor::protocol::{
    CodeStats, ExecutionTier, Hook, LoadOptions, ProgramStats, ProgramSummary, ProgramType,
    Replacement, VERDICTS,
};

use crate::boot::{KernelStats, VerdictCounts};

pub fn loaded(summary: &ProgramSummary) -> String {
    let serial =
        "  it has one set of globals, so it takes one packet at a time: --globals changes that\n";
    code(summary) + if summary.is_serial { serial } else { "" }
}

fn code(ProgramSummary { name, tier, stats, .. }: &ProgramSummary) -> String {
    let CodeStats { instructions, compile_time, code_bytes, safepoints, .. } = stats.code;
    if *tier == ExecutionTier::Interp {
        return format!("{name}: {instructions} instructions, to be interpreted\n");
    }
    let (time, size) = (time(compile_time.as_nanos() as u64), size(code_bytes as u64));
    let plural = if safepoints == 1 { "" } else { "s" };
    format!(
        "{name}: {instructions} instructions, compiled in {time} to {size} of code with \
         {safepoints} safepoint{plural}\n"
    )
}

/// The new version, which was loaded with `options`, and a line for each thing that might be missed.
pub fn replaced(replacement: &Replacement, options: &LoadOptions) -> String {
    let mut text = loaded(&replacement.summary);
    if let cpus @ 1.. = replacement.awaited_cpus {
        text += &format!("  it waited for the CPUs that were in the middle of a packet ({cpus})\n");
    }
    for (map, count) in &replacement.lost_maps {
        text +=
            &format!("  the new version has no map `{map}`, so its entries ({count}) are gone\n");
    }
    if replacement.old_calls > 0 {
        text += "  the globals, the heap and the figures start afresh\n";
    }
    let changes = settings(&replacement.old_options).into_iter().zip(settings(options));
    for ((option, before), (_, after)) in changes.filter(|(before, after)| before != after) {
        text += &format!("  {option} changes from {before} to {after}\n");
    }
    text
}

/// Each of the command's options, with its value.
fn settings(options: &LoadOptions) -> [(&'static str, String); 16] {
    // Every field is named, so that a new option cannot be forgotten.
    let &LoadOptions {
        tier,
        program_type,
        unchecked,
        trusted,
        hardened,
        heap,
        globals_mode,
        gc_stress,
        max_compile,
        max_globals,
        max_maps,
        max_loans,
        fuel,
        ref globals,
        ref max_entries,
        ref members,
        // These belong to one version's code, and are no settings for the next to keep.
        entries: _,
        btf: _,
        // The shell always sets it.
        shows_events: _,
    } = options;
    let switch = |is_on| String::from(if is_on { "on" } else { "off" });
    let member = |(map, key, name): &(String, Vec<u8>, String)| {
        (format!("{map}:{}", hex::encode(key)), name.clone())
    };
    let limit = |bytes: Option<usize>| bytes.map_or("the default".into(), |it| it.to_string());
    [
        ("--tier", tier.name().into()),
        ("--type", program_type.map_or("none", |it| it.name()).into()),
        ("--unchecked", switch(unchecked)),
        ("--trusted", switch(trusted)),
        ("--harden", switch(hardened)),
        ("--heap", heap.to_string()),
        ("--globals", globals_mode.name().into()),
        ("--gc-stress", gc_stress.map_or(switch(false), |it| it.to_string())),
        ("--max-compile", limit(max_compile)),
        ("--max-globals", limit(max_globals)),
        ("--max-maps", limit(max_maps)),
        ("--max-loans", limit(max_loans)),
        ("--fuel", fuel.map_or(switch(false), |it| it.to_string())),
        ("--set", list(globals.iter().map(|(name, it)| (name, hex::encode(it))))),
        ("--max-entries", list(max_entries.iter().map(|(name, it)| (name, it)))),
        ("--member", list(members.iter().map(member))),
    ]
}

/// The values of an option that may be repeated.
fn list(pairs: impl Iterator<Item = (impl Display, impl Display)>) -> String {
    let pairs: Vec<String> = pairs.map(|(name, value)| format!("{name}={value}")).collect();
    if pairs.is_empty() { "none".into() } else { pairs.join(" ") }
}

pub fn programs(programs: &[ProgramSummary]) -> String {
    if programs.is_empty() {
        return "no program is loaded\n".into();
    }
    let hook = |(hook, entry): &(Hook, String)| match hook {
        Hook::Packets(kind) => format!("{}: {entry}", kind.map_or("packets", ProgramType::name)),
        Hook::Timer(period) => format!("every {period:?}: {entry}"),
    };
    let heading = ["PROGRAM", "TIER", "CALLS", "FAULTS", "HEAP", "ENTRIES", "HOOKS"];
    let rows = programs.iter().map(|program| {
        [
            program.name.clone(),
            program.tier.name().into(),
            program.stats.calls.to_string(),
            program.stats.faults.to_string(),
            size(program.stats.collector.used_bytes.unwrap_or(0)),
            program.entries.join(", "),
            program.hooks.iter().map(hook).collect::<Vec<_>>().join(", "),
        ]
    });
    table([heading.map(String::from)].into_iter().chain(rows).collect())
}

/// Figures under the keys that `--stats` uses, with times and sizes also in handy units.
pub fn figures(figures: impl IntoIterator<Item = (impl Into<String>, u64)>) -> String {
    let row = |key: String, value| {
        let handy = match key.rsplit('_').next() {
            Some("ns") if value >= 1000 => time(value),
            Some("bytes") if value >= 1024 => size(value),
            _ => String::new(),
        };
        [key, value.to_string(), handy]
    };
    table(figures.into_iter().map(|(key, value)| row(key.into(), value)).collect())
}

pub fn kernel(stats: &KernelStats) -> String {
    let machine = [
        ("uptime_ns", stats.uptime.as_nanos() as usize),
        ("heap_used_bytes", stats.heap_used),
        ("heap_free_bytes", stats.heap_free),
        ("frames_used", stats.frames_used),
        ("frames_free", stats.frames_free),
        ("stack_bytes", stats.stack_size),
        ("stack_peak_bytes", stats.stack_peak),
        ("executable_pages", stats.executable_pages),
        ("writable_executable_pages", stats.writable_executable_pages),
    ];
    let machine = machine.into_iter().map(|(key, value)| (key.to_owned(), value as u64));
    let verdicts = VERDICTS.into_iter().map(|verdict| format!("packets_{verdict}"));
    let cpus = (0..).map(|cpu| format!("packets_on_cpu{cpu}")).zip(stats.packets_by_cpu.clone());
    figures(machine.chain(verdicts.zip(stats.packets)).chain(cpus))
}

pub fn heap(ProgramStats { collector, .. }: &ProgramStats) -> String {
    format!(
        "{} collections moved {} objects; longest pause {}; {} in use, of {} held\n",
        collector.collections,
        collector.moved_objects,
        time(collector.max_pause_ns),
        size(collector.used_bytes.unwrap_or(0)),
        size(collector.held_bytes.unwrap_or(0)),
    )
}

pub fn collected(before: &ProgramStats, after: &ProgramStats) -> String {
    format!(
        "{} objects moved, and {} are live\n",
        after.collector.moved_objects - before.collector.moved_objects,
        size(after.collector.used_bytes.unwrap_or(0)),
    )
}

pub fn verdicts(counts: VerdictCounts) -> String {
    let seen = VERDICTS.into_iter().zip(counts).filter(|&(_, count)| count > 0);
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
