//! The ways to change a function's body.
//!
//! There are no use lists. To replace a value a pass turns its node into an alias, and before it
//! ends it rewrites the operands that still name one.

use core::cmp::Ordering;

use stillpoint_mem::{Fallible, IdRange, IdVec, Packed, hash_of};

use super::function::BlockData;
use super::node::{NodeLinks, Operands};
use super::property::ROUNDING;
use super::{BinaryOp, Block, Edge, EdgeData, Function, List, Node, Place, Type, UnaryOp, Value};

/// What tells one floating node from all others.
#[inline]
fn floating_key(node: Node, ty: Type) -> (u64, u8, Type) {
    match node {
        Node::Const(bits) => (bits, 0, ty),
        Node::SlotAddr(slot) => (slot.0.into(), 1, ty),
        Node::FuncAddr(function) => (function.0.into(), 2, ty),
        Node::DataAddr(data) => (data.0.into(), 3, ty),
        _ => unreachable!("the context is not in the index"),
    }
}

fn floating_order(
    nodes: &IdVec<'_, Value, Node>,
    types: &IdVec<'_, Value, Type>,
) -> impl Fn(u32, u32) -> Ordering {
    let key = |index| floating_key(nodes[Value(index)], types[Value(index)]);
    move |a, b| key(a).cmp(&key(b))
}

impl Function<'_> {
    /// A new node that is in no block yet.
    pub fn create(&mut self, node: Node, ty: Type) -> Fallible<Value> {
        self.note(node, ty);
        self.push(node, ty, NodeLinks::NOWHERE)
    }

    /// Adds a node that has been noted. Its neighbours, if it has any, do not know of it yet.
    #[cfg_attr(not(stillpoint_small), inline(always))]
    fn push(&mut self, node: Node, ty: Type, links: NodeLinks) -> Fallible<Value> {
        self.nodes.pace()?;
        if self.links.raw().is_full() {
            // Only a small function can afford to double.
            let count = self.value_count();
            self.reserve(count.clamp(32, 256).max(count / 3))?;
        }
        self.links.push(links)?;
        self.types.push(ty)?;
        self.nodes.push(node)
    }

    /// As [`Self::append`], for a node that has been noted.
    fn push_last(
        &mut self,
        block: Block,
        node: Node,
        ty: Type,
        place: Packed<Place>,
    ) -> Fallible<Value> {
        let prev = self.blocks[block].last;
        let links = NodeLinks { prev, next: Packed::NONE, block: block.into() };
        let inst = self.push(node, ty, links)?;
        self.instructions += 1;
        self.blocks[block].last = inst.into();
        self.set_next(block, prev, inst.into());
        self.set_place(inst, place).map(|()| inst)
    }

    /// Makes `next` follow `of`, or start `block` if `of` is none.
    fn set_next(&mut self, block: Block, of: Packed<Value>, next: Packed<Value>) {
        match of.get() {
            Some(inst) => self.links[inst].next = next,
            None => self.blocks[block].first = next,
        }
    }

    /// Makes `prev` come before `of`, or end `block` if `of` is none.
    fn set_prev(&mut self, block: Block, of: Packed<Value>, prev: Packed<Value>) {
        match of.get() {
            Some(inst) => self.links[inst].prev = prev,
            None => self.blocks[block].last = prev,
        }
    }

    /// Makes room for about what a body of `values` values has.
    pub(super) fn reserve_all(&mut self, values: usize) -> Fallible {
        self.reserve(values)?;
        self.pool.reserve(values)?;
        self.places.raw().reserve(values / 2)?;
        self.blocks.raw().reserve(values / 8)?;
        self.edges.0.raw().reserve(values / 6)?;
        self.floating.reserve(values / 8, &floating_order(&self.nodes, &self.types))
    }

    /// Makes room for `nodes` more. `links` grows last, so it never has room that the others lack.
    #[inline(never)]
    pub fn reserve(&mut self, nodes: usize) -> Fallible {
        self.nodes.raw().reserve_exact(nodes)?;
        self.types.raw().reserve_exact(nodes)?;
        self.links.raw().reserve_exact(nodes)
    }

    /// Is inlined where the kind of node is known, which leaves little of it.
    #[cfg_attr(not(stillpoint_small), inline(always))]
    fn note(&mut self, node: Node, ty: Type) {
        let is = |value: Value, bits| self.nodes.get(value) == Some(&Node::Const(bits));
        let contents = &mut self.contents;
        contents.vectors |= ty.is_vector_class();
        match node {
            Node::Binary { op: BinaryOp::Offset, .. } => contents.offsets = true,
            Node::Binary { op: BinaryOp::Shl, args } => contents.truncations |= is(args[1], 32),
            Node::Binary { op: BinaryOp::And, args } => {
                contents.truncations |= is(args[1], u32::MAX.into())
            }
            Node::Binary { op, .. } => contents.divisions |= op.is_division(),
            Node::Unary { op: UnaryOp::Trunc, .. } => contents.truncations = true,
            Node::Unary { op: UnaryOp::Popcnt, .. } => contents.popcnt = true,
            Node::Unary { op: UnaryOp::RefBits, .. } | Node::Invoke { .. } | Node::Unreachable => {
                contents.side_exits = true
            }
            Node::Unary { op, .. } => contents.rounding |= op.has(ROUNDING),
            Node::Overflows { .. } => contents.overflows = true,
            Node::Store { access, args: [_, value], .. } if access.size() == 4 => {
                contents.truncations |= self.types.get(value) == Some(&Type::I64);
            }
            Node::FuncAddr(_) => contents.addresses = true,
            Node::Poll { .. } => contents.polls = true,
            Node::Guard { .. } => contents.guards = true,
            Node::Bounds { .. } | Node::Mask { .. } => contents.bounds = true,
            _ => {}
        }
    }

    /// Changes what `value` is, leaving it where it stands.
    #[inline]
    pub fn set(&mut self, value: Value, node: Node) {
        self.nodes[value] = node;
        self.note(node, Type::Void);
    }

    pub fn set_type(&mut self, value: Value, ty: Type) {
        self.types[value] = ty;
    }

    /// The one value of a node that [floats](Node::floats).
    #[inline(never)]
    pub fn floating(&mut self, node: Node, ty: Type) -> Fallible<Value> {
        if matches!(node, Node::Context) {
            return Ok(Self::CONTEXT);
        }
        let key = floating_key(node, ty);
        let hash = hash_of(&key.0);
        let order = |index| key.cmp(&floating_key(self[Value(index)], self.ty(Value(index))));
        match self.floating.find(hash, order) {
            Some(known) => Ok(Value(known)),
            None => self.add_floating(node, ty, hash),
        }
    }

    fn add_floating(&mut self, node: Node, ty: Type, hash: u64) -> Fallible<Value> {
        let value = self.create(node, ty)?;
        self.floating.insert(hash, value.0, &floating_order(&self.nodes, &self.types))?;
        Ok(value)
    }

    /// The constant of type `ty` with the low bits of `bits`.
    pub fn constant(&mut self, ty: Type, bits: u64) -> Fallible<Value> {
        // A front end asks for the same few constants again and again.
        let bits = bits & ty.mask();
        match self.floating.likeliest(hash_of(&bits)).map(Value) {
            Some(known) if self.constant_of(known) == Some(bits) && self.ty(known) == ty => {
                Ok(known)
            }
            _ => self.floating(Node::Const(bits), ty),
        }
    }

    #[inline]
    pub fn operands_mut(&mut self, inst: Value) -> &mut [Value] {
        match self.nodes[inst].operands_mut() {
            Operands::Inline(values) => values,
            Operands::Pooled(list) => &mut self.pool[list.range()],
        }
    }

    /// A node like `node`, which may be another function's, with `operands` in place of its own.
    pub fn with_operands(&mut self, mut node: Node, operands: &[Value]) -> Fallible<Node> {
        match node.operands_mut() {
            Operands::Inline(values) => values.copy_from_slice(operands),
            Operands::Pooled(list) => *list = self.new_list(&[operands])?,
        }
        Ok(node)
    }

    /// A copy of `node`, with what `map` gives for each operand.
    pub fn map_operands(&mut self, mut node: Node, map: impl Fn(Value) -> Value) -> Fallible<Node> {
        let operands = match node.operands_mut() {
            Operands::Inline(values) => values,
            Operands::Pooled(list) => {
                *list = self.copy_list(*list)?;
                self.list_mut(*list)
            }
        };
        operands.iter_mut().for_each(|operand| *operand = map(*operand));
        Ok(node)
    }

    #[inline]
    pub fn set_place(&mut self, inst: Value, place: Packed<Place>) -> Fallible {
        match self.value_places.values_mut().get_mut(inst.0 as usize) {
            Some(entry) => *entry = place,
            None if place.is_some() => self.add_place(inst, place)?,
            None => {}
        }
        Ok(())
    }

    /// Extends the table of places to all the nodes that there is room for.
    #[cold]
    fn add_place(&mut self, inst: Value, place: Packed<Place>) -> Fallible {
        let (room, places) = (self.links.raw().capacity(), self.value_places.raw());
        places.reserve_exact(room - places.len())?;
        places.resize(room, Packed::NONE)?;
        self.value_places[inst] = place;
        Ok(())
    }

    pub fn add_block(&mut self) -> Fallible<Block> {
        self.revision += 1;
        self.blocks.push(BlockData {
            params: List::EMPTY,
            first: Packed::NONE,
            last: Packed::NONE,
            edges: IdRange::new(0, 0),
            cold: false,
            no_polls: false,
        })
    }

    /// A new empty block with the flags of `model`.
    pub fn add_block_like(&mut self, model: Block) -> Fallible<Block> {
        let block = self.add_block()?;
        let BlockData { cold, no_polls, .. } = self.blocks[model];
        self.blocks[block] = BlockData { cold, no_polls, ..self.blocks[block] };
        Ok(block)
    }

    pub fn add_param(&mut self, block: Block, ty: Type) -> Fallible<Value> {
        let params = self.blocks[block].params;
        let node = Node::Param { index: params.len() as u32 };
        self.note(node, ty);
        let param = self.push(node, ty, NodeLinks { block: block.into(), ..NodeLinks::NOWHERE })?;
        self.blocks[block].params = self.pushed(params, param)?;
        Ok(param)
    }

    /// Turns `value`, which is in no block, into the last parameter of `block`.
    pub fn attach_param(&mut self, block: Block, value: Value) -> Fallible {
        let params = self.blocks[block].params;
        self.blocks[block].params = self.pushed(params, value)?;
        self.nodes[value] = Node::Param { index: params.len() as u32 };
        self.links[value].block = block.into();
        Ok(())
    }

    /// Drops the parameters of `block` that are `Param` nodes no longer, with their arguments on
    /// `in_edges`.
    pub fn compact_params(&mut self, block: Block, in_edges: &[Edge]) {
        let params = self.blocks[block].params;
        if self.list(params).iter().all(|&param| matches!(self[param], Node::Param { .. })) {
            return;
        }
        let mut kept = 0;
        for i in 0..params.len() {
            let param = self.list(params)[i];
            if let Node::Param { index } = &mut self.nodes[param] {
                *index = kept as u32;
                self.list_mut(params)[kept] = param;
                for &edge in in_edges {
                    let args = self.list_mut(self.edges[edge].args);
                    args[kept] = args[i];
                }
                kept += 1;
            }
        }
        self.blocks[block].params = params.truncated(kept);
        for &edge in in_edges {
            self.edges.0[edge].args = self.edges[edge].args.truncated(kept);
        }
    }

    /// Adds an edge out of `from`. A block's edges are added in a row, with no other's between.
    pub fn add_edge(&mut self, from: Block, to: Block, args: List) -> Fallible<Edge> {
        self.revision += 1;
        let edge = self.edges.0.push(EdgeData { from, to, args })?;
        let count = self.blocks[from].edges.len();
        debug_assert!(count == 0 || self.blocks[from].edges.at(count - 1).0 + 1 == edge.0);
        self.blocks[from].edges = IdRange::new(edge.0 as usize - count, count + 1);
        Ok(edge)
    }

    /// Makes `edges` the only ones out of `block`.
    pub fn set_edges(&mut self, block: Block, edges: IdRange<Edge>) {
        self.revision += u64::from(self.blocks[block].edges != edges);
        self.blocks[block].edges = edges;
        edges.for_each(|edge| self.edges.0[edge].from = block);
    }

    /// Makes `edge` lead to `to`, with `args`.
    pub fn redirect(&mut self, edge: Edge, to: Block, args: List) {
        self.revision += 1;
        self.edges.0[edge] = EdgeData { to, args, ..self.edges[edge] };
    }

    pub fn clear_edges(&mut self, block: Block) {
        self.set_edges(block, IdRange::new(0, 0));
    }

    pub fn push_edge_arg(&mut self, edge: Edge, arg: Value) -> Fallible {
        self.edges.0[edge].args = self.pushed(self.edges[edge].args, arg)?;
        Ok(())
    }

    /// A new instruction right before `before`, with the same source place.
    pub fn insert(&mut self, node: Node, ty: Type, before: Value) -> Fallible<Value> {
        let inst = self.create(node, ty)?;
        self.link(inst, before);
        self.set_place(inst, self.place_of(before)).map(|()| inst)
    }

    /// Puts `inst`, which is in no list, right before `before`.
    #[inline]
    pub(super) fn link(&mut self, inst: Value, before: Value) {
        let links = NodeLinks { next: before.into(), ..self.links[before] };
        self.set_next(links.block.get().expect("`before` is in a block"), links.prev, inst.into());
        (self.links[inst], self.links[before].prev) = (links, inst.into());
        self.instructions += 1;
    }

    /// Takes `inst` out of the list of `block`.
    #[inline]
    pub(super) fn unlink(&mut self, inst: Value, block: Block) {
        let NodeLinks { prev, next, .. } = self.links[inst];
        self.set_next(block, prev, next);
        self.set_prev(block, next, prev);
        self.instructions -= 1;
    }

    /// A new instruction at the end of `block`.
    #[cfg_attr(not(stillpoint_small), inline(always))]
    pub fn append(
        &mut self,
        block: Block,
        node: Node,
        ty: Type,
        place: Packed<Place>,
    ) -> Fallible<Value> {
        self.note(node, ty);
        self.push_last(block, node, ty, place)
    }

    /// Ends `from` with a jump.
    pub fn append_jump(
        &mut self,
        from: Block,
        to: Block,
        args: List,
        place: Packed<Place>,
    ) -> Fallible<Edge> {
        self.append(from, Node::Jump, Type::Void, place)?;
        self.add_edge(from, to, args)
    }

    /// Deletes an instruction, a parameter or a result. [`Self::compact_params`] must follow for a
    /// parameter.
    #[inline]
    pub fn remove(&mut self, value: Value) {
        self.retire(value, Node::Removed);
    }

    /// Deletes `value` as [`Self::remove`] does, and lets `by` stand for it.
    #[inline]
    pub fn replace(&mut self, value: Value, by: Value) {
        self.retire(value, Node::Alias(by));
    }

    fn retire(&mut self, value: Value, remains: Node) {
        let node = core::mem::replace(&mut self.nodes[value], remains);
        if let Some(site) = node.call_site() {
            self.calls[site].callee = None;
        }
        let block = core::mem::take(&mut self.links[value].block);
        if let Some(block) = block.get().filter(|_| !matches!(node, Node::Param { .. })) {
            self.unlink(value, block);
        }
    }

    /// Deletes all that `block` holds.
    pub fn clear_block(&mut self, block: Block) {
        while let Some(inst) = self.first(block) {
            self.results(inst).for_each(|result| self.remove(result));
            self.remove(inst);
        }
        for i in 0..self.params(block).len() {
            let param = self.params(block)[i];
            if matches!(self[param], Node::Param { .. }) {
                self.remove(param);
            }
        }
        self.blocks[block].params = List::EMPTY;
        self.clear_edges(block);
    }

    /// Deletes `block`, which only led on to `to`. Its terminator becomes an alias of the instruction
    /// where that path went on, which is where its debug records now take effect.
    pub fn bypass_block(&mut self, block: Block, to: Block) {
        let end = self.terminator(block);
        self.clear_block(block);
        self.nodes[end] = self.first(to).map_or(Node::Removed, Node::Alias);
    }

    /// Moves the instructions from `first` on, and the edges, from their block to the end of `to`.
    pub fn move_tail(&mut self, first: Value, to: Block) {
        let from = self.block_of(first).expect("`first` is in a block");
        let (cut, joint) = (self.links[first].prev, self.blocks[to].last);
        self.set_next(from, cut, Packed::NONE);
        self.set_next(to, joint, first.into());
        self.links[first].prev = joint;
        self.blocks[to].last = core::mem::replace(&mut self.blocks[from].last, cut);
        let mut cursor = Some(first);
        while let Some(inst) = cursor {
            self.links[inst].block = to.into();
            cursor = self.next(inst);
        }
        self.set_edges(to, self.out_edges(from));
        self.clear_edges(from);
    }

    /// Puts a new block on `edge`. It takes over the arguments, and holds only a jump.
    pub fn split_edge(&mut self, edge: Edge) -> Fallible<Block> {
        let EdgeData { from, to, args } = self.edges[edge];
        let middle = self.add_block_like(from)?;
        self.append_jump(middle, to, args, self.place_of(self.terminator(from)))?;
        self.redirect(edge, middle, List::EMPTY);
        Ok(middle)
    }

    /// As [`Self::resolve`], and shortens the chain for the next time.
    #[inline]
    pub fn resolve_mut(&mut self, mut value: Value) -> Value {
        let target = self.resolve(value);
        while let Node::Alias(next) = &mut self.nodes[value] {
            value = core::mem::replace(next, target);
        }
        target
    }

    /// Rewrites the operands of `inst` that are aliases.
    #[inline(always)]
    pub fn resolve_operands(&mut self, inst: Value) {
        if self.any_operand(inst, |operand| matches!(self[operand], Node::Alias(_))) {
            self.rewrite_operands(inst);
        }
    }

    /// As [`Self::resolve_operands`], for where there is likely an alias.
    #[inline(never)]
    pub fn rewrite_operands(&mut self, inst: Value) {
        let mut node = self[inst];
        match node.operands_mut() {
            Operands::Inline(values) => {
                values.iter_mut().for_each(|it| *it = self.resolve_mut(*it))
            }
            Operands::Pooled(list) => self.resolve_list(*list),
        }
        self.nodes[inst] = node;
    }

    fn resolve_list(&mut self, list: List) {
        for i in 0..list.len() {
            self.list_mut(list)[i] = self.resolve_mut(self.list(list)[i]);
        }
    }

    /// Rewrites the arguments of `edge` that are aliases.
    #[inline]
    pub fn resolve_edge_args(&mut self, edge: Edge) {
        let args = self.edges[edge].args;
        if self.list(args).iter().any(|&arg| matches!(self[arg], Node::Alias(_))) {
            self.resolve_list(args);
        }
    }

    /// Rewrites every operand and argument that is an alias.
    #[inline(never)]
    pub fn resolve_aliases(&mut self) {
        self.values().for_each(|value| self.resolve_operands(value));
        for block in self.blocks.ids() {
            self.out_edges(block).for_each(|edge| self.resolve_edge_args(edge));
        }
    }

    /// Gives back most of the room that doubling left over, and keeps a little for the passes.
    pub fn shrink(&mut self) -> Fallible {
        let slack = self.value_count() / 32 + 8;
        self.nodes.raw().shrink(slack)?;
        self.types.raw().shrink(slack)?;
        self.links.raw().shrink(slack)?;
        self.value_places.raw().truncate(self.links.raw().capacity());
        self.value_places.raw().shrink(0)?;
        self.blocks.raw().shrink(slack / 8)?;
        self.edges.0.raw().shrink(slack / 8)?;
        self.calls.raw().shrink(0)?;
        self.pool.shrink(self.pool.len() / 16)
    }
}
