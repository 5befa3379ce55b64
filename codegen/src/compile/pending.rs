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

pub(super) mod mir {
    use crate::{Error, Target, ir::*, mem::*, x64::ModuleEmitter};
    pub type Code<'s> = &'s str;
    pub fn select<'s>(
        f: &Function<'_>,
        _: &Module<'_>,
        _: &Target,
        _: &'s Arena<'s>,
    ) -> Result<Code<'s>, Error> {
        Err(Error::MissingFeature { function: f.id, feature: "the opt tier" })
    }
    pub fn allocate(_: &mut Code<'_>) -> Fallible {
        Ok(())
    }
    pub use {
        allocate as allocate_checked, allocate as lay_out, allocate as merge_tails,
        allocate as schedule,
    };
    pub fn emit(_: &Code<'_>, _: &mut ModuleEmitter<'_>) -> Result<(), Error> {
        Ok(())
    }
}
