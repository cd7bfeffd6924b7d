//! The systemd unit, as far as it can be checked with no systemd running.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::setup;

pub fn verify(sh: &Shell, agent: &Path) -> Result<()> {
    setup::packages(sh, &["systemd"])?;
    let folder = sh.create_temp_dir()?;
    let copy = folder.path().join("mountscope.service");
    // The program must exist.
    let unit = sh.read_file("deploy/systemd/mountscope.service")?;
    sh.write_file(&copy, unit.replace("/usr/local/bin/mountscope", &agent.to_string_lossy()))?;
    let output = cmd!(sh, "systemd-analyze verify {copy}").ignore_status().output()?;
    // A misspelt setting is only a warning.
    let remarks = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success() && !remarks.contains("mountscope.service"), "{remarks}");
    Ok(())
}
