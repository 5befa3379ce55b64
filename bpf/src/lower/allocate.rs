//! The mutator's side of the collector: allocation and write barriers.
//!
//! The runtime's emitter gives the bump of the nursery and the barrier. This decides their operands, and
//! where a barrier is needless.
//!
//! ```text
//! mov r1, 8           v1 = umulhi r2, 8
//! call gc_calloc      v2 = eq v1, 0
//!                     guard v2                        ; Guard::Size
//!                     v3 = mul r2, 8
//!                     v4: ref = ...                   ; bumps the nursery, or calls the heap
//! ```

use core::cell::Cell;

use stillpoint_codegen::ir::BinaryOp::{Mul, Shl, UMulHi};
use stillpoint_codegen::ir::Condition::Eq;
use stillpoint_codegen::ir::Type::I64;
use stillpoint_codegen::ir::Value;
use stillpoint_mem::{Fallible, Id};

use super::emit::{AddressMode, IrEmitter, IrOwner, Lvalue, STATE, Val};
use super::value::NodeValues;
use crate::abi::ObjectId;
use crate::abi::state::{Guard, GuardSite};
use crate::analysis::NodeId;

/// An object up to this size starts in the nursery, whatever its layout.
const BORN_YOUNG: i64 = 2048;

/// Allocates, and stores references with the barriers that they need.
pub struct Mutator {
    /// A small object that was allocated since the last safepoint, and so is still young.
    fresh: Option<IrOwner>,
    /// Whether an overwrite has been reported since then. Only a collection forgets the report.
    has_reported: Cell<bool>,
    has_barriers: bool,
}

impl Mutator {
    pub fn new(has_barriers: bool) -> Self {
        Mutator { fresh: None, has_reported: Cell::new(false), has_barriers }
    }

    /// For a safepoint, or a block that another path may have reached through one.
    pub fn forget_fresh(&mut self) {
        self.fresh = None;
        self.has_reported.set(false);
    }

    /// `gc_calloc`, or `gc_try_calloc` if it `may_fail`.
    pub fn allocate(
        &mut self,
        e: &mut IrEmitter,
        values: &NodeValues,
        node: NodeId,
        may_fail: bool,
    ) -> Fallible<Val> {
        let (analysis, factors) = (e.analysis, e.analysis.graph.nodes[node].inputs);
        let (element, count) = (e.bits(values[factors[0]])?, e.bits(values[factors[1]])?);
        // Two factors below 2^32 have a product below 2^64.
        let fits = factors.iter().all(|&it| analysis.bits(it).within(0, u32::MAX.into()));
        let size = match (e.b.constant_of(element), e.b.constant_of(count)) {
            (Some(element), Some(count)) if fits => e.b.constant(I64, element * count)?,
            (Some(1), _) => count,
            (_, Some(1)) => element,
            _ if fits => e.b.binary(Mul, count, element)?,
            _ => checked_product(e, count, element, may_fail)?,
        };
        let site = analysis.objects().site(node);
        let object = new_object(e, site, size, may_fail)?;
        let (owner, layout) = (IrOwner::Dynamic(object), e.plan.objects[site].layout);
        self.fresh = analysis.objects().all[site].size.within(0, BORN_YOUNG).then_some(owner);
        if layout.extra {
            // The count goes after the data and the owners. The heap took the size, so that is below
            // 2^32 and these sums cannot wrap.
            let exists = may_fail.then(|| e.is_some(object)).transpose()?;
            e.when(exists, &mut |e| {
                let data = e.pad(size)?;
                let both = e.b.binary_imm(Shl, data, layout.pairs.into())?;
                let end = e.add(object, both)?;
                e.b.store(STATE, end, 0, count)
            })?;
        }
        Ok(Val { nullable: may_fail, ..Val::relative(owner, e.b.i64(0)?) })
    }

    /// Whether the collector may have to hear of a reference that is stored at `to`.
    pub fn has_work_for(&self, e: &IrEmitter, to: &Lvalue) -> bool {
        let owner = to.pointer.owner;
        e.plan.uses_heap && self.fresh != Some(owner) && !matches!(owner, IrOwner::Stack(_))
    }

    /// Stores `value` in `slot`, which belongs to the word at `to`, over the `old` one if that is known. A store
    /// that does not give it must be on every path through its instruction, as its report serves later ones too.
    pub fn store_reference(
        &self,
        e: &mut IrEmitter,
        (to, slot): (&Lvalue, AddressMode),
        old: Option<Value>,
        (value, may_be_young): (Value, bool),
    ) -> Fallible {
        // A full heap collects again only if a store may have let an object die.
        if self.has_work_for(e, to) && !self.has_reported.get() {
            e.heap()?.overwrite(&mut e.b, old)?;
            self.has_reported.set(old.is_none());
        }
        e.b.store(to.owner_access(), slot.0, slot.1, value)?;
        let is_fresh = self.fresh == Some(to.pointer.owner);
        if may_be_young && !is_fresh && to.facts.may_be_remembered && self.has_barriers {
            let object = e.reference(to.pointer.owner)?;
            e.heap()?.barrier(&mut e.b, object, slot.0, slot.1, value)?;
        }
        Ok(())
    }
}

/// A new zeroed `object`. If there is no room it faults, or gives null if it `may_fail`.
pub fn new_object(e: &mut IrEmitter, id: ObjectId, size: Value, may_fail: bool) -> Fallible<Value> {
    e.heap()?.fallible(may_fail).allocate(
        &mut e.b,
        size,
        id.index() as u32,
        &e.plan.objects[id].layout,
    )
}

/// Checks `a * b < 2^64`, by the high word of the product, which is exact. If that fails it faults, or
/// if it `saturates` gives a size that no heap has room for.
fn checked_product(e: &mut IrEmitter, a: Value, b: Value, saturates: bool) -> Fallible<Value> {
    let high = e.b.binary(UMulHi, a, b)?;
    let holds = e.b.compare_imm(Eq, high, 0)?;
    if !saturates {
        e.b.guard(holds, Guard::Size as u16, GuardSite::at(0).encode(), &[])?;
        return e.b.binary(Mul, a, b);
    }
    let (product, too_large) = (e.b.binary(Mul, a, b)?, e.b.i64(-1)?);
    e.b.select(holds, product, too_large)
}
