//! Asks why a pod waits. Only a pod that has waited too long costs these requests.

use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::core::v1::{self as core, Event};
use k8s_openapi::api::storage::v1::{CSIDriver, VolumeAttachment};
use mountscope_core::api;
use mountscope_core::input::workload::{Attachment, Inquiry, Pod, PodVolume};

use super::client::Kubernetes;
use super::node::is_ready;
use super::reduce::set_at;
use super::{attachment_name, events, posted};

const DRIVER_LIFETIME: Duration = Duration::from_secs(30);

pub struct Inquirer {
    kubernetes: Kubernetes,
    node: String,
    attaching: Mutex<HashMap<String, (bool, Instant)>>,
    /// The incidents of the last run that the engine has been told of.
    handed_over: Mutex<HashSet<String>>,
}

impl Inquirer {
    pub fn new(kubernetes: Kubernetes, node: String) -> Self {
        Self { kubernetes, node, attaching: Mutex::default(), handed_over: Mutex::default() }
    }

    /// A driver with no CSIDriver object does.
    pub async fn driver_attaches(&self, driver: &str) -> Result<bool> {
        let cache = || self.attaching.lock().unwrap_or_else(PoisonError::into_inner);
        cache().retain(|_, (_, asked)| asked.elapsed() < DRIVER_LIFETIME);
        if let Some((attaches, _)) = cache().get(driver) {
            return Ok(*attaches);
        }
        let attaches = self
            .kubernetes
            .get::<CSIDriver>(driver)
            .await?
            .and_then(|driver| driver.spec.attach_required)
            .unwrap_or(true);
        cache().insert(driver.to_owned(), (attaches, Instant::now()));
        Ok(attaches)
    }

    /// `earlier` is what the agent's last run left open.
    pub async fn about(&self, pod: &Pod, earlier: &[api::Event]) -> Result<Vec<Inquiry>> {
        let all = events::of(&self.kubernetes, &pod.namespace, "uid", &pod.uid).await?;
        let mut inquiries = Vec::new();
        for volume in pod.volumes() {
            let quoted = format!("\"{}\"", volume.name);
            let is_about_it = |message: &str| {
                // There kubelet uses the pod's own names for its volumes.
                let unprocessed = message
                    .split_once("failed to process volumes=[")
                    .and_then(|(_, rest)| rest.split_once(']'));
                let mut names = unprocessed.into_iter().flat_map(|(names, _)| names.split(' '));
                message.contains(&quoted)
                    || names.any(|name| {
                        name == volume.name || volume.names_in_pod.iter().any(|ours| ours == name)
                    })
            };
            let latest = |reasons: &[&str]| {
                all.iter().find(|event| {
                    events::has_reason(event, reasons) && is_about_it(events::message(event))
                })
            };
            let complaint = latest(&["FailedMount", "FailedMapVolume"])
                .map(|event| (events::uncut(events::message(event)), events::age_of(event)));
            let posted = self.earlier_failure(earlier, pod, volume);
            let (attachment, holders) = match self.attachment(volume).await? {
                Attachment::Missing => {
                    self.holder(pod, volume, &all, latest(&["FailedAttachVolume"])).await?
                }
                attachment => (attachment, None),
            };
            inquiries.push(Inquiry {
                volume: volume.name.clone(),
                attachment,
                holders,
                complaint,
                posted,
            });
        }
        Ok(inquiries)
    }

    /// A failed call that the agent's last run left open, and its age. Each is given once.
    fn earlier_failure(
        &self,
        earlier: &[api::Event],
        pod: &Pod,
        volume: &PodVolume,
    ) -> Option<(Box<api::Event>, Duration)> {
        let is_for_it = |names: &api::Volume| names.id == volume.handle && names.pod_uid == pod.uid;
        let line = earlier
            .iter()
            .find(|line| line.call.is_some() && line.volume.as_ref().is_some_and(is_for_it))?;
        let mut handed_over = self.handed_over.lock().unwrap_or_else(PoisonError::into_inner);
        let age = humantime::parse_rfc3339(&line.since).ok().and_then(|since| since.elapsed().ok());
        handed_over
            .insert(line.incident.clone())
            .then(|| (line.clone().into(), age.unwrap_or_default()))
    }

    async fn needs_attachment(&self, volume: &PodVolume) -> Result<bool> {
        Ok(!volume.claim.is_empty()
            && !volume.driver.is_empty()
            && self.driver_attaches(&volume.driver).await?)
    }

    /// In seconds since 1970, or 0 if it has no attachment.
    pub async fn attached_at(&self, volume: &PodVolume) -> Result<i64> {
        if !self.needs_attachment(volume).await? {
            return Ok(0);
        }
        let found = self
            .kubernetes
            .get::<VolumeAttachment>(&attachment_name(&volume.driver, &volume.handle, &self.node))
            .await?;
        Ok(found.map_or(0, |it| {
            set_at(&it, |fields| fields["f:status"]["f:attached"].is_object()).cast_signed()
        }))
    }

    async fn attachment(&self, volume: &PodVolume) -> Result<Attachment> {
        if !self.needs_attachment(volume).await? {
            return Ok(Attachment::NotNeeded);
        }
        let name = attachment_name(&volume.driver, &volume.handle, &self.node);
        let Some(attachment) = self.kubernetes.get::<VolumeAttachment>(&name).await? else {
            return Ok(Attachment::Missing);
        };
        let status = attachment.status.unwrap_or_default();
        Ok(match status.attach_error.and_then(|error| error.message) {
            _ if attachment.metadata.deletion_timestamp.is_some() => Attachment::Detaching,
            _ if status.attached => Attachment::Attached,
            Some(error) => Attachment::Failed(events::uncut(&error)),
            None => Attachment::Unanswered,
        })
    }

    /// Attachments cannot be selected by volume, and listing them all is not for every node to do.
    /// So the other node is taken from a note of `mountscope cluster`'s, or from a pod that
    /// Kubernetes names.
    async fn holder(
        &self,
        pod: &Pod,
        volume: &PodVolume,
        all: &[Event],
        refusal: Option<&Event>,
    ) -> Result<(Attachment, Option<Vec<String>>)> {
        let refusal = refusal.map_or("", events::message);
        let (mut node, mut pods) = posted::holder(all, &volume.name).unzip();
        let other = refusal
            .split("used by pod(s) ")
            .nth(1)
            .and_then(|names| names.split([',', ' ']).next());
        if let (None, Some(other)) = (&node, other) {
            let found = self.kubernetes.get_in::<core::Pod>(&pod.namespace, other).await?;
            // On a node that is lost a pod stays, and is no longer ready.
            pods = found.as_ref().filter(|found| is_ready(found)).map(|_| vec![other.to_owned()]);
            node = found.and_then(|other| other.spec?.node_name);
        }
        let Some(node) = node.filter(|node| *node != self.node) else {
            let is_held = refusal.contains("Multi-Attach")
                || refusal.contains("already exclusively attached")
                || other.is_some();
            return Ok((
                if is_held { Attachment::HeldElsewhere(None) } else { Attachment::Missing },
                None,
            ));
        };
        let still_there = self
            .kubernetes
            .get::<VolumeAttachment>(&attachment_name(&volume.driver, &volume.handle, &node))
            .await?;
        Ok(still_there
            .map_or((Attachment::Missing, None), |_| (Attachment::HeldElsewhere(Some(node)), pods)))
    }
}
