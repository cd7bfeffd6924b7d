//! The logical volume exists, but is not active on this node.
//!
//! - **Confirm:** `lvs -o +lv_active GROUP/VOLUME`.
//! - **Fix:** On shared storage, first make sure that no other node has it active. Then run `lvchange -ay GROUP/VOLUME`.

use crate::causes::prelude::*;
use crate::causes::shared::advice::activate_logical_volume;
use crate::causes::shared::layers::lacks_device;
use crate::paths::logical_volume;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::FailedOrPolling(volume_inactive))],
    yields_to: &[Cause::ModuleMissing],
    can_be_taught: true,
    ..DEFAULT
};

fn volume_inactive(case: &Case) -> Option<Finding> {
    let said = case.said(Sign::Inactive);
    let path = case.device_path().filter(|_| lacks_device(case));
    let is_defined =
        path.and_then(|path| case.facts.device(path)).is_some_and(|device| device.is_inactive);
    if said.is_none() && (!is_defined || case.error_points_elsewhere()) {
        return None;
    }
    let name = path.and_then(logical_volume).map(|(group, volume)| format!("{group}/{volume}"));
    let subject = name
        .as_ref()
        .map_or("the logical volume".to_owned(), |name| format!("the logical volume {name}"));
    let finding = Finding::new(
        format!("{} exists, but is not active on this node.", capitalised(&subject)),
        remedy![
            activate_logical_volume(name.as_deref().unwrap_or_default()),
            inspect(
                "If this recurs after each reboot, check auto_activation_volume_list in lvm.conf."
            ),
        ],
    );
    Some(finding.detail(said))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.inactive.extend(hit.then(|| "/dev/data/db".into()));
        node.stage("v").fail_mount("/dev/data/db", ENOENT).fail();
        Some(DeviceMissing)
    }
}
