//! Tells gdb and `perf` about the code that `run` compiles.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::process;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use stillpoint_bpf::Program;
use stillpoint_inspect::Listing;
use stillpoint_supervisor::protocol::ExecutionTier;

use crate::arguments::ObserverArgs;
use crate::input::ProgramFile;
use crate::lines::EbpfLines;
use crate::{gdb, output};

/// What the user asked for, and the program's file. Both tools watch the whole process.
static WANTED: OnceLock<(ObserverArgs, String)> = OnceLock::new();

/// Has the program of `input` announced when it is loaded.
pub fn enable(wanted: ObserverArgs, input: &ProgramFile, tier: ExecutionTier) -> Result<()> {
    if !wanted.debug && !wanted.perf_map {
        return Ok(());
    }
    ensure!(
        tier.compiler().is_some(),
        "the interpreter makes no code for gdb or perf to see: choose --tier opt or fast"
    );
    ensure!(
        input.source().is_ebpf(),
        "--debug and --perf-map are for eBPF. IR can be linked into a program, with `compile --emit obj`"
    );
    WANTED.get_or_init(|| (wanted, output::name(&input.path)));
    Ok(())
}

pub fn want_all_lines() -> bool {
    WANTED.get().is_some()
}

/// The code stays where it is until the command ends, so nothing is ever taken back.
pub fn announce<C>(program: &Program<'static, C>) -> Result<()> {
    let Some((wanted, path)) = WANTED.get() else { return Ok(()) };
    let (code, (stack_maps, lines)) =
        program.machine_code().zip(program.tables()).context("the program has no code")?;
    let listing = |names| Listing::from_parts(code, stack_maps, lines, names);
    let address = code.as_ptr().addr() as u64;
    if wanted.perf_map {
        write_perf_map(&listing(names_for_perf(program))?.perf_map(address).to_string())?;
    }
    if wanted.debug {
        let listing = listing(program.function_names().collect())?;
        gdb::register(listing.symbol_file(address, &EbpfLines { path: path.clone(), program })?);
    }
    Ok(())
}

/// The linker's code that calls `main` goes by that name too: once `main` is inlined there, nothing may be
/// left to tell the two apart. gdb must not get those names, or it would stop twice.
fn names_for_perf<'p, C>(program: &'p Program<'static, C>) -> Vec<&'p str> {
    let mut names: Vec<&str> = program.function_names().collect();
    for (function, (_, entry, _)) in program.entry_functions().zip(program.entries()) {
        if let name @ &mut "" = &mut names[function as usize] {
            *name = entry;
        }
    }
    names
}

fn write_perf_map(text: &str) -> Result<()> {
    // `perf` looks nowhere else. Anyone may have put a link there, so the file must be a new one.
    let path = format!("/tmp/perf-{}.map", process::id());
    let _ = fs::remove_file(&path);
    let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path);
    file.and_then(|mut file| file.write_all(text.as_bytes())).context(path)
}
