//! Two PVs of one pod have the same driver and `volumeHandle`. kubelet mounts one and waits for both.
//!
//! - **Confirm:** `kubectl get pv A B -o jsonpath='{..volumeHandle}'`.
//! - **Fix:** Mount one claim twice. Delete neither claim: under the reclaim policy `Delete` that deletes the data of both. Most
//!   drivers find the data by the `volumeHandle`, so [recreate the volume's definition](#recreating-a-volumes-definition) with
//!   another only if the driver's manual gives a second form for the same data.

use crate::causes::prelude::*;
use crate::causes::shared::waiting::Wait;
use crate::words::some_of;

use crate::output::Phase;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Standing(twins)), rule(Test::Wait(duplicate_volume_handle))],
    phase: Some(Phase::Publish),
    ..DEFAULT
};

fn duplicate_volume_handle(wait: &Wait) -> Option<Finding> {
    if wait.twins.is_empty() {
        return None;
    }
    let pvs = listed(wait.twins.iter().copied().chain([&*wait.volume.name]));
    let finding = Finding::confirmed(
        format!(
            "The PVs {pvs} have the same driver and volumeHandle. kubelet treats them as one \
                 volume, so it mounts one and keeps waiting for the other."
        ),
        remedy![
            change(
                "Give the pod one of the claims, and mount that twice, with subPath if need be. \
                 Delete neither claim, as that can delete the data of both."
            ),
            inspect(
                "Most drivers find the data by the volumeHandle, so recreate a PV with another only \
                 if the driver's manual gives a second form for the same data."
            ),
        ],
    );
    Some(finding.of_kind(Kind::Failed))
}

fn twins(standing: &Standing) -> Option<Finding> {
    let State::Twins(pvs) = standing.state else { return None };
    let finding = Finding::confirmed(
        format!(
            "The PVs {} are one volume: they have the same volumeHandle. A pod with both would hang, and Kubernetes does not keep their users apart.",
            some_of(pvs)
        ),
        remedy![
            inspect("See who has them, and their reclaim policies.").run(sh!(
                "kubectl get pv {} {}",
                argument(pvs.first()?, "PV"),
                argument(pvs.get(1)?, "OTHER_PV")
            )),
            change(
                "Give each the reclaim policy Retain before you delete any of their claims, as that can delete the data of all. Then keep one."
            ),
        ],
    );
    Some(finding.of_kind(Kind::Warning))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.register(&["d"]).pod(&[("v", "v"), ("w", if hit { "v" } else { "w" })], |_| {});
        node.bring_up().wait(70);
        None
    }
}
