//! What the tests and benchmarks share.

pub mod bpf;
pub mod choices;
pub mod debian;
pub mod fuzzed;
pub mod guard;
pub mod ir;
pub mod manual;
pub mod painted;
pub mod shapes;
pub mod tripwire;

use std::env;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// The root of the repository.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("host-tests is inside the repository")
}

/// Reports that a test leaves something out, past the test runner's capture.
///
/// # Panics
///
/// If `STILLPOINT_REQUIRE_ALL` is set, as it is in CI.
#[track_caller]
pub fn skip(reason: &str) {
    let is_required = env::var_os("STILLPOINT_REQUIRE_ALL").is_some();
    assert!(!is_required, "{reason}, and STILLPOINT_REQUIRE_ALL is set");
    let test = std::thread::current();
    let _ = writeln!(io::stderr(), "skipped in {}: {reason}", test.name().unwrap_or("a test"));
}

/// The third-party data set `name` in the folder `shared` beside the repository. Its absence is a
/// [`skip`].
pub fn shared_data(name: &str) -> Option<PathBuf> {
    let path = repository().join("../shared").join(name);
    if !path.exists() {
        skip(&format!("{} is absent", path.display()));
        return None;
    }
    Some(path)
}
