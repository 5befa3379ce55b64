//! Loading and compiling.

use core::ffi::c_void;
use core::ops::Deref;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{AcqRel, Relaxed};

use allocator_api2::boxed::Box;
use stillpoint_alloc::SliceCode;

use crate::Text;
use crate::map::MapDefinition;
use crate::memory::{Allocator, CodeBuffer};
use crate::platform::{HelperContext, Platform};
use crate::source::{EntryKind, Source};
use crate::status::{Error, Failure, Status, report};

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
    /// A random number that seeds the blinding, which refuses 0. Draw a new one for each compile.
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
    /// Has the code count its instructions, so that it can run on `fuel`.
    pub metered: bool,
    /// The `stack_bytes` that instances will have, if that is not the default. A program whose optimised
    /// frames do not fit in it, and whose fast ones do, gets the fast tier.
    pub stack_bytes: usize,
    /// Uses only what every x86-64 has, and not all that this processor has.
    pub baseline: bool,
    /// This and the next two are the defences of `hardened`, one by one.
    pub endbr: bool,
    /// Brings thunks for indirect calls and returns, unless the host gives its own.
    pub retpoline: bool,
    /// Blinds constants with `secret`.
    pub blinding: bool,
}

/// What a program has.
#[derive(Debug, Default)]
#[repr(C)]
pub struct ProgramInfo {
    /// The number of its entries.
    pub entries: usize,
    /// The number of its maps.
    pub maps: usize,
    /// The instructions of the functions that the entries reach, where `lddw` is one.
    pub instructions: usize,
    /// Where its machine code runs. This and the next four are 0 unless it is compiled.
    pub code: *const c_void,
    /// The bytes of that.
    pub code_bytes: usize,
    /// The bytes of its stack maps.
    pub stackmap_bytes: usize,
    /// The places at which a collection may happen.
    pub safepoints: usize,
    /// The memory checks that the analysis left in.
    pub checks: usize,
    /// Whether it may move the ends of a packet. If not, `sp_run` serves an XDP program as well as `sp_run_frame`,
    /// and is faster.
    pub resizes_packets: bool,
}

/// One entry of a program.
#[derive(Debug)]
#[repr(C)]
pub struct EntryInfo {
    /// Its name.
    pub name: Text,
    /// What it is called with.
    pub kind: EntryKind,
    /// The size of its context, or 0 if the host chooses that for each run.
    pub context_size: u32,
    /// Whether the context points into a packet.
    pub has_packet: bool,
}

/// One map of a program.
#[derive(Debug)]
#[repr(C)]
pub struct MapInfo {
    /// Its name.
    pub name: Text,
    /// What the program declares.
    pub definition: MapDefinition,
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
    /// The host's hold, and each [`ProgramHold`].
    holds: AtomicUsize,
}

impl Program {
    pub(crate) fn linked(&self) -> &Linked {
        self.linked.as_ref().expect("the host gets only programs that were linked")
    }
}

/// Keeps a program, and so its allocator and its code buffer, for what borrows those.
pub(crate) struct ProgramHold(NonNull<Program>);

impl ProgramHold {
    /// # Safety
    /// The program came from `sp_load`, and somebody holds it.
    pub unsafe fn new(program: *mut Program) -> Self {
        // SAFETY: the caller's promise.
        let hold = ProgramHold(unsafe { NonNull::new_unchecked(program) });
        hold.holds.fetch_add(1, Relaxed);
        hold
    }

    fn as_ptr(&self) -> *mut Program {
        self.0.as_ptr()
    }
}

impl Clone for ProgramHold {
    fn clone(&self) -> Self {
        // SAFETY: it is held.
        unsafe { Self::new(self.as_ptr()) }
    }
}

impl Deref for ProgramHold {
    type Target = Program;

    fn deref(&self) -> &Program {
        // SAFETY: it is held.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for ProgramHold {
    fn drop(&mut self) {
        // SAFETY: this is one of its holds.
        unsafe { sp_program_free(self.as_ptr()) }
    }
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
                Some(source.link(&(*new).allocator).inspect_err(|_| sp_program_free(new))?);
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
    unsafe { crate::compile::compile(program, options, code, error) }
}

/// Lets go of a program, or of NULL. It lasts until its instances, pools and maps are freed too.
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

/// What the program has.
#[unsafe(no_mangle)]
pub extern "C" fn sp_program_info(program: &Program) -> ProgramInfo {
    let linked = program.linked();
    let (entries, maps) = (linked.entries().count(), linked.maps().count());
    let (instructions, resizes_packets) = (linked.instructions(), linked.resizes_packets());
    let info = ProgramInfo { entries, maps, instructions, resizes_packets, ..Default::default() };
    #[cfg(feature = "fast")]
    if let Some((stats, code)) = linked.stats().zip(linked.machine_code()) {
        let stillpoint_bpf::CompileStats { code_bytes, stackmap_bytes, safepoints, checks, .. } =
            stats;
        let code = code.as_ptr().cast();
        return ProgramInfo { code, code_bytes, stackmap_bytes, safepoints, checks, ..info };
    }
    info
}

/// Describes the entry that has this index, and tells whether there is one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_program_entry(
    program: &Program,
    index: usize,
    info: *mut EntryInfo,
) -> bool {
    let linked = program.linked();
    let found = linked.entries().nth(index).and_then(|(entry, name, kind)| {
        let context = linked.context(entry)?;
        let (context_size, has_packet) = (context.size().unwrap_or(0), context.has_packet());
        Some(EntryInfo { name: name.into(), kind: kind.into(), context_size, has_packet })
    });
    // SAFETY: the pointer is as the header says.
    found.map(|found| unsafe { info.write(found) }).is_some()
}

/// Describes the map that has this index, and tells whether there is one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_program_map(
    program: &Program,
    index: usize,
    info: *mut MapInfo,
) -> bool {
    let found = program.linked().maps().nth(index);
    let found = found
        .map(|(name, definition)| MapInfo { name: name.into(), definition: definition.into() });
    // SAFETY: the pointer is as the header says.
    found.map(|found| unsafe { info.write(found) }).is_some()
}
