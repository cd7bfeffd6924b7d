//! The layers between a disk and its filesystem.

use crate::causes::prelude::*;
use crate::input::facts::Disk;
use crate::words::mentions;

pub const MULTIPATHD: &str = "multipathd";

/// The plugin has not got as far as a device that it can use.
pub fn lacks_device(case: &Case) -> bool {
    let has_used_one = case.steps.iter().any(|step| {
        step.attached() || (step.succeeded() && (step.is(Role::Format) || step.is(Role::Check)))
    });
    case.operation.kind.mounts() && !has_used_one
}

pub fn has_connected(case: &Case) -> bool {
    case.steps.iter().any(|step| step.is(Role::Connect) || step.name().starts_with("multipath"))
}

/// Two or more paths to the volume's disk, over which there is no map.
pub fn unmapped_paths<'a>(case: &Case<'a>) -> Vec<&'a Disk> {
    let disks = || case.facts.disks.iter().flatten().filter(|disk| !disk.id.is_empty());
    let names = || {
        let clues = case.request.clues.iter().map(|clue| &**clue);
        clues.chain(case.steps.iter().flat_map(|step| step.action.operands()))
    };
    let names_a_target = names().any(|name| name.contains("iqn."));
    let waits_for_map = has_connected(case) || case.said(Sign::NoMultipathMap).is_some();
    let is_the_volumes = |disk: &Disk| {
        if names_a_target && !disk.target.is_empty() {
            names().any(|name| mentions(name, &disk.target))
                && case.request.lun.is_none_or(|lun| disk.lun == Some(lun))
        } else {
            waits_for_map || names().any(|name| disk.answers_to(name))
        }
    };
    // Any other failure, or any other reason that the plugin gives, is the better lead.
    let is_stopped_by_it = lacks_device(case)
        && !case.error_points_elsewhere()
        && case
            .fault
            .is_none_or(|_| case.device_path().is_some_and(|path| case.facts.is_absent(path)));
    let paths_of = |disk: &Disk| disks().filter(|other| other.id == disk.id).collect::<Vec<_>>();
    let mut sets = disks().filter(|disk| is_stopped_by_it && is_the_volumes(disk)).map(paths_of);
    sets.find(|paths| paths.len() > 1 && paths.iter().all(|disk| !disk.is_claimed))
        .unwrap_or_default()
}
