//! A volume fails while it is mounted.

use std::time::Duration;

use tracing::debug;

use super::advice::check_filesystem;
use super::case::{logged, quote};
use super::hang::waits_for;
use crate::cause::{Cause, Diagnosis, Finding, Kind};
use crate::evidence::Sign;
use crate::input::facts::{Facts, Outage};
use crate::time::{Moment, format_duration};
use crate::volumes::health::{Health, NODE, Suspicion, Trouble, Watched};
use crate::words::listed;

/// A server or a path that is back within this was only silent for a moment.
const MOMENT: Duration = Duration::from_secs(15);
/// A full or failing device still completes some requests, so its errors must have stopped for this
/// many times `stall_after`.
const QUIET_PERIODS: u32 = 10;
const STATISTICS_FAILURES: u32 = 3;
/// How long before a failure another line can still be what led to it.
const LEAD: Duration = Duration::from_mins(10);
const MAX_WORKLOADS: usize = 8;

const IO_ERRORS: &str = "the device returned I/O errors";
const RESTART: &str = "stop every workload that uses the volume on this node, so that it is unmounted, and start them again";

pub struct InUse<'a> {
    pub watched: &'a Watched,
    pub health: &'a Health,
    pub facts: &'a Facts,
    /// The names of the pods or allocations that have it.
    pub workloads: Vec<String>,
    /// One of its paths has an incident of its own, which failing statistics only repeat.
    pub has_other_incident: bool,
    pub stall_after: Duration,
    pub now: Moment,
}

type Rule = (Cause, Kind, fn(&InUse) -> Option<Finding>);

/// The first that matches is the cause.
const RULES: &[Rule] = &[
    (Cause::DeviceMissing, Kind::Failed, device_missing),
    (Cause::FilesystemAborted, Kind::Failed, filesystem_aborted),
    (Cause::StaleMount, Kind::Failed, stale_mount),
    (Cause::ServerUnreachable, Kind::Failed, server_unreachable),
    (Cause::DeviceIoError, Kind::Failed, device_io_error),
    (Cause::VolumeUnresponsive, Kind::Stalled, volume_unresponsive),
    (Cause::VolumeAbnormal, Kind::Failed, reported_abnormal),
    (Cause::FilesystemCorrupt, Kind::Warning, filesystem_corrupt),
    (Cause::VolumeAbnormal, Kind::Warning, statistics_fail),
];

impl<'a> InUse<'a> {
    pub fn diagnose(&self) -> Option<Diagnosis> {
        let (cause, kind, finding) =
            RULES.iter().find_map(|(cause, kind, test)| Some((*cause, *kind, test(self)?)))?;
        debug!("{}: the rule for {cause} in use matches, as {}", self.device(), finding.confidence);
        let more = (self.workloads.len() > MAX_WORKLOADS)
            .then(|| format!("{} more", self.workloads.len() - MAX_WORKLOADS));
        let users = listed(self.workloads.iter().take(MAX_WORKLOADS).cloned().chain(more));
        let missing = self.lines_are_missing().then(|| {
            "Some kernel log messages are missing, because the kernel suppressed or overwrote \
             them."
                .to_owned()
        });
        let finding = finding
            .detail((!users.is_empty()).then(|| format!("It is used by {users}.")))
            .detail(missing);
        Some(Diagnosis::new(cause, kind, finding))
    }

    /// When something that is wrong now will have lasted for more than a moment.
    pub fn undecided_until(&self) -> Option<Moment> {
        let since = self.watched.down_since.or(self.silence().map(|own| own.first.at))?;
        Some(since + MOMENT.min(self.stall_after)).filter(|until| *until > self.now)
    }

    /// The kernel's lines about the volume and its layers, in their order.
    pub fn troubles(&self) -> Vec<&'a Trouble> {
        let Watched { block, mount, since, .. } = self.watched;
        let of_node = self.health.troubles.of(NODE).iter().filter(|own| match own.sign {
            Sign::PathChanged => block.as_ref().is_some_and(|block| block.is_remote),
            Sign::Evicted => mount.fstype == "ceph",
            Sign::HungTask => self.watched.suspicion == Some(Suspicion::HungTask),
            _ => false,
        });
        let start = self.abort().map(|own| own.first.at).filter(|at| at <= since);
        let is_recent =
            |own: &&Trouble| own.last > *since || start.is_some_and(|at| own.last + LEAD >= at);
        let named = self.watched.subjects().flat_map(|name| self.health.troubles.of(name));
        let mut all: Vec<_> =
            named.chain(of_node).filter(is_recent).chain(self.silence()).collect();
        all.sort_by_key(|own| own.first.at);
        all
    }

    pub fn lines_are_missing(&self) -> bool {
        let suppressed =
            self.health.troubles.of(NODE).iter().find(|own| own.sign == Sign::Suppressed);
        // The kernel tells of suppressed lines only with the next one that it lets through.
        let gaps = suppressed.map(|own| own.last).into_iter().chain(self.health.lines_lost);
        let troubles = self.troubles();
        let span =
            troubles.first().map(|own| own.first.at).zip(troubles.iter().map(|own| own.last).max());
        span.is_some_and(|(first, last)| {
            gaps.into_iter().any(|at| (first..=last + MOMENT).contains(&at))
        })
    }

    fn device(&self) -> String {
        match (&self.watched.block, &*self.watched.mount.device) {
            (Some(block), _) => format!("/dev/{}", block.name),
            (None, "") => "the volume".to_owned(),
            (None, path) => path.to_owned(),
        }
    }

    fn trouble(&self, subject: &str, sign: Sign) -> Option<&'a Trouble> {
        self.health.troubles.of(subject).iter().find(|own| own.sign == sign)
    }

    fn of_device(&self, sign: Sign) -> Option<&'a Trouble> {
        self.trouble(&self.watched.block.as_ref()?.name, sign)
    }

    /// The kernel may leave out ext4's line for a new mount, so an older abort needs the node to agree.
    fn abort(&self) -> Option<&'a Trouble> {
        let has_errors = self.facts.filesystem.has_errors || self.facts.filesystem.is_aborted;
        let is_current = |own: &&Trouble| {
            own.last > self.watched.since
                || has_errors
                || !self.watched.mount.fstype.starts_with("ext")
        };
        self.of_device(Sign::Aborted)
            .filter(is_current)
            .filter(|_| !self.watched.mount.fstype.ends_with("tmpfs"))
    }

    /// The server has not been heard of since the kernel missed it.
    fn silence(&self) -> Option<&'a Trouble> {
        let answered = self.watched.statistics.as_ref().map(|(at, _)| *at);
        let is_current = |own: &&Trouble| match self.facts.filesystem.is_disconnected {
            Some(is_disconnected) => is_disconnected,
            // A mount that succeeded since shows that the server is back.
            None => {
                answered < Some(own.last)
                    && (own.last >= self.watched.since || self.watched.was_found)
            }
        };
        self.trouble(&self.watched.mount.server, Sign::ServerSilent).filter(is_current)
    }

    /// What led to a failure, as a sentence, and what to do about that.
    fn first_cause(&self) -> (Option<String>, &'static str) {
        let troubles = self.troubles();
        let has = |sign| troubles.iter().find(|own| own.sign == sign);
        let causes = [
            (
                Sign::PoolFull,
                "the storage under it ran out of space",
                "Grow the thin pool or the backing store",
            ),
            (
                Sign::PathChanged,
                "a connection to the storage was lost",
                "Restore the connection to the storage",
            ),
            (
                Sign::TransferFailed,
                IO_ERRORS,
                "Check the volume at the provider, and that any thin pool or backing file under it has space",
            ),
            (
                Sign::Damaged,
                "the filesystem detected corruption",
                "The filesystem needs to be checked",
            ),
        ];
        let found =
            causes.into_iter().find_map(|(sign, what, remedy)| Some((has(sign)?, what, remedy)));
        match found {
            Some((own, what, remedy)) => {
                (Some(format!("First {what}. {}", logged(&own.first))), remedy)
            }
            None => (None, "Look for the cause in the node's kernel log"),
        }
    }
}

fn device_missing(volume: &InUse) -> Option<Finding> {
    let block = volume.watched.block.as_ref();
    let is_gone = volume.facts.is_absent(&volume.watched.mount.device)
        || block.is_some_and(|own| own.outage == Some(Outage::Removed));
    let finding = Finding::new(
        format!(
            "The disk under {} was removed from this node while the volume was mounted.",
            volume.device()
        ),
        format!(
            "Find out at the provider what detached it. The mount does not recover even if the \
             disk comes back: {RESTART}."
        ),
    );
    is_gone.then(|| finding.confirmed_if(true))
}

fn filesystem_aborted(volume: &InUse) -> Option<Finding> {
    let (state, fstype, line) =
        (&volume.facts.filesystem, &*volume.watched.mount.fstype, volume.abort());
    // Somebody may have remounted it read-only on purpose, by another of its paths.
    let by_flags = state.is_aborted || (state.is_read_only_below && state.has_errors);
    if line.is_none() && !by_flags {
        return None;
    }
    let is_shut_down =
        fstype == "xfs" || line.is_some_and(|own| own.first.evidence.text.contains("shut"));
    let what = if is_shut_down {
        "has shut down, and can no longer be used"
    } else {
        "has gone read-only, and every write fails"
    };
    let (first, remedy) = volume.first_cause();
    let check = check_filesystem(fstype);
    let finding = Finding::new(
        format!("The {fstype} filesystem on {} {what}.", volume.device()),
        format!(
            "{remedy}. Snapshot the volume, and do not format it. Then {RESTART}: the \
             filesystem does not recover by itself. If it does not mount, check it. {check}"
        ),
    );
    // The kernel's line names the very device that the node shows to be mounted.
    let last = line.map(|own| {
        quote(
            if first.is_some() { "Then it logged" } else { "The kernel logged" },
            &own.first.evidence.text,
        )
    });
    Some(finding.detail(first).detail(last).confirmed_if(true))
}

/// The kernel's line does not say which of several mounts it is about, but their statistics do.
fn stale_mount(volume: &InUse) -> Option<Finding> {
    let line = volume.troubles().into_iter().find(|own| own.sign == Sign::Evicted)?;
    let has_answered = volume.watched.statistics.as_ref().is_some_and(|(at, _)| *at > line.last);
    let is_only_one = volume.health.keys_where(|own| own.mount.fstype == "ceph").len() == 1;
    let finding = Finding::new(
        "The Ceph cluster has evicted this node's client, and the mount no longer works.",
        format!(
            "Writes that had not reached the cluster are lost, so check the workload's data. \
             To mount the volume again, {RESTART}. Do not set recover_session=clean unless the \
             workload can bear it: at each eviction that drops unwritten data and file locks, and \
             carries on."
        ),
    );
    (volume.watched.statistics_failures.0 > 0 || (is_only_one && !has_answered))
        .then(|| finding.detail(logged(&line.first)))
}

fn server_unreachable(volume: &InUse) -> Option<Finding> {
    let outage = volume.watched.block.as_ref().and_then(|block| block.outage);
    if volume.undecided_until().is_some() && outage != Some(Outage::Offline) {
        return None;
    }
    let advice = "Check that the server is up and that the network lets this node reach it. The workload's I/O waits \
                  or fails until then; restarting the workload does not help, and can leave it stuck.";
    if let Some(line) = volume.silence() {
        let summary = format!(
            "The server {} has not answered for {}.",
            volume.watched.mount.server,
            format_duration(volume.now - line.first.at)
        );
        return Some(Finding::new(summary, advice).detail(logged(&line.first)));
    }
    let line = volume.troubles().into_iter().find(|own| own.sign == Sign::PathChanged);
    let is_remote = volume.watched.block.as_ref().is_some_and(|block| block.is_remote);
    let summary = format!("The last path from {} to its storage is down.", volume.device());
    outage.filter(|_| is_remote).map(|_| {
        Finding::new(summary, advice).detail(line.map(|own| logged(&own.first))).confirmed_if(true)
    })
}

fn device_io_error(volume: &InUse) -> Option<Finding> {
    let Watched { block, since, requests_at_error, .. } = volume.watched;
    let block = block.as_ref()?;
    // Errors further down may be made good by another path, or be another volume's.
    let is_its_alone = |name: &&str| {
        volume.health.keys_where(|own| own.subjects().any(|own| own == *name)).len() == 1
    };
    let below = block.layers.iter().filter(|layer| layer.is_essential).map(|layer| &*layer.name);
    let errors =
        |name: &str| volume.trouble(name, Sign::TransferFailed).filter(|own| own.last > *since);
    let of_layer =
        || below.filter(|name| errors(name).is_some()).find(is_its_alone).and_then(errors);
    let has_recovered = |own: &&Trouble| {
        volume.now - own.last >= volume.stall_after * QUIET_PERIODS
            && requests_at_error.is_some_and(|(_, then)| block.requests > then)
    };
    let line = errors(&block.name).or_else(of_layer).filter(|own| !has_recovered(own));
    let is_offline = block.outage == Some(Outage::Offline);
    let (first, remedy) = volume.first_cause();
    let first = first.map(|own| own.replace(&format!("First {IO_ERRORS}. "), ""));
    let finding = Finding::new(
        format!("{} returns I/O errors while the volume is in use.", volume.device()),
        format!(
            "{remedy}. Writes that failed are lost: check the workload's data, and do not repair the filesystem until the errors have stopped."
        ),
    );
    (line.is_some() || is_offline)
        .then(|| finding.detail(first).confirmed_if(is_offline || errors(&block.name).is_some()))
}

fn volume_unresponsive(volume: &InUse) -> Option<Finding> {
    let Watched { sleeper, suspicion, statistics_hang_since, block, .. } = volume.watched;
    let is_suspended = block.as_ref().is_some_and(|own| own.suspended);
    let what = sleeper
        .as_ref()
        .and_then(|own| waits_for(&own.wait, is_suspended))
        .map(|own| format!(", waiting for {own}"));
    let what = what.unwrap_or_default();
    let summary =
        match (statistics_hang_since.filter(|_| !volume.has_other_incident), sleeper, suspicion) {
            (_, Some(_), Some(Suspicion::PodStays)) => format!(
                "The workload cannot stop, because one of its processes is blocked on the \
                 volume{what}."
            ),
            (Some(since), ..) => format!(
                "NodeGetVolumeStats calls for the volume have hung for {}{what}.",
                format_duration(volume.now - since)
            ),
            (None, Some(_), _) => format!("A task is hung on the volume{what}."),
            (None, None, _) => return None,
        };
    let task = sleeper.as_ref().map(|own| {
        format!("The blocked task is {}, in {}.", own.holder, own.wait.stack.join(" < "))
    });
    let finding = Finding::new(
        summary,
        "Do not force-delete the workload while it can still write. Restore what the I/O is \
         waiting for: the server, the FUSE daemon or the connection to the device. If the \
         filesystem is frozen, let the snapshot or backup that froze it finish, and thaw it only \
         if none is running.",
    );
    Some(finding.detail(task).detail(volume.first_cause().0).confirmed_if(sleeper.is_some()))
}

fn reported_abnormal(volume: &InUse) -> Option<Finding> {
    let (failures, error) = &volume.watched.statistics_failures;
    let said = volume
        .watched
        .abnormality()
        .map(|own| &**own)
        .or((*failures > 0 && error.has(Sign::IoError)).then_some(&error.text));
    let finding = Finding::new(
        "The driver reports that the volume is not healthy.",
        "Read the driver's message, and check the volume at the provider.",
    );
    let said = said.filter(|_| !volume.has_other_incident)?;
    Some(finding.detail((!said.is_empty()).then(|| quote("The plugin said", said))))
}

fn filesystem_corrupt(volume: &InUse) -> Option<Finding> {
    // A line from before the agent started may be about an earlier disk with this name.
    let is_on_record = volume.watched.was_found && volume.facts.filesystem.has_errors;
    let line = volume
        .of_device(Sign::Damaged)
        .filter(|own| own.last > volume.watched.since || is_on_record)?;
    let finding = Finding::new(
        format!(
            "The filesystem on {} has detected corruption, but is still running.",
            volume.device()
        ),
        format!(
            "Snapshot the volume. Then stop the workload, and check the filesystem before the \
             damage spreads. {}",
            check_filesystem(&volume.watched.mount.fstype)
        ),
    );
    Some(finding.detail(logged(&line.first)))
}

fn statistics_fail(volume: &InUse) -> Option<Finding> {
    let (failures, error) = &volume.watched.statistics_failures;
    let finding = Finding::new(
        format!("The last {failures} NodeGetVolumeStats calls for the volume have failed."),
        "Read the plugin's error message, and check whether the workload can still read and \
         write the volume.",
    );
    let said = (!error.text.is_empty()).then(|| quote("The plugin said", &error.text));
    // Some drivers take a raw block volume for a directory, and so fail every time.
    let is_news = volume.watched.statistics.is_some()
        || !volume.watched.mount.fstype.ends_with("tmpfs")
        || volume.watched.block.is_none();
    (*failures >= STATISTICS_FAILURES && is_news && !volume.has_other_incident)
        .then(|| finding.detail(said))
}
