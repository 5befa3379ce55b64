//! Tail calls, the loops with a callback, and the legacy packet loads. `load/link/control` writes their code, which
//! calls the helpers here.
//!
//! A program can call those by their names too. It gains nothing: all that they are given is checked.

use super::errno::{Errno, Outcome, require};
use super::fields;
use super::skb::Skb;
use crate::host::{
    BytesMut, Call, ContextRef, DirectCall, Helpers, Loan, MapId, MapKey, MapRef, Ptr,
};
use crate::maps::Place;
use crate::model::glue_helper::*;
use crate::model::limits::MAX_KEY_BYTES;
use crate::model::{
    Error, FaultKind, ForeignTailCall, Intrinsic, MAX_TAIL_CALLS, MapType, Trap, TrapDetail,
    linux_helper,
};

/// A legacy packet load adds one of these to an offset from the network header, or from the link's.
const FROM_NETWORK: i32 = -0x10_0000;
const FROM_LINK: i32 = -0x20_0000;

pub(super) fn add<'a, C: 'a>(helpers: &mut Helpers<'a, C>) -> Result<(), Error> {
    helpers.add_direct_named(CHOOSE_PROGRAM, choose_program::<C>)?;
    helpers.add_direct_named(KEY_AT, key_at::<C>)?;
    helpers.add_named(PEEK, lookup_without_use::<C>)?;
    helpers.add_direct_named(LOAD_PACKET, load_packet::<C>)?;
    helpers.add_intrinsic(linux_helper!(tail_call), Intrinsic::TailCall)?;
    helpers.add_intrinsic(linux_helper!(for_each_map_elem), Intrinsic::ForEach)?;
    helpers.add_intrinsic(linux_helper!(loop), Intrinsic::Loop)
}

/// One more than the position of the program at `index`, or 0 if there is none, or the run may make no more tail
/// calls. The `progress` is the glue's count.
#[inline]
fn choose_program<C>(
    call: &mut DirectCall<C>,
    _: ContextRef,
    mut programs: MapRef,
    index: u32,
    context: u32,
    progress: u32,
) -> Result<u32, Trap> {
    require(programs.id().definition.kind == MapType::PROG_ARRAY)?;
    let count = progress % NESTING + u32::from(call.earlier_tail_calls) + 1;
    let Some(id) = programs.member_at(index).filter(|_| count <= MAX_TAIL_CALLS) else {
        return Ok(0);
    };
    call.members.programs.index_of(id, context).map(|position| position + 1).ok_or_else(|| {
        // A subprogram's caller would have to go on afterwards. A member of its own may be one that the program has
        // put there itself, and not the host.
        let may_leave = progress < NESTING && call.members.programs.find(id).is_none();
        let tail_call = TrapDetail::TailCall(ForeignTailCall { id, count: count as u8 });
        let detail = if may_leave { tail_call } else { TrapDetail::None };
        Trap { kind: FaultKind::ForeignMember, detail }
    })
}

fn key_at<C>(
    _: &mut DirectCall<C>,
    map: MapRef,
    to: BytesMut<MapKey>,
    place: u32,
) -> Result<i32, Trap> {
    Ok(match map.place(place)? {
        Place::Key(key) => {
            to.write(&key);
            FOUND
        }
        Place::Empty => GAP,
        Place::End => END,
    })
}

/// A lookup that is no use of an LRU entry.
fn lookup_without_use<C>(call: &mut Call<C>, map: MapId, key: Ptr) -> Result<Option<Loan>, Trap> {
    require(map.definition.kind.is_array() || map.definition.kind.is_hash())?;
    let copy = &mut [0; MAX_KEY_BYTES][..map.definition.key_size as usize];
    copy.copy_from_slice(call.scope.bytes(key, map.definition.key_size.into())?);
    let value = call.scope.maps()?.peek(map.index, copy);
    #[allow(unsafe_code)]
    // SAFETY: it is a value of that map.
    value
        .map(|value| unsafe { call.scope.lend_value(value, map.definition.is_writable()) })
        .transpose()
}

/// The big-endian number in `size` bytes of the packet.
#[inline]
fn load_packet<C>(_: &mut DirectCall<C>, skb: ContextRef, offset: i32, size: u32) -> Outcome<u32> {
    let (skb, data) = (Skb::of(skb)?, skb.packet());
    let (bytes, start) = match offset {
        0.. => (Some(data), 0),
        FROM_NETWORK.. => (skb.network_bytes(), FROM_NETWORK),
        FROM_LINK.. => (skb.link_bytes(), FROM_LINK),
        _ => return Err(Errno::EFAULT.into()),
    };
    let (bytes, at) = (bytes.ok_or(Errno::EFAULT)?, (offset - start) as usize);
    let number = match size {
        1 => fields::read(bytes, at).map(|it| u8::from_be_bytes(it).into()),
        2 => fields::read(bytes, at).map(|it| u16::from_be_bytes(it).into()),
        _ => fields::read(bytes, at).map(u32::from_be_bytes),
    };
    Ok(number.ok_or(Errno::EFAULT)?)
}
