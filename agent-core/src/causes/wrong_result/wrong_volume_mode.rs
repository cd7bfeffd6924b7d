//! NodePublishVolume returned OK for a raw block volume, but mounted a filesystem where the device should be. The driver has no
//! raw block mode, and the summary says so if it has formatted the disk.
//!
//! - **Confirm:** `stat -c %F TARGET` prints `directory`.
//! - **Fix:** If the disk was formatted and had data, restore that from a backup. Use a driver that supports raw block volumes,
//!   or a new volume with a filesystem.

use crate::causes::prelude::*;
use crate::causes::shared::mounted::callers_mounts;
use crate::csi::OperationKind;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Succeeded(wrong_volume_mode))],
    yields_to: &[Cause::WrongDevice],
    ..DEFAULT
};

fn wrong_volume_mode(case: &Case) -> Option<Finding> {
    let is_raw = case.request.block && case.operation.kind == OperationKind::Publish;
    let top =
        callers_mounts(case).filter(|_| is_raw)?.iter().rfind(|mount| mount.below.is_empty())?;
    // A bind of a device file has the number of the filesystem that the file is in, and never its root.
    let whole_at = &case.facts.device(&top.device)?.block.as_ref()?.mounted_whole_at;
    if top.fstype.ends_with("tmpfs") || !whole_at.iter().any(|path| path == case.path()) {
        return None;
    }
    let mkfs = case.steps.last(Role::Format).filter(|step| step.succeeded());
    let finding = Finding::confirmed(
        format!(
            "A raw block volume was asked for, but the plugin has mounted {} as {} at {}.",
            top.device,
            top.fstype,
            case.path()
        ),
        remedy![
            mkfs.map(|_| change(
                "If the disk had data, restore that from a backup to another volume."
            )),
            change(
                "Stop the workload. Give it a volume of a driver that supports raw block volumes, or a new volume with a filesystem."
            ),
            report_to_maintainers("it ignores the request for a raw block volume"),
        ],
    );
    Some(
        finding.detail(mkfs.map(|step| format!("It has formatted the disk with {}.", step.name()))),
    )
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::csi::{Method, Request};
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.attach(DISK).mounted_whole_at = vec![target("v")];
        let request =
            Request { volume_id: "v".into(), path: target("v"), block: true, ..Request::default() };
        node.call(Method::NodePublishVolume, request).mount(DISK);
        let mount =
            Mount { device: DISK.into(), ..mount_of(if hit { "ext4" } else { "devtmpfs" }) };
        node.mounts.insert(target("v"), vec![mount]);
        node.succeed();
        None
    }
}
