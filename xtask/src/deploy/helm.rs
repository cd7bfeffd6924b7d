//! Helm, on the chart, with no cluster.

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell};

use crate::image::LOCAL_REPOSITORY;
use crate::setup;

pub const CHART: &str = "deploy/chart";
pub const EVERYTHING: &str = "--set=prometheus.podMonitor.enabled=true,prometheus.rules.enabled=true,\
     grafana.dashboard.enabled=true,grafana.rules.enabled=true";

pub fn command<'a>(sh: &'a Shell, words: &[&str]) -> Result<Cmd<'a>> {
    let helm = sh.cmd(setup::find("helm").context("helm is not on PATH")?).quiet();
    let image = format!("--set=image.repository={LOCAL_REPOSITORY}");
    Ok(helm.args(words).args([CHART, "--namespace=mountscope", &image]))
}

/// The error holds Helm's complaint.
pub fn template(sh: &Shell, flags: &[&str]) -> Result<String> {
    let output = command(sh, &["template", "mountscope"])?.args(flags).ignore_status().output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    // Helm's versions differ in the blank lines between documents.
    let text = String::from_utf8(output.stdout)?;
    Ok(text.lines().filter(|line| !line.trim().is_empty()).flat_map(|line| [line, "\n"]).collect())
}
