//! A program that the plugin needs, such as `mkfs.xfs` or `mount.nfs`, is not installed where the plugin runs it.
//!
//! - **Confirm:** `command -v PROGRAM` in the plugin's container.
//! - **Fix:** Use an image that has it, which [changes the plugin](#changing-the-plugin). Only a new volume can be given another
//!   filesystem type.

use crate::causes::prelude::*;
use crate::causes::shared::programs::{
    IN_KERNEL_WITH_HELPER, ONLY_BY_HELPER, missing_mount_helper, mount_helper, where_helpers_run,
};
use crate::csi::OperationKind;
use crate::filesystems::{is_fuse, known_filesystem};
use crate::input::survey::Need;

pub const CAUSE: Definition = Definition {
    rules: &[
        rule(Test::Standing(not_installed)),
        rule(Test::Failed(helper_missing)).needs(programs),
    ],
    yields_to: &[Cause::DeviceReadOnly],
    can_be_taught: true,
    ..DEFAULT
};

/// The tool that an expansion of this volume needs.
fn resizer(case: &Case) -> Option<&'static str> {
    let mount = case.facts.for_caller.iter().flatten().next();
    match mount.map_or(case.fs_type(), |mount| &mount.fstype) {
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

/// The program, and whether the node has shown it to be missing.
fn missing_program(case: &Case) -> Option<(String, bool)> {
    let missing = &case.facts.missing_programs;
    let Some(fault) = case.fault else {
        // Go looks a program up before it forks, which leaves no step.
        let is_blank = Probe::of(case).is_some_and(|probe| probe.content == Probed::Blank);
        let needs_mkfs =
            is_blank && !case.request.read_only && case.steps.last(Role::Format).is_none();
        let was_ready = case
            .steps
            .iter()
            .next_back()
            .is_some_and(|step| step.is(Role::Check) || step.is(Role::Format));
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
                .or_else(|| missing.iter().find(|name| *name == "blkid"));
            next.map_or("a program", String::as_str)
        });
        let name = case.error().about(Sign::NoSuchProgram).next().or(next).or(unnamed)?;
        return Some((name.to_owned(), missing.iter().any(|absent| absent == name)));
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
            (IN_KERNEL_WITH_HELPER.contains(&fs_type) || is_fuse(fs_type))
                && case.shown(Sign::BadOption).is_none()
        }
        _ => false,
    };
    let seen = missing_mount_helper(case).map(|helper| (helper, case.is_sure()));
    seen.or_else(|| lacks_nfs_address(case).then(|| (mount_helper(case), false)))
        .filter(|_| needs_helper)
}

/// mount.nfs adds the server's address, without which the kernel refuses. This shows where the agent
/// cannot search for the helper, as after nsenter.
fn lacks_nfs_address(case: &Case) -> bool {
    let has_no_address =
        case.failed_syscall().is_some_and(|(syscall, _)| !syscall.options.contains("addr="));
    let is_helper = |step: &Step| step.name().starts_with("mount.");
    case.fs_type().starts_with("nfs")
        && has_no_address
        && case.around_fault().any(|step| step.name() == "nsenter" || step.name() == "chroot")
        && case.failed_tool(Role::Mount).is_some_and(|step| step.name() == "mount")
        && !case.around_fault().any(is_helper)
}

fn helper_missing(case: &Case) -> Option<Finding> {
    let ((program, is_sure), place) = (missing_program(case)?, where_helpers_run(case));
    let fs_type =
        ["mkfs.", "mount.", "fsck."].iter().find_map(|prefix| program.strip_prefix(prefix));
    let (spelling, other_way) = match fs_type {
        Some(name) if known_filesystem(name).is_none() => (
            Some(inspect(format!(
                "Check the spelling of the filesystem type {name}, such as in the StorageClass. Only a \
                 new volume can be given another type."
            ))),
            "",
        ),
        Some(_) => (None, " Only a new volume can be given another filesystem type."),
        None => (None, ""),
    };
    let finding = Finding::new(
        format!("{} needs {program}, which is not installed {place}.", capitalised(case.actor())),
        remedy![
            spelling,
            change_plugin(format!(
                "Install the program where the plugin runs its helpers: in the plugin's image, or on \
                 the node.{other_way}"
            ))
        ],
    );
    Some(finding.confirmed_if(is_sure).detail(case.told(Sign::NoSuchProgram).filter(|_| !is_sure)))
}

fn not_installed(standing: &Standing) -> Option<Finding> {
    let State::Lacks { need, asker, is_sure } = standing.state else { return None };
    let (summary, remedy) = match need {
        Need::Program(name) => (
            format!("The plugin's image lacks {name}"),
            change_plugin(format!("Use an image of the plugin that has {name}.")),
        ),
        Need::NodeProgram(name) => (
            format!("The node lacks {name}"),
            change(format!("Install {name} on the node.")).into(),
        ),
        _ => return None,
    };
    Some(Finding::new(format!("{summary}, which {asker}."), remedy).confirmed_if(is_sure))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.facts.missing_programs = vec![if hit { "mkfs.xfs" } else { "mkfs.ext4" }.into()];
        node.stage_as("xfs").probe(DISK, "").fail();
        Some(PluginError)
    }
}
