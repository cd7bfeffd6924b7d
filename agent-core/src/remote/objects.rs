//! The pods and claims that a name stands for, and which lines concern them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use super::name::Resource;
use crate::api;
use crate::cause::Kind;
use crate::causes::Denial;
use crate::incidents::history::is_shared;
use crate::input::cluster::ClusterView;
use crate::input::workload::{self, PodState};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Pod {
    /// Its volumes are only the inline ones.
    pub summary: workload::Pod,
    pub claims: Vec<String>,
    pub node: String,
    /// In the events' format, as a claim's is.
    pub created: String,
    pub phase: String,
    pub is_terminating: bool,
    /// Why each container that waits does.
    pub waiting: Vec<String>,
    pub is_ready: bool,
    /// In seconds since 1970.
    pub scheduled: u64,
    /// What its `volumes` call each claim.
    pub names_in_pod: BTreeMap<String, Vec<String>>,
    /// One for each mount of a container that has crashed, with no line yet.
    #[serde(skip)]
    pub crashes: Vec<Denial>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Claim {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// Empty until it is bound.
    pub pv: String,
    pub created: String,
    pub phase: String,
    /// What it has and what it asks for, if that is more.
    pub shortfall: Option<(String, String)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Objects {
    pub pods: Vec<Pod>,
    pub claims: Vec<Claim>,
    /// The name is that of a claim or a PV, so what concerns its earlier pods is wanted too.
    pub is_volume: bool,
    /// A PV that exists, also if it has no claim.
    pub pv: Option<String>,
    pub is_released: bool,
    pub other: Option<Other>,
    /// The state of the workload that the pods belong to, in sentences, and whether it has all its pods.
    pub workload: Option<(String, bool)>,
    /// The same objects for the [slice](super::slice).
    #[serde(skip)]
    pub rows: Vec<ClusterView>,
}

/// A node, a driver, a class, a namespace or a snapshot that was asked about.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Other {
    pub resource: Resource,
    /// A snapshot's.
    pub namespace: String,
    pub name: String,
    /// A driver's own name, or a class's provisioner.
    #[serde(default)]
    pub driver: String,
    /// What its own object says, in sentences.
    pub state: String,
    /// That shows nothing wrong.
    pub is_well: bool,
    /// The faults of a driver's controller, for which nothing has to wait.
    #[serde(default)]
    pub findings: Vec<api::Event>,
}

impl Other {
    pub fn names(&self) -> api::Volume {
        let (mut names, name) = (api::Volume::default(), self.name.clone());
        match self.resource {
            Resource::Driver => names.driver = name,
            Resource::Class => names.storage_class = name,
            Resource::Namespace => names.namespace = name,
            Resource::Snapshot => {
                (names.namespace, names.snapshot) = (self.namespace.clone(), name)
            }
            _ => {}
        }
        names
    }

    pub fn has(&self, volume: &api::Volume, node: &str) -> bool {
        match self.resource {
            Resource::Node => node == self.name,
            Resource::Driver => volume.driver == self.name,
            Resource::Class => volume.storage_class == self.name,
            Resource::Namespace => volume.namespace == self.name,
            _ => (&volume.namespace, &volume.snapshot) == (&self.namespace, &self.name),
        }
    }
}

/// Whether a pod that has started disproves it. A publish is repeated for a running pod.
pub fn blocks_start(event: &api::Event) -> bool {
    let has_failed_call = event.call.as_ref().is_some_and(|call| call.code != "OK");
    !event.phase.is_empty()
        || event.operation == "schedule"
        || (has_failed_call && event.operation == "stage")
}

impl Pod {
    pub(super) fn names(&self) -> api::Volume {
        let workload::Pod { namespace, name, uid, .. } = self.summary.clone();
        api::Volume { namespace, pod: name, pod_uid: uid, ..api::Volume::default() }
    }

    pub(super) fn is_named_in(&self, event: &api::Event) -> bool {
        event.volume.as_ref().is_some_and(|names| names.pod_uid == self.summary.uid)
    }

    /// kubelet makes a subPath, and the runtime binds the volume, only as a container is created.
    fn creation_failure(&self) -> Option<&String> {
        let is_failure =
            |reason: &&String| reason.contains("CreateContainer") || *reason == "RunContainerError";
        self.waiting.iter().find(is_failure)
    }

    pub(super) fn has_its_volumes(&self) -> bool {
        self.summary.state == PodState::Started && self.creation_failure().is_none()
    }

    /// Much as `kubectl get pods` shows it.
    pub(super) fn status(&self) -> String {
        match self.creation_failure().or(self.waiting.first()) {
            _ if self.is_terminating => "Terminating".to_owned(),
            Some(reason) => format!("{} ({reason})", self.phase),
            None => self.phase.clone(),
        }
    }
}

impl Objects {
    pub fn is_empty(&self) -> bool {
        self.pods.is_empty()
            && self.claims.is_empty()
            && self.pv.is_none()
            && self.other.is_none()
            && self.workload.is_none()
    }

    pub fn namespaces(&self) -> BTreeSet<&String> {
        let of_pods = self.pods.iter().map(|pod| &pod.summary.namespace);
        of_pods.chain(self.claims.iter().map(|claim| &claim.namespace)).collect()
    }

    fn has_uid(&self, uid: &str) -> bool {
        self.pods.iter().any(|pod| pod.summary.uid == uid)
            || self.claims.iter().any(|claim| claim.uid == uid)
    }

    /// Whether each pod has started, by UID. A claim has not.
    pub fn started(&self) -> HashMap<String, bool> {
        let pods = self.pods.iter().map(|pod| &pod.summary);
        let pods = pods.map(|pod| (pod.uid.clone(), pod.state == PodState::Started));
        pods.chain(self.claims.iter().map(|claim| (claim.uid.clone(), false))).collect()
    }

    /// Those of the pod's volumes that were asked about.
    pub(super) fn volumes_of(&self, pod: &Pod) -> Vec<api::Volume> {
        let mut volumes = Vec::new();
        for claim in self.claims.iter().filter(|claim| pod.claims.contains(&claim.name)) {
            volumes.push(api::Volume {
                pvc: claim.name.clone(),
                pv: claim.pv.clone(),
                ..pod.names()
            });
        }
        if !self.is_volume {
            volumes.extend(pod.summary.volumes().iter().map(|inline| pod.summary.names(inline)));
        }
        volumes
    }

    /// All that events about them can be named.
    pub fn names(&self) -> Vec<String> {
        let mut names = Vec::from_iter(self.pv.clone());
        for Pod { summary, .. } in &self.pods {
            names.push(summary.uid.clone());
            names.extend(summary.volumes().iter().map(|inline| inline.handle.clone()));
        }
        for claim in &self.claims {
            let volume =
                if claim.pv.is_empty() { format!("pvc-{}", claim.uid) } else { claim.pv.clone() };
            names.extend([format!("{}/{}", claim.namespace, claim.name), volume]);
        }
        names.retain(|name| !name.is_empty());
        names
    }

    /// Whether it is one of their volumes, by its name alone.
    pub(super) fn has_volume(&self, volume: &api::Volume) -> bool {
        if let Some(other) = &self.other {
            return other.has(volume, "");
        }
        let is_claims = |claim: &Claim| match (&*volume.pv, &*claim.pv) {
            ("", _) | (_, "") => volume.pvc == claim.name && volume.namespace == claim.namespace,
            (pv, bound) => pv == bound,
        };
        self.claims.iter().any(is_claims)
            || self.pv.as_ref() == Some(&volume.pv)
            || (!self.is_volume && self.has_uid(&volume.pod_uid))
    }

    /// Whether it is about these very objects, and not about earlier ones that had their names.
    pub(super) fn concerns(&self, event: &api::Event) -> bool {
        if let Some((other, names)) = self.other.as_ref().zip(event.volume.as_ref()) {
            return other.has(names, &event.node);
        }
        let Some(volume) = event.volume.as_ref().filter(|names| self.has_volume(names)) else {
            return false;
        };
        if self.has_uid(&volume.pod_uid) {
            return true;
        }
        // A snapshot of its claim keeps no pod from anything, nor does another pod's wait for a node.
        if !self.is_volume && ["snapshot", "schedule"].contains(&&*event.operation) {
            return false;
        }
        let is_open = Kind::is_open(&event.kind);
        let claim = self.claims.iter().find(|claim| claim.name == volume.pvc);
        let is_of_another_claim =
            !volume.pvc.is_empty() && claim.is_none_or(|claim| claim.namespace != volume.namespace);
        if !is_open && is_of_another_claim && self.pv.is_none() {
            return false;
        }
        let is_since_claim = claim.is_none_or(|claim| event.time >= claim.created);
        if self.is_volume {
            return is_since_claim;
        }
        if is_open {
            // What is stuck on another node or for an earlier pod can be why this pod waits.
            return is_since_claim && (is_shared(event) || event.operation == "unpublish");
        }
        let was_there = |pod: &Pod| {
            (event.node.is_empty() || pod.node == event.node) && event.time >= pod.created
        };
        is_shared(event) && self.pods.iter().any(was_there)
    }

    /// Whether the pod that it held up has started.
    pub fn disprove(&self, event: &api::Event) -> bool {
        let has_started =
            |pod: &Pod| pod.is_named_in(event) && pod.summary.state == PodState::Started;
        blocks_start(event) && self.pods.iter().any(has_started)
    }
}
