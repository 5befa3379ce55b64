//! The checks before an access: that the pointer has an owner, that the bytes are inside it, and that
//! it may be written. Each is left out where the facts or an earlier check decide it.
//!
//! ```text
//! stb [r1+8], 0       v1 = ne owner, null
//!                     guard v1                        ; Guard::Owner
//!                     v2 = add r1, 8
//!                     v3 = bounds v2, 1, size         ; Guard::Bounds
//!                     v4 = eq read_only, 0
//!                     guard v4                        ; Guard::Writable
//! ```
//!
//! A guard carries the offset and the owner as its details, so a fault is explained at no cost to the
//! code that does not fault.

use core::ops;

use stillpoint_codegen::context::Poison;
use stillpoint_codegen::ir::Condition::{Eq, Ne, Uge};
use stillpoint_codegen::ir::Type::{I32, I64};
use stillpoint_codegen::ir::Value;
use stillpoint_mem::{Fallible, Id};

use super::bounds::{self, BoundsTest, ScaledIndex};
use super::emit::{IrEmitter, IrOwner, Lvalue, STATE, Val};
use super::value::NodeValues;
use crate::abi::ObjectId;
use crate::abi::state::{self, Guard, GuardSite, HostFunction, Naming};
use crate::analysis::{IS_THOROUGH, NodeId};

/// How many pointers are remembered. Each has one row that it can take.
const POINTERS: usize = 8;

/// Emits the checks, and remembers those that have passed.
#[derive(Default)]
pub struct AccessChecks {
    /// How many it has emitted.
    pub count: usize,
    /// Pointers, and the offsets from each that are inside its owner. They last for an extended basic
    /// block, so those checks dominate the code that is being built.
    passed: [Option<(NodeId, ops::Range<i32>)>; POINTERS],
}

impl AccessChecks {
    /// For a join, and for a call that may shrink a loan.
    pub fn forget(&mut self) {
        self.passed.fill(None);
    }

    /// Faults as a pointer with no owner does, unless `holds`. The access is at `bits + offset`.
    pub fn require(
        &mut self,
        e: &mut IrEmitter,
        holds: Value,
        bits: Value,
        offset: i16,
    ) -> Fallible {
        self.count += 1;
        e.b.guard(holds, Guard::Owner as u16, GuardSite::at(offset).encode(), &[bits])
    }

    /// Faults unless `owner != null`.
    pub fn require_owner(&mut self, e: &mut IrEmitter, val: Val, offset: i16) -> Fallible<Val> {
        if e.plan.checked && val.may_be_null() {
            let owner = e.reference(val.owner)?;
            let holds = e.is_some(owner)?;
            // Without an owner, the word is the bits.
            self.require(e, holds, val.word, offset)?;
        }
        Ok(val.non_null())
    }

    /// Checks an access of `width` bytes at `offset` from the value of `node`.
    pub fn access(
        &mut self,
        e: &mut IrEmitter,
        values: &NodeValues,
        (node, offset): (NodeId, i16),
        width: u32,
        writes: bool,
    ) -> Fallible<Lvalue> {
        let (analysis, mut val) = (e.analysis, values[node]);
        if !e.plan.checked {
            return e.lvalue(node, val, offset);
        }
        // An `i16` and a width fit an `i32`.
        let bytes = i32::from(offset)..i32::from(offset) + width as i32;
        let passed = self.remember(analysis.graph.root(node), bytes.clone());
        let is_always_inside = analysis.is_inside(node, offset.into(), width, e.block.length);
        let is_inside = is_always_inside
            || passed.as_ref().is_some_and(|it| it.start <= bytes.start && bytes.end <= it.end);
        // Past the check of the owner, it is the only one that there can be. After a misprediction, the
        // mask keeps the access inside that one.
        let is_dynamic = IS_THOROUGH && matches!(val.owner, IrOwner::Dynamic(_));
        if let Some(object) = is_dynamic.then(|| analysis.sole_owner(node)).flatten() {
            if passed.is_none() {
                self.require_owner(e, val, offset)?;
            }
            val = Val { owner: IrOwner::Fixed(object), ..val.non_null() };
        }
        let is_steady = IS_THOROUGH && !is_always_inside && e.is_steady(node, val);
        // In a view null has the size 0 already, and such a load needs nothing else of the owner.
        let has_view = e.has_views() && e.known_view(val.owner).is_some();
        let is_viewed = has_view && val.relative && !writes && !is_always_inside;
        let null_is_empty = (is_viewed && passed.is_none() && val.may_be_null())
            || (is_steady && Self::treats_null_as_empty(e, node, val));
        if passed.is_none() && !null_is_empty {
            self.require_owner(e, val, offset)?;
        }
        let mut at = e.lvalue(node, Val { nullable: null_is_empty, is_steady, ..val }, offset)?;
        if val.owner == IrOwner::None {
            // Only a misprediction gets here, and it must not use the number as an address.
            if analysis.settings.masked {
                (at.pointer.word, at.offset) = (e.b.i64(0)?, 0);
            }
            return Ok(at);
        }
        if null_is_empty {
            at.allow_for_null();
        }
        if e.has_views() && at.facts.may_be_lent && at.facts.may_be_direct {
            at.view = Some(e.view(&at)?);
        }
        let needs_writable = writes && at.facts.may_be_read_only;
        if !is_inside || needs_writable || analysis.settings.masked {
            let index = ScaledIndex::of(e, values, node, &at);
            self.check_in_owner(e, &mut at, index, width as u8, [!is_inside, needs_writable])?;
        }
        Ok(at)
    }

    /// Emits the guards that are needed for the bounds and for writing, and the mask.
    fn check_in_owner(
        &mut self,
        e: &mut IrEmitter,
        at: &mut Lvalue,
        index: ScaledIndex,
        width: u8,
        [needs_bounds, needs_writable]: [bool; 2],
    ) -> Fallible {
        if !needs_bounds && !needs_writable {
            return bounds::mask(e, at, index, width);
        }
        let (naming, name) = name_of(e, at)?;
        let site =
            GuardSite { offset: index.bias as i32, shift: index.shift, width, naming }.encode();
        let (details, masked) = ([index.value, name], e.analysis.settings.masked);
        if needs_bounds {
            let test = BoundsTest::new(e, at, index, width)?;
            if !test.always_holds(e) {
                self.count += 1;
                let position = e.b.bounds(test.operands, Guard::Bounds as u16, site, &details)?;
                if test.least != 0 {
                    let holds = e.b.compare_imm(Uge, test.operands.0, test.least.into())?;
                    e.b.guard(holds, Guard::Bounds as u16, site, &details)?;
                }
                if masked {
                    test.redirect(e, at, position)?;
                }
            }
        } else if masked {
            bounds::mask(e, at, index, width)?;
        }
        if needs_writable {
            self.count += 1;
            let holds = may_write(e, at, width)?;
            e.b.guard(holds, Guard::Writable as u16, site, &details)?;
        }
        Ok(())
    }

    /// Checks an access of `len` bytes at the value of `node`, which is no context if it `writes`, and gives
    /// their real address. No bytes need no check, and their address is not null.
    pub fn range(
        &mut self,
        e: &mut IrEmitter,
        values: &NodeValues,
        node: NodeId,
        len: Value,
        writes: bool,
    ) -> Fallible<Value> {
        if let Some(width @ 1..) =
            e.b.constant_of(len).filter(|&it| it <= GuardSite::MAX_WIDTH.into())
        {
            let at = self.access(e, values, (node, 0), width as u32, writes)?;
            return e.real_address(&at);
        }
        let is_empty = e.b.compare_imm(Eq, len, 0)?;
        e.choose(is_empty, I64, &mut |e, is_empty| {
            if is_empty {
                return e.b.i64(1);
            }
            let val = self.require_owner(e, values[node], 0)?;
            let at = &mut e.lvalue(node, val, 0)?;
            if e.plan.checked && val.owner == IrOwner::None {
                // Only a misprediction gets here.
                return e.b.constant(I64, Poison::BITS);
            } else if e.plan.checked {
                self.check_length(e, at, len, writes)?;
            }
            e.real_address(at)
        })
    }

    /// Checks `start + len <= size` as `start < size - len + 1`, where that limit stops at 0.
    fn check_length(
        &mut self,
        e: &mut IrEmitter,
        at: &mut Lvalue,
        len: Value,
        writes: bool,
    ) -> Fallible {
        let ((naming, name), start, size) = (name_of(e, at)?, at.pointer.word, e.size(at)?);
        let (site, starts) =
            (GuardSite { naming, ..GuardSite::at(0) }.encode(), e.starts_for(size, len)?);
        e.b.store(STATE, e.b.context(), state::TARGET, len)?;
        self.count += 1;
        let masked = e.b.bounds((start, 1, starts), Guard::Bounds as u16, site, &[start, name])?;
        if e.analysis.settings.masked {
            at.pointer.word = masked;
        }
        if writes && at.facts.may_be_read_only {
            self.count += 1;
            let holds = e.is_writable(at.pointer)?;
            e.b.guard(holds, Guard::Writable as u16, site, &[start, name])?;
        }
        Ok(())
    }

    /// Whether a steady owner that is null is left to fail the bounds check, as an object of size 0.
    /// Nothing then guards the loads from its header, which can be hoisted out of the loop.
    fn treats_null_as_empty(e: &IrEmitter, node: NodeId, val: Val) -> bool {
        let facts = e.facts(node, val);
        let is_array = facts.size.stride != 0 && facts.offset.stride != 0;
        // One that cannot be null is treated so too, if there is more to hoist than a size.
        !facts.is_bare && (facts.may_be_lent || !val.relative || (val.nullable && is_array))
    }

    /// Notes that `bytes` from `pointer` are about to be checked, and gives those that were before.
    /// All that lies between two bytes of an object is inside it too, so one range holds them.
    fn remember(&mut self, pointer: NodeId, bytes: ops::Range<i32>) -> Option<ops::Range<i32>> {
        let row = &mut self.passed[pointer.index() % POINTERS];
        let before = row.take().filter(|it| it.0 == pointer).map(|it| it.1);
        let ops::Range { start, end } = before.clone().unwrap_or(bytes.clone());
        *row = Some((pointer, start.min(bytes.start)..end.max(bytes.end)));
        before
    }
}

/// How a guard's details name the owner of `at`.
fn name_of(e: &mut IrEmitter, at: &Lvalue) -> Fallible<(Naming, Value)> {
    Ok(match at.pointer.owner {
        IrOwner::Fixed(object) => (Naming::Id, e.b.i64(object.index() as i64)?),
        IrOwner::Stack(slot) => (Naming::Prefix, e.b.slot_address(slot)?),
        _ if at.facts.is_bare => (Naming::Size, e.size(at)?),
        owner => (Naming::Reference, e.reference(owner)?),
    })
}

/// Whether `width` bytes at `at`, which are inside their owner, may be written. A context counts as
/// read-only, and its writable fields are the exception.
fn may_write(e: &mut IrEmitter, at: &Lvalue, width: u8) -> Fallible<Value> {
    let contexts = e.analysis.code.contexts.iter();
    let mut units =
        contexts.filter(|it| ObjectId::of_context(it) == ObjectId::CONTEXT).map(|it| it.units);
    if !at.facts.may_be_context || units.clone().all(|it| it.writable == 0) {
        return e.is_writable(at.pointer);
    }
    let start = e.add_imm(at.pointer.word, at.offset)?;
    let known =
        e.b.constant_of(start).filter(|_| at.pointer.owner == IrOwner::Fixed(ObjectId::CONTEXT));
    if known.is_some_and(|start| units.all(|it| it.is_writable(start, width.into()))) {
        return e.b.i32(1);
    }
    let is_writable = e.is_writable(at.pointer)?;
    let is_read_only = e.b.compare_imm(Eq, is_writable, 0)?;
    e.choose(is_read_only, I32, &mut |e, is_read_only| {
        if !is_read_only {
            return Ok(is_writable);
        }
        let arguments =
            [e.b.context(), e.reference(at.pointer.owner)?, start, e.b.i64(width.into())?];
        let call = e.call_host(HostFunction::IsField, &arguments)?;
        e.b.compare_imm(Ne, e.b.result(call, 0), 0)
    })
}
