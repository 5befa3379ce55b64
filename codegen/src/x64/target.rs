//! What the code may use, and what it must defend against.

/// The processor and the environment that code is compiled for.
///
/// The default runs on every x86-64 processor, in ring 0 too, and has no hardening.
///
/// ```
/// use stillpoint_codegen::x64::{Target, Thunks};
///
/// let mut target = Target::default();
/// target.bmi2 = true;
/// target.thunks = Thunks::Retpoline;
/// assert!(!target.sse);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Target {
    /// SSE registers may be used. Without them, floats and vectors are refused.
    pub sse: bool,
    /// The processor has SSE4.1, without which the rounding of floats is refused.
    pub sse41: bool,
    /// The processor has BMI2.
    pub bmi2: bool,
    /// The processor has MOVBE.
    pub movbe: bool,
    /// The processor has POPCNT.
    pub popcnt: bool,
    /// The processor does not cache the decoding of a branch that crosses or ends on a 32-byte
    /// boundary, as Intel's from Skylake to Comet Lake do not. Loops are padded so that none does.
    pub jcc_erratum: bool,
    /// Functions and landing blocks start with `endbr64`, and nothing else is reached indirectly.
    pub endbr: bool,
    /// How indirect calls, indirect jumps and returns are made.
    pub thunks: Thunks,
    /// A secret that seeds the blinding of constants. With one, no constant of the program that
    /// takes more than 16 bits appears in the code. Draw a new one for each compile.
    pub blinding: Option<u64>,
    /// The front end masks indices with arithmetic of its own, so no pass may conclude anything from
    /// a test. [`Builder::bounds`](crate::ir::Builder::bounds) needs no such care.
    pub index_masking: bool,
}

/// How code makes the transfers whose targets a processor predicts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Thunks {
    /// By plain `call`, `jmp` and `ret`.
    #[default]
    None,
    /// Through a retpoline and a return thunk that the object brings with it.
    Retpoline,
    /// Through the host's thunks, which must be within 2 GiB of where the code runs.
    Host {
        /// The address of code that jumps to `r11`, such as Linux's `__x86_indirect_thunk_r11`.
        indirect: u64,
        /// The address of code that returns. On Linux that is a stub in the host's module which jumps
        /// to `__x86_return_thunk`: the kernel patches its mitigation into such jumps, and the
        /// symbol itself only warns.
        ret: u64,
    },
}

impl Target {
    /// The default target with the optional instructions that this processor has. It has SSE if this
    /// library was built with it, as in a process and not in a kernel.
    #[cfg(target_arch = "x86_64")]
    pub fn native() -> Target {
        use core::arch::x86_64::{__cpuid, __cpuid_count};

        let has = |word: u32, bit: u32| word >> bit & 1 != 0;
        const SKYLAKE_MODELS: [u32; 7] = [0x4e, 0x55, 0x5e, 0x8e, 0x9e, 0xa5, 0xa6];
        let (version, features) = (__cpuid(1).eax, __cpuid(1).ecx);
        let (family, model) = (version >> 8 & 0xf, version >> 4 & 0xf | version >> 12 & 0xf0);
        Target {
            bmi2: __cpuid(0).eax >= 7 && has(__cpuid_count(7, 0).ebx, 8),
            sse: cfg!(target_feature = "sse2"),
            sse41: has(features, 19),
            movbe: has(features, 22),
            popcnt: has(features, 23),
            jcc_erratum: family == 6 && SKYLAKE_MODELS.contains(&model),
            ..Target::default()
        }
    }

    /// This target with every defence on, and `secret` to blind its constants.
    #[must_use]
    pub fn hardened(self, secret: u64) -> Target {
        let thunks = if self.thunks == Thunks::None { Thunks::Retpoline } else { self.thunks };
        Target { endbr: true, thunks, blinding: Some(secret), index_masking: true, ..self }
    }

    /// Whether a constant of the program may be an immediate or a displacement. One that may not
    /// has to be loaded into a register, which blinds it.
    #[inline]
    pub(crate) fn allows_immediate(&self, value: i64) -> bool {
        match self.blinding {
            None => i32::try_from(value).is_ok(),
            Some(_) => (-0x8000..=0xffff).contains(&value),
        }
    }

    /// Whether a jump may go through a table.
    pub(crate) fn allows_jump_tables(&self) -> bool {
        !self.endbr && self.thunks == Thunks::None
    }
}
