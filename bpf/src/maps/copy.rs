//! Copying bytes that another CPU may be writing, as if by relaxed atomics.

#![allow(unsafe_code)]

/// Copies from the lowest byte up, in pieces so wide that no aligned number is torn.
///
/// # Safety
/// `len` bytes can be read at `from` and written at `to`.
#[cfg(target_arch = "x86_64")]
#[inline]
pub unsafe fn copy(from: *mut u8, to: *mut u8, len: usize) {
    // Little in a packet is aligned, and this processor needs no alignment. Rust has no such atomic.
    macro_rules! piece {
        ($at:expr, $load:literal, $store:literal) => {
            // SAFETY: both pieces are in the caller's ranges.
            unsafe {
                core::arch::asm!(
                    concat!($load, " [{from} + {at}]"),
                    concat!("mov [{to} + {at}], ", $store),
                    piece = out(reg) _,
                    from = in(reg) from,
                    to = in(reg) to,
                    at = in(reg) $at,
                    options(nostack, preserves_flags),
                )
            }
        };
    }
    let mut at = 0;
    while at < len & !7 {
        piece!(at, "mov {piece},", "{piece}");
        at += 8;
    }
    if len & 4 != 0 {
        piece!(len & !7, "mov {piece:e},", "{piece:e}");
    }
    if len & 2 != 0 {
        piece!(len & !3, "movzx {piece:e}, word ptr", "{piece:x}");
    }
    if len & 1 != 0 {
        piece!(len & !1, "movzx {piece:e}, byte ptr", "{piece:l}");
    }
}

/// The same for a processor that may need alignment.
///
/// # Safety
/// `len` bytes can be read at `from` and written at `to`.
#[cfg(not(target_arch = "x86_64"))]
#[inline]
pub unsafe fn copy(from: *mut u8, to: *mut u8, len: usize) {
    use core::sync::atomic::Ordering::Relaxed;
    use core::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

    let (mut done, misalignment) = (0, from.addr() | to.addr());
    macro_rules! pieces {
        ($($atomic:ident)*) => {$(
            let step = size_of::<$atomic>();
            while misalignment.is_multiple_of(step) && step <= len - done {
                // SAFETY: both pieces are aligned, and in the caller's ranges.
                let [from, to] = [from, to].map(|it| unsafe { $atomic::from_ptr(it.add(done).cast()) });
                to.store(from.load(Relaxed), Relaxed);
                done += step;
            }
        )*};
    }
    pieces!(AtomicU64 AtomicU32 AtomicU16 AtomicU8);
}
