//! Gives random orders to the programs of `programs/control.c`.

use std::collections::BTreeSet;

use fastrand::Rng;
use stillpoint_tests::bpf::Clang;
use stillpoint_tests::repository;

use crate::compare;
use crate::script::{Case, Step};

/// A frame of IPv4 with small numbers for its addresses, and `payload` behind its headers.
fn frame(random: &mut Rng, payload: &[u8]) -> Vec<u8> {
    let mut frame: Vec<u8> = (0..12).map(|_| random.u8(..6)).collect();
    frame.extend([8, 0, 0x45]);
    frame.extend((1..20).map(|_| random.u8(..)));
    frame.extend(payload);
    frame
}

fn steps(random: &mut Rng) -> Vec<Step> {
    let mut steps = Vec::new();
    for round in 0..240 {
        let mut orders = frame(random, &[]);
        // Some chains go on until they are cut off.
        if round % 4 == 0 {
            orders[..6].iter_mut().for_each(|order| *order &= 2);
        }
        let program = ["again", "nested", "inner", "loops", "loops"][round % 5];
        steps.push(Step::Run(program.into(), orders));
    }
    for base in [0, -0x10_0000, -0x20_0000] {
        for (offset, size) in [-1i32, 0, 23, 24, 25, 35, 36, 37, 38, 39]
            .into_iter()
            .zip([1, 2, 4].into_iter().cycle())
        {
            let orders = frame(random, &[&(base + offset).to_be_bytes()[..], &[size]].concat());
            steps.extend(
                ["load_in_tc", "load_in_socket"].map(|it| Step::Run(it.into(), orders.clone())),
            );
        }
    }
    steps.push(Step::Run("relocated".into(), frame(random, &[])));
    steps.extend(["red", "green", "fallback", "sums", "recent"].map(|it| Step::ShowMap(it.into())));
    for map in ["programs", "programs", "by_hash", "by_index"] {
        steps.push(Step::Delete(map.into(), vec![1, 0, 0, 0]));
    }
    steps.push(Step::Run("again".into(), vec![1; 14]));
    steps
}

#[test]
fn control_flow_is_linuxs() {
    let programs =
        ["again", "last", "nested", "inner", "loops", "load_in_tc", "load_in_socket", "relocated"];
    let source = repository().join("host-tests/tests/linux/programs/control.c");
    let case = Case {
        name: "control".into(),
        object: Clang::default().with(&["-I/usr/include/x86_64-linux-gnu"]).file(&source),
        programs: programs.map(String::from).into(),
        steps: steps(&mut Rng::with_seed(1)),
        ..Case::default()
    };
    let Some(transcripts) = compare(&[case]) else { return };
    let runs = transcripts[0].iter().filter_map(|line| line.strip_prefix("verdict "));
    let results: BTreeSet<i32> = runs
        .clone()
        .map(|run| run.split(' ').next().unwrap().parse::<u32>().unwrap() as i32)
        .collect();
    assert!(results.is_superset(&[-22, -7, -2, 0, 1, 2].into()), "{results:?}");
    // `again` has counted a run for each tail call that Linux allows, and one more.
    assert!(runs.clone().any(|run| run.split(' ').nth(2).unwrap().get(24..28) == Some("0822")));
}
