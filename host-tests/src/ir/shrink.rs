//! Making a failing program small, by editing its text for as long as it fails in the same way.
//!
//! The parser refuses an edit that breaks a rule, and the interpreter one that loses the meaning.

use stillpoint_codegen::{Tier, text};

use super::case::{Case, TIERS};
use super::engines::Setup;
use super::isolate::isolate;

/// Marks the message of a program that is not well defined.
const MEANINGLESS: &str = "meaningless";

fn failure(case: &Case, tier: Tier) -> Option<String> {
    let verdict = isolate(1, || {
        let expected = case.expected().map_err(|_| MEANINGLESS)?;
        // SAFETY: this is what `isolate` runs.
        unsafe { case.agrees(tier, &expected) }.map(drop)
    });
    verdict.err().filter(|message| message != MEANINGLESS)
}

/// What stays the same while a failure shrinks: where a panic is, or that the checker found it.
fn kind(message: &str) -> &str {
    match message.split_once([':', '\n']) {
        Some((head, _)) if head.starts_with("panicked") || head.starts_with("the checker") => head,
        _ => "",
    }
}

/// Simpler lines to put in the place of `line`.
fn simpler(line: &str) -> Vec<String> {
    let mut lines = vec![String::new()];
    let statement = line.trim_start().split(" !").next().unwrap_or_default();
    let words = |text| str::split(text, |c: char| !c.is_alphanumeric());
    let is_value = |word: &&str| word.strip_prefix('v').is_some_and(|it| it.parse::<u32>().is_ok());
    if let Some((names, operation)) = statement.split_once(" = ") {
        let zero = |name: &str| {
            format!("{name} = copy {}\n", if name.contains(": ref") { "null" } else { "0" })
        };
        lines.push(names.split(", ").map(zero).collect());
        lines.extend(words(operation).filter(is_value).map(|it| format!("{names} = copy {it}")));
    } else if statement.starts_with("branch") || statement.starts_with("switch") {
        let starts = statement
            .match_indices(['b'])
            .map(|(at, _)| &statement[at..])
            .skip(usize::from(statement.starts_with('b')));
        lines.extend(starts.filter_map(|rest| {
            let name = rest.find(|c: char| !c.is_alphanumeric()).unwrap_or(rest.len());
            let end = if rest[name..].starts_with('(') { rest.find(')')? + 1 } else { name };
            Some(format!("jump {}", &rest[..end]))
        }));
    } else if let Some((call, _)) =
        statement.strip_prefix("invoke").and_then(|it| it.split_once(" unwind "))
    {
        lines.extend(call.rsplit_once(" to ").map(|(call, to)| format!("call{call}\njump {to}")));
    }
    if ["jump", "branch", "switch", "invoke", "return"].iter().any(|it| statement.starts_with(it)) {
        lines.push("fault 1".into());
    }
    lines.extend(statement.rsplit_once(" deopt ").map(|(call, _)| format!("{call} statepoint")));
    lines.extend((statement != line.trim_start()).then(|| statement.into()));
    lines
}

/// Where the block or the function that starts at line `at` ends.
fn extent(lines: &[String], at: usize) -> Option<usize> {
    let is_function = lines[at].starts_with("func");
    let ends = |line: &String| if is_function { line == "}" } else { line.starts_with(['b', '}']) };
    let length = lines[at + 1..]
        .iter()
        .position(ends)
        .filter(|_| is_function || lines[at].starts_with('b'))?;
    Some(at + 1 + length + usize::from(is_function))
}

/// The smallest form of `case` that was found, and how it fails, if it fails on a tier.
pub(super) fn shrink(case: &Case) -> Option<(String, Case)> {
    let mut text = text::print(&case.module).to_string();
    let mut best = case.with_text(&text).ok()?;
    let (tier, mut message) = TIERS.into_iter().find_map(|it| Some((it, failure(&best, it)?)))?;
    let wanted = kind(&message).to_owned();
    let mut accept = |candidate: Result<Case, String>, best: &mut Case| {
        let Ok(candidate) = candidate else { return false };
        let Some(found) = failure(&candidate, tier).filter(|it| kind(it) == wanted) else {
            return false;
        };
        (message, *best) = (found, candidate);
        true
    };
    accept(best.with_text(&text).map(|case| Case { setup: Setup::default(), ..case }), &mut best);
    loop {
        let mut lines: Vec<String> = text.lines().map(String::from).collect();
        for at in (0..lines.len()).rev() {
            let whole = extent(&lines, at).map(|end| (end, String::new()));
            let single = simpler(&lines[at]).into_iter().map(|line| (at + 1, line));
            for (end, line) in whole
                .into_iter()
                .chain(single)
                .filter(|_| !lines[at].is_empty())
                .collect::<Vec<_>>()
            {
                let line = if line.is_empty() { line } else { format!("    {line}") };
                let edited = [&lines[..at], std::slice::from_ref(&line), &lines[end..]].concat();
                if accept(best.with_text(&edited.join("\n")), &mut best) {
                    lines = edited;
                    break;
                }
            }
        }
        let shorter = text::print(&best.module).to_string();
        if shorter.len() >= text.len() {
            return Some((format!("{tier:?}: {message}"), best));
        }
        text = shorter;
    }
}
