//! What the API server itself says that an account asked for.

use std::fs;

use anyhow::Result;
use serde_json::{Value, json};

use super::Cluster;
use super::access::ACCOUNTS_NAMESPACE;
use crate::lab::Lab;
use crate::lab::http::text;

pub(super) const POLICY: &str = "audit-policy.json";
pub(super) const LOG: &str = "/var/log/audit.log";

#[derive(Clone, Debug)]
pub struct Request {
    pub verb: String,
    pub resource: String,
    pub uri: String,
    pub code: u64,
}

impl Request {
    pub fn is_write(&self) -> bool {
        !["get", "list", "watch"].contains(&self.verb.as_str())
    }
}

pub(super) fn write_policy(lab: &Lab) -> Result<()> {
    let accounts = format!("system:serviceaccounts:{ACCOUNTS_NAMESPACE}");
    let policy = json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [{"level": "Metadata", "userGroups": [accounts]}],
    });
    Ok(fs::write(lab.file(POLICY), policy.to_string())?)
}

impl Cluster {
    /// Every request so far of an account made by [`Cluster::account`], oldest first.
    pub fn requests_of(&self, account: &str) -> Result<Vec<Request>> {
        let user = format!("system:serviceaccount:{ACCOUNTS_NAMESPACE}:{account}");
        let log = fs::read_to_string(LOG)?;
        // The last line may be half written.
        let entries = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        // A watch is logged twice: when it starts, and when it ends.
        let counts =
            |entry: &Value| (entry["verb"] == "watch") == (entry["stage"] == "ResponseStarted");
        let request = |entry: Value| Request {
            verb: text(&entry["verb"]).into(),
            resource: text(&entry["objectRef"]["resource"]).into(),
            uri: text(&entry["requestURI"]).into(),
            code: entry["responseStatus"]["code"].as_u64().unwrap_or_default(),
        };
        Ok(entries
            .filter(|entry| entry["user"]["username"] == *user && counts(entry))
            .map(request)
            .collect())
    }
}
