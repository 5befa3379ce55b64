//! `sp_compile`, in a library that has a compiler.

use core::ffi::c_void;
use core::ptr::NonNull;
use core::sync::atomic::AtomicBool;

use stillpoint_alloc::{CodeRegion, SliceCode};
use stillpoint_bpf::{Target, Thunks, Tier};

use crate::memory::CodeBuffer;
use crate::program::{CompileOptions, Linked, Program};
use crate::status::{Error, Failure, Status, report};

/// # Safety
/// The arguments are as the header says of `sp_compile`.
pub(crate) unsafe fn compile(
    program: *mut Program,
    options: Option<&CompileOptions>,
    code: &CodeBuffer,
    error: *mut Error,
) -> Status {
    // The steps before and after the compile are not inlined, and report their own failures, which keeps
    // their values off its stack.
    // SAFETY: nothing else uses the program, which stays in its box and drops its code before its buffer.
    unsafe {
        match prepare(program, options, code, error) {
            Ok((ref options, buffer)) => {
                keep(program, (*program).linked().compile(options, buffer), error)
            }
            Err(status) => status,
        }
    }
}

/// # Safety
/// As for [`compile`].
#[inline(never)]
unsafe fn prepare(
    program: *mut Program,
    options: Option<&CompileOptions>,
    code: &CodeBuffer,
    error: *mut Error,
) -> Result<(stillpoint_bpf::CompileOptions<'static>, &'static SliceCode<'static>), Status> {
    // SAFETY: the caller's promise.
    unsafe {
        let refuse = |failure| report(Err(failure), error);
        if (*program).linked().stats().is_some() {
            return Err(refuse(Failure::Invalid("the program is compiled already")));
        }
        let buffer = (*program).code.insert(code.memory().map_err(refuse)?);
        Ok((options.unwrap_or(&CompileOptions::default()).translate().map_err(refuse)?, buffer))
    }
}

/// # Safety
/// Nothing else uses the program, and `error` is null or can be written.
#[inline(never)]
unsafe fn keep(
    program: *mut Program,
    compiled: Result<Linked, stillpoint_bpf::Error>,
    error: *mut Error,
) -> Status {
    // SAFETY: the caller's promise.
    unsafe { report(compiled.map(|it| (*program).linked = Some(it)).map_err(Failure::from), error) }
}

impl CompileOptions {
    /// # Safety
    /// The fields are as the header says, and the result is used only during `sp_compile`.
    unsafe fn translate(&self) -> Result<stillpoint_bpf::CompileOptions<'static>, Failure> {
        if !self.fast && !cfg!(feature = "opt") {
            return Err(Failure::Invalid(
                "the library lacks the feature `opt`: set the option `fast`",
            ));
        }
        if (self.hardened || self.blinding) && self.secret == 0 {
            return Err(Failure::Invalid("blinding needs a random `secret`"));
        }
        let mut target = if self.baseline { Target::default() } else { Target::native() };
        target.endbr = self.endbr;
        target.thunks = if self.retpoline { Thunks::Retpoline } else { Thunks::None };
        target.blinding = self.blinding.then_some(self.secret);
        let mut options = stillpoint_bpf::CompileOptions::new()
            .tier(if self.fast { Tier::Fast } else { Tier::Opt })
            .target(if self.hardened { target.hardened(self.secret) } else { target });
        match [self.indirect_thunk, self.return_thunk].map(<*const c_void>::addr) {
            [0, 0] => {}
            [0, _] | [_, 0] => return Err(Failure::Invalid("give both thunks or neither")),
            // SAFETY: the header asks the same of the host.
            [indirect, ret] => options = unsafe { options.host_thunks(indirect, ret) },
        }
        if self.memory != 0 {
            options = options.memory(self.memory);
        }
        if self.stack_bytes != 0 {
            options = options.stack(self.stack_bytes);
        }
        if self.metered {
            options = options.metered();
        }
        if self.trusted {
            options = options.trusted();
        }
        if self.unchecked {
            // SAFETY: the host vouches for the program.
            options = unsafe { options.unchecked() };
        }
        // SAFETY: the flag is null or outlasts the compile.
        let cancel = unsafe { self.cancel.cast::<AtomicBool>().as_ref() };
        Ok(cancel.map_or(options, |flag| options.cancelled_by(flag)))
    }
}

impl CodeBuffer {
    /// # Safety
    /// The fields are as the header says.
    unsafe fn memory(&self) -> Result<SliceCode<'static>, Failure> {
        let region = match NonNull::new(self.writable.cast()) {
            None => CodeRegion::new(NonNull::dangling(), NonNull::dangling(), 0),
            Some(writable) => {
                let executable =
                    NonNull::new(self.executable.cast_mut().cast()).unwrap_or(writable);
                if !executable.addr().get().is_multiple_of(64) {
                    return Err(Failure::Invalid("code must run at a multiple of 64"));
                }
                CodeRegion::new(writable, executable, self.size)
            }
        };
        // SAFETY: the header asks the same of the host.
        Ok(unsafe { SliceCode::from_region(region) })
    }
}
