//! One volume, from its first mount to its last unmount.

use std::fs::{self, File};

use anyhow::{Result, ensure};
use test_node::kubelet::{Kubelet, Volume};
use test_node::node::Node;

use crate::fault::{self, Fault};

pub struct Life {
    pub volume: Volume,
    pub fault: Option<Fault>,
    /// What keeps the target busy.
    open_folder: Option<File>,
}

impl Life {
    pub fn new(node: &Node, index: usize) -> Result<Self> {
        let volume = fault::volume_of_life(node, index)?;
        Ok(Self { volume, fault: Fault::of_life(index), open_folder: None })
    }

    /// Mounts the volume, or runs into its fault.
    pub fn begin(&mut self, kubelet: &Kubelet) -> Result<()> {
        let volume = &self.volume;
        let mounted = kubelet.stage(volume).and_then(|()| kubelet.publish(volume));
        match self.fault {
            None | Some(Fault::MountMissing) => mounted?,
            Some(Fault::StackedMounts) => mounted.and_then(|()| kubelet.publish(volume))?,
            Some(Fault::TargetBusy) => {
                mounted?;
                self.open_folder = Some(File::open(kubelet.target_path(volume))?);
                ensure!(kubelet.unpublish(volume).is_err(), "a busy target was unmounted");
            }
            Some(fault) => ensure!(mounted.is_err(), "a volume with {fault:?} mounted"),
        }
        Ok(())
    }

    /// Mends any fault, so that its incident can end, and removes the pod.
    pub fn end(self, kubelet: &Kubelet) -> Result<()> {
        let Self { volume, fault, open_folder } = self;
        drop(open_folder);
        if fault.is_some_and(|fault| ![Fault::StackedMounts, Fault::TargetBusy].contains(&fault)) {
            kubelet.mount(&fault::in_memory(volume.clone()))?;
        }
        kubelet.unpublish(&volume)?;
        kubelet.unstage(&volume)?;
        Ok(fs::remove_dir_all(kubelet.pod_folder(&volume))?)
    }
}
