//! A short recording: failures, a false success, a hang and two recoveries.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use test_node::agent::{Agent, Mountscope};
use test_node::kubelet::{Kubelet, Volume};
use test_node::node::container::Propagation;
use test_node::node::{DriverSpec, Node};
use test_node::plugin::Lookup;
use test_node::{founding, wait};

pub fn record(node: &Node, mountscope: &Mountscope, file: &str) -> Result<()> {
    let mut agent = mountscope.start(&["--record", file, "--node-name", "worker-3"])?;
    let disks = DriverSpec::default().start(node)?;
    let kubelet = disks.kubelet();

    let web = Volume::new("web")?.on(node.blank_image()?.attach()?, Lookup::ById)?;
    kubelet.mount(&web)?;

    let reports = founding::blank_read_only(node, "reports", Lookup::Lun)?;
    fail_to_mount(&mut agent, &kubelet, &reports, "unformatted_read_only")?;
    let db = founding::partitioned(node, "db", Lookup::Path)?;
    fail_to_mount(&mut agent, &kubelet, &db, "partitioned_device")?;

    let outdated = founding::outdated(DriverSpec::new("files.example.org")).start(node)?;
    fail_to_mount(&mut agent, &outdated.kubelet(), &Volume::new("uploads")?, "path_not_visible")?;

    let one_way = DriverSpec {
        propagation: Propagation::HostToContainer,
        stages: false,
        ..DriverSpec::new("local.example.org")
    };
    let one_way = one_way.start(node)?;
    let cache = Volume::new("cache")?.on(node.blank_image()?.attach()?, Lookup::Path)?;
    one_way.kubelet().mount(&cache)?;
    await_cause(&mut agent, &cache, "mount_not_propagated")?;

    outlast_the_caller(node, &mut agent)?;
    unmount_while_in_use(node, &mut agent, &kubelet, &web)?;

    println!("Recorded {} events in {file}", agent.stop()?.len());
    Ok(())
}

fn outlast_the_caller(node: &Node, agent: &mut Agent) -> Result<()> {
    let mut gate = node.gate("mkfs")?;
    let driver = DriverSpec::new("san.example.org").with_slow_mkfs(&gate).start(node)?;
    let kubelet = driver.kubelet();
    let volume = Volume::new("archive")?.on(node.blank_image()?.attach()?, Lookup::ById)?;
    let _call = kubelet.begin(Kubelet::stage, &volume);
    gate.await_arrival()?;
    kubelet.cancel();
    await_cause(agent, &volume, "helper_stalled")?;
    gate.open()?;
    wait::until("a retry to succeed", || Ok(kubelet.stage(&volume).is_ok()))?;
    await_resolved(agent, &volume)
}

fn unmount_while_in_use(
    node: &Node,
    agent: &mut Agent,
    kubelet: &Kubelet,
    volume: &Volume,
) -> Result<()> {
    let mut sleep = Command::new("sleep");
    let user =
        node.spawn("user", sleep.arg("infinity").current_dir(kubelet.target_path(volume)))?;
    ensure!(kubelet.unmount(volume).is_err(), "the busy volume unmounted");
    await_cause(agent, volume, "target_busy")?;
    drop(user);
    kubelet.unmount(volume)?;
    await_resolved(agent, volume)
}

fn fail_to_mount(agent: &mut Agent, kubelet: &Kubelet, volume: &Volume, cause: &str) -> Result<()> {
    kubelet.mount(volume).err().context("the broken volume mounted")?;
    await_cause(agent, volume, cause)
}

fn await_cause(agent: &mut Agent, volume: &Volume, cause: &str) -> Result<()> {
    agent.await_event(cause, |event| event.volume.id == volume.id && event.cause == cause).map(drop)
}

fn await_resolved(agent: &mut Agent, volume: &Volume) -> Result<()> {
    let end = "the incident's end";
    agent
        .await_event(end, |event| event.volume.id == volume.id && event.kind == "resolved")
        .map(drop)
}
