//! Fetches what the engine asks about a subject that has waited too long.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use k8s_openapi::api::coordination::v1 as coordination;
use k8s_openapi::api::core::v1::{Node, NodeSelectorTerm, PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::CSINode;
use kube::api::{DynamicObject, ListParams, PostParams};
use kube::{Api, ResourceExt};
use mountscope_core::api;
use mountscope_core::input::cluster::{
    Details, Lease, Limit, ObjectEvent, Placement, Right, Source, SourceState, Wanted,
};
use mountscope_core::input::workload::{Object, ObjectKind};
use mountscope_core::remote::name::is_object_name;
use mountscope_core::words::clip;

use super::client::{Kubernetes, if_allowed};
use super::{events, migration, reduce};

// Tenants can make any number of these, and an answer is one line of a recording.
const MAX_LEASES: usize = 256;
const MAX_NAME_BYTES: usize = 512;
const MAX_NODES: u32 = 50;
const MAX_TERMS: usize = 4;

/// What stalls together asks the same about its driver.
struct Recent<K, V>(Mutex<BTreeMap<K, (V, Instant)>>);

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Ord + Clone, V: Clone> Recent<K, V> {
    /// Less than the clocks' skew that is allowed for a Lease.
    const LIFETIME: Duration = Duration::from_secs(5);

    async fn get(&self, key: &K, fetch: impl Future<Output = Result<V>>) -> Result<V> {
        self.known().retain(|_, (_, at)| at.elapsed() < Self::LIFETIME);
        if let Some((value, _)) = self.known().get(key) {
            return Ok(value.clone());
        }
        let value = fetch.await?;
        self.put(key.clone(), value.clone());
        Ok(value)
    }

    fn put(&self, key: K, value: V) {
        self.known().insert(key, (value, Instant::now()));
    }

    fn known(&self) -> MutexGuard<'_, BTreeMap<K, (V, Instant)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Fetcher {
    kubernetes: Kubernetes,
    leases: Recent<String, Vec<Lease>>,
    version: Recent<(), u32>,
    denied: Recent<Vec<Right>, Vec<Right>>,
}

/// `None` if the asker lacks the right, which `unread` then says.
pub fn readable<T>(outcome: Result<T>, what: &str, unread: &mut Vec<String>) -> Result<Option<T>> {
    let found = if_allowed(outcome)?;
    unread.extend(found.is_none().then(|| what.to_owned()));
    Ok(found)
}

/// With its claim, if it has one.
pub async fn names_of_pv(
    kubernetes: &Kubernetes,
    driver: &str,
    pv: &str,
) -> Result<(api::Volume, Option<Object>)> {
    let found = if pv.is_empty() { None } else { kubernetes.get::<PersistentVolume>(pv).await? };
    Ok(names_in(found, driver, pv))
}

/// An empty `driver` is taken from the PV.
fn names_in(
    found: Option<PersistentVolume>,
    driver: &str,
    pv: &str,
) -> (api::Volume, Option<Object>) {
    let (its_driver, id) =
        found.as_ref().and_then(migration::driver_and_handle).unwrap_or_default();
    let claim = found.and_then(|volume| volume.spec?.claim_ref).unwrap_or_default();
    let (namespace, name) = (claim.namespace.unwrap_or_default(), claim.name.unwrap_or_default());
    let volume = api::Volume {
        id,
        driver: if driver.is_empty() { its_driver } else { driver.to_owned() },
        pv: pv.to_owned(),
        pvc: name.clone(),
        namespace: namespace.clone(),
        ..api::Volume::default()
    };
    let kind = ObjectKind::PersistentVolumeClaim;
    (volume, claim.uid.map(|uid| Object { kind, namespace, name, uid }))
}

pub fn selector(term: &NodeSelectorTerm) -> String {
    let requirements = term.match_expressions.iter().flatten().map(|it| {
        let (key, values) = (&it.key, it.values.as_deref().unwrap_or_default());
        match (&*it.operator, values) {
            ("In", [value]) => format!("{key}={value}"),
            ("In", _) => format!("{key} in ({})", values.join(",")),
            ("NotIn", _) => format!("{key} notin ({})", values.join(",")),
            ("DoesNotExist", _) => format!("!{key}"),
            _ => key.clone(),
        }
    });
    requirements.collect::<Vec<_>>().join(",")
}

/// What keeps any pod from it, as a clause. The scheduler's own message names other taints.
fn obstacle(node: &Node) -> Option<String> {
    let is_ready = reduce::readiness(node).is_some_and(|ready| ready.status == "True");
    let is_cordoned = node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
    Some(if is_ready { is_cordoned.then_some("is cordoned")? } else { "is NotReady" }.to_owned())
}

impl Fetcher {
    pub fn new(kubernetes: Kubernetes) -> Self {
        let (leases, version, denied) = Default::default();
        Self { kubernetes, leases, version, denied }
    }

    pub async fn details(&self, wanted: &Wanted) -> Result<Details> {
        let (mut details, mut unread) = (Details::default(), Vec::new());
        if is_object_name(&wanted.pv)
            && let Some((names, claim, exists)) =
                readable(self.pv(&wanted.pv).await, "PVs", &mut unread)?
        {
            (details.names, details.claim, details.is_pv_missing) = (names, claim, !exists);
        }
        if let Some(object) = &wanted.events_of {
            details.events =
                readable(self.events(object).await, "Events", &mut unread)?.unwrap_or_default();
        }
        if let Some(source) = &wanted.source {
            details.source =
                readable(self.source(source).await, "the claim's source", &mut unread)?;
        }
        if !wanted.lease.is_empty() {
            let leases = self.leases.get(&wanted.lease, self.leases_named(&wanted.lease)).await;
            details.leases = readable(leases, "Leases", &mut unread)?;
            details.kubernetes = self.minor_version().await?;
        }
        for pv in &wanted.placements_of {
            details.placements.extend(
                readable(self.placement(pv).await, "PVs and nodes", &mut unread)?.flatten(),
            );
        }
        for node in &wanted.limits_of {
            let found =
                readable(self.kubernetes.get::<CSINode>(node).await, "CSINodes", &mut unread)?
                    .flatten();
            for driver in found.into_iter().flat_map(|found| found.spec.drivers) {
                let volumes = driver.allocatable.and_then(|it| it.count?.try_into().ok());
                details.limits.extend(volumes.map(|volumes| Limit {
                    node: node.clone(),
                    driver: driver.name,
                    volumes,
                }));
            }
        }
        details.unread = unread;
        self.review(&wanted.rights, &mut details).await?;
        Ok(details)
    }

    /// Puts those that are denied into `details`.
    pub async fn review(&self, rights: &[Right], details: &mut Details) -> Result<()> {
        const WHAT: &str = "the sidecar's rights (SubjectAccessReviews)";
        let denied = self.denied.get(&rights.to_vec(), self.denied_of(rights)).await;
        details.denied = readable(denied, WHAT, &mut details.unread)?.unwrap_or_default();
        Ok(())
    }

    async fn pv(&self, name: &str) -> Result<(api::Volume, Option<Object>, bool)> {
        let found = self.kubernetes.get::<PersistentVolume>(name).await?;
        let exists = found.is_some();
        let (names, claim) = names_in(found, "", name);
        Ok((names, claim, exists))
    }

    async fn events(&self, object: &Object) -> Result<Vec<ObjectEvent>> {
        let (mut latest, namespace) = (Vec::<ObjectEvent>::new(), events::namespace_for(object));
        for event in events::of(&self.kubernetes, namespace, "uid", &object.uid).await? {
            let Ok(reason) = event.reason.as_deref().unwrap_or_default().parse() else { continue };
            if latest.iter().all(|later| later.reason != reason) {
                let message = events::redacted(events::message(&event));
                let source = event.source.and_then(|source| source.component).unwrap_or_default();
                latest.push(ObjectEvent { reason, message, source: clip(&source, MAX_NAME_BYTES) });
            }
        }
        Ok(latest)
    }

    async fn source(
        &self,
        Source { is_snapshot, namespace, name }: &Source,
    ) -> Result<SourceState> {
        let kubernetes = &self.kubernetes;
        if !is_object_name(name) {
            return Ok(SourceState::Missing);
        }
        let found = if *is_snapshot {
            let api = Api::<DynamicObject>::namespaced_with(
                kubernetes.client.clone(),
                namespace,
                &reduce::snapshots(),
            );
            let state = |object: DynamicObject| {
                (
                    object.metadata.deletion_timestamp.is_some(),
                    reduce::snapshot(&object).map(|it| it.error),
                )
            };
            kubernetes.read(api.get_opt(name)).await?.map(state)
        } else {
            let is_unbound = |claim: &PersistentVolumeClaim| {
                claim.status.as_ref().and_then(|it| it.phase.as_deref()) != Some("Bound")
            };
            let state = |claim: PersistentVolumeClaim| {
                (claim.metadata.deletion_timestamp.is_some(), is_unbound(&claim).then_some(None))
            };
            kubernetes.get_in(namespace, name).await?.map(state)
        };
        Ok(match found {
            None => SourceState::Missing,
            Some((true, _)) => SourceState::Deleted,
            Some((false, Some(error))) => SourceState::NotReady(error),
            Some((false, None)) => SourceState::Ready,
        })
    }

    async fn leases_named(&self, name: &str) -> Result<Vec<Lease>> {
        let found = self.list_leases(&[name.to_owned()], &format!("metadata.name={name}")).await?;
        Ok(found.into_values().flatten().collect())
    }

    /// Reads the Leases of many jobs in one request, ahead of their details. Returns their namespaces.
    pub async fn prepare_for_jobs(&self, leases: &[String]) -> Result<Vec<String>> {
        self.minor_version().await?;
        let found = self.list_leases(leases, "metadata.namespace!=kube-node-lease").await?;
        let namespaces = found.values().flatten().map(|lease| lease.namespace.clone()).collect();
        found.into_iter().for_each(|(name, leases)| self.leases.put(name, leases));
        Ok(namespaces)
    }

    async fn list_leases(
        &self,
        names: &[String],
        fields: &str,
    ) -> Result<BTreeMap<String, Vec<Lease>>> {
        let mut found = BTreeMap::from_iter(names.iter().map(|name| (name.clone(), Vec::new())));
        let take = |lease: coordination::Lease| {
            let Some(leases) = found.get_mut(&lease.name_any()) else { return };
            let (namespace, spec) =
                (lease.namespace().unwrap_or_default(), lease.spec.unwrap_or_default());
            let seconds = u64::from(spec.lease_duration_seconds.unwrap_or_default().unsigned_abs());
            let renewed = spec.renew_time.and_then(|time| u64::try_from(time.0.as_second()).ok());
            let holder = clip(&spec.holder_identity.unwrap_or_default(), MAX_NAME_BYTES);
            leases.extend((leases.len() < MAX_LEASES).then(|| Lease {
                namespace,
                holder,
                expires: renewed.map(|at| at + seconds),
                seconds,
            }));
        };
        self.kubernetes.list(self.kubernetes.api(None), fields, take).await?;
        Ok(found)
    }

    /// Of Kubernetes, or 0.
    async fn minor_version(&self) -> Result<u32> {
        let kubernetes = &self.kubernetes;
        let ask = async {
            let version = if_allowed(kubernetes.read(kubernetes.client.apiserver_version()).await)?;
            Ok(version
                .and_then(|it| it.minor.trim_end_matches('+').parse().ok())
                .unwrap_or_default())
        };
        self.version.get(&(), ask).await
    }

    /// A review changes nothing.
    async fn denied_of(&self, rights: &[Right]) -> Result<Vec<Right>> {
        let (api, mut denied) =
            (Api::<SubjectAccessReview>::all(self.kubernetes.client.clone()), Vec::new());
        for right in rights {
            let (resource, subresource) =
                right.resource.split_once('/').unwrap_or((&right.resource, ""));
            let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
            let [verb, resource, subresource, group, namespace, name] =
                [&right.verb, resource, subresource, group, &right.namespace, &right.name]
                    .map(|text| Some(text.to_owned()));
            let of_namespace = format!(
                "system:serviceaccounts:{}",
                right.account.split(':').next().unwrap_or_default()
            );
            let spec = SubjectAccessReviewSpec {
                user: Some(format!("system:serviceaccount:{}", right.account)),
                groups: Some(vec![
                    "system:authenticated".to_owned(),
                    "system:serviceaccounts".to_owned(),
                    of_namespace,
                ]),
                resource_attributes: Some(ResourceAttributes {
                    verb,
                    resource,
                    subresource,
                    group,
                    namespace,
                    name,
                    ..Default::default()
                }),
                ..Default::default()
            };
            let review = self
                .kubernetes
                .read(api.create(
                    &PostParams::default(),
                    &SubjectAccessReview { spec, ..Default::default() },
                ))
                .await?;
            denied
                .extend(review.status.is_some_and(|status| !status.allowed).then(|| right.clone()));
        }
        Ok(denied)
    }

    /// `None` for a PV that any node can have.
    async fn placement(&self, name: &str) -> Result<Option<Placement>> {
        let Some(pv) = self.kubernetes.get::<PersistentVolume>(name).await? else {
            return Ok(None);
        };
        let required =
            pv.spec.as_ref().and_then(|spec| spec.node_affinity.as_ref()?.required.as_ref());
        let mut selectors: Vec<String> = required
            .iter()
            .flat_map(|it| &it.node_selector_terms)
            .map(selector)
            .take(MAX_TERMS)
            .collect();
        let zone = pv
            .labels()
            .iter()
            .find(|(label, _)| label.ends_with("kubernetes.io/zone"))
            .filter(|_| selectors.is_empty());
        selectors.extend(
            zone.map(|(label, zones)| format!("{label} in ({})", zones.replace("__", ","))),
        );
        selectors.retain(|selector| !selector.is_empty());
        let mut placement = Placement { pv: name.to_owned(), ..Placement::default() };
        for selector in &selectors {
            let (api, params) = (
                Api::<Node>::all(self.kubernetes.client.clone()),
                ListParams::default().labels(selector).limit(MAX_NODES),
            );
            let page = self.kubernetes.read(api.list(&params)).await?;
            placement.has_more |= page.metadata.continue_.is_some_and(|token| !token.is_empty());
            placement.nodes.extend(page.items.iter().map(|node| (node.name_any(), obstacle(node))));
        }
        placement.nodes.sort_by_key(|(_, obstacle)| obstacle.is_some());
        Ok((!selectors.is_empty()).then_some(Placement { selectors, ..placement }))
    }
}
