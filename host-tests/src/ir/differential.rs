//! Searching generated programs for one whose compiled code differs from the interpreter.

use std::num::NonZeroU64;
use std::ops::Range;

use stillpoint_codegen::text;

use super::case::{Case, TIERS};
use super::generate::{generate, generate_for_collector};
use super::isolate::{ENDLESS, isolate};
use super::shrink::shrink;

/// How many programs share a process, while none of them fails.
const BATCH: usize = 100;

/// Of the collector's stress. The longer ones let a program run against several slices of a cycle.
const PERIODS: [u64; 5] = [1, 2, 3, 7, 20];

/// A generated program that went wrong.
#[derive(Debug)]
pub struct Failure {
    /// The seed of the program, or the first of some that only fail together.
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
        // SAFETY: the process is set apart, and `expected` is this case's.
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
            // SAFETY: the process is set apart, and the case is the twin of the expected one.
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
    search_with(seeds, |seeds| {
        // SAFETY: this is what `isolate` runs.
        isolate(20, || seeds.into_iter().try_for_each(|it| unsafe { examine(it) }))
    })
}

/// The same, where `apart` examines some seeds in one new process.
fn search_with(
    seeds: Range<u64>,
    apart: fn(Range<u64>) -> Result<(), String>,
) -> impl Iterator<Item = Failure> {
    let batches =
        seeds.clone().step_by(BATCH).map(move |first| first..seeds.end.min(first + BATCH as u64));
    let failed = batches.filter_map(move |batch| Some((apart(batch.clone()).err()?, batch)));
    failed.flat_map(move |(why, batch)| {
        let by_itself = move |seed| Some(Failure { seed, message: apart(seed..seed + 1).err()? });
        let mut alone = batch.clone().filter_map(by_itself).peekable();
        // That is how damage looks that one program leaves for another. But a batch may just be slow.
        let together = (alone.peek().is_none() && why != ENDLESS).then(|| Failure {
            seed: batch.start,
            message: format!("the seeds {batch:?} fail together, and none alone: {why}"),
        });
        alone.chain(together)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failing(apart: fn(Range<u64>) -> Result<(), String>) -> Vec<u64> {
        search_with(0..250, apart).map(|failure| failure.seed).collect()
    }

    fn fail_if(holds: bool, why: &str) -> Result<(), String> {
        if holds { Err(why.into()) } else { Ok(()) }
    }

    #[test]
    fn a_batch_fails_by_its_seeds_or_else_as_a_whole() {
        assert_eq!(failing(|it| fail_if(it.contains(&7) || it.contains(&249), "wrong")), [7, 249]);
        assert_eq!(failing(|it| fail_if(it.contains(&103) && it.contains(&105), "wrong")), [100]);
        assert!(failing(|it| fail_if(it.count() > 1, ENDLESS)).is_empty());
    }
}
