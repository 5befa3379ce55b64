//! One program, and the comparison of its compiled code with the interpreter.

use std::fmt;
use std::num::NonZeroU64;

use stillpoint_alloc::System;
use stillpoint_codegen::interp::Bits;
use stillpoint_codegen::ir::{Func, Module};
use stillpoint_codegen::x64::Object;
use stillpoint_codegen::{Tier, text};

use super::engines::{Setup, interpret, run_with_stress};
use super::imports::link;
use super::world::{Observation, Outcome};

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
    /// `expected` is this case's, and the process has been [set apart](super::isolate()).
    pub unsafe fn agrees(
        &self,
        tier: Tier,
        expected: &Observation,
    ) -> Result<Object<'static>, String> {
        // SAFETY: the process is set apart, and with no stress `expected` is this case's own.
        unsafe { self.agrees_with_stress(tier, expected, None) }
    }

    /// The same, but with a period of `stress` the run is on the runtime's collector.
    ///
    /// # Safety
    /// As for [`agrees`](Self::agrees). With `stress`, the case was [generated for that](super::generate_for_collector),
    /// and `expected` is that of its twin.
    pub unsafe fn agrees_with_stress(
        &self,
        tier: Tier,
        expected: &Observation,
        stress: Option<NonZeroU64>,
    ) -> Result<Object<'static>, String> {
        let (module, object) = self.compile(tier)?;
        stillpoint_inspect::check(&module, &object)
            .map_err(|flaw| format!("the checker says: {flaw}"))?;
        if !self.setup.runs_here() {
            return Ok(object);
        }
        let code = (&object, object.stack_maps());
        // SAFETY: `compile` has linked the module, `expected` shows that the run is well defined, and the
        // process is set apart.
        let observed =
            unsafe { run_with_stress(&module, code, (self.entry, &self.arguments), stress) };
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
