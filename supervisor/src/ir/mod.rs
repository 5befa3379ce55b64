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

mod compiled;
mod interface;
mod interpreted;

use stillpoint_codegen::ir::Module;
use stillpoint_codegen::{text, verify};

use self::interface::LinkedModule;
use crate::environment::Environment;
use crate::program::{Callable, LoadResult, LoadedProgram};
use crate::protocol::{ProgramSpec, RequestError};

/// Reads and verifies a module, whose positions are then its line numbers.
#[inline(never)]
pub fn parse(
    environment: &'static impl Environment,
    text: &str,
) -> Result<Module<'static>, RequestError> {
    let module = text::parse_with_lines(text, environment.allocator());
    let module = module.map_err(RequestError::refused)?;
    verify::module(&module).map_err(|error| RequestError::refused(error.in_module(&module)))?;
    Ok(module)
}

pub(crate) fn load(
    environment: &'static impl Environment,
    spec @ ProgramSpec { options, .. }: &ProgramSpec<'_>,
    text: &str,
) -> LoadResult {
    options.refuse_ebpf_only()?;
    let linked = LinkedModule::new(parse(environment, text)?, &options.entries)?;
    let names = linked.entries.iter().map(|&function| linked.module.name(function).into());
    let entries = names.map(|name| Callable { name, program_type: None }).collect();
    let (executable, code) = match options.tier.compiler() {
        Some(tier) => compiled::load(environment, linked, tier, options)?,
        None => interpreted::load(environment, linked, options),
    };
    Ok(LoadedProgram::new(spec, executable, entries, code))
}
