//! Searching generated programs for one whose compiled code differs from the interpreter.

use std::num::NonZeroU64;
use std::ops::Range;

use stillpoint_codegen::text;

use super::case::{Case, TIERS};
use super::generate::{generate, generate_for_collector};
use super::isolate::isolate;
use super::shrink::shrink;

/// How many programs share a process, while none of them fails.
const BATCH: usize = 100;

/// Of the collector's stress. The longer ones let a program run against several slices of a cycle.
const PERIODS: [u64; 5] = [1, 2, 3, 7, 20];

/// A generated program that went wrong.
#[derive(Debug)]
pub struct Failure {
    /// The seed of the program.
    pub seed: u64,
    /// What went wrong.
    pub message: String,
}

impl Failure {
    /// The program as a file test, made as small as it will go.
    pub fn file_test(&self) -> String {
        let case = generate(self.seed, true);
        let (message, case) = shrink(&case).unwrap_or((self.message.clone(), case));
        format!("; seed {}: {}\n{case}", self.seed, message.replace('\n', " "))
    }
}

/// Everything that must hold of the program from `seed`.
///
/// # Safety
/// The process has been [set apart](isolate).
unsafe fn examine(seed: u64) -> Result<(), String> {
    let (case, bare) = (generate(seed, true), generate(seed, false));
    let expected = case.expected()?;
    for tier in TIERS {
        // SAFETY: the caller's promise is passed on.
        let object =
            unsafe { case.agrees(tier, &expected) }.map_err(|why| format!("{tier:?}: {why}"))?;
        let mut unchecked = Case {
            module: bare.module.try_clone().expect("there is memory"),
            arguments: Vec::new(),
            ..bare
        };
        unchecked.setup.options.verify = stillpoint_codegen::Verify::Never;
        if unchecked.compile(tier)?.1.code() != object.code() {
            return Err(format!("{tier:?}: debug records change the code"));
        }
    }
    if seed % 4 == 1 {
        let [twin, case] = generate_for_collector(seed, true);
        let (expected, period) = (twin.expected()?, PERIODS[seed as usize % 5]);
        for tier in TIERS {
            // SAFETY: the caller's promise is passed on, and the case is the twin of the expected one.
            unsafe { case.agrees_with_stress(tier, &expected, NonZeroU64::new(period)) }
                .map_err(|why| format!("{tier:?}, with a GC stress of {period}: {why}"))?;
        }
    }
    if seed.is_multiple_of(8) {
        let printed = text::print(&case.module).to_string();
        let reread = case.with_text(&printed)?;
        if text::print(&reread.module).to_string() != printed || reread.expected()? != expected {
            return Err("the text does not round-trip".into());
        }
    }
    Ok(())
}

/// Examines the programs from `seeds`, and gives those that fail as it comes to them.
pub fn search(seeds: Range<u64>) -> impl Iterator<Item = Failure> {
    let apart = |seeds: Range<u64>| {
        // SAFETY: this is what `isolate` runs.
        isolate(20, || seeds.into_iter().try_for_each(|it| unsafe { examine(it) }))
    };
    let batches =
        seeds.clone().step_by(BATCH).map(move |first| first..seeds.end.min(first + BATCH as u64));
    batches
        .filter(move |batch| apart(batch.clone()).is_err())
        .flatten()
        .filter_map(move |seed| Some(Failure { seed, message: apart(seed..seed + 1).err()? }))
}
