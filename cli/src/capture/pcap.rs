//! The pcap format: one header, then packets of one link type.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use pcap_parser::{
    LegacyPcapBlock, Linktype, PcapHeader, ToVec, parse_pcap_frame, parse_pcap_frame_be,
    parse_pcap_frame_modified, parse_pcap_header,
};

use super::Record;
use super::link::Link;
use super::stream::{Stream, lacking, whole};
use crate::output::Output;

/// Above the link type, this bit says that the top four give the FCS's length in 16-bit words.
const HAS_FCS_LENGTH: u32 = 1 << 26;
const NANOSECOND_MAGIC: u32 = 0xa1b2_3c4d;

/// The unit of a file's times.
#[derive(Clone, Copy)]
pub enum Precision {
    Microseconds,
    Nanoseconds,
}

impl Precision {
    fn nanoseconds(self) -> u32 {
        match self {
            Precision::Microseconds => 1000,
            Precision::Nanoseconds => 1,
        }
    }
}

/// Whether a pcap file starts so.
pub fn is_magic(magic: &[u8]) -> bool {
    magic.len() == 4 && lacking(parse_pcap_header(magic)).is_ok()
}

/// The header of a file that is being read.
pub struct Header(PcapHeader);

impl Header {
    pub fn read(stream: &mut Stream) -> Result<Header> {
        let bytes = stream.block(|bytes| lacking(parse_pcap_header(bytes)))?;
        whole(parse_pcap_header(bytes.unwrap_or_default())).map(Header)
    }

    pub fn precision(&self) -> Precision {
        match self.0.is_nanosecond_precision() {
            true => Precision::Nanoseconds,
            false => Precision::Microseconds,
        }
    }

    pub fn read_packet(&self, stream: &mut Stream) -> Result<Option<Record>> {
        let parse = match &self.0 {
            header if header.is_modified_format() => parse_pcap_frame_modified,
            header if header.is_bigendian() => parse_pcap_frame_be,
            _ => parse_pcap_frame,
        };
        let Some(bytes) = stream.block(|bytes| lacking(parse(bytes)))? else { return Ok(None) };
        let block = whole(parse(bytes))?;
        let fraction = u64::from(block.ts_usec) * u64::from(self.precision().nanoseconds());
        let time = Duration::from_secs(block.ts_sec.into()) + Duration::from_nanos(fraction);
        self.link().record(Some(time), block.data, block.origlen).map(Some)
    }

    fn link(&self) -> Link {
        let field = self.0.network.0.cast_unsigned();
        let fcs_bytes = if field & HAS_FCS_LENGTH == 0 { 0 } else { 2 * (field >> 28) };
        Link { kind: Linktype((field as u16).into()), fcs_bytes }
    }
}

/// A pcap file of Ethernet frames that is being written.
pub struct Writer {
    output: Output,
    precision: Precision,
}

impl Writer {
    /// Starts a file at `path`, or on standard output.
    pub fn create(path: Option<&Path>, precision: Precision) -> Result<Writer> {
        let mut header = PcapHeader { snaplen: 256 << 10, ..PcapHeader::new() };
        if let Precision::Nanoseconds = precision {
            header.magic_number = NANOSECOND_MAGIC;
        }
        let mut output = Output::binary(path, "a capture")?;
        output.write(&header.to_vec_raw()?)?;
        Ok(Writer { output, precision })
    }

    pub fn write(&mut self, Record { time, packet, missing }: &Record) -> Result<()> {
        let (time, len) = (time.unwrap_or_default(), packet.len() as u32);
        let too_late = || format!("{}: pcap cannot hold a time after 2106", self.output.name());
        let block = LegacyPcapBlock {
            ts_sec: u32::try_from(time.as_secs()).ok().with_context(too_late)?,
            ts_usec: time.subsec_nanos() / self.precision.nanoseconds(),
            caplen: len,
            origlen: len.saturating_add(*missing),
            data: packet,
        };
        self.output.write(&block.to_vec_raw()?)
    }

    /// Whether the file is standard output, and its reader has left.
    pub fn is_abandoned(&self) -> bool {
        self.output.is_abandoned()
    }

    pub fn finish(self) -> Result<()> {
        self.output.finish()
    }
}
