//! Families of programs on which compilers take quadratic time or memory, and what compiling one costs.

mod ebpf;
mod ir;

use stillpoint_alloc::{Allocator, Budget, MappedCode};
use stillpoint_bpf::{CompileOptions, Helpers, Image, Program};
use stillpoint_codegen::{Compiler, Options, Target, Tier, text};

/// Ten times the input may cost this many times as much.
pub const MOST_GROWTH: f64 = 15.0;

/// A family of programs, with one for each size.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// It ends in `.s` for eBPF assembly, and in `.sir` for IR.
    pub name: &'static str,
    /// A size at which a quadratic term would stand out.
    pub size: usize,
    /// The program of a size.
    pub source: fn(usize) -> String,
    /// Whether its optimised frame outgrows the default stack, so that the fast tier would take over at one
    /// size and not at the other. It is then compiled for a larger stack.
    spills_widely: bool,
}

/// What a compile took and made, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    /// The most memory in use at once.
    pub memory: usize,
    /// The stack maps and the line table.
    pub tables: usize,
    /// The machine code.
    pub code: usize,
}

/// Every shape.
pub fn all() -> impl Iterator<Item = Shape> {
    ebpf::SHAPES.iter().chain(ir::SHAPES).copied()
}

/// The shape called `name`.
pub fn named(name: &str) -> Shape {
    all().find(|shape| shape.name == name).unwrap_or_else(|| panic!("there is no shape {name}"))
}

impl Shape {
    /// Reads `source`, which is of this shape, calls `on_start`, and compiles it.
    pub fn compile(
        &self,
        source: &str,
        tier: Tier,
        allocator: impl Allocator + Sync,
        on_start: &dyn Fn(),
    ) -> Cost {
        let memory = Budget::unlimited(allocator);
        let compile = if self.name.ends_with(".sir") { compile_ir } else { compile_ebpf };
        let (tables, code) = compile(self, source, tier, &memory, on_start)
            .unwrap_or_else(|error| panic!("{} on {tier:?}: {error}", self.name));
        Cost { memory: memory.peak(), tables, code }
    }
}

/// The bytes of tables and of code.
type Sizes = Result<(usize, usize), Box<dyn std::error::Error>>;

fn compile_ebpf(
    shape: &Shape,
    source: &str,
    tier: Tier,
    memory: &(impl Allocator + Sync),
    on_start: &dyn Fn(),
) -> Sizes {
    let program =
        Program::new(&Image::from_assembly(source, memory)?, &Helpers::<()>::new(memory))?;
    on_start();
    let options = CompileOptions::new().tier(tier);
    let options = if shape.spills_widely { options.stack(usize::MAX) } else { options };
    let program = program.compile(&options, &MappedCode)?;
    let ((maps, lines), code) = program.tables().zip(program.machine_code()).ok_or("no code")?;
    Ok((maps.len() + lines.len(), code.len()))
}

fn compile_ir(
    _: &Shape,
    source: &str,
    tier: Tier,
    memory: &(impl Allocator + Sync),
    on_start: &dyn Fn(),
) -> Sizes {
    let mut module = text::parse(source, memory).map_err(|error| error.to_string())?;
    on_start();
    let object =
        Compiler::new(memory, Target::default(), Options::new(tier)).compile(&mut module)?;
    Ok((object.stack_maps().len() + object.lines().len(), object.code_size()))
}

const fn shape(name: &'static str, size: usize, source: fn(usize) -> String) -> Shape {
    Shape { name, size, source, spills_widely: false }
}

/// The lines for each number below `count`. A `;` stands for the end of a line.
fn repeat(count: usize, lines: impl Fn(usize) -> String) -> String {
    (0..count).map(|i| lines(i).replace(';', "\n") + "\n").collect()
}
