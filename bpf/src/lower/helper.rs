//! Calls of helpers that do not go over the bridge: direct helpers, and lookups in maps.
//!
//! The arguments are checked here, as any access is, and the helper gets real addresses:
//!
//! ```text
//! ; helper 0 reads 8 bytes
//! call 0              v1 = bounds r1, 8, size
//!                     v2 = add data, v1
//!                     store [context+DIRECT_HELPER], 0    ; if it has a closure
//!                     r0, v3 = call @stillpoint_helper_0(context+DIRECT_FRAME, v2)
//!                     guard v3 == 0                   ; Guard::Helper
//! ```
//!
//! A lookup in an array is inline. The slot of a map that the host has replaced has no bytes, so such a
//! map takes the cold path, as an index past the end does:
//!
//! ```text
//! call 1              v1 = mul key, stride
//!                     branch v1 < [slot+ARRAY_BYTES], b1, b2
//!                 b1:       jump b3(add [slot+ARRAY_VALUES], low half of mask v1)
//!                 b2 cold:  jump b3(call @stillpoint_element(slot, key))
//! ```

use stillpoint_codegen::ir::BinaryOp::{And, Mul, Sar, Xor};
use stillpoint_codegen::ir::Condition::{Eq, Ne, Uge};
use stillpoint_codegen::ir::Type::{I64, Ref};
use stillpoint_codegen::ir::{Access, UnaryOp, Value};
use stillpoint_mem::{Fallible, Id};

use super::call::{call_bridge, upcall};
use super::check::AccessChecks;
use super::emit::{HEADERS, INVARIANT, IrEmitter, IrOwner, STATE, Val};
use super::fuel;
use super::value::NodeValues;
use crate::abi::ObjectId;
use crate::abi::state::{self, Guard, GuardSite, HostFunction, Upcall};
use crate::analysis::NodeId;
use crate::model::{FIRST_MAP_NUMBER, HelperId, Length, Parameter, Reg, Route, Thunk};

/// A call of a helper that the instruction names.
pub struct HelperCall<'v> {
    pub values: &'v NodeValues<'v>,
    pub node: NodeId,
    pub helper: HelperId,
}

impl HelperCall<'_> {
    pub fn lower(&self, e: &mut IrEmitter, checks: &mut AccessChecks) -> Fallible<Val> {
        let (&HelperCall { values, node, helper }, analysis) = (self, e.analysis);
        let signature = &analysis.code.helpers[helper];
        match (signature.route, analysis.helper_call(node, signature, |call| call.map())) {
            #[cfg(feature = "linux")]
            (Route::Lookup, Some(map))
                if let Some(helper) = analysis.code.members.lookup_in(map) =>
            {
                HelperCall { helper, ..*self }.lower(e, checks)
            }
            (Route::Lookup, Some(map)) => self.lookup(e, checks, map),
            (Route::Direct(function), map) if analysis.can_call_directly(node, signature) => {
                self.direct(e, checks, function, map.unwrap_or(0))
            }
            _ => call_bridge(
                e,
                values,
                node,
                Upcall::Helper as usize + helper.index(),
                &signature.parameters,
            ),
        }
    }

    /// The slot of the call's map, which is `map` or has its shape.
    fn slot(&self, e: &mut IrEmitter, checks: &mut AccessChecks, map: usize) -> Fallible<Slot> {
        let (analysis, node) = (e.analysis, self.node);
        let signature = &analysis.code.helpers[self.helper];
        let constant = analysis.helper_call(node, signature, |call| call.constant_map());
        let Some(position) =
            signature.map_position().filter(|_| cfg!(feature = "linux") && constant.is_none())
        else {
            return Ok(Slot { map: constant.unwrap_or(map), further: None });
        };
        // It is 0, or else no less than the number of `map`, which is the first of its shape.
        let number = e.bits(self.values.input(node, position))?;
        let is_map = e.b.compare_imm(Ne, number, 0)?;
        checks.require(e, is_map, number, 0)?;
        // Behind a mispredicted check the distance is negative, and its own sign makes it 0.
        let distance = e.add_imm(number, -(FIRST_MAP_NUMBER as i64 + map as i64))?;
        let sign = e.b.binary_imm(Sar, distance, 63)?;
        let kept = e.b.binary_imm(Xor, sign, -1)?;
        let distance = e.b.binary(And, distance, kept)?;
        Ok(Slot { map, further: Some(e.b.binary_imm(Mul, distance, state::map_slot(1))?) })
    }

    fn direct(
        &self,
        e: &mut IrEmitter,
        checks: &mut AccessChecks,
        function: Thunk,
        map: usize,
    ) -> Fallible<Val> {
        let (&HelperCall { values, node, helper }, code) = (self, e.analysis.code);
        let mut arguments = [e.b.i64(0)?; 1 + Reg::ARGUMENTS.len()];
        for (position, parameter) in code.helpers[helper].parameters.into_iter().enumerate() {
            arguments[1 + position] = match parameter {
                Some(Parameter::Number) => e.bits(values.input(node, position))?,
                Some(Parameter::Map) => {
                    let slot = self.slot(e, checks, map)?;
                    slot_of(e, slot)?
                }
                Some(kind @ (Parameter::In(length) | Parameter::Out(length))) => {
                    let len = match length {
                        Length::Fixed(len) => e.b.i64(len.into()),
                        #[cfg(feature = "linux")]
                        Length::Lock => e.b.i64(4),
                        Length::InNext => e.bits(values.input(node, position + 1)),
                        Length::Key => e.b.i64(code.maps[map].1.key_size.into()),
                        Length::Value => e.b.i64(code.maps[map].1.value_size.into()),
                    }?;
                    let pointer = e.analysis.graph.input(node, position);
                    let start =
                        checks.range(e, values, pointer, len, kind == Parameter::Out(length))?;
                    if e.plan.is_metered {
                        let amount = fuel::of_bytes(e, len)?;
                        fuel::spend(e, amount)?;
                    }
                    start
                }
                _ => continue,
            };
        }
        arguments[0] = e.in_state(state::DIRECT_FRAME.into())?;
        let signature = &code.helpers[helper];
        if signature.has_closure {
            let id = e.b.i64(helper.index() as i64)?;
            e.b.store(STATE, e.b.context(), state::DIRECT_HELPER, id)?;
        }
        let taken =
            signature.parameters.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        let call = e.call_helper(helper, function, &arguments[..1 + taken])?;
        let has_succeeded = e.b.compare_imm(Eq, e.b.result(call, 1), 0)?;
        e.b.guard(has_succeeded, Guard::Helper as u16, GuardSite::at(0).encode(), &[])?;
        if cfg!(feature = "linux") && signature.takes(Parameter::Packet) {
            move_packet(e)?;
        }
        Ok(Val::number(e.b.result(call, 0)))
    }

    fn lookup(&self, e: &mut IrEmitter, checks: &mut AccessChecks, map: usize) -> Fallible<Val> {
        let (definition, key) = (e.analysis.code.maps[map].1, e.analysis.graph.input(self.node, 1));
        let slot = self.slot(e, checks, map)?;
        if cfg!(feature = "linux") && definition.kind.is_opaque() {
            let (slot, number) = (slot_of(e, slot)?, e.b.i64(FIRST_MAP_NUMBER as i64)?);
            let is_opaque =
                e.b.load(I64, Access::BITS_8.in_class(HEADERS), slot, state::IS_OPAQUE)?;
            let is_open = e.b.compare_imm(Eq, is_opaque, 0)?;
            checks.require(e, is_open, number, 0)?;
        }
        if e.plan.is_metered && definition.lookup_fuel() != 0 {
            let amount = e.b.i64(definition.lookup_fuel() as i64)?;
            fuel::spend(e, amount)?;
        }
        let address = if definition.kind.is_array() {
            let at = checks.access(e, self.values, (key, 0), definition.key_size, false)?;
            let (base, displacement) = e.address(&at)?;
            let index = e.b.load(I64, at.access(definition.key_size), base, displacement)?;
            in_array(e, slot, index)?
        } else {
            let len = e.b.i64(definition.key_size.into())?;
            let key = checks.range(e, self.values, key, len, false)?;
            ask_host(e, HostFunction::lookup(definition.key_size), slot, key)?
        };
        pointer_to(e, map, address, 0)
    }
}

/// Gives the packet's descriptor the bytes that a direct helper has just left for it, if it has.
fn move_packet(e: &mut IrEmitter) -> Fallible {
    let (context, loan) = (e.b.context(), e.plan.objects[ObjectId::PACKET].at as i32);
    let data = e.b.load(I64, STATE, context, state::MOVED_PACKET)?;
    let has_moved = e.b.compare_imm(Ne, data, 0)?;
    e.when(Some(has_moved), &mut |e| {
        let len = e.b.load(I64, STATE, context, state::MOVED_PACKET_LEN)?;
        e.b.store(STATE, context, loan + state::LOAN_DATA, data)?;
        e.b.store(STATE, context, loan + state::LOAN_LEN, len)?;
        for (index, width) in (0..).zip([2, 4, 8]).take(if e.plan.reads_limits { 3 } else { 0 }) {
            let width = e.b.i64(width)?;
            let limit = e.starts_for(len, width)?;
            e.b.store(STATE, context, loan + state::LOAN_LIMITS + 8 * index, limit)?;
        }
        Ok(())
    })
}

/// A pointer `offset` bytes into the first value of an array.
pub fn first_value(e: &mut IrEmitter, map: usize, offset: i32) -> Fallible<Val> {
    let index = e.b.i64(0)?;
    let address = in_array(e, Slot { map, further: None }, index)?;
    pointer_to(e, map, address, offset)
}

/// The slot of the map with this index, or of one like it whose slot is so many bytes further.
#[derive(Clone, Copy)]
struct Slot {
    map: usize,
    further: Option<Value>,
}

fn slot_of(e: &mut IrEmitter, Slot { map, further }: Slot) -> Fallible<Value> {
    let slots = e.b.load(I64, INVARIANT, e.b.context(), state::MAP_SLOTS)?;
    let slot = e.add_imm(slots, state::map_slot(map))?;
    further.map_or(Ok(slot), |bytes| e.add(slot, bytes))
}

fn ask_host(e: &mut IrEmitter, function: HostFunction, slot: Slot, key: Value) -> Fallible<Value> {
    let slot = slot_of(e, slot)?;
    e.call_host(function, &[slot, key]).map(|call| e.b.result(call, 0))
}

/// The address of the value at `index` of an array, or 0.
fn in_array(e: &mut IrEmitter, of: Slot, index: Value) -> Fallible<Value> {
    // `index * stride < bytes`. An index is below 2^32 and a stride at most 2^30, so nothing wraps.
    let (slot, stride) = (slot_of(e, of)?, e.analysis.code.maps[of.map].1.stride());
    let offset = e.b.binary_imm(Mul, index, stride as i64)?;
    let bytes = e.b.load(I64, INVARIANT, slot, state::ARRAY_BYTES)?;
    let is_outside = e.b.compare(Uge, offset, bytes)?;
    e.choose(is_outside, I64, &mut |e, is_outside| {
        if is_outside {
            return ask_host(e, HostFunction::Element, of, index);
        }
        let mut offset = offset;
        if e.analysis.settings.masked {
            // The poison of an access to the value could cancel one here. Its low half is 0, which is the first
            // value, and `bytes` is at most 2^32. No pass adds to this mask's poison, as it would to share it: the
            // mask is alone in its block, which the cold path goes round.
            offset = e.b.mask((offset, 1, bytes))?;
            offset = e.b.unary(UnaryOp::Trunc, offset)?;
            offset = e.b.unary(UnaryOp::Zext, offset)?;
        }
        let values = e.b.load(I64, INVARIANT, slot, state::ARRAY_VALUES)?;
        e.add(values, offset)
    })
}

/// The program's pointer to `offset` bytes into the value at `address`, which may be 0.
fn pointer_to(e: &mut IrEmitter, map: usize, address: Value, offset: i32) -> Fallible<Val> {
    if e.plan.raw_loans {
        return e.add_imm(address, offset.into()).map(Val::number);
    }
    let owner = if e.analysis.is_bare(map) {
        e.b.unary(UnaryOp::IntToRef, address)?
    } else {
        let is_missing = e.b.compare_imm(Eq, address, 0)?;
        e.choose(is_missing, Ref, &mut |e, is_missing| {
            if is_missing {
                return e.b.null();
            }
            let map = e.b.i64(map as i64)?;
            upcall(e, Upcall::Describe as usize, &[map, address]).map(|call| e.b.result(call, 1))
        })?
    };
    Ok(Val::relative(IrOwner::Dynamic(owner), e.b.i64(offset.into())?))
}
