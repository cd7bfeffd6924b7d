//! Remedies for a driver that is not on the node.

use anyhow::Result;
use test_node::cluster::{CsiDriver, NODE};

use super::{ensure_shows, ensure_whole, incident_of, with_data};
use crate::rig::Rig;

pub fn a_driver_is_installed(rig: &Rig) -> Result<()> {
    let driver = CsiDriver::new("uninstalled.example.org");
    driver.declare(&rig.cluster)?;
    let (claim, pod) = rig.workload("driverless", &driver.name, with_data(rig, "driverless")?)?;
    incident_of(rig, &pod, "driver_not_registered")?.follow("driver_not_registered", |reader| {
        ensure_shows(&reader.runs("the pods on the node")?, &pod.object.name)?;
        reader.does("Install the driver", || driver.run(&rig.cluster))
    })?;
    ensure_whole(rig, &pod, &claim)
}

pub fn a_plugin_that_has_left_is_brought_back(rig: &Rig) -> Result<()> {
    let driver = CsiDriver::attaching("departed.example.org").install(&rig.cluster)?;
    let (claim, pod) = rig.workload("deserted", &driver.name, with_data(rig, "deserted")?)?;
    rig.cluster.attachment(&claim, NODE).grant()?;
    rig.cluster.await_running(&pod)?;
    driver.stop(&rig.cluster)?;
    incident_of(rig, &pod, "volumes_outlive_driver")?
        .follow("volumes_outlive_driver", |reader| {
            reader.does("Bring the plugin back", || driver.run(&rig.cluster))
        })?;
    ensure_whole(rig, &pod, &claim)
}
