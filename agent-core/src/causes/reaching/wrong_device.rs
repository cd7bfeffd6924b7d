//! Two volumes were given the same device or the same staging path, so each can overwrite the other's data. It is normal for
//! volumes to use the same network share, different directories of one filesystem, or read-only mounts of one image. A shared
//! device is therefore `confirmed` only once the whole filesystem is published to a workload.
//!
//! - **Confirm:** Compare `lsblk -o NAME,SERIAL,WWN,MOUNTPOINTS` with each volume's serial number at the provider.
//! - **Fix:** If it is only `likely`, confirm it first. Stop both workloads and snapshot both volumes. If a symlink in
//!   `/dev/disk` is stale, drain the node and then reboot it.

use crate::causes::prelude::*;
use crate::csi::OperationKind;
use crate::volumes::mounts::Mount;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Failed(used_anothers)), rule(Test::Succeeded(mounted_anothers))],
    yields_to: &[Cause::PluginDied],
    endangers_data: true,
    ..DEFAULT
};

fn separate(is_sure: bool) -> Remedy {
    remedy![
        (!is_sure).then(|| inspect(
            "The evidence is not certain: first check that both volumes show the same files, and go \
             on only if they do."
        )),
        change("Stop the workloads of both volumes now, as each can overwrite the other's data, and snapshot both."),
        inspect("Compare each volume's serial number at the provider with the node's disks.")
            .run(sh!("lsblk -o NAME,SERIAL,WWN,MOUNTPOINT")),
        change("Give each volume its own disk. If a symlink in /dev/disk is stale, drain the node and then reboot it."),
    ]
}

/// The other volume that has one of these paths. Some clouds spell one id in several cases.
fn owner<'a>(case: &Case<'a>, paths: &[String]) -> Option<&'a Mount> {
    let is_another = |mount: &&Mount| {
        let id = &mount.by.request.volume_id;
        // Two readers of one image harm nothing.
        let is_written = !mount.by.request.read_only || !case.request.read_only;
        mount.by.kind.mounts()
            && !id.is_empty()
            && !id.eq_ignore_ascii_case(&case.request.volume_id)
            && is_written
    };
    paths.iter().filter_map(|path| case.mounts.at(path)).find(is_another)
}

fn finding(summary: String, other: &str, is_sure: bool) -> Finding {
    Finding::new(summary, separate(is_sure))
        .detail(format!("The other volume is {other}."))
        .confirmed_if(is_sure)
}

fn used_anothers(case: &Case) -> Option<Finding> {
    let (path, step) = case.steps.devices().next().filter(|_| case.operation.kind.mounts())?;
    let other = owner(case, &case.facts.device(path)?.block.as_ref()?.mounted_whole_at)?;
    let summary = format!(
        "The plugin chose {} as this volume's device, but another volume is mounted from it.",
        case.device()
    );
    let is_tried = case.fault.is_some_and(|fault| fault.action.devices().any(|used| used == path));
    // A plugin may probe every disk to find its own.
    let finding = finding(summary, other.by.volume_id(), is_tried && step.is_surely_the_calls());
    Some(finding.only_possible_if(!is_tried))
}

fn mounted_anothers(case: &Case) -> Option<Finding> {
    let mounts = case.facts.for_caller.as_ref().filter(|_| case.operation.kind.mounts())?;
    let top = mounts.iter().rfind(|mount| mount.below.is_empty())?;
    // Once for a volume is enough.
    if case.staged.is_some_and(|staged| staged.cause() == Some(Cause::WrongDevice)) {
        return None;
    }
    let is_fresh = mounts.len() == 1 && case.steps.iter().any(Step::attached);
    let of_staging = owner(case, std::slice::from_ref(&case.request.staging))
        .filter(|mount| mount.seen.is_some());
    let earlier = case.mount?.taken_from.as_deref().filter(|_| !is_fresh);
    if let Some(other) = earlier.or(of_staging.map(|mount| mount.by.volume_id())) {
        let summary =
            "The volume has been given the path at which another volume is mounted.".to_owned();
        return Some(finding(summary, other, !case.request.volume_id.is_empty()));
    }
    let block = case.facts.device(&top.device)?.block.as_ref()?;
    let is_whole = block
        .mounted_whole_at
        .iter()
        .any(|path| case.mounts.at(path).is_some_and(|mount| mount.by.id == case.operation.id));
    // The one that came later is the one to report.
    let other = owner(case, &block.mounted_whole_at)
        .filter(|other| is_whole && other.by.id < case.operation.id)?;
    // A driver may stage one filesystem for each of its volumes, and publish a directory of it.
    let ids = [other.by.volume_id(), case.operation.volume_id()];
    let is_published = |mount: &&Mount| {
        mount.by.kind == OperationKind::Publish && ids.contains(&mount.by.volume_id())
    };
    let whole: Vec<_> = block
        .mounted_whole_at
        .iter()
        .filter_map(|path| case.mounts.at(path))
        .filter(is_published)
        .collect();
    let is_shared = whole.is_empty()
        && case.mounts.mounted().filter(is_published).any(|mount| mount.seen.is_some());
    if is_shared {
        return None;
    }
    let summary =
        format!("The volume is mounted from /dev/{}, and so is another volume.", block.name);
    Some(finding(summary, other.by.volume_id(), !whole.is_empty()))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        // Two directories of one filesystem are normal.
        for volume in ["w", "v"] {
            let mount = Mount { device: DISK.into(), ..mount_of("ext4") };
            node.stage(volume).mount(DISK).mounts.insert(staging(volume), vec![mount.clone()]);
            node.attach(DISK).mounted_whole_at.push(staging(volume));
            node.succeed().publish(volume).mount(&staging(volume));
            node.mounts.insert(target(volume), vec![mount]);
            node.attach(DISK).mounted_whole_at.extend(hit.then(|| target(volume)));
            node.succeed().wait(1);
        }
        None
    }
}
