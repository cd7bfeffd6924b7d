//! The driver's controller runs in the cluster, but none of its pods has the sidecar for this job: `csi-provisioner`, `csi-attacher`,
//! `csi-resizer` or `csi-snapshotter`.
//!
//! - **Confirm:** `kubectl -n NAMESPACE get pod POD -o jsonpath='{.spec.containers[*].name}'`.
//! - **Fix:** If the driver supports the job, turn the sidecar on in its chart or manifests. A driver that has no attach step needs
//!   `attachRequired: false` instead; see [`attach_stalled`](#attach_stalled).

use crate::causes::prelude::*;
use crate::causes::shared::controller::{STALLS, skip_attachment};
use crate::cluster::{Goal, Leadership};

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Stuck(sidecar_missing)).rules_out(STALLS)],
    outranks: &[Cause::ControllerDown],
    reporter: Reporter::Cluster,
    ..DEFAULT
};

fn sidecar_missing(stuck: &Examined) -> Option<Finding> {
    let task = stuck.drivers_task().filter(|task| task.is_silent() && task.replica().is_none())?;
    let (deployment, sidecar) = (&task.deployment, task.sidecar_name());
    let pod = deployment
        .controller
        .as_ref()
        .filter(|_| deployment.is_searched && deployment.leadership != Leadership::Held)?;
    let finding = Finding::new(
        format!(
            "The controller of {} has no {sidecar} sidecar, in its pod {pod} or in any other. {}",
            task.driver,
            stuck.describe(task)
        ),
        remedy![
            change(format!(
                "If the driver's manual says that it supports this, turn the {sidecar} sidecar on in its chart or manifests, and stop here."
            )),
            matches!(task.goal, Goal::Attach { .. }).then(|| skip_attachment(&task.driver)),
        ],
    );
    Some(finding.confirmed_if(deployment.leadership != Leadership::NotKnown))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.judge_task(Goal::Provision, |task| task.deployment.replicas.retain(|_| !hit));
        Some(ProvisioningStalled)
    }
}
