//! Measures the stack that code uses.

/// Runs `body` on a painted stack of 256 KiB, and returns how much of it was used.
pub fn stack_used_by(mut body: impl FnMut()) -> usize {
    const PAINT: u128 = u128::from_le_bytes([0xa5; 16]);
    extern "sysv64" fn start(body: &mut &mut dyn FnMut()) {
        body();
    }
    let (mut stack, mut body) = (vec![PAINT; 16 << 10], &mut body as &mut dyn FnMut());
    // SAFETY: the new stack is aligned and far larger than the tests need, and r12 is preserved.
    unsafe {
        std::arch::asm!(
            "xchg r12, rsp", "call {}", "mov rsp, r12", sym start,
            inout("r12") stack.as_mut_ptr_range().end => _, in("rdi") &raw mut body, clobber_abi("sysv64"),
        );
    }
    16 * stack.iter().skip_while(|&&word| word == PAINT).count()
}
