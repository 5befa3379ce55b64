//! `struct __sk_buff`, as a host sets it up and as helpers see it.

use core::mem::offset_of;

use crate::host::{BytesMut, ContextRef};
use crate::linux::errno::require;
use crate::linux::fields::{ETHERNET_BYTES, LOOPBACK, read};
use crate::model::{ContextLayout, EntryKind, FaultKind, Trap};

/// The context of a tc program or a socket filter, for [`Instance::call_sk_buff`](crate::Instance::call_sk_buff).
/// It is Linux's `struct __sk_buff`, and its fields mean what they do there.
///
/// ```
/// # use stillpoint_bpf::SkBuff;
/// let broadcast = [[0xff; 6].as_slice(), &[2; 6], &[0x08, 0x06]].concat();
/// let mut skb = SkBuff::new(&broadcast);
/// (skb.ifindex, skb.mark) = (3, 0x100);
/// assert_eq!((skb.pkt_type, u16::from_be(skb.protocol as u16)), (2, 0x0806));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[repr(C)]
#[allow(missing_docs, reason = "they are Linux's")]
pub struct SkBuff {
    len: u32,
    pub pkt_type: u32,
    pub mark: u32,
    pub queue_mapping: u32,
    pub protocol: u32,
    pub vlan_present: u32,
    pub vlan_tci: u32,
    pub vlan_proto: u32,
    pub priority: u32,
    pub ingress_ifindex: u32,
    pub ifindex: u32,
    pub tc_index: u32,
    pub cb: [u32; 5],
    pub hash: u32,
    pub tc_classid: u32,
    data: u32,
    data_end: u32,
    pub napi_id: u32,
    // Linux has the ends of a socket from here to `data_meta`, which neither type of program may read. Here they
    // are what helpers know of the packet.
    /// How many bytes before the data the Ethernet header starts.
    link_before: u32,
    /// The offsets of the network header, and of the transport header if that is not 0.
    network: u32,
    transport: u32,
    is_encapsulated: u32,
    /// Whether `hash` counts even if it is 0.
    has_hash: u32,
    unused: [u32; 8],
    data_meta: u32,
    flow_keys: u64,
    pub tstamp: u64,
    pub wire_len: u32,
    pub gso_segs: u32,
    sk: u64,
    pub gso_size: u32,
    pub tstamp_type: u32,
    pub hwtstamp: u64,
}

const _: () =
    assert!(matches!(ContextLayout::TC.size(), Some(size) if size as usize == size_of::<SkBuff>()));
const _: () = assert!(offset_of!(SkBuff, data) == 76 && offset_of!(SkBuff, data_meta) == 140);

/// The protocol of a frame whose `payload` follows this field of its header, which in 802.3 is a length.
pub(super) fn protocol_of(type_or_length: u16, payload: Option<[u8; 2]>) -> u16 {
    match (type_or_length, payload) {
        (0x600.., _) => type_or_length,
        (_, Some([0xff, 0xff])) => 1,
        _ => 4,
    }
}

impl SkBuff {
    /// The context that Linux's test run gives `frame`: it is at the loopback device. That has the address
    /// zero, and no other for broadcasts, so `pkt_type` calls those multicasts.
    #[inline]
    pub fn new(frame: &[u8]) -> SkBuff {
        let mut skb =
            SkBuff { ifindex: LOOPBACK, wire_len: frame.len() as u32, ..SkBuff::default() };
        if let Some((header, payload)) = frame.split_first_chunk::<ETHERNET_BYTES>() {
            let protocol = protocol_of(
                u16::from_be_bytes([header[12], header[13]]),
                payload.first_chunk().copied(),
            );
            skb.protocol = protocol.to_be().into();
            // For this host, for a group, or for another host.
            skb.pkt_type = match &header[..6] {
                [0, 0, 0, 0, 0, 0] => 0,
                _ if header[0] & 1 != 0 => 2,
                _ => 3,
            };
        }
        skb
    }

    /// Sets what follows from a frame of `len` bytes, of which the first are `hidden` from the program.
    #[inline]
    pub(in crate::linux) fn start(&mut self, len: usize, hidden: usize) {
        (self.len, self.link_before) = ((len - hidden) as u32, hidden as u32);
        self.network = (len.min(ETHERNET_BYTES) - hidden) as u32;
        (self.transport, self.is_encapsulated, self.has_hash) = (0, 0, 0);
    }

    #[inline]
    pub(in crate::linux) fn bytes_mut(&mut self) -> &mut [u8] {
        #[allow(unsafe_code)]
        // SAFETY: it consists of integers, with no padding between them.
        unsafe {
            core::slice::from_raw_parts_mut(core::ptr::from_mut(self).cast(), size_of::<SkBuff>())
        }
    }
}

/// A field of 32 bits in a [`SkBuff`].
#[derive(Clone, Copy)]
pub struct Field(usize);

macro_rules! fields {
    ($($name:ident: $field:ident,)*) => {
        $(pub const $name: Field = Field(offset_of!(SkBuff, $field));)*
    };
}

fields! {
    LEN: len,
    PACKET_TYPE: pkt_type,
    PROTOCOL: protocol,
    HAS_VLAN: vlan_present,
    VLAN_TAG: vlan_tci,
    VLAN_PROTOCOL: vlan_proto,
    HASH: hash,
    HAS_HASH: has_hash,
    LINK_BEFORE: link_before,
    NETWORK: network,
    TRANSPORT: transport,
    IS_ENCAPSULATED: is_encapsulated,
}

/// The context of a running tc program or socket filter.
#[derive(Clone, Copy)]
pub struct Skb<'c>(pub ContextRef<'c>);

impl<'c> Skb<'c> {
    #[inline]
    pub fn of(context: ContextRef<'c>) -> Result<Self, Trap> {
        require(matches!(context.kind(), EntryKind::Tc | EntryKind::Socket)).map(|()| Skb(context))
    }

    #[inline]
    pub fn of_tc(context: ContextRef<'c>) -> Result<Self, Trap> {
        require(context.kind() == EntryKind::Tc).map(|()| Skb(context))
    }

    #[inline]
    pub fn get(self, field: Field) -> u32 {
        read(self.0.bytes(), field.0).map_or(0, u32::from_le_bytes)
    }

    #[inline]
    pub fn set(self, field: Field, value: u32) {
        let part = self.0.bytes_mut(field.0..field.0 + 4);
        part.expect("the context has this field").write(&value.to_le_bytes());
    }

    #[inline]
    pub fn len(self) -> usize {
        self.0.packet().len()
    }

    #[inline]
    pub fn packet_mut(self) -> Result<BytesMut<'c>, Trap> {
        Ok(self.0.packet_mut().ok_or(FaultKind::ReadOnly)?)
    }

    pub fn protocol(self) -> u16 {
        u16::from_be(self.get(PROTOCOL) as u16)
    }

    pub fn set_protocol(self, protocol: u16) {
        self.set(PROTOCOL, protocol.to_be().into());
    }

    pub fn forget_hash(self) {
        self.set(HASH, 0);
        self.set(HAS_HASH, 0);
    }
}
