//! The files of Debian's packages, which tests fetch into `target` and never install.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

/// The folder with the files of `package`. A failure to fetch it is a [`skip`](crate::skip).
pub fn unpacked(package: &str) -> Option<PathBuf> {
    cached(package, || Ok(package.into()))
}

/// The same for the package that has the highest number in its name, of those that match `pattern`. It is kept
/// under the name `folder`.
pub fn newest(pattern: &str, folder: &str) -> Option<PathBuf> {
    cached(folder, || {
        let found = output(Command::new("apt-cache").args(["search", "--names-only", pattern]))?;
        let names = found.lines().filter_map(|line| line.split(' ').next());
        Ok(names.max_by_key(|&name| (name.len(), name)).ok_or(io::ErrorKind::NotFound)?.into())
    })
}

fn cached(name: &str, package: impl FnOnce() -> io::Result<String>) -> Option<PathBuf> {
    let unpacked = crate::repository().join("target").join(name);
    if !unpacked.exists()
        && let Err(error) = package().and_then(|package| fetch(&package, &unpacked))
    {
        crate::skip(&format!("cannot get Debian's {name}: {error}"));
        return None;
    }
    Some(unpacked)
}

fn output(command: &mut Command) -> io::Result<String> {
    match command.output()? {
        output if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).into()),
        output => Err(io::Error::other(String::from_utf8_lossy(&output.stderr))),
    }
}

/// Several tests may do this at once, so the folder appears whole or not at all.
fn fetch(package: &str, unpacked: &Path) -> io::Result<()> {
    let target = unpacked.parent().expect("it is inside target");
    fs::create_dir_all(target)?;
    let folder = tempfile::tempdir_in(target)?;
    output(Command::new("apt-get").args(["download", package]).current_dir(&folder))?;
    let file = fs::read_dir(&folder)?.next().ok_or(io::ErrorKind::NotFound)??.path();
    output(Command::new("dpkg-deb").arg("--extract").arg(file).arg("files").current_dir(&folder))?;
    fs::rename(folder.path().join("files"), unpacked)
        .or_else(|e| if unpacked.exists() { Ok(()) } else { Err(e) })
}
