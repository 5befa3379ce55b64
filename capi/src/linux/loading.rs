//! What an object that was written for libbpf leaves to its loader, and reading its globals. All of it
//! needs the feature `linux`.

#![cfg_attr(not(feature = "linux"), allow(unused_variables, unused_imports))]

use core::ffi::{c_char, c_void};

use stillpoint_bpf::Image;

use crate::instance::Instance;
use crate::memory::Allocator;
use crate::program::Program;
use crate::source::Source;
use crate::status::{Error, Failure, Status, report};
use crate::{Text, array, bytes_mut, text};

/// The bytes that a global starts with.
#[derive(Debug)]
#[repr(C)]
pub struct Setting {
    /// Its name.
    pub name: *const c_char,
    /// The bytes, in memory order.
    pub bytes: *const c_void,
    /// Their number, which must be its size.
    pub len: usize,
}

/// The size of a map.
#[derive(Debug)]
#[repr(C)]
pub struct MapSize {
    /// Its name, or `*` for every map that states no size.
    pub name: *const c_char,
    /// The most entries that it holds.
    pub max_entries: u32,
}

/// One global variable of a program.
#[derive(Debug)]
#[repr(C)]
pub struct GlobalInfo {
    /// Its name.
    pub name: Text,
    /// Its bytes.
    pub size: usize,
}

#[cfg(not(feature = "linux"))]
const NOT_BUILT: Failure = Failure::Invalid("the library lacks the feature `linux`");

// The `unsafe` here relies on the source's pointers being as the header says.
impl Source {
    #[cfg(feature = "linux")]
    pub(crate) unsafe fn apply_settings(&self, image: &mut Image) -> Result<(), Failure> {
        // SAFETY: the caller's promise.
        unsafe {
            image.relocate((!self.btf.is_null()).then(|| array(self.btf.cast(), self.btf_len)))?;
            for setting in array(self.settings, self.setting_count) {
                image.set_global(text(setting.name)?, array(setting.bytes.cast(), setting.len))?;
            }
            for size in array(self.map_sizes, self.map_size_count) {
                image.set_max_entries(text(size.name)?, size.max_entries)?;
            }
        }
        Ok(())
    }

    #[cfg(not(feature = "linux"))]
    pub(crate) unsafe fn apply_settings(&self, _: &mut Image) -> Result<(), Failure> {
        let has_none = self.btf.is_null() && self.setting_count == 0 && self.map_size_count == 0;
        has_none.then_some(()).ok_or(NOT_BUILT)
    }
}

/// Calls `visitor` with `context` for each reason for which `sp_load` would refuse to link the source, where
/// that names only the first. A source that cannot be read at all is this function's own failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_list_refusals(
    allocator: &'static Allocator,
    source: &Source,
    visitor: unsafe extern "C" fn(context: *mut c_void, refusal: *const Error),
    context: *mut c_void,
    error: *mut Error,
) -> Status {
    // SAFETY: the pointers are as the header says, and nothing keeps the allocator. `tell` fills in the refusal.
    unsafe {
        #[cfg(feature = "linux")]
        let outcome = source.prepare(allocator, |image, helpers, entries| {
            crate::program::Linked::refusals(image, helpers, entries, |why| {
                let mut refusal = core::mem::MaybeUninit::uninit();
                Status::Refused.tell(refusal.as_mut_ptr(), 0, why);
                visitor(context, refusal.as_ptr());
            });
            Ok(())
        });
        #[cfg(not(feature = "linux"))]
        let outcome = Err(NOT_BUILT);
        report(outcome, error)
    }
}

/// Describes the global that has this index, in the order of their names, and tells whether there is one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_program_global(
    program: &Program,
    index: usize,
    info: *mut GlobalInfo,
) -> bool {
    #[cfg(feature = "linux")]
    let found = program.linked().globals().nth(index);
    #[cfg(not(feature = "linux"))]
    let found = None::<(&str, usize)>;
    // SAFETY: the pointer is as the header says.
    found
        .map(|(name, size)| unsafe { info.write(GlobalInfo { name: name.into(), size }) })
        .is_some()
}

/// Copies the global `name` to the `len` bytes at `bytes`, which must be its size. A pointer reads as a number
/// that means nothing to the host.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_read_global(
    instance: &Instance,
    name: *const c_char,
    bytes: *mut c_void,
    len: usize,
    error: *mut Error,
) -> Status {
    // SAFETY: the pointers are as the header says.
    unsafe {
        #[cfg(feature = "linux")]
        let outcome =
            instance.with(|running| Ok(running.read_global(text(name)?, bytes_mut(bytes, len))?));
        #[cfg(not(feature = "linux"))]
        let outcome = Err(NOT_BUILT);
        report(outcome.flatten(), error)
    }
}
