//! A warning that data may have been lost. blkid could not open or read the device (or a mount failed for a reason other than a
//! missing filesystem), the plugin treated the device as blank, and mkfs succeeded. The incident stays open for an hour. It is
//! `confirmed` only if both steps certainly belong to this call and the agent lost no trace records.
//!
//! It is also given when a plugin formats a volume that should have had data. For a claim that is a clone or a restore, that is
//! `confirmed`. It is `likely` if blkid had just found a filesystem there, if this agent has seen the volume mounted, or if an
//! earlier pod had the claim, because the volume may have been wiped on purpose or never used. Inline volumes are exempt.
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
    let first = match is_sure {
        true => "If the volume was not new, stop its workload now so that nothing more is written.",
        false => {
            "The evidence is not certain: check that this device is the volume's, and whether its \
             data is still there. If not, stop its workload now."
        }
    };
    let remedy = remedy![
        restore(first),
        report_to_maintainers("it formats a device that it could not probe")
    ];
    Some(Finding::new(summary, remedy).detail(detail).confirmed_if(is_sure))
}

fn restore(first: &str) -> Remedy {
    remedy![
        change(first),
        change("Snapshot the volume, and keep it."),
        change("Restore a backup to a new volume."),
    ]
}

/// Why the volume should have had a filesystem, and whether that is sure. A disk that was wiped on
/// purpose looks the same as one that is damaged, and an earlier pod may never have started.
fn earlier_data(case: &Case, mkfs: &Step, device: &str) -> Option<(String, bool)> {
    let is_before =
        |step: &&Step| step.is(Role::Probe) && step.id < mkfs.id && is_on(case, step, device);
    let probed = case.steps.iter().rfind(is_before).map(|probe| Probe::read(case, probe).content);
    match (case.claim, probed) {
        (Some((_, volume)), _) if volume.is_copy => {
            Some(("its claim is a clone or a restore".into(), true))
        }
        _ if case.mounts.had_filesystem_by(case.operation, mkfs.began) => {
            Some(("this node has mounted a filesystem from this volume before".into(), false))
        }
        (_, Some(Probed::Filesystem(found))) => {
            Some((format!("its probe had just found {found} there"), false))
        }
        (Some((pod, volume)), _) if volume.had_pod_before(pod) => {
            Some(("an earlier pod has had its claim".into(), false))
        }
        _ => None,
    }
}

fn formatted_again(case: &Case) -> Option<Finding> {
    let mkfs = case.steps.iter().rfind(|step| step.is(Role::Format) && step.succeeded())?;
    if !mkfs.is_surely_the_calls() || case.operation.request.inline {
        return None;
    }
    let device = mkfs.action.devices().next()?;
    let (reason, is_sure) = earlier_data(case, mkfs, device)?;
    let summary = format!(
        "The plugin formatted {} with {}, although {reason}. Any data on it has been overwritten.",
        case.facts.real_path(device),
        mkfs.name()
    );
    let remedy = remedy![
        restore(
            "If the volume was never used, or was wiped on purpose, do nothing. Otherwise stop its \
             workload now so that nothing more is written."
        ),
        inspect(
            "Find out why the plugin took it for blank. A disk looks so when its first blocks are damaged."
        ),
    ];
    Some(Finding::new(summary, remedy).confirmed_if(is_sure))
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
