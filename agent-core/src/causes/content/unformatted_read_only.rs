//! The device is blank and the mount is read-only, so the plugin did not format it.
//!
//! - **Confirm:** `blkid -p DEVICE` prints nothing and exits 2.
//! - **Fix:** If it should contain data, leave it read-only: the wrong disk is attached, or its restore has not finished. Only
//!   if the volume is new, mount it read-write once, and the driver formats it.

use crate::causes::prelude::*;
use crate::causes::shared::content::{if_stopped_by_content, option_names};

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Failed(unformatted_read_only))],
    yields_to: &[Cause::FilesystemCorrupt],
    can_be_taught: true,
    ..DEFAULT
};

fn unformatted_read_only(case: &Case) -> Option<Finding> {
    let probe = Probe::of(case).filter(|probe| probe.content == Probed::Blank)?;
    let is_read_only = case.request.read_only || option_names(case).contains(&"ro");
    let is_there = case.device_path().is_some_and(|path| !case.facts.is_absent(path));
    let finding = Finding::new(
        format!(
            "{} has no filesystem, and the plugin does not format a volume that is to be mounted read-only.",
            capitalised(&case.device())
        ),
        remedy![
            inspect(
                "If the volume should have data, leave it read-only: the wrong disk is attached, or \
                 its restore has not finished. Compare the disk with the provider's."
            )
            .run(sh!("lsblk -o NAME,SIZE,SERIAL,WWN {}", case.device_argument())),
            change(
                "Only if it is new, mount it read-write once (without the ro flag or a reader-only \
                 access mode), and the driver will format it."
            ),
        ],
    );
    if_stopped_by_content(case, Some(&probe), finding.confirmed_if(probe.is_sure(case)))
        .filter(|_| is_read_only && is_there && case.steps.last(Role::Format).is_none())
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.stage_with("v", |request| request.read_only = hit).probe(DISK, "").fail();
        Some(PluginError)
    }
}
