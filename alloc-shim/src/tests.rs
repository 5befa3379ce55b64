use core::alloc::Layout;
use core::mem::MaybeUninit;

use super::*;

fn bytes(size: usize) -> Layout {
    Layout::from_size_align(size, 8).unwrap()
}

#[test]
fn a_slice_heap_uses_freed_blocks_again() {
    let mut memory = [MaybeUninit::uninit(); 1024];
    let heap = SliceHeap::new(&mut memory);
    for _ in 0..10 {
        let block = heap.allocate(bytes(900)).unwrap();
        assert!(heap.allocate(bytes(900)).is_err());
        // SAFETY: the block came from this heap with this layout.
        unsafe { heap.deallocate(block.cast(), bytes(900)) };
    }
    assert_eq!(heap.used(), 0);
}

#[test]
fn a_slice_of_any_length_and_alignment_makes_a_heap() {
    let mut memory = [MaybeUninit::uninit(); 80];
    for (start, len) in (0..16).flat_map(|start| (0..64).map(move |len| (start, len))) {
        let heap = SliceHeap::new(&mut memory[start..start + len]);
        assert!(heap.allocate(bytes(len + 1)).is_err());
        assert!(heap.allocate(bytes(isize::MAX as usize - 7)).is_err());
        assert!(heap.allocate(bytes(0)).is_ok() || len < 48);
    }
}

#[test]
fn initialised_bytes_come_back_initialised_after_a_leak_and_a_panic() {
    let mut memory = [7; 1024];
    let leak_and_panic = |heap: &SliceHeap<'_>| {
        core::mem::forget(allocator_api2::boxed::Box::new_in((1_u8, 2_u64), heap));
        std::panic::resume_unwind(std::boxed::Box::new(()))
    };
    let body = std::panic::AssertUnwindSafe(|| SliceHeap::scope(&mut memory, leak_and_panic));
    assert!(std::panic::catch_unwind::<_, ()>(body).is_err());
    assert_eq!(memory, [0; 1024]);
}

#[test]
fn a_budget_follows_growth_and_shrinking() {
    let mut memory = [MaybeUninit::uninit(); 4096];
    let budget = Budget::new(SliceHeap::new(&mut memory), 500);
    let block = budget.allocate(bytes(100)).unwrap().cast();
    // SAFETY: each call passes the block and layout that the last successful one gave.
    unsafe {
        assert!(budget.grow(block, bytes(100), bytes(501)).is_err());
        let block = budget.grow(block, bytes(100), bytes(500)).unwrap().cast();
        let block = budget.shrink(block, bytes(500), bytes(40)).unwrap().cast();
        assert_eq!((budget.live(), budget.peak()), (40, 500));
        budget.deallocate(block, bytes(40));
    }
    budget.reset_peak();
    assert_eq!((budget.live(), budget.peak()), (0, 0));
}

#[test]
fn only_the_nth_request_fails_and_is_not_charged() {
    let mut memory = [MaybeUninit::uninit(); 4096];
    let budget = Budget::unlimited(FailNth::new(SliceHeap::new(&mut memory), 2));
    let outcomes =
        [(); 4].map(|()| (budget.allocate(bytes(8)).is_ok(), budget.inner().has_failed()));
    assert_eq!(outcomes, [(true, false), (true, false), (false, true), (true, true)]);
    assert_eq!((budget.live(), budget.inner().requests()), (24, 4));
}

#[test]
fn a_slice_holds_one_aligned_piece_of_code_at_a_time() {
    #[repr(align(64))]
    struct Aligned([u8; 200]);

    let mut buffer = Aligned([0; 200]);
    // SAFETY: nothing is called.
    let memory = unsafe { SliceCode::new(&mut buffer.0[1..]) };
    assert!(WritableCode::new(&memory, 137).is_err());
    let code = ExecutableCode::copy_of(&memory, &[7; 136]).unwrap();
    assert!(code.address().is_multiple_of(64) && WritableCode::new(&memory, 1).is_err());
    drop(code);
    assert!(WritableCode::new(&memory, 1).is_ok());
    assert_eq!(buffer.0[63..66], [0, 0, 7]);
    // SAFETY: nothing is called.
    let ends_before_the_first_aligned_byte = unsafe { SliceCode::new(&mut buffer.0[1..9]) };
    assert!(ends_before_the_first_aligned_byte.reserve(0).is_err());
}

#[cfg(all(feature = "std", target_os = "linux"))]
#[test]
fn mapped_code_is_never_writable_and_executable_at_once() {
    use std::borrow::ToOwned;

    let permissions = |address: usize| {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let found = maps.lines().find_map(|line| {
            let (range, rest) = line.split_once(' ')?;
            let (start, end) = range.split_once('-')?;
            let [start, end] = [start, end].map(|hex| usize::from_str_radix(hex, 16).unwrap());
            (start..end).contains(&address).then(|| rest[..3].to_owned())
        });
        found.unwrap()
    };
    let mut buffer = WritableCode::new(&MappedCode, 3).unwrap();
    buffer.bytes_mut().copy_from_slice(&[1, 2, 3]);
    assert_eq!(permissions(buffer.address()), "rw-");
    let code = buffer.seal().unwrap();
    assert_eq!(permissions(code.address()), "r-x");
    assert_eq!(code.bytes(), [1, 2, 3]);
}
