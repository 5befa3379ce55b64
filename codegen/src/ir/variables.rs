//! SSA construction for the builder's variables.
//!
//! While a function is built, a read that the current block cannot answer gets a placeholder, and
//! reads and writes are logged. Once the graph is whole, Cytron's algorithm replays the log: a merge
//! is proposed at each iterated dominance frontier of a variable's writes, one walk of the dominator
//! tree finds what reaches each placeholder and each merge, and only the merges that a placeholder
//! needs become block parameters. So no block has to be sealed, and the graph may be irreducible.

use stillpoint_mem::{
    Arena, ArenaVec, Fallible, Groups, IdVec, Memory, Packed, Table, Vec, define_id,
};

use super::{Block, Cfg, Dominators, Edge, Function, Node, Type, Value};

define_id! {
    /// A mutable variable of a [`Builder`](super::Builder).
    pub struct Variable = "var"
}

#[derive(Clone, Copy, Debug)]
struct VariableData {
    ty: Type,
    /// Whether some read needs a value from another block.
    crosses_blocks: bool,
    /// The latest event of the variable, if it is `Variables::visit_start` or later.
    latest: Packed<u32>,
}

#[derive(Clone, Copy, Debug)]
struct DefOrUse {
    block: Block,
    variable: Variable,
    /// What was written, or the placeholder that was read.
    value: Value,
    is_write: bool,
}

pub(crate) struct Variables<'a> {
    states: IdVec<'a, Variable, VariableData>,
    log: Vec<'a, DefOrUse>,
    /// The first event since the builder last changed blocks.
    visit_start: u32,
    /// What [`resolve`](Self::resolve) does. Declaring a variable sets it, so that a front end which
    /// never has one does not link the algorithm.
    resolver: fn(&mut Variables<'_>, &mut Function<'_>) -> Fallible,
}

impl<'a> Variables<'a> {
    pub fn new(memory: Memory<'a>) -> Self {
        let (states, log) = (IdVec::new(memory), Vec::new(memory));
        Variables { states, log, visit_start: 0, resolver: |_, _| Ok(()) }
    }

    pub fn declare(&mut self, ty: Type) -> Fallible<Variable> {
        self.resolver = |variables, f| variables.construct_ssa(f);
        self.states.push(VariableData { ty, crosses_blocks: false, latest: Packed::NONE })
    }

    pub fn leave_block(&mut self) {
        self.visit_start = self.log.len() as u32;
    }

    #[inline]
    fn latest(&mut self, variable: Variable) -> Option<&mut DefOrUse> {
        let index =
            self.states[variable].latest.get().filter(|&index| index >= self.visit_start)?;
        Some(&mut self.log[index as usize])
    }

    fn record(&mut self, event: DefOrUse) -> Fallible {
        self.log.push(event)?;
        self.states[event.variable].latest = (self.log.len() as u32 - 1).into();
        Ok(())
    }

    #[inline]
    pub fn get(
        &mut self,
        f: &mut Function<'_>,
        block: Block,
        variable: Variable,
    ) -> Fallible<Value> {
        if let Some(event) = self.latest(variable) {
            return Ok(event.value);
        }
        let value = f.create(Node::Removed, self.states[variable].ty)?;
        self.states[variable].crosses_blocks = true;
        self.record(DefOrUse { block, variable, value, is_write: false }).map(|()| value)
    }

    #[inline]
    pub fn set(&mut self, block: Block, variable: Variable, value: Value) -> Fallible {
        match self.latest(variable) {
            Some(event) if event.value == value => {}
            Some(event) if event.is_write => event.value = value,
            _ => self.record(DefOrUse { block, variable, value, is_write: true })?,
        }
        Ok(())
    }

    /// Replaces every placeholder by the value that reaches it.
    pub fn resolve(&mut self, f: &mut Function<'_>) -> Fallible {
        (self.resolver)(self, f)
    }

    fn construct_ssa(&mut self, f: &mut Function<'_>) -> Fallible {
        self.log.retain(|event| self.states[event.variable].crosses_blocks);
        if self.log.is_empty() {
            return Ok(());
        }
        let arena = Arena::new(f.memory());
        let cfg = Cfg::new(f, &arena)?;
        let dominators = Dominators::new(f, &cfg, &arena, &arena)?;
        let mut ssa = Construction {
            merges: self.propose_merges(f, &cfg, &dominators, &arena)?,
            inputs: arena.vec(),
            needed: arena.vec(),
            variables: self,
            cfg: &cfg,
            f,
        };
        ssa.rename(&dominators, &arena)?;
        ssa.connect()?;
        ssa.fill_unreachable()?;
        ssa.f.resolve_aliases();
        Ok(())
    }

    fn propose_merges<'s>(
        &self,
        f: &Function<'_>,
        cfg: &Cfg<'_>,
        dominators: &Dominators<'_>,
        arena: &'s Arena<'s>,
    ) -> Fallible<&'s mut [Merge]> {
        let frontiers = dominators.frontiers(f, cfg, arena)?;
        let writes = self.log.iter().filter(|event| event.is_write);
        let writes = Groups::new(self.states.len(), writes.map(|e| (e.variable, e.block)), arena)?;
        let mut merged: Table<Block, Packed<Variable>> =
            arena.table(f.blocks.len(), Packed::NONE)?;
        let (mut merges, mut work) = (arena.vec(), arena.vec());
        for variable in self.states.ids() {
            work.extend_from_slice(&writes[variable])?;
            while let Some(written) = work.pop() {
                for &block in &frontiers[written] {
                    if core::mem::replace(&mut merged[block], variable.into()) != variable.into() {
                        merges.push(Merge { block, variable, inputs: 0, param: Packed::NONE })?;
                        work.push(block)?;
                    }
                }
            }
        }
        Ok(merges.into_slice())
    }
}

/// A block parameter that a variable may need.
#[derive(Clone, Copy)]
struct Merge {
    block: Block,
    variable: Variable,
    /// Where its inputs start: one for each edge into the block.
    inputs: u32,
    param: Packed<Value>,
}

/// What a variable holds at some point.
#[derive(Clone, Copy)]
enum Reaching {
    Zero,
    Value(Value),
    Merge(u32),
}

struct Construction<'s, 'a> {
    f: &'s mut Function<'a>,
    variables: &'s Variables<'s>,
    cfg: &'s Cfg<'s>,
    merges: &'s mut [Merge],
    inputs: ArenaVec<'s, Reaching>,
    /// The merges that have become parameters, in that order.
    needed: ArenaVec<'s, u32>,
}

impl Construction<'_, '_> {
    /// Walks the dominator tree with what each variable holds.
    fn rename(&mut self, dominators: &Dominators<'_>, arena: &Arena<'_>) -> Fallible {
        let (blocks, log) = (self.f.blocks.len(), &self.variables.log);
        let events = Groups::new(blocks, log.iter().zip(0u32..).map(|(e, i)| (e.block, i)), arena)?;
        let merges = self.merges.iter().zip(0u32..).map(|(merge, i)| (merge.block, i));
        let merges = Groups::new(blocks, merges, arena)?;
        let mut position: Table<Edge, u32> = arena.table(self.f.edges.len(), 0)?;
        for &block in self.cfg.rpo() {
            let in_edges = self.cfg.in_edges(block);
            in_edges.iter().zip(0..).for_each(|(&edge, i)| position[edge] = i);
            for &merge in &merges[block] {
                self.merges[merge as usize].inputs = self.inputs.len() as u32;
                self.inputs.resize(self.inputs.len() + in_edges.len(), Reaching::Zero)?;
            }
        }

        let mut holds = arena.table(self.variables.states.len(), Reaching::Zero)?;
        let mut undo = arena.vec::<(Block, Variable, Reaching)>();
        for &block in dominators.preorder() {
            while let Some(&(changer, variable, before)) = undo.last()
                && !dominators.dominates(changer, block)
            {
                holds[variable] = before;
                undo.pop();
            }
            for &merge in &merges[block] {
                let variable = self.merges[merge as usize].variable;
                undo.push((block, variable, holds[variable]))?;
                holds[variable] = Reaching::Merge(merge);
            }
            for &event in &events[block] {
                let DefOrUse { variable, value, is_write, .. } = log[event as usize];
                if is_write {
                    undo.push((block, variable, holds[variable]))?;
                    holds[variable] = Reaching::Value(value);
                } else {
                    let reaching = self.value_of(variable, holds[variable])?;
                    // Only a write of a value that does not dominate it can close a cycle. The
                    // placeholder then stays undefined, which the verifier reports.
                    if self.f.resolve_mut(reaching) != value {
                        self.f.replace(value, reaching);
                    }
                }
            }
            for edge in self.f.out_edges(block) {
                for &merge in &merges[self.f.edges[edge].to] {
                    let Merge { variable, inputs, .. } = self.merges[merge as usize];
                    self.inputs[(inputs + position[edge]) as usize] = holds[variable];
                }
            }
        }
        Ok(())
    }

    fn value_of(&mut self, variable: Variable, reaching: Reaching) -> Fallible<Value> {
        let ty = self.variables.states[variable].ty;
        match reaching {
            Reaching::Zero => self.f.constant(ty, 0),
            Reaching::Value(value) => Ok(value),
            Reaching::Merge(index) => {
                let merge = &mut self.merges[index as usize];
                if let Some(param) = merge.param.get() {
                    return Ok(param);
                }
                let param = self.f.add_param(merge.block, ty)?;
                merge.param = param.into();
                self.needed.push(index).map(|()| param)
            }
        }
    }

    /// Gives each new parameter its arguments, which may call for more parameters.
    fn connect(&mut self) -> Fallible {
        let mut done = 0;
        while let Some(&index) = self.needed.get(done) {
            let Merge { block, variable, inputs, .. } = self.merges[index as usize];
            for (&edge, input) in self.cfg.in_edges(block).iter().zip(inputs as usize..) {
                let arg = self.value_of(variable, self.inputs[input])?;
                self.f.push_edge_arg(edge, arg)?;
            }
            done += 1;
        }
        Ok(())
    }

    /// Code that cannot run reads zero and passes zero, so that it is still well formed.
    fn fill_unreachable(&mut self) -> Fallible {
        let f = &mut *self.f;
        for event in &self.variables.log {
            if !event.is_write && !self.cfg.is_reachable(event.block) {
                let zero = f.constant(f.ty(event.value), 0)?;
                f.replace(event.value, zero);
            }
        }
        for block in f.blocks.ids().filter(|&block| !self.cfg.is_reachable(block)) {
            for edge in f.out_edges(block) {
                let to = f.edges[edge].to;
                let Some(&model) = self.cfg.in_edges(to).first() else { continue };
                for i in f.edge_args(edge).len()..f.edge_args(model).len().min(f.params(to).len()) {
                    let zero = f.constant(f.ty(f.params(to)[i]), 0)?;
                    f.push_edge_arg(edge, zero)?;
                }
            }
        }
        Ok(())
    }
}
