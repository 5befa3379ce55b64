//! `stillpoint compile`, and the listing that the shell shares with it.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use stillpoint_alloc::{Allocator, Budget, System};
use stillpoint_bpf::limits::DEFAULT_COMPILE_MEMORY;
use stillpoint_bpf::{self as bpf, ErrorKind};
use stillpoint_codegen::ir::{Func, Module};
use stillpoint_codegen::{Compiler, Observer, Options, Snapshot, Target, Verify, text};
use stillpoint_inspect::Listing;
use stillpoint_supervisor::ebpf::{self, EbpfProgram};
use stillpoint_supervisor::protocol::{
    CodeStats, EntrySpec, LoadOptions, MachineCode, ProgramSource,
};
use stillpoint_supervisor::{Environment, ir};

use crate::arguments::{CompileArgs, Emit};
use crate::host::Process;
use crate::input::ProgramFile;
use crate::lines::EbpfLines;
use crate::output::{self, Destination, note, note_text};
use crate::overwrite;
use crate::report::{code_figures, figure_lines};

const NO_CODE: &str = "the interpreter makes no code: choose --tier opt or fast";

pub fn compile(options: &CompileArgs) -> Result<()> {
    let input = ProgramFile::read(&options.files, &options.clang)?;
    input.protect_from(options.output.as_deref())?;
    options
        .code
        .btf
        .iter()
        .try_for_each(|btf| overwrite::protect(btf, options.output.as_deref()))?;

    // Nothing is written until all has gone well, so that a failure leaves an old output as it was.
    let emitted = translate(&input, options).with_context(|| input.names())?;
    match emitted {
        Artifact::Text(text) => output::save_text(options.output.as_deref(), &text),
        Artifact::Object(bytes) => {
            let mut output = Destination::binary(options.output.as_deref(), "an object")?;
            output.write(&bytes)?;
            output.finish()
        }
    }
}

enum Artifact {
    Text(String),
    Object(Vec<u8>),
}

fn translate(input: &ProgramFile, options: &CompileArgs) -> Result<Artifact> {
    let settings = options.code.options()?;
    let ProgramSource::Ir(source) = input.source() else {
        return translate_ebpf(input, options, settings);
    };
    settings.refuse_ebpf_only()?;
    let mut module = match options.emit() {
        Some(Emit::Ir) => text::parse(source, &System)?,
        _ => ir::parse(&Process, source)?,
    };
    if let Some(name) = &options.entry {
        module.find(name).with_context(|| format!("there is no function @{name}"))?;
    }
    let instructions = module.instruction_count();
    let path = output::name(&input.path);
    let (lines, target) = (&path.as_str(), target(options, &settings));
    let front = FrontEnd { instructions, time: Duration::ZERO, lines, target };
    generate(&mut module, front, options, &System)
}

fn translate_ebpf(
    input: &ProgramFile,
    options: &CompileArgs,
    mut settings: LoadOptions,
) -> Result<Artifact> {
    let mut link = |entries| {
        settings.entries = entries;
        ebpf::link(&Process, input.source(), &settings)
    };
    let (program, link_time) = match link(vec![EntrySpec::Function(options.entry.clone())]) {
        Err(_) if options.entry.is_none() => link(Vec::new())?,
        linked => linked?,
    };
    let limit = options.code.max_compile.unwrap_or(DEFAULT_COMPILE_MEMORY);
    let budget = Budget::new(System, limit);
    compile_ebpf(input, &program, link_time, options, &settings, &budget).map_err(|error| {
        let over_limit = bpf::Error::from(ErrorKind::CompileMemory { limit });
        if budget.has_refused() { over_limit.into() } else { error }
    })
}

/// Takes the steps of `Program::compile` one by one, to look at each.
fn compile_ebpf(
    input: &ProgramFile,
    program: &EbpfProgram<Process>,
    link_time: Duration,
    options: &CompileArgs,
    settings: &LoadOptions,
    allocator: &(impl Allocator + Sync),
) -> Result<Artifact> {
    let mut target = target(options, settings);
    let settings = ebpf::compile_options(&Process, settings)?.context(NO_CODE)?.target(target);
    let (lowering, time) = Process::timed(|| program.lower_in(&settings, allocator));
    let mut lowering = lowering?;

    // The output does not depend on where this process happens to have the runtime.
    let module = lowering.module_mut();
    module.functions().for_each(|function| module.declaration_mut(function).address = None);
    let lines = &EbpfLines { path: output::name(&input.path), program };
    let (instructions, time) = (program.instructions(), link_time + time);
    // The lowering masks with the IR's own instructions, so the passes need take no care.
    target.index_masking = false;
    let output =
        generate(module, FrontEnd { instructions, time, lines, target }, options, allocator)?;
    if options.stats {
        note!("checks={}", lowering.checks());
        note!("analysed={}", u8::from(lowering.is_analysed()));
        lowering.sites().for_each(|(site, layout)| note!("layout={layout} at {site}"));
    }
    Ok(output)
}

fn target(options: &CompileArgs, settings: &LoadOptions) -> Target {
    if !options.portable {
        return Process.target(settings);
    }
    // All that is known of every x86-64 processor is that it has SSE2.
    let mut target = Target::default();
    target.sse = true;
    if settings.hardened { target.hardened(Process.secret()) } else { target }
}

/// What is known of a module from the input that it came from.
struct FrontEnd<'a> {
    instructions: usize,
    /// What it took to make the module.
    time: Duration,
    lines: &'a dyn stillpoint_inspect::Source,
    target: Target,
}

/// Compiles `module`, makes the reports that are asked for, and gives what is to be emitted.
fn generate(
    module: &mut Module<'_>,
    front: FrontEnd<'_>,
    options: &CompileArgs,
    allocator: &(impl Allocator + Sync),
) -> Result<Artifact> {
    let emit = options.emit();
    let ir = (emit == Some(Emit::Ir)).then(|| text::print(module).to_string());
    let mut settings = Options::new(options.code.tier.compiler().context(NO_CODE)?);
    settings.all_lines = emit == Some(Emit::Obj);
    if options.check {
        (settings.checkable, settings.verify) = (true, Verify::EachPass);
    }

    let mut printer = PassPrinter::new(options, Compiler::passes(settings.tier))?;
    let compiler = Compiler::new(allocator, front.target, settings);
    let (object, time) = Process::timed(|| compiler.compile_observed(module, &mut printer));
    printer.flush(module)?;
    let object = object.map_err(|error| anyhow!("{}", error.in_module(module)))?;
    let listing = Listing::new(module, &object);
    if printer.wants(LAST_PASS) {
        printer.show(format!("; after {LAST_PASS}\n{}", listing.asm()))?;
    }
    if options.check {
        stillpoint_inspect::check(module, &object).context("the checker found a flaw")?;
        note!(
            "{}: all {} stack maps are exact",
            output::name(&options.files[0]),
            object.safepoints()
        );
    }
    if options.stats {
        let stats = CodeStats::of(front.instructions, &object, front.time + time);
        note_text(figure_lines(code_figures(&stats)));
    }
    Ok(match emit {
        None | Some(Emit::Ir) => Artifact::Text(ir.unwrap_or_default()),
        Some(Emit::Asm) => Artifact::Text(listing.asm().to_string()),
        Some(Emit::Stackmaps) => Artifact::Text(listing.stack_maps().to_string()),
        Some(Emit::Obj) => {
            Artifact::Object(stillpoint_inspect::elf(module, &object, Some(front.lines))?)
        }
    })
}

/// The pass that leaves only bytes, which are shown once the object is whole.
const LAST_PASS: &str = "emit";

/// Serves `--print-after`.
struct PassPrinter<'a> {
    pass: Option<&'a str>,
    /// Whether standard output is taken by what is emitted.
    to_stderr: bool,
    printed: Vec<(&'static str, Func, String)>,
}

impl<'a> PassPrinter<'a> {
    fn new(options: &'a CompileArgs, passes: impl Iterator<Item = &'static str>) -> Result<Self> {
        let (pass, passes) = (options.print_after.as_deref(), passes.collect::<Vec<_>>());
        if let Some(pass) = pass.filter(|pass| *pass != "all" && !passes.contains(pass)) {
            bail!("this tier has no pass `{pass}`, only {}", passes.join(", "));
        }
        let to_stderr = options.emit().is_some() && options.output.is_none();
        Ok(PassPrinter { pass, to_stderr, printed: Vec::new() })
    }

    fn wants(&self, pass: &str) -> bool {
        self.pass.is_some_and(|wanted| wanted == "all" || wanted == pass)
    }

    fn show(&self, text: String) -> Result<()> {
        if !self.to_stderr {
            return output::print(&text);
        }
        note_text(text);
        Ok(())
    }

    fn flush(&self, module: &Module<'_>) -> Result<()> {
        self.printed.iter().try_for_each(|(pass, function, code)| {
            let name = module.name(*function).escape_debug();
            self.show(format!("; @{name} after {pass}\n{}\n\n", code.trim_end()))
        })
    }
}

impl Observer for PassPrinter<'_> {
    fn after_pass(&mut self, pass: &'static str, function: Func, code: Snapshot<'_>) {
        if pass != LAST_PASS && self.wants(pass) {
            self.printed.push((pass, function, code.to_string()));
        }
    }
}

/// The disassembly of `code`, or of one of its functions, with the stack maps beside it.
pub fn listing(code: &MachineCode, function: Option<&str>) -> Result<String> {
    let mut listing = Listing::from_parts(&code.bytes, &code.stack_maps, &code.lines, &code.names)?;
    if let Some(function) = function {
        listing = listing.only(function);
    }
    let text = listing.asm().to_string();
    ensure!(!text.is_empty(), "there is no code of that name: the function may have been inlined");
    Ok(text)
}
