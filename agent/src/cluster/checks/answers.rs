//! Fetches what the engine asks for.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{PersistentVolume, Pod};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;
use mountscope_core::api;
use mountscope_core::input::cluster::{
    Candidate, ClaimEvent, Class, ClusterView, Details, Namespace, Question, Search, Wanted,
};
use mountscope_core::input::workload::{Object, ObjectKind};
use mountscope_core::words::{clip, mentions};

use crate::cluster::client::Kubernetes;
use crate::cluster::{events, migration};

// Tenants can make any number of these, and an answer is one line of a recording.
const MAX_LEASES: usize = 1024;
const MAX_NAMESPACES: usize = 32;
const MAX_CANDIDATES_EACH: usize = 64;
const MAX_NAME_BYTES: usize = 512;

pub async fn answer(kubernetes: Kubernetes, question: Question) -> ClusterView {
    match question {
        Question::Details(subject, wanted) => ClusterView::Details {
            subject,
            details: details(&kubernetes, wanted).await.ok().map(Box::new),
        },
        Question::Leases(search) => {
            ClusterView::Leases { holders: holders(&kubernetes, &search).await.ok(), search }
        }
        Question::Candidates(search, namespace) => {
            let namespaces = candidates(&kubernetes, &search, namespace.as_deref()).await.ok();
            ClusterView::Candidates { search, namespaces }
        }
    }
}

/// With its claim, if it has one.
pub async fn names_of_pv(
    kubernetes: &Kubernetes,
    driver: &str,
    pv: &str,
) -> Result<(api::Volume, Option<Object>)> {
    let found = if pv.is_empty() { None } else { kubernetes.get::<PersistentVolume>(pv).await? };
    let (_, id) = found.as_ref().and_then(migration::driver_and_handle).unwrap_or_default();
    let claim = found.and_then(|volume| volume.spec?.claim_ref).unwrap_or_default();
    let (namespace, name) = (claim.namespace.unwrap_or_default(), claim.name.unwrap_or_default());
    let volume = api::Volume {
        id,
        driver: driver.to_owned(),
        pv: pv.to_owned(),
        pvc: name.clone(),
        namespace: namespace.clone(),
        ..api::Volume::default()
    };
    let kind = ObjectKind::PersistentVolumeClaim;
    Ok((volume, claim.uid.map(|uid| Object { kind, namespace, name, uid })))
}

async fn details(kubernetes: &Kubernetes, wanted: Wanted) -> Result<Details> {
    let (names, claim) = names_of_pv(kubernetes, "", &wanted.pv).await?;
    let mut details = Details { names, claim, ..Details::default() };
    if !wanted.class.is_empty() {
        details.class = kubernetes.get(&wanted.class).await?.map(|class: StorageClass| Class {
            waits_for_consumer: class.volume_binding_mode.as_deref()
                == Some("WaitForFirstConsumer"),
            allows_expansion: class.allow_volume_expansion == Some(true),
            provisioner: class.provisioner,
        });
    }
    let Some(claim) = wanted.events_of else { return Ok(details) };
    for event in events::of(kubernetes, &claim.namespace, "uid", &claim.uid).await? {
        let Ok(reason) = event.reason.as_deref().unwrap_or_default().parse() else { continue };
        if details.events.iter().all(|later| later.reason != reason) {
            let message = events::redacted(events::message(&event));
            let source = event.source.and_then(|source| source.component).unwrap_or_default();
            details.events.push(ClaimEvent {
                reason,
                message,
                source: clip(&source, MAX_NAME_BYTES),
            });
        }
    }
    Ok(details)
}

async fn holders(kubernetes: &Kubernetes, search: &Search) -> Result<BTreeMap<String, String>> {
    let mut holders = BTreeMap::new();
    let take = |lease: Lease| {
        if holders.len() < MAX_LEASES {
            let holder = lease.spec.and_then(|spec| spec.holder_identity).unwrap_or_default();
            let namespace = lease.metadata.namespace.unwrap_or_default();
            holders.insert(namespace, clip(&holder, MAX_NAME_BYTES));
        }
    };
    kubernetes
        .list(kubernetes.api(None), &format!("metadata.name={}", search.lease()), take)
        .await?;
    Ok(holders)
}

async fn candidates(
    kubernetes: &Kubernetes,
    search: &Search,
    only: Option<&str>,
) -> Result<Vec<Namespace>> {
    let mut all = BTreeMap::new();
    let take = |pod: Pod| {
        let name = pod.namespace().unwrap_or_default();
        let namespace = all.entry(name.clone()).or_insert(Namespace { name, ..Default::default() });
        namespace.reaches_nodes |= reaches_its_node(&pod);
        if namespace.candidates.len() < MAX_CANDIDATES_EACH {
            namespace.candidates.extend(candidate(&pod, search));
        }
    };
    kubernetes.list(kubernetes.api(only), "status.phase!=Succeeded", take).await?;
    let mut found: Vec<_> = all.into_values().filter(|it| !it.candidates.is_empty()).collect();
    // So that tenants cannot crowd the driver out.
    found.sort_by_key(|namespace| !namespace.is_trusted());
    found.truncate(MAX_NAMESPACES);
    Ok(found)
}

fn candidate(pod: &Pod, search: &Search) -> Option<Candidate> {
    let (containers, job) = (&pod.spec.as_ref()?.containers, search.job.as_ref());
    let sidecar = containers.iter().find(|container| {
        container.name.contains(job) || container.image.iter().any(|image| image.contains(job))
    })?;
    let statuses = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    let is_running = statuses
        .filter(|status| status.name == sidecar.name)
        .any(|status| status.state.as_ref().is_some_and(|state| state.running.is_some()));
    let settings = containers.iter().flat_map(|container| {
        let values = container.env.iter().flatten().filter_map(|variable| variable.value.as_ref());
        container.args.iter().chain(&container.command).flatten().chain(values)
    });
    Some(Candidate {
        pod: pod.name_any(),
        container: sidecar.name.clone(),
        image: clip(sidecar.image.as_deref().unwrap_or_default(), MAX_NAME_BYTES),
        is_running,
        names_driver: pod.labels().values().chain(settings).any(|it| mentions(it, &search.driver)),
    })
}

fn reaches_its_node(pod: &Pod) -> bool {
    let Some(spec) = &pod.spec else { return false };
    let mut contexts =
        spec.containers.iter().filter_map(|container| container.security_context.as_ref());
    spec.host_network == Some(true)
        || spec.volumes.iter().flatten().any(|volume| volume.host_path.is_some())
        || contexts.any(|context| context.privileged == Some(true))
}
