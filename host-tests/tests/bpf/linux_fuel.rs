//! The work of Linux's helpers that their arguments do not show: it takes fuel, and can be stopped.

use stillpoint_alloc::MappedCode;
use stillpoint_bpf::FaultKind::Timeout;
use stillpoint_bpf::*;
use stillpoint_tests::bpf::{Engine, TestHost, compile_c, instantiate, limits, linux_helpers};

use crate::outcome;

const PRELUDE: &str = r#"
    #define HELPER(number, ...) ((long (*)())number)(__VA_ARGS__)
    #define TABLE(kind, K, V, len) struct { __uint(type, kind); __type(key, K); __type(value, V); __uint(max_entries, len); }
    struct guarded { struct bpf_spin_lock { u32 val; } lock; };
    struct prefix { u32 len; u8 bits[256]; };
    TABLE(2, u32, struct guarded, 1) guarded SEC(".maps");
    TABLE(5, u32, u8[8192], 1) per_cpu SEC(".maps");
    TABLE(11, struct prefix, u8, 300) trie SEC(".maps");
    struct { __uint(type, 4); } samples SEC(".maps");
    struct { __uint(type, 27); __uint(max_entries, 1 << 22); } ring SEC(".maps");
    static u32 zero;
    static u8 large[8192];
    static struct prefix deepest = { 2048 };
    #define HELD ({ struct guarded *it = bpf_map_lookup_elem(&guarded, &zero); it->lock.val = 1; it; })
    u64 rounds;
"#;

/// How often a program on each engine starts its `work` before it has spent 100,000, with a frame of 8,000 bytes.
fn rounds(helpers: &Helpers<'static, TestHost>, section: &str, work: &str) -> Vec<u64> {
    let image = compile_c(&format!(
        r#"{PRELUDE} SEC("{section}") u64 entry(void *context) {{ for (;;) ++*(volatile u64 *)&rounds, {work}; }}"#
    ));
    let program = Program::new(&image, helpers).unwrap();
    let count = |engine: Engine| {
        let compile =
            |options: CompileOptions| program.compile(&options.metered(), &MappedCode).unwrap();
        let program = engine.options().map_or(program.clone(), compile);
        let mut instance = instantiate(&program, &limits().cpus(8).fuel(100_000));
        for len in (1..=200u32).filter(|_| work.contains("trie")) {
            instance
                .map("trie")
                .unwrap()
                .set(&[&len.to_le_bytes()[..], &[0; 256]].concat(), &[1])
                .unwrap();
        }
        let (mut buffer, mut rounds) = (vec![0; 16_000], [0; 8]);
        let metadata = if work.contains("HELPER(54") { 4000 } else { 0 };
        let mut frame = Packet::new(&mut buffer, 4004..12_004).with_metadata(metadata);
        assert_eq!(outcome(instance.call_frame(Entry::at(0), &mut frame)), Err(Timeout), "{work}");
        instance.read_global("rounds", &mut rounds).unwrap();
        u64::from_le_bytes(rounds)
    };
    Engine::selected().into_iter().map(count).collect()
}

#[test]
fn every_kind_of_hidden_work_takes_fuel() {
    let helpers = linux_helpers();
    for (section, work, most) in [
        ("xdp", "HELPER(93, HELD)", 1),
        ("xdp", "bpf_map_update_elem(&guarded, &zero, HELD, 4)", 1),
        ("xdp", "HELPER(54, context, 0L), HELPER(44, context, 4L), HELPER(44, context, -4L)", 101),
        ("xdp", "HELPER(65, context, -7200L), HELPER(65, context, 7200L)", 112),
        ("xdp", "HELPER(25, context, &samples, 8000L << 32, large, 0L)", 101),
        ("tc", "HELPER(38, context, 800L, 0L), HELPER(38, context, 8000L, 0L)", 112),
        ("tc", "HELPER(13, context, 1L, 0L)", 101),
        (
            "tc",
            "bpf_map_update_elem(&per_cpu, &zero, large, 0), bpf_map_delete_elem(&per_cpu, &zero)",
            13,
        ),
        ("tc", "HELPER(133, HELPER(131, &ring, 8000L, 0L), 0L)", 101),
        ("tc", "bpf_map_update_elem(&trie, &deepest, large, 0)", 15),
        ("tc", "bpf_map_delete_elem(&trie, &deepest)", 15),
        ("tc", "bpf_map_lookup_elem(&trie, &deepest)", 50),
    ] {
        let counts = rounds(&helpers, section, work);
        assert!(counts.iter().all(|count| (1..=most).contains(count)), "{work}: {counts:?}");
    }
}

#[test]
fn a_helper_of_the_hosts_can_spend_fuel() {
    let mut helpers = linux_helpers();
    helpers.add_direct(500, |call: &mut DirectCall<TestHost>| call.spend(9_000)).unwrap();
    assert!(rounds(&helpers, "xdp", "HELPER(500)").iter().all(|&count| count == 12));
    // The slices of a host that is polled change nothing.
    helpers.on_poll(1_000, |_| Ok(())).unwrap();
    assert!(rounds(&helpers, "xdp", "HELPER(500)").iter().all(|&count| count == 12));
}

#[test]
fn the_host_is_polled_during_a_wait_for_a_lock() {
    for wait in ["HELPER(93, HELD)", "bpf_map_update_elem(&guarded, &zero, HELD, 4)"] {
        let mut helpers = linux_helpers();
        helpers.on_poll(1_000, |_| Err(FaultKind::Trap.into())).unwrap();
        let image = compile_c(&format!("{PRELUDE} u64 entry(void) {{ return {wait}; }}"));
        let program = Program::new(&image, &helpers).unwrap();
        for engine in Engine::selected() {
            let mut instance = instantiate(&engine.prepare(&program).unwrap(), &limits());
            assert_eq!(outcome(instance.run(&mut [])), Err(FaultKind::Trap), "{engine:?}: {wait}");
        }
    }
}

#[test]
fn a_row_of_lookups_in_a_trie_stops_when_the_fuel_is_spent() {
    let row = ["bpf_map_lookup_elem(&trie, &deepest)"; 80].join(", ++*(volatile u64 *)&rounds, ");
    let counts = rounds(&linux_helpers(), "tc", &row);
    assert!(counts.iter().all(|count| (1..=50).contains(count)), "{counts:?}");
}

#[test]
fn long_work_does_not_begin_unless_the_run_can_pay_for_it() {
    for work in [
        "memset(to, 1, sizeof to)",
        "memcpy(to, from, sizeof to)",
        r#"HELPER(165, to, sizeof to, "%99999d", from, 8L)"#,
        "HELPER(105, from, sizeof from, 10L, to)",
        "kept = gc_alloc(200000)",
    ] {
        let image = compile_c(&format!(
            "{PRELUDE} u8 to[100000], from[100000] = {{ [0 ... 99990] = ' ', '1' }}; void *volatile kept;
             u64 entry(void) {{ {work}; return 0; }}"
        ));
        let program = Program::new(&image, &linux_helpers()).unwrap();
        for engine in Engine::selected() {
            let compile = |it: CompileOptions| program.compile(&it.metered(), &MappedCode).unwrap();
            let program = engine.options().map_or(program.clone(), compile);
            let (mut instance, mut to) =
                (instantiate(&program, &limits().fuel(5000)), vec![0; 100_000]);
            assert_eq!(outcome(instance.run(&mut [])), Err(Timeout), "{engine:?}: {work}");
            instance.read_global("to", &mut to).unwrap();
            assert_eq!(to[0], 0, "{engine:?}: {work}");
            let allocated = instance.stats().used_bytes;
            assert!(engine == Engine::Interp || allocated < 100_000, "{engine:?}: {work}");
        }
    }
}
