//! Sorting in constant stack.

/// Up to this many items, insertion is faster than a heap.
const FEW: usize = 24;

/// Heapsort, which is not stable. It takes constant stack, where `core`'s sort recurses with frames of
/// a kilobyte.
#[inline(never)]
pub fn sort<T: Copy + Ord>(items: &mut [T]) {
    if items.len() <= FEW {
        return insertion_sort(items);
    }
    if items.is_sorted() {
        return;
    }
    (0..items.len() / 2).rev().for_each(|parent| sift_down(items, parent));
    for end in (1..items.len()).rev() {
        items.swap(0, end);
        sift_down(&mut items[..end], 0);
    }
}

fn insertion_sort<T: Copy + Ord>(items: &mut [T]) {
    for next in 1..items.len() {
        let (item, mut hole) = (items[next], next);
        while hole > 0 && items[hole - 1] > item {
            items[hole] = items[hole - 1];
            hole -= 1;
        }
        items[hole] = item;
    }
}

fn sift_down<T: Copy + Ord>(heap: &mut [T], mut hole: usize) {
    let item = heap[hole];
    while let Some(left) = heap.get(2 * hole + 1) {
        let right_is_larger = heap.get(2 * hole + 2).is_some_and(|right| right > left);
        let child = 2 * hole + 1 + usize::from(right_is_larger);
        if item >= heap[child] {
            break;
        }
        heap[hole] = heap[child];
        hole = child;
    }
    heap[hole] = item;
}

#[cfg(test)]
#[test]
fn agrees_with_the_library() {
    let mut rng = fastrand::Rng::with_seed(0);
    for len in 0..4 * FEW {
        let mut items: std::vec::Vec<_> = (0..len).map(|_| rng.u8(..40)).collect();
        let mut expected = items.clone();
        expected.sort_unstable();
        sort(&mut items);
        assert_eq!(items, expected);
    }
}
