//! The pods of CSI drivers.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::input::survey::Release;
use crate::words::Text;

/// A driver's containers start and register within this, in seconds.
pub const STARTING: u64 = 20;

/// What a sidecar does. Its name is in its container's name or image.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Job {
    Provisioner,
    Attacher,
    Resizer,
    Snapshotter,
}

/// What ties a pod to a driver, as [fingerprints](fingerprint): its settings can hold secrets.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Traits {
    /// The words of its labels, arguments, environment and host paths that could be a driver's name.
    pub names: BTreeSet<u32>,
    /// Those of its containers that are no sidecars, without their tags.
    pub images: BTreeSet<u32>,
}

pub fn fingerprint(word: &str) -> u32 {
    let digest = Sha256::digest(word);
    u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]])
}

impl Traits {
    pub fn names_driver(&self, driver: &str) -> bool {
        self.names.contains(&fingerprint(driver))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Container {
    pub name: String,
    pub image: String,
    pub restarts: u32,
    /// When its current run began, or 0.
    pub started: u64,
    /// `None` while it runs.
    pub trouble: Option<Trouble>,
}

impl Container {
    /// It does not run, and is not merely being created.
    pub fn has_failed(&self) -> bool {
        let on_its_way = ["Pending", "ContainerCreating", "PodInitializing"];
        self.trouble.as_ref().is_some_and(|trouble| !on_its_way.contains(&&*trouble.reason))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trouble {
    /// As `kubectl get pods` shows it, such as `ImagePullBackOff`.
    pub reason: String,
    pub message: Text,
    /// How its last run ended: kubelet's reason, and the exit code.
    pub last_end: Option<(String, i32)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sidecar {
    pub job: Job,
    pub container: Container,
    /// The namespace of its Lease, if it waits for one.
    pub elects_in: Option<String>,
}

/// One that has a sidecar.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ControllerPod {
    /// The name by which its sidecars hold a Lease or post an Event.
    pub hostname: String,
    pub account: String,
    pub created: u64,
    pub is_leaving: bool,
    pub traits: Traits,
    pub sidecars: Vec<Sidecar>,
    /// The containers that share their socket, and an init container that keeps them from starting.
    pub plugins: Vec<Container>,
}

/// A pod that has a registrar.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodePlugin {
    pub traits: Traits,
    /// Without its pod's name.
    pub release: Release,
    /// The first that does not run.
    pub broken: Option<Container>,
}
