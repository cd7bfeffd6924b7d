//! A claim, a PV or a snapshot stays `Terminating`, or a PV that is to be deleted is still attached. The summary says what holds it: a
//! pod, a claim, an attachment or a finalizer. `explain` says the same of a pod, and of these objects in a namespace that is `Terminating`.
//!
//! - **Confirm:** `kubectl get KIND NAME -o jsonpath='{.metadata.finalizers}'`.
//! - **Fix:** Remove what holds it. Do not remove a finalizer of Kubernetes' or a driver's: the volume would be left behind, or deleted
//!   under a pod. If the deletion was a mistake, first set the PV's reclaim policy to `Retain`.

use crate::causes::prelude::*;
use crate::cluster::Held;
use crate::input::cluster::Stage;
use crate::input::workload::ObjectKind;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Stuck(deletion_blocked))],
    is_ticket: true,
    reporter: Reporter::Cluster,
    ..DEFAULT
};

const MAX_PODS: usize = 6;
const LEAVE_FINALIZERS: &str =
    "Do not remove its finalizers: the volume would be left behind, or deleted under a pod.";

fn held_by_pods(pods: &[(String, Stage)]) -> (String, Remedy) {
    let describe = |(name, stage): &(String, Stage)| match stage {
        Stage::Finished => format!("{name} (finished)"),
        Stage::Terminating { .. } => format!("{name} (Terminating)"),
        _ => name.clone(),
    };
    let steps = remedy![
        change("If the deletion was a mistake, keep the data first: it goes as soon as the last pod does.")
            .run(sh!(r#"kubectl patch pv {} -p '{{"spec":{{"persistentVolumeReclaimPolicy":"Retain"}}}}'"#, PV)),
        change(format!("Delete those pods, also a finished one, or what makes them. If one stays Terminating, explain that pod. {LEAVE_FINALIZERS}")),
    ];
    (format!("the pod {} still has it", listed(pods.iter().take(MAX_PODS).map(describe))), steps)
}

fn held_by_finalizers(finalizers: &[String]) -> Option<(String, Remedy)> {
    let whose = |name: &String| match name {
        _ if name.ends_with("-as-source-protection") || name.ends_with("/cloning-protection") => {
            format!("{name} (a snapshot, a restore or a clone is being made of it)")
        }
        _ if name.starts_with("kubernetes.io/") => format!("{name} (kube-controller-manager's)"),
        _ if name.starts_with("snapshot.storage") => format!("{name} (the snapshot controller's)"),
        _ if name.starts_with("external-") => format!("{name} (a sidecar's of the driver)"),
        _ => name.clone(),
    };
    // Kubernetes' own protection is lifted within moments, so it is seldom the one.
    let has_other = finalizers.iter().any(|name| !name.starts_with("kubernetes.io/"));
    let named = finalizers.iter().filter(|name| !has_other || !name.starts_with("kubernetes.io/"));
    let steps = change(
        "Get the controller that owns the finalizer running, or let it finish its work. Remove a finalizer only if its \
         controller has been uninstalled for good, and you have cleaned up what it would have.",
    );
    (!finalizers.is_empty())
        .then(|| (format!("it has the finalizer {}", listed(named.map(whose))), steps.into()))
}

fn deletion_blocked(stuck: &Examined) -> Option<Finding> {
    let Stall::Held(Held { finalizers, pods, claim, attached_to, node }) = &stuck.stall else {
        return None;
    };
    let (why, steps) = match (claim, node) {
        _ if !pods.is_empty() => held_by_pods(pods),
        (Some(claim), _) => (
            format!("the claim {claim} is bound to it"),
            inspect(format!("It goes when that claim is deleted, and works until then. {LEAVE_FINALIZERS}")).into(),
        ),
        _ if !attached_to.is_empty() => (
            format!("it is still attached to {}", listed(attached_to)),
            change(format!("Let it be unmounted and detached there: its attachment or its unmount has an incident if that fails. {LEAVE_FINALIZERS}")).into(),
        ),
        (_, Some((node, true))) => (
            format!("its node {node} does not answer, and so cannot confirm that it has stopped"),
            change("Bring the node back. Do not force-delete the pod while that node could still write to its volumes.").into(),
        ),
        (_, Some((node, false))) if finalizers.is_empty() => (
            format!("its containers have stopped, but kubelet on {node} has not released it, as when an unmount fails or hangs"),
            inspect("An agent on that node says why. Without one, search kubelet's log there for the pod's UID. Do not force-delete the pod: that unmounts nothing.").into(),
        ),
        _ => held_by_finalizers(finalizers)?,
    };
    let what = match stuck.object().kind {
        ObjectKind::Pod => "pod",
        ObjectKind::PersistentVolume => "PV",
        ObjectKind::VolumeSnapshot => "snapshot",
        _ => "claim",
    };
    let summary = format!(
        "The {what} {} has waited {} to be deleted, because {why}.",
        stuck.object().name,
        format_duration(stuck.age)
    );
    Some(Finding::confirmed(summary, steps))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        let finalizers = Vec::from_iter(hit.then(|| "backup.example/keep".into()));
        node.judge_stall(Stall::Held(Held { finalizers, ..Held::default() }));
        None
    }
}
