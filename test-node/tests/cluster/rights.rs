//! What the API server was asked, over all the scenarios before.

use anyhow::{Result, ensure};
use test_node::cluster::{NODE, Request};
use test_node::lab::eventually;

use crate::rig::{AGENT_ACCOUNT, CHECKS_ACCOUNT, Rig};

pub fn requests_stay_within_the_rights_and_the_node(rig: &Rig) -> Result<()> {
    for account in [AGENT_ACCOUNT, CHECKS_ACCOUNT] {
        let requests = eventually::some(&format!("{account} to watch something"), || {
            let requests = rig.cluster.requests_of(account)?;
            Ok(requests.iter().any(|request| request.verb == "watch").then_some(requests))
        })?;
        for request in requests {
            // The rights allow no Secret and no write but an Event and a snapshot, so even a try shows here.
            // A namespace that is being deleted refuses everyone.
            let is_terminating = ["ending", "held"]
                .iter()
                .any(|name| request.uri.contains(&format!("/namespaces/{name}/events")));
            ensure!(request.code != 403 || is_terminating, "{account} was refused: {request:?}");
            ensure!(account != AGENT_ACCOUNT || is_narrow(&request), "too wide: {request:?}");
        }
    }
    Ok(())
}

/// Whether 5,000 agents could each ask this.
fn is_narrow(Request { verb, resource, uri, .. }: &Request) -> bool {
    let selects =
        |value| uri.split_once("fieldSelector=").is_some_and(|(_, rest)| rest.contains(value));
    match (verb.as_str(), resource.as_str()) {
        ("list", "events") => uri.contains("/namespaces/") && selects("involvedObject"),
        ("list" | "watch", _) => selects(NODE),
        _ => true,
    }
}
