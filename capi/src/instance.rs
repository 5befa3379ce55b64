//! Running a program, and reaching its heap and maps.

use core::cell::UnsafeCell;
use core::ffi::{c_char, c_void};
use core::{ptr, slice};

use allocator_api2::boxed::Box;
use stillpoint_bpf::{Canceller, MapError, MapView};

use crate::helper::{Call, HelperContext, Passed};
use crate::program::{Program, sp_program_free};
use crate::status::{Error, Failure, Status, report};
use crate::{array, text};

/// What an instance may use.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Limits {
    /// The bytes that the collector may take, as it needs them. The default is 256 MiB.
    pub heap_bytes: usize,
    /// The bytes of the caller's stack that a run may use, which bounds recursion. The host's own
    /// functions come on top. The default is 8 KiB.
    pub stack_bytes: usize,
    /// How many values a per-CPU map has for each key. The default is 1.
    pub cpus: u32,
    /// Keys the hash of the maps. With a random number nobody can choose keys that collide. With the
    /// default, such keys make an operation look at about log2(n) of n entries.
    pub secret: u64,
    /// For tests: verify the heap and move every object at every so many allocations and polls.
    pub gc_stress: u32,
    /// The size of all the program's data sections. The default is 64 MiB.
    pub globals_bytes: usize,
    /// All the memory that the maps may take. The default is 256 MiB.
    pub maps_bytes: usize,
    /// The records of the different map values that one run looks up, at 256 bytes each. The default
    /// is 64 MiB.
    pub loans_bytes: usize,
    /// The records of the handles, and of the objects of one `SpCall`, at 128 bytes each. The default
    /// is 64 MiB.
    pub handles_bytes: usize,
}

/// What the collector of an instance has done so far.
#[derive(Debug)]
#[repr(C)]
pub struct HeapStats {
    /// The collections of any kind.
    pub collections: u64,
    /// How often an object was moved.
    pub moved_objects: u64,
    /// The bytes that objects take now, garbage included.
    pub used_bytes: usize,
    /// The bytes that the collector holds now.
    pub reserved_bytes: usize,
}

/// cbindgen:ignore
type Running = stillpoint_bpf::Instance<'static, HelperContext>;

/// A program with its globals, heap and maps, which last from one run to the next.
pub struct Instance {
    /// In a cell, since the canceller is used while this runs.
    running: UnsafeCell<Running>,
    canceller: Canceller<'static>,
    program: *mut Program,
}

impl Instance {
    /// # Safety
    /// Nothing else uses the instance meanwhile, but to cancel.
    #[allow(clippy::mut_from_ref, reason = "the host has the instance to itself")]
    unsafe fn running(&self) -> &mut Running {
        // SAFETY: the caller's promise.
        unsafe { &mut *self.running.get() }
    }

    /// # Safety
    /// As for `running`, and `name` is a string.
    unsafe fn with_map(
        &self,
        name: *const c_char,
        body: impl FnOnce(MapView<'_>) -> Result<(), MapError>,
    ) -> Result<(), Failure> {
        // SAFETY: the caller's promise.
        let map = unsafe { self.running().map(text(name)?) };
        body(map.ok_or(Failure::Invalid("the program has no map of that name"))?)
            .map_err(Failure::Map)
    }
}

impl Limits {
    /// # Safety
    /// The stack is as the header says.
    unsafe fn translate(&self) -> stillpoint_bpf::Limits {
        use stillpoint_bpf::Limits;
        type Setter = fn(Limits, usize) -> Limits;

        let mut limits =
            Limits::new().cpus(self.cpus).gc_stress(self.gc_stress).secret(self.secret);
        let sizes: [(usize, Setter); 5] = [
            (self.heap_bytes, Limits::heap),
            (self.globals_bytes, Limits::globals),
            (self.maps_bytes, Limits::maps),
            (self.loans_bytes, Limits::loans),
            (self.handles_bytes, Limits::handles),
        ];
        for (bytes, set) in sizes.into_iter().filter(|&(bytes, _)| bytes != 0) {
            limits = set(limits, bytes);
        }
        // SAFETY: the caller's promise.
        if self.stack_bytes == 0 { limits } else { unsafe { limits.stack(self.stack_bytes) } }
    }
}

/// Makes an instance whose helpers get `context`, and stores it in `*instance`, or NULL on failure.
/// The limits may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_instance_new(
    program: *mut Program,
    limits: Option<&Limits>,
    context: *mut c_void,
    instance: *mut *mut Instance,
    error: *mut Error,
) -> Status {
    // SAFETY: the pointers are as the header says.
    let create = || unsafe {
        instance.write(ptr::null_mut());
        let (shared, limits) = (&*program, limits.unwrap_or(&Limits::default()).translate());
        let context = HelperContext { host: context, platform: shared.platform };
        // Filling the block field by field keeps copies of the instance off the stack.
        let mut block = Box::<Instance, _>::try_new_uninit_in(shared.allocator)?;
        let new = block.as_mut_ptr();
        (&raw mut (*new).running).cast::<Running>().write(Running::new(
            shared.linked(),
            context,
            &limits,
        )?);
        (&raw mut (*new).canceller).write((*(*new).running.get()).canceller());
        (&raw mut (*new).program).write(program);
        instance.write(Box::into_raw(block).cast());
        shared.hold();
        Ok(())
    };
    // SAFETY: the error is null or can be written.
    unsafe { report(create(), error) }
}

/// Frees an instance, or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_instance_free(instance: *mut Instance) {
    if !instance.is_null() {
        // SAFETY: the instance came from `sp_instance_new`, which took a hold on its program.
        unsafe {
            let program = (*instance).program;
            drop(Box::from_raw_in(instance, (*program).allocator));
            sp_program_free(program);
        }
    }
}

/// Calls the entry that has the index `entry` in the source, and stores r0 in `*result`.
///
/// The `len` bytes at `memory` are lent for the run: as r1 and r2, or to an XDP program as its
/// packet. With a length of 0 it may be NULL. After a fault the instance can run again.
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
        let running = instance.running();
        let Some((entry, ..)) = running.program().entries().nth(entry) else {
            return report(Err(Failure::Invalid("the program has no entry of that index")), error);
        };
        let memory = if len == 0 { &mut [] } else { slice::from_raw_parts_mut(memory.cast(), len) };
        match running.call(entry, memory) {
            Ok(value) => {
                result.write(value);
                Status::Ok
            }
            Err(fault) => {
                Status::from(fault.kind()).tell(error, 0, &running.program().explain(&fault))
            }
        }
    }
}

/// Calls `visitor` with `context`, between runs, to allocate and to reach the objects that the host
/// holds. It must not use the instance otherwise, but for `sp_cancel`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_visit(
    instance: &Instance,
    visitor: unsafe extern "C" fn(context: *mut c_void, call: *mut Call),
    context: *mut c_void,
    error: *mut Error,
) -> Status {
    // SAFETY: the pointers are as the header says.
    unsafe {
        let outcome = instance
            .running()
            .scope(|scope, _| Call::within(scope, Passed::Numbers, |call| visitor(context, call)));
        outcome.map_or_else(|trap| Status::from(trap.kind()).tell(error, 0, &trap), |()| Status::Ok)
    }
}

/// Stops the instance's run at its next poll. Any CPU may call this, from an interrupt handler too.
/// The request stands until it has stopped a run.
#[unsafe(no_mangle)]
pub extern "C" fn sp_cancel(instance: &Instance) {
    instance.canceller.cancel();
}

/// Withdraws a request to cancel that came too late for the last run.
#[unsafe(no_mangle)]
pub extern "C" fn sp_clear_cancel(instance: &Instance) {
    instance.canceller.clear();
}

/// Chooses which value of a per-CPU map the program and the host see from now on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_set_cpu(instance: &Instance, cpu: u32) {
    // SAFETY: the host has the instance to itself.
    unsafe { instance.running() }.set_cpu(cpu);
}

/// Collects the instance's whole heap now.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_collect(instance: &Instance) {
    // SAFETY: the host has the instance to itself.
    unsafe { instance.running() }.collect();
}

/// What the instance's collector has done so far.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_heap_stats(instance: &Instance) -> HeapStats {
    // SAFETY: the host has the instance to itself.
    let stillpoint_bpf::HeapStats {
        collections, moved_objects, used_bytes, reserved_bytes, ..
    } = unsafe { instance.running() }.stats();
    HeapStats { collections, moved_objects, used_bytes, reserved_bytes }
}

/// Copies the value of `key` in the map `name` to `value`. Both lengths must be the map's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_map_get(
    instance: &Instance,
    name: *const c_char,
    key: *const c_void,
    key_len: usize,
    value: *mut c_void,
    value_len: usize,
    error: *mut Error,
) -> Status {
    // SAFETY: the pointers are as the header says.
    unsafe {
        let outcome = instance.with_map(name, |mut map| {
            let definition = map.definition();
            if key_len != definition.key_size as usize {
                return Err(MapError::KeySize(definition.key_size));
            }
            if value_len != definition.value_size as usize {
                return Err(MapError::ValueSize(definition.value_size));
            }
            let found = map.get(array(key.cast(), key_len)).ok_or(MapError::NotFound)?;
            value.cast::<u8>().copy_from(found.as_ptr(), value_len);
            Ok(())
        });
        report(outcome, error)
    }
}

/// Sets the value of `key` in the map `name`, for every CPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_map_set(
    instance: &Instance,
    name: *const c_char,
    key: *const c_void,
    key_len: usize,
    value: *const c_void,
    value_len: usize,
    error: *mut Error,
) -> Status {
    // SAFETY: the pointers are as the header says.
    unsafe {
        let (key, value) = (array(key.cast(), key_len), array(value.cast(), value_len));
        report(instance.with_map(name, |mut map| map.set(key, value)), error)
    }
}

/// Removes `key` from the map `name`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_map_remove(
    instance: &Instance,
    name: *const c_char,
    key: *const c_void,
    key_len: usize,
    error: *mut Error,
) -> Status {
    // SAFETY: the pointers are as the header says.
    unsafe {
        report(instance.with_map(name, |mut map| map.remove(array(key.cast(), key_len))), error)
    }
}
