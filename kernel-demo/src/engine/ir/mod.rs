//! Programs in the IR's text form.
//!
//! An entry takes up to two integers, the memory's address and its length. The IR has no memory
//! checks of its own, so compiled IR is trusted as unchecked eBPF is. It may import:
//!
//! ```text
//! import @new(i64, i64) -> ref host   a zeroed object: so many references, then so many words
//! import @gc() host                   collects
//! import @throw(i64) host             throws to the nearest unwind edge
//! import @print(i64) leaf             prints a number
//! ```

mod interpreted;
mod native;

use alloc::format;
use alloc::vec::Vec;
use core::time::Duration;

use stillpoint_codegen::ir::{CallKind, Func, Module, Param, Type};
use stillpoint_codegen::{self as codegen, Object, text, verify};

use super::program::{Entry, Input, Parts};
use super::{Platform, UncheckedPermit};
use crate::protocol::{Failure, Figures, Options, Tier, Wanted};

const WORD: u64 = 8;

/// A function that the engine supplies.
#[derive(Clone, Copy)]
enum Import {
    New,
    Collect,
    Throw,
    Print,
}

/// Each import's name, parameters, results and kind, and its declaration as text.
type ImportRow = (Import, &'static str, usize, &'static [Type], CallKind, &'static str);
const IMPORTS: [ImportRow; 4] = [
    (Import::New, "new", 2, &[Type::Ref], CallKind::Host, "(i64, i64) -> ref host"),
    (Import::Collect, "gc", 0, &[], CallKind::Host, "() host"),
    (Import::Throw, "throw", 1, &[], CallKind::Host, "(i64) host"),
    (Import::Print, "print", 1, &[], CallKind::Leaf, "(i64) leaf"),
];

/// What each function that `module` imports is.
fn imports(module: &Module<'_>) -> Result<Vec<(Func, Import)>, Failure> {
    let resolve = |function| {
        let (name, declaration) = (module.name(function), module.declaration(function));
        let Some(&(import, _, params, results, kind, text)) =
            IMPORTS.iter().find(|it| it.1 == name)
        else {
            let known = IMPORTS.map(|row| row.1).join(", @");
            return Err(Failure::Refused(format!(
                "@{name} has no body: only @{known} are supplied"
            )));
        };
        let signature = module.signature(declaration.signature);
        let wanted = (&[Param::Value(Type::I64); 2][..params], results, kind);
        if (signature.params(), signature.results(), declaration.kind) != wanted {
            return Err(Failure::Refused(format!("declare @{name} as `import @{name}{text}`")));
        }
        Ok((function, import))
    };
    module.functions().filter(|&function| !module.is_defined(function)).map(resolve).collect()
}

/// The functions that can be called, which must include the `wanted` ones.
fn entries(module: &Module<'_>, wanted: &[Wanted]) -> Result<Vec<Func>, Failure> {
    const RULE: &str = "an entry has a body, is not internal, and takes up to two integers";
    let is_entry = |function: &Func| {
        let declaration = module.declaration(*function);
        let params = module.signature(declaration.signature).params();
        let is_integer = |param: &Param| matches!(param, Param::Value(Type::I32 | Type::I64));
        module.is_defined(*function)
            && !declaration.internal
            && params.len() <= 2
            && params.iter().all(is_integer)
    };
    for wanted in wanted {
        let Wanted::Function(name) = wanted else {
            return Err(Failure::refused("only eBPF programs take packets"));
        };
        let name = name.as_deref().unwrap_or("entry");
        if module.find(name).is_some_and(|function| !is_entry(&function)) {
            return Err(Failure::Refused(format!("@{name} cannot be called: {RULE}")));
        }
    }
    let entries: Vec<Func> = module.functions().filter(is_entry).collect();
    if entries.is_empty() {
        return Err(Failure::Refused(format!("there is no entry: {RULE}")));
    }
    Ok(entries)
}

/// A module, with what both ways of running it need to know.
struct Linked {
    module: Module<'static>,
    entries: Vec<Func>,
    imports: Vec<(Func, Import)>,
}

/// Reads and verifies a module, whose places are then its line numbers.
#[inline(never)]
pub fn parse(platform: &'static impl Platform, text: &str) -> Result<Module<'static>, Failure> {
    let module = text::parse_with_lines(text, platform.allocator()).map_err(Failure::refused)?;
    verify::module(&module).map_err(|error| Failure::refused(error.in_module(&module)))?;
    Ok(module)
}

/// The compiler's options for `tier`, unless that is the interpreter.
pub fn compiler_options(tier: Tier) -> Option<codegen::Options> {
    match tier {
        Tier::Opt => Some(codegen::Options::new(codegen::Tier::Opt)),
        Tier::Fast => Some(codegen::Options::new(codegen::Tier::Fast)),
        Tier::Interp => None,
    }
}

/// The figures that are known once so many `instructions` are compiled, if they are.
pub fn code_figures(instructions: usize, compiled: Option<(&Object<'_>, Duration)>) -> Figures {
    let (object, time) = compiled.unzip();
    let mut figures = Figures::default();
    figures.add([
        ("instructions", instructions as u64),
        ("compile_ns", time.unwrap_or_default().as_nanos() as u64),
        ("code_bytes", object.map_or(0, Object::code_size) as u64),
        ("stackmap_bytes", object.map_or(0, Object::stack_maps_size) as u64),
        ("safepoints", object.map_or(0, Object::safepoints) as u64),
    ]);
    figures
}

pub(super) fn load(
    platform: &'static impl Platform,
    text: &str,
    options: &Options,
    permit: Option<UncheckedPermit>,
) -> Result<Parts, Failure> {
    let module = parse(platform, text)?;
    let (entries, imports) = (entries(&module, &options.entries)?, imports(&module)?);
    let describe = |&function| Entry { name: module.name(function).into(), input: Input::Memory };
    let described = entries.iter().map(describe).collect();
    let linked = Linked { module, entries, imports };
    let (program, code_figures) = match compiler_options(options.tier) {
        Some(compiler) => {
            native::load(platform, linked, compiler, options, UncheckedPermit::demand(permit)?)?
        }
        None => interpreted::load(platform, linked, options),
    };
    Ok(Parts { program, entries: described, code_figures })
}
