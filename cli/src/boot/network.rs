//! The other end of the network card's cable: a socket on which each frame follows its length.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use stillpoint_supervisor::protocol::Packet;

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

fn read_frame(reader: &mut impl Read) -> io::Result<Packet> {
    let mut length = [0; 4];
    reader.read_exact(&mut length)?;
    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    reader.read_exact(&mut frame)?;
    Ok(frame)
}
