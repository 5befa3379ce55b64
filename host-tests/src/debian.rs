//! The files of Debian's packages, which tests fetch into `target` and never install.

use std::path::PathBuf;
use std::process::Command;

/// The folder with the files of `package`. A failure to fetch it is a [`skip`](crate::skip).
pub fn unpacked(package: &str) -> Option<PathBuf> {
    let pattern = package.replace('+', r"\+");
    folder_from(script("debian-files").args([package, &pattern]), package)
}

/// The same for Linux 6.12.
pub fn linux() -> Option<PathBuf> {
    folder_from(&mut script("linux-files"), "Linux")
}

/// The command for one of the repository's scripts.
pub fn script(name: &str) -> Command {
    Command::new(crate::repository().join("scripts").join(name))
}

fn folder_from(script: &mut Command, what: &str) -> Option<PathBuf> {
    let output = script.output().unwrap_or_else(|error| panic!("{script:?}: {error}"));
    let [folder, why] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    if !output.status.success() {
        crate::skip(&format!("cannot get Debian's {what}: {why}"));
        return None;
    }
    Some(folder.trim_end().into())
}
