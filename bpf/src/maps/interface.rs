//! Maps as the host sees them, and as it supplies them.

use core::fmt;
use core::ptr::NonNull;

use stillpoint_mem::OutOfMemory;

use crate::model::{Errno, MapDefinition};

/// Why a map was not changed. A program gets Linux's error number, negated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum MapError {
    /// Programs may only read this map.
    ReadOnly,
    /// No entry has this key.
    NotFound,
    /// The map is full, or the index is past the end of an array.
    Full,
    /// The maps are at [`Limits::maps`](crate::Limits::maps), or the allocator refused a request.
    OutOfMemory,
    /// An entry has this key already.
    Exists,
    /// Others kept the value locked, or kept replacing it. Try again.
    Busy,
    /// An LPM trie is full.
    NoSpace,
    /// The map cannot do this, as an array cannot delete.
    Invalid,
    /// The map's keys have this many bytes, and the given one does not.
    KeySize(u32),
    /// The map's values have this many bytes, and the given one does not.
    ValueSize(u32),
}

impl MapError {
    pub(crate) fn check_sizes(
        map: &MapDefinition,
        key: &[u8],
        value: Option<&[u8]>,
    ) -> Result<(), Self> {
        match value {
            _ if key.len() != map.key_size as usize => Err(MapError::KeySize(map.key_size)),
            Some(it) if it.len() != map.value_size as usize => {
                Err(MapError::ValueSize(map.value_size))
            }
            _ => Ok(()),
        }
    }

    /// The error that has Linux's number `errno`, or else `Invalid`.
    pub fn from_errno(errno: i64) -> MapError {
        use MapError::*;
        let known = [ReadOnly, NotFound, Full, OutOfMemory, Busy, Exists, NoSpace];
        known.into_iter().find(|it| it.errno() == errno).unwrap_or(Invalid)
    }

    /// Linux's number for it.
    pub fn errno(self) -> i64 {
        self.as_errno().0.into()
    }

    pub(crate) fn as_errno(self) -> Errno {
        match self {
            MapError::ReadOnly => Errno::EPERM,
            MapError::NotFound => Errno::ENOENT,
            MapError::Full => Errno::E2BIG,
            MapError::OutOfMemory => Errno::ENOMEM,
            MapError::Busy => Errno::EBUSY,
            MapError::Exists => Errno::EEXIST,
            MapError::Invalid | MapError::KeySize(_) | MapError::ValueSize(_) => Errno::EINVAL,
            MapError::NoSpace => Errno::ENOSPC,
        }
    }
}

impl From<OutOfMemory> for MapError {
    fn from(_: OutOfMemory) -> MapError {
        MapError::OutOfMemory
    }
}

impl fmt::Display for MapError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            MapError::ReadOnly => f.write_str("the map is read-only"),
            MapError::NotFound => f.write_str("no entry has this key"),
            MapError::Full => f.write_str("the map is full, or the index is past its end"),
            MapError::NoSpace => f.write_str("the map is full"),
            MapError::OutOfMemory => f.write_str("out of memory for maps"),
            MapError::Exists => f.write_str("an entry has this key already"),
            MapError::Busy => f.write_str("the value is busy"),
            MapError::Invalid => {
                f.write_str("this type of map cannot do that, or not with this key or value")
            }
            MapError::KeySize(size) => write!(f, "a key of this map has {size} bytes"),
            MapError::ValueSize(size) => write!(f, "a value of this map has {size} bytes"),
        }
    }
}

impl core::error::Error for MapError {}

/// What an update expects to find.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum UpdateMode {
    /// `BPF_ANY`.
    Any,
    /// `BPF_NOEXIST`: no entry with this key.
    Create,
    /// `BPF_EXIST`: an entry with this key.
    Replace,
}

impl UpdateMode {
    /// The mode that has Linux's number `flags`. Each variant's own number is that too.
    pub fn from_flags(flags: u64) -> Result<UpdateMode, MapError> {
        let modes = [UpdateMode::Any, UpdateMode::Create, UpdateMode::Replace];
        modes.get(flags as usize).copied().ok_or(MapError::Invalid)
    }

    /// The error, if any, for a key that `exists` or does not.
    pub fn check(self, exists: bool) -> Result<(), MapError> {
        match (self, exists) {
            (UpdateMode::Create, true) => Err(MapError::Exists),
            (UpdateMode::Replace, false) => Err(MapError::NotFound),
            _ => Ok(()),
        }
    }
}

/// A map of the host's own, for [`Instance::plug_map`](crate::Instance::plug_map).
///
/// Keys and values come with the sizes that the program declared, and `cpu` is below
/// [`Limits::cpus`](crate::Limits::cpus).
///
/// # Safety
/// What `lookup` returns is initialised, and stays valid for reading and writing until the next
/// `end_loans` or until the map is dropped, even if its entry is deleted. The map holds no
/// reference to it meanwhile, and no other thread writes it while the host has it from
/// [`MapView::get`](crate::MapView::get).
#[allow(unsafe_code)]
pub unsafe trait Map: Send {
    /// The value of `key`. Bytes past the declared size are out of bounds, and a value that is shorter
    /// counts as none.
    fn lookup(&mut self, key: &[u8], cpu: u32) -> Option<NonNull<[u8]>>;
    /// Sets the value of `key`. In a per-CPU map a `cpu` of `None` means every CPU.
    fn update(
        &mut self,
        key: &[u8],
        value: &[u8],
        mode: UpdateMode,
        cpu: Option<u32>,
    ) -> Result<(), MapError>;
    /// Removes the entry of `key`.
    fn delete(&mut self, key: &[u8]) -> Result<(), MapError>;
    /// Calls `visit` with each key and its value.
    fn for_each(&mut self, cpu: u32, visit: &mut dyn FnMut(&[u8], &[u8]));
    /// Says that no result of `lookup` is in use any more.
    fn end_loans(&mut self) {}
}
