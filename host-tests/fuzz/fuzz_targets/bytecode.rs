//! Raw eBPF instructions.

#![no_main]

use stillpoint_bpf::Image;
use stillpoint_fuzz::{exercise, with_memory};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    with_memory(|memory| exercise(Image::from_bytecode(input, memory), memory));
});
