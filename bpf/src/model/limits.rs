//! The most that a program may bring. Each is checked before work that depends on it starts.

/// The bytes of an object file, of bytecode or of assembly.
pub const MAX_INPUT_BYTES: usize = 256 << 20;
/// The instructions of an input, where `lddw` counts twice.
pub const MAX_INSTRUCTIONS: usize = 2_000_000;
/// The bytes of all data sections together.
pub const MAX_DATA_BYTES: usize = 1 << 30;
/// The bytes of a function's frame, which is as far as an instruction's offset reaches.
pub const MAX_FRAME_BYTES: usize = 32 << 10;
/// The bytes of a name. Of a longer one in an object file, only so many are read.
pub const MAX_NAME_BYTES: usize = 512;
/// The maps of an input.
pub const MAX_MAPS: usize = 1024;
/// The bytes of a map's key.
pub const MAX_KEY_BYTES: usize = 512;
/// The bytes of a full map's keys and values, for one CPU.
pub const MAX_MAP_BYTES: usize = 1 << 30;
/// The bytes of a format for `bpf_printk`, with its terminator. A longer one is invalid.
pub const MAX_FORMAT_BYTES: usize = 4096;
/// The bytes of a packet. An XDP program sees no more of a longer one.
pub const MAX_PACKET_BYTES: usize = 1 << 30;
/// The bytes that a compile may work with, unless [`CompileOptions::memory`](crate::CompileOptions::memory)
/// says otherwise.
pub const DEFAULT_COMPILE_MEMORY: usize = 2 << 30;
