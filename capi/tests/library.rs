//! The header, and programs in C that link the freestanding library.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

const PACKAGE: &str = env!("CARGO_MANIFEST_DIR");
const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");
const TARGET: &str = "x86_64-unknown-linux-gnu";

/// What `command` prints, run in the package's folder. It must succeed.
fn output_of(command: &mut Command) -> String {
    let output = command.current_dir(PACKAGE).output();
    let output = output.unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{command:?}: {}\n{out}{err}", output.status);
    out.into_owned()
}

/// The library. Building it with the kernel's image reuses the crates that were built for that.
static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let target_dir = Path::new(SCRATCH).parent().unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--lib", "--profile", "kernel", "--target", TARGET]);
    cargo.args(["-p", "stillpoint-capi", "-p", "stillpoint-kernel"]);
    output_of(
        cargo.args(["--features", "stillpoint-kernel/image", "--target-dir"]).arg(target_dir),
    );
    target_dir.join(TARGET).join("kernel/libstillpoint_capi.a")
});

/// The example's Makefile, building into a folder of this `name`.
fn make(name: &str) -> (Command, PathBuf) {
    let (mut make, out) = (Command::new("make"), Path::new(SCRATCH).join(name));
    make.args(["--silent", "--always-make", "--file", "examples/kernel/Makefile"]);
    make.env("OUT", &out).env("LIBRARY", &*LIBRARY);
    (make, out)
}

#[test]
fn the_header_is_what_cbindgen_makes() {
    let package = Path::new(PACKAGE);
    let config = cbindgen::Config::from_file(package.join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config).with_src(package.join("src/lib.rs"));
    let (mut made, path) = (Vec::new(), package.join("include/stillpoint_host.h"));
    builder.generate().unwrap().write(&mut made);
    if env::var_os("STILLPOINT_BLESS").is_some() {
        fs::write(&path, &made).unwrap();
    }
    assert!(fs::read(path).unwrap() == made, "the header is stale: run with STILLPOINT_BLESS=1");
}

#[test]
fn the_library_needs_only_the_memory_functions() {
    let header = include_str!("../include/stillpoint_host.h");
    let declared = header.split([' ', '*']).filter_map(|word| Some(word.split_once('(')?.0));
    let functions: Vec<_> = declared.filter(|name| name.starts_with("sp_")).collect();
    assert!(functions.contains(&"sp_load"));
    let mut gcc = Command::new("gcc");
    gcc.args(["-nostdlib", "-static", "-Wl,--gc-sections,--entry=sp_load"]);
    gcc.args(functions.iter().map(|name| format!("-Wl,--require-defined={name}")));
    gcc.args(
        ["memcpy", "memmove", "memset", "memcmp"].map(|name| format!("-Wl,--defsym={name}=0")),
    );
    output_of(gcc.arg(&*LIBRARY).arg("-o").arg(Path::new(SCRATCH).join("whole-library")));
}

#[test]
fn a_host_in_c_can_use_every_function() {
    let (mut make, out) = make("c-host");
    output_of(make.arg("PROGRAM=tests/program.c").arg(out.join("program.o")));
    let mut gcc = Command::new("gcc");
    gcc.args(["-std=c11", "-Wall", "-Werror", "-Iinclude", "tests/host.c"]);
    output_of(gcc.arg(&*LIBRARY).arg("-o").arg(out.join("host")));
    assert_eq!(output_of(Command::new(out.join("host")).arg(out.join("program.o"))), "passed\n");
}

#[test]
fn a_kernel_in_c_boots_and_collects() {
    let console = output_of(&mut make("c-kernel").0);
    let number = |label| console.lines().find_map(|line| line.strip_prefix(label)?.parse().ok());
    assert_eq!(number("result: "), Some((1..=999_000u64).sum()), "{console}");
    assert!(number("collections: ") > Some(0) && number("objects moved: ") > Some(1000));
}
