//! `mountscope try`: takes a new volume through its life. It is the only command that changes the cluster.

mod clean_up;
mod objects;
pub mod probe;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim as Claim, Pod};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use kube_quantity::ParsedQuantity;
use mountscope_core::api;
use mountscope_core::cause::Kind;
use mountscope_core::causes::STALLS;
use mountscope_core::remote::Question;
use mountscope_core::remote::name::Name;
use mountscope_core::time::format_duration;
use serde_json::json;

use self::objects::Place;
use super::Remote;
use super::agents::node_of;
use crate::cluster::client::if_allowed;
use crate::cluster::{events, reduce};

const POLL: Duration = Duration::from_millis(250);
const EXPLAIN_EVERY: Duration = Duration::from_secs(4);
/// A fault that is gone again within this was a retry that Kubernetes took in its stride.
const LASTING: Duration = Duration::from_secs(7);

pub struct Plan {
    pub namespace: String,
    pub class: String,
    pub image: String,
    pub gibibytes: u32,
    pub access_mode: String,
    /// For each phase.
    pub timeout: Duration,
    pub expands: bool,
    pub retains: bool,
}

/// What stopped a trial.
#[derive(Debug, Default, thiserror::Error)]
#[error("{summary}")]
pub struct Failure {
    pub summary: String,
    pub events: Vec<api::Event>,
}

pub struct Trial<'a> {
    remote: &'a Remote,
    plan: &'a Plan,
    /// The claim's. Its pods' names begin with it.
    pub name: String,
    /// The one that is under way, and when it began.
    pub phase: (&'static str, Instant),
    /// It is told of each phase that has passed, with its time and a sentence.
    report: &'a dyn Fn(&str, Duration, &str),
}

fn is_bound(claim: &Claim) -> bool {
    claim.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Bound"))
}

fn capacity(claim: &Claim) -> Option<u64> {
    ParsedQuantity::try_from(claim.status.as_ref()?.capacity.as_ref()?.get("storage")?)
        .ok()?
        .to_bytes_u64()
}

/// Why its container cannot do its work, once waiting will not help.
fn obstacle(pod: &Pod) -> Option<String> {
    let container = pod.status.as_ref()?.container_statuses.as_ref()?.first()?;
    let ends = [&container.state, &container.last_state]
        .into_iter()
        .filter_map(|state| state.as_ref()?.terminated.as_ref());
    if let Some(end) = ends.into_iter().find(|end| end.exit_code != 0) {
        let said =
            end.message.as_deref().unwrap_or_default().trim().trim_start_matches("mountscope: ");
        return Some(format!(
            "The pod on {} exited with code {}: {}.",
            node_of(pod),
            end.exit_code,
            events::redacted(said)
        ));
    }
    let reason = container.state.as_ref()?.waiting.as_ref()?.reason.as_ref()?;
    ["ImagePullBackOff", "InvalidImageName"].contains(&&**reason).then(|| format!("The image {} cannot be pulled ({reason}), which is no fault of the volume. Give another with --image.", container.image))
}

impl Remote {
    /// Fails for a class whose claim could take a volume that exists.
    pub async fn class_to_try(&self, name: &str) -> Result<StorageClass> {
        let kubernetes = &self.kubernetes;
        let class = kubernetes.get::<StorageClass>(name).await?;
        let class = class.with_context(|| {
            format!("there is no StorageClass {name}: `kubectl get storageclasses` lists them")
        })?;
        ensure!(
            class.provisioner != reduce::NO_PROVISIONER,
            "the class {name} has no provisioner, so a claim would take one of its PVs, which may have data"
        );
        let mut free = None;
        let take = |pv: PersistentVolume| {
            if pv.spec.as_ref().is_some_and(|spec| {
                spec.storage_class_name.as_deref() == Some(name) && spec.claim_ref.is_none()
            }) {
                free = Some(pv.name_any());
            }
        };
        if_allowed(kubernetes.list(Api::all(kubernetes.client.clone()), "", take).await)?;
        match free {
            Some(pv) => bail!(
                "the PV {pv} of that class has no claim, so a new claim could take it, and it may have data: try a copy of the class under another name"
            ),
            None => Ok(class),
        }
    }

    /// The Linux nodes that are Ready and take any pod.
    pub async fn nodes_to_try(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        let take = |node: Node| {
            let is_open = reduce::readiness(&node).is_some_and(|ready| ready.status == "True")
                && reduce::taints(&node).all(|taint| taint.effect == "PreferNoSchedule");
            names.extend(is_open.then(|| node.name_any()));
        };
        self.kubernetes
            .list_labelled(
                Api::all(self.kubernetes.client.clone()),
                "kubernetes.io/os=linux",
                "",
                take,
            )
            .await?;
        Ok(names)
    }
}

impl<'a> Trial<'a> {
    pub fn new(
        remote: &'a Remote,
        plan: &'a Plan,
        report: &'a dyn Fn(&str, Duration, &str),
    ) -> Self {
        Self {
            remote,
            plan,
            name: format!("mountscope-try-{:08x}", fastrand::u32(..)),
            phase: ("create", Instant::now()),
            report,
        }
    }

    fn api<K: kube::Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>>(
        &self,
    ) -> Api<K> {
        self.remote.kubernetes.api(Some(&self.plan.namespace))
    }

    async fn claim(&self) -> Result<Option<Claim>> {
        self.remote.kubernetes.get_in(&self.plan.namespace, &self.name).await
    }

    fn pass(&mut self, summary: &str, next: &'static str) {
        (self.report)(self.phase.0, self.phase.1.elapsed(), summary);
        self.phase = (next, Instant::now());
    }

    /// Unless it has an open incident, the answer is only for the end of the wait.
    async fn explain(&self, what: &str) -> Vec<api::Event> {
        let name = Name::new(what, Some(&self.plan.namespace));
        let question = Question {
            name,
            all_namespaces: false,
            node: None,
            since: String::new(),
            for_bundle: false,
        };
        let mut events = self.remote.explain(&question, None).await.unwrap_or_default().events;
        events
            .retain(|event| Kind::is_open(&event.kind) || event.kind == Kind::Unknown.to_string());
        events
    }

    /// Until `probe` gives something, or `explain` of `what` gives a cause that lasts.
    async fn wait<T>(&self, what: &str, probe: impl AsyncFn() -> Result<Option<T>>) -> Result<T> {
        let (mut asked, mut failing_since) = (Instant::now(), None);
        loop {
            if let Some(found) = probe().await? {
                return Ok(found);
            }
            let is_late = self.phase.1.elapsed() >= self.plan.timeout;
            if is_late || asked.elapsed() >= EXPLAIN_EVERY {
                let events = self.explain(what).await;
                // A stall with no other cause may only be slow.
                let says_why = |event: &api::Event| {
                    event.kind != Kind::Warning.to_string()
                        && event.cause.parse().is_ok_and(|cause| {
                            event.kind == Kind::Failed.to_string() || !STALLS.contains(&cause)
                        })
                };
                failing_since =
                    events.iter().any(says_why).then(|| failing_since.unwrap_or_else(Instant::now));
                if is_late || failing_since.is_some_and(|since| since.elapsed() >= LASTING) {
                    let summary = if is_late {
                        format!(
                            "It was not done within {} (--timeout).",
                            format_duration(self.plan.timeout)
                        )
                    } else {
                        "It keeps failing.".to_owned()
                    };
                    bail!(Failure { summary, events });
                }
                asked = Instant::now();
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn start_pod(&self, role: &str, action: &str, place: &Place<'_>) -> Result<()> {
        let pod =
            objects::pod(self.plan, (&format!("{}-{role}", self.name), &self.name), action, place)?;
        self.remote.kubernetes.read(self.api().create(&PostParams::default(), &pod)).await.map(drop)
    }

    /// Returns its node, once it has done its work and has let go of the volume.
    async fn finish_pod(&self, role: &str) -> Result<String> {
        let (kubernetes, name) = (&self.remote.kubernetes, format!("{}-{role}", self.name));
        let (what, read) =
            (format!("pod/{name}"), || kubernetes.get_in::<Pod>(&self.plan.namespace, &name));
        let has_ended = async || {
            let pod = read().await?.context("the pod has been deleted")?;
            let has_succeeded = pod
                .status
                .as_ref()
                .is_some_and(|status| status.phase.as_deref() == Some("Succeeded"));
            Ok((has_succeeded || obstacle(&pod).is_some()).then_some(pod))
        };
        let pod = self.wait(&what, has_ended).await?;
        if let Some(summary) = obstacle(&pod) {
            let mut events = self.explain(&what).await;
            events.retain(|event| Kind::is_open(&event.kind));
            bail!(Failure { summary, events });
        }
        kubernetes.read(self.api::<Pod>().delete(&name, &DeleteParams::default())).await?;
        self.wait(&what, async || Ok(read().await?.is_none().then_some(()))).await?;
        Ok(node_of(&pod).to_owned())
    }

    /// All but the deletion, which [`clean_up`](Self::clean_up) does however this ends.
    pub async fn run(&mut self, node: Option<&str>) -> Result<()> {
        let (kubernetes, plan, claim) =
            (&self.remote.kubernetes, self.plan, format!("pvc/{}", self.name));
        kubernetes
            .read(self.api().create(&PostParams::default(), &objects::claim(plan, &self.name)?))
            .await?;
        // A class may wait for its first pod.
        self.start_pod("write", "write", &node.map_or(Place::Anywhere, Place::On)).await?;
        self.phase.0 = "provision";
        let bound = self
            .wait(&format!("pod/{}-write", self.name), async || {
                Ok(self.claim().await?.filter(is_bound))
            })
            .await?;
        self.pass(
            &format!(
                "The claim is bound to {}.",
                bound
                    .spec
                    .as_ref()
                    .and_then(|spec| spec.volume_name.as_deref())
                    .unwrap_or_default()
            ),
            "write",
        );
        let first = self.finish_pod("write").await?;
        self.pass(&format!("A pod on {first} has mounted the volume and written to it."), "read");
        self.start_pod("read", "read", &node.map_or(Place::AwayFrom(&first), Place::On)).await?;
        let second = self.finish_pod("read").await?;
        self.pass(
            &format!("A second pod, on {second}, has read that back."),
            if plan.expands { "expand" } else { "delete" },
        );
        if plan.expands {
            // A backend may round a size up.
            let gibibytes = u32::try_from(capacity(&bound).unwrap_or_default().div_ceil(1 << 30))?
                .max(plan.gibibytes)
                + 1;
            let change = Patch::Merge(json!({"spec": objects::size(gibibytes)}));
            kubernetes
                .read(self.api::<Claim>().patch(&self.name, &PatchParams::default(), &change))
                .await?;
            let has_grown = |claim: &Claim| capacity(claim) >= Some(u64::from(gibibytes) << 30);
            let awaits_node = |claim: &Claim| {
                claim
                    .status
                    .iter()
                    .flat_map(|status| status.conditions.iter().flatten())
                    .any(|it| it.type_ == "FileSystemResizePending")
            };
            self.wait(&claim, async || {
                Ok(self.claim().await?.filter(|claim| has_grown(claim) || awaits_node(claim)))
            })
            .await?;
            self.start_pod("expand", "read", &Place::On(&second)).await?;
            self.finish_pod("expand").await?;
            self.wait(&claim, async || Ok(self.claim().await?.filter(has_grown))).await?;
            self.pass(
                &format!("The volume has grown to {gibibytes} GiB, with its data."),
                "delete",
            );
        }
        Ok(())
    }
}
