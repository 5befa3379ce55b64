//! Memory for code, which is first written and then executed, and never both at one address.

use core::ptr::NonNull;
use core::sync::atomic::AtomicU64;
use core::{fmt, slice};

use crate::AllocError;

/// Pages for one piece of code. They may be written at one address and run at another.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct CodeRegion {
    /// Where the bytes are written, until the region is sealed.
    pub writable: NonNull<u8>,
    /// Where the bytes are read and executed, once it is.
    pub executable: NonNull<u8>,
    /// The length in bytes.
    pub size: usize,
}

impl CodeRegion {
    /// A region of `size` bytes. The two addresses may be the same.
    pub fn new(writable: NonNull<u8>, executable: NonNull<u8>, size: usize) -> Self {
        CodeRegion { writable, executable, size }
    }
}

/// A host's source of executable pages. Use it through [`WritableCode`].
///
/// # Safety
/// A region is at least as large as was asked, aligned to 64 bytes, initialised, and shared with
/// no other. Its bytes can be written until it is sealed, and read and executed from then until it
/// is released, on every CPU that is given the code.
pub unsafe trait CodeMemory: Sync {
    /// Maps a writable region of at least `size` bytes, which is not 0.
    fn reserve(&self, size: usize) -> Result<CodeRegion, AllocError>;

    /// Makes a region executable, and no longer writable where it runs.
    ///
    /// # Safety
    /// The region came from `reserve`, and is neither sealed nor released.
    unsafe fn seal(&self, region: CodeRegion) -> Result<(), AllocError>;

    /// Whether a sealed region can still be written, at its writable address.
    fn stays_writable(&self) -> bool {
        false
    }

    /// Takes back a region, sealed or not.
    ///
    /// # Safety
    /// The region came from `reserve`, and is not used again.
    unsafe fn release(&self, region: CodeRegion);
}

/// A [`CodeMemory`] refused to map or to seal a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct NoCodeMemory;

impl From<AllocError> for NoCodeMemory {
    fn from(_: AllocError) -> Self {
        NoCodeMemory
    }
}

impl fmt::Display for NoCodeMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("out of memory for code")
    }
}

impl core::error::Error for NoCodeMemory {}

/// A region that is released when dropped.
struct Lease<'a> {
    memory: &'a dyn CodeMemory,
    region: CodeRegion,
    len: usize,
}

// SAFETY: a lease owns its region, and the code memory is `Sync`.
unsafe impl Send for Lease<'_> {}
// SAFETY: a shared lease only reads.
unsafe impl Sync for Lease<'_> {}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        // SAFETY: the region came from this memory, and what borrowed from the lease is gone.
        unsafe { self.memory.release(self.region) }
    }
}

impl fmt::Debug for Lease<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.region.fmt(f)
    }
}

/// A buffer for code that cannot run yet.
#[derive(Debug)]
pub struct WritableCode<'a>(Lease<'a>);

impl<'a> WritableCode<'a> {
    /// Takes a buffer of `len` bytes from `memory`.
    pub fn new(memory: &'a dyn CodeMemory, len: usize) -> Result<Self, NoCodeMemory> {
        Ok(WritableCode(Lease { memory, region: memory.reserve(len.max(1))?, len }))
    }

    /// The buffer.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the region is not sealed, holds `len` initialised bytes, and is ours alone.
        unsafe { slice::from_raw_parts_mut(self.0.region.writable.as_ptr(), self.0.len) }
    }

    /// The address at which the code will run.
    pub fn address(&self) -> usize {
        self.0.region.executable.as_ptr().expose_provenance()
    }

    /// Gives up writing for executing.
    pub fn seal(self) -> Result<ExecutableCode<'a>, NoCodeMemory> {
        // SAFETY: the region came from this memory, and taking `self` makes this the only seal.
        unsafe { self.0.memory.seal(self.0.region) }?;
        Ok(ExecutableCode(self.0))
    }
}

/// Code that can run, until this is dropped.
#[derive(Debug)]
pub struct ExecutableCode<'a>(Lease<'a>);

impl<'a> ExecutableCode<'a> {
    /// A sealed copy of position-independent `code`.
    pub fn copy_of(memory: &'a dyn CodeMemory, code: &[u8]) -> Result<Self, NoCodeMemory> {
        let mut buffer = WritableCode::new(memory, code.len())?;
        buffer.bytes_mut().copy_from_slice(code);
        buffer.seal()
    }

    /// The address of the first byte.
    pub fn address(&self) -> usize {
        self.0.region.executable.as_ptr().expose_provenance()
    }

    /// The word at `offset`, by which running code can be given a new constant or callee. There is none
    /// if it is not aligned, or if the memory does not [stay writable](CodeMemory::stays_writable).
    ///
    /// # Safety
    /// No result of [`bytes`](Self::bytes) is in use while the word is written.
    pub unsafe fn word(&self, offset: usize) -> Option<&AtomicU64> {
        let Lease { memory, region, len } = self.0;
        let is_inside = offset.checked_add(8).is_some_and(|end| end <= len);
        let word = region.writable.as_ptr().wrapping_add(offset).cast::<u64>();
        // SAFETY: the word is aligned and in the region, which stays writable while `self` lives.
        (memory.stays_writable() && is_inside && word.is_aligned())
            .then(|| unsafe { AtomicU64::from_ptr(word) })
    }

    /// The code, where it runs.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: a sealed region is readable, holds `len` bytes, and changes only by `word`.
        unsafe { slice::from_raw_parts(self.0.region.executable.as_ptr(), self.0.len) }
    }
}
