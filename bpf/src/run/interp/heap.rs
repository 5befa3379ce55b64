//! The interpreter's objects, all in one array of words, each word with an owner beside it.
//!
//! ```text
//!           header                               data
//! words:  | address | size   | count or pointer | ...   an `Owner` is the index of the first
//! owners: | link    | kind   | origin's id      | ...   word of data
//! ```
//!
//! A loan has no data here: its third word says where the host's memory is. A context has one word, whose
//! owner is its packet.

use core::num::NonZeroU32;
use core::ops::Range;

use stillpoint_mem::{Memory, Vec};

use crate::model::{
    ADDRESS_SKEW, DataId, FunctionId, Origin, Owner, PACKET_ADDRESS, Pc, Signal, Trap, Units,
};

pub const HEADER: usize = 3;
/// What a word costs, with its owner.
pub const WORD_COST: usize = 12;

const ALLOCATION: u32 = 0;
const HOST_ALLOCATION: u32 = 1;
const FRAME: u32 = 2;
const DATA: u32 = 3;
const FUNCTION: u32 = 4;
const LOAN: u32 = 5;
const ORIGIN_BITS: u32 = 7;
const WRITABLE: u32 = 8;
/// The data is the host's.
const LENT: u32 = 16;
const CONTEXT: u32 = 32;

/// What to allocate.
#[derive(Clone, Copy)]
pub struct Shape {
    pub origin: Origin,
    pub size: u64,
    pub writable: bool,
    /// The element count of an allocation.
    pub count: u64,
    /// The exposed address of the host's memory, for a loan.
    pub lent: Option<usize>,
    /// Whether it is a loan that has fields.
    pub is_context: bool,
}

impl Shape {
    pub fn new(origin: Origin, size: u64, writable: bool) -> Shape {
        Shape { origin, size, writable, count: 0, lent: None, is_context: false }
    }

    /// A loan of the host's memory, from its exposed address, its length and its writability.
    pub fn of_loan((address, len, writable): (usize, u64, bool)) -> Shape {
        Shape { lent: Some(address), ..Shape::new(Origin::Loan, len, writable) }
    }

    /// Whether code may be unable to run without it.
    pub fn is_essential(&self) -> bool {
        matches!(self.origin, Origin::Loan | Origin::Frame)
    }

    /// The words that it takes, with its header.
    pub fn words(&self) -> usize {
        HEADER
            + if self.lent.is_some() {
                self.is_context.into()
            } else {
                self.size.div_ceil(8) as usize
            }
    }
}

/// What the address of the entry's memory is a multiple of.
pub const PAGE: u64 = 4096;
/// The variants from this on imitate the real addresses that unchecked code sees.
const FIRST_REAL_VARIANT: u32 = 64;

/// Gives out virtual addresses.
pub struct Addresses {
    next: u64,
    /// Where a dense variant puts frames and the entry's memory, apart from the rest.
    next_apart: u64,
    /// The addresses that an odd variant has set aside for the entry's memory or context.
    entry: Range<u64>,
    /// Not 0 if addresses are to be spaced irregularly.
    variant: u32,
    noise: u64,
}

impl Addresses {
    pub fn new(variant: u32) -> Self {
        let next = match variant % 4 {
            // These have bits set all over, as the addresses of an old instance do.
            0 if variant != 0 => 1 << 32 | u64::from(variant.wrapping_mul(0x9e37_79b9)) << 11,
            0 => 1 << 41 | ADDRESS_SKEW,
            1 => 1 << 16,
            _ => 1 << 32 | 1 << 16,
        };
        Addresses { next, next_apart: 1 << 42, entry: 0..0, variant, noise: variant.into() }
    }

    /// The address of an entry's memory or context. Compiled code may give it the same one in each call,
    /// and so do the odd variants.
    pub fn take_for_entry(&mut self, size: u64, align: u64) -> u64 {
        if self.variant.is_multiple_of(2) {
            return self.take(size, align);
        }
        if size >= self.entry.end - self.entry.start {
            let room = (size + 1).next_multiple_of(PAGE);
            let start = self.take(room, PAGE);
            self.entry = start..start + room;
        }
        self.entry.start
    }

    pub fn take(&mut self, size: u64, align: u64) -> u64 {
        if self.variant != 0 {
            self.noise = (self.noise ^ self.noise >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
        }
        if self.variant >= FIRST_REAL_VARIANT {
            // Far apart, with any bits below the 47th, and only as aligned as the stack.
            return (1 << 46 | self.noise >> 18) & align.min(16).wrapping_neg();
        }
        // Some variants pack allocations as a nursery does, so that a stray pointer nears another.
        if self.variant % 8 == 2 {
            let next = if align >= 64 { &mut self.next_apart } else { &mut self.next };
            let address = (*next + 8 * u64::from(1 + self.variant / 8)).next_multiple_of(align);
            *next = address + size;
            return address;
        }
        // Some variants clear the low 32 to 44 bits of many addresses, as another engine may by chance.
        let is_round = self.variant % 8 >= 6 && self.noise >> 40 & 3 != 0;
        let round = 1 << (32 + self.variant / 8 % 4 * 4);
        let (gap, align) = if is_round { (0, round) } else { (self.noise >> 32 & 63, align) };
        let mut address = (self.next + 8).next_multiple_of(align) + gap * align;
        if address < 1 << 32 && address + size >= PACKET_ADDRESS {
            address = 1 << 32;
        }
        self.next = address + size;
        // Most variants also shuffle the order of objects.
        if self.variant.is_multiple_of(3) { address } else { address + (self.noise >> 52 << 44) }
    }
}

pub struct WordHeap<'a> {
    pub words: Vec<'a, [u8; 8]>,
    pub owners: Vec<'a, Option<Owner>>,
    /// The words below this hold objects.
    pub top: usize,
    /// The words that the last collection left.
    pub survivors: usize,
    /// Whether an owner among those, or a handle, has changed since.
    pub has_changed: bool,
    /// Whether one of those may have come to refer to a newer object.
    pub refers_to_newer: bool,
    /// Those of the running entry's context.
    pub units: Units,
}

#[inline]
pub fn index(owner: Owner) -> usize {
    owner.0.get() as usize
}

#[inline]
pub fn owner_at(index: usize) -> Option<Owner> {
    NonZeroU32::new(index as u32).map(Owner)
}

impl<'a> WordHeap<'a> {
    pub fn new(memory: Memory<'a>) -> Self {
        WordHeap {
            words: Vec::new(memory),
            owners: Vec::new(memory),
            top: 0,
            survivors: 0,
            has_changed: true,
            refers_to_newer: true,
            units: Units::default(),
        }
    }

    pub fn capacity(&self) -> usize {
        self.owners.len()
    }

    pub fn grow_to(&mut self, capacity: usize, signal: &Signal) -> Result<(), Trap> {
        signal.check()?;
        self.words.reserve_exact(capacity - self.words.len())?;
        self.owners.reserve_exact(capacity - self.owners.len())?;
        let mut filled = Ok(());
        signal.in_steps(8 * self.capacity()..8 * capacity, |step| {
            let len = step.end / 8;
            filled = filled.and(self.words.resize(len, [0; 8])).and(self.owners.resize(len, None));
        })?;
        Ok(filled?)
    }

    /// Gives the word at `index` an owner, or none.
    #[inline(always)]
    pub fn replace_owner(&mut self, index: usize, owner: Option<Owner>) {
        let old = core::mem::replace(&mut self.owners[index], owner);
        if old != owner && index < self.survivors {
            self.has_changed = true;
            // The owner of an empty object at the end of the survivors is their number.
            self.refers_to_newer |= owner.is_some_and(|it| self::index(it) > self.survivors);
        }
    }

    /// A zeroed object, for which there is room. A cancel leaves none.
    pub fn place(
        &mut self,
        shape: Shape,
        address: u64,
        signal: &Signal,
    ) -> Result<Option<Owner>, Trap> {
        let (start, end) = (self.top, self.top + shape.words());
        signal.in_steps(8 * (start + HEADER)..8 * end, |step| {
            self.zero_words(step.start / 8..step.end / 8)
        })?;
        let (kind, id) = match shape.origin {
            Origin::Allocation(pc) => (ALLOCATION, pc.0),
            Origin::HostAllocation => (HOST_ALLOCATION, 0),
            Origin::Frame => (FRAME, 0),
            Origin::Data(id) => (DATA, id.0),
            Origin::Function(id) => (FUNCTION, id.0),
            Origin::Loan => (LOAN, 0),
        };
        let flags = (u32::from(shape.writable) * WRITABLE)
            | (u32::from(shape.lent.is_some()) * LENT)
            | (u32::from(shape.is_context) * CONTEXT);
        let third = shape.lent.map_or(shape.count, |data| data as u64);
        let tags = [None, owner_at((kind | flags) as usize), owner_at(id as usize)];
        self.owners[start..][..HEADER].copy_from_slice(&tags);
        self.words[start..][..HEADER]
            .copy_from_slice(&[address, shape.size, third].map(u64::to_le_bytes));
        self.top = end;
        Ok(owner_at(start + HEADER))
    }

    pub fn zero(&mut self, owner: Owner) {
        self.zero_words(index(owner)..index(owner) + self.data_words(owner));
    }

    fn zero_words(&mut self, data: Range<usize>) {
        self.words[data.clone()].as_flattened_mut().fill(0);
        self.owners[data].fill(None);
    }

    #[inline]
    fn header(&self, owner: Owner, word: usize) -> u64 {
        u64::from_le_bytes(self.words[index(owner) - HEADER + word])
    }

    #[inline]
    fn tag(&self, owner: Owner, word: usize) -> u32 {
        self.owners[index(owner) - HEADER + word].map_or(0, |tag| tag.0.get())
    }

    #[inline]
    pub fn address(&self, owner: Owner) -> u64 {
        self.header(owner, 0)
    }

    #[inline]
    pub fn size(&self, owner: Owner) -> u64 {
        self.header(owner, 1)
    }

    pub fn count(&self, owner: Owner) -> u64 {
        self.header(owner, 2)
    }

    /// The exposed address of a loan's memory.
    #[inline]
    pub fn lent(&self, owner: Owner) -> Option<usize> {
        (self.tag(owner, 1) & LENT != 0).then(|| self.header(owner, 2) as usize)
    }

    #[inline]
    pub fn is_writable(&self, owner: Owner) -> bool {
        self.tag(owner, 1) & WRITABLE != 0
    }

    #[inline]
    pub fn is_context(&self, owner: Owner) -> bool {
        self.tag(owner, 1) & CONTEXT != 0
    }

    pub fn origin(&self, owner: Owner) -> Origin {
        let id = self.tag(owner, 2);
        match self.tag(owner, 1) & ORIGIN_BITS {
            ALLOCATION => Origin::Allocation(Pc(id)),
            HOST_ALLOCATION => Origin::HostAllocation,
            FRAME => Origin::Frame,
            DATA => Origin::Data(DataId(id)),
            FUNCTION => Origin::Function(FunctionId(id)),
            _ => Origin::Loan,
        }
    }

    #[inline]
    pub fn data_words(&self, owner: Owner) -> usize {
        match self.lent(owner) {
            Some(_) => self.is_context(owner).into(),
            None => self.size(owner).div_ceil(8) as usize,
        }
    }

    /// Gives a loan other memory.
    pub fn move_loan(&mut self, owner: Owner, (address, len): (usize, u64)) {
        self.words[index(owner) - HEADER + 1..][..2]
            .copy_from_slice(&[len, address as u64].map(u64::to_le_bytes));
    }

    pub fn end_loan(&mut self, owner: Owner) {
        self.move_loan(owner, (1, 0));
    }

    /// The collector's word, which is `None` between collections.
    #[inline]
    pub fn link(&mut self, owner: Owner) -> &mut Option<Owner> {
        &mut self.owners[index(owner) - HEADER]
    }

    /// The object whose header starts at `word`, if that is below the top.
    #[inline]
    pub fn object_at(&self, word: usize) -> Option<Owner> {
        owner_at(word + HEADER).filter(|_| word < self.top)
    }
}
