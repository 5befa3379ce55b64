//! Results, statistics, maps and globals in the forms that scripts read, which `run`, `compile` and the shell
//! share. Where each CPU has a value of its own, all are shown, with commas between them.

use stillpoint_supervisor::protocol::{CodeStats, Global, MapContents, ProgramStats};

/// Numbers under their keys, in the order in which to show them. The key of a time ends in `_ns`,
/// and that of a size in `_bytes`.
pub type Figures = Vec<(&'static str, u64)>;

/// The figures that need no run.
pub fn code_figures(code: &CodeStats) -> Figures {
    let mut figures = vec![
        ("instructions", code.instructions as u64),
        ("compile_ns", code.compile_time.as_nanos() as u64),
        ("code_bytes", code.code_bytes as u64),
        ("stackmap_bytes", code.stackmap_bytes as u64),
        ("safepoints", code.safepoints as u64),
    ];
    figures.extend(code.checks.map(|checks| ("checks", checks as u64)));
    figures
}

/// All the figures that a program has.
pub fn program_figures(stats @ ProgramStats { collector, .. }: &ProgramStats) -> Figures {
    let counted = [
        ("collections", Some(collector.collections)),
        ("moved_objects", Some(collector.moved_objects)),
        ("max_pause_ns", Some(collector.max_pause_ns)),
        ("total_pause_ns", collector.total_pause_ns),
        ("nursery_pause_p99_ns", collector.nursery_pause_p99_ns),
        ("heap_used_bytes", collector.used_bytes),
        ("heap_held_bytes", collector.held_bytes),
        ("run_ns", Some(stats.run_time.as_nanos() as u64)),
        ("calls", Some(stats.calls)),
        ("faults", Some(stats.faults)),
    ];
    let counted = counted.into_iter().filter_map(|(key, value)| Some((key, value?)));
    code_figures(&stats.code).into_iter().chain(counted).collect()
}

/// A line `KEY=VALUE` for each figure, as `--stats` prints them.
pub fn figure_lines(figures: Figures) -> String {
    figures.iter().map(|(key, value)| format!("{key}={value}\n")).collect()
}

/// What a call returned.
pub fn result_line(results: Vec<u64>) -> String {
    results.iter().map(|result| format!("{result:#x}")).collect::<Vec<_>>().join(",") + "\n"
}

/// The entries of `map`, each as `NAME:KEY=VALUE`, in the order of their keys. Those of a queue
/// or a stack have none, and go from the oldest on.
pub fn entry_lines(map: &MapContents) -> Vec<String> {
    let line = |(key, values)| format!("{}:{}={}", map.name, hex::encode(key), hex_list(values));
    let mut entries: Vec<_> = map.entries().collect();
    entries.sort_by_key(|&(key, _)| key);
    entries.into_iter().map(line).collect()
}

/// `NAME=HEX`, and if that is only the start of the variable, its size.
pub fn global_line(Global { name, size, copies }: &Global) -> String {
    let is_cut = copies.iter().any(|bytes| bytes.len() < *size);
    let rest = if is_cut { format!("... ({size} bytes)") } else { String::new() };
    format!("{name}={}{rest}", hex_list(copies))
}

fn hex_list(values: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    values.into_iter().map(hex::encode).collect::<Vec<_>>().join(",")
}
