//! A warning: the plugin ran mkfs on a device that it could not read, or that this node has mounted before. Formatting failed,
//! but the next attempt may succeed and erase the data. It is `confirmed`, and its alert pages, only when the volume is known to
//! have had a filesystem. It is resolved when a later attempt mounts that filesystem without mkfs.
//!
//! - **Confirm:** The probe and mkfs in the steps.
//! - **Fix:** Unless the volume is new, stop the workload so that no more attempts are made, and snapshot the volume. Then fix
//!   the device, or find out why the plugin treats it as blank.

use crate::causes::prelude::*;
use crate::causes::shared::advice::read_test;
use crate::causes::shared::probe::is_on;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Format(format_attempted)).ruled_out_by(&[Cause::FormattedAfterFailedProbe])],
    endangers_data: true,
    ..DEFAULT
};

fn format_attempted(case: &Case) -> Option<Finding> {
    let mkfs = case
        .steps
        .last(Role::Format)
        .filter(|step| step.failed() && step.exit_code() != Some(127))?;
    // On a device that is not there, mkfs has touched nothing.
    let device = mkfs.action.devices().next().filter(|device| !case.facts.is_absent(device))?;
    let probe = case
        .steps
        .iter()
        .rfind(|step| step.is(Role::Probe) && step.id < mkfs.id && is_on(case, step, device));
    let unread = match probe.map(|step| Probe::read(case, step).content) {
        // The device came after the probe, so nothing says that it cannot be read.
        Some(Probed::Unreadable(Sign::NoSuchFile, _)) => None,
        Some(Probed::Unreadable(_, why)) => Some(why),
        _ => None,
    };
    let is_mounted = case.block().is_some_and(|block| !block.mounted_at.is_empty());
    let had_data = is_mounted || case.mounts.had_filesystem_by(case.operation, case.now);
    let is_copy = case.claim.is_some_and(|(_, volume)| volume.is_copy);
    let (what, advice) = match (had_data || is_copy, &unread) {
        (true, _) => (
            if had_data {
                "which this node has mounted before"
            } else {
                "whose claim is a clone or a restore"
            },
            remedy![
                change(
                    "The volume has data, and the next attempt may succeed in formatting it. Stop \
                     the workload now, to prevent further attempts."
                ),
                change("Snapshot the volume."),
                inspect("Find out why the plugin treats it as blank.")
                    .run(sh!("blkid -p {}", case.device_argument())),
                change("Fix that first: whatever lets mkfs succeed before then destroys the data."),
                change("Only then start the workload again."),
            ],
        ),
        (false, Some(_)) => (
            "which it could not read",
            remedy![
                change(
                    "If the volume is not new, stop the workload now: the next attempt may succeed in formatting it."
                ),
                change("Snapshot the volume, and fix the device."),
                read_test(
                    "Start the workload again only once the device reads without errors.",
                    &case.device_argument()
                ),
            ],
        ),
        (false, None) => return None,
    };
    let summary = format!(
        "The plugin ran {} on {}, {what}. Formatting failed, but the plugin will try again.",
        mkfs.name(),
        case.device()
    );
    Some(
        Finding::new(summary, advice)
            .detail(unread)
            .confirmed_if((had_data || is_copy) && mkfs.is_surely_the_calls()),
    )
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.bring_up_on_disk("ext4").unpublish("v").unmount().succeed();
        node.unstage("v").unmount().succeed().wait(1);
        node.stage("v").probe(DISK, if hit { "" } else { "TYPE=ext4" });
        if hit {
            node.run("mkfs.ext4 /dev/sdc", 1, "");
        }
        node.mount(DISK).succeed();
        None
    }
}
