//! Libraries as Debian ships them, on real input, against their native results.

use std::process::Command;

use stillpoint_tests::bpf::Clang;

use crate::support::*;

const TEXT: &str = "/usr/share/common-licenses/GPL-3";
const IMAGES: &str = "/usr/share/matplotlib/mpl-data/sample_data";

/// Builds a program of `cli/tests/programs/debian` once, and runs it on each input in each way.
fn check(program: &str, header: &str, version: u32, runs: &[(&str, &[&str])]) {
    let Some(clang) = Clang::version(version) else { return };
    if !is_installed(&format!("/usr/include/{header}")) {
        return;
    }
    let folder = Folder::new();
    let [source, caller] =
        [program, "native"].map(|it| format!("cli/tests/programs/debian/{it}.c"));
    folder.tool("cc", &["-w", &source, &caller, "-lm", "-o", "native"]);
    folder.run_with(&clang, &format!("build {source} -o p.a")).success();
    for (input, ways) in runs.iter().filter(|(input, _)| is_installed(input)) {
        let native = Outcome::of(Command::new(folder.path("native")).arg(input), "");
        assert!(native.success().lines().count() > 2, "{native:?}");
        for way in *ways {
            let outcome = folder.run(&format!("{way} p.a --mem {input}"));
            let ours = printed(outcome.gives(native.stderr.trim()).stderr.as_bytes());
            assert_eq!(str::from_utf8(ours), Ok(&*native.stdout), "{way}");
        }
    }
}

const WAYS: &[&str] = &["run", "run --tier fast --gc-stress 500", "run --tier interp", "boot"];

#[test]
fn uthash() {
    check("uthash", "uthash.h", 19, &[(TEXT, WAYS)]);
}

#[test]
fn bsd_trees() {
    check("tree", "bsd/sys/tree.h", 14, &[(TEXT, WAYS)]);
}

#[test]
fn xxhash() {
    check("xxhash", "xxhash.h", 23, &[(TEXT, WAYS)]);
}

#[test]
fn stb_image() {
    let (jpeg, png) = (format!("{IMAGES}/grace_hopper.jpg"), format!("{IMAGES}/logo2.png"));
    let runs: [(&str, &[&str]); 2] =
        [(&jpeg, &["run", "boot --tier fast"]), (&png, &["run --tier interp", "boot --tier fast"])];
    check("stb_image", "stb/stb_image.h", 23, &runs);
}
