//! Bytes around every region that show whether anything wrote past it.

use std::alloc::Layout;
use std::ptr::NonNull;
use std::slice;

use stillpoint_alloc::{AllocError, Allocator, System};

const CANARY: u8 = 0xc5;
const MARGIN: usize = 64;

fn check(margin: &[u8]) {
    assert!(
        margin.chunks(MARGIN).all(|chunk| chunk == [CANARY; MARGIN]),
        "something wrote past the end of a region"
    );
}

/// An allocator whose blocks have a margin on each side, which it checks when they are freed. They
/// start out as junk.
#[derive(Debug)]
pub struct Fenced;

/// The layout with its margins, and the size of each.
fn widen(layout: Layout) -> Result<(Layout, usize), AllocError> {
    let margin = MARGIN.max(layout.align());
    let wide = Layout::from_size_align(layout.size() + 2 * margin, layout.align());
    Ok((wide.map_err(|_| AllocError)?, margin))
}

// SAFETY: each block is the aligned middle of one from the system allocator.
unsafe impl Allocator for Fenced {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let (wide, margin) = widen(layout)?;
        let start = System.allocate(wide)?.cast::<u8>();
        // SAFETY: the block is fresh, and has `wide.size()` bytes.
        unsafe {
            start.write_bytes(CANARY, wide.size());
            Ok(NonNull::slice_from_raw_parts(start.add(margin), layout.size()))
        }
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        let (wide, margin) = widen(layout).expect("it was allocated");
        // SAFETY: `allocate` made the block with these margins.
        unsafe {
            check(slice::from_raw_parts(block.sub(margin).as_ptr(), margin));
            check(slice::from_raw_parts(block.add(layout.size()).as_ptr(), margin));
            System.deallocate(block.sub(margin), wide);
        }
    }
}

/// Bytes to lend, with a margin on each side that is checked when they are dropped. They start on
/// a page, as their virtual address does, so that unchecked code sees the same low bits.
#[derive(Debug)]
pub struct FencedBytes {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
}

impl FencedBytes {
    /// A copy of `bytes`.
    pub fn new(bytes: &[u8]) -> Self {
        const PAGE: usize = 4096;
        let mut buffer = vec![CANARY; PAGE + bytes.len() + 2 * MARGIN];
        let address = buffer.as_ptr().addr();
        let start = (address + MARGIN).next_multiple_of(PAGE) - address;
        let end = start + bytes.len();
        buffer[start..end].copy_from_slice(bytes);
        FencedBytes { buffer, start, end }
    }

    /// The bytes between the margins.
    pub fn bytes(&mut self) -> &mut [u8] {
        &mut self.buffer[self.start..self.end]
    }
}

impl Drop for FencedBytes {
    fn drop(&mut self) {
        check(&self.buffer[self.start - MARGIN..self.start]);
        check(&self.buffer[self.end..self.end + MARGIN]);
    }
}

#[test]
#[should_panic = "past the end of a region"]
fn a_write_just_past_the_bytes_is_noticed() {
    let mut fenced = FencedBytes::new(&[0; 4]);
    fenced.buffer[fenced.end] = 0;
}
