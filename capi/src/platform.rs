//! What Linux's standard helpers need of a host.

use core::ffi::{c_char, c_void};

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
    /// The instance's position in its pool.
    pub seat: usize,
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
