//! The interfaces of the back ends, which refuse every function until they are connected.

pub(super) mod fast {
    use crate::{Error, ir::*, mem::Arena, x64::ModuleEmitter};
    pub fn compile(
        f: &Function<'_>,
        _: &Module<'_>,
        _: &mut ModuleEmitter<'_>,
        _: &Arena<'_>,
    ) -> Result<(), Error> {
        Err(Error::MissingFeature { function: f.id, feature: "the fast tier" })
    }
}
