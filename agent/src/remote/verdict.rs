//! What can be said of a pod or a claim that has no open incident.

use anyhow::Result;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use mountscope_core::api;
use mountscope_core::cause::Kind;
use mountscope_core::input::workload::PodState;
use mountscope_core::time::{format_date, format_duration};

use super::Remote;
use super::agents::node_of;
use super::objects::{Objects, pv_of};
use crate::cluster::client::if_allowed;
use crate::cluster::{events, node};
use crate::event_log::event_time;

fn unknown(volume: api::Volume, node: &str, summary: String) -> api::Event {
    api::Event {
        schema: api::SCHEMA,
        time: event_time(Timestamp::now()),
        node: node.to_owned(),
        kind: Kind::Unknown.to_string(),
        summary,
        volume: Some(volume),
        ..api::Event::default()
    }
}

/// Much as `kubectl get pods` shows it.
fn phase(pod: &Pod) -> String {
    let status = pod.status.clone().unwrap_or_default();
    let containers =
        status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let reason = containers
        .filter_map(|own| own.state.as_ref()?.waiting.as_ref()?.reason.as_ref())
        .min_by_key(|reason| !cannot_create_container(reason));
    match (status.phase.as_deref().unwrap_or("Pending"), reason) {
        _ if pod.metadata.deletion_timestamp.is_some() => "Terminating".to_owned(),
        (phase, Some(reason)) => format!("{phase} ({reason})"),
        (phase, None) => phase.to_owned(),
    }
}

/// kubelet makes a subPath, and the runtime binds the volume, only as a container is created.
fn cannot_create_container(phase: &str) -> bool {
    ["CreateContainer", "RunContainerError"].iter().any(|reason| phase.contains(reason))
}

fn is_same(wanted: &api::Volume, event: &api::Event) -> bool {
    let is_both = |a: &String, b: &String| !a.is_empty() && a == b;
    event.volume.as_ref().is_some_and(|own| {
        is_both(&wanted.pv, &own.pv)
            || is_both(&wanted.id, &own.id)
            || is_both(&wanted.pvc, &own.pvc)
    })
}

impl Remote {
    async fn last_warning(&self, object: &impl ResourceExt) -> Result<String> {
        let (namespace, uid) =
            (object.namespace().unwrap_or_default(), object.uid().unwrap_or_default());
        let all = if_allowed(events::of(&self.kubernetes, &namespace, "uid", &uid).await)?;
        let last = all.iter().flatten().find(|own| {
            let source = own.source.as_ref().and_then(|source| source.component.as_deref());
            own.type_.as_deref() == Some("Warning") && source != Some("mountscope")
        });
        let quote = last.map(|own| {
            let (age, reason) =
                (format_duration(events::age_of(own)), own.reason.as_deref().unwrap_or_default());
            format!(
                " Kubernetes' last Warning, {age} ago, was {reason}: {}",
                events::redacted(events::message(own))
            )
        });
        Ok(quote.unwrap_or_default())
    }

    /// `notes` are what the node's agent has logged of mounts that it checked, if it is ready and its
    /// log was read. Only such a note makes a volume healthy.
    pub(super) async fn of_pod(
        &self,
        objects: &Objects,
        pod: &Pod,
        open: &[&api::Event],
        notes: Option<&[api::Event]>,
    ) -> Result<Vec<api::Event>> {
        let (own, node, phase) = (node::summary(pod), node_of(pod), phase(pod));
        let of_pod = api::Volume {
            namespace: own.namespace,
            pod: own.name,
            pod_uid: own.uid.clone(),
            ..api::Volume::default()
        };
        let is_pods = |event: &api::Event| {
            event.volume.as_ref().is_some_and(|names| names.pod_uid == own.uid)
        };
        let mut volumes = objects.volumes_of(pod);
        let count = volumes.len();
        volumes.retain(|volume| !open.iter().any(|event| is_same(volume, event)));
        let is_explained = volumes.len() < count || open.iter().any(|event| is_pods(event));
        if own.state != PodState::Started || cannot_create_container(&phase) || count == 0 {
            if is_explained {
                return Ok(Vec::new());
            }
            let finding = match node::volumes_of(pod) == Default::default() {
                true => "It has no claim and no CSI volume",
                false if objects.is_volume => {
                    "mountscope has reported no open incident for this volume, but the pod may have others"
                }
                false => "mountscope has reported no open incident for it",
            };
            let mut summary =
                format!("The pod is {phase}. {finding}.{}", self.last_warning(pod).await?);
            // The scheduler says only that some claim is not bound.
            if let Some(claim) = objects.claims.iter().find(|own| pv_of(own).is_empty()) {
                let (name, warning) = (claim.name_any(), self.last_warning(claim).await?);
                summary = format!(
                    "{}. The claim {name} is not bound to a PV.{warning}",
                    summary.trim_end_matches('.')
                );
            }
            return Ok(vec![unknown(of_pod, node, summary)]);
        }
        let mut verdicts = Vec::new();
        for volume in volumes {
            let about = || {
                notes.into_iter().flatten().filter(|note| is_pods(note) && is_same(&volume, note))
            };
            if about().all(|note| note.operation != "use") {
                let why = match notes {
                    Some(_) => "the agent's log does not show that this volume's mount was checked",
                    None => "whether this volume works could not be checked",
                };
                verdicts.push(unknown(volume, node, format!("The pod is {phase}, and mountscope has reported no open incident for it, but {why}.")));
                continue;
            }
            for mut note in
                about().filter(|note| ["use", "start"].contains(&&*note.operation)).cloned()
            {
                if note.operation == "use" {
                    note.summary = format!(
                        "Checked at {}. {} The agent is running, and has no open incident for it.",
                        format_date(&note.time),
                        note.summary
                    );
                }
                // A mount can be checked before its pod's name is known.
                let api::Volume { namespace, pod, pvc, .. } = volume.clone();
                note.volume = note.volume.map(|names| api::Volume { namespace, pod, pvc, ..names });
                verdicts.push(note);
            }
        }
        Ok(verdicts)
    }

    pub(super) async fn of_unused_claim(
        &self,
        claim: &PersistentVolumeClaim,
    ) -> Result<api::Event> {
        let phase = claim.status.as_ref().and_then(|own| own.phase.as_deref()).unwrap_or("Pending");
        let (namespace, pvc) = (claim.namespace().unwrap_or_default(), claim.name_any());
        let volume =
            api::Volume { namespace, pvc, pv: pv_of(claim).to_owned(), ..api::Volume::default() };
        let warning = self.last_warning(claim).await?;
        Ok(unknown(
            volume,
            "",
            format!(
                "The claim is {phase}, and no pod uses it, so there is no mount to check.{warning}"
            ),
        ))
    }
}

pub fn of_unclaimed(pv: &str) -> api::Event {
    let volume = api::Volume { pv: pv.to_owned(), ..api::Volume::default() };
    unknown(volume, "", "The PV has no claim, so there is no mount to check.".to_owned())
}
