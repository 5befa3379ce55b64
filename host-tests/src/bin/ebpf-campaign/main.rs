//! Compares the engines on many generated eBPF programs, and shrinks each one that differs.
//!
//! ```text
//! ebpf-campaign [--seed FIRST] [--programs COUNT] [--failures MOST]   run a campaign
//! ebpf-campaign --seed N --print                                      print one program
//! ebpf-campaign --seed N FILE.s                                       compare on one file
//! ```
//!
//! `STILLPOINT_ENGINES` chooses the engines. Programs run in child processes, so a crash or a hang
//! is a failure like any other. So is a campaign in which too few programs are compared in full.

use std::collections::BTreeMap;
use std::error::Error;
use std::io::{self, BufRead, BufReader, PipeWriter, Write};
use std::ops::Range;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};
use std::{fs, panic, ptr};

use stillpoint_tests::bpf::differential::{
    Comparison, PATIENCE, are_enough, compare, link, shrink,
};
use stillpoint_tests::bpf::{Engine, generate};

/// Longer than a call is given, so that only a compile or a run that ignores its cancel hangs.
const HANG_SECONDS: libc::time_t = 4 * PATIENCE.as_secs() as libc::time_t;

/// Kills this process once it has used `HANG_SECONDS` more of CPU time.
fn restart_hang_timer() {
    let time = |tv_sec| libc::timeval { tv_sec, tv_usec: 0 };
    let timer = libc::itimerval { it_interval: time(0), it_value: time(HANG_SECONDS) };
    // SAFETY: the timer is valid, and the old one is not asked for.
    unsafe { libc::setitimer(libc::ITIMER_VIRTUAL, &timer, ptr::null_mut()) };
}

/// The lines that `body` writes in a child process, and how that died if it did.
fn isolated(body: impl FnOnce(&mut PipeWriter) -> io::Result<()>) -> (Vec<String>, Option<String>) {
    let (reader, mut writer) = io::pipe().expect("a pipe");
    // SAFETY: this process has one thread.
    let child = unsafe { libc::fork() };
    assert!(child >= 0, "cannot fork");
    if child == 0 {
        let log = writer.try_clone().expect("a second handle");
        panic::set_hook(Box::new(move |panic| {
            let _ = writeln!(&log, "{panic}");
            std::process::abort();
        }));
        restart_hang_timer();
        std::process::exit(body(&mut writer).is_err().into());
    }
    drop(writer);
    let (lines, mut status) = (BufReader::new(reader).lines().map_while(Result::ok).collect(), 0);
    // SAFETY: `child` is ours, and `status` is writable.
    unsafe { libc::waitpid(child, &mut status, 0) };
    let status = ExitStatus::from_raw(status);
    let death = match status.signal() {
        Some(libc::SIGVTALRM) => "it hangs".into(),
        _ => format!("it ends with {status}"),
    };
    (lines, (!status.success()).then_some(death))
}

/// What is wrong with `engine` on `source`, if anything.
fn failure(source: &str, seed: u64, engine: Engine) -> Option<String> {
    let (lines, death) = isolated(|out| match compare(source, seed, &[engine]) {
        Comparison::Different(_, text) => writeln!(out, "{text}"),
        _ => Ok(()),
    });
    Some(lines.into_iter().chain(death).collect::<Vec<_>>().join("\n"))
        .filter(|text| !text.is_empty())
}

/// Prints the first engine that fails on `source`, with a shrunk program. Gives whether one does.
fn report(source: &str, seed: u64, engines: &[Engine]) -> bool {
    let failing = |&engine| Some((engine, failure(source, seed, engine)?));
    if link(source).is_err() {
        println!("# it does not assemble or link");
        return true;
    }
    let Some((engine, original)) = engines.iter().find_map(failing) else { return false };
    // Keeping to one sort of failure stops a wrong result from turning into a slow hang.
    let sort = |text: &str| text.split(' ').next().map(String::from);
    let is_alike = |shorter: &str| {
        link(shorter).is_ok()
            && failure(shorter, seed, engine).is_some_and(|text| sort(&text) == sort(&original))
    };
    let small = if original == "it hangs" { source.into() } else { shrink(source, is_alike) };
    println!("# seed {seed} on {engine:?}");
    failure(&small, seed, engine).unwrap_or(original).lines().for_each(|line| println!("# {line}"));
    println!("{small}");
    true
}

/// Gives whether it passed.
fn campaign(mut seeds: Range<u64>, most_failures: u32, engines: &[Engine]) -> bool {
    const MARK: &str = "= ";
    let (mut tally, mut failures) = (BTreeMap::<String, u64>::new(), 0);
    while !seeds.is_empty() && failures < most_failures {
        let (lines, _) = isolated(|out| {
            for seed in seeds.clone() {
                restart_hang_timer();
                match compare(&generate::program(seed), seed, engines) {
                    Comparison::Different(..) => break,
                    comparison => out.write_all(format!("{MARK}{comparison:?}\n").as_bytes())?,
                }
            }
            Ok(())
        });
        for comparison in lines.iter().filter_map(|line| line.strip_prefix(MARK)) {
            *tally.entry(comparison.into()).or_default() += 1;
            seeds.next();
        }
        if let Some(seed) = seeds.next() {
            failures += 1;
            if !report(&generate::program(seed), seed, engines) {
                println!("# seed {seed} failed, but not when run alone");
            }
        }
    }
    println!("# {failures} failures before seed {}: {tally:?}", seeds.start);
    let all = tally.values().sum();
    let same = tally.iter().filter(|(name, _)| name.starts_with("Same")).map(|(_, n)| n).sum();
    if !are_enough(same, all) {
        println!("# only {same} of {all} programs were compared in full");
    }
    failures == 0 && are_enough(same, all)
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let mut arguments = pico_args::Arguments::from_env();
    let seed: u64 = arguments.opt_value_from_str("--seed")?.unwrap_or(0);
    let programs: u64 = arguments.opt_value_from_str("--programs")?.unwrap_or(100_000);
    let most_failures = arguments.opt_value_from_str("--failures")?.unwrap_or(1);
    let mut engines = Engine::selected();
    engines.retain(|&engine| engine != Engine::Interp);
    if engines.is_empty() || programs == 0 || most_failures == 0 {
        return Err("nothing to compare: there is no compiled engine, or a count is 0".into());
    }
    let failed = if arguments.contains("--print") {
        print!("{}", generate::program(seed));
        false
    } else if let Some(path) = arguments.opt_free_from_str::<PathBuf>()? {
        report(&fs::read_to_string(path)?, seed, &engines)
    } else {
        !campaign(seed..seed + programs, most_failures, &engines)
    };
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
