//! A pod needs a driver that is not in this node's CSINode. The summary says why: no plugin runs on the node, the plugin has
//! exited, its socket was never registered, or its registration is unfinished or was refused.
//!
//! - **Confirm:** `kubectl get csinode NODE -o yaml`.
//! - **Fix:** Run the driver on this node or schedule the workload elsewhere. If the plugin is running, fix the registrar
//!   sidecar or the error that kubelet reports.

use crate::causes::prelude::*;
use crate::causes::shared::waiting::{QUOTE_BYTES, Wait};
use crate::output::Phase;
use crate::waits::drivers::Absence;
use crate::words::clip;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Standing(unserved)), rule(Test::Wait(driver_not_registered))],
    yields_to: &[Cause::DuplicateVolumeHandle],
    phase: Some(Phase::Register),
    ..DEFAULT
};

const RUN_THE_DAEMON_SET: &str = "Make the driver's DaemonSet run on this node: check its node selector and tolerations. If it \
    is meant for some nodes only, give the workload the same node selector.";
const CHECK_THE_REGISTRAR: &str = "Check the node-driver-registrar sidecar in the driver's pod: it must be running, and have \
    kubelet's plugins_registry directory mounted, under kubelet's real root.";
const GET_IT_RUNNING: &str =
    "Get that container running: correct its image or its settings, or fix what it logged last.";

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
            CHECK_THE_REGISTRAR,
        ),
        Absence::Undecided => (
            "its registration has started, but kubelet has not accepted it".to_owned(),
            "kubelet is waiting for the plugin's NodeGetInfo or for the API server. Check that the \
             registrar's --kubelet-registration-path is the plugin's socket as the node sees it.",
        ),
        Absence::NotListed if wait.plugin.is_none() => {
            ("its CSINode does not list it".to_owned(), RUN_THE_DAEMON_SET)
        }
        Absence::NotListed => (
            "its CSINode does not list it".to_owned(),
            "Get each container of the driver's pod on this node running, and read its registrar's log.",
        ),
        Absence::Refused(error) => (
            format!("kubelet refused its registration: \"{}\"", clip(error, QUOTE_BYTES)),
            "Fix the error that kubelet reports; the registrar retries automatically. Usually \
             the plugin's NodeGetInfo call fails, or a topology label conflicts with the node's.",
        ),
    };
    let plugin = wait.plugin.and_then(|pod| Some((pod, pod.plugin.as_ref()?)));
    let broken = plugin.and_then(|(_, plugin)| plugin.broken.as_ref());
    let place = plugin.map(|(pod, _)| {
        let state = broken.map(|it| {
            format!(", whose container {}, with the image {}, {}", it.name, it.image, it.state())
        });
        format!(" Its pod there is {}/{}{}.", pod.namespace, pod.name, state.unwrap_or_default())
    });
    let advice = match wait.absence {
        _ if broken.is_some() => change(GET_IT_RUNNING).into(),
        // The fix is often a change to the DaemonSet, which restarts the plugin on every node.
        Some(
            Absence::NoPlugin
            | Absence::NeverAnnounced { .. }
            | Absence::Undecided
            | Absence::NotListed,
        ) => change_plugin(advice),
        _ => change(advice).into(),
    };
    let look = match plugin.zip(broken) {
        Some(((pod, _), broken)) => broken.read_log(&format!("{}/{}", pod.namespace, pod.name)),
        None => {
            inspect("See the pods on the node, and whether the driver's is among them.").run(sh!(
                "kubectl get pods -A --field-selector spec.nodeName={}",
                argument(wait.node, "NODE")
            ))
        }
    };
    Some(Finding::confirmed(
        format!(
            "The driver {} is not registered on {}: {reason}.{}",
            wait.volume.driver,
            wait.node,
            place.unwrap_or_default()
        ),
        remedy![look, advice],
    ))
}

fn unserved(standing: &Standing) -> Option<Finding> {
    let State::Unserved(plugin) = standing.state else { return None };
    let (reason, advice) = match plugin {
        None => ("No plugin pod runs there".to_owned(), change_plugin(RUN_THE_DAEMON_SET)),
        Some((pod, None)) => (
            format!("Its pod {pod} runs, but kubelet has not registered it"),
            change_plugin(CHECK_THE_REGISTRAR),
        ),
        Some((pod, Some(it))) => (
            format!(
                "In its pod {pod}, the container {}, with the image {}, {}",
                it.name,
                it.image,
                it.state()
            ),
            remedy![it.read_log(pod), change(GET_IT_RUNNING)],
        ),
    };
    let summary = format!(
        "{} has no ready, registered plugin on a node that takes pods, so a pod with its volumes would hang there. {reason}.",
        standing.driver
    );
    Some(Finding::confirmed(summary, advice))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.register(&[if hit { "other" } else { "d" }]).pod(&[("v", "v")], |_| {}).wait(40);
        Some(Unknown)
    }
}
