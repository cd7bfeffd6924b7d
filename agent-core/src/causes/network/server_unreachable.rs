//! A server or an API refused the connection or does not answer, its name does not resolve, or the TLS handshake or certificate
//! verification fails. For a [mounted volume](#while-mounted), its server, or the last path to its storage, has been down for 15
//! s.
//!
//! - **Confirm:** `nc -vz SERVER 2049` (445 for SMB) where the mount runs.
//! - **Fix:** Start the server, or fix DNS, routes and firewalls.

use crate::causes::prelude::*;
use crate::causes::shared::controller::STALLS;
use crate::causes::shared::daemon::daemon;
use crate::causes::shared::failure::Failure;
use crate::causes::shared::network::{is_network_mount, server, the_server};
use crate::input::facts::{Connection, Outage};
use crate::words::mentions;

pub const CAUSE: Definition = Definition {
    rules: &[
        rule(Test::FailedOrHanging(server_unreachable)),
        rule(Test::Failure(in_controller)).rules_out(STALLS),
        rule(Test::InUse(server_unreachable_in_use)).ruled_out_by(&[
            Cause::DeviceMissing,
            Cause::FilesystemAborted,
            Cause::StaleMount,
        ]),
    ],
    yields_to: &[Cause::AccessDenied],
    can_be_taught: true,
    ..DEFAULT
};

const UNREACHABLE: [Errno; 5] = [
    Errno::ETIMEDOUT,
    Errno::ECONNREFUSED,
    Errno::EHOSTUNREACH,
    Errno::ENETUNREACH,
    Errno::EHOSTDOWN,
];

/// A connection of the plugin's, or of the step that it waits for, that gets no answer.
fn unanswered<'a>(case: &Case<'a>) -> Option<&'a Connection> {
    let stuck = case.stuck_step();
    let is_waited_for = |connection: &&Connection| match (stuck, connection.step) {
        (None, owner) => owner.is_none(),
        // The kernel's own connections belong to no process, but a mount names its server.
        (Some(stuck), Some(owner)) if stuck.id == owner && stuck.syscall().is_some() => {
            let host = connection.peer.ip().to_string();
            stuck.syscall().is_some_and(|syscall| {
                mentions(&syscall.source, &host) || mentions(&syscall.options, &host)
            })
        }
        (Some(stuck), owner) => case.steps.group(stuck).any(|step| Some(step.id) == owner),
    };
    let silent = case.facts.connections.iter().filter(|connection| connection.is_unanswered);
    silent.filter(|_| case.operation.is_active()).find(is_waited_for)
}

fn server_unreachable(case: &Case) -> Option<Finding> {
    // While it retries, a helper hangs on failures that are already known.
    let step = case.fault.or_else(|| case.stuck_step().filter(|_| case.operation.is_active()));
    let errnos =
        step.into_iter().flat_map(|step| case.steps.group(step).rev()).filter_map(Step::errno);
    let errno = errnos.into_iter().find(|errno| UNREACHABLE.contains(errno));
    // The kernel says of mounts that are not this call's that their servers do not respond.
    let is_client = step.is_some_and(|step| !step.unmounts()) || daemon(case).is_some();
    let said = case
        .shown(Sign::Unreachable)
        .filter(|_| is_client)
        .or_else(|| case.told(Sign::Unreachable));
    let connection = unanswered(case);
    if errno.is_none() && said.is_none() && connection.is_none() {
        let finding = Finding::new(
            "The plugin cannot connect to its backend, because the TLS handshake or certificate \
             verification failed.",
            remedy![
                inspect(
                    "Check that the server's certificate has not expired and matches the host name, \
                     and that the address has the right scheme and port."
                ),
                change_plugin("Give the plugin the CA certificate that signed the server's."),
            ],
        );
        return case.said(Sign::Untrusted).map(|said| finding.detail(said));
    }
    let named = || case.about(Sign::Unreachable).next().map(str::to_owned);
    let name = connection
        .map(|connection| connection.peer.to_string())
        .or_else(|| server(case, step?))
        .or_else(named);
    let reason = match errno {
        Some(errno) => format!(": {}", errno.description().unwrap_or_default().to_lowercase()),
        None if connection.is_some() => ": a connection to it gets no answer".to_owned(),
        None => String::new(),
    };
    let port = match case.fs_type() {
        _ if !step.is_some_and(|step| is_network_mount(case, step)) => "",
        "cifs" | "smb3" => " (445 for SMB)",
        "ceph" => {
            " (3300 and 6789 for Ceph's monitors, and one of its metadata servers must be active)"
        }
        "nfs" | "nfs4" | "efs" | "aznfs" => " (2049 for NFS)",
        _ => "",
    };
    let other_reading = match (case.fs_type(), errno) {
        ("ceph", Some(Errno::EHOSTUNREACH)) => {
            " Ceph gives the same error to a user who may not see that filesystem, so check the \
             user's name and rights too."
        }
        _ => "",
    };
    let finding = Finding::new(
        format!("{} cannot be reached from this node{reason}.", the_server(name)),
        change(format!(
            "Make sure that the server is up, that its name resolves where the plugin runs, and that \
             routes, firewalls and security groups let this node through to its port{port}.{other_reading}"
        )),
    );
    Some(finding.detail(said))
}

fn server_unreachable_in_use(volume: &InUse) -> Option<Finding> {
    let outage = volume.watched.block.as_ref().and_then(|block| block.outage);
    if volume.undecided_until().is_some() && outage != Some(Outage::Offline) {
        return None;
    }
    let advice = change(
        "Make sure that the server is up and that the network lets this node reach it. The workload's \
         I/O waits or fails until then; restarting the workload does not help, and can leave it stuck.",
    );
    if let Some(line) = volume.silence() {
        let summary = format!(
            "The server {} has not answered for {}.",
            volume.watched.mount.server,
            format_duration(volume.now - line.first.at)
        );
        let has_own_network =
            volume.facts.networks.is_some_and(|networks| networks.plugin != networks.caller);
        let doubt = (has_own_network && volume.watched.was_found).then(|| {
            inspect(
                "The plugin has a network namespace of its own, in which it mounts. If its pod was \
                 replaced since this mount, the server may be well: the volume then has to be \
                 mounted again.",
            )
        });
        return Some(Finding::new(summary, remedy![doubt, advice]).detail(logged(&line.first)));
    }
    let line = volume.troubles().into_iter().find(|trouble| trouble.sign == Sign::PathChanged);
    let is_remote = volume.watched.block.as_ref().is_some_and(|block| block.is_remote);
    let summary = format!("The last path from {} to its storage is down.", volume.device());
    outage.filter(|_| is_remote).map(|_| {
        Finding::new(summary, advice)
            .detail(line.map(|trouble| logged(&trouble.first)))
            .confirmed_if(true)
    })
}

fn in_controller(failure: &Failure) -> Option<Finding> {
    let trust = change(
        "Give the controller the certificate of the backend's authority, or renew the backend's own. Check too that its address has the right name and scheme.",
    );
    let reach = change(
        "Make sure that the backend's API is up, that its name resolves in the controller's pod, and that proxies, network policies and firewalls let that pod through.",
    );
    let untrusted = failure.finding(
        |error| error.has(Sign::Untrusted),
        "The driver's controller cannot make a TLS connection to its backend.",
        trust,
    );
    untrusted.or_else(|| {
        failure.finding(
            |error| error.has(Sign::Unreachable),
            "The driver's controller cannot reach its backend.",
            reach,
        )
    })
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.stage_as("nfs")
            .fail_mount(SHARE, if hit { ECONNREFUSED } else { EPROTONOSUPPORT })
            .fail();
        Some(MountFailed)
    }
}
