//! The shell as a person uses it, through a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, ExitStatus};
use std::sync::{Arc, Mutex};
use std::{io, mem, thread};

use crate::support::{Folder, eventually};

const PROMPT: &str = "stillpoint> ";
const UP: &str = "\x1b[A";
const LEFT: &str = "\x1b[D";

struct Terminal {
    keyboard: File,
    /// What has been shown since the last text that was expected.
    screen: Arc<Mutex<String>>,
    shell: Child,
    original_mode: libc::tcflag_t,
}

/// The person's side of a new terminal, and the program's.
pub fn pseudo_terminal() -> (File, File) {
    let mut options = File::options();
    options.read(true).write(true).custom_flags(libc::O_NOCTTY);
    // Unlike `openpty`, this leaves no descriptor for the children of other tests to inherit.
    let master = options.open("/dev/ptmx").unwrap();
    let size = libc::winsize { ws_row: 50, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 };
    let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
    // SAFETY: the calls only read their arguments. The last gives a new descriptor, which the file
    // then owns.
    let device = unsafe {
        assert_eq!(libc::unlockpt(master.as_raw_fd()), 0);
        assert_eq!(libc::ioctl(master.as_raw_fd(), libc::TIOCSWINSZ, &size), 0);
        let mut name = [0; 64];
        assert_eq!(libc::ptsname_r(master.as_raw_fd(), name.as_mut_ptr(), name.len()), 0);
        File::from_raw_fd(libc::open(name.as_ptr(), flags))
    };
    (master, device)
}

impl Terminal {
    fn open(folder: &Folder) -> Terminal {
        let (keyboard, device) = pseudo_terminal();
        let original_mode = mode(&keyboard);
        let mut command = folder.command("boot");
        let device = || device.try_clone().unwrap();
        command.env("TERM", "xterm").stdin(device()).stdout(device()).stderr(device());
        let take_terminal = || {
            // SAFETY: both calls are safe between fork and exec.
            let failed =
                unsafe { libc::setsid() == -1 || libc::ioctl(0, libc::TIOCSCTTY, 0) == -1 };
            if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
        };
        // SAFETY: see the closure.
        let shell = unsafe { command.pre_exec(take_terminal) }.spawn().unwrap();

        let screen = Arc::new(Mutex::new(String::new()));
        let (mut output, shown) = (keyboard.try_clone().unwrap(), screen.clone());
        thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(count @ 1..) = output.read(&mut bytes) {
                shown.lock().unwrap().push_str(&String::from_utf8_lossy(&bytes[..count]));
            }
        });
        let terminal = Terminal { keyboard, screen, shell, original_mode };
        terminal.expect(PROMPT);
        terminal
    }

    #[track_caller]
    fn expect(&self, text: &str) {
        eventually(text, || {
            let mut screen = self.screen.lock().unwrap();
            screen.find(text).map(|at| screen.replace_range(..at + text.len(), "")).is_some()
        });
    }

    fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Types a line, and waits for `answer` and the next prompt.
    #[track_caller]
    fn ask(&mut self, keys: &str, answer: &str) {
        self.press(&format!("{keys}\r"));
        ["\n", answer, PROMPT].into_iter().for_each(|text| self.expect(text));
    }

    /// Waits for the shell to end, and checks that it left the terminal as it found it.
    fn close(&mut self) -> ExitStatus {
        let status = self.shell.wait().unwrap();
        assert_eq!(mode(&self.keyboard), self.original_mode);
        status
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("the screen ends with {:?}", self.screen.lock());
            let _ = self.shell.kill();
        }
    }
}

fn mode(terminal: &File) -> libc::tcflag_t {
    // SAFETY: all zeros is a valid mode, and the call only writes it.
    unsafe {
        let mut mode: libc::termios = mem::zeroed();
        assert_eq!(libc::tcgetattr(terminal.as_raw_fd(), &mut mode), 0);
        mode.c_lflag
    }
}

#[test]
fn lines_can_be_edited_recalled_and_completed() {
    let folder = Folder::new().with("answer.s", "mov %r0, 42\nexit");
    let mut terminal = Terminal::open(&folder);
    assert_ne!(mode(&terminal.keyboard), terminal.original_mode);
    terminal.ask("help", "Have a program called for every packet");
    terminal.ask("help attach", "--every <MS>");
    terminal.ask("lo\tans\t", "2 instructions");
    terminal.ask("run a\t", "0x2a");
    terminal.ask(UP, "0x2a");
    terminal.ask(&format!("lisq\x7ft{LEFT}{LEFT}x\x7f"), "PROGRAM");
    terminal.ask("fly", "unrecognized");
    terminal.press("panic\x03");
    ["\n", PROMPT].into_iter().for_each(|text| terminal.expect(text));
    terminal.press("\x04");
    assert_eq!(terminal.close().code(), Some(0));
}

#[test]
fn a_hook_outlasts_a_failed_replacement_and_logs_at_the_prompt() {
    let folder = Folder::new().with("other.c", "long other(void) { return 0; }");
    let mut terminal = Terminal::open(&folder);
    terminal.ask("load examples/mistakes.c", "compiled in");
    terminal.ask("attach mistakes timer overrun --every 60000", "");
    terminal.ask("replace mistakes other.c", "`overrun` is attached");
    terminal.ask("list", "every 60s: overrun");
    terminal.press("attach mistakes timer overrun --every 200\r");
    terminal.expect("mistakes: out of bounds");
    terminal.expect("mistakes: out of bounds");
    terminal.press("exit\r");
    assert_eq!(terminal.close().code(), Some(0));
}

#[test]
fn the_terminal_is_restored_after_a_panic_or_a_signal() {
    let folder = Folder::new();
    let mut terminal = Terminal::open(&folder);
    terminal.press("panic\r");
    terminal.expect("the kernel panicked");
    assert_eq!(terminal.close().code(), Some(1));

    let mut terminal = Terminal::open(&folder);
    // SAFETY: the process is our child, and has not been waited for.
    unsafe { libc::kill(terminal.shell.id() as i32, libc::SIGTERM) };
    assert_eq!(terminal.close().code(), None);
}
