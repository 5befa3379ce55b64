//! eBPF assembly.

#![no_main]

use stillpoint_bpf::Image;
use stillpoint_fuzz::{exercise, with_memory};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    with_memory(|memory| {
        exercise(Image::from_assembly(&String::from_utf8_lossy(input), memory), memory)
    });
});
