//! Values, and the objects that they point at.
//!
//! A value is one word. A pointer is bare, so a field is one load away, and a number has all its bits
//! inverted. No arithmetic makes a NaN that starts with 16 ones, so no number starts with 16 zeros.
//!
//! | top 16 bits | low 3 bits | value |
//! | --- | --- | --- |
//! | not 0 | any | a number |
//! | 0 | 0 | a pointer |
//! | 0 | 1, 2, 3 | `nil`, `false`, `true` |

use core::ptr::{self, NonNull};

use stillpoint_codegen::ir::Tags;

/// A value is a number if it has any bit from this one up.
pub const NUMBER_SHIFT: u32 = 48;
/// How the compiler and the collector tell a pointer.
pub const TAGS: Tags = Tags::new(u64::MAX << NUMBER_SHIFT | 7, 0);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Value(pub u64);

impl Value {
    /// No value of the language: an undefined global, or a field that is yet to be added.
    pub const ABSENT: Value = Value(0);
    pub const NIL: Value = Value(1);
    pub const FALSE: Value = Value(2);
    pub const TRUE: Value = Value(3);

    pub fn as_number(self) -> Option<f64> {
        (self.0 >> NUMBER_SHIFT != 0).then_some(f64::from_bits(!self.0))
    }

    pub fn as_object(self) -> Option<Object> {
        NonNull::new(ptr::with_exposed_provenance_mut(TAGS.address(self.0)? as usize)).map(Object)
    }

    pub fn tag(self) -> Option<Tag> {
        self.as_object().map(Object::tag)
    }

    /// The object, if it is of this kind.
    pub fn as_kind(self, kind: Kind) -> Option<Object> {
        self.as_object().filter(|object| object.tag().kind() == kind)
    }

    pub fn is_truthy(self) -> bool {
        self != Value::NIL && self != Value::FALSE
    }
}

impl From<f64> for Value {
    fn from(number: f64) -> Value {
        Value(!number.to_bits())
    }
}

impl From<bool> for Value {
    fn from(is_true: bool) -> Value {
        if is_true { Value::TRUE } else { Value::FALSE }
    }
}

impl From<Object> for Value {
    fn from(object: Object) -> Value {
        Value(object.0.expose_provenance().get() as u64)
    }
}

/// What an object is, and so what its words after the tag hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// See [`crate::strings`].
    String,
    /// The function `clock`, with no more words.
    Clock,
    /// Words for the engine's own use: a variable that closures share, or the fields that did not fit
    /// in an instance.
    Record,
    /// What the function has captured.
    Closure,
    /// The receiver, and the method's closure.
    BoundMethod,
    /// The closures of its methods, inherited ones too.
    Class,
    /// See [`crate::classes`].
    Instance,
}

/// The first four bytes of an object: its kind, and the index of its function, class or shape. So one
/// comparison tells compiled code all that it needs to know of a callee or a receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag(pub u32);

impl Tag {
    pub const KIND_BITS: u32 = 3;
    pub const KIND_MASK: u32 = (1 << Self::KIND_BITS) - 1;
    pub const STRING: Tag = Tag::new(Kind::String, 0);
    pub const RECORD: Tag = Tag::new(Kind::Record, 0);

    pub const fn new(kind: Kind, index: usize) -> Tag {
        Tag((index as u32) << Self::KIND_BITS | kind as u32)
    }

    pub fn kind(self) -> Kind {
        use Kind::*;
        [String, Clock, Record, Closure, BoundMethod, Class, Instance]
            [(self.0 & Self::KIND_MASK) as usize]
    }

    pub fn index(self) -> usize {
        (self.0 >> Self::KIND_BITS) as usize
    }
}

/// A pointer to an object in the heap, or to a constant of the program.
///
/// The type does not prove the two rules that this crate keeps. An `Object` or a [`Value`] in a Rust
/// variable is stale after anything that may collect, and is read again from the stack. And a word is
/// only read or written if the object's tag says that it has that word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Object(pub NonNull<u8>);

impl Object {
    pub fn address_of(self, word: usize) -> *mut Value {
        self.0.as_ptr().cast::<Value>().wrapping_add(word)
    }

    pub fn get(self, word: usize) -> Value {
        // SAFETY: by the two rules, the object is there and has this word.
        unsafe { self.address_of(word).read() }
    }

    /// Writes with no barrier, so `value` must be no pointer into the heap.
    pub fn set_plain(self, word: usize, value: Value) {
        // SAFETY: as in `get`. The constants of a program are never written.
        unsafe { self.address_of(word).write(value) }
    }

    /// The object that `word` points at.
    pub fn child(self, word: usize) -> Object {
        self.get(word).as_object().expect("this word holds an object")
    }

    pub fn tag(self) -> Tag {
        Tag(self.get(0).0 as u32)
    }

    pub fn set_tag(self, tag: Tag) {
        self.set_plain(0, Value(tag.0.into()));
    }
}
