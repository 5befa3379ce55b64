//! Counts the instructions that a call of `Instance::run` takes, with default settings, under callgrind.
//!
//! It prints a name and a count on each line, with a tab between them. The counts include the host's loop.

use std::env;
use std::hint::black_box;
use std::process::Command;

use stillpoint_bpf::{Image, Instance, Limits, Program, Verdict};
use stillpoint_tests::bpf::{Clang, Engine, TestHost, assemble, helpers, read_elf, xdp_filter};

const CALLS: u64 = 10_000;

/// It loads the word that the lookups use as their key, and so is what those cost without the lookup.
const BASELINE: &str = "a load";
const LOOKUPS: [&str; 2] = ["a lookup in an array", "a lookup in a hash table"];
const PACKETS: [&str; 4] = [
    "an empty XDP program",
    "xdp-filter, no rules",
    "xdp-filter, 201 rules, dropped",
    "the firewall, a known flow",
];

/// 64 bytes of UDP from port 200 of 192.0.2.200 to port 53 of 10.0.0.2.
fn packet() -> Vec<u8> {
    let ethernet = [2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 200, 8, 0];
    let ip = [0x45, 0, 0, 50, 0, 0, 0, 0, 64, 17, 0, 0, 192, 0, 2, 200, 10, 0, 0, 2];
    [&ethernet[..], &ip, &[0, 200, 0, 53, 0, 30, 0, 0], &[0; 22]].concat()
}

fn instantiate(image: &Image, entries: &[&str]) -> Instance<'static, TestHost> {
    let program = Program::with_entries(image, &helpers(), entries).unwrap();
    Instance::new(&Engine::Opt.prepare(&program).unwrap(), TestHost::default(), &Limits::new())
        .unwrap()
}

/// The instance of a case, its input, and what it must return.
fn set_up(case: &str) -> (Instance<'static, TestHost>, Vec<u8>, u64) {
    let (key, pass) = (7u32.to_le_bytes(), 2);
    assert_eq!(Verdict::from_result(pass), Verdict::Pass);
    if case == BASELINE {
        return (instantiate(&assemble("ldxw r0, [r1]\nexit"), &[]), key.into(), 7);
    }
    if let Some(position) = LOOKUPS.iter().position(|&it| it == case) {
        let kind = ["array", "hash"][position];
        let lookup = "mov r2, r1\nlddw r1, m\ncall 1\njeq r0, 0, +1\nldxw r0, [r0]\nexit";
        let mut instance =
            instantiate(&assemble(&format!(".map m, {kind}, 4, 4, 1024\n{lookup}")), &[]);
        (0..500u32)
            .map(u32::to_le_bytes)
            .for_each(|it| instance.map("m").unwrap().set(&it, &it).unwrap());
        return (instance, key.into(), 7);
    }
    let filter = || {
        read_elf(&std::fs::read(xdp_filter::objects().unwrap().join("xdpfilt_alw_all.o")).unwrap())
    };
    let (instance, verdict) = match PACKETS.iter().position(|&it| it == case).expect("a case") {
        0 => (instantiate(&assemble(".section xdp\nmov r0, 2\nexit"), &[]), pass),
        1 => (instantiate(&filter(), &[]), pass),
        2 => {
            // A rule's flags: 2 is for the destination, and 8 for UDP.
            let mut instance = instantiate(&filter(), &[]);
            for host in 0..200 {
                instance
                    .map("filter_ipv4")
                    .unwrap()
                    .set(&[198, 51, 100, host], &2u64.to_le_bytes())
                    .unwrap();
            }
            instance
                .map("filter_ports")
                .unwrap()
                .set(&[0, 53, 0, 0], &10u64.to_le_bytes())
                .unwrap();
            (instance, 1)
        }
        _ => {
            let object =
                Clang::default().file(&stillpoint_tests::repository().join("examples/firewall.c"));
            let mut instance = instantiate(&read_elf(&object), &["filter", "expire"]);
            instance.map("open_ports").unwrap().set(&[0, 53], &[0; 8]).unwrap();
            (instance, pass)
        }
    };
    (instance, packet(), verdict)
}

/// Only what runs inside this is counted.
#[inline(never)]
#[unsafe(no_mangle)]
fn counted_calls(instance: &mut Instance<'static, TestHost>, input: &mut [u8], expected: u64) {
    for _ in 0..CALLS {
        assert!(matches!(black_box(&mut *instance).run(input), Ok(result) if result == expected));
    }
}

fn count(case: &str) -> u64 {
    let profile = tempfile::NamedTempFile::new().unwrap();
    let output = Command::new("valgrind")
        .args(["--tool=callgrind", "--toggle-collect=counted_calls"])
        .arg(format!("--callgrind-out-file={}", profile.path().display()))
        .arg(env::current_exe().unwrap())
        .arg(case)
        .output()
        .expect("valgrind must be installed");
    assert!(output.status.success(), "{case}: {}", String::from_utf8_lossy(&output.stderr));
    let profile = std::fs::read_to_string(profile).unwrap();
    let total = profile.lines().find_map(|line| line.strip_prefix("totals: ")?.parse::<u64>().ok());
    let total = total.expect("callgrind writes a total");
    assert!(total > 0, "callgrind cannot find `counted_calls`: the binary needs its symbols");
    total / CALLS
}

fn main() {
    if let Some(case) = env::args().nth(1) {
        let (mut instance, mut input, expected) = set_up(&case);
        assert_eq!(instance.run(&mut input), Ok(expected));
        return counted_calls(&mut instance, &mut input, expected);
    }
    PACKETS.iter().for_each(|case| println!("{case}\t{}", count(case)));
    let baseline = count(BASELINE);
    LOOKUPS.iter().for_each(|case| println!("{case}\t{}", count(case) - baseline));
}
