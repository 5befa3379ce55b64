//! The largest input that the compiler takes.

/// Instructions, parameters and constants in one function.
pub const VALUES: usize = 1 << 26;
/// Parameters of one signature.
pub const PARAMS: usize = 1 << 12;
/// Bytes that one signature passes in memory.
pub const BYTES_IN_MEMORY: u64 = 1 << 16;
/// Bytes in all the slots of one function.
pub const SLOT_BYTES: u64 = 1 << 26;
/// Deopt values of one call, over all its frames.
pub const DEOPT_VALUES: usize = 1 << 16;
/// The most arguments of a tail call that go in general registers, and the most in SSE registers.
pub const TAIL_ARGUMENTS: [usize; 2] = [6, 8];
