//! Ordinary frames, and the same cut off.

const TCP: u8 = 6;
const UDP: u8 = 17;

fn ethernet(to: [u8; 6], kind: u16, payload: &[u8]) -> Vec<u8> {
    [&to[..], &[2, 0, 0, 0, 0, 9], &kind.to_be_bytes(), payload].concat()
}

/// From 192.0.2.9 to 192.0.2.1. No program that is tested looks at a checksum.
fn ipv4(protocol: u8, payload: &[u8]) -> Vec<u8> {
    let len = (20 + payload.len() as u16).to_be_bytes();
    [
        &[0x45, 0][..],
        &len,
        &[0, 1, 0x40, 0, 64, protocol, 0xb6, 0xc1, 192, 0, 2, 9, 192, 0, 2, 1],
        payload,
    ]
    .concat()
}

/// From 2001:db8::9 to 2001:db8::1.
fn ipv6(protocol: u8, payload: &[u8]) -> Vec<u8> {
    let [from, to] = [9, 1].map(|host: u128| (0x2001_0db8 << 96 | host).to_be_bytes());
    [
        &[0x60, 0, 0, 0][..],
        &(payload.len() as u16).to_be_bytes(),
        &[protocol, 64],
        &from,
        &to,
        payload,
    ]
    .concat()
}

/// From port 1000.
fn udp(port: u16, len: u16) -> Vec<u8> {
    let header = [1000, port, 8 + len, 0].map(u16::to_be_bytes);
    header.into_iter().flatten().chain((0..len).map(|at| at as u8)).collect()
}

fn tcp(port: u16, flags: u16) -> Vec<u8> {
    [1000, port, 0, 1, 0, 2, 0x5000 | flags, 8192, 0x1234, 0].map(u16::to_be_bytes).concat()
}

fn tagged(tag: u16, kind: u16, payload: &[u8]) -> Vec<u8> {
    [&tag.to_be_bytes(), &kind.to_be_bytes(), payload].concat()
}

/// Frames of the common protocols, for this host and for others.
pub fn ordinary() -> Vec<Vec<u8>> {
    let (host, dns) = ([2, 0, 0, 0, 0, 1], ipv4(UDP, &udp(53, 30)));
    vec![
        ethernet(host, 0x0800, &dns),
        ethernet([0; 6], 0x0800, &ipv4(UDP, &udp(9, 200))),
        ethernet(host, 0x0800, &ipv4(TCP, &tcp(80, 0x02))),
        ethernet([1, 0, 0x5e, 0, 0, 1], 0x0800, &ipv4(1, &[8, 0, 0xf7, 0xfe, 0, 1, 0, 0])),
        ethernet(host, 0x86dd, &ipv6(UDP, &udp(53, 40))),
        ethernet(host, 0x86dd, &ipv6(TCP, &tcp(53, 0x10))),
        ethernet(host, 0x86dd, &ipv6(60, &[&[UDP, 0, 1, 4, 0, 0, 0, 0][..], &udp(80, 4)].concat())),
        ethernet(host, 0x8100, &tagged(5, 0x0800, &dns)),
        ethernet(
            host,
            0x88a8,
            &tagged(0x2007, 0x8100, &tagged(5, 0x86dd, &ipv6(TCP, &tcp(80, 0x12)))),
        ),
        ethernet([0xff; 6], 0x0806, &[&[0, 1, 8, 0, 6, 4, 0, 1][..], &[7; 20]].concat()),
        // 802.3 has a length in place of the type, also behind a tag.
        ethernet(host, 46, &[0xff; 46]),
        ethernet(host, 0x8100, &tagged(6, 46, &[0x42; 46])),
    ]
}

/// Each of those, and also cut off at and inside each of its headers. Linux runs nothing without an Ethernet header.
pub fn whole_and_cut() -> Vec<Vec<u8>> {
    let cut = |frame: Vec<u8>| {
        let lens = [14, 17, 33, 34, 41, 53, 54, 61].into_iter().filter(|&len| len < frame.len());
        lens.chain([frame.len()]).map(|len| frame[..len].to_vec()).collect::<Vec<_>>()
    };
    let mut frames: Vec<_> = ordinary().into_iter().flat_map(cut).collect();
    frames.sort();
    frames.dedup();
    frames
}

/// Those that Linux runs a tc program or a socket filter on: an IP packet must have its whole header.
pub fn for_sk_buff() -> Vec<Vec<u8>> {
    let least = |frame: &[u8]| match frame[12..14] {
        [0x08, 0x00] => 34,
        [0x86, 0xdd] => 54,
        _ => 14,
    };
    whole_and_cut().into_iter().filter(|frame| frame.len() >= least(frame)).collect()
}
