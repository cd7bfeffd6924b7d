//! The node cannot connect to the storage: a service or a module is missing, or the login fails.

use linux_errnos::x86_64::Errno;

use super::advice::{SPARE_THE_PLUGIN, argument};
use super::case::logged;
use super::fallback::outcome;
use super::{Case, Rule, layers, rule};
use crate::cause::{Cause, Finding};
use crate::evidence::Sign;
use crate::evidence::tools::Role;
use crate::filesystems::known_filesystem;
use crate::input::facts::FactsRequest;

pub const RULES: &[Rule] = &[
    rule(Cause::NodeServiceDown, node_service_down).needs(services),
    rule(Cause::ModuleMissing, module_missing).needs(modules),
    rule(Cause::DeviceMissing, control_device_missing),
    rule(Cause::SessionFailed, |case| session_failed(case).or_else(|| own_login_failed(case))),
];

const ISCSID: &str = "iscsid";
pub const MULTIPATHD: &str = "multipathd";
/// Any other name is a socket's, which must not be taken for a unit to start.
const SERVICES: [&str; 7] =
    [ISCSID, MULTIPATHD, "rpc.statd", "rpcbind", "rpc.gssd", "glusterd", "lvmlockd"];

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

fn services(case: &Case, request: &mut FactsRequest) {
    let named = named_service(case).filter(|_| case.said(Sign::ServiceDown).is_some());
    request.services.extend(named.map(str::to_owned));
}

pub fn node_service_down(case: &Case) -> Option<Finding> {
    let said = case.said(Sign::ServiceDown);
    let waits_for_map =
        || !layers::unmapped_paths(case).is_empty() && case.facts.runs(MULTIPATHD) == Some(false);
    let name = match said {
        Some(_) => named_service(case),
        None => Some(waits_for_map().then_some(MULTIPATHD)?),
    };
    let finding = match name.map(|name| (name, case.facts.runs(name))) {
        Some((name, Some(true))) => Finding::new(
            format!("{name} runs on this node, but does not answer {}.", case.actor()),
            format!(
                "Read {name}'s log on the node, and do not restart it for this. \
                 {SPARE_THE_PLUGIN} Run the plugin in the node's network namespace, and mount the \
                 node's /run into its container, because that is where {name} listens. A plugin \
                 that uses nsenter needs the node's PID namespace too."
            ),
        ),
        Some((name, runs)) => {
            let (unit, other_way) = match name {
                "rpc.statd" => {
                    ("rpc-statd", " Or mount with NFS version 4, which does not need it.")
                }
                "rpc.gssd" => ("rpc-gssd", ""),
                _ => (name, ""),
            };
            let check = match name {
                MULTIPATHD => {
                    "First run `multipath -d` to see which disks it would claim, and blacklist \
                     those of other drivers, whose volumes would no longer mount. "
                }
                _ => "",
            };
            Finding::new(
                format!("{name} is not running on this node, and the volume needs it."),
                format!(
                    "{check}Install it on the node if necessary, and start it: `systemctl \
                     enable --now {unit}`.{other_way}"
                ),
            )
            .confirmed_if(runs == Some(false) && case.is_sure() && said.is_some())
        }
        _ => Finding::new(
            "A service on this node that the plugin relies on is not running, or does not answer on its socket.",
            "Start the service that owns the socket; it is often a part of the driver, or one of its \
             providers, that has to run on each node. If it runs, check that the plugin's container \
             has the socket's directory mounted.",
        ),
    };
    Some(finding.detail(said))
}

/// A filesystem's module has a cause of its own.
pub fn is_transport(module: &str) -> bool {
    module == "fuse" || module == "zfs" || known_filesystem(module).is_none()
}

/// The module that the evidence points to, and the sentence that shows it.
fn wanted_module(case: &Case) -> Option<(String, Option<String>)> {
    let said = case.said(Sign::NoSuchModule);
    let args = case.fault.map_or(&[][..], |fault| fault.action.args());
    let has =
        |word: &str| args.iter().any(|arg| **arg == *word || arg.ends_with(&format!("={word}")));
    let fabric = ["tcp", "rdma", "fc"].into_iter().find(|word| has(word));
    let named = case.about(Sign::NoSuchModule).next();
    let name = match (named, case.fault.map_or("", |fault| fault.name())) {
        (Some("iSCSI" | "iscsi"), _) => "iscsi_tcp".to_owned(),
        (Some(target @ ("crypt" | "thin-pool" | "multipath" | "snapshot")), _) => {
            format!("dm-{target}")
        }
        (Some(transport @ ("tcp" | "rdma" | "fc")), _) => format!("nvme-{transport}"),
        (Some("nvme-fabrics"), _) => format!("nvme-{}", fabric.unwrap_or("fabrics")),
        (Some(name), _) => name.to_owned(),
        (None, "iscsiadm") if said.is_some() => "iscsi_tcp".to_owned(),
        (None, "modprobe") => args.iter().find(|arg| !arg.starts_with('-'))?.to_string(),
        _ if case.failed_with(&[Errno::ENODEV]) && case.fs_type().starts_with("fuse") => {
            "fuse".to_owned()
        }
        _ if said.is_some() => String::new(),
        _ => return None,
    };
    is_transport(&name).then(|| (name, said.or_else(|| case.telling_line())))
}

/// The file through which a module is driven, if that is what could not be opened.
fn control_device<'a>(case: &Case<'a>) -> Option<&'static str> {
    let lacks = |path: &&str| case.about(Sign::NoSuchModule).any(|own| path[5..] == *own);
    ["/dev/nvme-fabrics", "/dev/fuse", "/dev/zfs"].into_iter().find(lacks)
}

fn modules(case: &Case, request: &mut FactsRequest) {
    request.modules.extend(wanted_module(case).map(|(name, _)| name).filter(|own| !own.is_empty()));
    request.devices.extend(control_device(case).map(|path| (path.to_owned(), None)));
}

fn module_missing(case: &Case) -> Option<Finding> {
    let (name, said) = wanted_module(case)?;
    let is_loaded = case.facts.has_module(&name);
    let (what, load) = match &*name {
        "" => {
            ("A kernel module that the volume needs".to_owned(), "Load it on the node".to_owned())
        }
        "nvme-fabrics" => (
            "The kernel module nvme-fabrics, which nvme-tcp depends on,".to_owned(),
            "Run modprobe nvme-tcp on the node (or nvme-rdma, if that is the transport)".to_owned(),
        ),
        _ => (
            format!("The kernel module {name}"),
            format!("Run modprobe {} on the node", argument(&name, "MODULE")),
        ),
    };
    let finding = Finding::new(
        format!("{what} is not loaded on this node."),
        format!(
            "{load}, and list it in /etc/modules-load.d so that it survives a reboot. If \
             modprobe does not find it, install the kernel's extra modules, or schedule the \
             workload only on nodes that have it."
        ),
    );
    let finding = finding.detail(said).confirmed_if(is_loaded == Some(false) && case.is_sure());
    Some(finding.only_possible_if(is_loaded == Some(true)))
}

fn control_device_missing(case: &Case) -> Option<Finding> {
    let (path, (module, said)) = control_device(case).zip(wanted_module(case))?;
    let finding = Finding::new(
        format!("The kernel module {module} is loaded, but {path} does not exist for the plugin."),
        format!(
            "{SPARE_THE_PLUGIN} Mount the node's /dev, or at least {path}, into the plugin's \
             container. If the module was loaded after the plugin started, restarting the plugin \
             is enough."
        ),
    );
    (case.facts.has_module(&module) == Some(true) && case.facts.is_absent(path))
        .then(|| finding.detail(said))
}

fn session_failed(case: &Case) -> Option<Finding> {
    let step = case.failed_tool(Role::Connect).filter(|step| step.exit_code().is_some())?;
    let advice = match (step.name(), step.exit_code()) {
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
    let line =
        case.lines.last().filter(|_| case.lines.iter().all(|own| own.evidence.signals.is_empty()));
    Some(
        Finding::new(summary, advice)
            .detail(case.telling_line())
            .detail(line.map(|own| logged(own))),
    )
}

/// Some plugins write to /dev/nvme-fabrics themselves, or ask a daemon on the node.
fn own_login_failed(case: &Case) -> Option<Finding> {
    let said = case.told(Sign::LoginFailed)?;
    let ran_no_tool = case.fault.is_none() && case.steps.last(Role::Connect).is_none();
    let finding = Finding::new(
        "The node could not connect to the volume's iSCSI target or NVMe subsystem.",
        "dmesg on the node usually has the reason. Check that the transport's kernel module is \
         loaded, that the storage server has the target under this name, and that it allows this \
         node's initiator name or host NQN.",
    );
    (ran_no_tool && case.operation.kind.mounts())
        .then(|| finding.detail(said).only_possible_if(case.error().has(Sign::BadParameter)))
}
