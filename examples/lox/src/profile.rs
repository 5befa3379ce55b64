//! What the interpreter notes as it runs, for the JIT to bet on.
//!
//! Notes only ever grow more general. Compiled code that loses a bet hands the instruction to the
//! interpreter, which notes the new case, so the same bet is not lost twice.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

use crate::bytecode::{Function, Name};
use crate::value::{Tag, Value};

/// An instruction that has seen more tags than this is *megamorphic*, and is compiled for any.
pub const MAX_TAGS: usize = 8;

/// Where compiled code may take over: the start of a function, or the head of a loop.
#[derive(Default)]
pub struct EntryPoint {
    /// Of the code, or 0.
    pub address: Cell<usize>,
    /// How often the interpreter has come by since the last compile.
    pub heat: Cell<u64>,
    /// How often it has been compiled. Each time makes the next wait longer.
    pub compiles: Cell<u64>,
}

/// The notes on one instruction.
#[derive(Default)]
pub struct Site {
    /// The tags of its receivers or callees, or that of strings if it has had those.
    pub tags: RefCell<Vec<Tag>>,
    /// Whether an `Add` has had numbers.
    pub has_numbers: Cell<bool>,
    /// For a `Loop`, a bit for each slot of the frame that has held something other than a number.
    mixed_slots: Cell<u64>,
    pub entry: EntryPoint,
}

impl Site {
    pub fn note_tag(&self, tag: Tag) {
        let mut tags = self.tags.borrow_mut();
        if tags.len() <= MAX_TAGS && !tags.contains(&tag) {
            tags.push(tag);
        }
    }

    pub fn has_strings(&self) -> bool {
        !self.tags.borrow().is_empty()
    }

    pub fn note_frame(&self, frame: impl Iterator<Item = Value>) {
        let mixed = (0..u64::BITS).zip(frame).filter(|(_, value)| value.as_number().is_none());
        self.mixed_slots.update(|known| mixed.fold(known, |bits, (slot, _)| bits | 1 << slot));
    }

    /// Whether the loop has run, and `slot` has been a number at its head each time.
    pub fn is_always_number(&self, slot: usize) -> bool {
        // Slot 0 never is one.
        let mixed = self.mixed_slots.get();
        mixed != 0 && slot < u64::BITS as usize && mixed >> slot & 1 == 0
    }
}

/// The notes on one function. Compiled code reads the first two fields to call it.
pub struct Profile {
    pub entry: EntryPoint,
    pub arity: usize,
    pub sites: Box<[Site]>,
}

impl Profile {
    pub fn new(function: &Function) -> Self {
        let sites = function.code.iter().map(|_| Site::default()).collect();
        Profile { entry: EntryPoint::default(), arity: function.arity, sites }
    }
}

/// What has held for a global so far. Code relies on this with no check, and is invalidated when it ends.
#[derive(Clone, Copy, PartialEq)]
pub enum Stability {
    Undefined,
    Constant,
    Number,
    Anything,
}

impl Stability {
    /// What holds once `new` has taken the place of `old`.
    pub fn after(self, old: Value, new: Value) -> Stability {
        match self {
            Stability::Undefined => Stability::Constant,
            Stability::Constant | Stability::Number
                if old.as_number().and(new.as_number()).is_some() =>
            {
                Stability::Number
            }
            _ => Stability::Anything,
        }
    }
}

/// A line of the cache in which megamorphic code looks for a property. The interpreter fills it.
#[derive(Default)]
pub struct CacheLine {
    /// A shape's tag, and in the upper half a [`Selector`].
    pub key: Cell<u64>,
    /// In bytes: of a field in the instance, or of a method in its class.
    pub offset: Cell<u64>,
}

pub const CACHE_LINES: usize = 2048;

/// A name, and whether a method or a field of that name is meant.
#[derive(Clone, Copy)]
pub struct Selector(u32);

impl Selector {
    pub fn field(name: Name) -> Selector {
        Selector(2 * name as u32 + 1)
    }

    pub fn method(name: Name) -> Selector {
        Selector(2 * name as u32 + 2)
    }

    /// The upper half of a key.
    pub fn key_bits(self) -> u64 {
        u64::from(self.0) << 32
    }

    /// A shape's line is at its index plus this, modulo the number of lines.
    pub fn first_line(self) -> usize {
        (self.0.wrapping_mul(0x9e37_79b9) >> 16) as usize % CACHE_LINES
    }
}
