//! Strings, which are ropes: a literal, or a pair of strings.
//!
//! ```text
//! a literal, outside the heap:  [ tag | length ] [ hash | factor ] [ its bytes ] [ absent ]
//! a pair:                       [ tag | length ] [ hash | factor ] [ left      ] [ right  ]
//! an alias of an equal string:  [ tag | length ] [ hash | factor ] [ the other ] [ nil    ]
//! ```
//!
//! Lox can only join strings, compare them and print them. Joining takes constant time. The hash is a
//! polynomial, so that of a pair follows from those of its halves, and nearly all unequal strings differ
//! in their first two words. Strings that turn out to be equal are not read again, since one becomes an
//! alias of the other.

use alloc::vec::Vec;
use core::{iter, ptr, slice, str};

use stillpoint_runtime::Trap;

use crate::bytecode::Program;
use crate::value::{Object, Tag, Value};
use crate::vm::Vm;

/// The offsets in bytes of a string's length, of its hash, and of `BASE` to the power of its length.
pub const LENGTH: i32 = 4;
pub const HASH: i32 = 8;
pub const FACTOR: i32 = 12;
/// The words of its halves, and how many words it has.
pub const LEFT: usize = 2;
pub const RIGHT: usize = 3;
pub const WORDS: usize = 4;

const BASE: u32 = 0x0100_0193;

/// The first two words of a string.
#[derive(Clone, Copy, PartialEq)]
struct Summary {
    length: u32,
    hash: u32,
    factor: u32,
}

impl Summary {
    fn of(string: Object) -> Summary {
        let [first, second] = [0, 1].map(|word| string.get(word).0);
        Summary { length: (first >> 32) as u32, hash: second as u32, factor: (second >> 32) as u32 }
    }

    fn words(self) -> [u64; 2] {
        let word = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        [word(Tag::STRING.0, self.length), word(self.hash, self.factor)]
    }

    fn join(self, right: Summary) -> Summary {
        Summary {
            length: self.length.saturating_add(right.length),
            hash: self.hash.wrapping_mul(right.factor).wrapping_add(right.hash),
            factor: self.factor.wrapping_mul(right.factor),
        }
    }
}

pub fn literal(program: &mut Program, text: &str) -> Value {
    let bytes = text.bytes().map(|byte| Summary { length: 1, hash: byte.into(), factor: BASE });
    let [first, second] =
        bytes.fold(Summary { length: 0, hash: 0, factor: 1 }, Summary::join).words();
    let bytes = program.add_text(text);
    program.add_constant(&[first, second, bytes, Value::ABSENT.0])
}

/// Room for reading strings, which is kept from one time to the next.
#[derive(Default)]
pub struct Scratch {
    /// The halves that are still to come: of two strings in step, and of each by itself.
    pairs: Vec<(Object, Object)>,
    halves: [Vec<Object>; 2],
}

impl Scratch {
    pub fn pieces(&mut self, string: Object) -> impl Iterator<Item = &str> {
        pieces(string, &mut self.halves[0])
    }

    /// Strings that were made alike are compared half by half, and mostly turn out to share their parts.
    fn have_same_bytes(&mut self, a: Object, b: Object) -> bool {
        let halves = |it: Object| Some((it.get(RIGHT).as_object()?, it.child(LEFT)));
        let Scratch { pairs, halves: [pending_a, pending_b] } = self;
        pairs.clear();
        let mut first = Some((a, b));
        while let Some((mut a, mut b)) = first.take().or_else(|| pairs.pop()) {
            while a != b
                && let (Some((right_a, left_a)), Some((right_b, left_b))) = (halves(a), halves(b))
                && Summary::of(left_a).length == Summary::of(left_b).length
            {
                pairs.extend((right_a != right_b).then_some((right_a, right_b)));
                (a, b) = (left_a, left_b);
            }
            if a != b && !spell_the_same(pieces(a, pending_a), pieces(b, pending_b)) {
                return false;
            }
        }
        true
    }
}

/// For the pieces of two strings that have one length.
fn spell_the_same<'s>(
    a: impl Iterator<Item = &'s str>,
    mut b: impl Iterator<Item = &'s str>,
) -> bool {
    let mut others = "".bytes();
    for piece in a {
        for byte in piece.bytes() {
            if others.len() == 0 {
                others = b.next().unwrap_or_default().bytes();
            }
            if others.next() != Some(byte) {
                return false;
            }
        }
    }
    true
}

/// The literals in `string`, from left to right.
fn pieces(string: Object, pending: &mut Vec<Object>) -> impl Iterator<Item = &str> {
    pending.clear();
    let mut whole = Some(string);
    iter::from_fn(move || {
        let mut string = whole.take().or_else(|| pending.pop())?;
        while string.get(RIGHT) != Value::ABSENT {
            pending.extend(string.get(RIGHT).as_object());
            string = string.child(LEFT);
        }
        let bytes = ptr::with_exposed_provenance(string.get(LEFT).0 as usize);
        let length = Summary::of(string).length as usize;
        // SAFETY: `literal` made this string from a `str` of that length, which the program keeps.
        Some(unsafe { str::from_utf8_unchecked(slice::from_raw_parts(bytes, length)) })
    })
}

impl Vm<'_> {
    /// A rope can share its halves, so only this bounds the time that it takes to read one.
    pub(crate) fn max_string_length(&self) -> u32 {
        self.options.heap_bytes.min(1 << 30) as u32
    }

    /// Replaces the top two values, which are strings, by the one that joins them.
    pub(crate) fn concatenate(&self) -> Result<(), Trap> {
        let [left, right] = [1, 0].map(|depth| Summary::of(self.stack.object(depth)));
        let joined = left.join(right);
        // No pair has an empty half, so a string is longer than any within it.
        let result = if left.length == 0 {
            self.stack.peek(0)
        } else if right.length == 0 {
            self.stack.peek(1)
        } else if joined.length > self.max_string_length() {
            return Err(self.error(format_args!("String too long.")));
        } else {
            let pair = self.allocate(Tag::STRING, WORDS)?;
            (0..).zip(joined.words()).for_each(|(word, bits)| pair.set_plain(word, Value(bits)));
            self.store(pair, LEFT, self.stack.peek(1));
            self.store(pair, RIGHT, self.stack.peek(0));
            pair.into()
        };
        self.stack.replace(2, result);
        Ok(())
    }

    /// The string at the end of a chain of aliases. The chain is halved on the way, as in union-find.
    fn without_aliases(&self, mut string: Object) -> Object {
        while string.get(RIGHT) == Value::NIL {
            let next = string.child(LEFT);
            if next.get(RIGHT) == Value::NIL {
                self.store(string, LEFT, next.get(LEFT));
            }
            string = string.child(LEFT);
        }
        string
    }

    /// It does not collect.
    pub(crate) fn are_equal_strings(&self, a: Object, b: Object) -> bool {
        let is_a_known = a.get(RIGHT) == Value::NIL;
        let (a, b) = (self.without_aliases(a), self.without_aliases(b));
        if a == b || Summary::of(a) != Summary::of(b) {
            return a == b;
        }
        if !self.scratch.borrow_mut().have_same_bytes(a, b) {
            return false;
        }
        // The parser makes one literal of each text, so one of the two is a pair. If both are, the one to
        // keep is that which has been compared before.
        let is_literal = |string: Object| string.get(RIGHT) == Value::ABSENT;
        let keeps_a = is_literal(a) || is_a_known && !is_literal(b);
        let (pair, other) = if keeps_a { (b, a) } else { (a, b) };
        self.store(pair, LEFT, other.into());
        self.store(pair, RIGHT, Value::NIL);
        true
    }
}
