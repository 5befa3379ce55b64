//! The binary.

use std::fs;
use std::path::Path;
use std::process::Command;

/// Its exit status, its output and its errors.
fn lox(name: &str, source: Option<&str>, flags: &[&str]) -> (i32, String, String) {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    source.inspect(|source| fs::write(&path, source).unwrap());
    let ended = Command::new(env!("CARGO_BIN_EXE_lox")).args(flags).arg(path).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (ended.status.code().unwrap(), text(ended.stdout), text(ended.stderr))
}

#[test]
fn the_exit_status_tells_what_went_wrong() {
    assert_eq!(lox("good.lox", Some("print 1 / 4;"), &[]), (0, "0.25\n".into(), String::new()));
    let syntax = "[line 1] Error at end: Expect ';' after value.\n";
    assert_eq!(lox("syntax.lox", Some("print 1"), &[]), (65, String::new(), syntax.into()));
    let runtime = "Can only call functions and classes.\n[line 2] in script\n";
    assert_eq!(lox("runtime.lox", Some("print 1;\n1();"), &[]), (70, "1\n".into(), runtime.into()));
    let (status, _, errors) = lox("absent.lox", None, &[]);
    assert!(status == 74 && errors.contains("absent.lox: No such file"), "{errors}");
}

#[test]
fn flags_choose_what_is_compiled() {
    let source = Some("for (var i = 0; i < 1000; i = i + 1) {}");
    assert!(lox("loop.lox", source, &["--stats"]).2.starts_with("compiles: 1,"));
    assert!(lox("loop.lox", source, &["--stats", "--interpret"]).2.starts_with("compiles: 0,"));
}
