//! What blkid found on a device.

use super::case::quote;
use super::{Case, Finding, Rule, Step};
use crate::model::signs::Sign;
use crate::model::step::Tool;

pub const RISKY_FORMAT: Rule = ("formatted_after_failed_probe", formatted_after_failed_probe);

const READ_NOTHING: &str = "It exited without having read from the device.";
const PARTITION_TABLES: [&str; 3] = ["gpt", "dos", "PMBR"];

pub struct Probe<'a>(pub &'a Step);

impl<'a> Probe<'a> {
    /// The last probe of the device that the case is about.
    pub fn of(case: &Case<'a>) -> Option<Self> {
        let device = case.facts.real_path(case.device_path()?);
        let is_of_device =
            |step: &Step| step.action.devices().any(|path| case.facts.real_path(path) == device);
        let is_probe = |step: &Step| {
            step.is(Tool::Probe)
                || (step.name() == "lsblk"
                    && step.action.args().iter().any(|arg| arg.contains("FSTYPE")))
        };
        case.trail
            .steps()
            .rfind(|step| is_probe(step) && step.ended.is_some() && is_of_device(step))
            .map(Self)
    }

    /// From `TYPE=x`, `TYPE="x"` or udev's `ID_FS_TYPE=x`.
    fn tag(&self, names: &[&str]) -> Option<&'a str> {
        let mut pairs = self.0.output.split_whitespace().filter_map(|word| word.split_once('='));
        pairs
            .find(|(name, _)| names.contains(name))
            .map(|(_, value)| value.trim_matches('"'))
            .filter(|value| !value.is_empty())
    }

    /// What `-o value` prints, if only types were asked for.
    fn bare_values(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let args = self.0.action.args();
        let is_bare = args.iter().any(|arg| arg.ends_with("value"))
            && args.iter().any(|arg| arg.ends_with("TYPE"));
        let is_one_column = self.0.name() == "lsblk"
            && args.iter().any(|arg| &**arg == "FSTYPE")
            && self.0.output.lines().count() == 1;
        self.0
            .output
            .split_whitespace()
            .filter(move |word| (is_bare || is_one_column) && *word != "FSTYPE")
    }

    pub fn filesystem(&self) -> Option<&'a str> {
        let bare = || self.bare_values().find(|value| !PARTITION_TABLES.contains(value));
        self.tag(&["TYPE", "FSTYPE", "ID_FS_TYPE"]).or_else(bare).filter(|_| self.0.succeeded())
    }

    pub fn partition_table(&self) -> Option<&'a str> {
        self.tag(&["PTTYPE", "ID_PART_TABLE_TYPE"])
            .or_else(|| self.bare_values().find(|value| PARTITION_TABLES.contains(value)))
            .or(self.found_only_other_tags().then_some("unnamed"))
    }

    /// Asked for the type alone, blkid succeeds in silence on a disk that has only a partition table.
    fn found_only_other_tags(&self) -> bool {
        let asked_for_type =
            self.0.action.args().iter().any(|arg| ["TYPE", "-sTYPE"].contains(&&**arg));
        self.0.is(Tool::Probe)
            && self.0.succeeded()
            && asked_for_type
            && self.0.output.lines().all(|line| line.starts_with("DEVNAME="))
    }

    /// Exit code 2 is for a blank device, and also for one that could not be opened or read.
    pub fn found_nothing(&self) -> bool {
        self.0.is(Tool::Probe) && self.0.exit_code() == Some(2)
    }

    /// The device was not there when it looked, whether or not it is now.
    pub fn found_no_device(&self, case: &Case<'a>) -> bool {
        let is_empty = case.block().is_some_and(|block| block.bytes == 0);
        self.trouble(case)
            .is_some_and(|why| Sign::NoSuchFile.is_in(why) || (why == READ_NOTHING && !is_empty))
    }

    /// Why it could not look, in its own words or the kernel's.
    pub fn trouble(&self, case: &Case<'a>) -> Option<&'a str> {
        const SIGNS: [Sign; 4] = [Sign::NoSuchFile, Sign::IoError, Sign::Denied, Sign::Busy];
        let own = self
            .0
            .output
            .lines()
            .find(|line| SIGNS.iter().any(|sign| sign.is_in(line)) || line.contains("error"));
        let next = case
            .trail
            .steps()
            .find(|step| step.family > self.0.family)
            .map_or(case.now, |step| step.began);
        let logged = case.lines.iter().find(|line| {
            (self.0.began..=next).contains(&line.at) && Sign::IoError.is_in(&line.text)
        });
        // It passes over a path that does not exist without a word.
        let silent = self.0.read_nothing.then_some(READ_NOTHING);
        own.or(logged.map(|line| &*line.text)).or(silent).filter(|_| self.found_nothing())
    }
}

fn formatted_after_failed_probe(case: &Case) -> Option<Finding> {
    let mkfs = case.trail.steps().rfind(|step| step.is(Tool::Format) && step.succeeded())?;
    let device = case.facts.real_path(mkfs.action.devices().next()?);
    let is_of_device =
        |step: &Step| step.action.devices().any(|path| case.facts.real_path(path) == device);
    let before = || case.trail.steps().filter(|step| step.id < mkfs.id && is_of_device(step));
    let (look, detail) = match before().rfind(|step| step.is(Tool::Probe)) {
        Some(probe) => match Probe(probe).trouble(case)? {
            READ_NOTHING => ("blkid could not read", READ_NOTHING.to_owned()),
            trouble => ("blkid could not read", quote("The probe", trouble)),
        },
        // Some plugins probe by mounting. EINVAL is what a blank disk gives, unless more is known.
        None => {
            let mount = before().rfind(|step| step.syscall().is_some() && step.failed())?;
            let objection = case.logged().chain([&*mount.output]).find(|line| {
                Sign::BadOption.is_in(line)
                    || Sign::Corrupt.is_in(line)
                    || Sign::UnknownFeatures.is_in(line)
            });
            let overwritten = mkfs
                .output
                .lines()
                .find(|line| line.contains("contains a") && line.contains("file system"));
            (
                "A mount failed, but not for want of a filesystem on",
                quote("The node", objection.or(overwritten)?),
            )
        }
    };
    let summary = format!(
        "{look} {}. The plugin took that for a blank disk, and {} then formatted it. Any data that it held is overwritten.",
        case.device(),
        mkfs.name()
    );
    let advice = "If the volume was not new, stop its workload now so that nothing more is written, \
                  snapshot it, and restore from a backup. Report to the driver's maintainers that it \
                  formats a device that it could not probe.";
    Some(Finding::new(summary, advice).detail(detail).warning())
}
