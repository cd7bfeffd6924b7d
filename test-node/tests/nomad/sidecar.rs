//! The controller's calls as Kubernetes' sidecars make them, on a socket inside the controller's pod.

use std::collections::HashMap;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::{fs, thread};

use anyhow::{Result, ensure};
use test_node::agent::{Mountscope, SharedAgent};
use test_node::csi::{
    AttachReply, AttachRequest, CreateReply, CreateRequest, DetachRequest, Empty,
};
use test_node::kubelet::{Outcome, Volume};
use test_node::lab::Lab;
use test_node::node::{Driver, DriverSpec, KUBELET_ROOT};
use test_node::plugin::controller::{Fault, Operation};

use crate::controller::{COMPLAINT, expect_incident, failure};
use crate::rig::{self, DRIVER, PASSWORD};

const OPERATIONS: [Operation; 3] = [Operation::Provision, Operation::Attach, Operation::Detach];

pub struct Sidecar {
    agent: SharedAgent,
    driver: Driver,
}

impl Sidecar {
    pub fn start(lab: &Lab) -> Result<Self> {
        let folder = |pod: &str| {
            format!("{KUBELET_ROOT}/pods/{pod}/volumes/kubernetes.io~empty-dir/socket-dir")
        };
        let in_pod = folder(&Volume::new("controller")?.pod_uid);
        fs::create_dir_all(&in_pod)?;
        // That path is too long to connect to. A real sidecar also has a short one, in its container.
        let socket_folder = PathBuf::from(lab.file("controller"));
        symlink(in_pod, &socket_folder)?;
        let spec = DriverSpec { socket_folder, controller: true, ..DriverSpec::new(DRIVER) };
        let driver = DriverSpec { registers: false, ..spec }.start(&lab.node)?;
        let (agent, glob) = (SharedAgent::default(), format!("{}/csi.sock", folder("*")));
        rig::start_agent(&agent, &Mountscope::locate(&lab.node, None)?, &["--socket", &glob])?;
        // As every sidecar does first. Nothing else tells whose socket this is.
        ensure!(driver.kubelet().plugin_name()? == DRIVER);
        Ok(Self { agent, driver })
    }

    fn call(&self, operation: Operation, volume: &str) -> Outcome {
        let (caller, method) =
            (self.driver.kubelet(), format!("/csi.v1.Controller/{}", operation.method()));
        let secrets = HashMap::from([("password".into(), PASSWORD.into())]);
        let (volume_id, node_id) = (volume.into(), "instance-1".into());
        match operation {
            Operation::Provision => {
                let request = CreateRequest { name: volume_id, secrets, ..Default::default() };
                caller.call::<_, CreateReply>(&method, request).map(drop)
            }
            Operation::Attach => {
                let request = AttachRequest { volume_id, node_id, secrets, ..Default::default() };
                caller.call::<_, AttachReply>(&method, request).map(drop)
            }
            Operation::Detach => caller
                .call::<_, Empty>(&method, DetachRequest { volume_id, node_id, secrets })
                .map(drop),
        }
    }
}

pub fn good_calls_are_only_counted(sidecar: &Sidecar) -> Result<()> {
    for operation in OPERATIONS {
        sidecar.call(operation, "vol-sound")?;
        let labels = [("driver", DRIVER), ("method", operation.method()), ("code", "OK")];
        sidecar.agent.await_metric("csi_calls_total", &labels, |calls| calls == 1.0)?;
    }
    rig::allow_for_late_events();
    sidecar.agent.ensure_silent(|_| true)
}

pub fn each_call_fails(sidecar: &Sidecar) -> Result<()> {
    let volume = "vol-failing";
    for operation in OPERATIONS {
        operation.spoil(volume, &failure())?;
        for _attempt in 0..2 {
            ensure!(
                sidecar.call(operation, volume).is_err_and(|status| status.message() == COMPLAINT)
            );
        }
        let incident = expect_incident(&sidecar.agent, operation, volume, &failure())?;

        operation.mend(volume)?;
        sidecar.call(operation, volume)?;
        ensure!(sidecar.agent.await_resolution(&incident)?.reason == "succeeded");
        let lines = sidecar.agent.events(|event| event.incident == incident.incident)?;
        ensure!(lines.len() == 2, "a retry is no news: {lines:#?}");
    }
    Ok(())
}

pub fn each_call_hangs(sidecar: &Sidecar) -> Result<()> {
    let volume = "vol-hanging";
    for operation in OPERATIONS {
        operation.spoil(volume, &Fault::Hang)?;
        let incident = thread::scope(|scope| {
            let call = scope.spawn(|| sidecar.call(operation, volume));
            let incident = expect_incident(&sidecar.agent, operation, volume, &Fault::Hang);
            operation.mend(volume)?;
            call.join().unwrap()?;
            incident
        })?;
        ensure!(sidecar.agent.await_resolution(&incident)?.reason == "succeeded");
    }
    Ok(())
}
