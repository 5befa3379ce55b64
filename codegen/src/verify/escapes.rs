//! The rule that no derived reference escapes. It spans functions, because a leaf may be passed one:
//!
//! ```text
//! func @put(h: ref, p: ref) leaf {        d = offset a, 16
//!     store [h], p                        call @put(d, a)      ; valid: h is only an address
//!     return                              call @put(a, d)      ; invalid: p is stored
//! }
//! ```
//!
//! A call that both tiers inline counts as the callee's body, so it may also return one. If
//! inlining leaves such a call, the rule is checked again with every call as a call.
//!
//! The algorithm is a backward data flow over the references of the whole module. Each gathers its
//! [`Uses`] from the values that it flows into. Each function has one more node, its *source*, which
//! flows into every `offset`, and the rule is broken where that must be a base. A node's uses grow at
//! most five times, so the work is linear.

use stillpoint_mem::{Arena, ArenaVec, BitSet, Fallible, Groups, Id, Packed, Table};

use crate::Error;
use crate::analysis::{escaping, step_back};
use crate::inline::{CallGraph, is_forced};
use crate::ir::{BinaryOp, CallKind, Cfg, Func, Function, Module, Node, Sig, Type, Value};

/// A bit for each reference that the function returns, in order, and [`BASE`].
type Uses = u8;
/// The value is used where only a base may be.
const BASE: Uses = 1 << 7;
const RETURNED: Uses = !BASE;

/// A value of some function, or a parameter of all the leaves that have one signature.
type NodeId = u32;

#[derive(Clone, Copy)]
struct State {
    uses: Uses,
    /// The instruction that the gravest of them is at.
    user: Packed<Value>,
}

const UNUSED: State = State { uses: 0, user: Packed::NONE };

/// How uses pass from one node to another.
#[derive(Clone, Copy)]
enum Rule {
    /// As they are.
    Copy,
    /// As they are, if this node of a callee has this use: it is returned as the value in question.
    Through(NodeId, Uses),
    /// Any of these make it need a base. The instruction, if there is one, is to blame.
    Escape(Uses, Packed<Value>),
}

#[derive(Clone, Copy)]
struct Flow {
    from: NodeId,
    to: NodeId,
    rule: Rule,
}

/// What becomes of the calls to `always_inline` functions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ForcedCalls {
    WillBeInlined,
    Stay,
}

struct Graph<'s, 'm> {
    module: &'m Module<'m>,
    forced: ForcedCalls,
    /// Each function's position in the order of inlining, and its first node, which is its source.
    places: Table<'s, Func, (u32, NodeId)>,
    /// The first node for the parameters of an indirect call to a leaf.
    indirect: Table<'s, Sig, Packed<NodeId>>,
    /// The functions whose address is taken, and those that are called and not inlined.
    addressed: BitSet<'s, Func>,
    called: BitSet<'s, Func>,
    states: ArenaVec<'s, State>,
    flows: ArenaVec<'s, Flow>,
}

/// Checks a module that has passed all the other rules.
#[inline(never)]
pub(crate) fn check(module: &Module<'_>, forced: ForcedCalls) -> Result<(), Error> {
    if !module.functions().filter_map(|id| module.body(id)).any(|f| f.contents.offsets) {
        return Ok(());
    }
    let (arena, mut scratch) = (Arena::new(module.memory()), Arena::new(module.memory()));
    let order = CallGraph::new(module, &arena)?.order;
    let bodies = || order.iter().filter_map(|&function| module.body(function));
    let mut graph = Graph::new(module, forced, order, &arena)?;
    for f in bodies() {
        graph.add_body(f, &Cfg::new(f, &scratch)?)?;
        scratch.reset();
    }
    bodies().try_for_each(|f| graph.add_entries(f))?;
    graph.solve(&arena)?;
    for f in bodies() {
        let State { uses, user } = graph.states[graph.source(f.id).index()];
        if uses & BASE != 0 {
            let place = user.get().and_then(|user| f.place_of(user).get());
            let source = place.map(|place| f.places[place].source);
            return Err(Error::DerivedEscapes { function: f.id, source });
        }
    }
    Ok(())
}

/// Those of `values` that are references, each with the use that stands for returning it.
fn returned<'f>(
    f: &'f Function<'_>,
    values: impl Iterator<Item = Value> + 'f,
) -> impl Iterator<Item = (Value, Uses)> + 'f {
    values.filter(|&value| f.ty(value) == Type::Ref).zip([1, 2, 4, 8])
}

impl<'s, 'm> Graph<'s, 'm> {
    fn new(
        module: &'m Module<'m>,
        forced: ForcedCalls,
        order: &[Func],
        arena: &'s Arena<'s>,
    ) -> Fallible<Self> {
        let count = module.functions().len();
        let (mut places, mut states) = (arena.table(count, (0, 0))?, arena.vec());
        for (position, f) in (0..).zip(order.iter().filter_map(|&function| module.body(function))) {
            places[f.id] = (position, states.len() as NodeId);
            states.resize(states.len() + f.value_count(), UNUSED)?;
        }
        let indirect = arena.table(module.signatures().len(), Packed::NONE)?;
        let (addressed, called) = (arena.bits(count)?, arena.bits(count)?);
        Ok(Graph {
            module,
            forced,
            places,
            indirect,
            addressed,
            called,
            states,
            flows: arena.vec(),
        })
    }

    fn node(&self, function: Func, value: Value) -> NodeId {
        self.places[function].1 + value.index() as NodeId
    }

    /// The context is no reference, so its node is free.
    fn source(&self, function: Func) -> NodeId {
        self.node(function, Function::CONTEXT)
    }

    fn flow(&mut self, from: NodeId, to: NodeId, rule: Rule) -> Fallible {
        self.flows.push(Flow { from, to, rule })
    }

    /// Notes that `value` may be what `input` is.
    fn copy(&mut self, f: &Function<'_>, value: Value, input: Value) -> Fallible {
        if f.ty(value) != Type::Ref {
            return Ok(());
        }
        self.flow(self.node(f.id, value), self.node(f.id, input), Rule::Copy)
    }

    /// Says whether any of `uses` is new.
    fn add_uses(&mut self, node: NodeId, uses: Uses, user: Packed<Value>) -> bool {
        let state = &mut self.states[node.index()];
        let new = uses & !state.uses;
        if new & BASE != 0 || state.uses == 0 {
            state.user = user;
        }
        state.uses |= new;
        new != 0
    }

    #[inline(never)]
    fn add_body(&mut self, f: &Function<'_>, cfg: &Cfg<'_>) -> Fallible {
        for &block in cfg.rpo() {
            f.insts(block).try_for_each(|inst| self.add_instruction(f, inst))?;
            for edge in f.out_edges(block) {
                self.note_addresses(f, f.edge_args(edge));
                let mut passed = f.params(f.edges[edge].to).iter().zip(f.edge_args(edge));
                passed.try_for_each(|(&param, &arg)| self.copy(f, param, arg))?;
            }
        }
        Ok(())
    }

    fn note_addresses(&mut self, f: &Function<'_>, values: &[Value]) {
        for &value in values.iter().filter(|_| f.contents.addresses) {
            if let Node::FuncAddr(function) = f[value] {
                self.addressed.insert(function);
            }
        }
    }

    fn add_instruction(&mut self, f: &Function<'_>, inst: Value) -> Fallible {
        self.note_addresses(f, f.operands(inst));
        match f[inst] {
            Node::Binary { op: BinaryOp::Offset, .. } => self.copy(f, inst, Function::CONTEXT)?,
            Node::Select { args: [_, a, b] } => self.copy(f, inst, a).and(self.copy(f, inst, b))?,
            Node::Return { args } => {
                for (value, uses) in returned(f, f.list(args).iter().copied()) {
                    self.add_uses(self.node(f.id, value), uses, inst.into());
                }
            }
            Node::Call { .. } | Node::Invoke { .. } => self.add_call(f, inst)?,
            _ => match step_back(f, inst) {
                Some(cast) => self.copy(f, inst, cast)?,
                None => self.require_bases(f, inst),
            },
        }
        Ok(())
    }

    fn require_bases(&mut self, f: &Function<'_>, inst: Value) {
        for &value in escaping(f, inst).iter().filter(|&&value| f.ty(value) == Type::Ref) {
            self.add_uses(self.node(f.id, value), BASE, inst.into());
        }
    }

    fn add_call(&mut self, f: &Function<'_>, inst: Value) -> Fallible {
        let Some(call) = f.call(inst) else { return Ok(()) };
        let is_leaf = call.data.kind == CallKind::Leaf;
        let callee = call.data.callee.and_then(|callee| self.module.body(callee));
        let inlined = callee.filter(|callee| {
            self.forced == ForcedCalls::WillBeInlined
                && self.places[callee.id].0 < self.places[f.id].0
                && is_forced(f, self.module, inst)
        });
        match inlined {
            Some(callee) => {
                self.add_results(f, inst, callee, (Function::CONTEXT, Function::CONTEXT))?
            }
            None => {
                call.data.callee.map(|callee| self.called.insert(callee));
                self.require_bases(f, inst);
            }
        }
        for (position, &argument) in call.arguments.iter().enumerate() {
            let param = match callee {
                _ if f.ty(argument) != Type::Ref => continue,
                Some(callee) => self.node(callee.id, callee.params(Function::ENTRY)[position]),
                None if is_leaf && call.target.is_some() => {
                    self.indirect_params(call.data.signature)? + position as NodeId
                }
                None => continue,
            };
            // A leaf stays a call once the module has grown too much, and what it returns is a base.
            let uses = if is_leaf { BASE | RETURNED } else { BASE };
            self.flow(param, self.node(f.id, argument), Rule::Escape(uses, inst.into()))?;
            if let Some(callee) = inlined {
                let param = callee.params(Function::ENTRY)[position];
                self.add_results(f, inst, callee, (param, argument))?;
            }
        }
        Ok(())
    }

    /// Lets `outer`, of the caller, flow into each result of `call` that `inner` is returned as.
    fn add_results(
        &mut self,
        f: &Function<'_>,
        call: Value,
        callee: &Function<'_>,
        (inner, outer): (Value, Value),
    ) -> Fallible {
        let invoking = f.block_of(call).filter(|_| f[call].is_terminator());
        let params =
            invoking.map_or(&[][..], |block| f.params(f.edges[f.out_edges(block).at(0)].to));
        returned(f, f.results(call).chain(params.iter().copied())).try_for_each(|(result, uses)| {
            let rule = Rule::Through(self.node(callee.id, inner), uses);
            self.flow(self.node(f.id, result), self.node(f.id, outer), rule)
        })
    }

    fn indirect_params(&mut self, signature: Sig) -> Fallible<NodeId> {
        if let Some(first) = self.indirect[signature].get() {
            return Ok(first);
        }
        let first = self.states.len();
        self.states.resize(first + self.module.signature(signature).params().len(), UNUSED)?;
        self.indirect[signature] = (first as NodeId).into();
        Ok(first as NodeId)
    }

    /// Adds what follows from the ways into `f` other than inlining.
    fn add_entries(&mut self, f: &Function<'_>) -> Fallible {
        let (declaration, source) = (self.module.declaration(f.id), self.source(f.id));
        let is_addressed = self.addressed.contains(f.id);
        if is_addressed || self.called.contains(f.id) || !declaration.internal {
            self.flow(source, source, Rule::Escape(RETURNED, Packed::NONE))?;
        }
        let first = self.indirect[declaration.signature].get();
        if let Some(first) = first.filter(|_| is_addressed && declaration.kind == CallKind::Leaf) {
            for (shared, &param) in (first..).zip(f.params(Function::ENTRY)) {
                self.flow(self.node(f.id, param), shared, Rule::Copy)?;
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn solve(&mut self, arena: &'s Arena<'s>) -> Fallible {
        let mut triggers = arena.vec();
        for (index, flow) in self.flows.iter().enumerate() {
            triggers.push((flow.from, index as u32))?;
            if let Rule::Through(inner, _) = flow.rule {
                triggers.push((inner, index as u32))?;
            }
        }
        let triggered = Groups::from_pairs(self.states.len(), &triggers, arena)?;
        let mut work = arena.vec();
        work.extend((0..).zip(&self.states).filter(|(_, it)| it.uses != 0).map(|(node, _)| node))?;
        while let Some(node) = work.pop() {
            for &index in triggered.get(node) {
                let Flow { from, to, rule } = self.flows[index as usize];
                let State { uses, user } = self.states[from.index()];
                let (uses, user) = match rule {
                    Rule::Copy => (uses, user),
                    Rule::Through(inner, any) if self.states[inner.index()].uses & any != 0 => {
                        (uses, user)
                    }
                    Rule::Escape(any, call) if uses & any != 0 => {
                        (BASE, call.get().or(user.get()).into())
                    }
                    _ => continue,
                };
                if self.add_uses(to, uses, user) {
                    work.push(to)?;
                }
            }
        }
        Ok(())
    }
}
