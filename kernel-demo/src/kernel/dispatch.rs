//! The path of a packet: from the network card to the CPU of its flow, and back into line.
//!
//! The card has one queue, so the kernel does the spreading. Packets stand in a *window*, in the order in
//! which they came. Each CPU takes the first that is its own, filters it with no lock held, and puts it
//! back. Packets leave only at the front, so verdicts, events and transmissions keep their order.
//!
//! ```text
//!  leave <-- | CPU 1     | CPU 0 | CPU 1   | CPU 2     | CPU 0   | <-- arrive
//!            | filtering | done  | waiting | filtering | waiting |
//!                                  ^ behind the first    ^ CPU 0 takes this one next
//! ```
//!
//! Whichever CPU has the window also drives the card, and wakes those that it finds packets for. While
//! CPU 0 serves a request or a timer, CPU 1 stands in for it, so that packets go on during a compile.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::mem;
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use stillpoint_bpf::Verdict;
use stillpoint_kernel::wire::{MAX_VERDICTS, PROGRESS_STEP};
use stillpoint_supervisor::protocol::VERDICTS;
use stillpoint_supervisor::{Arrival, Frame, Notes, PacketHook};

use crate::environment::BareMetal;
use crate::network::{Network, ReceivedFrame};
use crate::sleep::{self, Mutex};
use crate::smp;

static STAND_IN: AtomicUsize = AtomicUsize::new(0);

/// The CPU that takes the packets of CPU 0 now, and is woken by the card.
pub fn stand_in() -> usize {
    STAND_IN.load(SeqCst)
}

/// Has CPU 1, if there is one, stand in for CPU 0 until this is dropped.
pub struct Absence(());

impl Absence {
    pub fn begin() -> Absence {
        STAND_IN.store(usize::from(smp::count() > 1), SeqCst);
        sleep::wake(stand_in());
        Absence(())
    }
}

impl Drop for Absence {
    fn drop(&mut self) {
        STAND_IN.store(0, SeqCst);
    }
}

/// What all CPUs share of the network.
pub struct Dispatcher {
    hook: Arc<PacketHook<BareMetal>>,
    window: Mutex<Window>,
}

/// What a CPU found to do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Found {
    Packet,
    /// There are packets, and none that it can take.
    Nothing,
    /// No CPU has any.
    Quiet,
}

/// The packets that have left the window.
#[derive(Clone)]
pub struct Counts {
    pub by_verdict: [u64; VERDICTS.len()],
    pub by_cpu: Vec<u64>,
}

struct Window {
    card: Network,
    packets: VecDeque<(Arrival, Stage)>,
    /// How many have left, which is the number of the first.
    left: usize,
    /// How many of those the host has asked about, and the first verdicts of the others.
    reported: usize,
    verdicts: Vec<Verdict>,
    counts: Counts,
}

enum Stage {
    Waiting(ReceivedFrame),
    Filtering,
    Done { frame: ReceivedFrame, verdict: Verdict, notes: Notes, cpu: usize },
}

impl Dispatcher {
    pub fn new(hook: Arc<PacketHook<BareMetal>>, card: Network) -> Self {
        let counts = Counts { by_verdict: Default::default(), by_cpu: vec![0; smp::count()] };
        let (packets, verdicts) = (VecDeque::new(), Vec::new());
        let window = Window { card, packets, left: 0, reported: 0, verdicts, counts };
        Dispatcher { hook, window: Mutex::new(window) }
    }

    /// Filters the next packet of this CPU, if there is one.
    #[inline(never)]
    pub fn filter_one(&self) -> Found {
        let cpu = smp::current();
        let taken = self.update(|window| {
            window.receive(&self.hook);
            let at = window.ready().find_map(|(at, owner)| (owner == cpu).then_some(at));
            let otherwise = if window.packets.is_empty() { Found::Quiet } else { Found::Nothing };
            at.map(|at| window.take(at)).ok_or(otherwise)
        });
        let (number, arrival, mut frame) = match taken {
            Ok(packet) => packet,
            Err(found) => return found,
        };
        let (verdict, notes) = self.hook.filter(arrival, &mut frame);
        self.update(|window| {
            window.packets[number - window.left].1 = Stage::Done { frame, verdict, notes, cpu };
            window.retire();
            if window.packets.is_empty() {
                // It may be waiting to tell the host.
                sleep::wake(0);
            }
        });
        Found::Packet
    }

    /// Makes a change to the window, and wakes the other CPUs that it has a packet for afterwards.
    fn update<T>(&self, change: impl FnOnce(&mut Window) -> T) -> T {
        let (result, owners) = self.window.with(|window| {
            (change(window), window.ready().fold(0, |owners, (_, owner)| owners | 1 << owner))
        });
        sleep::wake_each(owners & !(1 << smp::current()));
        result
    }

    /// Whether the card has a packet, if this CPU is the one that it wakes. If not, the next one does that.
    pub fn has_input(&self) -> bool {
        smp::current() == stand_in() && self.window.with(|window| window.card.has_input())
    }

    /// The verdicts since it last gave some, once there are `count`.
    pub fn take_verdicts(&self, count: usize) -> Option<Vec<Verdict>> {
        self.window.with(|window| {
            (window.left - window.reported >= count).then(|| {
                window.reported = window.left;
                mem::take(&mut window.verdicts)
            })
        })
    }

    pub fn counts(&self) -> Counts {
        self.window.with(|window| window.counts.clone())
    }
}

impl Window {
    fn receive(&mut self, hook: &PacketHook<BareMetal>) {
        while let Some(mut frame) = self.card.receive() {
            self.packets.push_back((hook.admit(frame.bytes()), Stage::Waiting(frame)));
        }
    }

    /// The places of the packets that wait for no earlier one, each with the CPU that is to take it.
    fn ready(&self) -> impl Iterator<Item = (usize, usize)> {
        let (all, stand_in) = ((1_u32 << smp::count()) - 1, stand_in());
        let unfinished = self.packets.iter().enumerate();
        let unfinished = unfinished.filter(|(_, (_, stage))| !matches!(stage, Stage::Done { .. }));
        // A bit for each CPU whose instances an earlier packet has yet to go through.
        let mut claimed = 0;
        let claims = unfinished.map_while(move |(at, (arrival, stage))| {
            let (needed, cpu) =
                if arrival.is_serial { (all, 0) } else { (1 << arrival.cpu, arrival.cpu) };
            let before = claimed;
            claimed |= needed;
            let is_ready = before & needed == 0 && matches!(stage, Stage::Waiting(_));
            (before != all).then(|| is_ready.then_some((at, if cpu == 0 { stand_in } else { cpu })))
        });
        claims.flatten()
    }

    /// The packet in a place that is ready, with its number.
    fn take(&mut self, at: usize) -> (usize, Arrival, ReceivedFrame) {
        let (arrival, stage) = &mut self.packets[at];
        let Stage::Waiting(frame) = mem::replace(stage, Stage::Filtering) else { unreachable!() };
        (self.left + at, *arrival, frame)
    }

    /// Lets the packets at the front leave, as far as they are done. The kernel has no protocol stack, so
    /// one that passes ends here too.
    fn retire(&mut self) {
        while let Some((_, Stage::Done { mut frame, verdict, mut notes, cpu })) =
            self.packets.pop_front_if(|(_, stage)| matches!(stage, Stage::Done { .. }))
        {
            notes.show(&BareMetal);
            if verdict == Verdict::Transmit {
                self.card.transmit(&mut frame);
            }
            self.card.release(frame);
            self.left += 1;
            if self.left.is_multiple_of(PROGRESS_STEP) {
                // The command knows this frame by its first word.
                defmt::println!("filtered {=u64}", self.left as u64);
            }
            self.counts.by_verdict[verdict as usize] += 1;
            self.counts.by_cpu[cpu] += 1;
            if self.verdicts.len() < MAX_VERDICTS {
                self.verdicts.push(verdict);
            }
        }
    }
}
