//! Fuel, in code that is metered. Each instruction is paid for, and a call that works on many bytes pays for
//! those as well.
//!
//! A block that has one way in knows what that path owes, so it only adds to the [debt](Debts). The code pays on an edge
//! to where paths join, in a block that calls a function or returns, and before it looks at what is left.
//!
//! Only some places look at what is left: the start of a function, the start of a block that jumps back,
//! and the end of a call of a function or of such a long one. Between two of those, no instruction runs twice.
//!
//! ```text
//! loop: sub r1, 1         v1 = load [context+FUEL]
//!       jne r1, 0, loop   v2 = sub v1, 2
//!                         store [context+FUEL], v2
//!                         branch v2 < 0, b1, b2
//!                     b1 cold:  call @stillpoint_bridge(...)      ; Upcall::Refuel, which may end the run
//!                     b2:       ...
//! ```

use stillpoint_codegen::ir::BinaryOp::{Mul, Shr, Sub};
use stillpoint_codegen::ir::Condition::Lt;
use stillpoint_codegen::ir::Type::I64;
use stillpoint_codegen::ir::{Access, AliasClass, Value};
use stillpoint_mem::{Fallible, Id, Memory, Vec};

use super::call::upcall;
use super::emit::{IrEmitter, Val};
use super::value::NodeValues;
use crate::abi::state::{self, Upcall};
use crate::analysis::{NodeId, SsaBlockId, SsaEdge, SsaGraph};
use crate::model::{BYTES_PER_FUEL, Builtin, Callee};

/// No header is in this class, so spending fuel makes the opt tier forget nothing else.
const COUNTER: Access = Access::BITS_64.aligned().in_class(AliasClass::COLLECTOR);

/// What a path has run and not yet paid for, by the block that it has come to.
pub struct Debts<'l>(Vec<'l, Debt>);

#[derive(Clone, Copy, Default)]
struct Debt {
    fuel: u32,
    ways_in: u32,
}

impl<'l> Debts<'l> {
    /// Those of code that is not metered, which has none.
    pub fn none(memory: Memory<'l>) -> Self {
        Debts(Vec::new(memory))
    }

    /// Finds the joins, unless that has been done.
    pub fn prepare(&mut self, graph: &SsaGraph) -> Fallible {
        if self.0.is_empty() {
            self.0.resize(graph.blocks.len(), Debt::default())?;
            let edges = graph.blocks.values().iter().flat_map(|it| it.terminator.edges());
            edges.for_each(|edge| self.0[edge.target.index()].ways_in += 1);
        }
        Ok(())
    }

    /// What a block starts with, and once it has been lowered what it ends with.
    pub fn of(&mut self, block: SsaBlockId) -> &mut u32 {
        &mut self.0[block.index()].fuel
    }

    /// Hands the debt of `block` along `edge` if it can, and gives what has to be paid on that instead.
    pub fn carry(&mut self, block: SsaBlockId, edge: SsaEdge) -> u32 {
        let Some(&Debt { fuel, .. }) = self.0.get(block.index()) else { return 0 };
        let target = &mut self.0[edge.target.index()];
        if target.ways_in > 1 {
            return fuel;
        }
        target.fuel = fuel;
        0
    }
}

/// Spends `amount`, and gives what is left.
pub fn spend(e: &mut IrEmitter, amount: Value) -> Fallible<Value> {
    let before = e.b.load(I64, COUNTER, e.b.context(), state::FUEL)?;
    let left = e.b.binary(Sub, before, amount)?;
    e.b.store(COUNTER, e.b.context(), state::FUEL, left).map(|()| left)
}

/// The same, and asks for more if nothing is left. That is a safepoint.
pub fn spend_and_look(e: &mut IrEmitter, amount: Value) -> Fallible {
    let (left, empty, done) = (spend(e, amount)?, e.b.cold_block()?, e.b.block()?);
    let is_spent = e.b.compare_imm(Lt, left, 0)?;
    e.b.branch(is_spent, (empty, &[]), (done, &[]))?;
    e.b.switch_to(empty);
    upcall(e, Upcall::Refuel as usize, &[])?;
    e.b.jump(done, &[])?;
    e.b.switch_to(done);
    Ok(())
}

/// What the call at `node` costs for the bytes that it has worked on, if it is one after which to look.
/// It has succeeded with `result`, so they are at most as many as an object has.
pub fn of_call(
    e: &mut IrEmitter,
    values: &NodeValues,
    node: NodeId,
    callee: Callee,
    result: Val,
) -> Fallible<Option<Value>> {
    let mut bytes = e.b.i64(0)?;
    match callee {
        Callee::Builtin(Builtin::Allocate | Builtin::TryAllocate) => {
            let (size, count) = (e.bits(values.input(node, 0))?, e.bits(values.input(node, 1))?);
            let (product, object) = (e.b.binary(Mul, size, count)?, e.reference(result.owner)?);
            let exists = e.is_some(object)?;
            bytes = e.b.select(exists, product, bytes)?;
        }
        Callee::Builtin(Builtin::Copy | Builtin::Fill | Builtin::Compare) => {
            bytes = e.bits(values.input(node, 2))?
        }
        Callee::Helper(helper) if !e.analysis.code.helpers[helper].may_take_fuel() => {
            // A lookup costs about as much as a few instructions, unless its key is long or it walks a trie.
            const CHEAP: u64 = 16;
            let code = &e.analysis.code;
            let map = e.analysis.helper_call(node, &code.helpers[helper], |call| call.map());
            return Ok(map.filter(|&map| code.maps[map].1.lookup_fuel() > CHEAP).map(|_| bytes));
        }
        // These have paid as they went, but may have left nothing.
        Callee::Helper(_)
        | Callee::Function(_)
        | Callee::Register(_)
        | Callee::Builtin(Builtin::Room) => {
            return Ok(Some(bytes));
        }
        Callee::Builtin(_) => return Ok(None),
    }
    of_bytes(e, bytes).map(Some)
}

/// What the work on so many bytes costs.
pub fn of_bytes(e: &mut IrEmitter, bytes: Value) -> Fallible<Value> {
    e.b.binary_imm(Shr, bytes, BYTES_PER_FUEL.ilog2().into())
}
