//! Copies a callee's body into the place of a call.

use stillpoint_mem::{Arena, ArenaVec, Fallible, Id, OutOfMemory, Packed, Table};

use super::slots::{self, SharedSlots};
use crate::ir::{
    Block, CallData, CallKind, Cfg, DebugRecord, FrameState, Function, List, Module, Node, Param,
    Place, PlaceData, Slot, Type, Value,
};

/// Whether a copy brings the callee's debug records.
#[derive(Clone, Copy)]
pub(super) enum DebugCopy {
    Kept,
    /// It brings only this many of the callee's first places, which are all that the code has.
    Dropped {
        places: usize,
    },
}

pub(super) struct BodyCopy<'s, 'a> {
    pub f: &'s mut Function<'a>,
    /// The block of `f` that is being filled.
    pub block: Block,
    callee: &'s Function<'s>,
    /// The call that is replaced, its place, and its deopt values.
    outer: CallData,
    pub place: Packed<Place>,
    deopt: &'s [Value],
    /// Where the callee's returns go, with the results as arguments.
    after: Block,
    /// Where its throws go, with the thrown value as the argument.
    unwind: Option<Block>,
    values: Table<'s, Value, Packed<Value>>,
    blocks: Table<'s, Block, Block>,
    /// For each of the callee's slots, and then for each argument in memory.
    slots: &'s [Slot],
    keeps_immutable: bool,
    first_place: usize,
    operands: ArenaVec<'s, Value>,
}

/// Replaces `call` by a copy of `callee`.
#[inline(never)]
pub(super) fn splice(
    f: &mut Function<'_>,
    call: Value,
    callee: &Function<'_>,
    module: &Module<'_>,
    shared: &mut SharedSlots<'_>,
    records: DebugCopy,
    arena: &Arena<'_>,
) -> Fallible {
    let params = module.signature_of(callee.id).params();
    let no_polls = !module.gets_polls(callee.id);
    let view = f.call(call).expect("the callee was found through this call");
    let (outer, arguments, deopt) =
        (*view.data, arena.copy(view.arguments)?, arena.copy(view.deopt)?);
    let (block, place) = (f.block_of(call).expect("a call is in a block"), f.place_of(call));
    let (after, unwind) = cut_after(f, block, call)?;
    let mut splice = BodyCopy {
        block,
        callee,
        outer,
        place,
        deopt,
        after,
        unwind,
        values: arena.table(callee.value_count(), Packed::NONE)?,
        blocks: arena.table(callee.blocks.len(), block)?,
        slots: shared.assign(f, slots::needed_by(callee, params), arena)?,
        keeps_immutable: module.declaration(callee.id).keeps_immutable && !outer.ends_immutable,
        first_place: f.places.len(),
        operands: arena.vec(),
        f,
    };
    splice.copy_tables(records)?;
    let cfg = Cfg::new(callee, arena)?;
    for &from in cfg.rpo() {
        let f = &mut *splice.f;
        let to = f.add_block()?;
        f.blocks[to].cold = f.blocks[block].cold || callee.blocks[from].cold;
        f.blocks[to].no_polls =
            no_polls || f.blocks[block].no_polls || callee.blocks[from].no_polls;
        splice.blocks[from] = to;
        for &param in callee.params(from).iter().filter(|_| from != Function::ENTRY) {
            splice.values[param] = f.add_param(to, callee.ty(param))?.into();
        }
    }
    splice.enter(params, arguments)?;
    splice.f.append_jump(splice.block, splice.blocks[Function::ENTRY], List::EMPTY, place)?;
    splice.f.remove(call);
    cfg.rpo().iter().try_for_each(|&from| splice.copy_block(from))?;
    match records {
        DebugCopy::Kept => splice.copy_debug_records(),
        DebugCopy::Dropped { .. } => Ok(()),
    }
}

/// Leaves `call` at the end of its block, with no edges. Gives the block that takes its results as
/// parameters, and its landing block.
fn cut_after(f: &mut Function<'_>, block: Block, call: Value) -> Fallible<(Block, Option<Block>)> {
    let Some(rest) = f.next(call) else {
        let [normal, unwind] = [0, 1].map(|i| f.successor(block, i));
        f.clear_edges(block);
        return Ok((normal, Some(unwind)));
    };
    let after = f.add_block_like(block)?;
    f.move_tail(rest, after);
    f.results(call).try_for_each(|result| f.attach_param(after, result))?;
    Ok((after, None))
}

impl BodyCopy<'_, '_> {
    fn copy_tables(&mut self, records: DebugCopy) -> Fallible {
        self.f.contents.shared_slots |= self.callee.contents.shared_slots;
        let count = match records {
            DebugCopy::Kept => self.callee.places.len(),
            DebugCopy::Dropped { places } => places,
        };
        self.f.places.raw().reserve(count)?;
        self.callee.places.values()[..count].iter().try_for_each(|place| {
            self.f.places.push(PlaceData { caller: self.place(place.caller), ..*place }).map(drop)
        })
    }

    /// Does what the call and the callee's prologue did.
    fn enter(&mut self, params: &[Param], arguments: &[Value]) -> Fallible {
        let values = self.callee.params(Function::ENTRY);
        let mut copies = self.slots[self.callee.slots.len()..].iter();
        for ((&value, &param), &argument) in values.iter().zip(params).zip(arguments) {
            self.values[value] = argument.into();
            if let Param::InMemory { size, .. } = param {
                let &slot = copies.next().expect("each argument in memory was given a slot");
                let copy = self.f.floating(Node::SlotAddr(slot), Type::I64)?;
                self.copy_bytes(copy, argument, size)?;
                self.values[value] = copy.into();
            }
        }
        for (slot, data) in self.callee.slots.iter().filter(|(_, data)| data.roots > 0) {
            let address = self.f.floating(Node::SlotAddr(self.slot(slot)), Type::I64)?;
            self.words(address, None, data.roots_at, data.roots)?;
        }
        Ok(())
    }

    fn slot(&self, slot: Slot) -> Slot {
        self.slots[slot.index()]
    }

    /// The caller's id for a place of the callee's. No place at all becomes that of the call.
    fn place(&self, place: Packed<Place>) -> Packed<Place> {
        place.get().map_or(self.place, |place| Place::new(self.first_place + place.index()).into())
    }

    /// The copy of `value`, if it floats or has been copied.
    fn value(&mut self, value: Value) -> Fallible<Option<Value>> {
        let node = match self.callee[value] {
            Node::SlotAddr(slot) => Node::SlotAddr(self.slot(slot)),
            node if node.floats() => node,
            _ => return Ok(self.values[value].get()),
        };
        self.f.floating(node, self.callee.ty(value)).map(Some)
    }

    /// Leaves the copies of `values` in `self.operands`.
    fn map(&mut self, values: &[Value]) -> Fallible {
        self.operands.clear();
        for &value in values {
            let copy = self.value(value)?.expect("a definition comes before its uses");
            self.operands.push(copy)?;
        }
        Ok(())
    }

    fn copy_block(&mut self, from: Block) -> Fallible {
        let callee = self.callee;
        self.block = self.blocks[from];
        for inst in callee.insts(from) {
            self.map(callee.operands(inst))?;
            let (node, place) = (callee[inst], self.place(callee.place_of(inst)));
            if node.call_site().is_some() {
                self.copy_call(inst, place)?;
                continue;
            }
            let mut node = match node {
                Node::Poll { frames: 1.., .. } => self.copy_poll(inst)?,
                _ => self.f.with_operands(node, &self.operands)?,
            };
            // The promise ended with the callee's return.
            if let (Node::Load { access, .. }, false) = (&mut node, self.keeps_immutable) {
                *access = access.mutable();
            }
            if let Node::Return { args } = node {
                self.f.append_jump(self.block, self.after, args, place)?;
                self.values[inst] = self.f.last(self.block).into();
                return Ok(());
            }
            let copy = self.f.append(self.block, node, callee.ty(inst), place)?;
            self.values[inst] = copy.into();
        }
        for edge in callee.out_edges(from) {
            self.map(callee.edge_args(edge))?;
            let args = self.f.new_list(&[&self.operands])?;
            self.f.add_edge(self.block, self.blocks[callee.edges[edge].to], args)?;
        }
        Ok(())
    }

    /// The copy of a poll that has deopt state, whose values are in `self.operands`.
    fn copy_poll(&mut self, inst: Value) -> Fallible<Node> {
        let (first_frame, end) = self.copy_frames(self.outer.frames, self.callee.deopt(inst).0)?;
        // Nothing could hold the frames of so deep a nest of calls.
        let frames = (end - first_frame).try_into().map_err(|_| OutOfMemory)?;
        Ok(Node::Poll {
            frames,
            first_frame,
            args: self.f.new_list(&[self.deopt, &self.operands])?,
        })
    }

    /// A new range of deopt frames: those in the caller's range `outer`, and then `inner`.
    fn copy_frames(&mut self, outer: (u32, u32), inner: &[FrameState]) -> Fallible<(u32, u32)> {
        let frames = &mut self.f.deopt_frames;
        let first = frames.len() as u32;
        (outer.0..outer.1).try_for_each(|at| frames.push(frames[at as usize]))?;
        frames.extend_from_slice(inner).map(|()| (first, frames.len() as u32))
    }

    /// Appends the copy of a call, whose operands are in `self.operands`.
    fn copy_call(&mut self, inst: Value, place: Packed<Place>) -> Fallible {
        let (callee, block) = (self.callee, self.block);
        let view = callee.call(inst).expect("this is a call");
        let mut data = *view.data;
        let is_leaf = data.kind == CallKind::Leaf;
        let (outer_frames, outer_deopt) =
            if is_leaf { ((0, 0), &[][..]) } else { (self.outer.frames, self.deopt) };
        data.statepoint |= self.outer.statepoint && !is_leaf;
        // The callee's frame is gone already, and the caller's has to stay.
        data.is_tail = false;
        data.ends_immutable |= !self.keeps_immutable;
        data.frames = self.copy_frames(outer_frames, view.frames)?;
        let (arguments, deopt) = self.operands.split_at(self.operands.len() - view.deopt.len());
        let args = self.f.new_list(&[arguments, outer_deopt, deopt])?;

        let was_invoke = callee[inst].is_terminator();
        let unwind = self.unwind.filter(|_| !is_leaf && !was_invoke);
        let is_invoke = was_invoke || unwind.is_some();
        data.results = if is_invoke { 0 } else { data.results };
        let site = self.f.calls.push(data)?;
        let node = if is_invoke { Node::Invoke { site, args } } else { Node::Call { site, args } };
        let call = self.f.append(block, node, Type::Void, place)?;
        self.values[inst] = call.into();
        for (index, result) in (0..).zip(callee.results(inst)) {
            self.values[result] =
                self.f.create(Node::Result { call, index }, callee.ty(result))?.into();
        }
        let Some(unwind) = unwind else { return Ok(()) };

        // A landing block has one way in, so each call gets its own in front of the shared one.
        let (normal, landing) = (self.f.add_block_like(block)?, self.f.add_block_like(unwind)?);
        self.f.add_edge(block, normal, List::EMPTY)?;
        self.f.add_edge(block, landing, List::EMPTY)?;
        for result in callee.results(inst).filter_map(|result| self.values[result].get()) {
            self.f.attach_param(normal, result)?;
        }
        let thrown = self.f.add_param(landing, self.f.ty(self.f.params(unwind)[0]))?;
        let thrown = self.f.new_list(&[&[thrown]])?;
        self.f.append_jump(landing, unwind, thrown, place).map(|_| self.block = normal)
    }

    fn copy_debug_records(&mut self) -> Fallible {
        for record in &self.callee.debug_records {
            let before = self.callee.debug_anchor(record).and_then(|inst| self.values[inst].get());
            // A record that has lost its value or its code still ends what an earlier one said.
            let value = match self.value(self.callee.resolve(record.value))? {
                Some(value) => value,
                None => self.f.create(Node::Removed, Type::Void)?,
            };
            let (before, place) = (before.into(), self.place(record.place));
            self.f.debug_records.push(DebugRecord { value, before, place, ..*record })?;
        }
        Ok(())
    }
}
