//! Judging what mountscope says of an incident, in each place where a user would look.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use heck::ToUpperCamelCase;
use serde_json::Value;
use test_node::agent::{Event, SharedAgent};
use test_node::cluster::{Claim, CsiDriver, NODE, Object, Pod};
use test_node::lab::eventually;
use test_node::lab::http::text;

use crate::rig::{ATTACHING, PLAIN, Rig};

pub const RESOLVED: &str = "MountscopeResolved";
const LONGEST_MESSAGE: usize = 1024;

/// An incident that has been reported as it should be.
pub struct Incident<'a> {
    rig: &'a Rig,
    reporter: &'a SharedAgent,
    /// The object that has its Events.
    subject: Object,
    pub event: Event,
}

impl Rig {
    /// The agent must report this for the pod's claim: on stdout, in `explain`, and on the pod.
    pub fn expect_on_pod(
        &self,
        pod: &Pod,
        claim: &Claim,
        kind: &str,
        cause: &str,
    ) -> Result<Incident<'_>> {
        let incident = self.expect_on_pod_alone(pod, kind, cause)?;
        let (volume, line) = (&incident.event.volume, &incident.event.line);
        ensure!(
            (&volume.pvc, &volume.pv) == (&claim.object.name, &claim.volume.pv)
                && (&volume.driver, &volume.id) == (&claim.driver, &claim.volume.id),
            "wrong names in {line}"
        );
        let is_called =
            incident.event.call.is_some() && [PLAIN, ATTACHING].contains(&&*claim.driver);
        let plugin = CsiDriver::new(&claim.driver).pod().full_name();
        ensure!(!is_called || incident.event.plugin_pod == plugin, "no {plugin} in {line}");
        await_explanation(|| self.explain(&claim.object.full_name()), cause, &[])?;
        Ok(incident)
    }

    /// The same where no one claim is to blame.
    pub fn expect_on_pod_alone(&self, pod: &Pod, kind: &str, cause: &str) -> Result<Incident<'_>> {
        let about = |event: &Event| {
            (&event.volume.namespace, &event.volume.pod)
                == (&pod.object.namespace, &pod.object.name)
        };
        let incident = self.expect(&self.agent, &pod.object, kind, cause, about)?;
        let event = &incident.event;
        ensure!(
            event.volume.pod_uid == pod.uid && event.node == NODE,
            "wrong names in {}",
            event.line
        );
        ensure!(incident.posted()?["involvedObject"]["uid"] == *pod.uid, "posted on another pod");
        await_explanation(|| self.explain(&pod.object.full_name()), cause, &[])?;
        self.expect_from_laptop(pod, cause)?;
        Ok(incident)
    }

    /// `mountscope cluster` must report this for a claim that has no volume yet.
    pub fn expect_pending(&self, claim: &Object) -> Result<Incident<'_>> {
        self.expect(&self.checks, claim, "stalled", "provisioning_stalled", |event| {
            (&event.volume.namespace, &event.volume.pvc) == (&claim.namespace, &claim.name)
        })
    }

    /// `mountscope cluster` must report this for an attachment of the claim's volume.
    pub fn expect_on_attachment(
        &self,
        attachment: &Object,
        claim: &Claim,
        kind: &str,
        cause: &str,
    ) -> Result<Incident<'_>> {
        let about = |event: &Event| event.volume.pv == claim.volume.pv;
        let incident = self.expect(&self.checks, attachment, kind, cause, about)?;
        ensure!(
            incident.event.volume.driver == claim.driver,
            "wrong driver in {}",
            incident.event.line
        );
        Ok(incident)
    }

    /// With no agent, and only the right to read.
    pub fn expect_from_laptop(&self, pod: &Pod, cause: &str) -> Result<()> {
        let name = pod.object.full_name();
        let args = ["explain", &name, "--output", "json", "--kubeconfig", &self.laptop_kubeconfig];
        await_explanation(|| self.away_from_the_node(&args), cause, &[]).context("from a laptop")
    }

    /// `kubectl describe` must show the cause.
    pub fn expect_in_description(&self, object: &Object, cause: &str) -> Result<()> {
        let reason = cause.to_upper_camel_case();
        let posted = self.cluster.api.await_event(object, &reason, "")?;
        let message = text(&posted["message"]);
        ensure!(posted["type"] == "Warning", "not a warning: {posted}");
        ensure!(
            (1..=LONGEST_MESSAGE).contains(&message.len()),
            "{} bytes: {message}",
            message.len()
        );
        let Object { kind, name, namespace, .. } = object;
        let page = self.cluster.kubectl(&["describe", kind, name, "--namespace", namespace])?;
        ensure!(page.contains(&reason), "no {reason} in:\n{page}");
        Ok(())
    }

    pub fn explain(&self, name: &str) -> Command {
        self.mountscope.command(&["explain", name, "--output", "json"])
    }

    fn expect<'a>(
        &'a self,
        reporter: &'a SharedAgent,
        subject: &Object,
        kind: &str,
        cause: &str,
        about: impl Fn(&Event) -> bool,
    ) -> Result<Incident<'a>> {
        let event = reporter.await_cause(cause, about)?;
        let filled = [&event.incident, &event.since, &event.summary, &event.advice];
        ensure!(filled.iter().all(|field| !field.is_empty()), "a field is missing: {}", event.line);
        ensure!(event.kind == kind, "expected the kind {kind}: {}", event.line);
        reporter.await_metric("incidents_open", &[("kind", kind), ("cause", cause)], |open| {
            open >= 1.0
        })?;
        self.expect_in_description(subject, cause)?;
        Ok(Incident { rig: self, reporter, subject: subject.clone(), event })
    }
}

impl Incident<'_> {
    /// The summary or advice must name each. The agent may learn of one after it wrote its line.
    pub fn naming(self, culprits: &[&str]) -> Result<Self> {
        let Event { incident, cause, line, .. } = &self.event;
        if !culprits.iter().all(|culprit| self.event.names(culprit)) {
            let missing = || format!("not all of {culprits:?} are named in {line}");
            ensure!(std::ptr::eq(self.reporter, &self.rig.agent), missing());
            await_explanation(|| self.rig.explain(incident), cause, culprits)
                .with_context(missing)?;
        }
        Ok(self)
    }

    /// Its one Kubernetes Event: a repeat must count on that, and make no other.
    pub fn posted(&self) -> Result<Value> {
        let mut all =
            self.rig.cluster.api.events(&self.subject, &self.event.cause.to_upper_camel_case())?;
        ensure!(all.len() == 1, "expected one Event, found {}", Value::from(all));
        Ok(all.remove(0))
    }

    /// The sum of a metric over the series of this incident's claim.
    pub fn metric(&self, name: &str) -> Result<f64> {
        let Event { cause, volume, .. } = &self.event;
        let labels = [
            ("cause", &**cause),
            ("workload_namespace", &volume.namespace),
            ("workload_pvc", &volume.pvc),
        ];
        Ok(self.reporter.metrics()?.sum(name, &labels))
    }

    /// The lines that its reporter has written about it since it last started.
    pub fn lines(&self) -> Result<Vec<Event>> {
        self.reporter.events(|event| event.incident == self.event.incident)
    }

    /// It must end, and say so on its object.
    pub fn expect_resolved(&self) -> Result<()> {
        self.reporter.await_resolution(&self.event)?;
        let posted = self.rig.cluster.api.await_event(&self.subject, RESOLVED, "")?;
        ensure!(posted["type"] == "Normal", "not normal: {posted}");
        Ok(())
    }

    /// It must end, though its object is no longer there to be told.
    pub fn expect_ended(&self) -> Result<()> {
        self.reporter.await_resolution(&self.event).map(drop)
    }

    pub fn expect_abandoned(&self) -> Result<()> {
        let end = self.reporter.await_resolution(&self.event)?;
        ensure!(end.reason == "workload_gone", "wrong reason: {}", end.line);
        Ok(())
    }
}

fn await_explanation(explain: impl Fn() -> Command, cause: &str, culprits: &[&str]) -> Result<()> {
    let mut last = String::new();
    eventually::holds(&format!("explain to give {cause}"), || {
        let output = explain().output()?;
        last = format!("{output:?}");
        let events = Event::parse_lines(&String::from_utf8(output.stdout)?)?;
        let is_open = |event: &&Event| event.cause == cause && event.kind != "resolved";
        let names_all = |event: &Event| culprits.iter().all(|culprit| event.names(culprit));
        Ok(output.status.success() && events.iter().filter(is_open).any(names_all))
    })
    .with_context(|| format!("it gave {last}"))
}
