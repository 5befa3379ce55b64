//! An instance's maps, between its runs.

use core::ffi::{c_char, c_void};

use stillpoint_bpf::{MapError, MapType, MapView};

use crate::host_map::HostMap;
use crate::instance::Instance;
use crate::status::{Error, Failure, Status, report};
use crate::{array, text};

/// A map as a program declares it.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct MapDefinition {
    /// Linux's number for its type, such as `BPF_MAP_TYPE_HASH`.
    pub map_type: u32,
    /// The bytes of a key.
    pub key_size: u32,
    /// The bytes of a value, for one CPU.
    pub value_size: u32,
    /// The most entries that it holds.
    pub max_entries: u32,
    /// Linux's `map_flags`.
    pub flags: u32,
    /// Whether a value has a `struct bpf_spin_lock`.
    pub has_lock: bool,
    /// Its offset.
    pub lock_offset: u32,
}

/// Gets an entry of a map, whose key and value last until it returns.
pub type MapVisitor =
    unsafe extern "C" fn(context: *mut c_void, key: *const c_void, value: *const c_void);

impl From<stillpoint_bpf::MapDefinition> for MapDefinition {
    fn from(map: stillpoint_bpf::MapDefinition) -> Self {
        let stillpoint_bpf::MapDefinition {
            kind, key_size, value_size, max_entries, flags, ..
        } = map;
        let (has_lock, lock_offset) = map.spin_lock().map_or((false, 0), |offset| (true, offset));
        MapDefinition {
            map_type: kind.0,
            key_size,
            value_size,
            max_entries,
            flags,
            has_lock,
            lock_offset,
        }
    }
}

impl From<MapDefinition> for stillpoint_bpf::MapDefinition {
    fn from(map: MapDefinition) -> Self {
        let mut new =
            Self::new(MapType(map.map_type), map.key_size, map.value_size, map.max_entries);
        new.flags = map.flags;
        if map.has_lock { new.with_spin_lock(map.lock_offset) } else { new }
    }
}

pub(crate) const NO_SUCH_MAP: Failure = Failure::Invalid("the program has no map of that name");

impl Instance {
    /// # Safety
    /// `name` is a string, and `error` is null or can be written.
    unsafe fn with_map(
        &self,
        name: *const c_char,
        error: *mut Error,
        body: impl FnOnce(MapView<'_>) -> Result<(), MapError>,
    ) -> Status {
        // SAFETY: the caller's promise.
        unsafe {
            let outcome =
                self.with(|running| Ok(body(running.map(text(name)?).ok_or(NO_SUCH_MAP)?)?));
            report(outcome.flatten(), error)
        }
    }
}

/// Copies the value of `key` in the map `name` to `value`. Both lengths must be the map's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_map_get(
    instance: &Instance,
    name: *const c_char,
    key: *const c_void,
    key_len: usize,
    value: *mut c_void,
    value_len: usize,
    error: *mut Error,
) -> Status {
    // SAFETY: the pointers are as the header says.
    unsafe {
        instance.with_map(name, error, |mut map| {
            let definition = map.definition();
            if key_len != definition.key_size as usize {
                return Err(MapError::KeySize(definition.key_size));
            }
            if value_len != definition.value_size as usize {
                return Err(MapError::ValueSize(definition.value_size));
            }
            let found = map.get(array(key.cast(), key_len)).ok_or(MapError::NotFound)?;
            value.cast::<u8>().copy_from(found.as_ptr(), value_len);
            Ok(())
        })
    }
}

/// Sets the value of `key` in the map `name`, for every CPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_map_set(
    instance: &Instance,
    name: *const c_char,
    key: *const c_void,
    key_len: usize,
    value: *const c_void,
    value_len: usize,
    error: *mut Error,
) -> Status {
    // SAFETY: the pointers are as the header says.
    unsafe {
        let (key, value) = (array(key.cast(), key_len), array(value.cast(), value_len));
        instance.with_map(name, error, |mut map| map.set(key, value))
    }
}

/// Removes `key` from the map `name`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_map_remove(
    instance: &Instance,
    name: *const c_char,
    key: *const c_void,
    key_len: usize,
    error: *mut Error,
) -> Status {
    // SAFETY: the pointers are as the header says.
    unsafe { instance.with_map(name, error, |mut map| map.remove(array(key.cast(), key_len))) }
}

/// Calls `visitor` with `context` for each entry of the map `name`. The instance is busy meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_map_for_each(
    instance: &Instance,
    name: *const c_char,
    visitor: MapVisitor,
    context: *mut c_void,
    error: *mut Error,
) -> Status {
    // SAFETY: the pointers are as the header says.
    unsafe {
        instance.with_map(name, error, |mut map| {
            map.for_each(|key, value| visitor(context, key.as_ptr().cast(), value.as_ptr().cast()));
            Ok(())
        })
    }
}

/// Replaces the map `name` with one of the host's own. It is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_map_plug(
    instance: &Instance,
    name: *const c_char,
    map: &HostMap,
    error: *mut Error,
) -> Status {
    // SAFETY: the pointers are as the header says.
    unsafe {
        let outcome = instance.with(|running| {
            let name = text(name)?;
            let definition = running.map(name).ok_or(NO_SUCH_MAP)?.definition();
            Ok(running.plug_map(name, map.with(definition))?)
        });
        report(outcome.flatten(), error)
    }
}
