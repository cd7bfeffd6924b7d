//! Formatters, linters and type checkers, for each language in the repository.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::products::{GO_FIXTURE, GO_PACKAGES, go};
use crate::setup::{self, announce};

const PYTHON: &str = "test-node/fixtures/python";

pub fn run(sh: &Shell) -> Result<()> {
    setup::packages(
        sh,
        &[GO_PACKAGES, &["shellcheck", "python3-flake8", "python3-mypy", "python3-grpcio"]]
            .concat(),
    )?;
    announce("rustfmt and clippy");
    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(sh, "cargo fmt --manifest-path fuzz/Cargo.toml --check").run()?;
    cmd!(sh, "cargo clippy -q --locked --workspace --all-targets -- -D warnings").run()?;
    // With the workspace's versions, most of what the fuzz targets need has just been checked.
    sh.copy_file("Cargo.lock", "fuzz")?;
    cmd!(
        sh,
        "cargo clippy -q --manifest-path fuzz/Cargo.toml --no-default-features -- -D warnings"
    )
    .env("CARGO_TARGET_DIR", setup::target())
    .run()?;
    announce("Go, Python and shell");
    let unformatted = cmd!(sh, "gofmt -l {GO_FIXTURE}").read()?;
    ensure!(unformatted.is_empty(), "gofmt would change {unformatted}");
    go(sh, &["vet", "."])?;
    cmd!(sh, "/usr/bin/python3 -m flake8 {PYTHON}").run()?;
    let cache = setup::target().join("mypy");
    cmd!(sh, "/usr/bin/python3 -m mypy --strict --cache-dir {cache} {PYTHON}").run()?;
    Ok(cmd!(sh, "shellcheck .ci/run xtask/src/guests/init.sh fuzz/run.sh").run()?)
}
