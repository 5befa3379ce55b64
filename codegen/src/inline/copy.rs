//! Copies a callee's body into the place of a call.

use stillpoint_mem::{Arena, ArenaVec, Fallible, Id, Packed, Table};

use super::memory;
use super::slots::{self, SharedSlots};
use crate::ir::{
    Block, CallData, CallKind, Cfg, DebugRecord, Function, List, Module, Node, Param, Place,
    PlaceData, Slot, Type, Value,
};

/// Whether a copy brings the callee's debug records.
#[derive(Clone, Copy)]
pub(super) enum Records {
    Kept,
    /// It brings only this many of the callee's first places, which are all that the code has.
    Dropped {
        places: usize,
    },
}

struct Splice<'s, 'a> {
    callee: &'s Function<'a>,
    /// The call that is replaced, its place, and its deopt values.
    outer: CallData,
    place: Packed<Place>,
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
    records: Records,
    arena: &Arena<'_>,
) -> Fallible {
    let params = module.signature_of(callee.id).params();
    let no_polls = !module.gets_polls(callee.id);
    let view = f.call(call).expect("the callee was found through this call");
    let (outer, arguments, deopt) =
        (*view.data, arena.copy(view.arguments)?, arena.copy(view.deopt)?);
    let (block, place) = (f.block_of(call).expect("a call is in a block"), f.place_of(call));
    let (after, unwind) = cut_after(f, block, call)?;
    let mut splice = Splice {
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
    };
    splice.copy_tables(f, records)?;

    let cfg = Cfg::new(callee, arena)?;
    for &from in cfg.rpo() {
        let to = f.add_block()?;
        f.blocks[to].cold = f.blocks[block].cold || callee.blocks[from].cold;
        f.blocks[to].no_polls =
            no_polls || f.blocks[block].no_polls || callee.blocks[from].no_polls;
        splice.blocks[from] = to;
        for &param in callee.params(from).iter().filter(|_| from != Function::ENTRY) {
            splice.values[param] = f.add_param(to, callee.ty(param))?.into();
        }
    }
    let entered = splice.enter(f, block, params, arguments)?;
    f.append_jump(entered, splice.blocks[Function::ENTRY], List::EMPTY, place)?;
    f.remove(call);
    cfg.rpo().iter().try_for_each(|&from| splice.copy_block(f, from))?;
    match records {
        Records::Kept => splice.copy_debug_records(f),
        Records::Dropped { .. } => Ok(()),
    }
}

/// Leaves `call` at the end of its block, with no edges. Gives the block that takes its results as
/// parameters, and its landing block.
fn cut_after(f: &mut Function<'_>, block: Block, call: Value) -> Fallible<(Block, Option<Block>)> {
    let Some(rest) = f.next(call) else {
        let [normal, unwind] = [0, 1].map(|i| f.edges[f.out_edges(block).at(i)].to);
        f.clear_edges(block);
        return Ok((normal, Some(unwind)));
    };
    let after = f.add_block_like(block)?;
    f.move_tail(rest, after);
    f.results(call).try_for_each(|result| f.attach_param(after, result))?;
    Ok((after, None))
}

impl Splice<'_, '_> {
    fn copy_tables(&self, f: &mut Function<'_>, records: Records) -> Fallible {
        f.contents.shared_slots |= self.callee.contents.shared_slots;
        let places = match records {
            Records::Kept => self.callee.places.values().iter(),
            Records::Dropped { places } => self.callee.places.values()[..places].iter(),
        };
        f.places
            .raw()
            .extend(places.map(|place| PlaceData { caller: self.place(place.caller), ..*place }))
    }

    /// Does what the call and the callee's prologue did, from the end of `block`, and gives the block
    /// that this ends in.
    fn enter(
        &mut self,
        f: &mut Function<'_>,
        mut block: Block,
        params: &[Param],
        arguments: &[Value],
    ) -> Fallible<Block> {
        let values = self.callee.params(Function::ENTRY);
        let mut copies = self.slots[self.callee.slots.len()..].iter();
        for ((&value, &param), &argument) in values.iter().zip(params).zip(arguments) {
            self.values[value] = argument.into();
            if let Param::InMemory { size, .. } = param {
                let &slot = copies.next().expect("each argument in memory was given a slot");
                let copy = f.floating(Node::SlotAddr(slot), Type::I64)?;
                block = memory::copy(f, block, copy, argument, size, self.place)?;
                self.values[value] = copy.into();
            }
        }
        for (slot, data) in self.callee.slots.iter().filter(|(_, data)| data.roots > 0) {
            let address = f.floating(Node::SlotAddr(self.slot(slot)), Type::I64)?;
            block = memory::clear_roots(f, block, address, data, self.place)?;
        }
        Ok(block)
    }

    fn slot(&self, slot: Slot) -> Slot {
        self.slots[slot.index()]
    }

    /// The caller's id for a place of the callee's. No place at all becomes that of the call.
    fn place(&self, place: Packed<Place>) -> Packed<Place> {
        place.get().map_or(self.place, |place| Place::new(self.first_place + place.index()).into())
    }

    /// The copy of `value`, if it floats or has been copied.
    fn value(&self, f: &mut Function<'_>, value: Value) -> Fallible<Option<Value>> {
        let node = match self.callee[value] {
            Node::SlotAddr(slot) => Node::SlotAddr(self.slot(slot)),
            node if node.floats() => node,
            _ => return Ok(self.values[value].get()),
        };
        f.floating(node, self.callee.ty(value)).map(Some)
    }

    /// Leaves the copies of `values` in `self.operands`.
    fn map(&mut self, f: &mut Function<'_>, values: &[Value]) -> Fallible {
        self.operands.clear();
        for &value in values {
            let copy = self.value(f, value)?.expect("a definition comes before its uses");
            self.operands.push(copy)?;
        }
        Ok(())
    }

    fn copy_block(&mut self, f: &mut Function<'_>, from: Block) -> Fallible {
        let (callee, mut block) = (self.callee, self.blocks[from]);
        for inst in callee.insts(from) {
            self.map(f, callee.operands(inst))?;
            let (node, place) = (callee[inst], self.place(callee.place_of(inst)));
            if node.call_site().is_some() {
                block = self.copy_call(f, block, inst, place)?;
                continue;
            }
            let mut node = f.with_operands(node, &self.operands)?;
            // The promise ended with the callee's return.
            if let (Node::Load { access, .. }, false) = (&mut node, self.keeps_immutable) {
                *access = access.mutable();
            }
            if let Node::Return { args } = node {
                f.append_jump(block, self.after, args, place)?;
                self.values[inst] = f.last(block).into();
                return Ok(());
            }
            let copy = f.append(block, node, callee.ty(inst), place)?;
            self.values[inst] = copy.into();
        }
        for edge in callee.out_edges(from) {
            self.map(f, callee.edge_args(edge))?;
            let args = f.new_list(&[&self.operands])?;
            f.add_edge(block, self.blocks[callee.edges[edge].to], args)?;
        }
        Ok(())
    }

    /// Appends the copy of a call, whose operands are in `self.operands`, and gives the block in
    /// which the copy goes on.
    fn copy_call(
        &mut self,
        f: &mut Function<'_>,
        block: Block,
        inst: Value,
        place: Packed<Place>,
    ) -> Fallible<Block> {
        let callee = self.callee;
        let view = callee.call(inst).expect("this is a call");
        let mut data = *view.data;
        let is_leaf = data.kind == CallKind::Leaf;
        let (outer_frames, outer_deopt) =
            if is_leaf { ((0, 0), &[][..]) } else { (self.outer.frames, self.deopt) };
        data.statepoint |= self.outer.statepoint && !is_leaf;
        data.ends_immutable |= !self.keeps_immutable;
        data.frames.0 = f.deopt_frames.len() as u32;
        for frame in outer_frames.0..outer_frames.1 {
            f.deopt_frames.push(f.deopt_frames[frame as usize])?;
        }
        f.deopt_frames.extend_from_slice(view.frames)?;
        data.frames.1 = f.deopt_frames.len() as u32;
        let (arguments, deopt) = self.operands.split_at(self.operands.len() - view.deopt.len());
        let args = f.new_list(&[arguments, outer_deopt, deopt])?;

        let was_invoke = callee[inst].is_terminator();
        let unwind = self.unwind.filter(|_| !is_leaf && !was_invoke);
        let is_invoke = was_invoke || unwind.is_some();
        let site =
            f.calls.push(CallData { results: if is_invoke { 0 } else { data.results }, ..data })?;
        let node = if is_invoke { Node::Invoke { site, args } } else { Node::Call { site, args } };
        let call = f.append(block, node, Type::Void, place)?;
        self.values[inst] = call.into();
        for (index, result) in (0..).zip(callee.results(inst)) {
            self.values[result] = f.create(Node::Result { call, index }, callee.ty(result))?.into();
        }
        let Some(unwind) = unwind else { return Ok(block) };

        // A landing block has one way in, so each call gets its own in front of the shared one.
        let (normal, landing) = (f.add_block_like(block)?, f.add_block_like(unwind)?);
        f.add_edge(block, normal, List::EMPTY)?;
        f.add_edge(block, landing, List::EMPTY)?;
        for result in callee.results(inst).filter_map(|result| self.values[result].get()) {
            f.attach_param(normal, result)?;
        }
        let thrown = f.add_param(landing, f.ty(f.params(unwind)[0]))?;
        let thrown = f.new_list(&[&[thrown]])?;
        f.append_jump(landing, unwind, thrown, place).map(|_| normal)
    }

    fn copy_debug_records(&self, f: &mut Function<'_>) -> Fallible {
        for record in &self.callee.debug_records {
            let before = self.callee.debug_anchor(record).and_then(|inst| self.values[inst].get());
            // A record that has lost its value or its code still ends what an earlier one said.
            let value = match self.value(f, self.callee.resolve(record.value))? {
                Some(value) => value,
                None => f.create(Node::Removed, Type::Void)?,
            };
            let (before, place) = (before.into(), self.place(record.place));
            f.debug_records.push(DebugRecord { value, before, place, ..*record })?;
        }
        Ok(())
    }
}
