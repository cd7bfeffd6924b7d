//! What has been checked of a mount in which no cause was found. Its words stay true in a log.

use super::status::View;
use crate::api;
use crate::calls::operations::Source;
use crate::csi::OperationKind;
use crate::health::{failed, not_checked, passed};
use crate::input::facts;
use crate::input::workload::PodState;
use crate::time::format_duration;
use crate::volumes::health::{SERVER_HEARD_WITHIN, Watched};
use crate::volumes::mounts::{Mount, MountState};
use crate::words::format_size;

/// `None` if the mount is wrong, which its incident says, or is being unmounted.
pub fn of_mount(view: &View, mount: &Mount) -> Option<Vec<api::Check>> {
    let mut checks = vec![mounted(view, mount)?];
    let watched = view.volumes.health().get(&mount.by.use_key());
    let is_current = mount.state == MountState::Healthy && mount.by.kind.mounts();
    if let Some((seen, watched)) = mount.seen.as_ref().zip(watched).filter(|_| is_current) {
        let rest = [
            writable(mount, seen, watched),
            device(watched),
            size(watched),
            space(watched),
            daemon(view, mount, seen),
            server(view, watched),
            filesystem(view, mount, watched),
            containers(view, mount),
        ];
        checks.extend(rest.into_iter().flatten());
    }
    Some(checks)
}

/// A driver covers a dead FUSE mount with a new one, and a disk that comes back can have another name.
fn is_replaced(view: &View, mount: &Mount, seen: &facts::Mount) -> bool {
    let stage = view.volumes.mounts().stage_of(mount.by.driver(), mount.by.volume_id());
    let is_as_staged = mount.by.kind == OperationKind::Publish
        && stage.is_some_and(|stage| {
            stage.shows_same_device_as(mount) && !is_replaced(view, stage, seen)
        });
    let differs = |first: &facts::Mount| {
        (&first.fstype, &first.device, &first.server) != (&seen.fstype, &seen.device, &seen.server)
    };
    mount.first_seen.as_ref().is_some_and(differs) && !is_as_staged
}

fn mounted(view: &View, mount: &Mount) -> Option<api::Check> {
    const NAME: &str = "mounted";
    let path = &mount.by.request.path;
    Some(match (mount.state, &mount.seen) {
        (MountState::Wrong(_) | MountState::Unmounting(_), _) => return None,
        _ if mount.exited_daemon.is_some() => not_checked(
            "daemon",
            format!(
                "A process that served the FUSE mount at {path} has exited, and no other is known to serve it."
            ),
        ),
        (MountState::Verifying(0), _) => not_checked(
            NAME,
            format!(
                "What is mounted at {path} has not been checked: the agent is about to check it."
            ),
        ),
        (MountState::Verifying(failures), _) => not_checked(
            NAME,
            format!(
                "What is mounted at {path} has not been checked: {failures} attempt(s) to read the \
                 node's mounts were late or failed, and the agent keeps trying."
            ),
        ),
        _ if mount.by.kind.unmounts() => passed(NAME, "It is unmounted, as was asked."),
        _ if mount.was_unmounted() => failed(
            NAME,
            format!(
                "It has been unmounted from {path} with no call. Containers that run still have it, \
                 but one that starts now writes to the node's own disk. Create the workload anew."
            ),
        ),
        (_, Some(seen)) if is_replaced(view, mount, seen) => failed(
            NAME,
            format!(
                "Another filesystem ({}) has been mounted at {path} since the driver mounted the volume there.",
                seen.fstype
            ),
        ),
        (_, None) if mount.by.kind == OperationKind::Stage => not_checked(
            NAME,
            "Nothing is mounted at its staging path, as is usual for a raw block volume and for some \
             drivers, and it is not published yet.",
        ),
        (_, None) => not_checked(
            NAME,
            format!(
                "Nothing is mounted at {path} on the node. Drivers do that on purpose for Kata \
                 Containers, and for some volumes whose files they write themselves."
            ),
        ),
        _ if mount.by.source == Source::Found && mount.unwanted_since.is_some() => failed(
            NAME,
            format!(
                "It is still mounted at {path}, though no pod needs it. An unmount may have failed \
                 before the agent started."
            ),
        ),
        _ if mount.by.request.block => {
            passed(NAME, "Its device is where the orchestrator expects it.")
        }
        (_, Some(seen)) => {
            passed(NAME, format!("The orchestrator sees it mounted, as {}.", seen.fstype))
        }
    })
}

fn writable(mount: &Mount, seen: &facts::Mount, watched: &Watched) -> Option<api::Check> {
    const NAME: &str = "writable";
    if mount.by.kind != OperationKind::Publish {
        return None;
    }
    let is_protected = watched.block.as_ref().is_some_and(|block| block.read_only);
    Some(match mount.by.source {
        _ if mount.by.request.read_only => passed(NAME, "It was asked for read-only."),
        _ if !seen.is_read_only && !is_protected => passed(NAME, "Its mount allows writes."),
        Source::Found if is_protected => not_checked(
            NAME,
            "Its device is read-only, and whether that was asked for is not known: it was mounted \
             before the agent started.",
        ),
        _ if mount.is_read_only_below => failed(
            NAME,
            "Its mount allows writes, but its filesystem is read-only. Unless that was meant, stop all its workloads on this node, so that it is mounted anew.",
        ),
        _ if mount.first_seen.as_ref().is_some_and(|first| !first.is_read_only)
            && seen.is_read_only =>
        {
            failed(
                NAME,
                "It has been made read-only since it was mounted. Unless that was meant, create the workload anew.",
            )
        }
        Source::Found => {
            passed(NAME, "It was mounted read-only, though its storage allows writes.")
        }
        _ => failed(
            NAME,
            "It is mounted read-only, though the request did not ask for that. The driver may do so on purpose.",
        ),
    })
}

fn device(watched: &Watched) -> Option<api::Check> {
    const NAME: &str = "device";
    Some(match &watched.block {
        Some(block) if block.outage.is_some() => {
            failed(NAME, format!("/dev/{} has no working path to its storage.", block.name))
        }
        Some(block) if block.suspended => {
            failed(NAME, format!("/dev/{} is suspended.", block.name))
        }
        Some(block) => passed(NAME, format!("/dev/{} is there and online.", block.name)),
        None if watched.mount.device.is_empty() => return None,
        None => {
            not_checked(NAME, format!("The state of {} could not be read.", watched.mount.device))
        }
    })
}

/// The kernel mounts no filesystem that is larger than its device.
fn size(watched: &Watched) -> Option<api::Check> {
    let bytes = format_size(watched.block.as_ref()?.bytes);
    Some(passed(
        "size",
        format!(
            "Its device has {bytes}, and has not been seen to shrink or to lack what was asked for."
        ),
    ))
}

fn space(watched: &Watched) -> Option<api::Check> {
    const NAME: &str = "space";
    if watched.statistics_failures.0 > 0 && watched.statistics.is_some() {
        return Some(failed(NAME, "The driver's last call for its statistics failed."));
    }
    let (_, statistics) = watched.statistics.as_ref().filter(|_| watched.total_bytes() > 0)?;
    let (used, total) = (format_size(statistics.used_bytes), format_size(statistics.total_bytes));
    Some(passed(
        NAME,
        format!(
            "The driver's statistics then showed {used} used of {total}. They come only every minute or two."
        ),
    ))
}

fn daemon(view: &View, mount: &Mount, seen: &facts::Mount) -> Option<api::Check> {
    const NAME: &str = "daemon";
    let key = mount.by.use_key();
    let is_proof = |other: &Mount| other.is_served && other.shows_same_device_as(mount);
    seen.is_fuse().then(|| match view.volumes.mounts().of_volume(&key).any(is_proof) {
        true => passed(NAME, "Its FUSE daemon has answered."),
        false => not_checked(
            NAME,
            "Its FUSE daemon has not been seen to answer, and the agent never touches a volume.",
        ),
    })
}

fn server(view: &View, watched: &Watched) -> Option<api::Check> {
    const NAME: &str = "server";
    let within = format_duration(SERVER_HEARD_WITHIN);
    let is_heard = watched.heard().is_some_and(|at| view.now - at < SERVER_HEARD_WITHIN);
    watched.has_server().then(|| match watched.is_disconnected {
        Some(true) => failed(NAME, "The kernel has lost its connection to the server."),
        Some(false) => passed(NAME, "The kernel is connected to its server."),
        None if is_heard => passed(NAME, format!("Its server had answered within {within}.")),
        None => not_checked(
            NAME,
            format!(
                "No mount or statistics call has shown its server to answer within {within}, and the \
                 agent never touches a volume."
            ),
        ),
    })
}

fn filesystem(view: &View, mount: &Mount, watched: &Watched) -> Option<api::Check> {
    const NAME: &str = "filesystem";
    watched.block.as_ref().filter(|_| !mount.by.request.block)?;
    Some(if watched.has_errors {
        failed(NAME, "ext4 has recorded errors since it was last checked.")
    } else if view.volumes.health().was_damaged(&mount.by.use_key()) {
        not_checked(
            NAME,
            "The kernel found it damaged at an earlier mount, and no repair has been seen on this node.",
        )
    } else if view.volumes.health().is_known_to_run(watched) {
        passed(NAME, "It has not aborted, and the kernel has logged no failure of it.")
    } else {
        not_checked(
            NAME,
            "Only the kernel's log shows that XFS has shut down. That no longer reaches back to this \
             mount, and the filesystem has not been seen to write since.",
        )
    })
}

/// Only the Kubernetes API tells.
fn containers(view: &View, mount: &Mount) -> Option<api::Check> {
    const NAME: &str = "containers";
    let pod = &view.waits.pods().get(&mount.by.volume.workload)?.pod;
    Some(match pod.state {
        PodState::Waiting => {
            not_checked(NAME, "kubelet has not begun to create the pod's containers.")
        }
        _ if !pod.creation_error.is_empty() => failed(
            NAME,
            format!("kubelet cannot create one of the pod's containers: {}.", pod.creation_error),
        ),
        _ => passed(NAME, "kubelet has accepted the pod's volumes, and gone on to its containers."),
    })
}
