//! What a host loads, and reading and linking that.

use core::ffi::{c_char, c_void};

use allocator_api2::boxed::Box;
use stillpoint_bpf::{ContextLayout as Layout, FaultKind, Helpers, Image, MapType};
use stillpoint_mem::{Memory, Vec};

use crate::context::ContextLayout;
use crate::helper::Helper;
use crate::map::MapDefinition;
use crate::memory::Allocator;
use crate::platform::{HelperContext, Platform};
use crate::program::Linked;
use crate::status::{Error, Failure, Status, report};
use crate::{Text, array, text};

/// An ELF object, as `clang -target bpf -c` writes it.
pub const FORMAT_ELF: u32 = 0;
/// Raw instructions.
pub const FORMAT_BYTECODE: u32 = 1;
/// Assembly.
pub const FORMAT_ASSEMBLY: u32 = 2;

/// What to load. None of it is needed once `sp_load` has returned.
#[derive(Debug)]
#[repr(C)]
pub struct Source {
    /// The input.
    pub bytes: *const c_void,
    /// Its length.
    pub len: usize,
    /// One of the `SP_FORMAT` constants.
    pub format: u32,
    /// The names of the functions that `sp_run` can call. With none, it is `entry` or the only one.
    pub entries: *const *const c_char,
    /// How many there are.
    pub entry_count: usize,
    /// The host's functions.
    pub helpers: *const Helper,
    /// How many there are.
    pub helper_count: usize,
    /// What Linux's helpers do. With NULL there are none, unless they are among `helpers`.
    pub platform: *const Platform,
    /// NULL, or what each of the `entries` is called with, whatever its section. The first function of
    /// bytecode or assembly is named `entry`.
    pub contexts: *const ContextLayout,
    /// What the entries are whose sections name no type of program.
    pub kind: EntryKind,
    /// Makes each writable section a map of one value, as in Linux, which instances can then share.
    pub shared_globals: bool,
    /// For bytecode whose `lddw` name maps, as they do in `bpf()`. It is asked once for each, in the order of
    /// the program's maps, fills in the definition, and tells whether there is such a map.
    pub describe_map: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            by: MapReference,
            id: u32,
            definition: *mut MapDefinition,
        ) -> bool,
    >,
    /// The first argument of `describe_map`.
    pub describe_context: *mut c_void,
    /// The types of map that programs may declare although they are not built in. The host supplies each
    /// such map as an `SpHostMap`.
    pub map_types: *const u32,
    /// How many there are.
    pub map_type_count: usize,
    /// NULL, or a function that each run calls with the instance's context, about every `poll_interval`
    /// instructions. It may yield the CPU, and it cancels the run by giving false. The program is `metered`.
    pub on_poll: Option<unsafe extern "C" fn(context: *mut c_void) -> bool>,
    /// The default is 1,000,000.
    pub poll_interval: u64,
    /// NULL, or the host's types for CO-RE: raw BTF, or an ELF file that has it. Linux's packet contexts are
    /// built in. This and the rest need the feature `linux`.
    pub btf: *const c_void,
    /// Its length.
    pub btf_len: usize,
    /// The globals, `const volatile` settings and `__kconfig` externs that the host sets.
    pub settings: *const Setting,
    /// How many there are.
    pub setting_count: usize,
    /// The maps to which it gives a size.
    pub map_sizes: *const MapSize,
    /// How many there are.
    pub map_size_count: usize,
    /// What its program arrays and maps of maps start with, besides what the source says.
    pub members: *const Member,
    /// How many there are.
    pub member_count: usize,
}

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

/// An entry of a program array or of a map of maps.
#[derive(Debug)]
#[repr(C)]
pub struct Member {
    /// The name of that map.
    pub map: *const c_char,
    /// The key.
    pub key: *const c_void,
    /// Its length.
    pub key_len: usize,
    /// The name of the function or the map that is there.
    pub name: *const c_char,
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

/// How an `lddw` names a map. The map's name is then `fd:`, `index:` or `variable:`, and the number.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub enum MapReference {
    /// By a file descriptor: `src` 1 and 2.
    Descriptor,
    /// By an index into the `fd_array`: `src` 5 and 6.
    Index,
    /// It is a platform variable, `src` 3, for which the host gives an array of one value.
    Variable,
}

/// What an entry is called with.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub enum EntryKind {
    /// Plain memory.
    Memory,
    /// A `struct xdp_md`.
    Xdp,
    /// Another context.
    Described,
    /// The `struct __sk_buff` of a tc program.
    Tc,
    /// That of a socket filter.
    Socket,
}

impl From<stillpoint_bpf::EntryKind> for EntryKind {
    fn from(kind: stillpoint_bpf::EntryKind) -> Self {
        match kind {
            stillpoint_bpf::EntryKind::Memory => EntryKind::Memory,
            stillpoint_bpf::EntryKind::Xdp => EntryKind::Xdp,
            stillpoint_bpf::EntryKind::Tc => EntryKind::Tc,
            stillpoint_bpf::EntryKind::Socket => EntryKind::Socket,
            _ => EntryKind::Described,
        }
    }
}

const LACKS_LINUX: Failure = Failure::Invalid("the library lacks the feature `linux`");

impl EntryKind {
    /// The type of program of Linux's that it is, if any.
    pub(crate) fn of_linux(self) -> Result<Option<stillpoint_bpf::EntryKind>, Failure> {
        match self {
            EntryKind::Memory | EntryKind::Described => Ok(None),
            EntryKind::Xdp => Ok(Some(stillpoint_bpf::EntryKind::Xdp)),
            _ if !cfg!(feature = "linux") => Err(LACKS_LINUX),
            EntryKind::Tc => Ok(Some(stillpoint_bpf::EntryKind::Tc)),
            EntryKind::Socket => Ok(Some(stillpoint_bpf::EntryKind::Socket)),
        }
    }
}

/// An image is large, and stays for as long as the deepest steps of a load take.
/// cbindgen:ignore
type BoxedImage<'a> = Box<Image<'a>, &'a Allocator>;

/// An entry's name, and its context if the host gives one.
/// cbindgen:ignore
type Wanted<'n> = (&'n str, Option<Layout>);

/// cbindgen:ignore
const DEFAULT_POLL_INTERVAL: u64 = 1_000_000;

// The `unsafe` here relies on the source's pointers being as the header says. The steps are not inlined,
// which keeps their values off each other's stack.
impl Source {
    #[inline(never)]
    unsafe fn read<'a>(&self, allocator: &'a Allocator) -> Result<BoxedImage<'a>, Failure> {
        #[inline(never)]
        fn boxed<'a>(
            image: Result<Image<'a>, stillpoint_bpf::Error>,
            allocator: &'a Allocator,
        ) -> Result<BoxedImage<'a>, Failure> {
            Ok(Box::try_new_in(image?, allocator)?)
        }

        // SAFETY: the caller's promise.
        let bytes = unsafe { array(self.bytes.cast(), self.len) };
        let image = match self.format {
            FORMAT_ELF => Image::from_elf(bytes, allocator),
            FORMAT_BYTECODE if self.describe_map.is_none() => {
                Image::from_bytecode(bytes, allocator)
            }
            FORMAT_BYTECODE => {
                // SAFETY: the caller's promise.
                Image::from_bytecode_with_maps(bytes, allocator, |it| unsafe { self.describe(it) })
            }
            #[cfg(not(feature = "asm"))]
            FORMAT_ASSEMBLY => return Err(Failure::Invalid("the library lacks the feature `asm`")),
            #[cfg(feature = "asm")]
            FORMAT_ASSEMBLY => {
                let text = str::from_utf8(bytes)
                    .map_err(|_| Failure::Invalid("the assembly is not UTF-8"));
                Image::from_assembly(text?, allocator)
            }
            _ => return Err(Failure::Invalid("the format is none of the SP_FORMAT constants")),
        };
        boxed(image, allocator)
    }

    /// Makes all the changes to an image that come before linking.
    #[inline(never)]
    unsafe fn configure(&self, image: &mut Image) -> Result<(), Failure> {
        if let Some(kind) = self.kind.of_linux()? {
            image.treat_as(kind);
        }
        if self.shared_globals {
            image.share_globals();
        }
        // SAFETY: the caller's promise.
        unsafe { self.apply_settings(image) }
    }

    #[cfg(not(feature = "linux"))]
    unsafe fn apply_settings(&self, _: &mut Image) -> Result<(), Failure> {
        let has_none = self.btf.is_null()
            && [self.setting_count, self.map_size_count, self.member_count] == [0; 3];
        has_none.then_some(()).ok_or(LACKS_LINUX)
    }

    unsafe fn describe(
        &self,
        map: stillpoint_bpf::MapReference,
    ) -> Option<stillpoint_bpf::MapDefinition> {
        let (by, id) = match map {
            stillpoint_bpf::MapReference::Descriptor(id) => (MapReference::Descriptor, id as u32),
            stillpoint_bpf::MapReference::Index(id) => (MapReference::Index, id),
            stillpoint_bpf::MapReference::Variable(id) => (MapReference::Variable, id),
            _ => return None,
        };
        let mut definition = MapDefinition::default();
        // SAFETY: the host gave the function, and the context for it.
        unsafe { self.describe_map?(self.describe_context, by, id, &mut definition) }
            .then(|| definition.into())
    }

    #[inline(never)]
    unsafe fn offer(&self, helpers: &mut Helpers<'static, HelperContext>) -> Result<(), Failure> {
        if !self.platform.is_null() {
            #[cfg(not(feature = "linux"))]
            return Err(Failure::Invalid(
                "the library lacks the feature `linux`: give no platform",
            ));
            #[cfg(feature = "linux")]
            // SAFETY: the caller's promise.
            unsafe { &*self.platform }.add_to(helpers)?;
        }
        // SAFETY: the caller's promise.
        unsafe {
            array(self.helpers, self.helper_count).iter().try_for_each(|it| it.add_to(helpers))?;
            for &kind in array(self.map_types, self.map_type_count) {
                helpers.accept_map_type(MapType(kind))?;
            }
        }
        let Some(on_poll) = self.on_poll else { return Ok(()) };
        let interval =
            if self.poll_interval == 0 { DEFAULT_POLL_INTERVAL } else { self.poll_interval };
        Ok(helpers.on_poll(interval, move |context| {
            // SAFETY: the host gave the function, and the context for it.
            if unsafe { on_poll(context.host) } { Ok(()) } else { Err(FaultKind::Timeout.into()) }
        })?)
    }

    #[inline(never)]
    unsafe fn entries<'a>(&self, allocator: &'a Allocator) -> Result<Vec<'a, Wanted<'a>>, Failure> {
        if !self.contexts.is_null() && self.entry_count == 0 {
            return Err(Failure::Invalid("name the entries that the contexts are for"));
        }
        let mut entries = Vec::new(Memory::new(allocator));
        // SAFETY: the caller's promise.
        unsafe {
            for (index, &name) in array(self.entries, self.entry_count).iter().enumerate() {
                entries.push((text(name)?, None))?;
                if !self.contexts.is_null() {
                    (*self.contexts.add(index))
                        .translate(entries[index].1.insert(Layout::MEMORY))?;
                }
            }
        }
        Ok(entries)
    }

    /// What `link` makes of the image, the helpers, and the entries with their contexts.
    #[inline(always)]
    pub(crate) unsafe fn prepare<T>(
        &self,
        allocator: &'static Allocator,
        link: impl FnOnce(&Image, &Helpers<'static, HelperContext>, &[Wanted]) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut helpers = Helpers::new(allocator);
        // SAFETY: the caller's promise.
        unsafe {
            let mut image = self.read(allocator)?;
            self.configure(&mut image)?;
            self.offer(&mut helpers)?;
            link(&image, &helpers, &self.entries(allocator)?)
        }
    }

    #[inline(never)]
    pub(crate) unsafe fn link(&self, allocator: &'static Allocator) -> Result<Linked, Failure> {
        #[inline(never)]
        fn link(
            image: &Image,
            helpers: &Helpers<'static, HelperContext>,
            entries: &[Wanted],
        ) -> Result<Linked, Failure> {
            Ok(Linked::with_contexts(image, helpers, entries)?)
        }

        // SAFETY: the caller's promise.
        unsafe { self.prepare(allocator, link) }
    }
}

/// Calls `visitor` with `context` for each function of the source that can be an entry. The name lasts only
/// as long as that call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_list_functions(
    allocator: &Allocator,
    source: &Source,
    visitor: unsafe extern "C" fn(context: *mut c_void, name: Text, kind: EntryKind),
    context: *mut c_void,
    error: *mut Error,
) -> Status {
    // SAFETY: the pointers are as the header says.
    unsafe {
        let outcome = source.read(allocator).and_then(|mut image| {
            source.configure(&mut image)?;
            image.functions().for_each(|(name, kind)| visitor(context, name.into(), kind.into()));
            Ok(())
        });
        report(outcome, error)
    }
}
