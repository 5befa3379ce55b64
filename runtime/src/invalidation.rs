//! Lazy deoptimisation: taking over a frame when control comes back to it.
//!
//! The return address into the frame is replaced by that of a stub, so the code needs no test after its
//! calls. The real one moves to a word that the compiler has left free in the frame, where the walker
//! still finds it.
//!
//! ```text
//! | invalidated frame    |  [rbp + DISPLACED_RETURN] has the return address into it
//! | the stub's address   |
//! | its callee           |
//! ```

use stillpoint_codegen::context::DISPLACED_RETURN;
use stillpoint_codegen::x64::Reg;

use crate::call::Hooked;
use crate::stubs::{ExitFrame, invalidated_return};
use crate::walk::{FrameLink, Frames};
use crate::{Frame, Results, Stack, Thread, Trap};

const GENERAL_RESULTS: [Reg; 4] = [Reg::RAX, Reg::RDX, Reg::RCX, Reg::RSI];

/// How control has come back to an invalidated frame. A reference in it is no root.
#[derive(Clone, Copy, Debug)]
pub enum Resumption {
    /// Its call has returned these results. After a poll they mean nothing.
    Returned(Results),
    /// This was thrown to the unwind edge of its call.
    Thrown(u64),
}

fn stub() -> usize {
    invalidated_return as *const () as usize
}

impl FrameLink {
    /// The link as it was before any invalidation.
    ///
    /// # Safety
    /// This leads to a compiled frame that still exists.
    #[inline]
    pub unsafe fn original(self) -> FrameLink {
        if self.return_address != stub() {
            return self;
        }
        // SAFETY: `invalidate` wrote that word along with the stub's address.
        FrameLink { return_address: unsafe { *self.word(DISPLACED_RETURN as isize) }, ..self }
    }
}

impl Frame<'_> {
    /// Whether the frame has been [invalidated](Stack::invalidate).
    pub fn is_invalidated(&self) -> bool {
        // SAFETY: the slot is in the callee's frame, which lasts as long as this one is stopped.
        unsafe { self.return_slot.read() == stub() }
    }

    /// Whether the frame's deopt state was only right on the way into its call, as that of a side exit is.
    /// Such a frame cannot be invalidated, and one that is leaving by a side exit need not be.
    pub fn is_live_in(&self) -> bool {
        self.map().is_live_in()
    }
}

impl Stack<'_> {
    /// Invalidates the frames that `is_stale` picks. None of their code runs again: when control comes
    /// back to one, [`Host::deoptimize`](crate::Host::deoptimize) takes its place. Until then the frame
    /// is walked as before, so its tables must stay.
    ///
    /// That needs a frame which is stopped at deopt state that is not [`live_in`](Frame::is_live_in), in a
    /// module whose strategy has `invalidation`. Any other is left as it is, and the result is then false.
    ///
    /// # Safety
    /// The host of each such frame's call gives, from `deoptimize`, results that fit its function.
    #[must_use]
    pub unsafe fn invalidate(&mut self, mut is_stale: impl FnMut(&Frame<'_>) -> bool) -> bool {
        let mut are_all_done = true;
        for frame in self.frames().filter(|frame| is_stale(frame)) {
            let has_state = frame.deopt().next().is_some() && !frame.is_live_in();
            if !(frame.code.maps.allows_invalidation() && has_state) {
                are_all_done = false;
                continue;
            }
            // SAFETY: the table says that the word is free, and the stack is borrowed mutably.
            unsafe {
                frame.link.word(DISPLACED_RETURN as isize).write(frame.return_address());
                frame.return_slot.write(stub());
            }
        }
        are_all_done
    }
}

impl ExitFrame {
    fn results(&self) -> Results {
        let general = GENERAL_RESULTS.map(|reg| self.general[reg.index()] as u64);
        #[cfg(target_feature = "sse2")]
        let sse = core::array::from_fn(|i| self.sse[i]);
        #[cfg(not(target_feature = "sse2"))]
        let sse = Default::default();
        Results { general, sse }
    }

    fn set_results(&mut self, results: &Results) {
        for (reg, word) in GENERAL_RESULTS.into_iter().zip(results.general) {
            self.general[reg.index()] = word as usize;
        }
        #[cfg(target_feature = "sse2")]
        self.sse[..results.sse.len()].copy_from_slice(&results.sse);
    }
}

pub(crate) unsafe extern "sysv64" fn on_invalidated(thread: &Thread, exit: *mut ExitFrame) {
    // SAFETY: only the stub's hook calls this, with the record that it saved. Control has come back to
    // the frame at its safepoint, so with the return address put back the stack is as it was there.
    unsafe {
        let hooked = Hooked::new(thread, exit);
        (*exit).stack_pointer().write(stub());
        thread.exit.set(exit);
        let resumption = match thread.take_pending() {
            Some(Trap::Thrown(value)) => Resumption::Thrown(value),
            _ => Resumption::Returned((*exit).results()),
        };
        let outcome = hooked.entry.call.host.deoptimize(thread, resumption);
        Frames::of_one_call(hooked.entry, exit).pop_into(exit);
        let outcome = outcome.map(|results| (*exit).set_results(&results));
        hooked.resume(thread.take_pending().or(outcome.err()));
    }
}
