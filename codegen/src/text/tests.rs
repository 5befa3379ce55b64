use std::string::ToString;

use allocator_api2::alloc::Global;

use super::{parse, parse_with_lines, print};

/// Every form that the printer writes. It is also the record of version 1, which must stay readable.
const EVERY_FORM: &str = include_str!("every_form.sir");

#[test]
fn every_form_round_trips() {
    assert_eq!(print(&parse(EVERY_FORM, &Global).unwrap()).to_string(), EVERY_FORM);
}

#[test]
fn text_as_people_save_it_reads_like_clean_text() {
    let clean = "func @f(x: i64) -> i64 {\n y = add x, 0xff\n return y\n}";
    let saved =
        "\u{feff}FUNC @f( x : I64 )->i64{ ; note\r\n\r\n\ty = ADD x,0XFF\r\tReturn y\r\n}\r\n";
    let [clean, saved] =
        [clean, saved].map(|text| print(&parse(text, &Global).unwrap()).to_string());
    assert_eq!(clean, saved);
}

#[test]
fn lines_become_places_on_request() {
    let module = parse_with_lines("func @f() {\n\n poll !9\n return\n}", &Global).unwrap();
    assert!(print(&module).to_string().ends_with("    poll !9\n    return !4\n}\n"));
}

#[test]
fn errors_have_line_column_and_cause() {
    let in_body = [
        ("y = frob x", "2:5: there is no instruction `frob`"),
        ("y = add x, z", "2:12: there is no value `z`"),
        ("y = add x", "2:10: expected `,`, found the end of the line"),
        ("x = add x, 1", "2:1: `x` is already defined"),
        ("y = add y, 1", "2:9: `y` is used above its definition: write its type there"),
        (
            "y: i64 = copy y",
            "2:1: a value is used where its definition does not reach on every path",
        ),
        ("y = neg 0x100000000:i32", "2:9: `0x100000000` is out of range"),
        ("y = load [x]", "2:5: expected the result's type, as in `x: i64 = load`, found `load`"),
        ("y: i32 = add x, 1", "2:1: expected i32, found i64"),
        ("y = add x, 1:i32", "2:1: expected i64, found i32"),
        ("jump away", "2:6: there is no block `away`"),
        ("call @g()", "2:6: there is no function `@g`"),
        ("a, b = call @f(x)", "2:1: expected 0 value(s), found 2"),
        ("poll poll", "2:6: expected the end of the line, found `poll`"),
    ];
    for (line, message) in in_body {
        let text = std::format!("func @f(x: i64) {{\n{line}\nreturn\n}}");
        assert_eq!(parse(&text, &Global).err().unwrap().to_string(), message);
    }
    let whole = [
        ("sir 2", "1:5: the text has version 2, and this release reads up to 1"),
        ("func @f() {\nreturn", "1:11: expected a `}` that closes this, found `{`"),
        ("import @f()\nimport @f()", "2:8: `@f` is already defined"),
        ("import @f() gc none", "1:16: there is no earlier strategy `none`"),
    ];
    for (text, message) in whole {
        assert_eq!(parse(text, &Global).err().unwrap().to_string(), message);
    }
}

#[test]
fn damaged_text_is_refused_or_round_trips() {
    let mut rng = fastrand::Rng::with_seed(1);
    let (original, mut accepted): (std::vec::Vec<char>, _) = (EVERY_FORM.chars().collect(), 0);
    for _ in 0..3000 {
        let mut text = original.clone();
        let at = rng.usize(..text.len() - 8);
        text.splice(at..at + rng.usize(..4), [original[rng.usize(..original.len())]]);
        if let Ok(module) = parse(&std::string::String::from_iter(text), &Global) {
            let printed = print(&module).to_string();
            assert_eq!(print(&parse(&printed, &Global).unwrap()).to_string(), printed);
            accepted += 1;
        }
    }
    assert!((50..2000).contains(&accepted), "{accepted}");
}
