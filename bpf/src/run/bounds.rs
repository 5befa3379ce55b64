//! The bounds check of an access that Rust makes for a program: in the interpreter, a memory
//! function or a helper. It is masked, as those in compiled code are.

use crate::model::speculation_barrier;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    Read,
    Write,
}

/// `offset` and `len`, if `offset + len <= size`. Behind a mispredicted check both are 0.
#[inline(always)]
pub fn inside(offset: u64, len: u64, size: u64) -> Option<(usize, usize)> {
    let is_inside = (offset <= size) & (len <= size.wrapping_sub(offset));
    let mask = speculation_barrier(u64::from(is_inside).wrapping_neg());
    is_inside.then_some(((offset & mask) as usize, (len & mask) as usize))
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_agrees_with_exact_arithmetic() {
        let edges = [0, 1, 7, 8, 9, 1 << 32, 1 << 63, u64::MAX - 7, u64::MAX];
        let triples = edges.map(|a| edges.map(|b| edges.map(|c| (a, b, c))));
        for &(offset, len, size) in triples.as_flattened().as_flattened() {
            let fits = u128::from(offset) + u128::from(len) <= size.into();
            assert_eq!(
                super::inside(offset, len, size),
                fits.then_some((offset as usize, len as usize))
            );
        }
    }
}
