//! The three failures, from public bug reports, that mountscope was first built to explain.

use anyhow::Result;

use crate::kubelet::Volume;
use crate::node::{DriverSpec, Node};
use crate::plugin::Lookup;

/// The only staging folder that [`outdated`] drivers see, relative to kubelet's root.
pub const OLD_STAGING_FOLDER: &str = "plugins/kubernetes.io/csi/pv";

/// A new disk with the mount flag `ro`, which the plugin therefore does not format.
pub fn blank_read_only(node: &Node, name: &str, lookup: Lookup) -> Result<Volume> {
    Volume::new(name)?.flag("ro").on(node.blank_image()?.attach()?, lookup)
}

/// The same after someone partitioned it by hand: the plugin mounts the whole disk.
pub fn partitioned(node: &Node, name: &str, lookup: Lookup) -> Result<Volume> {
    Volume::new(name)?.flag("ro").on(node.partitioned_image()?.attach()?, lookup)
}

/// A deployment written before Kubernetes 1.24 moved the staging folders.
pub fn outdated(spec: DriverSpec) -> DriverSpec {
    DriverSpec { kubelet_folders: vec![OLD_STAGING_FOLDER, "pods"], ..spec }
}
