//! The kernel on four CPUs.

use std::fs;

use stillpoint_tests::bpf::xdp_filter;

use crate::support::{Folder, Outcome, assert_has, figures};

const XDP: &str = "#define STILLPOINT_XDP\n#include <stillpoint.h>\n";

fn shell(folder: &Folder, script: &str) -> Outcome {
    Outcome::of(&mut folder.command("boot --cpus 4"), script)
}

fn packets_by_cpu(output: &str) -> [u64; 4] {
    [0, 1, 2, 3].map(|cpu| *figures(output, &format!("packets_on_cpu{cpu}")).last().unwrap())
}

/// For each line `PREFIX...=HEX,HEX,...`, the first eight bytes of each CPU's value.
fn counters(output: &str, prefix: &str) -> Vec<Vec<u64>> {
    let counter = |value: &str| u64::from_str_radix(&value[..16], 16).unwrap().swap_bytes();
    let lines = output.lines().filter(|line| line.trim().starts_with(prefix));
    lines
        .filter_map(|line| Some(line.split_once('=')?.1.split(',').map(counter).collect()))
        .collect()
}

/// The numbers in the last line such as `9 packets: 2 drop, 7 pass`.
fn verdicts(output: &str) -> Vec<u64> {
    let line = output.lines().rfind(|line| line.contains(" packets: ")).unwrap();
    line.split(' ').filter_map(|word| word.parse().ok()).collect()
}

#[test]
fn the_counters_of_xdp_filter_add_up_across_100_replacements_under_traffic() {
    let Some(objects) = xdp_filter::objects() else { return };
    // With this before the filter, CPUs spend most of their time inside the hook.
    let slow = r#"SEC("xdp") int slow(struct xdp_md *context) {
        for (volatile int i = 0; i < 100000; i++) {}
        return XDP_PASS;
    }"#;
    let folder = Folder::new()
        .with("filter.o", fs::read(objects.join("xdpfilt_alw_ip.o")).unwrap())
        .with("slow.c", format!("{XDP}{slow}"));
    // A rule's value has the flag for destinations, and from bit 6 on its hits.
    let rules: String = (1..=30)
        .map(|host| format!("set filter filter_ipv4 0a0000{host:02x} 0200000000000000\n"))
        .collect();
    let replacements = "replace filter filter.o --tier fast\n".repeat(100);
    let output = shell(
        &folder,
        &format!(
            "load slow.c\nattach slow\nload filter.o\nattach filter\n{rules}\
             flood\n{replacements}flood --stop\nmaps filter\nstats"
        ),
    )
    .success();

    // `flood --stop` fails unless its total is the number of packets that the command sent.
    let [sent, dropped, passed] = verdicts(&output)[..] else { panic!("{output}") };
    let counted = counters(&output, "xdp_stats_map:");
    let sums: Vec<u64> = counted.iter().map(|cpus| cpus.iter().sum()).collect();
    assert_eq!((sums, dropped + passed), (vec![dropped, passed], sent), "{output}");
    let hits = counters(&output, "filter_ipv4:").concat().iter().map(|it| it >> 6).sum::<u64>();
    assert_eq!(hits, dropped);

    assert!(counted.concat().iter().all(|&count| count > 0), "{output}");
    assert!(packets_by_cpu(&output).iter().all(|&count| count > 0), "{output}");
    let overlaps = output.matches("in the middle of a packet").count();
    assert!(overlaps >= 10, "only {overlaps} replacements met a packet");
    assert!(figures(&output, "stack_peak_bytes")[0] < 14 << 10, "{output}");
    assert_eq!(figures(&output, "writable_executable_pages"), [0]);
}

#[test]
fn the_firewall_with_a_table_for_each_cpu_agrees_with_one_table() {
    let folder = Folder::new();
    folder.run("traffic 6000 -o dense").success();
    // A hundred times the gaps, so that connections expire. A record starts with its seconds.
    let (mut capture, mut at) = (folder.read("dense"), 24);
    for number in 0_u32..6000 {
        capture[at..at + 4].copy_from_slice(&(number / 100).to_le_bytes());
        at += 16 + usize::from(capture[at + 8]);
    }
    let folder = folder.with("in", capture);
    let firewall =
        "examples/firewall.c --pcap in --map open_ports:0050=0000000000000000 --show-maps";
    let unexpired = folder.run(&format!("run {firewall}")).success();

    for output in ["--transmitted", "--save"] {
        let options = format!("{firewall} --timer expire --stats {output}");
        let one = folder.run(&format!("run {options} expected"));
        let four =
            folder.run(&format!("boot --cpus 4 --globals per-cpu --show-globals {options} out"));
        assert!(four.success() == one.success() && four.stdout != unexpired);
        assert!(folder.read("out") == folder.read("expected"));
        assert_eq!(counters(&four.stderr, "open_ports:"), counters(&one.stderr, "open_ports:"));
        let connections = &counters(&four.stderr, "connections=")[0];
        assert!(connections.len() == 4 && connections.iter().all(|&count| count > 100));
        assert_eq!(four.stats()["calls"], 6000 + 4 * 59);
    }
}

#[test]
fn events_and_faults_come_in_the_order_of_their_packets() {
    let program = r#"static long (*const output)(void *, void *, u64, u64) = (void *)130;
        struct { __uint(type, 27); __uint(max_entries, 4096); } ports SEC(".maps");
        SEC("xdp") int note(struct xdp_md *context) {
            u8 *packet = (u8 *)(u64)context->data;
            for (volatile int i = 0; i < packet[35] * 20; i++);
            output(&ports, packet + 34, 4, 0);
            return packet[35] % 8 ? XDP_TX : packet[1000 + packet[35]];
        }"#;
    let folder = Folder::new().with("p.c", format!("{XDP}{program}"));
    folder.run("traffic 1500 -o in").success();
    let [one, four] = ["run", "boot --cpus 4"].map(|machine| {
        let outcome =
            folder.run(&format!("{machine} p.c --pcap in --events events --transmitted sent"));
        let logged = outcome.exits(3, &["further faults"]).stderr.lines();
        let faults: Vec<_> =
            logged.filter_map(|line| Some(line.split_once("p: ")?.1.to_owned())).collect();
        (faults, outcome.stdout, folder.read("events"), folder.read("sent"))
    });
    assert!(one.0.len() >= 11 && one.2.len() == 1500 * "ports:00000000\n".len());
    assert_eq!(one.0, four.0);
    assert!(one == four);
}

#[test]
fn globals_are_single_unless_they_are_said_to_be_for_each_cpu_or_shared() {
    let program = r#"u64 packets, ticks;
        SEC("xdp") int count(struct xdp_md *context) {
            return __sync_fetch_and_add(&packets, 1) % 3 ? XDP_PASS : XDP_DROP;
        }
        u64 tick(void) { return ++ticks * 16 + bpf_get_smp_processor_id(); }"#;
    let folder = Folder::new().with("p.c", format!("{XDP}{program}"));
    folder.run("traffic 600 -o in").success();
    let single = folder.run("boot p.c --cpus 4 --pcap in --cflag=-mcpu=v3");
    assert_eq!(single.exits(0, &["one packet at a time"]).stdout, "drop\npass\npass\n".repeat(200));

    let round = |mode| {
        format!(
            "load p.c --globals {mode} --cflag=-mcpu=v3\nattach p\nrun p tick\nsend in\n\
             attach p timer tick --every 0\nsleep 20\ndetach p\nglobals p\nmaps p\nstats\nunload p\n"
        )
    };
    let output = shell(&folder, &["single", "shared", "per-cpu"].map(round).concat()).success();
    assert_has(
        &output,
        &["one packet at a time", "\n0x10\n", "\n0x10\n", "\n0x10,0x11,0x12,0x13\n"],
    );
    assert_eq!((output.matches("at a time").count(), output.matches("no maps").count()), (1, 3));
    let [single, shared, each] = &counters(&output, "packets=")[..] else { panic!("{output}") };
    assert_eq!((&single[..], &shared[..], each.iter().sum()), (&[600][..], &[600][..], 600_u64));
    assert!(each.len() == 4 && each.iter().all(|&count| count > 100), "{output}");
    let ticks = &counters(&output, "ticks=")[2];
    assert!(ticks[0] > 1 && *ticks == [ticks[0]; 4], "{output}");
    assert_eq!(figures(&output, "packets_on_cpu3"), [0, each[3], 2 * each[3]]);
}

#[test]
fn the_clock_of_a_capture_never_goes_back_between_cpus() {
    let program = r#"struct {
            __uint(type, BPF_MAP_TYPE_ARRAY);
            __uint(max_entries, 1);
            __type(key, u32);
            __type(value, u64);
        } latest SEC(".maps");
        SEC("xdp") int rises(struct xdp_md *context) {
            u32 key = 0;
            u64 now = bpf_ktime_get_ns();
            return __sync_lock_test_and_set((u64 *)bpf_map_lookup_elem(&latest, &key), now) <= now ? XDP_PASS : XDP_DROP;
        }"#;
    let folder = Folder::new().with("p.c", format!("{XDP}{program}"));
    folder.run("traffic 1000 -o in").success();
    let verdicts = folder.run("boot p.c --cpus 4 --pcap in --cflag=-mcpu=v3").success();
    assert_eq!(verdicts.matches("pass").count(), 1000);
    // The machine's own clock holds nothing back.
    let live = shell(&folder, "load p.c --cflag=-mcpu=v3\nattach p\nsend in\nstats").success();
    assert!(packets_by_cpu(&live)[1..].iter().all(|&count| count > 100), "{live}");
}

#[test]
fn a_hang_or_an_overflow_is_stopped_on_every_cpu() {
    let program = r#"static int __attribute__((noinline)) down(volatile int n) { return down(n + 1) + n; }
        SEC("xdp") int hang(struct xdp_md *context) { for (volatile int i = 0;; i++); }
        SEC("xdp") int recurse(struct xdp_md *context) { return down(0); }"#;
    let outcome = shell(
        &Folder::new().with("p.c", format!("{XDP}{program}")),
        "load p.c\nattach p xdp hang --timeout 2\ntraffic 40\nstats\ndetach p
         attach p xdp recurse --timeout 60000\ntraffic 6\nstats p\nunload p\ntraffic 5\nstats",
    );
    outcome.exits(0, &["p: timeout", "p.c:4", "further faults", "p: stack overflow"]);
    let output = &outcome.stdout;
    assert_has(output, &["40 packets: 40 aborted", "6 packets: 6 aborted", "5 packets: 5 pass"]);
    assert_eq!((figures(output, "calls"), figures(output, "faults")), (vec![46], vec![46]));
    assert_eq!(outcome.stderr.matches("p: timeout").count(), 10);
    assert!((1..4).all(|cpu| figures(output, &format!("packets_on_cpu{cpu}"))[0] > 0), "{output}");
}

#[test]
fn the_heap_of_every_cpu_gets_idle_time_and_is_freed() {
    let program = "#include <stillpoint.h>\nu8 *volatile kept;
        u64 fill(void) { kept = gc_alloc(100000); return 0; }
        u64 drop(void) { kept = 0; return 0; }";
    let script = "stats\nload p.c --globals per-cpu\nrun p fill\nstats p\nrun p drop\nsleep 2000
                  stats p\nunload p\nstats";
    let output = shell(&Folder::new().with("p.c", program), script).success();
    let [before, filled, dropped, after] = figures(&output, "heap_used_bytes")[..] else {
        panic!("{output}")
    };
    assert!(filled >= 400_000 && dropped == 0 && after == before, "{output}");
}

#[test]
fn a_machine_that_cannot_be_is_refused_and_the_smallest_runs() {
    let folder = Folder::new().with("p.s", "mov %r0, 7\nexit");
    for cpus in ["0", "17", "many"] {
        folder.run(&format!("boot p.s --cpus {cpus}")).exits(2, &["from 1 to 16"]);
    }
    folder.run("run p.s --cpus 2").exits(2, &["--cpus"]);
    folder.run("run examples/list.sir --globals per-cpu").exits(1, &["are for eBPF"]);
    folder.run("boot p.s --cpus 4 --ram 61M").exits(1, &["4 CPUs need a --ram of at least 62M"]);
    folder.run("boot p.s --cpus 16 --ram 182M").gives("0x7").exits(0, &["16 CPUs are running"]);
    let large = "mov %r0, 0\nlddw %r1, m\nexit\n.map m, percpu_array, 4, 8, 1000";
    let folder = folder.with("large.s", large);
    folder.run("run large.s --max-maps 20K").gives("0x0");
    folder.run("boot large.s --max-maps 20K --cpus 4").exits(1, &["for each of the 4 CPUs"]);
    shell(&folder, "panic").exits(1, &["the host asked for it"]);
}
