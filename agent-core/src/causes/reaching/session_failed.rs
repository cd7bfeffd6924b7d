//! An iSCSI login, an NVMe connect, or an RBD or DRBD command failed, and no more specific cause applies. The summary explains
//! the exit code and quotes the kernel log. For a plugin that connects without those tools, it quotes the plugin's error.
//!
//! - **Confirm:** `iscsiadm -m discovery -t st -p PORTAL -o nonpersistent` (without that option it rewrites the node's records),
//!   `nvme discover`, `rbd info` or `drbdadm status`.
//! - **Fix:** Check that the target exists under that name and allows this node to connect. For iscsiadm's exit codes 6 and 7,
//!   go by what it printed: an interface that `iscsiadm -m iface` does not list, a record from another version, a database that
//!   it cannot write, or a wrong argument. Delete no record, as other volumes need theirs to log in again. Leave a node on
//!   Ceph's blocklist until it has been drained and rebooted.

use crate::causes::prelude::*;
use crate::causes::shared::advice::kernel_log;
use crate::causes::shared::fallback::outcome;
use crate::evidence::tools::Tool;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Failed(session_failed)), rule(Test::Failed(login_without_tool_failed))],
    yields_to: &[Cause::BackendError],
    can_be_taught: true,
    ..DEFAULT
};

fn has_discovered(case: &Case) -> bool {
    let mut args = case.steps.iter().flat_map(|step| step.action.args());
    case.incomplete || args.any(|arg| arg.starts_with("discovery") || &**arg == "new")
}

fn session_failed(case: &Case) -> Option<Finding> {
    let step = case.failed_tool(Role::Connect).filter(|step| step.exit_code().is_some())?;
    let advice = match (step.name(), step.exit_code()) {
        ("iscsiadm", Some(21)) if !has_discovered(case) => {
            "The node has no record of this target, and the plugin has neither made one nor asked \
             the portal. If the driver has a parameter for discovery, the volume needs it."
        }
        ("iscsiadm", Some(21)) => {
            "The node has no record of this target. Check that the portal offers it to this node's \
             initiator name, which is in /etc/iscsi/initiatorname.iscsi."
        }
        ("iscsiadm", _) if step.output.has(Sign::NoSuchInterface) => {
            "The node has no usable iSCSI interface of that name, and its target records are not \
             at fault. `iscsiadm -m iface` lists the interfaces. Create the missing one, or \
             correct the name that the driver is given."
        }
        ("iscsiadm", Some(6 | 7)) if step.output.has(Sign::BadRecord) => {
            "iscsiadm cannot parse a record, often because another version wrote it: make the \
             plugin and the node use the same version. Other volumes need their records to log in \
             again, so delete none. If one has to be corrected, copy it first, and change only \
             the line that iscsiadm names."
        }
        ("iscsiadm", Some(6)) => {
            "Start from what iscsiadm printed. Check that the interface that it was given is in \
             `iscsiadm -m iface`, and that it can read, write and lock its database, in \
             /etc/iscsi or /var/lib/iscsi. Delete no record: other volumes need theirs to log in \
             again."
        }
        ("iscsiadm", Some(7)) => {
            "Start from what iscsiadm printed, and compare its arguments in this event's steps \
             with the volume's target, portal and interface. Delete no record: other volumes need \
             theirs to log in again."
        }
        // Nothing shows that it got as far as the server.
        ("iscsiadm", code)
            if code.and_then(|code| Tool::of("iscsiadm").meaning(code)).is_none() =>
        {
            return None;
        }
        ("iscsiadm", _) => {
            "Check on the storage server that the target exists under this name, and that it \
             allows this node's initiator name, which is in /etc/iscsi/initiatorname.iscsi."
        }
        ("nvme", _) => {
            "Check on the storage server that the subsystem exists under this NQN, on this port, \
             and that it allows this node's host NQN. nvme discover lists what it offers."
        }
        ("rbd" | "rbd-nbd", _) => {
            "Check that the image and its pool exist, and that the map options match the \
             monitors' ports and this kernel. If `ceph osd blocklist ls` lists this node, it was \
             fenced: leave the entry until the node has been drained and rebooted, or its old \
             writes can corrupt images."
        }
        _ => {
            "drbdadm status shows the resource's peers and disks: the resource needs an UpToDate \
             disk, either local or on a connected peer."
        }
    };
    let summary =
        format!("The node could not connect to the volume: {} {}.", step.name(), outcome(step)?);
    let line = case
        .lines
        .last()
        .filter(|_| case.lines.iter().all(|line| line.evidence.signals.is_empty()));
    Some(
        Finding::new(
            summary,
            remedy![kernel_log("See what the kernel says of the attempt."), change(advice)],
        )
        .detail(case.telling_line())
        .detail(line.map(|line| logged(line))),
    )
}

/// Some plugins write to /dev/nvme-fabrics themselves, or ask a daemon on the node.
fn login_without_tool_failed(case: &Case) -> Option<Finding> {
    let said = case.told(Sign::LoginFailed)?;
    let ran_no_tool = case.fault.is_none() && case.steps.last(Role::Connect).is_none();
    if !ran_no_tool || !case.operation.kind.mounts() {
        return None;
    }
    let finding = Finding::new(
        "The node could not connect to the volume's iSCSI target or NVMe subsystem.",
        remedy![
            kernel_log("The kernel's log on the node usually has the reason."),
            change(
                "Make sure that the transport's kernel module is loaded, that the storage server has \
                 the target under this name, and that it allows this node's initiator name or host NQN."
            ),
        ],
    );
    Some(finding.detail(said).only_possible_if(case.error().has(Sign::BadParameter)))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.stage("v").run(LOGIN, if hit { 19 } else { 15 }, "");
        if hit { node } else { node.probe(DISK, "TYPE=ext4") }.fail();
        Some(PluginError)
    }
}
