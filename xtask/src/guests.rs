pub fn test(_: &xshell::Shell) -> anyhow::Result<()> {
    anyhow::bail!("not written")
}
