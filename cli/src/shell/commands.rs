//! The shell's commands, and the requests that each makes.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, Parser, ValueEnum};
use stillpoint_supervisor::protocol::{
    Action, EntrySpec, Global, Hook, Invocation, LoadOptions, MapContents, Packet, ProgramSpec,
    ProgramStats, ProgramSummary, ProgramType, Replacement, Request, VERDICTS,
};

use super::show;
use crate::arguments::{HexBytes, LoadArgs, MapValues, bytes, map_values, milliseconds};
use crate::boot::KernelClient;
use crate::capture::CaptureReader;
use crate::client::{Batch, Client, is_fault};
use crate::input::{self, ProgramFile};
use crate::report::{entry_lines, global_line, program_figures, result_line};
use crate::traffic::Traffic;
use crate::{compile, output};

/// A line of the shell.
#[derive(Parser)]
#[command(multicall = true, args_override_self = true)]
#[command(help_template = "{subcommands}\n\n`help COMMAND` gives a command's arguments.")]
pub enum ShellCommand {
    /// Send a host file to the kernel, which compiles it
    Load {
        /// A .c, .o, .a, .s, .bin, .sir or .lox file
        file: PathBuf,
        /// What to call the program [default: the file's name without its extension]
        #[arg(long)]
        name: Option<String>,
        #[command(flatten)]
        options: Loading,
    },
    /// Load a new version of a program, which takes over its hooks and maps between two packets
    Replace {
        program: String,
        file: PathBuf,
        /// Let this map start empty, as it must if the new one cannot hold its entries; repeatable
        #[arg(long = "discard", value_name = "MAP")]
        discarded: Vec<String>,
        #[command(flatten)]
        options: Loading,
    },
    /// Detach a program, and free its code and its heap
    Unload { program: String },
    /// List the programs, their entries and their hooks
    #[command(alias = "ls")]
    List,
    /// Call a program once, and print its result
    Run {
        program: String,
        /// The function to call [default: `entry`, or the only one]
        entry: Option<String>,
        /// A host file with the memory's contents [default: 1 MiB of zeros]
        #[arg(long, value_name = "FILE")]
        mem: Option<PathBuf>,
        /// Cancel the call after this many milliseconds
        #[arg(long, value_name = "MS", default_value = "30000", value_parser = milliseconds)]
        timeout: Duration,
    },
    /// Have a program called for every packet, or by the timer
    Attach {
        program: String,
        #[arg(ignore_case = true, default_value = "packets")]
        hook: HookName,
        /// The function to call [default: `entry`, or the only one that suits the hook]
        entry: Option<String>,
        /// For the timer, the milliseconds between calls
        #[arg(long, value_name = "MS", default_value = "1000", value_parser = milliseconds)]
        every: Duration,
        /// Cancel each call after this many milliseconds
        #[arg(long, value_name = "MS", default_value = "1000", value_parser = milliseconds)]
        timeout: Duration,
    },
    /// Take a program off its hooks
    Detach { program: String },
    /// Show a program's maps, or one of them
    Maps { program: String, map: Option<String> },
    /// Show the start of each of a program's global variables, or all of one
    Globals { program: String, name: Option<String> },
    /// Set a map entry, with key and value as hex bytes in memory order
    Set {
        #[command(flatten)]
        place: MapPlace,
        /// Hex bytes, with commas between CPUs; or @NAME for a function in a program array or a map in a map of maps
        #[arg(value_parser = map_values)]
        value: MapValues,
    },
    /// Remove a map entry
    Unset(MapPlace),
    /// Collect a program's whole heap
    Collect { program: String },
    /// Sum up a program's heap, collections and pauses
    Heap { program: String },
    /// Show all figures on a program, or with no program on the kernel's memory and packets
    Stats { program: Option<String> },
    /// Show the code that the kernel made, with the stack maps beside it
    #[command(alias = "disassemble")]
    Disasm {
        program: String,
        /// Show only this function
        function: Option<String>,
    },
    /// Send the packets of a pcap or pcapng file to the kernel's network card
    Send { file: PathBuf },
    /// Send made-up TCP and UDP traffic to the kernel's network card
    Traffic { packets: usize },
    /// Send made-up traffic without end, while other commands go on
    Flood {
        /// End it, and count its verdicts
        #[arg(long)]
        stop: bool,
    },
    /// Wait for some milliseconds, while the hooks go on
    Sleep {
        #[arg(value_parser = milliseconds)]
        ms: Duration,
    },
    /// Make the kernel panic, to see how that is reported
    Panic,
    /// Turn the machine off
    #[command(alias = "quit")]
    Exit,
}

#[derive(Args)]
pub struct Loading {
    /// A function that may be called; repeatable [default: all global functions]
    #[arg(long = "entry", value_name = "NAME")]
    entries: Vec<String>,
    #[command(flatten)]
    options: LoadArgs,
}

impl Loading {
    fn read(self, file: &Path) -> Result<(ProgramFile, LoadOptions)> {
        let entries =
            self.entries.into_iter().map(|name| EntrySpec::Function(Some(name))).collect();
        Ok((
            ProgramFile::read(&[file.to_owned()], &self.options.clang)?,
            LoadOptions { shows_events: true, ..self.options.options(entries)? },
        ))
    }
}

#[derive(Args)]
pub struct MapPlace {
    program: String,
    map: String,
    #[arg(value_parser = bytes)]
    key: HexBytes,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum HookName {
    /// Whichever of the next three the program's section names
    Packets,
    Xdp,
    Tc,
    Socket,
    Timer,
}

/// The kernel, and what lasts from one command to the next.
pub struct Shell {
    pub kernel: KernelClient,
    traffic: Traffic,
}

impl Shell {
    pub fn new(kernel: KernelClient) -> Shell {
        Shell { kernel, traffic: Traffic::new(0) }
    }

    /// The names of the loaded programs.
    pub fn names(&mut self) -> Result<Vec<String>> {
        let programs: Vec<ProgramSummary> = self.kernel.ask(Request::List)?;
        Ok(programs.into_iter().map(|program| program.name).collect())
    }

    /// Carries out one line, and prints what it gave. A program's fault is no error of the shell.
    pub fn execute(&mut self, line: &str) -> Result<ControlFlow<()>> {
        let mut words = shlex::split(line.trim()).context("a quotation mark is not closed")?;
        let Some(first) = words.first_mut() else { return Ok(ControlFlow::Continue(())) };
        first.make_ascii_lowercase();
        let answer = match ShellCommand::try_parse_from(words) {
            Ok(ShellCommand::Exit) => return Ok(ControlFlow::Break(())),
            Ok(command) => self.obey(command)?,
            Err(help) if !help.use_stderr() => help.to_string(),
            Err(error) => {
                Err(anyhow!("{}", error.to_string().trim_start_matches("error: ").trim()))?
            }
        };
        output::print(&answer)?;
        Ok(ControlFlow::Continue(()))
    }

    /// Gives the text to print.
    fn obey(&mut self, command: ShellCommand) -> Result<String> {
        let kernel = &mut self.kernel;
        let silent = |()| String::new();
        match command {
            ShellCommand::Load { file, name, options } => self.load(&file, name, options),
            ShellCommand::Replace { program, file, discarded, options } => {
                self.replace(&program, &file, options, discarded)
            }
            ShellCommand::Unload { program } => kernel.act(&program, Action::Unload).map(silent),
            ShellCommand::List => Ok(show::programs(&kernel.ask::<Vec<_>>(Request::List)?)),
            ShellCommand::Run { program, entry, mem, timeout } => {
                self.run(&program, Invocation { entry, timeout: Some(timeout) }, mem.as_deref())
            }
            ShellCommand::Attach { program, hook, entry, every, timeout } => {
                let hook = match hook {
                    HookName::Packets => Hook::Packets(None),
                    HookName::Xdp => Hook::Packets(Some(ProgramType::Xdp)),
                    HookName::Tc => Hook::Packets(Some(ProgramType::Tc)),
                    HookName::Socket => Hook::Packets(Some(ProgramType::Socket)),
                    HookName::Timer => Hook::Timer(every),
                };
                let call = Invocation { entry, timeout: Some(timeout) };
                kernel.act(&program, Action::Attach(hook, call)).map(silent)
            }
            ShellCommand::Detach { program } => kernel.act(&program, Action::Detach).map(silent),
            ShellCommand::Maps { program, map } => self.maps(&program, map.as_deref()),
            ShellCommand::Globals { program, name } => self.globals(&program, name.as_deref()),
            ShellCommand::Set { place, value } => self.update(&place, &value).map(silent),
            ShellCommand::Unset(place) => self.update(&place, &[]).map(silent),
            ShellCommand::Collect { program } => self.collect(&program),
            ShellCommand::Heap { program } => Ok(show::heap(&kernel.act(&program, Action::Stats)?)),
            ShellCommand::Stats { program: Some(program) } => {
                Ok(show::figures(program_figures(&kernel.act(&program, Action::Stats)?)))
            }
            ShellCommand::Stats { program: None } => Ok(show::kernel(&kernel.stats()?)),
            ShellCommand::Disasm { program, function } => {
                compile::listing(&kernel.act(&program, Action::Code)?, function.as_deref())
            }
            ShellCommand::Send { file } => {
                let file = not_standard_input(&file)?;
                send(kernel, CaptureReader::open(file)?.map(|record| Ok(record?.packet)))
            }
            ShellCommand::Traffic { packets } => {
                send(kernel, (&mut self.traffic).take(packets).map(Ok))
            }
            ShellCommand::Flood { stop: false } => kernel.start_flood(Traffic::new(1)).map(silent),
            ShellCommand::Flood { stop: true } => kernel.stop_flood().map(show::verdicts),
            ShellCommand::Sleep { ms } => {
                thread::sleep(ms);
                Ok(String::new())
            }
            ShellCommand::Panic => kernel.panic().map(silent),
            ShellCommand::Exit => Ok(String::new()),
        }
    }

    fn load(&mut self, file: &Path, name: Option<String>, loading: Loading) -> Result<String> {
        let (input, options) = loading.read(file)?;
        let name = &name.unwrap_or_else(|| input.stem());
        let spec = ProgramSpec { name, source: input.source(), options };
        let loaded = self.kernel.ask(Request::Load(spec));
        Ok(show::loaded(&loaded.with_context(|| output::name(file))?))
    }

    fn replace(
        &mut self,
        program: &str,
        file: &Path,
        loading: Loading,
        discarded: Vec<String>,
    ) -> Result<String> {
        let (input, options) = loading.read(file)?;
        let spec = ProgramSpec { name: program, source: input.source(), options: options.clone() };
        let replaced = self.kernel.ask::<Box<Replacement>>(Request::Replace(spec, discarded));
        Ok(show::replaced(&*replaced.with_context(|| output::name(file))?, &options))
    }

    fn run(&mut self, program: &str, call: Invocation, memory: Option<&Path>) -> Result<String> {
        let memory = memory.map(|path| input::read(not_standard_input(path)?)).transpose()?;
        match self.kernel.act(program, Action::Run { call, memory: memory.as_deref() }) {
            Ok(results) => Ok(result_line(results)),
            Err(fault) if is_fault(&fault) => Ok(format!("{program}: {fault}\n")),
            Err(error) => Err(error),
        }
    }

    fn maps(&mut self, program: &str, only: Option<&str>) -> Result<String> {
        let mut maps: Vec<MapContents> = self.kernel.act(program, Action::Maps)?;
        if let Some(name) = only {
            maps.retain(|map| map.name == name);
            ensure!(!maps.is_empty(), "`{program}` has no map `{name}`");
        } else if maps.is_empty() {
            return Ok(format!("{program} has no maps\n"));
        }
        let show = |map: &MapContents| {
            let entries = entry_lines(map).into_iter().map(|line| format!("  {line}\n"));
            format!("{}: {}\n{}", map.name, map.shape, entries.collect::<String>())
        };
        Ok(maps.iter().map(show).collect())
    }

    fn globals(&mut self, program: &str, only: Option<&str>) -> Result<String> {
        let globals: Vec<Global> = self.kernel.act(program, Action::Globals(only))?;
        if globals.is_empty() {
            return Ok(format!("{program} has no globals\n"));
        }
        Ok(globals.iter().map(|global| global_line(global) + "\n").collect())
    }

    fn update(&mut self, place: &MapPlace, values: &[HexBytes]) -> Result<()> {
        let values = values.iter().map(|value| &**value).collect();
        self.kernel.act(&place.program, Action::Update { map: &place.map, key: &place.key, values })
    }

    fn collect(&mut self, program: &str) -> Result<String> {
        let before: ProgramStats = self.kernel.act(program, Action::Stats)?;
        self.kernel.act::<()>(program, Action::Collect)?;
        Ok(show::collected(&before, &self.kernel.act(program, Action::Stats)?))
    }
}

/// Sends `packets` to the card, up to the first that cannot be read, and counts their verdicts.
fn send(
    kernel: &mut KernelClient,
    mut packets: impl Iterator<Item = Result<Packet>>,
) -> Result<String> {
    let (mut counts, mut batch) = ([0; VERDICTS.len()], Batch::default());
    loop {
        let end = match packets.next().transpose() {
            Ok(Some(packet)) => {
                batch.push(packet);
                None
            }
            end => Some(end),
        };
        if batch.is_full() || end.is_some() {
            for verdict in kernel.filter(batch.take())?.verdicts {
                counts[verdict as usize] += 1;
            }
        }
        if let Some(end) = end {
            return end.map(|_| show::verdicts(counts));
        }
    }
}

fn not_standard_input(path: &Path) -> Result<&Path> {
    ensure!(path != output::STANDARD_STREAM, "standard input has the shell's commands");
    Ok(path)
}
