//! Surveys the node from time to time, and soon after a plugin has come or gone.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use mountscope_core::input::observation::Observation;
use mountscope_core::time::Moment;

use super::inbox::Inbox;
use crate::node::survey::{Request, Surveyor};

pub struct Surveys {
    requests: mpsc::SyncSender<Request>,
    every: Duration,
    last: Option<(Request, Moment)>,
}

impl Surveys {
    pub fn start(inbox: Inbox, every: Duration) -> Self {
        let (requests, asked) = mpsc::sync_channel(1);
        thread::spawn(move || {
            let mut surveyor = Surveyor::default();
            for survey in asked.into_iter().filter_map(|request| surveyor.survey(&request)) {
                inbox.observe(Observation::Surveyed { survey: survey.into() });
            }
        });
        Self { requests, every, last: None }
    }

    pub fn ask_if_due(&mut self, now: Moment, request: Request) {
        let is_due =
            self.last.as_ref().is_none_or(|(last, at)| *last != request || now - *at >= self.every);
        if is_due && self.requests.try_send(request.clone()).is_ok() {
            self.last = Some((request, now));
        }
    }
}
