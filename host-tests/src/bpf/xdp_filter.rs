//! The objects of Debian's xdp-filter, with rules and packets for them and what must come out.

use std::path::PathBuf;

use stillpoint_bpf::Verdict;

/// The folder of the ten `xdpfilt_*.o`, unless Debian's package [cannot be had](crate::debian::unpacked).
pub fn objects() -> Option<PathBuf> {
    Some(crate::debian::unpacked("libxdp1")?.join("usr/lib/x86_64-linux-gnu/bpf"))
}

/// The Ethernet address of host number `host`.
fn mac(host: u8) -> [u8; 6] {
    [2, 0, 0, 0, 0, host]
}

/// Its IPv4 address, in the range for documentation.
fn ipv4(host: u8) -> [u8; 4] {
    [192, 0, 2, host]
}

/// Its IPv6 address, in the range for documentation.
fn ipv6(host: u8) -> [u8; 16] {
    (0x2001_0db8 << 96 | u128::from(host)).to_be_bytes()
}

/// An empty TCP or UDP packet from port 200 of host 200. Its checksums are zero.
#[derive(Clone, Copy, Debug)]
struct Packet {
    /// The host whose Ethernet address it goes to.
    mac: u8,
    /// Whether it has a VLAN tag.
    vlan: bool,
    /// IPv6 instead of IPv4.
    v6: bool,
    /// The host whose IP address it goes to.
    host: u8,
    /// UDP instead of TCP.
    udp: bool,
    /// The port that it goes to.
    port: u8,
}

impl Packet {
    /// The frame.
    fn bytes(&self) -> Vec<u8> {
        const FROM: u8 = 200;
        let (protocol, rest): (u8, &[u8]) = match self.udp {
            true => (17, &[0, 8, 0, 0]),
            false => (6, &[0, 0, 0, 0, 0, 0, 0, 0, 5 << 4, 2, 0, 0, 0, 0, 0, 0]),
        };
        let len = 4 + rest.len() as u8;
        let network = match self.v6 {
            true => [
                &[0x86, 0xdd, 6 << 4, 0, 0, 0, 0, len, protocol, 64][..],
                &ipv6(FROM),
                &ipv6(self.host),
            ]
            .concat(),
            false => {
                let header = [0x08, 0x00, 0x45, 0, 0, 20 + len, 0, 0, 0, 0, 64, protocol, 0, 0];
                [&header[..], &ipv4(FROM), &ipv4(self.host)].concat()
            }
        };
        let tag: &[u8] = if self.vlan { &[0x81, 0, 0, 7] } else { &[] };
        [&mac(self.mac)[..], &mac(FROM), tag, &network, &[0, FROM, 0, self.port], rest].concat()
    }
}

/// The flags in a rule's value, above which it counts its hits.
const SOURCE: u64 = 1;
const DESTINATION: u64 = 2;
const TCP: u64 = 4;
const UDP: u64 = 8;
const HIT: u64 = 1 << 6;

const PLAIN: Packet = Packet { mac: 1, vlan: false, v6: false, host: 1, udp: false, port: 1 };

struct Rule {
    /// The object that has this rule, besides `all`.
    feature: &'static str,
    map: &'static str,
    key: Vec<u8>,
    flags: u64,
    matches: fn(&Packet) -> bool,
}

/// No packet of the test matches two.
fn rules() -> [Rule; 6] {
    let rule = |feature, map, key: &[u8], flags, matches| Rule {
        feature,
        map,
        key: key.into(),
        flags,
        matches,
    };
    [
        rule("eth", "filter_ethernet", &mac(9), DESTINATION, |p| p.mac == 9),
        rule("ip", "filter_ipv4", &ipv4(9), DESTINATION, |p| p.host == 9 && !p.v6),
        rule("ip", "filter_ipv6", &ipv6(9), DESTINATION, |p| p.host == 9 && p.v6),
        rule("ip", "filter_ipv4", &ipv4(8), SOURCE, |_| false),
        rule("tcp", "filter_ports", &[0, 22, 0, 0], DESTINATION | TCP, |p| p.port == 22 && !p.udp),
        rule("udp", "filter_ports", &[0, 53, 0, 0], DESTINATION | UDP, |p| p.port == 53 && p.udp),
    ]
}

fn packets() -> impl Iterator<Item = Packet> {
    let kinds = (0..8).map(|bits| Packet {
        vlan: bits & 1 != 0,
        v6: bits & 2 != 0,
        udp: bits & 4 != 0,
        ..PLAIN
    });
    kinds.flat_map(|p| {
        let (host, port) = (|host| Packet { host, ..p }, |port| Packet { port, ..p });
        [p, Packet { mac: 9, ..p }, host(9), host(8), port(22), port(53)]
    })
}

/// An entry of a map.
#[derive(Clone, Debug)]
pub struct MapEntry {
    /// The map's name.
    pub map: &'static str,
    /// In memory order.
    pub key: Vec<u8>,
    /// In memory order.
    pub value: Vec<u8>,
}

impl Rule {
    fn entry(&self, hits: usize) -> MapEntry {
        let value = (self.flags + hits as u64 * HIT).to_le_bytes().into();
        MapEntry { map: self.map, key: self.key.clone(), value }
    }
}

/// What to do with one object, and what must come of it.
#[derive(Clone, Debug)]
pub struct Trial {
    /// The file.
    pub object: PathBuf,
    /// The rules to set first.
    pub before: Vec<MapEntry>,
    /// Whole packets, and then ones that are cut off at every length from 1 byte on.
    pub packets: Vec<(Vec<u8>, Verdict)>,
    /// The rules with their hits, and the packets and bytes of each verdict.
    pub after: Vec<MapEntry>,
}

/// One for each of the ten objects, or none if they cannot be had.
pub fn trials() -> Vec<Trial> {
    let Some(folder) = objects() else { return Vec::new() };
    let policies =
        [("alw", [Verdict::Drop, Verdict::Pass]), ("dny", [Verdict::Pass, Verdict::Drop])];
    let trials = policies.map(|(policy, verdicts)| {
        ["all", "eth", "ip", "tcp", "udp"].map(|feature| {
            trial(folder.join(format!("xdpfilt_{policy}_{feature}.o")), feature, verdicts)
        })
    });
    trials.concat()
}

fn trial(object: PathBuf, feature: &str, [hit, miss]: [Verdict; 2]) -> Trial {
    let has = |wanted| [wanted, "all"].contains(&feature);
    let rules: Vec<_> = rules().into_iter().filter(|rule| has(rule.feature)).collect();
    let verdict =
        |packet| if rules.iter().any(|rule| (rule.matches)(&packet)) { hit } else { miss };
    let mut sent: Vec<_> = packets().map(|packet| (packet.bytes(), verdict(packet))).collect();

    // A packet that ends inside a header that the filter reads is aborted. After an IPv6 header it
    // reads two bytes more, in case they start an extension.
    let udp = Packet { udp: true, v6: true, ..PLAIN };
    for (bytes, transport, network_end) in [(PLAIN.bytes(), "tcp", 34), (udp.bytes(), "udp", 56)] {
        let needed = match feature {
            "eth" => 14,
            _ if has(transport) => bytes.len(),
            _ => network_end,
        };
        let cut = |len| (bytes[..len].into(), if len < needed { Verdict::Aborted } else { miss });
        sent.extend((1..bytes.len()).map(cut));
    }

    let totals = (0..3u32).map(|action| {
        let judged =
            sent.iter().filter(|(_, verdict)| *verdict == Verdict::from_result(action.into()));
        let totals = [judged.clone().count(), judged.map(|(packet, _)| packet.len()).sum()];
        let value = totals.map(|total| (total as u64).to_le_bytes()).concat();
        MapEntry { map: "xdp_stats_map", key: action.to_le_bytes().into(), value }
    });
    let hits = rules.iter().map(|rule| rule.entry(packets().filter(rule.matches).count()));
    let (before, after) =
        (rules.iter().map(|rule| rule.entry(0)).collect(), hits.chain(totals).collect());
    Trial { object, before, packets: sent, after }
}
