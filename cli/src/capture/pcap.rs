//! The pcap format: one header, then packets of one link type.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use pcap_parser::{
    LegacyPcapBlock, Linktype, PcapHeader, ToVec, parse_pcap_frame, parse_pcap_frame_be,
    parse_pcap_frame_modified, parse_pcap_header,
};

use super::CapturedPacket;
use super::link::LinkLayer;
use super::stream::{Stream, lacking, whole};
use crate::output::Destination;

/// Above the link type, this bit says that the top four give the FCS's length in 16-bit words.
const HAS_FCS_LENGTH: u32 = 1 << 26;
const NANOSECOND_MAGIC: u32 = 0xa1b2_3c4d;

/// The unit of a file's times.
#[derive(Clone, Copy)]
pub enum TimeUnit {
    Microseconds,
    Nanoseconds,
}

impl TimeUnit {
    fn nanoseconds(self) -> u32 {
        match self {
            TimeUnit::Microseconds => 1000,
            TimeUnit::Nanoseconds => 1,
        }
    }
}

/// Whether a pcap file starts so.
pub fn is_magic(magic: &[u8]) -> bool {
    magic.len() == 4 && lacking(parse_pcap_header(magic)).is_ok()
}

/// The header of a file that is being read.
pub struct PcapFile(PcapHeader);

impl PcapFile {
    pub fn read(stream: &mut Stream) -> Result<PcapFile> {
        let bytes = stream.block(|bytes| lacking(parse_pcap_header(bytes)))?;
        whole(parse_pcap_header(bytes.unwrap_or_default())).map(PcapFile)
    }

    pub fn precision(&self) -> TimeUnit {
        match self.0.is_nanosecond_precision() {
            true => TimeUnit::Nanoseconds,
            false => TimeUnit::Microseconds,
        }
    }

    pub fn read_packet(&self, stream: &mut Stream) -> Result<Option<CapturedPacket>> {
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

    fn link(&self) -> LinkLayer {
        let field = self.0.network.0.cast_unsigned();
        let fcs_bytes = if field & HAS_FCS_LENGTH == 0 { 0 } else { 2 * (field >> 28) };
        LinkLayer { kind: Linktype((field as u16).into()), fcs_bytes }
    }
}

/// A pcap file of Ethernet frames that is being written.
pub struct CaptureWriter {
    output: Destination,
    precision: TimeUnit,
}

impl CaptureWriter {
    /// Starts a file at `path`, or on standard output.
    pub fn create(path: Option<&Path>, precision: TimeUnit) -> Result<CaptureWriter> {
        let mut header = PcapHeader { snaplen: 256 << 10, ..PcapHeader::new() };
        if let TimeUnit::Nanoseconds = precision {
            header.magic_number = NANOSECOND_MAGIC;
        }
        let mut output = Destination::binary(path, "a capture")?;
        output.write(&header.to_vec_raw()?)?;
        Ok(CaptureWriter { output, precision })
    }

    pub fn write(
        &mut self,
        CapturedPacket { time, packet, missing }: &CapturedPacket,
    ) -> Result<()> {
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
