//! Setting the flags for a test, unless the code just before has left them that way. That may be the branch
//! that leads to the block.

use stillpoint_mem::{Fallible, Table};

use super::{InstView, MirEmitter, RmImm};
use crate::regalloc::Assigned;
use crate::x64::mir::inst::{Comparison, FlagTest, InputKind, InstForm, Op, Placed};
use crate::x64::mir::{BlockId, ENTRY, InstId, MFunction};
use crate::x64::{Alu, Cond, RegClass};

/// How many moves may stand between a test and the instruction whose flags it takes.
const MOST_MOVES: usize = 2;

/// The edges that lead to a block.
#[derive(Clone, Copy)]
pub(super) enum WaysIn {
    None,
    One(BlockId),
    Many,
}

impl WaysIn {
    pub(super) fn of<'c>(code: &MFunction<'c>) -> Fallible<Table<'c, BlockId, WaysIn>> {
        let mut ways = code.arena.table(code.blocks.len(), WaysIn::None)?;
        ways[ENTRY] = WaysIn::Many;
        for from in code.layout() {
            for to in code.successors(from) {
                ways[to] =
                    if matches!(ways[to], WaysIn::None) { WaysIn::One(from) } else { WaysIn::Many };
            }
        }
        Ok(ways)
    }
}

impl MirEmitter<'_, '_, '_> {
    /// Sets the flags for `test`.
    pub(super) fn compare(&mut self, test: FlagTest, inst: &InstView<'_>) {
        let (asm, size, left) = (&mut self.e.asm, inst.form.size, inst.left);
        match (test.by, left.rm(), inst.right) {
            (Comparison::Subtract, left, right) => asm.alu_any(Alu::Cmp, size, left, right),
            (Comparison::And, left, RmImm::Immediate(mask)) => asm.test_imm(size, left, mask),
            (Comparison::And, left, right) => asm.test(size, left, right.reg()),
            (Comparison::Bit, left, RmImm::Immediate(bit)) => {
                asm.bit_test_imm(size, left, bit as u8)
            }
            (Comparison::Bit, _, right) => asm.bit_test(size, left.reg(), right.reg()),
            (Comparison::Overflow(op), left, right) => {
                let copy =
                    if inst.form.has_result { inst.to } else { inst.extra(inst.rest.len() - 1) };
                asm.mov(size, copy, left);
                asm.overflowing(op, size, copy, right);
            }
            (Comparison::Float, _, right) => asm.compare_floats(size, left.reg(), right.rm()),
        }
    }

    pub(super) fn ensure_flags(&mut self, test: FlagTest, inst: &InstView<'_>) {
        if !self.has_flags(test, inst) {
            self.compare(test, inst);
        }
    }

    /// As [`Self::ensure_flags`], for a branch that comes next.
    pub(super) fn prepare_branch(&mut self, test: FlagTest, inst: &InstView<'_>) {
        self.keep_in_window();
        self.ensure_flags(test, inst);
    }

    /// Where it matters, keeps the code up to the end of the next branch within 32 aligned bytes.
    pub(super) fn keep_in_window(&mut self) {
        let block = &self.code.blocks[self.block];
        if self.code.target.jcc_erratum && block.depth != 0 && !block.cold {
            self.e.asm.keep_in_window();
        }
    }

    /// The branch that leads to this block, if there is no other way in.
    fn sole_branch(&self) -> Option<&InstId> {
        let WaysIn::One(from) = self.ways_in[self.block] else { return None };
        self.code
            .insts_of(from)
            .last()
            .filter(|&&last| matches!(self.code.insts[last].form.op, Op::Branch(_)))
    }

    /// Whether `inst` is a move that changes neither the flags nor any of `inputs`.
    fn is_harmless_move(&self, inst: InstId, inputs: &[Placed]) -> bool {
        let code = self.code;
        let (Op::Move, [to, from]) = (code.insts[inst].form.op, code.placed_of(inst)) else {
            return false;
        };
        let keeps_flags = match from.at {
            Assigned::Reg(_) => true,
            // Zero is made by `xor`.
            Assigned::Constant(value) => {
                to.at.reg().is_some_and(|to| to.class() == RegClass::General)
                    && code.bits_of(value).is_some_and(|it| it as u32 != 0)
            }
            Assigned::Slot(_) => false,
        };
        keeps_flags && !is_among(to, inputs)
    }

    fn has_flags(&self, test: FlagTest, inst: &InstView<'_>) -> bool {
        let Some(inputs) = compared_operands(inst.form, inst.all) else { return false };
        let code = self.code;
        let earlier = &code.sequence[code.blocks[self.block].insts.start as usize..self.index];
        let mut recent = earlier.iter().rev().chain(self.sole_branch()).take(MOST_MOVES + 1);
        let Some(&setter) = recent.find(|&&inst| !self.is_harmless_move(inst, inputs)) else {
            return false;
        };
        let (form, operands) = (&code.insts[setter].form, code.placed_of(setter));
        let tests_result = || {
            (test.by, inst.right) == (Comparison::Subtract, RmImm::Immediate(0))
                && reads_only_zero(test)
                && form.size <= inst.form.size
                && operands[0].at == inputs[0].at
        };
        match form.op {
            // In merged code an origin stands for only one of the paths.
            Op::Alu(_) | Op::Multiply if matches!(test.by, Comparison::Overflow(_)) => {
                let f = code.source;
                !code.blocks[self.block].merged
                    && f.overflow_test(f.operands(inst.origin)[0])
                        .is_some_and(|(flag, _)| f.is_overflow_of(flag, code.insts[setter].origin))
            }
            Op::Alu(_) => tests_result(),
            Op::Add => operands[0].at == operands[1].at && tests_result(),
            Op::Select(earlier, _)
            | Op::Mask(earlier, _)
            | Op::Guard(earlier)
            | Op::Branch(earlier) => {
                (earlier.by, form.size, form.inputs, form.immediate)
                    == (test.by, inst.form.size, inst.form.inputs, inst.form.immediate)
                    && compared_operands(form, operands) == Some(inputs)
                    // The earlier test may itself have made do with the zero flag of some result.
                    && (reads_only_zero(test) || !reads_only_zero(earlier))
                    && !(form.has_result && is_among(&operands[0], inputs))
            }
            _ => false,
        }
    }
}

fn is_among(written: &Placed, inputs: &[Placed]) -> bool {
    inputs.iter().any(|input| input.at == written.at)
}

fn reads_only_zero(test: FlagTest) -> bool {
    matches!(test.cond, Cond::Equal | Cond::NotEqual)
}

/// The operands of a test, if it reads no memory but spill slots.
fn compared_operands<'o>(form: &InstForm, operands: &'o [Placed]) -> Option<&'o [Placed]> {
    let count = match form.inputs {
        [InputKind::Operand, InputKind::Operand] => 2,
        [InputKind::Operand, InputKind::Immediate] => 1,
        _ => return None,
    };
    Some(&operands[form.has_result.into()..][..count])
}
