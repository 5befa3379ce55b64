//! Making an instance, and its settings.

use core::cell::UnsafeCell;
use core::ffi::c_void;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use core::sync::atomic::{AtomicPtr, compiler_fence};

use allocator_api2::boxed::Box;
use stillpoint_bpf::{Canceller, Entry, Fault};

use crate::array;
use crate::limits::Limits;
use crate::platform::HelperContext;
use crate::program::Program;
use crate::status::{Error, Failure, Status, report};
use crate::supplies::{MapBinding, Supplies};

/// cbindgen:ignore
pub(crate) type Running = stillpoint_bpf::Instance<'static, HelperContext>;

/// A program with its globals, heap and maps, which last from one run to the next.
///
/// While a function uses it, another that is called from a helper or an interrupt handler gives
/// `SP_STATUS_BUSY`, or else false, NULL or zeros.
pub struct Instance {
    /// Null while a function uses it, and while it is in its pool.
    pub(crate) running: AtomicPtr<Running>,
    /// Whoever has taken `running` may use it.
    pub(crate) last_fault: UnsafeCell<Option<Fault>>,
    pub(crate) canceller: Canceller<'static>,
    /// Its own, or its pool's.
    pub(crate) supplies: *const Supplies,
    /// If not, it is the start of an [`Owned`].
    pub(crate) is_pooled: bool,
    /// The helpers' context points at it, which keeps that small.
    #[cfg(feature = "linux")]
    tunnel: UnsafeCell<Option<stillpoint_bpf::Tunnel>>,
}

/// The block of an instance that is in no pool. Its fields are dropped in this order.
/// cbindgen:ignore
#[repr(C)]
struct Owned {
    instance: Instance,
    running: Running,
    supplies: Supplies,
}

impl Owned {
    /// Not inlined, which keeps the instance off the stack while its heap is made.
    ///
    /// # Safety
    /// Only `running` has been written.
    #[inline(never)]
    unsafe fn complete(this: *mut Owned, supplies: Supplies) {
        // SAFETY: the caller's promise.
        unsafe {
            (&raw mut (*this).supplies).write(supplies);
            let instance =
                Instance::new((*this).running.canceller(), &raw const (*this).supplies, false);
            (&raw mut (*this).instance).write(instance);
            (*this).instance.adopt(&mut (*this).running);
        }
    }
}

impl Instance {
    pub(crate) fn new(
        canceller: Canceller<'static>,
        supplies: *const Supplies,
        is_pooled: bool,
    ) -> Self {
        Instance {
            running: AtomicPtr::default(),
            last_fault: None.into(),
            canceller,
            supplies,
            is_pooled,
            #[cfg(feature = "linux")]
            tunnel: None.into(),
        }
    }

    /// Makes `running` what the host's functions use, for as long as neither moves.
    pub(crate) fn adopt(&self, running: &mut Running) {
        #[cfg(feature = "linux")]
        {
            running.context_mut().tunnel = self.tunnel.get();
        }
        self.running.store(running, Release);
    }

    /// What `body` gives, unless the instance is in use. Whatever interrupts this between its load and its
    /// store has finished before it goes on, and the header rules out another CPU.
    #[inline(always)]
    pub(crate) fn with<T>(&self, body: impl FnOnce(&mut Running) -> T) -> Result<T, Failure> {
        let running = self.running.load(Acquire);
        if running.is_null() {
            return Err(Failure::Busy);
        }
        self.running.store(ptr::null_mut(), Release);
        compiler_fence(SeqCst);
        // SAFETY: nothing else has taken it.
        let result = body(unsafe { &mut *running });
        self.running.store(running, Release);
        Ok(result)
    }

    /// The same for a body that cannot fail.
    pub(crate) fn change(&self, body: impl FnOnce(&mut Running)) -> Status {
        self.with(body).map_or(Status::Busy, |()| Status::Ok)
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
    unsafe { sp_instance_with_maps(program, limits, context, ptr::null(), 0, instance, error) }
}

/// The same, where the host supplies `map_count` of its maps.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_instance_with_maps(
    program: *mut Program,
    limits: Option<&Limits>,
    context: *mut c_void,
    maps: *const MapBinding,
    map_count: usize,
    instance: *mut *mut Instance,
    error: *mut Error,
) -> Status {
    // SAFETY: the pointers are as the header says.
    let create = || unsafe {
        instance.write(ptr::null_mut());
        let (supplies, limits) =
            (Supplies::new(program, array(maps, map_count))?, Limits::translate(limits));
        // Filling the block field by field keeps copies of the instance off the stack.
        let block = Box::<Owned, _>::try_new_uninit_in((*program).allocator)?;
        let (block, allocator) = Box::into_raw_with_allocator(block);
        let (new, context) = (block.cast::<Owned>(), supplies.context(context, 0));
        let running = &raw mut (*new).running;
        match Running::with_maps((*program).linked(), context, &limits, |it| supplies.bind(it)) {
            Ok(made) => running.write(made),
            Err(error) => {
                drop(Box::from_raw_in(block, allocator));
                return Err(error.into());
            }
        }
        Owned::complete(new, supplies);
        instance.write(new.cast());
        Ok(())
    };
    // SAFETY: the error is null or can be written.
    unsafe { report(create(), error) }
}

/// Frees an instance, or NULL. One of a pool's is left to that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_instance_free(instance: *mut Instance) {
    // SAFETY: the instance came from the library, and nothing else uses it.
    unsafe {
        if !instance.is_null() && !(*instance).is_pooled {
            drop(Box::from_raw_in(instance.cast::<Owned>(), (*(*instance).supplies).allocator()));
        }
    }
}

/// The context that the instance's helpers get.
#[unsafe(no_mangle)]
pub extern "C" fn sp_context(instance: &Instance) -> *mut c_void {
    instance.with(|running| running.context().host).unwrap_or_default()
}

/// Changes that for later runs.
#[unsafe(no_mangle)]
pub extern "C" fn sp_set_context(instance: &Instance, context: *mut c_void) -> Status {
    instance.change(|running| running.context_mut().host = context)
}

/// Chooses which value of a per-CPU map the program and the host see from now on. It is `INVALID`
/// unless `cpu` is below the limits' `cpus`.
#[unsafe(no_mangle)]
pub extern "C" fn sp_set_cpu(instance: &Instance, cpu: u32) -> Status {
    match instance.with(|running| running.set_cpu(cpu).is_ok()) {
        Ok(true) => Status::Ok,
        Ok(false) => Status::Invalid,
        Err(_) => Status::Busy,
    }
}

/// Changes `fuel` for later runs, where 0 is no limit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_set_fuel(instance: &Instance, fuel: u64, error: *mut Error) -> Status {
    let outcome = instance.with(|running| Ok(running.set_fuel((fuel != 0).then_some(fuel))?));
    // SAFETY: the error is null or can be written.
    unsafe { report(outcome.flatten(), error) }
}

/// Changes `stack_bytes` for later runs. It is cheap, so a host whose hooks are at different depths can call
/// it before each. Here 0 is no default: with 4 KiB or less, compiled code overflows before it starts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_set_stack(instance: &Instance, bytes: usize) -> Status {
    // SAFETY: the header asks the same of the host.
    instance.change(|running| unsafe { running.set_stack(bytes) })
}

/// Sets an XDP program's `ingress_ifindex` and `rx_queue_index` for later packets. They start as 1 and 0.
#[unsafe(no_mangle)]
pub extern "C" fn sp_set_ingress(instance: &Instance, ifindex: u32, queue: u32) -> Status {
    instance.change(|running| running.set_ingress(ifindex, queue))
}

/// The context that an entry gets when it is given only a packet, or NULL if it takes none. It starts as
/// zeros, and keeps what is written to it. Ask for it again after each run.
#[unsafe(no_mangle)]
pub extern "C" fn sp_own_context(instance: &Instance, entry: usize) -> *mut c_void {
    let found =
        instance.with(|running| Some(running.own_context(Entry::at(entry))?.as_mut_ptr().cast()));
    found.ok().flatten().unwrap_or_default()
}
