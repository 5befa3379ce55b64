//! Works around a fault of clang 23, in passing a `char` or a `short` on the stack.
//!
//! The caller extends such an argument to 32 bits, and the callee takes it to be extended to 64. So a
//! sixth argument of `(short)-6` arrives as 4294967290. No flag changes that, short of `-mcpu=v2`. A file
//! that has stack parameters is therefore compiled by way of LLVM's IR, in which the callees lose that
//! promise, and so extend their parameters themselves:
//!
//! ```text
//! define signext i8 @f(i16 noundef signext %0)      define signext i8 @f(i16 noundef %0)
//! ```

use object::{Object, ObjectSection, SectionKind};

/// `ldxdw`, and `r11` as its source.
const LOAD_WORD: u8 = 0x79;
const STACK_ARGUMENTS: u8 = 11;

pub fn has_stack_parameters(object: &[u8]) -> bool {
    let Ok(object) = object::File::parse(object) else { return false };
    let code = object.sections().filter(|section| section.kind() == SectionKind::Text);
    let mut slots = code.flat_map(|section| section.data().unwrap_or_default().chunks_exact(8));
    slots.any(|slot| slot[0] == LOAD_WORD && slot[1] >> 4 == STACK_ARGUMENTS)
}

/// `ir` with no definition relying on its callers to extend. Calls and results still do extend, for
/// the functions of other files.
pub fn distrust_callers(ir: &str) -> String {
    let mend = |line: &str| match line.split_once('@') {
        Some((result, parameters)) if result.starts_with("define ") => {
            format!("{result}@{}", parameters.replace(" signext ", " ").replace(" zeroext ", " "))
        }
        _ => line.to_owned(),
    };
    ir.split_inclusive('\n').map(mend).collect()
}
