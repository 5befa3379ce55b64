//! Reads pcap and pcapng files as streams of Ethernet frames, and writes pcap files.

mod link;
mod pcap;
mod pcapng;
mod stream;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use stillpoint_kernel::protocol::Packet;

pub use self::pcap::{Precision, Writer};
use self::stream::Stream;
use crate::input;
use crate::output::note;

/// The name that stands for standard input.
const STANDARD_INPUT: &str = "-";

/// An Ethernet frame, and how it was captured.
pub struct Record {
    /// Since 1970. A simple packet block of pcapng has none.
    pub time: Option<Duration>,
    pub packet: Packet,
    /// The bytes at its end that were on the wire, and that the capture left out.
    pub missing: u32,
}

/// The packets of a capture. An error says which packet is damaged; stop there.
pub struct Reader {
    name: String,
    stream: Stream,
    format: Format,
    count: u64,
    has_warned: bool,
}

enum Format {
    Pcap(pcap::Header),
    Pcapng(pcapng::Section),
}

/// A path by which to tell which file the capture called `path` is.
pub fn file(path: &Path) -> &Path {
    if path == STANDARD_INPUT { Path::new("/dev/stdin") } else { path }
}

impl Reader {
    pub fn open(path: &Path) -> Result<Reader> {
        let path = Some(path).filter(|&path| path != STANDARD_INPUT);
        let name = path.map_or("standard input".into(), input::name);
        let mut stream = Stream::open(path).with_context(|| name.clone())?;
        let format = Format::read(&mut stream).with_context(|| name.clone())?;
        Ok(Reader { name, stream, format, count: 0, has_warned: false })
    }

    /// What messages call the capture.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What a pcap file needs to hold this capture's times. In pcapng, any later interface may
    /// have a finer clock than those so far.
    pub fn precision(&self) -> Precision {
        match &self.format {
            Format::Pcap(header) => header.precision(),
            Format::Pcapng(_) => Precision::Nanoseconds,
        }
    }

    fn warn_of_a_cut(&mut self, Record { packet, missing, .. }: &Record) {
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

impl Iterator for Reader {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Result<Record>> {
        self.count += 1;
        let record = match &mut self.format {
            Format::Pcap(header) => header.read_packet(&mut self.stream),
            Format::Pcapng(section) => section.read_packet(&mut self.stream),
        };
        let record = record.with_context(|| format!("{}: packet {}", self.name, self.count));
        record.transpose().map(|record| record.inspect(|record| self.warn_of_a_cut(record)))
    }
}

impl Format {
    fn read(stream: &mut Stream) -> Result<Format> {
        match stream.magic() {
            pcapng::MAGIC => Ok(Format::Pcapng(pcapng::Section::default())),
            magic if pcap::is_magic(magic) => {
                pcap::Header::read(stream).map(Format::Pcap).context("the header")
            }
            [] => bail!("it is empty, and so neither a pcap nor a pcapng file"),
            _ => bail!("this is neither a pcap nor a pcapng file, plain or in gzip"),
        }
    }
}
