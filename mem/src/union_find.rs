//! Disjoint sets, as a forest of parents.

use super::Id;

/// The root of the tree that `member` is in: the *find* of union-find, with path halving.
///
/// A root is its own parent. To unite two sets, make one root the parent of the other, so the caller
/// chooses which stands for both. An operation takes amortised logarithmic time either way.
///
/// ```
/// use stillpoint_mem::find_root;
///
/// let mut parents = [0u32, 1, 2, 3];
/// parents[3] = 2;
/// parents[2] = 0;
/// assert_eq!([0, 1, 2, 3].map(|member| find_root(&mut parents, member)), [0, 1, 0, 0]);
/// ```
pub fn find_root<K: Id>(parents: &mut [K], mut member: K) -> K {
    while parents[member.index()] != member {
        parents[member.index()] = parents[parents[member.index()].index()];
        member = parents[member.index()];
    }
    member
}
