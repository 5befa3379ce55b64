//! Packets pass along the programs on the XDP hook, and each verdict reaches the client.

use stillpoint_bpf::Verdict;
use stillpoint_supervisor::protocol::{
    Action, EntrySpec, ExecutionTier, Filtered, Hook, Invocation, LoadOptions, ProgramSource,
    ProgramSpec, ProgramStats, ProgramSummary, Request, RequestErrorKind, VERDICTS,
};

use crate::{CHECKED, Fixture, options, with_supervisor};

/// Takes a packet's first byte for its verdict, and so faults on an empty one.
const FIRST_BYTE: &str = "ldxw %r1, [%r1]\nldxb %r0, [%r1]\nexit";
const PASS: &str = "mov %r0, 2\nexit";
const DROP: &str = "mov %r0, 1\nexit";

impl Fixture {
    fn attach(&mut self, name: &str, assembly: &str, tier: ExecutionTier) {
        let options = LoadOptions { entries: vec![EntrySpec::Packet(None)], ..options(tier) };
        let spec = ProgramSpec { name, source: ProgramSource::Assembly(assembly), options };
        self.ask::<ProgramSummary>(Request::Load(spec)).unwrap();
        let attach = Action::Attach(Hook::Packets(None), Invocation::default());
        self.ask::<()>(Request::Program(name, attach)).unwrap();
    }

    fn filter(&mut self, packets: &[&[u8]]) -> Filtered {
        self.ask(Request::Filter(packets.iter().map(|packet| packet.to_vec()).collect())).unwrap()
    }
}

#[test]
fn every_verdict_arrives_and_a_fault_aborts_only_its_packet() {
    assert_eq!(VERDICTS.map(|verdict| verdict as usize), [0, 1, 2, 3, 4]);
    for tier in ExecutionTier::ALL {
        with_supervisor(CHECKED, |it| {
            it.attach("p", FIRST_BYTE, tier);
            let filtered = it.filter(&[&[], &[1], &[2], &[3, 9], &[4]]);
            assert_eq!(filtered.verdicts, VERDICTS);
            assert_eq!(filtered.transmitted, [[3, 9]]);
            let stats: ProgramStats = it.act(Action::Stats).unwrap();
            assert_eq!((stats.calls, stats.faults), (5, 1));
        });
    }
}

#[test]
fn a_packet_goes_on_while_it_is_passed_and_hooks_outlast_the_unloading_of_others() {
    with_supervisor(CHECKED, |it| {
        for (name, assembly) in [("p", PASS), ("q", FIRST_BYTE), ("r", DROP)] {
            it.attach(name, assembly, ExecutionTier::Fast);
        }
        assert_eq!(it.filter(&[&[2], &[3]]).verdicts, [Verdict::Drop, Verdict::Transmit]);
        it.act::<()>(Action::Unload).unwrap();
        assert_eq!(it.filter(&[&[2], &[3]]).verdicts, [Verdict::Drop, Verdict::Transmit]);
        it.ask::<()>(Request::Program("r", Action::Detach)).unwrap();
        assert_eq!(it.filter(&[&[2], &[3]]).verdicts, [Verdict::Pass, Verdict::Transmit]);
    });
}

#[test]
fn a_call_of_an_xdp_program_without_a_packet_is_refused_as_such() {
    with_supervisor(CHECKED, |it| {
        it.attach("p", PASS, ExecutionTier::Interp);
        let run = Action::Run { call: Invocation::default(), memory: None };
        assert_eq!(it.act::<u64>(run).unwrap_err().kind, RequestErrorKind::NeedsPackets);
    });
}
