//! What the journal needs from the parts, and gives back to them after a restart.

use super::Node;
use crate::calls::operations::Source;
use crate::cause::Diagnosis;
use crate::csi::OperationKind;
use crate::health;
use crate::ids::{OperationId, PluginId};
use crate::incidents::Condition;
use crate::input::journal::{Entry, OpenIncident};
use crate::input::key::{Key, Origin};
use crate::input::observation::VolumeFound;
use crate::output::Output;
use crate::report::excerpt::Excerpt;
use crate::report::explain;
use crate::volumes::mounts::Mount;

const MAX_SAVED_PATHS: usize = 16;

/// Whether it is about mounts, which a reboot ends.
fn is_about_mounts(incident: &OpenIncident) -> bool {
    incident.scope.origin == Origin::State && incident.key.operation != OperationKind::Format
}

pub fn save_incidents(node: &mut Node) {
    for mut incident in node.incidents.take_unsaved() {
        let (key, mounts) = (&incident.key, node.volumes.mounts());
        if is_about_mounts(&incident) || key.operation == OperationKind::Expand {
            let wrong = mounts.at(&incident.scope.place).filter(|mount| mount.by.key() == *key);
            let is_other = |other: &&Mount| wrong.is_none_or(|wrong| wrong.by.id != other.by.id);
            let others = mounts
                .of_volume(key)
                .filter(is_other)
                .take(MAX_SAVED_PATHS)
                .map(|other| other.save(false));
            let paths = others.chain(wrong.map(|wrong| wrong.save(true))).collect();
            let watched = node.volumes.health().get(&key.for_volume(OperationKind::Use));
            incident.sizes =
                watched.and_then(|watched| Some((watched.owed_bytes?, watched.filesystem_bytes)));
            incident.paths = paths;
        }
        node.incidents.journal(|| Entry::Open(incident.into()));
    }
}

/// A restored incident is not known to hold or to be over until its parts have looked.
pub fn restore(node: &mut Node, saved: OpenIncident, has_rebooted: bool) {
    let Some(cause) = node.incidents.restore(&saved, node.now) else { return };
    if has_rebooted {
        if is_about_mounts(&saved) {
            node.sync(&saved.key, Condition::cleared("the node has been rebooted"));
        }
        return;
    }
    for path in saved.paths {
        let (driver, request) = (saved.key.driver.clone(), path.request.clone().into());
        let mut presumed = node.calls.presume(VolumeFound {
            driver,
            operation: path.operation,
            request,
            caller: path.caller,
        });
        presumed.unreported_attempts = 0;
        if let Some(call) = saved.event.call.as_ref().filter(|_| path.is_wrong) {
            let (plugin, method) = (PluginId::default(), call.method.clone().into());
            presumed.source = Source::Call { plugin, method, is_inferred: call.inferred };
        }
        node.volumes.handle_restored(presumed, path, cause, saved.sizes);
    }
}

/// The incident's own recording, if its cause is new.
pub(super) fn recording(
    node: &Node,
    key: &Key,
    diagnosis: &Diagnosis,
    fill: impl FnOnce(Excerpt) -> Excerpt,
) -> Option<Output> {
    let (incidents, calendar) = (&node.incidents, node.incidents.calendar());
    if !incidents.keeps_journal()
        || incidents.get(key).is_some_and(|open| open.cause == diagnosis.cause)
    {
        return None;
    }
    let excerpt = fill(Excerpt::new(calendar, node.calls.plugins().of_driver(&key.driver)));
    let recording = excerpt.finish(incidents.id(key), calendar.date(node.now), &node.settings);
    Some(Output::Journal(Entry::Recording(recording).into()))
}

/// Notes what the checks of a workload's mount came to, which is what a laptop goes by.
fn note_checks(node: &mut Node, id: OperationId, only_if_changed: bool) {
    let Some(mount) = node.volumes.mounts().get(id).filter(|_| node.incidents.keeps_journal())
    else {
        return;
    };
    let Some(event) = explain::note(&node.view(), mount) else { return };
    let results = event.checks.iter().filter(|check| !health::has_passed(check));
    let results = Some(results.map(|check| check.name.clone()).collect());
    if !only_if_changed || results != mount.noted {
        node.volumes.set_noted(id, results);
        node.incidents.journal(|| Entry::Checked { event });
    }
}

pub(super) fn save_check(node: &mut Node, id: OperationId) {
    note_checks(node, id, false);
}

/// A look at one of a volume's paths can change what is known of all.
pub(super) fn save_changed_checks(node: &mut Node, volume: &Key) {
    let ids: Vec<_> = node.volumes.mounts().of_volume(volume).map(|mount| mount.by.id).collect();
    ids.into_iter().for_each(|id| note_checks(node, id, true));
}

/// No note is written while a volume has an incident, so each is due when one ends.
pub(super) fn save_checks(node: &mut Node, volume: &Key) {
    let ids: Vec<_> = node.volumes.mounts().of_volume(volume).map(|mount| mount.by.id).collect();
    ids.into_iter().for_each(|id| save_check(node, id));
}

pub fn repeat_checks(node: &mut Node) {
    let ids: Vec<_> = node.volumes.mounts().mounted().map(|mount| mount.by.id).collect();
    ids.into_iter().for_each(|id| save_check(node, id));
    node.incidents.repeat_lapsed(node.now);
}
