//! Generated programs show the same whether they are interpreted or compiled.

use stillpoint_codegen::Tier;

use crate::{compiled, failing, generate, interpreted, run, stressed};

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect("the setting is a number"))
}

/// `STILLPOINT_PROGRAMS` and `STILLPOINT_SEED` choose others, as for the other generators.
#[test]
fn the_interpreter_and_the_jit_agree() {
    let (first, count) = (setting("STILLPOINT_SEED", 0), setting("STILLPOINT_PROGRAMS", 20));
    let [mut finished, mut exits, mut invalidated] = [0; 3];
    for seed in first..first + count {
        let source = generate::program(seed);
        let (expected, _) = run(&source, interpreted());
        assert_eq!(expected.syntax_errors, None, "seed {seed}:\n{source}");
        finished += u64::from(expected.runtime_error.is_none());
        let jit = compiled(
            if seed % 5 == 4 { Tier::Fast } else { Tier::Opt },
            [0, 2, 5][seed as usize % 3],
        );
        for options in [stressed(jit, seed % 2 * (1 + seed % 16)), failing(jit, seed)] {
            let (shown, stats) = run(&source, options);
            let first_difference =
                shown.output.lines().zip(expected.output.lines()).position(|it| it.0 != it.1);
            assert!(
                shown == expected,
                "{source}\nseed {seed} differs at line {first_difference:?} of its output, or in {:?} for {:?}, with {options:?}",
                shown.runtime_error,
                expected.runtime_error,
            );
            (exits, invalidated) = (exits + stats.exits, invalidated + stats.invalidated_frames);
        }
    }
    println!(
        "{finished} of {count} finished; {exits} side exits, {invalidated} invalidated frames"
    );
    assert!(finished * 4 > count * 3 && exits > 10 * count && invalidated > count);
}
