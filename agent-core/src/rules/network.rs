//! A storage server or an API cannot be reached, or says no.

use linux_errnos::x86_64::Errno;

use super::advice::SPARE_THE_SECRET;
use super::daemon::daemon;
use super::{Case, Rule, rule};
use crate::cause::{Cause, Finding};
use crate::csi::{Code, Outcome};
use crate::evidence::Sign;
use crate::evidence::tools::{Role, Tool};
use crate::filesystems::{is_network_filesystem, server_of};
use crate::input::facts::{Connection, Content};
use crate::input::step::{Effect, Step};
use crate::paths::is_at_or_below;
use crate::words::mentions;

pub const RULES: &[Rule] = &[
    rule(Cause::ShareMissing, |case| share_missing(case).or_else(|| subdirectory_missing(case))),
    rule(Cause::AccessDenied, access_denied),
    rule(Cause::ServerUnreachable, server_unreachable),
    rule(Cause::BackendError, backend_error),
];

const UNREACHABLE: [Errno; 5] = [
    Errno::ETIMEDOUT,
    Errno::ECONNREFUSED,
    Errno::EHOSTUNREACH,
    Errno::ENETUNREACH,
    Errno::EHOSTDOWN,
];

/// The server that a step's arguments name.
fn server(case: &Case, step: &Step) -> Option<String> {
    let by_option =
        case.steps.group(step).find_map(|own| Tool::of(own.name()).server(own.action.args()));
    let operands =
        case.steps.group(step).filter(|own| own.mounts()).flat_map(|own| own.action.operands());
    by_option.or_else(|| operands.filter_map(server_of).next().map(str::to_owned))
}

fn the_server(name: Option<String>) -> String {
    name.map_or("The storage server".to_owned(), |name| format!("The server {name}"))
}

pub fn is_network_mount(case: &Case, step: &Step) -> bool {
    let is_network = |step: &Step| match step.syscall() {
        Some(syscall) => syscall.is_network(),
        None => step.name().strip_prefix("mount.").is_some_and(is_network_filesystem),
    };
    step.mounts()
        && (case.steps.group(step).any(is_network) || is_network_filesystem(&case.request.fs_type))
}

fn restore_it(case: &Case, what: &str) -> String {
    format!(
        "Check on the server whether it was deleted, renamed or never created. Creating an empty \
         one lets the workload start without its data. Only if the volume has the wrong {what}, \
         and you have found its own data elsewhere: {}",
        case.orchestrator().how_to_change_volume
    )
}

fn share_missing(case: &Case) -> Option<Finding> {
    let fault = case.fault.filter(|fault| is_network_mount(case, fault));
    let is_about_target = case.about(Sign::NoSuchFile).any(|path| path == case.request.path)
        && case.facts.content == Some(Content::Missing);
    // A mount helper checks the target before it asks the server.
    let by_helper = case.around_fault().any(|step| step.name().starts_with("mount."));
    let has_target = case.facts.hidden.is_none()
        && (by_helper || case.facts.content != Some(Content::Missing))
        && !is_about_target;
    let by_errno = case
        .around_fault()
        .any(|step| step.syscall().is_some() && step.errno() == Some(Errno::ENOENT));
    let not_found =
        case.printed(Sign::NoSuchFile).filter(|_| by_helper && case.failed_syscall().is_none());
    let is_refused = fault.is_some() && has_target && (by_errno || not_found.is_some());
    let said = case.said(Sign::NoSuchShare).or(not_found);
    if !case.operation.kind.mounts() || !(is_refused || case.said(Sign::NoSuchShare).is_some()) {
        return None;
    }
    let (summary, what) = match fault {
        Some(fault) => {
            let mut operands = case.steps.group(fault).flat_map(|own| own.action.operands());
            let share = operands.find(|own| server_of(own).is_some()).map(|own| format!(": {own}"));
            let server = the_server(server(case, fault));
            (
                format!("{server} has no such share or directory{}.", share.unwrap_or_default()),
                "path",
            )
        }
        None => {
            ("The backend has no such bucket or share.".to_owned(), "name, region and endpoint")
        }
    };
    let is_sure = is_refused
        && by_errno
        && case.is_sure()
        && case.facts.content.is_some_and(|own| own != Content::Missing);
    Some(Finding::new(summary, restore_it(case, what)).detail(said).confirmed_if(is_sure))
}

/// The plugin has mounted the whole share, and binds the volume's directory from it.
fn subdirectory_missing(case: &Case) -> Option<Finding> {
    let (bind, errno) = case.failed_syscall()?;
    if bind.effect != Effect::Bind || errno != Errno::ENOENT {
        return None;
    }
    let has_target = case.facts.hidden.is_none() && case.facts.content != Some(Content::Missing);
    // The plugin may have removed the target since, but mount(8) says which path it missed.
    let lacks_source = has_target || case.printed(Sign::NoSuchSource).is_some();
    let in_call = case.steps.iter().filter(|step| step.attached()).filter_map(Step::syscall);
    let staged = case.staged.and_then(|own| own.seen.as_ref());
    let mut mounts = in_call
        .map(|own| (&*own.fstype, own.target.to_string()))
        .chain(staged.map(|own| (&*own.fstype, format!("{}{}", case.request.staging, own.below))));
    let is_in_share = mounts.any(|(fstype, root)| {
        (is_network_filesystem(fstype) || fstype.starts_with("fuse"))
            && is_at_or_below(&bind.source, &root)
            && !is_at_or_below(&root, &bind.source)
    });
    let finding = Finding::new(
        format!(
            "The share is mounted, but the volume's directory in it does not exist: {}.",
            bind.source
        ),
        restore_it(case, "path"),
    );
    (lacks_source && is_in_share).then_some(finding)
}

fn refused_mount(case: &Case, fault: &Step) -> Option<Finding> {
    // mount.nfs tries one version after another, and only one of them may get an answer.
    let got = |errnos: &[Errno]| {
        let mut steps = case
            .around_fault()
            .filter(|step| step.errno().is_some_and(|own| errnos.contains(&own)));
        steps.find_map(Step::syscall)
    };
    let signs = [Sign::Unauthorized, Sign::Denied, Sign::NotPermitted];
    let said = signs.into_iter().find_map(|sign| Some((sign, case.shown(sign)?)));
    // The kernel itself answers EPERM to a process without CAP_SYS_ADMIN, and asks no server.
    let refusals = [Errno::EACCES, Errno::EKEYREJECTED, Errno::EKEYEXPIRED, Errno::ENOKEY];
    let is_loose = match (got(&refusals), got(&[Errno::EPERM])) {
        (Some(_), _) => false,
        (None, Some(syscall)) => {
            syscall.is_privileged.map_or(Some(true), |own| own.then_some(false))?
        }
        (None, None) => {
            said.as_ref()?.0 == Sign::NotPermitted && case.facts.plugin_is_privileged != Some(true)
        }
    };
    let advice = match case.fs_type() {
        "nfs" | "nfs4" | "efs" => {
            "Check that the export exists and allows this node's address, and that the security \
             flavour (sec=) is right. An export that requires a privileged port also refuses \
             clients behind NAT."
                .to_owned()
        }
        _ => format!(
            "Check the user and the password or key in {}, and that the share allows that user \
             and this node's address. {SPARE_THE_SECRET}",
            case.orchestrator().secrets_setting
        ),
    };
    let summary =
        format!("{} refused this node access to the share.", the_server(server(case, fault)));
    Some(
        Finding::new(summary, advice).detail(said.map(|(_, said)| said)).only_possible_if(is_loose),
    )
}

fn access_denied(case: &Case) -> Option<Finding> {
    if let Some(finding) = case
        .fault
        .filter(|own| is_network_mount(case, own))
        .and_then(|own| refused_mount(case, own))
    {
        return Some(finding);
    }
    let (login, secrets) = (case.failed_tool(Role::Connect), case.orchestrator().secrets_setting);
    let by_code = matches!(
        case.operation.outcome,
        Some(Outcome::Replied { code: Code::PERMISSION_DENIED | Code::UNAUTHENTICATED, .. })
    ) && case.fault.is_none();
    let by_ceph =
        login.filter(|own| own.name().starts_with("rbd")).and_then(|_| case.shown(Sign::Denied));
    let said = case.said(Sign::Unauthorized).or(by_ceph);
    let (summary, advice) = match login.map(|step| (step.name(), server(case, step))) {
        _ if said.is_none() && !by_code => return None,
        Some((tool, name)) => (
            format!("{} refused this node's login.", the_server(name)),
            match tool {
                "iscsiadm" => format!(
                    "Check the CHAP user and secret in {secrets}, and that the target allows this \
                     node's initiator name, which is in /etc/iscsi/initiatorname.iscsi. \
                     {SPARE_THE_SECRET}"
                ),
                "nvme" => {
                    "First make sure that this node was not fenced, and that no other node is \
                     writing to the volume. Then add this node's host NQN, which is in \
                     /etc/nvme/hostnqn, to the subsystem's allowed hosts, and check its key if it \
                     has one."
                        .to_owned()
                }
                _ => format!(
                    "Check the user and key in {secrets}, and that user's permissions on the \
                     pool. {SPARE_THE_SECRET}"
                ),
            },
        ),
        None => (
            "The backend or an API refused the plugin's credentials, or the plugin has none."
                .to_owned(),
            format!(
                "Check that the plugin's credentials are valid and have not expired, and that \
                 their role allows the action named in the error. They come from the identity of \
                 the node or the workload, or from {secrets}. {SPARE_THE_SECRET}"
            ),
        ),
    };
    Some(Finding::new(summary, advice).detail(said.or_else(|| case.own_error())))
}

/// A connection of the plugin's, or of the step that it waits for, that gets no answer.
fn unanswered<'a>(case: &Case<'a>) -> Option<&'a Connection> {
    let stuck = case.stuck_step();
    let is_waited_for = |connection: &&Connection| match (stuck, connection.step) {
        (None, owner) => owner.is_none(),
        // The kernel's own connections belong to no process, but a mount names its server.
        (Some(stuck), Some(owner)) if stuck.id == owner && stuck.syscall().is_some() => {
            let host = connection.peer.ip().to_string();
            stuck
                .syscall()
                .is_some_and(|own| mentions(&own.source, &host) || mentions(&own.options, &host))
        }
        (Some(stuck), owner) => case.steps.group(stuck).any(|own| Some(own.id) == owner),
    };
    let silent = case.facts.connections.iter().filter(|own| own.is_unanswered);
    silent.filter(|_| case.operation.is_active()).find(is_waited_for)
}

fn server_unreachable(case: &Case) -> Option<Finding> {
    // While it retries, a helper hangs on failures that are already known.
    let step = case.fault.or_else(|| case.stuck_step().filter(|_| case.operation.is_active()));
    let errnos =
        step.into_iter().flat_map(|step| case.steps.group(step).rev()).filter_map(Step::errno);
    let errno = errnos.into_iter().find(|errno| UNREACHABLE.contains(errno));
    // The kernel says of mounts that are not this call's that their servers do not respond.
    let is_client = step.is_some_and(|own| !own.unmounts()) || daemon(case).is_some();
    let said = case
        .shown(Sign::Unreachable)
        .filter(|_| is_client)
        .or_else(|| case.told(Sign::Unreachable));
    let connection = unanswered(case);
    if errno.is_none() && said.is_none() && connection.is_none() {
        let finding = Finding::new(
            "The plugin cannot connect to its backend, because the TLS handshake or certificate \
             verification failed.",
            "Give the plugin the CA certificate that signed the server's certificate. Check that \
             the server's certificate has not expired and matches the host name, and that the \
             address has the right scheme and port.",
        );
        return case.said(Sign::Untrusted).map(|said| finding.detail(said));
    }
    let named = || case.about(Sign::Unreachable).next().map(str::to_owned);
    let name =
        connection.map(|own| own.peer.to_string()).or_else(|| server(case, step?)).or_else(named);
    let reason = match errno {
        Some(errno) => format!(": {}", errno.description().unwrap_or_default().to_lowercase()),
        None if connection.is_some() => ": a connection to it gets no answer".to_owned(),
        None => String::new(),
    };
    let port = match case.fs_type() {
        _ if !step.is_some_and(|own| is_network_mount(case, own)) => "",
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
        format!(
            "Check that the server is up, that its name resolves where the plugin runs, and that routes, \
             firewalls and security groups let this node through to its port{port}.{other_reading}"
        ),
    );
    Some(finding.detail(said))
}

fn backend_error(case: &Case) -> Option<Finding> {
    let used_up = case.said(Sign::UsedUp).map(|said| {
        Finding::new(
            "A quota or a storage pool on the backend is exhausted.",
            "Raise the quota or grow the pool that the error names. Delete no volume or snapshot \
             for room unless its owner agrees. The call is retried automatically.",
        )
        .detail(said)
    });
    used_up.or_else(|| {
        let finding = Finding::new(
            "The backend returned a server error to the plugin, or is throttling it.",
            "The fault is not on this node. Check the backend's health and its log at the \
             event's time; if it throttles, raise its limit or start fewer workloads at once. \
             The call is retried automatically.",
        );
        case.said(Sign::BackendFailure).map(|said| finding.detail(said))
    })
}
