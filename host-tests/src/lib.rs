//! What the tests and benchmarks share.

pub mod bpf;
pub mod choices;
pub mod fuzzed;
pub mod guard;
pub mod ir;
pub mod manual;
pub mod painted;
pub mod shapes;
pub mod tripwire;

use std::path::{Path, PathBuf};

/// The root of the repository.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("host-tests is inside the repository")
}

/// The third-party data set `name` in the folder `shared` beside the repository. If it is absent,
/// says past the test runner's capture that the test is skipped.
pub fn shared_data(name: &str) -> Option<PathBuf> {
    use std::io::Write;

    let path = repository().join("../shared").join(name);
    if !path.exists() {
        let _ = writeln!(std::io::stderr(), "skipped: {} is absent", path.display());
    }
    path.exists().then_some(path)
}
