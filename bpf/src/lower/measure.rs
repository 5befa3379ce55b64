//! `gc_len` and `gc_size`, which read an allocation's header.
//!
//! ```text
//! ; r1 is from `gc_calloc(8, n)`
//! call gc_len         v1 = load.32 [owner-8]
//!                     r0 = shr v1, 3
//! ```

use stillpoint_codegen::ir::BinaryOp::{Add, And, Shl, Shr, Sub, UDiv};
use stillpoint_codegen::ir::Condition::{Eq, Ult};
use stillpoint_codegen::ir::Type::{I32, I64};
use stillpoint_codegen::ir::{Access, UnaryOp, Value};
use stillpoint_mem::Fallible;
use stillpoint_runtime::heap::Header;

use super::call::call_bridge;
use super::check::AccessChecks;
use super::emit::{HEADERS, IrEmitter};
use super::value::NodeValues;
use crate::abi::state::{self, Upcall};
use crate::analysis::NodeId;
use crate::model::NULL_PAGE;
use crate::model::Parameter::Pointer;

/// `gc_len` or `gc_size`, as `request` says.
pub fn measure(
    e: &mut IrEmitter,
    values: &NodeValues,
    checks: &mut AccessChecks,
    (node, request): (NodeId, Upcall),
) -> Fallible<Value> {
    let pointer = e.analysis.graph.input(node, 0);
    let (val, facts) = (values[pointer], e.facts(pointer, values[pointer]));
    let is_known = request == Upcall::Length && facts.is_null_only_without_owner();
    if let Some(element) = facts.element.filter(|_| is_known) {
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
            return Ok(call_bridge(e, values, node, request as usize, &[Some(Pointer)])?.word);
        }
        let size = e.header(val.non_null(), I32, Header::SIZE_OFFSET)?;
        if request == Upcall::Length {
            let count = e.b.binary(UDiv, size, element)?;
            return e.b.unary(UnaryOp::Zext, count);
        }
        // A pointer before its object has a huge offset, and no bytes ahead of it either.
        let (size, offset) = (e.b.unary(UnaryOp::Zext, size)?, e.offset(val.non_null())?);
        let (is_inside, rest) = (e.b.compare(Ult, offset, size)?, e.b.binary(Sub, size, offset)?);
        let none = e.b.i64(0)?;
        e.b.select(is_inside, rest, none)
    })
}
