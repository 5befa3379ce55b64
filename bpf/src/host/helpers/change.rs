//! The built-in helpers that change a map. The `unsafe` relies on the invariant Signature of
//! [`direct`](super::direct).

#![allow(unsafe_code)]

use super::direct::sealed::Argument;
use super::direct::{DirectCall, Registers};
use super::{Bytes, MapKey, MapValue};
use crate::maps::{MapSlot, ValueRef};
use crate::model::{FaultKind, Parameter, Trap};

/// A map, for the helpers that change one. They use it before they return.
pub(super) struct SlotRef(*mut MapSlot<'static>);

impl Argument for SlotRef {
    type For<'c> = SlotRef;
    const KIND: Parameter = Parameter::Map;

    #[inline(always)]
    unsafe fn get<'c>(registers: &Registers<'c>, _: usize) -> Self::For<'c> {
        SlotRef(registers.slot())
    }
}

#[inline]
fn change<C>(
    call: &mut DirectCall<C>,
    map: SlotRef,
    key: Bytes<MapKey>,
    value: Option<Bytes<MapValue>>,
    flags: u64,
) -> Result<u64, Trap> {
    // SAFETY: Signature. Nothing else has the slot borrowed during a call.
    let (slot, key, value) = unsafe {
        (&mut *map.0, ValueRef::new(key.as_ptr()), value.map(|value| ValueRef::new(value.as_ptr())))
    };
    if slot.is_opaque {
        return Err(FaultKind::BadPointer.into());
    }
    let result = call.paying(|spend| slot.change(key, value, flags, spend))?;
    call.poll().map(|()| result)
}

/// `bpf_map_update_elem`.
#[inline]
pub(super) fn update<C>(
    call: &mut DirectCall<C>,
    map: SlotRef,
    key: Bytes<MapKey>,
    value: Bytes<MapValue>,
    flags: u64,
) -> Result<u64, Trap> {
    change(call, map, key, Some(value), flags)
}

/// `bpf_map_delete_elem`.
#[inline]
pub(super) fn delete<C>(
    call: &mut DirectCall<C>,
    map: SlotRef,
    key: Bytes<MapKey>,
) -> Result<u64, Trap> {
    change(call, map, key, None, 0)
}
