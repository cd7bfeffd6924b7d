//! Claims and attachments that are stuck, which belong to no node's agent.

use std::time::Duration;

use crate::causes::prelude::*;
pub use crate::cluster::{Progress, Sidecar};
use crate::words::clip;

const QUOTE_BYTES: usize = 320;

impl Progress {
    /// What the sidecar does, and a hint. `if_failing` is that for one that reports an error.
    pub fn describe(&self, if_failing: &'static str) -> (String, &'static str) {
        match self {
            Self::Silent => (
                "has posted no event on the claim".to_owned(),
                "A sidecar that is too old for the cluster, lacks RBAC permissions or cannot \
                 acquire its leader lease fails before it calls the driver.",
            ),
            Self::Working => (
                "has started but not finished".to_owned(),
                "Some backends take minutes; check the volume's state at the provider.",
            ),
            Self::Failing(error) => {
                (format!("is failing with \"{}\"", clip(error, QUOTE_BYTES)), if_failing)
            }
        }
    }
}

impl Sidecar {
    /// Where it is, and the next step.
    pub(crate) fn describe(&self) -> (String, Inspection) {
        let Self { namespace, pod, container, image, is_running } = self;
        let state = if *is_running { "" } else { ", where it is not running" };
        (
            format!("The sidecar is in the pod {namespace}/{pod}{state}, with the image {image}."),
            inspect("Read the sidecar's log.").run(sh!(
                "kubectl -n {} logs {} -c {}",
                argument(namespace, "DRIVER_NAMESPACE"),
                argument(pod, "DRIVER_POD"),
                argument(container, "CONTAINER")
            )),
        )
    }
}

pub struct PendingClaim<'a> {
    pub driver: &'a str,
    pub age: Duration,
    pub progress: &'a Progress,
    pub sidecar: Option<&'a Sidecar>,
}

/// A claim that is to be filled from an object of this kind.
pub struct UnpopulatedClaim<'a> {
    pub kind: &'a str,
    pub age: Duration,
    /// The API's validator says that no populator is registered for the kind.
    pub is_unrecognised: bool,
}

pub struct StuckResize<'a> {
    pub driver: &'a str,
    pub capacity: &'a str,
    pub asked: &'a str,
    /// Its StorageClass allows expansion.
    pub is_allowed: bool,
    pub age: Duration,
    pub progress: &'a Progress,
    pub sidecar: Option<&'a Sidecar>,
}

pub struct StuckAttachment<'a> {
    pub name: &'a str,
    pub pv: &'a str,
    pub node: &'a str,
    pub age: Duration,
    pub error: Option<&'a str>,
    /// The pods that wait for the volume on other nodes.
    pub blocked: &'a [String],
    /// Its node no longer exists.
    pub is_orphan: bool,
}

impl StuckAttachment<'_> {
    pub fn consequences(&self) -> String {
        let error = self
            .error
            .map(|error| format!(" The attacher fails with \"{}\".", clip(error, QUOTE_BYTES)));
        let blocked =
            (!self.blocked.is_empty()).then(|| format!(" It blocks {}.", listed(self.blocked)));
        blocked.into_iter().chain(error).collect()
    }
}
