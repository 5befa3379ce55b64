//! Fails if reading, linking, compiling or instantiating any of many inputs takes more than 8 KiB
//! of a painted stack. The promise is about release builds:
//!
//! ```text
//! cargo run --release -p stillpoint-tests --bin stack-use
//! ```

use std::collections::BTreeMap;
use std::fs;
use std::process::ExitCode;

use stillpoint_alloc::{MappedCode, System};
use stillpoint_bpf::{CompileOptions, Error, Image, Instance, Limits, Program, Target, Tier};
use stillpoint_tests::bpf::{Clang, TestHost, differential, generate, helpers, xdp_filter};
use stillpoint_tests::painted::stack_used_by;

const BUDGET: usize = 8 << 10;

/// The most that each step took, and on which input.
#[derive(Default)]
struct Deepest(BTreeMap<&'static str, (usize, String)>);

impl Deepest {
    fn step<T>(
        &mut self,
        step: &'static str,
        input: &str,
        job: impl Fn() -> Result<T, Error>,
    ) -> T {
        let mut result = None;
        let used = stack_used_by(|| result = Some(job()));
        let deepest = self.0.entry(step).or_default();
        *deepest = (used, input.into()).max(deepest.clone());
        result.expect("the job ran").unwrap_or_else(|error| panic!("{input}: {error}"))
    }

    fn compile<C: 'static>(
        &mut self,
        input: &str,
        program: &Program<'static, C>,
    ) -> Program<'static, C> {
        let hardened = CompileOptions::new().target(Target::native().hardened(1));
        self.step("compile, fast", input, || {
            program.compile(&CompileOptions::new().tier(Tier::Fast), &MappedCode)
        });
        self.step("compile, hardened", input, || program.compile(&hardened, &MappedCode));
        self.step("compile, opt", input, || program.compile(&CompileOptions::new(), &MappedCode))
    }

    fn load(&mut self, input: &str, image: &Image) {
        let helpers = helpers();
        let program = self.step("link", input, || Program::new(image, &helpers));
        for program in [self.compile(input, &program), program] {
            self.step("instantiate", input, || {
                Instance::new(&program, TestHost::default(), &Limits::new())
            });
        }
    }

    fn object(&mut self, input: &str, object: &[u8]) {
        let image = self.step("read ELF", input, || Image::from_elf(object, &System));
        self.load(input, &image);
    }

    fn assembly(&mut self, input: &str, source: &str) {
        let source = source.replace(';', "\n");
        let image = self.step("assemble", input, || Image::from_assembly(&source, &System));
        self.load(input, &image);
    }
}

fn repeat(count: u32, text: impl Fn(u32) -> String) -> String {
    (0..count).map(text).collect()
}

/// Inputs on which a recursive algorithm would go deep.
fn extremes() -> [(&'static str, String); 6] {
    let straight =
        "ldxb r2, [r1+1]; add r0, r2; mul r0, r0; stxb [r1], r0;".repeat(250_000) + "exit";
    let loops = repeat(1000, |i| format!("l{i}: add r0, 1;"))
        + &repeat(1000, |i| format!("ldxb r2, [r1]; jgt r2, r0, l{};", 999 - i))
        + "exit";
    let branches = repeat(5000, |i| format!("ldxh r2, [r1]; jeq r2, {i}, e{i};"))
        + &repeat(5000, |i| format!("e{}: stxh [r1+2], r2;", 4999 - i))
        + "exit";
    let cases = "ldxh r2, [r1];".to_string()
        + &repeat(10_000, |i| format!("jeq r2, {}, c{i};", i * 7919 % 10_007))
        + &repeat(10_000, |i| format!("c{i}: mov r0, {i}; exit;"));
    let calls =
        repeat(10_000, |i| format!("f{i}: call f{}; add r0, 1; exit;", i + 1)) + "f10000: exit";
    let sites = "mov r1, 8; mov r2, 1; call gc_calloc; stxdw [r0], r6; mov r6, r0;".repeat(5000)
        + &"ldxdw r0, [r0];".repeat(5000)
        + "exit";
    [
        ("1,000,000 instructions in one block", straight),
        ("loops 1,000 deep", loops),
        ("branches 5,000 deep", branches),
        ("a 10,000-way branch", cases),
        ("calls 10,000 deep", calls),
        ("a chain of 5,000 allocation sites", sites),
    ]
}

fn main() -> std::io::Result<ExitCode> {
    let mut deepest = Deepest::default();
    for folder in ["cases/legal", "cases/faulty", "workloads/plain", "workloads/managed"] {
        for entry in fs::read_dir(stillpoint_tests::repository().join("host-tests").join(folder))? {
            let entry = entry?;
            deepest.object(
                &entry.file_name().to_string_lossy(),
                &Clang::default().file(&entry.path()),
            );
        }
    }
    for trial in xdp_filter::trials() {
        deepest.object("xdp-filter", &fs::read(trial.object)?);
    }
    for seed in 0..300 {
        if let Ok(program) = differential::link(&generate::program(seed)) {
            deepest.compile(&format!("generated program {seed}"), &program);
        }
    }
    for (name, source) in extremes() {
        deepest.assembly(name, &source);
    }
    for (step, (used, input)) in &deepest.0 {
        println!("{step:18} {used:6} bytes  {input}");
    }
    let fits = deepest.0.values().all(|(used, _)| *used <= BUDGET);
    Ok(if fits { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
