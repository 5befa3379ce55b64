//! What an object looks like.
//!
//! ```text
//!                      a reference points here
//!                      v
//! [ address ] [ header ] [ data, rounded up to words ] [ owners ] [ extra ]
//!   optional                                            optional   optional
//! ```
//!
//! The top bit of a header is set, and that of an address is not, so a space can be walked from its
//! start. A copied object's header gives way to its new place, shifted so that the bit is clear.
//! A gap between old objects has a header of its own.

use core::ptr::{self, NonNull};

use stillpoint_codegen::ir::Tags;

pub(super) const WORD: usize = 8;

/// What a collection leaves where an object was, under stress. It is no header and no address.
pub(super) const POISON: u8 = 0x5a;

/// Which words of the objects from one allocation site hold references.
///
/// ```
/// use stillpoint_runtime::heap::Layout;
///
/// // An array of `struct { u64 key; struct node *next; }`.
/// let entries = Layout { refs: 0b10, period: 2, ..Layout::NUMBERS };
/// assert!(entries.is_reference(7) && !entries.is_reference(8));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    /// A bit for each word of the head and then of one period, set if it is a reference.
    pub refs: u64,
    /// The number of words before the part that repeats.
    pub head: u8,
    /// The number of words that repeat to the object's end. With the head it is at most 64.
    pub period: u8,
    /// Whether the data is followed by an array of references, with one for each of its words.
    pub pairs: bool,
    /// Whether the object ends with one more word, which is the client's and is no reference.
    pub extra: bool,
    /// Whether the object has a virtual address.
    pub address: bool,
    /// The client's four flags, which go in the header.
    pub flags: u8,
}

impl Layout {
    /// Data with no references, and a virtual address.
    pub const NUMBERS: Layout =
        Layout { refs: 0, head: 0, period: 0, pairs: false, extra: false, address: true, flags: 0 };

    fn head_and_period(&self) -> (usize, usize) {
        let head = usize::from(self.head).min(64);
        (head, usize::from(self.period).min(64 - head))
    }

    /// Whether the data word at `index` is a reference.
    pub fn is_reference(&self, index: usize) -> bool {
        let (head, period) = self.head_and_period();
        let bit = match index.checked_sub(head) {
            None => Some(index),
            Some(past_head) => past_head.checked_rem(period).map(|phase| head + phase),
        };
        bit.is_some_and(|bit| self.refs >> bit & 1 != 0)
    }
}

/// The word before an object's data: its size in the low half, and its layout and flags above.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Header(u64);

impl Header {
    /// The offset from a reference of the virtual address, a `u64`.
    pub const ADDRESS_OFFSET: i32 = -16;
    /// The offset from a reference of the header, and of the size in bytes, a `u32`.
    pub const SIZE_OFFSET: i32 = -8;
    /// The offset from a reference of the `u32` that holds the layout's index and the flags.
    pub const INFO_OFFSET: i32 = -4;
    /// The position in that `u32` of the client's four flags. The layout's index is below them.
    pub const FLAGS_SHIFT: u32 = 21;
    /// The most layouts that a heap can have.
    pub const MAX_LAYOUTS: usize = 1 << Self::FLAGS_SHIFT;

    const VALID: u64 = 1 << 63;
    /// Stores of young references into the object are recorded.
    pub(super) const REMEMBERED: u64 = 1 << 62;
    const IN_CHUNK: u64 = 1 << 61;
    const LARGE: u64 = 1 << 60;
    /// On an object in a chunk, the same bit says that it is grey and did not fit on the mark stack.
    const SPILLED: u64 = Self::LARGE;
    const ADDRESS: u64 = 1 << 59;
    const PAIRS: u64 = 1 << 58;
    const EXTRA: u64 = 1 << 57;

    /// The header of an object outside the heap, or of a new one in it, whose `layout` has `index`.
    pub const fn outside(size: u32, index: u32, layout: &Layout) -> Header {
        let shape = layout.address as u64 * Self::ADDRESS
            + layout.pairs as u64 * Self::PAIRS
            + layout.extra as u64 * Self::EXTRA;
        Header(Self::VALID | shape | (index as u64 % Self::MAX_LAYOUTS as u64) << 32 | size as u64)
            .with_flags(layout.flags)
    }

    /// The same header with the client's flags set to the low four bits of `flags`.
    #[must_use]
    pub const fn with_flags(self, flags: u8) -> Header {
        let shift = 32 + Self::FLAGS_SHIFT;
        Header(self.0 & !(15 << shift) | (flags as u64 & 15) << shift)
    }

    /// The same header for an object outside the heap whose stores the write barrier is to record.
    /// Its references are [remembered roots](super::Heap::add_roots).
    #[must_use]
    pub const fn remembered(self) -> Header {
        Header(self.0 | Self::REMEMBERED)
    }

    /// The header of `object`.
    ///
    /// # Safety
    /// `object` is a current reference.
    #[inline]
    pub unsafe fn of(object: NonNull<u8>) -> Header {
        // SAFETY: every object has a header before it.
        unsafe { object.cast::<Header>().sub(1).read() }
    }

    /// The word as it is stored.
    pub const fn bits(self) -> u64 {
        self.0
    }

    /// The size of the data in bytes.
    #[inline]
    pub const fn size(self) -> u32 {
        self.0 as u32
    }

    /// The index of the layout.
    #[inline]
    pub const fn layout(self) -> u32 {
        (self.0 >> 32) as u32 % Self::MAX_LAYOUTS as u32
    }

    /// The client's flags.
    #[inline]
    pub const fn flags(self) -> u8 {
        (self.0 >> (32 + Self::FLAGS_SHIFT)) as u8 & 15
    }

    /// The offset from a reference of the array of owners, if the layout has pairs.
    #[inline]
    pub const fn owners_offset(self) -> Option<usize> {
        if self.has(Self::PAIRS) { Some(self.data_bytes()) } else { None }
    }

    /// The offset from a reference of the extra word, if the layout has one.
    pub const fn extra_offset(self) -> Option<usize> {
        if self.has(Self::EXTRA) { Some(self.bytes_after() - WORD) } else { None }
    }

    #[inline]
    const fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }

    #[inline]
    const fn data_bytes(self) -> usize {
        (self.size() as usize + (WORD - 1)) & !(WORD - 1)
    }

    /// The bytes of the object before its reference.
    #[inline]
    pub(super) const fn bytes_before(self) -> usize {
        WORD + WORD * self.has(Self::ADDRESS) as usize
    }

    /// The bytes of the object from its reference on.
    #[inline]
    pub const fn bytes_after(self) -> usize {
        (self.data_bytes() << self.has(Self::PAIRS) as u32) + WORD * self.has(Self::EXTRA) as usize
    }

    /// All the bytes of the object.
    #[inline]
    pub(super) const fn extent(self) -> usize {
        self.bytes_before() + self.bytes_after()
    }

    #[inline]
    pub(super) const fn is_remembered(self) -> bool {
        self.has(Self::REMEMBERED)
    }

    #[inline]
    pub(super) const fn in_chunk(self) -> Header {
        Header(self.0 | Self::IN_CHUNK | Self::REMEMBERED)
    }

    pub(super) const fn large(self) -> Header {
        Header(self.0 | Self::LARGE | Self::REMEMBERED)
    }

    #[inline]
    pub(super) const fn is_spilled(self) -> bool {
        self.has(Self::SPILLED)
    }

    #[inline]
    pub(super) const fn with_spilled(self, is_spilled: bool) -> Header {
        Header(self.0 & !Self::SPILLED | (is_spilled as u64 * Self::SPILLED))
    }

    /// The header of a gap of `bytes` in a chunk. No object there is without [`Self::REMEMBERED`].
    #[inline]
    pub(super) const fn gap(bytes: usize) -> Header {
        Header(Self::VALID | Self::IN_CHUNK | (bytes - WORD) as u64)
    }

    pub(super) const fn is_gap(self) -> bool {
        self.0 >> 32 == Self::gap(WORD).0 >> 32
    }

    /// The stand-in for the header of an object that is now at `reference`.
    #[inline]
    pub(super) const fn forwarding_to(reference: usize) -> Header {
        Header((reference / WORD) as u64)
    }

    /// Where the object is now, if this is such a stand-in.
    #[inline]
    pub(super) const fn forwarded(self) -> Option<usize> {
        if self.has(Self::VALID) { None } else { Some(self.0 as usize * WORD) }
    }
}

/// The heap and compiled code trade addresses as integers.
#[inline]
pub(super) fn at<T>(address: usize) -> *mut T {
    ptr::with_exposed_provenance_mut(address)
}

/// The address that a word of an object or a root range holds, unless it is null or a number.
#[inline(always)]
pub(super) fn address_in(tags: Tags, word: usize) -> Option<usize> {
    tags.address(word as u64).map(|address| address as usize)
}

/// Starts fetching the cache line of `address`, which need not be valid.
#[inline(always)]
pub(super) fn prefetch(address: usize) {
    // SAFETY: a prefetch never faults. The intrinsic would ask for SSE, which this does not need.
    unsafe {
        core::arch::asm!("prefetcht0 [{}]", in(reg) address, options(nomem, nostack, preserves_flags))
    }
}

/// Fills the bytes from `start` to `end`.
///
/// # Safety
/// They are the heap's, and hold no object.
pub(super) unsafe fn fill(start: usize, end: usize, byte: u8) {
    // SAFETY: Free.
    unsafe { at::<u8>(start).write_bytes(byte, end - start) }
}

/// A reference, known to point after a header.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct ObjectRef(usize);

impl ObjectRef {
    /// # Safety
    /// An object is at `reference`, and stays there for as long as the result is used.
    #[inline]
    pub unsafe fn new(reference: usize) -> ObjectRef {
        ObjectRef(reference)
    }

    /// # Safety
    /// As for `new`, but `start` is the object's first byte.
    #[inline]
    pub unsafe fn starting_at(start: usize) -> ObjectRef {
        // SAFETY: the first word is a header or an address.
        let is_header = unsafe { at::<Header>(start).read() }.has(Header::VALID);
        ObjectRef(start + if is_header { WORD } else { 2 * WORD })
    }

    /// Makes an object of the zeroed bytes at `start`.
    ///
    /// # Safety
    /// Those are the header's whole extent, and are not in use.
    pub unsafe fn create(start: usize, header: Header, address: u64) -> ObjectRef {
        // SAFETY: Free. If the object has no address, the header overwrites it.
        unsafe { at::<u64>(start).write(address) };
        let object = ObjectRef(start + header.bytes_before());
        object.set_header(header);
        object
    }

    #[inline]
    pub fn reference(self) -> usize {
        self.0
    }

    #[inline]
    pub fn header(self) -> Header {
        // SAFETY: an object has a header.
        unsafe { at::<Header>(self.0 - WORD).read() }
    }

    #[inline]
    pub fn set_header(self, header: Header) {
        // SAFETY: an object has a header.
        unsafe { at::<Header>(self.0 - WORD).write(header) }
    }

    #[inline]
    pub fn start(self) -> usize {
        self.0 - self.header().bytes_before()
    }

    #[inline]
    pub fn end(self) -> usize {
        self.0 + self.header().bytes_after()
    }

    /// Calls `visit` on each word of the object that may hold a reference.
    #[inline(always)]
    pub fn scan(self, maps: &[RefMap], visit: impl FnMut(&mut usize)) {
        Scanner::new(maps).scan(self, visit);
    }

    /// What `scan` visits, some at a time: those from the word numbered `from` on, and the number of
    /// the word at which the next ones start. The first are at 0.
    #[inline(never)]
    pub fn stride(self, maps: &[RefMap], from: usize) -> Option<(Stride, usize)> {
        let header = self.header();
        let (map, words) = (&maps[header.layout() as usize], header.size() as usize / WORD);
        let padded = header.data_bytes() / WORD;
        // SAFETY: the words are in the object, and nothing else borrows it in a collection.
        if let Some((stride, next)) = unsafe { map.stride(self.0, words, from) } {
            return Some((stride, if next < words { next } else { padded }));
        }
        let from = from.max(padded);
        let owners = (2 * padded).saturating_sub(from).min(64);
        (header.has(Header::PAIRS) && owners != 0).then(|| {
            (Stride { start: self.0 + WORD * from, bits: low_bits(owners) }, from + owners)
        })
    }
}

/// Scans one object after another, and remembers what it has worked out from the last header.
///
/// Neighbours tend to be alike. So a predicted branch takes the place of the loads that lead from a header
/// to its layout's map, for which a walk from one object to the next would otherwise wait each time.
pub(super) struct Scanner<'m> {
    maps: &'m [RefMap],
    header: Header,
    /// That of the last object.
    pub extent: usize,
    /// The references of the first stride. Most objects have no other.
    bits: u64,
    /// The number of the word at which the next stride starts, if there may be one.
    next: Option<usize>,
}

impl<'m> Scanner<'m> {
    #[cfg_attr(not(stillpoint_small), inline(always))]
    pub fn new(maps: &'m [RefMap]) -> Self {
        Scanner { maps, header: Header(0), extent: 0, bits: 0, next: None }
    }

    #[cfg_attr(not(stillpoint_small), inline(always))]
    fn learn(&mut self, header: Header) {
        let (map, words) = (&self.maps[header.layout() as usize], header.size() as usize / WORD);
        let covered = usize::from(map.first_words);
        (self.header, self.bits) = (header, map.first & low_bits(words));
        self.extent = header.extent();
        self.next = match words > covered {
            true => Some(covered),
            false => match header.owners_offset().map(|offset| offset / WORD) {
                // The owners of a small object's pairs fit in the first stride too.
                Some(owners @ ..=32) => {
                    self.bits |= low_bits(owners) << owners;
                    None
                }
                owners => owners,
            },
        };
    }

    /// Calls `visit` on each word of `object` that may hold a reference.
    #[inline(always)]
    pub fn scan(&mut self, object: ObjectRef, mut visit: impl FnMut(&mut usize)) {
        if object.header() != self.header {
            self.learn(object.header());
        }
        let (mut stride, mut next) = (Stride { start: object.0, bits: self.bits }, self.next);
        loop {
            stride.scan(
                #[inline(always)]
                |word| visit(word),
            );
            let Some(more) = next.and_then(|from| object.stride(self.maps, from)) else { return };
            (stride, next) = (more.0, Some(more.1));
        }
    }
}

/// The first `count` bits, or all.
#[inline(always)]
fn low_bits(count: usize) -> u64 {
    if count < 64 { (1 << count) - 1 } else { u64::MAX }
}

/// The references among up to 64 words, which are not borrowed.
#[derive(Clone, Copy)]
pub(super) struct Stride {
    start: usize,
    bits: u64,
}

impl Stride {
    #[inline(always)]
    pub fn scan(mut self, mut visit: impl FnMut(&mut usize)) {
        while self.bits != 0 {
            // SAFETY: whoever made the stride promised it.
            visit(unsafe { &mut *at(self.start + WORD * self.bits.trailing_zeros() as usize) });
            self.bits &= self.bits - 1;
        }
    }
}

/// The objects that are packed from `start` to `end`.
///
/// # Safety
/// They are, and stay so for as long as the result is used.
pub(super) unsafe fn objects(mut start: usize, end: usize) -> impl Iterator<Item = ObjectRef> {
    core::iter::from_fn(move || {
        // SAFETY: each object starts where the last ended.
        let object = (start < end).then(|| unsafe { ObjectRef::starting_at(start) })?;
        start = object.end();
        Some(object)
    })
}

/// A [`Layout`] unrolled into as many whole periods as fit in 64 bits.
#[derive(Clone, Copy, Debug)]
pub(super) struct RefMap {
    first: u64,
    repeat: u64,
    first_words: u8,
    repeat_words: u8,
    /// The header of an object of size 0.
    empty: Header,
    /// Whether small objects of this layout may take the reserve.
    pub is_essential: bool,
    /// Whether its objects have any word to scan.
    pub has_references: bool,
}

impl RefMap {
    pub fn new(index: u32, layout: &Layout) -> RefMap {
        let (head, period) = layout.head_and_period();
        let whole_periods = |room: usize| room - room.checked_rem(period).unwrap_or(0);
        let (first_words, repeat_words) = (head + whole_periods(64 - head), whole_periods(64));
        let bits = |from: usize, words: usize| match layout.refs {
            0 => 0,
            _ => (0..words).map(|i| u64::from(layout.is_reference(from + i)) << i).sum(),
        };
        RefMap {
            first: bits(0, first_words),
            repeat: bits(first_words, repeat_words),
            first_words: first_words as u8,
            repeat_words: repeat_words as u8,
            empty: Header::outside(0, index, layout),
            is_essential: false,
            has_references: layout.refs != 0 || layout.pairs,
        }
    }

    /// The references among the `words` at `start`, some at a time: those from the word numbered `from`
    /// on, and the number of the word at which the next ones start. The first are at 0.
    ///
    /// # Safety
    /// Those words are not borrowed for as long as the result is used.
    pub unsafe fn stride(
        &self,
        start: usize,
        words: usize,
        from: usize,
    ) -> Option<(Stride, usize)> {
        let (bits, covered) = match from {
            0 => (self.first, self.first_words),
            _ if self.repeat == 0 => return None,
            _ => (self.repeat, self.repeat_words),
        };
        let bits = bits & low_bits(words.checked_sub(from).filter(|&left| left != 0)?);
        Some((Stride { start: start + WORD * from, bits }, from + usize::from(covered)))
    }

    pub fn header(&self, size: u32) -> Header {
        Header(self.empty.0 | u64::from(size))
    }

    /// Whether `header` is one that this layout gives an object, in the space that `mark` stands for.
    pub fn explains(&self, header: Header, mark: fn(Header) -> Header) -> bool {
        mark(self.header(header.size())).with_flags(0) == header.with_flags(0)
    }
}
