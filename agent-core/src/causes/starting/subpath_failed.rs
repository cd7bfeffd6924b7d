//! The volume is mounted, but kubelet cannot prepare a container's `subPath` in it. kubelet's message names the mount, and only its own
//! log has the reason.
//!
//! - **Confirm:** `kubectl get pod POD` shows `CreateContainerConfigError`.
//! - **Fix:** kubelet creates the directory as root if it is missing. That fails on a volume that is read-only or full, or whose
//!   server maps root to another user; so create it there beforehand. No part of the path may be a file, or a link out of the volume.

use crate::causes::prelude::*;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Stuck(subpath_failed))],
    is_ticket: true,
    reporter: Reporter::Cluster,
    ..DEFAULT
};

fn subpath_failed(stuck: &Examined) -> Option<Finding> {
    let Stall::Refused(message) = &stuck.stall else { return None };
    let finding = Finding::confirmed(
        format!(
            "kubelet cannot prepare a subPath in one of the pod's volumes. {}",
            quote("It said", message)
        ),
        remedy![
            inspect("See the subPaths that the pod asks for.").run(sh!(
                "kubectl get pod -n {} {} -o jsonpath='{{..volumeMounts[?(@.subPath)]}}'",
                NAMESPACE,
                POD
            )),
            change(
                "Correct the subPath, or make it a directory in the volume. kubelet cannot create it on a volume that is \
                 read-only or full, or whose server maps root to another user. No part of it may be a file, or a link out of the volume."
            ),
        ],
    );
    message.contains("subPath").then(|| finding.of_kind(Kind::Failed))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.judge_stall(Stall::Refused(text(if hit {
            "failed to prepare subPath for volumeMount"
        } else {
            "secret not found"
        })));
        None
    }
}
