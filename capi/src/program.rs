//! Loading and compiling.

use core::ffi::{c_char, c_void};
use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{AcqRel, Relaxed};

use allocator_api2::boxed::Box;
use stillpoint_alloc::SliceCode;
use stillpoint_bpf::{Helpers, Image};
use stillpoint_mem::{Memory, Vec};

use crate::helper::{Helper, HelperContext, Platform};
use crate::memory::{Allocator, CodeBuffer};
use crate::status::{Error, Failure, Status, report};
use crate::{array, text};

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
    /// What helpers 5 to 8 do. With NULL there are none, unless they are among `helpers`.
    pub platform: *const Platform,
}

/// How to compile. The default is the optimising tier with every check, each masked.
#[derive(Debug, Default)]
#[repr(C)]
pub struct CompileOptions {
    /// Uses the tier that makes code soonest.
    pub fast: bool,
    /// Leaves out the memory checks. The host must have verified the program.
    pub unchecked: bool,
    /// Adds `endbr64`, thunks for indirect calls and returns, and constant blinding.
    pub hardened: bool,
    /// With `hardened`, a random number that seeds the blinding. Draw a new one for each compile.
    pub secret: u64,
    /// The host's thunk that jumps to r11, within 2 GiB of the code. With NULL, hardened code brings
    /// its own.
    pub indirect_thunk: *const c_void,
    /// The host's thunk that returns. Give both or neither. On Linux it is a stub in the module that
    /// jumps to `__x86_return_thunk`, and never that symbol itself, which warns and does not mitigate.
    pub return_thunk: *const c_void,
    /// NULL, or a flag that another CPU or an interrupt handler sets to end the compile.
    pub cancel: *const bool,
    /// The most bytes that the compile may work with at a time. 0 means 2 GiB.
    pub memory: usize,
    /// Leaves out the masks that keep a mispredicted branch from reading out of bounds. The memory
    /// checks stay.
    pub trusted: bool,
}

/// cbindgen:ignore
pub(crate) type Linked = stillpoint_bpf::Program<'static, HelperContext>;

/// Validated code with its helpers. It is interpreted until it is compiled.
pub struct Program {
    /// It borrows the two fields after it, so it is dropped first, and the whole never moves.
    pub(crate) linked: Option<Linked>,
    pub(crate) allocator: Allocator,
    pub(crate) code: Option<SliceCode<'static>>,
    pub(crate) platform: Platform,
    /// The host's hold, and one for each instance.
    holds: AtomicUsize,
}

impl Program {
    pub(crate) fn linked(&self) -> &Linked {
        self.linked.as_ref().expect("the host gets only programs that were linked")
    }

    pub(crate) fn hold(&self) {
        self.holds.fetch_add(1, Relaxed);
    }
}

/// # Safety
/// The source's pointers are as the header says.
#[inline(never)]
unsafe fn link(source: &Source, allocator: &'static Allocator) -> Result<Linked, Failure> {
    // SAFETY: the caller's promise.
    let (bytes, names, own) = unsafe {
        let bytes = array(source.bytes.cast(), source.len);
        (
            bytes,
            array(source.entries, source.entry_count),
            array(source.helpers, source.helper_count),
        )
    };
    let image = match source.format {
        FORMAT_ELF => Image::from_elf(bytes, allocator),
        FORMAT_BYTECODE => Image::from_bytecode(bytes, allocator),
        #[cfg(not(feature = "asm"))]
        FORMAT_ASSEMBLY => return Err(Failure::Invalid("the library lacks the feature `asm`")),
        #[cfg(feature = "asm")]
        FORMAT_ASSEMBLY => {
            let text =
                str::from_utf8(bytes).map_err(|_| Failure::Invalid("the assembly is not UTF-8"));
            Image::from_assembly(text?, allocator)
        }
        _ => return Err(Failure::Invalid("the format is none of the SP_FORMAT constants")),
    }?;
    let mut helpers = Helpers::new(allocator);
    if !source.platform.is_null() {
        #[cfg(not(feature = "linux"))]
        return Err(Failure::Invalid("the library lacks the feature `linux`: give no platform"));
        #[cfg(feature = "linux")]
        helpers.add_standard()?;
    }
    // SAFETY: the caller's promise.
    own.iter().try_for_each(|helper| unsafe { helper.add_to(&mut helpers) })?;
    let mut entries = Vec::new(Memory::new(allocator));
    for &name in names {
        // SAFETY: the caller's promise.
        entries.push(unsafe { text(name) }?).map_err(|_| Failure::OutOfMemory)?;
    }
    Ok(Linked::with_entries(&image, &helpers, &entries)?)
}

/// Validates and links a program, and stores it in `*program`, or NULL on failure. The allocator is
/// copied, and serves the program and its instances.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_load(
    allocator: &Allocator,
    source: &Source,
    program: *mut *mut Program,
    error: *mut Error,
) -> Status {
    // SAFETY: the pointers are as the header says. The program stays in its box, so its allocator
    // outlasts what is linked with it.
    unsafe {
        program.write(ptr::null_mut());
        let (allocator, platform) =
            (*allocator, source.platform.as_ref().copied().unwrap_or_default());
        let new = Program { linked: None, allocator, code: None, platform, holds: 1.into() };
        let outcome = Box::try_new_in(new, allocator).map_err(Failure::from).and_then(|new| {
            let new = Box::into_raw(new);
            (*new).linked =
                Some(link(source, &(*new).allocator).inspect_err(|_| sp_program_free(new))?);
            program.write(new);
            Ok(())
        });
        report(outcome, error)
    }
}

/// Compiles a program into `code`, for the instances that are made afterwards. The options may be
/// NULL. After a failure the program is as it was. Nothing else may use it during this call. A tier
/// that the library was built without gives `SP_STATUS_INVALID`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_compile(
    program: *mut Program,
    options: Option<&CompileOptions>,
    code: &CodeBuffer,
    error: *mut Error,
) -> Status {
    // SAFETY: the pointers are as the header says.
    unsafe { report(crate::compile::compile(program, options, code), error) }
}

/// Lets go of a program, or of NULL. It lasts until its instances are freed too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_program_free(program: *mut Program) {
    // SAFETY: the program came from `sp_load`, and this was the last hold on it.
    unsafe {
        if !program.is_null() && (*program).holds.fetch_sub(1, AcqRel) == 1 {
            (*program).linked = None;
            drop(Box::from_raw_in(program, (*program).allocator));
        }
    }
}
