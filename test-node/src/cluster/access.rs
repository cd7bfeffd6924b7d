//! Who may do what, and the kubeconfig of each.

use std::fs;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Cluster, Object};
use crate::lab::Lab;

pub(super) const ADMIN_KUBECONFIG: &str = "admin.kubeconfig";
/// Holds the accounts of [`Cluster::account`].
pub(super) const ACCOUNTS_NAMESPACE: &str = "kube-public";

/// Where mountscope keeps its snapshots, and its commands look for them.
pub const HOME: &str = "mountscope";
const RBAC: &str = "rbac.authorization.k8s.io/v1";

#[derive(Clone, Copy)]
pub enum Rights {
    /// What the chart gives `mountscope run`.
    Agent,
    /// What the chart gives `mountscope cluster`.
    ClusterChecks,
    /// A person who may look at workloads and storage.
    ReadOnly,
}

const READ_ONLY: &str = r#"
- apiGroups: [""]
  resources: [configmaps, events, namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods, pods/log]
  verbs: [get, list, watch]
- apiGroups: [storage.k8s.io]
  resources: [csidrivers, csinodes, storageclasses, volumeattachments]
  verbs: [get, list, watch]
- apiGroups: [apps]
  resources: [daemonsets]
  verbs: [get, list, watch]
- apiGroups: [coordination.k8s.io, snapshot.storage.k8s.io]
  resources: [leases, volumesnapshots]
  verbs: [get, list, watch]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
"#;

impl Rights {
    /// The rules for the whole cluster, and those for [`HOME`], as YAML.
    fn rules(self) -> [&'static str; 2] {
        match self {
            Self::Agent => [
                include_str!("../../../deploy/chart/rights/agent.yaml"),
                include_str!("../../../deploy/chart/rights/agent-snapshot.yaml"),
            ],
            Self::ClusterChecks => [
                include_str!("../../../deploy/chart/rights/cluster.yaml"),
                include_str!("../../../deploy/chart/rights/cluster-snapshot.yaml"),
            ],
            Self::ReadOnly => [READ_ONLY, "[]"],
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
        let is_reporter = matches!(rights, Some(Rights::Agent | Rights::ClusterChecks));
        let namespace = if is_reporter { HOME } else { "default" };
        write_kubeconfig(&self.lab, &format!("{name}.kubeconfig"), &user, namespace)
    }

    /// An account for `run` or `cluster` that has no rights yet.
    pub fn powerless_reporter(&self, name: &str) -> Result<String> {
        let kubeconfig = self.account(name, None)?;
        self.kubectl(&[
            "--kubeconfig",
            &kubeconfig,
            "config",
            "set-context",
            "lab",
            "--namespace",
            HOME,
        ])?;
        Ok(kubeconfig)
    }

    pub fn grant(&self, account: &str, rights: Rights) -> Result<()> {
        let name = format!("lab:{account}");
        if self.api.get(&Object::new("v1", "Namespace", "", HOME))?.is_none() {
            self.kubectl(&["create", "namespace", HOME])?;
        }
        for (kind, yaml) in ["ClusterRole", "Role"].into_iter().zip(rights.rules()) {
            // What follows a template's tag is for OpenShift.
            let rules: Value = serde_saphyr::from_str(yaml.split("{{").next().unwrap_or_default())?;
            let metadata =
                json!({"name": name, "namespace": if kind == "Role" { HOME } else { "" }});
            self.api.create(
                &json!({"apiVersion": RBAC, "kind": kind, "metadata": metadata, "rules": rules}),
            )?;
            self.bind(account, (kind, &name), (kind == "Role").then_some(HOME))?;
        }
        Ok(())
    }

    /// An account with one of Kubernetes' own roles, in one namespace or in the whole cluster.
    pub fn user(&self, name: &str, role: &str, namespace: Option<&str>) -> Result<String> {
        let kubeconfig = self.account(name, None)?;
        self.bind(name, ("ClusterRole", role), namespace)?;
        Ok(kubeconfig)
    }

    fn bind(
        &self,
        account: &str,
        (kind, role): (&str, &str),
        namespace: Option<&str>,
    ) -> Result<()> {
        self.api.create(&json!({
            "apiVersion": RBAC,
            "kind": if namespace.is_some() { "RoleBinding" } else { "ClusterRoleBinding" },
            "metadata": {"name": format!("lab:{account}"), "namespace": namespace.unwrap_or_default()},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": role},
            "subjects": [{"kind": "ServiceAccount", "namespace": ACCOUNTS_NAMESPACE, "name": account}],
        }))?;
        Ok(())
    }
}

pub(super) fn write_admin_kubeconfig(lab: &Lab) -> Result<()> {
    let user =
        json!({"client-certificate": lab.file("admin.crt"), "client-key": lab.file("admin.key")});
    write_kubeconfig(lab, ADMIN_KUBECONFIG, &user, "default").map(drop)
}

fn write_kubeconfig(lab: &Lab, name: &str, user: &Value, namespace: &str) -> Result<String> {
    let cluster =
        json!({"server": "https://127.0.0.1:443", "certificate-authority": lab.file("ca.crt")});
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "lab",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "lab", "user": user}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab", "namespace": namespace}}],
    });
    fs::write(lab.file(name), config.to_string())?;
    Ok(lab.file(name))
}
