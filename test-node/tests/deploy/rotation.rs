//! kubelet rotates the agent's log, and the API then serves only the new file.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use test_node::lab::eventually;
use test_node::wait;

use crate::rig::{DRIVER, NAMESPACE, Rig, blank_volume, workload};

/// kubelet's default.
const MAX_LOG_BYTES: usize = 10 << 20;

fn log_file(rig: &Rig) -> Result<PathBuf> {
    let start = format!("{}_{NAMESPACE}_agent-", rig.ready_pod("agent")?);
    let mut links = fs::read_dir("/var/log/containers")?.flatten();
    let link = links.find(|link| link.file_name().to_string_lossy().starts_with(&start));
    Ok(fs::read_link(link.context("the agent has no log")?.path())?)
}

pub fn a_volume_stays_healthy_when_the_agents_log_is_rotated(rig: &Rig) -> Result<()> {
    const EXPLAIN: &str = "mountscope explain rotated/rotated-0";
    let volume = blank_volume(&rig.cluster, "rotated")?;
    let (_claim, pod) = workload(&rig.cluster, "rotated", DRIVER, volume)?;
    rig.viewer.expect(EXPLAIN, &["HEALTHY"])?;

    let path = log_file(rig)?;
    let mut log = File::options().append(true).open(&path)?;
    let filler = format!("2027-01-31T09:00:00.000000000Z stderr F {}\n", "-".repeat(4000));
    log.write_all(filler.repeat(MAX_LOG_BYTES / filler.len() + 1).as_bytes())?;
    let old = log.metadata()?.ino();
    eventually::holds("kubelet to rotate the log", || {
        Ok(fs::metadata(&path).is_ok_and(|new| new.ino() != old))
    })?;

    std::thread::sleep(wait::scaled(Duration::from_secs(1)));
    let answer = rig.viewer.run(EXPLAIN)?;
    ensure!(answer.contains("HEALTHY") && !answer.contains("UNKNOWN"), "{answer}");
    rig.cluster.remove(&pod)
}
