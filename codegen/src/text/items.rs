//! Parsing the items of a module: its version, strategies and the heads of its functions.
//!
//! All heads are read before any body, so a function can be named above its definition.

use stillpoint_mem::{Arena, IdVec, Map, Memory, Vec};

use super::lexer::{Lexer, Parsed, Statements};
use super::words::{CALL_KINDS, INLINING, STRATEGY_SWITCHES};
use super::{Cause, VERSION, body};
use crate::ir::{Data, Declaration, Func, Gc, Module, Param, Sig, Strategy, Tags};
use crate::verify;

/// The module so far, and the names of its items.
pub(super) struct Items<'t, 'a> {
    pub module: Module<'a>,
    /// By the whole token, so that a tag after `#` tells equal names apart.
    functions: Map<'a, &'t str, Func>,
    strategies: Map<'a, &'t str, Gc>,
    pub data: Map<'a, &'t str, Data>,
    /// Each strategy that has a poll of its own, with the place that names it.
    polls: Vec<'a, (Gc, Lexer<'t>)>,
    heads: IdVec<'a, Func, FuncHead<'t>>,
}

/// What the head of a function says about its body.
#[derive(Clone)]
pub(super) struct FuncHead<'t> {
    /// At the function's name.
    pub line: Lexer<'t>,
    /// The lines after the head, unless the function is an import.
    pub body: Option<Statements<'t>>,
    pub polled: bool,
}

pub(super) fn parse<'a>(text: &str, memory: Memory<'a>, number_lines: bool) -> Parsed<Module<'a>> {
    let mut items = Items {
        module: Module::in_memory(memory),
        functions: Map::new(memory),
        strategies: Map::new(memory),
        data: Map::new(memory),
        polls: Vec::new(memory),
        heads: IdVec::new(memory),
    };
    items.read_heads(Statements::new(text))?;
    let mut arena = Arena::new(memory);
    // The verifier wants to know which functions have a body before it looks at any.
    for function in items.module.functions().filter(|&id| items.heads[id].body.is_some()) {
        items.module.define(function, crate::ir::Function::new(memory, function)?)?;
    }
    verify::declarations(&items.module).map_err(|invalid| {
        items.heads[invalid.function()].line.error(Cause::Invalid(invalid.problem()))
    })?;
    for function in items.module.functions() {
        let head = items.heads[function].clone();
        body::parse(&mut items, function, head, number_lines, &arena)?;
        arena.reset();
    }
    Ok(items.module)
}

impl<'t> Items<'t, '_> {
    #[inline(never)]
    fn read_heads(&mut self, mut lines: Statements<'t>) -> Parsed {
        while let Some(mut line) = lines.next() {
            if line.eat("sir") {
                let at = line;
                if !(1..=VERSION).contains(&line.integer()?) {
                    return Err(at.error(Cause::Version));
                }
            } else if line.eat("strategy") {
                self.strategy(&mut line)?;
            } else if line.eat("data") {
                self.data(&mut line)?;
            } else if line.eat("import") {
                self.head(&mut line, None)?;
            } else if line.eat("func") {
                self.head(&mut line, Some(lines.clone()))?;
                let open = line;
                line.expect("`{`")?;
                line.end()?;
                let close = lines.find(|line| line.is_at("}"));
                line = close.ok_or_else(|| open.expected("a `}` that closes this"))?;
                line.take();
            } else {
                return Err(line.expected("`func`, `import`, `data` or `strategy`"));
            }
            line.end()?;
        }
        for &(strategy, mut line) in &self.polls {
            self.module.strategy_mut(strategy).poll = Some(self.function(&mut line)?);
        }
        Ok(())
    }

    fn strategy(&mut self, line: &mut Lexer<'t>) -> Parsed {
        let (at, id) = (*line, self.module.add_strategy(Strategy::default())?);
        if self.strategies.insert(line.name("the strategy's name")?, id)?.is_some() {
            return Err(at.error(Cause::Redefined));
        }
        let strategy = self.module.strategy_mut(id);
        while !line.is_over() {
            if let Some(switch) = line.eat_from(&STRATEGY_SWITCHES) {
                *switch(strategy) = false;
            } else if line.eat("unpolled_trips") {
                strategy.unpolled_trips = line.integer()?;
            } else if line.eat("unpolled_work") {
                strategy.unpolled_work = line.integer()?;
            } else if line.eat("return_polls") {
                strategy.return_polls = true;
            } else if line.eat("invalidation") {
                strategy.invalidation = true;
            } else if line.eat("tags") {
                let mask = line.integer()?;
                line.expect("`=`")?;
                let tags = Tags::new(mask, line.integer()?);
                strategy.tags =
                    if line.eat("spare") { tags.with_spare_bits(line.integer()?) } else { tags };
            } else if line.eat("poll") {
                self.polls.push((id, *line))?;
                line.take();
            } else {
                return Err(line.expected("an option of a strategy"));
            }
        }
        Ok(())
    }

    /// `$name align 8 [1, 2, 0xff]`
    fn data(&mut self, line: &mut Lexer<'t>) -> Parsed {
        let name = *line;
        if !line.take().starts_with('$') {
            return Err(name.expected("a data object's name, such as `$table`"));
        }
        let align = if line.eat("align") { line.integer()? } else { 8 };
        verify::alignment(align).map_err(|problem| name.error(Cause::Invalid(problem)))?;
        let (mut bytes, mut is_first) = (Vec::new(self.module.memory()), true);
        line.expect("`[`")?;
        while line.has_item("`]`", &mut is_first)? {
            bytes.push(line.integer()?)?;
        }
        let is_new = self.data.insert(name.peek(), self.module.add_data(&bytes, align)?)?.is_none();
        if is_new { Ok(()) } else { Err(name.error(Cause::Redefined)) }
    }

    fn head(&mut self, line: &mut Lexer<'t>, body: Option<Statements<'t>>) -> Parsed {
        let mut head = FuncHead { line: *line, body, polled: false };
        let token = line.take();
        let name = unquoted(token, self.module.memory())?;
        let name = name.as_deref().and_then(|name| core::str::from_utf8(name).ok());
        let name = name.ok_or_else(|| head.line.expected("a function's name, such as `@main`"))?;
        let mut declaration = Declaration::new(self.signature(line)?);
        while !line.is_over() && !line.is_at("{") {
            if line.eat("polled") {
                head.polled = true;
            } else {
                self.attribute(line, &mut declaration)?;
            }
        }
        let id = self.module.declare(name, declaration)?;
        if self.functions.insert(token, id)?.is_some() {
            return Err(head.line.error(Cause::Redefined));
        }
        self.heads.push(head)?;
        Ok(())
    }

    fn attribute(&self, line: &mut Lexer<'t>, declaration: &mut Declaration) -> Parsed {
        if let Some(kind) = line.eat_from(&CALL_KINDS) {
            declaration.kind = kind;
        } else if let Some(inline) = line.eat_from(&INLINING) {
            declaration.inline = inline;
        } else if line.eat("no_polls") {
            declaration.no_polls = true;
        } else if line.eat("internal") {
            declaration.internal = true;
        } else if line.eat("keeps_immutable") {
            declaration.keeps_immutable = true;
        } else if line.eat("constructor") {
            declaration.constructor = Some(line.integer()?);
        } else if line.eat("at") {
            declaration.address = Some(line.integer()?);
        } else if line.eat("gc") {
            let known = self.strategies.get(&line.peek());
            declaration.strategy =
                Some(*known.ok_or_else(|| line.error(Cause::Unknown("earlier strategy")))?);
            line.take();
        } else {
            return Err(line.expected("an attribute of a function"));
        }
        Ok(())
    }

    /// `(i64, name: ref, memory 24 align 8) -> i64, ref`
    pub fn signature(&mut self, line: &mut Lexer<'t>) -> Parsed<Sig> {
        let memory = self.module.memory();
        let (mut params, mut results) = (Vec::new(memory), Vec::new(memory));
        let mut is_first = true;
        line.expect("`(`")?;
        while line.has_item("`)`", &mut is_first)? {
            params.push(parameter(line)?.1)?;
        }
        let mut separator = "->";
        while line.eat(separator) {
            results.push(line.ty()?)?;
            separator = ",";
        }
        Ok(self.module.add_signature(&params, &results)?)
    }

    pub fn function(&self, line: &mut Lexer<'t>) -> Parsed<Func> {
        let known = self.functions.get(&line.peek());
        let function = *known.ok_or_else(|| line.error(Cause::Unknown("function")))?;
        line.take();
        Ok(function)
    }
}

/// A parameter of a signature, and the place of its name if it has one.
pub(super) fn parameter<'t>(line: &mut Lexer<'t>) -> Parsed<(Option<Lexer<'t>>, Param)> {
    let mut ahead = *line;
    let is_named = ahead.name("").is_ok() && ahead.eat(":");
    let name = is_named.then(|| core::mem::replace(line, ahead));
    if !line.eat("memory") {
        return Ok((name, Param::Value(line.ty()?)));
    }
    let size = line.integer()?;
    let align = if line.eat("align") { line.integer()? } else { 8 };
    Ok((name, Param::InMemory { size, align }))
}

/// The name that `token` stands for. In quotes, a backslash and two hexadecimal digits give a byte.
fn unquoted<'a>(token: &str, memory: Memory<'a>) -> Parsed<Option<Vec<'a, u8>>> {
    let Some(token) = token.strip_prefix('@') else { return Ok(None) };
    let name = match token.strip_prefix('"') {
        Some(quoted) => quoted.split_once('"').map(|(name, _)| name),
        None => token.split('#').next().filter(|name| !name.is_empty()),
    };
    let Some(name) = name else { return Ok(None) };
    let mut pieces = name.split('\\');
    let mut bytes = Vec::from_slice(pieces.next().unwrap_or_default().as_bytes(), memory)?;
    for piece in pieces {
        let Some((digits, rest)) = piece.split_at_checked(2) else { return Ok(None) };
        let Ok(byte) = u8::from_str_radix(digits, 16) else { return Ok(None) };
        bytes.push(byte)?;
        bytes.extend_from_slice(rest.as_bytes())?;
    }
    Ok(Some(bytes))
}
