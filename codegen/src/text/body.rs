//! Parsing a function's body: its names, blocks, slots, operands and places.
//!
//! A first walk over the lines makes the blocks, parameters and slots and notes the stated types, so
//! that the second can type every operand where it stands.

use stillpoint_mem::{Arena, ArenaVec, Id, Map, Packed};

use super::items::{FuncHead, Items, parameter};
use super::lexer::{Lexer, Parsed, Statements, is_number};
use super::literal::Literal;
use super::{Cause, ParseError};
use crate::ir::{Block, Func, Function, Node, Place, PlaceData, Slot, SlotData, Type, Value};
use crate::verify::{self, Problem};
use crate::{Error, OutOfMemory};

/// What a value's name stands for.
#[derive(Clone, Copy)]
enum Binding {
    /// It is defined further down, with this type if that is stated.
    Below(Option<Type>),
    /// It has been used above its definition, as this node.
    Placeholder(Value),
    Defined(Value),
}

#[derive(Clone, Copy)]
pub(super) enum Term<'t> {
    Value(Value),
    Literal(Literal<'t>),
}

pub(super) struct Body<'p, 't, 'a> {
    pub items: &'p mut Items<'t, 'a>,
    pub f: Function<'a>,
    pub arena: &'p Arena<'p>,
    /// What is left of the statement.
    pub line: Lexer<'t>,
    pub block: Block,
    values: Map<'p, &'t str, Binding>,
    blocks: Map<'p, &'t str, Block>,
    slots: Map<'p, &'t str, Slot>,
    places: Map<'p, (u32, Func, Packed<Place>), Place>,
    /// The label of each block and the start of each instruction, for the verifier's errors.
    labels: ArenaVec<'p, Lexer<'t>>,
    starts: ArenaVec<'p, (Value, Lexer<'t>)>,
    /// The debug records from here on wait for the instruction that they stand before.
    anchored: usize,
    number_lines: bool,
}

#[inline(never)]
pub(super) fn parse<'p, 't>(
    items: &'p mut Items<'t, '_>,
    id: Func,
    head: FuncHead<'t>,
    number_lines: bool,
    arena: &'p Arena<'p>,
) -> Parsed {
    let Some(lines) = head.body else { return Ok(()) };
    let mut body = Body {
        f: Function::new(items.module.memory(), id)?,
        items,
        arena,
        line: head.line,
        block: Function::ENTRY,
        values: arena.map(),
        blocks: arena.map(),
        slots: arena.map(),
        places: arena.map(),
        labels: arena.vec(),
        starts: arena.vec(),
        anchored: 0,
        number_lines,
    };
    body.f.polled = head.polled;
    body.entry_params()?;
    body.survey(lines.clone())?;
    body.fill(lines)?;
    body.verify()?;
    body.f.shrink()?;
    Ok(body.items.module.define(id, body.f)?)
}

fn is_slot(mut line: Lexer<'_>) -> bool {
    line.eat("slot") && line.peek().starts_with('$')
}

/// Whether the line starts with the names of results.
pub(super) fn has_results(mut line: Lexer<'_>) -> bool {
    line.take();
    matches!(line.peek(), ":" | "," | "=")
}

impl<'t> Body<'_, 't, '_> {
    fn entry_params(&mut self) -> Parsed {
        self.labels.push(self.line)?;
        self.line.take();
        self.line.expect("`(`")?;
        let mut is_first = true;
        while self.line.has_item("`)`", &mut is_first)? {
            let (name, param) = parameter(&mut self.line)?;
            let value = self.f.add_param(Function::ENTRY, param.ty())?;
            name.map_or(Ok(()), |name| self.introduce(name, Binding::Defined(value)))?;
        }
        Ok(())
    }

    #[inline(never)]
    fn survey(&mut self, lines: Statements<'t>) -> Parsed {
        let mut is_first = true;
        for line in lines.take_while(|line| !line.is_at("}")) {
            self.line = line;
            if is_slot(line) {
                self.slot()?;
                continue;
            }
            if line.ends_with(":") {
                self.label(is_first)?;
            } else if has_results(line) {
                while {
                    let name = self.line;
                    self.line.name("a value's name")?;
                    let ty = self.line.annotation()?;
                    self.introduce(name, Binding::Below(ty))?;
                    self.line.eat(",")
                } {}
            }
            is_first = false;
        }
        Ok(())
    }

    /// `slot $name size 24 align 8 roots 2 at 8 mask 0x1`
    fn slot(&mut self) -> Parsed {
        self.line.take();
        let (name, line) = (self.line, &mut self.line);
        line.take();
        let mut option = |word| line.eat(word).then(|| line.integer::<u32>()).transpose();
        let (size, align) = (option("size")?, option("align")?.unwrap_or(8));
        let (roots, at) = (option("roots")?.unwrap_or(0), option("at")?.unwrap_or(0));
        let mask = if self.line.eat("mask") { self.line.integer()? } else { u128::MAX };
        self.line.end()?;
        let size = size.unwrap_or(roots.saturating_mul(8).saturating_add(at));
        let slot = SlotData::plain(size, align).with_roots(at, roots).with_root_mask(mask);
        let slot = self.f.slots.push(slot)?;
        let is_new = self.slots.insert(name.peek(), slot)?.is_none();
        if is_new { Ok(()) } else { Err(name.error(Cause::Redefined)) }
    }

    /// `name(x: i64, p: ref) cold no_polls:`. Above all instructions, it names the entry block.
    fn label(&mut self, is_entry: bool) -> Parsed {
        let at = self.line;
        let block = if is_entry { Function::ENTRY } else { self.f.add_block()? };
        if self.blocks.insert(self.line.name("a block's name")?, block)?.is_some() {
            return Err(at.error(Cause::Redefined));
        }
        if !is_entry {
            self.labels.push(at)?;
        } else if self.line.is_at("(") {
            return Err(self
                .line
                .expected("`:`, as the entry block has the function's parameters"));
        }
        let (has_params, mut is_first) = (self.line.eat("("), true);
        while has_params && self.line.has_item("`)`", &mut is_first)? {
            let name = self.line;
            self.line.name("a parameter's name")?;
            self.line.expect("`:`")?;
            let param = self.f.add_param(block, self.line.ty()?)?;
            self.introduce(name, Binding::Defined(param))?;
        }
        while !self.line.eat(":") {
            let data = &mut self.f.blocks[block];
            let flag = if self.line.eat("cold") {
                &mut data.cold
            } else if self.line.eat("no_polls") {
                &mut data.no_polls
            } else {
                return Err(self.line.expected("`cold`, `no_polls` or `:`"));
            };
            *flag = true;
        }
        self.line.end()
    }

    fn introduce(&mut self, name: Lexer<'t>, binding: Binding) -> Parsed {
        let is_reserved = ["null", "context", "undef"].iter().any(|word| name.is_at(word));
        let is_new = !is_reserved && self.values.insert(name.peek(), binding)?.is_none();
        if is_new { Ok(()) } else { Err(name.error(Cause::Redefined)) }
    }

    #[inline(never)]
    fn fill(&mut self, lines: Statements<'t>) -> Parsed {
        for line in lines.take_while(|line| !line.is_at("}")).filter(|&line| !is_slot(line)) {
            self.line = line;
            if line.ends_with(":") {
                self.block = self.block_name()?;
                self.anchored = self.f.debug_records.len();
            } else if self.f.last(self.block).is_some_and(|last| self.f[last].is_terminator()) {
                return Err(line.error(Cause::Invalid(Problem::AfterTerminator)));
            } else {
                self.statement()?;
                self.line.end()?;
            }
        }
        self.f.resolve_aliases();
        Ok(())
    }

    #[inline(never)]
    fn verify(&self) -> Parsed {
        let invalid = match verify::function(&self.items.module, &self.f, self.arena) {
            Ok(()) => return Ok(()),
            Err(Error::Invalid(invalid)) => invalid,
            Err(_) => return Err(OutOfMemory.into()),
        };
        let start = self.starts.iter().find(|(inst, _)| Some(*inst) == invalid.instruction());
        let label = self.labels[invalid.block().map_or(0, Id::index)];
        Err(start.map_or(label, |&(_, line)| line).error(Cause::Invalid(invalid.problem())))
    }

    /// Gives the name at `name` its value.
    pub fn define(&mut self, name: Lexer<'t>, value: Value) -> Parsed {
        match self.values.insert(name.peek(), Binding::Defined(value))? {
            Some(Binding::Placeholder(early)) if self.f.resolve_mut(value) == early => {
                return Err(name.error(Cause::Invalid(Problem::NotDominated)));
            }
            Some(Binding::Placeholder(early)) => self.f.replace(early, value),
            _ => {}
        }
        Ok(())
    }

    /// Appends the instruction of the statement at `start`, whose place is next on the line.
    pub fn append(&mut self, start: Lexer<'t>, node: Node, ty: Type) -> Parsed<Value> {
        let place = self.place()?;
        let inst = self.f.append(self.block, node, ty, place)?;
        for record in &mut self.f.debug_records[self.anchored..] {
            record.before = inst.into();
            self.anchored += 1;
        }
        self.starts.push((inst, start))?;
        Ok(inst)
    }

    /// `!12 @callee !30`: the innermost place first, and each that is inlined with its function.
    pub fn place(&mut self) -> Parsed<Packed<Place>> {
        let mut chain = self.arena.vec();
        while self.line.eat("!") {
            let source = self.line.integer()?;
            let is_inlined = self.line.peek().starts_with('@');
            let function =
                if is_inlined { self.items.function(&mut self.line)? } else { self.f.id };
            chain.push((source, function))?;
        }
        if chain.is_empty() && self.number_lines {
            chain.push((self.line.number, self.f.id))?;
        }
        let mut caller = Packed::NONE;
        for &(source, function) in chain.iter().rev() {
            let next = Place::new(self.f.places.len());
            let place = *self.places.get_or_insert((source, function, caller), next)?;
            if place == next {
                self.f.places.push(PlaceData { source, function, caller })?;
            }
            caller = place.into();
        }
        Ok(caller)
    }

    pub fn block_name(&mut self) -> Parsed<Block> {
        let at = self.line;
        let block = self.blocks.get(&self.line.name("a block's name")?);
        block.copied().ok_or_else(|| at.error(Cause::Unknown("block")))
    }

    pub fn operand(&mut self) -> Parsed<Term<'t>> {
        let (at, token) = (self.line, self.line.peek());
        if is_number(token) || at.is_at("null") {
            self.line.take();
            return Ok(Term::Literal(Literal { at, ty: self.line.annotation()? }));
        }
        let mut ty = Type::I64;
        let node = if token.starts_with('@') {
            Node::FuncAddr(self.items.function(&mut self.line)?)
        } else if let (None, Some(&data)) = (self.slots.get(&token), self.items.data.get(&token)) {
            self.line.take();
            Node::DataAddr(data)
        } else if token.starts_with('$') {
            let slot = self.slots.get(&self.line.take());
            ty = self.line.annotation()?.unwrap_or(ty);
            Node::SlotAddr(*slot.ok_or_else(|| at.error(Cause::Unknown("slot")))?)
        } else if self.line.eat("context") {
            Node::Context
        } else {
            return self.named_value().map(Term::Value);
        };
        Ok(Term::Value(self.f.floating(node, ty)?))
    }

    fn named_value(&mut self) -> Parsed<Value> {
        let at = self.line;
        let binding = self.values.get_mut(&self.line.name("a value")?);
        let binding = binding.ok_or_else(|| at.error(Cause::Unknown("value")))?;
        match *binding {
            Binding::Defined(value) | Binding::Placeholder(value) => Ok(value),
            Binding::Below(None) => Err(at.error(Cause::NeedsType)),
            Binding::Below(Some(ty)) => {
                let early = self.f.create(Node::Removed, ty)?;
                *binding = Binding::Placeholder(early);
                Ok(early)
            }
        }
    }

    /// The type that `operand` has wherever it stands.
    pub fn type_of(&self, operand: Term<'t>) -> Option<Type> {
        match operand {
            Term::Value(value) => Some(self.f.ty(value)),
            Term::Literal(literal) => literal.ty,
        }
    }

    /// The value of `operand` in a place that suggests the type `hint`.
    pub fn settle(&mut self, operand: Term<'t>, hint: Type) -> Parsed<Value> {
        match operand {
            Term::Value(value) => Ok(value),
            Term::Literal(literal) => {
                let (ty, bits) = literal.read(hint)?;
                self.f.constant(ty, bits).map_err(ParseError::from)
            }
        }
    }

    pub fn value(&mut self, hint: Type) -> Parsed<Value> {
        let operand = self.operand()?;
        self.settle(operand, hint)
    }
}
