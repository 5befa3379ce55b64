//! The pages of the manual whose Rust examples run as doctests.
//!
//! A crate's README is not here, because its own crate includes it. The tests in `tests/manual` fail
//! if a page with Rust in it is in neither place.

macro_rules! pages {
    ($($name:ident $path:literal,)*) => {
        /// Their paths, from the root of the repository.
        pub const DOCTESTED: &[&str] = &[$($path),*];

        $(
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../../", $path))]
            mod $name {}
        )*
    };
}

pages! {
    readme "README.md",
    contributing "CONTRIBUTING.md",
    bpf_syscall "docs/guides/bpf-syscall.md",
    dynamic_language "docs/guides/dynamic-language.md",
    embedding "docs/guides/embedding.md",
    from_rbpf "docs/guides/from-rbpf.md",
    helpers "docs/guides/helpers.md",
    in_a_kernel "docs/guides/in-a-kernel.md",
    own_collector "docs/guides/own-collector.md",
    loading "docs/reference/loading.md",
    runtime "docs/reference/runtime.md",
    stack_maps "docs/reference/stack-maps.md",
    released "host-tests/released/README.md",
}
