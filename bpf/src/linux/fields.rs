//! Fields of packets and of Linux's structs, in the bytes that a direct helper gets.

use core::net::IpAddr;

use super::errno::{Errno, Outcome};
use crate::host::{Bytes, BytesMut};

/// The index of the loopback device.
pub const LOOPBACK: u32 = 1;
pub const ETHERNET_BYTES: usize = 14;
pub const IPV4: u16 = 0x0800;
pub const IPV6: u16 = 0x86dd;
/// The types of 802.1Q and of 802.1ad.
pub const VLAN: [u16; 2] = [0x8100, 0x88a8];

pub const AF_INET: u8 = 2;
pub const AF_INET6: u8 = 10;

/// The `N` bytes at `offset`, if they are all there.
#[inline]
pub fn read<const N: usize>(bytes: Bytes, offset: usize) -> Option<[u8; N]> {
    let mut field = [0; N];
    bytes.part(offset as u64, N as u64).ok()?.copy_to(&mut field);
    Some(field)
}

/// Overwrites the bytes at `offset`, if they are all there.
#[inline]
pub fn write(bytes: &BytesMut, offset: usize, field: &[u8]) -> Result<(), Errno> {
    bytes.part(offset as u64, field.len() as u64).map_err(|_| Errno::EFAULT)?.write(field);
    Ok(())
}

/// The field at `offset` of a struct that has been copied.
pub fn field<const N: usize>(copy: &[u8], offset: usize) -> [u8; N] {
    *copy[offset..].first_chunk().expect("the struct has this field")
}

/// Linux's union of an IPv4 and an IPv6 address.
pub fn address(bytes: [u8; 16], is_ipv6: bool) -> IpAddr {
    if is_ipv6 { bytes.into() } else { field::<4>(&bytes, 0).into() }
}

/// Fills `to` with zeros if the `outcome` is an error, as many helpers do so that no old bytes stay.
#[inline]
pub fn cleared_on_error<T>(to: &BytesMut, outcome: Result<T, Errno>) -> Outcome<T> {
    Ok(outcome.inspect_err(|_| to.fill(0))?)
}
