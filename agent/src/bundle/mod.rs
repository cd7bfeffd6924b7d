//! What a driver's vendor asks for, as one archive.

mod aliases;
mod masking;
mod objects;
mod timing;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use anyhow::Result;
use flate2::write::GzEncoder;
use mountscope_core::api;
use mountscope_core::input::journal::Recording;
use mountscope_core::replay;
use serde_json::{Value, json};

use self::aliases::Aliases;
use crate::cluster::client::Kubernetes;
use crate::report::json;
use crate::report::terminal::Style;
use crate::report::text;

const README: &str = "\
events.jsonl       What mountscope reported. events.txt has the same as text.
*.recording        What it observed of one incident. `mountscope replay FILE` gives the event again.
pv-*.json, storageclass-*.json
versions.json

Secrets, tokens that look generated and the names of files are replaced with <redacted>,
and the names of other volumes and workloads with other-N.
";
const BY_TIMING: &str = "Steps and log lines that only timing links to the call are left out, \
    because they may be about another volume.";

#[derive(Default)]
pub struct Bundle {
    pub files: BTreeMap<String, String>,
    /// What it lacks, and why.
    pub gaps: Vec<String>,
    versions: BTreeMap<&'static str, BTreeSet<String>>,
}

/// A name from outside cannot lead out of the archive's directory.
fn file_name(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_ascii_alphanumeric() || "-.".contains(c) { c } else { '_' })
        .take(200)
        .collect()
}

/// Of a pod's several volumes, only those with incidents are the vendor's business.
fn without_bystanders(events: Vec<api::Event>) -> (Vec<api::Event>, Vec<api::Event>) {
    let id =
        |event: &api::Event| event.volume.as_ref().map(|own| (own.driver.clone(), own.id.clone()));
    let troubled: BTreeSet<_> =
        events.iter().filter(|event| !event.incident.is_empty()).map(id).collect();
    events.into_iter().partition(|event| troubled.is_empty() || troubled.contains(&id(event)))
}

impl Bundle {
    pub async fn new(found: api::Explanation, kubernetes: Result<Kubernetes>) -> Result<Self> {
        let api::Explanation { events, recordings, mut neighbours, caveats, .. } = found;
        let (events, bystanders) = without_bystanders(events);
        neighbours.extend(bystanders.into_iter().filter_map(|event| event.volume));
        let mut aliases = Aliases::new(events.iter(), &neighbours);
        let mut bundle = Self { gaps: caveats, ..Self::default() };
        let recordings: Vec<Recording> =
            recordings.iter().filter_map(|own| serde_json::from_str(own).ok()).collect();
        for event in &events {
            let mut recording = recordings.iter().find(|r| r.incident == event.incident).cloned();
            let mut linked = event.clone();
            let has_lost = timing::remove(&mut linked, recording.as_mut());
            if has_lost && !bundle.gaps.iter().any(|gap| gap == BY_TIMING) {
                bundle.gaps.push(BY_TIMING.to_owned());
            }
            let mut shown = json!(linked);
            aliases.apply(&mut shown);
            // The first line is the header.
            let observations = recording.as_mut().and_then(|stored| stored.lines.get_mut(1..));
            let observations = observations.unwrap_or_default();
            observations.iter_mut().for_each(|line| aliases.apply(line));
            masking::apply(&mut shown, observations);
            let shown: api::Event = serde_json::from_value(shown)?;
            *bundle.files.entry("events.jsonl".to_owned()).or_default() += &json::line(&shown);
            *bundle.files.entry("events.txt".to_owned()).or_default() +=
                &(text::event(&shown, Style::default()) + "\n");
            if let Some(api::Volume { driver, driver_version, .. }) = &event.volume {
                bundle.note_version(
                    "driver",
                    if driver_version.is_empty() {
                        String::new()
                    } else {
                        format!("{driver} {driver_version}")
                    },
                );
            }
            match recording {
                Some(recording) => bundle.add_recording(event, recording),
                None if event.incident.is_empty() => {}
                None => bundle
                    .gaps
                    .push(format!("No recording of incident {} was found.", event.incident)),
            }
        }
        match kubernetes {
            Ok(kubernetes) => bundle.add_objects(&kubernetes, &events).await,
            Err(error)
                if events.iter().flat_map(|own| &own.volume).any(|own| !own.pv.is_empty()) =>
            {
                bundle.gaps.push(format!(
                    "The PV, the StorageClass and kubelet's version are left out: {error:#}."
                ))
            }
            Err(_) => {}
        }
        bundle.note_version("bundled_by", crate::VERSION.to_owned());
        Ok(bundle)
    }

    pub fn note_version(&mut self, of: &'static str, version: String) {
        if !version.is_empty() {
            self.versions.entry(of).or_default().insert(version);
        }
    }

    fn add_recording(&mut self, event: &api::Event, recording: Recording) {
        let agent = recording.lines.first().and_then(|header| header["written_by"].as_str());
        self.note_version("agent", agent.unwrap_or_default().to_owned());
        self.note_version("kernel", recording.kernel);
        let lines: String = recording.lines.iter().map(json::line).collect();
        let mut gives_cause = false;
        if replay::replay(lines.as_bytes(), |own| gives_cause |= own.cause == event.cause).is_err()
            || !gives_cause
        {
            self.gaps.push(format!("The recording of incident {} does not replay to {}, because that cause rests on other calls, on earlier ones, or on what is left out.", event.incident, event.cause));
        }
        self.files.insert(format!("{}.recording", file_name(&event.incident)), lines);
    }

    fn add_object(&mut self, kind: &str, name: &str, object: Result<Value>) {
        match object {
            Ok(object) => drop(self.files.insert(
                format!("{}-{}.json", kind.to_lowercase(), file_name(name)),
                format!("{object:#}\n"),
            )),
            Err(error) => self.gaps.push(format!("The {kind} {name} is left out: {error:#}.")),
        }
    }

    async fn add_objects(&mut self, kubernetes: &Kubernetes, events: &[api::Event]) {
        let volumes = || events.iter().filter_map(|event| event.volume.as_ref());
        let mut classes = BTreeSet::new();
        for name in
            volumes().map(|own| &own.pv).filter(|pv| !pv.is_empty()).collect::<BTreeSet<_>>()
        {
            let (pv, class) = match objects::pv(kubernetes, name).await {
                Ok((pv, class)) => (Ok(pv), class),
                Err(error) => (Err(error), None),
            };
            self.add_object("PV", name, pv);
            classes.extend(class);
        }
        // A claim that was never provisioned has no PV to name its class.
        for own in volumes().filter(|own| own.pv.is_empty() && !own.pvc.is_empty()) {
            let claim = kubernetes
                .get_in::<k8s_openapi::api::core::v1::PersistentVolumeClaim>(
                    &own.namespace,
                    &own.pvc,
                )
                .await;
            classes.extend(claim.ok().flatten().and_then(|claim| claim.spec?.storage_class_name));
        }
        for name in classes {
            self.add_object("StorageClass", &name, objects::class(kubernetes, &name).await);
        }
        for node in events
            .iter()
            .map(|event| &event.node)
            .filter(|node| !node.is_empty())
            .collect::<BTreeSet<_>>()
        {
            match objects::versions(kubernetes, node).await {
                Ok(versions) => {
                    versions.into_iter().for_each(|(of, version)| self.note_version(of, version))
                }
                Err(error) => self
                    .gaps
                    .push(format!("The version of kubelet on {node} is left out: {error:#}.")),
            }
        }
        if let Ok(server) = kubernetes.read(kubernetes.client.apiserver_version()).await {
            self.note_version("kubernetes", server.git_version);
        }
    }

    pub fn write(&self, to: impl Write) -> io::Result<()> {
        let gaps: String = self
            .gaps
            .iter()
            .map(|gap| format!("\n{}\n", crate::report::terminal::printable(gap)))
            .collect();
        let joined = |all: &BTreeSet<String>| Vec::from_iter(all.iter().cloned()).join(", ");
        let versions: BTreeMap<_, _> =
            self.versions.iter().map(|(of, all)| (*of, joined(all))).collect();
        let last = [
            ("README.txt".to_owned(), README.to_owned() + &gaps),
            ("versions.json".to_owned(), format!("{:#}\n", json!(versions))),
        ];
        let mut archive = tar::Builder::new(GzEncoder::new(to, flate2::Compression::default()));
        for (name, text) in self.files.clone().into_iter().chain(last) {
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            header.set_mode(0o644);
            header.set_mtime(std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
            archive.append_data(
                &mut header,
                format!("mountscope-bundle/{name}"),
                text.as_bytes(),
            )?;
        }
        archive.into_inner()?.finish()?.flush()
    }
}
