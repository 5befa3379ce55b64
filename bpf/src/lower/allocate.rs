//! Allocation and `gc_len`.

use stillpoint_codegen::ir::BinaryOp::{Add, And, Mul, Shl, Shr, UDiv, UMulHi};
use stillpoint_codegen::ir::Condition::{Eq, Ult};
use stillpoint_codegen::ir::Type::{I32, I64, Ref};
use stillpoint_codegen::ir::{Access, UnaryOp, Value};
use stillpoint_mem::{Fallible, Id};
use stillpoint_runtime::heap::Header;

use super::Lowerer;
use super::locate::{Address, Spot};
use super::value::{HEADERS, Owner, STATE, Val};
use crate::abi::state::{Guard, GuardSite, Upcall};
use crate::abi::{ObjectId, state};
use crate::analysis::NodeId;
use crate::model::NULL_PAGE;
use crate::model::Parameter::Pointer;

/// An object up to this size starts in the nursery, whatever its layout.
const BORN_YOUNG: i64 = 2048;

impl Lowerer<'_, '_> {
    pub fn allocate(&mut self, object: ObjectId, size: Value) -> Fallible<Value> {
        let heap = self.imports.heap(self.b.module())?;
        heap.allocate(&mut self.b, size, object.index() as u32, &self.plan.objects[object].layout)
    }

    fn try_allocate(&mut self, object: ObjectId, size: Value) -> Fallible<Value> {
        let (heap, layout) =
            (self.imports.heap(self.b.module())?, &self.plan.objects[object].layout);
        heap.try_allocate(&mut self.b, size, object.index() as u32, layout)
    }

    /// `gc_calloc`, or `gc_try_calloc` if it `may_fail`.
    pub fn allocate_site(&mut self, node: NodeId, may_fail: bool) -> Fallible<Val> {
        let (element, count) = (self.input_bits(node, 0)?, self.input_bits(node, 1)?);
        let is_small = |position| {
            self.analysis.bits(self.analysis.graph.input(node, position)).within(0, u32::MAX.into())
        };
        let fits = is_small(0) && is_small(1);
        let size = match (self.b.constant_of(element), self.b.constant_of(count)) {
            (Some(element), Some(count)) if fits => self.b.constant(I64, element * count)?,
            (Some(1), _) => count,
            (_, Some(1)) => element,
            _ if fits => self.b.binary(Mul, count, element)?,
            _ => self.checked_product(count, element, may_fail)?,
        };
        let site = self.analysis.objects().site(node);
        let object =
            if may_fail { self.try_allocate(site, size) } else { self.allocate(site, size) }?;
        let layout = self.plan.objects[site].layout;
        let is_small = self.analysis.objects().all[site].size.within(0, BORN_YOUNG);
        self.fresh = is_small.then_some(object);
        if layout.extra {
            let exists = may_fail.then(|| self.is_some(object)).transpose()?;
            self.when(exists, &mut |this| {
                let padded = this.add_imm(size, 7)?;
                let data = this.b.binary_imm(And, padded, -8)?;
                let both = this.b.binary_imm(Shl, data, layout.pairs.into())?;
                let end = this.add(object, both)?;
                this.b.store(STATE, end, 0, count)
            })?;
        }
        Ok(Val { nullable: may_fail, ..Val::relative(Owner::Dynamic(object), self.b.i64(0)?) })
    }

    /// A product that overflows faults, or if it `saturates` is a size that no heap has room for.
    fn checked_product(
        &mut self,
        count: Value,
        element: Value,
        saturates: bool,
    ) -> Fallible<Value> {
        let high = self.b.binary(UMulHi, count, element)?;
        let holds = self.b.compare_imm(Eq, high, 0)?;
        if !saturates {
            self.b.guard(holds, Guard::Size as u16, GuardSite::at(0).encode(), &[])?;
            return self.b.binary(Mul, count, element);
        }
        let (product, too_large) = (self.b.binary(Mul, count, element)?, self.b.i64(-1)?);
        self.b.select(holds, product, too_large)
    }

    /// Tells the heap that a store to the reference at `slot` may let an object die, so that a full
    /// heap knows when to collect again. The owner of a pair is mostly null, so that is looked at.
    pub fn report_overwrite(&mut self, spot: &Spot, slot: Address, is_pair: bool) -> Fallible {
        let owner = spot.pointer.owner;
        let is_transient =
            matches!(owner, Owner::Stack(_)) || self.fresh.map(Owner::Dynamic) == Some(owner);
        if is_transient || !self.plan.uses_heap {
            return Ok(());
        }
        let old = is_pair.then(|| self.b.load(Ref, spot.access(8).aligned(), slot.0, slot.1));
        self.imports.heap(self.b.module())?.overwrite(&mut self.b, old.transpose()?)
    }

    pub fn length(&mut self, node: NodeId) -> Fallible<Value> {
        let pointer = self.analysis.graph.input(node, 0);
        let (val, shape) = (self.val(pointer), self.shape(pointer));
        if let Some(element) = shape.element.filter(|_| shape.is_null_only_without_owner()) {
            let val = self.require_owner(val, 0)?;
            let size = self.own_size(val)?;
            return match element.is_power_of_two() {
                true => self.b.binary_imm(Shr, size, element.ilog2().into()),
                false => self.b.binary_imm(UDiv, size, element.into()),
            };
        }

        // The table has 0 for all that the bridge must count or refuse.
        let info = self.header(val, I32, Header::INFO_OFFSET)?;
        let object = self.b.binary_imm(And, info, Header::MAX_LAYOUTS as i64 - 1)?;
        let object = self.b.unary(UnaryOp::Zext, object)?;
        let position = self.b.binary_imm(Shl, object, 2)?;
        let row = self.b.binary(Add, self.b.context(), position)?;
        let access = Access::BITS_32.aligned().in_class(HEADERS).immutable();
        let mut element = self.b.load(I32, access, row, state::ELEMENT_SIZES)?;
        if !shape.is_null_only_without_owner() {
            let (bits, zero) = (self.bits(val)?, self.b.i32(0)?);
            let is_null = self.b.compare_imm(Ult, bits, NULL_PAGE as i64)?;
            element = self.b.select(is_null, zero, element)?;
        }
        let is_unlisted = self.b.compare_imm(Eq, element, 0)?;
        self.choose(is_unlisted, I64, &mut |this, unlisted| {
            if unlisted {
                return Ok(this.request(node, Upcall::Length as usize, &[Some(Pointer)])?.word);
            }
            let size = this.header(Val { nullable: false, ..val }, I32, Header::SIZE_OFFSET)?;
            let count = this.b.binary(UDiv, size, element)?;
            this.b.unary(UnaryOp::Zext, count)
        })
    }
}
