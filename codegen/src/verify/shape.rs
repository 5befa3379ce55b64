//! The rules that make a body safe to walk: ids are in range, and blocks are whole.

use stillpoint_mem::Id;

use super::declarations::{alignment, has_values};
use super::{Invalid, Problem, Validity, limits, require};
use crate::ir::{Block, Function, Module, Node, Type, Value};

pub(super) fn check(module: &Module<'_>, f: &Function<'_>) -> Result<(), Invalid> {
    side_tables(module, f).map_err(|problem| Invalid::new(f.id, problem))?;
    for block in f.blocks.ids().filter(|&it| it == Function::ENTRY || f.last(it).is_some()) {
        let at = |inst| move |problem| Invalid::at(f, block, inst, problem);
        let last = f.last(block).ok_or(Problem::NoTerminator).map_err(at(None))?;
        params(f, block).map_err(at(None))?;
        let mut previous = None;
        for inst in f.insts(block) {
            let is_linked = f.prev(inst) == previous && f.block_of(inst) == Some(block);
            require(is_linked, Problem::Corrupt).map_err(at(Some(inst)))?;
            instruction(module, f, inst).map_err(at(Some(inst)))?;
            previous = Some(inst);
        }
        require(previous == Some(last), Problem::Corrupt).map_err(at(Some(last)))?;
        edges(module, f, block, last).map_err(at(Some(last)))?;
    }
    Ok(())
}

fn side_tables(module: &Module<'_>, f: &Function<'_>) -> Validity {
    require(f.value_count() <= limits::VALUES, Problem::TooManyValues)?;
    let mut bytes = 0;
    for slot in f.slots.values() {
        alignment(slot.align)?;
        let end = u64::from(slot.roots_at) + u64::from(slot.roots) * 8;
        let fits = slot.roots_at % 8 == 0 && slot.align >= 8 && end <= slot.size.into();
        require(slot.roots == 0 || fits, Problem::BadRoots)?;
        bytes += u64::from(slot.size).next_multiple_of(16);
    }
    require(bytes <= limits::SLOT_BYTES, Problem::TooManySlotBytes)?;
    for (id, place) in f.places.iter() {
        let follows_caller = place.caller.get().is_none_or(|caller| caller < id);
        require(follows_caller && module.has_function(place.function), Problem::Corrupt)?;
    }
    let in_range = f.debug_records.iter().all(|record| record.value.index() < f.value_count());
    require(in_range, Problem::ForeignId)
}

fn params(f: &Function<'_>, block: Block) -> Validity {
    f.params(block).iter().zip(0..).try_for_each(|(&param, index)| {
        let is_here = f[param] == Node::Param { index } && f.block_of(param) == Some(block);
        require(is_here, Problem::Corrupt)?;
        has_values(f.ty(param))
    })
}

fn instruction(module: &Module<'_>, f: &Function<'_>, inst: Value) -> Validity {
    require(f.prev(inst).is_none_or(|it| !f[it].is_terminator()), Problem::AfterTerminator)?;
    f.operands(inst).iter().try_for_each(|&value| operand(module, f, value))
}

fn operand(module: &Module<'_>, f: &Function<'_>, value: Value) -> Validity {
    require(value.index() < f.value_count(), Problem::ForeignId)?;
    let ty = f.ty(value);
    has_values(ty)?;
    match f[value] {
        Node::Const(bits) => {
            let allowed = if ty == Type::Ref2 { 0 } else { ty.mask() };
            require(bits & !allowed == 0, Problem::BadConstant)
        }
        Node::Context => Ok(()),
        Node::SlotAddr(slot) => {
            require(matches!(ty, Type::I64 | Type::Ref), Problem::Unsupported(ty))?;
            require(slot.index() < f.slots.len(), Problem::ForeignId)
        }
        Node::FuncAddr(function) => require(module.has_function(function), Problem::ForeignId),
        Node::DataAddr(data) => require(module.has_data(data), Problem::ForeignId),
        _ => require(f.block_of(value).is_some(), Problem::NotDominated),
    }
}

fn edges(module: &Module<'_>, f: &Function<'_>, block: Block, last: Value) -> Validity {
    let count = f.out_edges(block).len();
    let is_right = match f[last] {
        Node::Return { .. } | Node::Fault { .. } | Node::Unreachable => count == 0,
        Node::Jump => count == 1,
        Node::Branch { .. } | Node::Invoke { .. } => count == 2,
        Node::Switch { .. } => count >= 1,
        _ => return Err(Problem::NoTerminator),
    };
    require(is_right, Problem::Corrupt)?;
    f.out_edges(block).try_for_each(|edge| {
        let to = f.edges[edge].to;
        require(f.edges[edge].from == block, Problem::Corrupt)?;
        require(to.index() < f.blocks.len(), Problem::ForeignId)?;
        require(to != Function::ENTRY, Problem::EdgeToEntry)?;
        require(f.first(to).is_some(), Problem::EmptyTarget)?;
        f.edge_args(edge).iter().try_for_each(|&value| operand(module, f, value))
    })
}
