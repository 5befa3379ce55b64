//! What both Linux and Stillpoint are asked to do with an object.
//!
//! The guest gets a case as the lines that `Display` gives. Both sides answer with these:
//!
//! | line | after |
//! | --- | --- |
//! | `result ERRNO` | an update or a delete |
//! | `verdict RESULT LEN HEX` | a run. The packet has its metadata, and the hex leaves out the zeros at its end |
//! | `event MAP HEX` | that, for each record |
//! | `entry MAP KEY VALUE` | showing a map. An array's zeros are left out, and a queue or a stack is emptied |
//! | `global NAME HEX` | showing a global |

use std::fmt;

use hex::encode;

/// An object, what to set before it is loaded, and what to do afterwards.
#[derive(Default)]
pub struct Case {
    pub name: String,
    pub object: Vec<u8>,
    /// The programs to load.
    pub programs: Vec<String>,
    /// The `max_entries` of some maps. `*` is each that states none.
    pub sizes: Vec<(String, u32)>,
    /// What some globals start as.
    pub settings: Vec<(String, Vec<u8>)>,
    pub steps: Vec<Step>,
}

pub enum Step {
    /// A map, a key and a value. An `XSKMAP` gets a socket of queue 0, whatever the value.
    Update(String, Vec<u8>, Vec<u8>),
    Delete(String, Vec<u8>),
    /// A program and a frame.
    Run(String, Vec<u8>),
    ShowMap(String),
    ShowGlobal(String),
    /// Turns forwarding on, with some routes. A guest keeps them for all its later cases.
    AddRoutes,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Step::Update(map, key, value) => {
                write!(f, "update {map} ={} ={}", encode(key), encode(value))
            }
            Step::Delete(map, key) => write!(f, "delete {map} ={}", encode(key)),
            Step::Run(program, frame) => write!(f, "run {program} ={}", encode(frame)),
            Step::ShowMap(map) => write!(f, "map {map}"),
            Step::ShowGlobal(name) => write!(f, "global {name}"),
            Step::AddRoutes => write!(f, "routes"),
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.sizes.iter().try_for_each(|(map, size)| writeln!(f, "size {map} {size}"))?;
        self.settings
            .iter()
            .try_for_each(|(name, bytes)| writeln!(f, "setting {name} ={}", encode(bytes)))?;
        writeln!(f, "load {}", self.programs.join(" "))?;
        self.steps.iter().try_for_each(|step| writeln!(f, "{step}"))
    }
}
