//! What both generators draw from: constants at the edges of displacements, and a fuzzer's bytes.

use fastrand::Rng;

/// A constant at or near an edge of what an immediate, a displacement or a word can hold, before or
/// after it is scaled.
pub fn far(random: &mut Rng) -> i64 {
    const POWERS: [u32; 16] = [15, 28, 29, 30, 30, 31, 31, 31, 31, 32, 32, 33, 60, 62, 63, 63];
    let power = 1i64 << POWERS[random.usize(..POWERS.len())];
    let reach = 1 << random.u32(..10);
    // One that only just fits is more telling than one that does not: the next sum overflows.
    let inward = if random.u8(..4) == 0 { 0 } else { random.i64(-reach / 2..=reach) };
    let magnitude = power.wrapping_sub(inward);
    if random.bool() { magnitude } else { magnitude.wrapping_neg() }
}

/// What to take from an index, so that after scaling by `scale` and with `offset` added the constants
/// of an address come to a [`far`] one. Now and then it is the index's own constant that is far.
pub fn far_bias(random: &mut Rng, scale: i64, offset: i64) -> i64 {
    if random.u8(..4) == 0 { far(random) } else { offset.wrapping_sub(far(random)) / scale }
}

/// A fuzzer's bytes, as a generator's choices.
///
/// Each record of four bytes chooses one statement and seeds the draws inside it. So a mutation
/// changes, adds or drops one statement, and leaves the others much as they were.
pub struct Tape(std::vec::IntoIter<[u8; 4]>);

impl Tape {
    /// The whole records of `bytes`.
    pub fn new(bytes: &[u8]) -> Tape {
        Tape(Vec::from(bytes.as_chunks().0).into_iter())
    }

    /// How many statements it can still choose.
    pub fn left(&self) -> usize {
        self.0.len()
    }

    /// One of `statements`, with `random` seeded for it. `None` at the end of the tape.
    pub fn choose<T: Copy>(&mut self, random: &mut Rng, statements: &[T]) -> Option<T> {
        let record = self.0.next()?;
        random.seed(u32::from_le_bytes(record).into());
        Some(statements[usize::from(record[0]) % statements.len()])
    }
}
