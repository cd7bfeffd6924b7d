//! In each replica of the driver's controller, the sidecar or the plugin beside it does not run: its image is not pulled, it crashes,
//! or its pod is not scheduled. Also: the plugin does not listen on its socket, or the controller has no pod left and its Lease has expired.
//!
//! - **Confirm:** `kubectl -n NAMESPACE get pods`. `mountscope explain` quotes what a crashed container logged last.
//! - **Fix:** Correct the image or its pull secret, or fix what the container logged.

use crate::causes::prelude::*;
use crate::causes::shared::controller::STALLS;
use crate::cluster::logs::{Complaint, complaint};
use crate::cluster::{Leadership, Replica};
use crate::input::cluster::LogLine;
use std::time::Duration;

pub const CAUSE: Definition = Definition {
    rules: &[
        rule(Test::Stuck(container_down)).rules_out(STALLS),
        rule(Test::Stuck(plugin_does_not_listen)).rules_out(STALLS),
        rule(Test::Stuck(no_pod)).rules_out(STALLS),
    ],
    reporter: Reporter::Cluster,
    ..DEFAULT
};

const SHARE_THE_SOCKET: &str = "Make the sidecar's --csi-address and the plugin's endpoint the same file, in a volume that both \
    mount. If they are, read the plugin's log for why it does not listen.";

fn container_down(stuck: &Examined) -> Option<Finding> {
    let task =
        stuck.drivers_task().filter(|task| task.deployment.leadership != Leadership::Starting)?;
    let replica = task
        .replica()
        .filter(|_| task.deployment.replicas.iter().all(|it| it.broken().is_some()))?;
    let container = Replica::broken(replica)?;
    let trouble = container.trouble.as_ref()?;
    let is_its =
        |line: &&LogLine| line.source.pod == replica.pod && line.source.container == container.name;
    let lines = || task.log.iter().filter(is_its);
    let unconnected = lines().find(|line| complaint(&line.text) == Some(Complaint::NoPlugin));
    let fix = match &trouble.last_end {
        _ if unconnected.is_some() => SHARE_THE_SOCKET,
        _ if trouble.reason.contains("Image") => {
            "Correct the image's name or tag, or the pod's pull secret, where the driver is installed from."
        }
        Some((why, _)) if why == "OOMKilled" => {
            "Raise the container's memory limit, where the driver is installed from."
        }
        Some(_) => {
            "Fix what it logged before it ended: often a flag, a Secret or the address of its backend."
        }
        None => "Fix what keeps the pod from starting.",
    };
    let finding = Finding::confirmed(
        format!(
            "The controller of {} is down: in the pod {}, the container {}, with the image {}, {}. {}",
            task.driver,
            replica.pod,
            container.name,
            container.image,
            container.state(),
            stuck.describe(task)
        ),
        remedy![container.read_log(&replica.pod), change(fix)],
    );
    let said = (!trouble.message.is_empty() && trouble.last_end.is_none())
        .then(|| quote("Kubernetes said", &trouble.message));
    Some(finding.detail(said).detail(unconnected.or(lines().next_back()).map(LogLine::quoted)))
}

fn plugin_does_not_listen(stuck: &Examined) -> Option<Finding> {
    let task =
        stuck.drivers_task().filter(|task| task.deployment.leadership != Leadership::Held)?;
    let is_waiting = |replica: &Replica| task.log.iter().any(|line| line.source.pod == replica.pod);
    let ((), line) = task.logged(|complaint| (complaint == Complaint::NoPlugin).then_some(()))?;
    let finding = Finding::new(
        format!(
            "The controller of {} is down: its sidecar cannot connect to the plugin's socket. {} {}",
            task.driver,
            stuck.describe(task),
            task.place()
        ),
        change(SHARE_THE_SOCKET),
    );
    task.deployment
        .replicas
        .iter()
        .take(3)
        .all(is_waiting)
        .then(|| finding.detail(line.quoted()).confirmed_if(true))
}

fn no_pod(stuck: &Examined) -> Option<Finding> {
    let task = stuck
        .drivers_task()
        .filter(|task| task.replica().is_none() && task.deployment.is_searched)?;
    let Leadership::Expired(namespace, seconds) = &task.deployment.leadership else { return None };
    let finding = Finding::confirmed(
        format!(
            "The controller of {} is down: no pod has its {} sidecar, whose Lease in the namespace {namespace} expired {} ago. {}",
            task.driver,
            task.sidecar_name(),
            format_duration(Duration::from_secs(*seconds)),
            stuck.describe(task)
        ),
        remedy![
            inspect("See whether it is scaled down, or cannot create its pods.").run(sh!(
                "kubectl -n {} get deployments,statefulsets",
                argument(namespace, "DRIVER_NAMESPACE")
            )),
            change(
                "Scale it up or install it again. If your provider runs it outside the cluster, ask them."
            ),
        ],
    );
    Some(finding)
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        let trouble = Trouble { reason: "ImagePullBackOff".into(), ..Trouble::default() };
        node.judge_task(Goal::Provision, |task| {
            task.deployment.replicas[0].sidecar.container.trouble = hit.then_some(trouble)
        });
        Some(ProvisioningStalled)
    }
}
