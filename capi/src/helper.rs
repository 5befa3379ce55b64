//! The functions that a host in C offers to its programs.

use core::ffi::{c_char, c_void};
use core::ptr;

use stillpoint_bpf::{FaultKind, HelperFunction, Helpers, Object, Ptr, Scope, Trap};

use crate::status::{Failure, Status};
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
    /// Whether it also uses `sp_call_object` or `sp_call_return`. All that its arguments reach then
    /// keeps its checks and the general layout.
    pub takes_objects: bool,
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
pub(crate) struct HelperContext {
    pub host: *mut c_void,
    pub platform: Platform,
}

impl HelperContext {
    fn ask<T: Default>(&self, function: Option<unsafe extern "C" fn(*mut c_void) -> T>) -> T {
        // SAFETY: the host gave the function, and the context for it.
        function.map(|function| unsafe { function(self.host) }).unwrap_or_default()
    }
}

#[cfg(feature = "linux")]
impl stillpoint_bpf::Platform for HelperContext {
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

/// What a host function has of the program's registers.
#[derive(Clone, Copy)]
pub(crate) enum Passed {
    Numbers,
    Pointers([Ptr; 5]),
    Objects([Object; 5]),
}

/// One call of a helper, or of the function that `sp_visit` is given.
///
/// Every access through it is checked as the program's own are. One that is refused gives NULL or
/// zeros, and the first such is the fault with which the run or the visit ends.
pub struct Call {
    scope: *mut Scope<'static>,
    pub(crate) arguments: Passed,
    pub(crate) returned: Option<Object>,
    pub(crate) trap: Option<Trap>,
}

type HelperFn = unsafe extern "C" fn(*mut c_void, *mut Call, *const u64) -> u64;
/// cbindgen:ignore
type RustCall<'c> = stillpoint_bpf::Call<'c, HelperContext>;

/// What `function` returns, and what it gave `sp_call_return`.
fn invoke(
    function: HelperFn,
    outer: &mut RustCall<'_>,
    bits: [u64; 5],
    arguments: Passed,
) -> Result<(u64, Option<Object>), Trap> {
    Call::within(&mut outer.scope, arguments, |call| {
        // SAFETY: the host gave the function and the context, and the rest outlives the call.
        (unsafe { function(outer.context.host, call, bits.as_ptr()) }, call.returned)
    })
}

impl Helper {
    /// # Safety
    /// The name is null or a string.
    pub(crate) unsafe fn add_to(
        &self,
        helpers: &mut Helpers<'static, HelperContext>,
    ) -> Result<(), Failure> {
        let function = self.function.ok_or(Failure::Invalid("a helper has no function"))?;
        // SAFETY: the caller's promise.
        let name = (!self.name.is_null()).then(|| unsafe { text(self.name) }).transpose()?;
        let numbers = move |outer: &mut RustCall<'_>, a: u64, b: u64, c: u64, d: u64, e: u64| {
            invoke(function, outer, [a, b, c, d, e], Passed::Numbers).map(|(bits, _)| bits)
        };
        let pointers = move |outer: &mut RustCall<'_>, a: Ptr, b: Ptr, c: Ptr, d: Ptr, e: Ptr| {
            let all = [a, b, c, d, e];
            invoke(function, outer, all.map(Ptr::bits), Passed::Pointers(all)).map(|it| it.0)
        };
        type O = Object;
        let objects = move |outer: &mut RustCall<'_>, a: O, b: O, c: O, d: O, e: O| {
            let all = [a, b, c, d, e];
            let outcome = invoke(function, outer, all.map(O::bits), Passed::Objects(all));
            outcome.map(|(bits, object)| object.unwrap_or(outer.scope.number(bits)))
        };
        match (self.takes_objects, self.takes_pointers) {
            (true, _) => self.add_as(helpers, name, objects),
            (_, true) => self.add_as(helpers, name, pointers),
            _ => self.add_as(helpers, name, numbers),
        }
    }

    fn add_as<A>(
        &self,
        helpers: &mut Helpers<'static, HelperContext>,
        name: Option<&str>,
        function: impl HelperFunction<HelperContext, A> + 'static,
    ) -> Result<(), Failure> {
        Ok(match name {
            Some(name) => helpers.add_named(name, function),
            None => helpers.add(self.number, function),
        }?)
    }
}

impl Call {
    /// What `body` gives, unless it made an access that was refused.
    pub(crate) fn within<T>(
        scope: &mut Scope<'_>,
        arguments: Passed,
        body: impl FnOnce(&mut Call) -> T,
    ) -> Result<T, Trap> {
        let scope = ptr::from_mut(scope).cast();
        let mut call = Call { scope, arguments, returned: None, trap: None };
        let result = body(&mut call);
        call.trap.map_or(Ok(result), Err)
    }

    /// What `access` gives. The first that is refused is the call's fault.
    pub(crate) fn attempt<T>(
        &mut self,
        access: impl FnOnce(&mut Scope<'_>) -> Result<T, Trap>,
    ) -> Option<T> {
        // SAFETY: a `Call` exists only inside `within`, which has borrowed the scope.
        let outcome = access(unsafe { &mut *self.scope });
        outcome.map_err(|trap| _ = self.trap.get_or_insert(trap)).ok()
    }

    pub(crate) fn read(&mut self, at: Result<Ptr, Trap>, len: u64) -> *const c_void {
        self.attempt(|scope| Ok(scope.bytes(at?, len)?.as_ptr().cast())).unwrap_or_default()
    }

    pub(crate) fn write(&mut self, at: Result<Ptr, Trap>, len: u64) -> *mut c_void {
        self.attempt(|scope| Ok(scope.bytes_mut(at?, len)?.as_mut_ptr().cast())).unwrap_or_default()
    }

    fn pointer(&self, argument: usize) -> Result<Ptr, Trap> {
        let pointer = match &self.arguments {
            Passed::Numbers => None,
            Passed::Pointers(all) => all.get(argument).copied(),
            Passed::Objects(all) => all.get(argument).copied().map(Ptr::from),
        };
        pointer.ok_or(FaultKind::BadPointer.into())
    }
}

/// The `len` bytes that `arguments[argument]` points at, until the helper returns or allocates.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_call_read(call: &mut Call, argument: usize, len: u64) -> *const c_void {
    call.read(call.pointer(argument), len)
}

/// As `sp_call_read`, for bytes that the helper writes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_call_write(call: &mut Call, argument: usize, len: u64) -> *mut c_void {
    call.write(call.pointer(argument), len)
}

/// As `sp_call_status`, but it first looks whether the run has been cancelled. A helper whose work the
/// program chooses calls this as it goes, and returns unless it gets `SP_STATUS_OK`.
#[unsafe(no_mangle)]
pub extern "C" fn sp_call_poll(call: &mut Call) -> Status {
    call.attempt(|scope| scope.poll());
    sp_call_status(call)
}

/// `SP_STATUS_OK`, or the fault with which the call will end.
#[unsafe(no_mangle)]
pub extern "C" fn sp_call_status(call: &Call) -> Status {
    call.trap.map_or(Status::Ok, |trap| trap.kind().into())
}
