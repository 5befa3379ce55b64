//! Cancels a run that takes too long, at no cost to the many that do not.

use std::sync::{Mutex, Once};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use stillpoint_bpf::Canceller;

const INTERVAL: Duration = Duration::from_millis(2);

static WATCHED: Mutex<Vec<(ThreadId, Canceller<'static>, Instant)>> = Mutex::new(Vec::new());

/// Dropping it ends the watch over its thread's run.
pub struct Watch(ThreadId);

/// Cancels again and again once `patience` has passed.
pub fn watch(canceller: Canceller<'static>, patience: Duration) -> Watch {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| drop(thread::spawn(patrol)));
    let thread = thread::current().id();
    WATCHED.lock().unwrap().push((thread, canceller, Instant::now() + patience));
    Watch(thread)
}

fn patrol() {
    loop {
        thread::sleep(INTERVAL);
        for (_, canceller, deadline) in WATCHED.lock().unwrap().iter() {
            if Instant::now() > *deadline {
                canceller.cancel();
            }
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        WATCHED.lock().unwrap().retain(|(thread, ..)| *thread != self.0);
    }
}
