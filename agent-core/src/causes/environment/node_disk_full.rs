//! The filesystem that contains kubelet's or Nomad's directory is out of space or inodes, or is read-only.
//!
//! - **Confirm:** `df -h`, `df -i` and `findmnt -T` on that directory.
//! - **Fix:** Prune images and logs, or grow it. Delete nothing in a volume's directory. If it is read-only, look in `dmesg`
//!   for a disk error.

use crate::causes::prelude::*;
use crate::causes::shared::advice::kernel_log;
use crate::input::orchestrator;
use crate::paths::is_at_or_below;
use crate::words::format_size;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Failed(node_disk_full)).needs(free_space)],
    yields_to: &[Cause::MountLimitReached],
    can_be_taught: true,
    ..DEFAULT
};

fn free_space(case: &Case, request: &mut FactsRequest) {
    request.measure_node_disk =
        [Sign::NoSpace, Sign::ReadOnly].iter().any(|sign| case.said(*sign).is_some());
}

fn node_disk_full(case: &Case) -> Option<Finding> {
    let is_on_device =
        |fault: &Step| fault.syscall().is_some() || fault.action.devices().next().is_some();
    if case.fault.is_some_and(is_on_device) {
        return None;
    }
    let (sign, said) = [Sign::NoSpace, Sign::ReadOnly]
        .into_iter()
        .find_map(|sign| Some((sign, case.said(sign)?)))?;
    let root = orchestrator::parse(&case.request.path)?.root;
    let has_mounted = case.steps.iter().any(Step::attached)
        || case.facts.for_caller.iter().flatten().next().is_some();
    let is_in_volume = |path: &str| {
        (has_mounted && is_at_or_below(path, &case.request.path))
            || (case.staged.is_some_and(|staged| staged.seen.is_some())
                && is_at_or_below(path, &case.request.staging))
    };
    let disk = case.facts.node_disk.as_ref();
    let disk_agrees = disk
        .is_some_and(|disk| if sign == Sign::NoSpace { disk.is_full() } else { disk.read_only });
    // The line may also have the path of the program that printed it.
    let paths: Vec<&str> = case.about(sign).filter(|path| !path.contains("bin/")).collect();
    let is_there = match paths.first() {
        Some(path) => is_at_or_below(path, root) && !is_in_volume(path),
        None => disk_agrees,
    };
    if !is_there {
        return None;
    }
    // Under Nomad the request's root is the container's.
    let directory =
        argument(orchestrator::parse(case.path()).map_or(root, |path| path.root), "DIRECTORY");
    let (state, advice) = match (sign, disk_agrees) {
        (Sign::NoSpace, _) => (
            "has no space left",
            remedy![
                inspect("See whether it lacks bytes or inodes.").run(sh!(
                    "df -h {}; df -i {}",
                    directory,
                    directory
                )),
                change(
                    "Delete nothing in a volume's directory: that deletes the volume's data. Prune \
                     images and logs, or grow the filesystem."
                ),
            ],
        ),
        (_, false) if disk.is_some() => (
            "is read-only for the plugin, though not for the node",
            change_plugin("Mount that directory read-write into the plugin's container."),
        ),
        _ => (
            "is read-only",
            remedy![
                kernel_log("Look for the disk error that made it so."),
                change("Drain the node, and repair its disk."),
            ],
        ),
    };
    let figures = disk.filter(|_| sign == Sign::NoSpace).map(|disk| {
        format!(
            "It now has {} and {} inodes free.",
            format_size(disk.free_bytes),
            disk.free_inodes.map_or("enough".to_owned(), |count| count.to_string())
        )
    });
    let finding = Finding::new(format!("The node's filesystem under {root} {state}."), advice);
    Some(finding.detail(said).detail(figures).confirmed_if(disk_agrees))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.facts.node_disk = Some(Space::default());
        let path = if hit { "/k/plugins/kubernetes.io" } else { "/scratch/cache" };
        node.stage("v").reply(Code::INTERNAL, &format!("mkdir {path}: no space left on device"));
        Some(PluginError)
    }
}
