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
            let (mut discovery, mut last) = (Discovery::new(places), None);
            let (mut removals, mut next_removals) = (Removals::default(), now());
            loop {
                if now() >= next_removals {
                    next_removals = now() + REMOVALS_EVERY;
                    let names = removals.since_last();
                    if !names.is_empty() {
                        scans.observe(Observation::DisksRemoved { names });
                    }
                }
                let (scan, volumes) = discovery.scan(now());
                let pause = if scan.missing.is_empty() { RESCAN } else { RESCAN_EAGERLY };
                if last.as_ref() != Some(&scan) || !volumes.is_empty() {
                    scans.deliver(Message::Scanned(last.insert(scan).clone().into(), volumes));
                }
                match hinted.recv_timeout(pause) {
                    Ok(first) => discovery
                        .excluded_sockets
                        .extend(hinted.try_iter().chain([first]).flatten()),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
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
