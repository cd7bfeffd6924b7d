pub fn test(_: &xshell::Shell) -> anyhow::Result<()> {
    anyhow::bail!("not written")
}
pub fn render(_: &xshell::Shell) -> anyhow::Result<()> {
    anyhow::bail!("not written")
}
