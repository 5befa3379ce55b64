//! A map that the host implements.

use core::ffi::{c_int, c_void};
use core::ptr::{self, NonNull};

use stillpoint_bpf::{Map, MapDefinition, MapError, UpdateMode};

use crate::array;
use crate::map::MapVisitor;

/// In place of a CPU's number: all of them.
pub const EVERY_CPU: u32 = 0xffffffff;

/// A map of the host's own, which must last as long as the instances that have it. Keys and values have the
/// sizes that the program declares. A function may be NULL, for a map that cannot do that.
///
/// Instances that share it call it at the same time. Each has a `borrower` of its own, which only tells them apart.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct HostMap {
    /// The first argument of each function.
    pub context: *mut c_void,
    /// Gives the value of `key`, or NULL. It stays valid for reading and writing until this borrower's
    /// `end_loans`, even if its entry is removed.
    pub lookup: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            key: *const c_void,
            cpu: u32,
            borrower: usize,
        ) -> *mut c_void,
    >,
    /// Sets the value of `key`, for one CPU or `SP_EVERY_CPU`. The flags are `BPF_ANY`, `BPF_NOEXIST` or
    /// `BPF_EXIST`. It gives 0, or Linux's error number negated: `EPERM`, `ENOENT`, `E2BIG`, `ENOMEM`, `EBUSY`,
    /// `EEXIST`, or any other for `EINVAL`.
    pub update: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            key: *const c_void,
            value: *const c_void,
            flags: u64,
            cpu: u32,
        ) -> c_int,
    >,
    /// Removes the entry of `key`, and gives the same.
    pub remove: Option<unsafe extern "C" fn(context: *mut c_void, key: *const c_void) -> c_int>,
    /// Calls `visitor` with `visitor_context` for each entry.
    pub for_each: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            cpu: u32,
            visitor: MapVisitor,
            visitor_context: *mut c_void,
        ),
    >,
    /// Says that the borrower no longer uses any result of its lookups.
    pub end_loans: Option<unsafe extern "C" fn(context: *mut c_void, borrower: usize)>,
}

impl HostMap {
    pub(crate) fn with(self, definition: MapDefinition) -> impl Map {
        Plugged { host: self, definition }
    }
}

struct Plugged {
    host: HostMap,
    definition: MapDefinition,
}

impl Plugged {
    /// An instance keeps it in a block of its own.
    fn borrower(&self) -> usize {
        ptr::from_ref(self).addr()
    }
}

/// What [`visit`] gets as its context.
struct Listing<'l> {
    definition: MapDefinition,
    visit: &'l mut dyn FnMut(&[u8], &[u8]),
}

unsafe extern "C" fn visit(listing: *mut c_void, key: *const c_void, value: *const c_void) {
    // SAFETY: the host passes on the context that it got, with an entry of its map.
    unsafe {
        let Listing { definition, visit } = &mut *listing.cast::<Listing>();
        let (key_len, value_len) = (definition.key_size as usize, definition.value_size as usize);
        visit(array(key.cast(), key_len), array(value.cast(), value_len));
    }
}

fn outcome(result: c_int) -> Result<(), MapError> {
    if result == 0 { Ok(()) } else { Err(MapError::from_errno(-i64::from(result))) }
}

// SAFETY: an instance may be used from any CPU, so the header asks this of the host.
unsafe impl Send for Plugged {}

// SAFETY: the header holds the host's functions to the trait's contract. Each call below passes one of those
// its own context, and keys and values of the declared sizes.
#[allow(clippy::undocumented_unsafe_blocks)]
unsafe impl Map for Plugged {
    fn lookup(&mut self, key: &[u8], cpu: u32) -> Option<NonNull<[u8]>> {
        let value = unsafe {
            self.host.lookup?(self.host.context, key.as_ptr().cast(), cpu, self.borrower())
        };
        Some(NonNull::slice_from_raw_parts(
            NonNull::new(value.cast())?,
            self.definition.value_size as usize,
        ))
    }

    fn update(
        &mut self,
        key: &[u8],
        value: &[u8],
        mode: UpdateMode,
        cpu: Option<u32>,
    ) -> Result<(), MapError> {
        let (update, cpu) = (self.host.update.ok_or(MapError::Invalid)?, cpu.unwrap_or(EVERY_CPU));
        let [key, value] = [key, value].map(|it| it.as_ptr().cast());
        outcome(unsafe { update(self.host.context, key, value, mode as u64, cpu) })
    }

    fn delete(&mut self, key: &[u8]) -> Result<(), MapError> {
        outcome(unsafe {
            self.host.remove.ok_or(MapError::Invalid)?(self.host.context, key.as_ptr().cast())
        })
    }

    fn for_each(&mut self, cpu: u32, visitor: &mut dyn FnMut(&[u8], &[u8])) {
        let mut listing = Listing { definition: self.definition, visit: visitor };
        if let Some(for_each) = self.host.for_each {
            unsafe { for_each(self.host.context, cpu, visit, (&raw mut listing).cast()) }
        }
    }

    fn end_loans(&mut self) {
        if let Some(end_loans) = self.host.end_loans {
            unsafe { end_loans(self.host.context, self.borrower()) }
        }
    }
}
