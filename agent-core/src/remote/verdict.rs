//! The objects' open incidents, a verdict on each pod or claim that has none, and what is over.

use std::collections::BTreeSet;

use super::name::Resource;
use super::objects::{Claim, Pod};
use super::{MAX_PODS, Question, View, Warning, open, overview};
use crate::api;
use crate::cause::Kind;
use crate::health::{Check, Health, health, is_about, not_checked};
use crate::time::{format_date, format_duration};

pub(super) struct Judge<'a> {
    view: &'a View,
    question: &'a Question,
    open: Vec<api::Event>,
    pub caveats: Vec<String>,
    /// The namespace and UID of each object whose last Warning was looked for.
    pub quoted: BTreeSet<(String, String)>,
}

impl<'a> Judge<'a> {
    pub fn new(view: &'a View, question: &'a Question) -> Self {
        let open = open::incidents(view);
        Self { view, question, open, caveats: Vec::new(), quoted: BTreeSet::new() }
    }

    pub fn verdicts(&mut self) -> Vec<api::Event> {
        let (View { objects, lines, .. }, asked) = (self.view, self.question.node.as_ref());
        let mut events: Vec<api::Event> = self.open.clone();
        if let Some(other) = &objects.other {
            let is_needed = events.is_empty() || other.resource != Resource::Snapshot;
            events.splice(..0, is_needed.then(|| overview::of(self.view, other, &self.open)));
            events.extend(overview::findings(self.view, other, &self.open));
            return events;
        }
        events.splice(
            ..0,
            objects
                .workload
                .iter()
                .map(|(state, is_whole)| overview::of_workload(self.view, state, *is_whole)),
        );
        let is_asked =
            |pod: &&Pod| !objects.is_volume || asked.is_none_or(|node| *node == pod.node);
        for pod in objects.pods.iter().filter(is_asked).take(MAX_PODS) {
            if let Some(asked) = asked.filter(|node| !pod.node.is_empty() && **node != pod.node) {
                self.caveats.push(format!(
                    "The pod is on {}, but only {asked} was asked. Run this again without --node.",
                    pod.node
                ));
            }
            events.extend(self.of_pod(pod));
        }
        if objects.pods.len() > MAX_PODS {
            let count = objects.pods.len();
            self.caveats.push(format!("Only {MAX_PODS} of the {count} pods were checked."));
        }
        if events.iter().all(|event| event.kind == Kind::Overview.to_string()) {
            match (objects.claims.first(), &objects.pv) {
                (Some(claim), _) if objects.pods.is_empty() => events.push(self.of_unused(claim)),
                (None, Some(pv)) => {
                    let volume = api::Volume { pv: pv.clone(), ..api::Volume::default() };
                    let summary = match objects.is_released {
                        true => {
                            "The PV is Released: its claim was deleted, and it still has that claim's data. No new claim is bound to it."
                        }
                        false => "The PV has no claim, so there is no mount to check.",
                    };
                    events.push(self.unknown(volume, "", summary.to_owned()));
                }
                _ => {}
            }
        }
        let is_over =
            |line: &&api::Event| self.open.iter().all(|open| open.incident != line.incident);
        let resolved =
            lines.iter().filter(|line| line.kind == Kind::Resolved.to_string()).filter(is_over);
        events.extend(resolved.filter(|line| objects.concerns(line)).cloned());
        events
    }

    fn unknown(&self, volume: api::Volume, node: &str, summary: String) -> api::Event {
        api::Event {
            schema: api::SCHEMA,
            time: self.view.time.clone(),
            node: node.to_owned(),
            kind: Kind::Unknown.to_string(),
            summary,
            volume: Some(volume),
            ..api::Event::default()
        }
    }

    fn last_warning(&mut self, namespace: &str, uid: &str) -> String {
        self.quoted.insert((namespace.to_owned(), uid.to_owned()));
        let Some(Warning { age, reason, message }) = self.view.warnings.get(uid) else {
            return String::new();
        };
        format!(" Kubernetes' last Warning, {} ago, was {reason}: {message}", format_duration(*age))
    }

    fn of_pod(&mut self, pod: &Pod) -> Vec<api::Event> {
        let (troubled, others): (Vec<_>, Vec<_>) = (self.view.objects.volumes_of(pod).into_iter())
            .partition(|volume| self.open.iter().any(|event| is_about(volume, event)));
        if pod.has_its_volumes() && !others.is_empty() {
            return others.into_iter().flat_map(|volume| self.of_mount(pod, volume)).collect();
        }
        if !troubled.is_empty() || self.open.iter().any(|event| pod.is_named_in(event)) {
            return Vec::new();
        }
        vec![self.of_unexplained(pod)]
    }

    fn of_unexplained(&mut self, pod: &Pod) -> api::Event {
        let objects = &self.view.objects;
        let has_no_volume = pod.claims.is_empty() && pod.summary.volumes().is_empty();
        let finding = if has_no_volume {
            "It has no claim and no CSI volume"
        } else if objects.is_volume {
            "mountscope has reported no open incident for this volume, but the pod may have others"
        } else {
            "mountscope has reported no open incident for it"
        };
        let mut warning = self.last_warning(&pod.summary.namespace, &pod.summary.uid);
        let last = self.view.warnings.get(&pod.summary.uid);
        if !pod.node.is_empty() && last.is_some_and(|last| last.reason == "FailedScheduling") {
            warning.clear();
        }
        let mut summary = format!("The pod is {}. {finding}.{warning}", pod.status());
        // The scheduler says only that some claim is not bound.
        if let Some(Claim { namespace, name, uid, .. }) =
            objects.claims.iter().find(|it| it.pv.is_empty())
        {
            let (start, warning) =
                (summary.trim_end_matches('.'), self.last_warning(namespace, uid));
            summary = format!("{start}. The claim {name} is not bound to a PV.{warning}");
        }
        let mut event = self.unknown(pod.names(), &pod.node, summary);
        if !has_no_volume && pod.phase == "Pending" {
            event.advice =
                "A wait is reported only once it has lasted a while. `mountscope doctor` \
                            checks the drivers now."
                    .to_owned();
        }
        event
    }

    /// Only a note in the log of an agent that is ready shows that the mount was checked.
    fn of_mount(&mut self, pod: &Pod, volume: api::Volume) -> Vec<api::Event> {
        let View { lines, heard, .. } = self.view;
        let is_heard = heard.contains(&pod.node);
        let latest = |operation: &str| {
            let mut notes = lines.iter().filter(|line| is_heard && line.incident.is_empty());
            notes.rfind(|it| {
                it.operation == operation && pod.is_named_in(it) && is_about(&volume, it)
            })
        };
        let Some(note) = latest("use") else {
            let why = match is_heard {
                true => "the agent's log does not show that this volume's mount was checked",
                false => "whether this volume works could not be checked",
            };
            let summary = format!(
                "The pod is {}, and mountscope has reported no open incident for it, but {why}.",
                pod.status()
            );
            return vec![self.unknown(volume, &pod.node, summary)];
        };
        // A mount can be checked before its pod's name is known.
        let named = |note: &api::Event| {
            let api::Volume { namespace, pod, pvc, .. } = volume.clone();
            api::Volume { namespace, pod, pvc, ..note.volume.clone().unwrap_or_default() }
        };
        let summary = format!(
            "Checked at {}. {} The agent is running, and has no open incident for it.",
            format_date(&note.time),
            note.summary
        );
        let mut checks = note.checks.clone();
        // The agent learns of an expansion only when kubelet begins its part.
        let claim = self.view.objects.claims.iter().find(|claim| claim.name == volume.pvc);
        let check = match (note.kind.parse(), claim.and_then(|claim| claim.shortfall.as_ref())) {
            (Ok(Kind::Healthy), None) => Check::Passed,
            (Ok(Kind::Healthy), Some((capacity, asked))) => {
                let owed = format!("The claim asks for {asked}, and still has {capacity}.");
                checks.retain(|check| check.name != "size");
                checks.push(not_checked("size", &owed));
                Check::Inconclusive(owed + &self.expansion_on_node(pod))
            }
            _ => Check::Inconclusive(summary.clone()),
        };
        let verdict = health(&named(note), check, lines);
        let start = latest("start").filter(|_| verdict == Health::Healthy);
        let start = start.map(|start| api::Event { volume: Some(named(start)), ..start.clone() });
        let checked = api::Event { summary, checks, volume: Some(named(note)), ..note.clone() };
        std::iter::once(verdict.apply(checked)).chain(start).collect()
    }

    /// kubelet can refuse its part without a call, as when a Secret is missing, and no agent sees that.
    fn expansion_on_node(&mut self, pod: &Pod) -> String {
        let warning = self.last_warning(&pod.summary.namespace, &pod.summary.uid);
        match self.view.warnings.get(&pod.summary.uid) {
            Some(last) if last.reason.ends_with("ResizeFailed") => warning,
            _ => " After the controller's part of an expansion, kubelet does the node's within about two minutes.".to_owned(),
        }
    }

    fn of_unused(&mut self, claim: &Claim) -> api::Event {
        let Claim { namespace, name, uid, pv, phase, .. } = claim.clone();
        let wait = match pv.is_empty() && phase == "Pending" {
            true => " It waits for a PV, or for its first pod if its class says so.",
            false => "",
        };
        let summary = format!(
            "The claim is {phase}, and no pod uses it, so there is no mount to check.{wait}{}",
            self.last_warning(&namespace, &uid)
        );
        self.unknown(api::Volume { namespace, pvc: name, pv, ..Default::default() }, "", summary)
    }
}
