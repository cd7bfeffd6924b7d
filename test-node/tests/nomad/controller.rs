//! The controller's calls, as Nomad makes them.

use anyhow::{Result, ensure};
use test_node::agent::{Event, SharedAgent};
use test_node::lab::eventually;
use test_node::plugin::controller::{Fault, Operation};

use crate::rig::{DRIVER, PASSWORD, Rig};

pub const COMPLAINT: &str = "the array is in maintenance";

pub fn failure() -> Fault {
    Fault::Fail(COMPLAINT.into())
}

/// `volume` is its id, or the name of one that is being made.
pub fn expect_incident(
    agent: &SharedAgent,
    operation: Operation,
    volume: &str,
    fault: &Fault,
) -> Result<Event> {
    let name = match operation {
        Operation::Provision => "provision",
        Operation::Attach => "attach",
        Operation::Detach => "detach",
    };
    let (kind, cause) = match fault {
        Fault::Fail(_) => ("failed", "plugin_error"),
        Fault::Hang => ("stalled", "plugin_stalled"),
    };
    let event =
        agent.await_cause(cause, |event| event.operation == name && event.line.contains(volume))?;
    let (call, line) = (event.call()?, &event.line);
    ensure!(
        event.kind == kind && event.volume.driver == DRIVER && call.method == operation.method(),
        "{line}"
    );
    ensure!(!line.contains(PASSWORD), "a secret in {line}");
    let method = ("method", operation.method());
    match fault {
        Fault::Fail(text) => {
            ensure!(call.code == "Internal" && call.message == *text, "{line}");
            agent.await_metric("csi_calls_total", &[method, ("code", "Internal")], |calls| {
                calls >= 1.0
            })?;
        }
        Fault::Hang => {
            agent.await_metric("csi_calls_in_flight", &[method], |calls| calls >= 1.0)?
        }
    }
    Ok(event)
}

pub fn creating_fails(rig: &Rig) -> Result<()> {
    let name = "brand-new";
    Operation::Provision.spoil(name, &failure())?;
    let refusal = rig.nomad.create_volume(name);
    ensure!(format!("{refusal:?}").contains(COMPLAINT), "{refusal:?}");
    let incident = expect_incident(&rig.agent, Operation::Provision, name, &failure())?;

    Operation::Provision.mend(name)?;
    rig.nomad.create_volume(name)?;
    rig.agent.await_resolution(&incident).map(drop)
}

pub fn attaching_fails(rig: &Rig) -> Result<()> {
    spoil_attaching(rig, "unattachable", &failure())
}

pub fn attaching_hangs(rig: &Rig) -> Result<()> {
    spoil_attaching(rig, "slow-to-attach", &Fault::Hang)
}

fn spoil_attaching(rig: &Rig, name: &str, fault: &Fault) -> Result<()> {
    let volume = rig.blank.take()?;
    Operation::Attach.spoil(&volume.id, fault)?;
    let workload = rig.run(name, volume)?;
    let incident = expect_incident(&rig.agent, Operation::Attach, &workload.volume.id, fault);
    let allocations = workload.job.allocations()?;
    // Mended whatever the verdict, since a hang would hold up the later scenarios.
    Operation::Attach.mend(&workload.volume.id)?;
    ensure!(allocations.iter().all(|allocation| allocation.status != "running"));
    workload.job.await_allocations(1, "running")?;
    rig.agent.await_resolution(&incident?).map(drop)
}

pub fn detaching_fails(rig: &Rig) -> Result<()> {
    let workload = rig.run("undetachable", rig.blank.take()?)?;
    let id = &workload.volume.id;
    workload.job.await_allocations(1, "running")?;
    Operation::Detach.spoil(id, &failure())?;
    workload.job.stop()?;
    eventually::holds("Nomad to log the failure", || {
        let log = rig.nomad.lab.node.read_log("nomad-server")?;
        Ok(log.lines().any(|line| line.contains("detach") && line.contains(COMPLAINT)))
    })?;
    expect_incident(&rig.agent, Operation::Detach, id, &failure())?;
    Ok(Operation::Detach.mend(id)?)
}
