//! Calls one instance of a program several times, and writes down all that can be seen.

use std::time::Duration;

use stillpoint_bpf::{Fault, FaultKind, Input, Instance, Limits, Packet, Program};

use super::host::{AUDIT, Host};
use crate::bpf::canary::FencedBytes;
use crate::bpf::generate::MIN_MEMORY;
use crate::bpf::{call, watchdog};
use crate::guard::forbid_global;

/// Each instance is called this often, to see what its globals and heap keep and its loans lose.
pub const CALLS: u32 = 3;
pub const CPUS: u32 = 2;

/// One thing that a call gave or left, which is compared or excused as a whole.
#[derive(Debug, PartialEq, Eq)]
pub struct Part {
    pub call: u32,
    pub name: String,
    pub value: String,
}

/// What the calls of one instance did.
#[derive(Debug, Default)]
pub struct Transcript {
    /// Each call that ended has the same parts in the same order, on every engine. Its first says
    /// how it ended.
    pub parts: Vec<Part>,
    /// The fault, if any, of each call that ended.
    pub endings: Vec<Option<FaultKind>>,
    /// Whether any entry faulted.
    pub has_fault: bool,
    /// The limit that stopped the next call, which was the last.
    pub limit: Option<FaultKind>,
    pub has_corrupt_heap: bool,
    /// Whether every packet has room at both ends, and not just the second.
    has_room: bool,
}

/// Small bytes make loops and indices interesting. A few inputs are too short.
fn input(random: &mut fastrand::Rng) -> Vec<u8> {
    let len = if random.u32(..40) == 0 {
        random.usize(..MIN_MEMORY)
    } else {
        MIN_MEMORY + random.usize(..9)
    };
    let limit = random.choice([3, 9, 255, 255]).expect("there are choices");
    (0..len).map(|_| random.u8(..=limit)).collect()
}

/// The entries of a map for each CPU, or its records, in hex.
fn entries(instance: &mut Instance<'static, Host>, map: &str) -> String {
    let mut entries = Vec::new();
    for cpu in 0..CPUS {
        instance.set_cpu(cpu).expect("the limits allow for it");
        instance.map(map).expect("the program has it").for_each(|key, value| {
            entries.push(format!("{cpu}/{}={}", hex::encode(key), hex::encode(value)));
        });
    }
    entries.sort();
    let mut map = instance.map(map).expect("the program has it");
    while map.take_record(|record| entries.push(hex::encode(record))).is_ok() {}
    entries.join(" ")
}

/// Calls the first entry. With `wants_room` a packet gets some at both ends.
fn call_entry(
    instance: &mut Instance<'static, Host>,
    memory: &mut [u8],
    wants_room: bool,
) -> Result<u64, Fault> {
    const ROOM: usize = 8;
    let (entry, ..) = instance.program().entries().next().expect("a program has an entry");
    if !wants_room || !instance.program().context(entry).is_some_and(|it| it.has_packet()) {
        return call(instance, memory);
    }
    let mut buffer = FencedBytes::new(&[&[1; ROOM][..], memory, &[2; ROOM]].concat());
    let data = ROOM..ROOM + memory.len();
    let mut packet = Packet::new(buffer.bytes(), data.clone());
    let result = forbid_global(|| instance.call_with(entry, Input::packet(&mut packet)));
    memory.copy_from_slice(&buffer.bytes()[data]);
    result
}

fn is_limit(kind: &FaultKind) -> bool {
    matches!(kind, FaultKind::Timeout | FaultKind::StackOverflow | FaultKind::OutOfMemory)
}

impl Transcript {
    /// `seed` picks the inputs. `patience` says after how long each call is cancelled, if ever.
    pub fn record(
        program: &Program<'static, Host>,
        limits: &Limits,
        seed: u64,
        patience: impl Fn(u32) -> Option<Duration>,
    ) -> Transcript {
        let (mut random, host) = (fastrand::Rng::with_seed(seed), Host::default());
        let Ok(mut instance) = forbid_global(|| Instance::new(program, host, limits)) else {
            return Transcript { limit: Some(FaultKind::OutOfMemory), ..Transcript::default() };
        };
        if random.u32(..4) == 0 {
            program.maps().for_each(|(name, _)| drop(instance.share_map(name)));
        }
        let mut transcript = Transcript { has_room: random.bool(), ..Transcript::default() };
        for number in 0..CALLS {
            instance.set_cpu(number % CPUS).expect("the limits allow for it");
            instance.set_ingress(random.u32(..4), number);
            if random.u32(..4) == 0 {
                forbid_global(|| instance.collect());
            }
            transcript.add_call(&mut instance, number, &input(&mut random), patience(number));
            if transcript.limit.is_some() {
                break;
            }
        }
        transcript
    }

    fn add_call(
        &mut self,
        instance: &mut Instance<'static, Host>,
        number: u32,
        input: &[u8],
        patience: Option<Duration>,
    ) {
        let (program, mut memory) = (instance.program().clone(), FencedBytes::new(input));
        let watch = patience.map(|patience| watchdog::watch(instance.canceller(), patience));
        let result = call_entry(instance, memory.bytes(), number == 1 || self.has_room);
        let audit = program.entry(AUDIT).map(|audit| {
            forbid_global(|| instance.call(audit, &mut [])).map_err(|fault| fault.kind())
        });
        drop(watch);
        instance.canceller().clear();

        let ending = result.as_ref().err().map(|fault| fault.kind());
        let faults: Vec<_> = ending.into_iter().chain(audit.and_then(Result::err)).collect();
        self.has_fault |= !faults.is_empty();
        self.has_corrupt_heap |=
            faults.contains(&FaultKind::CorruptHeap) || !forbid_global(|| instance.verify_heap());
        self.limit = faults.into_iter().find(is_limit);
        if self.limit.is_some() {
            return;
        }

        self.endings.push(ending);
        let mut add =
            |name: &str, value| self.parts.push(Part { call: number, name: name.into(), value });
        add("ending", ending.map_or("a return", FaultKind::name).into());
        // A fault has its details and its backtrace.
        let explain = |fault| program.explain(&fault).to_string();
        add("result", result.map_or_else(explain, |value| format!("{value:#x}")));
        add("memory", hex::encode(memory.bytes()));
        for (index, loan) in instance.context_mut().lendable.iter_mut().enumerate() {
            add(&format!("loan {index}"), hex::encode(loan.bytes()));
        }
        add("notices of records", instance.context().records.to_string());
        for (name, _) in program.maps() {
            add(&format!("map {name}"), entries(instance, name));
        }
        add(AUDIT, format!("{audit:x?}"));
    }
}
