//! What a user asks about, spelt as for kubectl or as on a node.

use serde::{Deserialize, Serialize};

use crate::api;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Resource {
    Pod,
    Claim,
    Volume,
    Snapshot,
    Namespace,
    Node,
    Driver,
    Class,
    Attachment,
    Deployment,
    StatefulSet,
    DaemonSet,
    Job,
}

impl Resource {
    pub fn parse(word: &str) -> Option<Self> {
        let word = word.to_ascii_lowercase();
        let (name, group) = word.split_once('.').unwrap_or((&word, ""));
        let group = group.trim_start_matches("v1.");
        if !["", "apps", "batch", "storage.k8s.io", "snapshot.storage.k8s.io"].contains(&group) {
            return None;
        }
        match name {
            "po" | "pod" | "pods" => Some(Self::Pod),
            "pvc" | "pvcs" | "persistentvolumeclaim" | "persistentvolumeclaims" => {
                Some(Self::Claim)
            }
            "pv" | "pvs" | "persistentvolume" | "persistentvolumes" => Some(Self::Volume),
            "vs" | "volumesnapshot" | "volumesnapshots" => Some(Self::Snapshot),
            "ns" | "namespace" | "namespaces" => Some(Self::Namespace),
            "no" | "node" | "nodes" => Some(Self::Node),
            "driver" | "drivers" | "csidriver" | "csidrivers" => Some(Self::Driver),
            "sc" | "storageclass" | "storageclasses" => Some(Self::Class),
            "volumeattachment" | "volumeattachments" => Some(Self::Attachment),
            "deploy" | "deployment" | "deployments" => Some(Self::Deployment),
            "sts" | "statefulset" | "statefulsets" => Some(Self::StatefulSet),
            "ds" | "daemonset" | "daemonsets" => Some(Self::DaemonSet),
            "job" | "jobs" => Some(Self::Job),
            _ => None,
        }
    }

    /// Whether a node's agent knows objects of this kind by their names.
    pub fn is_known_on_node(self) -> bool {
        matches!(self, Self::Pod | Self::Claim | Self::Volume)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Name {
    pub typed: String,
    pub resource: Option<Resource>,
    pub namespace: Option<String>,
    pub bare: String,
}

pub fn is_object_name(text: &str) -> bool {
    let is_allowed =
        |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.".contains(&byte);
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.len() <= 253
        && text.bytes().all(is_allowed)
}

impl Name {
    pub fn new(typed: &str, namespace: Option<&str>) -> Self {
        let typed = typed.trim();
        let with_resource =
            typed.split_once('/').and_then(|(word, rest)| Some((Resource::parse(word)?, rest)));
        let rest = with_resource.map_or(typed, |(_, rest)| rest);
        let qualified =
            rest.split_once('/').filter(|(own, name)| is_object_name(own) && is_object_name(name));
        Self {
            typed: typed.to_owned(),
            resource: with_resource.map(|(resource, _)| resource),
            namespace: qualified.map(|(own, _)| own).or(namespace).map(str::to_owned),
            bare: qualified.map_or(rest, |(_, name)| name).to_owned(),
        }
    }

    /// A namespace can be called `jobs`, and have a pod that is named so.
    pub fn as_namespace_and_name(&self) -> Option<Self> {
        let (namespace, name) = self
            .typed
            .split_once('/')
            .filter(|(namespace, name)| is_object_name(namespace) && is_object_name(name))?;
        self.resource.filter(|resource| !resource.is_known_on_node())?;
        Some(Self {
            resource: None,
            namespace: Some(namespace.to_owned()),
            bare: name.to_owned(),
            ..self.clone()
        })
    }

    /// Whether an object of that resource could have this name.
    pub fn can_be(&self, resource: Resource) -> bool {
        is_object_name(&self.bare) && self.resource.is_none_or(|own| own == resource)
    }

    pub fn can_be_incident(&self) -> bool {
        self.typed.len() == 16 && self.typed.bytes().all(|byte| byte.is_ascii_hexdigit())
    }

    /// The names that events may have for it, the likeliest first.
    pub fn spellings(&self) -> Vec<String> {
        let scoped = self.namespace.as_ref().filter(|_| self.resource != Some(Resource::Volume));
        let first =
            scoped.map_or(self.bare.clone(), |namespace| format!("{namespace}/{}", self.bare));
        let mut all = vec![first, self.typed.clone()];
        all.dedup();
        all
    }

    /// With `-n`, a pod or claim of that name in another namespace is not what was meant.
    pub fn allows(&self, event: &api::Event) -> bool {
        let is_elsewhere = |own: &api::Volume| {
            [&own.pod, &own.pvc, &own.nomad_volume].contains(&&self.typed)
                && self.namespace.as_ref().is_some_and(|wanted| *wanted != own.namespace)
        };
        !event.volume.as_ref().is_some_and(is_elsewhere)
    }

    /// `pod/data` does not ask for a claim that is named so.
    pub fn drop_namesakes(&self, events: &mut Vec<api::Event>) {
        let Some(resource) = self.resource else { return };
        let has_name = |own: &api::Volume| match resource {
            Resource::Pod => [&own.pod, &own.pod_uid].contains(&&self.bare),
            Resource::Claim => own.pvc == self.bare,
            Resource::Volume => [&own.pv, &own.id].contains(&&self.bare),
            Resource::Snapshot => own.snapshot == self.bare,
            Resource::Namespace => own.namespace == self.bare,
            _ => false,
        };
        // A driver's volume id can look like that too.
        let is_meant = |own: &api::Volume| has_name(own) || own.id == self.typed;
        if !events.iter().flat_map(|event| &event.volume).any(is_meant) {
            events.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_rules_out_the_other_kinds_of_object() {
        let volume = api::Volume { pod: "db".into(), pvc: "data".into(), ..Default::default() };
        for (typed, left) in [("pod/db", 1), ("pvc/data", 1), ("data", 1), ("pod/data", 0)] {
            let mut events =
                vec![api::Event { volume: Some(volume.clone()), ..Default::default() }];
            Name::new(typed, None).drop_namesakes(&mut events);
            assert_eq!(events.len(), left, "{typed}");
        }
    }

    #[test]
    fn names_are_taken_as_kubectl_and_the_agent_take_them() {
        for (typed, namespace, resource, spellings) in [
            ("pod/web", Some("shop"), Some(Resource::Pod), "shop/web pod/web"),
            ("PVC/shop/data", None, Some(Resource::Claim), "shop/data PVC/shop/data"),
            ("pv/disk", Some("shop"), Some(Resource::Volume), "disk pv/disk"),
            (" shop/web ", Some("other"), None, "shop/web"),
            ("vol-1", Some("shop"), None, "shop/vol-1 vol-1"),
            ("projects/p/disks/d", None, None, "projects/p/disks/d"),
        ] {
            let name = Name::new(typed, namespace);
            assert_eq!((name.resource, &*name.spellings().join(" ")), (resource, spellings));
        }
    }
}
