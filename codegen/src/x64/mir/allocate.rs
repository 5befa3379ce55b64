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

use stillpoint_mem::{Arena, Fallible, Id, OutOfMemory, Packed, Table, Vec};

use super::inst::{InstForm, MInst, Op, Placed};
use super::{BlockId, InstId, MBlock, MFunction, variables};
use crate::regalloc::{
    self, AllocFlaw, Assigned, IxRange, Move, Moves, RegisterFile, Role, VOperand, VType,
};
use crate::x64::{Reg, RegSet, Size};

/// Allocates the registers of `code` and, if `checked`, has the allocator's checker prove the result.
/// If the allocator declines, the code stays [unallocated](MFunction::is_allocated).
pub(crate) fn allocate(code: &mut MFunction<'_>, checked: bool) -> Fallible {
    run_allocator(code, checked)?;
    if code.is_allocated() { rewrite(code) } else { Ok(()) }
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
    for &MInst { form: InstForm { op, .. }, operands, .. } in code.insts.values() {
        insts.push(regalloc::VInst {
            operands,
            clobbers: op.clobbers(),
            safepoint: op.safepoint(),
        })?;
    }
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
    match allocation.filter(|_| checked).map(|it| regalloc::check(&function, it, code.arena)) {
        Some(Err(AllocFlaw::OutOfMemory)) => return Err(OutOfMemory),
        Some(Err(flaw)) => panic!("the allocation of {} is wrong: {flaw:?}", code.source.id),
        _ => code.allocation = allocation,
    }
    Ok(())
}

#[inline(never)]
fn rewrite(code: &mut MFunction<'_>) -> Fallible {
    let (memory, allocation) = (code.arena.memory(), code.allocation());
    let values = mem::replace(&mut code.values, Vec::new(memory));
    let operands = mem::replace(&mut code.operands, Vec::new(memory));
    code.lists = Vec::new(memory);
    let mut placed = Vec::with_capacity(operands.len() + 2 * allocation.moves.len(), memory)?;
    let blank = Placed { at: Assigned::Reg(Reg::RAX), kind: VType::I64, role: Role::Use };
    placed.resize(operands.len(), blank)?;
    for ((placed, operand), &reg) in placed.iter_mut().zip(&operands).zip(allocation.registers) {
        let (VOperand { value, role, .. }, kind) = (*operand, values[operand.value.index()].kind);
        *placed = Placed { at: allocation.location(value, reg), kind, role };
    }
    let (selected, vregs) = (code.insts.len(), values.len());
    drop((values, operands));
    code.placed = placed;
    code.insts.raw().reserve_exact(allocation.move_groups)?;
    code.sequence.reserve_exact(selected + allocation.move_groups)?;

    let only_edges = only_edges(code, code.arena)?;
    for block in code.blocks.ids() {
        rewrite_block(code, block, &only_edges)?;
    }
    if code.watched.is_empty() { Ok(()) } else { variables::tie_ranges(code, selected, vregs) }
}

/// For each block that has one way in, that edge.
type OnlyEdges<'t> = Table<'t, BlockId, Packed<u32>>;

fn only_edges<'t>(code: &MFunction<'_>, arena: &'t Arena<'t>) -> Fallible<OnlyEdges<'t>> {
    let (mut only, mut seen) =
        (arena.table(code.blocks.len(), Packed::NONE)?, arena.bits(code.blocks.len())?);
    for (index, edge) in (0..).zip(code.edges.iter()) {
        let target = BlockId(edge.target);
        only[target] = seen.insert(target).then_some(index).into();
    }
    Ok(only)
}

fn rewrite_block(code: &mut MFunction<'_>, id: BlockId, only_edges: &OnlyEdges<'_>) -> Fallible {
    let (block, allocation) = (code.blocks[id], code.allocation());
    let start = code.sequence.len();
    if let Some(edge) = only_edges[id].get() {
        append_moves(code, allocation.moves_on(edge as usize), InstId(block.insts.start))?;
    }
    for inst in block.insts.range().map(InstId::new) {
        code.arena.step()?;
        append_moves(code, allocation.moves_before(inst.index()), inst)?;
        code.sequence.push(inst)?;
    }
    let terminator = InstId(block.insts.end - 1);
    let jumps = matches!(code.insts[terminator].form.op, Op::Jump);
    if jumps {
        code.sequence.pop();
    }
    let mut end = code.sequence.len();
    // Of two new blocks in one place the later stands first, and that should be one inside the loop.
    let goes_back_first = code.successors(id).next().is_some_and(|to| to <= id);
    let mut edges = block.edges.range();
    while let Some(edge) = if goes_back_first { edges.next_back() } else { edges.next() } {
        let (target, moves) = (BlockId(code.edges[edge].target), allocation.moves_on(edge));
        code.edges[edge].args = IxRange::default();
        if moves.is_empty() || only_edges[target].is_some() {
            continue;
        }
        append_moves(code, moves, terminator)?;
        match jumps {
            true => end = code.sequence.len(),
            false => code.edges[edge].target = split_edge(code, id, target)?.0,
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

/// Appends `moves`, if there are any, as one instruction with the origin of `cause`.
#[inline(always)]
fn append_moves(code: &mut MFunction<'_>, moves: Moves<'_>, cause: InstId) -> Fallible {
    if moves.is_empty() { Ok(()) } else { append_move_inst(code, moves, cause) }
}

#[inline(never)]
fn append_move_inst(code: &mut MFunction<'_>, moves: Moves<'_>, cause: InstId) -> Fallible {
    let start = code.placed.len();
    for &Move { from, to, kind } in moves {
        let pair =
            [Placed { at: to, kind, role: Role::Def }, Placed { at: from, kind, role: Role::Use }];
        code.placed.extend_from_slice(&pair)?;
    }
    let (form, operands) =
        (InstForm::bare(Op::Move, Size::S64), IxRange::new(start, code.placed.len()));
    let (memory, origin) = (IxRange::default(), code.insts[cause].origin);
    code.sequence.push(code.insts.push(MInst { form, operands, memory, origin })?)
}
