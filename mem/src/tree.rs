//! A balanced search tree: Andersson's AA tree, without recursion.

use core::cmp::Ordering;

use super::{Fallible, Memory, Vec};

/// The node that stands for an empty subtree. Its level is 0, and its left child is the root.
const NIL: u32 = 0;

#[derive(Clone, Copy)]
struct AaNode<T> {
    item: T,
    left: u32,
    right: u32,
    /// A left child is one level down, and a right child at most one. A right grandchild is lower.
    level: u32,
    /// The parent, but only along the path of an insertion, which comes back up by it.
    above: u32,
}

/// A set that only grows. The caller knows the order of the items, and gives it to each operation.
pub(super) struct Tree<'a, T>(Vec<'a, AaNode<T>>);

impl<'a, T: Copy> Tree<'a, T> {
    pub const fn new(memory: Memory<'a>) -> Self {
        Tree(Vec::new(memory))
    }

    pub fn try_clone(&self) -> Fallible<Self> {
        Vec::from_slice(&self.0, *self.0.allocator()).map(Tree)
    }

    pub fn reserve(&mut self, extra: usize) -> Fallible {
        self.0.reserve(extra.saturating_add(1))
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// The items, in the order of their insertion.
    pub fn items(&self) -> impl Iterator<Item = T> {
        self.0.iter().skip(1).map(|node| node.item)
    }

    /// `order` says how the wanted item compares with the one that it is given.
    pub fn find(&self, order: impl Fn(T) -> Ordering) -> Option<T> {
        let mut at = self.0.first()?.left;
        while at != NIL {
            let node = self.node(at);
            at = match order(node.item) {
                Ordering::Less => node.left,
                Ordering::Equal => return Some(node.item),
                Ordering::Greater => node.right,
            };
        }
        None
    }

    /// Adds `item`, which is not there yet. `order` is as for [`Self::find`].
    pub fn insert(&mut self, item: T, order: impl Fn(T) -> Ordering) -> Fallible {
        let leaf = AaNode { item, left: NIL, right: NIL, level: 1, above: NIL };
        if self.0.is_empty() {
            self.0.push(AaNode { level: 0, ..leaf })?;
        }
        let new = self.0.len() as u32;
        self.0.push(leaf)?;

        let (mut parent, mut goes_left) = (NIL, true);
        while let child @ 1.. = *self.child(parent, goes_left) {
            self.node_mut(child).above = parent;
            (parent, goes_left) = (child, order(self.node(child).item).is_lt());
        }
        *self.child(parent, goes_left) = new;

        while parent != NIL {
            let above = self.node(parent).above;
            let is_left = self.node(above).left == parent;
            let skewed = self.skew(parent);
            *self.child(above, is_left) = self.split(skewed);
            parent = above;
        }
        Ok(())
    }

    /// Rotates right if the left child is on the level of `top`. Gives the subtree's root.
    fn skew(&mut self, top: u32) -> u32 {
        let left = self.node(top).left;
        if self.node(left).level != self.node(top).level {
            return top;
        }
        self.node_mut(top).left = core::mem::replace(&mut self.node_mut(left).right, top);
        left
    }

    /// Rotates left if the right grandchild is on the level of `top`. Gives the subtree's root.
    fn split(&mut self, top: u32) -> u32 {
        let right = self.node(top).right;
        if self.node(self.node(right).right).level != self.node(top).level {
            return top;
        }
        self.node_mut(top).right = core::mem::replace(&mut self.node_mut(right).left, top);
        self.node_mut(right).level += 1;
        right
    }

    fn node(&self, index: u32) -> &AaNode<T> {
        &self.0[index as usize]
    }

    fn node_mut(&mut self, index: u32) -> &mut AaNode<T> {
        &mut self.0[index as usize]
    }

    fn child(&mut self, parent: u32, left: bool) -> &mut u32 {
        let node = self.node_mut(parent);
        if left { &mut node.left } else { &mut node.right }
    }
}
