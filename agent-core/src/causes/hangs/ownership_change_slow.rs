//! Every call returned OK, but kubelet is still changing the owner of each file for `fsGroup`.
//!
//! - **Confirm:** kubelet's log says that setting volume ownership is taking long.
//! - **Fix:** Let it finish. `fsGroupChangePolicy: OnRootMismatch` has it done only once, but cannot be edited on a pod or a
//!   Job. Set it in the manifest for the next run, or patch the template of a Deployment or StatefulSet with the advice's
//!   command, once the pod has started and all its pods may be restarted.

use crate::causes::prelude::*;

pub const CAUSE: Definition =
    Definition { rules: &[rule(Test::Ownership(ownership_change_slow))], ..DEFAULT };

fn ownership_change_slow(case: &Case) -> Option<Finding> {
    let took = case
        .mount?
        .chowning
        .map(|(first, last)| last - first)
        .filter(|took| *took >= case.stall_after)?;
    Some(Finding::confirmed(
        format!(
            "The volume is mounted, and kubelet has been changing the owner of every file in it for {}, to apply the pod's fsGroup.",
            format_duration(took)
        ),
        remedy![
            inspect("Let it finish: deleting the pod only makes kubelet start over."),
            change(
                "If it is not to be repeated at each start, set fsGroupChangePolicy, which cannot be edited on a \
                 pod. For a Job or a bare pod, set it in the manifest for the next run. For a \
                 workload such as statefulset/db, wait until this pod has started and all its pods \
                 may be restarted, and then patch it."
            )
            .run(sh!(
                r#"kubectl patch -n {} {} -p '{{"spec":{{"template":{{"spec":{{"securityContext":{{"fsGroupChangePolicy":"OnRootMismatch"}}}}}}}}}}'"#,
                NAMESPACE,
                variable("WORKLOAD")
            )),
        ],
    ))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.bring_up();
        for _ in 0..if hit { 35 } else { 25 } {
            node.see(Observation::Chowned { path: target("v") }).wait(1);
        }
        None
    }
}
