//! What the plugin's probe found on a device.

use super::case::{logged, printed_by};
use super::{Case, Rule, rule};
use crate::cause::{Cause, Finding};
use crate::evidence::tools::Role;
use crate::evidence::{Sign, Signal};
use crate::input::step::Step;

pub const RISKY_FORMATS: &[Rule] = &[
    rule(Cause::FormattedAfterFailedProbe, formatted_after_failed_probe),
    rule(Cause::FormattedAfterFailedProbe, formatted_again),
    rule(Cause::FormatAttempted, format_attempted),
];

const BLKID_FOUND_NOTHING: i32 = 2;

#[derive(PartialEq)]
pub enum Content<'a> {
    Blank,
    Filesystem(&'a str),
    /// With its type, unless only the probe's silence shows it.
    PartitionTable(Option<&'a str>),
    /// The probe could not look. With why, and a sentence that shows it.
    Unreadable(Sign, String),
    NotKnown,
}

pub struct Probe<'a> {
    pub step: &'a Step,
    pub content: Content<'a>,
}

fn is_on(case: &Case, step: &Step, device: &str) -> bool {
    step.action.devices().any(|path| case.facts.real_path(path) == case.facts.real_path(device))
}

impl<'a> Probe<'a> {
    /// The last probe of the device that the case is about.
    pub fn of(case: &Case<'a>) -> Option<Self> {
        let device = case.device_path()?;
        let is_it = |step: &&Step| {
            step.is(Role::Probe) && step.ended.is_some() && is_on(case, step, device)
        };
        case.steps.iter().rfind(is_it).map(|step| Self::read(case, step))
    }

    fn read(case: &Case<'a>, step: &'a Step) -> Self {
        let signals = &step.output.signals;
        let found = signals.iter().find_map(|signal| match signal {
            Signal::Filesystem(name) => Some(Content::Filesystem(name)),
            Signal::PartitionTable(name) => Some(Content::PartitionTable(Some(name))),
            _ => None,
        });
        let is_truly_silent = signals.contains(&Signal::OnlyOtherTags)
            && !(signals.contains(&Signal::NotCaptured) || case.incomplete)
            && !(step.read_nothing || case.facts.has_busybox_blkid);
        let content = match step.exit_code() {
            Some(0) if is_truly_silent => Content::PartitionTable(None),
            Some(0) => found.unwrap_or(Content::NotKnown),
            Some(BLKID_FOUND_NOTHING) if step.name() == "blkid" => {
                Self::trouble(case, step).unwrap_or(Content::Blank)
            }
            _ => Content::NotKnown,
        };
        Self { step, content }
    }

    /// blkid answers for a device that it cannot open or read as it does for a blank one.
    fn trouble(case: &Case, step: &Step) -> Option<Content<'a>> {
        use Sign::*;
        let signs = [NoSuchFile, IoError, Denied, NotPermitted, Busy, ProbeError];
        if let Some(sign) = signs.into_iter().find(|sign| step.output.has(*sign)) {
            return Some(Content::Unreadable(
                sign,
                printed_by(step, step.output.line_with(sign)).unwrap_or_default(),
            ));
        }
        let next =
            case.steps.iter().find(|own| own.group > step.group).map_or(case.now, |own| own.began);
        let mut meanwhile = case.lines.iter().filter(|line| (step.began..=next).contains(&line.at));
        if let Some(line) = meanwhile.find(|line| line.evidence.has(IoError)) {
            return Some(Content::Unreadable(IoError, logged(line)));
        }
        // It passes over a path that does not exist without a word.
        let sign =
            if case.block().is_some_and(|block| block.bytes == 0) { TooSmall } else { NoSuchFile };
        step.read_nothing.then(|| {
            Content::Unreadable(sign, "It exited without having read from the device.".to_owned())
        })
    }

    /// It is surely this call's, and the node has the device.
    pub fn is_sure(&self, case: &Case) -> bool {
        self.step.is_surely_the_calls() && case.block().is_some()
    }
}

fn formatted_after_failed_probe(case: &Case) -> Option<Finding> {
    let mkfs = case.steps.iter().rfind(|step| step.is(Role::Format) && step.succeeded())?;
    let device = mkfs.action.devices().next()?;
    let before = || case.steps.iter().filter(|step| step.id < mkfs.id && is_on(case, step, device));
    let (probe, what, detail) = match before().rfind(|step| step.is(Role::Probe)) {
        Some(probe) => match Probe::read(case, probe).content {
            Content::Unreadable(_, why) => (probe, "blkid could not read", why),
            _ => return None,
        },
        // Some plugins probe by mounting. EINVAL is what a blank disk gives, unless more is known.
        None => {
            let mount = before().rfind(|step| step.syscall().is_some() && step.failed())?;
            let said = |step: &Step, sign| {
                step.output
                    .has(sign)
                    .then(|| printed_by(step, step.output.line_with(sign)).unwrap_or_default())
            };
            let mut objections =
                [Sign::BadOption, Sign::Corrupt, Sign::UnknownFeatures].into_iter();
            let objection =
                objections.find_map(|sign| case.logged(sign).or_else(|| said(mount, sign)));
            let why = objection.or_else(|| said(mkfs, Sign::HadFilesystem))?;
            (mount, "An error that does not mean a blank disk stopped the mount of", why)
        }
    };
    let summary = format!(
        "{what} {}. The plugin treated the device as blank, and {} then formatted it. Any data \
         on it has been overwritten.",
        case.device(),
        mkfs.name()
    );
    let is_sure = probe.is_surely_the_calls() && mkfs.is_surely_the_calls() && !case.incomplete;
    let first = match is_sure {
        true => {
            "If the volume was not new, stop its workload now so that nothing more is \
             written, and snapshot it. Restore a backup to a new volume, and keep this one."
        }
        false => {
            "The evidence is not certain: check that this device is the volume's, and whether its data is still there."
        }
    };
    let advice = format!(
        "{first} Report to the driver's maintainers that it formats a device that it could not probe."
    );
    Some(Finding::new(summary, advice).detail(detail).confirmed_if(is_sure))
}

/// A disk whose superblock is damaged looks blank. So does one that was wiped on purpose, or a new
/// volume with an old id, and so this is never confirmed.
fn formatted_again(case: &Case) -> Option<Finding> {
    let mkfs = case.steps.iter().rfind(|step| step.is(Role::Format) && step.succeeded())?;
    let is_loss = mkfs.is_surely_the_calls()
        && !case.operation.request.inline
        && case.mounts.had_filesystem_by(case.operation, mkfs.began);
    let device = mkfs.action.devices().next().filter(|_| is_loss)?;
    let summary = format!(
        "The plugin formatted {} with {}, although this node has mounted a filesystem from this \
         volume before. Any data on it has been overwritten.",
        case.facts.real_path(device),
        mkfs.name()
    );
    let advice = "If the volume was wiped or created again on purpose, do nothing. Otherwise stop \
        its workload now so that nothing more is written, and snapshot it. Restore a backup to a \
        new volume, and keep this one. A disk looks blank to a driver when its first blocks are \
        damaged.";
    Some(Finding::new(summary, advice))
}

fn format_attempted(case: &Case) -> Option<Finding> {
    let mkfs = case
        .steps
        .last(Role::Format)
        .filter(|step| step.failed() && step.exit_code() != Some(127))?;
    // On a device that is not there, mkfs has touched nothing.
    let device = mkfs.action.devices().next().filter(|own| !case.facts.is_absent(own))?;
    let probe = case
        .steps
        .iter()
        .rfind(|step| step.is(Role::Probe) && step.id < mkfs.id && is_on(case, step, device));
    let unread = match probe.map(|step| Probe::read(case, step).content) {
        // The device came after the probe, so nothing says that it cannot be read.
        Some(Content::Unreadable(Sign::NoSuchFile, _)) => None,
        Some(Content::Unreadable(_, why)) => Some(why),
        _ => None,
    };
    let is_mounted = case.block().is_some_and(|block| !block.mounted_at.is_empty());
    let had_data = is_mounted || case.mounts.had_filesystem_by(case.operation, case.now);
    let (what, advice) = match (had_data, &unread) {
        (true, _) => (
            "which this node has mounted before",
            "The volume has data, and the next attempt may succeed in formatting it. Stop the \
             workload now, to prevent further attempts, and snapshot the volume. Then find out \
             why the plugin treats it as blank.",
        ),
        (false, Some(_)) => (
            "which it could not read",
            "If the volume is not new, stop the workload now: the next attempt may succeed in formatting it. \
             Snapshot it, and fix the device before you start the workload again.",
        ),
        (false, None) => return None,
    };
    let summary = format!(
        "The plugin ran {} on {}, {what}. Formatting failed, but the plugin will try again.",
        mkfs.name(),
        case.device()
    );
    Some(
        Finding::new(summary, advice)
            .detail(unread)
            .confirmed_if(had_data && mkfs.is_surely_the_calls()),
    )
}
