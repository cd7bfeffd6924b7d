//! `mountscope incidents` lists all that is open, and says what it does not know.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use test_node::cluster::{CsiDriver, NODE, Object, Tenant};
use test_node::plugin::Prelude;

use crate::laptop::Laptop;
use crate::rig::{PLAIN, Rig};

/// A step that fails for as long as the file exists.
fn failing_while(file: &str) -> Option<Prelude> {
    Some(Prelude::Run(["test", "!", "-e", file].map(String::from).into()))
}

fn switch(name: &str) -> String {
    format!("{}/{name}", test_node::node::SHARED)
}

pub fn a_republish_that_fails_for_a_running_pod(rig: &Rig) -> Result<()> {
    let (cluster, broken) = (&rig.cluster, switch("republish-fails"));
    let driver = CsiDriver::new("republishing.example.org").install(cluster)?.name;
    let declared = Object::new("storage.k8s.io/v1", "CSIDriver", "", &driver);
    cluster.api.patch(&declared, &json!({"spec": {"requiresRepublish": true}}))?;
    let volume =
        rig.blank_volume("republished")?.quirk(|q| q.before_publish = failing_while(&broken));
    let (_, pod) = rig.workload("republished", &driver, volume)?;
    cluster.await_running(&pod)?;
    fs::write(&broken, "")?;
    // kubelet publishes again whenever it syncs the pod.
    cluster.api.patch(&pod.object, &json!({"metadata": {"annotations": {"sync": "now"}}}))?;
    let tenant = rig.laptop_of("republished", "view")?;
    for laptop in [&rig.laptop(), &tenant] {
        laptop
            .await_listed("republished", |open| open.iter().any(|it| it.operation == "publish"))?;
    }
    fs::remove_file(broken)?;
    cluster.remove(&pod)
}

pub fn an_unmount_that_fails_after_its_pod_and_claim_are_deleted(rig: &Rig) -> Result<()> {
    let (cluster, broken) = (&rig.cluster, switch("unmount-fails"));
    let volume =
        rig.blank_volume("deleted")?.quirk(|q| q.before_unpublish = failing_while(&broken));
    let (claim, pod) = rig.workload("deleted", PLAIN, volume)?;
    cluster.await_running(&pod)?;
    fs::write(&broken, "")?;
    cluster.api.force_delete(&pod.object)?;
    cluster.api.delete(&claim.object)?;
    cluster.api.await_gone(&claim.object)?;
    let laptop = rig.laptop();
    laptop.await_listed("deleted", |open| open.iter().any(|it| it.operation == "unpublish"))?;
    let explained = laptop.run(&["explain", &pod.object.full_name()])?;
    ensure!(explained.stdout.contains("FAILED"), "{explained:?}");
    fs::remove_file(broken)?;
    laptop.await_listed("deleted", <[_]>::is_empty).map(drop)
}

/// Such a namespace takes no new Event.
pub fn an_unmount_that_fails_in_a_terminating_namespace(rig: &Rig) -> Result<()> {
    let (cluster, broken) = (&rig.cluster, switch("teardown-fails"));
    let volume = rig.blank_volume("ending")?.quirk(|q| q.before_unpublish = failing_while(&broken));
    let (_, pod) = rig.workload("ending", PLAIN, volume)?;
    cluster.await_running(&pod)?;
    fs::write(&broken, "")?;
    cluster.api.delete(&Object::new("v1", "Namespace", "", "ending"))?;
    rig.laptop()
        .await_listed("ending", |open| open.iter().any(|it| it.operation == "unpublish"))?;
    Ok(fs::remove_file(broken)?)
}

/// More than the agent may post as Events in half a minute.
pub fn a_hundred_incidents_take_no_more_requests_than_none(rig: &Rig) -> Result<()> {
    const PODS: usize = 10;
    const VOLUMES: usize = 10;
    let (cluster, account) = (&rig.cluster, "counted");
    let laptop = Laptop::new(rig, cluster.user(account, "cluster-admin", None)?);
    let requests_of = |args: &[&str]| {
        let before = cluster.requests_of(account)?.len();
        laptop.run(args)?;
        anyhow::Ok(cluster.requests_of(account)?.split_off(before))
    };
    laptop.await_listed("hundred", <[_]>::is_empty)?;
    let with_none = requests_of(&["incidents"])?.len();

    let tenant = cluster.tenant("hundred")?;
    let spec = Tenant::inline_pod_spec(&json!({"driver": "nowhere.example.org"}), VOLUMES);
    let pods = (0..PODS).map(|index| tenant.pod_from(&format!("app-{index}"), spec.clone()));
    let pods = pods.collect::<Result<Vec<_>>>()?;
    laptop.await_listed("hundred", |open| open.len() == PODS * VOLUMES)?;
    let listing = requests_of(&["incidents"])?;
    ensure!(listing.len() == with_none, "{with_none} before, and now {listing:#?}");

    let explaining = requests_of(&["explain", "hundred/app-0"])?;
    let mut of_events = explaining.iter().filter(|request| request.resource == "events");
    ensure!(of_events.all(|it| it.uri.contains("involvedObject.uid")), "{explaining:#?}");
    ensure!(explaining.len() <= 12, "{explaining:#?}");
    pods.iter().try_for_each(|pod| cluster.api.delete(&pod.object))?;
    laptop.await_listed("hundred", <[_]>::is_empty).map(drop)
}

pub fn a_stopped_agents_node_is_named_and_its_incidents_are_dated(rig: &Rig) -> Result<()> {
    let (claim, pod) = rig.workload("dated", PLAIN, rig.unformatted_volume("dated")?)?;
    rig.expect_on_pod(&pod, &claim, "failed", "unformatted_read_only")?;
    let laptop = rig.laptop();
    laptop
        .await_printed(&["incidents"], |it| it.stdout.contains("dated") && it.stderr.is_empty())?;
    rig.agent.stop()?;
    let printed = laptop.run(&["incidents"])?;
    let notes = [format!("Nothing current is known of {NODE}"), "are as of".to_owned()];
    ensure!(printed.stdout.contains("dated"), "{printed:?}");
    ensure!(notes.iter().all(|note| printed.stderr.contains(note)), "{printed:?}");
    rig.start_agent()?;
    rig.cluster.remove(&pod)?;
    laptop.await_printed(&["incidents", "-n", "dated"], |it| it.stdout.contains("No open incident"))
}

/// For a node whose agent has never been allowed to write.
pub fn expect_unknown_node(rig: &Rig) -> Result<()> {
    let printed = rig.laptop().run(&["incidents", "-n", "unheard-of"])?;
    ensure!(!printed.stdout.contains("No open incident"), "{printed:?}");
    ensure!(printed.stderr.contains(&format!("Nothing current is known of {NODE}")), "{printed:?}");
    Ok(())
}

/// The snapshot of the agent, as the API has it.
pub fn snapshot(rig: &Rig) -> Result<(Object, Value)> {
    let name = format!("mountscope-snapshot-node-{NODE}");
    let object = Object::new("v1", "ConfigMap", test_node::cluster::HOME, &name);
    let found = rig.cluster.api.await_state(&object, "there", |_| true)?;
    Ok((object, found))
}
