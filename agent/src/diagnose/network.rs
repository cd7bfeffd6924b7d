//! A storage server cannot be reached, or says no.

use nix::errno::Errno;

use super::case::quote;
use super::{Case, Finding, Rule, State, Step};
use crate::model::signs::Sign;
use crate::model::step::{Tool, is_network_filesystem, server_of};

pub const RULES: &[Rule] =
    &[("access_denied", access_denied), ("server_unreachable", server_unreachable)];

const UNREACHABLE: [Errno; 5] = [
    Errno::ETIMEDOUT,
    Errno::ECONNREFUSED,
    Errno::EHOSTUNREACH,
    Errno::ENETUNREACH,
    Errno::EHOSTDOWN,
];
/// Helpers that do nothing but talk to a storage server.
const CLIENTS: [&str; 4] = ["iscsiadm", "nvme", "rbd", "rbd-nbd"];

fn server<'a>(case: &Case<'a>, step: &Step) -> Option<&'a str> {
    case.trail.family(step).flat_map(|step| step.action.operands()).find_map(server_of)
}

fn the_server(case: &Case, step: &Step) -> String {
    server(case, step).map_or("The storage server".to_owned(), |host| format!("The server {host}"))
}

fn is_network_mount(case: &Case, step: &Step) -> bool {
    let is_network_helper =
        |step: &Step| step.name().strip_prefix("mount.").is_some_and(is_network_filesystem);
    let is_network = |step: &Step| {
        is_network_helper(step) || step.syscall().is_some_and(|syscall| syscall.is_network())
    };
    case.trail.family(step).any(is_network)
        || (step.is(Tool::Mount) && server(case, step).is_some())
}

fn access_denied(case: &Case) -> Option<Finding> {
    let fault = case.fault().filter(|fault| fault.mounts() && is_network_mount(case, fault))?;
    // mount.nfs tries one version after another, and only one of them may get an answer.
    let is_refusal = |step: &Step| {
        matches!(step.errno(), Some(Errno::EACCES | Errno::EPERM | Errno::EKEYREJECTED))
    };
    let said = case.evidence(Sign::Denied);
    let finding = Finding::new(
        format!("{} refused this node access to the share.", the_server(case, fault)),
        "Check that the export or share allows this node's address, and that the credentials and \
         security flavour are right. An export that requires a privileged port also refuses clients \
         behind NAT.",
    );
    let is_refused = said.is_some()
        || case.trail.family(fault).any(|step| step.syscall().is_some() && is_refusal(step));
    is_refused.then(|| finding.detail(said.map(|line| quote("The mount", line))))
}

fn server_unreachable(case: &Case) -> Option<Finding> {
    // While it retries, a helper hangs on failures that are already known.
    let step = case.fault().or(case.stuck_step().filter(|_| case.state == State::Unfinished))?;
    let is_client = step.mounts() || CLIENTS.contains(&step.name());
    let errno = case
        .trail
        .family(step)
        .rev()
        .filter_map(Step::errno)
        .find(|errno| UNREACHABLE.contains(errno));
    let said = case.evidence(Sign::Unreachable).filter(|_| is_client && case.fault().is_some());
    let reason = errno.map(|errno| format!(": {}", errno.desc().to_lowercase()));
    let finding = Finding::new(
        format!(
            "{} cannot be reached from this node{}.",
            the_server(case, step),
            reason.unwrap_or_default()
        ),
        "Check that the server is up, that its name resolves where the mount runs, and that firewalls \
         and security groups let this node through to its port (2049 for NFS, 445 for SMB).",
    );
    (errno.is_some() || said.is_some())
        .then(|| finding.detail(said.map(|line| quote("The mount", line))))
}
