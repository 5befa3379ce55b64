//! The pcapng format: sections, each with a byte order and interfaces of its own.
//!
//! Options are decoded here, since pcap-parser takes them all for little-endian.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use pcap_parser::traits::PcapNGPacketBlock;
use pcap_parser::{
    Block, EPB_MAGIC, EnhancedPacketBlock, IDB_MAGIC, InterfaceDescriptionBlock, PcapNGOption,
    SHB_MAGIC, SPB_MAGIC, SimplePacketBlock, parse_block_be, parse_block_le,
    parse_sectionheaderblock, parse_unknownblock_be, parse_unknownblock_le,
};

use super::CapturedPacket;
use super::link::LinkLayer;
use super::stream::{MALFORMED, Stream, lacking, whole};

/// The type of a section's header, which reads the same in both byte orders.
pub const MAGIC: &[u8] = &SHB_MAGIC.to_le_bytes();
/// The type of the enhanced packet block's forerunner.
const OBSOLETE_PACKET: u32 = 2;

const IF_TSRESOL: u16 = 9;
const IF_FCSLEN: u16 = 13;
const IF_TSOFFSET: u16 = 14;
const EPB_FLAGS: u16 = 2;

const NANOSECONDS: u128 = 1_000_000_000;

/// What the blocks so far say about the packets that follow.
#[derive(Default)]
pub struct PcapngSection {
    is_big_endian: bool,
    interfaces: Vec<Interface>,
}

struct Interface {
    link: LinkLayer,
    /// The most bytes that are kept of a packet, or 0 for all.
    snap_length: u32,
    units_per_second: u128,
    /// To be added to each time.
    offset_seconds: i64,
}

impl PcapngSection {
    pub fn read_packet(&mut self, stream: &mut Stream) -> Result<Option<CapturedPacket>> {
        while let Some(bytes) = stream.block(|bytes| self.lacking(bytes))? {
            ensure!(bytes[4..8] == bytes[bytes.len() - 4..], "its block's two lengths differ");
            let kind = self.number(&bytes[..4]) as u32;
            match kind {
                SHB_MAGIC | IDB_MAGIC | EPB_MAGIC | SPB_MAGIC => {}
                // It is an enhanced block, but for a count of drops in half of the interface's id.
                OBSOLETE_PACKET => bytes[if self.is_big_endian { 3 } else { 0 }] = EPB_MAGIC as u8,
                // No other kind holds a packet, or says how to read one.
                _ => continue,
            }
            let obsolete_id = (kind == OBSOLETE_PACKET).then(|| self.number(&bytes[8..10]) as u32);
            let parse = if self.is_big_endian { parse_block_be } else { parse_block_le };
            match whole(parse(bytes))? {
                Block::SectionHeader(header) => {
                    let version = header.major_version;
                    ensure!(version == 1, "its section is of pcapng {version}, and 1 is read");
                    *self = PcapngSection {
                        is_big_endian: header.big_endian(),
                        interfaces: Vec::new(),
                    };
                }
                Block::InterfaceDescription(block) => self.interfaces.push(self.describe(&block)?),
                Block::EnhancedPacket(block) => {
                    return self.enhanced(obsolete_id.unwrap_or(block.if_id), &block).map(Some);
                }
                Block::SimplePacket(block) => return self.simple(&block).map(Some),
                _ => {}
            }
        }
        Ok(None)
    }

    /// Looks only at the type and the length, which all blocks have.
    fn lacking(&self, bytes: &[u8]) -> Result<usize> {
        match (bytes.starts_with(MAGIC), self.is_big_endian) {
            (true, _) => lacking(parse_sectionheaderblock(bytes)),
            (false, true) => lacking(parse_unknownblock_be(bytes)),
            (false, false) => lacking(parse_unknownblock_le(bytes)),
        }
    }

    fn describe(&self, block: &InterfaceDescriptionBlock<'_>) -> Result<Interface> {
        let option = |code, size| self.option(&block.options, code, size);
        let resolution = option(IF_TSRESOL, 1)?.unwrap_or(6) as u32;
        let base: u128 = if resolution & 0x80 == 0 { 10 } else { 2 };
        // The standard counts this in bits, and its own example in bytes.
        let fcs = option(IF_FCSLEN, 1)?.unwrap_or(0) as u32;
        Ok(Interface {
            link: LinkLayer {
                kind: block.linktype,
                fcs_bytes: if fcs < 8 { fcs } else { fcs / 8 },
            },
            snap_length: block.snaplen,
            units_per_second: base.saturating_pow(resolution & 0x7f),
            offset_seconds: option(IF_TSOFFSET, 8)?.unwrap_or(0).cast_signed(),
        })
    }

    fn enhanced(&self, interface: u32, block: &EnhancedPacketBlock<'_>) -> Result<CapturedPacket> {
        let interface = self.interface(interface)?;
        let time = interface.time(u64::from(block.ts_high) << 32 | u64::from(block.ts_low))?;
        let flags = self.option(&block.options, EPB_FLAGS, 4)?.unwrap_or(0) as u32;
        let link = match (flags >> 5) & 0xf {
            0 => interface.link,
            fcs_bytes => LinkLayer { fcs_bytes, ..interface.link },
        };
        link.record(Some(time), block.packet_data(), block.origlen)
    }

    /// This kind does not say how much was captured, and pads it.
    fn simple(&self, block: &SimplePacketBlock<'_>) -> Result<CapturedPacket> {
        let interface = self.interface(0)?;
        let captured = match interface.snap_length {
            0 => block.origlen,
            most => block.origlen.min(most),
        };
        let data = block.data.get(..captured as usize).context(MALFORMED)?;
        interface.link.record(None, data, block.origlen)
    }

    fn interface(&self, id: u32) -> Result<&Interface> {
        self.interfaces.get(id as usize).context("its interface is not described")
    }

    /// The option with this code, which is a number of `size` bytes.
    fn option(&self, options: &[PcapNGOption<'_>], code: u16, size: usize) -> Result<Option<u64>> {
        let Some(option) = options.iter().find(|it| it.code.0 == code) else { return Ok(None) };
        let bytes = option.as_bytes().ok().filter(|bytes| bytes.len() == size);
        let bytes = bytes.with_context(|| format!("option {code} does not have {size} bytes"))?;
        Ok(Some(self.number(bytes)))
    }

    fn number(&self, bytes: &[u8]) -> u64 {
        let append = |number: u64, &byte: &u8| number << 8 | u64::from(byte);
        let bytes = bytes.iter();
        if self.is_big_endian { bytes.fold(0, append) } else { bytes.rfold(0, append) }
    }
}

impl Interface {
    fn time(&self, units: u64) -> Result<Duration> {
        let nanoseconds = u128::from(units) * NANOSECONDS / self.units_per_second;
        let seconds = ((nanoseconds / NANOSECONDS) as u64).checked_add_signed(self.offset_seconds);
        let seconds = seconds.context("its interface's offset puts its time out of range")?;
        Ok(Duration::new(seconds, (nanoseconds % NANOSECONDS) as u32))
    }
}
