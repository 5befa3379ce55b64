//! Comparing compiled code with the interpreter, for one program and for many.

use std::fmt;
use std::ops::Range;

use stillpoint_alloc::System;
use stillpoint_codegen::interp::Bits;
use stillpoint_codegen::ir::{Func, Module};
use stillpoint_codegen::x64::Object;
use stillpoint_codegen::{Tier, text};

use super::shrink::shrink;
use super::{Observation, Outcome, Setup, generate, interpret, isolate, link, run_compiled};

/// How many programs share a process, while none of them fails.
const BATCH: usize = 100;
pub(super) const TIERS: [Tier; 2] = [Tier::Opt, Tier::Fast];

/// A program with all that is needed to run it. It prints as a file test.
pub struct Case {
    /// The module, which compiling leaves as it is.
    pub module: Module<'static>,
    /// The function to call.
    pub entry: Func,
    /// Its arguments.
    pub arguments: Vec<Bits>,
    /// How to compile it.
    pub setup: Setup,
}

impl Case {
    /// What the interpreter observes, if the program is well defined.
    pub fn expected(&self) -> Result<Observation, String> {
        let [first, second] =
            [0, 1].map(|it| interpret(&self.module, self.entry, &self.arguments, it));
        match &first.outcome {
            Outcome::Broken(why) => Err(format!("the interpreter stops: {why}")),
            _ if first != second => Err("it depends on addresses or undefined bytes".into()),
            _ => Ok(first),
        }
    }

    /// The object that `tier` makes, and the module as the compile leaves it.
    pub fn compile(&self, tier: Tier) -> Result<(Module<'static>, Object<'static>), String> {
        let mut module = self.module.try_clone().expect("there is memory");
        link(&mut module);
        let object = self.setup.compile(&mut module, tier, None);
        let object = object.map_err(|error| error.in_module(&module).to_string())?;
        Ok((module, object))
    }

    /// Compiles on `tier`, checks the bytes, and compares a run with `expected`.
    ///
    /// # Safety
    /// `expected` is this case's, and the process has been [set apart](isolate).
    pub unsafe fn agrees(
        &self,
        tier: Tier,
        expected: &Observation,
    ) -> Result<Object<'static>, String> {
        let (module, object) = self.compile(tier)?;
        stillpoint_inspect::check(&module, &object)
            .map_err(|flaw| format!("the checker says: {flaw}"))?;
        if !self.setup.runs_here() {
            return Ok(object);
        }
        let code = (&object, object.stack_maps());
        // SAFETY: the module is linked, and the caller's promises cover the rest.
        let observed = unsafe { run_compiled(&module, code, self.entry, &self.arguments) };
        observed.difference(expected).map_or(Ok(object), Err)
    }

    /// The same case with the module that `text` gives, if that still has the entry.
    pub(super) fn with_text(&self, text: &str) -> Result<Case, String> {
        let module = text::parse(text, &System).map_err(|error| error.to_string())?;
        let entry = module.find(self.module.name(self.entry)).ok_or("the entry is gone")?;
        Ok(Case { module, entry, arguments: self.arguments.clone(), setup: self.setup })
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let arguments: Vec<String> = self.arguments.iter().map(|it| format!("{it:#x}")).collect();
        writeln!(
            f,
            ";! target{}",
            self.setup.words().map(|it| format!(" {it}")).collect::<String>()
        )?;
        writeln!(f, ";! run @{}({})", self.module.name(self.entry), arguments.join(", "))?;
        text::print(&self.module).fmt(f)
    }
}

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
