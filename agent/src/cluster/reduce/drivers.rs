//! The pods of CSI drivers, known by their sidecars.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use mountscope_core::input::cluster::{
    ClusterView, Container, ControllerPod, Job, NodePlugin, Sidecar, Traits, Trouble, fingerprint,
};
use mountscope_core::input::survey::Release;
use strum::VariantArray;

use super::{created, seconds, short};
use crate::cluster::events;

const MAX_NAMES: usize = 64;
/// Of node plugin, in one namespace.
const MAX_KINDS: usize = 64;

fn arguments(container: &core::Container) -> impl Iterator<Item = &String> {
    container.command.iter().chain(&container.args).flatten()
}

/// The value of a flag, which Go takes with one dash or two. It is empty if the flag has none.
fn flag<'a>(container: &'a core::Container, name: &str) -> Option<&'a str> {
    let value = |argument: &'a String| match argument
        .strip_prefix('-')?
        .trim_start_matches('-')
        .strip_prefix(name)?
    {
        "" => Some(""),
        rest => rest.strip_prefix('='),
    };
    arguments(container).find_map(value)
}

/// Without its registry, tag and digest.
fn repository(container: &core::Container) -> &str {
    let image =
        container.image.as_deref().unwrap_or_default().split('@').next().unwrap_or_default();
    image.rsplit('/').next().and_then(|name| name.split(':').next()).unwrap_or_default()
}

/// Some drivers have one image for all their containers, and some name the containers after themselves.
fn is_sidecar(container: &core::Container, job: &str) -> bool {
    let program = container.command.iter().flatten().next().map_or("", String::as_str);
    let is_known = |name: &str| {
        ["csi-", "external-"].iter().any(|prefix| name.contains(&format!("{prefix}{job}")))
    };
    [repository(container), program, &container.name].into_iter().any(is_known)
        || (container.name.contains(job) && flag(container, "csi-address").is_some())
}

fn job_of(container: &core::Container) -> Option<Job> {
    Job::VARIANTS.iter().copied().find(|job| is_sidecar(container, &job.to_string()))
}

fn is_registrar(container: &core::Container) -> bool {
    flag(container, "kubelet-registration-path").is_some()
        || [repository(container), &container.name].iter().any(|name| name.contains("registrar"))
}

/// Whether it can be the driver's own program.
pub(super) fn is_plugin(container: &core::Container) -> bool {
    let is_probe = [repository(container), &container.name]
        .iter()
        .any(|name| name.contains("liveness") || name.contains("health-monitor"));
    job_of(container).is_none() && !is_registrar(container) && !is_probe
}

fn traits(pod: &core::Pod, spec: &core::PodSpec) -> Traits {
    let settings = spec.containers.iter().flat_map(|container| {
        let values = container.env.iter().flatten().filter_map(|variable| variable.value.as_ref());
        arguments(container).chain(values)
    });
    let paths =
        spec.volumes.iter().flatten().filter_map(|volume| Some(&volume.host_path.as_ref()?.path));
    let mut traits = Traits::default();
    for text in paths.chain(settings).chain(pod.labels().values()) {
        let words: Vec<&str> =
            text.split(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c)).collect();
        for (at, word) in words.iter().enumerate() {
            let is_announced =
                at > 0 && ["plugins", "name"].iter().any(|end| words[at - 1].ends_with(end));
            if (word.contains('.') || is_announced)
                && !word.is_empty()
                && traits.names.len() < MAX_NAMES
            {
                traits.names.insert(fingerprint(word));
            }
        }
    }
    traits.images = spec
        .containers
        .iter()
        .filter(|it| is_plugin(it))
        .map(|it| fingerprint(repository(it)))
        .collect();
    traits
}

fn status_of<'a>(pod: &'a core::Pod, name: &str) -> Option<&'a core::ContainerStatus> {
    let status = pod.status.as_ref()?;
    status
        .container_statuses
        .iter()
        .chain(&status.init_container_statuses)
        .flatten()
        .find(|status| status.name == name)
}

fn container(pod: &core::Pod, container: &core::Container) -> Container {
    let status = status_of(pod, &container.name);
    let state = status.and_then(|status| status.state.clone()).unwrap_or_default();
    let ended = state
        .terminated
        .as_ref()
        .or(status.and_then(|status| status.last_state.as_ref()?.terminated.as_ref()));
    let conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let mut unscheduled =
        conditions.filter(|it| it.type_ == "PodScheduled" && it.status == "False");
    let (reason, message) = match (&state.waiting, &state.terminated, unscheduled.next()) {
        (Some(waiting), ..) => (&waiting.reason, &waiting.message),
        (_, Some(ended), _) => (&ended.reason, &None),
        (.., Some(refusal)) => (&refusal.reason, &refusal.message),
        _ => (&None, &None),
    };
    let trouble = state.running.is_none().then(|| Trouble {
        reason: short(reason.as_deref().unwrap_or("Pending")),
        message: events::redacted(message.as_deref().unwrap_or_default()),
        last_end: ended
            .map(|ended| (short(ended.reason.as_deref().unwrap_or("Error")), ended.exit_code)),
    });
    Container {
        name: container.name.clone(),
        image: short(container.image.as_deref().unwrap_or_default()),
        restarts: status.map_or(0, |status| status.restart_count.unsigned_abs()),
        started: state.running.and_then(|running| running.started_at).as_ref().map_or(0, seconds),
        trouble,
    }
}

/// An init container that has not ended well, and so keeps the others from starting.
fn failed_start(pod: &core::Pod, spec: &core::PodSpec) -> Option<Container> {
    let is_stuck = |it: &Container| {
        it.trouble
            .as_ref()
            .is_some_and(|it| !["Completed", "Pending", "PodInitializing"].contains(&&*it.reason))
    };
    spec.init_containers.iter().flatten().map(|init| container(pod, init)).find(is_stuck)
}

pub fn controller(pod: &core::Pod) -> Option<ControllerPod> {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    let spec = pod.spec.as_ref().filter(|_| !matches!(phase, Some("Succeeded" | "Failed")))?;
    let (mut sidecars, mut sockets) = (Vec::new(), HashSet::new());
    let mounts = |container: &'_ core::Container| -> Vec<String> {
        let names = container.volume_mounts.iter().flatten().map(|mount| mount.name.clone());
        names.filter(|name| !name.starts_with("kube-api-access")).collect()
    };
    for (job, sidecar) in spec.containers.iter().filter_map(|it| Some((job_of(it)?, it))) {
        let elects = flag(sidecar, "leader-election").is_some_and(|value| value != "false");
        // A variable there is nearly always the pod's own namespace.
        let given = flag(sidecar, "leader-election-namespace")
            .filter(|name| !name.is_empty() && !name.contains('$'));
        let elects_in = given.map(short).or(pod.namespace()).filter(|_| elects);
        sidecars.push(Sidecar { job, container: container(pod, sidecar), elects_in });
        sockets.extend(mounts(sidecar));
    }
    if sidecars.is_empty() {
        return None;
    }
    let has_socket = |it: &&core::Container| {
        is_plugin(it)
            && (sockets.is_empty() || mounts(it).iter().any(|name| sockets.contains(name)))
    };
    let plugins = spec.containers.iter().filter(has_socket).map(|plugin| container(pod, plugin));
    let hostname = if spec.host_network == Some(true) { &spec.node_name } else { &spec.hostname };
    Some(ControllerPod {
        hostname: hostname.clone().unwrap_or_else(|| pod.name_any().chars().take(63).collect()),
        account: spec.service_account_name.clone().unwrap_or_else(|| "default".to_owned()),
        created: created(pod),
        is_leaving: pod.metadata.deletion_timestamp.is_some(),
        traits: traits(pod, spec),
        sidecars,
        plugins: failed_start(pod, spec).into_iter().chain(plugins).take(4).collect(),
    })
}

/// Only a pod with a directory of its node can serve kubelet, so a tenant cannot pose as one.
pub fn node_plugin(pod: &core::Pod) -> Option<NodePlugin> {
    let spec = pod
        .spec
        .as_ref()
        .filter(|spec| has_host_path(spec) && spec.containers.iter().any(is_registrar))?;
    // Volumes mount without the others, such as a provisioner or an exporter of metrics.
    let is_privileged = |it: &core::Container| {
        it.security_context.as_ref().is_some_and(|context| context.privileged == Some(true))
    };
    let has_privileged = spec.containers.iter().any(|it| is_plugin(it) && is_privileged(it));
    let needed = spec
        .containers
        .iter()
        .filter(|it| is_registrar(it) || (is_plugin(it) && is_privileged(it) == has_privileged));
    let mut containers: Vec<_> = needed.map(|it| (!is_plugin(it), container(pod, it))).collect();
    containers.sort_by_key(|(is_beside_plugin, _)| *is_beside_plugin);
    let statuses = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    let ends = statuses
        .filter_map(|status| status.last_state.as_ref()?.terminated.as_ref()?.finished_at.as_ref());
    let release = Release {
        pod: String::new(),
        image: containers.first().map(|(_, it)| it.image.clone()).unwrap_or_default(),
        revision: pod.labels().get("controller-revision-hash").cloned().unwrap_or_default(),
        since: created(pod),
        restarts: containers.iter().map(|(_, it)| it.restarts).max().unwrap_or_default(),
        restarted: ends.map(seconds).max().unwrap_or_default(),
    };
    let broken = failed_start(pod, spec)
        .or(containers.into_iter().map(|(_, it)| it).find(|it| it.trouble.is_some()));
    Some(NodePlugin { traits: traits(pod, spec), release, broken })
}

fn has_host_path(spec: &core::PodSpec) -> bool {
    spec.volumes.iter().flatten().any(|volume| volume.host_path.is_some())
}

/// Pod Security's baseline level would refuse it.
fn reaches_its_node(pod: &core::Pod) -> bool {
    let Some(spec) = &pod.spec else { return false };
    let mut contexts =
        spec.containers.iter().filter_map(|container| container.security_context.as_ref());
    spec.host_network == Some(true)
        || has_host_path(spec)
        || contexts.any(|context| context.privileged == Some(true))
}

/// Turns the cluster's pods into the rows of its drivers. Every node has several that reach it, so
/// those are only counted.
#[derive(Default)]
pub struct Census {
    /// For each namespace and kind of node plugin, the hashes of the pods' names.
    privileged: BTreeMap<String, BTreeMap<Option<Traits>, HashSet<u64>>>,
    hasher: RandomState,
}

impl Census {
    /// `name` is `namespace/name`, and `None` a removal.
    pub fn rows(&mut self, name: &str, pod: Option<&core::Pod>) -> [ClusterView; 2] {
        let (namespace, hash) =
            (name.split('/').next().unwrap_or_default().to_owned(), self.hasher.hash_one(name));
        let mut kinds = self.privileged.remove(&namespace).unwrap_or_default();
        kinds.retain(|_, pods| {
            pods.remove(&hash);
            !pods.is_empty()
        });
        if let Some(pod) = pod.filter(|pod| reaches_its_node(pod)) {
            let mut kind = node_plugin(pod).map(|plugin| plugin.traits);
            if kinds.len() >= MAX_KINDS && !kinds.contains_key(&kind) {
                kind = None;
            }
            kinds.entry(kind).or_default().insert(hash);
        }
        let plugins = (!kinds.is_empty()).then(|| kinds.keys().flatten().cloned().collect());
        self.privileged.extend(plugins.is_some().then(|| (namespace.clone(), kinds)));
        [
            ClusterView::Privileged { namespace, plugins },
            ClusterView::Controller { name: name.to_owned(), pod: pod.and_then(controller) },
        ]
    }
}
