//! The server has no such export, share, directory or bucket. Or the plugin has mounted a whole share, and the directory that it
//! binds from there is missing.
//!
//! - **Confirm:** `showmount -e SERVER`, `smbclient -L SERVER`, or the provider's list of buckets.
//! - **Fix:** Restore it, or [recreate the volume's definition](#recreating-a-volumes-definition) with the right path. Creating an empty one lets the workload start
//!   without its data.

use crate::causes::prelude::*;
use crate::causes::shared::network::{is_network_mount, server, the_server};
use crate::filesystems::{is_fuse, is_network_filesystem, server_of};
use crate::input::facts::Content;
use crate::input::step::Effect;
use crate::paths::is_at_or_below;

pub const CAUSE: Definition = Definition {
    rules: &[
        rule(Test::FailedOrHanging(share_missing)),
        rule(Test::FailedOrHanging(subdirectory_missing)),
    ],
    yields_to: &[Cause::DeviceTooSmall],
    can_be_taught: true,
    ..DEFAULT
};

/// The plugin's report that it is missing shows no fault in the volume's definition.
fn restore_it(what: &str) -> Remedy {
    remedy![
        inspect("Check on the server whether it was deleted, renamed or never created."),
        change("Restore it there. Creating an empty one lets the workload start without its data."),
        inspect(format!(
            "Only if the volume has the wrong {what}, and you have found its own data elsewhere, \
             follow \"Recreating a volume's definition\" in mountscope's manual."
        )),
    ]
}

fn share_missing(case: &Case) -> Option<Finding> {
    let fault = case.fault.filter(|fault| is_network_mount(case, fault));
    let is_about_target = case.about(Sign::NoSuchFile).any(|path| path == case.request.path)
        && case.facts.content == Some(Content::Missing);
    // A mount helper checks the target before it asks the server.
    let by_helper = case.around_fault().any(|step| step.name().starts_with("mount."));
    let has_target = case.facts.hidden.is_none()
        && (by_helper || case.facts.content != Some(Content::Missing))
        && !is_about_target;
    let by_errno = case
        .around_fault()
        .any(|step| step.syscall().is_some() && step.errno() == Some(Errno::ENOENT));
    let not_found =
        case.printed(Sign::NoSuchFile).filter(|_| by_helper && case.failed_syscall().is_none());
    let is_refused = fault.is_some() && has_target && (by_errno || not_found.is_some());
    let said = case.said(Sign::NoSuchShare).or(not_found);
    if !case.operation.kind.mounts() || !(is_refused || case.said(Sign::NoSuchShare).is_some()) {
        return None;
    }
    let (summary, what) = match fault {
        Some(fault) => {
            let mut operands = case.steps.group(fault).flat_map(|step| step.action.operands());
            let share = operands
                .find(|operand| server_of(operand).is_some())
                .map(|share| format!(": {share}"));
            let server = the_server(server(case, fault));
            (
                format!("{server} has no such share or directory{}.", share.unwrap_or_default()),
                "path",
            )
        }
        None => {
            ("The backend has no such bucket or share.".to_owned(), "name, region and endpoint")
        }
    };
    let is_sure = is_refused
        && by_errno
        && case.is_sure()
        && case.facts.content.is_some_and(|content| content != Content::Missing);
    Some(Finding::new(summary, restore_it(what)).detail(said).confirmed_if(is_sure))
}

/// The plugin has mounted the whole share, and binds the volume's directory from it.
fn subdirectory_missing(case: &Case) -> Option<Finding> {
    let (bind, errno) = case.failed_syscall()?;
    if bind.effect != Effect::Bind || errno != Errno::ENOENT {
        return None;
    }
    let has_target = case.facts.hidden.is_none() && case.facts.content != Some(Content::Missing);
    // The plugin may have removed the target since, but mount(8) says which path it missed.
    let lacks_source = has_target || case.printed(Sign::NoSuchSource).is_some();
    let in_call = case.steps.iter().filter(|step| step.attached()).filter_map(Step::syscall);
    let staged = case.staged.and_then(|staged| staged.seen.as_ref());
    let mut mounts = in_call.map(|syscall| (&*syscall.fstype, syscall.target.to_string())).chain(
        staged.map(|mount| (&*mount.fstype, format!("{}{}", case.request.staging, mount.below))),
    );
    let is_in_share = mounts.any(|(fstype, root)| {
        (is_network_filesystem(fstype) || is_fuse(fstype))
            && is_at_or_below(&bind.source, &root)
            && !is_at_or_below(&root, &bind.source)
    });
    if !lacks_source || !is_in_share {
        return None;
    }
    let finding = Finding::new(
        format!(
            "The share is mounted, but the volume's directory in it does not exist: {}.",
            bind.source
        ),
        restore_it("path"),
    );
    Some(finding)
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.facts.content = Some(if hit { Content::Empty } else { Content::Missing });
        node.stage_as("nfs").fail_mount(SHARE, ENOENT).fail();
        Some(MountFailed)
    }
}
