//! The volume is unmounted on the node, but its filesystem lives on. It is still mounted in another mount namespace, or the
//! plugin unmounted it lazily (`umount -l`) while a process had a file open. The summary names the process.
//!
//! - **Confirm:** `grep PATH /proc/PID/mountinfo`, or `ls -l /proc/PID/fd`.
//! - **Fix:** The process may be a healthy workload, or a plugin that serves FUSE mounts: have its owner restart it when that is
//!   safe. Give a container that mounts the node's directories `mountPropagation: HostToContainer`.

use crate::causes::prelude::*;
use crate::causes::shared::holders::show_holders;
use crate::csi::OperationKind;
use crate::input::facts::{Holder, LeakSearch};

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Succeeded(mount_leaked)).needs(leaks), rule(Test::Succeeded(kept_open))],
    yields_to: &[Cause::StillMounted],
    ..DEFAULT
};

fn was_lazy(case: &Case) -> bool {
    let unmounts = case.steps.iter().filter(|step| step.unmounts() && step.succeeded());
    unmounts.filter_map(Step::syscall).any(|syscall| syscall.options.contains("detach"))
}

/// Not at the first look, as a container that is starting has a copy of the node's mounts for a moment.
fn leaks(case: &Case, request: &mut FactsRequest) {
    let unmounted = case.mount.filter(|mount| mount.by.kind.unmounts() && mount.was_checked());
    request.find_leaks = unmounted.map(|mount| {
        // Copies of a staged filesystem at other paths are for the unstage to find.
        let is_staged = mount.by.kind == OperationKind::Unpublish && case.mounts.is_staged(mount);
        LeakSearch { mount: mount.seen.clone().filter(|_| !is_staged), was_lazy: was_lazy(case) }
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
        release(
            &case.facts.leaks,
            format!(
                "Have its owner restart it when that is safe. If it is a container that mounts the \
                 node's directories, give that mount {}.",
                case.orchestrator().follow_mounts_setting
            ),
        ),
    );
    Some(finding.detail(format!("It is kept mounted by {}.", listed(&case.facts.leaks))))
}

/// No mount table shows a filesystem that was unmounted lazily.
fn kept_open(case: &Case) -> Option<Finding> {
    let users = case.facts.detached_users.as_ref()?;
    // An unmount that is not lazy leaves the filesystem alive for as long as it writes its cache out.
    let is_open = case.mount?.cause() == Some(Cause::MountLeaked);
    if users.is_empty() && !was_lazy(case) && !is_open {
        return None;
    }
    let finding = Finding::confirmed(
        format!(
            "{} is unmounted, but its filesystem is still in use, as after a lazy unmount.",
            case.path()
        ),
        release(users, "Have its owner close its files or stop it, when that is safe.".to_owned()),
    );
    Some(finding.detail(match users.is_empty() {
        true => "No process has a file open in it. A working directory or a loop device can also hold it.".to_owned(),
        false => format!("It is kept open by {}.", listed(users)),
    }))
}

fn release(holders: &[Holder], how: String) -> Remedy {
    let who = inspect(
        "Do not detach the volume yet: that can hang or lose data. See whose process holds it. It \
         may be a healthy workload, or a plugin that serves FUSE mounts.",
    );
    remedy![show_holders(who, holders), change(how)]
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
