//! Fetches the pods and claims that a name stands for.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use k8s_openapi::api::core::v1::{Event, PersistentVolume, PersistentVolumeClaim as Claim, Pod};
use k8s_openapi::api::storage::v1::{CSIDriver, CSINode, StorageClass};
use kube::{Api, ResourceExt};
use mountscope_core::causes::Denial;
use mountscope_core::input::workload;
use mountscope_core::remote::name::{Name, Resource, is_object_name};
use mountscope_core::remote::objects::{self, Objects};
use mountscope_core::words::distance;

use super::Remote;
use super::agents::node_of;
use crate::cluster::client::if_allowed;
use crate::cluster::reduce::{self, Row};
use crate::cluster::{migration, node};
use crate::event_log::event_time;

fn pv_of(claim: &Claim) -> &str {
    claim.spec.as_ref().and_then(|spec| spec.volume_name.as_deref()).unwrap_or_default()
}

fn created(object: &impl ResourceExt) -> String {
    object.creation_timestamp().map(|time| event_time(time.0)).unwrap_or_default()
}

fn reduce_pod(pod: &Pod) -> objects::Pod {
    let (status, (claims, inline)) =
        (pod.status.clone().unwrap_or_default(), node::volumes_of(pod));
    let containers = status.init_container_statuses.into_iter().chain(status.container_statuses);
    objects::Pod {
        summary: workload::Pod { volumes: Some(inline), ..node::summary(pod) },
        names_in_pod: node::claims_of(pod),
        claims,
        node: node_of(pod).to_owned(),
        created: created(pod),
        phase: status.phase.unwrap_or_else(|| "Pending".to_owned()),
        is_terminating: pod.metadata.deletion_timestamp.is_some(),
        waiting: containers.flatten().filter_map(|it| it.state?.waiting?.reason).collect(),
        is_ready: node::is_ready(pod),
        scheduled: node::scheduled_at(pod).map(reduce::seconds).unwrap_or_default(),
        crashes: crashes(pod),
    }
}

/// Each mount of the containers that have failed and are not ready since.
fn crashes(pod: &Pod) -> Vec<Denial> {
    let (Some(spec), Some(status)) = (&pod.spec, &pod.status) else { return Vec::new() };
    let statuses =
        || status.container_statuses.iter().chain(&status.init_container_statuses).flatten();
    let (of_pod, mut crashes) = (spec.security_context.clone().unwrap_or_default(), Vec::new());
    for container in spec.containers.iter().chain(spec.init_containers.iter().flatten()) {
        let Some(status) = statuses().find(|status| status.name == container.name && !status.ready)
        else {
            continue;
        };
        let ended = [&status.state, &status.last_state]
            .into_iter()
            .find_map(|state| state.as_ref()?.terminated.as_ref());
        for mount in container
            .volume_mounts
            .iter()
            .flatten()
            .filter(|_| ended.is_some_and(|ended| ended.exit_code != 0))
        {
            let Some(volume) =
                spec.volumes.iter().flatten().find(|volume| volume.name == mount.name)
            else {
                continue;
            };
            crashes.push(Denial {
                pod_uid: pod.uid().unwrap_or_default(),
                container: container.name.clone(),
                has_restarted: status.state.as_ref().is_some_and(|state| state.running.is_some()),
                claim: node::claim_of(pod, volume).unwrap_or_default(),
                mount_path: mount.mount_path.clone(),
                user: container
                    .security_context
                    .as_ref()
                    .and_then(|it| it.run_as_user)
                    .or(of_pod.run_as_user),
                fs_group: of_pod.fs_group,
                is_read_only: mount
                    .read_only
                    .or(volume.persistent_volume_claim.as_ref().and_then(|it| it.read_only))
                    == Some(true),
                ..Denial::default()
            });
        }
    }
    crashes
}

fn reduce_claim(claim: &Claim) -> objects::Claim {
    let phase = match claim.metadata.deletion_timestamp {
        Some(_) => Some("Terminating"),
        None => claim.status.as_ref().and_then(|status| status.phase.as_deref()),
    };
    objects::Claim {
        namespace: claim.namespace().unwrap_or_default(),
        name: claim.name_any(),
        uid: claim.uid().unwrap_or_default(),
        pv: pv_of(claim).to_owned(),
        created: created(claim),
        phase: phase.unwrap_or("Pending").to_owned(),
        shortfall: reduce::claims::shortfall(claim),
    }
}

impl Remote {
    /// With no namespace, in all of them.
    pub(super) async fn named<K>(&self, namespace: Option<&str>, name: &str) -> Result<Vec<K>>
    where
        K: kube::Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>,
        K: Clone + serde::de::DeserializeOwned + std::fmt::Debug,
    {
        let mut found = Vec::new();
        match namespace {
            Some(namespace) => found.extend(self.kubernetes.get_in(namespace, name).await?),
            None => {
                self.kubernetes
                    .list(self.kubernetes.api(None), &format!("metadata.name={name}"), |own| {
                        found.push(own)
                    })
                    .await?
            }
        }
        Ok(found)
    }

    pub(super) async fn with_claims(&self, pods: Vec<Pod>) -> Result<Objects> {
        let (mut claims, mut rows) = (Vec::new(), Vec::from_iter(pods.iter().map(Row::reduced)));
        let pods: Vec<_> = pods.iter().map(reduce_pod).collect();
        let names = BTreeSet::from_iter(
            pods.iter()
                .flat_map(|pod| pod.claims.iter().map(|name| (&pod.summary.namespace, name))),
        );
        for (namespace, name) in names.into_iter().filter(|(_, name)| is_object_name(name)) {
            let found = if_allowed(self.named::<Claim>(Some(namespace), name).await)?;
            claims.extend(found.iter().flatten().map(reduce_claim));
            rows.extend(found.iter().flatten().map(Row::reduced));
        }
        Ok(Objects { pods, claims, rows, ..Objects::default() })
    }

    async fn with_users(&self, claims: Vec<Claim>) -> Result<Objects> {
        let mut rows = Vec::from_iter(claims.iter().map(Row::reduced));
        let (claims, mut pods): (Vec<_>, _) =
            (claims.iter().map(reduce_claim).collect(), Vec::new());
        for claim in &claims {
            let take = |pod: Pod| {
                if node::claims_of(&pod).contains_key(&claim.name) {
                    pods.push(reduce_pod(&pod));
                    rows.push(pod.reduced());
                }
            };
            self.kubernetes.list(self.kubernetes.api(Some(&claim.namespace)), "", take).await?;
        }
        Ok(Objects { pods, is_volume: !claims.is_empty(), claims, rows, ..Objects::default() })
    }

    pub(super) async fn in_namespace(
        &self,
        name: &Name,
        namespace: Option<&str>,
    ) -> Result<Objects> {
        if let Some(objects) = self.of_scope(name, self.namespace(namespace)).await? {
            return Ok(objects);
        }
        if name.can_be(Resource::Pod) {
            let pods = self.named(namespace, &name.bare).await?;
            if !pods.is_empty() {
                return self.with_claims(pods).await;
            }
        }
        match name.can_be(Resource::Claim) {
            true => self.with_users(self.named(namespace, &name.bare).await?).await,
            false => Ok(Objects::default()),
        }
    }

    pub(super) async fn of_pv(&self, pv: PersistentVolume) -> Result<Objects> {
        let bound = pv.spec.as_ref().and_then(|spec| spec.claim_ref.clone()).unwrap_or_default();
        let mut claims = Vec::new();
        if let Some((namespace, name)) = bound.namespace.zip(bound.name) {
            claims = self.named::<Claim>(Some(&namespace), &name).await?;
        }
        claims.retain(|claim| pv_of(claim) == pv.name_any());
        let is_released =
            pv.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Released"));
        let mut objects = self.with_users(claims).await?;
        objects.rows.push(pv.reduced());
        Ok(Objects { is_volume: true, pv: Some(pv.name_any()), is_released, ..objects })
    }

    /// Takes the name for a PV's, a volume's id or a pod's UID. It can take a list of all PVs or claims.
    pub(super) async fn anywhere(&self, name: &Name, namespace: &str) -> Result<Objects> {
        let (kubernetes, id) =
            (&self.kubernetes, if name.resource.is_some() { &name.bare } else { &name.typed });
        if name.can_be(Resource::Volume) {
            match if_allowed(kubernetes.get(&name.bare).await)? {
                Some(Some(pv)) => return self.of_pv(pv).await,
                Some(None) => {}
                // The `view` role shows no PV, but its claim names it.
                None => {
                    for namespace in [None, Some(namespace)] {
                        let mut claims = Vec::new();
                        let take = |claim| {
                            claims.extend(Some(claim).filter(|own| pv_of(own) == name.bare))
                        };
                        if_allowed(kubernetes.list(kubernetes.api(namespace), "", take).await)?;
                        if !claims.is_empty() {
                            return self.with_users(claims).await;
                        }
                    }
                }
            }
        }
        if name.resource.is_some() {
            return Ok(Objects::default());
        }
        if id.len() == 36 && id.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-') {
            // One name for each namespace, so that a tenant's Events cannot hide another's pod.
            let mut named = BTreeMap::new();
            let take =
                |event: Event| named.extend(event.namespace().zip(event.involved_object.name));
            let fields = format!("involvedObject.uid={id}");
            if_allowed(kubernetes.list(kubernetes.api(None), &fields, take).await)?;
            for (namespace, pod) in named.iter().filter(|(_, pod)| is_object_name(pod)) {
                let mut pods = self.named::<Pod>(Some(namespace), pod).await?;
                pods.retain(|pod| pod.metadata.uid.as_ref() == Some(id));
                if !pods.is_empty() {
                    return self.with_claims(pods).await;
                }
            }
        }
        let mut found = None;
        let take = |pv| {
            if migration::driver_and_handle(&pv).is_some_and(|(_, handle)| handle == *id) {
                found = Some(pv);
            }
        };
        if_allowed(kubernetes.list(Api::all(kubernetes.client.clone()), "", take).await)?;
        match found {
            Some(pv) => self.of_pv(pv).await,
            None => Ok(Objects::default()),
        }
    }

    /// For a user who has mistyped one: objects of its kind, or else the namespace's pods that have
    /// volumes. The most alike come first.
    pub(super) async fn candidates(&self, name: &Name, namespace: &str) -> Result<Vec<String>> {
        const MAX_CANDIDATES: usize = 20;
        let (kubernetes, mut names) = (&self.kubernetes, Vec::new());
        let mut add = |prefix: &str, known: String| {
            names.push((distance(&name.bare, &known), format!("{prefix}/{known}")))
        };
        let client = || kubernetes.client.clone();
        // A driver's name has dots, and is easily typed without its kind.
        if name.resource.map_or(name.bare.contains('.'), |it| it == Resource::Driver) {
            let take = |driver: CSIDriver| add("driver", driver.name_any());
            if_allowed(kubernetes.list(Api::all(client()), "", take).await)?;
        }
        if_allowed(match name.resource {
            Some(Resource::Driver) => Ok(()),
            Some(Resource::Class) => {
                let take = |class: StorageClass| add("sc", class.name_any());
                kubernetes.list(Api::all(client()), "", take).await
            }
            Some(Resource::Node) => {
                let take = |node: CSINode| add("node", node.name_any());
                kubernetes.list(Api::all(client()), "", take).await
            }
            _ => {
                let take = |pod: Pod| {
                    if node::volumes_of(&pod) != Default::default() {
                        add(namespace, pod.name_any());
                    }
                };
                kubernetes.list(kubernetes.api(Some(namespace)), "", take).await
            }
        })?;
        names.sort();
        let names = names.into_iter().take(MAX_CANDIDATES).map(|(_, name)| name).collect();
        Ok(names)
    }
}
