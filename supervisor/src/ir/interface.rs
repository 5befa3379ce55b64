//! A module's entries and imports, which are the same whether it is compiled or interpreted.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use stillpoint_codegen::ir::{CallKind, Func, Module, Param, Type};

use crate::environment::Environment;
use crate::protocol::{EntrySpec, RequestError, refusal};

/// The bytes of a reference or a plain word in an object.
pub const WORD: u64 = 8;
/// The most references in an object that also has plain words, as a layout has a bit for each.
pub const MAX_REFERENCES: u64 = 64;
/// The fault of a `@new` that asks for more.
pub const TOO_MANY_REFERENCES: &str = "@new: an object with plain words has at most 64 references";
/// The innermost frames that a fault shows.
pub const BACKTRACE_FRAMES: usize = 16;

/// A function that a module may import.
#[derive(Clone, Copy)]
pub enum IrImport {
    New,
    Collect,
    Throw,
    Print,
}

/// Each import's name, number of `i64` parameters, results and kind, and its declaration as text.
type ImportRow = (IrImport, &'static str, usize, &'static [Type], CallKind, &'static str);
const IMPORTS: [ImportRow; 4] = [
    (IrImport::New, "new", 2, &[Type::Ref], CallKind::Host, "(i64, i64) -> ref host"),
    (IrImport::Collect, "gc", 0, &[], CallKind::Host, "() host"),
    (IrImport::Throw, "throw", 1, &[], CallKind::Host, "(i64) host"),
    (IrImport::Print, "print", 1, &[], CallKind::Leaf, "(i64) leaf"),
];

/// The bytes that `@new` asks for, unless that is [`TOO_MANY_REFERENCES`]. A size that overflows becomes
/// one that no heap has room for.
pub fn object_size(references: u64, words: u64) -> Option<u64> {
    let has_layout = references <= MAX_REFERENCES || words == 0;
    has_layout.then(|| references.saturating_add(words).saturating_mul(WORD))
}

/// Carries out `@print`.
pub fn print_number(environment: &impl Environment, value: u64) {
    environment.print(&format!("{value:#x}"));
}

/// A module that has an entry, and that imports only what is supplied, as it is supplied.
pub struct LinkedModule {
    pub module: Module<'static>,
    pub entries: Vec<Func>,
    pub imports: Vec<(Func, IrImport)>,
}

impl LinkedModule {
    pub fn new(module: Module<'static>, wanted: &[EntrySpec]) -> Result<Self, RequestError> {
        let entries = entries(&module, wanted)?;
        let imports = module.functions().filter(|&function| !module.is_defined(function));
        let imports = imports.map(|it| resolve(&module, it)).collect::<Result<_, _>>()?;
        Ok(LinkedModule { module, entries, imports })
    }
}

/// Which import `function` is.
fn resolve(module: &Module<'_>, function: Func) -> Result<(Func, IrImport), RequestError> {
    let (name, declaration) = (module.name(function), module.declaration(function));
    let Some(&(import, _, params, results, kind, text)) = IMPORTS.iter().find(|it| it.1 == name)
    else {
        let known = IMPORTS.map(|row| row.1).join(", @");
        return Err(refusal!("@{name} has no body: only @{known} are supplied"));
    };
    let signature = module.signature(declaration.signature);
    let wanted = (&[Param::Value(Type::I64); 2][..params], results, kind);
    if (signature.params(), signature.results(), declaration.kind) != wanted {
        return Err(refusal!("declare @{name} as `import @{name}{text}`"));
    }
    Ok((function, import))
}

/// The functions that can be called, which must include the `wanted` ones.
fn entries(module: &Module<'_>, wanted: &[EntrySpec]) -> Result<Vec<Func>, RequestError> {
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
        let EntrySpec::Function(name) = wanted else {
            return Err(refusal!("only eBPF programs take packets"));
        };
        let name = name.as_deref().unwrap_or("entry");
        if module.find(name).is_some_and(|function| !is_entry(&function)) {
            return Err(refusal!("@{name} cannot be called: {RULE}"));
        }
    }
    let entries: Vec<Func> = module.functions().filter(is_entry).collect();
    if entries.is_empty() { Err(refusal!("there is no entry: {RULE}")) } else { Ok(entries) }
}

/// The fault `what`, with the function and the line of each frame.
pub fn fault_in<'n>(
    mut what: String,
    frames: impl Iterator<Item = (&'n str, Option<u32>)>,
) -> RequestError {
    for (function, line) in frames {
        let line = line.map(|line| format!(" at line {line}")).unwrap_or_default();
        what += &format!("\n  in @{function}{line}");
    }
    RequestError::fault(what)
}
