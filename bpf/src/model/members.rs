//! The *members* of program arrays and of maps of maps: the program's own functions, and its own maps.
//!
//! Linux has file descriptors there. Here a value is an id, which depends only on the member's name. So it
//! means the same to every program that shares the map, and to a program's next version.

use core::hash::Hasher;

use siphasher::sip::SipHasher13;
use stillpoint_mem::{Fallible, Memory, Vec};

use super::HelperId;

/// The value that stands for the function or the map `name` in a program array or a map of maps. It is the
/// same in every program and every release.
pub fn member_id(name: &str) -> [u8; 4] {
    let mut hasher = SipHasher13::new();
    hasher.write(name.as_bytes());
    (hasher.finish() as u32).to_le_bytes()
}

/// Linux's `MAX_TAIL_CALL_CNT`.
pub const MAX_TAIL_CALLS: u32 = 33;

/// A function that a tail call may reach, or a map that a map of maps can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Member {
    pub id: u32,
    /// What it has to have in common with its user. That of a function is its index into
    /// [`Bytecode::contexts`](super::Bytecode::contexts), and that of a map its [shape](Members::shapes).
    pub class: u32,
    /// The index of a map, or the position of a function in its directory.
    pub index: u32,
}

/// Finds members by their ids.
#[derive(Debug)]
pub struct Directory<'a> {
    /// In the order of their ids.
    pub all: Vec<'a, Member>,
    /// Most of them again, each at the low bits of its id. The other places have any member.
    by_low_bits: Vec<'a, Member>,
}

impl<'a> Directory<'a> {
    fn new(memory: Memory<'a>) -> Self {
        Directory { all: Vec::new(memory), by_low_bits: Vec::new(memory) }
    }

    /// Makes it ready for use, once it has them all.
    pub fn finish(&mut self) -> Fallible {
        let Some(&any) = self.all.first() else { return Ok(()) };
        let len = (8 * self.all.len()).next_power_of_two();
        self.by_low_bits.resize(len, any)?;
        self.all.iter().for_each(|&it| self.by_low_bits[it.id as usize % len] = it);
        Ok(())
    }

    /// The member with this id, if it is where most are.
    #[inline(always)]
    fn guess(&self, id: [u8; 4]) -> Option<&Member> {
        let (id, mask) = (u32::from_le_bytes(id), self.by_low_bits.len().wrapping_sub(1));
        self.by_low_bits.get(id as usize & mask).filter(|it| it.id == id)
    }

    #[inline]
    pub fn find(&self, id: [u8; 4]) -> Option<&Member> {
        let found = self.all.binary_search_by_key(&u32::from_le_bytes(id), |it| it.id);
        found.ok().map(|position| &self.all[position])
    }

    /// The index of the member with this id, if it is of this class.
    #[inline(always)]
    pub fn index_of(&self, id: [u8; 4], class: u32) -> Option<u32> {
        self.guess(id).or_else(|| self.find(id)).filter(|it| it.class == class).map(|it| it.index)
    }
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
    pub programs: Directory<'a>,
    pub maps: Directory<'a>,
    /// The id of each entry, for other programs' tail calls.
    pub entries: Vec<'a, [u8; 4]>,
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
            programs: Directory::new(memory),
            maps: Directory::new(memory),
            entries: Vec::new(memory),
            shapes: Vec::new(memory),
            holds: Vec::new(memory),
            initial: Vec::new(memory),
            inner_lookup: None,
        }
    }

    /// The index of the map with this id, if the map `outer` can hold it.
    #[inline(always)]
    pub fn inner_map(&self, outer: usize, id: [u8; 4]) -> Option<u32> {
        let &Holds::Maps(Some(shape)) = self.holds.get(outer)? else { return None };
        self.maps.index_of(id, shape)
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

    /// [`CHOOSE_PROGRAM`] gets the number of tail calls so far, plus this for each subprogram that waits for one.
    pub const NESTING: u32 = 1 << 8;

    /// What [`KEY_AT`] gives: there are no more places, this one is empty, or it has written a key.
    pub const END: i32 = 0;
    pub const GAP: i32 = 1;
    pub const FOUND: i32 = 2;
}
