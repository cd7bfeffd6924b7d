//! Messages to the engine's thread, which sleeps in poll(2).

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, mpsc};

use mountscope_core::input::observation::{Observation, VolumeFound};
use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::node::discovery::Scan;
use crate::report::Query;
use crate::wire::messages::Driver;

/// The engine takes them all at each turn, so this many wait only if it is stuck.
const MAX_WAITING: usize = 8192;

pub enum Message {
    Scanned(Box<Scan>, Vec<VolumeFound>),
    Named { socket: String, driver: Option<Driver> },
    Observed(Box<Observation>),
    Query(Query),
    Stop,
}

#[derive(Clone)]
pub struct Inbox(mpsc::SyncSender<Box<Message>>, Arc<EventFd>);

pub struct Mail(mpsc::Receiver<Box<Message>>, Arc<EventFd>);

pub fn new() -> nix::Result<(Inbox, Mail)> {
    let bell = Arc::new(EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC)?);
    let (sender, receiver) = mpsc::sync_channel(MAX_WAITING);
    Ok((Inbox(sender, bell.clone()), Mail(receiver, bell)))
}

impl Inbox {
    /// If the engine has died or is stuck, `/healthz` says so.
    pub fn send(&self, message: Message) {
        let _ = self.0.try_send(message.into());
        let _ = self.1.write(1);
    }

    pub fn observe(&self, observation: Observation) {
        self.send(Message::Observed(observation.into()));
    }
}

impl Mail {
    pub fn collect(&self) -> Vec<Message> {
        let _ = self.1.read();
        self.0.try_iter().take(MAX_WAITING).map(|message| *message).collect()
    }
}

impl AsFd for Mail {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.1.as_fd()
    }
}
