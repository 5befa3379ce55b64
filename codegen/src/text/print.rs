//! Printing a module's items. What has its default is left out.

use core::fmt::{self, Display, Formatter, Write};

use stillpoint_mem::{Arena, BitSet, Fallible, Id};

use super::VERSION;
use super::lexer::is_word_char;
use super::print_body::BodyPrinter;
use super::words::{CALL_KINDS, INLINING, STRATEGY_SWITCHES, word_for};
use crate::ir::{Func, Function, Gc, Module, Param, Sig, Strategy, Tags, Value};

/// A module as text, from [`print`](super::print()).
///
/// Values and blocks are numbered as they are printed, and blocks are in reverse postorder, so equal
/// functions have equal texts however they were made.
#[derive(Clone, Copy)]
pub struct Printer<'m, 'a> {
    module: &'m Module<'a>,
    only: Option<(Func, Option<&'m Function<'a>>)>,
    builder_ids: bool,
}

/// The text of `module`, for `Display`. Formatting fails if the module's allocator does.
pub fn print<'m, 'a>(module: &'m Module<'a>) -> Printer<'m, 'a> {
    Printer { module, only: None, builder_ids: false }
}

impl<'m, 'a> Printer<'m, 'a> {
    /// Prints `function` alone.
    #[must_use]
    pub fn function(self, function: Func) -> Self {
        Printer { only: Some((function, self.module.body(function))), ..self }
    }

    /// Prints `body` alone, which a pass may have taken out of the module.
    pub(crate) fn body(self, body: &'m Function<'a>) -> Self {
        Printer { only: Some((body.id, Some(body))), ..self }
    }

    /// Keeps the numbers that the builder gave values and blocks, which the verifier's errors use.
    #[must_use]
    pub fn with_builder_ids(self) -> Self {
        Printer { builder_ids: true, ..self }
    }
}

impl Display for Printer<'_, '_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let module = self.module;
        let (names, mut bodies) = (Arena::new(module.memory()), Arena::new(module.memory()));
        let repeated = match self.only {
            Some(_) => names.bits(0),
            None => repeated_names(module, &names),
        };
        let repeated = repeated.map_err(|_| fmt::Error)?;
        let items = ItemPrinter { module, repeated, builder_ids: self.builder_ids };
        if let Some((function, body)) = self.only {
            return items.function(out, function, body, &bodies);
        }
        writeln!(out, "sir {VERSION}")?;
        let mut is_apart = true;
        for strategy in module.strategies() {
            out.write_str(if core::mem::take(&mut is_apart) { "\n" } else { "" })?;
            items.strategy(out, strategy)?;
        }
        for data in module.data_objects() {
            out.write_str(if core::mem::take(&mut is_apart) { "\n" } else { "" })?;
            write!(out, "data ${data} align {} [", module.data_alignment(data))?;
            list(out, ["", ""], module.data(data).iter())?;
            out.write_str("]\n")?;
        }
        for function in module.functions() {
            let body = module.body(function);
            let was_apart = core::mem::replace(&mut is_apart, body.is_some());
            out.write_str(if was_apart || is_apart { "\n" } else { "" })?;
            items.function(out, function, body, &bodies)?;
            bodies.reset();
        }
        Ok(())
    }
}

/// The functions whose name an earlier one has.
fn repeated_names<'s>(module: &Module<'_>, arena: &'s Arena<'s>) -> Fallible<BitSet<'s, Func>> {
    let (mut seen, mut repeated) = (arena.map(), arena.bits(module.functions().len())?);
    for function in module.functions() {
        if seen.insert(module.name(function), ())?.is_some() {
            repeated.insert(function);
        }
    }
    Ok(repeated)
}

pub(super) struct ItemPrinter<'m, 'a> {
    pub module: &'m Module<'a>,
    repeated: BitSet<'m, Func>,
    pub builder_ids: bool,
}

/// Writes `word` after a space, if there is one.
pub(super) fn keyword(out: &mut Formatter<'_>, word: Option<&str>) -> fmt::Result {
    word.map_or(Ok(()), |word| write!(out, " {word}"))
}

/// Writes `items` with commas between them and the two `brackets` around, or nothing if there are none.
pub(super) fn list(
    out: &mut Formatter<'_>,
    brackets: [&str; 2],
    items: impl Iterator<Item: Display>,
) -> fmt::Result {
    let (mut before, mut after) = (brackets[0], "");
    for item in items {
        write!(out, "{before}{item}")?;
        (before, after) = (", ", brackets[1]);
    }
    out.write_str(after)
}

impl ItemPrinter<'_, '_> {
    pub fn name(&self, function: Func) -> impl Display {
        fmt::from_fn(move |out| {
            if !self.module.has_function(function) {
                return write!(out, "@?{}", function.index());
            }
            let name = self.module.name(function);
            if !name.is_empty() && name.chars().all(is_word_char) {
                write!(out, "@{name}")?;
            } else {
                out.write_str("@\"")?;
                name.chars().try_for_each(|c| match c {
                    '"' | '\\' | '\0'..='\x1f' | '\x7f' => write!(out, "\\{:02x}", c as u32),
                    _ => out.write_char(c),
                })?;
                out.write_char('"')?;
            }
            let tag = self.repeated.contains(function).then_some(function.index());
            tag.map_or(Ok(()), |tag| write!(out, "#{tag}"))
        })
    }

    fn strategy(&self, out: &mut Formatter<'_>, id: Gc) -> fmt::Result {
        let mut strategy = *self.module.strategy(id);
        write!(out, "strategy {id}")?;
        for (word, switch) in STRATEGY_SWITCHES {
            keyword(out, (!*switch(&mut strategy)).then_some(word))?;
        }
        if strategy.unpolled_trips != Strategy::default().unpolled_trips {
            write!(out, " unpolled_trips {}", strategy.unpolled_trips)?;
        }
        if strategy.unpolled_work != Strategy::default().unpolled_work {
            write!(out, " unpolled_work {}", strategy.unpolled_work)?;
        }
        keyword(out, strategy.return_polls.then_some("return_polls"))?;
        keyword(out, strategy.invalidation.then_some("invalidation"))?;
        if strategy.tags != Tags::NONE {
            write!(out, " {}", strategy.tags)?;
        }
        strategy.poll.map_or(Ok(()), |poll| write!(out, " poll {}", self.name(poll)))?;
        writeln!(out)
    }

    /// A signature, whose parameters have the names of `values` as far as those go.
    pub fn signature(
        &self,
        out: &mut Formatter<'_>,
        id: Sig,
        values: &mut dyn Iterator<Item = Value>,
    ) -> fmt::Result {
        let signature = self.module.signature(id);
        let params = signature.params().iter().map(|param| {
            let name = values.next();
            fmt::from_fn(move |out| {
                name.map_or(Ok(()), |name| write!(out, "{name}: "))?;
                match param {
                    Param::Value(ty) => ty.fmt(out),
                    Param::InMemory { size, align } => write!(out, "memory {size} align {align}"),
                }
            })
        });
        out.write_char('(')?;
        list(out, ["", ""], params)?;
        out.write_char(')')?;
        list(out, [" -> ", ""], signature.results().iter())
    }

    fn function<'s>(
        &self,
        out: &mut Formatter<'_>,
        id: Func,
        body: Option<&Function<'_>>,
        arena: &'s Arena<'s>,
    ) -> fmt::Result {
        let declaration = self.module.declaration(id);
        let printer = body.map(|body| BodyPrinter::new(self, body, arena));
        let printer = printer.transpose().map_err(|_| fmt::Error)?;
        write!(out, "{} {}", if body.is_some() { "func" } else { "import" }, self.name(id))?;
        let mut params = printer.iter().flat_map(BodyPrinter::params);
        self.signature(out, declaration.signature, &mut params)?;
        keyword(out, word_for(&CALL_KINDS, declaration.kind))?;
        declaration.strategy.map_or(Ok(()), |strategy| write!(out, " gc {strategy}"))?;
        keyword(out, word_for(&INLINING, declaration.inline))?;
        keyword(out, declaration.no_polls.then_some("no_polls"))?;
        keyword(out, declaration.internal.then_some("internal"))?;
        keyword(out, declaration.keeps_immutable.then_some("keeps_immutable"))?;
        declaration.constructor.map_or(Ok(()), |offset| write!(out, " constructor {offset}"))?;
        keyword(out, body.is_some_and(|body| body.polled).then_some("polled"))?;
        declaration.address.map_or(Ok(()), |address| write!(out, " at {address:#x}"))?;
        printer.as_ref().map_or(Ok(()), |printer| write!(out, " {{\n{printer}}}"))?;
        writeln!(out)
    }
}
