//! The file of `--events`. Records come to it from a supervisor in this process, or from the thread
//! that follows the kernel's log.

use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;

use crate::output::Destination;

/// The file, or the first failure to write to it.
static FILE: Mutex<Option<Result<Destination>>> = Mutex::new(None);

fn file() -> MutexGuard<'static, Option<Result<Destination>>> {
    FILE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// From now on saves the records at `path`.
pub fn create(path: &Path) -> Result<()> {
    *file() = Some(Ok(Destination::create(Some(path))?));
    Ok(())
}

/// Saves a record. If there is no file for it, gives a line to show.
pub fn record(program: &str, map: &str, record: &[u8]) -> Option<String> {
    let line = format!("{map}:{}\n", hex::encode(record));
    let mut file = file();
    let Some(state) = &mut *file else { return Some(format!("{program}: {line}")) };
    if let Ok(Err(error)) = state.as_mut().map(|output| output.write_text(&line)) {
        *state = Err(error);
    }
    None
}

/// Closes the file, if there is one.
pub fn finish() -> Result<()> {
    file().take().map_or(Ok(()), |output| output?.finish())
}
