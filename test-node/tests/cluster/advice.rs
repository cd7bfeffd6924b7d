//! Remedies that are followed to the letter against the API server. The incident must end, with the
//! data whole and a neighbour untouched.

pub mod attachments;
pub mod claims;
pub mod controllers;
pub mod drivers;
pub mod ends;
pub mod pods;
pub mod scheduling;
pub mod starts;
pub mod volumes;

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use test_node::agent::{Event, EventVolume, SharedAgent, for_the_corpus};
use test_node::cluster::{Claim, NODE, Object, Pod};
use test_node::kubelet::Volume;
use test_node::lab::eventually;
use test_node::ledger;
use test_node::node::KUBELET_ROOT;
use test_node::process::run;
use test_node::reader::Reader;

use crate::rig::{ATTACHING, PLAIN, Rig};

const STORAGE: &str = "storage.k8s.io/v1";

/// Another tenant's pod with a volume of each working driver, which all these scenarios share.
#[derive(Clone)]
struct Neighbour {
    pod: Pod,
    claims: [Claim; 2],
}

impl Neighbour {
    fn get(rig: &Rig) -> Result<Self> {
        static RUNNING: Mutex<Option<Neighbour>> = Mutex::new(None);
        let mut running = RUNNING.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(neighbour) = &*running {
            return Ok(neighbour.clone());
        }
        let tenant = rig.cluster.tenant("next-door")?;
        let plain = tenant.claim(PLAIN, with_data(rig, "next-door")?)?;
        let attached = tenant.claim(ATTACHING, with_data(rig, "next-door-attached")?)?;
        let pod = tenant.pod("app", &[&plain.object, &attached.object])?;
        rig.cluster.attachment(&attached, NODE).grant()?;
        rig.cluster.await_running(&pod)?;
        Ok(running.insert(Self { pod, claims: [plain, attached] }).clone())
    }

    fn ensure_untouched(&self, rig: &Rig) -> Result<()> {
        let pod = read(rig, &self.pod.object)?;
        let container = &pod["status"]["containerStatuses"][0];
        ensure!(container["ready"] == true && container["restartCount"] == 0, "{pod}");
        let attachment = rig.cluster.attachment(&self.claims[1], NODE).object;
        for object in
            [&self.pod.object, &self.claims[0].object, &self.claims[1].object, &attachment]
        {
            let object = read(rig, object)?;
            ensure!(object["metadata"]["deletionTimestamp"].is_null(), "being deleted: {object}");
        }
        self.claims.iter().try_for_each(|claim| ensure_whole(rig, &self.pod, claim))
    }
}

/// An administrator with an event before them.
struct Administrator<'a> {
    rig: &'a Rig,
    /// `None` for what only `explain` reports.
    reporter: Option<&'a SharedAgent>,
    event: Event,
    /// Those that the agent cannot know. Any other that a command needs fails it.
    variables: &'a [(&'a str, &'a str)],
}

impl<'a> Administrator<'a> {
    /// With what `explain` now says of the agent's incident, which has all the names that it knows.
    fn on_the_node(rig: &'a Rig, incident: &Event) -> Result<Self> {
        let explained = Event::parse_lines(&run(&mut rig.explain(&incident.incident))?)?;
        let event = explained.into_iter().next().context("no explanation")?;
        Ok(Self { rig, reporter: Some(&rig.agent), event, variables: &[] })
    }

    fn of_the_cluster(rig: &'a Rig, event: Event) -> Self {
        Self { rig, reporter: Some(&rig.checks), event, variables: &[] }
    }

    fn reader(&self) -> Result<Reader> {
        let mut shell = self.rig.cluster.client("sh")?;
        shell.envs(self.variables.iter().copied());
        Reader::new(&self.rig.cluster.lab.node, &self.event, &mut shell)
    }

    /// `steps` does what the remedy leaves to its reader, and gives what it has made.
    fn follow<T>(&self, cause: &str, steps: impl FnOnce(&mut Reader) -> Result<T>) -> Result<T> {
        ensure!(self.event.cause == cause, "expected {cause}: {}", self.event.line);
        let (neighbour, mut reader) = (Neighbour::get(self.rig)?, self.reader()?);
        let made = steps(&mut reader)?;
        reader.finish()?;
        self.reporter.map(|reporter| reporter.await_resolution(&self.event)).transpose()?;
        neighbour.ensure_untouched(self.rig)?;
        Ok(made)
    }
}

/// The agent's incident for a pod.
fn incident_of<'a>(rig: &'a Rig, pod: &Pod, cause: &str) -> Result<Administrator<'a>> {
    let event = rig.agent.await_cause(cause, |event| event.volume.pod_uid == pod.uid)?;
    Administrator::on_the_node(rig, &event)
}

/// `mountscope cluster` must report the cause and post it on the object, and `explain` must give it
/// with nothing installed. Each must say all of `parts`.
fn stuck<'a>(
    rig: &'a Rig,
    object: &Object,
    cause: &str,
    parts: &[&str],
) -> Result<Administrator<'a>> {
    let is_about_it = |event: &Event| {
        let EventVolume { namespace, pod, pvc, pv, snapshot, .. } = &event.volume;
        *namespace == object.namespace && [pod, pvc, pv, snapshot].contains(&&object.name)
    };
    let event = rig.checks.await_cause(cause, is_about_it)?;
    ensure!(
        parts.iter().all(|part| event.names(part)),
        "not all of {parts:?} are in {}",
        event.line
    );
    rig.expect_in_description(object, cause)?;
    explained(rig, object, cause, parts)?;
    Ok(Administrator::of_the_cluster(rig, event))
}

/// What `explain` says of the object from the API alone. Its view goes into the corpus.
fn explained(rig: &Rig, object: &Object, cause: &str, parts: &[&str]) -> Result<Event> {
    let names = [&object.kind, &object.namespace, &object.name].map(String::as_str);
    let name = Vec::from_iter(names.into_iter().filter(|name| !name.is_empty())).join("/");
    let stem = format!("{cause}-{}-{}", object.kind.to_lowercase(), object.namespace);
    let file = for_the_corpus(&format!("{}.view", stem.trim_end_matches('-')));
    let save = file.map(|file| format!("--save-view={}", file.display()));
    let args = [
        &["explain", &name, "--agent-namespace=nowhere", "--output=json"],
        save.as_deref().as_slice(),
    ]
    .concat();
    let mut last = String::new();
    let found = eventually::some(&format!("explain to give {cause} with {parts:?}"), || {
        last = rig.laptop().run(&args)?.stdout;
        let is_right =
            |event: &Event| event.cause == cause && parts.iter().all(|part| event.names(part));
        Ok(Event::parse_lines(&last)?.into_iter().find(is_right))
    });
    found.with_context(|| format!("it gave {last}"))
}

fn await_bound(rig: &Rig, claim: &Object) -> Result<()> {
    rig.cluster
        .api
        .await_state(claim, "bound", |claim| claim["status"]["phase"] == "Bound")
        .map(drop)
}

fn with_data(rig: &Rig, name: &str) -> Result<Volume> {
    let volume = rig.blank_volume(name)?;
    ledger::format(volume.device(), &volume.id)?;
    Ok(volume)
}

fn folder_of(pod: &Pod, claim: &Claim) -> PathBuf {
    format!("{KUBELET_ROOT}/pods/{}/volumes/kubernetes.io~csi/{}", pod.uid, claim.volume.pv).into()
}

/// The pod must come to run, with the data of a volume that [`with_data`] made.
fn ensure_whole(rig: &Rig, pod: &Pod, claim: &Claim) -> Result<()> {
    rig.cluster.await_running(pod)?;
    ledger::ensure_whole(&folder_of(pod, claim).join("mount"), &claim.volume.id)
}

fn read(rig: &Rig, object: &Object) -> Result<Value> {
    rig.cluster.api.get(object)?.with_context(|| format!("{} is gone", object.name))
}

fn ensure_refused(rig: &Rig, object: &Object, edit: &Value) -> Result<()> {
    ensure!(rig.cluster.api.patch(object, edit).is_err(), "{edit} is a simpler way");
    Ok(())
}

fn ensure_shows(output: &str, part: &str) -> Result<()> {
    ensure!(output.contains(part), "no {part:?} in: {output}");
    Ok(())
}
