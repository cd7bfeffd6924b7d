//! A layer between the disk and its filesystem is not set up: multipath, LVM or encryption.

use super::advice::{activate_logical_volume, argument};
use super::case::capitalised;
use super::transport::{MULTIPATHD, node_service_down};
use super::{Case, Rule, rule};
use crate::cause::{Cause, Finding};
use crate::evidence::Sign;
use crate::evidence::tools::Role;
use crate::input::facts::{Disk, FactsRequest};
use crate::paths::logical_volume;
use crate::words::{listed, mentions};

pub const RULES: &[Rule] = &[
    rule(Cause::VolumeInactive, volume_inactive),
    rule(Cause::MultipathMissing, multipath_missing).needs(disks),
    rule(Cause::EncryptionKeyRejected, encryption_key_rejected),
];

pub const WHILE_HANGING: &[Rule] = &[
    rule(Cause::NodeServiceDown, |case| node_service_down(case).filter(|_| polls(case))),
    rule(Cause::VolumeInactive, |case| volume_inactive(case).filter(|_| polls(case))),
    rule(Cause::MultipathMissing, |case| multipath_missing(case).filter(|_| polls(case))),
];

fn polls(case: &Case) -> bool {
    case.stuck_step().is_none()
}

/// Whether a cause here tells why the volume's device is absent.
pub fn explain_absence(case: &Case) -> bool {
    volume_inactive(case).is_some() || !unmapped_paths(case).is_empty()
}

/// The plugin has not got as far as a device that it can use.
fn lacks_device(case: &Case) -> bool {
    let has_used_one = case.steps.iter().any(|step| {
        step.attached() || (step.succeeded() && (step.is(Role::Format) || step.is(Role::Check)))
    });
    case.operation.kind.mounts() && !has_used_one
}

fn disks(case: &Case, request: &mut FactsRequest) {
    let is_sought =
        [Sign::NoSuchDisk, Sign::NoMultipathMap].iter().any(|own| case.said(*own).is_some());
    if lacks_device(case) && (is_sought || has_connected(case) || case.operation.is_active()) {
        request.list_disks = true;
        request.services.push(MULTIPATHD.to_owned());
    }
}

fn has_connected(case: &Case) -> bool {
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
    let is_its = |disk: &Disk| match names_a_target && !disk.target.is_empty() {
        true => {
            names().any(|name| mentions(name, &disk.target))
                && case.request.lun.is_none_or(|lun| disk.lun == Some(lun))
        }
        false => waits_for_map || names().any(|name| disk.answers_to(name)),
    };
    // Any other failure, or any other reason that the plugin gives, is the better lead.
    let is_stopped_by_it = lacks_device(case)
        && !case.error_points_elsewhere()
        && case
            .fault
            .is_none_or(|_| case.device_path().is_some_and(|own| case.facts.is_absent(own)));
    let paths_of = |disk: &Disk| disks().filter(|own| own.id == disk.id).collect::<Vec<_>>();
    let mut sets = disks().filter(|disk| is_stopped_by_it && is_its(disk)).map(paths_of);
    sets.find(|paths| paths.len() > 1 && paths.iter().all(|own| !own.is_claimed))
        .unwrap_or_default()
}

fn multipath_missing(case: &Case) -> Option<Finding> {
    let (paths, said) = (unmapped_paths(case), case.said(Sign::NoMultipathMap));
    let is_by_words = said.is_some() && lacks_device(case) && !case.error_points_elsewhere();
    let (path, found) = match paths.first() {
        Some(first) => (
            format!("/dev/{}", first.name),
            Some(format!("Its paths are {}.", listed(paths.iter().map(|own| &own.name)))),
        ),
        None if is_by_words => (String::new(), None),
        None => return None,
    };
    let device = argument(&path, "DEVICE");
    let service = (case.facts.runs(MULTIPATHD) == Some(false))
        .then(|| "multipathd is not running.".to_owned());
    let finding = Finding::new(
        "The plugin is waiting for the volume's multipath device, which has not been created.",
        format!(
            "Run `multipath -v3 -d` on the node to see why multipath skips the volume's \
             disks. Check that {device} is this volume's, by its WWID. With find_multipaths \
             strict, add only that disk: `multipath -a {device}`, then `multipath {device}`. If it \
             is blacklisted, make an exception for its WWID. Do not loosen find_multipaths or the \
             blacklist for the whole node: multipath then claims other disks too, and their \
             volumes no longer mount."
        ),
    );
    Some(finding.detail(found).detail(service).detail(said))
}

fn volume_inactive(case: &Case) -> Option<Finding> {
    let said = case.said(Sign::Inactive);
    let path = case.device_path().filter(|_| lacks_device(case));
    let is_defined = path.and_then(|own| case.facts.device(own)).is_some_and(|own| own.is_inactive);
    let name = path.and_then(logical_volume).map(|(group, volume)| format!("{group}/{volume}"));
    let subject = name
        .as_ref()
        .map_or("the logical volume".to_owned(), |own| format!("the logical volume {own}"));
    let finding = Finding::new(
        format!("{} exists, but is not active on this node.", capitalised(&subject)),
        format!(
            "{} If this recurs after each reboot, check auto_activation_volume_list in lvm.conf.",
            activate_logical_volume(name.as_deref().unwrap_or_default())
        ),
    );
    (said.is_some() || (is_defined && !case.error_points_elsewhere())).then(|| finding.detail(said))
}

fn encryption_key_rejected(case: &Case) -> Option<Finding> {
    // cryptsetup's exit code 2 is for any lack of permission.
    let said = case.said(Sign::KeyRejected).filter(|_| case.shown(Sign::NotPermitted).is_none())?;
    let finding = Finding::new(
        "cryptsetup got no key for the encrypted volume, or a wrong one.",
        format!(
            "Never overwrite the key in {}: other volumes may need it, and it may be the only \
             copy. Do not format the volume. Find the key that it was encrypted with: a restored \
             or cloned volume keeps its source's, and a stray newline counts. Test it with \
             `cryptsetup open --test-passphrase --key-file FILE DEVICE`. Keep the old key, and \
             put this one into a new secret for this volume alone. To make the volume use that: \
             {}",
            case.orchestrator().secrets_setting,
            case.orchestrator().how_to_change_volume
        ),
    );
    Some(finding.detail(said))
}
