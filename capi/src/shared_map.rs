//! A built-in map as an object of its own.

use core::ffi::{c_char, c_void};
use core::mem::ManuallyDrop;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{AcqRel, Relaxed};

use allocator_api2::boxed::Box;
use stillpoint_bpf::UpdateMode;

use crate::host_map::EVERY_CPU;
use crate::instance::Instance;
use crate::limits::Limits;
use crate::map::{MapDefinition, MapVisitor, NO_SUCH_MAP};
use crate::memory::Allocator;
use crate::program::ProgramHold;
use crate::status::{Error, Failure, Status, report};
use crate::{array, bytes_mut, text};

/// cbindgen:ignore
pub(crate) type Inner = stillpoint_bpf::SharedMap<'static>;

/// A built-in map that any number of instances, CPUs and interrupt handlers use at once. No operation takes a
/// lock or waits. A hash table calls the allocator as it grows, unless it was made `reserved`.
pub struct SharedMap {
    /// It borrows from one of the next two fields, so it is dropped first, and the whole never moves.
    map: Option<Inner>,
    allocator: Allocator,
    /// The program whose instance made it, unless the host did.
    _origin: Option<ProgramHold>,
    /// The host's hold, and each [`MapHold`].
    holds: AtomicUsize,
}

/// Keeps a map for an instance that has it.
pub(crate) struct MapHold(NonNull<SharedMap>);

impl MapHold {
    /// # Safety
    /// The map came from the library, and somebody holds it.
    pub unsafe fn new(map: *mut SharedMap) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            (*map).holds.fetch_add(1, Relaxed);
            MapHold(NonNull::new_unchecked(map))
        }
    }

    /// Takes another hold, for the host.
    pub fn hand_out(&self) -> *mut SharedMap {
        // SAFETY: it is held.
        ManuallyDrop::new(unsafe { Self::new(self.0.as_ptr()) }).0.as_ptr()
    }

    pub fn get(&self) -> &Inner {
        // SAFETY: it is held.
        unsafe { self.0.as_ref() }.get()
    }
}

impl Drop for MapHold {
    fn drop(&mut self) {
        // SAFETY: this is one of its holds.
        unsafe { sp_shared_map_free(self.0.as_ptr()) }
    }
}

impl SharedMap {
    pub(crate) fn get(&self) -> &Inner {
        self.map.as_ref().expect("the host gets only maps that were made")
    }

    /// Gives the host what `make` makes with the allocator, which lasts as long as that.
    ///
    /// # Safety
    /// `out` can be written.
    pub(crate) unsafe fn create(
        allocator: Allocator,
        origin: Option<ProgramHold>,
        out: *mut *mut SharedMap,
        make: impl FnOnce(&'static Allocator) -> Result<Inner, Failure>,
    ) -> Result<(), Failure> {
        let new = SharedMap { map: None, allocator, _origin: origin, holds: 1.into() };
        let new = Box::into_raw(Box::try_new_in(new, allocator)?);
        // SAFETY: the caller's promise. Nothing else has the block yet.
        unsafe {
            (*new).map = Some(make(&(*new).allocator).inspect_err(|_| sp_shared_map_free(new))?);
            out.write(new);
        }
        Ok(())
    }
}

/// Makes an empty map, and stores it in `*map`, or NULL on failure. The allocator is copied. Of the limits,
/// which may be NULL, `maps_bytes`, `cpus`, `secret` and `reserved` apply.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_shared_map_new(
    allocator: &Allocator,
    definition: &MapDefinition,
    limits: Option<&Limits>,
    map: *mut *mut SharedMap,
    error: *mut Error,
) -> Status {
    // SAFETY: the pointers are as the header says.
    unsafe {
        map.write(ptr::null_mut());
        let make = |allocator| {
            Ok(Inner::new((*definition).into(), &Limits::translate(limits), allocator)?)
        };
        report(SharedMap::create(*allocator, None, map, make), error)
    }
}

/// The same for an instance's built-in map `name`, which others may then use too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_map_share(
    instance: &Instance,
    name: *const c_char,
    map: *mut *mut SharedMap,
    error: *mut Error,
) -> Status {
    // SAFETY: the pointers are as the header says. An instance's supplies outlast it.
    unsafe {
        map.write(ptr::null_mut());
        let outcome = instance.with(|running| {
            let name = text(name)?;
            // This also refuses a map that the host has since replaced with its own.
            let built_in = running
                .map(name)
                .ok_or(NO_SUCH_MAP)
                .map(drop)
                .and_then(|()| Ok(running.share_map(name)?))?;
            (*instance.supplies).share(name, map, built_in)
        });
        report(outcome.flatten(), error)
    }
}

/// Lets go of a map, or of NULL. It lasts until the instances that have it are freed too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_shared_map_free(map: *mut SharedMap) {
    // SAFETY: the map came from the library, and this was the last hold on it.
    unsafe {
        if !map.is_null() && (*map).holds.fetch_sub(1, AcqRel) == 1 {
            (*map).map = None;
            drop(Box::from_raw_in(map, (*map).allocator));
        }
    }
}

/// Its type and sizes.
#[unsafe(no_mangle)]
pub extern "C" fn sp_shared_map_definition(map: &SharedMap) -> MapDefinition {
    map.get().definition().into()
}

/// How many values each key has: one for each CPU, or just one.
#[unsafe(no_mangle)]
pub extern "C" fn sp_shared_map_copies(map: &SharedMap) -> u32 {
    map.get().copies()
}

/// Copies the value of `key` to `value`. In a per-CPU map it is that of `cpu`. Both lengths must be the map's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_shared_map_get(
    map: &SharedMap,
    key: *const c_void,
    key_len: usize,
    value: *mut c_void,
    value_len: usize,
    cpu: u32,
    error: *mut Error,
) -> Status {
    // SAFETY: the pointers are as the header says.
    unsafe {
        let outcome = map.get().get(array(key.cast(), key_len), cpu, bytes_mut(value, value_len));
        report(outcome.map_err(Failure::Map), error)
    }
}

/// The same under the value's spin lock, which it must have.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_shared_map_get_locked(
    map: &SharedMap,
    key: *const c_void,
    key_len: usize,
    value: *mut c_void,
    value_len: usize,
    error: *mut Error,
) -> Status {
    // SAFETY: the pointers are as the header says.
    unsafe {
        let outcome = map.get().get_locked(array(key.cast(), key_len), bytes_mut(value, value_len));
        report(outcome.map_err(Failure::Map), error)
    }
}

/// `BPF_F_LOCK`.
/// cbindgen:ignore
const LOCKED: u64 = 4;

/// Sets the value of `key`, in a per-CPU map for `cpu` or `SP_EVERY_CPU`. The flags are Linux's: 0 is
/// `BPF_ANY`, 1 `BPF_NOEXIST` and 2 `BPF_EXIST`, and 4 `BPF_F_LOCK` alone. An empty key pushes a value
/// onto a queue or a stack.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_shared_map_update(
    map: &SharedMap,
    key: *const c_void,
    key_len: usize,
    value: *const c_void,
    value_len: usize,
    flags: u64,
    cpu: u32,
    error: *mut Error,
) -> Status {
    // SAFETY: the pointers are as the header says.
    unsafe {
        let (key, value) = (array(key.cast(), key_len), array(value.cast(), value_len));
        let cpu = (cpu != EVERY_CPU).then_some(cpu);
        let outcome = match flags {
            LOCKED => map.get().set_locked(key, value),
            _ => UpdateMode::from_flags(flags)
                .and_then(|mode| map.get().update(key, value, mode, cpu)),
        };
        report(outcome.map_err(Failure::Map), error)
    }
}

/// Removes the entry of `key`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_shared_map_remove(
    map: &SharedMap,
    key: *const c_void,
    key_len: usize,
    error: *mut Error,
) -> Status {
    // SAFETY: the pointers are as the header says.
    unsafe { report(map.get().remove(array(key.cast(), key_len)).map_err(Failure::Map), error) }
}

/// Calls `visitor` with `context` for each key, with a copy of its value for `cpu`, for which the allocator
/// gives the room. With `SP_EVERY_CPU` the value is NULL, and nothing is allocated. A key that is there
/// throughout comes exactly once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_shared_map_for_each(
    map: &SharedMap,
    cpu: u32,
    visitor: MapVisitor,
    context: *mut c_void,
    error: *mut Error,
) -> Status {
    // SAFETY: the pointers are as the header says.
    unsafe {
        let visit =
            |key: &[u8], value: *const u8| visitor(context, key.as_ptr().cast(), value.cast());
        if cpu == EVERY_CPU {
            map.get().for_each_key(|key| visit(key, ptr::null()));
            return Status::Ok;
        }
        report(
            map.get().for_each(cpu, |key, value| visit(key, value.as_ptr())).map_err(Failure::Map),
            error,
        )
    }
}
