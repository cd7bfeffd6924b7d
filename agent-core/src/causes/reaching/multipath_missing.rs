//! The plugin is waiting for the volume's multipath device, which has not been created.
//!
//! - **Confirm:** `multipath -ll` does not list the disk; `multipath -v3 -d` says why.
//! - **Fix:** Check by its WWID that the disk is this volume's. With `find_multipaths strict`, run `multipath -a DEVICE` and
//!   then `multipath DEVICE`. If it is blacklisted, add its WWID to `blacklist_exceptions`. Do not loosen `find_multipaths` or
//!   the blacklist for the whole node: multipath then claims other disks too, and their volumes no longer mount.

use crate::causes::prelude::*;
use crate::causes::shared::layers::{MULTIPATHD, has_connected, lacks_device, unmapped_paths};

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::FailedOrPolling(multipath_missing)).needs(disks)],
    yields_to: &[Cause::VolumeInactive],
    can_be_taught: true,
    ..DEFAULT
};

fn disks(case: &Case, request: &mut FactsRequest) {
    let is_sought =
        [Sign::NoSuchDisk, Sign::NoMultipathMap].iter().any(|sign| case.said(*sign).is_some());
    if lacks_device(case) && (is_sought || has_connected(case) || case.operation.is_active()) {
        request.list_disks = true;
        request.services.push(MULTIPATHD.to_owned());
    }
}

fn multipath_missing(case: &Case) -> Option<Finding> {
    let (paths, said) = (unmapped_paths(case), case.said(Sign::NoMultipathMap));
    let is_by_words = said.is_some() && lacks_device(case) && !case.error_points_elsewhere();
    let (path, found) = match paths.first() {
        Some(first) => (
            format!("/dev/{}", first.name),
            Some(format!("Its paths are {}.", listed(paths.iter().map(|disk| &disk.name)))),
        ),
        None if is_by_words => (String::new(), None),
        None => return None,
    };
    let device = argument(&path, "DEVICE");
    let service = (case.facts.runs(MULTIPATHD) == Some(false))
        .then(|| "multipathd is not running.".to_owned());
    let finding = Finding::new(
        "The plugin is waiting for the volume's multipath device, which has not been created.",
        remedy![
            inspect("See on the node why multipath skips the volume's disk. Check by its WWID that the disk is this volume's.")
                .run(sh!("multipath -v3 -d {}", device)),
            change(
                "If it is blacklisted, make an exception for its WWID. Do not loosen find_multipaths \
                 or the blacklist for the whole node: multipath then claims other disks too, and \
                 their volumes no longer mount."
            ),
            change("Add only that disk.").run(sh!("multipath -a {} && multipath {}", device, device)),
        ],
    );
    Some(finding.detail(found).detail(service).detail(said))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        let path = |name: &str| Disk {
            name: name.into(),
            id: "naa.60000000000000000e00000000010001".into(),
            target: "iqn.2026-12.example:disk".into(),
            is_claimed: !hit,
            ..Disk::default()
        };
        node.facts.disks = Some(vec![path("sdd"), path("sde")]);
        node.stage("v").run(LOGIN, 0, "").wait(31);
        Some(PluginStalled)
    }
}
