//! eBPF programs. This is all that it takes to embed `stillpoint-bpf`.
//!
//! A load has three steps: [`link`] the entries with the helpers, compile with [`compile_options`]
//! unless the program is to be interpreted, and make a `pool` of instances over one set of maps.

mod context;
mod events;
mod instance;
mod maps;
mod pool;

use alloc::boxed::Box;
use alloc::string::ToString;
use alloc::vec::Vec;
use core::fmt::Write;
use core::time::Duration;

use stillpoint_bpf::{
    self as bpf, CompileOptions, CompileStats, EntryKind, Helpers, Image, Instance,
};

pub use self::context::HelperContext;
use self::pool::InstancePool;
use crate::environment::{Environment, require_unchecked};
use crate::program::{Callable, LoadResult, LoadedProgram};
use crate::protocol::{
    CodeStats, EntrySpec, GlobalsMode, LoadOptions, ProgramSource, ProgramSpec, ProgramType,
    RequestError, refusal,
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
    if options.globals_mode == GlobalsMode::Shared {
        image.share_globals();
    }
    options.globals.iter().try_for_each(|(name, bytes)| image.set_global(name, bytes))?;
    // A member may be a new map, which can then be given a size.
    options.members.iter().try_for_each(|(map, key, name)| image.set_member(map, key, name))?;
    // The first `*` leaves no map for another, and it is the last that counts.
    let named = options.max_entries.iter().filter(|(name, _)| name != "*");
    let others = options.max_entries.iter().rfind(|(name, _)| name == "*");
    named.chain(others).try_for_each(|(name, count)| image.set_max_entries(name, *count))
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
    // A timer may have been given the name of the packets' program.
    names.dedup();
    names
}

/// How to compile for `options`, unless they ask for the interpreter.
pub fn compile_options<E: Environment>(
    environment: &E,
    options: &LoadOptions,
) -> Result<Option<CompileOptions<'static>>, RequestError> {
    let Some(tier) = options.tier.compiler() else { return Ok(None) };
    let checked = CompileOptions::new().tier(tier).target(environment.target(options));
    let mut checked = checked.stack(E::PROGRAM_STACK);
    if let Some(most) = options.max_compile {
        checked = checked.memory(most);
    }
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
    environment.announce(&program)?;
    Ok(describe(spec, InstancePool::new(environment, spec, &program)?, compile_time))
}

/// Not inlined, so that its large frame is not on the stack during the compile.
#[inline(never)]
fn describe<E: Environment>(
    spec: &ProgramSpec<'_>,
    pool: Box<InstancePool<E>>,
    compile_time: Duration,
) -> Box<LoadedProgram> {
    let program = pool.program();
    let callable = |(_, name, kind): (_, &str, _)| Callable {
        name: name.into(),
        program_type: ProgramType::of(kind),
    };
    let (entries, instances) = (program.entries().map(callable).collect(), pool.for_packets());
    let CompileStats { code_bytes, stackmap_bytes, safepoints, checks, .. } =
        program.stats().unwrap_or_default();
    let (instructions, checks) = (program.instructions(), Some(checks));
    let code =
        CodeStats { instructions, compile_time, code_bytes, stackmap_bytes, safepoints, checks };
    let parallelism = pool.parallelism;
    let mut loaded = LoadedProgram::new(spec, pool, entries, code);
    (loaded.instances, loaded.parallelism) = (instances, parallelism);
    loaded
}
