//! The objects that a subject's Events go on, each with only the names that its readers may know.

use super::binding::Unbound;
use super::stalls::{Goal, Stall};
use super::view::{View, get};
use super::waiting::object;
use crate::api;
use crate::input::cluster::{Details, Stage, Subject};
use crate::input::key::Target;
use crate::input::workload::{Object, ObjectKind};

pub(super) const MAX_BLOCKED: usize = 8;
/// Of a node's.
const MAX_STRANDED: usize = 64;

impl View {
    fn target(&self, pod: &str, uid: &str, pv: &str, driver: &str) -> Target {
        let pod = object(ObjectKind::Pod, pod, uid);
        let claim = self.claim_of(pv).and_then(|claim| claim.split_once('/')).unwrap_or_default().1;
        let names = api::Volume {
            pv: pv.into(),
            pvc: claim.into(),
            driver: driver.into(),
            ..names_of(&pod)
        };
        (pod, names)
    }

    /// The pods that need a volume that is attached to the node, on it or elsewhere.
    pub(super) fn stranded_by(&self, node: &str) -> Vec<Target> {
        let mut targets: Vec<Target> = Vec::new();
        for (pv, _, attachment) in self.all_attachments().filter(|(.., it)| it.node == node) {
            let on_it = self
                .users_of_pv(pv)
                .filter(|(_, pod)| pod.node == node && pod.stage != Stage::Finished);
            for (name, pod) in on_it.chain(self.blocked_by(pv)) {
                if targets.len() < MAX_STRANDED
                    && targets.iter().all(|(known, _)| known.uid != pod.uid)
                {
                    targets.push(self.target(name, &pod.uid, pv, &attachment.driver));
                }
            }
        }
        targets
    }

    pub(super) fn targets(
        &self,
        subject: &Subject,
        object: Object,
        stall: &Stall,
        of_pv: api::Volume,
        details: &Details,
    ) -> Vec<Target> {
        let (mut names, mut others) = (names_of(&object), Vec::new());
        names.driver.clone_from(&of_pv.driver);
        match subject {
            // The PV that an unbound claim names may be another's.
            Subject::Claim(name) => {
                names.pv = self.claim(name).map(|claim| claim.pv.clone()).unwrap_or_default();
                let request = self.claim(name).and_then(|claim| claim.request.as_ref());
                names.storage_class =
                    request.map(|request| request.class.clone()).unwrap_or_default();
                match names.pv.is_empty() {
                    true => names.pvc_uid.clone_from(&object.uid),
                    false => names.id = of_pv.id,
                }
            }
            Subject::Pod(_) => names.pvc = stall.claim().to_owned(),
            Subject::Snapshot(name) => {
                names.pvc =
                    get(&self.snapshots, name).map(|it| it.claim.clone()).unwrap_or_default();
            }
            // A released PV's claim has gone, and a later one may have its name.
            Subject::Volume(_) => names.id = of_pv.id,
            Subject::Attachment { pv, .. } => {
                let pods = match stall {
                    Stall::Controller(task) if matches!(task.goal, Goal::Detach { .. }) => {
                        self.blocked_by(pv)
                    }
                    _ => self
                        .users_of_pv(pv)
                        .filter(|(_, pod)| matches!(pod.stage, Stage::Waiting { .. }))
                        .collect(),
                };
                for (name, pod) in pods.into_iter().take(MAX_BLOCKED) {
                    let (pod, names) = self.target(name, &pod.uid, pv, &of_pv.driver);
                    others.push((pod, api::Volume { id: of_pv.id.clone(), ..names }));
                }
                names = others.first().map_or(of_pv.clone(), |(_, names)| names.clone());
                if others.is_empty() {
                    others.extend(details.claim.clone().map(|claim| (claim, of_pv)));
                }
            }
            Subject::Node(node) => {
                let mut attached = self.all_attachments().filter(|(.., it)| it.node == *node);
                names.driver =
                    attached.next().map(|(.., it)| it.driver.clone()).unwrap_or_default();
                others = self.stranded_by(node);
            }
        }
        [vec![(object, names)], others].concat()
    }
}

impl Stall {
    /// The one of a pod's that it is about, or "".
    fn claim(&self) -> &str {
        match self {
            Self::NoClaim { claim, .. }
            | Self::Taken { claim, .. }
            | Self::NoPlace { claim, .. }
            | Self::NoCapacity { claim, .. }
            | Self::Unbound(Unbound { claim, .. }) => claim,
            _ => "",
        }
    }
}

fn names_of(object: &Object) -> api::Volume {
    let Object { kind, namespace, name, uid } = object.clone();
    let names = api::Volume { namespace, ..api::Volume::default() };
    match kind {
        ObjectKind::Pod => api::Volume { pod: name, pod_uid: uid, ..names },
        ObjectKind::PersistentVolumeClaim => api::Volume { pvc: name, ..names },
        ObjectKind::PersistentVolume => api::Volume { pv: name, ..names },
        ObjectKind::VolumeSnapshot => api::Volume { snapshot: name, ..names },
        ObjectKind::VolumeAttachment | ObjectKind::Node => names,
    }
}
