#[derive(clap::Args)]
pub struct Options {}

pub fn run(_: &xshell::Shell, _: &Options) -> anyhow::Result<()> {
    anyhow::bail!("not written")
}
