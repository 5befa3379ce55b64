//! What an object that was written for libbpf leaves to its loader, and reading its globals.

use core::ffi::{c_char, c_void};
use core::mem::MaybeUninit;

use stillpoint_bpf::{Image, member_id};

use crate::instance::Instance;
use crate::memory::Allocator;
use crate::program::{Linked, Program};
use crate::source::Source;
use crate::status::{Error, Failure, Status, report};
use crate::{Text, array, bytes_mut, text};

/// One global variable of a program.
#[derive(Debug)]
#[repr(C)]
pub struct GlobalInfo {
    /// Its name.
    pub name: Text,
    /// Its bytes.
    pub size: usize,
}

// The `unsafe` here relies on the source's pointers being as the header says.
impl Source {
    pub(crate) unsafe fn apply_settings(&self, image: &mut Image) -> Result<(), Failure> {
        // SAFETY: the caller's promise.
        unsafe {
            image.relocate((!self.btf.is_null()).then(|| array(self.btf.cast(), self.btf_len)))?;
            for setting in array(self.settings, self.setting_count) {
                image.set_global(text(setting.name)?, array(setting.bytes.cast(), setting.len))?;
            }
            // The first `*` would leave no map for a later one, and it is the last that counts.
            let mut rest = None;
            for size in array(self.map_sizes, self.map_size_count) {
                match text(size.name)? {
                    "*" => rest = Some(size.max_entries),
                    name => image.set_max_entries(name, size.max_entries)?,
                }
            }
            rest.map_or(Ok(()), |size| image.set_max_entries("*", size))?;
            for member in array(self.members, self.member_count) {
                let key = array(member.key.cast(), member.key_len);
                image.set_member(text(member.map)?, key, text(member.name)?)?;
            }
        }
        Ok(())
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
    // SAFETY: the pointers are as the header says, and nothing keeps the allocator. `report` fills in the refusal.
    unsafe {
        let outcome = source.prepare(allocator, |image, helpers, entries| {
            Linked::refusals(image, helpers, entries, |why| {
                let mut refusal = MaybeUninit::uninit();
                report(Err(Failure::Refused(why.clone())), refusal.as_mut_ptr());
                visitor(context, refusal.as_ptr());
            });
            Ok(())
        });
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
    let found = program.linked().globals().nth(index);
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
        let outcome =
            instance.with(|running| Ok(running.read_global(text(name)?, bytes_mut(bytes, len))?));
        report(outcome.flatten(), error)
    }
}

/// Stores in `*id` the value that stands for the function or the map `member` in `map`, which is a program array
/// or a map of maps. It is `SP_STATUS_INVALID` if the program could not use that there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_member_id(
    program: &Program,
    map: *const c_char,
    member: *const c_char,
    id: *mut u32,
    error: *mut Error,
) -> Status {
    // SAFETY: the pointers are as the header says.
    unsafe {
        let outcome = text(member).map(member_id).and_then(|found| {
            if !program.linked().can_hold(text(map)?, found) {
                return Err(Failure::Invalid("the program has no such member for that map"));
            }
            id.write(u32::from_le_bytes(found));
            Ok(())
        });
        report(outcome, error)
    }
}
