//! Causes that belong to no node's agent: claims and attachments that are stuck.

use std::time::Duration;

use super::advice::argument;
use crate::cause::{Cause, Diagnosis, Finding, Kind};
use crate::time::format_duration;
use crate::words::{clip, listed};

const QUOTE_BYTES: usize = 320;

/// The copy must not become the default class as well.
const COPY_CLASS: &str = "A StorageClass's provisioner and parameters cannot be edited, and other \
    claims use it. Only if one is wrong, copy the class: `kubectl annotate --dry-run=client -o \
    yaml storageclass CLASS storageclass.kubernetes.io/is-default-class- > class.yaml`. Give the \
    copy a new name and the right value, and run `kubectl create -f class.yaml`.";

fn replace_claim(change: &str) -> String {
    format!(
        "A claim cannot be edited for this, so save it: `kubectl get pvc CLAIM -n NAMESPACE \
         -o yaml > claim.yaml`. In that file, {change}. Only while the claim is still Pending, and \
         so has no data, run `kubectl replace --force -f claim.yaml`."
    )
}

/// What a sidecar's events on a claim show of it.
#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    Silent,
    Working,
    Failing(String),
}

impl Progress {
    /// `if_failing` is the hint for a sidecar that reports an error.
    fn describe(&self, if_failing: &'static str) -> (String, &'static str) {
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

/// The container that provisions or resizes for a driver.
#[derive(Clone, Debug)]
pub struct Sidecar {
    pub namespace: String,
    pub pod: String,
    pub container: String,
    pub image: String,
    pub is_running: bool,
}

impl Sidecar {
    /// Where it is, and the next step.
    fn describe(&self) -> (String, String) {
        let Self { namespace, pod, container, image, is_running } = self;
        let state = if *is_running { "" } else { ", where it is not running" };
        (
            format!("The sidecar is in the pod {namespace}/{pod}{state}, with the image {image}."),
            format!(
                "Read its log: `kubectl -n {} logs {} -c {}`.",
                argument(namespace, "NAMESPACE"),
                argument(pod, "POD"),
                argument(container, "CONTAINER")
            ),
        )
    }
}

pub fn provisioning_stalled(
    driver: &str,
    age: Duration,
    progress: &Progress,
    sidecar: Option<&Sidecar>,
) -> Diagnosis {
    let (state, hint) = progress
        .describe("Check the StorageClass's parameters, and the backend's quota and credentials.");
    let (place, step) = sidecar.map(Sidecar::describe).unwrap_or((
        "No pod with the driver's provisioner sidecar was found.".to_owned(),
        "Check that the driver's controller is installed, and that the StorageClass's \
         provisioner is spelled correctly."
            .to_owned(),
    ));
    let summary = format!(
        "The claim has waited {} for the provisioner {driver}, which {state}. {place}",
        format_duration(age)
    );
    let mut advice = format!("{hint} {step}");
    let may_be_misspelled = sidecar.is_none() && *progress == Progress::Silent;
    if may_be_misspelled || matches!(progress, Progress::Failing(_)) {
        let replace = replace_claim("set storageClassName to the new class");
        advice = format!("{advice} {COPY_CLASS} {replace}");
    }
    let finding = Finding::new(summary, advice);
    Diagnosis::new(Cause::ProvisioningStalled, Kind::Stalled, finding.confirmed_if(true))
}

pub fn populator_missing(kind: &str, age: Duration) -> Diagnosis {
    let finding = Finding::new(
        format!(
            "The claim has waited {} to be populated from a {kind}, but no volume populator is \
             registered for that kind.",
            format_duration(age)
        ),
        format!(
            "Install the volume populator, unless the claim names the wrong kind. {}",
            replace_claim("correct dataSourceRef and remove dataSource")
        ),
    );
    Diagnosis::new(Cause::ProvisioningStalled, Kind::Stalled, finding)
}

pub fn resize_stalled(
    driver: &str,
    (capacity, asked): (&str, &str),
    age: Duration,
    progress: &Progress,
    sidecar: Option<&Sidecar>,
) -> Diagnosis {
    let (state, hint) = progress.describe(
        "Check the backend's quota and its maximum volume size. If the driver cannot \
         expand a volume that is in use, the pod has to be down until the resizer has \
         finished: choose a time for that with its owner.",
    );
    let (place, step) = sidecar.map(Sidecar::describe).unwrap_or((
        "No pod with the driver's resizer sidecar was found.".to_owned(),
        "Check that the driver supports expansion, and that its controller has the csi-resizer sidecar.".to_owned(),
    ));
    let summary = format!(
        "The claim has waited {} to grow from {capacity} to {asked}, and the resizer of {driver} {state}. {place}",
        format_duration(age)
    );
    let finding = Finding::new(
        summary,
        format!("The volume stays usable at its current size. {hint} {step}"),
    );
    Diagnosis::new(Cause::ResizeStalled, Kind::Stalled, finding.confirmed_if(true))
}

pub struct StuckAttachment<'a> {
    pub name: &'a str,
    pub pv: &'a str,
    pub node: &'a str,
    pub age: Duration,
    pub error: Option<&'a str>,
    /// The pods that wait for the volume on other nodes.
    pub blocked: &'a [String],
}

impl StuckAttachment<'_> {
    fn consequences(&self) -> String {
        let error = self
            .error
            .map(|error| format!(" The attacher fails with \"{}\".", clip(error, QUOTE_BYTES)));
        let blocked =
            (!self.blocked.is_empty()).then(|| format!(" It blocks {}.", listed(self.blocked)));
        blocked.into_iter().chain(error).collect()
    }

    pub fn diagnose(&self, is_orphan: bool) -> Diagnosis {
        if is_orphan { self.orphaned() } else { self.detach_stalled() }
    }

    fn detach_stalled(&self) -> Diagnosis {
        let summary = format!(
            "{} has not been detached from {} after {}.{}",
            self.pv,
            self.node,
            format_duration(self.age),
            self.consequences()
        );
        let advice = match self.error {
            Some(_) => {
                "Fix the error that the storage provider reports; the attacher retries \
                 automatically. Do not remove the finalizer while the volume is attached."
            }
            None => {
                "The attacher has not answered: check that the driver's controller and its csi-attacher sidecar are running."
            }
        };
        Diagnosis::new(
            Cause::DetachStalled,
            Kind::Stalled,
            Finding::new(summary, advice).confirmed_if(true),
        )
    }

    fn orphaned(&self) -> Diagnosis {
        let summary = format!(
            "{} is still attached to {}, a node that no longer exists.{}",
            self.pv,
            self.node,
            self.consequences()
        );
        let advice = format!(
            "Make sure at the storage provider that the machine is gone and the volume is \
             detached. Then delete the VolumeAttachment {}, and remove its finalizer if the \
             deletion hangs. Before you delete a node, use mountscope drain-check to wait until \
             its volumes are released.",
            self.name
        );
        Diagnosis::new(
            Cause::AttachmentOrphaned,
            Kind::Failed,
            Finding::new(summary, advice).confirmed_if(true),
        )
    }
}
