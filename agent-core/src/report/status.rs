//! The engine's state, for `status`, `explain` and the gauges.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::api;
use crate::calls::Calls;
use crate::calls::operations::{Call, Operation, Source};
use crate::calls::plugins::Plugin;
use crate::cause::Kind;
use crate::csi::OperationKind;
use crate::incidents::Incidents;
use crate::incidents::history::select;
use crate::input::orchestrator::VolumeRef;
use crate::input::workload::{Pod, PodState};
use crate::report::events;
use crate::time::{Moment, format_duration};
use crate::volumes::Volumes;
use crate::volumes::health::Watched;
use crate::volumes::mounts::{Mount, MountState, Mounts};
use crate::waits::Waits;
use crate::waits::pods::Pods;
use crate::words::format_size;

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
fn volumes(mounts: &Mounts, pods: &Pods) -> Vec<api::VolumeStatus> {
    let mut volumes: BTreeMap<(&str, &str), api::VolumeStatus> = BTreeMap::new();
    for Mount { by, host_path, .. } in mounts.mounted() {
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
        status.paths.push(if host_path.is_empty() { &by.request.path } else { host_path }.clone());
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

fn source(watched: &Watched) -> String {
    match (&watched.block, &*watched.mount.server) {
        (Some(block), _) => format!(" from /dev/{}", block.name),
        (None, "") => String::new(),
        (None, server) => format!(" from {server}"),
    }
}

fn nothing_mounted(path: &str) -> String {
    format!(
        "Nothing is mounted at {path} on the node. Drivers do that on purpose for Kata Containers, and for some inline volumes."
    )
}

/// What a look has found of a workload's mount, in words that stay true in a log.
pub fn checked(mount: &Mount, watched: Option<&Watched>) -> (Kind, String) {
    match mount.is_empty {
        true => (Kind::Unknown, nothing_mounted(&mount.by.request.path)),
        false => (
            Kind::Healthy,
            format!(
                "It was mounted{}, and the agent found nothing wrong with the mount.",
                watched.map(source).unwrap_or_default()
            ),
        ),
    }
}

/// What has been checked of a volume that is well, and when.
fn well(watched: &Watched, now: Moment) -> String {
    let ago = |at| format_duration((now - at).max(Duration::from_secs(1)));
    let source = source(watched);
    let capacity = match &watched.statistics {
        Some((at, own)) if own.total_bytes > 0 => format!(
            " The driver's statistics of {} ago show {} used of {}.",
            ago(*at),
            format_size(own.used_bytes),
            format_size(own.total_bytes)
        ),
        None if watched.mount.is_fuse() => {
            " The agent has not seen its FUSE daemon answer, as it never touches a volume."
                .to_owned()
        }
        _ => String::new(),
    };
    format!(
        "It is mounted{source}. Its mount and its device were checked {} ago, and the kernel has logged no \
         failure of it since.{capacity}",
        ago(watched.checked)
    )
}

/// Open incidents come first, then what is not known, then what is well or over.
pub fn explain(
    &View { calls, volumes, waits, incidents, now }: &View,
    name: &str,
) -> api::Explanation {
    let (operations, mounts, health, pods) =
        (calls.operations(), volumes.mounts(), volumes.health(), waits.pods());
    let about = |operation: &Operation, kind, summary| api::Event {
        operation: operation.kind.to_string(),
        summary,
        call: events::call_of(operation, now),
        ..incidents.blank_event(now, kind, pods.named(operation.volume.names.clone()))
    };
    let is_untold =
        |own: &&Operation| mounts.get(own.id).is_none() && incidents.get(&own.key()).is_none();
    let under_way = operations.all().filter(is_untold).map(|own| {
        about(
            own,
            Kind::Unknown,
            format!("Its {} is under way, and not yet slow enough to be reported.", own.kind),
        )
    });
    let of_mounts = mounts.all().filter_map(|mount @ Mount { by, state, .. }| match state {
        MountState::Verifying(_) | MountState::Healthy if mount.exited_daemon.is_some() => Some(about(
            by,
            Kind::Unknown,
            format!(
                "A process that served the FUSE mount at {} has exited, and no other is known to serve it.",
                by.request.path
            ),
        )),
        MountState::Healthy if mount.is_empty => Some(about(
            by,
            Kind::Unknown,
            nothing_mounted(&by.request.path),
        )),
        MountState::Verifying(failures) => {
            let why = match failures {
                0 => "the agent is about to check it".to_owned(),
                _ => format!(
                    "{failures} attempt(s) to read the node's mounts were late or failed, and the agent keeps trying"
                ),
            };
            Some(about(
                by,
                Kind::Unknown,
                format!("What is mounted at {} has not been checked: {why}.", by.request.path),
            ))
        }
        MountState::Healthy if by.source == Source::Found && mount.unwanted_since.is_some() => Some(about(
            by,
            Kind::Unknown,
            format!(
                "It is still mounted at {}, though no pod needs it. An unmount may have failed before the agent started.",
                by.request.path
            ),
        )),
        MountState::Healthy if by.source == Source::Found => Some(about(
            by,
            Kind::Healthy,
            format!("It is mounted at {}, and was already mounted when the agent started.", by.request.path),
        )),
        _ => None,
    });
    let (mut unknown, found): (Vec<_>, Vec<_>) =
        of_mounts.partition(|own| own.kind == Kind::Unknown.to_string());
    unknown.extend(under_way);
    let subject = |event: &api::Event| {
        let names = event.volume.clone().unwrap_or_default();
        let workload = if event.operation.ends_with("stage") {
            String::new()
        } else {
            names.pod_uid + &names.allocation
        };
        (names.driver, names.id, event.operation.clone(), workload)
    };
    let (mut events, past) = incidents.shown(now);
    events.extend(unknown);
    // An earlier success says nothing of what is now wrong or in doubt.
    let in_doubt: std::collections::BTreeSet<_> = events.iter().map(subject).collect();
    let past = past
        .into_iter()
        .filter(|own| own.kind != Kind::Healthy.to_string() || !in_doubt.contains(&subject(own)));
    let mut in_use = BTreeMap::new();
    for Mount { by, .. } in mounts.mounted().filter(|own| own.state == MountState::Healthy) {
        let blank =
            || incidents.blank_event(now, Kind::Healthy, pods.named(by.volume.names.clone()));
        let event = |own| api::Event {
            operation: OperationKind::Use.to_string(),
            summary: well(own, now),
            ..blank()
        };
        in_use.extend(health.get(&by.use_key()).map(|own| (by.use_key(), event(own))));
    }
    let troubled: std::collections::BTreeSet<_> =
        in_doubt.iter().map(|(driver, id, ..)| (driver, id)).collect();
    let found = found.into_iter().filter(|own| {
        own.volume.as_ref().is_none_or(|names| !troubled.contains(&(&names.driver, &names.id)))
    });
    events.extend(in_use.into_values().chain(found).chain(past.map(|mut event| {
        event.volume =
            event.volume.map(|names| if names.pvc.is_empty() { pods.named(names) } else { names });
        event
    })));
    // A pod has no event of its own while it waits for a stage that it shares with others.
    for pod in pods.present() {
        let summary = match pod.state {
            PodState::Waiting => {
                "The pod has not started, and no call has been seen for this volume yet."
            }
            _ => "No call has been seen for this volume, and its mount has not been checked.",
        };
        let blank = |own| incidents.blank_event(now, Kind::Unknown, pod.names(own));
        events.extend(
            pod.volumes()
                .iter()
                .map(|own| api::Event { summary: summary.to_owned(), ..blank(own) }),
        );
    }

    let mut found = select(name, events);
    let id =
        |event: &api::Event| event.volume.as_ref().map(|own| (own.driver.clone(), own.id.clone()));
    let told: Vec<_> =
        found.events.iter().filter(|own| !own.operation.is_empty()).map(id).collect();
    found.events.retain(|event| !event.operation.is_empty() || !told.contains(&id(event)));
    // Calls that went well are no good news of a volume that has failed since, or under them.
    let is_use = |own: &api::Event| own.operation == OperationKind::Use.as_ref();
    let is_wrong = |own: &&api::Event| {
        ![Kind::Healthy, Kind::Resolved].iter().any(|kind| own.kind == kind.to_string())
    };
    let wrong: Vec<_> =
        found.events.iter().filter(is_wrong).map(|own| (id(own), is_use(own))).collect();
    found.events.retain(|own| {
        let is_belied =
            wrong.iter().any(|(volume, in_use)| *volume == id(own) && (*in_use || is_use(own)));
        own.kind != Kind::Healthy.to_string() || !is_belied
    });
    // A controller's calls have no paths, and so lack the names that only paths give.
    let named = found.events.iter().filter_map(|event| event.volume.clone());
    let named: Vec<_> =
        named.filter(|own| !own.nomad_volume.is_empty() && !own.namespace.is_empty()).collect();
    for volume in found.events.iter_mut().filter_map(|event| event.volume.as_mut()) {
        if let Some(known) = named.iter().find(|known| known.id == volume.id) {
            (volume.namespace, volume.nomad_volume) =
                (known.namespace.clone(), known.nomad_volume.clone());
        }
    }
    found
}
