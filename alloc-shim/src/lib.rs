#![doc = include_str!("../README.md")]
#![no_std]

#[cfg(any(test, feature = "std"))]
extern crate std;

mod budget;
mod code;
mod code_heap;
mod gate;
mod heap;
mod slice_code;
#[cfg(feature = "std")]
mod system;
mod tlsf;

pub use allocator_api2::alloc::{AllocError, Allocator, Global};
pub use budget::Budget;
pub use code::{CodeMemory, CodeRegion, ExecutableCode, NoCodeMemory, WritableCode};
pub use code_heap::CodeHeap;
pub use gate::{Cancellable, FailNth};
pub use heap::{LockedHeap, SliceHeap};
pub use slice_code::SliceCode;
#[cfg(feature = "std")]
pub use system::{MappedCode, System};

/// The answer to a request for memory.
type Granted = Result<core::ptr::NonNull<[u8]>, AllocError>;

#[cfg(test)]
mod tests;
