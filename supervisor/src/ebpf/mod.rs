//! eBPF programs. This is all that it takes to embed `stillpoint-bpf`.
//!
//! A load has three steps: [`link`] the entries with the helpers, compile with [`compile_options`]
//! unless the program is to be interpreted, and make an instance with its own heap and maps.

mod context;
mod events;

use alloc::boxed::Box;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt::Write;
use core::mem;
use core::time::Duration;

use stillpoint_bpf::{
    self as bpf, CompileOptions, CompileStats, EntryKind, Helpers, Image, Instance, Limits,
    MapView, Packet,
};

pub use self::context::HelperContext;
use self::events::EventReader;
use crate::environment::{Environment, require_unchecked, supervised};
use crate::frame::Frame;
use crate::program::{CallResult, Callable, Executable, LoadResult, LoadedProgram};
use crate::protocol::{
    CodeStats, CollectorStats, EntrySpec, Global, LoadOptions, MapContents, MapShape,
    ProgramSource, ProgramSpec, ProgramType, RequestError, copy_of, refusal, zeros,
};

/// A program whose helpers run in `E`.
pub type EbpfProgram<E> = bpf::Program<'static, HelperContext<E>>;

type EbpfInstance<E> = Instance<'static, HelperContext<E>>;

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
    assume_type(&mut image, options);
    let mut helpers = Helpers::new(environment.allocator());
    HelperContext::register(&mut helpers)?;
    let names = entry_names(&image, &options.entries);
    let (program, time) = E::timed(|| bpf::Program::with_entries(&image, &helpers, &names));
    Ok((program.map_err(|first| all_refusals(&image, &helpers, &names, &first))?, time))
}

/// Does what a loader does between opening an object and loading it.
#[inline(never)]
fn configure(image: &mut Image<'_>, options: &LoadOptions) -> Result<(), bpf::Error> {
    image.relocate(options.btf.as_deref())?;
    options.globals.iter().try_for_each(|(name, bytes)| image.set_global(name, bytes))?;
    // A member may be a new map, which can then be given a size.
    options.members.iter().try_for_each(|(map, key, name)| image.set_member(map, key, name))?;
    options.max_entries.iter().try_for_each(|(name, count)| image.set_max_entries(name, *count))
}

/// Types the functions whose sections do not. If packets have no other program to go to, they are XDP's.
#[inline(never)]
fn assume_type(image: &mut Image<'_>, options: &LoadOptions) {
    match (options.program_type, &options.entries[..]) {
        (Some(program_type), _) => image.treat_as(program_type.kind()),
        (None, [EntrySpec::Packet(wanted)]) => {
            let is_candidate = |(name, kind): (&str, _)| match ProgramType::of(kind) {
                Some(ProgramType::Xdp) => true,
                other => other.is_some() && wanted.as_ref().is_none_or(|wanted| wanted == name),
            };
            if !image.functions().any(is_candidate) {
                image.treat_as_xdp();
            }
        }
        _ => {}
    }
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
            EntrySpec::Packet(None) => {
                let has_xdp = image.functions().any(|(_, kind)| kind == EntryKind::Xdp);
                let programs = image.functions().filter(|&(_, kind)| {
                    ProgramType::of(kind).is_some_and(|it| it == ProgramType::Xdp || !has_xdp)
                });
                names.extend(programs.map(|(name, _)| name));
            }
            EntrySpec::Function(name) | EntrySpec::Packet(name) => names.extend(name.as_deref()),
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
    Ok(describe(spec, instantiate(environment, &spec.options, &program)?, compile_time))
}

/// Not inlined, so that its large frame is not on the stack during the compile.
#[inline(never)]
fn instantiate<E: Environment>(
    environment: &'static E,
    options: &LoadOptions,
    program: &EbpfProgram<E>,
) -> Result<Box<EbpfInstance<E>>, RequestError> {
    environment.announce(program)?;
    let limits = Limits::new().heap(options.heap).clock(|| E::cpu_time().as_nanos() as u64);
    let limits = limits.gc_stress(options.gc_stress.map_or(0, Into::into));
    let limits = options.max_globals.into_iter().fold(limits, Limits::globals);
    let limits = options.max_maps.into_iter().fold(limits, Limits::maps);
    let limits = options.max_loans.into_iter().fold(limits, Limits::loans);
    let limits = options.fuel.into_iter().fold(limits, Limits::fuel);
    // SAFETY: every call is `supervised`, so by obligation 1 of `Environment` it has a larger stack.
    let limits = unsafe { limits.stack(E::PROGRAM_STACK) }.secret(environment.secret());
    Ok(Box::new(Instance::new(program, HelperContext::new(environment), &limits)?))
}

/// Not inlined, for the same reason.
#[inline(never)]
fn describe<E: Environment>(
    spec: &ProgramSpec<'_>,
    instance: Box<EbpfInstance<E>>,
    compile_time: Duration,
) -> Box<LoadedProgram> {
    let program = &instance.program().clone();
    let callable = |(entry, name, kind): (_, &str, _)| {
        (entry, Callable { name: name.into(), program_type: ProgramType::of(kind) })
    };
    let (entries, described) = program.entries().map(callable).unzip();
    let CompileStats { code_bytes, stackmap_bytes, safepoints, checks, .. } =
        program.stats().unwrap_or_default();
    let (instructions, checks) = (program.instructions(), Some(checks));
    let code =
        CodeStats { instructions, compile_time, code_bytes, stackmap_bytes, safepoints, checks };
    let executable = EbpfExecutable {
        canceller: instance.canceller(),
        instance,
        entries,
        events: EventReader::new(spec, program),
        resizes_packets: program.resizes_packets(),
        buffer: Vec::new(),
    };
    LoadedProgram::new(spec, Box::new(executable), described, code)
}

struct EbpfExecutable<E: 'static> {
    instance: Box<EbpfInstance<E>>,
    canceller: bpf::Canceller<'static>,
    entries: Vec<bpf::Entry>,
    events: EventReader,
    resizes_packets: bool,
    /// Where a packet has room to grow. It holds nothing but what this instance has seen before.
    buffer: Vec<u8>,
}

impl<E: Environment> EbpfExecutable<E> {
    /// Makes `call` within its budget, and takes the records that it leaves.
    fn supervise(
        &mut self,
        budget: Option<Duration>,
        mut call: impl FnMut(&mut EbpfInstance<E>) -> Result<u64, bpf::Fault>,
    ) -> CallResult {
        let EbpfExecutable { instance, canceller, events, .. } = self;
        let environment = instance.context().environment;
        let result = supervised(environment, budget, &|| canceller.cancel(), || call(instance));
        if budget.is_some() {
            // A cancel that came too late for this call must not stop the next.
            canceller.clear();
        }
        events.read(instance);
        result.map_err(|fault| RequestError::fault(instance.program().explain(&fault)))
    }

    /// Calls `entry` with a copy of `frame` that can grow as far as in Linux, and copies that back.
    fn call_with_room(
        &mut self,
        (entry, kind): (bpf::Entry, EntryKind),
        frame: &mut dyn Frame,
        budget: Option<Duration>,
    ) -> CallResult {
        let bytes = frame.bytes();
        let size = Packet::buffer_size(kind, bytes.len());
        let data = Packet::HEADROOM..Packet::HEADROOM + bytes.len();
        let mut buffer = mem::take(&mut self.buffer);
        if buffer.len() < size {
            buffer = zeros(size)?;
        }
        // A packet that grows at its start shows what is there.
        buffer[..data.start].fill(0);
        buffer[data.clone()].copy_from_slice(bytes);
        let mut packet = Packet::new(&mut buffer[..size], data);
        let result = self.supervise(budget, |instance| instance.call_frame(entry, &mut packet));
        let copied = frame.replace(packet.data().expect("helpers keep a packet in its buffer"));
        self.buffer = buffer;
        result.and_then(|result| copied.map(|()| result))
    }
}

impl<E: Environment> Executable for EbpfExecutable<E> {
    fn call(&mut self, entry: usize, bytes: &mut [u8], budget: Option<Duration>) -> CallResult {
        let entry = self.entries[entry];
        self.supervise(budget, |instance| instance.call(entry, bytes))
    }

    fn call_with_frame(
        &mut self,
        at: usize,
        frame: &mut dyn Frame,
        budget: Option<Duration>,
    ) -> CallResult {
        let entry = self.entries[at];
        let kind = self.instance.program().kind(entry).expect("the entry is this program's");
        self.instance.context_mut().state.tunnel = None;
        if self.resizes_packets {
            return self.call_with_room((entry, kind), frame, budget);
        }
        let bytes = frame.bytes();
        if kind == EntryKind::Xdp {
            return self.call(at, bytes, budget);
        }
        let all = 0..bytes.len();
        let mut packet = Packet::new(bytes, all);
        self.supervise(budget, |instance| instance.call_frame(entry, &mut packet))
    }

    fn set_time(&mut self, time: Duration) {
        self.instance.context_mut().state.time = Some(time);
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

    fn can_hold(&self, map: &str, id: [u8; 4]) -> bool {
        self.instance.program().can_hold(map, id)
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
