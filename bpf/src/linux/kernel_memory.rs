//! The helpers that read memory which may not be there.

use super::errno::{Errno, Outcome};
use crate::host::{Call, Helpers, Ptr};
use crate::model::{Error, linux_helper};

/// The bytes that are read at once.
const PIECE: usize = 256;

/// The host's own memory, for `bpf_probe_read_kernel` and `bpf_probe_read_kernel_str`.
/// [`Helpers::add_kernel_memory`] registers them.
///
/// A pointer to an object of the program's is read with the usual checks, and the host is not asked.
pub trait KernelMemory {
    /// Fills `to` from `address`, which the program chose. A long read comes in pieces, and a string a byte
    /// at a time.
    ///
    /// By default nothing can be read, with the errors of Linux on x86-64: `EFAULT` in the kernel's half of
    /// the addresses, and `ERANGE` elsewhere.
    fn read(&mut self, address: u64, to: &mut [u8]) -> Result<(), Errno> {
        let _ = to;
        Err(if address >> 47 == 0x1_ffff { Errno::EFAULT } else { Errno::ERANGE })
    }
}

impl<'a, C: KernelMemory + 'a> Helpers<'a, C> {
    /// Registers helpers 113 and 115, through which a program can read all that [`KernelMemory`] gives.
    pub fn add_kernel_memory(&mut self) -> Result<(), Error> {
        self.without_callx(|helpers| {
            helpers.add(linux_helper!(probe_read_kernel), read_bytes::<C>)?;
            helpers.add(linux_helper!(probe_read_kernel_str), read_string::<C>)
        })
    }
}

fn read_piece<C: KernelMemory>(
    call: &mut Call<C>,
    from: Ptr,
    offset: u64,
    to: &mut [u8],
) -> Outcome {
    call.scope.poll()?;
    if !from.has_owner() {
        return Ok(call.context.read(from.bits().wrapping_add(offset), to)?);
    }
    to.copy_from_slice(
        call.scope.bytes(from.skip(offset), to.len() as u64).map_err(|_| Errno::EFAULT)?,
    );
    Ok(())
}

/// Has `read` fill some of the `len` bytes at `to`, or if that fails fills them with zeros.
fn fill_or_clear<C, T>(
    call: &mut Call<C>,
    to: Ptr,
    len: u32,
    read: impl FnOnce(&mut Call<C>) -> Outcome<T>,
) -> Outcome<T> {
    call.scope.bytes(to, len.into())?;
    let outcome = read(call);
    for offset in (0..len.into()).step_by(PIECE).filter(|_| outcome.is_err()) {
        call.scope.poll()?;
        call.scope.bytes_mut(to.skip(offset), (u64::from(len) - offset).min(PIECE as u64))?.fill(0);
    }
    outcome
}

fn read_bytes<C: KernelMemory>(call: &mut Call<C>, to: Ptr, len: u32, from: Ptr) -> Outcome {
    fill_or_clear(call, to, len, |call| {
        // Linux looks at the address even if there is nothing to read.
        (0..len.max(1).into()).step_by(PIECE).try_for_each(|offset| {
            let piece = &mut [0; PIECE][..PIECE.min(len as usize - offset as usize)];
            read_piece(call, from, offset, piece)?;
            call.scope.bytes_mut(to.skip(offset), piece.len() as u64)?.copy_from_slice(piece);
            Ok(())
        })
    })
}

/// Gives the length with the terminator, which a string that is cut short gets too.
fn read_string<C: KernelMemory>(call: &mut Call<C>, to: Ptr, len: u32, from: Ptr) -> Outcome<u64> {
    fill_or_clear(call, to, len, |call| {
        for offset in 0..len.into() {
            let mut byte = [0];
            read_piece(call, from, offset, &mut byte)?;
            let is_last = byte == [0] || offset + 1 == len.into();
            call.scope.bytes_mut(to.skip(offset), 1)?[0] = if is_last { 0 } else { byte[0] };
            if is_last {
                return Ok(offset + 1);
            }
        }
        Ok(0)
    })
}
