//! The header, and programs in C that link the freestanding library.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use stillpoint_tests::bpf::Clang;
use stillpoint_tests::painted;

const PACKAGE: &str = env!("CARGO_MANIFEST_DIR");
const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");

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
    let target = env::var("STILLPOINT_KERNEL_TARGET").unwrap_or("x86_64-unknown-linux-gnu".into());
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--lib", "--profile", "kernel", "--target", &target]);
    cargo.args(["-p", "stillpoint-capi", "-p", "stillpoint-kernel"]);
    output_of(
        cargo.args(["--features", "stillpoint-kernel/image", "--target-dir"]).arg(target_dir),
    );
    target_dir.join(target).join("kernel/libstillpoint_capi.a")
});

/// The example's Makefile, building into a folder of this `name`.
fn make(name: &str) -> (Command, PathBuf) {
    let (mut make, out) = (Command::new("make"), Path::new(SCRATCH).join(name));
    make.args(["--silent", "--always-make", "--file", "examples/kernel/Makefile"]);
    make.env("OUT", &out).env("LIBRARY", &*LIBRARY);
    (make, out)
}

/// The program `tests/NAME.c`, built into `out`. Binding symbols lazily would take a lot of stack.
fn hosted(name: &str, out: &Path) -> Command {
    let mut gcc = Command::new("gcc");
    gcc.args([
        "-std=c11",
        "-Wall",
        "-Werror",
        "-Wl,-znow",
        "-Iinclude",
        &format!("tests/{name}.c"),
    ]);
    output_of(gcc.arg(&*LIBRARY).arg("-o").arg(out.join(name)));
    Command::new(out.join(name))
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

fn declared_functions() -> Vec<&'static str> {
    let header = include_str!("../include/stillpoint_host.h");
    let declared = header.split([' ', '*']).filter_map(|word| Some(word.split_once('(')?.0));
    let functions: Vec<_> = declared.filter(|name| name.starts_with("sp_")).collect();
    assert!(functions.contains(&"sp_load"));
    functions
}

#[test]
fn the_library_needs_only_the_memory_functions() {
    let functions = declared_functions();
    let mut gcc = Command::new("gcc");
    gcc.args(["-nostdlib", "-static", "-Wl,--gc-sections,--entry=sp_load"]);
    gcc.args(functions.iter().map(|name| format!("-Wl,--require-defined={name}")));
    gcc.args(
        ["memcpy", "memmove", "memset", "memcmp"].map(|name| format!("-Wl,--defsym={name}=0")),
    );
    output_of(gcc.arg(&*LIBRARY).arg("-o").arg(Path::new(SCRATCH).join("whole-library")));
}

#[test]
fn the_hosts_in_c_use_every_function() {
    let hosts = [
        include_str!("fixture.h"),
        include_str!("host.c"),
        include_str!("boundary.c"),
        include_str!("linux.c"),
    ]
    .concat();
    let mut unused = declared_functions();
    unused.retain(|name| !hosts.contains(&format!("{name}(")));
    assert_eq!(unused, [""; 0]);
}

#[test]
fn a_host_in_c_describes_contexts_helpers_and_maps() {
    assert_eq!(output_of(&mut hosted("boundary", Path::new(SCRATCH))), "passed\n");
}

#[test]
fn a_host_in_c_answers_linuxs_helpers() {
    assert_eq!(output_of(&mut hosted("linux", Path::new(SCRATCH))), "passed\n");
}

#[test]
fn a_host_in_c_runs_a_managed_program() {
    let (mut make, out) = make("c-host");
    output_of(make.arg("PROGRAM=tests/program.c").arg(out.join("program.o")));
    assert_eq!(output_of(hosted("host", &out).arg(out.join("program.o"))), "passed\n");
}

#[test]
fn the_last_releases_host_still_works() {
    let (mut make, out) = make("released-host");
    let object = out.join("program.o");
    output_of(make.arg("PROGRAM=../host-tests/released/examples/list.c").arg(&object));
    assert_eq!(output_of(hosted("released", &out).arg(object)), "0xf423f\n");
}

/// Fails unless each step that `stack.c` makes in this `mode` takes at most `budget` bytes.
fn fits_the_stack(mode: &str, budget: usize, inputs: impl IntoIterator<Item = (String, Vec<u8>)>) {
    let out = Path::new(SCRATCH).join(format!("stack-{mode}"));
    fs::create_dir_all(&out).unwrap();
    let mut stack = hosted("stack", &out);
    stack.arg(mode);
    for (name, bytes) in inputs {
        fs::write(out.join(&name), bytes).unwrap();
        stack.arg(out.join(name));
    }
    let report = output_of(&mut stack);
    let bytes = |line: &&str| line.split(' ').next().unwrap().parse::<usize>().unwrap();
    let deepest = report.lines().max_by_key(bytes).unwrap();
    println!("{deepest}");
    assert!((budget / 2..=budget).contains(&bytes(&deepest)), "{deepest}");
}

#[test]
fn loading_and_compiling_take_7000_bytes_of_stack() {
    let extremes = painted::extremes().map(|(name, source)| (name.into(), source.into()));
    // The first is by far the largest, so only a full run takes it.
    let extremes = extremes.into_iter().skip(env::var_os("STILLPOINT_FULL").is_none().into());
    fits_the_stack("compile", 7000, painted::objects().unwrap().into_iter().chain(extremes));
}

#[test]
fn a_run_keeps_to_the_default_stack_limit() {
    let object = Clang::default().source(
        r#"struct { __uint(type, BPF_MAP_TYPE_LRU_HASH); __type(key, u64); __type(value, u64);
                    __uint(max_entries, 8); } seen SEC(".maps");
        void *volatile kept;
        __attribute__((noinline)) static u64 dive(u64 depth) {
            void **volatile node = gc_alloc(depth % 2 ? 4000 : 40000);
            memcpy(node, (void *)&kept, depth % 2 * 8);
            kept = node;
            bpf_printk("%d %p", depth, node);
            bpf_map_update_elem(&seen, node + 1, node + 1, BPF_ANY);
            return dive(depth + 1) % 7 + gc_len(node);
        }
        u64 entry(void) { return dive(0); }"#,
    );
    // The helpers and the allocator come on top of the limit.
    fits_the_stack("run", (8 + 1) << 10, [("recursion".into(), object)]);
}

#[test]
fn a_kernel_in_c_boots_and_collects() {
    let console = output_of(&mut make("c-kernel").0);
    let number = |label| console.lines().find_map(|line| line.strip_prefix(label)?.parse().ok());
    assert_eq!(number("result: "), Some((1..=999_000u64).sum()), "{console}");
    assert!(number("collections: ") > Some(0) && number("objects moved: ") > Some(1000));
}
