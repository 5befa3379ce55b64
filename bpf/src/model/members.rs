//! The *members* of program arrays and of maps of maps: the program's own functions, and its own maps.
//!
//! Linux has file descriptors there. Here a value is an id, which depends only on the member's name. So it
//! means the same to every program that shares the map, and to a program's next version.

use core::hash::Hasher;

use siphasher::sip::SipHasher13;
use stillpoint_mem::{Memory, Vec};

use super::{FIRST_MAP_NUMBER, HelperId};

/// The value that stands for the function or the map `name` in a program array or a map of maps. It is the
/// same in every program and every release.
pub fn member_id(name: &str) -> [u8; 4] {
    let mut hasher = SipHasher13::new();
    hasher.write(name.as_bytes());
    (hasher.finish() as u32).to_le_bytes()
}

/// A function that a tail call may reach.
#[derive(Clone, Copy, Debug)]
pub struct TailTarget {
    pub id: u32,
    /// An index into [`Bytecode::contexts`](super::Bytecode::contexts).
    pub context: u32,
}

/// What a lookup in a map gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holds {
    Values,
    /// Maps of this [shape](Members::shapes), if the program has any that suit it.
    Maps(Option<u32>),
}

/// An entry that a map starts with.
#[derive(Debug)]
pub struct InitialMember<'a> {
    pub map: u32,
    pub key: Vec<'a, u8>,
    pub id: [u8; 4],
}

#[derive(Debug)]
pub struct Members<'a> {
    /// In the order of their ids.
    pub programs: Vec<'a, TailTarget>,
    /// The id and the index of each map that a map of maps can hold, in order.
    pub maps: Vec<'a, (u32, u32)>,
    /// For each map that the code uses, its *shape*: the first such map that has the same type, key, value and
    /// lock, and is as writable. Code that is compiled for one suits the other.
    pub shapes: Vec<'a, u32>,
    /// For each map.
    pub holds: Vec<'a, Holds>,
    /// Those of one map are together.
    pub initial: Vec<'a, InitialMember<'a>>,
    /// The direct helper that a lookup in a map of maps comes to.
    pub inner_lookup: Option<HelperId>,
}

impl<'a> Members<'a> {
    pub fn new(memory: Memory<'a>) -> Self {
        Members {
            programs: Vec::new(memory),
            maps: Vec::new(memory),
            shapes: Vec::new(memory),
            holds: Vec::new(memory),
            initial: Vec::new(memory),
            inner_lookup: None,
        }
    }

    /// The position among the [`programs`](Self::programs) of the one with this id.
    #[inline]
    pub fn program(&self, id: [u8; 4]) -> Option<usize> {
        self.programs.binary_search_by_key(&u32::from_le_bytes(id), |it| it.id).ok()
    }

    /// The index of the map with this id, if the map `outer` can hold it.
    #[inline]
    pub fn inner_map(&self, outer: usize, id: [u8; 4]) -> Option<usize> {
        let found = self.maps.binary_search_by_key(&u32::from_le_bytes(id), |it| it.0);
        let index = self.maps[found.ok()?].1 as usize;
        (self.holds[outer] == Holds::Maps(Some(self.shapes[index]))).then_some(index)
    }

    /// What a program gets for that map: its number, or 0.
    #[inline]
    pub fn inner_number(&self, outer: usize, id: [u8; 4]) -> u64 {
        self.inner_map(outer, id).map_or(0, |index| FIRST_MAP_NUMBER + index as u64)
    }

    /// The helper that does a lookup in `map`, if that is a map of maps.
    pub fn lookup_in(&self, map: usize) -> Option<HelperId> {
        self.inner_lookup.filter(|_| self.holds[map] != Holds::Values)
    }
}

/// The helpers whose calls the linker replaces with code of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intrinsic {
    TailCall,
    Loop,
    ForEach,
}

/// The names of the helpers that such code calls. `linux/control.rs` has them.
pub mod glue_helper {
    pub const CHOOSE_PROGRAM: &str = "__stillpoint_choose_program";
    pub const KEY_AT: &str = "__stillpoint_key_at";
    pub const PEEK: &str = "__stillpoint_peek";
    pub const LOAD_PACKET: &str = "__stillpoint_load_packet";

    /// What [`KEY_AT`] gives: there are no more places, this one is empty, or it has written a key.
    pub const END: i32 = 0;
    pub const GAP: i32 = 1;
    pub const FOUND: i32 = 2;
}
