//! The engine's state, for `status` and the gauges.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::api;
use crate::calls::Calls;
use crate::calls::operations::{Call, Operation};
use crate::calls::plugins::Plugin;
use crate::csi::OperationKind;
use crate::incidents::Incidents;
use crate::input::orchestrator::VolumeRef;
use crate::input::workload::Pod;
use crate::report::events;
use crate::time::Moment;
use crate::volumes::Volumes;
use crate::volumes::mounts::{Mount, Mounts};
use crate::waits::Waits;
use crate::waits::pods::Pods;

/// The parts at one moment.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub calls: &'a Calls,
    pub volumes: &'a Volumes,
    pub waits: &'a Waits,
    pub incidents: &'a Incidents,
    pub now: Moment,
}

impl View<'_> {
    /// All that any part knows of the names of the operation's volume.
    pub fn names(&self, operation: &Operation) -> api::Volume {
        let mut names = self.waits.pods().named(operation.volume.names.clone());
        self.volumes.mounts().name(&mut names);
        api::Volume { driver_version: self.calls.plugins().version(&names.driver), ..names }
    }

    pub fn names_of_call(&self, call: &Call) -> api::Volume {
        let (names, driver) =
            (VolumeRef::new(&call.request, "").names, self.calls.plugins().driver(call.plugin));
        self.waits.pods().named(api::Volume { driver, ..names })
    }
}

/// With the age of each of its incidents.
pub fn of_node(view: &View, node: &str) -> (api::Status, Vec<Duration>) {
    let (plugins, pods) = (view.calls.plugins(), view.waits.pods());
    let plugin = |plugin: &Plugin| api::Plugin {
        driver: plugin.best_name(),
        socket: plugin.socket.clone(),
        pid: plugin.process.map_or(0, |process| process.pid),
    };
    let calls = view.calls.operations().calls().map(|(_, call)| api::CallStatus {
        volume: Some(view.names_of_call(call)),
        call: Some(events::call(call, Some(view.now), None)),
    });
    let needed = pods.present().flat_map(Pod::volumes).map(|volume| &volume.driver);
    let (incidents, ages) = view.incidents.list(view.now);
    let status = api::Status {
        node: node.to_owned(),
        plugins: plugins.all().map(plugin).collect(),
        volumes: volumes(view.volumes.mounts(), pods),
        calls: calls.collect(),
        registrations: view.waits.drivers().registrations(plugins, needed),
        incidents,
        ..api::Status::default()
    };
    (status, ages)
}

/// Each volume that is staged or published, with its paths.
pub(super) fn volumes(mounts: &Mounts, pods: &Pods) -> Vec<api::VolumeStatus> {
    let mut volumes: BTreeMap<(&str, &str), api::VolumeStatus> = BTreeMap::new();
    for mount @ Mount { by, .. } in mounts.mounted() {
        let status = volumes.entry((by.driver(), by.volume_id())).or_default();
        if status.state != "published" {
            status.state =
                if by.kind == OperationKind::Publish { "published" } else { "staged" }.to_owned();
            let mut names = pods.named(by.volume.names.clone());
            if let Some(staged) = status.volume.take().filter(|_| names.device.is_empty()) {
                names.device = staged.device;
            }
            status.volume = Some(names);
        }
        status.paths.push(mount.callers_path().to_owned());
    }
    volumes.into_values().collect()
}

/// The best name that is known for the pod or the allocation.
pub fn workload(names: api::Volume) -> String {
    match names {
        api::Volume { namespace, pod, .. } if !pod.is_empty() => {
            format!("the pod {namespace}/{pod}")
        }
        api::Volume { allocation, .. } if !allocation.is_empty() => {
            format!("the allocation {allocation}")
        }
        api::Volume { pod_uid, .. } => format!("the pod {pod_uid}"),
    }
}
