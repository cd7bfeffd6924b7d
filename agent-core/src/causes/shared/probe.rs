//! What the plugin's probe found on a device.

use crate::causes::prelude::*;
use crate::causes::shared::case::printed_by;
use crate::evidence::Signal;

const BLKID_FOUND_NOTHING: i32 = 2;

#[derive(PartialEq)]
pub enum Probed<'a> {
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
    pub content: Probed<'a>,
}

impl<'a> Probe<'a> {
    /// The last probe of the device that the case is about.
    pub fn of(case: &Case<'a>) -> Option<Self> {
        let device = case.device_path()?;
        let probes_device = |step: &&Step| {
            step.is(Role::Probe) && step.ended.is_some() && is_on(case, step, device)
        };
        case.steps.iter().rfind(probes_device).map(|step| Self::read(case, step))
    }

    pub fn read(case: &Case<'a>, step: &'a Step) -> Self {
        let signals = &step.output.signals;
        let found = signals.iter().find_map(|signal| match signal {
            Signal::Filesystem(name) => Some(Probed::Filesystem(name)),
            Signal::PartitionTable(name) => Some(Probed::PartitionTable(Some(name))),
            _ => None,
        });
        let is_truly_silent = signals.contains(&Signal::OnlyOtherTags)
            && !(signals.contains(&Signal::NotCaptured) || case.incomplete)
            && !(step.read_nothing || case.facts.has_busybox_blkid);
        let content = match step.exit_code() {
            Some(0) if is_truly_silent => Probed::PartitionTable(None),
            Some(0) => found.unwrap_or(Probed::NotKnown),
            Some(BLKID_FOUND_NOTHING) if step.name() == "blkid" => {
                Self::trouble(case, step).unwrap_or(Probed::Blank)
            }
            _ => Probed::NotKnown,
        };
        Self { step, content }
    }

    /// blkid answers for a device that it cannot open or read as it does for a blank one.
    fn trouble(case: &Case, step: &Step) -> Option<Probed<'a>> {
        use Sign::*;
        let signs = [NoSuchFile, IoError, Denied, NotPermitted, Busy, ProbeError];
        if let Some(sign) = signs.into_iter().find(|sign| step.output.has(*sign)) {
            return Some(Probed::Unreadable(
                sign,
                printed_by(step, step.output.line_with(sign)).unwrap_or_default(),
            ));
        }
        let next = case
            .steps
            .iter()
            .find(|later| later.group > step.group)
            .map_or(case.now, |later| later.began);
        let mut meanwhile = case.lines.iter().filter(|line| (step.began..=next).contains(&line.at));
        if let Some(line) = meanwhile.find(|line| line.evidence.has(IoError)) {
            return Some(Probed::Unreadable(IoError, logged(line)));
        }
        // It passes over a path that does not exist without a word.
        let sign =
            if case.block().is_some_and(|block| block.bytes == 0) { TooSmall } else { NoSuchFile };
        step.read_nothing.then(|| {
            Probed::Unreadable(sign, "It exited without having read from the device.".to_owned())
        })
    }

    /// It is surely this call's, and the node has the device.
    pub fn is_sure(&self, case: &Case) -> bool {
        self.step.is_surely_the_calls() && case.block().is_some()
    }
}

pub fn is_on(case: &Case, step: &Step, device: &str) -> bool {
    step.action.devices().any(|path| case.facts.real_path(path) == case.facts.real_path(device))
}
