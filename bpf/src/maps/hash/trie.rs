//! Finds the entries of a hash table by their keys, which an attacker may have chosen.
//!
//! The low bits of a key's quick hash pick a bucket, and each bucket is a crit-bit tree over the keys'
//! [digits](Key::digit). A node has the first position at which the keys below it differ, and the
//! entries are the leaves. Whoever knows the secret needs about `2^d` tries to find a key that lands
//! `d` levels below the [quick digits](super::key), so an operation costs at most the logarithm of the
//! attacker's own work.
//!
//! A tree never changes in place. A writer copies the path down to its change, and swaps the copy in
//! with one compare-and-swap on the bucket, whose tag counts its changes:
//!
//! ```text
//! bucket --> (0)                  bucket --> (0)'         inserting 1101.. copies one node
//!           /   \                           /    \        and adds another
//!      0110..   1001..                 0110..    (1)
//!                                               /   \
//!                                          1001..   1101..
//! ```
//!
//! The old path is free for reuse at once. A reader that is still on it finds nonsense, but harmless
//! nonsense, and starts again when it sees that the bucket has changed. So nobody ever waits for anybody:
//! an operation is repeated only because another has finished.

use stillpoint_mem::Fallible;

use super::key::{Key, QUICK_DIGITS};
use crate::maps::QuotaVec;
use crate::maps::census::{Census, Change};
use crate::maps::pool::Pool;
use crate::maps::word::{Tagged, Word};

/// The words of a node.
pub const NODE_WORDS: usize = 2;
const POSITION: usize = 0;
const CHILDREN: usize = 1;

/// The words of an entry: its quick hash, its [`Tagged`] value, and its key.
const HASH: usize = 0;
pub const VALUE: usize = 1;
pub const KEY: usize = 2;

/// Nothing, an entry or a node.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Link(u32);

impl Link {
    const EMPTY: Link = Link(0);

    fn to_entry(id: u32) -> Link {
        Link((id + 1) << 1)
    }

    fn to_node(id: u32) -> Link {
        Link(id << 1 | 1)
    }

    #[inline(always)]
    fn entry(self) -> Option<u32> {
        (self.0 >> 1).checked_sub(1)
    }

    #[inline(always)]
    fn node(self) -> Option<u32> {
        (self.0 & 1 != 0).then_some(self.0 >> 1)
    }
}

/// A node as one key sees it.
#[derive(Clone, Copy)]
struct Fork {
    position: u64,
    /// The child on the key's side, and the other.
    onward: Link,
    other: Link,
}

impl Fork {
    #[inline(always)]
    fn of([position, children]: [u64; NODE_WORDS], key: &Key) -> Fork {
        let children = if key.digit(position) { children.rotate_left(32) } else { children };
        Fork { position, onward: Link(children as u32), other: Link((children >> 32) as u32) }
    }
}

/// What a writer changes a bucket with.
#[derive(Clone, Copy)]
pub struct Edit<'e> {
    pub search: Search<'e>,
    pub key: &'e Key<'e>,
    /// The census that has to make the change, if any does.
    pub census: Option<&'e Census<'e>>,
}

/// The state of a key's bucket at one moment.
#[derive(Clone, Copy)]
pub struct Search<'t> {
    bucket: &'t Word,
    seen: Tagged,
    /// The entry that the key's digits lead to, unless the bucket is empty.
    nearest: Option<&'t [Word]>,
    pub found: Option<Found<'t>>,
}

impl Search<'_> {
    /// Whether the bucket is still as it was.
    #[inline(always)]
    pub fn is_current(&self) -> bool {
        self.bucket.load() == self.seen.0
    }
}

/// The entry of a key.
#[derive(Clone, Copy)]
pub struct Found<'t> {
    pub id: u32,
    pub words: &'t [Word],
    pub value: Tagged,
}

pub struct Trie<'a> {
    /// Their number is a power of two.
    pub buckets: QuotaVec<'a, Word>,
    pub nodes: Pool<'a>,
    pub entries: Pool<'a>,
}

impl Trie<'_> {
    #[inline(always)]
    fn bucket_of(&self, key: &Key) -> usize {
        key.quick as usize & (self.buckets.len() - 1)
    }

    /// The position and the children of a node.
    #[inline(always)]
    fn node(&self, node: u32) -> Option<[u64; NODE_WORDS]> {
        let words = self.nodes.get(node)?.first_chunk::<NODE_WORDS>()?;
        Some([words[POSITION].load(), words[CHILDREN].load()])
    }

    fn fork(&self, node: u32, key: &Key) -> Option<Fork> {
        self.node(node).map(|node| Fork::of(node, key))
    }

    fn set_fork(&self, node: u32, key: &Key, Fork { position, onward, other }: Fork) {
        let (words, children) =
            (self.nodes.owned(node), u64::from(other.0) << 32 | u64::from(onward.0));
        words[POSITION].store(position);
        words[CHILDREN].store(if key.digit(position) {
            children.rotate_left(32)
        } else {
            children
        });
    }

    /// Follows `key` through the nodes whose position is below `limit`. Gives where that ends, how many
    /// nodes it passed, and the last one's other child. It fails only on a stale path.
    #[cfg_attr(not(stillpoint_small), inline(always))]
    fn descend(&self, mut link: Link, key: &Key, limit: u64) -> Option<(Link, usize, Link)> {
        let (mut depth, mut other, mut least) = (0, Link::EMPTY, 0);
        while let Some(node) = link.node() {
            // Positions rise along a path. A stale one may be a circle.
            let node = self.node(node).filter(|node| node[POSITION] >= least)?;
            if node[POSITION] >= limit {
                break;
            }
            let fork = Fork::of(node, key);
            (link, depth, other, least) = (fork.onward, depth + 1, fork.other, fork.position + 1);
        }
        Some((link, depth, other))
    }

    /// Fails if the bucket changes meanwhile, or if it takes a digit from `limit` on.
    #[inline(always)]
    fn try_search(&self, key: &Key, limit: u64) -> Option<Search<'_>> {
        let bucket = self.buckets.get(self.bucket_of(key))?;
        let seen = Tagged(bucket.load());
        let (leaf, ..) = self.descend(Link(seen.payload()), key, limit)?;
        if leaf.node().is_some() {
            return None;
        }
        let mut search = Search { bucket, seen, nearest: None, found: None };
        if let Some(id) = leaf.entry() {
            let words =
                self.entries.get(id).filter(|words| words.len() >= KEY + key.words.len())?;
            let is_it = key.words.are_in(&words[KEY..]);
            search.nearest = Some(words);
            search.found = is_it.then(|| Found { id, words, value: Tagged(words[VALUE].load()) });
        }
        search.is_current().then_some(search)
    }

    /// A search that calls nothing, and gives up where it would have to.
    #[inline(always)]
    pub fn quick_search(&self, key: &Key) -> Option<Search<'_>> {
        self.try_search(key, QUICK_DIGITS)
    }

    #[inline(always)]
    pub fn search(&self, key: &Key) -> Search<'_> {
        loop {
            if let Some(search) = self.try_search(key, u64::MAX) {
                return search;
            }
        }
    }

    /// Gives an entry that is in no tree its key.
    pub fn set_key(&self, entry: u32, key: &Key) {
        let words = self.entries.owned(entry);
        words[HASH].store(key.quick);
        (0..key.words.len()).for_each(|index| words[KEY + index].store(key.words.get(index)));
    }

    /// Adds the entry of a key that the search did not find. Says whether the bucket was still the same, and
    /// the census had room.
    pub fn insert(&self, edit: &Edit, entry: u32) -> Fallible<bool> {
        let &Edit { search, key, .. } = edit;
        let (root, leaf) = (Link(search.seen.payload()), Link::to_entry(entry));
        let Some(nearest) = search.nearest else { return self.copy_path(edit, 0, leaf, 1) };
        let position = key.first_difference(nearest[HASH].load(), &|at| nearest[KEY + at].load());
        let Some((position, (other, depth, _))) =
            position.and_then(|it| Some((it, self.descend(root, key, it)?)))
        else {
            return Ok(false);
        };
        let node = self.nodes.take()?;
        self.set_fork(node, key, Fork { position, onward: leaf, other });
        let outcome = self.copy_path(edit, depth, Link::to_node(node), 1);
        match outcome {
            Ok(true) => self.give_back_path(root, key, depth),
            _ => self.nodes.give_back(node),
        }
        outcome
    }

    /// Takes out the entry that the search found. Says whether the bucket was still the same.
    pub fn remove(&self, edit: &Edit) -> Fallible<bool> {
        let (root, key) = (Link(edit.search.seen.payload()), edit.key);
        let Some((_, depth, sibling)) = self.descend(root, key, u64::MAX) else { return Ok(false) };
        // The sibling takes the place of the entry's parent.
        let is_done = self.copy_path(edit, depth.saturating_sub(1), sibling, -1)?;
        self.give_back_path(root, key, if is_done { depth } else { 0 });
        Ok(is_done)
    }

    /// Gives the bucket a copy of the first `depth` nodes on the key's path that leads on to `end`, if
    /// the bucket is still the same. It then has `step` more entries.
    fn copy_path(&self, edit: &Edit, depth: usize, end: Link, step: i32) -> Fallible<bool> {
        let &Edit { search, key, census } = edit;
        let (mut old, mut root, mut last) = (Link(search.seen.payload()), end, None);
        let (mut copied, mut outcome) = (0, Ok(false));
        while copied < depth {
            let Some(fork) = old.node().and_then(|node| self.fork(node, key)) else { break };
            let Ok(node) = self.nodes.take().inspect_err(|&error| outcome = Err(error)) else {
                break;
            };
            self.set_fork(node, key, Fork { onward: end, ..fork });
            match last.replace((node, fork)) {
                Some((above, fork)) => {
                    self.set_fork(above, key, Fork { onward: Link::to_node(node), ..fork });
                }
                None => root = Link::to_node(node),
            }
            (old, copied) = (fork.onward, copied + 1);
        }
        if copied == depth {
            let (index, seen, payload) = (self.bucket_of(key), search.seen, root.0);
            outcome = Ok(match census {
                Some(census) => census.commit(&self.buckets, Change { index, seen, payload, step }),
                None => search.bucket.compare_and_swap_tagged(seen, payload),
            });
        }
        if outcome != Ok(true) {
            self.give_back_path(root, key, copied);
        }
        outcome
    }

    /// Gives back the first `depth` nodes on the key's path, which no bucket has.
    fn give_back_path(&self, mut link: Link, key: &Key, depth: usize) {
        for _ in 0..depth {
            let node = link.node().expect("the path is that deep");
            link = self.fork(node, key).expect("the node came from this pool").onward;
            self.nodes.give_back(node);
        }
    }

    /// The most nodes that a search passes.
    #[cfg(test)]
    pub fn depth_of(&self, key: &Key) -> usize {
        self.descend(Link(self.search(key).seen.payload()), key, u64::MAX).unwrap().1
    }
}
