//! The helpers that say where a packet should go.

use core::net::IpAddr;

use super::errno::{Errno, Outcome, require};
use super::fields::{AF_INET, AF_INET6, LOOPBACK, address, field, read};
use super::skb::{Skb, TcAction};
use super::xdp::Verdict;
use crate::host::{Bytes, ContextRef, DirectCall, Helpers, MapId, MapRef};
use crate::model::{BYTES_PER_FUEL, EntryKind, Error, MapType, Trap, linux_helper};

const INGRESS: u64 = 1;
/// The bits of `bpf_redirect_map`'s flags that are the verdict if the map has no such key.
const FALLBACK: u64 = 3;
const BROADCAST: u64 = 1 << 3;
const EXCLUDE_INGRESS: u64 = 1 << 4;

/// Where a program wants its packet to go. A device is named by its index, which nothing has checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Redirect {
    /// Out of a device, or if `is_ingress` in through it.
    Device { index: u32, is_ingress: bool },
    /// In through the other end of a device that is one of a pair.
    Peer { index: u32 },
    /// Out of a device, with an Ethernet header for `next_hop`, or else for the one that the routes give.
    Neighbour { index: u32, next_hop: Option<IpAddr> },
    /// To what a map has for `key`. The `value` is a device's index, the size of CPU `key`'s queue, or the
    /// host's number for a socket.
    Entry { map: MapId, key: u32, value: u32 },
    /// To every device in a map, or to all but the one that it came in through.
    Broadcast { map: MapId, excludes_ingress: bool },
}

/// The host's side of redirects. [`Helpers::add_redirects`] registers their helpers.
///
/// The defaults are those of a test run in a Linux that has only its loopback device: no packet goes anywhere.
pub trait Redirects {
    /// Notes where the packet goes if the program's verdict is `redirect`. The last note counts, and after
    /// `None` or no note at all such a packet is to be dropped.
    fn redirect(&mut self, to: Option<Redirect>) {
        let _ = to;
    }

    /// Sends a copy of a `frame` at once: out of the device with this `index`, or if `is_ingress` in through it.
    fn send_copy(&mut self, frame: Bytes, index: u32, is_ingress: bool) -> Result<(), Errno> {
        let _ = (frame, is_ingress);
        Errno::EINVAL.unless(index == LOOPBACK)
    }
}

impl<'a, C: Redirects + 'a> Helpers<'a, C> {
    /// Registers `bpf_redirect`, `bpf_redirect_map`, `bpf_redirect_neigh`, `bpf_redirect_peer` and
    /// `bpf_clone_redirect`.
    pub fn add_redirects(&mut self) -> Result<(), Error> {
        self.without_callx(|helpers| {
            helpers.add_direct(linux_helper!(clone_redirect), clone_redirect::<C>)?;
            helpers.add_direct(linux_helper!(redirect), redirect::<C>)?;
            helpers.add_direct(linux_helper!(redirect_map), redirect_map::<C>)?;
            helpers.add_direct(linux_helper!(redirect_neigh), redirect_neigh::<C>)?;
            helpers.add_direct(linux_helper!(redirect_peer), redirect_peer::<C>)
        })
    }
}

fn clone_redirect<C: Redirects>(
    call: &mut DirectCall<C>,
    skb: ContextRef,
    index: u32,
    flags: u64,
) -> Outcome {
    Skb::of_tc(skb)?;
    Errno::EINVAL.unless(flags & !INGRESS == 0)?;
    call.spend(skb.packet().len() as u64 / BYTES_PER_FUEL)?;
    Ok(call.context.send_copy(skb.packet(), index, flags == INGRESS)?)
}

/// The verdict of a tc program that asks for `to`, which is noted if the request `is_valid`.
#[inline]
fn for_tc<C: Redirects>(
    call: &mut DirectCall<C>,
    is_valid: bool,
    to: Option<Redirect>,
) -> Result<u32, Trap> {
    require(call.kind() == EntryKind::Tc)?;
    if is_valid {
        call.context.redirect(to);
    }
    Ok(if is_valid { TcAction::REDIRECT } else { TcAction::SHOT }.0 as u32)
}

#[inline]
fn redirect<C: Redirects>(call: &mut DirectCall<C>, index: u32, flags: u64) -> Result<u32, Trap> {
    let to = Some(Redirect::Device { index, is_ingress: flags == INGRESS });
    match (call.kind(), flags) {
        (EntryKind::Xdp, 0) => {
            call.context.redirect(to);
            Ok(Verdict::Redirect as u32)
        }
        (EntryKind::Xdp, _) => Ok(Verdict::Aborted as u32),
        _ => for_tc(call, flags & !INGRESS == 0, to),
    }
}

#[inline]
fn redirect_peer<C: Redirects>(
    call: &mut DirectCall<C>,
    index: u32,
    flags: u64,
) -> Result<u32, Trap> {
    for_tc(call, flags == 0, Some(Redirect::Peer { index }))
}

/// `next_hop` is empty, or a `struct bpf_redir_neigh`. Linux finds an unknown family only later, and drops the packet.
fn redirect_neigh<C: Redirects>(
    call: &mut DirectCall<C>,
    index: u32,
    next_hop: Bytes,
    _: u64,
    flags: u64,
) -> Result<u32, Trap> {
    let given = read::<20>(next_hop, 0);
    let decoded = given.map_or(Some(None), |given| {
        let family = u8::try_from(u32::from_le_bytes(field(&given, 0))).ok()?;
        matches!(family, AF_INET | AF_INET6)
            .then(|| Some(address(field(&given, 4), family == AF_INET6)))
    });
    let is_valid = flags == 0 && (next_hop.is_empty() || given.is_some());
    for_tc(call, is_valid, decoded.map(|next_hop| Redirect::Neighbour { index, next_hop }))
}

#[inline]
fn redirect_map<C: Redirects>(
    call: &mut DirectCall<C>,
    mut map: MapRef,
    key: u32,
    flags: u64,
) -> Result<u64, Trap> {
    let id = map.id();
    let has_devices = matches!(id.definition.kind, MapType::DEVMAP | MapType::DEVMAP_HASH);
    require(has_devices || matches!(id.definition.kind, MapType::CPUMAP | MapType::XSKMAP))?;
    require(call.kind() == EntryKind::Xdp)?;
    if flags & !(FALLBACK | if has_devices { BROADCAST | EXCLUDE_INGRESS } else { 0 }) != 0 {
        return Ok(Verdict::Aborted as u64);
    }
    let to = if flags & BROADCAST != 0 {
        Some(Redirect::Broadcast { map: id, excludes_ingress: flags & EXCLUDE_INGRESS != 0 })
    } else {
        let value = map.lookup(key.to_le_bytes()).and_then(|value| read(value, 0));
        value.map(|value| Redirect::Entry { map: id, key, value: u32::from_le_bytes(value) })
    };
    call.context.redirect(to);
    Ok(if to.is_some() { Verdict::Redirect as u64 } else { flags & FALLBACK })
}
