//! The helpers that keep Linux's numbers, and the one through which libc prints.

use super::printk::Message;
use crate::host::{Call, DirectCall, Helpers, Ptr};
use crate::model::{Error, Trap, linux_helper};

/// What the standard helpers need of a host. [`Helpers::add_standard`] registers them, and
/// [`Helpers::add_linux`] those that have a default here.
pub trait Platform {
    /// Helper 5, `bpf_ktime_get_ns`: nanoseconds of a clock that never goes back.
    fn now_ns(&mut self) -> u64;
    /// Helper 6, `bpf_trace_printk`: one formatted message of up to 1,023 bytes. The program chose
    /// them, so they may be anything, and may or may not end in a newline.
    fn print(&mut self, message: &[u8]);
    /// `__stillpoint_write`: up to 1,023 bytes of what a program writes through libc. They are
    /// part of a stream, so a host whose [`print`](Self::print) ends each message with a newline wants
    /// its own.
    fn write(&mut self, bytes: &[u8]) {
        self.print(bytes);
    }
    /// Helper 7, `bpf_get_prandom_u32`.
    fn random(&mut self) -> u32;
    /// Helper 8, `bpf_get_smp_processor_id`. The default, `u32::MAX`, stands for the CPU that the instance
    /// has from its [`Pool`](crate::Pool) or from [`set_cpu`](crate::Instance::set_cpu).
    fn cpu(&mut self) -> u32 {
        u32::MAX
    }
    /// Helper 125, `bpf_ktime_get_boot_ns`: as `now_ns`, but it goes on while the machine is suspended.
    fn boot_ns(&mut self) -> u64 {
        self.now_ns()
    }
    /// Helper 160, `bpf_ktime_get_coarse_ns`: as `now_ns`, but it may lag by a tick if that is cheaper. Helper
    /// 118, `bpf_jiffies64`, counts it at 250 ticks a second.
    fn coarse_ns(&mut self) -> u64 {
        self.now_ns()
    }
    /// Helper 208, `bpf_ktime_get_tai_ns`: atomic time since 1970. By default it is that of a clock which nobody
    /// has set.
    fn tai_ns(&mut self) -> u64 {
        self.boot_ns()
    }
    /// Hears that the program has added a record to the ring buffer or perf event array with this position among
    /// [its maps](crate::Program::maps), and whether it `wakes` whoever waits to take one.
    fn submitted(&mut self, map: usize, wakes: bool) {
        let _ = (map, wakes);
    }
    /// Hears that a record has been discarded there, by the program or by the end of its call. Its room is free only
    /// when the host next tries to take one, so by default this counts as [`submitted`](Self::submitted).
    fn discarded(&mut self, map: usize, wakes: bool) {
        self.submitted(map, wakes);
    }
}

impl<'a, C: Platform + 'a> Helpers<'a, C> {
    /// Registers helpers 5 to 8, which `stillpoint.h` declares, and the output of `stdio.h`.
    pub fn add_standard(&mut self) -> Result<(), Error> {
        self.add_direct(linux_helper!(ktime_get_ns), |call: &mut DirectCall<C>| {
            call.context.now_ns()
        })?;
        self.add(linux_helper!(trace_printk), print::<C>)?;
        self.add_named("__stillpoint_write", write::<C>)?;
        self.add_direct(linux_helper!(get_prandom_u32), |call: &mut DirectCall<C>| {
            call.context.random()
        })?;
        self.add_direct(linux_helper!(get_smp_processor_id), cpu::<C>)
    }
}

#[inline]
fn cpu<C: Platform>(call: &mut DirectCall<C>) -> u32 {
    match call.context.cpu() {
        u32::MAX => call.cpu,
        cpu => cpu,
    }
}

fn write<C: Platform>(call: &mut Call<C>, bytes: Ptr, len: u64) -> Result<(), Trap> {
    /// The longest message of `bpf_trace_printk`, which is all that a host's `print` has to take.
    const PIECE: u64 = 1023;
    // Nothing is written of a range that faults.
    call.scope.bytes(bytes, len)?;
    for start in (0..len).step_by(PIECE as usize) {
        call.scope.poll()?;
        call.context.write(call.scope.bytes(bytes.skip(start), PIECE.min(len - start))?);
    }
    Ok(())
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
        return Ok(-i64::from(errno.0));
    }
    call.context.print(message.text());
    Ok(message.full_len as i64)
}
