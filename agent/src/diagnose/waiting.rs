//! A pod waits for a volume, and no call comes. These causes are seen through Kubernetes.

use std::time::Duration;

use super::{Finding, Kind, Verdict};
use crate::model::time::spoken;
use crate::model::words::{clip, listed};
use crate::model::workload::{Attachment, Inquiry, PodVolume};
use crate::redact::Text;

const QUOTE_BYTES: usize = 400;
/// Somewhat more than kubelet's longest back-off.
pub const KUBELET_RETRY: Duration = Duration::from_secs(150);

/// How far a driver that is not registered has got on this node.
#[derive(Clone, Debug, PartialEq)]
pub enum Absence {
    NoPlugin,
    Exited,
    NeverAnnounced {
        socket: String,
    },
    /// kubelet has asked for its name, and has not said what came of it.
    Undecided,
    Refused(Text),
}

pub struct Wait<'a> {
    pub volume: &'a PodVolume,
    /// The pod's other PVs with this driver and handle.
    pub twins: Vec<&'a str>,
    pub node: &'a str,
    pub age: Duration,
    pub absence: Option<Absence>,
    pub is_staged: bool,
    /// `None` until the API has been asked.
    pub inquiry: Option<&'a Inquiry>,
}

/// A cause, its kind, the phase at which it stops a volume, and its rule.
type Rule = (&'static str, Kind, &'static str, fn(&Wait) -> Option<Finding>);

pub const RULES: &[Rule] = &[
    ("duplicate_volume_handle", Kind::Failed, "publish", duplicate_volume_handle),
    ("driver_not_registered", Kind::Stalled, "register", driver_not_registered),
    ("attach_stalled", Kind::Stalled, "attach", attach_stalled),
    ("kubelet_refused", Kind::Failed, "", kubelet_refused),
    (UNKNOWN, Kind::Stalled, "", unknown),
];

pub const UNKNOWN: &str = "unknown";
pub const OUTLIVED: &str = "volumes_outlive_driver";

/// With the phase at which the volume is stuck.
pub fn diagnose(wait: &Wait) -> Option<(Verdict, &'static str)> {
    RULES.iter().find_map(|(cause, kind, phase, rule)| {
        let phase = match *phase {
            "" if wait.is_staged || wait.volume.claim.is_empty() => "publish",
            "" => "stage",
            phase => phase,
        };
        rule(wait).map(|finding| (Verdict { cause, kind: *kind, finding }, phase))
    })
}

fn duplicate_volume_handle(wait: &Wait) -> Option<Finding> {
    let pvs = listed(wait.twins.iter().copied().chain([&*wait.volume.name]));
    (!wait.twins.is_empty()).then(|| {
        Finding::new(
            format!(
                "The PVs {pvs} have the same driver and volumeHandle. kubelet takes them for one volume, \
                 mounts one and waits for the other."
            ),
            "Give each PV a volumeHandle of its own, which takes recreating it; drivers for shared \
             filesystems accept any unique text. Or use one claim, and mount it twice with subPath.",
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
             kubelet's plugins_registry folder mounted, under kubelet's real root.",
        ),
        Absence::Undecided => (
            "its registration has begun, and kubelet has not accepted it".to_owned(),
            "kubelet is waiting for the plugin's NodeGetInfo or for the API server. Check that the \
             registrar's --kubelet-registration-path is the plugin's socket as the node sees it.",
        ),
        Absence::Refused(error) => (
            format!("kubelet refused its registration: \"{}\"", clip(error, QUOTE_BYTES)),
            "Mend what kubelet objects to; the registrar tries again by itself. It is usually the \
             plugin's NodeGetInfo that fails, or a topology label that conflicts with the node's.",
        ),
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
            "no VolumeAttachment has been made for it".to_owned(),
            "The attach controller in kube-controller-manager makes it: check that it runs, and that the \
             node has the annotation volumes.kubernetes.io/controller-managed-attach-detach.",
        ),
        Attachment::HeldElsewhere(node) => (
            format!(
                "it is still attached to {}, and can be attached to only one node",
                node.as_deref().unwrap_or("another node")
            ),
            "Stop the pod that uses it there, or run this pod on that node. If that node is down, make \
             sure that it is off before you taint it node.kubernetes.io/out-of-service.",
        ),
        Attachment::Unanswered => (
            format!("the attacher of {driver} has not answered its VolumeAttachment"),
            "Check that the driver's controller and its csi-attacher sidecar are running. If the driver \
             attaches nothing, it needs a CSIDriver object with attachRequired: false.",
        ),
        Attachment::Failed(error) => (
            format!("the attacher of {driver} fails with \"{}\"", clip(error, QUOTE_BYTES)),
            "The error is the storage provider's. Check the node's limit of attached volumes, the volume's \
             zone and state, and the controller's credentials.",
        ),
        Attachment::Detaching => (
            "its previous attachment to this node is still being deleted".to_owned(),
            "Look at that VolumeAttachment's detachError with kubectl describe volumeattachment.",
        ),
    };
    Some(Finding::new(
        format!(
            "{} is not attached to {} after {}: {reason}.",
            wait.volume.name,
            wait.node,
            spoken(wait.age)
        ),
        advice,
    ))
}

/// Whether kubelet's event is about a call that reached the plugin, or only repeats what it waits for.
pub fn is_refusal(complaint: &str) -> bool {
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
        .filter(|(text, age)| is_refusal(text) && *age < KUBELET_RETRY * 4)?;
    let advice = match complaint.contains("dial unix") {
        true => {
            "The driver is registered, but nothing listens on its socket: check the plugin's container on this node."
        }
        false => {
            "Mend what its event names, such as a Secret that is missing. kubelet tries again within two minutes."
        }
    };
    Some(Finding::new(
        format!(
            "kubelet gave up before it called the plugin. It said: \"{}\"",
            clip(complaint, QUOTE_BYTES)
        ),
        advice,
    ))
}

fn unknown(wait: &Wait) -> Option<Finding> {
    let inquiry = wait.inquiry?;
    // A call that failed before the agent started will be made again, and then explained.
    if inquiry
        .complaint
        .as_ref()
        .is_some_and(|(text, age)| *age < KUBELET_RETRY && !text.contains("unmounted volumes"))
    {
        return None;
    }
    let reached = match inquiry.attachment {
        _ if wait.is_staged => "It is staged, and kubelet has not asked for it to be published",
        Attachment::Attached => "It is attached, and kubelet has not asked for it to be mounted",
        _ => {
            "It needs no attachment and its driver is registered, but kubelet has made no call for it"
        }
    };
    Some(Finding::new(
        format!("The pod has waited {} for {}. {reached}.", spoken(wait.age), wait.volume.name),
        "Check that kubelet is running and has admitted the pod, and search its log for the PV's name.",
    ))
}

pub fn volumes_outlive_driver(driver: &str, node: &str, away: Duration) -> Verdict {
    let finding = Finding::new(
        format!(
            "The plugin of {driver} left {node} {} ago, and this volume is still mounted there. Nothing can unmount it.",
            spoken(away)
        ),
        "Bring the plugin back before the workload is stopped or the node is deleted, or the volume's \
         attachment will be left behind. Drain a node while its plugin runs, and wait with mountscope drain-check.",
    );
    Verdict { cause: OUTLIVED, kind: Kind::Warning, finding }
}
