//! The helpers that send records to the host, through ring buffers and perf event arrays.

use super::Platform;
use super::errno::{Errno, Outcome, require};
use crate::host::{Bytes, Call, ContextRef, DirectCall, EndedLoan, Helpers, Loan, MapId, MapRef};
use crate::model::{BYTES_PER_FUEL, EntryKind, Error, MapType, STEP, Trap, linux_helper};

const NO_WAKEUP: u64 = 1;
const FORCE_WAKEUP: u64 = 2;
/// `BPF_F_CURRENT_CPU`.
const CURRENT_CPU: u32 = u32::MAX;

pub(super) fn add<'a, C: Platform + 'a>(helpers: &mut Helpers<'a, C>) -> Result<(), Error> {
    helpers.add_direct(linux_helper!(perf_event_output), perf_output::<C>)?;
    helpers.add_direct(linux_helper!(ringbuf_output), output::<C>)?;
    helpers.add(linux_helper!(ringbuf_reserve), reserve::<C>)?;
    helpers.add(linux_helper!(ringbuf_submit), submit::<C>)?;
    helpers.add(linux_helper!(ringbuf_discard), discard::<C>)?;
    helpers.on_discard = Some(|context, map| context.discarded(map, true));
    helpers.add_direct(linux_helper!(ringbuf_query), query::<C>)
}

fn wakes(flags: u64) -> bool {
    flags & (NO_WAKEUP | FORCE_WAKEUP) != NO_WAKEUP
}

/// Adds a record that consists of `parts`, and says whether there was room.
#[inline(always)]
fn add_record<C: Platform>(
    call: &mut DirectCall<C>,
    map: &MapRef,
    parts: [Bytes; 2],
    wakes: bool,
) -> Result<bool, Trap> {
    let outcome = map.ring()?.output(parts.map(Bytes::as_value), call.signal());
    match outcome {
        Ok(true) => call.context.submitted(map.id().index, wakes),
        Ok(false) => {}
        Err(_) => call.context.discarded(map.id().index, true),
    }
    outcome
}

/// The low half of `flags` picks a CPU's buffer. The high half is how much of the packet to append.
#[inline]
fn perf_output<C: Platform>(
    call: &mut DirectCall<C>,
    context: ContextRef,
    map: MapRef,
    flags: u64,
    data: Bytes,
    _: u64,
) -> Outcome {
    let (definition, (cpu, cpus), appended) = (map.id().definition, map.cpu(), flags >> 32);
    require(definition.kind == MapType::PERF_EVENT_ARRAY)?;
    let has_packet = matches!(context.kind(), EntryKind::Xdp | EntryKind::Tc | EntryKind::Socket);
    Errno::EINVAL.unless(appended < if has_packet { 1 << 20 } else { 1 })?;
    let packet = context.packet().part(0, appended).map_err(|_| Errno::EFAULT)?;
    // Helper 8 may give the host's own number for this CPU.
    let is_current = flags as u32 == CURRENT_CPU || flags as u32 == call.context.cpu();
    let wanted = if is_current { cpu } else { flags as u32 };
    // Where the program gives no size, libbpf makes it the number of CPUs.
    let size = if definition.max_entries == 0 { cpus } else { definition.max_entries };
    // The one buffer serves every instance, and a host may have more of those than the machine has CPUs.
    Errno::E2BIG.unless(is_current || wanted < size)?;
    Errno::ENOENT.unless(wanted < cpus)?;
    Errno::EOPNOTSUPP.unless(wanted == cpu)?;
    if appended != 0 {
        call.spend(appended / BYTES_PER_FUEL)?;
    }
    Ok(Errno::ENOSPC.unless(add_record(call, &map, [data, packet], true)?)?)
}

#[inline]
fn output<C: Platform>(
    call: &mut DirectCall<C>,
    map: MapRef,
    data: Bytes,
    _: u64,
    flags: u64,
) -> Outcome {
    require(map.id().definition.kind == MapType::RINGBUF)?;
    Errno::EINVAL.unless(flags & !(NO_WAKEUP | FORCE_WAKEUP) == 0)?;
    Ok(Errno::EAGAIN.unless(add_record(call, &map, [data, Bytes::from(&[][..])], wakes(flags))?)?)
}

fn reserve<C>(call: &mut Call<C>, map: MapId, len: u64, flags: u64) -> Result<Option<Loan>, Trap> {
    // Whoever reads the ring has to clear the record.
    if (STEP as u64..map.definition.max_entries.into()).contains(&len) {
        call.scope.check_fuel_for(len)?;
    }
    let record = if flags == 0 { call.scope.maps()?.reserve(map.index, len)? } else { None };
    call.scope.pay_for(if record.is_some() { len } else { 0 })?;
    #[allow(unsafe_code)]
    // SAFETY: the record is this call's until it is committed, which ends the loan first.
    record.map(|record| unsafe { call.scope.lend(record, true) }).transpose()
}

fn submit<C: Platform>(call: &mut Call<C>, record: EndedLoan, flags: u64) -> Result<(), Trap> {
    let map = call.scope.maps()?.commit(record.0, true)?;
    call.context.submitted(map, wakes(flags));
    Ok(())
}

fn discard<C: Platform>(call: &mut Call<C>, record: EndedLoan, flags: u64) -> Result<(), Trap> {
    let map = call.scope.maps()?.commit(record.0, false)?;
    call.context.discarded(map, wakes(flags));
    Ok(())
}

fn query<C>(_: &mut DirectCall<C>, map: MapRef, what: u64) -> Result<u64, Trap> {
    require(map.id().definition.kind == MapType::RINGBUF)?;
    let ring = map.ring()?;
    let (consumed, produced) = ring.positions();
    Ok(match what {
        0 => produced - consumed,
        1 => ring.size(),
        2 => consumed,
        3 => produced,
        _ => 0,
    })
}
