//! The plugin's container or the node lacks something, or stands in the way.

use linux_errnos::x86_64::Errno;

use super::advice::SPARE_THE_PLUGIN;
use super::case::capitalised;
use super::device::users;
use super::probe::{Content, Probe};
use super::result::dead_mount;
use super::transport::is_transport;
use super::{Case, Rule, rule};
use crate::cause::{Cause, Finding};
use crate::csi::OperationKind;
use crate::evidence::Sign;
use crate::evidence::tools::Role;
use crate::filesystems::known_filesystem;
use crate::input::facts::FactsRequest;
use crate::input::orchestrator;
use crate::input::step::{Effect, Step};
use crate::paths::{is_at_or_below, parent};
use crate::words::listed;

pub const RULES: &[Rule] = &[
    rule(Cause::StaleMount, |case| own_mount_is_dead(case).or_else(|| stale_mount(case))),
    rule(Cause::HelperMissing, helper_missing).needs(programs),
    rule(Cause::PathNotVisible, path_not_visible),
    rule(Cause::FilesystemUnsupported, filesystem_unsupported),
    rule(Cause::MountLimitReached, mount_limit_reached).needs(mount_count),
    rule(Cause::TargetBusy, |case| target_busy(case).or_else(|| removed_while_mounted(case)))
        .needs(users),
];

/// Types that the kernel has to know, and that mount(8) needs a helper for as well.
const IN_KERNEL_WITH_HELPER: [&str; 5] = ["nfs", "nfs4", "cifs", "smb3", "lustre"];
/// Types that only their helper knows.
const ONLY_BY_HELPER: [&str; 7] =
    ["glusterfs", "efs", "aznfs", "s3fs", "juicefs", "ntfs-3g", "davfs"];

/// Some plugins mount a share once, in a directory of their own, and bind each volume from there.
fn own_mount_is_dead(case: &Case) -> Option<Finding> {
    let said = case.printed(Sign::DeadFile).or_else(|| case.replied(Sign::DeadFile))?;
    // A plugin may reach the node's paths through a prefix.
    let is_the_volumes = |path: &str| {
        let of_request = [&*case.request.path, &case.request.staging];
        orchestrator::parse(path).is_some()
            || of_request.iter().any(|own| !own.is_empty() && path.contains(own))
    };
    let finding = Finding::new(
        "A mount outside the volume's directories, probably the plugin's own, is dead: its daemon \
         has exited, or its file handle is stale on the server.",
        format!(
            "{SPARE_THE_PLUGIN} Restart the daemon that serves that path, or else the plugin \
             on this node only, so that it is mounted again. Then restart the workloads whose \
             volumes come from that mount."
        ),
    );
    (!case.about(Sign::DeadFile).any(is_the_volumes)).then(|| finding.detail(said))
}

/// Sockets fail with the same words as dead mounts, so something has to be mounted.
fn stale_mount(case: &Case) -> Option<Finding> {
    let said = case.printed(Sign::DeadMount).or_else(|| case.replied(Sign::DeadMount));
    let is_new_mount =
        case.failed_syscall().is_some_and(|(syscall, _)| syscall.effect == Effect::Mount);
    let by_errno = case.failed_with(&[Errno::ESTALE])
        || (!is_new_mount && case.failed_with(&[Errno::ENOTCONN]));
    if !by_errno && (said.is_none() || is_new_mount) {
        return None;
    }
    let mut named = case
        .complaints()
        .map(|step| &step.output)
        .chain([case.error()])
        .flat_map(|own| own.about(Sign::DeadMount));
    let staging = &*case.request.staging;
    let names_staging = !staging.is_empty() && named.any(|path| is_at_or_below(path, staging));
    let is_mounted =
        case.facts.for_caller.iter().chain(&case.facts.for_plugin).any(|own| !own.is_empty());
    let is_staged = case.staged.is_some_and(|staged| staged.seen.is_some());
    // A publish usually stumbles over the mount that it is to bind.
    let path = if names_staging || (is_staged && !is_mounted) { staging } else { case.path() };
    let has_mount = is_mounted || is_staged || names_staging;
    let is_unchecked = case.facts.for_caller.is_none() && !case.operation.kind.is_controllers();
    let finding =
        dead_mount(case, path).detail(said).confirmed_if(by_errno && has_mount && case.is_sure());
    (by_errno || has_mount || is_unchecked)
        .then(|| finding.only_possible_if(!by_errno && !has_mount))
}

fn mount_helper(case: &Case) -> String {
    format!("mount.{}", case.fs_type().split(['.', '/']).next().unwrap_or_default())
}

/// The tool that an expansion of this volume needs.
fn resizer(case: &Case) -> Option<&'static str> {
    let mount = case.facts.for_caller.iter().flatten().next();
    match mount.map_or(case.fs_type(), |own| &own.fstype) {
        _ if case.operation.kind != OperationKind::Expand => None,
        "xfs" => Some("xfs_growfs"),
        "btrfs" => Some("btrfs"),
        name => name.starts_with("ext").then_some("resize2fs"),
    }
}

fn programs(case: &Case, request: &mut FactsRequest) {
    // Where helpers run in another namespace, the plugin's own files say nothing.
    let namespace = request.plugin.map(|process| process.mount_namespace);
    if case.steps.iter().all(|step| Some(step.process.mount_namespace) == namespace) {
        let helper =
            if case.fs_type().is_empty() { "mount.ext4".to_owned() } else { mount_helper(case) };
        request.programs =
            vec!["blkid".into(), "mount".into(), helper.replace("mount.", "mkfs."), helper];
        if case.operation.kind == OperationKind::Expand {
            request.programs.extend(["resize2fs", "xfs_growfs", "btrfs"].map(str::to_owned));
        }
    }
}

/// mount(8) has passed the mount to the kernel by itself, for lack of this helper.
fn missing_mount_helper(case: &Case) -> Option<String> {
    let by_mount = case.failed_tool(Role::Mount).is_some_and(|step| step.name() == "mount");
    Some(mount_helper(case))
        .filter(|helper| by_mount && case.facts.missing_programs.contains(helper))
}

/// The program, and whether the node has shown it to be missing.
fn missing_program(case: &Case) -> Option<(String, bool)> {
    let missing = &case.facts.missing_programs;
    let Some(fault) = case.fault else {
        // Go looks a program up before it forks, which leaves no step.
        let is_blank = Probe::of(case).is_some_and(|probe| probe.content == Content::Blank);
        let needs_mkfs =
            is_blank && !case.request.read_only && case.steps.last(Role::Format).is_none();
        let was_ready = case
            .steps
            .iter()
            .next_back()
            .is_some_and(|own| own.is(Role::Check) || own.is(Role::Format));
        let is_next = |name: &&String| {
            if name.starts_with("mkfs.") { needs_mkfs } else { was_ready && *name == "mount" }
        };
        let has_other_reason =
            case.error_points_elsewhere() && !case.error().has(Sign::NoSuchProgram);
        let next = missing.iter().find(is_next).filter(|_| !has_other_reason).map(String::as_str);
        // k8s.io/utils/exec leaves the name out.
        let unnamed = case.told(Sign::NoSuchProgram).map(|_| {
            let is_resizer = |name: &&String| Some(name.as_str()) == resizer(case);
            let next = missing
                .iter()
                .find(is_resizer)
                .or_else(|| missing.iter().find(|own| *own == "blkid"));
            next.map_or("a program", String::as_str)
        });
        let name = case.error().about(Sign::NoSuchProgram).next().or(next).or(unnamed)?;
        return Some((name.to_owned(), missing.iter().any(|own| own == name)));
    };
    if fault.syscall().is_none() && fault.errno() == Some(Errno::ENOENT) {
        return Some((fault.name().to_owned(), case.is_sure()));
    }
    // An older nsenter exits with 1.
    let says_so = fault.name() == "nsenter" && fault.output.has(Sign::NoSuchProgram);
    if fault.exit_code() == Some(127) || says_so {
        // A loader that lacks a library exits so too.
        let named =
            case.complaints().find_map(|step| step.output.about(Sign::NoSuchProgram).next());
        return Some((
            named
                .map_or(format!("a program or library that {} needs", fault.name()), str::to_owned),
            false,
        ));
    }
    let fs_type = case.fs_type();
    let needs_helper = match case.failed_syscall()?.1 {
        Errno::ENODEV => ONLY_BY_HELPER.contains(&fs_type),
        Errno::EINVAL => {
            (IN_KERNEL_WITH_HELPER.contains(&fs_type) || fs_type.starts_with("fuse"))
                && case.shown(Sign::BadOption).is_none()
        }
        _ => false,
    };
    missing_mount_helper(case).filter(|_| needs_helper).map(|helper| (helper, case.is_sure()))
}

fn where_helpers_run(case: &Case) -> &'static str {
    let leaves_it = |step: &Step| ["nsenter", "chroot", "systemd-run"].contains(&step.name());
    let is_inside = case.operation.method().is_some() && !case.around_fault().any(leaves_it);
    if is_inside { "in the plugin's container" } else { "on the node" }
}

fn helper_missing(case: &Case) -> Option<Finding> {
    let ((program, is_sure), place) = (missing_program(case)?, where_helpers_run(case));
    let other_way = match ["mkfs.", "mount.", "fsck."].iter().any(|own| program.starts_with(own)) {
        true => {
            " Also check the spelling of the filesystem type. Only a new volume can be given \
             another type."
        }
        false => "",
    };
    let finding = Finding::new(
        format!("{} needs {program}, which is not installed {place}.", capitalised(case.actor())),
        format!(
            "{SPARE_THE_PLUGIN} Install the program where the plugin runs its helpers: in the \
             plugin's image, or on the node.{other_way}"
        ),
    );
    Some(finding.confirmed_if(is_sure).detail(case.told(Sign::NoSuchProgram).filter(|_| !is_sure)))
}

fn path_not_visible(case: &Case) -> Option<Finding> {
    let hidden = case.facts.hidden.as_ref()?;
    let says_so = match case.fault {
        Some(fault) if fault.syscall().is_some() => case.failed_with(&[Errno::ENOENT]),
        Some(_) => case.printed(Sign::NoSuchFile).is_some(),
        None => case.error().has(Sign::NoSuchFile),
    };
    let did_nothing = case.fault.is_none() && case.steps.iter().all(|step| step.is(Role::Query));
    let needed = orchestrator::kubelet::parse(&hidden.path)
        .map_or(parent(&hidden.path), |volume| volume.root);
    let reason = match &hidden.nearest {
        Some((mount, true)) => format!("Its container has that directory, but mounted at {mount}."),
        Some((mount, false)) => {
            format!("Its container mounts {mount}, which does not include that path.")
        }
        None => "That directory is not mounted into its container.".to_owned(),
    };
    let finding = Finding::new(
        format!("The plugin cannot see {}. {reason}", hidden.path),
        format!("{SPARE_THE_PLUGIN} {}", (case.orchestrator().how_to_share_directory)(needed)),
    );
    (says_so || did_nothing).then(|| {
        finding
            .confirmed_if(says_so && (case.fault.is_none() || case.is_sure()))
            .only_possible_if(!says_so && case.error_points_elsewhere())
    })
}

fn filesystem_unsupported(case: &Case) -> Option<Finding> {
    let fault = case.fault?;
    let by_text = fault.syscall().is_none() && case.shown(Sign::NoSuchFilesystem).is_some();
    let is_refused = fault.mounts() && (by_text || case.failed_with(&[Errno::ENODEV]));
    let module = fault.action.args().last().filter(|_| fault.name() == "modprobe");
    let name = module.map(|module| &**module).or(is_refused.then(|| case.fs_type()))?;
    if name.starts_with("fuse") || (module.is_some() && is_transport(name)) {
        return None;
    }
    let helper = missing_mount_helper(case);
    if helper.is_some() && ONLY_BY_HELPER.contains(&name) {
        return None;
    }
    let (lack, remedy) = match helper.filter(|_| IN_KERNEL_WITH_HELPER.contains(&name)) {
        Some(helper) => {
            let place = where_helpers_run(case);
            (
                format!(" {helper} is not installed {place} either."),
                format!("Install {helper} {place} too."),
            )
        }
        None if known_filesystem(name).is_some() || module.is_some() => Default::default(),
        None => (
            String::new(),
            "Check the spelling of the filesystem type. A FUSE filesystem needs its mount helper \
             instead of a module."
                .to_owned(),
        ),
    };
    let advice = format!(
        "Install the kernel module on the node and load it with modprobe, or schedule the \
         workload only on nodes that have it. {remedy}"
    );
    let summary =
        format!("This node's kernel has no support for {name}, and could not load it.{lack}");
    Some(Finding::new(summary, advice.trim_end()))
}

fn mount_count(case: &Case, request: &mut FactsRequest) {
    request.count_mounts |= case.steps.iter().any(|step| step.errno() == Some(Errno::ENOSPC));
}

fn mount_limit_reached(case: &Case) -> Option<Finding> {
    let (syscall, _) = case.failed_syscall().filter(|(_, errno)| *errno == Errno::ENOSPC)?;
    // A filesystem can be short of space too, but not while it is only being attached.
    let only_attaches = syscall.effect == Effect::Bind
        || ["move_mount", "fsmount", "open_tree"].contains(&&*syscall.name);
    let is_near = case.facts.mount_count.is_some_and(|(count, limit)| count >= limit / 2);
    let figures = case
        .facts
        .mount_count
        .map(|(count, limit)| format!(": the node has {count}, and fs.mount-max is {limit}"));
    let finding = Finding::new(
        format!("The kernel allows no more mounts{}.", figures.unwrap_or_default()),
        "Raise fs.mount-max to gain time, and find the duplicated mounts: `awk '{print $5}' \
         /proc/1/mountinfo | sort | uniq -c | sort -n`. The cause is usually a container that has \
         overlapping shared mounts and keeps restarting: fix that. Do not unmount the duplicates \
         under running workloads, because an unmount propagates to the mounts that they use. \
         Drain the node, and then reboot it.",
    );
    (only_attaches || is_near).then(|| finding.confirmed_if(is_near && case.is_sure()))
}

fn target_busy(case: &Case) -> Option<Finding> {
    let is_busy = |fault: &&Step| {
        fault.errno().map_or(case.shown(Sign::Busy).is_some(), |errno| errno == Errno::EBUSY)
    };
    case.fault.filter(|fault| fault.unmounts()).filter(is_busy)?;
    let mounts = case.facts.for_caller.iter().flatten().filter(|mount| !mount.below.is_empty());
    let below: Vec<String> =
        mounts.map(|mount| format!("{}{}", case.path(), mount.below)).collect();
    let advice = match (&case.facts.users[..], &below[..]) {
        ([], []) => {
            "Look for what holds this very path: `findmnt -R PATH`, `losetup -l`, and the \
             path in /proc/PID/maps and /proc/PID/fd. Stop nothing until you know."
        }
        ([], _) => {
            "Find out what made the mounts below it, which `findmnt -R PATH` lists. Once \
             nothing uses them, unmount them, the deepest first."
        }
        _ => {
            "The summary that operators see names the processes that hold this mount. Have their \
             owners close the files or stop those processes, and no others."
        }
    };
    let holders = match (&case.facts.users[..], &below[..]) {
        ([], []) if case.facts.for_caller.is_none() => "The agent could not determine what is \
             using it."
            .to_owned(),
        ([], []) => {
            "No process was found using it; a loop device or a memory-mapped file can also keep \
             it busy."
                .to_owned()
        }
        ([], _) => format!("Something is still mounted at {}.", listed(&below)),
        (users, _) => format!("It is in use by {}.", listed(users)),
    };
    let finding = Finding::new(
        format!("{} cannot be unmounted, because it is in use.", case.path()),
        format!(
            "Do not go by fuser -m or lsof: they list every user of the filesystem, healthy \
             workloads too. {advice} The next attempt then succeeds. Avoid umount --lazy: it hides \
             the mount while the device stays in use."
        ),
    );
    Some(
        finding
            .detail(holders)
            .confirmed_if(case.is_sure() && !(below.is_empty() && case.facts.users.is_empty())),
    )
}

/// rmdir gives EBUSY for a mount point.
fn removed_while_mounted(case: &Case) -> Option<Finding> {
    let is_mounted = case.facts.for_caller.as_ref().is_some_and(|own| !own.is_empty());
    let is_refused = case.about(Sign::Busy).any(|path| is_at_or_below(path, &case.request.path));
    let is_removal = case.fault.is_none_or(|fault| fault.is(Role::CleanUp));
    let finding = Finding::new(
        format!("The plugin tried to remove {}, where something is still mounted.", case.path()),
        "Delete nothing in the directory, because that deletes the volume's data. The plugin took \
         it for unmounted, or unmounted only one of several mounts on it. Once no workload uses \
         that path, unmount it manually, without --lazy or --force, until findmnt shows nothing \
         there; the next attempt then succeeds.",
    );
    (case.operation.kind.unmounts() && is_mounted && is_refused && is_removal)
        .then(|| finding.detail(case.said(Sign::Busy)))
}
