//! Where the values that debug records name are, in the final code.
//!
//! The allocator's ranges hold for the order in which instructions were selected, and the scheduler
//! changes that. It keeps the order of the writes to each register and slot, though. So a range is
//! tied to the write that put the value there, and in the final code it lasts until the next write.
//! A shared tail has no ranges, since its paths may disagree.

use stillpoint_mem::{Arena, Fallible, Groups, Id, Packed, Table};

use super::inst::{Op, Placed};
use super::{BlockId, InstId, MFunction};
use crate::ir::Value;
use crate::regalloc::{Assigned, VReg};
use crate::x64::{CodePos, ConvertOp, Reg, RegClass};

/// A value of the IR in one location, within one block.
#[derive(Clone, Copy)]
pub(super) struct VariableRange {
    value: Value,
    at: Assigned,
    block: BlockId,
    /// The instruction that puts it there, unless that was before the block.
    writer: Packed<InstId>,
    /// For a reference, the first statepoint that may leave it stale.
    expiry: Packed<InstId>,
}

/// Where the code of each block and instruction is. An instruction ends where the next starts.
pub(super) struct CodeMap<'t> {
    /// By the index in [`MFunction::sequence`].
    pub starts: &'t mut [CodePos],
    pub block_ends: Table<'t, BlockId, CodePos>,
}

/// A dense number for each register and slot.
fn number(at: Assigned) -> usize {
    match at {
        Assigned::Reg(reg) => reg.index(),
        Assigned::Slot(slot) => Reg::COUNT + slot.index(),
        Assigned::Constant(_) => unreachable!("a constant is neither written nor watched"),
    }
}

impl MFunction<'_> {
    fn location_count(&self) -> usize {
        Reg::COUNT + self.allocation().slots.len()
    }

    /// The numbers of the locations that `inst` may overwrite, if only for a moment.
    fn overwritten(&self, inst: InstId) -> impl Iterator<Item = usize> {
        let (op, operands) = (self.insts[inst].form.op, self.placed_of(inst));
        let borrows = op == Op::Move && needs_temporary(operands);
        let clobbered = if borrows { op.clobbers().with(Reg::RAX) } else { op.clobbers() };
        let written = operands.iter().filter(|operand| !operand.role.is_use());
        written.map(|operand| number(operand.at)).chain(clobbered.iter().map(Reg::index))
    }

    /// Whether `inst` writes nothing before its last machine instruction.
    fn writes_at_its_end(&self, inst: InstId) -> bool {
        use Op::*;
        let operands = self.placed_of(inst);
        match self.insts[inst].form.op {
            Move => operands.len() == 2 && !needs_temporary(operands),
            Add => operands.iter().all(|operand| operand.at.reg().is_some()),
            Convert(ConvertOp::SignExtend | ConvertOp::Popcnt, _) => true,
            ZeroExtend | LoadSse | LoadSwapped | Lea | Alu(_) | Multiply | Unary(_) | Shift(_)
            | Swap | Select(..) => true,
            _ => false,
        }
    }
}

/// Whether one of the moves may have to go through a general register.
fn needs_temporary(operands: &[Placed]) -> bool {
    operands.as_chunks::<2>().0.iter().any(|[to, from]| {
        from.at.reg().is_none() && to.at.reg().is_none_or(|to| to.class() == RegClass::Float)
    })
}

/// Ties the allocator's ranges to writes. The code is allocated, and still in its first order.
#[inline(never)]
pub(super) fn tie_ranges(code: &mut MFunction<'_>, selected: usize, vregs: usize) -> Fallible {
    let (allocation, arena) = (code.allocation(), &Arena::new(code.arena.memory()));
    let values: Groups<VReg, Value> = Groups::new(vregs, code.watched.iter().copied(), arena)?;
    let starting = allocation.ranges.iter().map(|range| (InstId(range.insts.start), range));
    let starting = Groups::new(selected, starting, arena)?;
    let last_writes = arena.slice(code.location_count(), None)?;
    for block in code.blocks.ids() {
        for index in code.blocks[block].insts.range() {
            let inst = code.sequence[index];
            for range in if inst.index() < selected { starting.get(inst) } else { &[] } {
                let write = last_writes[number(range.location)].filter(|&(_, at)| at == block);
                let maps = allocation.maps;
                let later = maps.get(maps.partition_point(|map| map.inst + 1 < range.insts.end));
                for &value in values.get(range.value) {
                    let ty = code.source.ty(value);
                    code.variable_ranges.push(VariableRange {
                        value,
                        at: range.location,
                        block,
                        writer: write.map(|(writer, _)| writer).into(),
                        expiry: later.filter(|_| ty.has_refs()).map(|map| InstId(map.inst)).into(),
                    })?;
                }
            }
            code.overwritten(inst).for_each(|at| last_writes[at] = Some((inst, block)));
        }
    }
    Ok(())
}

/// Tells `report` of each range in the emitted code. Those of one value ascend and do not overlap.
#[inline(never)]
pub(super) fn report_ranges(
    code: &MFunction<'_>,
    positions: &CodeMap<'_>,
    report: &mut dyn FnMut(Value, Assigned, [CodePos; 2]),
) -> Fallible {
    let arena = &Arena::new(code.arena.memory());
    // Blocks are numbered after the instructions.
    let opener = |block: BlockId, writer: Option<InstId>| {
        writer.map_or(code.insts.len() + block.index(), InstId::index) as u32
    };
    let opened = code.variable_ranges.iter().map(|it| (opener(it.block, it.writer.get()), it));
    let opened = Groups::new(code.insts.len() + code.blocks.len(), opened, arena)?;
    let mut indices = arena.table(code.insts.len(), usize::MAX)?;
    code.sequence.iter().enumerate().for_each(|(index, &inst)| indices[inst] = index);
    let next_ends = arena.slice(code.location_count(), (None, 0))?;
    let mut covered = arena.table(code.source.value_count(), (None, 0))?;
    let mut found = arena.vec();

    for block in code.layout().filter(|&block| !code.blocks[block].synthetic) {
        let range = code.blocks[block].insts.range();
        for start in (range.start..=range.end).rev() {
            let writer = (start > range.start).then(|| code.sequence[start - 1]);
            for &it in opened.get(opener(block, writer)) {
                let (owner, end) = next_ends[number(it.at)];
                let end = if owner == Some(block) { end } else { range.end };
                let expiry =
                    it.expiry.get().map(|inst| indices[inst]).filter(|at| range.contains(at));
                found.push((it, start, expiry.map_or(end, |expiry| expiry.min(end))))?;
            }
            if let Some(inst) = writer {
                let end = start - 1 + usize::from(code.writes_at_its_end(inst));
                code.overwritten(inst).for_each(|at| next_ends[at] = (Some(block), end));
            }
        }
        let position = |index| match range.contains(&index) {
            true => positions.starts[index],
            false => positions.block_ends[block],
        };
        while let Some((it, start, end)) = found.pop() {
            let (owner, until) = covered[it.value];
            let start = if owner == Some(block) { start.max(until) } else { start };
            if start < end {
                covered[it.value] = (Some(block), end);
                report(it.value, it.at, [position(start), position(end)]);
            }
        }
    }
    Ok(())
}
