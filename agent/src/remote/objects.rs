//! The pods and claims that a name stands for.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use k8s_openapi::api::core::v1::{Event, PersistentVolume, PersistentVolumeClaim as Claim, Pod};
use kube::{Api, ResourceExt};
use mountscope_core::api;
use mountscope_core::input::workload::PodState;

use super::Remote;
use super::name::{Name, Resource, is_object_name};
use crate::cluster::client::if_allowed;
use crate::cluster::{migration, node};

#[derive(Default)]
pub struct Objects {
    pub pods: Vec<Pod>,
    pub claims: Vec<Claim>,
    /// The name is that of a claim or a PV, so what concerns its earlier pods is wanted too.
    pub is_volume: bool,
    /// A PV that exists, also if it has no claim.
    pub pv: Option<String>,
}

pub fn pv_of(claim: &Claim) -> &str {
    claim.spec.as_ref().and_then(|spec| spec.volume_name.as_deref()).unwrap_or_default()
}

impl Objects {
    pub fn is_empty(&self) -> bool {
        self.pods.is_empty() && self.claims.is_empty() && self.pv.is_none()
    }

    pub fn namespaces(&self) -> BTreeSet<String> {
        self.pods
            .iter()
            .filter_map(ResourceExt::namespace)
            .chain(self.claims.iter().filter_map(ResourceExt::namespace))
            .collect()
    }

    pub fn has_uid(&self, uid: &str) -> bool {
        let mut all = self
            .pods
            .iter()
            .map(|own| &own.metadata)
            .chain(self.claims.iter().map(|own| &own.metadata));
        all.any(|own| own.uid.as_deref() == Some(uid))
    }

    /// Whether each pod has started, by UID. A claim has not.
    pub fn started(&self) -> HashMap<String, bool> {
        let pods = self.pods.iter().map(node::summary);
        let pods = pods.map(|pod| (pod.uid, pod.state == PodState::Started));
        pods.chain(self.claims.iter().filter_map(|claim| Some((claim.uid()?, false)))).collect()
    }

    /// Those of the pod's volumes that were asked about.
    pub fn volumes_of(&self, pod: &Pod) -> Vec<api::Volume> {
        let (own, (claims, inline)) = (node::summary(pod), node::volumes_of(pod));
        let claimed = self.claims.iter().filter(|claim| claims.contains(&claim.name_any()));
        let of_pod = api::Volume {
            namespace: own.namespace.clone(),
            pod: own.name.clone(),
            pod_uid: own.uid.clone(),
            ..api::Volume::default()
        };
        let claimed = claimed.map(|claim| api::Volume {
            pvc: claim.name_any(),
            pv: pv_of(claim).to_owned(),
            ..of_pod.clone()
        });
        claimed
            .chain(inline.iter().filter(|_| !self.is_volume).map(|volume| own.names(volume)))
            .collect()
    }

    /// All that events about them can be named.
    pub fn names(&self) -> Vec<String> {
        let of_claims = self.claims.iter().flat_map(|own| {
            [
                format!("{}/{}", own.namespace().unwrap_or_default(), own.name_any()),
                pv_of(own).to_owned(),
            ]
        });
        let inline = self.pods.iter().flat_map(|pod| node::volumes_of(pod).1).map(|own| own.handle);
        let all = self
            .pods
            .iter()
            .filter_map(ResourceExt::uid)
            .chain(of_claims)
            .chain(inline)
            .chain(self.pv.clone());
        all.filter(|name| !name.is_empty()).collect()
    }

    /// Whether it is one of their volumes, by its name alone.
    pub fn has_volume(&self, volume: &api::Volume) -> bool {
        let is_claims = |claim: &Claim| match (&*volume.pv, pv_of(claim)) {
            ("", _) | (_, "") => {
                volume.pvc == claim.name_any()
                    && claim.namespace().as_ref() == Some(&volume.namespace)
            }
            (pv, own) => pv == own,
        };
        self.claims.iter().any(is_claims)
            || self.pv.as_ref() == Some(&volume.pv)
            || (!self.is_volume && self.has_uid(&volume.pod_uid))
    }
}

impl Remote {
    /// With no namespace, in all of them.
    async fn named<K>(&self, namespace: Option<&str>, name: &str) -> Result<Vec<K>>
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

    async fn with_claims(&self, pods: Vec<Pod>) -> Result<Objects> {
        let mut claims = Vec::new();
        for pod in &pods {
            for claim in node::volumes_of(pod).0 {
                claims.extend(
                    if_allowed(self.named(pod.metadata.namespace.as_deref(), &claim).await)?
                        .into_iter()
                        .flatten(),
                );
            }
        }
        Ok(Objects { pods, claims, ..Objects::default() })
    }

    async fn with_users(&self, claims: Vec<Claim>) -> Result<Objects> {
        let mut pods = Vec::new();
        for claim in &claims {
            let take = |pod| {
                pods.extend(
                    Some(pod).filter(|pod| node::volumes_of(pod).0.contains(&claim.name_any())),
                )
            };
            self.kubernetes
                .list(self.kubernetes.api(claim.metadata.namespace.as_deref()), "", take)
                .await?;
        }
        Ok(Objects { pods, is_volume: !claims.is_empty(), claims, pv: None })
    }

    pub(super) async fn in_namespace(
        &self,
        name: &Name,
        namespace: Option<&str>,
    ) -> Result<Objects> {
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

    async fn of_pv(&self, pv: PersistentVolume) -> Result<Objects> {
        let bound = pv.spec.as_ref().and_then(|spec| spec.claim_ref.clone()).unwrap_or_default();
        let mut claims = Vec::new();
        if let Some((namespace, name)) = bound.namespace.zip(bound.name) {
            claims = self.named::<Claim>(Some(&namespace), &name).await?;
        }
        claims.retain(|claim| pv_of(claim) == pv.name_any());
        Ok(Objects { is_volume: true, pv: Some(pv.name_any()), ..self.with_users(claims).await? })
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

    /// The namespace's pods that have volumes, for a user who has mistyped one.
    pub(super) async fn candidates(&self, namespace: &str) -> Result<Vec<String>> {
        const MAX_CANDIDATES: usize = 20;
        let mut names = Vec::new();
        let take = |pod: Pod| {
            if names.len() < MAX_CANDIDATES && node::volumes_of(&pod) != Default::default() {
                names.push(format!("{namespace}/{}", pod.name_any()));
            }
        };
        if_allowed(self.kubernetes.list(self.kubernetes.api(Some(namespace)), "", take).await)?;
        Ok(names)
    }
}
