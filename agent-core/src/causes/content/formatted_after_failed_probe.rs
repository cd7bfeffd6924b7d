//! A warning that data may have been lost. blkid could not open or read the device (or a mount failed for a reason other than a
//! missing filesystem), the plugin treated the device as blank, and mkfs succeeded. The incident stays open for an hour. It is
//! `confirmed` only if both steps certainly belong to this call and the agent lost no trace records.
//!
//! It is also given when a plugin formats a volume that this agent has seen mounted before, as happens when the superblock is damaged.
//! That is only `likely`, because the volume may have been wiped on purpose. Inline volumes are exempt.
//!
//! - **Confirm:** The filesystem's creation time (`dumpe2fs -h DEVICE`) matches the event's time, although the volume is older.
//! - **Fix:** If it is only `likely`, first check that the device is this volume's, and whether its data is still there. If data
//!   is gone, stop the workload and snapshot the volume. Restore a backup to a new volume, and keep this one. Report it to the
//!   driver's maintainers.

use crate::causes::prelude::*;
use crate::causes::shared::case::printed_by;
use crate::causes::shared::probe::is_on;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Format(formatted_after_failed_probe)), rule(Test::Format(formatted_again))],
    endangers_data: true,
    ..DEFAULT
};

fn formatted_after_failed_probe(case: &Case) -> Option<Finding> {
    let mkfs = case.steps.iter().rfind(|step| step.is(Role::Format) && step.succeeded())?;
    let device = mkfs.action.devices().next()?;
    let before = || case.steps.iter().filter(|step| step.id < mkfs.id && is_on(case, step, device));
    let (probe, what, detail) = match before().rfind(|step| step.is(Role::Probe)) {
        Some(probe) => match Probe::read(case, probe).content {
            Probed::Unreadable(_, why) => (probe, "blkid could not read", why),
            _ => return None,
        },
        // Some plugins probe by mounting. EINVAL is what a blank disk gives, unless more is known.
        None => {
            let mount = before().rfind(|step| step.syscall().is_some() && step.failed())?;
            let said = |step: &Step, sign| {
                step.output
                    .has(sign)
                    .then(|| printed_by(step, step.output.line_with(sign)).unwrap_or_default())
            };
            let mut objections =
                [Sign::BadOption, Sign::Corrupt, Sign::UnknownFeatures].into_iter();
            let objection =
                objections.find_map(|sign| case.logged(sign).or_else(|| said(mount, sign)));
            let why = objection.or_else(|| said(mkfs, Sign::HadFilesystem))?;
            (mount, "An error that does not mean a blank disk stopped the mount of", why)
        }
    };
    let summary = format!(
        "{what} {}. The plugin treated the device as blank, and {} then formatted it. Any data \
         on it has been overwritten.",
        case.device(),
        mkfs.name()
    );
    let is_sure = probe.is_surely_the_calls() && mkfs.is_surely_the_calls() && !case.incomplete;
    let first = if is_sure {
        "If the volume was not new, stop its workload now so that nothing more is \
             written, and snapshot it. Restore a backup to a new volume, and keep this one."
    } else {
        "The evidence is not certain: check that this device is the volume's, and whether its data is still there."
    };
    let advice = format!(
        "{first} Report to the driver's maintainers that it formats a device that it could not probe."
    );
    Some(Finding::new(summary, advice).detail(detail).confirmed_if(is_sure))
}

/// A disk whose superblock is damaged looks blank. So does one that was wiped on purpose, or a new
/// volume with an old id, and so this is never confirmed.
fn formatted_again(case: &Case) -> Option<Finding> {
    let mkfs = case.steps.iter().rfind(|step| step.is(Role::Format) && step.succeeded())?;
    let is_loss = mkfs.is_surely_the_calls()
        && !case.operation.request.inline
        && case.mounts.had_filesystem_by(case.operation, mkfs.began);
    let device = mkfs.action.devices().next().filter(|_| is_loss)?;
    let summary = format!(
        "The plugin formatted {} with {}, although this node has mounted a filesystem from this \
         volume before. Any data on it has been overwritten.",
        case.facts.real_path(device),
        mkfs.name()
    );
    let advice = "If the volume was wiped or created again on purpose, do nothing. Otherwise stop \
        its workload now so that nothing more is written, and snapshot it. Restore a backup to a \
        new volume, and keep this one. A disk looks blank to a driver when its first blocks are \
        damaged.";
    Some(Finding::new(summary, advice))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        let output = if hit { "error: /dev/sdc: Input/output error" } else { "" };
        node.stage("v").run("blkid -p /dev/sdc", 2, output).run("mkfs.ext4 /dev/sdc", 0, "");
        node.mount(DISK).succeed();
        None
    }
}
