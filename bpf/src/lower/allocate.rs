//! The mutator's side of the collector: allocation, write barriers and `gc_len`.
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
//! mov r1, r0          v5 = load.32 [v4-8]
//! call gc_len         r0 = shr v5, 3
//! ```

use stillpoint_codegen::ir::BinaryOp::{Add, And, Mul, Shl, Shr, UDiv, UMulHi};
use stillpoint_codegen::ir::Condition::{Eq, Ult};
use stillpoint_codegen::ir::Type::{I32, I64};
use stillpoint_codegen::ir::{Access, UnaryOp, Value};
use stillpoint_mem::{Fallible, Id};
use stillpoint_runtime::heap::Header;

use super::call::call_bridge;
use super::check::AccessChecks;
use super::emit::{AddressMode, HEADERS, IrEmitter, IrOwner, Lvalue, STATE, Val};
use super::value::NodeValues;
use crate::abi::ObjectId;
use crate::abi::state::{self, Guard, GuardSite, Upcall};
use crate::analysis::NodeId;
use crate::model::NULL_PAGE;
use crate::model::Parameter::Pointer;

/// An object up to this size starts in the nursery, whatever its layout.
const BORN_YOUNG: i64 = 2048;

/// Allocates, and stores references with the barriers that they need.
pub struct Mutator {
    /// A small object that was allocated since the last safepoint, and so is still young.
    fresh: Option<IrOwner>,
    has_barriers: bool,
}

impl Mutator {
    pub fn new(has_barriers: bool) -> Self {
        Mutator { fresh: None, has_barriers }
    }

    /// For a safepoint, or a block that another path may have reached through one.
    pub fn forget_fresh(&mut self) {
        self.fresh = None;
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

    /// Stores `value` in `slot`, which belongs to the word at `to`, over the `old` one if that is known.
    pub fn store_reference(
        &self,
        e: &mut IrEmitter,
        (to, slot): (&Lvalue, AddressMode),
        old: Option<Value>,
        (value, may_be_young): (Value, bool),
    ) -> Fallible {
        // A full heap collects again only if a store may have let an object die.
        if self.has_work_for(e, to) {
            e.heap()?.overwrite(&mut e.b, old)?;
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

/// `gc_len`.
pub fn length(
    e: &mut IrEmitter,
    values: &NodeValues,
    checks: &mut AccessChecks,
    node: NodeId,
) -> Fallible<Value> {
    let pointer = e.analysis.graph.input(node, 0);
    let (val, facts) = (values[pointer], e.facts(pointer, values[pointer]));
    if let Some(element) = facts.element.filter(|_| facts.is_null_only_without_owner()) {
        let val = checks.require_owner(e, val, 0)?;
        let size = e.direct_size(val)?;
        return match element.is_power_of_two() {
            true => e.b.binary_imm(Shr, size, element.ilog2().into()),
            false => e.b.binary_imm(UDiv, size, element.into()),
        };
    }

    // The header's layout index is an `ObjectId`, and the table has a row for each. That is 0 for all
    // that the bridge must count or refuse, and so is never divided by.
    let info = e.header(val, I32, Header::INFO_OFFSET)?;
    let object = e.b.binary_imm(And, info, Header::MAX_LAYOUTS as i64 - 1)?;
    let object = e.b.unary(UnaryOp::Zext, object)?;
    let position = e.b.binary_imm(Shl, object, 2)?;
    let row = e.b.binary(Add, e.b.context(), position)?;
    let access = Access::BITS_32.aligned().in_class(HEADERS).immutable();
    let mut element = e.b.load(I32, access, row, state::ELEMENT_SIZES)?;
    if !facts.is_null_only_without_owner() {
        // `bits < NULL_PAGE` is a null pointer, whatever its owner.
        let (bits, zero) = (e.bits(val)?, e.b.i32(0)?);
        let is_null = e.b.compare_imm(Ult, bits, NULL_PAGE as i64)?;
        element = e.b.select(is_null, zero, element)?;
    }
    let is_unlisted = e.b.compare_imm(Eq, element, 0)?;
    e.choose(is_unlisted, I64, &mut |e, unlisted| {
        if unlisted {
            return Ok(
                call_bridge(e, values, node, Upcall::Length as usize, &[Some(Pointer)])?.word
            );
        }
        let size = e.header(val.non_null(), I32, Header::SIZE_OFFSET)?;
        let count = e.b.binary(UDiv, size, element)?;
        e.b.unary(UnaryOp::Zext, count)
    })
}
