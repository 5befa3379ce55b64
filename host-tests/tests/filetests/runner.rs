//! Carrying out the directives of one file.

use std::fmt::Write;
use std::ops::RangeInclusive;

use stillpoint_alloc::System;
use stillpoint_codegen::interp::{self, Stop};
use stillpoint_codegen::ir::{Func, Module};
use stillpoint_codegen::{Compiler, Observer, Snapshot, Tier, text, verify};
use stillpoint_inspect::Listing;
use stillpoint_tests::ir::{Case, Setup, link};

use crate::directives::{self, Directive, View};

const TIERS: [Tier; 2] = [Tier::Opt, Tier::Fast];
/// Starts each line of the expected output.
const EXPECTED: &str = ";|";

type Verdict<T = ()> = Result<T, String>;

struct FileTest<'t> {
    text: &'t str,
    setup: Setup,
    /// The last view, and the directive that made it while no check has looked at it.
    view: String,
    unchecked: Option<&'t str>,
    snapshot: String,
}

/// Runs the file `text`, and gives what it should be if its expected output is out of date. Code runs
/// only for a `run` directive, so a file that has one needs a process of its own.
pub fn run(text: &str) -> Verdict<Option<String>> {
    let (view, snapshot) = (String::new(), String::new());
    let mut test = FileTest { text, setup: Setup::default(), view, unchecked: None, snapshot };
    let lines = (1..).zip(text.lines());
    let lines: Vec<_> =
        lines.filter_map(|(i, it)| Some((i, it.trim().strip_prefix(";!")?.trim()))).collect();
    if lines.is_empty() {
        return Err("the file has no directive".into());
    }
    for (number, line) in lines {
        test.obey(line).map_err(|why| format!("line {number}, `{line}`: {why}"))?;
    }
    test.take_snapshot();

    let (stated, source): (Vec<&str>, Vec<&str>) =
        text.lines().partition(|it| it.starts_with(EXPECTED));
    let is_current = stated.into_iter().eq(test.snapshot.lines());
    Ok((!is_current).then(|| format!("{}\n\n{}", source.join("\n").trim_end(), test.snapshot)))
}

impl<'t> FileTest<'t> {
    fn obey(&mut self, line: &'t str) -> Verdict {
        match Directive::parse(line).ok_or("this is no directive")? {
            Directive::Target(words) => {
                let unknown = words.split_whitespace().find(|word| !self.setup.apply(word));
                unknown.map_or(Ok(()), |word| Err(format!("there is no option `{word}`")))
            }
            Directive::Error(message) => self.compile_fails(message),
            Directive::Invalid(message) => {
                self.verify_fails(message).and_then(|()| self.compile_fails(message))
            }
            Directive::Run { function, arguments, expected } => {
                self.call(function, &arguments, expected)
            }
            Directive::Show { view, tier, function } => {
                self.take_snapshot();
                (self.view, self.unchecked) = (self.show(view, tier, function)?, Some(line));
                Ok(())
            }
            Directive::Check(allowed, text) => self.check(allowed, self.view.matches(text).count()),
            Directive::Lines(count, text) => {
                let found = self.view.lines().filter(|line| line.trim() == text.trim()).count();
                self.check(count..=count, found)
            }
        }
    }

    fn compile_fails(&self, message: &str) -> Verdict {
        TIERS.into_iter().try_for_each(|tier| match self.show(View::Asm, tier, None) {
            Err(found) if found.contains(message) => Ok(()),
            Err(found) => Err(format!("the error is: {found}")),
            Ok(_) => Err(format!("{tier:?} compiles it")),
        })
    }

    fn verify_fails(&self, message: &str) -> Verdict {
        let module = self.module()?;
        let error = verify::module(&module).err().ok_or("the verifier accepts it")?;
        let found = error.in_module(&module).to_string();
        let last = module.functions().next_back().ok_or("there is no function")?;
        match interp::run(&module, last, &[], &mut [], &mut ()) {
            Err(Stop::Invalid(_)) if found.contains(message) => Ok(()),
            Err(Stop::Invalid(_)) => Err(format!("the verifier's error is: {found}")),
            outcome => Err(format!("the interpreter gives {outcome:?}")),
        }
    }

    fn check(&mut self, allowed: RangeInclusive<usize>, found: usize) -> Verdict {
        self.unchecked = None;
        if self.view.is_empty() {
            return Err("there is nothing to look in".into());
        }
        allowed.contains(&found).then_some(()).ok_or(format!("found {found} in\n{}", self.view))
    }

    fn take_snapshot(&mut self) {
        let Some(directive) = self.unchecked.take() else { return };
        for line in [format!("--- {directive}").as_str()].into_iter().chain(self.view.lines()) {
            _ = writeln!(self.snapshot, "{}", format!("{EXPECTED} {line}").trim_end());
        }
    }

    fn module(&self) -> Verdict<Module<'static>> {
        text::parse(self.text, &System).map_err(|error| error.to_string())
    }

    fn call(&self, function: &str, arguments: &[&str], stated: Option<&str>) -> Verdict {
        let module = self.module()?;
        let entry = find(&module, function)?;
        let signature = module.signature(module.declaration(entry).signature);
        let (params, results) = (signature.params(), signature.results().to_vec());
        if params.len() != arguments.len() {
            return Err(format!("the function has {} parameters", params.len()));
        }
        let arguments =
            arguments.iter().zip(params).map(|(text, it)| directives::bits(text, it.ty()));
        let case = Case {
            arguments: arguments.collect::<Verdict<_>>()?,
            module,
            entry,
            setup: self.setup,
        };
        let expected = case.expected()?;
        if !stated
            .map_or(Ok(true), |it| directives::is_expected(&expected.outcome, it, &results))?
        {
            return Err(format!("the interpreter gives {:?}", expected.outcome));
        }
        TIERS.into_iter().try_for_each(|tier| {
            // SAFETY: the caller of `run` has set the process apart.
            unsafe { case.agrees(tier, &expected) }
                .map(drop)
                .map_err(|why| format!("{tier:?}: {why}"))
        })
    }

    fn show(&self, view: View<'_>, tier: Tier, function: Option<&str>) -> Verdict<String> {
        let mut module = self.module()?;
        let only = function.map(|name| find(&module, name)).transpose()?;
        let mut printed = Printed { view, only, text: String::new() };
        if matches!(view, View::Pass(pass) if !Compiler::passes(tier).any(|known| known == pass)) {
            return Err(format!("the passes are {:?}", Compiler::passes(tier).collect::<Vec<_>>()));
        }
        link(&mut module);
        let object = self.setup.compile(&mut module, tier, Some(&mut printed));
        let object = object.map_err(|error| error.in_module(&module).to_string())?;
        stillpoint_inspect::check(&module, &object).map_err(|flaw| flaw.to_string())?;
        let listing = Listing::new(&module, &object);
        let listing = function.into_iter().fold(listing, Listing::only);
        Ok(match view {
            View::Pass(_) => printed.text,
            View::Asm => listing.asm().to_string(),
            View::StackMaps => listing.stack_maps().to_string(),
        })
    }
}

fn find(module: &Module<'_>, name: &str) -> Verdict<Func> {
    module.find(name).ok_or_else(|| format!("there is no function `{name}`"))
}

struct Printed<'t> {
    view: View<'t>,
    only: Option<Func>,
    text: String,
}

impl Observer for Printed<'_> {
    fn after_pass(&mut self, pass: &'static str, function: Func, code: Snapshot<'_>) {
        let is_wanted = matches!(self.view, View::Pass(wanted) if wanted == pass);
        if is_wanted && self.only.is_none_or(|only| only == function) {
            _ = write!(self.text, "{code}");
        }
    }
}
