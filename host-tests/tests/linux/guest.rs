//! Boots Debian's Linux in QEMU, with no network, and has it follow scripts.

use std::fs;
use std::path::Path;
use std::process::Command;

use stillpoint_tests::{debian, repository, skip};

use crate::script::Case;

fn run(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

/// Writes the guest's files into `folder`.
fn fill(cases: &[Case], folder: &Path) {
    fs::create_dir_all(folder.join("sys")).unwrap();
    let init = repository().join("host-tests/tests/linux/init.c");
    run(Command::new("cc")
        .args(["-O1", "-static", "-o", "init"])
        .arg(init)
        .args(["-lbpf", "-lelf", "-lz"])
        .current_dir(folder));
    let mut script = String::new();
    for (number, case) in cases.iter().enumerate() {
        fs::write(folder.join(format!("{number}.o")), &case.object).unwrap();
        script += &format!("case /{number}.o\n{case}");
    }
    fs::write(folder.join("script"), script).unwrap();
}

/// What Linux makes of each case, as lines. If something that it needs is missing, that is a [`skip`].
pub fn transcripts(cases: &[Case]) -> Option<Vec<Vec<String>>> {
    debian::linux()?;
    if Command::new("cpio").arg("--version").output().is_err() {
        skip("cpio is not installed");
        return None;
    }
    let folder = tempfile::tempdir().unwrap();
    fill(cases, &folder.path().join("root"));
    let options = ["mitigations=off", "-debugcon", "file:transcript"];
    run(debian::script("linux-boot").arg(folder.path()).args(options));

    let [console, text] =
        ["console", "transcript"].map(|name| fs::read(folder.path().join(name)).unwrap());
    let text = String::from_utf8_lossy(&text);
    let Some(whole) = text.strip_suffix("end\n") else {
        let last: Vec<&str> = text.lines().rev().take(30).collect();
        let last: Vec<&str> = last.into_iter().rev().collect();
        panic!(
            "the guest stopped early:\n{}\n{}",
            last.join("\n"),
            String::from_utf8_lossy(&console)
        );
    };
    let lines =
        |text: &str| text.lines().filter(|line| !line.starts_with('#')).map(String::from).collect();
    Some(whole.split("case\n").skip(1).map(lines).collect())
}
