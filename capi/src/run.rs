//! Running an instance, and learning where it faulted.

use core::ffi::c_void;

use stillpoint_bpf::{Entry, Fault};

use crate::context::Packet;
use crate::instance::{Instance, Running};
use crate::status::{Error, Failure, Status, report};
use crate::{Text, array, bytes_mut};

/// What `sp_run_with` lends to an entry. If it does not suit the entry's context, the run is `INVALID`.
#[derive(Debug)]
#[repr(C)]
pub struct Input {
    /// The entry's context, whose pointers the library fills in. With NULL, a packet gets `sp_own_context`.
    pub context: *mut c_void,
    /// Its size, which is at least that in its layout.
    pub context_len: usize,
    /// Whether it must not be written. It then has no pointers and no writable field.
    pub read_only: bool,
    /// The packet that the context points into, or NULL. Afterwards it says where that is now.
    pub packet: *mut Packet,
}

/// One run of a batch.
#[derive(Debug)]
#[repr(C)]
pub struct Run {
    /// What is lent, as by `sp_run`.
    pub memory: *mut c_void,
    /// Its length.
    pub len: usize,
    /// Afterwards, r0.
    pub result: u64,
    /// Afterwards, how it ended.
    pub status: Status,
}

/// An instruction's place in the source. What that does not say is empty or 0.
#[derive(Debug)]
#[repr(C)]
pub struct Location {
    /// The function's name.
    pub function: Text,
    /// The instruction's number in its section, counted in 8-byte slots from 0.
    pub instruction: u32,
    /// The C file, as clang was given it.
    pub file: Text,
    /// The line of C or assembly, counted from 1.
    pub line: u32,
    /// The text of that line.
    pub source: Text,
}

// The `unsafe` here relies on the pointers being as the header says. `last_fault` is used only inside `with`.
impl Instance {
    #[inline(always)]
    unsafe fn run(
        &self,
        result: *mut u64,
        error: *mut Error,
        call: impl FnOnce(&mut Running) -> Result<u64, Fault>,
    ) -> Status {
        // SAFETY: the caller's promise.
        unsafe {
            let status = self.with(|running| match call(running) {
                Ok(value) => {
                    result.write(value);
                    Status::Ok
                }
                Err(ref fault) => self.faulted(running, fault, error),
            });
            status.unwrap_or_else(|busy| report(Err(busy), error))
        }
    }

    /// The same with a packet, which afterwards says where it is now.
    #[inline(always)]
    pub(crate) unsafe fn run_on(
        &self,
        packet: &mut Packet,
        result: *mut u64,
        error: *mut Error,
        call: impl FnOnce(&mut Running, &mut stillpoint_bpf::Packet<'_>) -> Result<u64, Fault>,
    ) -> Status {
        // SAFETY: the caller's promise.
        unsafe {
            let Some(mut lent) = packet.translate() else {
                return report(Err(Failure::Invalid("the packet is not in its buffer")), error);
            };
            let status = self.run(result, error, |running| call(running, &mut lent));
            // A read-only packet was lent without the room before it.
            let skipped = if packet.read_only { packet.offset } else { 0 };
            *packet = packet.at(lent.bounds());
            packet.offset += skipped;
            status
        }
    }

    #[cold]
    unsafe fn faulted(&self, running: &Running, fault: &Fault, error: *mut Error) -> Status {
        // SAFETY: the caller's promise.
        unsafe {
            *self.last_fault.get() = Some(fault.clone());
            Status::from(fault.kind()).tell(error, 0, &running.program().explain(fault))
        }
    }
}

/// Calls the entry that has the index `entry` in the source, and stores r0 in `*result`.
///
/// The `len` bytes at `memory` are lent for the run: as its packet if the entry's context points into one, as
/// an XDP program's does, and otherwise as the context. With a length of 0 it may be NULL. After a fault the
/// instance can run again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_run(
    instance: &Instance,
    entry: usize,
    memory: *mut c_void,
    len: usize,
    result: *mut u64,
    error: *mut Error,
) -> Status {
    // SAFETY: the pointers are as the header says.
    unsafe {
        instance
            .run(result, error, |running| running.call(Entry::at(entry), bytes_mut(memory, len)))
    }
}

/// The same with a context of the host's, a packet that has room to grow, or both.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_run_with(
    instance: &Instance,
    entry: usize,
    input: &Input,
    result: *mut u64,
    error: *mut Error,
) -> Status {
    use stillpoint_bpf::Input as Lent;

    let &Input { context, context_len, read_only, packet } = input;
    // SAFETY: the pointers are as the header says.
    unsafe {
        let lend_context = || match read_only {
            true => Lent::read_only(array(context.cast(), context_len)),
            false => Lent::writable(bytes_mut(context, context_len)),
        };
        let Some(packet) = packet.as_mut() else {
            return instance
                .run(result, error, |running| running.call_with(Entry::at(entry), lend_context()));
        };
        instance.run_on(packet, result, error, |running, packet| {
            let lent = if context.is_null() {
                Lent::packet(packet)
            } else {
                lend_context().with_packet(packet)
            };
            running.call_with(Entry::at(entry), lent)
        })
    }
}

/// Does each of the `count` runs in turn, as `sp_run` would. A fault or a cancel ends only its own. The status and the
/// error are those of the first that faulted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_run_batch(
    instance: &Instance,
    entry: usize,
    runs: *mut Run,
    count: usize,
    error: *mut Error,
) -> Status {
    // SAFETY: the pointers are as the header says.
    unsafe {
        let status = instance.with(|running| {
            let mut first = Status::Ok;
            for run in (0..count).map(|index| runs.add(index)) {
                let outcome = running.call(Entry::at(entry), bytes_mut((*run).memory, (*run).len));
                let (result, status) = match outcome {
                    Ok(result) => (result, Status::Ok),
                    Err(ref fault) if first == Status::Ok => {
                        first = instance.faulted(running, fault, error);
                        (0, first)
                    }
                    Err(ref fault) => (0, fault.kind().into()),
                };
                ((*run).result, (*run).status) = (result, status);
            }
            first
        });
        status.unwrap_or_else(|busy| report(Err(busy), error))
    }
}

/// Where the fault was that the instance last reported, and then the calls that led there. It stores at most
/// `capacity` of the innermost 16, and gives their number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_backtrace(
    instance: &Instance,
    frames: *mut Location,
    capacity: usize,
) -> usize {
    // SAFETY: the pointers are as the header says.
    let count = instance.with(|running| unsafe {
        let Some(fault) = &*instance.last_fault.get() else { return 0 };
        let mut count = 0;
        for at in running.program().backtrace(fault).take(capacity) {
            let [function, file, source] = [at.function, at.file, at.source].map(Text::from);
            let (instruction, line) = (at.instruction, at.line.unwrap_or(0));
            frames.add(count).write(Location { function, instruction, file, line, source });
            count += 1;
        }
        count
    });
    count.unwrap_or(0)
}
