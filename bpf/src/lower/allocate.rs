//! Allocation and `gc_len`.

use stillpoint_codegen::ir::BinaryOp::{Add, And, Mul, Shl, Shr, UDiv, UMulHi};
use stillpoint_codegen::ir::Condition::{Eq, Ult};
use stillpoint_codegen::ir::Type::{I32, I64};
use stillpoint_codegen::ir::{Access, UnaryOp, Value};
use stillpoint_codegen::mem::{Fallible, Id};
use stillpoint_runtime::heap::Header;

use super::Lowerer;
use super::state::{self, Guard, Request, Site};
use super::value::{HEADERS, Owner, STATE, Val};
use crate::analysis::{NodeId, ObjectId};
use crate::code::NULL_PAGE;
use crate::code::Parameter::Pointer;

/// An object up to this size starts in the nursery, whatever its layout.
const BORN_YOUNG: i64 = 2048;

impl Lowerer<'_, '_> {
    pub fn allocate(&mut self, object: ObjectId, size: Value) -> Fallible<Value> {
        let heap = self.imports.heap(self.b.module())?;
        heap.allocate(&mut self.b, size, object.index() as u32, &self.plan.objects[object].layout)
    }

    pub fn allocate_site(&mut self, node: NodeId) -> Fallible<Val> {
        let (element, count) = (self.input_bits(node, 0)?, self.input_bits(node, 1)?);
        let is_small = |position| {
            self.analysis.bits(self.analysis.graph.input(node, position)).within(0, u32::MAX.into())
        };
        let fits = is_small(0) && is_small(1);
        let size = match (self.b.constant_of(element), self.b.constant_of(count)) {
            (Some(element), Some(count)) if fits => self.b.constant(I64, element * count)?,
            (Some(1), _) => count,
            (_, Some(1)) => element,
            _ => {
                if !fits {
                    let high = self.b.binary(UMulHi, count, element)?;
                    let holds = self.b.compare_imm(Eq, high, 0)?;
                    let site = Site::at(0);
                    self.b.guard(holds, Guard::Size as u16, site.encode(), &[])?;
                }
                self.b.binary(Mul, count, element)?
            }
        };
        let site = self.analysis.objects().site(node);
        let (object, layout) = (self.allocate(site, size)?, self.plan.objects[site].layout);
        let is_small = self.analysis.objects().all[site].size.within(0, BORN_YOUNG);
        self.fresh = is_small.then_some(object);
        if layout.extra {
            let padded = self.add_imm(size, 7)?;
            let data = self.b.binary_imm(And, padded, -8)?;
            let both = self.b.binary_imm(Shl, data, layout.pairs.into())?;
            let end = self.add(object, both)?;
            self.b.store(STATE, end, 0, count)?;
        }
        Ok(Val { nullable: false, ..Val::relative(Owner::Dynamic(object), self.b.i64(0)?) })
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
                return Ok(this.request(node, Request::Length as usize, &[Some(Pointer)])?.word);
            }
            let size = this.header(Val { nullable: false, ..val }, I32, Header::SIZE_OFFSET)?;
            let count = this.b.binary(UDiv, size, element)?;
            this.b.unary(UnaryOp::Zext, count)
        })
    }
}
