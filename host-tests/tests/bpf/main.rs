//! Managed eBPF through its public interface, on every engine.

mod assembly;
mod assembly_maps;
mod conformance;
mod embedding;
mod exhaustion;
mod extensions;
mod far_pointers;
mod faults;
mod frames;
mod full_heap;
mod generated;
mod globals;
mod helpers;
mod instructions;
mod large_frames;
mod loading;
mod long_operations;
mod map_updates;
mod maps;
mod memory_limits;
mod objects;
mod pairs;
mod polls;
mod printk;
mod program_types;
mod rules;
mod speculation;
mod unsupported;
mod work_after_cancel;
mod xdp;

use stillpoint_bpf::{Error, FaultKind, Image, Program};
use stillpoint_tests::bpf::{Engine, assemble, run};

/// Assembly in which `;` separates lines.
fn lines(source: &str) -> String {
    source.replace(';', "\n")
}

/// Runs `image` on every engine, with 64 bytes of zeros.
#[track_caller]
fn check_image(image: &Image, expected: Result<u64, FaultKind>) {
    for engine in Engine::selected() {
        assert_eq!(
            run(image, engine, &mut [0; 64]),
            expected,
            "{engine:?}:\n{}",
            image.disassembly()
        );
    }
}

/// As [`check_image`], for [`lines`] of assembly.
#[track_caller]
fn check(source: &str, expected: Result<u64, FaultKind>) {
    check_image(&assemble(&lines(source)), expected);
}

/// The message with which an input is refused, when it is read or when it is linked.
#[track_caller]
fn refusal(image: Result<Image, Error>) -> String {
    let linked = image.and_then(|image| Program::new(&image, &stillpoint_tests::bpf::helpers()));
    linked.expect_err("it should be refused").to_string()
}
