//! All that may block is done away from the engine's thread, and answers through its inbox.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use tokio::runtime::Handle;

use super::inbox::{Inbox, Message};
use crate::cluster::node::NodeWatch;
use crate::cluster::poster::Poster;
use crate::correlate::Post;
use crate::model::facts::{Subject, Survey};
use crate::model::observation::Observation;
use crate::model::workload::Pod;
use crate::node::daemons::Daemons;
use crate::node::discovery::{Discovery, Places};
use crate::node::survey::Surveyor;
use crate::node::{identity, now};
use crate::report::health::Health;

const RESCAN: Duration = Duration::from_secs(1);
/// While a folder that a flag names is not there yet.
const RESCAN_EAGERLY: Duration = Duration::from_millis(100);
/// The engine has stopped waiting for an answer by then.
const TOO_LATE: Duration = Duration::from_secs(2);

pub struct Errands {
    runtime: Handle,
    inbox: Inbox,
    surveyor: Arc<Surveyor>,
    exclusions: mpsc::Sender<String>,
    pub daemons: Daemons,
    kubernetes: Option<(Arc<NodeWatch>, Arc<Poster>)>,
}

impl Errands {
    pub fn start(
        places: Places,
        daemons: Daemons,
        kubernetes: Option<(Arc<NodeWatch>, Arc<Poster>)>,
        inbox: Inbox,
        health: &Arc<Health>,
    ) -> Self {
        let (exclusions, excluded) = mpsc::channel();
        let surveyor = Arc::<Surveyor>::default();
        let (vital, scans, tables) = (health.vital("discovery"), inbox.clone(), surveyor.clone());
        thread::spawn(move || {
            let _vital = vital;
            let (mut discovery, mut last) = (Discovery::new(places), None);
            loop {
                let (scan, volumes) = discovery.scan(now());
                let pause = if scan.missing.is_empty() { RESCAN } else { RESCAN_EAGERLY };
                if last.as_ref() != Some(&scan) || !volumes.is_empty() {
                    scans.send(Message::Scanned(last.insert(scan).clone().into(), volumes));
                }
                tables.release_memory();
                match excluded.recv_timeout(pause) {
                    Ok(socket) => drop(discovery.excluded_sockets.insert(socket)),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        });
        Self { runtime: Handle::current(), inbox, surveyor, exclusions, daemons, kubernetes }
    }

    pub fn exclude(&self, socket: String) {
        let _ = self.exclusions.send(socket);
    }

    pub fn survey(&self, subject: Subject, survey: Box<Survey>) {
        let (surveyor, inbox, asked) = (self.surveyor.clone(), self.inbox.clone(), now());
        self.runtime.spawn_blocking(move || {
            if now() - asked < TOO_LATE {
                inbox.observe(Observation::Answered {
                    facts: surveyor.answer(&survey, asked).into(),
                    subject,
                });
            }
        });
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
