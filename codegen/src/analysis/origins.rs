//! Which merges of values really merge something.
//!
//! Values flow into merges, and merges into each other, also in cycles. Seen as a graph with a root
//! above all that flows in from outside, a merge only ever holds one value exactly when some vertex
//! other than the root dominates it. So one dominator computation finds every needless merge, in
//! irreducible graphs too, with no iteration.

use stillpoint_mem::{Arena, Fallible, Groups, Packed, Table};

use crate::ir::{Function, Value, semi_nca};

const ROOT: u32 = 0;

pub(crate) struct Origins<'s> {
    vertex_of: Table<'s, Value, u32>,
    origins: &'s [Packed<Value>],
}

impl<'s> Origins<'s> {
    /// `flows` has a pair (input, merge) for each input of each merge.
    #[inline(never)]
    pub fn new(f: &Function<'_>, flows: &[(Value, Value)], arena: &'s Arena<'s>) -> Fallible<Self> {
        let mut vertex_of: Table<Value, u32> = arena.table(f.value_count(), ROOT)?;
        let (mut values, mut edges) = (arena.vec(), arena.vec());
        values.push(Function::CONTEXT)?;
        edges.reserve_exact(flows.len())?;
        // Merges are numbered first, which leaves the inputs from outside to the root.
        for value in flows.iter().map(|flow| flow.1).chain(flows.iter().map(|flow| flow.0)) {
            if vertex_of[value] == ROOT {
                vertex_of[value] = values.len() as u32;
                values.push(value)?;
            }
        }
        edges.extend(flows.iter().map(|&(input, merge)| (vertex_of[input], vertex_of[merge])))?;
        let first_outside = edges.iter().map(|edge| edge.1 + 1).max().unwrap_or(1);
        edges.extend((first_outside..values.len() as u32).map(|vertex| (ROOT, vertex)))?;

        let targets = Groups::from_pairs(values.len(), &edges, arena)?;
        let (spanning, met) = search(&targets, values.len(), arena)?;
        edges.iter_mut().for_each(|edge| *edge = (edge.1, edge.0));
        let sources = Groups::from_pairs(values.len(), &edges, arena)?;
        let sources = |i: usize| sources.get(spanning[i].0).iter().filter_map(|&v| met[v].get());
        let dominators = semi_nca(spanning, sources, arena)?;

        let origins = arena.slice(values.len(), Packed::NONE)?;
        for (&(vertex, _), dominated) in spanning.iter().zip(dominators).skip(1) {
            origins[vertex as usize] = match spanning[dominated.idom as usize].0 {
                ROOT => values[vertex as usize].into(),
                above => origins[above as usize],
            };
        }
        Ok(Origins { vertex_of, origins })
    }

    /// The one value that `value` always is: itself, unless it is a needless merge.
    pub fn of(&self, value: Value) -> Value {
        let vertex = self.vertex_of.get(value).map_or(ROOT, |&vertex| vertex);
        self.origins[vertex as usize].get().unwrap_or(value)
    }
}

/// The vertices as a depth-first search meets them, each with its parent's position; and the
/// position of each vertex.
type Search<'s> = (&'s [(u32, u32)], Table<'s, u32, Packed<u32>>);

fn search<'s>(
    targets: &Groups<'s, u32, u32>,
    vertices: usize,
    arena: &'s Arena<'s>,
) -> Fallible<Search<'s>> {
    let mut met = arena.table(vertices, Packed::NONE)?;
    let (mut spanning, mut stack) = (arena.vec(), arena.vec());
    spanning.reserve_exact(vertices)?;
    stack.push((ROOT, 0))?;
    while let Some((vertex, parent)) = stack.pop() {
        arena.step()?;
        if met[vertex].is_none() {
            let position = spanning.len() as u32;
            met[vertex] = position.into();
            spanning.push((vertex, parent))?;
            stack.extend(targets[vertex].iter().map(|&target| (target, position)))?;
        }
    }
    Ok((spanning.into_slice(), met))
}
