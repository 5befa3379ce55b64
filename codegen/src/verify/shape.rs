//! The rules that make a body safe to walk: its blocks end in terminators, and its edges lead to blocks.

use stillpoint_mem::Id;

use super::declarations::{alignment, has_values};
use super::{Invalid, Problem, Validity, limits, require};
use crate::ir::{Block, Function, Module, Node, Value};

pub(super) fn check(module: &Module<'_>, f: &Function<'_>) -> Result<(), Invalid> {
    side_tables(module, f).map_err(|problem| Invalid::new(f.id, problem))?;
    for block in f.blocks.ids().filter(|&it| it == Function::ENTRY || f.last(it).is_some()) {
        let at = |inst| move |problem| Invalid::at(f, block, inst, problem);
        let last = f.last(block).ok_or(Problem::NoTerminator).map_err(at(None))?;
        params(f, block).map_err(at(None))?;
        if !f[last].is_terminator() {
            let early = f.insts(block).find(|&inst| f[inst].is_terminator());
            return Err(match early {
                Some(early) => at(f.next(early))(Problem::AfterTerminator),
                None => at(Some(last))(Problem::NoTerminator),
            });
        }
        edges(f, block, last).map_err(at(Some(last)))?;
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

fn edges(f: &Function<'_>, block: Block, last: Value) -> Validity {
    let count = f.out_edges(block).len();
    let is_right = match f[last] {
        Node::Return { .. } | Node::Fault { .. } | Node::Unreachable => count == 0,
        Node::Jump => count == 1,
        Node::Branch { .. } | Node::Invoke { .. } => count == 2,
        _ => count >= 1,
    };
    require(is_right, Problem::Corrupt)?;
    f.out_edges(block).try_for_each(|edge| {
        let to = f.edges[edge].to;
        require(f.edges[edge].from == block, Problem::Corrupt)?;
        require(to.index() < f.blocks.len(), Problem::ForeignId)?;
        require(to != Function::ENTRY, Problem::EdgeToEntry)?;
        require(f.first(to).is_some(), Problem::EmptyTarget)
    })
}
