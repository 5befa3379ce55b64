//! The rule that no derived reference escapes. It spans functions, because a leaf may be passed one:
//!
//! ```text
//! func @put(h: ref, p: ref) leaf {        d = offset a, 16
//!     store [h], p                        call @put(d, a)      ; valid: h is only an address
//!     return                              call @put(a, d)      ; invalid: p is stored
//! }
//! ```
//!
//! Needs the `always_inline` calls inlined, as far as there is room. That is all it takes to treat
//! such a callee as if its body stood in the caller, and any call that is left as a call.
//!
//! This is escape analysis by reachability, in one graph of the references of the whole module. A
//! reference escapes if it is used where only a base may be, or flows into one that escapes. The rule
//! is broken if an `offset` does. Each vertex is reached once, so the work is linear.

use stillpoint_mem::{Arena, ArenaVec, BitSet, Fallible, Groups, Id, Packed, Table};

use crate::Error;
use crate::analysis::{escaping, is_offset, reference_flows};
use crate::inline::CallGraph;
use crate::ir::{CallKind, Cfg, Declaration, Func, Function, Module, Sig, Type, Value};

/// A value of some function, or a parameter of all the leaves that have one signature.
type Vertex = u32;

struct EscapeGraph<'s, 'm> {
    module: &'m Module<'m>,
    /// The vertex of each function's first value.
    first: Table<'s, Func, Vertex>,
    /// The vertex of the first parameter of an indirect call to a leaf.
    indirect: Table<'s, Sig, Packed<Vertex>>,
    addressed: BitSet<'s, Func>,
    /// For each vertex that escapes, the instruction of its own function by which it does.
    exits: ArenaVec<'s, Packed<Value>>,
    /// Each vertex with one that flows into it, and the call that passes it if there is one.
    inputs: ArenaVec<'s, (Vertex, (Vertex, Packed<Value>))>,
}

/// Whether there is any derived reference to check.
pub(super) fn applies_to(module: &Module<'_>) -> bool {
    module.bodies().any(|f| f.contents.offsets)
}

/// Checks a module that has passed all the other rules.
#[inline(never)]
pub(crate) fn check(module: &Module<'_>) -> Result<(), Error> {
    if !applies_to(module) {
        return Ok(());
    }
    let (arena, mut scratch) = (Arena::new(module.memory()), Arena::new(module.memory()));
    let order = CallGraph::new(module, &arena)?.order;
    let bodies = || order.iter().filter_map(|&function| module.body(function));
    let mut graph = EscapeGraph {
        module,
        first: arena.table(module.functions().len(), 0)?,
        indirect: arena.table(module.signatures().len(), Packed::NONE)?,
        addressed: arena.bits(module.functions().len())?,
        exits: arena.vec(),
        inputs: arena.vec(),
    };
    for f in bodies() {
        graph.first[f.id] = graph.add_vertices(f.value_count())?;
    }
    for f in bodies() {
        graph.add_body(f, &scratch)?;
        scratch.reset();
    }
    bodies().try_for_each(|f| graph.add_indirect_entry(f))?;
    graph.propagate(&arena)?;
    bodies().try_for_each(|f| graph.check_offsets(f))
}

impl<'s> EscapeGraph<'s, '_> {
    /// Gives the first of them.
    fn add_vertices(&mut self, count: usize) -> Fallible<Vertex> {
        let first = self.exits.len();
        self.exits.resize(first + count, Packed::NONE).map(|()| first as Vertex)
    }

    fn vertex(&self, f: &Function<'_>, value: Value) -> Vertex {
        self.first[f.id] + value.index() as Vertex
    }

    #[inline(never)]
    fn add_body(&mut self, f: &Function<'_>, scratch: &Arena<'_>) -> Fallible {
        let cfg = Cfg::new(f, scratch)?;
        for &(input, value) in &reference_flows(f, &cfg, scratch)? {
            self.inputs.push((self.vertex(f, value), (self.vertex(f, input), Packed::NONE)))?;
        }
        for &block in cfg.rpo() {
            if f.contents.addresses {
                f.addresses_in(block, scratch)?
                    .iter()
                    .for_each(|&function| _ = self.addressed.insert(function));
            }
            for inst in f.insts(block) {
                for &value in escaping(f, inst).iter().filter(|&&it| f.ty(it) == Type::Ref) {
                    let vertex = self.vertex(f, value);
                    self.exits[vertex.index()] = inst.into();
                }
                self.add_leaf_call(f, inst)?;
            }
        }
        Ok(())
    }

    /// Lets the arguments flow into the parameters, if `inst` calls a leaf that is no import.
    fn add_leaf_call(&mut self, f: &Function<'_>, inst: Value) -> Fallible {
        let Some(call) = f.call(inst).filter(|call| call.data.kind == CallKind::Leaf) else {
            return Ok(());
        };
        let signature = call.data.signature;
        if call.target.is_some() && self.indirect[signature].is_none() {
            self.indirect[signature] = self.add_vertices(call.arguments.len())?.into();
        }
        for (i, &argument) in (0..).zip(call.arguments).filter(|it| f.ty(*it.1) == Type::Ref) {
            let param = match call.data.callee.map(|callee| self.module.body(callee)) {
                Some(body) => {
                    body.map(|it| self.vertex(it, it.params(Function::ENTRY)[i as usize]))
                }
                None => self.indirect[signature].get().map(|first| first + i),
            };
            let input = (self.vertex(f, argument), inst.into());
            self.inputs.extend(param.map(|param| (param, input)))?;
        }
        Ok(())
    }

    /// Lets indirect calls reach `f`, if it is a leaf whose address is taken.
    fn add_indirect_entry(&mut self, f: &Function<'_>) -> Fallible {
        let Declaration { kind, signature, .. } = *self.module.declaration(f.id);
        let is_reached = kind == CallKind::Leaf && self.addressed.contains(f.id);
        if let Some(first) = self.indirect[signature].get().filter(|_| is_reached) {
            for (shared, &param) in (first..).zip(f.params(Function::ENTRY)) {
                self.inputs.push((self.vertex(f, param), (shared, Packed::NONE)))?;
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn propagate(&mut self, arena: &'s Arena<'s>) -> Fallible {
        let inputs = Groups::from_pairs(self.exits.len(), &self.inputs, arena)?;
        let mut work = arena.vec::<Vertex>();
        work.extend((0..).zip(&self.exits).filter(|it| it.1.is_some()).map(|it| it.0))?;
        while let Some(vertex) = work.pop() {
            for &(input, call) in inputs.get(vertex) {
                if self.exits[input.index()].is_none() {
                    self.exits[input.index()] =
                        call.get().or(self.exits[vertex.index()].get()).into();
                    work.push(input)?;
                }
            }
        }
        Ok(())
    }

    fn check_offsets(&self, f: &Function<'_>) -> Result<(), Error> {
        let exit = |value| Some((value, self.exits[self.vertex(f, value).index()].get()?));
        let Some((offset, exit)) = f.values().filter(|&it| is_offset(f, it)).find_map(exit) else {
            return Ok(());
        };
        // Among inlined functions, the one that made the reference is to blame if it let it escape.
        let maker = f.places_of(offset).next().map_or(f.id, |place| place.function);
        let place = f.places_of(exit).find(|it| it.function == maker || it.caller.is_none());
        let function = place.map_or(f.id, |place| place.function);
        Err(Error::DerivedEscapes { function, source: place.map(|place| place.source) })
    }
}
