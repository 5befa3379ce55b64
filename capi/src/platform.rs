//! What Linux's standard helpers need of a host.

use core::ffi::{c_char, c_int, c_void};

use crate::network::{Redirect, Route, RouteQuery};

/// What Linux's helpers need, of which a program by default gets 5 to 8. Each function gets the instance's
/// context, and may be NULL.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Platform {
    /// Nanoseconds of a clock that never goes back. With NULL, a program that asks is refused.
    pub now_ns: Option<unsafe extern "C" fn(context: *mut c_void) -> u64>,
    /// Shows a formatted message. The program chose the bytes, and they do not end with 0.
    /// With NULL, a program that prints is refused.
    pub print:
        Option<unsafe extern "C" fn(context: *mut c_void, message: *const c_char, len: usize)>,
    /// A random number. With NULL, a program that asks is refused.
    pub random: Option<unsafe extern "C" fn(context: *mut c_void) -> u32>,
    /// The number of the current CPU. The default is that from the pool or `sp_set_cpu`.
    pub cpu: Option<unsafe extern "C" fn(context: *mut c_void) -> u32>,
    /// Shows a part of what a program writes through libc. The default is `print`.
    pub write: Option<unsafe extern "C" fn(context: *mut c_void, bytes: *const c_char, len: usize)>,
    /// Gives programs all the other helpers of Linux's that are built in: those for packets, events, maps, locks,
    /// clocks and text.
    pub linux_helpers: bool,
    /// As `now_ns`, which is the default, but it goes on while the machine is suspended.
    pub boot_ns: Option<unsafe extern "C" fn(context: *mut c_void) -> u64>,
    /// As `now_ns`, which is the default, but it may lag by a tick.
    pub coarse_ns: Option<unsafe extern "C" fn(context: *mut c_void) -> u64>,
    /// Atomic time since 1970. The default is `boot_ns`.
    pub tai_ns: Option<unsafe extern "C" fn(context: *mut c_void) -> u64>,
    /// Hears of a new record in the ring buffer or perf event array with this index, and whether the program asks
    /// to wake its reader. A discarded record counts too, because only its reader frees its room.
    pub submitted: Option<unsafe extern "C" fn(context: *mut c_void, map: usize, wakes: bool)>,
    /// Notes where the packet goes if the verdict is to redirect it. The last note counts. With NULL, a program
    /// that calls `bpf_redirect` or its kin is refused.
    pub redirect: Option<unsafe extern "C" fn(context: *mut c_void, to: *const Redirect)>,
    /// Sends a copy of a frame out of a device, or in through it, for `bpf_clone_redirect`. It gives 0, or
    /// Linux's error number negated. With NULL, a program that calls that is refused.
    pub send_copy: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            frame: *const c_void,
            len: usize,
            device: u32,
            is_ingress: bool,
        ) -> c_int,
    >,
    /// Fills in a route for `bpf_fib_lookup`, which needs this, and gives 0. Or else it gives `-ENODEV`, or one of
    /// `BPF_FIB_LKUP_RET_BLACKHOLE` to `BPF_FIB_LKUP_RET_UNSUPP_LWT`.
    pub route: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            query: *const RouteQuery,
            route: *mut Route,
        ) -> c_int,
    >,
    /// Fills `to` from an address that the program chose, for `bpf_probe_read_kernel` and its string form, which
    /// need this. It gives 0, or Linux's error number negated.
    pub read_kernel: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            address: u64,
            to: *mut c_void,
            len: usize,
        ) -> c_int,
    >,
    /// Gives programs the helpers for tunnels. See `sp_set_tunnel`.
    pub tunnels: bool,
}

/// What the helpers of one instance get.
pub(crate) struct HelperContext {
    pub host: *mut c_void,
    /// The program's, which the instance holds.
    pub platform: *const Platform,
    /// The instance's position in its pool.
    pub seat: usize,
    /// It is in the host's view of the instance, which sets this before any run.
    #[cfg(feature = "linux")]
    pub tunnel: *mut Option<stillpoint_bpf::Tunnel>,
}

impl HelperContext {
    pub fn new(host: *mut c_void, platform: *const Platform, seat: usize) -> Self {
        HelperContext {
            host,
            platform,
            seat,
            #[cfg(feature = "linux")]
            tunnel: core::ptr::null_mut(),
        }
    }
}
