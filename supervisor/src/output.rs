//! The events and the faults that calls leave to be shown.

use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use stillpoint_mem::{Memory, Vec};

use crate::environment::Environment;

/// Faults after this many in one [`FaultLog`] are only counted, so that they cannot flood the log.
const LOGGED_FAULTS: u64 = 10;
/// The most that is held for one packet.
const HELD_BYTES: usize = 1 << 20;

/// The faults of a program at one hook, on all CPUs.
pub(crate) struct FaultLog {
    program: String,
    count: AtomicU64,
}

impl FaultLog {
    pub fn new(program: &str) -> Arc<Self> {
        Arc::new(FaultLog { program: program.into(), count: AtomicU64::new(0) })
    }

    /// Logs `fault`, if it is one of the first.
    #[cold]
    pub fn report(&self, environment: &impl Environment, fault: &str) {
        let number = self.count.fetch_add(1, Relaxed) + 1;
        if number <= LOGGED_FAULTS {
            environment.report(&self.program, fault);
        }
        if number == LOGGED_FAULTS {
            let rest = "further faults at this hook are counted, and not logged";
            environment.report(&self.program, rest);
        }
    }
}

/// A program's ring buffer or perf event array, on all CPUs.
pub(crate) struct EventSource {
    pub program: String,
    pub map: String,
    /// Whether a loss of records has been noted, which is done once.
    pub has_lost_one: AtomicBool,
}

enum Message {
    Event(Arc<EventSource>, Vec<'static, u8>),
    Loss(Arc<EventSource>),
    Fault(Arc<FaultLog>, String),
}

impl Message {
    fn show(&self, environment: &impl Environment) {
        match self {
            Message::Event(source, record) => {
                environment.event(&source.program, &source.map, record)
            }
            Message::Loss(source) => {
                let warning =
                    format!("map `{}` had no room for all the records of a call", source.map);
                environment.report(&source.program, &warning);
            }
            Message::Fault(log, fault) => log.report(environment, fault),
        }
    }
}

/// The events and the faults of one packet.
///
/// CPUs finish their packets in any order. So these are held, for the host to [`show`](Self::show) in the
/// order in which the packets came. What passes 1 MiB, or finds no memory, has been shown at once instead.
#[must_use]
pub struct DeferredOutput {
    held: Vec<'static, Message>,
    /// How many more bytes may be held.
    room: usize,
}

impl DeferredOutput {
    pub(crate) fn held(environment: &'static impl Environment) -> Self {
        DeferredOutput { held: Vec::new(Memory::new(environment.allocator())), room: HELD_BYTES }
    }

    /// For a caller that makes its calls in order, and so has no need to hold anything.
    pub(crate) fn shown_at_once(environment: &'static impl Environment) -> Self {
        DeferredOutput { room: 0, ..DeferredOutput::held(environment) }
    }

    /// Hands them to the environment's [`event`](Environment::event) and [`report`](Environment::report).
    pub fn show(&mut self, environment: &impl Environment) {
        self.held.iter().for_each(|message| message.show(environment));
        self.held.clear();
    }

    pub(crate) fn event(
        &mut self,
        environment: &impl Environment,
        source: &Arc<EventSource>,
        record: &[u8],
    ) {
        if self.make_room(record.len())
            && let Ok(copy) = Vec::from_slice(record, *self.held.allocator())
        {
            self.hold(Message::Event(source.clone(), copy));
        } else {
            self.show(environment);
            environment.event(&source.program, &source.map, record);
        }
    }

    pub(crate) fn loss(&mut self, environment: &impl Environment, source: &Arc<EventSource>) {
        self.add(environment, 0, Message::Loss(source.clone()));
    }

    #[cold]
    pub(crate) fn fault(
        &mut self,
        environment: &impl Environment,
        log: &Arc<FaultLog>,
        fault: String,
    ) {
        self.add(environment, fault.len(), Message::Fault(log.clone(), fault));
    }

    fn add(&mut self, environment: &impl Environment, bytes: usize, message: Message) {
        if self.make_room(bytes) {
            self.hold(message);
        } else {
            self.show(environment);
            message.show(environment);
        }
    }

    /// For one more message, which owns so many `bytes`.
    fn make_room(&mut self, bytes: usize) -> bool {
        self.room = self.room.saturating_sub(size_of::<Message>() + bytes);
        self.room > 0 && self.held.reserve(1).is_ok()
    }

    fn hold(&mut self, message: Message) {
        self.held.push(message).expect("room has been made");
    }
}
