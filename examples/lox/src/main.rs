//! The command `lox`, which runs a script in a process.

use std::cell::RefCell;
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;
use std::{fmt, fs, thread};

use clap::Parser;
use stillpoint_alloc::{CodeHeap, System};
use stillpoint_lox::{Options, Platform, Program, Vm};
use stillpoint_runtime::Registry;

const STACK_BYTES: usize = 128 << 20;
const CODE_BYTES: usize = 64 << 20;

/// The exit statuses of `sysexits.h`, as the book has them.
const SYNTAX_ERROR: u8 = 65;
const RUNTIME_ERROR: u8 = 70;
const IO_ERROR: u8 = 74;

/// Runs a script in Lox, the language of the book Crafting Interpreters
#[derive(Parser)]
#[command(name = "lox", version)]
struct Arguments {
    /// The script
    file: PathBuf,
    /// Compile nothing
    #[arg(long, conflicts_with_all = ["threshold", "fail_guards"])]
    interpret: bool,
    /// Compile after so many calls or iterations. With 0, compile everything at once
    #[arg(long, value_name = "N", default_value_t = Options::default().threshold)]
    threshold: u32,
    /// Make guards fail at random
    #[arg(long, value_name = "SEED")]
    fail_guards: Option<u64>,
    /// Verify the heap and move every object, at every Nth allocation
    #[arg(long, value_name = "N")]
    gc_stress: Option<NonZeroU64>,
    /// The most memory that the heap takes
    #[arg(long, value_name = "SIZE", default_value = "4G", value_parser = size)]
    heap: u64,
    /// Show what the JIT and the collector did
    #[arg(long)]
    stats: bool,
}

fn size(text: &str) -> Result<u64, parse_size::Error> {
    parse_size::Config::new().with_binary().parse_size(text)
}

struct Process {
    output: RefCell<BufWriter<StdoutLock<'static>>>,
    start: Instant,
}

impl Platform for Process {
    fn write(&self, text: &str) -> fmt::Result {
        self.output.borrow_mut().write_all(text.as_bytes()).map_err(|_| fmt::Error)
    }

    fn clock(&self) -> f64 {
        self.start.elapsed().as_secs_f64()
    }
}

/// An exit status, and what to say.
type Failure = (u8, String);

fn failure<E: fmt::Display>(status: u8, prefix: impl fmt::Display) -> impl FnOnce(E) -> Failure {
    move |error| (status, format!("{prefix}{error}"))
}

fn run(arguments: &Arguments) -> Result<(), Failure> {
    let file = arguments.file.display();
    let bytes = fs::read(&arguments.file).map_err(failure(IO_ERROR, format!("lox: {file}: ")))?;
    // A byte order mark may name another encoding.
    let (source, encoding, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    if is_damaged {
        eprintln!(
            "lox: {file}: warning: bytes that are not {} are read as U+FFFD",
            encoding.name()
        );
    }
    let program = Program::parse(&source).map_err(failure(SYNTAX_ERROR, ""))?;
    let options = Options {
        compiler: Options::default().compiler.filter(|_| !arguments.interpret),
        threshold: arguments.threshold,
        heap_bytes: arguments.heap as usize,
        stack_bytes: STACK_BYTES,
        gc_stress: arguments.gc_stress,
        failing_guards: arguments.fail_guards,
        ..Options::default()
    };
    // Standard output has a buffer of one line, which is all that a terminal wants.
    let buffer = if io::stdout().is_terminal() { 0 } else { 8 << 10 };
    let output = RefCell::new(BufWriter::with_capacity(buffer, io::stdout().lock()));
    let process = Process { output, start: Instant::now() };

    let code = CodeHeap::mapped(CODE_BYTES).map_err(failure(RUNTIME_ERROR, "lox: "))?;
    let registry = Registry::new(&System, &code);
    let vm = Vm::new(&program, &process, &System, &registry, options);
    let vm = vm.map_err(failure(RUNTIME_ERROR, "lox: "))?;
    // SAFETY: `main` has made a stack of that size, and the target is this processor.
    let outcome = unsafe { vm.run() };
    let flushed = process.output.borrow_mut().flush();
    if arguments.stats {
        eprintln!("{}", vm.stats());
    }
    outcome.map_err(failure(RUNTIME_ERROR, ""))?;
    flushed.map_err(failure(IO_ERROR, "lox: standard output: "))
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let builder = thread::Builder::new().stack_size(STACK_BYTES + 2 * Vm::STACK_RESERVE);
    let outcome = match builder.spawn(move || run(&arguments)) {
        Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(error) => Err((RUNTIME_ERROR, format!("lox: no stack: {error}"))),
    };
    let Err((status, message)) = outcome else { return ExitCode::SUCCESS };
    eprintln!("{message}");
    status.into()
}
