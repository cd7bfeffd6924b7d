//! The remedy that changes a volume's definition, followed to the letter with Nomad's own command.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use test_node::kubelet::Volume;
use test_node::lab::eventually;
use test_node::ledger;
use test_node::nomad::{NAMESPACE, PLUGIN_ID};
use test_node::process::run;
use test_node::reader::Reader;

use crate::rig::{PASSWORD, Rig};

fn with_data(rig: &Rig) -> Result<Volume> {
    let volume = rig.blank.take()?;
    ledger::format(volume.device(), &volume.id).map(|()| volume)
}

fn ensure_whole(volume: &Volume) -> Result<()> {
    let places = run(Command::new("findmnt").args(["-lno", "TARGET", volume.device()]))?;
    let place = places.lines().find(|place| place.contains("/per-alloc/"));
    ledger::ensure_whole(place.context("no allocation has the volume")?.as_ref(), &volume.id)
}

fn specification(name: &str, volume: &Volume) -> String {
    let context = volume.publish_context.iter().map(|(key, value)| format!("{key} = {value:?}"));
    format!(
        r#"
id = "{name}"
name = "{name}"
namespace = "{NAMESPACE}"
type = "csi"
plugin_id = "{PLUGIN_ID}"
external_id = {}
capability {{
  access_mode = "single-node-writer"
  attachment_mode = "file-system"
}}
mount_options {{ fs_type = "ext4" }}
secrets {{ password = "{PASSWORD}" }}
context {{ {} }}
"#,
        json!(volume.id),
        context.collect::<Vec<_>>().join("\n")
    )
}

pub fn a_volume_is_registered_again_with_its_data(rig: &Rig) -> Result<()> {
    let neighbour = rig.run("next-door", with_data(rig)?)?;
    let workload = rig.run("mistyped", with_data(rig)?.fs_type("xfs"))?;
    let incident = rig.agent.await_cause("filesystem_mismatch", |event| workload.is_in(event))?;
    let running = neighbour.job.await_allocations(1, "running")?;

    let lab = &rig.nomad.lab;
    let mut reader = Reader::new(&lab.node, &incident, &mut lab.command("sh")?)?;
    let folder = reader.folder()?;
    reader.does("volume.hcl", || {
        Ok(fs::write(folder.join("volume.hcl"), specification(workload.name, &workload.volume))?)
    })?;
    ensure!(fs::read_to_string(folder.join("volume.json"))?.contains(&workload.volume.id));
    reader.does("Stop the jobs", || workload.job.stop())?;
    reader.does("no allocation uses it", || {
        eventually::holds("Nomad to release the volume", || {
            let path = format!("/v1/volume/csi/{}?namespace={NAMESPACE}", workload.name);
            let volume = rig.nomad.api.get(&path)?;
            Ok(volume["WriteAllocs"].as_object().is_none_or(|claims| claims.is_empty()))
        })
    })?;
    let job = reader.does("Start the jobs", || rig.nomad.run_job(workload.name))?;
    reader.finish()?;

    job.await_allocations(1, "running")?;
    rig.agent.await_resolution(&incident)?;
    ensure_whole(&workload.volume)?;
    ensure!(neighbour.job.await_allocations(1, "running")?.id == running.id);
    ensure_whole(&neighbour.volume)?;
    neighbour.job.stop()?;
    job.stop()
}
