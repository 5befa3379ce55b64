//! The source lines of an eBPF program, as DWARF wants them.

use stillpoint_bpf::Program;

/// The C or assembly lines of an eBPF program, for DWARF.
pub struct EbpfLines<'a, C> {
    pub path: String,
    pub program: &'a Program<'static, C>,
}

impl<C> stillpoint_inspect::Source for EbpfLines<'_, C> {
    fn path(&self) -> &str {
        &self.path
    }

    fn line(&self, _function: u32, position: u32) -> Option<(&str, u32)> {
        let at = self.program.locate(position)?;
        Some((if at.file.is_empty() { &self.path } else { at.file }, at.line?))
    }
}
