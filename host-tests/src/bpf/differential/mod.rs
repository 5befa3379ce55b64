//! Runs a program on the interpreter and on compiled engines, and compares all that can be seen.
//!
//! Every program that links is compiled and run on every engine, and none may harm its host. Two
//! things are left out of the comparison: what depends on addresses, and the calls from the first
//! that hits a limit, since each engine counts time, stack and heap in its own way.

mod host;
mod oracle;
mod transcript;

use std::error::Error;
use std::time::Duration;

pub use host::{Host, link};
use oracle::Oracle;
use stillpoint_alloc::{MappedCode, System};
use stillpoint_bpf::{CompileOptions, FaultKind, Program, Target, Tier};
use stillpoint_codegen::{Compiler, Options, Verify};
use transcript::{CPUS, Transcript};

use super::Engine;
use super::generate::linux::RESIZING;
use crate::guard::forbid_global;

/// A run that takes more fuel than this counts as endless.
const FUEL: u64 = 1_000_000;
const HEAP: usize = 1 << 20;
/// How many spacings of addresses must give the same, before a difference is believed.
const SPACINGS: u32 = 64;
const FUZZED_SPACINGS: u32 = 1024;
/// How long compiled code may take over a call that the interpreter ended within its fuel.
pub const PATIENCE: Duration = Duration::from_secs(5);
/// How long it gets for a call that may never end.
const GLIMPSE: Duration = Duration::from_millis(2);
/// One in so many programs goes through the checkers even though all that it does is compared.
const CHECK_EVERY: u64 = 7;
/// One in so many is compiled to count its fuel.
const METER_EVERY: u64 = 5;
/// One in so many is analysed as if the budget ran short, at some step below [`LATEST_SHORTAGE`].
const IMPATIENT_EVERY: u64 = 11;
const LATEST_SHORTAGE: u64 = 4000;

/// How a program compared.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// All engines agree on everything, and this is how the first call ended.
    Same(Option<FaultKind>),
    /// It does not assemble or link.
    Refused,
    /// An engine ran out of time, stack or heap. They agree on the calls before that.
    HitLimit,
    /// Some of what it does changes with its addresses. The engines agree on the rest.
    DependsOnAddresses,
    /// This engine is wrong, in the way that the text says.
    Different(Engine, String),
}

/// Whether so many generated programs that are the [`Same`](Comparison::Same) are enough of `all`.
/// With fewer, a change to the generator or to the loader has made the search hollow.
pub fn are_enough(same: u64, all: u64) -> bool {
    // The slack is for chance, in a short run.
    same + 3 >= all * 9 / 10 && (same > 0 || all < 3)
}

/// Compares `engines` with the interpreter on `source`. `seed` picks the inputs, the GC stress and
/// the options.
pub fn compare(source: &str, seed: u64, engines: &[Engine]) -> Comparison {
    compare_with(source, seed, engines, Author::Generator, |program| program.clone())
}

/// As [`compare`], for a program that a fuzzer has steered. That seeks out the programs whose
/// results only seldom depend on addresses, and those that end on one engine alone.
pub fn compare_fuzzed(source: &str, seed: u64, engines: &[Engine]) -> Comparison {
    compare_with(source, seed, engines, Author::Fuzzer, |program| program.clone())
}

/// As [`compare`], but the engines get `source` with `from` replaced by `to`, which stands for a
/// miscompile.
pub fn compare_planted(
    source: &str,
    seed: u64,
    engines: &[Engine],
    from: &str,
    to: &str,
) -> Comparison {
    let planted = link(&source.replace(from, to));
    compare_with(source, seed, engines, Author::Generator, |program| {
        planted.as_ref().unwrap_or(program).clone()
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Author {
    Generator,
    Fuzzer,
}

/// How a seed has its program compiled.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Variant {
    Baseline,
    Native,
    /// Without masks.
    Trusted,
    TrustedNative,
    Hardened,
    Unchecked,
}

impl Variant {
    /// Unchecked mode is only for programs that keep its rules.
    fn of(seed: u64, may_be_unchecked: impl FnOnce() -> bool) -> Variant {
        match seed / 4 % 6 {
            0 => Variant::Baseline,
            1 => Variant::Trusted,
            2 => Variant::Hardened,
            3 if may_be_unchecked() => Variant::Unchecked,
            4 => Variant::TrustedNative,
            _ => Variant::Native,
        }
    }

    fn target(self, seed: u64) -> Target {
        match self {
            Variant::Baseline | Variant::Trusted | Variant::Unchecked => Target::default(),
            Variant::Native | Variant::TrustedNative => Target::native(),
            Variant::Hardened => Target::native().hardened(seed),
        }
    }

    fn apply(self, options: CompileOptions, seed: u64) -> CompileOptions {
        let options = options.target(self.target(seed));
        let options = if seed.is_multiple_of(METER_EVERY) { options.metered() } else { options };
        let options = match seed.is_multiple_of(IMPATIENT_EVERY) {
            true => options.impatient_from((seed.wrapping_mul(97) % LATEST_SHORTAGE) as u16),
            false => options,
        };
        match self {
            Variant::Baseline | Variant::Native | Variant::Hardened => options,
            Variant::Trusted | Variant::TrustedNative => options.trusted(),
            // SAFETY: the interpreter has run the program on the same inputs, with no fault.
            Variant::Unchecked => unsafe { options.unchecked() },
        }
    }
}

/// Compiles with the verifier after each pass and the register allocator's checker, and gives the
/// bytes to the byte checker.
fn run_checkers(
    program: &Program<'static, Host>,
    engine: Engine,
    options: &CompileOptions,
    mut target: Target,
) -> Result<(), Box<dyn Error>> {
    let mut settings = Options::new(if engine == Engine::Fast { Tier::Fast } else { Tier::Opt });
    (settings.checkable, settings.verify) = (true, Verify::EachPass);
    // The IR's own instructions do the masking.
    target.index_masking = false;
    let mut lowering = program.lower(options)?;
    let module = lowering.module_mut();
    let object = Compiler::new(&System, target, settings).compile(module);
    let object = object.map_err(|error| error.in_module(module).to_string())?;
    Ok(stillpoint_inspect::check(module, &object)?)
}

/// What is wrong with `found`, if anything.
fn difference(oracle: &mut Oracle, found: &Transcript, author: Author) -> Option<String> {
    // No limit and no choice of addresses excuses this.
    if found.has_corrupt_heap {
        return Some("it leaves a corrupt heap".into());
    }
    let expected = &oracle.expected;
    let may_stop_early = match found.limit {
        None | Some(FaultKind::Timeout) => false,
        // A compiled call takes more stack than an interpreted one counts for.
        Some(FaultKind::StackOverflow) if author == Author::Fuzzer => true,
        // Otherwise these runs are too short to near a limit, unless the interpreter hits one too.
        Some(_) => expected.limit.is_some(),
    };
    // The first part that is missing stands for the call that hit a limit.
    let compared = expected.parts.len().min(found.parts.len() + usize::from(!may_stop_early));
    let suspects: Vec<_> =
        (0..compared).filter(|&at| found.parts.get(at) != expected.parts.get(at)).collect();
    let spacings = if author == Author::Fuzzer { FUZZED_SPACINGS } else { SPACINGS };
    let at = oracle.first_that_binds(&suspects, spacings)?;
    let part = &oracle.expected.parts[at];
    Some(match (found.parts.get(at), found.limit) {
        (None, Some(limit)) => format!("it hits a limit in call {}: {limit}", part.call),
        (found, _) => format!(
            "call {}'s {} should be {}\nbut is {}",
            part.call,
            part.name,
            part.value,
            found.map_or("missing", |found| &found.value)
        ),
    })
}

fn compare_with(
    source: &str,
    seed: u64,
    engines: &[Engine],
    author: Author,
    alter: impl Fn(&Program<'static, Host>) -> Program<'static, Host>,
) -> Comparison {
    let Ok(program) = link(source) else { return Comparison::Refused };
    let limits = super::limits().heap(HEAP).cpus(CPUS).gc_stress([0, 1, 0, 7][seed as usize % 4]);
    let mut oracle = Oracle::new(&program, limits.fuel(FUEL), seed);
    if oracle.expected.has_corrupt_heap {
        return Comparison::Different(Engine::Interp, "it leaves a corrupt heap".into());
    }
    // Unchecked code has plain addresses, which do not move with the start of a packet.
    let variant = Variant::of(seed, || {
        let is_resize = |line: &str| {
            line == "call host_resize" || RESIZING.iter().any(|it| line == format!("call {it}"))
        };
        author == Author::Generator && !source.lines().any(is_resize) && oracle.allows_unchecked()
    });
    let mut hit_limit = oracle.expected.limit.is_some();
    for &engine in engines {
        let mut program = alter(&program);
        if let Some(options) = engine.options().map(|options| variant.apply(options, seed)) {
            if (hit_limit || oracle.depends_on_addresses() || seed.is_multiple_of(CHECK_EVERY))
                && let Err(flaw) = run_checkers(&program, engine, &options, variant.target(seed))
            {
                return Comparison::Different(engine, format!("a checker says: {flaw}"));
            }
            match forbid_global(|| program.compile(&options, &MappedCode)) {
                Ok(compiled) => program = compiled,
                Err(error) => return Comparison::Different(engine, error.to_string()),
            }
        }
        let patience = |call| Some(if call < oracle.calls_that_end { PATIENCE } else { GLIMPSE });
        let found = Transcript::record(&program, &limits, seed, patience);
        if let Some(text) = difference(&mut oracle, &found, author) {
            if !found.has_corrupt_heap && oracle.is_refused_memory_in(HEAP / 4) {
                return Comparison::HitLimit;
            }
            return Comparison::Different(engine, text);
        }
        hit_limit |= found.limit.is_some();
    }
    match oracle.expected.endings.first() {
        _ if oracle.depends_on_addresses() => Comparison::DependsOnAddresses,
        Some(&ending) if !hit_limit => Comparison::Same(ending),
        _ => Comparison::HitLimit,
    }
}

/// The fewest lines of `source` that `still_fails` accepts, as far as removing runs of them finds.
pub fn shrink(source: &str, mut still_fails: impl FnMut(&str) -> bool) -> String {
    let mut lines: Vec<_> = source.lines().collect();
    loop {
        let before = lines.len();
        let halves = std::iter::successors(Some(before / 2), |len| Some(len / 2));
        for len in halves.take_while(|&len| len > 3).chain([3, 2, 1]) {
            let mut at = 0;
            while at + len <= lines.len() {
                let shorter = [&lines[..at], &lines[at + len..]].concat();
                if still_fails(&shorter.join("\n")) {
                    lines = shorter;
                } else {
                    at += len.div_ceil(2);
                }
            }
        }
        if lines.len() == before {
            return lines.join("\n") + "\n";
        }
    }
}
