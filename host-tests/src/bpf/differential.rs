//! Runs a program on the interpreter and on compiled engines, and compares all that can be seen.

use std::ops::Range;
use std::ptr::NonNull;
use std::time::Duration;

use stillpoint_alloc::MappedCode;
use stillpoint_bpf::{
    Call, CompileOptions, Error, FaultKind, Handle, Helpers, Image, Instance, Limits, Loan, Object,
    Program, Ptr, Target, Trap,
};

use super::canary::{Fenced, FencedBytes};
use super::generate::MIN_MEMORY;
use super::{Engine, watchdog};
use crate::guard::forbid_global;

/// The entry that reads a program's globals for the comparison.
const AUDIT: &str = "audit";
/// Each instance is called this often, to see what its globals and heap keep and its loans lose.
const CALLS: u32 = 3;
const CPUS: u32 = 2;
/// A run that makes more jumps and calls than this counts as endless.
const FUEL: u64 = 20_000;
/// Tried on every program: one with low addresses, and two with round ones.
const FIRST_SPACINGS: [u32; 3] = [1, 30, 31];
/// How many other spacings of addresses must give the same, before a difference is believed.
const SPACINGS: u32 = 48;
const FUZZED_SPACINGS: u32 = 1024;
/// How long a fuzzed program's compiled code may run, which the interpreter ended within its fuel.
const PATIENCE: Duration = Duration::from_secs(5);
/// Those that imitate real addresses. A program runs unchecked only if they all give the same.
const REAL_SPACINGS: Range<u32> = 64..76;

/// How a program compared.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// All engines agree, and this is how the first call ended.
    Same(Option<FaultKind>),
    /// It does not assemble or link.
    Refused,
    /// An engine ran out of time, stack or heap.
    HitLimit,
    /// The interpreter itself gives other results when it spaces addresses differently.
    DependsOnAddresses,
    /// This engine is wrong, in the way that the text says.
    Different(Engine, String),
}

/// The context of the helpers that generated programs call.
pub struct Host {
    kept: Option<Handle>,
    lendable: [FencedBytes; 2],
}

fn helpers() -> Result<Helpers<'static, Host>, Error> {
    let mut helpers = Helpers::new(&Fenced);
    helpers.add(9, |_: &mut Call<Host>, _: u64, number: u32| number.rotate_left(5))?;
    helpers
        .add_named("host_new", |call: &mut Call<Host>, size: u64| call.scope.allocate(1, size))?;
    helpers.add_named("host_wrap", |call: &mut Call<Host>, object: Object| {
        let wrapper = call.scope.allocate(8, 1)?;
        call.scope.store(wrapper, object).map(|()| wrapper)
    })?;
    helpers.add_named("host_swap", |call: &mut Call<Host>, object: Object| {
        let Some(old) = call.context.kept.replace(call.scope.hold(object)?) else {
            return Ok(call.scope.number(0));
        };
        let object = call.scope.get(&old)?;
        call.scope.release(old).map(|()| object)
    })?;
    helpers.add_named("host_sum", |call: &mut Call<Host>, at: Ptr, len: u64| {
        call.scope
            .bytes(at, len)
            .map(|bytes| bytes.iter().map(|&byte| u64::from(byte)).sum::<u64>())
    })?;
    helpers.add_named("host_fill", |call: &mut Call<Host>, at: Ptr, len: u64| {
        call.scope.bytes_mut(at, len).map(|bytes| bytes.fill(len as u8))
    })?;
    helpers.add_named(
        "host_lend",
        |call: &mut Call<Host>, which: usize| -> Result<Option<Loan>, Trap> {
            let Some(buffer) = call.context.lendable.get_mut(which) else { return Ok(None) };
            // SAFETY: the context outlives the call, and uses its buffers only after it.
            unsafe { call.scope.lend(NonNull::from(buffer.bytes()), true) }.map(Some)
        },
    )?;
    Ok(helpers)
}

/// What one call did.
#[derive(Debug, PartialEq, Eq)]
struct Outcome {
    /// A fault has its details and its backtrace too.
    result: Result<u64, (FaultKind, String)>,
    /// The memory and then what the host lent, in hex.
    memory: String,
    /// The entries of each map for each CPU, in hex.
    maps: String,
    /// What the entry `audit` gives afterwards, if there is one.
    audit: Option<Result<u64, FaultKind>>,
    heap_verifies: bool,
}

/// Small bytes make loops and indices interesting. A few inputs are too short.
fn input(random: &mut fastrand::Rng) -> Vec<u8> {
    let len = if random.u32(..40) == 0 {
        random.usize(..MIN_MEMORY)
    } else {
        MIN_MEMORY + random.usize(..9)
    };
    let limit = random.choice([3, 9, 255, 255]).expect("there are choices");
    (0..len).map(|_| random.u8(..=limit)).collect()
}

fn entries_of_maps(instance: &mut Instance<'static, Host>) -> String {
    let (program, mut entries) = (instance.program().clone(), Vec::new());
    for ((name, _), cpu) in program.maps().flat_map(|map| (0..CPUS).map(move |cpu| (map, cpu))) {
        instance.set_cpu(cpu);
        instance.map(name).expect("the program has it").for_each(|key, value| {
            entries.push(format!("{name}/{cpu}/{}={}", hex::encode(key), hex::encode(value)));
        });
    }
    entries.sort();
    entries.join(" ")
}

/// What each call does, or the limit that one hits.
fn observe(
    program: &Program<'static, Host>,
    limits: &Limits,
    seed: u64,
    patience: Option<Duration>,
) -> Result<Vec<Outcome>, FaultKind> {
    let mut random = fastrand::Rng::with_seed(seed);
    let host =
        Host { kept: None, lendable: [1, 2].map(|byte| FencedBytes::new(&[byte; MIN_MEMORY])) };
    let instance = forbid_global(|| Instance::new(program, host, limits));
    let mut instance = instance.map_err(|_| FaultKind::OutOfMemory)?;
    let _watch = patience.map(|patience| watchdog::watch(instance.canceller(), patience));
    let call = |number| {
        instance.set_cpu(number);
        instance.set_ingress(random.u32(..4), number);
        if random.u32(..4) == 0 {
            forbid_global(|| instance.collect());
        }
        let mut memory = FencedBytes::new(&input(&mut random));
        let result = super::call(&mut instance, memory.bytes());
        let result = result.map_err(|fault| (fault.kind(), program.explain(&fault).to_string()));
        if let Err((
            limit @ (FaultKind::Timeout | FaultKind::StackOverflow | FaultKind::OutOfMemory),
            _,
        )) = result
        {
            return Err(limit);
        }
        let regions = [&mut memory].into_iter().chain(&mut instance.context_mut().lendable);
        let memory = regions.map(|region| hex::encode(region.bytes()) + " ").collect();
        let audit = program.entry(AUDIT).map(|audit| {
            forbid_global(|| instance.call(audit, &mut [])).map_err(|fault| fault.kind())
        });
        let heap_verifies = forbid_global(|| instance.verify_heap());
        Ok(Outcome { result, memory, maps: entries_of_maps(&mut instance), audit, heap_verifies })
    };
    (0..CALLS).map(call).collect()
}

fn describe(expected: &[Outcome], found: &[Outcome]) -> Option<String> {
    let (call, (expected, found)) =
        expected.iter().zip(found).enumerate().find(|(_, (a, b))| a != b)?;
    Some(match () {
        _ if expected.result != found.result => {
            format!("call {call} should give {:x?}\nbut gives {:x?}", expected.result, found.result)
        }
        _ if expected.maps != found.maps => {
            format!(
                "call {call} should leave the maps {}\nbut leaves {}",
                expected.maps, found.maps
            )
        }
        _ if expected.audit != found.audit => {
            format!(
                "call {call}'s audit should give {:x?}\nbut gives {:x?}",
                expected.audit, found.audit
            )
        }
        _ => format!("call {call} should leave {}\nbut leaves {}", expected.memory, found.memory),
    })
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

/// A generated program with its helpers.
pub fn link(source: &str) -> Result<Program<'static, Host>, Error> {
    let has_audit = source.lines().any(|line| line.strip_suffix(':') == Some(AUDIT));
    let entries: &[_] = if has_audit { &["entry", AUDIT] } else { &[] };
    forbid_global(|| {
        Program::with_entries(&Image::from_assembly(source, &Fenced)?, &helpers()?, entries)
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

    fn apply(self, options: CompileOptions, seed: u64) -> CompileOptions {
        match self {
            Variant::Baseline => options,
            Variant::Native => options.target(Target::native()),
            Variant::Trusted => options.trusted(),
            Variant::TrustedNative => options.trusted().target(Target::native()),
            Variant::Hardened => options.target(Target::native().hardened(seed)),
            // SAFETY: the interpreter has run the program on the same inputs, with no fault.
            Variant::Unchecked => unsafe { options.unchecked() },
        }
    }
}

fn compare_with(
    source: &str,
    seed: u64,
    engines: &[Engine],
    author: Author,
    alter: impl Fn(&Program<'static, Host>) -> Program<'static, Host>,
) -> Comparison {
    let Ok(program) = link(source) else { return Comparison::Refused };
    let limits = super::limits()
        .heap(1 << 20)
        .cpus(CPUS)
        .fuel(FUEL)
        .gc_stress([0, 1, 0, 7][seed as usize % 4]);
    let interpret = |spacing| observe(&program, &limits.spacing(spacing), seed, None).ok();
    let Some(expected) = interpret(0) else { return Comparison::HitLimit };
    let varies = |spacing| interpret(spacing).as_ref() != Some(&expected);
    // One that does depend on addresses might not even end on another engine.
    if FIRST_SPACINGS.into_iter().any(varies) {
        return Comparison::DependsOnAddresses;
    }
    let is_fuzzed = author == Author::Fuzzer;
    let (spacings, patience) =
        if is_fuzzed { (FUZZED_SPACINGS, Some(PATIENCE)) } else { (SPACINGS, None) };
    let variant = Variant::of(seed, || {
        !is_fuzzed
            && expected
                .iter()
                .all(|call| call.result.is_ok() && !matches!(call.audit, Some(Err(_))))
            && !REAL_SPACINGS.into_iter().any(varies)
    });
    for &engine in engines {
        let altered = alter(&program);
        let compile =
            |options| forbid_global(|| altered.compile(&variant.apply(options, seed), &MappedCode));
        let difference = match engine.options().map_or_else(|| Ok(altered.clone()), compile) {
            Err(error) => return Comparison::Different(engine, error.to_string()),
            Ok(compiled) => match observe(&compiled, &limits, seed, patience) {
                // No choice of addresses excuses this.
                Ok(found) if !found.iter().all(|call| call.heap_verifies) => {
                    return Comparison::Different(engine, "it leaves a corrupt heap".into());
                }
                Ok(found) => describe(&expected, &found),
                // A compiled call takes more stack than an interpreted one counts for.
                Err(FaultKind::StackOverflow) if is_fuzzed => return Comparison::HitLimit,
                // These runs are too short to reach a limit that the interpreter did not.
                Err(limit) => Some(format!("it hits a limit: {limit}")),
            },
        };
        match difference {
            Some(_) if (2..spacings).any(varies) => return Comparison::DependsOnAddresses,
            Some(text) => return Comparison::Different(engine, text),
            None => {}
        }
    }
    Comparison::Same(expected[0].result.as_ref().err().map(|(kind, _)| *kind))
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
