//! What Linux's packet helpers ask of a host, and what they do with programs that Linux would refuse. The test
//! `linux` compares the rest with Linux.

use std::net::IpAddr;

use stillpoint_alloc::System;
use stillpoint_bpf::FaultKind::*;
use stillpoint_bpf::*;
use stillpoint_tests::bpf::{Engine, compile_c, instantiate, limits};

use crate::outcome;

/// It notes what it is asked.
#[derive(Default)]
struct Router {
    redirects: Vec<Option<Redirect>>,
    copies: Vec<(Vec<u8>, u32, bool)>,
    queries: Vec<RouteQuery>,
    tunnel: Option<Tunnel>,
    events: Vec<(usize, bool)>,
    printed: Vec<u8>,
}

impl Platform for Router {
    fn now_ns(&mut self) -> u64 {
        9_000_000_000
    }

    fn boot_ns(&mut self) -> u64 {
        20
    }

    fn coarse_ns(&mut self) -> u64 {
        8_000_000_000
    }

    fn tai_ns(&mut self) -> u64 {
        300
    }

    fn cpu(&mut self) -> u32 {
        6
    }

    fn print(&mut self, text: &[u8]) {
        self.printed.extend(text);
    }

    fn random(&mut self) -> u32 {
        4
    }

    fn submitted(&mut self, map: usize, wakes: bool) {
        self.events.push((map, wakes));
    }
}

impl Redirects for Router {
    fn redirect(&mut self, to: Option<Redirect>) {
        self.redirects.push(to);
    }

    fn send_copy(&mut self, frame: Bytes, index: u32, is_ingress: bool) -> Result<(), Errno> {
        self.copies.push((frame.iter().collect(), index, is_ingress));
        Ok(())
    }
}

impl Routes for Router {
    /// Only a packet to port 80 has a neighbour.
    fn route(&mut self, query: &RouteQuery) -> Result<Route, NoRoute> {
        self.queries.push(*query);
        let (gateway, destination_mac) =
            (Some([10, 0, 0, 254].into()), (query.ports.1 == 80).then_some([6; 6]));
        Ok(Route {
            device: 3,
            gateway,
            source: None,
            metric: 100,
            mtu: 40,
            device_mtu: 41,
            source_mac: [5; 6],
            destination_mac,
        })
    }
}

impl Tunnels for Router {
    fn tunnel(&mut self) -> &mut Option<Tunnel> {
        &mut self.tunnel
    }
}

impl KernelMemory for Router {
    /// It has 1,000 bytes, which count up from 1.
    fn read(&mut self, address: u64, to: &mut [u8]) -> Result<(), Errno> {
        let offset = address
            .checked_sub(0x5000)
            .filter(|it| it + to.len() as u64 <= 1000)
            .ok_or(Errno::EFAULT)?;
        to.iter_mut().zip(offset + 1..).for_each(|(byte, value)| *byte = value as u8);
        Ok(())
    }
}

fn image(section: &str, body: &str) -> Image<'static> {
    compile_c(&format!(
        r#"struct {{ __uint(type, 14); __type(key, u32); __type(value, u32); __uint(max_entries, 4); }} devices SEC(".maps");
           struct {{ __uint(type, 27); __uint(max_entries, 4096); }} ring SEC(".maps");
           struct {{ __uint(type, 4); }} samples SEC(".maps");
           #define HELPER(number, ...) ((long (*)())number)(__VA_ARGS__)
           #define DATA(index) ((u8 *)(long)context[index])
           static u8 *volatile kept;
           SEC("{section}") long program(volatile u32 *context) {{ {body} }}"#
    ))
}

fn instances(section: &str, body: &str) -> impl Iterator<Item = Instance<'static, Router>> + use<> {
    let mut helpers = Helpers::new(&System);
    let sets = [
        Helpers::add_linux,
        Helpers::add_redirects,
        Helpers::add_routes,
        Helpers::add_tunnels,
        Helpers::add_kernel_memory,
    ];
    sets.iter().for_each(|add| add(&mut helpers).unwrap());
    let program = Program::new(&image(section, body), &helpers).unwrap();
    Engine::selected()
        .into_iter()
        .map(move |engine| instantiate(&engine.prepare(&program).unwrap(), &limits()))
}

/// Calls with the bytes 20 to 79 of a buffer that counts from 0 to 99. Gives the frame as it is afterwards.
fn run(instance: &mut Instance<Router>) -> (Result<i64, FaultKind>, Vec<u8>) {
    let mut buffer: Vec<u8> = (0..100).collect();
    let mut frame = Packet::new(&mut buffer, 20..80);
    let result = outcome(instance.call_frame(Entry::at(0), &mut frame));
    assert!(instance.verify_heap());
    (result.map(|it| it as i64), frame.data().unwrap().into())
}

#[track_caller]
fn check(section: &str, body: &str, expected: Result<i64, FaultKind>) {
    instances(section, body).for_each(|mut it| assert_eq!(run(&mut it).0, expected, "{body}"));
}

#[test]
fn a_helper_that_the_host_does_not_answer_is_refused_by_name() {
    let mut helpers = Helpers::<Router>::new(&System);
    helpers.add_linux().unwrap();
    for (number, name) in [
        (23, "redirect"),
        (69, "fib_lookup"),
        (21, "skb_set_tunnel_key"),
        (113, "probe_read_kernel"),
    ] {
        let refusal =
            Program::new(&image("tc", &format!("return HELPER({number});")), &helpers).unwrap_err();
        assert!(refusal.to_string().contains(&format!("(bpf_{name})")), "{refusal}");
    }
}

#[test]
fn a_helper_faults_in_a_type_of_program_that_lacks_it() {
    check("tc", "return HELPER(44, context, 0L);", Err(BadPointer));
    check("tc", "return HELPER(51, &devices, 0L, 0L);", Err(BadPointer));
    check("xdp", "return HELPER(43, context, 1L, 0L);", Err(BadPointer));
    check("xdp", "return HELPER(44, context + 1, 0L);", Err(BadPointer));
    check("socket", "return HELPER(9, context, 0L, &kept, 1L, 0L);", Err(BadPointer));
    check("socket", "return HELPER(23, 1L, 0L);", Err(BadPointer));
    check("socket", "return context[2] = 1;", Err(ReadOnly));
    check("socket", "return *DATA(19) = 1;", Err(ReadOnly));
    check("tc", "return context[0] = 1;", Err(ReadOnly));
    check(
        "xdp",
        "volatile long half = 22; return ((long (*)())(2 * half))(context, 0L);",
        Err(NullPointer),
    );
}

#[test]
fn a_pointer_from_before_a_resize_stays_inside_the_packet() {
    // In `kept` it also outlives the call, so the packet's descriptor is in the heap.
    for old in ["volatile u8 *old = DATA(0);", "volatile u8 *old = kept = DATA(0);"] {
        let check = |body: &str, expected| check("xdp", &format!("{old} {body}"), expected);
        check("old[59]; HELPER(65, context, -1L); return old[59];", Err(OutOfBounds));
        check(
            "*(volatile u64 *)(old + 52); HELPER(44, context, 1L); return *(volatile u64 *)(old + 52);",
            Err(OutOfBounds),
        );
        check(
            "long first = *old; HELPER(44, context, -5L); return 1000 * first + *old + old[64];",
            Ok(20_000 + 15 + 79),
        );
        check(
            "long sum = 0; while (HELPER(44, context, 10L) == 0) sum += *old; return sum;",
            Ok(30 + 40 + 50 + 60),
        );
    }
}

#[test]
fn a_packet_grows_as_far_as_its_buffer_lets_it() {
    check("xdp", "return HELPER(44, context, -21L) + HELPER(65, context, 21L);", Ok(-44));
    check("tc", "return HELPER(43, context, 41L, 0L) + HELPER(38, context, 101L, 0L);", Ok(-24));
    let bytes = || (20..80).collect::<Vec<u8>>();
    for (body, frame) in [
        ("HELPER(43, context, 40L, 0L); return context[0];", [vec![0; 40], bytes()]),
        ("HELPER(38, context, 100L, 0L); return context[0];", [bytes(), vec![0; 40]]),
    ] {
        instances("tc", body)
            .for_each(|mut it| assert_eq!(run(&mut it), (Ok(100), frame.concat())));
    }
}

#[test]
fn the_host_hears_where_a_packet_should_go() {
    let body = "HELPER(23, 7L, 0L); HELPER(51, &devices, 2L, 0L); HELPER(51, &devices, 0L, 24L);
                HELPER(23, 7L, 1L); return HELPER(51, &devices, 1L, 2L);";
    for mut instance in instances("xdp", body) {
        instance.map("devices").unwrap().set(&[2, 0, 0, 0], &[9, 0, 0, 0]).unwrap();
        assert_eq!(run(&mut instance).0, Ok(2));
        assert!(matches!(
            instance.context().redirects[..],
            [
                Some(Redirect::Device { index: 7, is_ingress: false }),
                Some(Redirect::Entry { key: 2, value: 9, .. }),
                Some(Redirect::Broadcast { excludes_ingress: true, .. }),
                None,
            ]
        ));
    }
    let body = "HELPER(13, context, 4L, 1L); HELPER(23, 5L, 1L); HELPER(155, 6L, 0L); HELPER(152, 7L, 0L, 0L, 0L);
                HELPER(152, 8L, (u32[5]){2, 0x0100000a}, 20L, 0L); return HELPER(152, 9L, (u32[5]){3}, 20L, 0L);";
    for mut instance in instances("tc", body) {
        let (result, frame) = run(&mut instance);
        let expected = [
            Some(Redirect::Device { index: 5, is_ingress: true }),
            Some(Redirect::Peer { index: 6 }),
            Some(Redirect::Neighbour { index: 7, next_hop: None }),
            Some(Redirect::Neighbour { index: 8, next_hop: Some([10, 0, 0, 1].into()) }),
            None,
        ];
        let Router { redirects, copies, .. } = instance.context();
        assert_eq!(
            (result, &redirects[..], &copies[..]),
            (Ok(7), &expected[..], &[(frame, 4, true)][..])
        );
    }
}

#[test]
fn a_route_is_decoded_for_the_host_and_encoded_for_the_program() {
    let source = |port: u8, len: u8, flags: u8| {
        format!(
            "u8 it[64] = {{2, 6, 0, 1, 0, {port}, {len}, 0, 2, [12] = 7, [16] = 10, [19] = 1, [32] = 8, [35] = 9, [48] = 7}};
             long result = HELPER(69, context, it, 64L, {flags}L);
             HELPER(130, &ring, it, 64L, 1L);
             return result;"
        )
    };
    for mut instance in instances("xdp", &source(80, 40, 9)) {
        assert_eq!(run(&mut instance).0, Ok(0));
        let RouteQuery { source, destination, protocol, ports, flow, device, table, .. } =
            instance.context().queries[0];
        assert_eq!([source, destination], [[10, 0, 0, 1], [8, 0, 0, 9]].map(IpAddr::from));
        assert_eq!((protocol, ports, flow, device, table), (6, (1, 80), 4, 2, Some(7)));
        let ring = instance.program().maps().position(|(name, _)| name == "ring").unwrap();
        assert_eq!(instance.context().events, [(ring, false)]);
        let is_answered = instance.map("ring").unwrap().take_record(|answer| {
            assert_eq!(
                (&answer[6..13], &answer[32..36]),
                (&[40, 0, 3, 0, 0, 0, 100][..], &[10, 0, 0, 254][..])
            );
            assert_eq!(answer[48..], [&[0; 4][..], &[5; 6], &[6; 6]].concat());
        });
        is_answered.unwrap();
    }
    // Too long by its own word or by its packet, with no neighbour or no need of one, and with no source.
    for (section, port, len, flags, result) in [
        ("xdp", 80, 41, 0, 8),
        ("tc", 80, 0, 0, 8),
        ("xdp", 81, 0, 0, 7),
        ("xdp", 81, 0, 4, 0),
        ("xdp", 80, 0, 16, 9),
    ] {
        check(section, &source(port, len, flags), Ok(result));
    }
}

#[test]
fn a_program_answers_through_the_tunnel_that_it_was_asked_through() {
    let body = "u32 key[11], options[2];
                long len = HELPER(20, context, key, 44L, 0L) + HELPER(29, context, options, 8L);
                key[0]++;
                return len + HELPER(21, context, key, 44L, 2L) + HELPER(30, context, options, len);";
    let [there, here] = [[192, 0, 2, 9], [192, 0, 2, 1]].map(IpAddr::from);
    for mut instance in instances("tc", body) {
        instance
            .context_mut()
            .tunnel
            .insert(Tunnel::new(41, there, here))
            .set_options(&[1, 2, 3, 4])
            .unwrap();
        assert_eq!(run(&mut instance).0, Ok(4));
        let it = instance.context().tunnel.as_ref().unwrap();
        assert_eq!((it.is_outgoing, it.id, it.source, it.destination), (true, 42, here, there));
        assert_eq!(
            (it.options(), it.flags & (Tunnel::KEY | Tunnel::CHECKSUM)),
            (Some(&[1, 2, 3, 4][..]), Tunnel::KEY)
        );
    }
}

#[test]
fn kernel_memory_is_the_hosts_and_an_object_is_the_programs() {
    let check =
        |body: &str, expected| check("xdp", &format!("u8 *to = gc_alloc(1000); {body}"), expected);
    check("return HELPER(113, to, 1000L, 0x5000L) + to[999];", Ok(232));
    check("return HELPER(113, to, 1000L, 0x5001L) + to[0];", Ok(-14));
    check("return 1000 * HELPER(115, to, 1000L, 0x5001L) + to[253];", Ok(255_255));
    check("return HELPER(113, to, 60L, DATA(0)) + to[59];", Ok(79));
    check("return HELPER(113, to, 61L, DATA(0));", Ok(-14));
    check("return HELPER(113, to, 1001L, 0x5000L);", Err(OutOfBounds));
}

#[test]
fn the_clocks_follow_the_hosts() {
    for (helper, time) in
        [(5, 9_000_000_000), (118, 8 * 250), (125, 20), (160, 8_000_000_000), (208, 300)]
    {
        check("xdp", &format!("return HELPER({helper});"), Ok(time));
    }
    // A host that has only one clock has it for all of them.
    let mut host = stillpoint_tests::bpf::TestHost::default();
    assert_eq!([host.now_ns(), host.boot_ns(), host.coarse_ns(), host.tai_ns()], [1, 2, 3, 4]);
}

#[test]
fn a_message_with_an_array_of_arguments_is_printed() {
    let body = r#"u64 data[] = { -1, 255, (u64)"point", 4 };
                  return HELPER(177, "%d %3x still%s %u", 18L, data, 32L);"#;
    for mut instance in instances("xdp", body) {
        assert_eq!(run(&mut instance).0, Ok(19));
        assert_eq!(instance.context().printed, b"-1  ff stillpoint 4");
    }
}

#[test]
fn the_hosts_number_for_the_cpu_picks_its_buffer() {
    check("xdp", "return HELPER(25, context, &samples, HELPER(8), context, 4L);", Ok(0));
    check("xdp", "return HELPER(25, context, &samples, 5L, context, 4L);", Ok(-7));
}

/// Only a host that tries to take a record frees the room of those that were discarded.
#[test]
fn the_host_hears_of_every_discarded_record() {
    let reserve = "u8 *record = ((void *(*)())131)(&ring, 1000L, 0L); if (!record) return 9;";
    for (ending, result, wakes) in [
        ("return HELPER(133, record, 0L);", Ok(0), true),
        ("return HELPER(133, record, 1L);", Ok(0), false),
        ("return 0;", Ok(0), true),
        ("return record[1000];", Err(OutOfBounds), true),
    ] {
        for mut instance in instances("xdp", &format!("{reserve} {ending}")) {
            let ring = instance.program().maps().position(|(name, _)| name == "ring").unwrap();
            for _ in 0..6 {
                assert_eq!(run(&mut instance).0, result, "{ending}");
                assert_eq!(std::mem::take(&mut instance.context_mut().events), [(ring, wakes)]);
                assert_eq!(
                    instance.map("ring").unwrap().take_record(|_| {}),
                    Err(MapError::NotFound)
                );
            }
        }
    }
}

#[test]
fn unchecked_code_probes_its_own_memory_as_checked_code_does() {
    let image = compile_c(
        r#"struct { __uint(type, 2); __type(key, u32); __type(value, u8); __uint(max_entries, 1); } one SEC(".maps");
           u64 entry(u8 *mem) {
               u8 first, second, *value = bpf_map_lookup_elem(&one, &(u32){ 0 });
               *value = 3;
               long failed = ((long (*)())113)(&first, 1L, mem) | ((long (*)())113)(&second, 1L, value);
               return failed ?: first * 10 + second;
           }"#,
    );
    let program = Program::new(&image, &stillpoint_tests::bpf::linux_helpers()).unwrap();
    for options in Engine::selected().into_iter().filter_map(Engine::options) {
        // SAFETY: the program passes its checks.
        let program =
            program.compile(&unsafe { options.unchecked() }, &stillpoint_alloc::MappedCode);
        assert_eq!(instantiate(&program.unwrap(), &limits()).run(&mut [5]), Ok(53));
    }
}

#[test]
fn each_packet_starts_with_its_own_bounds_whatever_the_last_was_left_with() {
    let body = "long before = (context[1] - context[0]) * 100 + context[0] - context[2];
                if (*DATA(0) == 65) HELPER(65, context, -4L);
                else if (*DATA(0) == 54) HELPER(54, context, -4L);
                else HELPER(44, context, -4L);
                return DATA(0)[1] ? *DATA(1) : before;";
    for mut instance in instances("xdp", body) {
        // The first byte is the helper to call, and the second asks for a fault.
        for (helper, faults, len, metadata) in [
            (65, 0, 30, 0),
            (65, 0, 31, 0),
            (54, 0, 32, 0),
            (65, 0, 33, 0),
            (54, 1, 34, 0),
            (65, 0, 35, 0),
            (65, 0, 36, 4),
            (65, 0, 37, 0),
            (44, 0, 38, 0),
            (65, 0, 39, 0),
        ] {
            let mut buffer = [0; 60];
            buffer[8..10].copy_from_slice(&[helper, faults]);
            let mut frame = Packet::new(&mut buffer, 8..8 + len).with_metadata(metadata);
            let expected =
                if faults == 0 { Ok((100 * len + metadata) as u64) } else { Err(OutOfBounds) };
            assert_eq!(outcome(instance.call_frame(Entry::at(0), &mut frame)), expected, "{len}");
            assert_eq!(frame.bounds().end, 8 + len - if helper == 65 { 4 } else { 0 });
        }
        for mut misfit in [Packet::new(&mut [0; 60], 8..61), Packet::read_only(&[0; 60])] {
            assert_eq!(outcome(instance.call_frame(Entry::at(0), &mut misfit)), Err(BadInput));
            assert_eq!(instance.run(&mut [65, 0, 0]), Ok(300));
        }
    }
    assert_eq!(Packet::buffer_size(EntryKind::Xdp, usize::MAX), usize::MAX);
}

#[test]
fn both_directions_of_a_flow_hash_alike_and_the_host_sees_the_context() {
    let mut instance = instances("tc", "context[2]++; return HELPER(34, context);").next().unwrap();
    let mut hash = |[from, to]: [u8; 2], [source, destination]: [u8; 2]| {
        let ip = [0x45, 0, 0, 28, 0, from, 0, 0, 64, 17, 0, 0, 10, 0, 0, from, 10, 0, 0, to];
        let mut frame =
            [&[from; 12][..], &[8, 0], &ip, &[0, source, 0, destination, 0, 8, 0, 0]].concat();
        let mut skb = SkBuff::new(&frame);
        skb.mark = 6;
        let hash = instance
            .call_sk_buff(Entry::at(0), &mut skb, &mut Packet::new(&mut frame, 0..42))
            .unwrap();
        assert_eq!((skb.mark, skb.hash.into()), (7, hash));
        hash
    };
    let there = hash([1, 2], [3, 4]);
    assert_eq!(hash([2, 1], [4, 3]), there);
    assert!(hash([1, 2], [3, 5]) != there && hash([1, 3], [3, 4]) != there);
}

#[test]
fn the_manual_lists_each_helper_where_it_belongs() {
    let page =
        std::fs::read_to_string(stillpoint_tests::repository().join("docs/reference/linux.md"))
            .unwrap();
    let page = page.split_once("\n## Helpers").unwrap().1.split_once("\n## ").unwrap().0;
    let (given, lacking) = page.split_once("### The host's to give").unwrap();
    let lists = |text: &str, name: &str| {
        text.lines().any(|it| it.starts_with('|') && it.contains(&format!("`{name}`")))
    };
    let (none, all) = (Helpers::new(&System), stillpoint_tests::bpf::linux_helpers());
    for number in 1..=211 {
        let refusal = |source: &str, helpers| {
            let image =
                Image::from_assembly(&format!("{source}call {number}\nexit"), &System).unwrap();
            Program::new(&image, helpers).err().map(|error| error.to_string())
        };
        let unknown = refusal("", &none).unwrap();
        let name = unknown.split_once("(bpf_").expect(&unknown).1.split_once(')').unwrap().0;
        let is_given = refusal(".map m, array, 4, 4, 1\n", &all).is_none();
        assert_eq!((lists(given, name), lists(lacking, name)), (is_given, !is_given), "{name}");
    }
}
