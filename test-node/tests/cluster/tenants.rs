//! Tenants read the Events on their pods: what must not be there, and how much may.

use anyhow::{Result, ensure};
use serde_json::Value;
use test_node::kubelet::Volume;
use test_node::lab::eventually;
use test_node::plugin::Prelude;

use crate::rig::{AGENT_ACCOUNT, PLAIN, Rig};

fn all_events(rig: &Rig, namespace: &str) -> Result<String> {
    Ok(Value::from(rig.cluster.api.list("v1", "Event", namespace)?).to_string())
}

pub fn events_hold_no_output_of_helpers(rig: &Rig) -> Result<()> {
    // In pieces, so that only the helper's output has the whole word.
    let argv = ["sh", "-c", "printf '%s-%s\\n' operators only; exit 1"].map(String::from);
    let volume =
        rig.blank_volume("talkative")?.quirk(|q| q.prelude = Some(Prelude::Run(argv.into())));
    let (claim, pod) = rig.workload("talkative", PLAIN, volume)?;
    rig.cluster.api.await_event(&pod.object, "FailedMount", "exit status 1")?;
    let incident = rig.expect_on_pod(&pod, &claim, "failed", "helper_failed")?;
    ensure!(incident.event.exec("sh")?.output.contains("operators-only"));
    let events = all_events(rig, &pod.object.namespace)?;
    ensure!(!events.contains("operators-only"), "{events}");
    rig.cluster.remove(&pod)
}

/// Two tenants have PVs for one share, so one stage call fails for both.
pub fn events_hold_nothing_of_other_tenants(rig: &Rig) -> Result<()> {
    let share = rig.unformatted_volume("alice")?;
    let same_share = Volume { pv: "pv-bruno".into(), ..share.clone() };
    let (_, alice) = rig.workload("alice", PLAIN, share)?;
    let (_, bruno) = rig.workload("bruno", PLAIN, same_share)?;
    for (pod, stranger) in [(&alice, "bruno"), (&bruno, "alice")] {
        rig.expect_in_description(&pod.object, "unformatted_read_only")?;
        let events = rig.cluster.api.events(&pod.object, "UnformattedReadOnly")?;
        let events = Value::from(events).to_string();
        ensure!(!events.contains(stranger), "{events}");
    }
    rig.cluster.remove(&alice)?;
    rig.cluster.remove(&bruno)
}

pub fn events_are_few_and_fit_the_limit(rig: &Rig) -> Result<()> {
    // Three bytes a character, so that counting characters, or cutting anywhere, goes wrong.
    let rant = Prelude::Fail("容量不足".repeat(120));
    let volume = rig.blank_volume("verbose")?.quirk(|q| q.prelude = Some(rant));
    let (claim, pod) = rig.workload("verbose", PLAIN, volume)?;
    let incident = rig.expect_on_pod(&pod, &claim, "failed", "plugin_error")?;
    eventually::holds("kubelet's fifth attempt", || {
        let failures = rig.cluster.api.events(&pod.object, "FailedMount")?;
        Ok(failures.iter().filter_map(|event| event["count"].as_u64()).sum::<u64>() >= 5)
    })?;
    let posted = incident.posted()?;
    let name = posted["metadata"]["name"].as_str().unwrap_or_default();
    let requests = rig.cluster.requests_of(AGENT_ACCOUNT)?;
    let patches =
        requests.iter().filter(|it| it.is_write() && it.code < 300 && it.uri.contains(name));
    ensure!(patches.count() <= 1, "the Event is written again for each attempt: {posted}");
    rig.cluster.remove(&pod)
}
