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
    /// It needs code even if nothing reads it. A volatile load that its user does needs none.
    pub must_run: bool,
}

impl UseInfo {
    #[inline]
    fn add_use(&mut self, as_number: bool) {
        self.uses = self.uses.saturating_add(1);
        self.as_number |= as_number;
    }
}

/// The facts about the values of the blocks in `order`.
#[inline(never)]
pub(super) fn collect<'t>(
    f: &Function<'_>,
    order: &[Block],
    arena: &'t Arena<'t>,
) -> Fallible<Table<'t, Value, UseInfo>> {
    let mut info = arena.table(f.value_count(), UseInfo::default())?;
    let mut visited = arena.bits(f.blocks.len())?;
    let (mut safepoints, mut writes) = (0, 0);
    let arrives = |info: &mut UseInfo, value| info.dirty = f.ty(value) == Type::I32;
    f.params(Function::ENTRY).iter().for_each(|&param| arrives(&mut info[param], param));
    for &block in order {
        visited.insert(block);
        (safepoints, writes) = (safepoints + 1, writes + 1);
        for inst in f.insts(block) {
            arena.step()?;
            let (node, own) = (f[inst], &mut info[inst]);
            (own.safepoints, own.writes) = (safepoints, writes);
            match node {
                Node::Binary { op, args } => {
                    let is_sum = matches!(op, BinaryOp::Add | BinaryOp::Offset);
                    args.into_iter().for_each(|arg| info[arg].add_use(!is_sum));
                }
                Node::Load { access, addr, .. } => {
                    own.must_run = access.is_volatile();
                    writes += u32::from(access.is_volatile());
                    info[addr].add_use(false);
                }
                Node::Store { args: [addr, value], .. } => {
                    (own.must_run, writes) = (true, writes + 1);
                    info[addr].add_use(false);
                    info[value].add_use(true);
                }
                _ => {
                    own.must_run = node.has_effect();
                    let mut operands = f.operands(inst);
                    if let Node::Atomic { .. } | Node::CompareExchange { .. } | Node::Fence = node {
                        writes += 1;
                        operands.split_off_first().inspect(|&&addr| info[addr].add_use(false));
                    }
                    if let Node::CompareExchange { .. } = node {
                        arrives(&mut info[inst], inst);
                    }
                    if let Node::Call { .. } | Node::Invoke { .. } | Node::Poll { .. } = node {
                        writes += 1;
                        safepoints += u32::from(f.is_safepoint(inst));
                        f.results(inst).for_each(|result| arrives(&mut info[result], result));
                        f.deopt(inst).1.iter().for_each(|&value| info[value].passed = true);
                    }
                    operands.iter().for_each(|&operand| info[operand].add_use(true));
                }
            }
        }
        let invokes = matches!(f[f.terminator(block)], Node::Invoke { .. });
        for edge in f.out_edges(block) {
            let to = f.edges[edge].to;
            if invokes {
                f.params(to).iter().for_each(|&param| arrives(&mut info[param], param));
            }
            for (&arg, &param) in f.edge_args(edge).iter().zip(f.params(to)) {
                info[arg].passed = true;
                info[arg].add_use(true);
                // It is too late to tell a block that is behind us. Its argument is cleaned instead.
                info[param].dirty |= info[arg].dirty & !visited.contains(to);
            }
        }
    }
    Ok(info)
}
