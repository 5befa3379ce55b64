//! Programs in the IR's text form.

use super::*;

pub(super) fn load(
    _: &'static impl Platform,
    _: &str,
    _: &Options,
) -> Result<Box<dyn Program>, Failure> {
    Err(Failure::refused("this build cannot run the IR"))
}
