//! What is known of one mounted volume.

use std::time::Duration;

use crate::csi::Statistics;
use crate::evidence::Evidence;
use crate::filesystems::is_network_filesystem;
use crate::input::facts::{Block, Facts, Mount, Sleeper};
use crate::time::Moment;
use crate::words::Text;

/// kubelet asks for statistics every minute or two.
pub const SERVER_HEARD_WITHIN: Duration = Duration::from_mins(5);
/// Statistics leave out a journal or a log of up to this size.
const LOG_BYTES: u64 = 80 << 20;

#[derive(Default)]
pub struct Watched {
    /// When the agent first knew it to be mounted.
    pub since: Moment,
    /// It was mounted before the agent started.
    pub was_found: bool,
    pub checked: Moment,
    /// As the last look found them.
    pub mount: Mount,
    pub block: Option<Block>,
    pub has_errors: bool,
    pub is_disconnected: Option<bool>,
    pub down_since: Option<Moment>,
    /// The time of its last I/O error, and how many requests its device had completed by then.
    pub requests_at_error: Option<(Moment, u64)>,
    /// The last statistics that were given, and when.
    pub statistics: Option<(Moment, Statistics)>,
    /// What NodeGetVolumeHealth last said is wrong.
    pub ill_health: Option<Text>,
    pub statistics_hang_since: Option<Moment>,
    /// How many statistics calls in a row have failed, and the last one's error.
    pub statistics_failures: (u32, Evidence),
    /// A task that the last two searches found asleep on it, with no sign of life in between.
    pub sleeper: Option<Sleeper>,
    /// Why such a task is looked for.
    pub suspicion: Option<Suspicion>,
    /// The most that its filesystem can have, where that is known.
    pub filesystem_bytes: Option<u64>,
    /// What an expansion has asked for and not got.
    pub owed_bytes: Option<u64>,
    /// When its filesystem was last seen to be resized.
    pub resized: Option<Moment>,
    /// When a call for its statistics or its health last succeeded.
    pub answered: Option<Moment>,
    /// It has an incident, so that every reply about it is news.
    pub is_audited: bool,
    /// The plugin's own network namespace, if the share was mounted in that.
    pub network: Option<u64>,
    /// When a look first found the plugin in another, or none.
    pub network_left: Option<Moment>,
    /// XFS has written to its log since then.
    pub logged_since: Option<Moment>,
    pub(super) log_head: String,
    /// The most that its device has had.
    pub(super) most_bytes: u64,
    /// How many requests its device had completed at the first look.
    pub(super) first_requests: Option<u64>,
    /// What an earlier run of the agent saw mounted.
    pub(super) before_restart: Option<Mount>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Suspicion {
    HungTask,
    /// Its pod is being deleted, and no unmount has been asked for.
    PodStays,
    StatisticsHang,
}

/// Whether a filesystem whose statistics give this total is smaller, whatever its metadata takes.
pub fn is_surely_below(total: u64, bytes: u64) -> bool {
    total > 0 && total.saturating_add(LOG_BYTES + bytes / 7) < bytes
}

impl Watched {
    /// The names by which the kernel's log may speak of it or of what it is built on.
    pub fn subjects(&self) -> impl Iterator<Item = &str> {
        let layers = self.block.iter().flat_map(|block| &block.layers);
        let below = layers.flat_map(|layer| [&*layer.name, &*layer.number]);
        let top = self.block.iter().map(|block| &*block.name).chain([&*self.mount.server]);
        top.chain(below).filter(|name| !name.is_empty())
    }

    pub fn abnormality(&self) -> Option<&Text> {
        self.ill_health.as_ref().or_else(|| self.statistics.as_ref()?.1.abnormal.as_ref())
    }

    /// `None` if that cannot be told.
    pub fn is_same_as_before_restart(&self) -> Option<bool> {
        self.before_restart.as_ref()?.is_same_filesystem(&self.mount)
    }

    pub fn has_completed_requests(&self) -> bool {
        let both = self.block.as_ref().zip(self.first_requests);
        both.is_some_and(|(block, first)| block.requests > first)
    }

    /// 0 without statistics.
    pub fn total_bytes(&self) -> u64 {
        self.statistics.as_ref().map_or(0, |(_, statistics)| statistics.total_bytes)
    }

    /// Its statistics, if they show no room. An image that is read-only never has any, and FUSE
    /// daemons and CephFS make their counts of inodes up.
    pub fn fullness(&self) -> Option<&Statistics> {
        let (_, statistics) = self.statistics.as_ref().filter(|_| !self.mount.is_read_only)?;
        let counts_inodes = !self.mount.is_fuse() && self.mount.fstype != "ceph";
        let is_full =
            statistics.is_out_of_space() || (statistics.inodes_exhausted && counts_inodes);
        is_full.then_some(statistics)
    }

    /// The size that its device had, if that may no longer hold what is on it.
    pub fn shrunk_from(&self) -> Option<u64> {
        let (bytes, total) = (self.block.as_ref()?.bytes, self.total_bytes());
        let is_on_one_device = self.mount.fstype == "xfs" || self.mount.fstype.starts_with("ext");
        // Some drivers give the size that was asked for.
        if is_on_one_device && is_surely_below(bytes, total) {
            return Some(self.most_bytes.max(total));
        }
        let may_fit = match self.filesystem_bytes {
            Some(most) => most <= bytes,
            None => self.resized.is_some() && total <= bytes,
        };
        let fits = may_fit || is_surely_below(total, bytes);
        (bytes < self.most_bytes && !fits).then_some(self.most_bytes)
    }

    pub fn has_server(&self) -> bool {
        is_network_filesystem(&self.mount.fstype)
    }

    /// When the mount or a statistics call last showed its server to answer.
    pub fn heard(&self) -> Option<Moment> {
        self.answered.or((!self.was_found).then_some(self.since))
    }

    pub(super) fn take_state_from(&mut self, facts: &Facts, now: Moment) {
        let state = &facts.filesystem;
        (self.has_errors, self.is_disconnected) = (state.has_errors, state.is_disconnected);
        if !self.log_head.is_empty() && self.log_head != state.log_head {
            self.logged_since = Some(self.checked);
        }
        self.log_head.clone_from(&state.log_head);
        self.most_bytes = self.most_bytes.max(self.block.as_ref().map_or(0, |block| block.bytes));
        let has_left =
            self.network.is_some() && self.network != facts.networks.map(|now| now.plugin);
        self.network_left = self.network_left.or(Some(now)).filter(|_| has_left);
    }

    /// Statistics give only the least that a filesystem has. So a size that is in doubt stays so
    /// until they show growth.
    pub(super) fn take_size_from(&mut self, statistics: &Statistics) {
        let total = statistics.total_bytes;
        let has_grown =
            self.statistics.as_ref().is_some_and(|(_, before)| total > before.total_bytes);
        let is_in_doubt =
            self.owed_bytes.is_some_and(|owed| total < owed - owed / 12 && !has_grown);
        // Less metadata than this would be unusual.
        let at_least = total.saturating_add(total / 50);
        self.filesystem_bytes =
            self.filesystem_bytes.filter(|most| is_in_doubt || *most >= at_least);
    }

    pub(super) fn has_sleeper(&self, sleeper: &Sleeper) -> bool {
        // A filesystem's own threads are named like jbd2/sdc-8 and xfsaild/sdc.
        let device =
            sleeper.holder.name.split_once('/').map(|(_, device)| device.trim_end_matches("-8"));
        sleeper.devices.contains(&self.mount.device_number)
            || self.block.as_ref().is_some_and(|block| device == Some(&block.name))
    }
}
