//! Boots Debian's Linux in QEMU, with no network, and has it follow scripts.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use stillpoint_tests::{debian, repository, skip};

use crate::script::Case;

/// Debian has one of these packages for each point release.
const KERNELS: &str = r"^linux-image-6\.12\.[0-9]+.*-cloud-amd64$";
/// No run comes near it. It only keeps a guest that hangs from holding up the tests.
const SECONDS: &str = "600";

fn run(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

fn kernel() -> Option<PathBuf> {
    let boot = debian::newest(KERNELS, "linux-6.12")?.join("boot");
    let mut files = fs::read_dir(boot).unwrap().map(|file| file.unwrap().path());
    Some(files.find(|it| it.file_name().unwrap().to_string_lossy().starts_with("vmlinuz")).unwrap())
}

/// Writes the guest's files into `folder`, and packs them as `initramfs`.
fn pack(cases: &[Case], folder: &Path) {
    let init = repository().join("host-tests/tests/linux/init.c");
    run(Command::new("cc")
        .args(["-O1", "-static", "-o", "init"])
        .arg(init)
        .args(["-lbpf", "-lelf", "-lz"])
        .current_dir(folder));
    fs::create_dir(folder.join("sys")).unwrap();
    let (mut script, mut list) = (String::new(), String::from("init\nscript\nsys\n"));
    for (number, case) in cases.iter().enumerate() {
        fs::write(folder.join(format!("{number}.o")), &case.object).unwrap();
        script += &format!("case /{number}.o\n{case}");
        list += &format!("{number}.o\n");
    }
    fs::write(folder.join("script"), script).unwrap();
    fs::write(folder.join("list"), list).unwrap();
    let list = File::open(folder.join("list")).unwrap();
    run(Command::new("cpio")
        .args(["--create", "--format=newc", "--file=initramfs"])
        .stdin(list)
        .current_dir(folder));
}

/// What Linux makes of each case, as lines. If something that it needs is missing, that is a [`skip`].
pub fn transcripts(cases: &[Case]) -> Option<Vec<Vec<String>>> {
    let (kernel, folder) = (kernel()?, tempfile::tempdir().unwrap());
    if Command::new("cpio").arg("--version").output().is_err() {
        skip("cpio is not installed");
        return None;
    }
    pack(cases, folder.path());
    run(Command::new("timeout")
        .args([
            SECONDS,
            "qemu-system-x86_64",
            "-nodefaults",
            "-nic",
            "none",
            "-display",
            "none",
            "-no-reboot",
            "-m",
            "512",
        ])
        .args(["-serial", "file:console", "-debugcon", "file:transcript", "-initrd", "initramfs"])
        .args([
            "-append",
            "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests",
            "-kernel",
        ])
        .arg(kernel)
        .stdin(Stdio::null())
        .current_dir(&folder));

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
