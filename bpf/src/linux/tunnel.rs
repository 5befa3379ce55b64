//! The helpers that read and set the tunnel that a packet came through, or is to leave by.

use core::net::IpAddr;

use super::errno::{Errno, Outcome};
use super::fields::{address, cleared_on_error, field};
use super::skb::Skb;
use crate::host::{Bytes, BytesMut, ContextRef, DirectCall, Helpers};
use crate::model::{Error, linux_helper};

/// The offsets in a `struct bpf_tunnel_key`.
const ID: usize = 0;
const REMOTE: usize = 4;
const TOS: usize = 20;
const TTL: usize = 21;
const FLAGS: usize = 22;
const LABEL: usize = 24;
const LOCAL: usize = 28;
const BYTES: usize = 44;
/// The struct has grown, and each of its sizes is still good. The first is from before IPv6.
const SIZES: [usize; 5] = [REMOTE + 4, FLAGS, LABEL, LOCAL, BYTES];

/// The flags of both helpers, of the getter alone, and of the setter alone.
const IPV6: u64 = 1;
const WANTS_FLAGS: u64 = 1 << 4;
const ZERO_CHECKSUM: u64 = 1 << 1;
const DONT_FRAGMENT: u64 = 1 << 2;
const SEQUENCE: u64 = 1 << 3;
const NO_KEY: u64 = 1 << 4;

/// The outer headers of a packet: those that it came with, or those that a program wants it to get.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tunnel {
    /// Whether a program has set it, for the packet to leave by.
    pub is_outgoing: bool,
    /// The key, or the network's identifier.
    pub id: u32,
    /// Where the outer packet comes from.
    pub source: IpAddr,
    /// Where it goes, in the same family.
    pub destination: IpAddr,
    /// Its type of service.
    pub tos: u8,
    /// Its time to live.
    pub ttl: u8,
    /// Its flow label, in IPv6.
    pub label: u32,
    /// The `TUNNEL_*` flags of Linux's `if_tunnel.h`, as a number in the host's byte order.
    pub flags: u16,
    options: Option<heapless::Vec<u8, 255, u8>>,
}

impl Tunnel {
    /// The flag for a checksum in the outer packet.
    pub const CHECKSUM: u16 = 0x1;
    /// The flag for an `id` that counts.
    pub const KEY: u16 = 0x4;
    /// The flag for sequence numbers.
    pub const SEQUENCE: u16 = 0x8;
    /// The flag against fragments.
    pub const DONT_FRAGMENT: u16 = 0x100;
    /// Linux sets the first of these with a program's key, and the others with its options.
    const NO_CACHE: u16 = 0x2000;
    const ANY_OPTIONS: u16 = 0x800 | 0x1000 | 0x4000 | 0x8000;

    /// The tunnel that a packet came through. Its other fields start as zeros, but for the flag `KEY`.
    pub fn new(id: u32, source: IpAddr, destination: IpAddr) -> Tunnel {
        let flags = Tunnel::KEY;
        Tunnel {
            is_outgoing: false,
            id,
            source,
            destination,
            tos: 0,
            ttl: 0,
            label: 0,
            flags,
            options: None,
        }
    }

    /// Its options, such as Geneve's.
    pub fn options(&self) -> Option<&[u8]> {
        self.options.as_deref()
    }

    /// Gives it up to 255 bytes of options.
    pub fn set_options(&mut self, options: &[u8]) -> Result<(), Errno> {
        self.options = Some(options.try_into().map_err(|_| Errno::ENOMEM)?);
        Ok(())
    }
}

/// The host's side of tunnels. [`Helpers::add_tunnels`] registers their helpers.
pub trait Tunnels {
    /// The tunnel of the running call's packet. The host sets or clears it before each call, and afterwards
    /// looks for one that [is outgoing](Tunnel::is_outgoing).
    fn tunnel(&mut self) -> &mut Option<Tunnel>;
}

impl<'a, C: Tunnels + 'a> Helpers<'a, C> {
    /// Registers the four helpers that get and set a tunnel's key and its options.
    pub fn add_tunnels(&mut self) -> Result<(), Error> {
        self.without_callx(|helpers| {
            helpers.add_direct(linux_helper!(skb_get_tunnel_key), get_key::<C>)?;
            helpers.add_direct(linux_helper!(skb_set_tunnel_key), set_key::<C>)?;
            helpers.add_direct(linux_helper!(skb_get_tunnel_opt), get_options::<C>)?;
            helpers.add_direct(linux_helper!(skb_set_tunnel_opt), set_options::<C>)
        })
    }
}

fn get_key<C: Tunnels>(
    call: &mut DirectCall<C>,
    skb: ContextRef,
    to: BytesMut,
    len: usize,
    flags: u64,
) -> Outcome {
    Skb::of_tc(skb)?;
    cleared_on_error(&to, encode(call.context.tunnel(), len, flags).map(|key| _ = to.write(&key)))
}

/// The struct has an IPv4 address in the host's byte order.
fn encode(tunnel: &Option<Tunnel>, len: usize, flags: u64) -> Result<[u8; BYTES], Errno> {
    let tunnel =
        tunnel.as_ref().filter(|_| flags & !(IPV6 | WANTS_FLAGS) == 0).ok_or(Errno::EINVAL)?;
    let is_ipv6 = tunnel.destination.is_ipv6();
    Errno::EPROTO.unless(is_ipv6 == (flags & IPV6 != 0))?;
    Errno::EINVAL.unless(SIZES[is_ipv6.into()..].contains(&len))?;
    let mut key = [0; BYTES];
    let mut put = |offset: usize, bytes: &[u8]| key[offset..][..bytes.len()].copy_from_slice(bytes);
    for (offset, address) in [(REMOTE, tunnel.source), (LOCAL, tunnel.destination)] {
        match address {
            IpAddr::V4(address) => put(offset, &address.to_bits().to_le_bytes()),
            IpAddr::V6(address) => put(offset, &address.octets()),
        }
    }
    put(ID, &tunnel.id.to_le_bytes());
    put(TOS, &[tunnel.tos, tunnel.ttl]);
    put(FLAGS, &if flags & WANTS_FLAGS != 0 { tunnel.flags } else { 0 }.to_be_bytes());
    put(LABEL, &if is_ipv6 { tunnel.label } else { 0 }.to_le_bytes());
    Ok(key)
}

fn set_key<C: Tunnels>(
    call: &mut DirectCall<C>,
    skb: ContextRef,
    from: Bytes,
    len: usize,
    flags: u64,
) -> Outcome {
    Skb::of_tc(skb)?;
    Errno::EINVAL.unless(flags < NO_KEY << 1 && SIZES.contains(&len))?;
    let (mut key, is_ipv6) = ([0; BYTES], flags & IPV6 != 0);
    from.copy_to(&mut key);
    let label = u32::from_le_bytes(field(&key, LABEL));
    Errno::EINVAL.unless((is_ipv6 || label == 0) && field(&key, FLAGS) == [0; 2])?;
    let [destination, source] =
        [REMOTE, LOCAL].map(|offset| match address(field(&key, offset), is_ipv6) {
            IpAddr::V4(swapped) => swapped.to_bits().to_le_bytes().into(),
            address => address,
        });
    let flag = |is_set: bool, flag: u16| if is_set { flag } else { 0 };
    *call.context.tunnel() = Some(Tunnel {
        is_outgoing: true,
        tos: key[TOS],
        ttl: key[TTL],
        label: label & 0xf_ffff,
        flags: Tunnel::NO_CACHE
            | flag(flags & ZERO_CHECKSUM == 0, Tunnel::CHECKSUM)
            | flag(flags & NO_KEY == 0, Tunnel::KEY)
            | flag(flags & SEQUENCE != 0, Tunnel::SEQUENCE)
            | flag(flags & DONT_FRAGMENT != 0, Tunnel::DONT_FRAGMENT),
        ..Tunnel::new(u32::from_le_bytes(field(&key, ID)), source, destination)
    });
    Ok(())
}

fn get_options<C: Tunnels>(
    call: &mut DirectCall<C>,
    skb: ContextRef,
    to: BytesMut,
    len: usize,
) -> Outcome<usize> {
    Skb::of_tc(skb)?;
    to.fill(0);
    let options = call.context.tunnel().as_ref().and_then(Tunnel::options).ok_or(Errno::ENOENT)?;
    Errno::ENOMEM.unless(options.len() <= len)?;
    Ok(to.write(options))
}

fn set_options<C: Tunnels>(
    call: &mut DirectCall<C>,
    skb: ContextRef,
    from: Bytes,
    len: usize,
) -> Outcome {
    Skb::of_tc(skb)?;
    let tunnel =
        call.context.tunnel().as_mut().filter(|it| it.is_outgoing && len.is_multiple_of(4));
    let tunnel = tunnel.ok_or(Errno::EINVAL)?;
    Errno::ENOMEM.unless(len <= 255)?;
    if len != 0 {
        (tunnel.options, tunnel.flags) =
            (Some(from.iter().collect()), tunnel.flags | Tunnel::ANY_OPTIONS);
    }
    Ok(())
}
