//! Reads pcap and pcapng files as streams of Ethernet frames, and writes pcap files.

mod link;
mod pcap;
mod pcapng;
mod stream;

use std::fmt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use stillpoint_supervisor::protocol::Packet;

pub use self::pcap::{CaptureWriter, TimeUnit};
use self::stream::Stream;
use crate::output::{self, STANDARD_STREAM, note};

/// An Ethernet frame, and how it was captured.
pub struct CapturedPacket {
    /// Since 1970. A simple packet block of pcapng has none.
    pub time: Option<Duration>,
    pub packet: Packet,
    /// The bytes at its end that were on the wire, and that the capture left out.
    pub missing: u32,
}

/// The packets of a capture. An error says which packet is damaged; stop there.
pub struct CaptureReader {
    name: String,
    stream: Stream,
    format: Format,
    count: u64,
    has_warned: bool,
}

enum Format {
    Pcap(pcap::PcapFile),
    Pcapng(pcapng::PcapngSection),
}

/// Where a capture is damaged, as the context of an error.
#[derive(Debug)]
pub struct DamagedCapture {
    name: String,
    packet: u64,
}

impl fmt::Display for DamagedCapture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: packet {}", self.name, self.packet)
    }
}

impl CaptureReader {
    pub fn open(path: &Path) -> Result<CaptureReader> {
        let path = Some(path).filter(|&path| path != STANDARD_STREAM);
        let name = path.map_or("standard input".into(), output::name);
        let mut stream = Stream::open(path).with_context(|| name.clone())?;
        let format = Format::read(&mut stream).with_context(|| name.clone())?;
        Ok(CaptureReader { name, stream, format, count: 0, has_warned: false })
    }

    /// What messages call the capture.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What a pcap file needs to hold this capture's times. In pcapng, any later interface may
    /// have a finer clock than those so far.
    pub fn precision(&self) -> TimeUnit {
        match &self.format {
            Format::Pcap(header) => header.precision(),
            Format::Pcapng(_) => TimeUnit::Nanoseconds,
        }
    }

    fn warn_of_a_cut(&mut self, CapturedPacket { packet, missing, .. }: &CapturedPacket) {
        if *missing > 0 && !std::mem::replace(&mut self.has_warned, true) {
            let (name, number, kept) = (&self.name, self.count, packet.len());
            note!(
                "{name}: warning: the capture cut packets short, and programs see only what it \
                 kept: the first is packet {number}, with {kept} of {} bytes",
                kept + *missing as usize
            );
        }
    }
}

impl Iterator for CaptureReader {
    type Item = Result<CapturedPacket>;

    fn next(&mut self) -> Option<Result<CapturedPacket>> {
        self.count += 1;
        let record = match &mut self.format {
            Format::Pcap(header) => header.read_packet(&mut self.stream),
            Format::Pcapng(section) => section.read_packet(&mut self.stream),
        };
        let record =
            record.with_context(|| DamagedCapture { name: self.name.clone(), packet: self.count });
        record.transpose().map(|record| record.inspect(|record| self.warn_of_a_cut(record)))
    }
}

impl Format {
    fn read(stream: &mut Stream) -> Result<Format> {
        match stream.magic() {
            pcapng::MAGIC => Ok(Format::Pcapng(pcapng::PcapngSection::default())),
            magic if pcap::is_magic(magic) => {
                pcap::PcapFile::read(stream).map(Format::Pcap).context("the header")
            }
            [] => bail!("it is empty, and so neither a pcap nor a pcapng file"),
            _ => bail!("this is neither a pcap nor a pcapng file, plain or in gzip"),
        }
    }
}
