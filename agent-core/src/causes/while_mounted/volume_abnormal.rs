//! The driver reports that the volume is not healthy, in NodeGetVolumeStats or NodeGetVolumeHealth; the event's kind is then
//! `failed`. If three NodeGetVolumeStats calls in a row fail instead, the kind is `warning`.
//!
//! - **Confirm:** The volume's state at the provider.
//! - **Fix:** Fix the problem that the driver's message describes.

use crate::causes::prelude::*;
use crate::causes::shared::views::says_not_mounted;

pub const CAUSE: Definition = Definition {
    rules: &[
        rule(Test::InUse(reported_abnormal))
            .ruled_out_by(&[
                Cause::DeviceMissing,
                Cause::FilesystemAborted,
                Cause::StaleMount,
                Cause::ServerUnreachable,
                Cause::DeviceIoError,
                Cause::VolumeUnresponsive,
            ])
            .rules_out(&[Cause::FilesystemCorrupt]),
        rule(Test::InUse(statistics_fail)).ruled_out_by(&[
            Cause::DeviceMissing,
            Cause::FilesystemAborted,
            Cause::StaleMount,
            Cause::ServerUnreachable,
            Cause::DeviceIoError,
            Cause::VolumeUnresponsive,
            Cause::FilesystemCorrupt,
        ]),
    ],
    recovery: Recovery::Statistics,
    ..DEFAULT
};

const STATISTICS_FAILURES: u32 = 3;

fn contradiction(volume: &InUse, said: &str) -> Option<String> {
    let seen = volume.mount.seen.as_ref().filter(|_| says_not_mounted(said))?;
    Some(format!(
        "But the agent sees it mounted at {}, as {}, so the plugin's own view or test is wrong.",
        volume.mount.callers_path(),
        seen.fstype
    ))
}

fn reported_abnormal(volume: &InUse) -> Option<Finding> {
    let (failures, error) = &volume.watched.statistics_failures;
    let said = volume
        .watched
        .abnormality()
        .map(|message| &**message)
        .or((*failures > 0 && error.has(Sign::IoError)).then_some(&error.text));
    let finding = Finding::new(
        "The driver reports that the volume is not healthy.",
        change("Fix what the driver's message describes, and check the volume at the provider."),
    );
    let said = said.filter(|_| !volume.has_other_incident)?;
    Some(
        finding
            .detail((!said.is_empty()).then(|| quote("The plugin said", said)))
            .detail(contradiction(volume, said)),
    )
}

fn statistics_fail(volume: &InUse) -> Option<Finding> {
    let (failures, error) = &volume.watched.statistics_failures;
    let finding = Finding::new(
        format!("The last {failures} NodeGetVolumeStats calls for the volume have failed."),
        inspect(
            "Read the plugin's error message, and check whether the workload can still read and write the volume.",
        ),
    );
    let said = (!error.text.is_empty()).then(|| quote("The plugin said", &error.text));
    // Some drivers take a raw block volume for a directory, and so fail every time.
    let is_news = volume.watched.statistics.is_some()
        || !volume.watched.mount.fstype.ends_with("tmpfs")
        || volume.watched.block.is_none();
    if *failures < STATISTICS_FAILURES || !is_news || volume.has_other_incident {
        return None;
    }
    Some(finding.detail(said).detail(contradiction(volume, &error.text)).of_kind(Kind::Warning))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        let abnormal = hit.then(|| text("a replica is lost"));
        node.bring_up_on_disk("ext4")
            .give_statistics(Statistics { abnormal, ..Statistics::default() });
        None
    }
}
