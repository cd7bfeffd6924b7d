//! Answers away from the node, with read-only rights.
//!
//! The reporters' snapshots say which incidents are open and who reported each. The evidence is in
//! that reporter's log, so no agent has to serve it and nobody has to exec into one.

mod agents;
mod container_logs;
mod explain;
mod incidents;
mod index;
mod installation;
mod logs;
mod objects;
mod own_health;
mod plugins;
mod posts;
mod scopes;
mod slice;
pub mod trial;

use anyhow::Result;
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::ResourceExt;
use tokio::sync::OnceCell;

pub use self::agents::Coverage;
pub use self::incidents::{Filter, Listing};
pub use self::index::{Line, Wanted};
use crate::cluster::client::{Kubernetes, if_allowed};

const USUAL_NAMESPACE: &str = "mountscope";
/// The chart makes this ClusterRole when it is installed elsewhere. No tenant can write one.
const LOCATION: (&str, &str) = ("mountscope-location", "mountscope/namespace");

pub struct Remote {
    pub kubernetes: Kubernetes,
    home: OnceCell<String>,
}

impl Remote {
    pub fn new(kubernetes: Kubernetes, agent_namespace: Option<String>) -> Self {
        Self { kubernetes, home: OnceCell::new_with(agent_namespace) }
    }

    /// mountscope's own namespace. Pods and snapshots in any other could be a tenant's.
    pub async fn home(&self) -> Result<&str> {
        let find = async || {
            let role = if_allowed(self.kubernetes.get::<ClusterRole>(LOCATION.0).await)?.flatten();
            let named = role.and_then(|role| role.annotations().get(LOCATION.1).cloned());
            anyhow::Ok(named.unwrap_or_else(|| USUAL_NAMESPACE.to_owned()))
        };
        Ok(self.home.get_or_try_init(find).await?)
    }

    pub fn namespace<'a>(&'a self, given: Option<&'a str>) -> &'a str {
        given.unwrap_or(self.kubernetes.client.default_namespace())
    }
}
