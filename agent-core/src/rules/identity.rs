//! A volume has got another volume's device, or another's staging path.

use super::{Case, Rule, rule};
use crate::cause::{Cause, Finding};
use crate::csi::OperationKind;
use crate::input::step::Step;
use crate::volumes::mounts::Mount;

pub const IN_CALL: Rule = rule(Cause::WrongDevice, used_anothers);
pub const AFTER_REPLY: Rule = rule(Cause::WrongDevice, mounted_anothers);

const CHECK_FIRST: &str = "The evidence is not certain: first check with findmnt and lsblk that both volumes show the \
     same files, and go on only if they do.";
const SEPARATE: &str = "Stop the workloads of both volumes now, as each can overwrite the other's \
    data, and snapshot both. Compare each volume's serial number at the provider with `lsblk -o \
    NAME,SERIAL,WWN` on the node. If a symlink in /dev/disk is stale, drain the node and then \
    reboot it.";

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
    let advice = if is_sure { SEPARATE.to_owned() } else { format!("{CHECK_FIRST} {SEPARATE}") };
    Finding::new(summary, advice)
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
    let is_tried = case.fault.is_some_and(|fault| fault.action.devices().any(|own| own == path));
    // A plugin may probe every disk to find its own.
    let finding = finding(summary, other.by.volume_id(), is_tried && step.is_surely_the_calls());
    Some(finding.only_possible_if(!is_tried))
}

fn mounted_anothers(case: &Case) -> Option<Finding> {
    let mounts = case.facts.for_caller.as_ref().filter(|_| case.operation.kind.mounts())?;
    let top = mounts.iter().rfind(|mount| mount.below.is_empty())?;
    // Once for a volume is enough.
    if case.staged.is_some_and(|own| own.cause() == Some(Cause::WrongDevice)) {
        return None;
    }
    let is_fresh = mounts.len() == 1 && case.steps.iter().any(Step::attached);
    let of_staging =
        owner(case, std::slice::from_ref(&case.request.staging)).filter(|own| own.seen.is_some());
    let earlier = case.mount?.taken_from.as_deref().filter(|_| !is_fresh);
    if let Some(other) = earlier.or(of_staging.map(|own| own.by.volume_id())) {
        let summary =
            "The volume has been given the path at which another volume is mounted.".to_owned();
        return Some(finding(summary, other, !case.request.volume_id.is_empty()));
    }
    let block = case.facts.device(&top.device)?.block.as_ref()?;
    let is_whole = block
        .mounted_whole_at
        .iter()
        .any(|path| case.mounts.at(path).is_some_and(|own| own.by.id == case.operation.id));
    // The one that came later is the one to report.
    let other = owner(case, &block.mounted_whole_at)
        .filter(|own| is_whole && own.by.id < case.operation.id)?;
    // A driver may stage one filesystem for each of its volumes, and publish a directory of it.
    let ids = [other.by.volume_id(), case.operation.volume_id()];
    let is_published =
        |own: &&Mount| own.by.kind == OperationKind::Publish && ids.contains(&own.by.volume_id());
    let whole: Vec<_> = block
        .mounted_whole_at
        .iter()
        .filter_map(|path| case.mounts.at(path))
        .filter(is_published)
        .collect();
    let is_shared = whole.is_empty()
        && case.mounts.mounted().filter(is_published).any(|own| own.seen.is_some());
    let summary =
        format!("The volume is mounted from /dev/{}, and so is another volume.", block.name);
    (!is_shared).then(|| finding(summary, other.by.volume_id(), !whole.is_empty()))
}
