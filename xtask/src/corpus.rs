//! `cargo xtask record-corpus`.

use std::path::Path;

use anyhow::Result;
use nix::unistd::getuid;
use xshell::{Shell, cmd};

use crate::setup::{self, announce};
use crate::test::{self, Tier};

/// Names the directory in which each test's agent keeps a recording.
pub const RECORDINGS: &str = "MOUNTSCOPE_TEST_RECORDINGS";
pub const CORPUS: &str = "agent-core/tests/corpus";
/// A larger one repeats one volume's life thousands of times.
const MAX_BYTES: u64 = 400 << 10;

pub fn record(sh: &Shell, tiers: &[Tier]) -> Result<()> {
    for tier in tiers {
        let (made, kept) =
            (sh.create_temp_dir()?, sh.create_dir(format!("{CORPUS}/{}", tier.name()))?);
        let _recording = sh.push_env(RECORDINGS, made.path());
        test::run(sh, &[*tier])?;
        setup::as_root(sh, &[])?
            .args(["chown", "-R", &getuid().to_string()])
            .arg(made.path())
            .run()?;
        keep_new(sh, made.path(), &kept)?;
    }
    ask_for_rows();
    Ok(())
}

/// Copies the recordings that `kept` does not have yet.
pub fn keep_new(sh: &Shell, made: &Path, kept: &Path) -> Result<()> {
    for file in sh.read_dir(made)? {
        let copy = kept.join(file.file_name().unwrap_or_default());
        if !copy.exists() && (1..=MAX_BYTES).contains(&file.metadata()?.len()) {
            cmd!(sh, "install -m 644 {file} {copy}").run()?;
        }
    }
    Ok(())
}

pub fn ask_for_rows() {
    announce(&format!(
        "Write each new recording's row in {CORPUS}/TIER.txt from its scenario, and then accept \
         its wording, as docs/maintainers/testing.md says"
    ));
}
