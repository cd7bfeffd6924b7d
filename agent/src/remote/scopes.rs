//! Fetches what is no pod, claim or PV: a node, a driver, a class, a workload, a namespace or a snapshot.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Namespace, Node, PersistentVolumeClaim as Claim, Pod};
use k8s_openapi::api::storage::v1::{CSINode, StorageClass, VolumeAttachment};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::core::Selector;
use mountscope_core::doctor::{self, Installation, Line, Severity};
use mountscope_core::remote::name::{Name, Resource, is_object_name};
use mountscope_core::remote::objects::{Objects, Other};
use mountscope_core::remote::{MAX_PODS, Warning};
use mountscope_core::time::format_duration;
use mountscope_core::words::{counted, listed};
use serde::Deserialize;

use super::Remote;
use crate::cluster::client::if_allowed;
use crate::cluster::events;
use crate::cluster::node::is_ready;
use crate::cluster::reduce::{self, Row};

fn whole(resource: Resource, name: &str, state: String, is_well: bool) -> Other {
    let (namespace, driver, findings) = Default::default();
    Other { resource, namespace, name: name.to_owned(), driver, state, is_well, findings }
}

/// With what `doctor` finds of the driver's controller. `None` if there is no such driver.
fn with_controller(resource: Resource, name: &str, installation: Installation) -> Option<Other> {
    if installation.driver_names().is_empty() && installation.unread.is_empty() {
        return None;
    }
    let mut lines = doctor::examine(&installation);
    lines.retain(|line| line.check != "logs");
    let is_well = lines.iter().all(|line| line.severity == Severity::Ok);
    let findings = lines.iter().filter_map(Line::as_event).collect();
    let rest = lines.iter().filter(|line| line.as_event().is_none()).take(3);
    let sentences =
        rest.flat_map(|line| [&*line.summary, &line.advice]).filter(|it| !it.is_empty());
    let state = Vec::from_iter(sentences).join(" ");
    let driver = installation.only_driver?;
    Some(Other { driver, findings, ..whole(resource, name, state, is_well) })
}

impl Remote {
    /// `None` if the name is not of such a kind.
    pub(super) async fn of_scope(
        &self,
        Name { resource, bare: name, .. }: &Name,
        namespace: &str,
    ) -> Result<Option<Objects>> {
        let Some(resource) = resource.filter(|resource| !resource.is_known_on_node()) else {
            return Ok(None);
        };
        Ok(Some(match resource {
            _ if !is_object_name(&name.to_ascii_lowercase()) => Objects::default(),
            Resource::Namespace => self.of_namespace(name).await?,
            Resource::Snapshot => self.of_snapshot(namespace, name).await?,
            Resource::Node => self.of_node(name).await?,
            Resource::Driver => self.of_driver(name).await?,
            Resource::Class => self.of_class(name).await?,
            Resource::Attachment => self.of_attachment(name).await?,
            _ => self.of_workload(resource, namespace, name).await?,
        }))
    }

    async fn of_node(&self, name: &str) -> Result<Objects> {
        let Some(found) = if_allowed(self.kubernetes.get::<Node>(name).await)? else {
            return Ok(Objects {
                other: Some(whole(
                    Resource::Node,
                    name,
                    "You may not read its Node.".to_owned(),
                    false,
                )),
                ..Objects::default()
            });
        };
        let Some(node) = found else { return Ok(Objects::default()) };
        let is_ready = reduce::readiness(&node).is_some_and(|ready| ready.status == "True");
        let is_cordoned = node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
        let mut state = format!(
            "The node is {}{}.",
            if is_ready { "Ready" } else { "NotReady" },
            if is_cordoned { " and cordoned" } else { "" }
        );
        if let Some(found) = if_allowed(self.kubernetes.get::<CSINode>(name).await)? {
            let drivers =
                listed(found.into_iter().flat_map(|it| it.spec.drivers).map(|driver| driver.name));
            state += &format!(
                " kubelet has registered {}.",
                if drivers.is_empty() { "no driver" } else { &drivers }
            );
        }
        let (mut rows, mut is_well) = (vec![node.reduced()], is_ready);
        let take = |pod: Pod| {
            rows.push(pod.reduced());
            if let Some(broken) =
                reduce::drivers::node_plugin(&pod).and_then(|plugin| plugin.broken)
            {
                state += &format!(
                    " In the plugin's pod {}, the container {} does not run.",
                    pod.key(),
                    broken.name
                );
                is_well = false;
            }
        };
        is_well &= if_allowed(
            self.kubernetes
                .list(self.kubernetes.api(None), &format!("spec.nodeName={name}"), take)
                .await,
        )?
        .is_some();
        Ok(Objects {
            other: Some(whole(Resource::Node, name, state, is_well)),
            rows,
            ..Objects::default()
        })
    }

    async fn of_driver(&self, name: &str) -> Result<Objects> {
        let installation = self.drivers_and_classes().await?.controller_of(name).await?;
        let other = with_controller(Resource::Driver, name, installation);
        Ok(Objects { other, ..Objects::default() })
    }

    async fn of_class(&self, name: &str) -> Result<Objects> {
        let fetch = self.drivers_and_classes().await?;
        let listed = fetch.found.borrow().provisioner_of(name);
        let driver = match listed {
            Some(driver) => driver,
            // The user may be allowed to read it, though not to list all.
            None => match self.kubernetes.get::<StorageClass>(name).await? {
                Some(class) => class.provisioner,
                None => return Ok(Objects::default()),
            },
        };
        let other =
            match with_controller(Resource::Class, name, fetch.controller_of(&driver).await?) {
                Some(other) => {
                    let state = format!("The class's driver is {driver}. {}", other.state);
                    Other { state: state.trim_end().to_owned(), ..other }
                }
                None => whole(
                    Resource::Class,
                    name,
                    format!("Its provisioner {driver} is no CSI driver."),
                    false,
                ),
            };
        Ok(Objects { other: Some(other), ..Objects::default() })
    }

    async fn of_attachment(&self, name: &str) -> Result<Objects> {
        let attachment = self.kubernetes.get::<VolumeAttachment>(name).await?;
        let Some((row, pv)) =
            attachment.and_then(|it| Some((it.reduced(), it.spec.source.persistent_volume_name?)))
        else {
            return Ok(Objects::default());
        };
        let mut objects = match self.kubernetes.get(&pv).await? {
            Some(pv) => self.of_pv(pv).await?,
            None => Objects { is_volume: true, pv: Some(pv), ..Objects::default() },
        };
        objects.rows.push(row);
        Ok(objects)
    }

    /// Its pods that are not ready come first.
    async fn of_workload(
        &self,
        resource: Resource,
        namespace: &str,
        name: &str,
    ) -> Result<Objects> {
        let (kind, group) =
            (format!("{resource:?}"), if resource == Resource::Job { "batch" } else { "apps" });
        let api = Api::<DynamicObject>::namespaced_with(
            self.kubernetes.client.clone(),
            namespace,
            &ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", &kind)),
        );
        let Some(object) = self.kubernetes.read(api.get_opt(name)).await? else {
            return Ok(Objects::default());
        };
        let (spec, status) = (&object.data["spec"], &object.data["status"]);
        let selector = Selector::try_from(LabelSelector::deserialize(&spec["selector"])?)
            .context("its selector is not valid")?;
        let (mut waiting, mut ready, mut counts) = (Vec::new(), Vec::new(), [0, 0]);
        let take = |pod: Pod| {
            counts[usize::from(is_ready(&pod))] += 1;
            let pods = if is_ready(&pod) { &mut ready } else { &mut waiting };
            pods.extend((pods.len() < MAX_PODS).then_some(pod));
        };
        self.kubernetes
            .list_labelled(self.kubernetes.api(Some(namespace)), &selector.to_string(), "", take)
            .await?;
        let wanted = spec["replicas"]
            .as_u64()
            .or(status["desiredNumberScheduled"].as_u64())
            .map_or(counts[0] + counts[1], |count| count as usize);
        let mut state =
            format!("The {kind} has {} of {} ready.", counts[1], counted(wanted, "pod"));
        let conditions = status["conditions"].as_array().into_iter().flatten();
        let refusals = BTreeSet::from_iter(
            conditions
                .filter(|it| it["type"] == "ReplicaFailure")
                .filter_map(|it| it["message"].as_str()),
        );
        state.extend(
            refusals
                .into_iter()
                .map(|message| format!(" Kubernetes says: {}", events::redacted(message))),
        );
        state.extend(
            (counts[0] + counts[1] > MAX_PODS).then(|| format!(" Only {MAX_PODS} were checked.")),
        );
        // A StatefulSet says only there that a quota has refused its claim.
        if counts[0] + counts[1] < wanted
            && let Some(Warning { age, reason, message }) = self
                .last_warning(namespace, object.metadata.uid.as_deref().unwrap_or_default())
                .await?
        {
            state += &format!(
                " Kubernetes' last Warning, {} ago, was {reason}: {message}",
                format_duration(age)
            );
        }
        let objects =
            self.with_claims(waiting.into_iter().chain(ready).take(MAX_PODS).collect()).await?;
        Ok(Objects { workload: Some((state, counts[0] + counts[1] >= wanted)), ..objects })
    }

    async fn of_snapshot(&self, namespace: &str, name: &str) -> Result<Objects> {
        let api = Api::<DynamicObject>::namespaced_with(
            self.kubernetes.client.clone(),
            namespace,
            &reduce::snapshots(),
        );
        let Some(object) = self.kubernetes.read(api.get_opt(name)).await? else {
            return Ok(Objects::default());
        };
        let (snapshot, mut rows) = (reduce::snapshot(&object), vec![object.reduced()]);
        let state = match &snapshot {
            None => "The snapshot is ready to use. What is in it is not checked.",
            Some(snapshot) if snapshot.is_taken => {
                "The backend has taken the snapshot, and has not finished copying it."
            }
            Some(_) => "The snapshot has not been taken yet, and has no error.",
        };
        if let Some(claim) = snapshot.map(|it| it.claim).filter(|claim| is_object_name(claim)) {
            rows.extend(
                self.named::<Claim>(Some(namespace), &claim).await?.iter().map(Row::reduced),
            );
        }
        let other = Other {
            namespace: namespace.to_owned(),
            ..whole(Resource::Snapshot, name, state.to_owned(), false)
        };
        Ok(Objects { other: Some(other), rows, ..Objects::default() })
    }

    async fn of_namespace(&self, name: &str) -> Result<Objects> {
        let (kubernetes, mut rows) = (&self.kubernetes, Vec::new());
        let Some(namespace) = kubernetes.get::<Namespace>(name).await? else {
            return Ok(Objects::default());
        };
        let conditions =
            namespace.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let reasons: Vec<_> = conditions
            .filter(|it| it.status == "True")
            .filter_map(|it| it.message.as_deref())
            .collect();
        let state = match namespace.metadata.deletion_timestamp {
            Some(_) if reasons.is_empty() => "The namespace is Terminating.".to_owned(),
            Some(_) => format!(
                "The namespace is Terminating. Kubernetes says: {}",
                events::redacted(&reasons.join(". "))
            ),
            None => String::new(),
        };
        kubernetes
            .list(kubernetes.api(Some(name)), "", |claim: Claim| rows.push(claim.reduced()))
            .await?;
        kubernetes
            .list(kubernetes.api(Some(name)), "", |pod: Pod| rows.push(pod.reduced()))
            .await?;
        let api = Api::<DynamicObject>::namespaced_with(
            kubernetes.client.clone(),
            name,
            &reduce::snapshots(),
        );
        // A cluster need not have that resource, and the `view` role need not include it.
        let _ = kubernetes.list(api, "", |snapshot| rows.push(snapshot.reduced())).await;
        let other = whole(
            Resource::Namespace,
            name,
            state,
            namespace.metadata.deletion_timestamp.is_none(),
        );
        Ok(Objects { other: Some(other), rows, ..Objects::default() })
    }
}
