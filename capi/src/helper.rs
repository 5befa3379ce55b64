//! The functions that a host in C offers to its programs.

use core::ffi::{c_char, c_void};
use core::ptr;

use stillpoint_bpf::{FaultKind, HelperFunction, Helpers, Ptr, Scope, Trap};

use crate::status::Failure;
use crate::text;

/// A function that programs may call.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Helper {
    /// The extern that it is, or NULL.
    pub name: *const c_char,
    /// If it has no name, the number by which it is called.
    pub number: u32,
    /// Whether it uses `sp_call_read` or `sp_call_write`. Without them, calls are cheaper.
    pub takes_pointers: bool,
    /// It gets the instance's context and r1 to r5, where a pointer is a virtual address. It must
    /// not use its own instance, but for `sp_cancel`.
    pub function: Option<
        unsafe extern "C" fn(context: *mut c_void, call: *mut Call, arguments: *const u64) -> u64,
    >,
}

/// What helpers 5 to 8 need. Each function gets the instance's context, and may be NULL: the helper
/// then gives 0.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Platform {
    /// Nanoseconds of a clock that never goes back.
    pub now_ns: Option<unsafe extern "C" fn(context: *mut c_void) -> u64>,
    /// Shows a formatted message. The program chose the bytes, and they do not end with 0.
    pub print:
        Option<unsafe extern "C" fn(context: *mut c_void, message: *const c_char, len: usize)>,
    /// A random number.
    pub random: Option<unsafe extern "C" fn(context: *mut c_void) -> u32>,
    /// The number of the current CPU.
    pub cpu: Option<unsafe extern "C" fn(context: *mut c_void) -> u32>,
}

/// What the helpers of one instance get.
pub(crate) struct Context {
    pub host: *mut c_void,
    pub platform: Platform,
}

impl Context {
    fn ask<T: Default>(&self, function: Option<unsafe extern "C" fn(*mut c_void) -> T>) -> T {
        // SAFETY: the host gave the function, and the context for it.
        function.map(|function| unsafe { function(self.host) }).unwrap_or_default()
    }
}

impl stillpoint_bpf::Platform for Context {
    fn now_ns(&mut self) -> u64 {
        self.ask(self.platform.now_ns)
    }

    fn print(&mut self, message: &[u8]) {
        if let Some(print) = self.platform.print {
            // SAFETY: the host gave the function, and the context for it.
            unsafe { print(self.host, message.as_ptr().cast(), message.len()) }
        }
    }

    fn random(&mut self) -> u32 {
        self.ask(self.platform.random)
    }

    fn cpu(&mut self) -> u32 {
        self.ask(self.platform.cpu)
    }
}

/// One call of a helper.
pub struct Call {
    scope: *mut Scope<'static>,
    pointers: Option<[Ptr; 5]>,
    trap: Option<Trap>,
}

type Function = unsafe extern "C" fn(*mut c_void, *mut Call, *const u64) -> u64;
/// cbindgen:ignore
type Site<'c> = stillpoint_bpf::Call<'c, Context>;

fn invoke(
    function: Function,
    site: &mut Site<'_>,
    bits: [u64; 5],
    pointers: Option<[Ptr; 5]>,
) -> Result<u64, Trap> {
    let mut call = Call { scope: (&raw mut site.scope).cast(), pointers, trap: None };
    // SAFETY: the host gave the function and the context, and the rest outlives the call.
    let result = unsafe { function(site.context.host, &mut call, bits.as_ptr()) };
    call.trap.map_or(Ok(result), Err)
}

impl Helper {
    /// # Safety
    /// The name is null or a string.
    pub(crate) unsafe fn add_to(
        &self,
        helpers: &mut Helpers<'static, Context>,
    ) -> Result<(), Failure> {
        let function = self.function.ok_or(Failure::Invalid("a helper has no function"))?;
        // SAFETY: the caller's promise.
        let name = (!self.name.is_null()).then(|| unsafe { text(self.name) }).transpose()?;
        if self.takes_pointers {
            self.add_as(
                helpers,
                name,
                move |site: &mut Site<'_>, a: Ptr, b: Ptr, c: Ptr, d: Ptr, e: Ptr| {
                    let pointers = [a, b, c, d, e];
                    invoke(function, site, pointers.map(Ptr::bits), Some(pointers))
                },
            )
        } else {
            self.add_as(
                helpers,
                name,
                move |site: &mut Site<'_>, a: u64, b: u64, c: u64, d: u64, e: u64| {
                    invoke(function, site, [a, b, c, d, e], None)
                },
            )
        }
    }

    fn add_as<A>(
        &self,
        helpers: &mut Helpers<'static, Context>,
        name: Option<&str>,
        function: impl HelperFunction<Context, A> + 'static,
    ) -> Result<(), Failure> {
        Ok(match name {
            Some(name) => helpers.add_named(name, function),
            None => helpers.add(self.number, function),
        }?)
    }
}

impl Call {
    /// What `access` makes of an argument. The first that it refuses is the call's fault.
    fn reach(
        &mut self,
        argument: usize,
        access: impl FnOnce(&mut Scope<'_>, Ptr) -> Result<*const u8, Trap>,
    ) -> *const c_void {
        let pointer = self.pointers.and_then(|pointers| pointers.get(argument).copied());
        // SAFETY: a `Call` exists only inside `invoke`, which has borrowed the scope.
        let scope = unsafe { &mut *self.scope };
        match pointer.ok_or(FaultKind::BadPointer.into()).and_then(|at| access(scope, at)) {
            Ok(bytes) => bytes.cast(),
            Err(trap) => {
                self.trap.get_or_insert(trap);
                ptr::null()
            }
        }
    }
}

/// The `len` bytes that `arguments[argument]` points at, until the helper returns. If the program
/// may not read them this gives NULL, and the program faults once the helper has returned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_call_read(call: &mut Call, argument: usize, len: u64) -> *const c_void {
    call.reach(argument, |scope, at| scope.bytes(at, len).map(<[u8]>::as_ptr))
}

/// As `sp_call_read`, for bytes that the helper writes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_call_write(call: &mut Call, argument: usize, len: u64) -> *mut c_void {
    call.reach(argument, |scope, at| Ok(scope.bytes_mut(at, len)?.as_mut_ptr())).cast_mut()
}
