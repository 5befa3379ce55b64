//! What a program runs in, on every engine alike, and what is observed of a run.

use std::cell::UnsafeCell;
use std::fmt;
use std::mem::offset_of;

use stillpoint_codegen::interp::Bits;
use stillpoint_runtime::{Thread, Trap};

use super::collected::Collected;
use super::heap::{Heap, Objects};

pub(super) const GLOBAL_WORDS: usize = 16;
pub(super) const GLOBAL_ROOTS: usize = 4;

/// What the context register points at.
#[repr(C)]
pub(super) struct State {
    pub thread: Thread,
    /// That of [`World::collected`], for its write barrier, or null.
    pub heap: *mut stillpoint_runtime::heap::Heap<'static>,
    pub world: UnsafeCell<World>,
}

#[repr(C, align(512))]
pub(super) struct World {
    pub words: [u64; GLOBAL_WORDS],
    pub roots: [u64; GLOBAL_ROOTS],
    /// Always set, for a program's own poll to test.
    pub poll_flag: u64,
    pub heap: Heap,
    /// If there is one, it has the objects, and `heap` only counts them.
    pub collected: Option<Collected>,
    pub trace: Vec<u64>,
    /// The first thing that the collector or an import found wrong.
    pub complaint: Option<String>,
}

/// The offsets from `context`, which file tests write as numbers.
pub(super) mod offsets {
    use super::{Heap, State, World, offset_of};

    pub const COLLECTOR: i32 = offset_of!(State, heap) as i32;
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
            collected: None,
            trace: Vec::new(),
            complaint: None,
        }
    }

    pub fn complain(&mut self, complaint: String) {
        self.complaint.get_or_insert(complaint);
    }

    pub fn objects(&mut self) -> &mut dyn Objects {
        match &mut self.collected {
            Some(collected) => collected,
            None => &mut self.heap,
        }
    }

    pub fn allocate(&mut self, references: u64, words: u64) -> Result<u64, Trap> {
        let Some(collected) = &mut self.collected else {
            return self.heap.allocate(references, words).ok_or(Trap::OutOfMemory);
        };
        self.heap.serial += 1;
        collected.allocate(references, words, self.heap.serial)
    }

    /// Both halves of a value, with references identified.
    pub fn identify(&mut self, bits: Bits) -> [u64; 2] {
        [bits as u64, (bits >> 64) as u64].map(|half| self.objects().identify(half))
    }

    pub fn observe(&mut self, outcome: Outcome) -> Observation {
        if let Some(Err(trap)) = self.collected.as_mut().map(Collected::verify) {
            self.complain(trap.to_string());
        }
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
            heap: self.objects().digest(roots),
        }
    }
}
