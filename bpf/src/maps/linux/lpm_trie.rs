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
//! change and swaps in the new root, and the old nodes are [retired](super::retired). A reader starts again only if
//! some of those have been reused meanwhile. What it reads until then may be nonsense, which has to be harmless.

use core::sync::atomic::Ordering::Acquire;
use core::sync::atomic::fence;
use core::{iter, mem, slice};

use stillpoint_mem::Fallible;

use super::retired::RetiredNodes;
use crate::maps::cells::{self, ValueCells};
use crate::maps::census::{Census, Change};
use crate::maps::pool::{self, Pool, PoolShape, READS};
use crate::maps::update::{Spend, Update};
use crate::maps::values::{ValueLayout, ValueRef};
use crate::maps::word::{Tagged, Word};
use crate::maps::{KeyBuffer, MapError, Quota};
use crate::model::MapDefinition;

/// The words of a node: its length above a link to its value, the links to its children, and its bits.
const HEAD: usize = 0;
const CHILDREN: usize = 1;
const BITS: usize = 2;

/// The nodes of so many of the longest paths wait to be reused. Changes take effect one after another, and each takes
/// longer to copy a node than a reader takes to pass one. So only a reader that is itself held up has to start again.
const RETIRED_PATHS: u32 = 8;

/// One more than the id of a node or a cell, or 0 for none.
type Link = u32;

/// How much there is of each part of a trie.
#[derive(Clone, Copy)]
pub struct PrefixShape {
    max_entries: u32,
    /// The bytes of a key after its length.
    data_bytes: u32,
    writers: u32,
    retired: u32,
    retired_nodes: u32,
    /// Those, and the nodes that are kept ready for copies of paths, so that a removal needs no memory.
    spare_nodes: u32,
    nodes: PoolShape,
    cells: PoolShape,
}

impl PrefixShape {
    pub fn of(map: &MapDefinition, cpus: u32) -> Self {
        let retired = [cells::retired(map, cpus), RETIRED_PATHS * Self::longest_path(map)];
        Self::with(map, retired, pool::writers(cpus))
    }

    /// The most nodes that one change takes, or gives back.
    fn longest_path(map: &MapDefinition) -> u32 {
        (8 * (map.key_size - 4)).min(map.max_entries) + 3
    }

    pub(super) fn with(
        map: &MapDefinition,
        [retired, retired_nodes]: [u32; 2],
        writers: u32,
    ) -> Self {
        let (max_entries, data_bytes) = (map.max_entries, map.key_size - 4);
        let spare_nodes = retired_nodes + writers * Self::longest_path(map);
        let (words, values) =
            (BITS + data_bytes.div_ceil(8) as usize, Some(ValueLayout::of(map, 1)));
        PrefixShape {
            max_entries,
            data_bytes,
            writers,
            retired,
            retired_nodes,
            spare_nodes,
            nodes: PoolShape { capacity: 2 * max_entries + spare_nodes, words, values: None },
            cells: PoolShape { capacity: max_entries + writers + retired, words: 1, values },
        }
    }

    pub fn initial_bytes(&self, is_preallocated: bool) -> usize {
        let pools = [self.nodes, self.cells].map(|it| it.pool_bytes(is_preallocated));
        let rest = 8 * (self.retired + self.retired_nodes) as usize + Census::bytes(self.writers);
        pools.into_iter().fold(rest, usize::saturating_add)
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
        self.bits.get(position as usize / 64).map_or(0, |it| it.load() << (position % 64) >> 63)
            as usize
    }

    /// The length of the longest prefix that it shares with `key`, which is `known` to be at least so long.
    #[inline]
    fn common(self, key: Prefix, known: u32) -> u32 {
        let limit = self.len.min(key.len);
        let words = self.bits.iter().take(limit.div_ceil(64) as usize);
        let first_difference =
            words.enumerate().skip(known as usize / 64).find_map(|(index, word)| {
                let difference = word.load() ^ key.word(index);
                (difference != 0).then(|| 64 * index as u32 + difference.leading_zeros())
            });
        first_difference.map_or(limit, |position| position.min(limit))
    }
}

/// Where a key is or would go, at one moment.
struct InsertionPoint<'t> {
    seen: Tagged,
    /// How many nodes are proper prefixes of the key, and the longest of those.
    depth: usize,
    parent: Option<Node<'t>>,
    /// The one that comes next, with how many bits it shares with the key.
    next: Option<(Node<'t>, u32)>,
}

impl<'t> InsertionPoint<'t> {
    /// The key's own node, which may be only a fork.
    fn own(&self, key: Prefix) -> Option<Node<'t>> {
        self.next.filter(|&(node, common)| node.len == key.len && common == key.len).map(|it| it.0)
    }
}

pub struct LpmTrie<'a> {
    root: Word,
    pub(super) nodes: Pool<'a>,
    pub(super) retired: RetiredNodes<'a>,
    cells: ValueCells<'a>,
    census: Census<'a>,
    data_bytes: u32,
    spare_nodes: u32,
}

impl<'a> LpmTrie<'a> {
    pub fn new(shape: PrefixShape, is_reserved: bool, quota: &Quota<'a>) -> Fallible<Self> {
        let PrefixShape { max_entries, data_bytes, spare_nodes, .. } = shape;
        let nodes = Pool::new(shape.nodes, quota)?;
        let cells = ValueCells::new(shape.cells, shape.retired, quota)?;
        if is_reserved {
            [&nodes, &cells.pool].iter().try_for_each(|pool| pool.reserve(u32::MAX))?;
        }
        let (root, census) = (Word::new(0), Census::new(max_entries, shape.writers, quota)?);
        let retired = RetiredNodes::new(shape.retired_nodes, quota)?;
        Ok(LpmTrie { root, nodes, retired, cells, census, data_bytes, spare_nodes })
    }

    fn roots(&self) -> &[Word] {
        slice::from_ref(&self.root)
    }

    #[inline]
    fn node(&self, link: Link) -> Option<Node<'_>> {
        let (words, bits) = self.nodes.get(link.checked_sub(1)?)?.split_first_chunk::<BITS>()?;
        let (head, children) = (words[HEAD].load(), words[CHILDREN].load());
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

    /// What `look` gives for the trie as it is at one moment.
    #[inline]
    pub(super) fn snapshot<T>(&self, look: impl Fn(Tagged) -> T) -> T {
        loop {
            let retired = self.retired.count();
            let found = look(Tagged(self.root.load()));
            if self.retired.are_intact(retired) {
                return found;
            }
        }
    }

    /// The value of the longest match. Forks need no comparing: what differs there differs below too.
    #[inline]
    fn longest(&self, root: Link, key: Prefix) -> Option<ValueRef<'_>> {
        let candidates = self.path(root, key).take_while(|node| node.len <= key.len);
        let mut known = 0;
        let matches = candidates
            .filter(|node| node.value != 0)
            .take_while(|it| it.common(key, mem::replace(&mut known, it.len)) == it.len);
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
            if self.root.load() == seen.0 {
                return Ok(());
            }
        }
        Err(MapError::Busy)
    }

    /// Finds a writer's place, and takes the fuel for copying the path to it.
    fn locate<'t>(&'t self, key: Prefix<'t>, spend: Spend) -> Result<InsertionPoint<'t>, MapError> {
        let point = self.snapshot(|seen| {
            let mut point = InsertionPoint { seen, depth: 0, parent: None, next: None };
            for node in self.path(seen.payload(), key) {
                let common = node.common(key, point.parent.map_or(0, |it| it.len));
                if common < node.len || node.len == key.len {
                    return InsertionPoint { next: Some((node, common)), ..point };
                }
                (point.depth, point.parent) = (point.depth + 1, Some(node));
            }
            point
        });
        let words = BITS + self.data_bytes.div_ceil(8) as usize;
        spend(((point.depth + 1) * words) as u64).map(|()| point)
    }

    pub fn update(&self, key: &[u8], update: &Update) -> Result<(), MapError> {
        let key = Prefix::of(key).ok_or(MapError::Invalid)?;
        loop {
            let point = self.locate(key, update.spend)?;
            let old = point.own(key).and_then(|node| node.value.checked_sub(1));
            update.mode.check(old.is_some())?;
            if old.is_none() && self.census.is_full(self.roots()) {
                // The entry that has filled it may be this very key's.
                if self.root.load() == point.seen.0 {
                    return Err(MapError::NoSpace);
                }
                continue;
            }
            if self.put(&point, key, update)? {
                if let Some(cell) = old {
                    self.cells.retire(cell);
                }
                return Ok(());
            }
        }
    }

    /// Gives `key` its value. Says whether the root was still the same.
    fn put(&self, point: &InsertionPoint, key: Prefix, update: &Update) -> Result<bool, MapError> {
        self.nodes.reserve(2 * (self.census.len(self.roots()) + 1) + self.spare_nodes)?;
        let cell = self.cells.filled(update)?;
        let is_done = self.insert(point, key, cell + 1);
        if is_done != Ok(true) {
            self.cells.pool.give_back(cell);
        }
        Ok(is_done?)
    }

    fn insert(&self, point: &InsertionPoint, key: Prefix, value: Link) -> Fallible<bool> {
        let (own, mut children, mut fork_at) = (point.own(key), [0; 2], None);
        match point.next {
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
        let step = own.is_none_or(|node| node.value == 0).into();
        let is_done = end.and_then(|end| self.swap_in(point.seen, key, point.depth, end, step));
        match is_done {
            Ok(true) => {
                if let Some(node) = own {
                    self.retire(node.link);
                }
            }
            _ => self.give_back([Some(new), end.ok().filter(|&end| end != new)]),
        }
        is_done
    }

    pub fn delete(&self, key: &[u8], spend: Spend) -> Result<(), MapError> {
        let key = Prefix::of(key).ok_or(MapError::Invalid)?;
        loop {
            let point = self.locate(key, spend)?;
            let node = point.own(key).filter(|node| node.value != 0).ok_or(MapError::NotFound)?;
            // What takes its place, and whether that is a new fork. A fork that loses a child goes too.
            let (mut fork, mut parent) = (None, None);
            let end = match (node.children, point.parent) {
                ([0, 0], Some(above)) if above.value == 0 => {
                    parent = Some(above.link);
                    above.children[1 - key.bit(above.len)]
                }
                ([0, only] | [only, 0], _) => only,
                (both, _) => *fork.insert(self.make(node.len, 0, both, &|index| key.word(index))?),
            };
            let depth = point.depth - usize::from(parent.is_some());
            let is_done = self.swap_in(point.seen, key, depth, end, -1);
            if is_done == Ok(true) {
                iter::once(node.link).chain(parent).for_each(|link| self.retire(link));
                self.cells.retire(node.value - 1);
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
        words[HEAD].store(u64::from(len) << 32 | u64::from(value));
        words[BITS..].iter().enumerate().for_each(|(index, word)| word.store(bits(index)));
        self.set_children(link, children);
        Ok(link)
    }

    fn set_children(&self, link: Link, [left, right]: [Link; 2]) {
        self.nodes.owned(link - 1)[CHILDREN].store(u64::from(right) << 32 | u64::from(left));
    }

    fn retire(&self, link: Link) {
        if let Some(id) = self.retired.exchange(link - 1) {
            self.nodes.give_back(id);
        }
    }

    /// For nodes that have never been in the trie.
    fn give_back(&self, links: [Option<Link>; 2]) {
        links.into_iter().flatten().for_each(|link| self.nodes.give_back(link - 1));
    }

    /// Makes the root a copy of the first `depth` nodes on the key's path that leads on to `end`, if it is
    /// still the one that was `seen`. That makes `step` more entries. Lets go of the nodes that are left over, old
    /// or new.
    fn swap_in(
        &self,
        seen: Tagged,
        key: Prefix,
        depth: usize,
        end: Link,
        step: i32,
    ) -> Fallible<bool> {
        let (mut root, mut copied, mut above) = (end, 0, None::<Node>);
        let copying = self.path(seen.payload(), key).take(depth).try_for_each(|node| {
            let leading_to = |node: Node, onward| {
                let mut children = node.children;
                children[key.bit(node.len)] = onward;
                children
            };
            let link =
                self.make(node.len, node.value, leading_to(node, end), &|at| node.bits[at].load())?;
            match above.replace(Node { link, ..node }) {
                Some(above) => self.set_children(above.link, leading_to(above, link)),
                None => root = link,
            }
            copied += 1;
            Ok(())
        });
        let change = Change { index: 0, seen, payload: root, step };
        let is_done = copied == depth && self.census.commit(self.roots(), change);
        let left_over = self.path(if is_done { seen.payload() } else { root }, key);
        left_over.take(copied).for_each(|node| match is_done {
            true => self.retire(node.link),
            false => self.nodes.give_back(node.link - 1),
        });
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
                let data = first.bits.iter().flat_map(|word| word.load().to_be_bytes());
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
            let (common, [left, right]) = (node.common(key, 0), node.children);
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
