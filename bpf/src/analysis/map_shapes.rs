//! Finds the calls of helpers whose map is chosen at run time, but only among maps of one shape.
//!
//! It needs only the graph. It guarantees that the map of each call that it lists is 0, or a map of that shape which
//! the code uses. So the call can be compiled as for a constant map, with the slot computed:
//!
//! ```text
//!     n1 = call lookup(outer, key)      ; 0, or one of outer's members
//!     n2 = phi(n1, const fallback)
//!     n3 = call lookup(n2, key)         ; listed, if the members are like fallback
//! ```
//!
//! A range cannot say this, since other maps have numbers in between. So it walks back from each such argument, and
//! unites the merges that it passes into classes. A class has the join of all that enters it from outside.

use stillpoint_mem::{Arena, Fallible, Id, Lists, Memory, find_root};

use super::graph::{Formals, NodeId, SsaGraph, SsaOp};
use crate::model::{Bytecode, Callee, Holds, Route};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Maps {
    OnlyNull,
    OfShape(u32),
    Anything,
}

impl Maps {
    fn join(self, other: Maps) -> Maps {
        match (self, other) {
            (Maps::OnlyNull, it) | (it, Maps::OnlyNull) => it,
            _ if self == other => self,
            _ => Maps::Anything,
        }
    }
}

/// The map argument of the node `call`, if it is a call of a helper that has one.
fn map_argument(code: &Bytecode, graph: &SsaGraph, call: NodeId) -> Option<NodeId> {
    let SsaOp::Call(Callee::Helper(helper)) = graph.op(call) else { return None };
    Some(graph.input(call, code.helpers[helper].map_position()?))
}

/// The node whose value `node` only passes on, if there is one.
fn passed_on(graph: &SsaGraph, node: NodeId) -> Option<NodeId> {
    match graph.op(node) {
        op if op.is_refinement() => Some(graph.input(node, 0)),
        SsaOp::Call(Callee::Function(function)) => Some(Formals::of(function).result()),
        _ => None,
    }
}

/// What a node may be that takes its value from no other.
fn of_source(code: &Bytecode, graph: &SsaGraph, node: NodeId) -> Maps {
    let constant_map = |node| code.map_numbered(graph.constant(node)? as u64);
    match graph.op(node) {
        SsaOp::Const(0) => Maps::OnlyNull,
        SsaOp::Call(Callee::Helper(helper))
            if matches!(code.helpers[helper].route, Route::Lookup) =>
        {
            match constant_map(graph.input(node, 0)).map(|outer| code.members.holds[outer]) {
                Some(Holds::Maps(shape)) => shape.map_or(Maps::OnlyNull, Maps::OfShape),
                _ => Maps::Anything,
            }
        }
        _ => {
            constant_map(node).map_or(Maps::Anything, |map| Maps::OfShape(code.members.shapes[map]))
        }
    }
}

/// Fills in [`SsaGraph::map_shapes`].
#[inline(never)]
pub fn find(code: &Bytecode, graph: &mut SsaGraph, memory: Memory) -> Fallible {
    let (arena, nodes) = (Arena::new(memory), graph.nodes.len());
    let (mut calls, mut work) = (arena.vec(), arena.vec());
    for &call in &graph.effects {
        let argument = map_argument(code, graph, call).filter(|&it| graph.constant(it).is_none());
        calls.extend(argument.map(|argument| (call, argument)))?;
    }
    if calls.is_empty() {
        return Ok(());
    }
    let mut sources = Lists::new(&arena, nodes, graph.merge_inputs.len())?;
    graph.merge_inputs.iter().try_for_each(|&(source, merge)| sources.push(merge, source))?;
    let (classes, is_seen) = (arena.slice(nodes, NodeId::NONE)?, arena.slice(nodes, false)?);
    classes.iter_mut().zip(graph.nodes.ids()).for_each(|(class, node)| *class = node);
    // By the root of each class.
    let maps = arena.slice(nodes, Maps::OnlyNull)?;
    for entry in &code.entries {
        Formals::of(entry.function).parameters().for_each(|it| maps[it.index()] = Maps::Anything);
    }

    let is_source = |node| !graph.op(node).is_merge() && passed_on(graph, node).is_none();
    work.extend(calls.iter().map(|&(_, argument)| argument))?;
    while let Some(node) = work.pop() {
        arena.step()?;
        if core::mem::replace(&mut is_seen[node.index()], true) {
            continue;
        }
        let own = is_source(node).then_some(node);
        for from in sources.of(node).chain(passed_on(graph, node)).chain(own) {
            let root = find_root(classes, node);
            let entering = if is_source(from) {
                of_source(code, graph, from)
            } else {
                work.push(from)?;
                let other = find_root(classes, from);
                classes[other.index()] = root;
                maps[other.index()]
            };
            maps[root.index()] = maps[root.index()].join(entering);
        }
    }
    for &(call, argument) in &calls {
        if let Maps::OfShape(shape) = maps[find_root(classes, argument).index()] {
            graph.map_shapes.push((call, shape))?;
        }
    }
    Ok(())
}
