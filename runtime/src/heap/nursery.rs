//! The nursery, in which compiled code allocates by bumping a cursor.

use super::FIRST_ADDRESS;
use super::chunks::SMALL;
use super::object::{Header, ObjectRef, POISON, WORD, fill, objects};
use super::source::{Block, Supplier};

/// The nursery starts at `INITIAL`. It is smaller only for lack of memory.
const SMALLEST: usize = 2 * SMALL;
const INITIAL: usize = 48 << 10;
/// It grows to four times the roots up to this size, and from there on stays as large as they are.
const LARGEST: usize = 4 << 20;
/// The work of a collection that finds nothing to do.
const OVERHEAD: usize = 4 << 10;
/// The nursery takes at most this fraction of the heap's limit.
pub(super) const SHARE: usize = 8;

/// What a nursery collection has had to do.
pub(super) struct Collected {
    /// The bytes of the nursery's objects, live or not.
    pub allocated: usize,
    /// The work of copying the survivors, and that of scanning the roots.
    pub copying: usize,
    pub roots: usize,
}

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

    /// The start and the size of its block.
    pub fn span(&self) -> (usize, usize) {
        (self.block.start, self.block.size)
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

    pub fn size(&self) -> usize {
        self.end - self.block.start
    }

    /// Sizes an empty nursery after a collection.
    ///
    /// It grows while collecting costs more than a 32nd of allocating, and shrinks when that is next to
    /// nothing. At the same rate of survival, the next pause is to take the `usual` work. If all survives
    /// it takes no more than the `bound`. But a smaller nursery has as many bytes of `roots` to scan, so it
    /// stays larger than those.
    pub fn adapt(
        &mut self,
        source: &mut Supplier<'_>,
        Collected { allocated, copying, roots }: Collected,
        usual: usize,
        bound: usize,
    ) {
        let (size, cost) = (self.size() + WORD, copying + roots + OVERHEAD);
        let thrifty = match allocated / cost {
            ..32 if allocated >= size / 2 => 2 * size,
            ..160 => size,
            _ => size / 2,
        };
        let prompt = allocated * usual / copying.max(1);
        let ideal = thrifty.min(prompt).min(bound).max((4 * roots).min(LARGEST));
        self.resize(source, ideal.max(INITIAL).min(2 * size).max(roots));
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
        let most = (source.limit / SHARE).min(1 << source.largest_request.ilog2());
        let size = size.min(most).max(SMALLEST);
        // A block that is too large is kept in case the nursery grows again, unless the limit is near.
        let slack = if source.limit - source.held < 4 * self.block.size { 2 } else { 8 };
        if !(size..slack * size).contains(&self.block.size) {
            self.move_to(source, size.next_power_of_two());
        }
        // The last word stays free, so that the reference of an empty object is inside.
        self.end = self.block.start + size.min(self.block.size).saturating_sub(WORD) / WORD * WORD;
        size <= self.block.size
    }

    /// Gives back an empty nursery's block.
    pub fn close(&mut self, source: &mut Supplier<'_>) {
        // SAFETY: the nursery is empty.
        unsafe { source.give_back(core::mem::take(&mut self.block)) };
        self.empty();
        self.end = 0;
    }

    fn move_to(&mut self, source: &mut Supplier<'_>, size: usize) {
        debug_assert_eq!(self.bytes(), 0);
        // SAFETY: the nursery is empty.
        unsafe { source.replace(&mut self.block, size) };
        self.empty();
    }
}
