//! Feeds pcap-parser's functions one header or block at a time. Its own readers take a pipe's first
//! write for the whole header, and drop the cause of an I/O error.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use flate2::read::MultiGzDecoder;
use pcap_parser::nom::{self, IResult, Needed};

/// The largest block that is read, which is libpcap's limit too.
const MAX_BLOCK: usize = 16 << 20;
const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];

pub const MALFORMED: &str = "its block is malformed";

type ByteSource = Box<dyn Read>;

/// The bytes of a capture, decompressed.
pub struct Stream {
    input: BufReader<ByteSource>,
    magic: Vec<u8>,
    block: Vec<u8>,
}

impl Stream {
    /// A file, or with no path standard input.
    pub fn open(path: Option<&Path>) -> io::Result<Stream> {
        let (mut magic, mut input) = peek(match path {
            Some(path) => Box::new(File::open(path)?),
            None => Box::new(io::stdin()),
        })?;
        if magic.starts_with(GZIP_MAGIC) {
            (magic, input) = peek(Box::new(MultiGzDecoder::new(input)))?;
        }
        Ok(Stream { input: BufReader::with_capacity(64 << 10, input), magic, block: Vec::new() })
    }

    /// The first four bytes, or as many as there are.
    pub fn magic(&self) -> &[u8] {
        &self.magic
    }

    /// The next block, unless the stream ends before it. `lacking` says how many more bytes it takes
    /// to get further with the start of a block, and 0 for a whole one.
    pub fn block(&mut self, lacking: impl Fn(&[u8]) -> Result<usize>) -> Result<Option<&mut [u8]>> {
        self.block.clear();
        while let wanted @ 1.. = lacking(&self.block)? {
            let fits = wanted <= MAX_BLOCK - self.block.len();
            ensure!(fits, "it claims more than the limit of {} MiB", MAX_BLOCK >> 20);
            let count = self.input.by_ref().take(wanted as u64).read_to_end(&mut self.block)?;
            if self.block.is_empty() {
                return Ok(None);
            }
            ensure!(count == wanted, "the file ends in the middle of it");
        }
        Ok(Some(&mut self.block))
    }
}

/// The first four bytes of `input`, and all of it.
fn peek(mut input: ByteSource) -> io::Result<(Vec<u8>, ByteSource)> {
    let mut start = Vec::new();
    input.by_ref().take(4).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(input))))
}

/// How many more bytes a parser asks for.
pub fn lacking<T, E>(parsed: IResult<&[u8], T, E>) -> Result<usize> {
    match parsed {
        Ok(_) => Ok(0),
        Err(nom::Err::Incomplete(Needed::Size(count))) => Ok(count.get()),
        Err(_) => bail!(MALFORMED),
    }
}

/// What a parser made of a whole block.
pub fn whole<T, E>(parsed: IResult<&[u8], T, E>) -> Result<T> {
    let Ok((_, value)) = parsed else { bail!(MALFORMED) };
    Ok(value)
}
