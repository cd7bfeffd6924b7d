//! Follows this node's pods and its CSINode. Claims and volumes are fetched by name.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use backon::BackoffBuilder;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::storage::v1::CSINode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{Api, ResourceExt};
use kube_quantity::ParsedQuantity;
use mountscope_core::api;
use mountscope_core::input::observation::Observation;
use mountscope_core::input::workload::{Pod, PodState, PodVolume};
use sha2::{Digest, Sha256};

use super::client::Kubernetes;
use super::inquiry::Inquirer;
use super::reduce::drivers::node_plugin;
use super::reduce::set_at;
use super::snapshot::writer::Writer;
use super::watch::{Change, Scope, follow};
use super::{BACKOFF, age, jittered};
use crate::redact::identifier;
use crate::report::health::Health;

const MAX_REMEMBERED: usize = 1024;
const MAX_ID_BYTES: usize = 1024;
const LOOK_FOR_NODE_EVERY: Duration = Duration::from_mins(1);

#[derive(Default)]
struct State {
    pods: BTreeMap<String, Pod>,
    /// Volumes that pods have had. An attachment can outlast the pod, and is found by these.
    remembered: BTreeMap<(String, String), api::Volume>,
    inquiring: HashSet<String>,
    has_csi_node: Option<bool>,
}

pub struct NodeWatch {
    pub kubernetes: Kubernetes,
    pub node: String,
    pub inquirer: Inquirer,
    snapshot: Arc<Writer>,
    state: Mutex<State>,
    observe: Box<dyn Fn(Observation) + Send + Sync>,
}

/// kubelet does not mount a volume that no container uses.
fn used_volumes(pod: &core::Pod) -> Vec<&core::Volume> {
    let Some(spec) = &pod.spec else { return Vec::new() };
    let containers = spec.containers.iter().chain(spec.init_containers.iter().flatten());
    let used: HashSet<&String> = containers
        .flat_map(|container| {
            let mounts = container.volume_mounts.iter().flatten().map(|mount| &mount.name);
            mounts.chain(container.volume_devices.iter().flatten().map(|device| &device.name))
        })
        .collect();
    spec.volumes.iter().flatten().filter(|volume| used.contains(&volume.name)).collect()
}

pub fn claim_of(pod: &core::Pod, volume: &core::Volume) -> Option<String> {
    match &volume.persistent_volume_claim {
        Some(source) => Some(source.claim_name.clone()),
        None => volume.ephemeral.as_ref().map(|_| format!("{}-{}", pod.name_any(), volume.name)),
    }
}

pub fn is_ready(pod: &core::Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// The claims that a pod's containers use, each with what the pod calls it.
pub fn claims_of(pod: &core::Pod) -> BTreeMap<String, Vec<String>> {
    let mut claims: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for volume in used_volumes(pod) {
        if let Some(claim) = claim_of(pod, volume) {
            claims.entry(claim).or_default().push(volume.name.clone());
        }
    }
    claims
}

/// The names of the claims that a pod's containers use, and its inline volumes.
pub fn volumes_of(pod: &core::Pod) -> (Vec<String>, Vec<PodVolume>) {
    let inline = used_volumes(pod).into_iter().filter_map(|volume| {
        let handle = format!("csi-{}", hex::encode(Sha256::digest(pod.uid()? + &volume.name)));
        Some(PodVolume {
            name: volume.name.clone(),
            driver: volume.csi.as_ref()?.driver.clone(),
            handle,
            ..PodVolume::default()
        })
    });
    (claims_of(pod).into_keys().collect(), inline.collect())
}

/// Without its volumes.
pub fn summary(pod: &core::Pod) -> Pod {
    let status = pod.status.clone().unwrap_or_default();
    let has_sandbox = status
        .conditions
        .iter()
        .flatten()
        .any(|own| own.type_ == "PodReadyToStartContainers" && own.status == "True");
    let containers =
        status.container_statuses.iter().chain(&status.init_container_statuses).flatten();
    let reasons: Vec<Option<&str>> = containers
        .map(|container| container.state.as_ref()?.waiting.as_ref()?.reason.as_deref())
        .collect();
    let is_creating =
        |reason: &Option<&str>| matches!(reason, Some("ContainerCreating" | "PodInitializing"));
    let creation_error =
        reasons.iter().flatten().find(|reason| reason.starts_with("CreateContainer"));
    let state = match status.phase.as_deref() {
        _ if pod.metadata.deletion_timestamp.is_some() => PodState::Leaving,
        Some("Succeeded" | "Failed") => PodState::Leaving,
        None | Some("Pending") if !has_sandbox && reasons.iter().all(is_creating) => {
            PodState::Waiting
        }
        _ => PodState::Started,
    };
    let of_daemon_set = pod.owner_references().iter().any(|owner| owner.kind == "DaemonSet");
    Pod {
        uid: pod.uid().unwrap_or_default(),
        namespace: pod.namespace().unwrap_or_default(),
        name: pod.name_any(),
        state,
        of_daemon_set,
        plugin: node_plugin(pod).map(Box::new),
        creation_error: creation_error
            .map(|reason| identifier(reason.as_bytes(), 64))
            .unwrap_or_default(),
        created: pod.creation_timestamp().map_or(0, |time| time.0.as_second()),
        scheduled: scheduled_at(pod).map_or(0, |time| time.0.as_second()),
        volumes: None,
    }
}

/// When the pod was given its node.
pub fn scheduled_at(pod: &core::Pod) -> Option<&Time> {
    let conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let scheduled = conditions
        .filter(|own| own.type_ == "PodScheduled")
        .find_map(|own| own.last_transition_time.as_ref());
    scheduled.or(pod.metadata.creation_timestamp.as_ref())
}

/// `None` for a claim that is missing or not bound.
pub async fn look_up_claim(
    kubernetes: &Kubernetes,
    namespace: &str,
    name: &str,
) -> Result<Option<PodVolume>> {
    let Some(claim) = kubernetes.get_in::<core::PersistentVolumeClaim>(namespace, name).await?
    else {
        return Ok(None);
    };
    let Some(pv) =
        claim.spec.as_ref().and_then(|spec| spec.volume_name.clone()).filter(|pv| !pv.is_empty())
    else {
        return Ok(None);
    };
    let Some(volume) = kubernetes.get::<core::PersistentVolume>(&pv).await? else {
        return Ok(None);
    };
    let (driver, handle) = super::migration::driver_and_handle(&volume).unwrap_or_default();
    let handle = identifier(handle.as_bytes(), MAX_ID_BYTES);
    let is_provisioned = volume.annotations().contains_key("pv.kubernetes.io/provisioned-by");
    let capacity =
        claim.status.as_ref().and_then(|status| status.capacity.as_ref()?.get("storage"));
    let capacity =
        capacity.and_then(|quantity| ParsedQuantity::try_from(quantity).ok()?.to_bytes_u64());
    let source = claim.spec.as_ref().and_then(|spec| spec.data_source.as_ref());
    let made = volume.creation_timestamp().filter(|_| is_provisioned);
    Ok(Some(PodVolume {
        provisioned_bytes: capacity.filter(|_| is_provisioned).unwrap_or(0),
        is_copy: source.is_some_and(|source| {
            matches!(&*source.kind, "VolumeSnapshot" | "PersistentVolumeClaim")
        }),
        provisioned_at: made.map(|time| time.0.as_second()),
        waited_for_pod: claim.annotations().contains_key("volume.kubernetes.io/selected-node"),
        requested_at: set_at(&claim, |fields| {
            fields["f:metadata"]["f:annotations"]["f:volume.kubernetes.io/selected-node"]
                .is_object()
        })
        .cast_signed(),
        attached_at: None,
        class: volume
            .spec
            .as_ref()
            .and_then(|spec| spec.storage_class_name.clone())
            .unwrap_or_default(),
        names_in_pod: Vec::new(),
        name: pv,
        claim: name.to_owned(),
        claim_uid: claim.uid().unwrap_or_default(),
        is_in_tree: driver.is_empty(),
        driver,
        handle,
    }))
}

impl NodeWatch {
    pub fn start(
        kubernetes: Kubernetes,
        node: String,
        snapshot: Arc<Writer>,
        health: &Arc<Health>,
        observe: impl Fn(Observation) + Send + Sync + 'static,
    ) -> Arc<Self> {
        observe(Observation::PodsAwaited);
        let inquirer = Inquirer::new(kubernetes.clone(), node.clone());
        let watch = Arc::new(Self {
            kubernetes,
            node,
            inquirer,
            snapshot,
            state: Mutex::default(),
            observe: Box::new(observe),
        });
        let client = || watch.kubernetes.client.clone();
        let (pods, csi_node) = (watch.clone(), watch.clone());
        let own_pods = Scope::Node(format!("spec.nodeName={}", watch.node));
        health.spawn(
            "pod watch",
            follow(
                Api::all(client()),
                own_pods,
                |pod: &core::Pod| pod.uid().unwrap_or_default(),
                move |change| pods.pod_changed(change),
            ),
        );
        let own = Scope::Node(format!("metadata.name={}", watch.node));
        health.spawn(
            "CSINode watch",
            follow(Api::all(client()), own, CSINode::name_any, move |change| {
                csi_node.csi_node_changed(change)
            }),
        );
        health.spawn("API check", watch.kubernetes.clone().keep_checking());
        watch
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn pods(&self) -> Vec<Pod> {
        self.state().pods.values().cloned().collect()
    }

    pub fn remembered_volumes(&self) -> Vec<api::Volume> {
        self.state().remembered.values().cloned().collect()
    }

    pub fn forget_volumes(&self, keep: impl Fn(&api::Volume) -> bool) {
        let State { remembered, pods, .. } = &mut *self.state();
        remembered.retain(|(_, handle), volume| {
            keep(volume) || pods.values().flat_map(Pod::volumes).any(|own| own.handle == *handle)
        });
    }

    fn csi_node_changed(self: &Arc<Self>, change: Change<CSINode>) {
        let had_one = self.state().has_csi_node;
        match change {
            Change::Set { object, .. } => {
                self.state().has_csi_node = Some(true);
                self.kubernetes.complain("node", None);
                (self.observe)(Observation::DriversListed {
                    drivers: object.spec.drivers.into_iter().map(|driver| driver.name).collect(),
                });
            }
            Change::Listing => {}
            Change::Listed if had_one.is_some() => {}
            Change::Listed | Change::Removed { .. } => {
                self.state().has_csi_node = Some(false);
                tokio::spawn(self.clone().look_for_node());
            }
        }
    }

    /// With no CSINode, either no driver is registered or the agent has the wrong name.
    async fn look_for_node(self: Arc<Self>) {
        while self.state().has_csi_node == Some(false) {
            match self.kubernetes.get::<core::Node>(&self.node).await {
                Ok(Some(_)) if self.state().has_csi_node == Some(false) => {
                    self.kubernetes.complain("node", None);
                    return (self.observe)(Observation::DriversListed { drivers: Vec::new() });
                }
                Ok(None) => self.kubernetes.complain(
                    "node",
                    Some(format!("has no node {}: give its name with --node-name", self.node)),
                ),
                _ => {}
            }
            tokio::time::sleep(jittered(LOOK_FOR_NODE_EVERY)).await;
        }
    }

    fn pod_changed(self: &Arc<Self>, change: Change<core::Pod>) {
        let mut state = self.state();
        match change {
            Change::Listing => {}
            Change::Listed => (self.observe)(Observation::PodsListed),
            Change::Removed { key } => {
                let gone = state.pods.remove(&key).map(|pod| Pod { state: PodState::Gone, ..pod });
                gone.into_iter().for_each(|pod| {
                    (self.observe)(Observation::PodSeen { pod: pod.into(), age: Duration::ZERO })
                });
            }
            Change::Set { key, object, live } => {
                let mut pod = summary(&object);
                match state.pods.get(&key) {
                    Some(known)
                        if (known.state, &known.creation_error, &known.plugin)
                            == (pod.state, &pod.creation_error, &pod.plugin) =>
                    {
                        return;
                    }
                    Some(known) => {
                        pod.volumes.clone_from(&known.volumes);
                        if (known.state, pod.state) == (PodState::Waiting, PodState::Started)
                            && !pod.volumes().is_empty()
                        {
                            tokio::spawn(self.clone().time_attachments(pod.clone()));
                        }
                    }
                    None => match volumes_of(&object) {
                        (claims, inline) if claims.is_empty() => pod.volumes = Some(inline),
                        (_, inline) => drop(tokio::spawn(self.clone().look_up(
                            pod.clone(),
                            claims_of(&object),
                            inline,
                        ))),
                    },
                }
                state.pods.insert(key, pod.clone());
                // The node's own clock is finer than the API's, and cannot be skewed against itself.
                let age = scheduled_at(&object).filter(|_| !live).map(age).unwrap_or_default();
                (self.observe)(Observation::PodSeen { pod: pod.into(), age });
            }
        }
    }

    /// A claim cannot be deleted or bound anew while a pod uses it, so other pods serve as the cache.
    async fn look_up(
        self: Arc<Self>,
        pod: Pod,
        mut claims: BTreeMap<String, Vec<String>>,
        mut volumes: Vec<PodVolume>,
    ) {
        let (mut pauses, mut reported) = (BACKOFF.build(), None);
        loop {
            let mut has_failed = false;
            for (claim, names_in_pod) in std::mem::take(&mut claims) {
                let cached = {
                    let state = self.state();
                    let others = state.pods.values().filter(|other| {
                        other.namespace == pod.namespace && other.state < PodState::Leaving
                    });
                    others.flat_map(Pod::volumes).find(|volume| volume.claim == claim).cloned()
                };
                let found = match cached {
                    Some(volume) => Ok(Some(volume)),
                    None => look_up_claim(&self.kubernetes, &pod.namespace, &claim).await,
                };
                has_failed |= found.is_err();
                match found {
                    Ok(Some(volume)) => {
                        volumes.push(PodVolume { names_in_pod, attached_at: None, ..volume })
                    }
                    _ => drop(claims.insert(claim, names_in_pod)),
                }
            }
            let is_news = !has_failed && reported.replace(volumes.len()) != Some(volumes.len());
            let Some(state) = self.looked_up(&pod.uid, is_news.then_some(&volumes)) else { return };
            if claims.is_empty() || (!has_failed && state != PodState::Waiting) {
                return;
            }
            tokio::time::sleep(pauses.next().unwrap_or_default()).await;
        }
    }

    /// For the account of the pod's start. Without an answer, that does not tell attaching from kubelet's own wait.
    async fn time_attachments(self: Arc<Self>, pod: Pod) {
        let mut volumes = pod.volumes().to_vec();
        for volume in &mut volumes {
            volume.attached_at = self.inquirer.attached_at(volume).await.ok();
        }
        self.looked_up(&pod.uid, Some(&volumes));
    }

    /// Returns the pod's state, unless it has gone.
    fn looked_up(&self, uid: &str, volumes: Option<&Vec<PodVolume>>) -> Option<PodState> {
        let State { pods, remembered, .. } = &mut *self.state();
        let pod = pods.get_mut(uid)?;
        if let Some(volumes) = volumes {
            pod.volumes = Some(volumes.clone());
            for volume in volumes
                .iter()
                .filter(|volume| !volume.claim.is_empty() && !volume.driver.is_empty())
            {
                if remembered.len() >= MAX_REMEMBERED {
                    remembered.pop_first();
                }
                remembered
                    .insert((volume.driver.clone(), volume.handle.clone()), pod.names(volume));
            }
            (self.observe)(Observation::PodSeen { pod: pod.clone().into(), age: Duration::ZERO });
        }
        Some(pod.state)
    }

    /// If the API does not answer, the engine asks again at its next look.
    pub async fn inquire(self: Arc<Self>, pod: Pod) {
        if !self.state().inquiring.insert(pod.uid.clone()) {
            return;
        }
        let inquiries =
            async { self.inquirer.about(&pod, self.snapshot.earlier().await?).await }.await;
        self.state().inquiring.remove(&pod.uid);
        if let Ok(inquiries) = inquiries {
            (self.observe)(Observation::PodInquired { uid: pod.uid, inquiries });
        }
    }
}
