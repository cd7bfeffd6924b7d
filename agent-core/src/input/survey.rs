//! The standing state of a node and its plugins, and what an agent's snapshot reports of it.
//!
//! Times are whole seconds since 1970, and 0 if they are not known.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::is_default;

/// What a driver's calls can depend on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Need {
    /// In the plugin's image.
    Program(String),
    NodeProgram(String),
    Filesystem(String),
    Module(String),
    Service(String),
}

pub const PROGRAMS: [&str; 15] = [
    "blkid",
    "mkfs.ext3",
    "mkfs.ext4",
    "mkfs.xfs",
    "mkfs.btrfs",
    "resize2fs",
    "xfs_growfs",
    "mount.nfs",
    "mount.cifs",
    "iscsiadm",
    "nvme",
    "multipath",
    "cryptsetup",
    "rbd",
    "zfs",
];
pub const FILESYSTEMS: [&str; 11] =
    ["ext4", "xfs", "btrfs", "nfs", "nfs4", "cifs", "ceph", "fuse", "lustre", "beegfs", "zfs"];
/// Each with the program that needs it, and an argument of that.
pub const MODULES: [(&str, &str, &str); 7] = [
    ("iscsi_tcp", "iscsiadm", ""),
    ("nvme_tcp", "nvme", "tcp"),
    ("dm_crypt", "cryptsetup", ""),
    ("dm_multipath", "multipath", ""),
    ("rbd", "rbd", "map"),
    ("nbd", "rbd-nbd", "map"),
    ("drbd", "drbdadm", ""),
];
/// Each with the program that needs it.
pub const SERVICES: [(&str, &str); 2] = [("iscsid", "iscsiadm"), ("multipathd", "multipath")];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Survey {
    pub machine: Machine,
    /// By driver.
    pub plugins: BTreeMap<String, PluginView>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Machine {
    pub kernel: String,
    pub booted: u64,
    pub kubelet_started: u64,
    /// Only what is surely not there.
    #[serde(skip_serializing_if = "is_default")]
    pub lacks: BTreeSet<Need>,
    /// multipathd runs, and takes every disk, even with one path.
    #[serde(skip_serializing_if = "is_default")]
    pub claims_every_disk: bool,
}

/// How a plugin's container has one of kubelet's directories.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    /// With the mount that it has instead, if any.
    Hidden(Option<String>),
    /// Mounts under this mount point stay in the container.
    Private(String),
    #[default]
    NotKnown,
    Shared,
}

/// From the node, or else from the plugin's manifest.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct PluginView {
    pub kubelet_root: String,
    pub pods: Access,
    pub staging: Access,
    pub is_privileged: Option<bool>,
    /// It has the node's processes, through which it can mount in the node's own namespace.
    #[serde(skip_serializing_if = "is_default")]
    pub can_leave: bool,
    /// Those of [`PROGRAMS`] that its image lacks.
    #[serde(skip_serializing_if = "is_default")]
    pub lacks: BTreeSet<String>,
    pub started: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeReport {
    #[serde(skip_serializing_if = "is_default")]
    pub machine: Machine,
    /// That of the boot before, if it was another.
    #[serde(skip_serializing_if = "is_default")]
    pub previous_kernel: String,
    #[serde(skip_serializing_if = "is_default")]
    /// Boxed, since a map has room for eleven, and `explain` holds one for each node.
    pub drivers: BTreeMap<String, Box<DriverReport>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DriverReport {
    #[serde(skip_serializing_if = "is_default")]
    pub plugin: Option<Box<PluginView>>,
    #[serde(skip_serializing_if = "is_default")]
    pub release: Release,
    /// kubelet has it now, and its plugin has not been seen to end.
    #[serde(skip_serializing_if = "is_default")]
    pub is_registered: bool,
    /// The image that ran before the last rollout. It is the same if only settings have changed.
    #[serde(skip_serializing_if = "is_default")]
    pub replaced_image: Option<String>,
    /// By calls that succeeded.
    #[serde(skip_serializing_if = "is_default")]
    pub used: BTreeSet<Need>,
    /// When it last gave a workload a mount that was right.
    #[serde(skip_serializing_if = "is_default")]
    pub last_worked: u64,
    /// The ids of volumes that failed here until their workloads left.
    #[serde(skip_serializing_if = "is_default")]
    pub given_up: Vec<String>,
}

/// A node plugin's pod.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Release {
    /// As `namespace/name`.
    pub pod: String,
    pub image: String,
    /// Its DaemonSet's.
    pub revision: String,
    /// When this image and revision came to the node.
    pub since: u64,
    pub restarts: u32,
    pub restarted: u64,
}

impl DriverReport {
    /// The plugin as it runs now has been seen to mount a volume for a workload.
    pub fn is_proven(&self) -> bool {
        self.plugin.as_ref().is_some_and(|plugin| self.last_worked > plugin.started)
    }
}

impl NodeReport {
    /// Without its history, which would be most of the memory for thousands of nodes.
    pub fn for_doctor(&self) -> Self {
        let trimmed = |it: &DriverReport| DriverReport {
            plugin: it.plugin.clone(),
            used: it.used.clone(),
            last_worked: it.last_worked,
            ..DriverReport::default()
        };
        Self {
            machine: self.machine.clone(),
            drivers: self
                .drivers
                .iter()
                .map(|(name, it)| (name.clone(), trimmed(it).into()))
                .collect(),
            ..Self::default()
        }
    }

    /// Keeps what only an earlier report knows: it may be from before a rollout, a restart or a reboot.
    pub fn continue_from(&mut self, earlier: &Self) {
        if self.machine.kernel.is_empty() {
            self.machine.clone_from(&earlier.machine);
        }
        self.previous_kernel = match self.machine.kernel != earlier.machine.kernel {
            true => earlier.machine.kernel.clone(),
            false if self.machine.booted.abs_diff(earlier.machine.booted) < 10 => {
                earlier.previous_kernel.clone()
            }
            false => String::new(),
        };
        for (name, driver) in &mut self.drivers {
            let Some(before) = earlier.drivers.get(name) else { continue };
            driver.used.extend(before.used.iter().cloned());
            driver.last_worked = driver.last_worked.max(before.last_worked);
            let (new, old) = (&mut driver.release, &before.release);
            if new.image.is_empty() {
                new.clone_from(old);
            }
            if (&new.image, &new.revision) == (&old.image, &old.revision) {
                driver.replaced_image.clone_from(&before.replaced_image);
                if driver.replaced_image.is_some() {
                    new.since = old.since;
                }
            } else if !old.image.is_empty() {
                driver.replaced_image = Some(old.image.clone());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(kernel: &str, booted: u64, image: &str, since: u64) -> NodeReport {
        let machine = Machine { kernel: kernel.into(), booted, ..Machine::default() };
        let release = Release { image: image.into(), since, ..Release::default() };
        let driver = DriverReport { release, ..DriverReport::default() };
        NodeReport {
            machine,
            drivers: [("d".into(), driver.into())].into(),
            ..NodeReport::default()
        }
    }

    #[test]
    fn a_rollout_and_a_new_kernel_are_remembered_through_gaps_and_until_the_next_boot() {
        let mut last = report("6.1", 100, "v1", 110);
        let mut step = |mut next: NodeReport| {
            next.continue_from(&last);
            last = next.clone();
            let driver = next.drivers.remove("d").unwrap();
            (next.previous_kernel, driver.replaced_image, driver.release.since)
        };
        assert_eq!(step(report("", 0, "", 0)), (String::new(), None, 110));
        assert_eq!(step(report("6.12", 200, "v2", 210)), ("6.1".into(), Some("v1".into()), 210));
        assert_eq!(step(report("6.12", 200, "v2", 250)), ("6.1".into(), Some("v1".into()), 210));
        assert_eq!(step(report("6.12", 300, "v2", 310)).0, "");
    }
}
