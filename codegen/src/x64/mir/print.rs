//! The machine IR as text, for people and tests. Nothing reads it back.
//!
//! ```text
//! m1: frequency 128
//!     rax = zero_extend.64 [rdi+rcx*8+16]  {load v3+16 size 8 align 8}
//!     branch.cmp.below.64 rcx, rsi -> m1, m2
//! ```

use core::fmt::{self, Display, Formatter, Write};

use super::inst::{Base, Comparison, FlagTest, InputKind, MInst, Op};
use super::memory::{Effect, MemRegion, MemoryOperand};
use super::{BlockId, InstId, MFunction};
use crate::ir::AliasClass;
use crate::regalloc::{Assigned, IxRange};

/// Writes what `Debug` gives for an operation, in lower case with underscores between its words.
struct SnakeCase<'w, 'f> {
    out: &'w mut Formatter<'f>,
    in_word: bool,
}

impl Write for SnakeCase<'_, '_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for letter in text.chars().filter(|&letter| letter != ')') {
            if letter.is_ascii_uppercase() && self.in_word {
                self.out.write_char('_')?;
            }
            self.in_word = letter != '(';
            self.out.write_char(if self.in_word { letter.to_ascii_lowercase() } else { '.' })?;
        }
        Ok(())
    }
}

impl Display for Op {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let out = &mut SnakeCase { out, in_word: false };
        let mut with_test = |name, FlagTest { by, cond }| {
            let by = match by {
                Comparison::Subtract => "cmp",
                Comparison::And => "test",
                Comparison::Bit => "bt",
                Comparison::Float => "ucomis",
                Comparison::Overflow(op) => op.wrapping().name(),
            };
            write!(out, "{name}({by}({cond:?}))")
        };
        match *self {
            Op::Set(test) => with_test("set", test),
            Op::Select(test, _) => with_test("select", test),
            Op::Mask(test, _) => with_test("mask", test),
            Op::Guard(test) => with_test("guard", test),
            Op::Branch(test) => with_test("branch", test),
            Op::Call(kind) => out.write_str(if kind.is_some() { "statepoint" } else { "call" }),
            Op::Convert(op, read) => write!(out, "{op:?}({read:?})"),
            Op::Invoke(_) => out.write_str("invoke"),
            plain => write!(out, "{plain:?}"),
        }
    }
}

impl Display for MemoryOperand {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        if self.region == MemRegion::Unknown {
            return out.write_str("unknown");
        }
        out.write_str(if self.volatile { "volatile " } else { "" })?;
        out.write_str(match self.effect {
            Effect::Load => "load ",
            Effect::Store => "store ",
            Effect::Update => "update ",
        })?;
        match self.region {
            MemRegion::Unknown | MemRegion::Escaped => return out.write_str("escaped"),
            MemRegion::Value(value) => value.fmt(out),
            MemRegion::Slot(slot) => slot.fmt(out),
            MemRegion::Spill(slot) => slot.fmt(out),
            MemRegion::Outgoing => out.write_str("outgoing"),
        }?;
        match self.offset {
            Some(offset) => write!(out, "{offset:+}"),
            None => out.write_str("+?"),
        }?;
        write!(out, " size {} align {}", self.size, self.align)?;
        match self.class {
            AliasClass::ANY => Ok(()),
            AliasClass(class) => write!(out, " class {class}"),
        }
    }
}

/// Writes `first` before the first item of a list, and a comma before each other.
struct Commas(&'static str);

impl Commas {
    fn item(&mut self, out: &mut Formatter<'_>, item: &dyn Display) -> fmt::Result {
        write!(out, "{}{item}", core::mem::replace(&mut self.0, ", "))
    }

    /// Writes `last` if there were items.
    fn close(self, out: &mut Formatter<'_>, last: &str) -> fmt::Result {
        out.write_str(if self.0 == ", " { last } else { "" })
    }
}

impl Display for MFunction<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "machine @{} {{", self.module.name(self.source.id))?;
        self.layout().try_for_each(|block| self.print_block(out, block))?;
        writeln!(out, "}}")
    }
}

impl MFunction<'_> {
    fn print_block(&self, out: &mut Formatter<'_>, id: BlockId) -> fmt::Result {
        let block = &self.blocks[id];
        id.fmt(out)?;
        self.print_list(out, block.params)?;
        write!(out, ": frequency {}", block.frequency)?;
        let marks =
            [(block.cold, " cold"), (block.aligned, " aligned"), (block.synthetic, " synthetic")];
        marks.iter().filter(|mark| mark.0).try_for_each(|mark| out.write_str(mark.1))?;
        for index in block.insts.start..block.insts.end {
            out.write_str("\n    ")?;
            self.print_inst(
                out,
                self.sequence.get(index as usize).copied().unwrap_or(InstId(index)),
            )?;
        }
        let jumps = self.is_allocated() && self.jump_target(id).is_some();
        let mut edges = Commas(if jumps { "\n    jump -> " } else { " -> " });
        for edge in &self.edges[block.edges.range()] {
            edges.item(out, &BlockId(edge.target))?;
            self.print_list(out, edge.args)?;
        }
        writeln!(out)
    }

    fn print_list(&self, out: &mut Formatter<'_>, list: IxRange) -> fmt::Result {
        let mut commas = Commas("(");
        self.lists[list.range()].iter().try_for_each(|value| commas.item(out, value))?;
        commas.close(out, ")")
    }

    fn operand(&self, index: usize) -> (&dyn Display, bool) {
        match self.placed.get(index) {
            Some(placed) => (location(&placed.at), placed.role.is_use()),
            None => (&self.operands[index].value, self.operands[index].role.is_use()),
        }
    }

    fn print_inst(&self, out: &mut Formatter<'_>, id: InstId) -> fmt::Result {
        let MInst { form, operands, origin, .. } = self.insts[id];
        let operands = operands.range().map(|index| self.operand(index));
        let mut results = Commas("");
        let mut written = operands.clone().filter(|operand| !operand.1);
        written.try_for_each(|(result, _)| results.item(out, result))?;
        results.close(out, " = ")?;
        form.op.fmt(out)?;
        if form.op.is_call() {
            let callee = self.source.call(origin).and_then(|call| call.data.callee);
            callee.map_or(Ok(()), |callee| write!(out, " @{}", self.module.name(callee)))?;
        } else if form.inputs[0] != InputKind::None {
            write!(out, ".{}", form.size.bits())?;
        }

        let mut read = operands.filter(|operand| operand.1).map(|operand| operand.0);
        let mut inputs = Commas(" ");
        for shape in form.inputs {
            match shape {
                InputKind::None => {}
                InputKind::Operand => inputs.item(out, read.next().ok_or(fmt::Error)?)?,
                InputKind::Immediate => inputs.item(out, &form.immediate)?,
                InputKind::Memory => {
                    inputs.item(out, &"[")?;
                    match form.mode.base {
                        Base::Operand => read.next().ok_or(fmt::Error)?.fmt(out),
                        Base::None => out.write_str("0"),
                        Base::Context => out.write_str("context"),
                        Base::Slot(slot) => write!(out, "s{slot}"),
                        Base::Outgoing => out.write_str("outgoing"),
                    }?;
                    if let Some(scale) = form.mode.scale {
                        write!(out, "+{}*{}", read.next().ok_or(fmt::Error)?, 1 << scale as u32)?;
                    }
                    write!(out, "{:+}]", form.mode.displacement.bytes())?;
                }
            }
        }
        read.try_for_each(|operand| inputs.item(out, operand))?;
        self.print_effects(out, id)
    }

    fn print_effects(&self, out: &mut Formatter<'_>, id: InstId) -> fmt::Result {
        let (mut effects, mut status) = (Commas("  {"), Ok(()));
        self.memory_of(id, |operand| status = status.and_then(|()| effects.item(out, &operand)));
        status?;
        for reg in self.redefined_by(id) {
            effects.item(out, &format_args!("update {reg}"))?;
        }
        effects.close(out, "}")
    }
}

fn location(at: &Assigned) -> &dyn Display {
    match at {
        Assigned::Reg(reg) => reg,
        Assigned::Slot(slot) => slot,
        Assigned::Constant(value) => value,
    }
}
