//! The rules for declarations, signatures and strategies.

use stillpoint_mem::Id;

use super::{Invalid, Problem, Validity, limits, require};
use crate::Error;
use crate::ir::{CallKind, Func, Gc, Module, Param, Sig, Signature, Type};

/// Checks everything in `module` but the bodies and the [`data`].
pub(crate) fn check(module: &Module<'_>) -> Result<(), Invalid> {
    module.functions().try_for_each(|function| {
        declaration(module, function).map_err(|problem| Invalid::new(function, problem))
    })
}

fn declaration(module: &Module<'_>, function: Func) -> Validity {
    let declaration = module.declaration(function);
    signature(module, declaration.signature)?;
    if function.index() == 0 {
        // The tags are the whole module's. The first function that would have them is blamed.
        require(module.tags().is_valid(), Problem::BadTags)?;
    }
    if declaration.constructor.is_some() {
        let signature = module.signature(declaration.signature);
        let is_word = |param: &Param| matches!(param, Param::Value(ty) if ty.size() <= 8);
        let fits = signature.results() == [Type::Ref] && signature.params().iter().all(is_word);
        require(fits, Problem::BadConstructor)?;
    }
    let may_have_body = matches!(declaration.kind, CallKind::Compiled | CallKind::Leaf);
    require(may_have_body || !module.is_defined(function), Problem::HostWithBody)?;
    declaration.strategy.map_or(Ok(()), |id| strategy(module, id))
}

/// Checks the data objects, which belong to no function.
pub(crate) fn data(module: &Module<'_>) -> Result<(), Error> {
    let mut alignments = module.data_objects().map(|data| module.data_alignment(data));
    alignments.try_for_each(alignment).map_err(Error::InvalidData)
}

fn strategy(module: &Module<'_>, id: Gc) -> Validity {
    require(id.index() < module.strategies().len(), Problem::ForeignId)?;
    require(module.strategy(id).tags == module.tags(), Problem::MixedTags)?;
    let Some(poll) = module.strategy(id).poll else { return Ok(()) };
    // An id that the strategy had before the module did is another module's too.
    require(module.has_function(poll) && module.is_poll(poll), Problem::ForeignId)?;
    signature(module, module.declaration(poll).signature)?;
    let signature = module.signature_of(poll);
    let is_bare = signature.params().is_empty() && signature.results().is_empty();
    require(is_bare && module.is_defined(poll), Problem::BadPoll)
}

pub(super) fn signature(module: &Module<'_>, id: Sig) -> Validity {
    require(id.index() < module.signatures().len(), Problem::ForeignId)?;
    let (params, results) = (module.signature(id).params(), module.signature(id).results());
    require(params.len() <= limits::PARAMS, Problem::TooManyParams)?;
    let mut in_memory = 0;
    for &param in params {
        has_values(param.ty())?;
        if let Param::InMemory { size, align } = param {
            alignment(align)?;
            in_memory += u64::from(size);
        }
    }
    require(in_memory <= limits::BYTES_IN_MEMORY, Problem::TooMuchInMemory)?;
    results.iter().try_for_each(|&ty| has_values(ty))?;
    let sse = results.iter().filter(|ty| ty.is_vector_class()).count();
    let most = sse.max(results.len() - sse);
    require(most <= Signature::MAX_RESULTS_PER_CLASS, Problem::TooManyResults)
}

pub(super) fn has_values(ty: Type) -> Validity {
    require(ty != Type::Void, Problem::Unsupported(ty))
}

pub(crate) fn alignment(align: u32) -> Validity {
    require(align.is_power_of_two() && align <= 16, Problem::BadAlignment)
}
