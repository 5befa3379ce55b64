//! Taking what programs have put into ring buffers, perf event arrays, queues and stacks.

use core::ffi::c_void;

use crate::bytes_mut;
use crate::shared_map::SharedMap;
use crate::status::{Error, Failure, Status, report};

/// Takes the next record out of a ring buffer or a perf event array, and calls `visitor` with `context` and its
/// bytes. If there is none, that is `SP_STATUS_NOT_FOUND`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_shared_map_take_record(
    map: &SharedMap,
    visitor: unsafe extern "C" fn(context: *mut c_void, record: *const c_void, len: usize),
    context: *mut c_void,
    error: *mut Error,
) -> Status {
    // SAFETY: the pointers are as the header says.
    unsafe {
        let outcome =
            map.get().take_record(|record| visitor(context, record.as_ptr().cast(), record.len()));
        report(outcome.map_err(Failure::Map), error)
    }
}

/// How many records programs have found no room for.
#[unsafe(no_mangle)]
pub extern "C" fn sp_shared_map_lost_records(map: &SharedMap) -> u64 {
    map.get().lost_records()
}

/// Takes the next value out of a queue or a stack. The length must be the map's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_shared_map_pop(
    map: &SharedMap,
    value: *mut c_void,
    value_len: usize,
    error: *mut Error,
) -> Status {
    // SAFETY: the pointers are as the header says.
    unsafe { report(map.get().pop(bytes_mut(value, value_len)).map_err(Failure::Map), error) }
}
