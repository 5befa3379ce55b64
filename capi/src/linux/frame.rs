//! Running Linux's packet programs on Ethernet frames.

use core::ffi::c_void;

use stillpoint_bpf::{Entry, SkBuff, Tunnels};

use crate::array;
use crate::context::Packet;
use crate::instance::Instance;
use crate::network::Address;
use crate::source::EntryKind;
use crate::status::{Error, Status};

/// The room that Linux gives an XDP program before its packet.
pub const HEADROOM: usize = 216;

const _: () = assert!(HEADROOM == stillpoint_bpf::Packet::HEADROOM && size_of::<SkBuff>() == 192);

/// The outer headers of a packet: those that it came with, or those that a program wants it to get.
#[derive(Debug)]
#[repr(C)]
pub struct Tunnel {
    /// Whether a program has set it, for the packet to leave by.
    pub is_outgoing: bool,
    /// The key, or the network's identifier.
    pub id: u32,
    /// Where the outer packet comes from.
    pub source: Address,
    /// Where it goes, in the same version.
    pub destination: Address,
    /// Its type of service.
    pub tos: u8,
    /// Its time to live.
    pub ttl: u8,
    /// Its flow label, in IPv6.
    pub label: u32,
    /// The `TUNNEL_*` flags of Linux's `if_tunnel.h`, in the host's byte order.
    pub flags: u16,
    /// Whether it has options, such as Geneve's.
    pub has_options: bool,
    /// How many bytes those are.
    pub options_len: u8,
    /// The bytes.
    pub options: [u8; 255],
}

/// The size of a buffer in which a frame of `len` bytes, after `SP_HEADROOM`, can grow as far as Linux lets it
/// for an entry of this kind. In a smaller one the helpers fail sooner.
#[unsafe(no_mangle)]
pub extern "C" fn sp_frame_buffer_size(kind: EntryKind, len: usize) -> usize {
    let kind = kind.of_linux().ok().flatten().unwrap_or(stillpoint_bpf::EntryKind::Memory);
    stillpoint_bpf::Packet::buffer_size(kind, len)
}

/// Fills in a `struct __sk_buff` of 192 bytes for the `len` bytes of a frame, as Linux's test run does. The host
/// may then change what a tc program can read, but for the length and the pointers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_sk_buff_init(sk_buff: *mut c_void, frame: *const c_void, len: usize) {
    // SAFETY: the pointers are as the header says.
    unsafe { sk_buff.cast::<SkBuff>().write(SkBuff::new(array(frame.cast(), len))) }
}

/// As `sp_run_with`, for an XDP program, a tc program or a socket filter, and an Ethernet frame. For the last two
/// `sk_buff` may be from `sp_sk_buff_init`, and otherwise is NULL. A program can grow its packet over what the rest
/// of the buffer holds, so leave no secret there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_run_frame(
    instance: &Instance,
    entry: usize,
    frame: &mut Packet,
    sk_buff: *mut c_void,
    result: *mut u64,
    error: *mut Error,
) -> Status {
    // SAFETY: the pointers are as the header says.
    unsafe {
        instance.run_on(frame, result, error, |running, frame| {
            match sk_buff.cast::<SkBuff>().as_mut() {
                Some(sk_buff) => running.call_sk_buff(Entry::at(entry), sk_buff, frame),
                None => running.call_frame(Entry::at(entry), frame),
            }
        })
    }
}

/// Says which tunnel the next packet came through, or with NULL that it came through none. Call it before each
/// run of a program that uses tunnels.
#[unsafe(no_mangle)]
pub extern "C" fn sp_set_tunnel(instance: &Instance, tunnel: Option<&Tunnel>) -> Status {
    let translate = |given: &Tunnel| {
        let mut new =
            stillpoint_bpf::Tunnel::new(given.id, given.source.get()?, given.destination.get()?);
        (new.is_outgoing, new.tos, new.ttl) = (given.is_outgoing, given.tos, given.ttl);
        (new.label, new.flags) = (given.label, given.flags);
        if given.has_options {
            new.set_options(&given.options[..given.options_len.into()]).ok()?;
        }
        Some(new)
    };
    match tunnel.map(translate) {
        Some(None) => Status::Invalid,
        new => instance.change(|running| *running.context_mut().tunnel() = new.flatten()),
    }
}

/// Describes the packet's tunnel as the last run left it, and tells whether it has one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_tunnel(instance: &Instance, tunnel: *mut Tunnel) -> bool {
    let describe = |it: &stillpoint_bpf::Tunnel| {
        let &stillpoint_bpf::Tunnel { is_outgoing, id, tos, ttl, label, flags, .. } = it;
        let (source, destination, bytes) =
            (it.source.into(), it.destination.into(), it.options().unwrap_or(&[]));
        let (has_options, options_len, mut options) =
            (it.options().is_some(), bytes.len() as u8, [0; 255]);
        options[..bytes.len()].copy_from_slice(bytes);
        Tunnel {
            is_outgoing,
            id,
            source,
            destination,
            tos,
            ttl,
            label,
            flags,
            has_options,
            options_len,
            options,
        }
    };
    let found = instance.with(|running| running.context_mut().tunnel().as_ref().map(describe));
    // SAFETY: the pointer is as the header says.
    found.ok().flatten().map(|found| unsafe { tunnel.write(found) }).is_some()
}
