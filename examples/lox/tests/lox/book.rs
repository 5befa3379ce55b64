//! The tests of the book's own interpreter, each of which states its outcome in comments.

use std::fs;
use std::path::{Path, PathBuf};

use stillpoint_codegen::Tier;
use stillpoint_lox::Options;
use stillpoint_tests::shared_data;

use crate::{compiled, failing, run, stressed};

/// The files in `folder` and below, but for those on the limits of the book's bytecode.
fn scripts(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.flat_map(|path| if path.is_dir() { scripts(&path) } else { vec![path] });
    paths
        .filter(|path| !folder.ends_with("limit") || path.ends_with("stack_overflow.lox"))
        .collect()
}

/// Gives how many functions and loops were compiled, and how often they were left by a side exit.
fn check(path: &Path, options: Options) -> (u64, u64) {
    let source = fs::read_to_string(path).unwrap();
    let (mut output, mut syntax_errors, mut runtime_error) = (String::new(), Vec::new(), None);
    for (line, text) in (1..).zip(source.lines()) {
        let after = |start| text.split_once(start).map(|parts| parts.1);
        if let Some(printed) = after("// expect: ") {
            output += &format!("{printed}\n");
        } else if let Some(message) = after("// expect runtime error: ") {
            runtime_error = Some(format!("{message}\n[line {line}]"));
        } else if let Some(error) = after("// Error") {
            syntax_errors.push(format!("[line {line}] Error{error}"));
        } else if let Some(error) = after("// [line ").or(after("// [c line ")) {
            syntax_errors.push(format!("[line {error}"));
        }
    }
    let ((shown, stats), name) = (run(&source, options), path.display());
    assert_eq!(shown.output, output, "{name}");
    assert_eq!(shown.syntax_errors.unwrap_or_default(), syntax_errors.join("\n"), "{name}");
    let up_to_line = |error: &str| error.split_inclusive(']').next().map(String::from);
    assert_eq!(shown.runtime_error.as_deref().and_then(up_to_line), runtime_error, "{name}");
    assert_eq!(stats.refusals, 0, "{name}");
    (stats.compiles, stats.exits)
}

fn check_all(options: impl Fn(u64) -> Options) -> Option<(u64, u64)> {
    let mut scripts = scripts(&shared_data("lox/tests")?);
    scripts.sort();
    assert_eq!(scripts.len(), 241);
    let counts = (0..).zip(&scripts).map(|(seed, path)| check(path, options(seed)));
    counts.reduce(|sum, one| (sum.0 + one.0, sum.1 + one.1))
}

#[test]
fn they_pass_by_default() {
    check_all(|_| Options::default());
}

#[test]
fn they_pass_with_everything_compiled_at_once() {
    for tier in [Tier::Opt, Tier::Fast] {
        let counts = check_all(|_| compiled(tier, 0));
        assert!(counts.is_none_or(|(compiles, _)| compiles > 300), "{counts:?}");
    }
}

#[test]
fn they_pass_with_guards_failing_at_random() {
    for round in 0..4 {
        let counts = check_all(|index| failing(compiled(Tier::Opt, 0), 1000 * round + index));
        assert!(counts.is_none_or(|(_, exits)| exits > 20), "{counts:?}");
    }
}

#[test]
fn they_pass_under_gc_stress() {
    check_all(|_| stressed(Options::default(), 1));
    check_all(|_| stressed(compiled(Tier::Opt, 0), 1));
}
