//! The compiler against generated programs, and the tools that look at its output.

mod generated;
