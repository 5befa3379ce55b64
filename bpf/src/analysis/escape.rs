//! Finds the frames and loans that a pointer may outlive. Those go in the heap.
//!
//! It needs the facts, the demands and the frames' final sizes. It guarantees that no pointer outlives an
//! owner which is left outside the heap.
//!
//! A frame stays on the stack if it is not large, is never returned by its own function, and is stored only in
//! frames that stay on the stack and are no older than it.
//!
//! An index with no known bound may reach all of its frame, so a few small arrays can look like more
//! than the default stack holds. Where the frames of a chain of calls pass [`STACK_FRAMES`], the outer
//! ones, which are made least often, go in the heap too.

use stillpoint_mem::{Arena, ArenaVec, Fallible, Id, Lists, ones};

use super::Analysis;
use super::demand::Demand;
use super::graph::Formals;
use crate::abi::ObjectId;
use crate::model::{Bytecode, Callee, FRAME_SIZE, FunctionId, Inst};

/// The rank of a function that a cycle of calls can reach.
const RECURSIVE: u32 = u32::MAX;
/// The bytes of the address and the header under a frame.
const HEAD: u32 = 16;
/// The most stack that the frames of a chain of calls take, short of recursion. It is about half of
/// what the default limits leave to compiled code, whose registers and spills need the rest.
const STACK_FRAMES: u32 = 4 * (HEAD + FRAME_SIZE);

/// Who calls whom. One more function, after those of the program, stands for `callx`.
struct CallOrder<'s> {
    callees: Lists<'s, FunctionId>,
    /// The functions that no cycle reaches. Each calls only later ones, and recursive ones.
    order: ArenaVec<'s, FunctionId>,
    /// Each function's position in that order, or [`RECURSIVE`].
    ranks: &'s [u32],
}

impl<'s> CallOrder<'s> {
    /// Sorts by Kahn's algorithm.
    fn new(arena: &'s Arena<'s>, code: &Bytecode<'_>) -> Fallible<Self> {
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
        let (ranks, mut ready, mut order) =
            (arena.slice(count, RECURSIVE)?, arena.vec(), arena.vec());
        ready.extend((0..count).filter(|&function| callers[function] == 0).map(FunctionId::new))?;
        while let Some(function) = ready.pop() {
            ranks[function.index()] = order.len() as u32;
            order.push(function)?;
            for callee in callees.of(function) {
                callers[callee.index()] -= 1;
                if callers[callee.index()] == 0 {
                    ready.push(callee)?;
                }
            }
        }
        Ok(CallOrder { callees, order, ranks })
    }
}

impl Analysis<'_> {
    #[inline(never)]
    pub(super) fn find_escapes(&mut self, arena: &Arena<'_>) -> Fallible {
        let (objects, sets) = (&self.cells.objects, &self.cells.sets);
        let mut escaping = arena.vec();
        let mut stored_in_frames = arena.vec();
        for (holder, object) in objects.all.iter() {
            let may_move = object.is_lent() || objects.function_of_frame(holder).is_some();
            if object.persistent && may_move || objects.is_large_frame(holder) {
                escaping.push(holder)?;
            }
            for segment in objects.segments_of(holder) {
                for cell in ones(segment.pointers) {
                    let held = sets.get(self.cells.contents(segment, cell)).iter();
                    for to in held.filter(|to| objects.function_of_frame(to.object).is_some()) {
                        match objects.function_of_frame(holder) {
                            None => escaping.push(to.object)?,
                            Some(_) => {
                                let nonlocal = segment.nonlocal >> cell & 1 != 0;
                                stored_in_frames.push((holder, to.object, nonlocal))?;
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
            let (result, frame) = (Formals::of(function).result(), objects.frame(function));
            let returned = sets.get(self.facts[result].owners).iter().any(|to| to.object == frame);
            if returned && self.demands[result] == Demand::Owner {
                escaping.push(frame)?;
            }
        }
        if stored_in_frames.iter().any(|&(_, _, nonlocal)| nonlocal) {
            let ranks = CallOrder::new(arena, self.code)?.ranks;
            let rank =
                |frame| objects.function_of_frame(frame).map_or(RECURSIVE, |f| ranks[f.index()]);
            for &(holder, held, nonlocal) in &stored_in_frames {
                if nonlocal && (rank(held) == RECURSIVE || rank(held) > rank(holder)) {
                    escaping.push(held)?;
                }
            }
        }

        let mut held = Lists::new(arena, objects.all.len(), stored_in_frames.len())?;
        stored_in_frames.iter().try_for_each(|&(holder, frame, _)| held.push(holder, frame))?;
        // A value's descriptor is made as that of any loan is, so they are all in one place.
        let loans = objects.map_values().chain([ObjectId::LOAN]);
        if loans.clone().any(|it| objects.all[it].persistent) {
            escaping.extend(loans)?;
        }
        self.move_to_heap(&mut escaping, &held)?;
        self.list_excess_frames(arena, &mut escaping)?;
        self.move_to_heap(&mut escaping, &held)
    }

    /// Empties `objects`, and moves the frames that they hold along.
    fn move_to_heap(
        &mut self,
        objects: &mut ArenaVec<'_, ObjectId>,
        held: &Lists<'_, ObjectId>,
    ) -> Fallible {
        while let Some(object) = objects.pop() {
            if !core::mem::replace(&mut self.cells.objects.all[object].in_heap, true) {
                objects.extend(held.of(object))?;
            }
        }
        Ok(())
    }

    /// Adds the frames for which there is no room above those of their callees.
    #[inline(never)]
    fn list_excess_frames(
        &self,
        arena: &Arena<'_>,
        excess: &mut ArenaVec<'_, ObjectId>,
    ) -> Fallible {
        let all = self.code.functions.ids().map(|function| self.stack_bytes(function));
        if all.fold(0, u32::saturating_add) <= STACK_FRAMES {
            return Ok(());
        }
        let calls = CallOrder::new(arena, self.code)?;
        // The bytes of the deepest chain from each function on.
        let depths = arena.slice(calls.ranks.len(), 0)?;
        for &function in calls.order.iter().rev() {
            let below = calls.callees.of(function).map(|callee| depths[callee.index()]).max();
            let (below, own) = (below.unwrap_or(0), self.stack_bytes(function));
            let fits = below + own <= STACK_FRAMES;
            depths[function.index()] = if fits { below + own } else { below };
            excess.extend((!fits).then(|| self.objects().frame(function)))?;
        }
        Ok(())
    }

    /// What a function's frame takes of the stack, apart from the words that are variables.
    fn stack_bytes(&self, function: FunctionId) -> u32 {
        let body = self.graph.functions.get(function);
        if !body.is_some_and(|body| body.address_taken || body.in_memory != 0) {
            return 0;
        }
        let frame = &self.objects().all[self.objects().frame(function)];
        let arrays = if frame.has_pairs { 2 } else { 1 };
        if frame.in_heap { 0 } else { HEAD + arrays * self.objects().frame_size(function) }
    }
}
