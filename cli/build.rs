//! Builds the kernel's image, which the command embeds if it has the feature `kernel`.
//!
//! A binary cannot be a dependency on stable Rust, so this runs cargo again, on the source of
//! `stillpoint-kernel`. `STILLPOINT_KERNEL_TARGET` names the target to build it for, and
//! `STILLPOINT_KERNEL` an image to embed instead.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const BARE_METAL: &str = "x86_64-unknown-none";
/// Our crates that the kernel is built from.
const LIBRARIES: [&str; 7] = [
    "stillpoint-alloc",
    "stillpoint-bpf",
    "stillpoint-codegen",
    "stillpoint-lox",
    "stillpoint-mem",
    "stillpoint-runtime",
    "stillpoint-supervisor",
];

/// The variables by which the outer build's flags, or clippy, would reach the inner one.
const OUTER_SETTINGS: [&str; 4] =
    ["CARGO_ENCODED_RUSTFLAGS", "RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER", "CARGO_BUILD_BUILD_DIR"];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    // gdb looks for these by name: see `src/gdb.rs`.
    for symbol in ["__jit_debug_descriptor", "__jit_debug_register_code"] {
        println!("cargo::rustc-link-arg-bins=-Wl,--export-dynamic-symbol={symbol}");
    }
    if env::var_os("CARGO_FEATURE_KERNEL").is_none() {
        return Ok(());
    }
    println!("cargo::rerun-if-env-changed=STILLPOINT_KERNEL");
    println!("cargo::rerun-if-env-changed=STILLPOINT_KERNEL_TARGET");
    println!("cargo::rerun-if-env-changed=DEFMT_LOG");
    let image = match env::var_os("STILLPOINT_KERNEL").filter(|path| !path.is_empty()) {
        Some(path) => path.into(),
        None => build()?,
    };
    if !image.is_absolute() || !image.is_file() {
        println!("cargo::error=STILLPOINT_KERNEL must be the absolute path of a kernel image");
    }
    println!("cargo::rustc-env=KERNEL_IMAGE={}", image.display());
    Ok(())
}

fn variable(name: &str) -> PathBuf {
    env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}")).into()
}

fn build() -> io::Result<PathBuf> {
    let out = variable("OUT_DIR");
    let source = variable("DEP_STILLPOINT_KERNEL_SOURCE");
    let is_packaged = source.join("Cargo.toml.orig").exists();
    let package = if is_packaged { unpack(&source, &out.join("kernel"))? } else { source };
    // Above `PROFILE/build/PACKAGE/out`, so that check, test and release builds share one image.
    let target_dir = out.ancestors().nth(4).unwrap_or(&out);
    let target = match env::var_os("STILLPOINT_KERNEL_TARGET") {
        Some(target) => target.into(),
        None if is_installed(BARE_METAL)? => BARE_METAL.into(),
        None => variable("TARGET"),
    };

    let mut cargo = Command::new(variable("CARGO"));
    cargo.args(["build", "--profile", "kernel", "--features", "image"]);
    cargo.arg("--manifest-path").arg(package.join("Cargo.toml"));
    cargo.arg("--target").arg(&target).arg("--target-dir").arg(target_dir);
    for name in OUTER_SETTINGS {
        cargo.env_remove(name);
    }
    if !cargo.stdout(io::stderr()).status()?.success() {
        return Err(io::Error::other("the kernel did not build"));
    }

    let built = target_dir.join(target).join("kernel/stillpoint-kernel");
    watch_sources(&built.with_extension("d"), &out)?;
    let image = out.join("kernel.elf");
    fs::copy(built, &image)?;
    Ok(image)
}

fn is_installed(target: &str) -> io::Result<bool> {
    let arguments = ["--print", "target-libdir", "--target", target];
    let output = Command::new(variable("RUSTC")).args(arguments).output()?;
    Ok(Path::new(String::from_utf8_lossy(&output.stdout).trim_end()).is_dir())
}

/// Has this script run again when a file changes that cargo's `dependencies` file lists.
fn watch_sources(dependencies: &Path, out: &Path) -> io::Result<()> {
    let rule = fs::read_to_string(dependencies)?.replace("\\ ", "\0");
    for file in rule.split_whitespace().skip(1).map(|file| file.replace('\0', " ")) {
        if !Path::new(&file).starts_with(out) {
            println!("cargo::rerun-if-changed={file}");
        }
    }
    Ok(())
}

/// Copies the packaged kernel, since its folder is not ours to write a lock file in, and makes the
/// copy a workspace. Cargo unpacks packages side by side, so libraries found beside the kernel are
/// the ones that this build uses, whichever registry or patch they came from.
fn unpack(source: &Path, copy: &Path) -> io::Result<PathBuf> {
    copy_folder(source, copy)?;
    let mut manifest = fs::read_to_string(source.join("Cargo.toml"))?;
    manifest += "\n[workspace]\n[profile.kernel]\ninherits = 'release'\npanic = 'abort'\n";
    manifest += "codegen-units = 1\npackage.stillpoint-codegen.opt-level = 's'\n";
    manifest += "[patch.crates-io]\n";
    for name in LIBRARIES {
        let folders = [format!("{name}-{}", env!("CARGO_PKG_VERSION")), name.to_owned()];
        let folders = folders.map(|folder| source.with_file_name(folder));
        if let Some(folder) = folders.iter().find(|folder| folder.is_dir()) {
            manifest += &format!("{name}.path = {:?}\n", folder.to_string_lossy());
        }
    }
    fs::write(copy.join("Cargo.toml"), manifest)?;
    Ok(copy.to_owned())
}

fn copy_folder(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        let (from, to) = (from.join(&name), to.join(&name));
        if from.is_dir() { copy_folder(&from, &to) } else { fs::write(to, fs::read(from)?) }?;
    }
    Ok(())
}
