//! Finds the frames and loans that a pointer may outlive. Those go in the heap.
//!
//! A frame stays on the stack if it is never returned by its own function, and is stored only in
//! frames that stay on the stack and are no older than it.

use stillpoint_codegen::mem::{Arena, Fallible, Id};

use super::demand::Demand;
use super::graph::Boundary;
use super::lists::Lists;
use super::objects::ObjectId;
use super::{Analysis, ones};
use crate::code::{Callee, Code, FunctionId, Inst};

/// The rank of a function that a cycle of calls can reach.
const RECURSIVE: u32 = u32::MAX;

/// Numbers the functions so that each calls only later ones, by Kahn's algorithm. One more, after
/// them, stands for `callx`.
fn rank<'s>(arena: &'s Arena<'s>, code: &Code<'_>) -> Fallible<&'s [u32]> {
    let indirect = FunctionId::new(code.functions.len());
    let count = indirect.index() + 1;
    let (mut callees, callers) = (Lists::new(arena, count, count)?, arena.slice(count, 0u32)?);
    for (id, function) in code.functions.iter() {
        let made = function.pcs().filter_map(|pc| match code.insts[pc] {
            Inst::Call(Callee::Function(callee)) => Some((id, callee)),
            Inst::Call(Callee::Register(_)) => Some((id, indirect)),
            _ => None,
        });
        for (caller, callee) in made.chain(function.address_taken.then_some((indirect, id))) {
            callees.push(caller, callee)?;
            callers[callee.index()] += 1;
        }
    }
    let (ranks, mut ready, mut next) = (arena.slice(count, RECURSIVE)?, arena.vec(), 0);
    ready.extend((0..count).filter(|&function| callers[function] == 0).map(FunctionId::new))?;
    while let Some(function) = ready.pop() {
        (ranks[function.index()], next) = (next, next + 1);
        for callee in callees.of(function) {
            callers[callee.index()] -= 1;
            if callers[callee.index()] == 0 {
                ready.push(callee)?;
            }
        }
    }
    Ok(ranks)
}

impl Analysis<'_> {
    #[inline(never)]
    pub(super) fn find_escapes(&mut self, arena: &Arena<'_>) -> Fallible {
        let (objects, sets) = (&self.cells.objects, &self.cells.sets);
        let mut escaping = arena.vec();
        let mut stored_in_frames = arena.vec();
        for (holder, object) in objects.all.iter() {
            if object.persistent
                && (object.is_lent() || objects.function_of_frame(holder).is_some())
            {
                escaping.push(holder)?;
            }
            for segment in objects.segments_of(holder) {
                for cell in ones(segment.holding) {
                    let held = sets.get(self.cells.contents(segment, cell)).iter();
                    for to in held.filter(|to| objects.function_of_frame(to.object).is_some()) {
                        match objects.function_of_frame(holder) {
                            None => escaping.push(to.object)?,
                            Some(_) => {
                                let foreign = segment.foreign >> cell & 1 != 0;
                                stored_in_frames.push((holder, to.object, foreign))?;
                            }
                        }
                    }
                }
            }
        }
        // A context holds the owner of its packet, which the collector updates only in the heap.
        if objects.all[ObjectId::PACKET].persistent {
            escaping.push(ObjectId::CONTEXT)?;
        }
        for function in self.code.functions.ids() {
            let (result, frame) = (Boundary::of(function).result(), objects.frame(function));
            let returned = sets.get(self.facts[result].owners).iter().any(|to| to.object == frame);
            if returned && self.demands[result] == Demand::Owner {
                escaping.push(frame)?;
            }
        }
        if stored_in_frames.iter().any(|&(_, _, foreign)| foreign) {
            let ranks = rank(arena, self.code)?;
            let rank =
                |frame| objects.function_of_frame(frame).map_or(RECURSIVE, |f| ranks[f.index()]);
            for &(holder, held, foreign) in &stored_in_frames {
                if foreign && (rank(held) == RECURSIVE || rank(held) > rank(holder)) {
                    escaping.push(held)?;
                }
            }
        }

        let mut held = Lists::new(arena, objects.all.len(), stored_in_frames.len())?;
        stored_in_frames.iter().try_for_each(|&(holder, frame, _)| held.push(holder, frame))?;
        while let Some(object) = escaping.pop() {
            if !core::mem::replace(&mut self.cells.objects.all[object].in_heap, true) {
                escaping.extend(held.of(object))?;
            }
        }
        Ok(())
    }
}
