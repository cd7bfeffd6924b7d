//! A pod waits for a volume, and no call comes. These causes are seen through Kubernetes.

use std::time::Duration;

use tracing::debug;

use super::advice::{SPARE_THE_PLUGIN, argument};
use crate::api;
use crate::cause::{Cause, Diagnosis, Finding, Kind};
use crate::input::orchestrator::kubelet::{LONGEST_RETRY, RECREATE_PV};
use crate::input::workload::{Attachment, Inquiry, PodVolume};
use crate::output::Phase;
use crate::time::format_duration;
use crate::waits::drivers::Absence;
use crate::words::{clip, listed};

const QUOTE_BYTES: usize = 400;

pub struct Wait<'a> {
    pub volume: &'a PodVolume,
    /// The pod's other PVs with this driver and handle.
    pub twins: Vec<&'a str>,
    pub node: &'a str,
    pub age: Duration,
    pub absence: Option<Absence>,
    pub is_staged: bool,
    /// Records were lost since the pod came.
    pub incomplete: bool,
    /// The driver's socket is known, so its calls would have been seen.
    pub is_watched: bool,
    /// `None` until the API has been asked.
    pub inquiry: Option<&'a Inquiry>,
}

/// With the phase at which the cause stops a volume, if that is always the same. Those causes are
/// read from the API's own objects, and so are confirmed.
type Rule = (Cause, Kind, Option<Phase>, fn(&Wait) -> Option<Finding>);

const RULES: &[Rule] = &[
    (Cause::DuplicateVolumeHandle, Kind::Failed, Some(Phase::Publish), duplicate_volume_handle),
    (Cause::DriverNotRegistered, Kind::Stalled, Some(Phase::Register), driver_not_registered),
    (Cause::AttachStalled, Kind::Stalled, Some(Phase::Attach), attach_stalled),
    (Cause::KubeletRefused, Kind::Failed, None, kubelet_refused),
    (Cause::Unknown, Kind::Stalled, None, unknown),
];

/// With the phase at which the volume is stuck.
pub fn diagnose(wait: &Wait) -> Option<(Diagnosis, Phase)> {
    let mut found = RULES
        .iter()
        .filter_map(|(cause, kind, phase, test)| Some((*cause, *kind, *phase, test(wait)?)));
    let (cause, kind, phase, finding) = found.next()?;
    debug!("{}: the rule for {cause} matches", wait.volume.name);
    let also_possible =
        found.map(|(other, ..)| other).filter(|other| !other.is_fallback()).collect();
    let next =
        if wait.is_staged || wait.volume.claim.is_empty() { Phase::Publish } else { Phase::Stage };
    let finding = finding.confirmed_if(phase.is_some());
    Some((Diagnosis { cause, kind, finding, also_possible }, phase.unwrap_or(next)))
}

fn duplicate_volume_handle(wait: &Wait) -> Option<Finding> {
    let pvs = listed(wait.twins.iter().copied().chain([&*wait.volume.name]));
    (!wait.twins.is_empty()).then(|| {
        Finding::new(
            format!(
                "The PVs {pvs} have the same driver and volumeHandle. kubelet treats them as one \
                 volume, so it mounts one and keeps waiting for the other."
            ),
            format!(
                "Use one claim, and mount it twice with subPath; delete neither claim, as \
                 that can delete the data of both. Most drivers find the data by the volumeHandle, \
                 so change it only if the driver's manual gives a second form for the same data. \
                 In that case, for one of the PVs: {RECREATE_PV}"
            ),
        )
    })
}

fn driver_not_registered(wait: &Wait) -> Option<Finding> {
    let (reason, advice) = match wait.absence.as_ref()? {
        Absence::NoPlugin => (
            "no plugin for it runs here".to_owned(),
            "Install the driver, or make its DaemonSet run on this node: check its node selector and \
             tolerations, and whether its pod is starting. If it is meant for some nodes only, give the \
             workload the same node selector.",
        ),
        Absence::Exited => (
            "its plugin has exited".to_owned(),
            "Find out why the driver's pod on this node is not running, from its status and the log of its previous run.",
        ),
        Absence::NeverAnnounced { socket } => (
            format!(
                "its plugin serves {socket}, but that socket has never been registered with kubelet"
            ),
            "Check the node-driver-registrar sidecar in the driver's pod: it must be running, and have \
             kubelet's plugins_registry directory mounted, under kubelet's real root.",
        ),
        Absence::Undecided => (
            "its registration has started, but kubelet has not accepted it".to_owned(),
            "kubelet is waiting for the plugin's NodeGetInfo or for the API server. Check that the \
             registrar's --kubelet-registration-path is the plugin's socket as the node sees it.",
        ),
        Absence::Refused(error) => (
            format!("kubelet refused its registration: \"{}\"", clip(error, QUOTE_BYTES)),
            "Fix the error that kubelet reports; the registrar retries automatically. Usually \
             the plugin's NodeGetInfo call fails, or a topology label conflicts with the node's.",
        ),
    };
    let advice = match wait.absence {
        // The fix is often a change to the DaemonSet, which restarts the plugin on every node.
        Some(Absence::NoPlugin | Absence::NeverAnnounced { .. } | Absence::Undecided) => {
            format!("{advice} {SPARE_THE_PLUGIN}")
        }
        _ => advice.to_owned(),
    };
    Some(Finding::new(
        format!("The driver {} is not registered on {}: {reason}.", wait.volume.driver, wait.node),
        advice,
    ))
}

fn attach_stalled(wait: &Wait) -> Option<Finding> {
    let driver = &wait.volume.driver;
    let (reason, advice) = match &wait.inquiry.filter(|_| !wait.is_staged)?.attachment {
        Attachment::NotNeeded | Attachment::Attached => return None,
        Attachment::Missing => (
            "no VolumeAttachment has been created for it".to_owned(),
            "The attach controller in kube-controller-manager creates it: check that the \
             controller is running, and that the node has the annotation \
             volumes.kubernetes.io/controller-managed-attach-detach."
                .to_owned(),
        ),
        Attachment::HeldElsewhere(node) => (
            format!(
                "it is still attached to {}, and can be attached to only one node",
                node.as_deref().unwrap_or("another node")
            ),
            format!(
                "If a pod there still needs the volume, run this pod on that node. If that node \
                 is down, first make sure that it is powered off: the taint evicts its pods and \
                 detaches all its volumes. Only then run `kubectl taint node {} \
                 node.kubernetes.io/out-of-service=nodeshutdown:NoExecute`. Once the volumes have \
                 moved and the node is repaired, run that again with a - at its end.",
                argument(node.as_deref().unwrap_or_default(), "NODE")
            ),
        ),
        Attachment::Unanswered => (
            format!("the attacher of {driver} has not answered its VolumeAttachment"),
            format!(
                "Check that the driver's controller and its csi-attacher sidecar are running. \
                 Only if the driver's manual says that it has no attach step, it needs a \
                 CSIDriver object with attachRequired: false; any other driver's volumes would no \
                 longer mount. That field cannot be edited, so replace an existing object: \
                 `kubectl patch --dry-run=client -o yaml csidriver {} -p \
                 '{{\"spec\":{{\"attachRequired\":false}}}}' > driver.yaml`, then `kubectl \
                 replace --force -f driver.yaml`.",
                argument(driver, "DRIVER")
            ),
        ),
        Attachment::Failed(error) => (
            format!("the attacher of {driver} fails with \"{}\"", clip(error, QUOTE_BYTES)),
            "The error comes from the storage provider. Check the node's limit of attached \
             volumes, the volume's zone and state, and the controller's credentials."
                .to_owned(),
        ),
        Attachment::Detaching => (
            "its previous attachment to this node is still being deleted".to_owned(),
            "Look at that VolumeAttachment's detachError with kubectl describe volumeattachment."
                .to_owned(),
        ),
    };
    Some(Finding::new(
        format!(
            "{} is not attached to {} after {}: {reason}.",
            wait.volume.name,
            wait.node,
            format_duration(wait.age)
        ),
        advice,
    ))
}

/// Whether kubelet's event is about a call that reached the plugin, or only repeats what it waits for.
fn is_refusal(complaint: &str) -> bool {
    let could_not_dial = complaint.contains("connection error") || complaint.contains("dial unix");
    let is_passing = ["not found in the list of registered", "unmounted volumes", "WaitForAttach"]
        .iter()
        .any(|phrase| complaint.contains(phrase));
    could_not_dial || !(complaint.contains("rpc error") || is_passing)
}

fn kubelet_refused(wait: &Wait) -> Option<Finding> {
    let (complaint, _) = wait
        .inquiry?
        .complaint
        .as_ref()
        .filter(|(text, age)| is_refusal(text) && *age < LONGEST_RETRY * 4)?;
    let advice = match complaint.contains("dial unix") {
        true => {
            "The driver is registered, but nothing listens on its socket: check the plugin's container on this node."
        }
        false => {
            "Fix the problem named in kubelet's event, such as a missing Secret. kubelet tries \
             again within two minutes."
        }
    };
    Some(Finding::new(
        format!(
            "kubelet gave up before it called the plugin. Its event says: \"{}\"",
            clip(complaint, QUOTE_BYTES)
        ),
        advice,
    ))
}

fn unknown(wait: &Wait) -> Option<Finding> {
    let inquiry = wait.inquiry.filter(|_| wait.is_watched)?;
    // A call that failed before the agent started will be made again, and then explained.
    if inquiry
        .complaint
        .as_ref()
        .is_some_and(|(text, age)| *age < LONGEST_RETRY && !text.contains("unmounted volumes"))
    {
        return None;
    }
    let reached = match inquiry.attachment {
        _ if wait.incomplete => {
            "The agent lost some trace records, so it may have missed a call for the volume"
        }
        _ if wait.is_staged => "It is staged, but kubelet has not called NodePublishVolume",
        Attachment::Attached => {
            "It is attached, but kubelet has not called NodeStageVolume or NodePublishVolume"
        }
        _ => {
            "It needs no attachment and its driver is registered, but kubelet has not called the plugin for it"
        }
    };
    Some(Finding::new(
        format!(
            "The pod has waited {} for {}. {reached}.",
            format_duration(wait.age),
            wait.volume.name
        ),
        "Check that kubelet is running and has admitted the pod, and search its log for the PV's name.",
    ))
}

pub fn volumes_outlive_driver(driver: &str, node: &str, away: Duration) -> Diagnosis {
    let finding = Finding::new(
        format!(
            "The plugin of {driver} stopped running on {node} {} ago, but this volume is still \
             mounted there. Nothing can unmount it.",
            format_duration(away)
        ),
        "Bring the plugin back before the workload is stopped or the node is deleted, or the \
         volume's attachment will be left behind. Drain a node while its plugin runs, and use \
         mountscope drain-check to wait until its volumes are released.",
    );
    Diagnosis::new(Cause::VolumesOutliveDriver, Kind::Warning, finding.confirmed_if(true))
}

/// A failure that an earlier run of the agent left in its snapshot stays open until kubelet's next
/// attempt shows it again. The snapshot has no evidence, so only the name of the cause is taken.
pub fn posted_earlier(posted: &api::Event) -> Option<Diagnosis> {
    let kind =
        posted.kind.parse().ok().filter(|kind| matches!(kind, Kind::Failed | Kind::Stalled))?;
    let cause = posted.cause.parse().ok().filter(|own: &Cause| !own.endangers_data())?;
    let finding = Finding::new(
        format!("Its last attempt, before the agent started, ended with the cause {cause}."),
        "kubelet tries again within two minutes, and the agent then reports the details and the \
         fix.",
    );
    Some(Diagnosis::new(cause, kind, finding))
}
