//! What a program declares about a map.

use core::fmt;

use super::limits::{MAX_KEY_BYTES, MAX_MAP_BYTES};
use super::{BYTES_PER_FUEL, ErrorKind, within};

/// To a program a map is a number, and those of its maps start here.
pub const FIRST_MAP_NUMBER: u64 = 0x4d41_0000;

/// A map's type, by Linux's number for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct MapType(pub u32);

/// What keeps the contents of a built-in map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    Array,
    Hash,
    /// A trie of prefixes.
    #[cfg(feature = "linux")]
    LpmTrie,
    /// A hash table that says where things go, and that only the host writes.
    #[cfg(feature = "linux")]
    Targets,
    /// An array of the ids of members, which only the host writes.
    #[cfg(feature = "linux")]
    Ids,
    /// Values in a row, with no keys.
    #[cfg(feature = "linux")]
    Queue,
    /// Records of any length.
    #[cfg(feature = "linux")]
    Ring,
}

/// Linux's types in the order of their numbers.
const TYPE_NAMES: &str = "\
    UNSPEC HASH ARRAY PROG_ARRAY PERF_EVENT_ARRAY PERCPU_HASH PERCPU_ARRAY STACK_TRACE \
    CGROUP_ARRAY LRU_HASH LRU_PERCPU_HASH LPM_TRIE ARRAY_OF_MAPS HASH_OF_MAPS DEVMAP SOCKMAP \
    CPUMAP XSKMAP SOCKHASH CGROUP_STORAGE REUSEPORT_SOCKARRAY PERCPU_CGROUP_STORAGE QUEUE STACK \
    SK_STORAGE DEVMAP_HASH STRUCT_OPS RINGBUF INODE_STORAGE TASK_STORAGE BLOOM_FILTER \
    USER_RINGBUF CGRP_STORAGE ARENA";

impl MapType {
    /// A hash table that refuses new keys when it is full.
    pub const HASH: MapType = MapType(1);
    /// An array with 32-bit indices, whose values start as zeros.
    pub const ARRAY: MapType = MapType(2);
    /// A hash table with a value for each CPU.
    pub const PERCPU_HASH: MapType = MapType(5);
    /// An array with a value for each CPU.
    pub const PERCPU_ARRAY: MapType = MapType(6);
    /// A hash table that drops the entry used least recently when it is full.
    pub const LRU_HASH: MapType = MapType(9);
    /// An LRU hash table with a value for each CPU.
    pub const LRU_PERCPU_HASH: MapType = MapType(10);

    /// An array of the program's own functions, for tail calls.
    pub const PROG_ARRAY: MapType = MapType(3);
    /// An array of the program's own maps.
    pub const ARRAY_OF_MAPS: MapType = MapType(12);
    /// A hash table of the program's own maps.
    pub const HASH_OF_MAPS: MapType = MapType(13);
    /// Buffers of records for the host, one for each CPU in Linux and one in all here.
    pub const PERF_EVENT_ARRAY: MapType = MapType(4);
    /// A table whose keys are prefixes, in which a lookup finds the longest that matches.
    pub const LPM_TRIE: MapType = MapType(11);
    /// An array of network devices to redirect to.
    pub const DEVMAP: MapType = MapType(14);
    /// An array of CPUs to redirect to.
    pub const CPUMAP: MapType = MapType(16);
    /// An array of `AF_XDP` sockets to redirect to.
    pub const XSKMAP: MapType = MapType(17);
    /// Values that come out in the order in which they went in.
    pub const QUEUE: MapType = MapType(22);
    /// Values of which the newest comes out first.
    pub const STACK: MapType = MapType(23);
    /// A hash table of network devices to redirect to.
    pub const DEVMAP_HASH: MapType = MapType(25);
    /// A buffer of records for the host.
    pub const RINGBUF: MapType = MapType(27);

    /// What keeps the contents of a map of this type, if it is built in.
    #[inline]
    pub(crate) fn storage(self) -> Option<Storage> {
        Some(match self {
            _ if self.is_array() => Storage::Array,
            _ if self.is_hash() => Storage::Hash,
            #[cfg(feature = "linux")]
            Self::LPM_TRIE => Storage::LpmTrie,
            #[cfg(feature = "linux")]
            Self::DEVMAP | Self::DEVMAP_HASH | Self::CPUMAP | Self::XSKMAP => Storage::Targets,
            #[cfg(feature = "linux")]
            Self::HASH_OF_MAPS => Storage::Targets,
            #[cfg(feature = "linux")]
            Self::PROG_ARRAY | Self::ARRAY_OF_MAPS => Storage::Ids,
            #[cfg(feature = "linux")]
            Self::QUEUE | Self::STACK => Storage::Queue,
            #[cfg(feature = "linux")]
            Self::RINGBUF | Self::PERF_EVENT_ARRAY => Storage::Ring,
            _ => return None,
        })
    }

    /// Whether it has records for the host to take, and no entries.
    pub fn has_records(self) -> bool {
        matches!(self, Self::RINGBUF | Self::PERF_EVENT_ARRAY)
    }

    /// Whether its values stand for functions or for maps.
    pub fn has_members(self) -> bool {
        self == Self::PROG_ARRAY || self.has_maps()
    }

    /// Whether programs reach it only through helpers of its own, and never look up, update or delete.
    pub(crate) fn is_opaque(self) -> bool {
        self.has_records() || matches!(self, Self::QUEUE | Self::STACK | Self::PROG_ARRAY)
    }

    pub(crate) fn has_maps(self) -> bool {
        matches!(self, Self::ARRAY_OF_MAPS | Self::HASH_OF_MAPS)
    }

    pub(crate) fn is_array(self) -> bool {
        matches!(self, Self::ARRAY | Self::PERCPU_ARRAY)
    }

    pub(crate) fn is_lru(self) -> bool {
        matches!(self, Self::LRU_HASH | Self::LRU_PERCPU_HASH)
    }

    pub(crate) fn is_hash(self) -> bool {
        self.is_lru() || matches!(self, Self::HASH | Self::PERCPU_HASH)
    }

    pub(crate) fn is_built_in(self) -> bool {
        self.storage().is_some()
    }

    /// Whether each key has a value for each CPU.
    pub fn is_per_cpu(self) -> bool {
        matches!(self, Self::PERCPU_HASH | Self::PERCPU_ARRAY | Self::LRU_PERCPU_HASH)
    }
}

impl fmt::Display for MapType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match TYPE_NAMES.split(' ').nth(self.0 as usize) {
            Some(name) => write!(f, "BPF_MAP_TYPE_{name}"),
            None => write!(f, "{}", self.0),
        }
    }
}

/// A map as the program declares it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct MapDefinition {
    /// The type.
    pub kind: MapType,
    /// The bytes of a key.
    pub key_size: u32,
    /// The bytes of a value, for one CPU.
    pub value_size: u32,
    /// The most entries that it holds.
    pub max_entries: u32,
    /// Linux's `map_flags`.
    pub flags: u32,
    /// The offset of a `struct bpf_spin_lock` in a value.
    pub(crate) lock: Option<u32>,
}

/// `BPF_F_RDONLY_PROG`.
const READ_ONLY: u32 = 1 << 7;
/// `BPF_F_WRONLY_PROG`. No engine has memory that can be written but not read.
const WRITE_ONLY: u32 = 1 << 8;
/// The other flags that Linux takes for the built-in types. None changes what a program can rely on:
/// `NO_PREALLOC`, `NO_COMMON_LRU` (Linux promises no order of eviction), `NUMA_NODE`, `RDONLY` and
/// `WRONLY` (which are about a file descriptor), `ZERO_SEED`, `MMAPABLE`, `PRESERVE_ELEMS` and `INNER_MAP`.
const WITHOUT_EFFECT: u32 = 0x1f | 1 << 6 | 1 << 10 | 1 << 11 | 1 << 12;

impl MapDefinition {
    /// A definition with no flags.
    pub const fn new(kind: MapType, key_size: u32, value_size: u32, max_entries: u32) -> Self {
        MapDefinition { kind, key_size, value_size, max_entries, flags: 0, lock: None }
    }

    /// Whether programs may write its values, which `BPF_F_RDONLY_PROG` forbids.
    pub(crate) fn is_writable(&self) -> bool {
        #[cfg(feature = "linux")]
        if matches!(self.kind.storage(), Some(Storage::Targets | Storage::Ids)) {
            return false;
        }
        self.flags & READ_ONLY == 0
    }

    /// The distance between two values, which aligns each for the widest atomic that fits in it.
    pub(crate) fn stride(&self) -> u64 {
        let size = u64::from(self.value_size);
        size.next_multiple_of(size.next_power_of_two().min(8))
    }

    /// The fuel that a lookup takes besides its instruction: for the words of its key, and for the longest path in
    /// a trie.
    pub(crate) fn lookup_fuel(&self) -> u64 {
        let bits = 8 * self.key_size.saturating_sub(4);
        let nodes = if self.kind == MapType::LPM_TRIE { bits } else { 0 };
        u64::from(self.key_size) / BYTES_PER_FUEL + u64::from(nodes)
    }

    /// Checks that a program which declares this can use a map that was made as `other`.
    pub(crate) fn accepts(&self, other: &MapDefinition) -> Result<(), ErrorKind> {
        let shape =
            |it: &Self| (it.kind, it.key_size, it.value_size, it.max_entries, it.spin_lock());
        Err(ErrorKind::MapMismatch(match () {
            _ if shape(self) != shape(other) => {
                "its type, sizes or spin lock are not the program's"
            }
            _ if self.is_writable() && !other.is_writable() => "programs may only read it",
            _ => return Ok(()),
        }))
    }

    /// The offset of a value's spin lock. Of the built-in types, only a plain array or hash table has one.
    pub fn spin_lock(&self) -> Option<u32> {
        self.lock.filter(|_| {
            matches!(self.kind, MapType::ARRAY | MapType::HASH) || !self.kind.is_built_in()
        })
    }

    /// The same definition, whose values have a `struct bpf_spin_lock` at this offset.
    #[must_use]
    pub const fn with_spin_lock(self, offset: u32) -> Self {
        MapDefinition { lock: Some(offset), ..self }
    }

    /// How many values each key has on a host with `cpus` CPUs.
    pub(crate) fn copies(&self, cpus: u32) -> usize {
        if self.kind.is_per_cpu() { cpus as usize } else { 1 }
    }

    pub(crate) fn check(&self) -> Result<(), ErrorKind> {
        within(self.key_size.into(), MAX_KEY_BYTES, "bytes in a map's key")?;
        if self.flags & WRITE_ONLY != 0 {
            return Err(ErrorKind::Unsupported(
                "`BPF_F_WRONLY_PROG` is not supported: remove it if the program may read this map",
            ));
        }
        if self
            .lock
            .is_some_and(|at| !at.is_multiple_of(4) || u64::from(at) + 4 > self.value_size.into())
        {
            return Err(ErrorKind::Unsupported(
                "a spin lock must be inside the value, at a multiple of 4",
            ));
        }
        let Some(storage) = self.kind.storage() else { return Ok(()) };
        if let Some(mistake) = self.mistake(storage) {
            return Err(ErrorKind::Unsupported(mistake));
        }
        if self.flags & !(READ_ONLY | WITHOUT_EFFECT) != 0 {
            return Err(ErrorKind::Unsupported(
                "`map_flags` has a flag that no built-in map takes: remove it",
            ));
        }
        let entry = u64::from(self.key_size) + u64::from(self.value_size);
        within(
            entry.max(1).saturating_mul(self.max_entries.into()),
            MAX_MAP_BYTES,
            "bytes in a map",
        )
    }

    /// What is wrong with its sizes, if anything.
    fn mistake(&self, storage: Storage) -> Option<&'static str> {
        let &MapDefinition { key_size: key, value_size: value, max_entries, .. } = self;
        match storage {
            #[cfg(feature = "linux")]
            Storage::Ring if self.kind == MapType::PERF_EVENT_ARRAY => None,
            #[cfg(feature = "linux")]
            Storage::Ring => (key != 0 || value != 0 || max_entries == 0)
                .then_some("a ring buffer needs its bytes as `max_entries`, and has no key or value"),
            #[cfg(feature = "linux")]
            Storage::Queue => (key != 0 || !(1..=4 << 20).contains(&value) || max_entries == 0)
                .then_some("a queue or a stack needs a value of up to 4 MiB and `max_entries`, and has no key"),
            _ if key == 0 || value == 0 || max_entries == 0 => {
                Some("a map needs a key, a value and `max_entries`")
            }
            Storage::Array if key != 4 => Some("the key of an array must be a `u32`"),
            #[cfg(feature = "linux")]
            Storage::LpmTrie if !(5..=260).contains(&key) => {
                Some("the key of an LPM trie must be a `u32` for the length, and then 1 to 256 bytes")
            }
            #[cfg(feature = "linux")]
            Storage::Targets | Storage::Ids if self.kind.has_members() => {
                (value != 4 || key != 4 && self.kind != MapType::HASH_OF_MAPS).then_some(
                    "a map of programs or of maps needs a value of 4 bytes, and as an array such a key",
                )
            }
            #[cfg(feature = "linux")]
            Storage::Targets if key != 4 || !matches!(value, 4 | 8) => {
                Some("this type of map needs a key of 4 bytes, and a value of 4 or 8")
            }
            _ => None,
        }
    }
}
