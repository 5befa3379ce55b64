//! What becomes of output that cannot be written, and of text that a terminal would obey.

use std::fs::File;
use std::io::{self, Read};
use std::process::Stdio;
use std::thread;

use crate::support::{Folder, MACHINES, Outcome, assert_has, pcap};
use crate::terminal::pseudo_terminal;

const ECHO: &str = "mov %r0, 3\nexit";

/// Runs the command with a standard output that nobody reads.
fn unread(folder: &Folder, arguments: &str) -> Outcome {
    let (_, writer) = io::pipe().unwrap();
    with_outputs(folder, arguments, writer.into(), Stdio::piped())
}

fn with_outputs(folder: &Folder, arguments: &str, stdout: Stdio, stderr: Stdio) -> Outcome {
    let output = folder.command(arguments).stdout(stdout).stderr(stderr).output().unwrap();
    Outcome::ended(arguments.into(), output)
}

/// All that the command shows on a terminal.
fn on_a_terminal(folder: &Folder, arguments: &str) -> String {
    let (mut screen, device) = pseudo_terminal();
    let reader = thread::spawn(move || {
        let mut shown = Vec::new();
        // The read ends with an error once the other side is closed.
        let _ = screen.read_to_end(&mut shown);
        String::from_utf8(shown).unwrap().replace("\r\n", "\n")
    });
    with_outputs(folder, arguments, device.try_clone().unwrap().into(), device.into());
    reader.join().unwrap()
}

#[test]
fn other_outputs_are_whole_when_the_reader_of_standard_output_leaves() {
    let capture = pcap(&vec![vec![7; 60]; 5000]);
    let folder = Folder::new().with("echo.s", ECHO).with("in", &capture);
    assert_eq!(unread(&folder, "run echo.s --pcap in --transmitted out").exits(0, &[]).stderr, "");
    assert!(folder.read("out") == capture);
    unread(&folder, "run echo.s --pcap in --stats").exits(0, &["calls=5000"]);
    unread(&folder, "run echo.s --stats").exits(0, &["calls=1"]);
    unread(&folder, "compile echo.s --print-after all --check -o out.o").exits(0, &["are exact"]);
    assert!(folder.read("out.o").starts_with(b"\x7fELF"));
}

#[test]
fn the_command_stops_quietly_when_nothing_that_it_makes_is_read() {
    let folder = Folder::new().with("echo.s", ECHO);
    assert_eq!(unread(&folder, "traffic 1000000000000").exits(0, &[]).stderr, "");
    let mut traffic =
        folder.command("traffic 1000000000000").stdout(Stdio::piped()).spawn().unwrap();
    let mut filter = folder.command("run echo.s --pcap -");
    filter.stdin(traffic.stdout.take().unwrap()).stdout(io::pipe().unwrap().1);
    assert!(filter.status().unwrap().success());
    drop(filter);
    assert!(traffic.wait().unwrap().success());
}

#[test]
fn a_failed_write_is_an_error_wherever_it_goes() {
    let folder = Folder::new().with("echo.s", ECHO).with("in", pcap(&[vec![7; 60]]));
    let full = || Stdio::from(File::create("/dev/full").unwrap());
    for saves in ["run echo.s --pcap in --transmitted", "compile echo.s -o", "traffic 1 -o"] {
        folder.run(&format!("{saves} /dev/full")).exits(1, &["/dev/full: No space"]);
        unread(&folder, &format!("{saves} /dev/stdout")).exits(1, &["/dev/stdout: Broken pipe"]);
    }
    for prints in ["run echo.s", "run echo.s --pcap in", "compile echo.s", "header", "traffic 1"] {
        with_outputs(&folder, prints, full(), Stdio::piped())
            .exits(1, &["standard output: No space"]);
    }
    with_outputs(&folder, "run echo.s --stats", Stdio::piped(), full()).exits(1, &[]);
}

/// Has an escape sequence in what it prints, in its source line and in its file's name.
const HOSTILE: &str = "#include <stillpoint.h>
    #line 1 \"file\\033[2J.c\"
    #warning \x1b[3J
    u64 entry(u8 *memory) {
        bpf_printk(\"%s\", \"a\\033]0;title\\007\\r\\302\\233\\tb\");
        return memory[1 << 20]; /* \x1b[1J */
    }";

#[test]
fn a_terminal_obeys_nothing_from_a_program_and_a_pipe_gets_it_as_it_is() {
    let folder = Folder::new().with("p.c", HOSTILE).with("script", "load p.c\nrun p\n");
    let commands = MACHINES.map(|machine| format!("{machine} p.c"));
    for command in commands.iter().map(String::as_str).chain(["boot --script script"]) {
        let shown = on_a_terminal(&folder, command).replace("\x1b[1m", "").replace("\x1b[0m", "");
        assert_has(&shown, &["a\\x1b]0;title\\x07\\x0d\\u{9b}\tb\n", "file\\x1b[2J.c"]);
        assert!(!shown.contains(['\x1b', '\x07', '\r', '\u{9b}']), "{shown:?}");
    }
    folder.run("run p.c").exits(3, &["a\x1b]0;title\x07\r\u{9b}\tb\n"]);
}

#[test]
fn printed_bytes_that_are_not_utf8_are_spelt_out() {
    let program = "#include <stillpoint.h>
        u64 entry(void) { bpf_printk(\"%s\", \"caf\\351 \\303\\251\"); return 0; }";
    Folder::new().with("p.c", program).run("run p.c").exits(0, &["caf\\xe9 é\n"]);
}

#[test]
fn a_terminal_gets_no_binary_output() {
    let folder = Folder::new().with("echo.s", ECHO).with("in", pcap(&[vec![0x1b; 60]]));
    for command in
        ["compile echo.s --emit obj", "traffic 1", "run echo.s --pcap in --transmitted /dev/stdout"]
    {
        let shown = on_a_terminal(&folder, command);
        assert!(shown.starts_with("stillpoint: ") && shown.contains("is not text"), "{shown:?}");
    }
}

#[test]
fn a_dash_is_standard_input_or_output_and_never_a_file() {
    let folder = Folder::new().with("p.s", "ldxb %r0, [%r1]\nexit");
    assert!(folder.run("compile p.s -o -").success().contains(" ret"));
    Outcome::of(&mut folder.command("run p.s --mem -"), "A").gives("0x41");
    folder.run("run p.s --events -").exits(1, &["standard output has the results"]);
    assert!(!folder.path("-").exists());
}
