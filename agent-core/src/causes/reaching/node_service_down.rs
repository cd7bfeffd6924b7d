//! A service on the node that the volume needs is not running, or does not answer the plugin: iscsid, multipathd, rpc.statd, or
//! a driver's own daemon.
//!
//! - **Confirm:** `systemctl status iscsid`, or the service that the summary names.
//! - **Fix:** Start and enable it. Before you start multipathd, see with `multipath -d` which disks it would claim, and
//!   blacklist those of other drivers. If the service is already running, the plugin needs the node's network namespace and the
//!   node's `/run`; that [changes the plugin](#changing-the-plugin).

use crate::causes::prelude::*;
use crate::causes::shared::layers::{MULTIPATHD, unmapped_paths};
use crate::evidence::tools::Tool;
use crate::input::survey::Need;

pub const CAUSE: Definition = Definition {
    rules: &[
        rule(Test::Standing(not_running)),
        rule(Test::FailedOrPolling(node_service_down)).needs(services),
    ],
    yields_to: &[Cause::PluginUnprivileged],
    can_be_taught: true,
    ..DEFAULT
};

const ISCSID: &str = "iscsid";

/// Any other name is a socket's, which must not be taken for a unit to start.
const SERVICES: [&str; 5] = [ISCSID, MULTIPATHD, "rpc.statd", "glusterd", "lvmlockd"];

/// `None` if the words name no known service.
fn named_service(case: &Case) -> Option<&'static str> {
    if case.around_fault().any(|step| step.name() == "iscsiadm") {
        return Some(ISCSID);
    }
    let name = case.about(Sign::ServiceDown).next()?.to_ascii_lowercase();
    if name.starts_with("iscsi") {
        return Some(ISCSID);
    }
    SERVICES.into_iter().find(|service| *service == name)
}

/// iscsiadm, or a script of that name, has failed with a code that is none of a session's.
fn is_unexplained(case: &Case) -> bool {
    let has_no_meaning = |step: &Step| {
        step.exit_code()
            .is_some_and(|code| code < 126 && Tool::of(step.name()).meaning(code).is_none())
    };
    case.around_fault().any(|step| {
        step.name() == "iscsiadm" && step.is(Role::Connect) && step.failed() && has_no_meaning(step)
    })
}

fn services(case: &Case, request: &mut FactsRequest) {
    let named = named_service(case)
        .filter(|_| case.said(Sign::ServiceDown).is_some() || is_unexplained(case));
    request.services.extend(named.map(str::to_owned));
}

fn node_service_down(case: &Case) -> Option<Finding> {
    let said = case.said(Sign::ServiceDown);
    let waits_for_map =
        || !unmapped_paths(case).is_empty() && case.facts.runs(MULTIPATHD) == Some(false);
    let name = match said {
        Some(_) => named_service(case),
        None if is_unexplained(case) && case.facts.runs(ISCSID) == Some(false) => Some(ISCSID),
        None => Some(waits_for_map().then_some(MULTIPATHD)?),
    };
    let finding = match name.map(|name| (name, case.facts.runs(name))) {
        Some((name, Some(true))) => Finding::new(
            format!("{name} runs on this node, but does not answer {}.", case.actor()),
            remedy![
                inspect(format!("Read {name}'s log on the node, and do not restart it for this.")),
                change_plugin(format!(
                    "Run the plugin in the node's network namespace, and mount the node's /run into \
                     its container, because that is where {name} listens. A plugin that uses nsenter \
                     needs the node's PID namespace too."
                )),
            ],
        ),
        Some((name, runs)) => Finding::new(
            format!("{name} is not running on this node, and the volume needs it."),
            start(name),
        )
        .confirmed_if(runs == Some(false) && case.is_sure() && said.is_some()),
        _ => Finding::new(
            "A service on this node that the plugin relies on is not running, or does not answer on its socket.",
            change(
                "Start the service that owns the socket; it is often a part of the driver, or one of \
                 its providers, that has to run on each node. If it runs, check that the plugin's \
                 container has the socket's directory mounted.",
            ),
        ),
    };
    Some(finding.detail(said.or_else(|| case.telling_line())))
}

fn not_running(standing: &Standing) -> Option<Finding> {
    let (name, asker, is_sure) =
        standing.lacks(|need| if let Need::Service(name) = need { Some(name) } else { None })?;
    Some(
        Finding::new(format!("{name}, which {asker}, is not running."), start(name))
            .confirmed_if(is_sure),
    )
}

fn start(name: &str) -> Remedy {
    let (unit, other_way) = match name {
        "rpc.statd" => ("rpc-statd", Some("Or mount with NFS version 4, which does not need it.")),

        _ => (name, None),
    };
    let check = (name == MULTIPATHD).then(|| {
        remedy![
            inspect("First see which disks it would claim.").run(sh!("multipath -d")),
            change("Blacklist those of other drivers, whose volumes would no longer mount."),
        ]
    });
    remedy![
        check,
        change("Install it on the node if necessary, and start it.")
            .run(sh!("systemctl enable --now {}", argument(unit, "UNIT"))),
        other_way.map(change),
    ]
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.facts.services = vec![("iscsid".into(), !hit)];
        node.stage("v").run(LOGIN, if hit { 20 } else { 19 }, "").fail();
        Some(SessionFailed)
    }
}
