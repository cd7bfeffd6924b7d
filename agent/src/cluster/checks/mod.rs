//! `mountscope cluster`: the checks that belong to no node.

mod provisioners;
mod store;
mod suspects;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use k8s_openapi::api::core::v1::PersistentVolume;
use k8s_openapi::api::storage::v1::StorageClass;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;

use self::provisioners::Provisioners;
use self::store::{Request, Store};
use self::suspects::{Finder, Suspect, acquittal};
use super::client::Kubernetes;
use super::posted::Note;
use super::poster::Poster;
use super::{events, jittered};
use crate::api;
use crate::correlate::{Engine, Key, Output, Reason, Target};
use crate::diagnose::Verdict;
use crate::diagnose::cluster::{Provisioner, StuckAttachment, provisioning_stalled};
use crate::model::observation::{Observation, Settings, Stamped};
use crate::model::workload::{Object, ObjectKind};
use crate::node::{WallClock, now};
use crate::report::health::Health;
use crate::report::{Query, Reporter};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const AT_ONCE: usize = 8;
/// The range of the time between two inquiries about one suspect.
const ASK_AGAIN: (Duration, Duration) = (Duration::from_secs(4), Duration::from_mins(5));
const MAX_BLOCKED: usize = 8;

struct Charge {
    verdict: Verdict,
    node: String,
    age: Duration,
    targets: Vec<Target>,
}

struct Asked {
    suspect: Suspect,
    /// `None` while the answer is awaited.
    again: Option<Instant>,
}

pub struct Checks {
    kubernetes: Kubernetes,
    store: Store,
    finder: Finder,
    provisioners: Arc<Provisioners>,
    engine: Engine,
    clock: WallClock,
    reporter: Reporter,
    poster: Arc<Poster>,
    asked: BTreeMap<Key, Asked>,
    inquiries: JoinSet<(Key, Result<Option<Charge>>)>,
    /// Suspects that are due, oldest inquiry last.
    due: Vec<(Key, Suspect)>,
    noted: BTreeSet<(Object, String, String)>,
}

pub async fn names_of_pv(kubernetes: &Kubernetes, driver: &str, pv: &str) -> Result<api::Volume> {
    let found = if pv.is_empty() { None } else { kubernetes.get::<PersistentVolume>(pv).await? };
    let spec = found.and_then(|volume| volume.spec).unwrap_or_default();
    let claim = spec.claim_ref.unwrap_or_default();
    Ok(api::Volume {
        id: spec.csi.map(|csi| csi.volume_handle).unwrap_or_default(),
        driver: driver.to_owned(),
        pv: pv.to_owned(),
        pvc: claim.name.unwrap_or_default(),
        namespace: claim.namespace.unwrap_or_default(),
        ..api::Volume::default()
    })
}

fn elapsed(since: SystemTime) -> Duration {
    since.elapsed().unwrap_or_default()
}

async fn ask_about_claim(
    kubernetes: &Kubernetes,
    provisioners: &Provisioners,
    name: &str,
    request: Request,
) -> Result<Option<Charge>> {
    let (namespace, name) = name.split_once('/').unwrap_or_default();
    let all = events::of(kubernetes, namespace, "uid", &request.uid).await?;
    let latest = |reason| all.iter().find(|event| events::has_reason(event, &[reason]));
    let state = match (latest("ProvisioningFailed"), latest("Provisioning")) {
        (Some(failure), _) => {
            Provisioner::Failing(events::redacted(events::message(failure)).to_string())
        }
        (None, Some(_)) => Provisioner::Working,
        (None, None) => Provisioner::Silent,
    };
    // A provisioner can hand a claim back to the scheduler, which then waits for a consumer again.
    if !request.has_node && !request.class.is_empty() && state == Provisioner::Silent {
        let class = kubernetes.get::<StorageClass>(&request.class).await?;
        if class.and_then(|class| class.volume_binding_mode).as_deref()
            == Some("WaitForFirstConsumer")
        {
            return Ok(None);
        }
    }
    let own = latest("ProvisioningFailed").or(latest("Provisioning"));
    let reporter =
        own.and_then(|event| event.source.as_ref()?.component.as_deref()).unwrap_or_default();
    let sidecar =
        provisioners.find(kubernetes, &request.provisioner, reporter).await.unwrap_or_default();
    let (age, namespace, name) = (elapsed(request.since), namespace.to_owned(), name.to_owned());
    let verdict = provisioning_stalled(&request.provisioner, age, &state, sidecar.as_ref());
    let volume = api::Volume {
        driver: request.provisioner,
        namespace: namespace.clone(),
        pvc: name.clone(),
        ..Default::default()
    };
    let claim =
        Object { kind: ObjectKind::PersistentVolumeClaim, namespace, name, uid: request.uid };
    Ok(Some(Charge { verdict, node: String::new(), age, targets: vec![(claim, volume)] }))
}

async fn ask(
    kubernetes: &Kubernetes,
    provisioners: &Provisioners,
    suspect: Suspect,
) -> Result<Option<Charge>> {
    let (name, attachment, is_orphan, since, mut blocked) = match suspect {
        Suspect::Claim { name, request } => {
            return ask_about_claim(kubernetes, provisioners, &name, request).await;
        }
        Suspect::Attachment { name, attachment, is_orphan, since, blocked } => {
            (name, attachment, is_orphan, since, blocked)
        }
        Suspect::Undecided => return Ok(None),
    };
    blocked.truncate(MAX_BLOCKED);
    let volume = names_of_pv(kubernetes, &attachment.driver, &attachment.pv).await?;
    let names: Vec<String> =
        blocked.iter().map(|pod| format!("{}/{}", pod.namespace, pod.name)).collect();
    let pv = if attachment.pv.is_empty() { &name } else { &attachment.pv };
    let stuck = StuckAttachment {
        name: &name,
        pv,
        node: &attachment.node,
        age: elapsed(since),
        error: attachment.error.as_deref(),
        blocked: &names,
    };
    let verdict = if is_orphan { stuck.orphaned() } else { stuck.detach_stalled() };
    let of_pod = |pod: &Object| api::Volume {
        pod: pod.name.clone(),
        pod_uid: pod.uid.clone(),
        ..volume.clone()
    };
    let own = Object {
        kind: ObjectKind::VolumeAttachment,
        namespace: String::new(),
        name: name.clone(),
        uid: attachment.uid.clone(),
    };
    let first = (own, blocked.first().map_or(volume.clone(), of_pod));
    let targets = std::iter::once(first)
        .chain(blocked.iter().map(|pod| (pod.clone(), of_pod(pod))))
        .collect();
    Ok(Some(Charge { verdict, node: attachment.node.clone(), age: elapsed(since), targets }))
}

impl Checks {
    pub fn new(
        kubernetes: Kubernetes,
        stall_after: Duration,
        reporter: Reporter,
        poster: Arc<Poster>,
        health: &Arc<Health>,
    ) -> Self {
        health.spawn("API check", kubernetes.clone().keep_checking());
        Self {
            store: Store::follow(&kubernetes, health),
            kubernetes,
            finder: Finder::new(stall_after),
            provisioners: Arc::default(),
            engine: Engine::new(Settings { node: String::new(), stall_after, minimal: false }),
            clock: WallClock::default(),
            reporter,
            poster,
            asked: BTreeMap::new(),
            inquiries: JoinSet::new(),
            due: Vec::new(),
            noted: BTreeSet::new(),
        }
    }

    pub async fn run(mut self, mut queries: UnboundedReceiver<Query>, health: Arc<Health>) {
        let mut looks = tokio::time::interval(LOOK_EVERY);
        looks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = looks.tick() => if self.look() { health.set_ready() },
                Some(Ok((key, answer))) = self.inquiries.join_next() => self.answered(key, answer),
                Some(query) = queries.recv() => query.answer(&self.engine, now()),
            }
            self.ask_those_due();
            for output in self.engine.outputs() {
                if let Some(Output::Post(post)) = self.reporter.take(output) {
                    self.poster.post((*post).into());
                }
            }
        }
    }

    fn keep_time(&mut self) {
        if let Some((at, unix_nanos)) = self.clock.stepped() {
            self.engine.handle(Stamped { at, what: Observation::Clock { unix_nanos } });
        }
        self.engine.handle(Stamped { at: now(), what: Observation::Tick });
    }

    /// Returns whether there was anything to go on.
    fn look(&mut self) -> bool {
        self.keep_time();
        let suspects = self
            .kubernetes
            .is_reachable()
            .then(|| self.finder.look(&self.store, SystemTime::now()))
            .flatten();
        let Some(suspects) = suspects else { return false };
        for (key, asked) in self.asked.extract_if(.., |key, _| !suspects.by_key.contains_key(key)) {
            self.engine.clear(&key, acquittal(&self.store, &asked.suspect));
        }
        let held: BTreeSet<_> = suspects.held.into_iter().collect();
        held.difference(&self.noted).for_each(|(pod, pv, node)| {
            self.poster.post(Note::held_elsewhere(pod.clone(), pv, node))
        });
        self.noted = held;

        let is_due = |(key, suspect): &(Key, Suspect)| {
            let asked = self.asked.get(key);
            *suspect != Suspect::Undecided
                && asked.is_none_or(|asked| {
                    asked
                        .again
                        .is_some_and(|again| again <= Instant::now() || asked.suspect != *suspect)
                })
        };
        self.due = suspects.by_key.into_iter().filter(is_due).collect();
        self.due.sort_by_cached_key(|(key, _)| {
            std::cmp::Reverse(self.asked.get(key).map(|asked| asked.again))
        });
        true
    }

    fn ask_those_due(&mut self) {
        while self.inquiries.len() < AT_ONCE
            && let Some((key, suspect)) = self.due.pop()
        {
            self.asked.insert(key.clone(), Asked { suspect: suspect.clone(), again: None });
            let (kubernetes, provisioners) = (self.kubernetes.clone(), self.provisioners.clone());
            self.inquiries
                .spawn(async move { (key, ask(&kubernetes, &provisioners, suspect).await) });
        }
    }

    fn answered(&mut self, key: Key, answer: Result<Option<Charge>>) {
        self.keep_time();
        let Some(asked) = self.asked.get_mut(&key) else { return };
        let wait = match &answer {
            Ok(Some(charge)) => charge.age / 2,
            Ok(None) => ASK_AGAIN.1,
            Err(_) => ASK_AGAIN.0,
        };
        asked.again = Some(Instant::now() + jittered(wait.clamp(ASK_AGAIN.0, ASK_AGAIN.1)));
        match answer {
            Ok(Some(Charge { verdict, node, age, targets })) => {
                self.engine.raise(key, &node, verdict, age, targets)
            }
            Ok(None) => self.engine.clear(&key, Reason::Cleared),
            Err(_) => {}
        }
    }
}
