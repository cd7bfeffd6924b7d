//! A container has crashed, and its last lines say that it was denied a path in one of its volumes. Only `explain` reports it, because
//! only that reads the container's log. The summary has the pod's user and `fsGroup`, and the driver's `fsGroupPolicy`.
//!
//! - **Confirm:** `kubectl logs POD -c CONTAINER --previous`.
//! - **Fix:** Set `securityContext.fsGroup` on the pod. Where the driver does not apply that, set the directory's owner on the server.

use crate::causes::Denial;
use crate::causes::prelude::*;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Denial(volume_not_writable))],
    is_ticket: true,
    reporter: Reporter::Command,
    ..DEFAULT
};

const DEFAULT_POLICY: &str = "ReadWriteOnceWithFSType";

fn volume_not_writable(denial: &Denial) -> Option<Finding> {
    let Denial { container, claim, mount_path, line, user, fs_group, policy, .. } = denial;
    let is_read_only = line.to_ascii_lowercase().contains("read-only file system");
    // A volume that has turned read-only by itself is for the node's agent to explain.
    if is_read_only && !denial.is_read_only {
        return None;
    }
    let is_ignored = policy.as_deref().is_some_and(|policy| {
        policy == "None" || (policy == DEFAULT_POLICY && !denial.is_plain_disk)
    });
    let fix = match fs_group {
        _ if denial.is_read_only => {
            "The pod asks for this volume read-only. If the container is to write there, remove readOnly from the workload."
        }
        _ if is_ignored => {
            "Kubernetes applies no fsGroup to this volume. Give the directory to the pod's user at the server, or with the mount options that the driver has for that."
        }
        None => {
            "Set securityContext.fsGroup in the workload's pod template. kubelet then gives the volume's files to that group, which takes long if there are many."
        }
        Some(_) => {
            "fsGroup gives the files to a group, and leaves their owner. A program that changes the owner or the mode of its directory needs one that it has made itself, below the volume's root."
        }
    };
    let user = user.map_or("its image's user".to_owned(), |id| format!("the user {id}"));
    let group = fs_group.map_or("no fsGroup".to_owned(), |id| format!("the fsGroup {id}"));
    let policy = policy.as_ref().map(|policy| format!(" The driver's fsGroupPolicy is {policy}."));
    let summary = format!(
        "The container {container} has crashed, and could not write to the claim {claim} at {mount_path}. It runs as {user}, with {group}.{} {}",
        policy.unwrap_or_default(),
        quote("It logged", line)
    );
    Some(Finding::new(summary, change(fix)))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        let line =
            text(if hit { "/data/x: Permission denied" } else { "/data/x: Read-only file system" });
        node.judge(Subject::Denial(&Denial { line, ..Denial::default() }));
        None
    }
}
