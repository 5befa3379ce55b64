//! The packet hook: the one part of a supervisor that all CPUs use.
//!
//! Each CPU has its own copy of the chain of attached programs, behind a lock that it holds for as long
//! as a packet is in that chain. So packets on different CPUs share no lock. Whoever takes all those
//! locks has waited until no CPU is inside a program, and keeps them out until it lets go.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::slice;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use stillpoint_bpf::{TcAction, Verdict};

use crate::environment::Environment;
use crate::flow;
use crate::frame::Frame;
use crate::lock::{Guard, Lock};
use crate::notes::{FaultLog, Notes};
use crate::program::SharedInstance;
use crate::protocol::ProgramType;

/// The programs that are attached to packets, for any CPU to call while requests are served.
///
/// A host [admits](Self::admit) each packet as it arrives, and then has it [filtered](Self::filter). It
/// must filter those of one [`Arrival::cpu`] one after the other, in the order in which they came.
pub struct PacketHook<E: 'static> {
    environment: &'static E,
    /// By CPU.
    chains: Vec<Lock<Vec<Link>>>,
    is_serial: AtomicBool,
    /// What is left of the last [`Request::Times`](crate::protocol::Request::Times).
    times: Lock<VecDeque<Duration>>,
}

/// What is decided about a packet when it arrives.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    /// The CPU of its flow, whose instances it goes through. Another CPU may stand in for that one.
    pub cpu: usize,
    /// Whether a program has one set of globals for all flows. It then gives the results of one CPU only
    /// if the packet waits for all that came before it.
    pub is_serial: bool,
    pub(crate) time: Option<Duration>,
}

/// An attached entry, with the instance of it that one CPU calls.
pub(crate) struct Link {
    pub instance: SharedInstance,
    pub entry: usize,
    pub program_type: ProgramType,
    pub budget: Option<Duration>,
    pub faults: Arc<FaultLog>,
}

/// Proves that no CPU is inside the hook. Packets wait until it is dropped.
pub(crate) struct Pause<'h> {
    chains: Vec<Guard<'h, Vec<Link>>>,
    is_serial: &'h AtomicBool,
    /// How many CPUs were inside, and had to be waited for.
    pub awaited: usize,
}

impl<E: Environment> PacketHook<E> {
    pub(crate) fn new(environment: &'static E) -> Self {
        PacketHook {
            environment,
            chains: (0..environment.cpus()).map(|_| Lock::new(environment, Vec::new())).collect(),
            is_serial: AtomicBool::new(false),
            times: Lock::new(environment, VecDeque::new()),
        }
    }

    /// Finds a CPU for the next packet, which is this `frame`.
    pub fn admit(&self, frame: &[u8]) -> Arrival {
        let cpu = flow::cpu_of(frame, self.chains.len());
        Arrival { cpu, is_serial: self.is_serial.load(Relaxed), time: self.next_time() }
    }

    /// Shows a packet to the programs, which may change it. If one faults, the verdict is `Aborted`.
    pub fn filter(&self, arrival: Arrival, frame: &mut impl Frame) -> (Verdict, Notes) {
        let (mut verdict, mut notes) = ([Verdict::Pass], Notes::held(self.environment));
        self.filter_on_one_cpu(&[arrival], slice::from_mut(frame), &mut verdict, &mut notes);
        (verdict[0], notes)
    }

    /// Admits all `packets`, and hands them to `visit` in order, in runs that belong to one CPU.
    pub(crate) fn for_each_run<F: Frame>(
        &self,
        mut packets: &mut [F],
        mut visit: impl FnMut(&[Arrival], &mut [F]),
    ) {
        let arrivals: Vec<_> = packets.iter_mut().map(|it| self.admit(it.bytes())).collect();
        for run in arrivals.chunk_by(|a, b| a.cpu == b.cpu) {
            visit(run, packets.split_off_mut(..run.len()).expect("each packet has an arrival"));
        }
    }

    /// Each program gets the packets whose verdict is still `Pass`.
    pub(crate) fn filter_on_one_cpu(
        &self,
        arrivals: &[Arrival],
        packets: &mut [impl Frame],
        verdicts: &mut [Verdict],
        notes: &mut Notes,
    ) {
        for link in self.chains[arrivals[0].cpu].lock().iter() {
            let &Link { entry, program_type, budget, .. } = link;
            let all = packets.iter_mut().zip(arrivals).zip(&mut *verdicts);
            link.instance.lock().timed::<E>(|instance| {
                for ((packet, arrival), verdict) in all.filter(|it| *it.1 == Verdict::Pass) {
                    *verdict = match instance.call(entry, packet, arrival.time, budget, notes) {
                        Ok(result) => verdict_of(program_type, result),
                        Err(fault) => {
                            notes.fault(self.environment, &link.faults, fault.message);
                            Verdict::Aborted
                        }
                    };
                }
            });
        }
    }

    /// Waits until no CPU is inside. Each has at most one packet to finish.
    pub(crate) fn pause(&self) -> Pause<'_> {
        let mut awaited = 0;
        let chains = self.chains.iter().map(|chain| {
            chain.try_lock().unwrap_or_else(|| {
                awaited += 1;
                chain.lock()
            })
        });
        Pause { chains: chains.collect(), is_serial: &self.is_serial, awaited }
    }

    pub(crate) fn set_times(&self, times: Vec<Duration>) {
        *self.times.lock() = times.into();
    }

    pub(crate) fn next_time(&self) -> Option<Duration> {
        self.times.lock().pop_front()
    }
}

impl Pause<'_> {
    /// Gives each CPU a new chain, and lets the packets go on.
    pub fn resume_with(mut self, is_serial: bool, chain_of: impl Fn(usize) -> Vec<Link>) {
        self.is_serial.store(is_serial, Relaxed);
        for (cpu, chain) in self.chains.iter_mut().enumerate() {
            **chain = chain_of(cpu);
        }
    }
}

/// What becomes of a packet for which a program of this type gives `result`.
fn verdict_of(program_type: ProgramType, result: u64) -> Verdict {
    /// Like `shot`, the actions `stolen`, `queued` and `trap` end a packet's way.
    const ENDS: [TcAction; 4] = [TcAction::SHOT, TcAction(4), TcAction(5), TcAction(8)];
    match program_type {
        ProgramType::Xdp => Verdict::from_result(result),
        ProgramType::Tc => match TcAction::from_result(result) {
            TcAction::REDIRECT => Verdict::Redirect,
            action if ENDS.contains(&action) => Verdict::Drop,
            _ => Verdict::Pass,
        },
        ProgramType::Socket if result as u32 == 0 => Verdict::Drop,
        ProgramType::Socket => Verdict::Pass,
    }
}
