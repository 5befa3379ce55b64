//! Printing a function's body.
//!
//! Each operand is written with the hint that the parser has in its place, so a literal states its
//! type only where it would otherwise get another.

use core::fmt::{self, Display, Formatter, Write};
use core::iter;

use stillpoint_mem::{Arena, ArenaVec, Fallible, Groups, Id, Packed, Table};

use super::literal;
use super::print::{ItemPrinter, keyword, list};
use super::words::{ACCESS_FLAGS, CALL_KINDS, DEBUG_KINDS, word_for};
use crate::ir::property::MIXED;
use crate::ir::{
    Access, AliasClass, Block, Cfg, DebugRecord, Edge, Function, Node, Place, Type, Value,
};

/// The hint of a place that suggests no type.
const ANY: Type = Type::Void;

pub(super) struct BodyPrinter<'p, 'm, 'a, 'f> {
    items: &'p ItemPrinter<'m, 'a>,
    f: &'p Function<'f>,
    order: ArenaVec<'p, Block>,
    /// The ids that blocks and values are printed with.
    block_names: Table<'p, Block, Block>,
    value_names: Table<'p, Value, Packed<Value>>,
    /// By the instruction that they stand before.
    records: Groups<'p, Value, &'p DebugRecord>,
}

impl<'p, 'm, 'a, 'f> BodyPrinter<'p, 'm, 'a, 'f> {
    pub fn new(
        items: &'p ItemPrinter<'m, 'a>,
        f: &'p Function<'f>,
        arena: &'p Arena<'p>,
    ) -> Fallible<Self> {
        let cfg = Cfg::new(f, arena)?;
        let mut order = arena.vec();
        order.extend_from_slice(cfg.rpo())?;
        order.extend(f.blocks.ids().filter(|&b| !cfg.is_reachable(b) && f.first(b).is_some()))?;

        let mut block_names = arena.table(f.blocks.len(), Block::new(f.blocks.len()))?;
        let mut value_names = arena.table(f.value_count(), Packed::NONE)?;
        let mut count = 0;
        for (i, &block) in order.iter().enumerate() {
            block_names[block] = if items.builder_ids { block } else { Block::new(i) };
            let results = f.insts(block).flat_map(|inst| defined_by(f, inst));
            for value in f.params(block).iter().copied().chain(results) {
                value_names[value] =
                    if items.builder_ids { value } else { Value::new(count) }.into();
                count += 1;
            }
        }
        let records = f.debug_records.iter();
        let anchored = records.filter_map(|record| Some((f.debug_anchor(record)?, record)));
        let records = Groups::new(f.value_count(), anchored, arena)?;
        Ok(BodyPrinter { items, f, order, block_names, value_names, records })
    }

    /// The names of the function's parameters.
    pub fn params(&self) -> impl Iterator<Item = Value> {
        self.f.params(Function::ENTRY).iter().filter_map(|&param| self.value_names[param].get())
    }

    fn value(&self, value: Value, hint: Type) -> impl Display {
        fmt::from_fn(move |out| {
            let value = self.f.resolve(value);
            match (self.f[value], self.value_names[value].get()) {
                (Node::Const(bits), _) => literal::write(out, self.f.ty(value), bits, hint),
                (Node::Context, _) => out.write_str("context"),
                (Node::SlotAddr(slot), _) if self.f.ty(value) == Type::Ref => {
                    write!(out, "${slot}:ref")
                }
                (Node::SlotAddr(slot), _) => write!(out, "${slot}"),
                (Node::FuncAddr(function), _) => self.items.name(function).fmt(out),
                (Node::DataAddr(data), _) => write!(out, "${data}"),
                (_, Some(name)) => name.fmt(out),
                (_, None) => out.write_str("undef"),
            }
        })
    }

    /// Each of `values` with the type in `hints`, as far as those go.
    fn values(
        &self,
        values: &[Value],
        hints: impl IntoIterator<Item = Type>,
    ) -> impl Iterator<Item: Display> {
        let hints = hints.into_iter().chain(iter::repeat(ANY));
        values.iter().zip(hints).map(|(&value, hint)| self.value(value, hint))
    }

    fn definition(&self, value: Value) -> impl Display {
        let name = self.value_names[value].get().unwrap_or(value);
        fmt::from_fn(move |out| write!(out, "{name}: {}", self.f.ty(value)))
    }

    /// Ends a line. Bases are a comment, because every compile finds them anew.
    fn bases(&self, out: &mut Formatter<'_>, values: &[Value]) -> fmt::Result {
        let pairs = values.iter().filter_map(|&value| {
            let [derived, base] = [value, self.f.base_of(value)?].map(|it| self.value(it, ANY));
            Some(fmt::from_fn(move |out| write!(out, "{derived} has base {base}")))
        });
        list(out, ["  ; ", ""], pairs)?;
        writeln!(out)
    }

    fn label(&self, out: &mut Formatter<'_>, block: Block) -> fmt::Result {
        let data = &self.f.blocks[block];
        let is_entry = block == Function::ENTRY;
        if is_entry && !data.cold && !data.no_polls {
            return Ok(());
        }
        self.block_names[block].fmt(out)?;
        let params = self.f.params(block).iter().filter(|_| !is_entry);
        list(out, ["(", ")"], params.map(|&param| self.definition(param)))?;
        keyword(out, data.cold.then_some("cold"))?;
        keyword(out, data.no_polls.then_some("no_polls"))?;
        out.write_char(':')?;
        self.bases(out, self.f.params(block))
    }

    fn place(&self, out: &mut Formatter<'_>, mut place: Packed<Place>) -> fmt::Result {
        while let Some(data) = place.get().map(|id| self.f.places[id]) {
            write!(out, " !{}", data.source)?;
            if data.function != self.f.id {
                write!(out, " {}", self.items.name(data.function))?;
            }
            place = data.caller;
        }
        Ok(())
    }

    fn statement(&self, out: &mut Formatter<'_>, block: Block, inst: Value) -> fmt::Result {
        for record in &self.records[inst] {
            let word = word_for(&DEBUG_KINDS, record.kind).unwrap_or_default();
            write!(out, "    {word} {}, {}", record.variable, self.value(record.value, ANY))?;
            self.place(out, record.place)?;
            writeln!(out)?;
        }
        out.write_str("    ")?;
        list(out, ["", " = "], defined_by(self.f, inst).map(|value| self.definition(value)))?;
        self.instruction(out, block, inst)?;
        self.place(out, self.f.place_of(inst))?;
        self.bases(out, &[inst])
    }

    fn instruction(&self, out: &mut Formatter<'_>, block: Block, inst: Value) -> fmt::Result {
        let (f, ty) = (self.f, self.f.ty(inst));
        let plain = |value| self.value(value, ANY);
        match f[inst] {
            Node::Unary { op, arg } => write!(out, "{op} {}", plain(arg)),
            Node::Binary { op, args: [left, right] } if op.has(MIXED) => {
                write!(out, "{op} {}, {}", plain(left), plain(right))
            }
            Node::Binary { op, args } => write!(out, "{op} {}", self.pair(args, ty)),
            Node::Compare { cond, args } => write!(out, "{cond} {}", self.pair(args, ANY)),
            Node::Overflows { op, args } => write!(out, "{op} {}", self.pair(args, ANY)),
            Node::Select { args: [cond, then, otherwise] } => {
                write!(out, "select {}, {}", plain(cond), self.pair([then, otherwise], ty))
            }
            Node::Load { access, addr, offset } => {
                write!(out, "load{} {}", width(access, ty), self.address(addr, offset))?;
                flags(out, access)
            }
            Node::Store { access, args: [addr, value], offset } => {
                let (width, address) = (width(access, f.ty(value)), self.address(addr, offset));
                write!(out, "store{width} {address}, {}", plain(value))?;
                flags(out, access)
            }
            Node::Atomic { op, access, args: [addr, operand] } => {
                write!(out, "atomic {op} [{}], {}", plain(addr), self.value(operand, ty))?;
                flags(out, access)
            }
            Node::CompareExchange { access, args: [addr, expected, new] } => {
                write!(out, "cmpxchg [{}], {}", plain(addr), self.pair([expected, new], ty))?;
                flags(out, access)
            }
            Node::Call { .. } => self.call(out, "call", inst),
            Node::Fence => out.write_str("fence"),
            Node::Poll { .. } => out.write_str("poll").and_then(|()| self.deopt(out, inst)),
            Node::Guard { kind, site, args } => {
                let (&cond, details) = f.list(args).split_first().ok_or(fmt::Error)?;
                write!(out, "guard {}, ", plain(cond))?;
                self.fault(out, kind, site, details)
            }
            Node::Bounds { width, kind, site, args } => {
                let (&[position, size], details) =
                    f.list(args).split_first_chunk().ok_or(fmt::Error)?;
                write!(out, "bounds {}, {width}, {}, ", plain(position), plain(size))?;
                self.fault(out, kind, site, details)
            }
            Node::Mask { width, args: [position, size] } => {
                write!(out, "mask {}, {width}, {}", plain(position), plain(size))
            }
            _ => self.terminator(out, block, inst),
        }
    }

    fn terminator(&self, out: &mut Formatter<'_>, block: Block, inst: Value) -> fmt::Result {
        let f = self.f;
        let mut edges = f.out_edges(block);
        let last = self.edge(edges.next_back());
        match f[inst] {
            Node::Unreachable => out.write_str("unreachable"),
            Node::Jump => write!(out, "jump {last}"),
            Node::Branch { cond } => {
                write!(out, "branch {}, {}, {last}", self.value(cond, ANY), self.edge(edges.next()))
            }
            Node::Switch { index } => {
                write!(out, "switch {}, [", self.value(index, ANY))?;
                list(out, ["", ""], edges.map(|edge| self.edge(Some(edge))))?;
                write!(out, "], {last}")
            }
            Node::Invoke { .. } => {
                self.call(out, "invoke", inst)?;
                write!(out, " to {} unwind {last}", self.edge(edges.next()))
            }
            Node::Return { args } => {
                out.write_str("return")?;
                let results = self.items.module.signature_of(f.id).results();
                list(out, [" ", ""], self.values(f.list(args), results.iter().copied()))
            }
            Node::Fault { kind, site, args } => self.fault(out, kind, site, f.list(args)),
            _ => out.write_str("undef"),
        }
    }

    /// Two operands of one type. One of them, or else `hint`, tells the parser which.
    fn pair(&self, [left, right]: [Value; 2], hint: Type) -> impl Display {
        let is_named = self.f.constant_of(right).is_none();
        let left_hint = if is_named { self.f.ty(right) } else { hint };
        let (left, right) = (self.value(left, left_hint), self.value(right, self.f.ty(left)));
        fmt::from_fn(move |out| write!(out, "{left}, {right}"))
    }

    fn address(&self, base: Value, offset: i32) -> impl Display {
        fmt::from_fn(move |out| match offset {
            0 => write!(out, "[{}]", self.value(base, ANY)),
            _ => write!(out, "[{}{offset:+}]", self.value(base, ANY)),
        })
    }

    /// An edge, which a body that has not been verified may lack.
    fn edge(&self, edge: Option<Edge>) -> impl Display {
        fmt::from_fn(move |out| {
            let Some(edge) = edge else { return out.write_str("undef") };
            let (to, args) = (self.f.edges[edge].to, self.f.edge_args(edge));
            self.block_names[to].fmt(out)?;
            let hints = self.f.params(to).iter().map(|&param| self.f.ty(param));
            list(out, ["(", ")"], self.values(args, hints))
        })
    }

    fn fault(
        &self,
        out: &mut Formatter<'_>,
        kind: u16,
        site: u32,
        details: &[Value],
    ) -> fmt::Result {
        write!(out, "fault {kind}")?;
        if site != 0 {
            write!(out, " site {site}")?;
        }
        list(out, [" (", ")"], self.values(details, []))
    }

    fn call(&self, out: &mut Formatter<'_>, mnemonic: &str, inst: Value) -> fmt::Result {
        let call = self.f.call(inst).ok_or(fmt::Error)?;
        write!(out, "{mnemonic} ")?;
        call.data.callee.map_or(Ok(()), |callee| self.items.name(callee).fmt(out))?;
        call.target.map_or(Ok(()), |target| self.value(target, ANY).fmt(out))?;
        let params = self.items.module.signature(call.data.signature).params();
        out.write_char('(')?;
        list(out, ["", ""], self.values(call.arguments, params.iter().map(|param| param.ty())))?;
        out.write_char(')')?;
        if call.target.is_some() {
            out.write_str(" as ")?;
            self.items.signature(out, call.data.signature, &mut iter::empty())?;
            keyword(out, word_for(&CALL_KINDS, call.data.kind))?;
        }
        keyword(out, call.data.is_tail.then_some("tail"))?;
        // Inlined code has this mark on most calls, and it says nothing about any other callee.
        let module = self.items.module;
        let keeps =
            |callee| module.has_function(callee) && module.declaration(callee).keeps_immutable;
        let ends_immutable = call.data.ends_immutable && call.data.callee.is_some_and(keeps);
        keyword(out, ends_immutable.then_some("ends_immutable"))?;
        keyword(out, (call.data.statepoint && call.frames.is_empty()).then_some("statepoint"))?;
        self.deopt(out, inst)
    }

    fn deopt(&self, out: &mut Formatter<'_>, inst: Value) -> fmt::Result {
        let (frames, mut rest) = self.f.deopt(inst);
        for frame in frames {
            let values = rest.split_off(..frame.values as usize).ok_or(fmt::Error)?;
            write!(out, " deopt {}", frame.id)?;
            list(out, [" (", ")"], self.values(values, []))?;
            keyword(out, frame.live_in.then_some("live_in"))?;
        }
        Ok(())
    }
}

impl Display for BodyPrinter<'_, '_, '_, '_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        for (id, slot) in self.f.slots.iter() {
            write!(out, "    slot ${id} size {} align {}", slot.size, slot.align)?;
            if slot.roots != 0 {
                write!(out, " roots {} at {}", slot.roots, slot.roots_at)?;
            }
            if slot.root_mask != u128::MAX {
                write!(out, " mask {:#x}", slot.root_mask)?;
            }
            writeln!(out)?;
        }
        self.order.iter().try_for_each(|&block| {
            self.label(out, block)?;
            self.f.insts(block).try_for_each(|inst| self.statement(out, block, inst))
        })
    }
}

/// The values that the line of `inst` names.
fn defined_by(f: &Function<'_>, inst: Value) -> impl Iterator<Item = Value> + use<> {
    f.results(inst).chain((f.ty(inst) != Type::Void).then_some(inst))
}

fn width(access: Access, ty: Type) -> impl Display {
    let is_whole = access.size() == ty.size();
    fmt::from_fn(move |out| if is_whole { Ok(()) } else { write!(out, ".{}", access.size() * 8) })
}

fn flags(out: &mut Formatter<'_>, access: Access) -> fmt::Result {
    for (word, set) in ACCESS_FLAGS {
        keyword(out, (set(access) == access).then_some(word))?;
    }
    match access.class() {
        AliasClass::ANY => Ok(()),
        AliasClass(class) => write!(out, " class {class}"),
    }
}
