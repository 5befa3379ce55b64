//! Programs in eBPF and in the IR, on which both tiers must agree with the interpreter.

#![no_main]

use stillpoint_tests::fuzzed::Program;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some(program) = Program::decode(input) else { return };
    if std::env::var_os("STILLPOINT_PRINT").is_some() {
        println!("{program}");
    }
    // SAFETY: the process is the fuzzer's, to which a crash is a finding.
    if let Err(difference) = unsafe { program.compare() } {
        panic!("{difference}\n{program}");
    }
});
