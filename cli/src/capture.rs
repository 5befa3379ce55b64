//! Reads pcap and pcapng files as a stream, and writes pcap files.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use pcap_parser::traits::{PcapNGPacketBlock, PcapReaderIterator};
use pcap_parser::{
    Block, LegacyPcapBlock, Linktype, PcapBlockOwned, PcapError, PcapHeader, ToVec, create_reader,
};
use stillpoint_kernel::protocol::Packet;

use crate::input;
use crate::output::Output;

/// The largest block of a capture that can be read.
const BUFFER: usize = 1 << 20;
const MICROSECONDS: u64 = 1_000_000;
const NANOSECONDS: u64 = 1_000_000_000;

/// A packet, and when it was captured.
pub struct Record {
    pub time: Duration,
    pub packet: Packet,
}

/// The packets of a capture. An error says which packet is damaged; stop there.
pub struct Reader {
    name: String,
    blocks: Box<dyn PcapReaderIterator + Send>,
    interfaces: Vec<Interface>,
    count: u64,
}

struct Interface {
    link: Linktype,
    units_per_second: u64,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Reader> {
        let name = input::name(path);
        let file = File::open(path).with_context(|| name.clone())?;
        let blocks = create_reader(BUFFER, file)
            .map_err(|_| anyhow!("{name}: this is neither a pcap nor a pcapng file"))?;
        Ok(Reader { name, blocks, interfaces: Vec::new(), count: 0 })
    }

    fn read(&mut self) -> Result<Option<Record>> {
        loop {
            let (size, record) = match self.blocks.next() {
                Ok((size, block)) => (size, interpret(block, &mut self.interfaces)?),
                Err(PcapError::Eof) => return Ok(None),
                Err(PcapError::Incomplete(_)) => {
                    self.blocks.refill().map_err(|error| anyhow!("{error}"))?;
                    continue;
                }
                Err(PcapError::UnexpectedEof) => bail!("the file ends in the middle of it"),
                Err(PcapError::BufferTooSmall) => bail!("it claims more than {BUFFER} bytes"),
                Err(_) => bail!("its block is malformed"),
            };
            self.blocks.consume(size);
            if record.is_some() {
                return Ok(record);
            }
        }
    }
}

impl Iterator for Reader {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Result<Record>> {
        self.count += 1;
        self.read().with_context(|| format!("{}: packet {}", self.name, self.count)).transpose()
    }
}

/// The packet in `block`, if it is one that holds a packet.
fn interpret(block: PcapBlockOwned<'_>, interfaces: &mut Vec<Interface>) -> Result<Option<Record>> {
    let (interface, seconds, units, data) = match &block {
        PcapBlockOwned::Legacy(it) => (0, it.ts_sec, it.ts_usec.into(), it.data),
        PcapBlockOwned::NG(Block::EnhancedPacket(it)) => {
            (it.if_id, 0, u64::from(it.ts_high) << 32 | u64::from(it.ts_low), it.packet_data())
        }
        PcapBlockOwned::NG(Block::SimplePacket(it)) => (0, 0, 0, it.packet_data()),
        other => {
            describe(other, interfaces);
            return Ok(None);
        }
    };
    let interface = interfaces.get(interface as usize).context("its interface is not described")?;
    let link = interface.link;
    ensure!(link == Linktype::ETHERNET, "its link type is {link}, and XDP takes only Ethernet");
    let nanoseconds = u128::from(units) * u128::from(NANOSECONDS);
    let within =
        Duration::from_nanos((nanoseconds / u128::from(interface.units_per_second)) as u64);
    Ok(Some(Record { time: Duration::from_secs(seconds.into()) + within, packet: data.to_vec() }))
}

/// Notes what a block without a packet says about those that follow.
fn describe(block: &PcapBlockOwned<'_>, interfaces: &mut Vec<Interface>) {
    let (link, units_per_second) = match block {
        PcapBlockOwned::LegacyHeader(it) => {
            (it.network, if it.is_nanosecond_precision() { NANOSECONDS } else { MICROSECONDS })
        }
        PcapBlockOwned::NG(Block::InterfaceDescription(it)) => {
            (it.linktype, it.ts_resolution().unwrap_or(MICROSECONDS))
        }
        PcapBlockOwned::NG(Block::SectionHeader(_)) => return interfaces.clear(),
        _ => return,
    };
    interfaces.push(Interface { link, units_per_second });
}

/// A pcap file that is being written.
pub struct Writer(Output);

impl Writer {
    /// Starts a file at `path`, or on standard output.
    pub fn create(path: Option<&Path>) -> Result<Writer> {
        let header = PcapHeader { snaplen: 256 << 10, ..PcapHeader::new() };
        let mut output = Output::create(path)?;
        output.write(&header.to_vec_raw()?)?;
        Ok(Writer(output))
    }

    pub fn write(&mut self, Record { time, packet }: &Record) -> Result<()> {
        let block = LegacyPcapBlock {
            ts_sec: time.as_secs() as u32,
            ts_usec: time.subsec_micros(),
            caplen: packet.len() as u32,
            origlen: packet.len() as u32,
            data: packet,
        };
        self.0.write(&block.to_vec_raw()?)
    }

    pub fn finish(self) -> Result<()> {
        self.0.finish()
    }
}
