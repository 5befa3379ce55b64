//! The packet hook: the one part of a supervisor that all CPUs use.
//!
//! Each CPU has its own copy of the chain of attached programs, behind a lock that it holds for as long
//! as a packet is in that chain. So packets on different CPUs share no lock. Whoever takes all those
//! locks has waited until no CPU is inside a program, and keeps them out until it lets go.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::slice;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use stillpoint_bpf::{TcAction, Verdict};

use crate::environment::Environment;
use crate::flow;
use crate::frame::Frame;
use crate::lock::{Guard, Lock};
use crate::output::{DeferredOutput, FaultLog};
use crate::program::{Parallelism, SharedInstance};
use crate::protocol::ProgramType;

/// The programs that are attached to packets, for any CPU to call while requests are served.
///
/// A host [admits](Self::admit) each packet as it arrives, and then has it [filtered](Self::filter). It
/// must filter those of one [`PacketMetadata::cpu`] one after the other, in the order in which they came.
pub struct PacketHook<E: 'static> {
    environment: &'static E,
    /// By CPU.
    chains: Vec<Lock<Vec<Link>>>,
    /// The least [`Parallelism`] of the programs in the chains. It changes only in a [`Pause`].
    parallelism: AtomicU8,
    /// What is left of the last [`Request::Times`](crate::protocol::Request::Times).
    times: Lock<VecDeque<Duration>>,
}

/// What is decided about a packet when it arrives.
#[derive(Clone, Copy, Debug)]
pub struct PacketMetadata {
    /// The CPU of its flow, whose instances it goes through. Another CPU may stand in for that one.
    pub cpu: usize,
    pub(crate) time: Option<Duration>,
}

/// An attached entry, with the instance of it that one CPU calls.
pub(crate) struct Link {
    pub instance: SharedInstance,
    pub entry: usize,
    pub program_type: ProgramType,
    pub timeout: Option<Duration>,
    pub faults: Arc<FaultLog>,
}

/// Proves that no CPU is inside the hook. Packets wait until it is dropped.
pub(crate) struct Pause<'h> {
    chains: Vec<Guard<'h, Vec<Link>>>,
    parallelism: &'h AtomicU8,
    /// How many CPUs were inside, and had to be waited for.
    pub awaited: usize,
}

impl<E: Environment> PacketHook<E> {
    pub(crate) fn new(environment: &'static E) -> Self {
        PacketHook {
            environment,
            chains: (0..environment.cpus()).map(|_| Lock::new(environment, Vec::new())).collect(),
            parallelism: AtomicU8::new(Parallelism::Full as u8),
            times: Lock::new(environment, VecDeque::new()),
        }
    }

    /// Finds a CPU for the next packet, which is this `frame`.
    pub fn admit(&self, frame: &[u8]) -> PacketMetadata {
        let cpu = flow::cpu_of(frame, self.chains.len());
        PacketMetadata { cpu, time: self.next_time() }
    }

    /// Whether a packet has to wait for all that came before it, with what is attached now. That is so if a
    /// program has one set of globals for all flows, or might see the times of a capture out of order.
    pub fn is_serial(&self, metadata: &PacketMetadata) -> bool {
        let needed = if metadata.time.is_some() { Parallelism::Full } else { Parallelism::Untimed };
        self.parallelism.load(Relaxed) < needed as u8
    }

    /// Shows a packet to the programs, which may change it. If one faults, the verdict is `Aborted`.
    ///
    /// A packet `is_first` if all earlier ones have been filtered. Any other may have become
    /// [serial](Self::is_serial) since the host asked. It is then left as it is, and the result is `None`.
    pub fn filter(
        &self,
        metadata: PacketMetadata,
        is_first: bool,
        frame: &mut impl Frame,
    ) -> Option<(Verdict, DeferredOutput)> {
        let chain = self.chains[metadata.cpu].lock();
        if !is_first && self.is_serial(&metadata) {
            return None;
        }
        let (mut verdict, mut output) = ([Verdict::Pass], DeferredOutput::held(self.environment));
        self.call_chain(&chain, &[metadata], slice::from_mut(frame), &mut verdict, &mut output);
        Some((verdict[0], output))
    }

    /// Admits and filters `packets` one after the other, on the caller's CPU.
    pub(crate) fn filter_in_order(&self, packets: &mut [impl Frame], mut verdicts: &mut [Verdict]) {
        verdicts.fill(Verdict::Pass);
        let mut output = DeferredOutput::shown_at_once(self.environment);
        self.for_each_run(packets, |run, packets| {
            let verdicts = verdicts.split_off_mut(..packets.len()).expect("each packet has one");
            let chain = self.chains[run[0].cpu].lock();
            self.call_chain(&chain, run, packets, verdicts, &mut output);
        });
    }

    /// Admits all `packets`, and hands them to `visit` in order, in runs that belong to one CPU.
    pub(crate) fn for_each_run<F: Frame>(
        &self,
        mut packets: &mut [F],
        mut visit: impl FnMut(&[PacketMetadata], &mut [F]),
    ) {
        let all: Vec<_> = packets.iter_mut().map(|it| self.admit(it.bytes())).collect();
        for run in all.chunk_by(|a, b| a.cpu == b.cpu) {
            visit(run, packets.split_off_mut(..run.len()).expect("each packet has its metadata"));
        }
    }

    /// Each program gets the packets whose verdict is still `Pass`.
    fn call_chain(
        &self,
        chain: &[Link],
        run: &[PacketMetadata],
        packets: &mut [impl Frame],
        verdicts: &mut [Verdict],
        output: &mut DeferredOutput,
    ) {
        for link in chain {
            let &Link { entry, program_type, timeout, .. } = link;
            let all = packets.iter_mut().zip(run).zip(&mut *verdicts);
            link.instance.lock().timed::<E>(|instance| {
                for ((packet, metadata), verdict) in all.filter(|it| *it.1 == Verdict::Pass) {
                    *verdict = match instance.call(entry, packet, metadata.time, timeout, output) {
                        Ok(result) => verdict_of(program_type, result),
                        Err(fault) => {
                            output.fault(self.environment, &link.faults, fault.message);
                            Verdict::Aborted
                        }
                    };
                }
            });
        }
    }

    /// Waits until no CPU is inside. Each has at most one packet to finish.
    pub(crate) fn pause(&self) -> Pause<'_> {
        let (chains, awaited) = Lock::lock_all(&self.chains);
        Pause { chains, parallelism: &self.parallelism, awaited }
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
    pub fn resume_with(mut self, parallelism: Parallelism, chain_of: impl Fn(usize) -> Vec<Link>) {
        self.parallelism.store(parallelism as u8, Relaxed);
        for (cpu, chain) in self.chains.iter_mut().enumerate() {
            **chain = chain_of(cpu);
        }
    }
}

/// What becomes of a packet for which a program of this type gives `result`.
fn verdict_of(program_type: ProgramType, result: u64) -> Verdict {
    match program_type {
        ProgramType::Xdp => Verdict::from_result(result),
        ProgramType::Tc => match TcAction::from_result(result) {
            TcAction::REDIRECT => Verdict::Redirect,
            TcAction::SHOT | TcAction::STOLEN | TcAction::QUEUED | TcAction::TRAP => Verdict::Drop,
            _ => Verdict::Pass,
        },
        ProgramType::Socket if result as u32 == 0 => Verdict::Drop,
        ProgramType::Socket => Verdict::Pass,
    }
}
