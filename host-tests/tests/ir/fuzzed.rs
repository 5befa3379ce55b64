//! The inputs that the differential fuzzer starts from.

use stillpoint_tests::fuzzed::{Program, first_input};

#[test]
fn most_first_inputs_of_each_language_are_compared() {
    let mut compared = [0; 4];
    for seed in 0..120 {
        let program = Program::decode(&first_input(seed)).unwrap();
        // SAFETY: a crash fails the test.
        let verdict = unsafe { program.compare() };
        compared[seed as usize % 4] +=
            u32::from(verdict.unwrap_or_else(|how| panic!("{how}\n{program}")));
    }
    assert!(compared.iter().all(|&count| count >= 20), "{compared:?} of 30 each");
}
