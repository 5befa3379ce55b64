//! `stillpoint compile`.

pub fn compile(_: &crate::arguments::CompileOptions) -> anyhow::Result<()> {
    anyhow::bail!("this build has no compiler")
}
pub fn listing(_: &stillpoint_kernel::protocol::Code, _: Option<&str>) -> anyhow::Result<String> {
    anyhow::bail!("this build has no disassembler")
}
