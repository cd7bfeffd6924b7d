//! Finds the pod that provisions or resizes for a driver. Kubernetes does not record which it is.
//!
//! A tenant can make a pod and a Lease that look like the driver's. So only namespaces that are
//! trusted with the nodes count: those with a pod that Pod Security's baseline level would refuse.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use mountscope_core::causes::cluster::Sidecar;
use mountscope_core::words::mentions;
use tokio::sync::Mutex;

use crate::cluster::client::Kubernetes;

/// A search lists every pod of the cluster, so one that found the driver's is kept for long.
const LIFETIMES: (Duration, Duration) = (Duration::from_mins(10), Duration::from_secs(60));

struct Candidate {
    sidecar: Sidecar,
    /// The pod's names, labels, arguments and plain environment.
    words: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Job {
    Provisioner,
    Resizer,
}

impl Job {
    /// The word in its container's name or image, and what its lease has before the driver's name.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Provisioner => ("provisioner", ""),
            Self::Resizer => ("resizer", "external-resizer-"),
        }
    }
}

struct Search {
    driver: String,
    job: Job,
    /// Each with the signs that it is the driver's, the strongest first.
    found: Vec<(Sidecar, [bool; 5])>,
    at: Instant,
}

#[derive(Default)]
pub struct Sidecars(Mutex<Vec<Search>>);

fn candidate(pod: &core::Pod, word: &str) -> Option<Candidate> {
    let containers = &pod.spec.as_ref()?.containers;
    let image = |container: &core::Container| container.image.clone().unwrap_or_default();
    let own = containers
        .iter()
        .find(|container| container.name.contains(word) || image(container).contains(word))?;
    let statuses = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    let is_running = statuses
        .filter(|status| status.name == own.name)
        .any(|status| status.state.as_ref().is_some_and(|state| state.running.is_some()));
    let of_containers = containers.iter().flat_map(|container| {
        let values = container.env.iter().flatten().filter_map(|variable| variable.value.clone());
        container.args.iter().chain(&container.command).flatten().cloned().chain(values)
    });
    let words: Vec<String> = pod.labels().values().cloned().chain(of_containers).collect();
    let sidecar = Sidecar {
        namespace: pod.namespace()?,
        pod: pod.name_any(),
        container: own.name.clone(),
        image: image(own),
        is_running,
    };
    Some(Candidate { sidecar, words: words.join(" ") })
}

fn reaches_the_node(pod: &core::Pod) -> bool {
    let Some(spec) = &pod.spec else { return false };
    let mut contexts =
        spec.containers.iter().filter_map(|container| container.security_context.as_ref());
    spec.host_network == Some(true)
        || spec.volumes.iter().flatten().any(|volume| volume.host_path.is_some())
        || contexts.any(|context| context.privileged == Some(true))
}

/// Those in trusted namespaces, of one namespace or of all.
async fn candidates(
    kubernetes: &Kubernetes,
    namespace: Option<&str>,
    word: &str,
) -> Result<Vec<Candidate>> {
    let (mut found, mut trusted) = (Vec::new(), BTreeSet::from(["kube-system".to_owned()]));
    let take = |pod: core::Pod| {
        found.extend(candidate(&pod, word));
        trusted.extend(pod.namespace().filter(|_| reaches_the_node(&pod)));
    };
    kubernetes.list(kubernetes.api(namespace), "status.phase!=Succeeded", take).await?;
    found.retain(|candidate| trusted.contains(&candidate.sidecar.namespace));
    Ok(found)
}

async fn search(kubernetes: &Kubernetes, driver: &str, job: Job) -> Result<Search> {
    let (word, lease_prefix) = job.names();
    let lease_name = driver.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let mut holders = BTreeMap::new();
    let take = |lease: Lease| {
        let namespace = lease.namespace().unwrap_or_default();
        holders.insert(
            namespace,
            lease.spec.and_then(|spec| spec.holder_identity).unwrap_or_default(),
        );
    };
    kubernetes
        .list(kubernetes.api(None), &format!("metadata.name={lease_prefix}{lease_name}"), take)
        .await?;
    let mut all = Vec::new();
    if let Some(namespace) = holders.keys().next().filter(|_| holders.len() == 1) {
        all = candidates(kubernetes, Some(namespace), word).await?;
    }
    if all.is_empty() {
        all = candidates(kubernetes, None, word).await?;
    }
    let brand = driver
        .split('.')
        .find(|label| !["csi", "com", "org", "io"].contains(label))
        .unwrap_or(driver);
    let beside_a_lease =
        all.iter().filter(|it| holders.contains_key(&it.sidecar.namespace)).count();
    let with_signs = |Candidate { sidecar, words }: Candidate| {
        let holder = holders.get(&sidecar.namespace);
        let signs = [
            holder.is_some_and(|holder| mentions(holder, &sidecar.pod)),
            mentions(&words, driver),
            sidecar.pod.contains(&lease_name),
            brand.len() >= 3 && mentions(&sidecar.pod, brand),
            holder.is_some() && beside_a_lease == 1,
        ];
        (sidecar, signs)
    };
    let found = all.into_iter().map(with_signs).collect();
    Ok(Search { driver: driver.to_owned(), job, found, at: Instant::now() })
}

impl Search {
    /// A tenant can write the claim's Events, so `reporter` counts for that claim alone.
    fn best(&self, reporter: &str) -> Option<Sidecar> {
        let ranked = self.found.iter().map(|(sidecar, signs)| {
            let mut signs = *signs;
            signs[0] |= reporter.contains(&format!("_{}_", sidecar.pod));
            (signs, sidecar)
        });
        let likely = ranked.filter(|(signs, _)| signs.contains(&true));
        likely
            .max_by_key(|(signs, sidecar)| (*signs, sidecar.is_running))
            .map(|(_, best)| best.clone())
    }
}

impl Sidecars {
    /// `reporter` is the source of the provisioner's events, which is `DRIVER_POD_ID`.
    pub async fn find(
        &self,
        kubernetes: &Kubernetes,
        (driver, job): (&str, Job),
        reporter: &str,
    ) -> Result<Option<Sidecar>> {
        let mut known = self.0.lock().await;
        known.retain(|search| {
            search.at.elapsed() < if search.best("").is_some() { LIFETIMES.0 } else { LIFETIMES.1 }
        });
        if let Some(search) =
            known.iter().find(|search| search.driver == driver && search.job == job)
        {
            return Ok(search.best(reporter));
        }
        Ok(known.push_mut(search(kubernetes, driver, job).await?).best(reporter))
    }
}
