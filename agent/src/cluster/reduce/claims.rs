//! Claims and PVs.

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::ResourceExt;
use kube_quantity::ParsedQuantity;
use mountscope_core::input::cluster::{
    Claim, ClusterView, Needs, Request, Requirement, Shape, Source, Volume, Work,
};
use serde_json::Value;

use super::{Row, deletion, qualified_name, set_at, short};

const PROVISIONER: [&str; 2] =
    ["volume.kubernetes.io/storage-provisioner", "volume.beta.kubernetes.io/storage-provisioner"];
/// It outweighs `storageClassName`.
const OLD_CLASS: &str = "volume.beta.kubernetes.io/storage-class";
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
const MAX_LABELS: usize = 16;

fn bytes(quantity: &Quantity) -> Option<f64> {
    ParsedQuantity::try_from(quantity).ok()?.to_bytes_f64()
}

fn shape(
    size: Option<&Quantity>,
    access_modes: &Option<Vec<String>>,
    mode: &Option<String>,
) -> Shape {
    let access_modes = access_modes.iter().flatten().take(4).cloned().collect();
    Shape {
        bytes: size.and_then(bytes).unwrap_or_default() as u64,
        access_modes,
        is_block: mode.as_deref() == Some("Block"),
    }
}

impl Row for core::PersistentVolumeClaim {
    fn key(&self) -> String {
        qualified_name(self)
    }

    fn row(name: String, object: Option<&Self>) -> ClusterView {
        ClusterView::Claim { name, claim: object.map(|object| claim(object.clone())) }
    }
}

fn claim(claim: core::PersistentVolumeClaim) -> Claim {
    let spec = claim.spec.clone().unwrap_or_default();
    let phase = claim.status.as_ref().and_then(|status| status.phase.as_deref());
    let named = spec.volume_name.clone().unwrap_or_default();
    let provisioner = PROVISIONER.iter().find_map(|name| claim.annotations().get(*name));
    let class = claim.annotations().get(OLD_CLASS).or(spec.storage_class_name.as_ref());
    let is_bound = phase == Some("Bound");
    // The annotation is set once a provisioner is to act, so not while a first consumer is awaited.
    let work = match provisioner {
        _ if is_bound => resizing(&claim),
        Some(_) if named.is_empty() => Some(provisioning(&claim, &spec)),
        // The claim gets its PV's name a moment before its phase.
        _ if phase != Some("Lost")
            && claim.annotations().contains_key("pv.kubernetes.io/bind-completed") =>
        {
            None
        }
        _ => {
            let needs = Needs {
                wants_default: class.is_none(),
                pv: short(&named),
                is_lost: phase == Some("Lost"),
                ..needs(&spec)
            };
            Some((Work::Bind(needs), super::created(&claim)))
        }
    };
    let class = short(class.map_or("", String::as_str));
    Claim {
        uid: claim.uid().unwrap_or_default(),
        pv: if is_bound || work.is_none() { named } else { String::new() },
        provisioner: short(provisioner.map_or("", String::as_str)),
        is_for_one_pod: spec.access_modes.iter().flatten().any(|mode| mode == "ReadWriteOncePod"),
        is_short: shortfall(&claim).is_some(),
        deletion: deletion(&claim).map(Box::new),
        request: work.map(|(work, since)| Box::new(Request { class, since, work })),
    }
}

fn needs(spec: &core::PersistentVolumeClaimSpec) -> Needs {
    let selector = spec.selector.clone().unwrap_or_default();
    let labels = selector.match_labels.into_iter().flatten();
    let labels =
        labels.map(|(label, value)| Requirement { label, values: vec![value], is_negated: false });
    let expressions = selector.match_expressions.into_iter().flatten().map(|it| Requirement {
        is_negated: ["NotIn", "DoesNotExist"].contains(&&*it.operator),
        values: it.values.into_iter().flatten().take(MAX_LABELS).collect(),
        label: it.key,
    });
    let size =
        spec.resources.as_ref().and_then(|resources| resources.requests.as_ref()?.get("storage"));
    Needs {
        shape: shape(size, &spec.access_modes, &spec.volume_mode),
        selector: labels.chain(expressions).take(MAX_LABELS).collect(),
        ..Needs::default()
    }
}

fn provisioning(
    claim: &core::PersistentVolumeClaim,
    spec: &core::PersistentVolumeClaimSpec,
) -> (Work, u64) {
    let since = set_at(claim, |fields| {
        let names = fields.pointer("/f:metadata/f:annotations").and_then(Value::as_object);
        let mut names = names.into_iter().flat_map(|names| names.keys());
        names.any(|name| name.ends_with("/storage-provisioner") || name.ends_with(SELECTED_NODE))
    });
    let has_node = claim.annotations().contains_key(SELECTED_NODE);
    let Some(source) = &spec.data_source_ref else {
        return (Work::Provision { has_node, source: None }, since);
    };
    let work = match source.api_group.as_deref().unwrap_or_default() {
        group @ ("" | "snapshot.storage.k8s.io") => {
            // What is in another namespace is not for this one's Events to tell.
            let namespace = claim
                .namespace()
                .filter(|ours| source.namespace.as_ref().is_none_or(|theirs| theirs == ours));
            let source = namespace.map(|namespace| Source {
                is_snapshot: !group.is_empty(),
                namespace,
                name: short(&source.name),
            });
            Work::Provision { has_node, source }
        }
        _ => Work::Populate { kind: short(&source.kind) },
    };
    (work, since)
}

/// What it has and what it asks for, if that is more.
pub fn shortfall(claim: &core::PersistentVolumeClaim) -> Option<(String, String)> {
    let asked = claim.spec.as_ref()?.resources.as_ref()?.requests.as_ref()?.get("storage")?;
    let capacity = claim.status.as_ref()?.capacity.as_ref()?.get("storage")?;
    (bytes(asked)? > bytes(capacity)?).then(|| (capacity.0.clone(), asked.0.clone()))
}

fn resizing(claim: &core::PersistentVolumeClaim) -> Option<(Work, u64)> {
    let (status, (capacity, asked)) = (claim.status.as_ref()?, shortfall(claim)?);
    // The rest is done by kubelet once a pod has the volume, and that node's agent watches it.
    let mut conditions = status.conditions.iter().flatten();
    let mut stages = status.allocated_resource_statuses.iter().flatten();
    let is_nodes_turn = conditions.any(|condition| condition.type_ == "FileSystemResizePending")
        || stages.any(|(_, stage)| stage.starts_with("Node"));
    if is_nodes_turn {
        return None;
    }
    let since = set_at(claim, |fields| {
        fields.pointer("/f:spec/f:resources/f:requests/f:storage").is_some()
    });
    Some((Work::Resize { capacity, asked }, since))
}

impl Row for core::PersistentVolume {
    fn key(&self) -> String {
        self.name_any()
    }

    fn row(name: String, object: Option<&Self>) -> ClusterView {
        ClusterView::Volume { name, volume: object.and_then(volume) }
    }
}

fn volume(pv: &core::PersistentVolume) -> Option<Volume> {
    let (spec, deletion) = (pv.spec.as_ref()?, deletion(pv));
    let phase = pv.status.as_ref().and_then(|status| status.phase.as_deref());
    if phase == Some("Bound") && deletion.is_none() {
        return None;
    }
    let is_released = matches!(phase, Some("Released" | "Failed"));
    let maker = ["pv.kubernetes.io/migrated-to", "pv.kubernetes.io/provisioned-by"]
        .iter()
        .find_map(|name| pv.annotations().get(*name));
    let claim = spec
        .claim_ref
        .as_ref()
        .and_then(|claim| Some(format!("{}/{}", claim.namespace.as_ref()?, claim.name.as_ref()?)));
    Some(Volume {
        uid: pv.uid().unwrap_or_default(),
        class: pv
            .annotations()
            .get(OLD_CLASS)
            .or(spec.storage_class_name.as_ref())
            .cloned()
            .unwrap_or_default(),
        shape: shape(
            spec.capacity.as_ref().and_then(|sizes| sizes.get("storage")),
            &spec.access_modes,
            &spec.volume_mode,
        ),
        labels: pv.labels().clone().into_iter().take(MAX_LABELS).collect(),
        claim: claim.unwrap_or_default(),
        released: is_released
            .then(|| set_at(pv, |fields| fields.pointer("/f:status/f:phase").is_some())),
        deleter: maker
            .filter(|_| spec.persistent_volume_reclaim_policy.as_deref() == Some("Delete"))
            .cloned()
            .unwrap_or_default(),
        deletion,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_resize_is_requested_only_while_it_is_the_resizers_turn() {
        let is_requested = |asked: &str, mut status: Value| {
            (status["capacity"], status["phase"]) = (json!({"storage": "1Gi"}), json!("Bound"));
            let spec = json!({"volumeName": "pv", "resources": {"requests": {"storage": asked}}});
            let object = json!({"metadata": {}, "spec": spec, "status": status});
            claim(serde_json::from_value(object).unwrap()).request.is_some()
        };
        for more in ["2Gi", "1100M", "2e9", "1288490188800m"] {
            assert!(is_requested(more, json!({})), "{more}");
        }
        for no_more in ["1Gi", "1024Mi", "1G", "900Mi"] {
            assert!(!is_requested(no_more, json!({})), "{no_more}");
        }
        let waits_for_pod = json!([{"type": "FileSystemResizePending", "status": "True"}]);
        assert!(!is_requested("2Gi", json!({"conditions": waits_for_pod})));
        let on_node = json!({"storage": "NodeResizeInProgress"});
        assert!(!is_requested("2Gi", json!({"allocatedResourceStatuses": on_node})));
    }
}
