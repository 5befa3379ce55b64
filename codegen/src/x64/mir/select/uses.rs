//! The forward walk that tells selection how each value is used, and what lies between two
//! instructions.
//!
//! This is no liveness: it counts uses, and selection itself decides which values get code.

use stillpoint_mem::{Arena, Fallible, Table};

use crate::ir::{BinaryOp, Block, Function, Node, Type, Value};

#[derive(Clone, Copy, Default)]
pub(super) struct UseInfo {
    /// Equal for two instructions if they are in one block with no safepoint between them.
    pub safepoints: u32,
    /// Equal for two instructions if they are in one block, and nothing between them may write memory.
    pub writes: u32,
    /// How many uses there are, or at least this many.
    pub uses: u8,
    /// Some use is neither an address nor a term of a sum.
    pub as_number: bool,
    /// An edge or deopt state takes the value.
    pub passed: bool,
    /// An `i32` whose register may have bits set in its upper half.
    pub dirty: bool,
    /// An instruction that has been selected reads it.
    pub demanded: bool,
    /// A volatile load that its user does, and that so needs no code of its own.
    pub folded: bool,
}

/// The facts about the values of the blocks in `order`, and how many instructions those have.
#[inline(never)]
pub(super) fn collect<'t>(
    f: &Function<'_>,
    order: &[Block],
    arena: &'t Arena<'t>,
) -> Fallible<(Table<'t, Value, UseInfo>, usize)> {
    let mut info = arena.table(f.value_count(), UseInfo::default())?;
    let mut visited = arena.bits(f.blocks.len())?;
    let (mut safepoints, mut writes, mut count) = (0, 0, 0);
    let arrives = |info: &mut UseInfo, value| info.dirty = f.ty(value) == Type::I32;
    f.params(Function::ENTRY).iter().for_each(|&param| arrives(&mut info[param], param));
    for &block in order {
        visited.insert(block);
        (safepoints, writes) = (safepoints + 1, writes + 1);
        for inst in f.insts(block) {
            arena.step()?;
            count += 1;
            (info[inst].safepoints, info[inst].writes) = (safepoints, writes);
            if let Node::CompareExchange { .. } = f[inst] {
                arrives(&mut info[inst], inst);
            }
            // How many of the first operands are addresses or terms of a sum.
            let mut terms: i32 = match f[inst] {
                Node::Binary { op: BinaryOp::Add | BinaryOp::Offset, .. } => 2,
                Node::Load { access, .. } => {
                    writes += u32::from(access.is_volatile());
                    1
                }
                Node::Store { .. }
                | Node::Atomic { .. }
                | Node::CompareExchange { .. }
                | Node::Fence => {
                    writes += 1;
                    1
                }
                Node::Call { .. } | Node::Invoke { .. } | Node::Poll { .. } => {
                    writes += 1;
                    safepoints += u32::from(f.is_safepoint(inst));
                    f.results(inst).for_each(|result| arrives(&mut info[result], result));
                    f.deopt(inst).1.iter().for_each(|&value| info[value].passed = true);
                    0
                }
                _ => 0,
            };
            f.for_each_operand(inst, |operand| {
                let info = &mut info[operand];
                info.uses = info.uses.saturating_add(1);
                info.as_number |= terms <= 0;
                terms -= 1;
            });
        }
        let invokes = matches!(f[f.terminator(block)], Node::Invoke { .. });
        for edge in f.out_edges(block) {
            let to = f.edges[edge].to;
            if invokes {
                f.params(to).iter().for_each(|&param| arrives(&mut info[param], param));
            }
            for (&arg, &param) in f.edge_args(edge).iter().zip(f.params(to)) {
                let passed = &mut info[arg];
                (passed.passed, passed.as_number) = (true, true);
                passed.uses = passed.uses.saturating_add(1);
                // It is too late to tell a block that is behind us. Its argument is cleaned instead.
                info[param].dirty |= info[arg].dirty && !visited.contains(to);
            }
        }
    }
    Ok((info, count))
}
