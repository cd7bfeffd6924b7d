//! A healthy workload on the same node and driver, which no remedy may disturb.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use test_node::kubelet::Volume;
use test_node::ledger;
use test_node::node::Node;
use test_node::process::Process;

use crate::harness::{Rig, text, workload};

pub struct Neighbour {
    pub volume: Volume,
    pod: Process,
    mounts: Vec<String>,
}

/// The volume, as a [`workload`] sees it.
pub fn data_of(pod: &Process) -> PathBuf {
    format!("/proc/{}/root/data", pod.pid()).into()
}

/// With their ids, which a new mount at the same path would not have.
fn mounts_of(rig: &Rig, volume: &Volume) -> Result<Vec<String>> {
    let paths = [rig.kubelet.staging_path(volume), rig.kubelet.target_path(volume)];
    let table = fs::read_to_string("/proc/self/mountinfo")?;
    let is_its = |line: &&str| paths.iter().any(|path| line.contains(&text(path)));
    Ok(table.lines().filter(is_its).map(str::to_owned).collect())
}

impl Neighbour {
    pub fn start(node: &Node, rig: &Rig, volume: Volume) -> Result<Self> {
        rig.kubelet.mount(&volume)?;
        let pod = workload(node, rig, &volume)?;
        ledger::write(&data_of(&pod), &volume.id)?;
        Ok(Self { mounts: mounts_of(rig, &volume)?, volume, pod })
    }

    pub fn ensure_untouched(&mut self, rig: &mut Rig) -> Result<()> {
        self.pod.ensure_running()?;
        let mounts = mounts_of(rig, &self.volume)?;
        ensure!(mounts == self.mounts, "the neighbour's {:#?} became {mounts:#?}", self.mounts);
        ledger::ensure_whole(&data_of(&self.pod), &self.volume.id)?;
        // Its disk must still take a write.
        ledger::write(&data_of(&self.pod), &self.volume.id)?;
        let alarm = rig.agent.events()?.into_iter().find(|event| event.volume.id == self.volume.id);
        ensure!(alarm.is_none(), "the neighbour has an incident: {alarm:?}");
        Ok(())
    }
}
