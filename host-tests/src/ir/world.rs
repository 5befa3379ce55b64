//! What a program runs in, on every engine alike, and what is observed of a run.

use std::cell::UnsafeCell;
use std::fmt;
use std::mem::offset_of;

use stillpoint_codegen::interp::Bits;
use stillpoint_runtime::Thread;

use super::heap::Heap;

pub(super) const GLOBAL_WORDS: usize = 16;
pub(super) const GLOBAL_ROOTS: usize = 4;

/// What the context register points at.
#[repr(C)]
pub(super) struct State {
    pub thread: Thread,
    pub world: UnsafeCell<World>,
}

#[repr(C, align(512))]
pub(super) struct World {
    pub words: [u64; GLOBAL_WORDS],
    pub roots: [u64; GLOBAL_ROOTS],
    /// Always set, for a program's own poll to test.
    pub poll_flag: u64,
    pub heap: Heap,
    pub trace: Vec<u64>,
    /// The first thing that the collector or an import found wrong.
    pub complaint: Option<String>,
}

/// The offsets from `context`, which file tests write as numbers.
pub(super) mod offsets {
    use super::{Heap, State, World, offset_of};

    pub const WORDS: i32 = offset_of!(State, world) as i32;
    pub const ROOTS: i32 = WORDS + offset_of!(World, roots) as i32;
    pub const POLL_FLAG: i32 = WORDS + offset_of!(World, poll_flag) as i32;
    pub const BUMP: i32 = WORDS + (offset_of!(World, heap) + offset_of!(Heap, bump)) as i32;
    pub const SERIAL: i32 = WORDS + (offset_of!(World, heap) + offset_of!(Heap, serial)) as i32;

    const _: () =
        assert!(matches!([WORDS, ROOTS, POLL_FLAG, BUMP, SERIAL], [512, 640, 672, 680, 688]));
}

/// How a run ended. A reference is given as a number that identifies its object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// With these results.
    Returned(Vec<Bits>),
    /// With a fault of this kind, site and details.
    Fault(u16, u32, [u64; 2]),
    /// With a throw that nothing caught.
    Thrown(u64),
    /// With the stack full.
    StackOverflow,
    /// In a way that no right program and compiler can bring about.
    Broken(String),
}

/// All that engines must agree on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Observation {
    /// How the run ended.
    pub outcome: Outcome,
    /// What the imports were given, and the deopt state that they read back.
    pub trace: Vec<u64>,
    /// The global words afterwards.
    pub words: [u64; GLOBAL_WORDS],
    /// A hash of the objects that the results and the global roots reach.
    pub heap: u64,
}

impl Observation {
    /// The first way in which this differs from `expected`.
    pub fn difference(&self, expected: &Observation) -> Option<String> {
        fn differs<T: PartialEq + fmt::Debug>(what: &str, found: T, expected: T) -> Option<String> {
            (found != expected)
                .then(|| format!("{what} is {found:x?}, and should be {expected:x?}"))
        }
        let same = self.trace.iter().zip(&expected.trace).take_while(|(a, b)| a == b).count();
        let is_broken = matches!(self.outcome, Outcome::Broken(_));
        differs(&format!("event {same}"), self.trace.get(same), expected.trace.get(same))
            .filter(|_| !is_broken)
            .or_else(|| differs("the outcome", &self.outcome, &expected.outcome))
            .or_else(|| differs("the global words", self.words, expected.words))
            .or_else(|| differs("the heap's hash", self.heap, expected.heap))
    }
}

impl World {
    pub fn new(skip: u64) -> Self {
        World {
            words: std::array::from_fn(|i| (i as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)),
            roots: [0; GLOBAL_ROOTS],
            poll_flag: 1,
            heap: Heap::new(skip),
            trace: Vec::new(),
            complaint: None,
        }
    }

    pub fn complain(&mut self, complaint: String) {
        self.complaint.get_or_insert(complaint);
    }

    /// Both halves of a value, with references identified.
    pub fn identify(&mut self, bits: Bits) -> [u64; 2] {
        [bits as u64, (bits >> 64) as u64].map(|half| self.heap.identify(half))
    }

    pub fn observe(&mut self, outcome: Outcome) -> Observation {
        let mut roots = self.roots.to_vec();
        let mut identify = |bits: Bits| {
            roots.extend([bits as u64, (bits >> 64) as u64]);
            let [low, high] = self.identify(bits);
            Bits::from(high) << 64 | Bits::from(low)
        };
        let outcome = match outcome {
            Outcome::Returned(values) => {
                Outcome::Returned(values.into_iter().map(identify).collect())
            }
            Outcome::Fault(kind, site, details) => {
                Outcome::Fault(kind, site, details.map(|it| identify(it.into()) as u64))
            }
            Outcome::Thrown(value) => Outcome::Thrown(identify(value.into()) as u64),
            other => other,
        };
        Observation {
            outcome: self.complaint.take().map_or(outcome, Outcome::Broken),
            trace: std::mem::take(&mut self.trace),
            words: self.words,
            heap: self.heap.digest(roots.into_iter()),
        }
    }
}
