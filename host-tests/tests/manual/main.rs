//! The manual against the repository: its links, the paths that it names, and its examples.
//!
//! Every Markdown file is a page. Each check runs on all of them, and then on planted faults.

mod checks;
mod page;

use checks::{Repository, resolve};
use page::Page;
use stillpoint_alloc::System;
use stillpoint_bpf::{Helpers, Image, Program};
use stillpoint_tests::bpf::Clang;

type Check = fn(&Repository, &Page) -> Vec<String>;

/// No page fails `check`, nor does any of `right`, and each of `wrong` does.
fn assert_holds(check: Check, right: &[&str], wrong: &[&str]) {
    let repository = Repository::read();
    assert!(repository.page("docs/README.md").is_some());
    let faults: Vec<_> = repository.pages.iter().flat_map(|it| check(&repository, it)).collect();
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));

    for (texts, expected) in [(right, 0), (wrong, 1)] {
        for text in texts {
            let faults = check(&repository, &Page::parse("docs/guides/planted.md", text));
            assert_eq!(faults.len(), expected, "{text}: {faults:?}");
        }
    }
}

#[test]
fn every_link_leads_somewhere() {
    let right = ["[a](../README.md#guides)", "[a](../../examples/)", "`[a](gone.md)`"];
    let wrong = [
        "[a](gone.md)",
        "![a](gone.svg)",
        "[a](../README.md#gone)",
        "[a](#gone)",
        "[a](../../../README.md)",
        "[a][undefined]",
        "| a |\n| - |\n| [a](gone.md) |",
    ];
    assert_holds(Repository::dead_links, &right, &wrong);
}

#[test]
fn every_path_exists() {
    let right = ["`codegen/src/`", "`src/lib.rs`", "`target/release/stillpoint`", "`/dev/null`"];
    let wrong = [
        "`codegen/src/gone`",
        "`gone/src/lib.rs`",
        "`gen/src/lib.rs`",
        "`gone.rs`",
        "`stillpoint run examples/gone.c`",
        "```sh\nscripts/gone --flag\n```",
    ];
    assert_holds(Repository::missing_paths, &right, &wrong);
}

#[test]
fn every_example_in_rust_is_a_doctest() {
    let right = ["```c\nint x = f();\n```"];
    let wrong = [
        "```rust\nfn main() {}\n```",
        "```rust,no_run\nfn main() {}\n```",
        "```rust,ignore\nfn main() {}\n```",
        "```text\nlet x = 1;\n```",
        "```\nmodule.declare(name)?;\n```",
        "    fn indented() {}",
    ];
    assert_holds(Repository::uncompiled_rust, &right, &wrong);
}

#[test]
fn linuxs_return_thunk_is_named_only_with_its_stub() {
    let right = ["Not `__x86_return_thunk`, but:\n```asm\njmp __x86_return_thunk\n```"];
    let wrong = ["| returns go to |\n| - |\n| the host's, such as `__x86_return_thunk` |"];
    assert_holds(Repository::bare_return_thunks, &right, &wrong);
}

#[test]
fn the_index_lists_every_page() {
    let repository = Repository::read();
    let index = repository.page("docs/README.md").unwrap();
    let listed: Vec<_> = index.links.iter().filter_map(|link| resolve(index, &link.text)).collect();
    let pages = repository.pages.iter().map(|page| &page.path);
    let pages: Vec<_> = pages.filter(|it| it.starts_with("docs/") && **it != index.path).collect();
    assert!(!pages.is_empty());
    for path in pages {
        assert!(listed.contains(path), "docs/README.md has no link to {path}");
    }
}

#[test]
fn every_whole_program_in_c_loads() {
    let (repository, mut programs) = (Repository::read(), 0);
    for page in &repository.pages {
        for block in page.blocks.iter().filter(|block| block.language == "c") {
            if block.code.text.contains("#include <stillpoint.h>") {
                let object = Clang::default().source(&block.code.text);
                let image = Image::from_elf(&object, &System).unwrap();
                if let Err(error) = Program::new(&image, &Helpers::<()>::new(&System)) {
                    panic!("{}", page.at(&block.code, &error.to_string()));
                }
                programs += 1;
            }
        }
    }
    assert!(programs > 0);
}
