//! Linux as the oracle. Each test boots Debian's Linux 6.12 in QEMU, has it run some programs, and compares the
//! verdicts, packets, events and maps with those of every engine.

mod control;
mod debian;
mod guest;
mod helpers;
mod ours;
mod packets;
mod script;

use stillpoint_tests::bpf::Engine;

use crate::script::Case;

/// Orders the entries of a map by their keys, and the events of a run by their maps. Nothing else moves.
fn in_order(mut lines: Vec<String>) -> Vec<String> {
    let key = |line: &String| match line.split(' ').collect::<Vec<_>>()[..] {
        ["entry", _, key, _] => (1, key.to_owned()),
        ["event", map, _] => (1, map.to_owned()),
        _ => (0, String::new()),
    };
    lines.sort_by_cached_key(key);
    lines
}

/// The first place where `engine` does not make of `case` the lines that Linux did.
fn difference(case: &Case, engine: Engine, mut linux: &[String]) -> Option<String> {
    for (number, ours) in ours::transcript(case, engine).into_iter().enumerate() {
        let theirs = linux.split_off(..ours.len().min(linux.len())).unwrap();
        let (ours, theirs) = (in_order(ours), in_order(theirs.to_vec()));
        if ours != theirs {
            let steps = case.steps[number.saturating_sub(6)..=number]
                .iter()
                .map(|step| format!("{step}\n"));
            let lines =
                ours.iter().zip(&theirs).enumerate().filter(|(_, (ours, theirs))| ours != theirs);
            let lines = lines
                .take(1)
                .map(|(at, (ours, theirs))| format!("line {at}\nours:  {ours}\nLinux: {theirs}\n"));
            return Some(format!("at step {number}:\n{}", steps.chain(lines).collect::<String>()));
        }
    }
    (!linux.is_empty()).then(|| format!("Linux has more: {linux:?}"))
}

/// Checks that every engine makes of each case what Linux does, and gives Linux's lines unless the test is skipped.
fn compare(cases: &[Case]) -> Option<Vec<Vec<String>>> {
    let transcripts = guest::transcripts(cases)?;
    assert_eq!(transcripts.len(), cases.len());
    let differences = cases.iter().zip(&transcripts).filter_map(|(case, linux)| {
        let on = |engine| {
            Some(format!("{}, {engine:?}, {}", case.name, difference(case, engine, linux)?))
        };
        Engine::selected().into_iter().find_map(on)
    });
    let differences: Vec<String> = differences.collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    Some(transcripts)
}
