//! The plugin's container or the node lacks something, or stands in the way.

use nix::errno::Errno;

use super::case::{capitalised, quote};
use super::probe::Probe;
use super::result::dead_mount;
use super::{Case, Finding, Rule, Step};
use crate::model::layout;
use crate::model::signs::Sign;
use crate::model::step::{Effect, Tool, known_filesystem};
use crate::model::words::{listed, mentions};

pub const RULES: &[Rule] = &[
    ("stale_mount", stale_mount),
    ("helper_missing", helper_missing),
    ("path_not_visible", path_not_visible),
    ("filesystem_unsupported", filesystem_unsupported),
    ("mount_limit_reached", mount_limit_reached),
    ("target_busy", target_busy),
];

/// Types that mount(8) cannot mount without a helper of theirs.
const NEED_HELPER: [&str; 12] = [
    "nfs",
    "nfs4",
    "cifs",
    "smb3",
    "lustre",
    "glusterfs",
    "efs",
    "aznfs",
    "s3fs",
    "juicefs",
    "ntfs-3g",
    "davfs",
];

fn stale_mount(case: &Case) -> Option<Finding> {
    let said = case.printed().chain([case.message()]).find(|line| Sign::DeadMount.is_in(line));
    let is_new_mount = case
        .failed_syscall()
        .is_some_and(|(syscall, _)| syscall.effect == Effect::Mount && syscall.is_network());
    let is_dead = case.failed_with(&[Errno::ESTALE])
        || (!is_new_mount && (said.is_some() || case.failed_with(&[Errno::ENOTCONN])));
    // A publish usually stumbles over the mount that it is to bind.
    let staging = Some(&*case.request.staging)
        .filter(|staging| !staging.is_empty() && said.is_some_and(|line| line.contains(staging)));
    let finding = dead_mount(case, staging.unwrap_or(case.path()));
    is_dead.then(|| finding.detail(said.map(|line| quote(&capitalised(case.actor()), line))))
}

fn missing_program(case: &Case) -> Option<String> {
    let is_missing =
        |program: &str| case.facts.missing_programs.iter().any(|missing| missing == program);
    let Some(fault) = case.fault() else {
        // Go looks a program up before it forks, which leaves no step.
        let is_blank = Probe::of(case).is_some_and(|probe| probe.found_nothing());
        let needs_mkfs = is_blank
            && !case.request.read_only
            && case.trail.last(Tool::Format).is_none()
            && !case.incomplete;
        let mkfs = case
            .facts
            .missing_programs
            .iter()
            .find(|program| program.starts_with("mkfs."))
            .filter(|_| needs_mkfs);
        let says_so = Sign::NoSuchProgram.is_in(case.message());
        let named = case
            .facts
            .missing_programs
            .iter()
            .find(|program| says_so && mentions(case.message(), program));
        let quoted = case
            .message()
            .split("exec: \"")
            .nth(1)
            .and_then(|rest| rest.split('"').next())
            .filter(|_| says_so);
        let was_ready = case
            .trail
            .steps()
            .next_back()
            .is_some_and(|step| step.is(Tool::Check) || step.is(Tool::Format));
        let mount = (was_ready && !case.incomplete && is_missing("mount")).then_some("mount");
        return quoted.or(mkfs.or(named).map(String::as_str)).or(mount).map(str::to_owned);
    };
    let never_started =
        |step: &&Step| step.syscall().is_none() && step.errno() == Some(Errno::ENOENT);
    if let Some(step) =
        case.trail.family(fault).rfind(never_started).filter(|_| fault.syscall().is_none())
    {
        return Some(step.name().to_owned());
    }
    if fault.exit_code() == Some(127) {
        // As in "sh: 1: mkfs.xfs: not found". A loader's complaint of a library is exit 127 too.
        let named = case
            .printed()
            .find(|line| line.ends_with("not found"))
            .and_then(|line| line.rsplit(": ").nth(1));
        return Some(
            named
                .map_or(format!("a program or library that {} needs", fault.name()), str::to_owned),
        );
    }
    let fs_type = case.fs_type();
    let helper = format!("mount.{}", fs_type.split('.').next()?);
    let by_mount = case.failed_tool(Tool::Mount).is_some_and(|step| step.name() == "mount");
    let needs_helper = match case.failed_syscall()?.1 {
        Errno::ENODEV => NEED_HELPER.contains(&fs_type),
        Errno::EINVAL => {
            (NEED_HELPER.contains(&fs_type) || fs_type.starts_with("fuse"))
                && case.evidence(Sign::BadOption).is_none()
        }
        _ => false,
    };
    (by_mount && needs_helper && is_missing(&helper)).then_some(helper)
}

fn helper_missing(case: &Case) -> Option<Finding> {
    let place = if case.method.is_empty() { "on the node" } else { "in the plugin's container" };
    let also = case.failed_with(&[Errno::ENODEV])
        && known_filesystem(case.fs_type())
            .is_some_and(|name| name != "glusterfs" && name != "efs");
    let finding = Finding::new(
        format!(
            "{} needs {}, which is not installed {place}.",
            capitalised(case.actor()),
            missing_program(case)?
        ),
        format!(
            "Install it {place} (or on the node, if the plugin runs its helpers there), or use a \
             filesystem type whose tools are there. The volume itself has not been harmed."
        ),
    );
    Some(finding.detail(also.then(|| format!("The kernel has no {} either.", case.fs_type()))))
}

fn path_not_visible(case: &Case) -> Option<Finding> {
    let hidden = case.facts.hidden.as_ref()?;
    let says_so = |line: &str| Sign::NoSuchFile.is_in(line);
    let got_no_further = match case.fault() {
        Some(_) => {
            case.failed_with(&[Errno::ENOENT])
                || (case.failed_syscall().is_none() && case.printed().any(says_so))
        }
        None => says_so(case.message()) || case.trail.steps().all(|step| step.is(Tool::Query)),
    };
    let needed =
        layout::parse(&hidden.path).map_or(layout::parent(&hidden.path), |volume| volume.root);
    let reason = match &hidden.nearest {
        Some((mount, true)) => format!("Its container has that folder, but mounted at {mount}."),
        Some((mount, false)) => format!("Its container mounts {mount}, which falls short of it."),
        None => "Its container has no mount of that folder.".to_owned(),
    };
    got_no_further.then(|| {
        Finding::new(
            format!("The plugin cannot see {}. {reason}", hidden.path),
            format!(
                "Mount the node's {needed} into the plugin's container at the same path, with \
                 mountPropagation: Bidirectional. Kubernetes 1.24 moved staging paths out of csi/pv, \
                 so an older chart may mount too little."
            ),
        )
    })
}

fn filesystem_unsupported(case: &Case) -> Option<Finding> {
    let fault = case.fault()?;
    let module = fault.action.args().last().filter(|_| fault.name() == "modprobe");
    let by_text = fault.syscall().is_none()
        && fault.mounts()
        && case.evidence(Sign::NoSuchFilesystem).is_some();
    if module.is_none() && !by_text && !(fault.mounts() && case.failed_with(&[Errno::ENODEV])) {
        return None;
    }
    let name = module.map_or(case.fs_type(), |module| module);
    let spelling = if known_filesystem(name).is_some() || module.is_some() {
        ""
    } else {
        "Check the spelling of the type. "
    };
    Some(Finding::new(
        format!("This node's kernel has no support for {name}, and could not load it."),
        format!(
            "{spelling}Install the kernel module on the node and load it with modprobe, or keep the \
             workload to nodes that have it. A type that is served by FUSE needs its mount helper instead."
        ),
    ))
}

fn mount_limit_reached(case: &Case) -> Option<Finding> {
    let (syscall, _) = case.failed_syscall().filter(|(_, errno)| *errno == Errno::ENOSPC)?;
    // A filesystem can be short of space too, but not while it is only being attached.
    let only_attaches = syscall.effect == Effect::Bind
        || ["move_mount", "fsmount", "open_tree"].contains(&&*syscall.name);
    let is_near = case.facts.mount_count.is_some_and(|(count, limit)| count * 2 >= limit);
    let figures = case
        .facts
        .mount_count
        .map(|(count, limit)| format!(": the node has {count}, and fs.mount-max is {limit}"));
    (only_attaches || is_near).then(|| {
        Finding::new(
            format!("The kernel allows no more mounts{}.", figures.unwrap_or_default()),
            "Find what is multiplying mounts: awk '{print $5}' /proc/1/mountinfo | sort | uniq -c | sort -n. \
             It is usually a container with overlapping Bidirectional mounts that restarts again and \
             again. Remove the copies; raising fs.mount-max only buys time.",
        )
    })
}

fn target_busy(case: &Case) -> Option<Finding> {
    let fault = case.fault().filter(|fault| fault.unmounts())?;
    if fault.errno() != Some(Errno::EBUSY)
        && (fault.syscall().is_some() || case.evidence(Sign::Busy).is_none())
    {
        return None;
    }
    let mounts = case.facts.for_caller.iter().flatten().filter(|mount| !mount.below.is_empty());
    let below: Vec<String> =
        mounts.map(|mount| format!("{}{}", case.path(), mount.below)).collect();
    let holders = match (&case.facts.users[..], &below[..]) {
        ([], []) => {
            "No process uses it now; a loop device or a mapped file can also hold it.".to_owned()
        }
        ([], _) => format!("Something is still mounted at {}.", listed(below)),
        (users, _) => format!("It is in use by {}.", listed(users)),
    };
    let finding = Finding::new(
        format!("{} cannot be unmounted, because it is in use.", case.path()),
        "Stop what uses it, or move it out of the volume; the next attempt will then succeed. Avoid \
         umount --lazy: it hides the mount while the device stays in use.",
    );
    Some(finding.detail(holders))
}
