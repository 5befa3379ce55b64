//! The other end of the network card's cable: a socket on which each frame follows its length.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::net::UnixStream;
use std::panic;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use stillpoint_supervisor::protocol::Packet;

use super::wire::PROGRESS_STEP;

/// Sends frames to the card, and gathers those that it sends.
pub struct Cable {
    outgoing: BufWriter<UnixStream>,
    incoming: Receiver<Packet>,
}

impl Cable {
    pub fn new(socket: UnixStream) -> io::Result<Cable> {
        let (sender, incoming) = mpsc::channel();
        let mut reader = BufReader::new(socket.try_clone()?);
        // The kernel stops receiving while it waits to transmit, so we must always be reading.
        thread::spawn(move || {
            while read_frame(&mut reader).is_ok_and(|frame| sender.send(frame).is_ok()) {}
        });
        Ok(Cable { outgoing: BufWriter::with_capacity(64 << 10, socket), incoming })
    }

    pub fn send(&mut self, frames: &[Packet]) -> io::Result<()> {
        for frame in frames {
            self.outgoing.write_all(&(frame.len() as u32).to_be_bytes())?;
            self.outgoing.write_all(frame)?;
        }
        self.outgoing.flush()
    }

    /// Waits for `count` frames, unless the machine stops first.
    pub fn receive(&mut self, count: usize) -> Option<Vec<Packet>> {
        (0..count).map(|_| self.incoming.recv().ok()).collect()
    }
}

/// A thread that sends frames without end, and drops those that come back.
pub struct Flood {
    /// The thread goes on until this is dropped.
    leash: Sender<()>,
    thread: JoinHandle<io::Result<(Cable, usize, usize)>>,
}

impl Flood {
    /// `filtered` tells how many of the frames the kernel has dealt with, to within [`PROGRESS_STEP`].
    pub fn start(
        mut cable: Cable,
        mut frames: impl Iterator<Item = Packet> + Send + 'static,
        filtered: impl Fn() -> usize + Send + 'static,
    ) -> Flood {
        const BACKLOG: usize = 4 * PROGRESS_STEP;
        const PAUSE: Duration = Duration::from_millis(2);
        let (leash, held) = mpsc::channel();
        let thread = thread::spawn(move || {
            let (mut sent, mut returned) = (0, 0);
            while held.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                let burst: Vec<_> = frames.by_ref().take(filtered() + BACKLOG - sent).collect();
                cable.send(&burst)?;
                sent += burst.len();
                returned += cable.incoming.try_iter().count();
            }
            Ok((cable, sent, returned))
        });
        Flood { leash, thread }
    }

    /// Gives the cable back, with how many frames were sent, and how many have come back so far.
    pub fn stop(self) -> io::Result<(Cable, usize, usize)> {
        drop(self.leash);
        self.thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
    }
}

fn read_frame(reader: &mut impl Read) -> io::Result<Packet> {
    let mut length = [0; 4];
    reader.read_exact(&mut length)?;
    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    reader.read_exact(&mut frame)?;
    Ok(frame)
}
