//! Takes each helper through its errors and its limits, in random sequences. `programs/helpers.c` makes the calls.

use std::collections::BTreeSet;

use fastrand::Rng;
use stillpoint_tests::bpf::Clang;
use stillpoint_tests::repository;

use crate::script::{Case, Step};
use crate::{compare, packets};

/// As in the C.
const STEPS: usize = 6;
const DATA: usize = 64;

/// Some calls of one helper.
struct Calls {
    helper: u32,
    /// The numbers to choose each argument from.
    arguments: &'static [&'static [i64]],
    /// Makes the start of the bytes that it gets. The rest are random.
    data: fn(&mut Rng) -> Vec<u8>,
    /// Results that Linux must have given, so that the arguments are known to reach them.
    results: &'static [i64],
}

const fn calls(
    helper: u32,
    arguments: &'static [&'static [i64]],
    results: &'static [i64],
) -> Calls {
    Calls { helper, arguments, data: |_| Vec::new(), results }
}

const LENGTHS: &[i64] = &[1, 2, 7, 20, 64];
const OFFSETS: &[i64] = &[0, 0, 1, 12, 14, 33, 54, 70, 0xffff, 0x1_0000, 0x7fff_ffff, -1];
const MOSTLY_ZERO: &[i64] = &[0, 0, 0, 0, 0, 0, 1, 1 << 32];
const SUMS: &[i64] = &[0, 0, 1, 0xffff, 0xc1b6, 0x1234_5678, 0xffff_ffff, 0x7_0000_fffe];
const SUM_OFFSETS: &[i64] = &[0, 24, 24, 40, 40, 50, 25, 300, 0x1_0000];
const SAMPLES: &[i64] =
    &[0, 0, 1, 2, 0xffff_ffff, 14 << 32, 33 << 32 | 0xffff_ffff, 0xf_ffff << 32, 1 << 52];
const PERF_OUTPUT: Calls = calls(25, &[SAMPLES, &[0, 1, 4, 13, 64]], &[0, -2, -7, -14, -22]);
const LOAD: Calls = calls(26, &[OFFSETS, LENGTHS], &[0, -14]);
const LOAD_RELATIVE: Calls = calls(68, &[OFFSETS, LENGTHS, &[0, 1, 2]], &[0, -14]);
const FIB_LOOKUP: Calls = Calls {
    data: |random| {
        let mut query = vec![0; 48];
        (query[0], query[8]) = (random.choice([2, 2, 10, 10, 0]).unwrap(), random.u8(..3));
        query[random.choice([16, 32]).unwrap()..][..2]
            .copy_from_slice(&random.choice([[32, 1], [255, 2], [254, 128]]).unwrap());
        query
    },
    ..calls(69, &[&[63, 64, 64, 64, 64], &[0, 0, 1, 2, 9, 63, 64]], &[4, 5, -19, -22, -97])
};

/// IPv4 on a host that has [routes](Step::AddRoutes).
const ROUTES: &[Calls] = &[Calls {
    data: |random| {
        let mut query = vec![0; 52];
        (query[0], query[8], query[32], query[35]) = (2, 1, 10, 1);
        query[6] = random.choice([0, 0, 68, 69, 71]).unwrap();
        query[12] = random.choice([0, 0x10, 0x13]).unwrap();
        query[33] = random.choice([2, 2, 3, 3, 3, 4, 5, 6, 7, 8]).unwrap();
        query[48] = random.choice([254, 254, 9]).unwrap();
        query
    },
    ..calls(69, &[&[64], &[0, 1, 4, 4, 6, 9, 13, 20, 36]], &[0, 1, 2, 3, 4, 7, 8])
}];

const XDP: &[Calls] = &[
    calls(1, &[&[0, 1, 3, 4, 1000], &[0, 1, 2]], &[-1, 0, 1]),
    calls(23, &[&[0, 1, 7], MOSTLY_ZERO], &[0, 4]),
    PERF_OUTPUT,
    calls(28, &[&[0, 4, 6, 20, 256], &[0, 4, 20, 256, 260], SUMS], &[-22]),
    calls(44, &[&[-217, -216, -212, -20, -4, -1, 0, 1, 3, 20, 40, 1 << 31, 1 << 32]], &[0, -22]),
    calls(
        51,
        &[&[0, 1, 3, 1000, 1 << 32], &[0, 1, 2, 3, 4, 8, 16, 24, 32], &[0, 1, 2, 3]],
        &[0, 1, 2, 3, 4],
    ),
    calls(54, &[&[-220, -216, -32, -4, -4, -3, 0, 4, 8]], &[0, -13, -22]),
    calls(65, &[&[-1000, -40, -3, -1, 0, 1, 100, 3466, 3467, 3506, 3507, 1 << 31]], &[0, -22]),
    FIB_LOOKUP,
    calls(188, &[], &[14]),
    calls(189, &[OFFSETS, LENGTHS], &[0, -14, -22]),
    calls(190, &[OFFSETS, LENGTHS], &[0, -14, -22]),
];

const SOCKET: &[Calls] = &[PERF_OUTPUT, LOAD, LOAD_RELATIVE];

const TC_BYTES: &[Calls] = &[
    calls(9, &[OFFSETS, LENGTHS, &[0, 1, 2, 3, 4]], &[0, -14, -22]),
    calls(10, &[SUM_OFFSETS, SUMS, SUMS, &[0, 2, 2, 4, 4, 1, 16]], &[0, -14, -22]),
    calls(
        11,
        &[SUM_OFFSETS, SUMS, SUMS, &[0, 2, 4, 0x10, 0x22, 0x24, 0x62, 0x94, 0x23, 0x100]],
        &[0, -14, -22],
    ),
    calls(13, &[&[0, 1, 1, 2], &[0, 1, 2]], &[0, -22]),
    calls(23, &[&[0, 1, 7], &[0, 1, 2]], &[2, 7]),
    PERF_OUTPUT,
    LOAD,
    calls(32, &[&[0, 1, 2, 3, 4, 1 << 32]], &[0, -22]),
    calls(34, &[], &[0, 9, 256]),
    calls(39, &[OFFSETS], &[0, -12]),
    calls(40, &[SUMS], &[-524]),
    calls(41, &[], &[0]),
    calls(48, &[&[0, 9]], &[0]),
    FIB_LOOKUP,
    calls(135, &[&[0, 1, 2, 3, 4]], &[0, -13, -22]),
    calls(152, &[&[1], &[0, 19, 20, 64], MOSTLY_ZERO], &[2, 7]),
    calls(155, &[&[1], MOSTLY_ZERO], &[2, 7]),
];

const ROOM_FLAGS: &[i64] = &[
    0,
    0,
    0,
    0,
    1,
    32,
    2,
    2,
    4,
    6,
    2 | 8,
    4 | 16,
    2 | 24,
    8,
    2 | 64,
    14 << 56 | 64 | 16 | 2,
    128,
    256,
    384,
    512,
];

const TC_SIZES: &[Calls] = &[
    calls(18, &[&[0x0081, 0xa888, 0], &[5, 0xf123, 1 << 16]], &[0]),
    calls(19, &[], &[0, -12]),
    calls(31, &[&[0x0008, 0xdd86, 0x0008, 0xdd86, 0], MOSTLY_ZERO], &[0, -12, -22, -524]),
    calls(34, &[], &[256]),
    calls(
        38,
        &[&[0, 13, 14, 20, 33, 40, 60, 100, 300, 16050, 16064, 16065], MOSTLY_ZERO],
        &[0, -22, -524],
    ),
    calls(43, &[&[0, 1, 14, 20, 300, 16000, 16064, -1], MOSTLY_ZERO], &[0, -22]),
    calls(
        50,
        &[&[0, 8, 20, 20, 50, 300, 4095, 4096], &[0, 0, 1, 1, 1, 2], ROOM_FLAGS],
        &[0, -12, -14, -22, -114, -524],
    ),
    calls(50, &[&[-1, -8, -8, -20, -20, -40, -4095, 1 << 31], &[0, 1], ROOM_FLAGS], &[0]),
    LOAD_RELATIVE,
];

const KEY_SIZES: &[i64] = &[8, 22, 24, 28, 44, 44, 44, 43];

const TC_TUNNELS: &[Calls] = &[
    calls(20, &[KEY_SIZES, &[0, 1, 16, 17, 2]], &[0, -22, -71]),
    Calls {
        // Most have no flags in the struct, and no flow label.
        data: |random| {
            (0..28)
                .map(|at| if at < 22 || random.u8(..20) == 0 { random.u8(..) } else { 0 })
                .collect()
        },
        ..calls(21, &[KEY_SIZES, &[0, 0, 1, 1, 2, 5, 8, 17, 32]], &[0, -22])
    },
    calls(29, &[LENGTHS], &[4, -2, -12]),
    calls(30, &[&[4, 4, 4, 6, 20, 252, 256]], &[0, -12, -22]),
];

/// Prefixes of 9 bytes, which often share their start and often differ right at their end.
fn prefix(random: &mut Rng) -> Vec<u8> {
    let len: u32 = random.choice([0, 1, 2, 7, 8, 9, 63, 64, 65, 71, 72, 72, 73]).unwrap();
    let mut byte = || random.choice([0, 0, 0x01, 0x80, 0xc0]).unwrap();
    [&len.to_le_bytes()[..], &[byte(), byte(), 1, 2, 3, 4, 5, byte(), byte()]].concat()
}

const PREFIXES: &[Calls] = &[
    Calls { data: prefix, ..calls(1, &[], &[-1]) },
    Calls {
        data: prefix,
        ..calls(2, &[&[100, 200, 300], &[0, 0, 0, 1, 2, 3, 4]], &[0, -2, -17, -22, -28])
    },
    Calls { data: prefix, ..calls(3, &[], &[0, -2, -22]) },
];

const MAPS: &[Calls] = &[
    calls(87, &[&[0, 1], &[0, 0, 0, 2, 2, 1, 3, 4]], &[0, -7, -22]),
    calls(87, &[&[0, 1], &[0, 2]], &[0]),
    calls(88, &[&[0, 1]], &[0, -2]),
    calls(89, &[&[0, 1]], &[0, -2]),
    calls(93, &[&[0, 1, 2], &[0, 1]], &[-1]),
    calls(94, &[&[0, 1, 2], &[0, 1], &[0, 4, 5, 6, 7]], &[0, -7, -17, -22]),
    calls(195, &[&[0, 1, 2], &[0, 1]], &[-1, 1]),
];

const RING: &[Calls] = &[
    calls(130, &[&[0, 1, 8, 9, 64, 2600, 4080, 4081, 4200], &[0, 0, 1, 2, 3, 4]], &[0, -11, -22]),
    calls(131, &[MOSTLY_ZERO, &[0, 0, 0, 1, 2, 4], &[0, 1], SUMS], &[0, 1, 2]),
    calls(134, &[&[0, 1, 2, 3, 4]], &[0, 4096]),
];

fn number(random: &mut Rng) -> Vec<u8> {
    let digits = "0 7 089 0x 0xg 0X1f ff 123abc 9223372036854775807 9223372036854775808 9223372036854775809 \
                  18446744073709551615 18446744073709551616 +1 x";
    let before = random.choice(["", "", "", "", " \t\n", "-", " -", "- ", "--"]).unwrap();
    [before, random.choice(digits.split(' ').collect::<Vec<_>>()).unwrap(), "\0"].concat().into()
}

fn word(random: &mut Rng) -> Vec<u8> {
    random
        .choice(["\0", "still\0", "stillpoint\0", "sti\0", "stilm\0", "\u{e9}t\u{e9}\0"])
        .unwrap()
        .into()
}

const BASES: &[i64] = &[0, 0, 0, 8, 10, 10, 16, 2, 32];
/// 1 stands for an object. The last is a hole in the kernel's half of the addresses.
const ADDRESSES: &[i64] = &[1, 1, 1, 0, 4096, 1 << 60, -(1 << 42)];

const NUMBERS: &[Calls] = &[
    Calls { data: number, ..calls(105, &[&[1, 2, 64, 64, 64, 64], BASES], &[1, 19, -22, -34]) },
    Calls { data: number, ..calls(106, &[&[1, 2, 64, 64, 64, 64], BASES], &[1, 20, -22, -34]) },
];

const TEXT: &[Calls] = &[
    calls(113, &[&[1, 8, 56], ADDRESSES], &[0, -14, -34]),
    Calls { data: word, ..calls(115, &[&[0, 1, 6, 56], ADDRESSES], &[0, 1, 6, -14, -34]) },
    calls(118, &[], &[1]),
    calls(125, &[], &[1]),
    calls(160, &[], &[1]),
    Calls {
        data: word,
        ..calls(165, &[&[0, 1, 2], &[0, 1, 10, 30, 52, 64], SUMS, &[65, 0]], &[2608])
    },
    calls(177, &[&[0, 1, 1], &[0, 7, 24, 32, 32], SUMS, &[65]], &[-22]),
    Calls { data: word, ..calls(182, &[&[1, 4, 5, 64]], &[-1, 0, 1]) },
    calls(208, &[], &[1]),
];

fn step(table: &[Calls], random: &mut Rng) -> Vec<u8> {
    let Calls { helper, arguments, data, .. } = random.choice(table).unwrap();
    let arguments = (0..4).map(|at| arguments.get(at).map_or(0, |&it| *random.choice(it).unwrap()));
    let mut bytes: Vec<u8> =
        [i64::from(*helper)].into_iter().chain(arguments).flat_map(i64::to_le_bytes).collect();
    let start = data(random);
    bytes.extend(start.into_iter().chain(std::iter::repeat_with(|| random.u8(..))).take(DATA));
    bytes
}

/// The host's changes to the maps that programs redirect through, which leave each with an entry or two.
fn targets() -> Vec<Step> {
    let bytes = |number: u32| number.to_le_bytes().to_vec();
    let updates = [
        ("devices", [(0, 1), (1, 1), (1, 0), (3, 1), (4, 1)].as_slice()),
        ("hashed_devices", &[(1000, 1), (1, 0), (1, 1), (3, 1), (1, 1)]),
        ("cpus", &[(0, 64), (0, 0), (0, 32), (2, 64)]),
        ("sockets", &[(1, 0), (4, 0)]),
    ];
    let steps = |(map, updates): (&str, &[(u32, u32)])| {
        let updates =
            updates.iter().map(|&(key, value)| Step::Update(map.into(), bytes(key), bytes(value)));
        updates.chain([2, 9].map(|key| Step::Delete(map.into(), bytes(key)))).collect::<Vec<_>>()
    };
    updates.into_iter().flat_map(steps).collect()
}

fn case(object: &[u8], program: &str, table: &[Calls], runs: usize) -> Case {
    let frames = if matches!(program, "tc" | "socket") {
        packets::for_sk_buff()
    } else {
        packets::whole_and_cut()
    };
    let (mut random, mut steps) = (Rng::with_seed(runs as u64), targets());
    steps.push(Step::Update("queue".into(), Vec::new(), vec![7; 8]));
    for run in 1..=runs {
        steps.extend((0..STEPS as u32).map(|at| {
            Step::Update("steps".into(), at.to_le_bytes().into(), step(table, &mut random))
        }));
        steps.push(Step::Run(format!("run_{program}"), random.choice(&frames).unwrap().clone()));
        if run % 25 == 0 {
            let maps = "devices hashed_devices cpus prefixes queue stack guarded_array guarded_hash per_cpu";
            steps.extend(maps.split(' ').map(|map| Step::ShowMap(map.into())));
        }
    }
    Case {
        name: program.into(),
        object: object.into(),
        programs: vec![format!("run_{program}")],
        steps,
        ..Case::default()
    }
}

/// Each helper that was called, with each of its results.
fn results(transcript: &[String]) -> BTreeSet<(u32, i64)> {
    let reports =
        transcript.iter().filter_map(|line| hex::decode(line.strip_prefix("event reports ")?).ok());
    let result = |report: Vec<u8>| {
        (
            u32::from_le_bytes(*report.first_chunk().unwrap()),
            i64::from_le_bytes(*report[40..].first_chunk().unwrap()),
        )
    };
    reports.map(result).collect()
}

#[test]
fn every_helper_gives_what_linux_does() {
    // Calls that are merged would have no constant map, and so none of them would be direct.
    let unmerged = ["-mllvm", "-sink-common-insts=false", "-mllvm", "-enable-tail-merge=false"];
    let clang =
        Clang::default().with(&["-mcpu=v3", "-I/usr/include/x86_64-linux-gnu"]).with(&unmerged);
    let object = clang.file(&repository().join("host-tests/tests/linux/programs/helpers.c"));
    let plan = [
        ("xdp", XDP, 300),
        ("socket", SOCKET, 50),
        ("tc", TC_BYTES, 300),
        ("tc", TC_SIZES, 500),
        ("tc", TC_TUNNELS, 100),
        ("maps", PREFIXES, 200),
        ("maps", MAPS, 100),
        ("maps", RING, 60),
        ("text", NUMBERS, 200),
        ("text", TEXT, 200),
        ("xdp", ROUTES, 30),
        ("tc", ROUTES, 60),
    ];
    let mut cases = plan.map(|(program, table, runs)| case(&object, program, table, runs));
    cases.iter_mut().rev().take(2).for_each(|case| case.steps.insert(0, Step::AddRoutes));
    let Some(transcripts) = compare(&cases) else { return };
    let mut missed = Vec::new();
    for ((program, table, _), transcript) in plan.into_iter().zip(transcripts) {
        let wanted =
            table.iter().flat_map(|it| it.results.iter().map(|&result| (it.helper, result)));
        let seen = results(&transcript);
        missed.extend(wanted.filter(|it| !seen.contains(it)).map(|it| (program, it)));
    }
    assert!(missed.is_empty(), "these helpers never gave these results: {missed:?}");
}
