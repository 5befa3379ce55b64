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
fn a_file_is_read_as_editors_save_it() {
    let saved = |bytes: &[u8]| {
        fs::write(Path::new(env!("CARGO_TARGET_TMPDIR")).join("saved.lox"), bytes).unwrap();
        lox("saved.lox", None, &[])
    };
    let clean = (0, "é\n".to_owned(), String::new());
    let utf16 = "\u{feff}print \"é\";\r\n".encode_utf16().flat_map(u16::to_le_bytes);
    assert_eq!(saved(&utf16.collect::<Vec<_>>()), clean);
    assert_eq!(saved("// Only carriage returns.\rprint \"é\";\r".as_bytes()), clean);
    let (status, output, errors) = saved(b"// caf\xe9\nprint 1;");
    assert_eq!((status, &*output), (0, "1\n"));
    assert!(errors.contains("saved.lox: warning: bytes that are not UTF-8"), "{errors}");
}

#[test]
fn flags_choose_what_is_compiled() {
    let source = Some("for (var i = 0; i < 1000; i = i + 1) {}");
    assert!(lox("loop.lox", source, &["--stats"]).2.starts_with("compiles: 1,"));
    assert!(lox("loop.lox", source, &["--stats", "--interpret"]).2.starts_with("compiles: 0,"));
}
