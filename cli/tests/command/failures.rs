//! When QEMU or the kernel fails, the message says so, and no process is left.

use std::process::{Command, Stdio};
use std::{fs, thread};

use crate::support::{Folder, Outcome, assert_has, eventually};

/// A folder with a stand-in for QEMU, which notes its process id and then runs `script`.
fn with_qemu(script: &str) -> Folder {
    Folder::new()
        .with("p.s", "exit")
        .with_program("qemu", &format!("echo $$ >id; mv id pid; {script}"))
}

const REAL: &str = r#"exec qemu-system-x86_64 "$@""#;

fn boot(folder: &Folder, arguments: &str) -> Command {
    let mut command = folder.command(&format!("boot {arguments}"));
    command.env("QEMU", folder.path("qemu"));
    command
}

fn is_running(folder: &Folder) -> bool {
    let pid = String::from_utf8(folder.read("pid")).unwrap();
    fs::read_to_string(format!("/proc/{}/stat", pid.trim())).is_ok_and(|stat| !stat.contains(") Z"))
}

#[test]
fn a_missing_qemu_is_named_with_its_package() {
    let folder = Folder::new().with("p.s", "exit");
    let outcome = Outcome::of(folder.command("boot p.s").env("PATH", "").env_remove("QEMU"), "");
    outcome.exits(1, &["qemu-system-x86_64 was not found", "apt install qemu-system-x86"]);
}

#[test]
fn a_qemu_that_fails_is_quoted() {
    let folder = with_qemu(&format!("{REAL} -device no-such-card"));
    Outcome::of(&mut boot(&folder, "p.s"), "").exits(1, &["QEMU stopped", "no-such-card"]);
}

#[test]
fn a_hung_boot_is_given_up() {
    // With -S the CPU never starts.
    let folder = with_qemu(&format!("{REAL} -S"));
    let outcome = Outcome::of(&mut boot(&folder, "p.s --boot-timeout 2000"), "");
    outcome.exits(1, &["did not boot within 2000 ms"]);
    assert!(!is_running(&folder));
}

#[test]
fn a_kernel_that_hangs_is_given_up_and_one_that_is_busy_is_not() {
    let no_polls = "func @entry() {\n jump again\nagain:\n jump again\n}";
    let folder = with_qemu(REAL).with("p.sir", no_polls);
    let script = "load examples/mistakes.c\nrun mistakes spin --timeout 6000\n\
                  load p.sir\nrun p --timeout 1";
    thread::scope(|scope| {
        scope
            .spawn(|| folder.run("run p.sir --timeout 1").exits(3, &["timeout", "no poll"]).status);
        let outcome = Outcome::of(&mut boot(&folder, "--ram 64M --boot-timeout 5000"), script);
        outcome.exits(1, &["standard input:4", "the kernel hangs"]);
        assert_has(&outcome.stdout, &["mistakes: timeout"]);
    });
    assert!(!is_running(&folder));
}

#[test]
fn a_panic_is_reported_with_its_place() {
    let folder = with_qemu(REAL);
    let outcome = Outcome::of(&mut boot(&folder, ""), "panic");
    outcome.exits(1, &["the kernel panicked at", "main.rs:", "the host asked for it"]);
    assert!(!is_running(&folder));
}

#[test]
fn code_cannot_be_written_nor_data_run() {
    let program = "
        func @patch() {
            store [@patch], 0:i32
            return
        }
        func @leap(memory: i64) {
            store.8 [memory], 0xc3:i32
            call memory() as () leaf
            return
        }";
    let folder = Folder::new().with("p.sir", program);
    for entry in ["patch", "leap"] {
        folder
            .run(&format!("boot p.sir --entry {entry}"))
            .exits(1, &["kernel panicked", "page fault"]);
    }
}

#[test]
fn qemu_ends_with_a_command_that_is_killed() {
    let folder = with_qemu(REAL);
    let mut shell = boot(&folder, "").stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    eventually("QEMU to start", || folder.path("pid").exists());
    assert!(is_running(&folder));
    shell.kill().unwrap();
    shell.wait().unwrap();
    eventually("QEMU to end", || !is_running(&folder));
}

#[test]
fn the_only_network_is_the_commands_own_socket() {
    let folder = with_qemu(r#"echo "$*" >arguments"#);
    Outcome::of(&mut boot(&folder, "p.s"), "").exits(1, &["QEMU stopped"]);
    let arguments = String::from_utf8(folder.read("arguments")).unwrap();
    let networks: Vec<&str> =
        arguments.split(" -").filter(|it| it.starts_with("net") || it.starts_with("nic")).collect();
    assert!(
        matches!(networks[..], ["nic none", wire] if wire.starts_with("netdev socket,id=wire,fd="))
    );
}

#[test]
fn another_image_must_be_a_kernel() {
    let folder = Folder::new().with("p.s", "exit");
    folder.run("boot p.s --kernel p.s").exits(1, &["p.s is not a Stillpoint kernel"]);
    folder.run("boot p.s --ram 8G").exits(2, &["--ram", "must be from 32M to 3G"]);
}
