//! The LPM trie: a table of prefixes, in which a lookup finds the longest that matches.
//!
//! It is a binary trie with compressed paths. A node is a prefix, and its children are longer ones, by their
//! next bit. A node that is only a fork has no value, and both children.
//!
//! ```text
//! root --> 10.0.0.0/8 = a
//!              \ 1
//!          10.128.0.0/14           a fork
//!           0 /       \ 1
//!  10.128.0.0/16 = b   10.130.0.0/16 = c
//! ```
//!
//! It changes as a [bucket of a hash table](crate::maps::hash) does. A writer copies the path down to its
//! change and swaps in the new root, and a reader starts again if the root has changed meanwhile. What it
//! reads until then may be nonsense, which has to be harmless.

use core::iter;
use core::sync::atomic::Ordering::Acquire;
use core::sync::atomic::fence;

use stillpoint_mem::Fallible;

use crate::maps::cells::{self, ValueCells};
use crate::maps::pool::{self, Pool, PoolShape, READS};
use crate::maps::update::Update;
use crate::maps::values::{ValueLayout, ValueRef};
use crate::maps::word::{Tagged, Word};
use crate::maps::{KeyBuffer, MapError, Quota};
use crate::model::MapDefinition;

/// The words of a node: its length above a link to its value, the links to its children, and its bits.
const HEAD: usize = 0;
const CHILDREN: usize = 1;
const BITS: usize = 2;

/// One more than the id of a node or a cell, or 0 for none.
type Link = u32;

/// How much there is of each part of a trie.
#[derive(Clone, Copy)]
pub struct PrefixShape {
    max_entries: u32,
    /// The bytes of a key after its length.
    data_bytes: u32,
    retired: u32,
    /// The nodes that are kept ready for copies of paths, so that a removal needs no memory.
    spare_nodes: u32,
    nodes: PoolShape,
    cells: PoolShape,
}

impl PrefixShape {
    pub fn of(map: &MapDefinition, cpus: u32) -> Self {
        Self::with(map, cells::retired(map, cpus), pool::writers(cpus))
    }

    pub(super) fn with(map: &MapDefinition, retired: u32, writers: u32) -> Self {
        let (max_entries, data_bytes) = (map.max_entries, map.key_size - 4);
        let spare_nodes = writers * ((8 * data_bytes).min(max_entries) + 3);
        let (words, values) =
            (BITS + data_bytes.div_ceil(8) as usize, Some(ValueLayout::of(map, 1)));
        PrefixShape {
            max_entries,
            data_bytes,
            retired,
            spare_nodes,
            nodes: PoolShape { capacity: 2 * max_entries + spare_nodes, words, values: None },
            cells: PoolShape { capacity: max_entries + writers + retired, words: 1, values },
        }
    }

    pub fn initial_bytes(&self, is_preallocated: bool) -> usize {
        let pools = [self.nodes, self.cells].map(|it| it.pool_bytes(is_preallocated));
        pools.into_iter().fold(8 * self.retired as usize, usize::saturating_add)
    }
}

/// A key: so many of the bits of `data`, from the top of its first byte on.
#[derive(Clone, Copy, Default)]
struct Prefix<'k> {
    len: u32,
    data: &'k [u8],
}

impl<'k> Prefix<'k> {
    /// It fails if the key claims more bits than it has.
    #[inline]
    fn of(key: &'k [u8]) -> Option<Self> {
        let (&len, data) = key.split_first_chunk()?;
        Some(Prefix { len: u32::from_le_bytes(len), data })
            .filter(|it| it.len as usize <= 8 * data.len())
    }

    #[inline]
    fn bit(self, position: u32) -> usize {
        self.data.get(position as usize / 8).map_or(0, |byte| byte << (position % 8) >> 7).into()
    }

    #[inline]
    fn word(self, index: usize) -> u64 {
        let rest = self.data.get(8 * index..).unwrap_or_default();
        let short =
            || iter::zip(rest, (0..8).rev()).map(|(&byte, at)| u64::from(byte) << (8 * at)).sum();
        rest.first_chunk().map_or_else(short, |&whole| u64::from_be_bytes(whole))
    }
}

/// A node as it was read.
#[derive(Clone, Copy)]
struct Node<'t> {
    link: Link,
    len: u32,
    value: Link,
    children: [Link; 2],
    bits: &'t [Word],
}

impl Node<'_> {
    fn bit(self, position: u32) -> usize {
        self.bits.get(position as usize / 64).map_or(0, |it| it.get() << (position % 64) >> 63)
            as usize
    }

    /// The length of the longest prefix that it shares with `key`.
    #[inline]
    fn common(self, key: Prefix) -> u32 {
        let limit = self.len.min(key.len);
        let words = self.bits.iter().take(limit.div_ceil(64) as usize);
        let first_difference = words.enumerate().find_map(|(index, word)| {
            let difference = word.get() ^ key.word(index);
            (difference != 0).then(|| 64 * index as u32 + difference.leading_zeros())
        });
        first_difference.map_or(limit, |position| position.min(limit))
    }
}

/// Where a key is or would go, at one moment.
struct Place<'t> {
    seen: Tagged,
    /// How many nodes are proper prefixes of the key, and the longest of those.
    depth: usize,
    parent: Option<Node<'t>>,
    /// The one that comes next, with how many bits it shares with the key.
    next: Option<(Node<'t>, u32)>,
}

impl<'t> Place<'t> {
    /// The key's own node, which may be only a fork.
    fn own(&self, key: Prefix) -> Option<Node<'t>> {
        self.next.filter(|&(node, common)| node.len == key.len && common == key.len).map(|it| it.0)
    }
}

pub struct Prefixes<'a> {
    root: Word,
    pub(super) nodes: Pool<'a>,
    cells: ValueCells<'a>,
    /// The entries, with those that are being added.
    len: Word,
    max_entries: u32,
    data_bytes: u32,
    spare_nodes: u32,
}

impl<'a> Prefixes<'a> {
    pub fn new(shape: PrefixShape, is_reserved: bool, quota: &Quota<'a>) -> Fallible<Self> {
        let PrefixShape { max_entries, data_bytes, spare_nodes, .. } = shape;
        let nodes = Pool::new(shape.nodes, quota)?;
        let cells = ValueCells::new(shape.cells, shape.retired, quota)?;
        if is_reserved {
            [&nodes, &cells.pool].iter().try_for_each(|pool| pool.reserve(u32::MAX))?;
        }
        let (root, len) = (Word::new(0), Word::new(0));
        Ok(Prefixes { root, nodes, cells, len, max_entries, data_bytes, spare_nodes })
    }

    #[inline]
    fn node(&self, link: Link) -> Option<Node<'_>> {
        let (words, bits) = self.nodes.get(link.checked_sub(1)?)?.split_first_chunk::<BITS>()?;
        let (head, children) = (words[HEAD].get(), words[CHILDREN].get());
        let children = [children as u32, (children >> 32) as u32];
        Some(Node { link, len: (head >> 32) as u32, value: head as u32, children, bits })
    }

    /// The nodes that the bits of `key` lead through. Their lengths rise, so even a stale path ends.
    #[inline]
    fn path<'t>(&'t self, mut link: Link, key: Prefix<'t>) -> impl Iterator<Item = Node<'t>> {
        let mut least = 0;
        iter::from_fn(move || {
            let node = self.node(link).filter(|node| node.len >= least)?;
            (link, least) = (node.children[key.bit(node.len)], node.len + 1);
            Some(node)
        })
    }

    /// What `look` gives for a root that stays the same meanwhile.
    #[inline]
    fn snapshot<T>(&self, look: impl Fn(Tagged) -> T) -> T {
        loop {
            let seen = self.root.get();
            let found = look(Tagged(seen));
            if self.root.get() == seen {
                return found;
            }
        }
    }

    /// The value of the longest match. Forks need no comparing: what differs there differs below too.
    #[inline]
    fn longest(&self, root: Link, key: Prefix) -> Option<ValueRef<'_>> {
        let candidates = self.path(root, key).take_while(|node| node.len <= key.len);
        let matches =
            candidates.filter(|node| node.value != 0).take_while(|it| it.common(key) == it.len);
        let (values, index) = self.cells.pool.values(matches.last()?.value - 1)?;
        values.get(index, 0)
    }

    pub fn lookup(&self, key: &[u8]) -> Option<ValueRef<'_>> {
        let key = Prefix::of(key)?;
        self.snapshot(|seen| self.longest(seen.payload(), key))
    }

    /// Copies the value of the longest match, and never one that has taken its cell meanwhile.
    pub fn read(&self, key: &[u8], to: &mut [u8]) -> Result<(), MapError> {
        let key = Prefix::of(key).ok_or(MapError::NotFound)?;
        let longest = || self.snapshot(|seen| (seen, self.longest(seen.payload(), key)));
        for _ in 0..READS {
            let (seen, value) = longest();
            value.ok_or(MapError::NotFound)?.copy_to(to);
            // The copy's loads are relaxed, and must come before this one.
            fence(Acquire);
            if self.root.get() == seen.0 {
                return Ok(());
            }
        }
        Err(MapError::Busy)
    }

    fn locate<'t>(&'t self, key: Prefix<'t>) -> Place<'t> {
        self.snapshot(|seen| {
            let mut place = Place { seen, depth: 0, parent: None, next: None };
            for node in self.path(seen.payload(), key) {
                let common = node.common(key);
                if common < node.len || node.len == key.len {
                    return Place { next: Some((node, common)), ..place };
                }
                (place.depth, place.parent) = (place.depth + 1, Some(node));
            }
            place
        })
    }

    pub fn update(&self, key: &[u8], update: &Update) -> Result<(), MapError> {
        let key = Prefix::of(key).ok_or(MapError::Invalid)?;
        loop {
            let place = self.locate(key);
            let old = place.own(key).and_then(|node| node.value.checked_sub(1));
            update.mode.check(old.is_some())?;
            let (is_new, before) = (old.is_none(), self.len.get());
            if is_new && before >= self.max_entries.into() {
                // The entry that has filled it may be this very key's.
                if self.root.get() == place.seen.0 {
                    return Err(MapError::NoSpace);
                }
                continue;
            }
            if is_new && !self.len.replace(before, before + 1) {
                continue;
            }
            let is_done = self.put(&place, key, update, before as u32 + 1);
            if is_done == Ok(true) {
                old.inspect(|&cell| self.cells.retire(cell));
                return Ok(());
            }
            self.len.add(-i64::from(is_new));
            is_done?;
        }
    }

    /// Gives `key` its value, in a trie of at most so many `entries`. Says whether the root was still the same.
    fn put(
        &self,
        place: &Place,
        key: Prefix,
        update: &Update,
        entries: u32,
    ) -> Result<bool, MapError> {
        self.nodes.reserve(2 * entries + self.spare_nodes)?;
        let cell = self.cells.filled(update)?;
        let is_done = self.insert(place, key, cell + 1);
        if is_done != Ok(true) {
            self.cells.pool.give_back(cell);
        }
        Ok(is_done?)
    }

    fn insert(&self, place: &Place, key: Prefix, value: Link) -> Fallible<bool> {
        let (own, mut children, mut fork_at) = (place.own(key), [0; 2], None);
        match place.next {
            None => {}
            Some((node, _)) if own.is_some() => children = node.children,
            Some((node, common)) if common == key.len => children[node.bit(common)] = node.link,
            Some((node, common)) => fork_at = Some((node.link, common)),
        }
        let new = self.make(key.len, value, children, &|index| key.word(index))?;
        let end = fork_at.map_or(Ok(new), |(other, len)| {
            let children = if key.bit(len) == 0 { [new, other] } else { [other, new] };
            self.make(len, 0, children, &|index| key.word(index))
        });
        let is_done = end.and_then(|end| self.swap_in(place.seen, key, place.depth, end));
        self.give_back(match is_done {
            Ok(true) => [own.map(|node| node.link), None],
            _ => [Some(new), end.ok().filter(|&end| end != new)],
        });
        is_done
    }

    pub fn delete(&self, key: &[u8]) -> Result<(), MapError> {
        let key = Prefix::of(key).ok_or(MapError::Invalid)?;
        loop {
            let place = self.locate(key);
            let node = place.own(key).filter(|node| node.value != 0).ok_or(MapError::NotFound)?;
            // What takes its place, and whether that is a new fork. A fork that loses a child goes too.
            let (mut fork, mut parent) = (None, None);
            let end = match (node.children, place.parent) {
                ([0, 0], Some(above)) if above.value == 0 => {
                    parent = Some(above.link);
                    above.children[1 - key.bit(above.len)]
                }
                ([0, only] | [only, 0], _) => only,
                (both, _) => *fork.insert(self.make(node.len, 0, both, &|index| key.word(index))?),
            };
            let depth = place.depth - usize::from(parent.is_some());
            let is_done = self.swap_in(place.seen, key, depth, end);
            if is_done == Ok(true) {
                self.give_back([Some(node.link), parent]);
                self.cells.retire(node.value - 1);
                self.len.add(-1);
                return Ok(());
            }
            self.give_back([fork, None]);
            is_done?;
        }
    }

    fn make(
        &self,
        len: u32,
        value: Link,
        children: [Link; 2],
        bits: &dyn Fn(usize) -> u64,
    ) -> Fallible<Link> {
        let link = self.nodes.take()? + 1;
        let words = self.nodes.owned(link - 1);
        words[HEAD].set(u64::from(len) << 32 | u64::from(value));
        words[BITS..].iter().enumerate().for_each(|(index, word)| word.set(bits(index)));
        self.set_children(link, children);
        Ok(link)
    }

    fn set_children(&self, link: Link, [left, right]: [Link; 2]) {
        self.nodes.owned(link - 1)[CHILDREN].set(u64::from(right) << 32 | u64::from(left));
    }

    fn give_back(&self, links: [Option<Link>; 2]) {
        links.into_iter().flatten().for_each(|link| self.nodes.give_back(link - 1));
    }

    /// Makes the root a copy of the first `depth` nodes on the key's path that leads on to `end`, if it is
    /// still the one that was `seen`. Gives back the nodes that are left over, old or new.
    fn swap_in(&self, seen: Tagged, key: Prefix, depth: usize, end: Link) -> Fallible<bool> {
        let (mut root, mut copied, mut above) = (end, 0, None::<Node>);
        let copying = self.path(seen.payload(), key).take(depth).try_for_each(|node| {
            let leading_to = |node: Node, onward| {
                let mut children = node.children;
                children[key.bit(node.len)] = onward;
                children
            };
            let link =
                self.make(node.len, node.value, leading_to(node, end), &|at| node.bits[at].get())?;
            match above.replace(Node { link, ..node }) {
                Some(above) => self.set_children(above.link, leading_to(above, link)),
                None => root = link,
            }
            copied += 1;
            Ok(())
        });
        let is_done = copied == depth && self.root.advance(seen, root);
        let left_over = self.path(if is_done { seen.payload() } else { root }, key);
        left_over.take(copied).for_each(|node| self.nodes.give_back(node.link - 1));
        copying.map(|()| is_done)
    }

    /// The keys in order, each before those that it is a prefix of. Each is searched for from the root, so one
    /// that is there throughout comes once, whatever else changes.
    pub fn keys(&self) -> impl Iterator<Item = KeyBuffer> {
        let after = |key: Option<Prefix>| {
            self.snapshot(|seen| {
                let subtree =
                    key.map_or(seen.payload(), |key| self.subtree_after(seen.payload(), key));
                let first = self.path(subtree, Prefix::default()).find(|node| node.value != 0)?;
                let data = first.bits.iter().flat_map(|word| word.get().to_be_bytes());
                Some(
                    first
                        .len
                        .to_le_bytes()
                        .into_iter()
                        .chain(data.take(self.data_bytes as usize))
                        .collect(),
                )
            })
        };
        iter::successors(after(None), move |key: &KeyBuffer| after(Some(Prefix::of(key)?)))
    }

    /// The first subtree all of whose keys come after `key`.
    fn subtree_after(&self, root: Link, key: Prefix) -> Link {
        let mut later = 0;
        for node in self.path(root, key) {
            let (common, [left, right]) = (node.common(key), node.children);
            if common < node.len {
                return if common == key.len || key.bit(common) == 0 { node.link } else { later };
            }
            if node.len == key.len {
                return [left, right].into_iter().find(|&child| child != 0).unwrap_or(later);
            }
            if key.bit(node.len) == 0 && right != 0 {
                later = right;
            }
        }
        later
    }
}
