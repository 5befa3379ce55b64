//! The ten objects of Debian's xdp-filter, unmodified, on the host and in the kernel.

use stillpoint_tests::bpf::xdp_filter::{MapEntry, trials};

use crate::support::{Folder, MACHINES, pcap};

fn line(entry: &MapEntry) -> String {
    format!("{}:{}={}", entry.map, hex::encode(&entry.key), hex::encode(&entry.value))
}

#[test]
fn every_object_gives_its_verdicts_and_counters() {
    for trial in trials() {
        let (packets, verdicts): (Vec<_>, Vec<_>) =
            trial.packets.into_iter().map(|(packet, verdict)| (packet, verdict.name())).unzip();
        let object = std::fs::read(&trial.object).unwrap();
        let folder = Folder::new().with("filter.o", object).with("in", pcap(&packets));
        let rules: String = trial.before.iter().map(|it| format!(" --map {}", line(it))).collect();
        for machine in MACHINES {
            let outcome = folder.run(&format!("{machine} filter.o --pcap in --show-maps{rules}"));
            outcome.gives(&verdicts.join("\n"));
            // An array's elements that are zero are not shown.
            for counter in trial.after.iter().filter(|it| it.value.iter().any(|&byte| byte != 0)) {
                outcome.exits(0, &[&line(counter)]);
            }
        }
    }
}
