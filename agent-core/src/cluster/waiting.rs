//! What a subject waits for, since when, and how its wait has ended.

use std::time::Duration;

use super::view::{View, get};
use crate::csi::OperationKind;
use crate::input::cluster::{Stage, Subject, Work};
use crate::input::key::Key;
use crate::input::workload::{Object, ObjectKind};
use crate::time::Moment;

#[derive(Clone, Debug)]
pub struct Waiting {
    pub key: Key,
    pub object: Object,
    /// By the API's clock.
    since: Option<u64>,
    /// By the engine's, for what the API has no time for.
    noticed: Option<Moment>,
}

pub enum End {
    Succeeded,
    /// It is still there, and waits for something else or for nothing.
    NoLongerWaits,
    /// The controller has done its part of an expansion, and the claim has yet to grow.
    NodesTurn,
    Gone,
}

pub(super) fn object(kind: ObjectKind, name: &str, uid: &str) -> Object {
    let (namespace, name) = name.split_once('/').unwrap_or(("", name));
    Object { kind, namespace: namespace.into(), name: name.into(), uid: uid.into() }
}

impl Waiting {
    fn new(
        object: Object,
        (driver, volume): (&str, &str),
        operation: OperationKind,
        since: u64,
    ) -> Self {
        let key = Key {
            driver: driver.into(),
            volume: volume.into(),
            operation,
            workload: object.uid.clone(),
        };
        Self { key, object, since: Some(since), noticed: None }
    }

    /// `None` if it waits for nothing.
    pub fn of(view: &View, subject: &Subject) -> Option<Self> {
        use OperationKind::{Delete, Detach, Publish, Schedule, Snapshot};
        match subject {
            Subject::Claim(name) => Self::of_claim(view, name),
            Subject::Attachment { pv, name } => Self::of_attachment(view, pv, name),
            Subject::Pod(name) => {
                let pod = view.pod(name)?;
                let (operation, since) = match &pod.stage {
                    Stage::Unscheduled { since, .. } => (Schedule, *since),
                    Stage::Refused { since, .. } => (Publish, *since),
                    Stage::Terminating { deletion, .. } => (Delete, deletion.since),
                    Stage::Waiting { .. } | Stage::Started | Stage::Finished => return None,
                };
                Some(Self::new(
                    object(ObjectKind::Pod, name, &pod.uid),
                    ("", name),
                    operation,
                    since,
                ))
            }
            Subject::Volume(name) => {
                let volume = get(&view.volumes, name)?;
                let due = volume.released.filter(|_| !volume.deleter.is_empty());
                let since = due.or(volume.deletion.as_ref().map(|deletion| deletion.since))?;
                let object = object(ObjectKind::PersistentVolume, name, &volume.uid);
                Some(Self::new(object, (&volume.deleter, name), Delete, since))
            }
            Subject::Snapshot(name) => {
                let snapshot = get(&view.snapshots, name)?;
                let (operation, since) = match &snapshot.deletion {
                    Some(deletion) => (Delete, deletion.since),
                    None if snapshot.is_taken && snapshot.error.is_none() => return None,
                    None => (Snapshot, snapshot.since),
                };
                let object = object(ObjectKind::VolumeSnapshot, name, &snapshot.uid);
                Some(Self::new(object, ("", name), operation, since))
            }
            Subject::Node(name) => {
                let since = view.lost_since(name)?;
                view.all_attachments().find(|(.., attachment)| attachment.node == *name)?;
                let object = object(ObjectKind::Node, name, &view.node(name)?.uid);
                Some(Self::new(object, ("", name), Detach, since))
            }
        }
    }

    fn of_claim(view: &View, name: &str) -> Option<Self> {
        let claim = view.claim(name)?;
        let object = object(ObjectKind::PersistentVolumeClaim, name, &claim.uid);
        if let Some(deletion) = &claim.deletion {
            return Some(Self::new(
                object,
                (&claim.provisioner, name),
                OperationKind::Delete,
                deletion.since,
            ));
        }
        let request = claim.request.as_ref()?;
        let is_lazy = view.class(&request.class).is_some_and(|class| class.waits_for_consumer);
        let (volume, operation) = match &request.work {
            // It is its pod that waits.
            Work::Bind(needs) if is_lazy && needs.pv.is_empty() => return None,
            Work::Bind(_) => (name, OperationKind::Bind),
            Work::Provision { .. } | Work::Populate { .. } => (name, OperationKind::Provision),
            Work::Resize { .. } => (&*claim.pv, OperationKind::Expand),
        };
        Some(Self::new(object, (&claim.provisioner, volume), operation, request.since))
    }

    fn of_attachment(view: &View, pv: &str, name: &str) -> Option<Self> {
        let row = view.attachment(pv, name)?;
        let attachment = &row.attachment;
        let (operation, since) = match (attachment.deleted, row.orphaned) {
            (None, None) => (OperationKind::Attach, Some(attachment.requested?)),
            (deleted, _) => (OperationKind::Detach, deleted),
        };
        let key = Key {
            driver: attachment.driver.clone(),
            // An inline volume has no PV.
            volume: if pv.is_empty() { name } else { pv }.to_owned(),
            operation,
            workload: attachment.node.clone(),
        };
        let object = object(ObjectKind::VolumeAttachment, name, &attachment.uid);
        Some(Self { key, object, since, noticed: row.orphaned })
    }

    pub fn age(&self, now: Moment, wall_clock: Duration) -> Duration {
        let by_api = self.since.map(|since| wall_clock.saturating_sub(Duration::from_secs(since)));
        by_api.max(self.noticed.map(|at| now - at)).unwrap_or_default()
    }
}

/// For a subject that no longer waits under this key.
pub(super) fn end_of(view: &View, subject: &Subject, key: &Key) -> End {
    let if_gone =
        || if key.operation == OperationKind::Delete { End::Succeeded } else { End::Gone };
    match subject {
        Subject::Claim(name) => match view.claim(name).filter(|claim| claim.uid == key.workload) {
            None => if_gone(),
            Some(claim) if claim.deletion.is_some() => End::Gone,
            Some(claim) if claim.is_short && key.operation == OperationKind::Expand => {
                End::NodesTurn
            }
            Some(claim) if !claim.pv.is_empty() => End::Succeeded,
            Some(claim) if claim.request.is_some() => End::NoLongerWaits,
            Some(_) => End::Gone,
        },
        Subject::Pod(name) => {
            match view.pod(name).filter(|pod| pod.uid == key.workload).map(|pod| &pod.stage) {
                None | Some(Stage::Terminating { .. }) => if_gone(),
                Some(Stage::Started | Stage::Finished) => End::Succeeded,
                Some(_) if key.operation == OperationKind::Schedule => End::Succeeded,
                Some(_) => End::NoLongerWaits,
            }
        }
        Subject::Attachment { pv, name } => match (view.attachment(pv, name), key.operation) {
            (None, OperationKind::Detach) => End::Succeeded,
            (None, _) => End::Gone,
            (Some(row), OperationKind::Attach) if row.attachment.deleted.is_some() => End::Gone,
            (Some(row), OperationKind::Attach) if row.attachment.requested.is_none() => {
                End::Succeeded
            }
            (Some(_), _) => End::NoLongerWaits,
        },
        // The view has none that is bound or ready, so it cannot tell those from one that has gone.
        Subject::Volume(_) | Subject::Snapshot(_) | Subject::Node(_) => End::NoLongerWaits,
    }
}
