//! Whose turn it is, for a claim or an attachment that has waited too long.

use super::view::{Attached, View};
use crate::csi::OperationKind;
use crate::input::cluster::{
    Attachment, Claim, ClaimEvent, Class, Details, Job, Reason, Request, Search, Subject, Wanted,
    Work,
};
use crate::input::key::Key;
use crate::input::workload::{Object, ObjectKind};

const MAX_BLOCKED: usize = 8;

/// What a sidecar's Events on a claim show of it.
#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    Silent,
    Working,
    Failing(String),
}

#[derive(Debug)]
pub enum Stall {
    /// `source` is that of the provisioner's Events.
    Provisioner {
        driver: String,
        progress: Progress,
        source: String,
    },
    /// `is_allowed`: its class allows expansion.
    Resizer {
        driver: String,
        progress: Progress,
        capacity: String,
        asked: String,
        is_allowed: bool,
    },
    Populator {
        kind: String,
        is_unrecognised: bool,
    },
    /// `blocked` are the pods that wait for the volume on other nodes.
    Attachment {
        attachment: Attachment,
        is_orphan: bool,
        blocked: Vec<Object>,
    },
    FirstConsumer,
}

impl Stall {
    /// It can last for hours with nothing wrong, so it is seldom worth a request.
    pub(super) fn is_idle(&self) -> bool {
        matches!(
            self,
            Self::FirstConsumer
                | Self::Populator { is_unrecognised: false, .. }
                | Self::Resizer { is_allowed: false, .. }
        )
    }

    /// With the source of the claim's Events.
    pub(super) fn search(&self) -> Option<(Search, &str)> {
        let (driver, job, source) = match self {
            Self::Provisioner { driver, source, .. } => (driver, Job::Provisioner, &**source),
            Self::Resizer { driver, is_allowed: true, .. } => (driver, Job::Resizer, ""),
            _ => return None,
        };
        Some((Search { driver: driver.clone(), job }, source))
    }
}

/// A subject that waits for a driver's controller.
pub(super) enum Waiting<'a> {
    Claim { name: &'a str, claim: &'a Claim, request: &'a Request },
    Attachment { pv: &'a str, name: &'a str, row: &'a Attached },
}

impl<'a> Waiting<'a> {
    pub fn of(view: &'a View, subject: &'a Subject) -> Option<Self> {
        match subject {
            Subject::Claim(name) => {
                let claim = view.claim(name).filter(|claim| !claim.is_deleted)?;
                Some(Self::Claim { name, claim, request: claim.request.as_ref()? })
            }
            Subject::Attachment { pv, name } => {
                let row = view.attachment(pv, name)?;
                let should_go = row.attachment.deleted.is_some() || row.orphaned.is_some();
                should_go.then_some(Self::Attachment { pv, name, row })
            }
        }
    }

    pub fn key(&self) -> Key {
        let (driver, volume, operation, workload) = match *self {
            Self::Claim { name, claim, request } => match request.work {
                Work::Resize { .. } => {
                    (&request.provisioner, &*claim.pv, OperationKind::Expand, &claim.uid)
                }
                _ => (&request.provisioner, name, OperationKind::Provision, &claim.uid),
            },
            Self::Attachment { pv, name, row } => {
                let volume = if pv.is_empty() { name } else { pv };
                (&row.attachment.driver, volume, OperationKind::Detach, &row.attachment.node)
            }
        };
        Key { driver: driver.clone(), volume: volume.into(), operation, workload: workload.clone() }
    }

    pub fn object(&self) -> Object {
        let (kind, (namespace, name), uid) = match *self {
            Self::Claim { name, claim, .. } => {
                let names = name.split_once('/').unwrap_or_default();
                (ObjectKind::PersistentVolumeClaim, names, &claim.uid)
            }
            Self::Attachment { name, row, .. } => {
                (ObjectKind::VolumeAttachment, ("", name), &row.attachment.uid)
            }
        };
        Object { kind, namespace: namespace.into(), name: name.into(), uid: uid.clone() }
    }

    pub fn wanted(&self) -> Wanted {
        match *self {
            Self::Claim { claim, request, .. } => {
                let class = match request.work {
                    Work::Provision { has_node: true } | Work::Populate { .. } => String::new(),
                    _ => request.class.clone(),
                };
                Wanted { events_of: Some(self.object()), class, pv: claim.pv.clone() }
            }
            Self::Attachment { pv, .. } => Wanted { pv: pv.to_owned(), ..Wanted::default() },
        }
    }

    pub fn stall(&self, view: &View, details: &Details) -> Stall {
        match *self {
            Self::Claim { request, .. } => of_claim(request, details),
            Self::Attachment { pv, row, .. } => Stall::Attachment {
                attachment: row.attachment.clone(),
                is_orphan: row.orphaned.is_some(),
                blocked: view.blocked_by(pv).take(MAX_BLOCKED).cloned().collect(),
            },
        }
    }
}

fn latest(events: &[ClaimEvent], reason: Reason) -> Option<&ClaimEvent> {
    events.iter().find(|event| event.reason == reason)
}

/// With the source of the Event that shows it.
fn progress(events: &[ClaimEvent], failing: Reason, working: Reason) -> (Progress, String) {
    match (latest(events, failing), latest(events, working)) {
        (Some(event), _) => (Progress::Failing(event.message.to_string()), event.source.clone()),
        (None, Some(event)) => (Progress::Working, event.source.clone()),
        (None, None) => (Progress::Silent, String::new()),
    }
}

fn of_claim(request: &Request, Details { events, class, .. }: &Details) -> Stall {
    use Reason::*;
    let driver = request.provisioner.clone();
    match &request.work {
        // The provisioner stands down for a populator, and the copy can take hours. The claim that a
        // populator makes for its own work is checked like any other.
        Work::Populate { kind } => {
            let is_unrecognised = latest(events, UnrecognizedDataSourceKind).is_some();
            Stall::Populator { kind: kind.clone(), is_unrecognised }
        }
        Work::Provision { has_node } => {
            let (progress, source) = progress(events, ProvisioningFailed, Provisioning);
            // A provisioner can hand a claim back to the scheduler, which then waits for a consumer again.
            let needs_node = !has_node && class.as_ref().is_some_and(|it| it.waits_for_consumer);
            if needs_node && progress == Progress::Silent {
                return Stall::FirstConsumer;
            }
            Stall::Provisioner { driver, progress, source }
        }
        Work::Resize { capacity, asked } => {
            let Class { provisioner, allows_expansion, .. } = class.clone().unwrap_or_default();
            // An earlier expansion's Events are kept for an hour.
            let ends =
                [VolumeResizeSuccessful, FileSystemResizeRequired, FileSystemResizeSuccessful];
            let current = events.split(|event| ends.contains(&event.reason)).next();
            let (progress, _) = progress(current.unwrap_or_default(), VolumeResizeFailed, Resizing);
            let driver = if driver.is_empty() { provisioner } else { driver };
            let (capacity, asked) = (capacity.clone(), asked.clone());
            Stall::Resizer { driver, progress, capacity, asked, is_allowed: allows_expansion }
        }
    }
}
