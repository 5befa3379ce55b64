//! The helpers for queues, stacks, spin locks and other CPUs' values.

use super::errno::Outcome;
use crate::host::{
    Bytes, BytesMut, Call, DirectCall, Helpers, Loan, LockRef, MapId, MapRef, MapValue, Ptr,
};
use crate::maps::{MapError, Update, ValueRef};
use crate::model::limits::MAX_KEY_BYTES;
use crate::model::{Error, Trap, linux_helper};

pub(super) fn add<'a, C: 'a>(helpers: &mut Helpers<'a, C>) -> Result<(), Error> {
    helpers.add_direct(linux_helper!(map_push_elem), push_elem::<C>)?;
    helpers.add_direct(linux_helper!(map_pop_elem), pop_elem::<C>)?;
    helpers.add_direct(linux_helper!(map_peek_elem), peek_elem::<C>)?;
    helpers.add_direct(linux_helper!(spin_lock), |call: &mut DirectCall<C>, lock: LockRef| {
        call.lock(lock)
    })?;
    helpers.add_direct(linux_helper!(spin_unlock), |call: &mut DirectCall<C>, lock: LockRef| {
        call.unlock(lock)
    })?;
    helpers.add(linux_helper!(map_lookup_percpu_elem), lookup_percpu_elem::<C>)
}

fn require_writable(map: &MapRef) -> Result<(), MapError> {
    if map.id().definition.is_writable() { Ok(()) } else { Err(MapError::ReadOnly) }
}

fn push_elem<C>(
    call: &mut DirectCall<C>,
    map: MapRef,
    value: Bytes<MapValue>,
    flags: u64,
) -> Outcome {
    let queue = map.queue()?;
    Ok(call.paying(|spend| {
        let update = Update::by_program(value.as_value(), flags, 0, spend)?;
        require_writable(&map).and(update.check_lock(false))?;
        queue.push(&update)
    })??)
}

/// Has `get` copy a value `to` the program, or else fills that with zeros.
fn receive(
    to: BytesMut<MapValue>,
    get: impl FnOnce(&mut dyn FnMut(ValueRef)) -> Result<(), MapError>,
) -> Outcome {
    Ok(get(&mut |value| _ = to.copy_from(Bytes::of_value(value))).inspect_err(|_| to.fill(0))?)
}

fn pop_elem<C>(_: &mut DirectCall<C>, map: MapRef, to: BytesMut<MapValue>) -> Outcome {
    let queue = map.queue()?;
    receive(to, |copy| require_writable(&map).and_then(|()| queue.pop(copy)))
}

fn peek_elem<C>(_: &mut DirectCall<C>, map: MapRef, to: BytesMut<MapValue>) -> Outcome {
    let queue = map.queue()?;
    receive(to, |copy| queue.peek(copy))
}

fn lookup_percpu_elem<C>(
    call: &mut Call<C>,
    map: MapId,
    key: Ptr,
    cpu: u32,
) -> Result<Option<Loan>, Trap> {
    let copy = &mut [0; MAX_KEY_BYTES][..map.definition.key_size as usize];
    copy.copy_from_slice(call.scope.bytes(key, map.definition.key_size.into())?);
    let value = call.scope.maps()?.value_of_cpu(map.index, copy, cpu)?;
    #[allow(unsafe_code)]
    // SAFETY: it is a value of that map.
    value
        .map(|value| unsafe { call.scope.lend_value(value, map.definition.is_writable()) })
        .transpose()
}
