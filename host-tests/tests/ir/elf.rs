//! ELF objects, as LLVM's reader, the system's linker and gdb take them.

use std::fs;
use std::path::Path;
use std::process::Command;

use stillpoint_alloc::System;
use stillpoint_codegen::ir::{Module, Type};
use stillpoint_codegen::tables::{Location, StackMaps};
use stillpoint_codegen::x64::Object;
use stillpoint_codegen::{Tier, text};
use stillpoint_inspect::{ElfError, Source, elf};
use stillpoint_tests::ir::{Setup, generate};

use crate::TIERS;

const PROGRAM: &str = include_str!("linked.sir");

/// The standard output of `command`, which must succeed in `folder` without a warning.
fn output(folder: &Path, command: &[&str]) -> String {
    let output = Command::new(command[0]).args(&command[1..]).current_dir(folder).output();
    let output =
        output.unwrap_or_else(|error| panic!("`make test` installs {}: {error}", command[0]));
    let [out, errors] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success() && !errors.contains("warning"), "{command:?}:\n{out}{errors}");
    out
}

/// LLVM's reader under its plain name, or with the version that Debian gives it.
fn llvm_tool(name: &str) -> String {
    let mut names =
        [name.into()].into_iter().chain((14..30).rev().map(|it| format!("{name}-{it}")));
    names.find(|it| Command::new(it).arg("--version").output().is_ok()).unwrap_or(name.into())
}

fn compiled(source: &str, tier: Tier) -> (Module<'static>, Object<'static>) {
    let (mut module, mut setup) =
        (text::parse_with_lines(source, &System).unwrap(), Setup::default());
    setup.options.all_lines = true;
    let object = setup.compile(&mut module, tier, None).unwrap();
    (module, object)
}

/// A location as `llvm-readobj` words it. A wide constant's index is left out.
fn worded(location: Location, size: u32) -> String {
    let place = match location {
        Location::Register(reg) => format!("Register R#{}", reg.dwarf()),
        Location::Stack(offset) => format!("Indirect [R#6 + {offset}]"),
        Location::Address(offset) => format!("Direct R#6 + {offset}"),
        Location::Constant(bits) if bits as i32 as u64 == bits => {
            format!("Constant {}", bits as u32)
        }
        Location::Constant(bits) => format!("({bits})"),
    };
    format!("{place}, size: {size}")
}

/// The ends of the lines that `llvm-readobj` must print about records and their locations.
fn expected_records(object: &Object<'_>) -> Vec<String> {
    let mut lines = Vec::new();
    for safepoint in StackMaps::parse(object.stack_maps()).unwrap().iter() {
        let (map, offset) = (safepoint.map, safepoint.offset);
        let start = object.functions().iter().rfind(|it| it.start < offset).unwrap().start;
        let id = map.deopt().last().map_or(0xabcd_ef00, |frame| frame.id());
        lines.push(format!("Record ID: {id}, instruction offset: {}", offset - start));
        let deopt: Vec<_> = map.deopt().flat_map(|frame| frame.values()).collect();
        lines.extend([0, 0, deopt.len() as u64].map(|word| worded(Location::Constant(word), 8)));
        lines.extend(deopt.iter().map(|value| worded(value.location, value.size)));
        let ranges =
            map.ranges().flat_map(|it| (0..it.words as i32).map(move |i| it.offset + 8 * i));
        let bases = map
            .roots()
            .chain(ranges.map(Location::Stack))
            .chain(map.constants().map(Location::Constant));
        let pairs =
            bases.map(|base| [base; 2]).chain(map.derived().map(|it| [it.base, it.derived]));
        lines.extend(pairs.flatten().map(|location| worded(location, 8)));
    }
    lines
}

#[test]
fn llvm_reads_the_same_maps_as_our_table_has() {
    let (folder, mut all) = (tempfile::tempdir().unwrap(), String::new());
    let (readobj, dwarfdump) = (llvm_tool("llvm-readobj"), llvm_tool("llvm-dwarfdump"));
    let kinds = ["Register", "Direct", "Indirect", "Constant ", "ConstantIndex"];
    for (seed, tier) in (0..200).zip(TIERS.into_iter().cycle()) {
        // Some kinds of location are rare, so the programs go on until each has turned up.
        if seed >= 16 && kinds.iter().all(|kind| all.contains(kind)) {
            break;
        }
        let mut case = generate(seed, true);
        case.setup.options.all_lines = true;
        let (module, object) = case.compile(tier).unwrap();
        fs::write(folder.path().join("a.o"), elf(&module, &object, Some(&"a.sir")).unwrap())
            .unwrap();
        output(folder.path(), &[&dwarfdump, "--verify", "a.o"]);
        let dump = output(folder.path(), &[&readobj, "--stackmap", "a.o"]);
        assert!(dump.contains("LLVM StackMap Version: 3"));
        let found: Vec<_> =
            dump.lines().filter(|it| it.contains("Record ID") || it.contains(", size: ")).collect();
        let expected = expected_records(&object);
        assert_eq!(found.len(), expected.len(), "{dump}");
        found
            .iter()
            .zip(&expected)
            .for_each(|(found, end)| assert!(found.ends_with(end), "{found} for {end}"));
        all += &dump;
    }
    for kind in kinds {
        assert!(all.contains(kind), "no location is {kind}");
    }
}

struct Named;

impl Source for Named {
    fn path(&self) -> &str {
        "linked.sir"
    }

    fn variable(&self, _: u32, number: u32) -> Option<(&str, Type)> {
        Some((["total", "scaled", "side"][number as usize], Type::I64))
    }
}

/// A folder with the program `linked`, made from `linked.c` and `linked.sir`.
fn linked(tier: Tier) -> tempfile::TempDir {
    let (folder, (module, object)) = (tempfile::tempdir().unwrap(), compiled(PROGRAM, tier));
    let bytes = elf(&module, &object, Some(&Named)).unwrap();
    let files = [
        ("linked.o", &bytes[..]),
        ("main.c", include_bytes!("linked.c")),
        ("linked.sir", PROGRAM.as_bytes()),
    ];
    files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    output(
        folder.path(),
        &["cc", "-O1", "-g", "-pie", "-fPIE", "main.c", "linked.o", "-o", "linked"],
    );
    folder
}

#[test]
fn a_c_program_links_calls_unwinds_and_collects() {
    for tier in TIERS {
        let folder = linked(tier);
        let printed = output(folder.path(), &[folder.path().join("linked").to_str().unwrap()]);
        assert_eq!(printed, "mixed 139.5\nunwound to main\nmoved 1 root, read 42\narea 58\n");
    }
}

#[test]
fn gdb_stops_on_a_line_and_prints_variables() {
    let line = |marker| 1 + PROGRAM.lines().position(|line| line.ends_with(marker)).unwrap();
    let [inner, outer] =
        ["; inner stop", "; outer stop"].map(|it| format!("break linked.sir:{}", line(it)));
    for tier in TIERS {
        let steps = [
            &inner,
            &outer,
            "run",
            "print side",
            "backtrace",
            "continue",
            "print total",
            "print scaled",
        ];
        let steps = steps.into_iter().flat_map(|step| ["-ex", step]);
        let quiet = [
            "gdb",
            "-nx",
            "-batch",
            "-iex",
            "set debuginfod enabled off",
            "-iex",
            "set disable-randomization off",
            "linked",
        ];
        let printed =
            output(linked(tier).path(), &quiet.into_iter().chain(steps).collect::<Vec<_>>());
        for expected in
            ["$1 = 7", "$2 = 49", "$3 = 9", "#0  square ", "#1  area ", " in main ", "; outer stop"]
        {
            assert!(printed.contains(expected), "{tier:?} lacks `{expected}`:\n{printed}");
        }
    }
}

#[test]
fn a_name_that_cannot_be_a_symbol_is_refused() {
    let twice = "func @f() {\nreturn\n}\nfunc @f#2() {\nreturn\n}";
    for (source, name) in [(twice, "f"), ("func @\"a\\00\"() {\nreturn\n}", "a\0")] {
        let (module, object) = compiled(source, Tier::Fast);
        assert_eq!(elf(&module, &object, None), Err(ElfError::BadName(name.into())));
    }
}
