//! Gives the image its linker arguments, and tells dependents where this package's source is.

use std::env;

fn main() {
    let source = env::var("CARGO_MANIFEST_DIR").expect("cargo sets it");
    println!("cargo::metadata=source={source}");
    println!("cargo::rerun-if-changed=linker.ld");

    // defmt keeps only errors unless it is told otherwise.
    println!("cargo::rerun-if-env-changed=DEFMT_LOG");
    println!("cargo::rustc-env=DEFMT_LOG={}", env::var("DEFMT_LOG").as_deref().unwrap_or("info"));

    // The bare-metal target runs the linker itself, and the host's goes through the C compiler.
    let freestanding: &[&str] = match env::var("CARGO_CFG_TARGET_OS").as_deref() {
        Ok("none") => &["--no-pie", "-znorelro"],
        _ => &["-nostartfiles", "-nostdlib", "-static", "-no-pie", "-Wl,-znorelro"],
    };
    let script = format!("-T{source}/linker.ld");
    for argument in freestanding.iter().chain(&[script.as_str(), "-Tdefmt.x"]) {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
}
