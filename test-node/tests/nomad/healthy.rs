//! A job whose volume mounts, of which nothing must be reported.

use anyhow::{Result, ensure};
use test_node::lab::eventually;
use test_node::mount_table::is_mounted;
use test_node::nomad::{DATA_FOLDER, PLUGIN_ID};

use crate::rig::{self, Rig};

pub fn a_job_with_the_agent_first(rig: &Rig) -> Result<()> {
    expect_quiet_life(rig, "sound")
}

pub fn a_job_on_a_connection_older_than_the_agent(rig: &Rig) -> Result<()> {
    rig.start_agent()?;
    expect_quiet_life(rig, "late-sound")
}

fn expect_quiet_life(rig: &Rig, name: &str) -> Result<()> {
    let workload = rig.run(name, rig.blank.take()?)?;
    let allocation = workload.job.await_allocations(1, "running")?.id;
    // The request has the path that the plugin's container sees.
    let on_host = format!(
        "{DATA_FOLDER}/client/csi/monolith/{PLUGIN_ID}/per-alloc/{allocation}/{name}/rw-file-system-single-node-writer"
    );
    ensure!(is_mounted(on_host.as_ref())?);
    rig::allow_for_late_events();
    let status = rig.ask(&["status"])?;
    ensure!(status.contains(&on_host), "no {on_host} in {status}");
    for explanation in rig.explanations(&workload, &allocation)? {
        ensure!(explanation.iter().all(|event| event.kind == "healthy"), "{explanation:#?}");
        ensure!(explanation.iter().any(|event| event.volume.allocation == allocation));
        explanation.iter().try_for_each(|event| workload.expect_names(event))?;
    }

    workload.job.stop()?;
    eventually::holds("Nomad to unmount it", || Ok(!is_mounted(on_host.as_ref())?))?;
    rig::allow_for_late_events();
    let status = rig.ask(&["status"])?;
    ensure!(!status.contains(&on_host), "{on_host} is still in {status}");
    rig.agent.ensure_silent(|event| workload.is_in(event))
}
