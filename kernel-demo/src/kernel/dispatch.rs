//! The path of a packet: from the network card to the CPU of its flow, and back into line.
//!
//! The card has one queue, so the kernel does the spreading. Packets stand in a reorder buffer, the
//! *window*, in the order in which they came. Each CPU takes the first that is its own, filters it without
//! holding the window, and puts it back. Packets leave only at the front, so verdicts, events and
//! transmissions keep their order.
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
use stillpoint_supervisor::{DeferredOutput, Frame, PacketHook, PacketMetadata};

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
pub struct Handoff(());

impl Handoff {
    pub fn begin() -> Handoff {
        STAND_IN.store(usize::from(smp::count() > 1), SeqCst);
        sleep::wake(stand_in());
        Handoff(())
    }
}

impl Drop for Handoff {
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
pub enum Poll {
    Filtered,
    /// There are packets, and none that it can take.
    Blocked,
    /// No CPU has any.
    Empty,
}

/// The packets that have left the window.
#[derive(Clone)]
pub struct Counts {
    pub by_verdict: [u64; VERDICTS.len()],
    pub by_cpu: Vec<u64>,
}

struct Window {
    card: Network,
    packets: VecDeque<(PacketMetadata, Stage)>,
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
    Done { frame: ReceivedFrame, verdict: Verdict, output: DeferredOutput, cpu: usize },
}

/// A packet that can be filtered now.
#[derive(Clone, Copy)]
struct Ready {
    /// Its place among all packets since the boot.
    number: usize,
    /// The CPU that is to take it.
    owner: usize,
    /// Whether all earlier ones are done.
    is_first: bool,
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
    pub fn filter_one(&self) -> Poll {
        let cpu = smp::current();
        let taken = self.update(|window| {
            window.receive(&self.hook);
            let mut own = None;
            window.for_each_ready(&self.hook, |it| own = own.or((it.owner == cpu).then_some(it)));
            let otherwise = if window.packets.is_empty() { Poll::Empty } else { Poll::Blocked };
            own.map(|ready| (ready, window.take(ready.number))).ok_or(otherwise)
        });
        let (Ready { number, is_first, .. }, (metadata, mut frame)) = match taken {
            Ok(packet) => packet,
            Err(poll) => return poll,
        };
        let stage = match self.hook.filter(metadata, is_first, &mut frame) {
            Some((verdict, output)) => Stage::Done { frame, verdict, output, cpu },
            None => Stage::Waiting(frame),
        };
        self.update(|window| {
            window.packets[number - window.left].1 = stage;
            window.retire();
            if window.packets.is_empty() {
                // It may be waiting to tell the host.
                sleep::wake(0);
            }
        });
        Poll::Filtered
    }

    /// Makes a change to the window, and wakes the other CPUs that it has a packet for afterwards.
    fn update<T>(&self, change: impl FnOnce(&mut Window) -> T) -> T {
        let mut owners = 0;
        let result = self.window.with(|window| {
            let result = change(window);
            window.for_each_ready(&self.hook, |ready| owners |= 1 << ready.owner);
            result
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

    /// Visits the packets that wait for no earlier one, in order. A packet waits for those that go through
    /// the same CPU's instances, and a serial one waits for all.
    fn for_each_ready(&self, hook: &PacketHook<BareMetal>, mut visit: impl FnMut(Ready)) {
        let all = (1_u32 << smp::count()) - 1;
        // A bit for each CPU whose instances an earlier packet has yet to go through.
        let mut claimed = 0;
        for (number, (metadata, stage)) in (self.left..).zip(&self.packets) {
            if let Stage::Done { .. } = stage {
                continue;
            }
            let (needed, cpu) =
                if hook.is_serial(metadata) { (all, 0) } else { (1 << metadata.cpu, metadata.cpu) };
            if claimed & needed == 0 && matches!(stage, Stage::Waiting(_)) {
                let owner = if cpu == 0 { stand_in() } else { cpu };
                visit(Ready { number, owner, is_first: claimed == 0 });
            }
            claimed |= needed;
            if claimed == all {
                break;
            }
        }
    }

    /// The packet with this `number`, which is ready.
    fn take(&mut self, number: usize) -> (PacketMetadata, ReceivedFrame) {
        let (metadata, stage) = &mut self.packets[number - self.left];
        let Stage::Waiting(frame) = mem::replace(stage, Stage::Filtering) else { unreachable!() };
        (*metadata, frame)
    }

    /// Lets the packets at the front leave, as far as they are done. The kernel has no protocol stack, so
    /// one that passes ends here too.
    fn retire(&mut self) {
        while let Some((_, Stage::Done { mut frame, verdict, mut output, cpu })) =
            self.packets.pop_front_if(|(_, stage)| matches!(stage, Stage::Done { .. }))
        {
            output.show(&BareMetal);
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
