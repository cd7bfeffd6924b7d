//! All that is known of a volume while it is mounted.

use std::time::Duration;

use crate::causes::prelude::*;
use crate::causes::shared::advice::kernel_log;
use crate::input::facts::Facts;
use crate::paths::is_loopback;
use crate::time::Moment;
use crate::volumes::health::{Health, NODE, Suspicion, Trouble, Watched};
use crate::volumes::mounts::Mount;

/// A server or a path that is back within this was only silent for a moment.
const MOMENT: Duration = Duration::from_secs(15);

/// How long before a failure another line can still be what led to it.
const LEAD: Duration = Duration::from_mins(10);
/// A soft mount that is in use gives up on another request within this, while its server is away.
const SOFT_TIMEOUTS: Duration = Duration::from_mins(4);
const MAX_WORKLOADS: usize = 8;
pub const IO_ERRORS: &str = "the device returned I/O errors";

pub struct InUse<'a> {
    pub watched: &'a Watched,
    /// One of the paths at which it is mounted, a workload's if there is any.
    pub mount: &'a Mount,
    pub health: &'a Health,
    pub facts: &'a Facts,
    /// The names of the pods or allocations that have it.
    pub workloads: Vec<String>,
    /// One of its paths has an incident of its own, which failing statistics only repeat.
    pub has_other_incident: bool,
    /// The size that its claim has, or that an expansion on this node asked for, whichever is more.
    pub promised_bytes: u64,
    pub stall_after: Duration,
    pub now: Moment,
}

impl<'a> InUse<'a> {
    /// Adds what every finding about it has to say.
    pub fn complete(&self, finding: Finding) -> Finding {
        let more = (self.workloads.len() > MAX_WORKLOADS)
            .then(|| format!("{} more", self.workloads.len() - MAX_WORKLOADS));
        let users = listed(self.workloads.iter().take(MAX_WORKLOADS).cloned().chain(more));
        let missing = self.lines_are_missing().then(|| {
            "Some kernel log messages are missing, because the kernel suppressed or overwrote \
             them."
                .to_owned()
        });
        finding
            .detail((!users.is_empty()).then(|| format!("It is used by {users}.")))
            .detail(missing)
    }

    /// When something that is wrong now will have lasted for more than a moment.
    pub fn undecided_until(&self) -> Option<Moment> {
        let since = self.watched.down_since.or(self.silence().map(|silence| silence.first.at))?;
        Some(since + MOMENT.min(self.stall_after)).filter(|until| *until > self.now)
    }

    /// The kernel's lines about the volume and its layers, in their order.
    pub fn troubles(&self) -> Vec<&'a Trouble> {
        let Watched { block, mount, since, .. } = self.watched;
        let of_node = self.health.troubles.of(NODE).iter().filter(|trouble| match trouble.sign {
            Sign::PathChanged => block.as_ref().is_some_and(|block| block.is_remote),
            Sign::Evicted => mount.fstype == "ceph",
            Sign::HungTask => self.watched.suspicion == Some(Suspicion::HungTask),
            _ => false,
        });
        let start = self.abort().map(|abort| abort.first.at).filter(|at| at <= since);
        let is_recent = |trouble: &&Trouble| {
            trouble.last > *since || start.is_some_and(|at| trouble.last + LEAD >= at)
        };
        let named = self.watched.subjects().flat_map(|name| self.health.troubles.of(name));
        let mut all: Vec<_> =
            named.chain(of_node).filter(is_recent).chain(self.silence()).collect();
        all.sort_by_key(|trouble| trouble.first.at);
        all
    }

    pub fn lines_are_missing(&self) -> bool {
        let suppressed =
            self.health.troubles.of(NODE).iter().find(|trouble| trouble.sign == Sign::Suppressed);
        // The kernel tells of suppressed lines only with the next one that it lets through.
        let gaps = suppressed.map(|trouble| trouble.last).into_iter().chain(self.health.lines_lost);
        let troubles = self.troubles();
        let span = troubles
            .first()
            .map(|trouble| trouble.first.at)
            .zip(troubles.iter().map(|trouble| trouble.last).max());
        span.is_some_and(|(first, last)| {
            gaps.into_iter().any(|at| (first..=last + MOMENT).contains(&at))
        })
    }

    pub fn device(&self) -> String {
        match (&self.watched.block, &*self.watched.mount.device) {
            (Some(block), _) => format!("/dev/{}", block.name),
            (None, "") => "the volume".to_owned(),
            (None, path) => path.to_owned(),
        }
    }

    pub fn device_argument(&self) -> Argument {
        let name = self.watched.block.as_ref().map(|block| format!("/dev/{}", block.name));
        argument(&name.unwrap_or_default(), "DEVICE")
    }

    pub fn trouble(&self, subject: &str, sign: Sign) -> Option<&'a Trouble> {
        self.health.troubles.of(subject).iter().find(|trouble| trouble.sign == sign)
    }

    pub fn of_device(&self, sign: Sign) -> Option<&'a Trouble> {
        self.trouble(&self.watched.block.as_ref()?.name, sign)
    }

    /// The kernel may leave out ext4's line for a new mount, so an older abort needs the node to agree.
    pub fn abort(&self) -> Option<&'a Trouble> {
        let has_errors = self.facts.filesystem.has_errors || self.facts.filesystem.is_aborted;
        let is_current = |abort: &&Trouble| {
            abort.last > self.watched.since
                || has_errors
                || !self.watched.mount.fstype.starts_with("ext")
        };
        self.of_device(Sign::Aborted)
            .filter(is_current)
            .filter(|_| !self.watched.mount.fstype.ends_with("tmpfs"))
    }

    /// The server has not been heard of since the kernel missed it.
    pub fn silence(&self) -> Option<&'a Trouble> {
        let answered = self.watched.statistics.as_ref().map(|(at, _)| *at);
        let is_current = |silence: &&Trouble| match self.facts.filesystem.is_disconnected {
            Some(is_disconnected) => is_disconnected,
            // A mount that succeeded since shows that the server is back.
            None => {
                answered < Some(silence.last)
                    && (silence.last >= self.watched.since || self.watched.was_found)
            }
        };
        let is_recent = |timeout: &&Trouble| self.now - timeout.last < SOFT_TIMEOUTS;
        self.of_server(Sign::ServerSilent).filter(is_current).or(self.timeout().filter(is_recent))
    }

    /// A soft mount has given up on its server, which has not been heard of since.
    pub fn timeout(&self) -> Option<&'a Trouble> {
        let heard = self.watched.answered.unwrap_or(self.watched.since);
        self.of_server(Sign::ServerTimedOut).filter(|timeout| timeout.last > heard)
    }

    /// Volumes that go through tunnels, as EFS's do, all have the loopback address for their server.
    /// A line that names it is about this one only if this one is the only one, or fails too.
    fn of_server(&self, sign: Sign) -> Option<&'a Trouble> {
        let Watched { mount, statistics_failures, statistics_hang_since, sleeper, .. } =
            self.watched;
        let may_be_anothers = is_loopback(&mount.server)
            && self.health.keys_where(|other| other.mount.server == mount.server).len() > 1;
        let fails =
            statistics_failures.0 > 0 || statistics_hang_since.is_some() || sleeper.is_some();
        self.trouble(&mount.server, sign).filter(|_| !may_be_anothers || fails)
    }

    /// Its connection to the server was made in the network of a plugin that has since gone.
    pub fn has_lost_its_network(&self) -> bool {
        let Some(made_in) = self.watched.network else { return false };
        let is_replaced = self.facts.networks.is_some_and(|now| now.plugin != made_in);
        let is_gone = self.facts.networks.is_none() && self.silence().is_some();
        (is_replaced || is_gone)
            && self.watched.answered < self.watched.network_left.or(Some(self.now))
    }

    /// What led to a failure, as a sentence, and what to do about that.
    pub fn first_cause(&self) -> (Option<String>, Remedy) {
        let troubles = self.troubles();
        let has = |sign| troubles.iter().find(|trouble| trouble.sign == sign);
        let causes = [
            (
                Sign::PoolFull,
                "the storage under it ran out of space",
                "Grow the thin pool or the backing store.",
            ),
            (
                Sign::FilesystemFull,
                "the filesystem ran out of space",
                "Expand the volume. Nothing shows the filesystem to be damaged.",
            ),
            (
                Sign::PathChanged,
                "a connection to the storage was lost",
                "Restore the connection to the storage.",
            ),
            (
                Sign::TransferFailed,
                IO_ERRORS,
                "Check the volume at the provider, and that any thin pool or backing file under it has space.",
            ),
            (
                Sign::Damaged,
                "the filesystem detected corruption",
                "Plan a check of the filesystem, for a time when it is unmounted.",
            ),
        ];
        let found =
            causes.into_iter().find_map(|(sign, what, remedy)| Some((has(sign)?, what, remedy)));
        match found {
            Some((trouble, what, remedy)) => {
                (Some(format!("First {what}. {}", logged(&trouble.first))), change(remedy).into())
            }
            None => (None, kernel_log("Look for the cause in the node's kernel log.").into()),
        }
    }
}
