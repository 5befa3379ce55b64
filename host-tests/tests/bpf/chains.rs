//! Tail calls from one program to another that was linked apart.

use stillpoint_bpf::FaultKind::*;
use stillpoint_bpf::*;
use stillpoint_tests::bpf::{Engine, TestHost, compile_c, limits, linux_helpers};

use crate::outcome;

const SOURCE: &str = r#"
    #define HELPER(number, ...) ((long (*)())number)(__VA_ARGS__)
    #define NOINLINE __attribute__((noinline))
    struct { __uint(type, 3); __type(key, u32); __type(value, u32); __uint(max_entries, 4); } next SEC(".maps");
    #define GO(context, index) HELPER(12, context, &next, (long)(index))

    u64 ping(u8 *mem) { mem[1]++; GO(mem, 1); return 100 + mem[1]; }
    u64 pong(u8 *mem) { mem[1]++; GO(mem, 0); return 200 + mem[1]; }
    u64 broken(u8 *mem) { return mem[2]; }
    u64 endless(u8 *mem) { for (;;) ++*(volatile u8 *)mem; }
    static NOINLINE u64 hop(u8 *mem) { GO(mem, *mem); return 1; }
    u64 caller(u8 *mem) { u64 result = hop(mem); GO(mem, mem[1]); return 1000 + result; }

    SEC("xdp") u64 grow(u32 *xdp) { HELPER(44, xdp, -4L); HELPER(54, xdp, -8L); GO(xdp, 0); return 0; }
    SEC("xdp") u64 plain(u32 *xdp) { return xdp[1] - xdp[0]; }
    SEC("xdp") u64 push(u32 *xdp) { HELPER(44, xdp, -4L); GO(xdp, 0); return 0; }
    SEC("xdp") u64 measure(u32 *xdp) { HELPER(54, xdp, 0L); return xdp[3] * 10000 + (xdp[1] - xdp[0]) * 100 + xdp[0] - xdp[2]; }
    SEC("tc") u64 wrap(u32 *skb) { HELPER(43, skb, 4L, 0L); skb[12] = 7; GO(skb, 0); return 0; }
    SEC("tc") u64 look(u32 *skb) { u8 byte; HELPER(68, skb, 0L, &byte, 1L, 1L); return skb[12] * 10000 + skb[0] * 100 + byte; }
"#;

/// For each engine an instance of each list of entries, which all share an array with these `members`.
fn linked<const N: usize>(
    entries: [&[&str]; N],
    members: &[&str],
) -> Vec<[Instance<'static, TestHost>; N]> {
    let image = compile_c(SOURCE);
    let programs = entries.map(|it| Program::with_entries(&image, &linux_helpers(), it).unwrap());
    let next = SharedMap::new(
        MapDefinition::new(MapType::PROG_ARRAY, 4, 4, 4),
        &limits(),
        &stillpoint_alloc::System,
    )
    .unwrap();
    (0u32..)
        .zip(members)
        .for_each(|(at, name)| next.set(&at.to_le_bytes(), &member_id(name)).unwrap());
    let instances = |engine: Engine| {
        programs.each_ref().map(|program| {
            let program = engine.prepare(program).unwrap();
            Instance::with_maps(&program, TestHost::default(), &limits(), |it| it.share(&next))
                .unwrap()
        })
    };
    Engine::selected().into_iter().map(instances).collect()
}

#[test]
fn a_chain_has_one_limit_on_tail_calls_and_nothing_falls_through() {
    for [mut ping, mut pong] in linked([&["ping"], &["pong"]], &["ping", "pong"]) {
        assert_eq!(outcome(ping.run(&mut [0; 2])), Err(ForeignMember));
        for _ in 0..2 {
            let result =
                ping.chain(&mut [&mut pong]).call_with(Entry::at(0), Input::writable(&mut [0; 2]));
            assert_eq!(result, Ok(234));
        }
        let mut nobody: [&mut Instance<_>; 0] = [];
        let alone = ping.chain(&mut nobody).call_with(Entry::at(0), Input::writable(&mut [0; 2]));
        assert_eq!(outcome(alone), Err(ForeignMember));
        // The count of the chain is not left behind.
        assert_eq!(outcome(pong.run(&mut [0; 2])), Err(ForeignMember));
    }
}

#[test]
fn a_fault_is_that_of_the_last_program() {
    for [mut ping, mut other, mut broken] in
        linked([&["ping"], &["pong"], &["broken"]], &["", "broken"])
    {
        let mut others = [&mut other, &mut broken];
        let mut chain = ping.chain(&mut others);
        let fault = chain.call_with(Entry::at(0), Input::writable(&mut [0; 2])).unwrap_err();
        assert_eq!(fault.kind(), OutOfBounds);
        assert!(chain.last().program().backtrace(&fault).map(|it| it.function).eq(["broken"]));
    }
}

#[test]
fn a_subprogram_that_waits_keeps_the_chain_in_its_program() {
    for [mut first, mut second] in linked([&["caller", "ping"], &["broken"]], &["ping", "broken"]) {
        let mut call = |from_hop: u8, afterwards: u8| {
            let mut memory = [from_hop, afterwards, 9];
            outcome(
                first
                    .chain(&mut [&mut second])
                    .call_with(Entry::at(0), Input::writable(&mut memory)),
            )
        };
        // Straight from the subprogram, by way of `ping`, not at all, and once it has returned.
        assert_eq!([call(1, 3), call(0, 2)], [Err(ForeignMember); 2]);
        assert_eq!([call(3, 3), call(3, 1)], [Ok(1001), Ok(9)]);
    }
}

#[test]
fn the_next_program_gets_the_packet_and_the_context_as_they_were_left() {
    let call = |first: &mut Instance<'static, TestHost>,
                second: &mut Instance<'static, TestHost>| {
        let mut buffer: Vec<u8> = (0..100).collect();
        outcome(
            first
                .chain(&mut [second])
                .call_frame(Entry::at(0), &mut Packet::new(&mut buffer, 20..80)),
        )
    };
    for [mut grow, mut push, mut measure] in
        linked([&["grow"], &["push"], &["measure"]], &["measure"])
    {
        assert_eq!(call(&mut push, &mut measure), Ok(16_400));
        grow.set_ingress(5, 0);
        assert_eq!([(); 2].map(|()| call(&mut grow, &mut measure)), [Ok(56_408); 2]);
        assert_eq!(measure.run(&mut [0; 20]), Ok(12_000));
    }
    // A program that does not allow for metadata is not given a packet that has some.
    for [mut grow, mut push, mut plain] in linked([&["grow"], &["push"], &["plain"]], &["plain"]) {
        assert_eq!(
            [call(&mut grow, &mut plain), call(&mut push, &mut plain)],
            [Err(BadInput), Ok(64)]
        );
    }
    for [mut wrap, mut look, mut grow] in linked([&["wrap"], &["look"], &["grow"]], &["look"]) {
        assert_eq!(call(&mut wrap, &mut look), Ok(76_434));
        assert_eq!(call(&mut grow, &mut look), Err(ForeignMember));
    }
}

#[test]
fn a_name_that_two_instances_have_is_a_fault() {
    for [mut ping, mut one, mut two] in linked([&["ping"], &["pong"], &["pong"]], &["", "pong"]) {
        let mut call = |others: &mut [&mut Instance<'static, TestHost>]| {
            outcome(ping.chain(others).call_with(Entry::at(0), Input::writable(&mut [0; 2])))
        };
        assert_eq!(call(&mut [&mut one, &mut two]), Err(ForeignMember));
    }
}

#[test]
fn a_member_of_its_own_does_not_lead_a_program_to_another() {
    let image = compile_c(&SOURCE.replace(r#""xdp") u64 plain"#, r#""tc") u64 plain"#));
    let program = Program::with_entries(&image, &linux_helpers(), &["push", "plain"]).unwrap();
    for [mut victim] in linked([&["plain"]], &[]) {
        let mut caller = Instance::new(&program, TestHost::default(), &limits()).unwrap();
        caller.map("next").unwrap().set(&[0; 4], &member_id("plain")).unwrap();
        let mut buffer = [0; 100];
        let mut frame = Packet::new(&mut buffer, 20..80);
        let result = caller.chain(&mut [&mut victim]).call_frame(Entry::at(0), &mut frame);
        assert_eq!(outcome(result), Err(ForeignMember));
    }
}

#[test]
fn a_chain_hands_over_the_hosts_context_and_is_cancelled_as_a_whole() {
    for [mut ping, mut endless] in linked([&["ping"], &["endless"]], &["", "endless"]) {
        let mut others = [&mut endless];
        let mut chain = ping.chain(&mut others).on_hop(|from, to| to.has_routes = !from.has_routes);
        let cancellers: Vec<_> = chain.cancellers().cloned().collect();
        cancellers[1].cancel();
        let mut call = || outcome(chain.call_with(Entry::at(0), Input::writable(&mut [0; 2])));
        assert_eq!(call(), Err(Timeout));
        cancellers.iter().for_each(Canceller::cancel);
        assert_eq!(call(), Err(Timeout));
        assert!(cancellers.iter().all(|it| format!("{it:?}").contains("requested: false")));
        assert!(endless.context().has_routes);
    }
}
