//! What generated code expects to find behind the context register.
//!
//! Code holds no address of any instance. `r15` is pinned to a [`Context`], and a client keeps the
//! state of an instance after it, in a `#[repr(C)]` struct that starts with one.

use core::sync::atomic::AtomicUsize;

/// The fixed head of an instance's state.
///
/// The hooks are addresses of assembly stubs, which `stillpoint-runtime` supplies.
#[derive(Debug, Default)]
#[repr(C)]
#[non_exhaustive]
pub struct Context {
    /// A poll takes its slow path when `rsp` is below this. It equals `stack_limit` until somebody
    /// requests a stop by storing `usize::MAX`, so one compare is both entry poll and stack check.
    pub poll_limit: AtomicUsize,
    /// The lowest `rsp` at which compiled code may run. The stack goes on below it, for the hooks,
    /// the host's functions and [`UNCHECKED_FRAME`].
    pub stack_limit: usize,
    /// Called by a poll's slow path, which is a safepoint. It preserves every register but the
    /// flags, and finds a stack overflow by comparing the caller's `rsp` with `stack_limit`.
    pub poll_hook: usize,
    /// Jumped to by a fault exit, with `rsp` at a [`FaultRecord`] and `rbp` at the faulting frame.
    pub fault_hook: usize,
    /// Takes the place of a host function that may collect. It is entered as that function would
    /// be, with the function's address in `r11` and the bytes of stack arguments in `r10`.
    pub exit_hook: usize,
    /// As `exit_hook`, for a call during which the thread counts as stopped.
    pub transition_hook: usize,
    /// What a mask gives for a position that is out of bounds. It is here so that one `cmov` can
    /// read it where there is no register to spare.
    pub poison: Poison,
}

/// A position that makes any address non-canonical, also when it is scaled by up to 128, so that a
/// speculative access reads nothing. Some processors ignore an address's high bits while they
/// speculate. The bits alternate so that to those, at every scale, it is a third of the address space
/// away: the object's start would not do, since a displacement may pass the end of a short one.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Poison(u64);

impl Poison {
    /// Its value, which is above every size. Cut to 32 bits it is 0.
    pub const BITS: u64 = crate::ir::POISON;
}

impl Default for Poison {
    fn default() -> Self {
        Poison(Self::BITS)
    }
}

const _: () = assert!(Poison::BITS > crate::ir::MAX_BOUNDED_SIZE);

/// The most by which a frame may move `rsp` before it compares it with a limit. A larger frame is
/// checked first.
pub const UNCHECKED_FRAME: u32 = 1024;

/// The kind of the fault that a failed stack check raises. Clients number their own kinds from 1.
pub const STACK_OVERFLOW: u16 = 0;

/// Set in [`FaultRecord::kind`] by the stack check of a function that is no leaf. The function has not
/// begun, so its caller's registers are as they were, and a runtime may throw from there.
pub const BEFORE_ENTRY: u64 = 1 << 16;

/// The offset from `rbp` of the word in which a runtime keeps the return address into a frame that it
/// has [invalidated](crate::ir::Strategy::invalidation). It is under the saved registers.
pub const DISPLACED_RETURN: i32 = -40;

/// What a fault exit leaves on the stack, lowest address first.
///
/// ```text
/// exit:  push site; call tail                                 one for each fault
/// tail:  push details[1]; push details[0]; push kind          shared by exits that agree in it
///        jmp [r15 + fault_hook]
/// ```
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct FaultRecord {
    /// The fault's kind, in the low 16 bits.
    pub kind: u64,
    /// The fault's operands, zero where it has none. An `i32` is zero-extended.
    pub details: [u64; 2],
    /// An address inside the exit, which the line table maps to the faulting place.
    pub return_address: usize,
    /// The client's number for the faulting place, in the low 32 bits.
    pub site: u64,
}

#[cfg(test)]
mod tests {
    use super::Poison;

    #[test]
    fn the_poison_is_far_from_its_object_however_many_address_bits_count() {
        for (bits, shift) in [48, 57, 64].into_iter().flat_map(|it| (0..8).map(move |s| (it, s))) {
            let distance = ((Poison::BITS << shift << (64 - bits)) as i64).unsigned_abs();
            assert!(distance > 1 << 62, "{bits} bits, scaled by {}", 1 << shift);
        }
    }
}
