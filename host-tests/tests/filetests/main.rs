//! Runs every `.sir` file under `filetests/`. `docs/internals/testing.md` has the directives.

mod directives;
mod runner;

use std::path::{Path, PathBuf};
use std::{env, fs};

use stillpoint_tests::ir::isolate;

fn files_under(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(path) else { return vec![path.into()] };
    let mut files: Vec<_> = entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect();
    files.sort();
    files
}

#[test]
fn every_file_passes() {
    let root = stillpoint_tests::repository().join("host-tests/filetests");
    let files = files_under(&root.join(env::var_os("STILLPOINT_FILETEST").unwrap_or_default()));
    assert!(!files.is_empty());
    let mut failures = 0;
    for path in &files {
        let verdict = isolate(20, || {
            let text = fs::read_to_string(path).map_err(|error| error.to_string())?;
            match runner::run(&text)? {
                Some(new) if env::var_os("STILLPOINT_BLESS").is_some() => {
                    fs::write(path, new).map_err(|error| error.to_string())
                }
                Some(new) => {
                    Err(format!("the output differs. STILLPOINT_BLESS=1 writes this:\n{new}"))
                }
                None => Ok(()),
            }
        });
        if let Err(message) = verdict {
            println!("{}: {message}\n", path.display());
            failures += 1;
        }
    }
    assert_eq!(failures, 0, "of {} files", files.len());
}

#[test]
fn the_last_releases_ir_gives_its_results() {
    for path in files_under(&stillpoint_tests::repository().join("host-tests/released/ir")) {
        let text = fs::read_to_string(&path).unwrap();
        assert_eq!(isolate(20, || runner::run(&text).map(drop)), Ok(()), "{}", path.display());
    }
}

#[test]
fn each_kind_of_expectation_can_fail() {
    let function = "func @f() -> i64 {\n return 1\n}\n";
    let wrong = [
        "",
        ";! run @f() = 2",
        ";! run @f() = fault 1",
        ";! error anything",
        ";! invalid anything",
        ";! asm\n;! has jmp",
        ";! asm fast\n;! lacks ret",
        ";! asm\n;! count 2 ret",
        ";! print verify\n;! lines 1 return",
        ";! print no-such-pass",
        ";! frobnicate",
    ];
    for directives in wrong {
        let text = format!("{directives}\n{function}");
        let verdict = isolate(5, || runner::run(&text).map(drop));
        assert!(verdict.is_err_and(|it| !it.contains("panicked")), "{directives}");
    }
    let blessed = runner::run(&format!(";! print verify\n{function}")).unwrap().unwrap();
    assert_eq!(runner::run(&blessed), Ok(None));
    assert!(runner::run(&blessed.replacen("return 1", "return 2", 1)).unwrap().is_some());
}
