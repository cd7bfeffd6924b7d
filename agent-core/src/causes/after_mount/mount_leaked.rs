//! The volume is unmounted on the node, but still mounted in another mount namespace. The summary names a process in that
//! namespace.
//!
//! - **Confirm:** `grep PATH /proc/PID/mountinfo`.
//! - **Fix:** The process may be a healthy workload, or a plugin that serves FUSE mounts: have its owner restart it when that is
//!   safe. Give a container that mounts the node's directories `mountPropagation: HostToContainer`.

use crate::causes::prelude::*;
use crate::csi::OperationKind;
use crate::input::facts::LeakSearch;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Succeeded(mount_leaked)).needs(leaks)],
    yields_to: &[Cause::StillMounted],
    ..DEFAULT
};

/// Not at the first look, as a container that is starting has a copy of the node's mounts for a moment.
fn leaks(case: &Case, request: &mut FactsRequest) {
    let unmounted = case.mount.filter(|mount| mount.by.kind.unmounts() && mount.was_checked());
    request.find_leaks = unmounted.map(|mount| {
        // Copies of a staged filesystem at other paths are for the unstage to find.
        let is_staged = mount.by.kind == OperationKind::Unpublish && case.mounts.is_staged(mount);
        LeakSearch { mount: mount.seen.clone().filter(|_| !is_staged) }
    });
    request.is_unmounted = case.operation.kind.unmounts();
}

fn mount_leaked(case: &Case) -> Option<Finding> {
    if case.facts.leaks.is_empty() {
        return None;
    }
    let finding = Finding::confirmed(
        format!(
            "{} is unmounted on the node, but still mounted in another mount namespace.",
            case.path()
        ),
        format!(
            "The device stays in use, and detaching it can hang or lose data. The process that \
             keeps it mounted may be a healthy workload, or a plugin that serves FUSE mounts: \
             have its owner restart it when that is safe. If it is a container that mounts the \
             node's directories, give that mount {}.",
            case.orchestrator().follow_mounts_setting
        ),
    );
    Some(finding.detail(format!("It is kept mounted by {}.", listed(&case.facts.leaks))))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.bring_up().unpublish("v").unmount().succeed().wait(60);
        node.facts.leaks = vec![holder()];
        node.unstage("v").unmount().succeed();
        // A container that is starting has a copy of the node's mounts for a moment.
        node.facts.leaks.retain(|_| hit);
        node.wait(60);
        None
    }
}
