//! eBPF programs. This is all that it takes to embed `stillpoint-bpf`.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::time::Duration;

use stillpoint_bpf as bpf;
use stillpoint_bpf::{CompileOptions, EntryKind, Helpers, Image, Instance, Limits};

use super::program::{Entry, INTERPRETED, Input, Outcome, Parts, Program};
use super::{PROGRAM_STACK, Platform, UncheckedPermit, supervised, target, timed};
use crate::protocol::{
    Code, Failure, Figures, MapContents, MapShape, Options, Source, Tier, Wanted,
};

impl From<bpf::Error> for Failure {
    fn from(error: bpf::Error) -> Failure {
        Failure::refused(error)
    }
}

/// What a program's helpers reach.
pub struct Services<P: 'static> {
    platform: &'static P,
    random: fastrand::Rng,
}

impl<P: Platform> bpf::Platform for Services<P> {
    fn now_ns(&mut self) -> u64 {
        self.platform.now().as_nanos() as u64
    }

    fn print(&mut self, text: &[u8]) {
        let mut line = String::new();
        for chunk in text.strip_suffix(b"\n").unwrap_or(text).utf8_chunks() {
            // Bytes that are not UTF-8 are spelt out, so that none is lost.
            line.push_str(chunk.valid());
            line.extend(chunk.invalid().escape_ascii().map(char::from));
        }
        self.platform.print(&line);
    }

    fn random(&mut self) -> u32 {
        self.random.u32(..)
    }
}

/// A program whose helpers are those of `P`.
pub type Linked<P> = bpf::Program<'static, Services<P>>;

/// Reads `source` and links the `wanted` entries. Also gives the time that linking took.
#[inline(never)]
pub fn link<P: Platform>(
    platform: &'static P,
    source: Source<'_>,
    wanted: &[Wanted],
) -> Result<(Linked<P>, Duration), Failure> {
    let mut image = match source {
        Source::Elf(object) => Image::from_elf(object, platform.allocator())?,
        Source::Assembly(text) => Image::from_assembly(text, platform.allocator())?,
        Source::Bytecode(bytes) => Image::from_bytecode(bytes, platform.allocator())?,
        Source::Ir(_) => return Err(Failure::refused("the IR is not eBPF")),
    };
    let marked = image.functions().any(|(_, kind)| kind == EntryKind::Xdp);
    if !marked && matches!(wanted, [Wanted::Xdp(_)]) {
        image.treat_as_xdp();
    }
    let mut helpers = Helpers::new(platform.allocator());
    helpers.add_standard()?;
    let (program, time) = timed(platform, || {
        bpf::Program::with_entries(&image, &helpers, &entry_names(&image, wanted))
    });
    Ok((program?, time))
}

/// No name at all stands for the image's default entry.
fn entry_names<'a>(image: &'a Image<'_>, wanted: &'a [Wanted]) -> Vec<&'a str> {
    let mut names = Vec::new();
    if wanted.is_empty() {
        names.extend(image.functions().map(|(name, _)| name));
    }
    for wanted in wanted {
        match wanted {
            Wanted::Function(name) | Wanted::Xdp(name @ Some(_)) => names.extend(name.as_deref()),
            Wanted::Xdp(None) => {
                let programs = image.functions().filter(|&(_, kind)| kind == EntryKind::Xdp);
                names.extend(programs.map(|(name, _)| name));
            }
        }
    }
    names
}

/// How to compile for `options`, unless they ask for the interpreter.
pub fn compile_options(
    platform: &impl Platform,
    options: &Options,
    permit: Option<UncheckedPermit>,
) -> Result<Option<CompileOptions<'static>>, Failure> {
    let tier = match options.tier {
        Tier::Opt => bpf::Tier::Opt,
        Tier::Fast => bpf::Tier::Fast,
        Tier::Interp => return Ok(None),
    };
    let checked = CompileOptions::new().tier(tier).target(target(platform, options));
    let checked = options.limits.compile.into_iter().fold(checked, CompileOptions::memory);
    let checked = if options.trusted { checked.trusted() } else { checked };
    if options.checked {
        return Ok(Some(checked));
    }
    UncheckedPermit::demand(permit)?;
    // SAFETY: by the permit, whoever asks for unchecked code vouches for the program.
    Ok(Some(unsafe { checked.unchecked() }))
}

/// The figures that are known once `program` is compiled.
fn code_figures<P>(program: &Linked<P>, compile_time: Duration) -> Figures {
    let mut figures = Figures::default();
    let code = program.stats().unwrap_or_default();
    figures.add([
        ("instructions", program.instructions() as u64),
        ("compile_ns", compile_time.as_nanos() as u64),
        ("code_bytes", code.code_bytes as u64),
        ("stackmap_bytes", code.stackmap_bytes as u64),
        ("safepoints", code.safepoints as u64),
        ("checks", code.checks as u64),
    ]);
    figures
}

pub(super) fn load<P: Platform>(
    platform: &'static P,
    source: Source<'_>,
    options: &Options,
    permit: Option<UncheckedPermit>,
) -> Result<Parts, Failure> {
    let (mut program, mut compile_time) = link(platform, source, &options.entries)?;
    if let Some(options) = compile_options(platform, options, permit)? {
        let (compiled, time) =
            timed(platform, || program.compile(&options, platform.code_memory()));
        (program, compile_time) = (compiled?, compile_time + time);
    }
    instantiate(platform, &program, compile_time, options)
}

#[inline(never)]
fn instantiate<P: Platform>(
    platform: &'static P,
    program: &Linked<P>,
    compile_time: Duration,
    options: &Options,
) -> Result<Parts, Failure> {
    let limits = Limits::new().heap(options.heap).clock(|| P::cpu_time().as_nanos() as u64);
    let limits =
        limits.gc_stress(options.gc_stress.map_or(0, Into::into)).secret(platform.secret());
    let limits = options.limits.globals.into_iter().fold(limits, Limits::globals);
    let limits = options.limits.maps.into_iter().fold(limits, Limits::maps);
    let limits = options.limits.loans.into_iter().fold(limits, Limits::loans);
    // SAFETY: every call is made under `Platform::supervise`, which gives it a larger stack.
    let limits = unsafe { limits.stack(PROGRAM_STACK) };
    let random = fastrand::Rng::with_seed(platform.secret());
    let instance = Instance::new(program, Services { platform, random }, &limits)?;
    let entries = program.entries().map(|(entry, ..)| entry).collect();
    let describe = |(_, name, kind): (_, &str, _)| Entry {
        name: name.into(),
        input: if kind == EntryKind::Xdp { Input::Packet } else { Input::Memory },
    };
    Ok(Parts {
        program: Box::new(Ebpf { canceller: instance.canceller(), instance, entries }),
        entries: program.entries().map(describe).collect(),
        code_figures: code_figures(program, compile_time),
    })
}

struct Ebpf<P: 'static> {
    instance: Instance<'static, Services<P>>,
    canceller: bpf::Canceller<'static>,
    entries: Vec<bpf::Entry>,
}

impl<P: Platform> Program for Ebpf<P> {
    fn call(&mut self, entry: usize, bytes: &mut [u8], budget: Option<Duration>) -> Outcome {
        let Ebpf { instance, canceller, entries } = self;
        let platform = instance.context().platform;
        let call = || instance.call(entries[entry], bytes);
        let result = supervised(platform, budget, &|| canceller.cancel(), call);
        if budget.is_some() {
            // A cancel that came too late for this call must not stop the next.
            canceller.clear();
        }
        result.map_err(|fault| Failure::Fault(instance.program().explain(&fault).to_string()))
    }

    fn collect(&mut self) {
        self.instance.collect();
    }

    fn add_heap_figures(&self, figures: &mut Figures) {
        let heap = self.instance.stats();
        figures.add([
            ("collections", heap.collections),
            ("moved_objects", heap.moved_objects),
            ("max_pause_ns", heap.max_pause_ns),
            ("total_pause_ns", heap.total_pause_ns),
            ("nursery_pause_p99_ns", heap.nursery_pause_p99_ns),
            ("heap_used_bytes", heap.used_bytes as u64),
            ("heap_held_bytes", heap.reserved_bytes as u64),
        ]);
    }

    fn code(&self) -> Result<Code, Failure> {
        let program = self.instance.program();
        let compiled = program.machine_code().zip(program.tables());
        let (bytes, (stack_maps, lines)) = compiled.ok_or_else(|| Failure::refused(INTERPRETED))?;
        let names = (0..).map_while(|index| program.function_name(index)).map(Into::into).collect();
        Code::copy([bytes, stack_maps, lines], names)
    }

    fn maps(&mut self) -> Result<Vec<MapContents>, Failure> {
        let program = self.instance.program().clone();
        let maps =
            program.maps().filter_map(|(name, _)| Some(contents(name, self.instance.map(name)?)));
        maps.collect()
    }

    fn map_shape(&self, name: &str) -> Option<MapShape> {
        let mut maps = self.instance.program().maps();
        maps.find(|&(known, _)| known == name).map(|(_, definition)| definition.into())
    }

    fn has_key(&mut self, name: &str, key: &[u8]) -> bool {
        self.instance.map(name).is_some_and(|mut map| map.get(key).is_some())
    }

    fn update(&mut self, name: &str, key: &[u8], value: Option<&[u8]>) -> Result<(), Failure> {
        let Some(mut map) = self.instance.map(name) else {
            let known: Vec<&str> = self.instance.program().maps().map(|(name, _)| name).collect();
            let known = if known.is_empty() { "none".into() } else { known.join(", ") };
            return Err(Failure::Refused(format!("there is no map `{name}`; it has {known}")));
        };
        let result = match value {
            Some(value) => map.set(key, value),
            None => map.remove(key),
        };
        result.map_err(|error| Failure::Refused(format!("map `{name}`: {error}")))
    }
}

fn contents(name: &str, mut map: bpf::MapView<'_>) -> Result<MapContents, Failure> {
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
