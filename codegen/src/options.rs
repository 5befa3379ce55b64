//! What a host can choose about a compile.

/// Which back end compiles. Code from the two can call each other. The default is the opt tier, if the
/// crate was built with it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Tier {
    /// Optimises, and allocates registers over the whole function.
    #[cfg_attr(feature = "opt", default)]
    Opt,
    /// Selects, allocates and encodes in one walk.
    #[cfg_attr(not(feature = "opt"), default)]
    Fast,
}

/// How much the compiler checks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Verify {
    /// Nothing, for a front end that is known to be right. Invalid IR may then panic the compiler, or
    /// give wrong code.
    Never,
    /// The input.
    #[default]
    Input,
    /// Also its own work, after each pass and with the register allocator's checker. A fault found
    /// there is a bug of the compiler, and panics.
    EachPass,
}

/// The choices that do not depend on the processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Options {
    /// The back end.
    pub tier: Tier,
    /// How much to check.
    pub verify: Verify,
    /// Give every instruction an entry in the line table, and not only those that a backtrace shows.
    pub all_lines: bool,
    /// Keep the notes on types that the byte checker of `stillpoint-inspect` needs.
    pub checkable: bool,
    /// On the opt tier, inline small functions, and not only those declared `Always`.
    pub inline: bool,
    /// On the opt tier, merge the equal tails of blocks, which makes some code a little smaller.
    pub merge_tails: bool,
    /// On the opt tier, schedule instructions. It is off by default, since it shows no gain on a
    /// processor that reorders them itself.
    pub schedule: bool,
}

impl Options {
    /// The default options, on `tier`.
    pub const fn new(tier: Tier) -> Self {
        Options {
            tier,
            verify: Verify::Input,
            all_lines: false,
            checkable: false,
            inline: true,
            merge_tails: true,
            schedule: false,
        }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::new(Tier::default())
    }
}
