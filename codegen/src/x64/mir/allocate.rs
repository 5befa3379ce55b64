//! The call to the register allocator, and the rewriting of the code by its answer.
//!
//! Needs selected code. Guarantees that every operand has its location, that every move is an
//! instruction, and that no block has parameters. The moves of an edge go to the end of its source if
//! that has no other edge, and otherwise to a block of their own, or to the start of a target that has
//! no other way in.
//!
//! ```text
//! v1, v2, v3 = receive                      rdi, rsi, rdx = receive
//! v8 = alu.add.64 v3, [v1+v2*8+16]    =>    rdx = alu.add.64 rdx, [rdi+rsi*8+16]
//! return v8                                 rax = move rdx
//!                                           return rax
//! ```

use core::mem;

use stillpoint_mem::{Fallible, Groups, Id, OutOfMemory, Vec};

use super::inst::{InstForm, MInst, Op, Placed};
use super::{BlockId, InstId, MBlock, MFunction, variables};
use crate::ir::Value;
use crate::regalloc::{self, AllocFlaw, IxRange, Move, RegisterFile, Role};
use crate::x64::{RegSet, Size};

/// Allocates the registers of `code` and, if `checked`, has the allocator's checker prove the result.
pub(crate) fn allocate(code: &mut MFunction<'_>, checked: bool) -> Fallible {
    run_allocator(code, checked)?;
    rewrite(code)
}

#[inline(never)]
fn run_allocator(code: &mut MFunction<'_>, checked: bool) -> Fallible {
    let memory = code.arena.memory();
    let mut blocks = Vec::with_capacity(code.blocks.len(), memory)?;
    blocks.extend(code.blocks.values().iter().map(|block| {
        let MBlock { insts, params, edges, frequency, cold, .. } = *block;
        regalloc::VBlock { insts, params, edges, frequency, cold }
    }))?;
    let mut insts = Vec::with_capacity(code.insts.len(), memory)?;
    insts.extend(code.insts.values().iter().map(
        |&MInst { form: InstForm { op, .. }, operands, .. }| regalloc::VInst {
            operands,
            clobbers: op.clobbers(),
            safepoint: op.safepoint(),
        },
    ))?;
    let strategy = code.module.strategy_of(code.source.id);
    let roots_in_registers = strategy.is_none_or(|strategy| strategy.roots_in_registers);
    let function = regalloc::VFunction {
        values: &code.values,
        blocks: &blocks,
        insts: &insts,
        operands: &code.operands,
        edges: &code.edges,
        lists: &code.lists,
        registers: RegisterFile {
            allocatable: RegSet::ALLOCATABLE,
            caller_saved: RegSet::CALLER_SAVED,
            call_roots: if roots_in_registers { RegSet::CALLEE_SAVED } else { RegSet::EMPTY },
        },
    };
    let mut watched = Vec::new(memory);
    watched.extend(code.watched.iter().map(|&(holder, _)| holder))?;
    let allocation = regalloc::allocate(&function, &watched, code.arena)?;
    match checked.then(|| regalloc::check(&function, &allocation, code.arena)) {
        Some(Err(AllocFlaw::OutOfMemory)) => return Err(OutOfMemory),
        Some(Err(flaw)) => panic!("the allocation of {} is wrong: {flaw:?}", code.source.id),
        _ => code.allocation = Some(allocation),
    }
    Ok(())
}

#[inline(never)]
fn rewrite(code: &mut MFunction<'_>) -> Fallible {
    let (memory, allocation) = (code.arena.memory(), *code.allocation());
    let values = mem::replace(&mut code.values, Vec::new(memory));
    let operands = mem::replace(&mut code.operands, Vec::new(memory));
    code.lists = Vec::new(memory);
    let on_edges = (0..code.edges.len()).map(|edge| allocation.moves_on(edge));
    let groups = on_edges.chain((0..code.insts.len()).map(|inst| allocation.moves_before(inst)));
    let (groups, moves) = groups.fold((0, 0), |(groups, moves), group| {
        (groups + usize::from(!group.is_empty()), moves + group.len())
    });
    code.placed.reserve_exact(operands.len() + 2 * moves)?;
    code.placed.extend(operands.iter().zip(allocation.locations).map(|(operand, &at)| Placed {
        at,
        kind: values[operand.value.index()].kind,
        role: operand.role,
    }))?;
    let (selected, vregs) = (code.insts.len(), values.len());
    drop((values, operands));
    code.insts.raw().reserve_exact(groups)?;
    code.sequence.reserve_exact(groups)?;

    let targets = code.edges.iter().zip(0u32..).map(|(edge, index)| (BlockId(edge.target), index));
    let ways_in = Groups::new(code.blocks.len(), targets, code.arena)?;
    code.sequence.clear();
    for block in code.blocks.ids() {
        rewrite_block(code, block, &ways_in)?;
    }
    if code.watched.is_empty() { Ok(()) } else { variables::tie_ranges(code, selected, vregs) }
}

fn rewrite_block(
    code: &mut MFunction<'_>,
    id: BlockId,
    ways_in: &Groups<BlockId, u32>,
) -> Fallible {
    let (block, allocation) = (code.blocks[id], *code.allocation());
    let start = code.sequence.len();
    let first = code.insts[InstId(block.insts.start)].origin;
    if let [edge] = ways_in[id] {
        append_moves(code, allocation.moves_on(edge as usize), first)?;
    }
    for inst in block.insts.range().map(InstId::new) {
        code.arena.step()?;
        let MInst { form, origin, .. } = code.insts[inst];
        append_moves(code, allocation.moves_before(inst.index()), origin)?;
        if form.op != Op::Jump {
            code.sequence.push(inst)?;
        }
    }
    let MInst { form, origin, .. } = code.insts[InstId(block.insts.end - 1)];
    let mut end = code.sequence.len();
    // Of two new blocks in one place the later stands first, and that should be one inside the loop.
    let goes_back_first = code.successors(id).next().is_some_and(|to| to <= id);
    let mut edges = block.edges.range();
    while let Some(edge) = if goes_back_first { edges.next_back() } else { edges.next() } {
        let (target, moves) = (BlockId(code.edges[edge].target), allocation.moves_on(edge));
        code.edges[edge].args = IxRange::default();
        if moves.is_empty() || ways_in[target].len() == 1 {
            continue;
        }
        append_moves(code, moves, origin)?;
        match form.op {
            Op::Jump => end = code.sequence.len(),
            _ => code.edges[edge].target = split_edge(code, id, target)?.0,
        }
    }
    code.blocks[id] =
        MBlock { insts: IxRange::new(start, end), params: IxRange::default(), ..code.blocks[id] };
    Ok(())
}

/// A block between `from` and `to` that has the last instruction of the sequence. It is placed after
/// its source, or after the source's loop if it leaves that.
fn split_edge(code: &mut MFunction<'_>, from: BlockId, to: BlockId) -> Fallible<BlockId> {
    let (source, target) = (code.blocks[from], code.blocks[to]);
    let leaves_loop = to > source.loop_end || target.depth < source.depth;
    let block = MBlock {
        insts: IxRange::new(code.sequence.len() - 1, code.sequence.len()),
        params: IxRange::default(),
        edges: code.new_jump(to)?,
        frequency: source.frequency.min(target.frequency),
        depth: source.depth.min(target.depth),
        cold: source.cold || target.cold,
        landing: false,
        synthetic: true,
        ..source
    };
    code.insert_block(if leaves_loop { source.loop_end } else { from }, block)
}

#[inline]
fn append_moves(code: &mut MFunction<'_>, moves: &[Move], origin: Value) -> Fallible {
    if moves.is_empty() {
        return Ok(());
    }
    let start = code.placed.len();
    for &Move { from, to, kind } in moves {
        let pair = [(to, Role::Def), (from, Role::Use)].map(|(at, role)| Placed { at, kind, role });
        code.placed.extend_from_slice(&pair)?;
    }
    let (form, operands) =
        (InstForm::bare(Op::Move, Size::S64), IxRange::new(start, code.placed.len()));
    let inst = code.insts.push(MInst { form, operands, memory: IxRange::default(), origin })?;
    code.sequence.push(inst)
}
