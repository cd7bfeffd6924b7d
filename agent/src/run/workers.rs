//! All that may block is done away from the engine's thread, and answers through its inbox.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use mountscope_core::input::observation::Observation;
use mountscope_core::input::workload::Pod;
use mountscope_core::output::Post;
use tokio::runtime::Handle;

use super::inbox::{Inbox, Message};
use super::looks::Looks;
use super::surveys::Surveys;
use crate::clock::now;
use crate::cluster::node::NodeWatch;
use crate::cluster::poster::Poster;
use crate::node::daemons::Daemons;
use crate::node::devices::Removals;
use crate::node::discovery::{Discovery, Places};
use crate::node::identity;
use crate::report::health::Health;

const RESCAN: Duration = Duration::from_secs(1);
/// While a folder that a flag names is not there yet.
const RESCAN_EAGERLY: Duration = Duration::from_millis(100);
/// Once nothing has changed for `SETTLING`, where a change would bring a hint.
const RESCAN_SELDOM: Duration = Duration::from_secs(15);
const SETTLING: Duration = Duration::from_secs(30);
const REMOVALS_EVERY: Duration = Duration::from_secs(3);
/// As many as there can be sockets.
const MAX_HINTS: usize = 512;

pub struct Workers {
    runtime: Handle,
    inbox: Inbox,
    pub looks: Arc<Looks>,
    /// Each starts a scan at once, and may name a socket to exclude.
    hints: mpsc::SyncSender<Option<String>>,
    pub daemons: Daemons,
    pub surveys: Option<Surveys>,
    kubernetes: Option<(Arc<NodeWatch>, Arc<Poster>)>,
}

/// Scans until nobody is left to give hints.
fn discover(mut discovery: Discovery, hints: &mpsc::Receiver<Option<String>>, inbox: &Inbox) {
    let (mut removals, mut last) = (Removals::default(), None);
    let [mut next_removals, mut next_scan, mut stirred] = [now(); 3];
    loop {
        if now() >= next_removals {
            next_removals = now() + REMOVALS_EVERY;
            let names = removals.since_last();
            if !names.is_empty() {
                inbox.observe(Observation::DisksRemoved { names });
            }
        }
        if now() >= next_scan {
            let (scan, volumes) = discovery.scan(now());
            let has_changed = last.as_ref() != Some(&scan) || !volumes.is_empty();
            stirred = if has_changed { now() } else { stirred };
            let is_settled = now() - stirred >= SETTLING && discovery.hears_of_changes;
            next_scan = match scan.missing.is_empty() {
                false => now() + RESCAN_EAGERLY,
                true if is_settled => now() + RESCAN_SELDOM,
                true => now() + RESCAN,
            };
            if has_changed {
                inbox.deliver(Message::Scanned(last.insert(scan).clone().into(), volumes));
            }
        }
        match hints.recv_timeout(next_scan.min(next_removals) - now()) {
            Ok(first) => {
                discovery.excluded_sockets.extend(hints.try_iter().chain([first]).flatten());
                [next_scan, stirred] = [now(); 2];
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

impl Workers {
    pub fn start(
        places: Places,
        daemons: Daemons,
        kubernetes: Option<(Arc<NodeWatch>, Arc<Poster>)>,
        surveys: Option<Surveys>,
        inbox: Inbox,
        health: &Arc<Health>,
    ) -> Self {
        let (hints, hinted) = mpsc::sync_channel::<Option<String>>(MAX_HINTS);
        let (vital, scans) = (health.vital("discovery"), inbox.clone());
        thread::spawn(move || {
            let _vital = vital;
            discover(Discovery::new(places), &hinted, &scans);
        });
        let looks = Looks::new(inbox.clone());
        Self { runtime: Handle::current(), inbox, looks, hints, daemons, surveys, kubernetes }
    }

    pub fn rescan(&self, excluded_socket: Option<String>) {
        let _ = self.hints.try_send(excluded_socket);
    }

    pub fn post(&self, post: Post) {
        if let Some((_, poster)) = &self.kubernetes {
            poster.post(post.into());
        }
    }

    pub fn inquire(&self, pod: Pod) {
        if let Some((watch, _)) = &self.kubernetes {
            self.runtime.spawn(watch.clone().inquire(pod));
        }
    }

    pub fn ask_name(&self, viewer: Option<u32>, socket: String) {
        let inbox = self.inbox.clone();
        self.runtime.spawn(async move {
            let driver = identity::ask(viewer.unwrap_or(std::process::id()), &socket).await;
            inbox.send(Message::Named { socket, driver });
        });
    }
}
