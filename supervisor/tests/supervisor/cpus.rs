//! Several CPUs, as threads: where packets go, what a request waits for, and the values of each CPU.

use std::sync::Once;
use std::thread;

use etherparse::{PacketBuilder, VlanId};
use stillpoint_bpf::Verdict;
use stillpoint_supervisor::protocol::{
    Action, ExecutionTier, Hook, Invocation, MapContents, Packet, ProgramSource, RequestErrorKind,
};
use stillpoint_tests::bpf::Clang;

use crate::replace::object;
use crate::{Answer, CHECKED, Fixture, Process, STACK, options, with_supervisor};

const FOUR: &Process = &Process { cpus: 4, ..*CHECKED };

/// Keeps a program where it is, until another CPU starts to wait.
pub struct Gate {
    reached: Once,
    opened: Once,
}

impl Gate {
    pub fn pass(&self) {
        self.reached.call_once(|| ());
        self.opened.wait();
    }

    pub fn open(&self) {
        self.opened.call_once(|| ());
    }
}

/// A TCP segment between two hosts, each with its port.
fn segment(from: (u8, u16), to: (u8, u16), is_v6: bool, has_tag: bool) -> Packet {
    let link = PacketBuilder::ethernet2([from.0; 6], [to.0; 6]);
    let tag = VlanId::try_new(7).unwrap();
    let ip = match (is_v6, has_tag) {
        (false, false) => link.ipv4([from.0; 4], [to.0; 4], 64),
        (true, false) => link.ipv6([from.0; 16], [to.0; 16], 64),
        (false, true) => link.single_vlan(tag).ipv4([from.0; 4], [to.0; 4], 64),
        (true, true) => link.single_vlan(tag).ipv6([from.0; 16], [to.0; 16], 64),
    };
    let mut bytes = Vec::new();
    ip.tcp(from.1, to.1, 0, 1).write(&mut bytes, &[]).unwrap();
    bytes
}

#[test]
fn both_directions_of_a_flow_have_one_cpu_and_all_cpus_have_flows() {
    with_supervisor(FOUR, |it| {
        let hook = it.0.packet_hook();
        let cpu_of = |frame: &[u8]| hook.admit(frame).cpu;
        let clients: [fn(u8) -> (u8, u16); 2] = [|n| (n, 5000), |n| (1, 5000 + u16::from(n))];
        for (client, is_v6) in clients.into_iter().flat_map(|it| [(it, false), (it, true)]) {
            let mut flows = [0; 4];
            for (client, server) in (0..200).map(|n| (client(n), (250, 443))) {
                let cpu = cpu_of(&segment(client, server, is_v6, false));
                let answer = segment(server, client, is_v6, true);
                assert_eq!(cpu_of(&answer), cpu);
                // A capture has cut it off after the ports.
                assert_eq!(cpu_of(&answer[..answer.len() - 16]), cpu);
                flows[cpu] += 1;
            }
            assert!(flows.iter().all(|&count| count >= 25), "{flows:?}");
        }

        let fragment = |port, flags_and_offset: [u8; 2]| {
            let mut frame = segment((1, port), (2, 443), false, false);
            frame[20..22].copy_from_slice(&flags_and_offset);
            cpu_of(&frame)
        };
        assert!((0..20).all(|port| fragment(port, [0x20, 0]) == fragment(999, [0, 185])));
        let whole = segment((1, 2), (3, 4), true, true);
        assert!((0..whole.len()).all(|length| cpu_of(&whole[..length]) < 4));
    });
}

/// Has CPU 2 stop in the middle of a packet, before it counts that, and makes `request` meanwhile.
fn with_a_cpu_inside(request: impl FnOnce(&mut Fixture, &[u8], &Gate) + Send) {
    let counter = Clang::default().source(
        r#"struct {
            __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
            __uint(max_entries, 1);
            __type(key, u32);
            __type(value, u8);
        } m SEC(".maps");
        SEC("xdp") int count(struct xdp_md *context) {
            u32 key = 0;
            bpf_printk("inside");
            ++*(u8 *)bpf_map_lookup_elem(&m, &key);
            return XDP_DROP;
        }"#,
    );
    let gate = &*Box::leak(Box::new(Gate { reached: Once::new(), opened: Once::new() }));
    with_supervisor(Box::leak(Box::new(Process { gate: Some(gate), ..*FOUR })), |it| {
        it.load(ProgramSource::Elf(&counter), options(ExecutionTier::Fast)).unwrap();
        it.act::<()>(Action::Attach(Hook::Packets(None), Invocation::default())).unwrap();
        let hook = it.0.packet_hook();
        let mut packets = (0..).map(|port| segment((1, port), (2, 443), false, false));
        let mut packet = packets.find(|packet| hook.admit(packet).cpu == 2).unwrap();
        let filter = move || hook.filter(hook.admit(&packet), true, &mut packet).unwrap().0;
        let cpu = thread::Builder::new().stack_size(STACK).spawn(filter).unwrap();
        gate.reached.wait();
        request(it, &counter, gate);
        assert_eq!(cpu.join().unwrap(), Verdict::Drop);
    });
}

impl Fixture {
    /// The first byte of each CPU's value, key after key.
    fn values_of_all_cpus(&mut self) -> Vec<u8> {
        let maps: Vec<MapContents> = self.act(Action::Maps).unwrap();
        maps[0].entries().flat_map(|(_, values)| values.map(|value| value[0])).collect()
    }

    fn set(&mut self, key: u8, values: &[&[u8]]) -> Answer<()> {
        self.act(Action::Update { map: "m", key: &[key, 0, 0, 0], values: values.into() })
    }
}

#[test]
fn a_replacement_waits_for_a_cpu_that_is_inside_and_inherits_what_that_counts() {
    with_a_cpu_inside(|it, counter, _| {
        let replaced = it.replace(ProgramSource::Elf(counter), options(ExecutionTier::Fast), &[]);
        assert_eq!(it.values_of_all_cpus(), [0, 0, 1, 0]);
        let replaced = replaced.unwrap();
        assert_eq!((replaced.awaited_cpus, replaced.old_calls), (1, 1));
    });
}

#[test]
fn unloading_and_detaching_wait_for_a_cpu_that_is_inside() {
    for action in [Action::Unload, Action::Detach] {
        with_a_cpu_inside(|it, _, gate| {
            it.act::<()>(action).unwrap();
            assert!(gate.opened.is_completed());
        });
    }
}

#[test]
fn a_packet_that_has_become_serial_since_it_came_is_left_until_it_is_first() {
    let counter =
        Clang::default().source(r#"int n; SEC("xdp") int count(void *context) { return ++n; }"#);
    with_supervisor(FOUR, |it| {
        let (hook, mut packet) = (it.0.packet_hook(), segment((1, 2), (3, 4), false, false));
        let metadata = hook.admit(&packet);
        let mut verdict = |is_first| hook.filter(metadata, is_first, &mut packet).map(|it| it.0);
        assert_eq!((hook.is_serial(&metadata), verdict(false)), (false, Some(Verdict::Pass)));
        it.load(ProgramSource::Elf(&counter), options(ExecutionTier::Fast)).unwrap();
        it.act::<()>(Action::Attach(Hook::Packets(None), Invocation::default())).unwrap();
        assert!(hook.is_serial(&metadata));
        assert_eq!([false, true].map(verdict), [None, Some(Verdict::Drop)]);
    });
}

#[test]
fn each_cpu_has_its_value_which_a_replacement_neither_loses_nor_multiplies() {
    for (kind, successor, plain) in
        [("PERCPU_ARRAY", "PERCPU_ARRAY", "ARRAY"), ("PERCPU_HASH", "LRU_PERCPU_HASH", "HASH")]
    {
        let [old, successor, plain] = [kind, successor, plain].map(|kind| object(kind, 8, "u8"));
        let options = || options(ExecutionTier::Interp);
        with_supervisor(FOUR, |it| {
            it.load(ProgramSource::Elf(&old), options()).unwrap();
            it.set(1, &[&[5], &[6], &[0], &[8]]).unwrap();
            it.set(2, &[&[9]]).unwrap();
            let too_few = it.set(1, &[&[1], &[1]]).unwrap_err();
            assert_eq!(too_few.message, "map `m` takes one value for all CPUs, or 4 for one each");
            it.set(1, &[&[1], &[1], &[1], &[1, 1]]).unwrap_err();

            it.replace(ProgramSource::Elf(&successor), options(), &[]).unwrap();
            assert_eq!((it.values_of_all_cpus(), it.run()), (vec![5, 6, 0, 8, 9, 9, 9, 9], 5));
            let refusal = it.replace(ProgramSource::Elf(&plain), options(), &[]).unwrap_err();
            assert_eq!(refusal.kind, RequestErrorKind::WouldLoseEntries("m".into()));
            assert!(refusal.message.contains("for each of 4 CPUs"), "{refusal}");

            it.replace(ProgramSource::Elf(&plain), options(), &["m"]).unwrap();
            let several = it.set(1, &[&[1], &[1], &[1], &[1]]).unwrap_err();
            assert_eq!(several.message, "map `m` has only one value for each key");
        });
    }
}
