//! The public conformance suite, from the folder `shared` beside the repository.

use std::io::Write;
use std::process::{Command, Output, Stdio};

use stillpoint_alloc::{MappedCode, System};
use stillpoint_bpf::{CompileOptions, ErrorKind, Image, Program, Target, Tier};
use stillpoint_tests::bpf::conformance::{Case, parse_hex, parse_result};
use stillpoint_tests::bpf::{Engine, assemble, call, helpers, instantiate, limits, run};
use stillpoint_tests::shared_data;

const PROGRAMS: usize = 313;

/// A row of `assembled.tsv`.
struct Assembled {
    name: String,
    result: u64,
    memory: Vec<u8>,
    code: Vec<u8>,
}

fn assembled() -> Vec<Assembled> {
    let Some(path) = shared_data("conformance/assembled.tsv") else { return Vec::new() };
    let row = |line: &str| {
        let [name, result, memory, code] = line.split('\t').collect::<Vec<_>>().try_into().unwrap();
        let (memory, code) = (parse_hex(memory).unwrap(), parse_hex(code).unwrap());
        Assembled { name: name.into(), result: parse_result(result), memory, code }
    };
    let rows: Vec<_> = std::fs::read_to_string(path).unwrap().lines().map(row).collect();
    assert_eq!(rows.len(), PROGRAMS);
    rows
}

fn cases(folder: &str, prefix: &str, count: usize) -> Vec<Case> {
    let Some(path) = shared_data(&format!("conformance/{folder}")) else { return Vec::new() };
    let mut cases = Case::read_all(&path);
    cases.retain(|case| case.name.starts_with(prefix));
    assert_eq!(cases.len(), count);
    cases
}

fn bytecode(image: &Image) -> Vec<u8> {
    image.bytecode().flatten().collect()
}

#[test]
fn every_program_passes_from_its_assembly() {
    for case in cases("tests", "", PROGRAMS) {
        let (image, expected) =
            (assemble(case.section("asm")), parse_result(case.section("result")));
        for engine in Engine::selected() {
            let result = run(&image, engine, &mut case.bytes("mem"));
            assert_eq!(result, Ok(expected), "{} on {engine:?}", case.name);
        }
    }
}

#[test]
fn every_program_passes_from_its_bytes() {
    for row in assembled() {
        let image = Image::from_bytecode(&row.code, &System).unwrap();
        for engine in Engine::selected() {
            let result = run(&image, engine, &mut row.memory.clone());
            assert_eq!(result, Ok(row.result), "{} on {engine:?}", row.name);
        }
    }
}

#[test]
fn every_program_passes_with_all_hardening_on() {
    let target = Target::default().hardened(0x1234_5678_9abc_def1);
    for row in assembled() {
        let program =
            Program::new(&Image::from_bytecode(&row.code, &System).unwrap(), &helpers()).unwrap();
        for tier in [Tier::Opt, Tier::Fast] {
            let compiled =
                program.compile(&CompileOptions::new().tier(tier).target(target), &MappedCode);
            let result =
                call(&mut instantiate(&compiled.unwrap(), &limits()), &mut row.memory.clone());
            assert_eq!(result, Ok(row.result), "{} on {tier:?}", row.name);
        }
    }
}

#[test]
fn the_assembler_gives_the_suites_bytes_and_reads_the_disassembly() {
    let cases = cases("tests", "", PROGRAMS);
    for row in assembled() {
        let case = cases.iter().find(|case| case.name == row.name).unwrap();
        assert_eq!(bytecode(&assemble(case.section("asm"))), row.code, "{}", row.name);
        let text = Image::from_bytecode(&row.code, &System).unwrap().disassembly().to_string();
        assert_eq!(bytecode(&assemble(&text)), row.code, "{text}");
    }
}

#[test]
fn reserved_fields_are_refused() {
    for case in cases("negative", "unused-", 45) {
        let image = Image::from_bytecode(&case.bytes("raw"), &System).unwrap();
        let error = Program::new(&image, &helpers()).expect_err(&case.name);
        let field = case.name.rsplit('-').next().unwrap();
        assert!(matches!(error.kind(), ErrorKind::Instruction(_)), "{}: {error}", case.name);
        assert!(
            error.to_string().contains(&format!("its {field} field")),
            "{}: {error}",
            case.name
        );
    }
}

#[test]
fn invalid_assembly_is_refused() {
    for case in cases("negative", "invalid_", 11) {
        // This one's mistake is a section title, so the assembler gets that as text.
        let is_title = case.name == "invalid_unknown_directive";
        let source = if is_title { "-- Unknown directive" } else { case.section("asm") };
        let error = Image::from_assembly(source, &System).expect_err(&case.name);
        assert!(matches!(error.kind(), ErrorKind::Syntax(_)), "{}: {error}", case.name);
        assert_eq!(error.line(), Some(1), "{}", case.name);
    }
}

fn plugin(arguments: &[&str], program: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_conformance-plugin"));
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(program.as_bytes()).unwrap();
    child.wait_with_output().unwrap()
}

#[test]
fn the_plugin_speaks_the_runners_protocol() {
    let second_byte = "71 10 01 00 00 00 00 00 95 00 00 00 00 00 00 00 ";
    assert_eq!(plugin(&["aa bb "], second_byte).stdout, b"bb\n");
    assert_eq!(plugin(&["aa bb", "--tier", "interp"], second_byte).stdout, b"bb\n");

    let object = stillpoint_tests::bpf::Clang::default().source("int f(void) { return 0x2a; }");
    assert_eq!(plugin(&["--elf"], &hex::encode(object)).stdout, b"2a\n");

    let faulted = plugin(&[], second_byte);
    assert!(!faulted.status.success());
    assert!(faulted.stderr.starts_with(b"out of bounds"));
}
