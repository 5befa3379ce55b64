//! What Linux's helpers ask a host about its network.

/// An IP address, or none.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Address {
    /// 4 or 6, or 0 for none.
    pub version: u8,
    /// In the network's order. IPv4 has the first four.
    pub bytes: [u8; 16],
}

/// The kinds of place to which a packet can be redirected.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub enum RedirectTo {
    /// The packet is to be dropped, as it is if nothing is noted.
    #[default]
    Nowhere,
    /// Out of `device`, or if `is_ingress` in through it.
    Device,
    /// In through the other end of `device`, which is one of a pair.
    Peer,
    /// Out of `device`, with an Ethernet header for `next_hop`, or else for the one that the routes give.
    Neighbour,
    /// To the `value` that `map` has for `key`.
    Entry,
    /// To every device in `map`, or if it `excludes_ingress` to all but the one that it came in through.
    Broadcast,
}

/// Where a program wants its packet to go. Nothing has checked that a device exists.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
#[allow(missing_docs, reason = "each kind describes its fields")]
pub struct Redirect {
    pub to: RedirectTo,
    pub device: u32,
    pub is_ingress: bool,
    pub next_hop: Address,
    /// An index among the program's maps.
    pub map: usize,
    pub key: u32,
    pub value: u32,
    pub excludes_ingress: bool,
}

/// A packet that a program wants the route of.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct RouteQuery {
    /// Where it comes from.
    pub source: Address,
    /// Where it goes, in the same version.
    pub destination: Address,
    /// The protocol above IP.
    pub protocol: u8,
    /// Its source port and its destination port, in the host's order.
    pub ports: [u16; 2],
    /// IPv4's type of service, or IPv6's traffic class and flow label.
    pub flow: u32,
    /// The device that it came in through, or if it `is_output` is to leave by.
    pub device: u32,
    /// Whether the host itself sends it.
    pub is_output: bool,
    /// Whether to look straight in a table, and not at the rules that choose one.
    pub is_direct: bool,
    /// Whether that is `table`, and not the device's own.
    pub has_table: bool,
    /// See `has_table`.
    pub table: u32,
    /// Its mark, for the rules.
    pub mark: u32,
}

/// How a packet is forwarded. It starts as zeros.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Route {
    /// The device that it leaves by.
    pub device: u32,
    /// The router that it goes to, unless its destination is on that link.
    pub gateway: Address,
    /// The address that the host would send from.
    pub source: Address,
    /// The route's metric.
    pub metric: u32,
    /// The longest packet that fits, from its IP header on.
    pub mtu: u16,
    /// The same for its device, if that takes longer ones than the route does. Else 0.
    pub device_mtu: u16,
    /// The device's Ethernet address.
    pub source_mac: [u8; 6],
    /// Whether that of the next hop is known.
    pub has_neighbour: bool,
    /// That address.
    pub destination_mac: [u8; 6],
}
