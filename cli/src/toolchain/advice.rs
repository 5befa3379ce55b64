//! What to do about C that clang cannot compile for eBPF.

/// Something that a clang may refuse.
struct Feature {
    what: &'static str,
    /// The first version that compiles it, if any does.
    since: Option<u32>,
    /// Words from the errors that versions without it give.
    signs: &'static [&'static str],
}

const fn since(version: u32, what: &'static str, signs: &'static [&'static str]) -> Feature {
    Feature { what, since: Some(version), signs }
}

const fn never(what: &'static str, signs: &'static [&'static str]) -> Feature {
    Feature { what, since: None, signs }
}

/// The first that matches counts, so the more specific signs come first.
const FEATURES: &[Feature] = &[
    never("a function that takes `...`", &["variadic functions are not", " = vaarg "]),
    never("an array of variable length: use `malloc`", &["dynamic stack allocation"]),
    never("a struct of over 16 bytes as an argument: pass its address", &["pass by value not"]),
    never(
        "a sequentially consistent atomic load or store: ask for acquire or release",
        &["(seq_cst) atomic", "load seq_cst", "store seq_cst"],
    ),
    since(
        23,
        "a copy or a clearing of a large struct",
        &["function 'memcpy'", "function 'memset'", "function 'memmove'"],
    ),
    since(22, "`__builtin_trap`", &["built-in function 'abort'"]),
    since(23, "floating point and 128-bit arithmetic", &["built-in function '__"]),
    since(23, "a sixth argument", &["too many arg", "stack arguments are not"]),
    since(
        23,
        "a struct or a 128-bit integer as a result",
        &[
            "StructRet",
            "aggregate returns",
            "only small returns",
            "only integer returns",
            "unable to allocate function return",
        ],
    ),
    since(22, "a computed `goto`", &[" = brind ", "= BlockAddress"]),
    since(22, "atomic loads and stores", &[" = AtomicLoad<", " = AtomicStore<"]),
    since(19, "signed division", &["signed division"]),
    since(19, "a frame of over 512 bytes", &["stack limit"]),
    never("a frame of over 32 KiB: use `malloc`", &["stack limit"]),
];

/// What the `errors` of a clang of this `version` come to, if they are about eBPF.
pub fn about(errors: &str, version: u32) -> Option<String> {
    let is_lacking = |feature: &&Feature| {
        feature.since.is_none_or(|since| version < since)
            && feature.signs.iter().any(|sign| errors.contains(sign))
    };
    let Feature { what, since, .. } = FEATURES.iter().find(is_lacking)?;
    Some(match since {
        Some(since) => format!(
            "clang {version} cannot compile {what} for eBPF, and clang {since} can: install that, or \
             name it in $CLANG"
        ),
        None => format!("for eBPF, no clang up to 23 compiles {what}"),
    })
}
