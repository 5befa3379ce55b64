//! What Rust's own bounds checks need so that they hold behind a mispredicted branch.

/// Gives `word` back, but the optimiser does not know that.
///
/// A mask is all ones wherever its check has passed, so the optimiser would drop it. A word that has come through
/// here before the branch is still computed from the comparison itself.
#[inline(always)]
pub fn speculation_barrier(word: u64) -> u64 {
    #[cfg(target_arch = "x86_64")]
    #[allow(unsafe_code)]
    // SAFETY: it has no instruction. It is not `pure`, so it stays on this side of a branch.
    unsafe {
        let mut word = word;
        core::arch::asm!("/* {} */", inout(reg) word, options(nomem, nostack, preserves_flags));
        word
    }
    #[cfg(not(target_arch = "x86_64"))]
    core::hint::black_box(word)
}
