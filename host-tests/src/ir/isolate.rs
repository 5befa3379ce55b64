//! Running code that may crash or hang in a process of its own.

use std::io::{PipeWriter, Read, Write, pipe};
use std::os::fd::{AsRawFd, FromRawFd};
use std::panic;
use std::sync::Once;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

/// The error of a child that has used up its CPU time.
pub(super) const ENDLESS: &str = "it does not end";

/// In a child, the pipe to its parent.
static REPORT: AtomicI32 = AtomicI32::new(-1);

/// Ends a child. An empty `message` stands for success.
fn finish(message: &str) -> ! {
    // SAFETY: the pipe stays open until the child ends. The parent's buffers and destructors are not
    // this process's to run.
    unsafe {
        let mut writer = PipeWriter::from_raw_fd(REPORT.load(Relaxed));
        // A length comes first, because a sibling may hold the pipe open after this has ended.
        _ = write!(writer, "{:08}{message}", message.len());
        libc::_exit(0)
    }
}

/// Lets a panic end a child. The child cannot set the hook itself: if another test was panicking at
/// the fork, it would wait for that one's lock for ever.
fn hook_panics() {
    static HOOKED: Once = Once::new();
    HOOKED.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| match REPORT.load(Relaxed) {
            -1 => usual(panic),
            _ => finish(&panic.to_string()),
        }));
    });
}

/// Runs `body` in a copy of this process. A panic, a crash, or more than `cpu_seconds` is an error.
pub fn isolate(cpu_seconds: u32, body: impl FnOnce() -> Result<(), String>) -> Result<(), String> {
    // The decoder builds its tables on first use, which no child should have to pay for.
    _ = iced_x86::Decoder::new(64, &[], iced_x86::DecoderOptions::NONE);
    hook_panics();
    let (mut reader, writer) = pipe().expect("there is room for a pipe");
    // SAFETY: the child takes no lock but the allocator's, which the C library keeps usable, and it
    // ends without returning.
    let child = unsafe { libc::fork() };
    assert!(child >= 0, "cannot fork: {}", std::io::Error::last_os_error());
    if child == 0 {
        let limit =
            |amount: u32| libc::rlimit { rlim_cur: amount.into(), rlim_max: u64::from(amount) * 2 };
        // SAFETY: these only lower this process's limits, and restore a default.
        unsafe {
            libc::setrlimit(libc::RLIMIT_CPU, &limit(cpu_seconds));
            libc::setrlimit(libc::RLIMIT_CORE, &limit(0));
            libc::signal(libc::SIGSEGV, libc::SIG_DFL);
        }
        REPORT.store(writer.as_raw_fd(), Relaxed);
        finish(&body().err().unwrap_or_default());
    }
    drop(writer);
    let (mut length, mut message, mut status) = (String::new(), String::new(), 0);
    _ = reader.by_ref().take(8).read_to_string(&mut length);
    _ = reader.take(length.parse().unwrap_or(0)).read_to_string(&mut message);
    // SAFETY: `status` is there to be written.
    unsafe { libc::waitpid(child, &mut status, 0) };
    match libc::WIFSIGNALED(status).then(|| libc::WTERMSIG(status)) {
        Some(libc::SIGXCPU) => Err(ENDLESS.into()),
        Some(signal) => Err(format!("it crashes with signal {signal}")),
        None if length.is_empty() => Err("it exits without a report".into()),
        None if message.is_empty() => Ok(()),
        None => Err(message),
    }
}
