//! Decodes the kernel's defmt frames as they come, and shows them. The log also carries the
//! kernel's heartbeat, so a long silence on it means that the kernel hangs.

use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use defmt_decoder::{DecodeError, Frame, StreamDecoder, Table};

use crate::{events, output};

/// Silence is counted in waits of this length, so that time in which we were suspended is left out.
const WAIT: Duration = Duration::from_millis(100);

/// The format strings of a kernel. The decoder borrows them for as long as the command runs.
pub fn table(image: &[u8]) -> Result<&'static Table> {
    Ok(Box::leak(Box::new(Table::parse(image)?.context("it has no defmt table")?)))
}

/// The kernel's log, which goes to standard error unless it is redirected.
#[derive(Clone)]
pub struct Log(Arc<Mutex<Follower>>);

struct Follower {
    socket: UnixStream,
    decoder: Box<dyn StreamDecoder + Send + Sync>,
    show: Box<dyn FnMut(String) + Send>,
    is_redirected: bool,
    shows_information: bool,
    panic: Option<String>,
    silence: Duration,
    alarm: Option<Alarm>,
    has_hung: bool,
    filtered: u64,
}

/// The sockets to break once the kernel has been silent for so long.
struct Alarm {
    patience: Duration,
    sockets: [UnixStream; 2],
}

impl Log {
    /// Starts a thread that shows what arrives on `socket`, until that closes.
    pub fn follow(table: &'static Table, socket: UnixStream) -> io::Result<Log> {
        socket.set_nonblocking(true)?;
        let mut readable =
            libc::pollfd { fd: socket.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        let log = Log(Arc::new(Mutex::new(Follower {
            socket,
            decoder: table.new_stream_decoder(),
            show: Box::new(output::note_text),
            is_redirected: false,
            shows_information: true,
            panic: None,
            silence: Duration::ZERO,
            alarm: None,
            has_hung: false,
            filtered: 0,
        })));
        let follower = log.clone();
        thread::spawn(move || {
            while follower.lock().drain() {
                // SAFETY: the call writes only `readable`, whose socket `follower` keeps open.
                if unsafe { libc::poll(&mut readable, 1, WAIT.as_millis() as _) } == 0 {
                    follower.lock().count_silence();
                }
            }
        });
        Ok(log)
    }

    /// Breaks `sockets` after a silence of `patience`, which ends every wait for a hung kernel.
    pub fn watch(&self, patience: Duration, sockets: [UnixStream; 2]) {
        let mut follower = self.lock();
        (follower.silence, follower.alarm) = (Duration::ZERO, Some(Alarm { patience, sockets }));
    }

    /// Whether [`Log::watch`] has given the kernel up.
    pub fn has_hung(&self) -> bool {
        self.lock().has_hung
    }

    /// How many packets from the card the kernel has last said that it has filtered.
    pub fn filtered(&self) -> u64 {
        self.lock().filtered
    }

    /// Shows all that the kernel has logged so far, so that it comes before what we print next.
    pub fn catch_up(&self) {
        self.lock().drain();
    }

    /// From now on shows only warnings and what programs print.
    pub fn quieten(&self) {
        self.lock().shows_information = false;
    }

    /// From now on hands the text to `show`.
    pub fn redirect(&self, show: impl FnMut(String) + Send + 'static) {
        let mut follower = self.lock();
        (follower.show, follower.is_redirected) = (Box::new(show), true);
    }

    /// The kernel's last words, if it has panicked.
    pub fn panic(&self) -> Option<String> {
        self.catch_up();
        self.lock().panic.clone()
    }

    fn lock(&self) -> MutexGuard<'_, Follower> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Follower {
    /// Handles the bytes that are waiting. Returns whether more may come.
    fn drain(&mut self) -> bool {
        let mut bytes = [0; 4096];
        loop {
            match self.socket.read(&mut bytes) {
                Ok(0) => return false,
                Ok(count) => self.decode(&bytes[..count]),
                Err(error) => return error.kind() == ErrorKind::WouldBlock,
            }
        }
    }

    fn count_silence(&mut self) {
        self.silence += WAIT;
        if let Some(alarm) = self.alarm.take_if(|alarm| self.silence >= alarm.patience) {
            self.has_hung = true;
            for socket in alarm.sockets {
                // This fails only on a socket that is broken already.
                let _ = socket.shutdown(Shutdown::Both);
            }
        }
    }

    fn decode(&mut self, bytes: &[u8]) {
        self.silence = Duration::ZERO;
        self.decoder.received(bytes);
        loop {
            let frame = match self.decoder.decode() {
                Ok(frame) => frame,
                Err(DecodeError::UnexpectedEof) => return,
                // A panic cuts a frame short. The decoder has moved on to the next.
                Err(DecodeError::Malformed) => continue,
            };
            if let Some(bytes) = written(&frame) {
                match self.is_redirected {
                    true => (self.show)(output::program_text(&bytes)),
                    false => output::note_bytes(&bytes),
                }
                continue;
            }
            if let Some((program, map, record)) = event(&frame) {
                if let Some(line) = events::record(&program, &map, &record) {
                    (self.show)(line);
                }
                continue;
            }
            if let Some(count) = filtered(&frame) {
                self.filtered = count;
                continue;
            }
            let message = frame.display_message().to_string();
            match frame.level().map(|level| level.as_str()) {
                None => (self.show)(message + "\n"),
                Some("error") => self.panic = Some(message.replacen(":\n", ": ", 1)),
                Some("info") if !self.shows_information => {}
                Some(_) => {
                    let time = frame.display_timestamp().map(|time| time.to_string());
                    (self.show)(format!("[kernel {}] {message}\n", time.unwrap_or_default()));
                }
            }
        }
    }
}

/// The bytes that a program wrote, if `frame` has those.
fn written(frame: &Frame<'_>) -> Option<Vec<u8>> {
    let [label, list] = &frame.display_fragments().collect::<Vec<_>>()[..] else { return None };
    bytes(list).filter(|_| label == "wrote ")
}

/// The number of packets that have been filtered, if `frame` has that.
fn filtered(frame: &Frame<'_>) -> Option<u64> {
    let [label, count] = &frame.display_fragments().collect::<Vec<_>>()[..] else { return None };
    count.parse().ok().filter(|_| label == "filtered ")
}

/// A program, its map and a record of that, if `frame` has those.
fn event(frame: &Frame<'_>) -> Option<(String, String, Vec<u8>)> {
    let fragments: Vec<String> = frame.display_fragments().collect();
    let [label, program, _, map, _, list] = fragments.try_into().ok()?;
    Some((program, map, bytes(&list).filter(|_| label == "event ")?))
}

/// defmt gives bytes only as text: `[68, 69]`.
fn bytes(list: &str) -> Option<Vec<u8>> {
    hex::decode(list.chars().filter(char::is_ascii_hexdigit).collect::<String>()).ok()
}
