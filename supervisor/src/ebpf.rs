//! eBPF programs. This is all that it takes to embed `stillpoint-bpf`.
//!
//! A load has three steps: [`link`] the entries with the helpers, compile with [`compile_options`]
//! unless the program is to be interpreted, and make an instance with its own heap and maps.

use alloc::boxed::Box;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt::Write;
use core::time::Duration;

use stillpoint_bpf::{
    self as bpf, CompileOptions, CompileStats, EntryKind, Helpers, Image, Instance, Limits, MapView,
};

use crate::environment::{Environment, require_unchecked, supervised};
use crate::program::{CallResult, Callable, Executable, LoadResult, LoadedProgram};
use crate::protocol::{
    CodeStats, CollectorStats, EntrySpec, Global, LoadOptions, MapContents, MapShape,
    ProgramSource, ProgramSpec, RequestError, copy_of, refusal, zeros,
};

/// What the standard helpers reach: the environment's clock and log, and random numbers.
pub struct HelperContext<E: 'static> {
    environment: &'static E,
    random: fastrand::Rng,
}

impl<E: Environment> bpf::Platform for HelperContext<E> {
    fn now_ns(&mut self) -> u64 {
        self.environment.now().as_nanos() as u64
    }

    fn print(&mut self, text: &[u8]) {
        let mut line = String::new();
        for chunk in text.strip_suffix(b"\n").unwrap_or(text).utf8_chunks() {
            // Bytes that are not UTF-8 are spelt out, so that none is lost.
            line.push_str(chunk.valid());
            line.extend(chunk.invalid().escape_ascii().map(char::from));
        }
        self.environment.print(&line);
    }

    fn write(&mut self, bytes: &[u8]) {
        self.environment.write(bytes);
    }

    fn random(&mut self) -> u32 {
        self.random.u32(..)
    }
}

/// A program whose helpers run in `E`.
pub type EbpfProgram<E> = bpf::Program<'static, HelperContext<E>>;

/// Reads `source` and links the entries that `options` name. Also gives the time that linking took.
#[inline(never)]
pub fn link<E: Environment>(
    environment: &'static E,
    source: ProgramSource<'_>,
    options: &LoadOptions,
) -> Result<(EbpfProgram<E>, Duration), RequestError> {
    let mut image = match source {
        ProgramSource::Elf(object) => Image::from_elf(object, environment.allocator())?,
        ProgramSource::Assembly(text) => Image::from_assembly(text, environment.allocator())?,
        ProgramSource::Bytecode(bytes) => Image::from_bytecode(bytes, environment.allocator())?,
        ProgramSource::Ir(_) => return Err(refusal!("the IR is not eBPF")),
        ProgramSource::Lox(_) => return Err(refusal!("Lox is only compiled while it runs")),
    };
    configure(&mut image, options)?;
    let wanted = &*options.entries;
    let marked = image.functions().any(|(_, kind)| kind == EntryKind::Xdp);
    if !marked && matches!(wanted, [EntrySpec::Xdp(_)]) {
        image.treat_as_xdp();
    }
    let mut helpers = Helpers::new(environment.allocator());
    helpers.add_standard()?;
    let names = entry_names(&image, wanted);
    let (program, time) = E::timed(|| bpf::Program::with_entries(&image, &helpers, &names));
    Ok((program.map_err(|first| all_refusals(&image, &helpers, &names, &first))?, time))
}

/// Does what a loader does between opening an object and loading it.
#[inline(never)]
fn configure(image: &mut Image<'_>, options: &LoadOptions) -> Result<(), bpf::Error> {
    image.relocate(options.btf.as_deref())?;
    options.globals.iter().try_for_each(|(name, bytes)| image.set_global(name, bytes))?;
    options.max_entries.iter().try_for_each(|(name, count)| image.set_max_entries(name, *count))
}

/// Why the `entries` cannot be linked, with a line for each thing that they lack.
#[inline(never)]
fn all_refusals<C: 'static>(
    image: &Image<'_>,
    helpers: &Helpers<'static, C>,
    entries: &[&str],
    first: &bpf::Error,
) -> RequestError {
    const MOST_LINES: usize = 100;
    let entries: Vec<_> = entries.iter().map(|&name| (name, None)).collect();
    let (mut message, mut lines) = (first.to_string(), 1);
    bpf::Program::refusals(image, helpers, &entries, |other| {
        lines += usize::from(other != first);
        if other != first && lines <= MOST_LINES {
            let _ = write!(message, "\n  {other}");
        }
    });
    if lines > MOST_LINES {
        let _ = write!(message, "\n  and {} more", lines - MOST_LINES);
    }
    RequestError::refused(message)
}

/// No name at all stands for the image's default entry.
fn entry_names<'a>(image: &'a Image<'_>, wanted: &'a [EntrySpec]) -> Vec<&'a str> {
    let mut names = Vec::new();
    if wanted.is_empty() {
        names.extend(image.functions().map(|(name, _)| name));
    }
    for wanted in wanted {
        match wanted {
            EntrySpec::Xdp(None) => {
                let programs = image.functions().filter(|&(_, kind)| kind == EntryKind::Xdp);
                names.extend(programs.map(|(name, _)| name));
            }
            EntrySpec::Function(name) | EntrySpec::Xdp(name) => names.extend(name.as_deref()),
        }
    }
    names
}

/// How to compile for `options`, unless they ask for the interpreter.
pub fn compile_options<E: Environment>(
    environment: &E,
    options: &LoadOptions,
) -> Result<Option<CompileOptions<'static>>, RequestError> {
    let Some(tier) = options.tier.compiler() else { return Ok(None) };
    let checked = CompileOptions::new().tier(tier).target(environment.target(options));
    let checked = checked.stack(E::PROGRAM_STACK);
    let checked = options.max_compile.into_iter().fold(checked, CompileOptions::memory);
    let checked = if options.trusted { checked.trusted() } else { checked };
    let checked = if options.fuel.is_some() { checked.metered() } else { checked };
    let checked = if environment.wants_all_lines() { checked.all_lines() } else { checked };
    if !options.unchecked {
        return Ok(Some(checked));
    }
    require_unchecked(environment)?;
    // SAFETY: by obligation 2 of `Environment`, whoever asks for unchecked code vouches for it.
    Ok(Some(unsafe { checked.unchecked() }))
}

pub(crate) fn load<E: Environment>(environment: &'static E, spec: &ProgramSpec<'_>) -> LoadResult {
    let (mut program, mut compile_time) = link(environment, spec.source, &spec.options)?;
    if let Some(options) = compile_options(environment, &spec.options)? {
        let (compiled, time) = E::timed(|| program.compile(&options, environment.code_memory()));
        (program, compile_time) = (compiled?, compile_time + time);
    }
    instantiate(environment, spec, &program, compile_time)
}

/// Not inlined, so that its large frame is not on the stack during the compile.
#[inline(never)]
fn instantiate<E: Environment>(
    environment: &'static E,
    spec @ ProgramSpec { options, .. }: &ProgramSpec<'_>,
    program: &EbpfProgram<E>,
    compile_time: Duration,
) -> LoadResult {
    environment.announce(program)?;
    let limits = Limits::new().heap(options.heap).clock(|| E::cpu_time().as_nanos() as u64);
    let limits = limits.gc_stress(options.gc_stress.map_or(0, Into::into));
    let limits = options.max_globals.into_iter().fold(limits, Limits::globals);
    let limits = options.max_maps.into_iter().fold(limits, Limits::maps);
    let limits = options.max_loans.into_iter().fold(limits, Limits::loans);
    let limits = options.fuel.into_iter().fold(limits, Limits::fuel);
    // SAFETY: every call is `supervised`, so by obligation 1 of `Environment` it has a larger stack.
    let limits = unsafe { limits.stack(E::PROGRAM_STACK) }.secret(environment.secret());
    let random = fastrand::Rng::with_seed(environment.secret());
    let instance = Instance::new(program, HelperContext { environment, random }, &limits)?;

    let describe = |(entry, name, kind): (_, &str, _)| {
        (entry, Callable { name: name.into(), takes_packets: kind == EntryKind::Xdp })
    };
    let (entries, described) = program.entries().map(describe).unzip();
    let CompileStats { code_bytes, stackmap_bytes, safepoints, checks, .. } =
        program.stats().unwrap_or_default();
    let (instructions, checks) = (program.instructions(), Some(checks));
    let code =
        CodeStats { instructions, compile_time, code_bytes, stackmap_bytes, safepoints, checks };
    let executable = EbpfInstance { canceller: instance.canceller(), instance, entries };
    Ok(LoadedProgram::new(spec, Box::new(executable), described, code))
}

struct EbpfInstance<E: 'static> {
    instance: Instance<'static, HelperContext<E>>,
    canceller: bpf::Canceller<'static>,
    entries: Vec<bpf::Entry>,
}

impl<E: Environment> Executable for EbpfInstance<E> {
    fn call(&mut self, entry: usize, bytes: &mut [u8], budget: Option<Duration>) -> CallResult {
        let EbpfInstance { instance, canceller, entries } = self;
        let environment = instance.context().environment;
        let call = || instance.call(entries[entry], bytes);
        let result = supervised(environment, budget, &|| canceller.cancel(), call);
        if budget.is_some() {
            // A cancel that came too late for this call must not stop the next.
            canceller.clear();
        }
        result.map_err(|fault| RequestError::fault(instance.program().explain(&fault)))
    }

    fn collect(&mut self) {
        self.instance.collect();
    }

    fn idle(&mut self) -> bool {
        self.instance.idle()
    }

    fn collector_stats(&self) -> CollectorStats {
        let heap = self.instance.stats();
        CollectorStats {
            collections: heap.collections,
            moved_objects: heap.moved_objects,
            max_pause_ns: heap.max_pause_ns,
            total_pause_ns: Some(heap.total_pause_ns),
            nursery_pause_p99_ns: Some(heap.nursery_pause_p99_ns),
            used_bytes: Some(heap.used_bytes as u64),
            held_bytes: Some(heap.reserved_bytes as u64),
        }
    }

    fn code(&self) -> Option<([&[u8]; 3], Vec<String>)> {
        let program = self.instance.program();
        let (bytes, (stack_maps, lines)) = program.machine_code().zip(program.tables())?;
        let names = program.function_names().map(Into::into).collect();
        Some(([bytes, stack_maps, lines], names))
    }

    fn maps(&mut self) -> Result<Vec<MapContents>, RequestError> {
        let program = self.instance.program().clone();
        program.maps().map(|(name, _)| contents(name, self.map(name)?)).collect()
    }

    fn globals(&mut self, only: Option<&str>) -> Result<Vec<Global>, RequestError> {
        let (program, mut globals) = (self.instance.program().clone(), Vec::new());
        let is_wanted = |&(name, _): &(&str, usize)| only.is_none_or(|only| only == name);
        for (name, size) in program.globals().filter(is_wanted) {
            let mut bytes = zeros(size)?;
            self.instance.read_global(name, &mut bytes)?;
            if only.is_none() {
                bytes = copy_of(&bytes[..size.min(Global::PREVIEW)])?;
            }
            globals.try_reserve(1)?;
            globals.push(Global { name: name.into(), size, bytes });
        }
        match only {
            Some(name) if globals.is_empty() => {
                Err(refusal!("there is no global `{name}`, or the program does not use it"))
            }
            _ => Ok(globals),
        }
    }

    fn map(&mut self, name: &str) -> Result<MapView<'_>, RequestError> {
        let program = self.instance.program().clone();
        self.instance.map(name).ok_or_else(|| {
            let known: Vec<&str> = program.maps().map(|(name, _)| name).collect();
            let known = if known.is_empty() { "none".into() } else { known.join(", ") };
            refusal!("there is no map `{name}`; it has {known}")
        })
    }
}

fn contents(name: &str, mut map: MapView<'_>) -> Result<MapContents, RequestError> {
    let shape = MapShape::from(map.definition());
    let (mut bytes, mut room) = (Vec::new(), Ok(()));
    map.for_each(|key, value| {
        if room.is_ok() && !(shape.is_array() && value.iter().all(|&byte| byte == 0)) {
            room = bytes.try_reserve(key.len() + value.len());
            bytes.extend(key.iter().chain(value).filter(|_| room.is_ok()));
        }
    });
    room?;
    Ok(MapContents { name: name.into(), shape, bytes })
}
