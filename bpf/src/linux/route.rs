//! `bpf_fib_lookup`, which asks the host's routes and neighbours.

use core::net::{IpAddr, Ipv6Addr};

use super::errno::{Errno, Outcome, require};
use super::fields::{AF_INET, AF_INET6, ETHERNET_BYTES, LOOPBACK, address, field, read, write};
use super::skb::Skb;
use crate::host::{BytesMut, ContextRef, DirectCall, Helpers};
use crate::model::{EntryKind, Error, linux_helper};

/// The offsets in a `struct bpf_fib_lookup`. Some fields have one meaning going in, and another coming out.
const FAMILY: usize = 0;
const PROTOCOL: usize = 1;
const SOURCE_PORT: usize = 2;
const DESTINATION_PORT: usize = 4;
const LENGTH_OR_MTU: usize = 6;
const DEVICE: usize = 8;
const CLASS_OR_METRIC: usize = 12;
const SOURCE: usize = 16;
const DESTINATION: usize = 32;
const TABLE_OR_VLAN: usize = 48;
const MARK_OR_MACS: usize = 52;
const BYTES: usize = 64;

/// The flags, `BPF_FIB_LOOKUP_*`.
const DIRECT: u32 = 1;
const OUTPUT: u32 = 1 << 1;
const SKIP_NEIGHBOUR: u32 = 1 << 2;
const HAS_TABLE: u32 = 1 << 3;
const WANTS_SOURCE: u32 = 1 << 4;
const HAS_MARK: u32 = 1 << 5;

/// The results that are no [`NoRoute`].
const FOUND: u32 = 0;
const NO_NEIGHBOUR: u32 = 7;
const TOO_LONG: u32 = 8;
const NO_SOURCE: u32 = 9;

/// A packet that a program wants the route of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RouteQuery {
    /// Where it comes from.
    pub source: IpAddr,
    /// Where it goes, in the same family.
    pub destination: IpAddr,
    /// The protocol above IP.
    pub protocol: u8,
    /// Its source port and its destination port.
    pub ports: (u16, u16),
    /// IPv4's type of service without its two bits for congestion, or IPv6's traffic class and flow label.
    pub flow: u32,
    /// The index of the device that it came in through, or if it `is_output` is to leave by.
    pub device: u32,
    /// Whether the host itself sends it.
    pub is_output: bool,
    /// Whether to look straight in a table, and not at the rules that choose one.
    pub is_direct: bool,
    /// That table, if it is not the device's own.
    pub table: Option<u32>,
    /// Its mark, for those rules.
    pub mark: u32,
}

/// How a packet is forwarded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    /// The index of the device that it leaves by.
    pub device: u32,
    /// The router that it goes to, unless its destination is on that link.
    pub gateway: Option<IpAddr>,
    /// The address that the host would send from, in the query's family.
    pub source: Option<IpAddr>,
    /// The route's metric.
    pub metric: u32,
    /// The longest packet that fits, from its IP header on.
    pub mtu: u16,
    /// The same for its device, which may take longer ones than the route does.
    pub device_mtu: u16,
    /// The device's Ethernet address.
    pub source_mac: [u8; 6],
    /// That of the next hop, if it is known.
    pub destination_mac: Option<[u8; 6]>,
}

/// Why a packet is not forwarded. All but the first have the numbers of `BPF_FIB_LKUP_RET_*`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum NoRoute {
    /// The query's device does not exist, which is `ENODEV`.
    NoDevice,
    /// Its route says to drop it.
    Blackhole,
    /// Its route says that it cannot get there.
    Unreachable,
    /// Its route says that it may not.
    Prohibited,
    /// It has no route, or is for the host itself.
    NotForwarded,
    /// The device forwards nothing.
    ForwardingDisabled,
    /// Its route needs a tunnel.
    NeedsEncapsulation,
}

/// The host's routes. [`Helpers::add_routes`] registers the helper that asks for them.
pub trait Routes {
    /// The route of a packet. By default there is only the loopback device, which forwards nothing.
    fn route(&mut self, query: &RouteQuery) -> Result<Route, NoRoute> {
        Err(if query.device == LOOPBACK { NoRoute::ForwardingDisabled } else { NoRoute::NoDevice })
    }
}

impl<'a, C: Routes + 'a> Helpers<'a, C> {
    /// Registers `bpf_fib_lookup`.
    pub fn add_routes(&mut self) -> Result<(), Error> {
        self.without_callx(|helpers| helpers.add_direct(linux_helper!(fib_lookup), lookup::<C>))
    }
}

fn decode(given: &[u8; BYTES], flags: u32) -> Result<RouteQuery, Errno> {
    Errno::EINVAL.unless(flags < HAS_MARK << 1)?;
    Errno::EAFNOSUPPORT.unless(matches!(given[FAMILY], AF_INET | AF_INET6))?;
    let (is_ipv6, is_direct) = (given[FAMILY] == AF_INET6, flags & DIRECT != 0);
    let (word, port) =
        (|at| u32::from_le_bytes(field(given, at)), |at| u16::from_be_bytes(field(given, at)));
    Ok(RouteQuery {
        source: address(field(given, SOURCE), is_ipv6),
        destination: address(field(given, DESTINATION), is_ipv6),
        protocol: given[PROTOCOL],
        ports: (port(SOURCE_PORT), port(DESTINATION_PORT)),
        flow: if is_ipv6 {
            word(CLASS_OR_METRIC).swap_bytes()
        } else {
            (given[CLASS_OR_METRIC] & !3).into()
        },
        device: word(DEVICE),
        is_output: flags & OUTPUT != 0,
        is_direct,
        table: (is_direct && flags & HAS_TABLE != 0).then(|| word(TABLE_OR_VLAN)),
        mark: if !is_direct && flags & HAS_MARK != 0 { word(MARK_OR_MACS) } else { 0 },
    })
}

/// Whether it means something only on one link.
fn is_scoped(address: IpAddr) -> bool {
    let is_scoped =
        |it: Ipv6Addr| it.is_multicast() || it.is_unicast_link_local() || it.is_loopback();
    matches!(address, IpAddr::V6(address) if is_scoped(address))
}

fn write_address(to: &BytesMut, offset: usize, address: IpAddr) -> Result<(), Errno> {
    match address {
        IpAddr::V4(address) => write(to, offset, &address.octets()),
        IpAddr::V6(address) => write(to, offset, &address.octets()),
    }
}

fn lookup<C: Routes>(
    call: &mut DirectCall<C>,
    context: ContextRef,
    both_ways: BytesMut,
    _: u64,
    flags: u32,
) -> Outcome<u32> {
    require(matches!(context.kind(), EntryKind::Xdp | EntryKind::Tc))?;
    let given = read(both_ways.as_bytes(), 0).ok_or(Errno::EINVAL)?;
    let query = decode(&given, flags)?;
    if is_scoped(query.source) || is_scoped(query.destination) {
        return Ok(NoRoute::NotForwarded as u32);
    }
    let route = call.context.route(&query);
    if query.table.is_some()
        && !matches!(route, Err(NoRoute::NoDevice | NoRoute::ForwardingDisabled))
    {
        write(&both_ways, TABLE_OR_VLAN, &[0; 4])?;
    }
    let route = match route {
        Err(NoRoute::NoDevice) => return Err(Errno::ENODEV.into()),
        Err(reason) => return Ok(reason as u32),
        Ok(route) => route,
    };
    let len = u16::from_le_bytes(field(&given, LENGTH_OR_MTU));
    let result = if len > route.mtu { TOO_LONG } else { encode(&route, flags, &both_ways)? };
    // A tc program that gives no length asks whether the device takes its packet, which may have a VLAN tag besides.
    let packet_len = Skb::of_tc(context).ok().filter(|_| len == 0).map(Skb::len);
    let mtu = if packet_len.is_some() { route.device_mtu } else { route.mtu };
    if matches!(result, FOUND | TOO_LONG) {
        write(&both_ways, LENGTH_OR_MTU, &mtu.to_le_bytes())?;
    }
    let is_too_long = packet_len > Some(usize::from(mtu) + ETHERNET_BYTES + 4);
    Ok(if result == FOUND && is_too_long { TOO_LONG } else { result })
}

/// Gives the program as much of `route` as there is, and says what is missing.
fn encode(route: &Route, flags: u32, to: &BytesMut) -> Result<u32, Errno> {
    write(to, CLASS_OR_METRIC, &route.metric.to_le_bytes())?;
    write(to, DEVICE, &route.device.to_le_bytes())?;
    if flags & WANTS_SOURCE != 0 {
        let Some(source) = route.source else { return Ok(NO_SOURCE) };
        write_address(to, SOURCE, source)?;
    }
    if let Some(gateway) = route.gateway {
        write(to, FAMILY, &[if gateway.is_ipv6() { AF_INET6 } else { AF_INET }])?;
        write_address(to, DESTINATION, gateway)?;
    }
    if flags & SKIP_NEIGHBOUR == 0 {
        let Some(destination) = route.destination_mac else { return Ok(NO_NEIGHBOUR) };
        write(to, MARK_OR_MACS, [route.source_mac, destination].as_flattened())?;
    }
    write(to, TABLE_OR_VLAN, &[0; 4]).map(|()| FOUND)
}
