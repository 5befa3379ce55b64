//! Reading the lines of a file test that start with `;!`.

use stillpoint_codegen::Tier;
use stillpoint_codegen::interp::Bits;
use stillpoint_codegen::ir::Type;
use stillpoint_tests::ir::Outcome;

pub enum Directive<'t> {
    Target(&'t str),
    Error(&'t str),
    /// An error that the verifier alone and the interpreter give too.
    Invalid(&'t str),
    Run {
        function: &'t str,
        arguments: Vec<&'t str>,
        expected: Option<&'t str>,
    },
    Show {
        view: View<'t>,
        tier: Tier,
        function: Option<&'t str>,
    },
    /// The text is in the last view a number of times in this range.
    Check(std::ops::RangeInclusive<usize>, &'t str),
    /// So many lines of the last view are the text, apart from their indentation.
    Lines(usize, &'t str),
}

#[derive(Clone, Copy)]
pub enum View<'t> {
    Pass(&'t str),
    Asm,
    StackMaps,
}

fn list(text: &str) -> Vec<&str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect()
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once(' ').unwrap_or((text, ""))
}

impl<'t> Directive<'t> {
    pub fn parse(text: &'t str) -> Option<Self> {
        let show = |view, rest: &'t str| {
            let words = || rest.split_whitespace();
            let tier = if words().any(|word| word == "fast") { Tier::Fast } else { Tier::Opt };
            let function = words().find_map(|word| word.strip_prefix('@'));
            let is_known = |word: &str| ["opt", "fast"].contains(&word) || word.starts_with('@');
            words().all(is_known).then_some(Directive::Show { view, tier, function })
        };
        match first_word(text) {
            ("target", words) => Some(Directive::Target(words)),
            ("error", message) => Some(Directive::Error(message)),
            ("invalid", message) => Some(Directive::Invalid(message)),
            ("run", call) => {
                let (function, rest) = call.strip_prefix('@')?.split_once('(')?;
                let (arguments, rest) = rest.split_once(')')?;
                let expected = if rest.is_empty() {
                    None
                } else {
                    Some(rest.trim().strip_prefix('=')?.trim())
                };
                Some(Directive::Run { function, arguments: list(arguments), expected })
            }
            ("print", rest) => show(View::Pass(first_word(rest).0), first_word(rest).1),
            ("asm", rest) => show(View::Asm, rest),
            ("stackmaps", rest) => show(View::StackMaps, rest),
            ("has", text) => Some(Directive::Check(1..=usize::MAX, text)),
            ("lacks", text) => Some(Directive::Check(0..=0, text)),
            ("count", rest) => {
                let count = first_word(rest).0.parse().ok()?;
                Some(Directive::Check(count..=count, first_word(rest).1))
            }
            ("lines", rest) => {
                Some(Directive::Lines(first_word(rest).0.parse().ok()?, first_word(rest).1))
            }
            _ => None,
        }
    }
}

/// A literal as the IR's text has it.
pub fn bits(text: &str, ty: Type) -> Result<Bits, String> {
    let (sign, size) = text.strip_prefix('-').map_or((1, text), |size| (-1, size));
    let integer = |size: i128| (sign * size) as Bits & Bits::MAX >> (Bits::BITS - ty.bits());
    let bits = match (size.strip_prefix("0x"), ty) {
        (Some(hex), _) => i128::from_str_radix(hex, 16).ok().map(integer),
        _ if text == "null" => Some(0),
        (_, Type::F32) => text.parse().ok().map(|x: f32| x.to_bits().into()),
        (_, Type::F64) => text.parse().ok().map(|x: f64| x.to_bits().into()),
        _ => size.parse().ok().map(integer),
    };
    bits.ok_or_else(|| format!("`{text}` is no {ty}"))
}

/// Whether `outcome` is what the text after `=` says.
pub fn is_expected(outcome: &Outcome, text: &str, results: &[Type]) -> Result<bool, String> {
    let number = |text| bits(text, Type::I64);
    Ok(match (first_word(text), outcome) {
        (("fault", kind), &Outcome::Fault(found, ..)) => number(kind)? == found.into(),
        (("thrown", value), &Outcome::Thrown(found)) => number(value)? == found.into(),
        (("stack", "overflow"), _) => *outcome == Outcome::StackOverflow,
        (("nothing", ""), Outcome::Returned(found)) => found.is_empty(),
        (("fault" | "thrown", _), _) => false,
        (_, Outcome::Returned(found)) if list(text).len() == results.len() => {
            let stated = list(text).into_iter().zip(results).map(|(text, &ty)| bits(text, ty));
            stated.collect::<Result<Vec<_>, _>>()? == *found
        }
        _ => false,
    })
}
