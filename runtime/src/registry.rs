//! Code that comes and goes while calls run.

use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Release;
use core::{fmt, slice};

use spin::mutex::SpinMutex;
use stillpoint_alloc::{CodeMemory, ExecutableCode, NoCodeMemory, WritableCode};
use stillpoint_codegen::Object;
use stillpoint_codegen::ir::{Data, Func};
use stillpoint_codegen::tables::{LineTable, StackMaps};
use stillpoint_codegen::x64::WriteError;
use stillpoint_mem::{Allocator, Id, Memory, OutOfMemory, Vec};

use crate::Code;

/// The code that a host's calls may run. Any thread may add to it and remove from it at any time, during
/// a call too. A host gives it to the runtime through [`Host::registry`](crate::Host::registry).
///
/// A frame's code is found by a binary search, under a spin lock. So an interrupt handler must not walk a
/// stack, or end a call with a backtrace, while the code that it has interrupted uses the registry.
pub struct Registry<'a> {
    memory: Memory<'a>,
    code_memory: &'a dyn CodeMemory,
    /// By ascending address.
    entries: SpinMutex<Vec<'static, Entry>>,
}

/// The address of some code, and its record in an [`Installed`], which takes the entry out before it goes.
#[derive(Clone, Copy)]
struct Entry(usize, NonNull<Code<'static>>);

// SAFETY: the record does not change, and holds only shared slices.
unsafe impl Send for Entry {}

impl<'a> Registry<'a> {
    /// An empty registry, which keeps tables in `allocator` and code in `code_memory`.
    pub fn new(allocator: &'a (impl Allocator + Sync), code_memory: &'a dyn CodeMemory) -> Self {
        let memory = Memory::new(allocator);
        // SAFETY: only this vector has the longer lifetime, and the registry cannot outlive `'a`. It keeps
        // the type covariant, which a lock around `'a` would not be.
        let entries =
            Vec::new(unsafe { core::mem::transmute::<Memory<'a>, Memory<'static>>(memory) });
        Registry { memory, code_memory, entries: SpinMutex::new(entries) }
    }

    /// Makes a copy of `object` ready to run. `id` is the host's number for it, which its frames report.
    pub fn install(&self, object: &Object<'_>, id: u64) -> Result<Installed<'_>, InstallError> {
        let mut buffer = WritableCode::new(self.code_memory, object.code_size())?;
        let address = buffer.address();
        object.write_code(buffer.bytes_mut(), address as u64).map_err(InstallError::Write)?;

        let mut tables =
            Vec::with_capacity(object.stack_maps_size() + object.lines_size(), self.memory)?;
        tables.extend_from_slice(object.stack_maps())?;
        tables.extend_from_slice(object.lines())?;
        // SAFETY: the bytes neither move nor change while the result lives, and the record goes with them.
        let bytes: &'static [u8] = unsafe { slice::from_raw_parts(tables.as_ptr(), tables.len()) };
        let (maps, lines) = bytes.split_at(object.stack_maps_size());
        let (maps, lines) = StackMaps::open(maps)
            .and_then(|maps| Ok((maps, LineTable::open(lines)?)))
            .expect("an object's tables come from the compiler");
        let code = Code::new(address, object.code_size(), maps, lines).with_id(id);

        let mut functions = Vec::with_capacity(object.functions().len(), self.memory)?;
        functions.extend(object.functions().iter().map(|it| (it.id, it.start)))?;
        functions.sort_unstable();
        let mut data = Vec::new(self.memory);
        data.extend(object.data_ranges().iter().cloned())?;
        let record = Vec::from_slice(&[code], self.memory)?;
        let code = buffer.seal()?;

        let mut entries = self.entries.lock();
        let at = entries.partition_point(|entry| entry.0 < address);
        entries.insert(at, Entry(address, NonNull::from(&record[0])))?;
        Ok(Installed { registry: self, code, _record: record, _tables: tables, functions, data })
    }

    /// How many modules are installed.
    pub fn len(&self) -> usize {
        self.entries.lock().len()
    }

    /// Whether none is.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The module that has the call before `return_address`, and that address as an offset in it.
    ///
    /// # Safety
    /// That module stays installed for as long as the result is used.
    pub(crate) unsafe fn find(&self, return_address: usize) -> Option<(&Code<'_>, u32)> {
        let entries = self.entries.lock();
        let at = entries.partition_point(|entry| entry.0 < return_address).checked_sub(1)?;
        // SAFETY: the record lasts while its entry is there, which the lock sees to, and after that by the
        // caller's promise.
        let code = unsafe { entries[at].1.as_ref() };
        Some((code, code.offset_of(return_address)?))
    }
}

/// This makes the borrow checker keep the allocator until the entries have been freed.
impl Drop for Registry<'_> {
    fn drop(&mut self) {}
}

impl fmt::Debug for Registry<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry").finish_non_exhaustive()
    }
}

/// A module in a [`Registry`]. Dropping this removes it and frees its code.
///
/// A call is only safe while all the code that it has frames in, or may yet reach, is installed. To retire a
/// module, stop calling it, and drop it once no stack has a frame with its [id](crate::Frame::code_id).
pub struct Installed<'r> {
    registry: &'r Registry<'r>,
    code: ExecutableCode<'r>,
    /// The one record that the registry points at, and the bytes that it reads.
    _record: Vec<'r, Code<'static>>,
    _tables: Vec<'r, u8>,
    /// Each function with its offset, by ascending id.
    functions: Vec<'r, (Func, u32)>,
    data: Vec<'r, Range<u32>>,
}

impl Installed<'_> {
    /// The address of `function`, unless it is an import or was left out.
    pub fn address(&self, function: Func) -> Option<usize> {
        let at = self.functions.binary_search_by_key(&function, |it| it.0).ok()?;
        Some(self.code.address() + self.functions[at].1 as usize)
    }

    /// Changes the word at `offset` in `data`, in one step, so that it can be done while the code runs.
    /// That is how to give the code another constant, or a call site another callee. The code must not
    /// load the word as `immutable`.
    ///
    /// It does nothing, and gives false, unless the word is in the object and aligned, and the code memory
    /// [stays writable](CodeMemory::stays_writable).
    #[must_use]
    pub fn patch(&self, data: Data, offset: u32, value: u64) -> bool {
        let range =
            self.data.get(data.index()).filter(|it| u64::from(offset) + 8 <= it.len() as u64);
        // SAFETY: nothing here asks for the code's bytes.
        let word = range.and_then(|it| unsafe { self.code.word((it.start + offset) as usize) });
        word.map(|word| word.store(value, Release)).is_some()
    }
}

impl Drop for Installed<'_> {
    fn drop(&mut self) {
        let mut entries = self.registry.entries.lock();
        let at = entries.partition_point(|entry| entry.0 < self.code.address());
        entries.remove(at);
    }
}

impl fmt::Debug for Installed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "code at {:#x}", self.code.address())
    }
}

/// Why an object was not installed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum InstallError {
    /// The allocator refused a request.
    OutOfMemory,
    /// The code memory did.
    NoCodeMemory,
    /// The code cannot run where it was put.
    Write(WriteError),
}

impl From<OutOfMemory> for InstallError {
    fn from(_: OutOfMemory) -> Self {
        InstallError::OutOfMemory
    }
}

impl From<NoCodeMemory> for InstallError {
    fn from(_: NoCodeMemory) -> Self {
        InstallError::NoCodeMemory
    }
}

impl fmt::Display for InstallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutOfMemory => OutOfMemory.fmt(f),
            Self::NoCodeMemory => NoCodeMemory.fmt(f),
            Self::Write(error) => error.fmt(f),
        }
    }
}

impl core::error::Error for InstallError {}
