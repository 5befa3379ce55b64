//! The command line. The shell's commands share its groups of options.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args, Parser, ValueEnum};
use stillpoint_codegen::Compiler;
use stillpoint_supervisor::protocol::{
    EntrySpec, ExecutionTier, GlobalsMode, LoadOptions, ProgramType,
};

use crate::input;
use crate::toolchain::ClangArgs;

/// The kernel uses the RAM below the machine's devices, which start at 3 GiB.
pub const RAM: RangeInclusive<usize> = 32 << 20..=3 << 30;
/// The CPUs that it runs on.
pub const CPUS: RangeInclusive<usize> = 1..=16;

const FILES: &str = "\
A FILE is read by its extension:
  .c    C, through clang ($CLANG, or the newest on PATH)
  .o    an eBPF ELF object
  .a    an archive of those, as `build` writes
  .s    eBPF assembly
  .bin  raw eBPF instructions
  .sir  the IR as text
  .lox  a script in Lox
Several .c, .o and .a files are linked, with what they use of libc.

Exit status: 0 it ran, 1 the input was refused, 2 wrong usage, 3 the program faulted";

/// Compile and run garbage-collected eBPF, on the host or in a bare-metal kernel.
#[derive(Parser)]
#[command(name = "stillpoint", version, after_help = FILES, args_override_self = true)]
pub enum Command {
    /// Compile a program and run it on the host
    #[command(after_help = FILES)]
    Run {
        /// The program
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        options: RunArgs,
        #[command(flatten)]
        observers: ObserverArgs,
    },
    /// Compile and run a program inside the kernel, or open the kernel's shell
    #[command(after_help = FILES)]
    #[command(group = for_file())]
    Boot {
        /// The program; without one, the shell starts
        #[arg(value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Show and carry out the shell's commands in this file, up to the first that fails
        #[arg(long, value_name = "FILE", conflicts_with = "files")]
        script: Option<PathBuf>,
        #[command(flatten)]
        options: RunArgs,
        #[command(flatten)]
        qemu: QemuArgs,
    },
    /// Compile a program, and show or save the result
    #[command(after_help = FILES)]
    Compile(CompileArgs),
    /// Compile and link C, into a file that any host can load without clang
    Build {
        /// The program's .c, .o and .a files
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Write to this file, whose name should end in .a
        #[arg(short, long, value_name = "OUT")]
        output: PathBuf,
        #[command(flatten)]
        clang: ClangArgs,
    },
    /// Print stillpoint.h, or write all the headers to a folder
    Header {
        /// The folder, for clang's -isystem
        folder: Option<PathBuf>,
    },
    /// Write a capture of made-up TCP and UDP traffic, to try packet programs on
    Traffic {
        /// How many packets
        packets: usize,
        /// Picks one of many such captures
        #[arg(long, value_name = "N", default_value_t = 0)]
        seed: u64,
        /// Write to this file, not to standard output
        #[arg(short, long, value_name = "OUT")]
        output: Option<PathBuf>,
    },
}

/// The options of `boot` that need a file. The shell would ignore them, since its commands have their own.
fn for_file() -> ArgGroup {
    let options = RunArgs::augment_args(clap::Command::new(""));
    let ids = options.get_arguments().map(|option| option.get_id().clone());
    ArgGroup::new("for_file").args(ids).multiple(true).requires("files")
}

/// How `run` and `boot` call a program.
#[derive(Args)]
pub struct RunArgs {
    /// The function to call [default: `entry`, `main`, or the only program]
    #[arg(long, value_name = "NAME")]
    pub entry: Option<String>,
    /// The contents of the memory that the entry gets [default: 1 MiB of zeros]
    #[arg(long, value_name = "FILE", conflicts_with = "pcap")]
    pub mem: Option<PathBuf>,
    /// Cancel a call of the program after this many milliseconds
    #[arg(long, value_name = "MS", value_parser = milliseconds)]
    pub timeout: Option<Duration>,
    /// Print key=value lines on standard error
    #[arg(long)]
    pub stats: bool,
    /// Call an XDP program, a tc program or a socket filter on each packet of a pcap or pcapng file (`-` is standard input), and print the verdicts
    #[arg(long, value_name = "FILE")]
    pub pcap: Option<PathBuf>,
    /// Also call this function for each second that passes in the capture
    #[arg(long, value_name = "NAME", requires = "pcap")]
    pub timer: Option<String>,
    /// Save the packets whose verdict is `tx` as a pcap file
    #[arg(long, value_name = "OUT", requires = "pcap")]
    pub transmitted: Option<PathBuf>,
    /// Save every packet as the program left it, as a pcap file
    #[arg(long, value_name = "OUT", requires = "pcap")]
    pub save: Option<PathBuf>,
    /// Write each record of a ring buffer or perf event array as a line MAP:HEX
    #[arg(long, value_name = "FILE")]
    pub events: Option<PathBuf>,
    /// Set a map entry first, with key and value as hex bytes in memory order; commas part the values of several CPUs
    #[arg(long = "map", value_name = "NAME:KEY=VALUE", value_parser = MapEntry::parse)]
    pub maps: Vec<MapEntry>,
    /// Afterwards print the maps' entries on standard error, in the form that --map takes
    #[arg(long)]
    pub show_maps: bool,
    /// Afterwards print the global variables on standard error, in the form that --set takes
    #[arg(long)]
    pub show_globals: bool,
    #[command(flatten)]
    pub load: LoadArgs,
}

/// The tools that `run` tells about the compiled code.
#[derive(Args)]
pub struct ObserverArgs {
    /// Tell gdb about the code, so that it can stop on the program's lines
    #[arg(long)]
    pub debug: bool,
    /// Write the names of the functions to /tmp/perf-PID.map, for perf
    #[arg(long)]
    pub perf_map: bool,
}

/// How a program is compiled.
#[derive(Args)]
pub struct CodeArgs {
    /// The optimising compiler, the fast one, or the interpreter
    #[arg(long, default_value = "opt", ignore_case = true, value_parser = one_of(ExecutionTier::ALL, ExecutionTier::name))]
    pub tier: ExecutionTier,
    /// The type of program of the functions whose sections name none
    #[arg(long = "type", value_name = "TYPE", ignore_case = true, value_parser = one_of(ProgramType::ALL, ProgramType::name))]
    program_type: Option<ProgramType>,
    /// Leave out memory checks
    #[arg(long)]
    pub unchecked: bool,
    /// Leave out the defences against speculation. Memory checks stay
    #[arg(long)]
    pub trusted: bool,
    /// Harden the code: endbr64, retpolines and blinded constants, and masks even if it is trusted
    #[arg(long)]
    pub harden: bool,
    /// The memory that the compile of eBPF may work with [default: 2G]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub max_compile: Option<usize>,
    /// Stop a call after about this many instructions, the same way each time
    #[arg(long, value_name = "N")]
    fuel: Option<u64>,
    /// Give a global, a `const volatile` setting or a `__kconfig` extern its bytes, in memory order; repeatable
    #[arg(long = "set", value_name = "NAME=HEX", value_parser = global)]
    globals: Vec<(String, Vec<u8>)>,
    /// Give a map its size, where `*` is every map that states none; repeatable
    #[arg(long, value_name = "MAP=N", value_parser = max_entries)]
    max_entries: Vec<(String, u32)>,
    /// Start a program array with a function at a key, or a map of maps with a map; repeatable
    #[arg(long = "member", value_name = "MAP:KEY=NAME", value_parser = member)]
    members: Vec<(String, Vec<u8>, String)>,
    /// The host's types for CO-RE, such as /sys/kernel/btf/vmlinux [default: Linux's packet types]
    #[arg(long, value_name = "FILE")]
    pub btf: Option<PathBuf>,
}

/// How a program is compiled, and what its instance may use.
#[derive(Args)]
pub struct LoadArgs {
    #[command(flatten)]
    pub code: CodeArgs,
    /// All the memory that the collector may use, such as 64M
    #[arg(long, value_name = "SIZE", default_value = "256M", value_parser = size)]
    pub heap: usize,
    /// With several CPUs: one set of globals that takes a packet at a time, a set and a heap for each CPU, or one set that all use at once, as in Linux
    #[arg(long = "globals", value_name = "MODE", default_value = "single", ignore_case = true, value_parser = one_of(GlobalsMode::ALL, GlobalsMode::name))]
    globals_mode: GlobalsMode,
    /// The size of a program's data sections [default: 64M]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_globals: Option<usize>,
    /// All the memory that its maps may take [default: 256M]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_maps: Option<usize>,
    /// The records of the map values that it looks up in one call [default: 64M]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_loans: Option<usize>,
    /// Verify the heap and move every object at every Nth allocation or poll
    #[arg(long, value_name = "N", value_parser = positive)]
    pub gc_stress: Option<NonZeroU32>,
    #[command(flatten)]
    pub clang: ClangArgs,
}

impl CodeArgs {
    /// The options for code that will not run.
    pub fn options(&self) -> Result<LoadOptions> {
        let CodeArgs { tier, unchecked, trusted, harden: hardened, max_compile, fuel, .. } = *self;
        Ok(LoadOptions {
            tier,
            unchecked,
            trusted,
            hardened,
            max_compile,
            fuel,
            program_type: self.program_type,
            globals: self.globals.clone(),
            max_entries: self.max_entries.clone(),
            members: self.members.clone(),
            btf: self.btf.as_deref().map(input::read).transpose()?,
            ..LoadOptions::default()
        })
    }
}

impl LoadArgs {
    pub fn options(&self, entries: Vec<EntrySpec>) -> Result<LoadOptions> {
        let LoadArgs { heap, gc_stress, max_globals, max_maps, max_loans, .. } = *self;
        let code = LoadOptions { globals_mode: self.globals_mode, ..self.code.options()? };
        Ok(LoadOptions { entries, heap, gc_stress, max_globals, max_maps, max_loans, ..code })
    }

    /// The heap and the other limits that the user gave, together.
    pub fn bytes(&self) -> usize {
        let limits = [self.code.max_compile, self.max_globals, self.max_maps, self.max_loans];
        limits.into_iter().flatten().fold(self.heap, usize::saturating_add)
    }
}

/// The machine that the kernel runs on.
#[derive(Args)]
pub struct QemuArgs {
    /// The machine's memory, from 32M to 3G [default: 1G more than each CPU's limits and inputs]
    #[arg(long, value_name = "SIZE", value_parser = ram)]
    pub ram: Option<usize>,
    /// The machine's CPUs, over which packets are spread by flow
    #[arg(long, value_name = "N", default_value = "1", value_parser = cpus)]
    pub cpus: usize,
    /// Boot this image, not the one inside the command
    #[arg(long, value_name = "ELF")]
    pub kernel: Option<PathBuf>,
    /// Give up on a kernel that does not boot, or hangs, for this many milliseconds
    #[arg(long, value_name = "MS", default_value = "30000", value_parser = milliseconds)]
    pub boot_timeout: Duration,
}

/// What `compile` makes.
#[derive(Args)]
pub struct CompileArgs {
    /// The program
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// What to write [default: by OUT's extension; else `asm`, unless a report is asked for]
    #[arg(long, ignore_case = true)]
    emit: Option<Emit>,
    /// Print each function after this pass
    #[arg(long, value_name = "PASS", value_parser = passes())]
    pub print_after: Option<String>,
    /// Write to this file, not to standard output
    #[arg(short, long, value_name = "OUT")]
    pub output: Option<PathBuf>,
    /// The function to compile for [default: `entry`, `main`, or all programs]
    #[arg(long, value_name = "NAME")]
    pub entry: Option<String>,
    /// Decode the emitted bytes, and prove that their stack maps are exact
    #[arg(long)]
    pub check: bool,
    /// Print key=value lines on standard error
    #[arg(long)]
    pub stats: bool,
    /// Make code for every x86-64 processor, not for this one
    #[arg(long)]
    pub portable: bool,
    #[command(flatten)]
    pub code: CodeArgs,
    #[command(flatten)]
    pub clang: ClangArgs,
}

impl CompileArgs {
    /// What to write, if anything.
    pub fn emit(&self) -> Option<Emit> {
        let reports = self.stats || self.check || self.print_after.is_some();
        self.emit.or(match self.output.as_deref().map(Path::extension) {
            Some(Some(extension)) if extension == "o" => Some(Emit::Obj),
            Some(Some(extension)) if extension == "sir" => Some(Emit::Ir),
            None if reports => None,
            _ => Some(Emit::Asm),
        })
    }
}

/// An output of `compile`.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Emit {
    /// The IR that the compiler is given, as a .sir file
    Ir,
    /// The machine code, with the roots beside each safepoint
    Asm,
    /// Only the safepoints and their roots
    Stackmaps,
    /// An ELF object for the system's linker
    Obj,
}

/// One `--map`.
#[derive(Clone)]
pub struct MapEntry {
    pub map: String,
    pub key: HexBytes,
    pub values: MapValues,
}

impl MapEntry {
    fn parse(text: &str) -> Result<MapEntry> {
        let (map, key, value) = map_key_rest(text, "ports:16000000=0100")?;
        Ok(MapEntry { map, key, values: map_values(value)? })
    }
}

/// The parts of `MAP:KEY=REST`. An error shows the `example`.
fn map_key_rest<'t>(text: &'t str, example: &str) -> Result<(String, HexBytes, &'t str)> {
    let parts = text.split_once(':').and_then(|(map, rest)| Some((map, rest.split_once('=')?)));
    let (map, (key, rest)) = parts.with_context(|| format!("write it as in {example}"))?;
    Ok((map.trim().into(), bytes(key)?, rest))
}

/// A key or a value of a map.
pub type HexBytes = Box<[u8]>;

/// The value of a key, or that of each CPU.
pub type MapValues = Box<[HexBytes]>;

/// Hex bytes with commas between CPUs, or `@` and the name of a member of a program array or a map of maps.
pub fn map_values(text: &str) -> Result<MapValues> {
    match text.trim().strip_prefix('@') {
        Some(name) => Ok([stillpoint_bpf::member_id(name).into()].into()),
        None => text.split(',').map(bytes).collect(),
    }
}

/// Hex bytes in memory order, which spaces may separate.
pub fn bytes(text: &str) -> Result<HexBytes> {
    let digits: String = text.split_whitespace().collect();
    let advice = "write two hex digits for each byte, in memory order and without 0x";
    hex::decode(digits).map(Into::into).map_err(|_| anyhow!("`{text}` is not bytes: {advice}"))
}

fn global(text: &str) -> Result<(String, Vec<u8>)> {
    let (name, value) = text.split_once('=').context("write it as in port=1600")?;
    Ok((name.trim().into(), bytes(value)?.into()))
}

fn member(text: &str) -> Result<(String, Vec<u8>, String)> {
    let (map, key, name) = map_key_rest(text, "programs:01000000=parse_ipv4")?;
    Ok((map, key.into(), name.trim().into()))
}

fn max_entries(text: &str) -> Result<(String, u32)> {
    let (name, count) = text.split_once('=').context("write it as in flows=65536")?;
    Ok((name.trim().into(), positive(count.trim())?.into()))
}

/// A number of milliseconds.
pub fn milliseconds(text: &str) -> Result<Duration> {
    Ok(Duration::from_millis(text.parse::<u32>().context("write a number of milliseconds")?.into()))
}

fn size(text: &str) -> Result<usize> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text);
    Ok(bytes.context("write a size as in 4096, 512K, 64M or 1G")?.try_into()?)
}

fn ram(text: &str) -> Result<usize> {
    let (bytes, least, most) = (size(text)?, RAM.start() >> 20, RAM.end() >> 30);
    ensure!(RAM.contains(&bytes), "it must be from {least}M to {most}G");
    Ok(bytes)
}

fn cpus(text: &str) -> Result<usize> {
    let count = text.parse().ok().filter(|count| CPUS.contains(count));
    count.with_context(|| format!("it must be from {} to {}", CPUS.start(), CPUS.end()))
}

fn positive(text: &str) -> Result<NonZeroU32> {
    NonZeroU32::new(text.parse()?).context("it must be 1 or more")
}

fn passes() -> PossibleValuesParser {
    let passes = Compiler::passes(stillpoint_codegen::Tier::Opt);
    PossibleValuesParser::new(passes.chain(["all"]))
}

/// Takes one of `all` by its `name`, in any letter case.
fn one_of<T: Copy + Send + Sync + 'static, const N: usize>(
    all: [T; N],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(all.map(name)).try_map(move |given| {
        all.into_iter().find(|&it| given.eq_ignore_ascii_case(name(it))).context("no such value")
    })
}
