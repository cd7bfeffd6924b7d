//! A volume's PV and StorageClass, and its node's versions, with nothing in them that may be secret.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Node, PersistentVolume};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::ObjectMeta;
use mountscope_core::ids::PluginId;
use mountscope_core::time::Moment;
use mountscope_core::words::REDACTED;
use serde_json::{Value, json};

use crate::cluster::client::Kubernetes;
use crate::redact::Redactor;

/// Annotations can have a whole earlier manifest in them.
fn bare(metadata: ObjectMeta) -> ObjectMeta {
    ObjectMeta {
        name: metadata.name,
        creation_timestamp: metadata.creation_timestamp,
        ..ObjectMeta::default()
    }
}

/// Parameters and mount options are judged as they are in a CSI request, which is where they go.
fn redact(parameters: Option<&mut BTreeMap<String, String>>, options: Option<&mut Vec<String>>) {
    let (mut redactor, mut none) = (Redactor::default(), BTreeMap::new());
    let parameters = parameters.unwrap_or(&mut none);
    let mut learner = redactor.learner(PluginId::default(), Moment::default());
    options.iter().flat_map(|own| own.iter()).for_each(|option| learner.mount_flag(option));
    for (key, value) in parameters.iter_mut() {
        // These name a Secret, or are the same for every driver.
        let is_standard = key.starts_with("csi.storage.k8s.io/");
        let is_plain = value.len() <= 5 && !crate::redact::is_sensitive(key);
        if !is_standard && !learner.context(key, value) && !is_plain {
            *value = REDACTED.to_owned();
        }
    }
    for value in parameters.values_mut().chain(options.into_iter().flatten()) {
        *value = redactor.field(value.as_bytes()).to_string();
    }
}

fn redacted_pv(mut pv: PersistentVolume) -> Value {
    let spec = pv.spec.get_or_insert_default();
    let attributes = spec.csi.as_mut().and_then(|csi| csi.volume_attributes.as_mut());
    redact(
        attributes.or(spec.flex_volume.as_mut().and_then(|own| own.options.as_mut())),
        spec.mount_options.as_mut(),
    );
    if let Some(csi) = &mut spec.csi {
        csi.volume_handle = crate::redact::identifier(csi.volume_handle.as_bytes(), usize::MAX);
    }
    if let Some(message) = pv.status.as_mut().and_then(|status| status.message.as_mut()) {
        let redactor = Redactor::default();
        *message = redactor.mask(&redactor.prose(message.as_bytes(), usize::MAX));
    }
    json!(PersistentVolume { metadata: bare(pv.metadata), ..pv })
}

/// The PV, and the name of its StorageClass.
pub async fn pv(kubernetes: &Kubernetes, name: &str) -> Result<(Value, Option<String>)> {
    let pv = kubernetes.get::<PersistentVolume>(name).await?.context("it no longer exists")?;
    let class = pv.spec.as_ref().and_then(|spec| spec.storage_class_name.clone());
    Ok((redacted_pv(pv), class.filter(|name| !name.is_empty())))
}

pub async fn class(kubernetes: &Kubernetes, name: &str) -> Result<Value> {
    let mut class = kubernetes.get::<StorageClass>(name).await?.context("it does not exist")?;
    redact(class.parameters.as_mut(), class.mount_options.as_mut());
    Ok(json!(StorageClass { metadata: bare(class.metadata), ..class }))
}

pub async fn versions(kubernetes: &Kubernetes, node: &str) -> Result<[(&'static str, String); 4]> {
    let node = kubernetes.get::<Node>(node).await?.context("it no longer exists")?;
    let info = node.status.and_then(|status| status.node_info).unwrap_or_default();
    Ok([
        ("kubelet", info.kubelet_version),
        ("kernel", info.kernel_version),
        ("os", info.os_image),
        ("container_runtime", info.container_runtime_version),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pv_keeps_what_says_where_it_is_and_no_secret() {
        let attributes = json!({"server": "files.example", "accountKey": "hunter2-a", "blob": "Zm9vYmFyYmF6MTIz", "tls": "true", "pin": "1234"});
        let pv = json!({
            "metadata": {"name": "pv", "annotations": {"last-applied": "hunter2-b"}},
            "status": {"message": "cannot delete with Zm9vN2Xk9Lz4Wm8Tr3Yp"},
            "spec": {"mountOptions": ["vers=3.0", "password=hunter2-c"], "csi": {"driver": "d", "volumeHandle": "h", "volumeAttributes": attributes}},
        });
        let shown = redacted_pv(serde_json::from_value(pv).unwrap()).to_string();
        assert!(
            ["hunter2", "Zm9v", "1234"].iter().all(|secret| !shown.contains(secret)),
            "{shown}"
        );
        assert!(
            ["files.example", "vers=3.0", "true"].iter().all(|fact| shown.contains(fact)),
            "{shown}"
        );
    }
}
