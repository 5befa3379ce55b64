//! The helpers that keep Linux's numbers.

use super::printk::Message;
use crate::host::{Call, DirectCall, Helpers, Ptr};
use crate::model::{Error, Trap};

/// What the standard helpers need of a host. [`Helpers::add_standard`] registers them.
pub trait Platform {
    /// Helper 5, `bpf_ktime_get_ns`: nanoseconds of a clock that never goes back.
    fn now_ns(&mut self) -> u64;
    /// Helper 6, `bpf_trace_printk`: one formatted message of up to 1,023 bytes. The program chose
    /// them, so they may be anything, and may or may not end in a newline.
    fn print(&mut self, message: &[u8]);
    /// Helper 7, `bpf_get_prandom_u32`.
    fn random(&mut self) -> u32;
    /// Helper 8, `bpf_get_smp_processor_id`.
    fn cpu(&mut self) -> u32 {
        0
    }
}

impl<'a, C: Platform + 'a> Helpers<'a, C> {
    /// Registers helpers 5 to 8, which `stillpoint.h` declares.
    pub fn add_standard(&mut self) -> Result<(), Error> {
        self.add_direct(5, |call: &mut DirectCall<C>| call.context.now_ns())?;
        self.add(6, print::<C>)?;
        self.add_direct(7, |call: &mut DirectCall<C>| call.context.random())?;
        self.add_direct(8, |call: &mut DirectCall<C>| call.context.cpu())
    }
}

fn print<C: Platform>(
    call: &mut Call<C>,
    format: Ptr,
    len: u32,
    first: Ptr,
    second: Ptr,
    third: Ptr,
) -> Result<i64, Trap> {
    // Linux verifies the format's bounds, so it is the only argument that can fault.
    call.scope.bytes(format, len.into())?;
    let mut message = Message::default();
    if let Err(errno) = message.format(&mut call.scope, format, len, &[first, second, third]) {
        return Ok(-(errno as i64));
    }
    call.context.print(message.text());
    Ok(message.full_len as i64)
}
