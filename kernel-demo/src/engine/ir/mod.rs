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

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use stillpoint_codegen::ir::{CallKind, Func, Module, Param, Type};
use stillpoint_codegen::{self as codegen, Object, text};

use super::{Input, Platform, Program};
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

/// A function that can be called.
struct Entry {
    name: String,
    function: Func,
    /// The type of its first result.
    result: Option<Type>,
}

fn entries(module: &Module<'_>, wanted: &[Wanted]) -> Result<Vec<Entry>, Failure> {
    let entry = |function| {
        let declaration = module.declaration(function);
        let signature = module.signature(declaration.signature);
        let is_integer = |param: &Param| matches!(param, Param::Value(Type::I32 | Type::I64));
        let callable = module.is_defined(function)
            && !declaration.internal
            && signature.params().len() <= 2
            && signature.params().iter().all(is_integer);
        let result = signature.results().first().copied();
        callable.then(|| Entry { name: module.name(function).into(), function, result })
    };
    let named = |wanted: &Wanted| match wanted {
        Wanted::Function(name) => Ok(module.find(name.as_deref().unwrap_or("entry"))),
        Wanted::Xdp(_) => Err(Failure::refused("only eBPF programs take packets")),
    };
    let rule = "an entry has a body, is not internal, and takes up to two integers";
    for wanted in wanted {
        if let Some(name) =
            named(wanted)?.filter(|&it| entry(it).is_none()).map(|it| module.name(it))
        {
            return Err(Failure::Refused(format!("@{name} cannot be called: {rule}")));
        }
    }
    let entries: Vec<Entry> = module.functions().filter_map(entry).collect();
    if entries.is_empty() {
        return Err(Failure::Refused(format!("there is no entry: {rule}")));
    }
    Ok(entries)
}

fn describe(entries: &[Entry]) -> Vec<(String, Input)> {
    entries.iter().map(|entry| (entry.name.clone(), Input::Memory)).collect()
}

/// Reads a module, whose places are then its line numbers.
#[inline(never)]
pub fn parse(platform: &'static impl Platform, text: &str) -> Result<Module<'static>, Failure> {
    text::parse_with_lines(text, platform.allocator()).map_err(Failure::refused)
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
) -> Result<Box<dyn Program>, Failure> {
    let module = parse(platform, text)?;
    match compiler_options(options.tier) {
        Some(compiler) => native::load(platform, module, compiler, options),
        None => interpreted::load(platform, module, options),
    }
}
