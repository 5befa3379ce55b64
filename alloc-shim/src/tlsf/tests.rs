use std::cell::Cell;
use std::collections::BTreeMap;
use std::vec::Vec;
use std::{slice, thread_local, vec};

use super::*;

thread_local! {
    /// How many words of their state this thread's allocators have read.
    pub static READS: Cell<usize> = const { Cell::new(0) };
}

const CHUNK: usize = 64 << 10;

fn layout(size: usize, align: usize) -> Layout {
    Layout::from_size_align(size, align).unwrap()
}

/// Runs `test` on an allocator over `size` bytes of junk that start `offset` bytes after a multiple
/// of 64 KiB. The bytes around them must stay as they are.
fn with_span<R>(offset: usize, size: usize, test: impl FnOnce(&mut Tlsf) -> R) -> R {
    let mut bytes = vec![0xff_u8; CHUNK + offset + size + 64];
    let start = bytes.as_ptr().addr().wrapping_neg() % CHUNK + offset;
    // SAFETY: the bytes outlive the allocator, and are not looked at until the test is over.
    let result = test(&mut unsafe { Tlsf::new(bytes[start..].as_mut_ptr(), size) });
    assert!(bytes[..start].iter().chain(&bytes[start + size..]).all(|&byte| byte == 0xff));
    result
}

#[test]
fn classes_rise_with_the_size_and_fit_in_their_bit_set() {
    let around_powers = (12..32).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1]);
    let classes: Vec<_> = (0..4000).chain(around_powers).chain([u32::MAX]).map(class_of).collect();
    assert!(classes.is_sorted());
    assert_eq!(classes[..12], [0, 1, 2, 3, 4, 5, 6, 7, 8, 8, 9, 9]);
    assert_eq!(classes.last(), Some(&123));
}

#[test]
fn blocks_are_aligned_disjoint_and_left_alone_and_all_gaps_merge_again() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        with_span(random.usize(..100), random.usize(100..200 << (seed % 10)), |tlsf| {
            let whole = tlsf.free();
            let mut blocks = Vec::new();
            let mut ends = BTreeMap::new();
            for step in 0.. {
                if step < 1000 && (blocks.is_empty() || random.u8(..5) < 3) {
                    let scale = random.u32(..13);
                    let wanted = layout(random.usize(..=1 << scale), 1 << random.u32(..10));
                    let Some(block) = tlsf.allocate(wanted) else { continue };
                    let start = block.addr().get();
                    let end = start + wanted.size().max(1);
                    assert!(start.is_multiple_of(wanted.align()));
                    assert!(ends.range(..end).next_back().is_none_or(|(_, &end)| end <= start));
                    ends.insert(start, end);
                    // SAFETY: the block is ours.
                    unsafe { block.write_bytes(step as u8, wanted.size()) };
                    blocks.push((block, wanted, step as u8));
                } else if blocks.is_empty() {
                    break;
                } else {
                    let (block, wanted, fill) = blocks.swap_remove(random.usize(..blocks.len()));
                    ends.remove(&block.addr().get());
                    // SAFETY: the block was allocated with this layout, and filled.
                    unsafe {
                        let bytes = slice::from_raw_parts(block.as_ptr(), wanted.size());
                        assert!(bytes.iter().all(|&byte| byte == fill), "seed {seed}");
                        tlsf.deallocate(block, wanted);
                    }
                }
            }
            assert_eq!((tlsf.used(), tlsf.free()), (0, whole));
            assert!(tlsf.allocate(layout(whole, 1)).is_some(), "seed {seed}");
        });
    }
}

#[test]
fn aligned_chunks_lie_side_by_side_and_what_is_around_them_is_used() {
    with_span(CHUNK / 2, 8 * CHUNK, |tlsf| {
        let chunk = layout(CHUNK, CHUNK);
        let chunks: Vec<_> = iter::from_fn(|| tlsf.allocate(chunk)).collect();
        assert_eq!(chunks.len(), 7);
        assert_eq!(iter::from_fn(|| tlsf.allocate(layout(1024, 8))).count(), 59);
        // SAFETY: the chunk was allocated with this layout.
        unsafe { tlsf.deallocate(chunks[3], chunk) };
        assert_eq!(tlsf.allocate(chunk), Some(chunks[3]));
    });
}

#[test]
fn the_one_gap_that_holds_a_chunk_is_found_behind_others_of_its_size() {
    with_span(0, 32 * CHUNK, |tlsf| {
        let half = layout(CHUNK / 2, 8);
        let halves: Vec<_> = iter::from_fn(|| tlsf.allocate(half)).collect();
        for first in iter::once(0).chain((3..60).step_by(4)) {
            for &block in &halves[first..first + 2] {
                // SAFETY: the block was allocated with this layout.
                unsafe { tlsf.deallocate(block, half) };
            }
        }
        assert_eq!(tlsf.allocate(layout(CHUNK, CHUNK)), Some(halves[0]));
        assert_eq!(tlsf.allocate(layout(CHUNK, CHUNK)), None);
    });
}

#[test]
fn the_work_of_a_request_does_not_grow_with_the_number_of_gaps() {
    let reads_for_each = |count: usize| {
        with_span(0, count * 1024, |tlsf| {
            // The two sizes are of one class, and the smaller one's gaps do not hold the larger.
            let (small, large) = (layout(256, 8), layout(272, 8));
            let blocks: Vec<_> = iter::from_fn(|| tlsf.allocate(small)).collect();
            let before = READS.get();
            for &block in blocks.iter().step_by(2).take(count) {
                // SAFETY: the block was allocated with this layout.
                unsafe { tlsf.deallocate(block, small) };
                assert_eq!(tlsf.allocate(large), None);
            }
            (READS.get() - before) / count
        })
    };
    let (few, many) = (reads_for_each(200), reads_for_each(20_000));
    assert!(many <= few + few / 10, "{few} and {many}");
}
