//! Fails if reading, linking, compiling or instantiating any of many inputs takes more than 8 KiB
//! of a painted stack. The promise is about release builds:
//!
//! ```text
//! cargo run --release -p stillpoint-tests --bin stack-use
//! ```

use std::collections::BTreeMap;
use std::io;
use std::process::ExitCode;

use stillpoint_alloc::{MappedCode, System};
use stillpoint_bpf::{CompileOptions, Error, Image, Instance, Limits, Program, Target, Tier};
use stillpoint_tests::bpf::{TestHost, differential, generate, helpers};
use stillpoint_tests::painted::{self, stack_used_by};

const BUDGET: usize = 8 << 10;
/// How many generated programs are among the inputs.
const GENERATED: u64 = 300;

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
        let image = self.step("assemble", input, || Image::from_assembly(source, &System));
        self.load(input, &image);
    }
}

fn main() -> io::Result<ExitCode> {
    let mut deepest = Deepest::default();
    for (name, object) in painted::objects()? {
        deepest.object(&name, &object);
    }
    let mut linked = 0;
    for seed in 0..GENERATED {
        if let Ok(program) = differential::link(&generate::program(seed)) {
            deepest.compile(&format!("generated program {seed}"), &program);
            linked += 1;
        }
    }
    assert!(differential::are_enough(linked, GENERATED), "only {linked} generated programs link");
    for (name, source) in painted::extremes() {
        deepest.assembly(name, &source);
    }
    for (step, (used, input)) in &deepest.0 {
        println!("{step:18} {used:6} bytes  {input}");
    }
    let fits = deepest.0.values().all(|(used, _)| *used <= BUDGET);
    Ok(if fits { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
