//! The nursery and the remembered slots: the state that compiled code reads and writes.

use core::slice;

use super::FIRST_ADDRESS;
use super::chunks::{OVERRUN, SMALL};
use super::object::{Header, ObjectRef, POISON, WORD, at, fill, objects};
use super::source::{Block, Supplier};

/// The nursery starts at `INITIAL` and adapts up to `LARGEST`. It is smaller only for lack of memory.
const SMALLEST: usize = 2 * SMALL;
const LARGEST: usize = 4 << 20;
const INITIAL: usize = 48 << 10;
/// The nursery is sized so that collecting it takes about as long as copying this many bytes.
const PAUSE: usize = 384 << 10;
/// The nursery takes at most this fraction of the heap's limit.
const SHARE: usize = 8;

/// Where small objects are born, by bumping `cursor`.
///
/// ```text
/// block.start   first      cursor     ready        end       block.end()
///     |  poison   | objects  |  zeros   |   unused   |   unused   |
/// ```
pub(super) struct Nursery {
    pub cursor: usize,
    /// Compiled code allocates inline up to here: `ready`, or under stress 0.
    pub limit: usize,
    /// An object's first address plus this is its virtual address.
    pub address_bias: usize,
    pub block: Block,
    first: usize,
    ready: usize,
    end: usize,
}

impl Nursery {
    pub fn new() -> Self {
        let (address_bias, block) = (FIRST_ADDRESS as usize, Block::default());
        Nursery { cursor: 0, limit: 0, address_bias, block, first: 0, ready: 0, end: 0 }
    }

    #[inline]
    pub fn contains(&self, reference: usize) -> bool {
        reference.wrapping_sub(self.block.start) < self.block.size
    }

    /// The bytes of its objects.
    pub fn bytes(&self) -> usize {
        self.cursor - self.first
    }

    /// The bytes of its objects, and of those that compiled code may yet add without asking.
    pub fn handed_out(&self) -> usize {
        self.ready - self.first
    }

    pub fn objects(&self) -> impl Iterator<Item = ObjectRef> + use<> {
        // SAFETY: objects are initialised before any safepoint, and packed.
        unsafe { objects(self.first, self.cursor) }
    }

    pub fn range(&self) -> (usize, usize) {
        (self.first, self.cursor)
    }

    /// The virtual address of the next object.
    pub fn next_address(&self) -> u64 {
        self.cursor.wrapping_add(self.address_bias) as u64
    }

    /// Uses up the addresses of an object that is allocated elsewhere.
    pub fn skip_addresses(&mut self, bytes: usize) {
        self.address_bias = self.address_bias.wrapping_add(bytes);
    }

    pub fn bump(&mut self, header: Header) -> Option<ObjectRef> {
        (header.extent() <= self.ready - self.cursor).then(|| {
            // SAFETY: the bytes up to `ready` are zeroed and unused.
            let object = unsafe { ObjectRef::create(self.cursor, header, self.next_address()) };
            self.cursor += header.extent();
            object
        })
    }

    /// The bytes that are left before it has to be collected.
    pub fn room(&self) -> usize {
        self.end - self.cursor
    }

    /// Zeroes the next `bytes` of the room. A little at a time, they are still cached when used.
    pub fn prepare(&mut self, bytes: usize, inline: bool) {
        let ready = self.ready.max(self.cursor + bytes);
        // SAFETY: these bytes are in the block, past the last object.
        unsafe { fill(self.ready, ready, 0) };
        self.ready = ready;
        self.limit = if inline { ready } else { 0 };
    }

    fn restart_at(&mut self, start: usize) {
        self.skip_addresses(self.cursor.wrapping_sub(start));
        (self.first, self.cursor, self.ready, self.limit) = (start, start, start, 0);
    }

    /// Forgets the objects, which have been copied out.
    pub fn empty(&mut self) {
        self.restart_at(self.block.start);
    }

    /// The same, but poisons them and goes on after them, so that a stale reference meets poison
    /// and not a new object.
    pub fn poison(&mut self) {
        // SAFETY: these bytes are in the block, and nothing refers to them any more.
        unsafe { fill(self.first, self.cursor, POISON) };
        self.restart_at(if self.room() < SMALL { self.block.start } else { self.cursor });
    }

    fn size(&self) -> usize {
        self.end - self.block.start
    }

    /// Gives an empty nursery the size at which the last pause would have been just short enough.
    /// That pause had `work` to do, counted in bytes to copy, for `allocated` bytes of objects. A
    /// smaller nursery has as many `root_bytes` to scan, so it stays larger than those.
    pub fn adapt(
        &mut self,
        source: &mut Supplier<'_>,
        allocated: usize,
        work: usize,
        root_bytes: usize,
    ) {
        let ideal = (allocated * PAUSE / work.max(1)).max(4 * root_bytes);
        let size = ideal.clamp(INITIAL, LARGEST).min(2 * self.size());
        self.resize(source, size);
    }

    /// The size of the block that `open` asks for under `limit`.
    pub fn first_block(limit: usize) -> usize {
        INITIAL.min(limit / SHARE).max(SMALLEST).next_power_of_two()
    }

    /// Gives the nursery a block, unless it has one.
    pub fn open(&mut self, source: &mut Supplier<'_>) -> bool {
        self.block.size != 0 || self.resize(source, INITIAL) || self.resize(source, SMALLEST)
    }

    fn resize(&mut self, source: &mut Supplier<'_>, size: usize) -> bool {
        let size = size.min(source.limit / SHARE).max(SMALLEST);
        let fits = size <= self.block.size || self.move_to(source, size.next_power_of_two());
        self.end =
            self.block.start + size.min(self.block.size).saturating_sub(OVERRUN) / WORD * WORD;
        fits
    }

    /// Gives back an empty nursery's block.
    pub fn close(&mut self, source: &mut Supplier<'_>) {
        // SAFETY: the nursery is empty.
        unsafe { source.give_back(core::mem::take(&mut self.block)) };
        self.empty();
        self.end = 0;
    }

    fn move_to(&mut self, source: &mut Supplier<'_>, size: usize) -> bool {
        debug_assert_eq!(self.bytes(), 0);
        // SAFETY: the nursery is empty.
        let moved = unsafe { source.replace(&mut self.block, size) };
        self.empty();
        moved
    }
}

/// The addresses of the slots of old objects into which a young reference was stored.
///
/// The write barrier makes no call, so it cannot grow the buffer. Its cursor stops at the last
/// entry instead, and a nursery collection that finds it there scans all old objects. The buffer
/// grows with them, so that costs a constant for each store.
#[derive(Default)]
pub(super) struct Remembered {
    pub cursor: usize,
    pub last: usize,
    pub block: Block,
}

impl Remembered {
    const USUAL: usize = 128 << 10;
    const SMALLEST: usize = 1 << 10;
    /// The buffer takes about this fraction of the old objects' size, or less of the heap's limit.
    const SHARE: usize = 32;

    /// The size of the buffer for `old_bytes` of old objects under `limit`.
    pub fn size_for(old_bytes: usize, limit: usize) -> usize {
        let wanted = (old_bytes / Self::SHARE).max(Self::USUAL).min(limit / Self::SHARE);
        1 << wanted.max(Self::SMALLEST).ilog2()
    }

    /// Sizes an empty buffer for `old_bytes` of old objects. It fails only if it then has no room.
    pub fn fit(&mut self, source: &mut Supplier<'_>, old_bytes: usize) -> bool {
        let wanted = Self::size_for(old_bytes, source.limit);
        // SAFETY: the buffer is empty.
        let mut replace = |size| unsafe { source.replace(&mut self.block, size) };
        if self.last == 0 {
            let _ = replace(wanted.min(Self::USUAL)) || replace(Self::SMALLEST);
        } else if wanted > self.last + WORD - self.cursor {
            replace(wanted);
        }
        (self.cursor, self.last) = (self.block.start, self.block.end().saturating_sub(WORD));
        self.block.size != 0
    }

    pub fn push(&mut self, slot: usize) {
        // SAFETY: there are young objects only once there is a buffer, and the cursor stays in it.
        unsafe { at::<usize>(self.cursor).write(slot) };
        self.cursor = self.last.min(self.cursor + WORD);
    }

    pub fn len(&self) -> usize {
        (self.cursor - self.block.start) / WORD
    }

    /// Whether it is time to collect, to keep the pause short and the buffer from overflowing.
    pub fn is_filling(&self) -> bool {
        WORD * self.len() > self.block.size.min(Self::USUAL) / 2
    }

    /// The slots, unless some were lost.
    pub fn slots(&self) -> Option<&[usize]> {
        match self.len() {
            0 => Some(&[]),
            _ if self.cursor == self.last => None,
            // SAFETY: the entries before the cursor were written.
            len => Some(unsafe { slice::from_raw_parts(at(self.block.start), len) }),
        }
    }

    pub fn clear(&mut self) {
        self.cursor = self.block.start;
    }
}
