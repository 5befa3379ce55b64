//! The initial bytes of a data section, in which a long stretch of zeros takes no memory.

use core::ops::Range;

use stillpoint_mem::{Fallible, Memory, Vec};

const WORD: u32 = 8;
/// A gap of up to this many zeros is cheaper to store than to skip.
const SHORT_GAP: u32 = 32;

/// Consecutive bytes that are stored.
#[derive(Clone, Copy, Debug)]
struct StoredRun {
    /// Its offset in the section: a multiple of 8. No two runs share a word.
    at: u32,
    /// Where it starts in [`InitialBytes::bytes`]. It ends where the next run starts.
    start: u32,
}

/// Runs of bytes, in order. All that lies between and after them is zero.
#[derive(Debug)]
pub struct InitialBytes<'a> {
    runs: Vec<'a, StoredRun>,
    bytes: Vec<'a, u8>,
}

impl<'a> InitialBytes<'a> {
    pub fn new(memory: Memory<'a>) -> Self {
        InitialBytes { runs: Vec::new(memory), bytes: Vec::new(memory) }
    }

    pub fn try_clone<'b>(&self, memory: Memory<'b>) -> Fallible<InitialBytes<'b>> {
        let runs = Vec::from_slice(&self.runs, memory)?;
        Ok(InitialBytes { runs, bytes: Vec::from_slice(&self.bytes, memory)? })
    }

    /// Puts `bytes` at the offset `at`, which is past all earlier ones.
    pub fn append(&mut self, at: u32, bytes: &[u8]) -> Fallible {
        if bytes.is_empty() {
            return Ok(());
        }
        let stored = self.bytes.len() as u32;
        let run = match self.runs.last() {
            Some(&last) if at - (last.at + (stored - last.start)) <= SHORT_GAP => last,
            _ => {
                let run = StoredRun { at: at - at % WORD, start: stored };
                self.runs.push(run).map(|()| run)?
            }
        };
        self.bytes.resize((run.start + (at - run.at)) as usize, 0)?;
        self.bytes.extend_from_slice(bytes)
    }

    /// Puts `bytes` at the offset `at`, in place of what is there.
    pub fn replace(&mut self, at: u32, bytes: &[u8]) -> Fallible {
        let (mut new, end) = (Self::new(*self.bytes.allocator()), at as usize + bytes.len());
        for (start, run) in self.runs() {
            new.append(start as u32, &run[..run.len().min((at as usize).saturating_sub(start))])?;
        }
        new.append(at, bytes)?;
        for (start, run) in self.runs() {
            let skipped = run.len().min(end.saturating_sub(start));
            new.append((start + skipped) as u32, &run[skipped..])?;
        }
        *self = new;
        Ok(())
    }

    /// The 8 bytes at the offset `at`, if one call of [`append`](Self::append) stored them.
    pub fn word_mut(&mut self, at: u32) -> Option<&mut [u8; 8]> {
        let index = self.runs.partition_point(|run| run.at <= at).checked_sub(1)?;
        let (span, skipped) = (self.span(index), at - self.runs[index].at);
        self.bytes[span].get_mut(skipped as usize..)?.first_chunk_mut()
    }

    /// Each run, with its offset in the section.
    pub fn runs(&self) -> impl Iterator<Item = (usize, &[u8])> {
        self.runs_from(0)
    }

    /// The stored ones among the 8-byte `words`, each with its number. One may be cut short.
    pub fn words(&self, words: Range<u32>) -> impl Iterator<Item = (u32, &[u8])> {
        let Range { start, end } = words;
        let first = self.runs.partition_point(|run| run.at / WORD <= start).saturating_sub(1);
        let from_start = self.runs_from(first).flat_map(move |(at, bytes)| {
            let first = at as u32 / WORD;
            let skipped = start.saturating_sub(first);
            (first + skipped..).zip(bytes.chunks(WORD as usize).skip(skipped as usize))
        });
        from_start.take_while(move |&(word, _)| word < end)
    }

    fn runs_from(&self, first: usize) -> impl Iterator<Item = (usize, &[u8])> {
        let run = |index: usize| (self.runs[index].at as usize, &self.bytes[self.span(index)]);
        (first..self.runs.len()).map(run)
    }

    fn span(&self, index: usize) -> Range<usize> {
        let end = self.runs.get(index + 1).map_or(self.bytes.len(), |next| next.start as usize);
        self.runs[index].start as usize..end
    }
}
