//! Who may do what, and the kubeconfig of each.

use std::fs;

use anyhow::Result;
use serde_json::{Value, json};

use super::Cluster;
use crate::lab::Lab;

pub(super) const ADMIN_KUBECONFIG: &str = "admin.kubeconfig";
/// Holds the accounts of [`Cluster::account`].
pub(super) const ACCOUNTS_NAMESPACE: &str = "kube-public";

const READ: &[&str] = &["get", "list", "watch"];
const STORAGE: &str = "storage.k8s.io";

#[derive(Clone, Copy)]
pub enum Rights {
    /// All that `mountscope run` may do.
    Agent,
    /// All that `mountscope cluster` may do.
    ClusterChecks,
    /// A person who may look at workloads and storage.
    ReadOnly,
}

impl Rights {
    fn rules(self) -> Vec<Value> {
        let rule = |group: &str, resources: &[&str], verbs: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
        let events = rule("", &["events"], &["list", "create", "patch"]);
        match self {
            Self::Agent => vec![
                rule("", &["pods"], READ),
                rule(STORAGE, &["csinodes"], READ),
                rule("", &["persistentvolumeclaims", "persistentvolumes", "nodes"], &["get"]),
                rule(STORAGE, &["volumeattachments", "csidrivers"], &["get"]),
                events,
            ],
            Self::ClusterChecks => vec![
                rule("", &["persistentvolumeclaims", "nodes"], READ),
                rule(STORAGE, &["volumeattachments"], READ),
                rule("", &["persistentvolumes"], &["get"]),
                rule(STORAGE, &["storageclasses"], &["get"]),
                rule("", &["pods"], &["list", "watch"]),
                rule("coordination.k8s.io", &["leases"], &["list"]),
                events,
            ],
            Self::ReadOnly => vec![
                rule(
                    "",
                    &["events", "nodes", "persistentvolumeclaims", "persistentvolumes", "pods"],
                    READ,
                ),
                rule(
                    STORAGE,
                    &["csidrivers", "csinodes", "storageclasses", "volumeattachments"],
                    READ,
                ),
            ],
        }
    }
}

impl Cluster {
    /// Makes a ServiceAccount whose requests are audited, and gives the path of its kubeconfig.
    pub fn account(&self, name: &str, rights: Option<Rights>) -> Result<String> {
        let metadata = json!({"namespace": ACCOUNTS_NAMESPACE, "name": name});
        let account = self
            .api
            .create(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}))?;
        if let Some(rights) = rights {
            self.grant(name, rights)?;
        }
        let user = json!({"token": self.api.token(&account)?});
        write_kubeconfig(&self.lab, &format!("{name}.kubeconfig"), &user)
    }

    pub fn grant(&self, account: &str, rights: Rights) -> Result<()> {
        let group = "rbac.authorization.k8s.io";
        let (version, metadata) =
            (format!("{group}/v1"), json!({"name": format!("lab:{account}")}));
        let role = self.api.create(&json!({
            "apiVersion": version,
            "kind": "ClusterRole",
            "metadata": metadata,
            "rules": rights.rules(),
        }))?;
        self.api.create(&json!({
            "apiVersion": version,
            "kind": "ClusterRoleBinding",
            "metadata": metadata,
            "roleRef": {"apiGroup": group, "kind": role.kind, "name": role.name},
            "subjects": [{"kind": "ServiceAccount", "namespace": ACCOUNTS_NAMESPACE, "name": account}],
        }))?;
        Ok(())
    }
}

pub(super) fn write_admin_kubeconfig(lab: &Lab) -> Result<()> {
    let user =
        json!({"client-certificate": lab.file("admin.crt"), "client-key": lab.file("admin.key")});
    write_kubeconfig(lab, ADMIN_KUBECONFIG, &user).map(drop)
}

fn write_kubeconfig(lab: &Lab, name: &str, user: &Value) -> Result<String> {
    let cluster =
        json!({"server": "https://127.0.0.1:443", "certificate-authority": lab.file("ca.crt")});
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "lab",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "lab", "user": user}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
    });
    fs::write(lab.file(name), config.to_string())?;
    Ok(lab.file(name))
}
