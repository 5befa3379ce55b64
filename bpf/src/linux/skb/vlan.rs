//! VLAN tags. The outermost one may be in the context, as a network card would have put it there. The others
//! are in the packet.

use super::context::{HAS_VLAN, NETWORK, Skb, VLAN_PROTOCOL, VLAN_TAG, protocol_of};
use super::resize::{insert, remove};
use crate::host::{DirectCall, PacketMut};
use crate::linux::errno::{Errno, Outcome};
use crate::linux::fields::{ETHERNET_BYTES, VLAN, field, read, write};

/// A tag in a frame comes after both addresses.
const TAG_OFFSET: usize = 12;
const TAG_BYTES: usize = 4;

/// A protocol, and the tag's priority and identifier.
type Tag = (u16, u16);

fn set_outermost(skb: Skb, tag: Option<Tag>) {
    let (protocol, bits) = tag.unwrap_or_default();
    skb.set(HAS_VLAN, tag.is_some().into());
    skb.set(VLAN_PROTOCOL, protocol.to_be().into());
    skb.set(VLAN_TAG, bits.into());
}

pub fn push<C>(_: &mut DirectCall<C>, mut packet: PacketMut, protocol: u32, bits: u32) -> Outcome {
    let skb = Skb::of_tc(packet.context())?;
    if skb.get(HAS_VLAN) != 0 {
        let old = [u16::from_be(skb.get(VLAN_PROTOCOL) as u16), skb.get(VLAN_TAG) as u16];
        Errno::EINVAL.unless(ETHERNET_BYTES <= skb.len())?;
        insert(&mut packet, TAG_OFFSET, TAG_BYTES)?;
        let skb = Skb(packet.context());
        write(&skb.packet_mut()?, TAG_OFFSET, old.map(u16::to_be_bytes).as_flattened())?;
        skb.set_protocol(old[0]);
    }
    let protocol = Some(u16::from_be(protocol as u16)).filter(|it| VLAN.contains(it));
    set_outermost(Skb(packet.context()), Some((protocol.unwrap_or(VLAN[0]), bits as u16)));
    Ok(())
}

/// Removes the outermost tag, and moves the next one to the context.
pub fn pop<C>(_: &mut DirectCall<C>, mut packet: PacketMut) -> Outcome {
    let skb = Skb::of_tc(packet.context())?;
    if skb.get(HAS_VLAN) != 0 {
        set_outermost(skb, None);
    } else {
        take_from_packet(&mut packet)?;
    }
    let next = take_from_packet(&mut packet)?;
    set_outermost(Skb(packet.context()), next);
    Ok(())
}

fn take_from_packet(packet: &mut PacketMut) -> Outcome<Option<Tag>> {
    let (skb, bytes) = (Skb(packet.context()), packet.context().packet());
    let protocol = skb.protocol();
    if !VLAN.contains(&protocol) {
        return Ok(None);
    }
    let rest = read::<TAG_BYTES>(bytes, ETHERNET_BYTES).ok_or(Errno::ENOMEM)?;
    let [bits, inner] = [0, 2].map(|at| u16::from_be_bytes(field(&rest, at)));
    skb.set_protocol(protocol_of(inner, read(bytes, ETHERNET_BYTES + TAG_BYTES)));
    skb.set(NETWORK, skb.get(NETWORK).saturating_sub(TAG_BYTES as u32).max(ETHERNET_BYTES as u32));
    remove(packet, TAG_OFFSET, TAG_BYTES).map(|()| Some((protocol, bits)))
}
