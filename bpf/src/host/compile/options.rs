//! What a host chooses for a compile.

use core::sync::atomic::AtomicBool;

use stillpoint_codegen::x64::{Target, Thunks};
use stillpoint_codegen::{self as codegen, Tier};
use stillpoint_mem::{Memory, Unique};

use crate::analysis::{Effort, Settings};
use crate::lower::{Choices, Lowered, lower};
use crate::model::{Bytecode, ErrorKind};
use crate::run::native::host_address;

/// How to compile. The default is the best tier that was built in, with every check, each masked
/// against speculation.
///
/// ```
/// # use stillpoint_bpf::*;
/// # use stillpoint_alloc::{MappedCode, System};
/// # let image = Image::from_assembly("exit", &System)?;
/// # let (program, secret) = (Program::new(&image, &Helpers::<()>::new(&System))?, 7);
/// let options = CompileOptions::new().tier(Tier::Fast).target(Target::native().hardened(secret));
/// assert!(program.compile(&options, &MappedCode)?.machine_code().is_some());
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct CompileOptions<'c> {
    tier: Tier,
    unchecked: bool,
    trusted: bool,
    is_metered: bool,
    has_all_lines: bool,
    target: Target,
    /// Those that the host has vouched for.
    host_thunks: Option<Thunks>,
    without_analysis: bool,
    impatient_from: Option<u16>,
    without_barriers: bool,
    without_polls: bool,
    without_tail_merging: bool,
    with_scheduling: bool,
    pub(super) cancel: Option<&'c AtomicBool>,
    pub(super) memory: Option<usize>,
    pub(super) stack: Option<usize>,
}

/// The options that a compile may overrule. They are apart so that it need not copy the rest to the stack.
#[derive(Clone, Copy)]
pub(super) struct Variant {
    pub tier: Tier,
    pub is_metered: bool,
}

impl<'c> CompileOptions<'c> {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Chooses the compiler.
    pub fn tier(self, tier: Tier) -> Self {
        CompileOptions { tier, ..self }
    }

    /// Chooses the processor's features and the hardening. The default suits any x86-64 kernel.
    ///
    /// Code will jump to the addresses in a [`Thunks::Host`], so a compile refuses one that comes
    /// from here and not from [`host_thunks`](Self::host_thunks).
    pub fn target(self, mut target: Target) -> Self {
        target.thunks = self.host_thunks.unwrap_or(target.thunks);
        CompileOptions { target, ..self }
    }

    /// Sends indirect calls and returns through the host's thunks, whatever the target says. They
    /// must be within 2 GiB of the code memory.
    ///
    /// # Safety
    /// For as long as the code is run, `indirect` is the address of code that jumps to `r11`, and
    /// `ret` that of code that returns. Neither changes anything else but the flags.
    #[allow(unsafe_code)]
    pub unsafe fn host_thunks(self, indirect: usize, ret: usize) -> Self {
        let thunks = Thunks::Host { indirect: indirect as u64, ret: ret as u64 };
        CompileOptions { host_thunks: Some(thunks), ..self }.target(self.target)
    }

    /// Leaves out the masks that keep a mispredicted branch from reading out of bounds, for a host
    /// that trusts its programs. The memory checks stay, and so do the defences that the target names.
    pub fn trusted(self) -> Self {
        CompileOptions { trusted: true, ..self }
    }

    /// Has the code count its instructions, so that it can run on [fuel](crate::Limits::fuel). Code that
    /// is not metered pays nothing for that.
    pub fn metered(self) -> Self {
        CompileOptions { is_metered: true, ..self }
    }

    /// Gives every instruction a place in the [line table](crate::Program::tables), as a debugger wants.
    /// Otherwise only those that a backtrace can show have one.
    pub fn all_lines(self) -> Self {
        CompileOptions { has_all_lines: true, ..self }
    }

    /// Leaves out the memory checks, for a host that has a verifier of its own.
    ///
    /// # Safety
    /// The program never does what would be a memory fault with the checks in. Each string or
    /// address that it prints is null, or can be read to its end.
    #[allow(unsafe_code)]
    pub unsafe fn unchecked(self) -> Self {
        CompileOptions { unchecked: true, ..self }
    }

    /// Ends the compile with [`ErrorKind::Cancelled`](crate::ErrorKind) soon after `flag` is set.
    pub fn cancelled_by(self, flag: &'c AtomicBool) -> Self {
        CompileOptions { cancel: Some(flag), ..self }
    }

    /// The most memory that the compile may work with at a time. The default is
    /// [`DEFAULT_COMPILE_MEMORY`](crate::limits::DEFAULT_COMPILE_MEMORY). A program that needs more gives
    /// [`ErrorKind::CompileMemory`](crate::ErrorKind).
    pub fn memory(self, bytes: usize) -> Self {
        CompileOptions { memory: Some(bytes), ..self }
    }

    /// The [`Limits::stack`](crate::Limits::stack) that instances will have, if it is not the default.
    /// A program whose optimised frames do not fit in that, and whose fast ones do, gets the fast tier.
    pub fn stack(self, bytes: usize) -> Self {
        CompileOptions { stack: Some(bytes), ..self }
    }

    /// What the host has asked for, and metered anyway if the program `needs_fuel`.
    pub(super) fn variant(&self, needs_fuel: bool) -> Variant {
        Variant { tier: self.tier, is_metered: self.is_metered || needs_fuel }
    }

    #[inline(never)]
    pub(super) fn lower<'a>(
        &self,
        Variant { tier, is_metered }: Variant,
        code: &Bytecode,
        memory: Memory<'a>,
    ) -> Result<Unique<'a, Lowered<'a>>, ErrorKind> {
        let (is_fast, checked) = (tier == Tier::Fast, !self.unchecked);
        let effort = match is_fast {
            _ if self.without_analysis => Effort::None,
            true => Effort::Coarse,
            false => Effort::Precise,
        };
        let masked = checked && (!self.trusted || self.target.index_masking);
        let impatient_from = self.impatient_from;
        let analysis = Settings { effort, checked, masked, raw_loans: false, impatient_from };
        let (has_polls, has_barriers) = (!self.without_polls, !self.without_barriers);
        lower(
            code,
            &Choices { analysis, is_fast, has_polls, has_barriers, is_metered, host: host_address },
            memory,
        )
    }

    /// The target of the back end. The IR's own instructions do the masking.
    pub(super) fn codegen_target(&self) -> Target {
        let mut target = self.target;
        target.index_masking = false;
        target
    }

    pub(super) fn codegen(&self, tier: Tier) -> codegen::Options {
        let mut options = codegen::Options::new(tier);
        options.merge_tails = !self.without_tail_merging;
        options.all_lines = self.has_all_lines;
        options.schedule = self.with_scheduling;
        options
    }

    pub(super) fn check_thunks(&self) -> Result<(), ErrorKind> {
        match (self.target.thunks, self.host_thunks) {
            (Thunks::Host { .. }, None) => Err(ErrorKind::Unsupported(
                "the host's thunks need its promise: give them to `CompileOptions::host_thunks`",
            )),
            _ => Ok(()),
        }
    }
}

/// Switches for tests and benchmarks.
#[cfg(feature = "testing")]
impl CompileOptions<'_> {
    /// Keeps every check and every owner, so that tests can tell what the analysis changes.
    pub fn without_analysis(self) -> Self {
        CompileOptions { without_analysis: true, ..self }
    }

    /// Has the analysis give up on every set of several owners from this `step` on, so that a small program
    /// reaches what a large one does when its budget is short.
    pub fn impatient_from(self, step: u16) -> Self {
        CompileOptions { impatient_from: Some(step), ..self }
    }

    /// Leaves out the write barriers, so that tests can show that stress finds one missing.
    ///
    /// # Safety
    /// Every instance has a [`Limits::gc_stress`](crate::Limits::gc_stress) of 1.
    #[allow(unsafe_code)]
    pub unsafe fn without_barriers(self) -> Self {
        CompileOptions { without_barriers: true, ..self }
    }

    /// Leaves the polls out of loops, to measure their cost. Such a loop cannot be cancelled.
    pub fn without_polls(self) -> Self {
        CompileOptions { without_polls: true, ..self }
    }

    /// Turns tail merging off, to measure its gain.
    pub fn without_tail_merging(self) -> Self {
        CompileOptions { without_tail_merging: true, ..self }
    }

    /// Turns scheduling on, to test it and to measure its gain.
    pub fn with_scheduling(self) -> Self {
        CompileOptions { with_scheduling: true, ..self }
    }
}
