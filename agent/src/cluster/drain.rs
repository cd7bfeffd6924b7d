//! Which volumes would be left attached if a node were deleted now.
//!
//! A node's status drops a volume before it is detached, so only its VolumeAttachment tells.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::storage::v1::{CSIDriver, CSINode, VolumeAttachment};
use kube::{Api, ResourceExt};
use mountscope_core::cause::Cause;
use mountscope_core::input::workload::{Pod, PodState};

use super::attachment_name;
use super::client::Kubernetes;
use super::inquiry::Inquirer;
use super::node::{self, NodeWatch};
use crate::api::{self, Remaining};

/// By driver and handle.
#[derive(Default)]
struct Tally(BTreeMap<(String, String), Remaining>);

impl Tally {
    fn entry(&mut self, volume: &api::Volume) -> &mut Remaining {
        let remaining = self.0.entry((volume.driver.clone(), volume.id.clone())).or_default();
        if remaining.volume.as_ref().is_none_or(|known| known.pv.is_empty()) {
            remaining.volume =
                Some(api::Volume { pod: String::new(), pod_uid: String::new(), ..volume.clone() });
        }
        remaining
    }

    /// The node lists its volumes as `kubernetes.io/csi/DRIVER^HANDLE`.
    fn add_node(&mut self, node: &core::Node) {
        let volume = |name: &str| {
            let (driver, id) = name.strip_prefix("kubernetes.io/csi/")?.split_once('^')?;
            Some(api::Volume { driver: driver.to_owned(), id: id.to_owned(), ..Default::default() })
        };
        let status = node.status.clone().unwrap_or_default();
        status
            .volumes_attached
            .iter()
            .flatten()
            .filter_map(|own| volume(&own.name))
            .for_each(|volume| self.entry(&volume).attached = true);
        status
            .volumes_in_use
            .iter()
            .flatten()
            .filter_map(|name| volume(name))
            .for_each(|volume| self.entry(&volume).staged = true);
    }

    fn add_users(&mut self, pods: &[Pod]) {
        for pod in pods.iter().filter(|pod| pod.state != PodState::Gone) {
            for volume in pod.volumes() {
                if self.0.contains_key(&(volume.driver.clone(), volume.handle.clone())) {
                    let remaining = self.entry(&pod.names(volume));
                    let users = if pod.of_daemon_set {
                        &mut remaining.daemon_set_pods
                    } else {
                        &mut remaining.pods
                    };
                    users.push(format!("{}/{}", pod.namespace, pod.name));
                }
            }
        }
    }

    fn has(&self, driver: &str) -> bool {
        self.0.keys().any(|(own, _)| own == driver)
    }

    fn finish(self, driver: &str, doubt: Result<()>) -> api::Drain {
        let wanted = self.0.into_iter().filter(|((own, _), _)| driver.is_empty() || own == driver);
        api::Drain {
            remaining: wanted.map(|(_, remaining)| remaining).collect(),
            doubt: doubt.err().map(|error| format!("{error:#}")).unwrap_or_default(),
        }
    }
}

fn no_such(driver: &str) -> String {
    format!("no driver is named {driver}; check the spelling")
}

/// A misspelt driver has no volumes either.
async fn ensure_exists(kubernetes: &Kubernetes, driver: &str, node: &str) -> Result<()> {
    if driver.is_empty() || kubernetes.get::<CSIDriver>(driver).await?.is_some() {
        return Ok(());
    }
    // A driver need not have that object.
    let mut is_registered = false;
    let take =
        |own: CSINode| is_registered |= own.spec.drivers.iter().any(|own| own.name == driver);
    kubernetes
        .list(Api::all(kubernetes.client.clone()), &format!("metadata.name={node}"), take)
        .await
        .with_context(|| no_such(driver))?;
    is_registered.then_some(()).with_context(|| no_such(driver))
}

/// As the node's agent sees it. Without the API, every mounted volume counts, and `unseen` says why
/// there may be more.
pub async fn on_this_node(
    watch: Option<&NodeWatch>,
    status: &api::Status,
    driver: &str,
    unseen: impl Future<Output = Result<()>>,
) -> api::Drain {
    let mut tally = Tally::default();
    let mounted = status.volumes.iter().filter_map(|status| status.volume.as_ref());
    // Detaching a volume whose filesystem has outlived its unmount loses what that has not written.
    let is_left = |event: &&api::Event| {
        matches!(event.cause.parse(), Ok(Cause::MountLeaked | Cause::StillMounted))
    };
    let mounted = mounted
        .chain(status.incidents.iter().filter(is_left).filter_map(|event| event.volume.as_ref()));
    let names = status
        .plugins
        .iter()
        .map(|own| &own.driver)
        .chain(status.registrations.iter().map(|own| &own.driver));
    let is_known = driver.is_empty()
        || names.chain(mounted.clone().map(|own| &own.driver)).any(|own| own == driver);
    let Some(watch) = watch else {
        mounted.for_each(|volume| tally.entry(volume).staged = true);
        return tally.finish(
            driver,
            unseen.await.and(is_known.then_some(()).with_context(|| no_such(driver))),
        );
    };
    let asked = async {
        let is_inline = |volume: &api::Volume| !volume.pod.is_empty() && volume.pvc.is_empty();
        for volume in mounted.filter(|volume| !volume.driver.is_empty() && !is_inline(volume)) {
            tally.entry(volume).staged = true;
            if !watch.inquirer.driver_attaches(&volume.driver).await? {
                tally.0.remove(&(volume.driver.clone(), volume.id.clone()));
            }
        }
        tally.add_node(
            &watch
                .kubernetes
                .get(&watch.node)
                .await?
                .with_context(|| format!("there is no node {}", watch.node))?,
        );
        for volume in watch.remembered_volumes() {
            let is_counted = tally
                .0
                .get(&(volume.driver.clone(), volume.id.clone()))
                .is_some_and(|known| known.attached);
            let name = attachment_name(&volume.driver, &volume.id, &watch.node);
            if is_counted
                || (watch.inquirer.driver_attaches(&volume.driver).await?
                    && watch.kubernetes.get::<VolumeAttachment>(&name).await?.is_some())
            {
                tally.entry(&volume).attached = true;
            }
        }
        watch.forget_volumes(|volume| {
            tally.0.contains_key(&(volume.driver.clone(), volume.id.clone()))
        });
        if is_known || tally.has(driver) {
            Ok(())
        } else {
            ensure_exists(&watch.kubernetes, driver, &watch.node).await
        }
    };
    let doubt = asked.await;
    tally.add_users(&watch.pods());
    tally.finish(driver, doubt)
}

/// From the API alone. All attachments are listed only when none that is known remains.
pub struct FromAnywhere {
    kubernetes: Kubernetes,
    inquirer: Inquirer,
    node: String,
    attachments: BTreeMap<String, api::Volume>,
    has_seen_driver: bool,
}

impl FromAnywhere {
    pub fn new(kubernetes: Kubernetes, node: String) -> Self {
        Self {
            inquirer: Inquirer::new(kubernetes.clone(), node.clone()),
            kubernetes,
            node,
            attachments: BTreeMap::new(),
            has_seen_driver: false,
        }
    }

    /// Finding the pods costs two requests for each claim, so it is left for the last look.
    pub async fn check(&mut self, driver: &str, with_users: bool) -> api::Drain {
        let mut tally = Tally::default();
        let doubt = self.count(&mut tally, driver, with_users).await;
        tally.finish(driver, doubt)
    }

    async fn count(&mut self, tally: &mut Tally, driver: &str, with_users: bool) -> Result<()> {
        let node = self.kubernetes.get::<core::Node>(&self.node).await?;
        node.iter().for_each(|node| tally.add_node(node));
        for name in self.attachments.keys().cloned().collect::<Vec<_>>() {
            if self.kubernetes.get::<VolumeAttachment>(&name).await?.is_none() {
                self.attachments.remove(&name);
            }
        }
        if self.attachments.is_empty() || with_users {
            self.list_attachments(driver).await?;
        }
        self.attachments.values().for_each(|volume| tally.entry(volume).attached = true);
        self.has_seen_driver |= tally.has(driver);
        for (key, remaining) in tally.0.clone() {
            if !remaining.attached && !self.inquirer.driver_attaches(&key.0).await? {
                tally.0.remove(&key);
            }
        }
        if with_users && !tally.0.is_empty() {
            tally.add_users(&self.pods().await?);
        }
        node.with_context(|| format!("there is no node {}", self.node))?;
        if !self.has_seen_driver {
            ensure_exists(&self.kubernetes, driver, &self.node).await?;
        }
        Ok(())
    }

    async fn list_attachments(&mut self, driver: &str) -> Result<()> {
        let mut own = Vec::new();
        let is_wanted = |attachment: &VolumeAttachment| {
            attachment.spec.node_name == self.node
                && [&*attachment.spec.attacher, ""].contains(&driver)
        };
        self.kubernetes
            .list(Api::all(self.kubernetes.client.clone()), "", |attachment| {
                own.extend(Some(attachment).filter(is_wanted))
            })
            .await?;
        for attachment in own {
            let (name, pv) = (
                attachment.name_any(),
                attachment.spec.source.persistent_volume_name.unwrap_or_default(),
            );
            let (volume, _) =
                super::details::names_of_pv(&self.kubernetes, &attachment.spec.attacher, &pv)
                    .await?;
            let id = if volume.id.is_empty() { name.clone() } else { volume.id.clone() };
            self.attachments.insert(name, api::Volume { id, ..volume });
        }
        Ok(())
    }

    async fn pods(&self) -> Result<Vec<Pod>> {
        let mut found = Vec::new();
        let own = format!("spec.nodeName={}", self.node);
        self.kubernetes
            .list(Api::all(self.kubernetes.client.clone()), &own, |pod| {
                found.push((node::summary(&pod), node::volumes_of(&pod).0))
            })
            .await?;
        let mut pods = Vec::new();
        for (pod, claims) in found {
            let mut volumes = Vec::new();
            for claim in claims {
                volumes
                    .extend(node::look_up_claim(&self.kubernetes, &pod.namespace, &claim).await?);
            }
            pods.push(Pod { volumes: Some(volumes), ..pod });
        }
        Ok(pods)
    }
}
