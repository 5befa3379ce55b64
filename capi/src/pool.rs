//! Instances of one program for many CPUs.

use core::cell::UnsafeCell;
use core::ffi::{c_char, c_void};
use core::ptr;
use core::sync::atomic::Ordering::Release;

use allocator_api2::boxed::Box;
use stillpoint_bpf::{PoolError, PoolGuard};
use stillpoint_mem::{Memory, Vec};

use crate::instance::Instance;
use crate::limits::Limits;
use crate::platform::HelperContext;
use crate::program::Program;
use crate::shared_map::SharedMap;
use crate::status::{Error, Failure, Status, report};
use crate::supplies::{MapBinding, Supplies};
use crate::{array, text};

/// How to make a pool.
#[derive(Debug, Default)]
#[repr(C)]
pub struct PoolOptions {
    /// Those of each instance, or NULL. Its `cpus` are the pool's.
    pub limits: *const Limits,
    /// The instances of each CPU: one for each run that may interrupt another there. The default is 1.
    pub levels: u32,
    /// NULL, or for each CPU the context that its helpers get.
    pub contexts: *const *mut c_void,
    /// The maps that the host supplies. The instances share the others too.
    pub maps: *const MapBinding,
    /// How many there are.
    pub map_count: usize,
}

/// cbindgen:ignore
type Inner = stillpoint_bpf::Pool<'static, HelperContext>;

/// An instance of a program for each CPU and each level of nesting on it, all with the same maps. Any CPU may
/// use it, from an interrupt handler too.
pub struct Pool {
    /// Each of these borrows from the next, and the whole never moves.
    seats: Vec<'static, Seat>,
    inner: Option<Inner>,
    supplies: Supplies,
}

/// The host's view of one of the pool's instances. No two share a line of the cache.
/// cbindgen:ignore
#[repr(C, align(64))]
struct Seat {
    instance: Instance,
    /// Only whoever has entered uses it.
    guard: UnsafeCell<Option<PoolGuard<'static, 'static, HelperContext>>>,
}

impl Pool {
    fn inner(&self) -> &Inner {
        self.inner.as_ref().expect("the host gets only pools that were made")
    }

    /// # Safety
    /// The options are as the header says, and the pool is in its block.
    #[inline(never)]
    unsafe fn fill(pool: *mut Pool, options: &PoolOptions) -> Result<(), Failure> {
        // SAFETY: the caller's promise.
        unsafe {
            let (supplies, limits) =
                (&(*pool).supplies, Limits::translate(options.limits.as_ref()));
            let mut seats = 0..;
            let context = |cpu| {
                let has_contexts = !options.contexts.is_null();
                let host = if has_contexts {
                    *options.contexts.add(cpu as usize)
                } else {
                    ptr::null_mut()
                };
                supplies.context(host, seats.next().unwrap_or(0))
            };
            let (program, levels) = (supplies.program.linked(), options.levels);
            let inner =
                Inner::with_maps(program, &limits, levels, context, |it| supplies.bind(it))?;
            let seats = (*pool).inner.insert(inner).cancellers().iter().map(|canceller| Seat {
                instance: Instance::new(canceller.clone(), &raw const (*pool).supplies, true),
                guard: None.into(),
            });
            Ok((*pool).seats.extend(seats)?)
        }
    }
}

/// Makes a pool, and stores it in `*pool`, or NULL on failure. The options may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_pool_new(
    program: *mut Program,
    options: Option<&PoolOptions>,
    pool: *mut *mut Pool,
    error: *mut Error,
) -> Status {
    let default = PoolOptions::default();
    let options = options.unwrap_or(&default);
    // SAFETY: the pointers are as the header says. The supplies keep the program's allocator.
    let create = || unsafe {
        pool.write(ptr::null_mut());
        let supplies = Supplies::new(program, array(options.maps, options.map_count))?;
        let new =
            Pool { seats: Vec::new(Memory::new(&(*program).allocator)), inner: None, supplies };
        let new = Box::into_raw(Box::try_new_in(new, (*program).allocator)?);
        Pool::fill(new, options).inspect_err(|_| sp_pool_free(new))?;
        pool.write(new);
        Ok(())
    };
    // SAFETY: the error is null or can be written.
    unsafe { report(create(), error) }
}

/// Frees a pool that is idle, or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_pool_free(pool: *mut Pool) {
    if !pool.is_null() {
        // SAFETY: the pool came from `sp_pool_new`, and nothing else uses it.
        unsafe { drop(Box::from_raw_in(pool, (*pool).supplies.allocator())) }
    }
}

/// Stores in `*instance` one of `cpu` that is not in use, for the caller to have until `sp_pool_leave`. It
/// never waits: it gives `SP_STATUS_BUSY` if there is none, or `SP_STATUS_INVALID` if there is no such CPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_pool_enter(
    pool: &'static Pool,
    cpu: u32,
    instance: *mut *mut Instance,
) -> Status {
    let (entered, status) = match pool.inner().enter(cpu) {
        Ok(guard) => {
            let seat = &pool.seats[guard.context().seat];
            // SAFETY: the guard keeps everybody else out of its seat.
            let running = &mut **unsafe { (*seat.guard.get()).insert(guard) };
            seat.instance.adopt(running);
            (ptr::from_ref(seat).cast_mut().cast(), Status::Ok)
        }
        Err(PoolError::Busy) => (ptr::null_mut(), Status::Busy),
        Err(_) => (ptr::null_mut(), Status::Invalid),
    };
    // SAFETY: the pointer is as the header says.
    unsafe { instance.write(entered) };
    status
}

/// Gives an instance back to its pool. Until that is freed, `sp_cancel` can still be given it. It is
/// `SP_STATUS_BUSY` if the instance is running, and `SP_STATUS_INVALID` if it is in no pool.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_pool_leave(instance: *mut Instance) -> Status {
    // SAFETY: an instance that is pooled is the start of a seat, which the caller has entered.
    unsafe {
        if !(*instance).is_pooled {
            return Status::Invalid;
        }
        let status = (*instance).change(|_| ());
        if status == Status::Ok {
            (*instance).running.store(ptr::null_mut(), Release);
            drop((*(*instance.cast::<Seat>()).guard.get()).take());
        }
        status
    }
}

/// As `sp_map_share`, for a built-in map that the program's code uses or the host has supplied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_pool_map(
    pool: &Pool,
    name: *const c_char,
    map: *mut *mut SharedMap,
    error: *mut Error,
) -> Status {
    let unused = Failure::Invalid("that map is not built in, or no code uses it");
    // SAFETY: the pointers are as the header says.
    unsafe {
        map.write(ptr::null_mut());
        let share =
            |name| pool.supplies.share(name, map, pool.inner().map(name).cloned().ok_or(unused)?);
        report(text(name).and_then(share), error)
    }
}

/// Does `sp_cancel` for each of its instances.
#[unsafe(no_mangle)]
pub extern "C" fn sp_pool_cancel(pool: &Pool) {
    pool.inner().cancellers().iter().for_each(|canceller| canceller.cancel());
}

/// Whether no instance was in use when this looked at it. Once a host has stopped entering a pool, this tells
/// it that the last run has left.
#[unsafe(no_mangle)]
pub extern "C" fn sp_pool_is_idle(pool: &Pool) -> bool {
    pool.inner().is_idle()
}
