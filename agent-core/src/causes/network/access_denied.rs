//! A server or an API refused this node or its credentials: an export's access list, CHAP, HTTP 401 or 403, or a cloud's
//! access error.
//!
//! - **Confirm:** `showmount -e SERVER`, the target's access list, or the provider's audit log.
//! - **Fix:** First make sure that the node was not fenced on purpose. Then allow its address or initiator name,
//!   [correct the credentials](#changing-a-secret), or allow the plugin's role the action named in the error.

use crate::causes::prelude::*;
use crate::causes::shared::advice::SPARE_THE_SECRET;
use crate::causes::shared::controller::STALLS;
use crate::causes::shared::failure::Failure;
use crate::causes::shared::network::{is_network_mount, server, the_server};
use crate::csi::{Code, Outcome};

pub const CAUSE: Definition = Definition {
    rules: &[
        rule(Test::FailedOrHanging(access_denied)),
        rule(Test::Failure(in_controller)).rules_out(STALLS),
    ],
    yields_to: &[Cause::ShareMissing],
    can_be_taught: true,
    ..DEFAULT
};

fn refused_mount(case: &Case, fault: &Step) -> Option<Finding> {
    // mount.nfs tries one version after another, and only one of them may get an answer.
    let got = |errnos: &[Errno]| {
        let mut steps = case
            .around_fault()
            .filter(|step| step.errno().is_some_and(|errno| errnos.contains(&errno)));
        steps.find_map(Step::syscall)
    };
    let signs = [Sign::Unauthorized, Sign::Denied, Sign::NotPermitted];
    let said = signs.into_iter().find_map(|sign| Some((sign, case.shown(sign)?)));
    // The kernel itself answers EPERM to a process without CAP_SYS_ADMIN, and asks no server.
    let refusals = [Errno::EACCES, Errno::EKEYREJECTED, Errno::EKEYEXPIRED, Errno::ENOKEY];
    let is_loose = match (got(&refusals), got(&[Errno::EPERM])) {
        (Some(_), _) => false,
        (None, Some(syscall)) => syscall
            .is_privileged
            .map_or(Some(true), |is_privileged| is_privileged.then_some(false))?,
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
        Finding::new(summary, change(advice))
            .detail(said.map(|(_, said)| said))
            .only_possible_if(is_loose),
    )
}

fn access_denied(case: &Case) -> Option<Finding> {
    if let Some(finding) = case
        .fault
        .filter(|fault| is_network_mount(case, fault))
        .and_then(|fault| refused_mount(case, fault))
    {
        return Some(finding);
    }
    let (login, secrets) = (case.failed_tool(Role::Connect), case.orchestrator().secrets_setting);
    let by_code = matches!(
        case.operation.outcome,
        Some(Outcome::Replied { code: Code::PERMISSION_DENIED | Code::UNAUTHENTICATED, .. })
    ) && case.fault.is_none();
    let by_ceph =
        login.filter(|step| step.name().starts_with("rbd")).and_then(|_| case.shown(Sign::Denied));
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
    Some(Finding::new(summary, change(advice)).detail(said.or_else(|| case.quoted_error())))
}

fn in_controller(failure: &Failure) -> Option<Finding> {
    let fix = change(format!(
        "Let the identity of the driver's controller {}, by allowing its role the action named in the error. That identity is its \
         ServiceAccount's or its node's, or is in a Secret: check too that it has not expired. {SPARE_THE_SECRET}",
        failure.action()
    ));
    failure.finding(
        |error| error.has(Sign::Unauthorized),
        "The backend refused the credentials of the driver's controller.",
        fix,
    )
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.stage_as("nfs").start_mount(SHARE, |syscall| syscall.is_privileged = Some(hit));
        node.refuse(EPERM).fail();
        Some(PluginUnprivileged)
    }
}
