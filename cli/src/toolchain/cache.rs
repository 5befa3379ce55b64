//! Keeps the library's objects between runs, in the user's cache folder.
//!
//! A file is named by a hash of all that went into it, and ends in a hash of its contents. The cache only
//! saves time: a file that cannot be read or written, or that is damaged, is compiled again.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use tempfile::NamedTempFile;

/// The object for `inputs`, from the cache or else from `compile`.
pub fn object(inputs: impl Hash, compile: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    let Some(folder) = xdg::BaseDirectories::with_prefix("stillpoint").get_cache_home() else {
        return compile();
    };
    let path = folder.join(format!("libc-{:016x}", hash(inputs)));
    if let Some(object) = read(&path) {
        return Ok(object);
    }
    let object = compile()?;
    let _ = write(&folder, &path, &object);
    Ok(object)
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn read(path: &Path) -> Option<Vec<u8>> {
    let bytes = fs::read(path).ok()?;
    let (object, sum) = bytes.split_last_chunk()?;
    (hash(object) == u64::from_le_bytes(*sum)).then(|| object.to_vec())
}

/// Another run may be reading the file, so it appears all at once.
fn write(folder: &Path, path: &Path, object: &[u8]) -> Result<()> {
    fs::create_dir_all(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(&[object, &hash(object).to_le_bytes()].concat())?;
    file.persist(path)?;
    Ok(())
}
