//! Messages to the engine's thread, which sleeps in poll(2).

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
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
    LogRotated,
    Stop,
}

struct Shared {
    bell: EventFd,
    dropped: AtomicU64,
}

#[derive(Clone)]
pub struct Inbox(mpsc::SyncSender<Box<Message>>, Arc<Shared>);

pub struct Mail(mpsc::Receiver<Box<Message>>, Arc<Shared>);

pub fn new() -> nix::Result<(Inbox, Mail)> {
    let bell = EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC)?;
    let shared = Arc::new(Shared { bell, dropped: AtomicU64::new(0) });
    let (sender, receiver) = mpsc::sync_channel(MAX_WAITING);
    Ok((Inbox(sender, shared.clone()), Mail(receiver, shared)))
}

impl Inbox {
    /// If the engine has died or is stuck, `/healthz` says so.
    pub fn send(&self, message: Message) {
        // Whoever asked learns that there is no answer, and the engine has missed nothing.
        let is_query = matches!(message, Message::Query(_));
        if self.0.try_send(message.into()).is_err() && !is_query {
            self.1.dropped.fetch_add(1, Relaxed);
        }
        let _ = self.1.bell.write(1);
    }

    /// Waits for room, for a thread that may and that would not say this again.
    pub fn deliver(&self, message: Message) {
        let _ = self.0.send(message.into());
        let _ = self.1.bell.write(1);
    }

    pub fn observe(&self, observation: Observation) {
        self.send(Message::Observed(observation.into()));
    }
}

impl Mail {
    pub fn collect(&self) -> Vec<Message> {
        let _ = self.1.bell.read();
        self.0.try_iter().take(MAX_WAITING).map(|message| *message).collect()
    }

    /// How many messages have found no room since it was last asked.
    pub fn take_dropped(&self) -> u64 {
        self.1.dropped.swap(0, Relaxed)
    }
}

impl AsFd for Mail {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.1.bell.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_finds_no_room_is_counted_once_unless_it_is_a_query() {
        let (inbox, mail) = new().unwrap();
        (0..MAX_WAITING + 3).for_each(|_| inbox.observe(Observation::Tick));
        inbox.send(Message::Query(Query::Ping(tokio::sync::oneshot::channel().0)));
        assert_eq!((mail.collect().len(), mail.take_dropped()), (MAX_WAITING, 3));
        inbox.observe(Observation::Tick);
        assert_eq!((mail.collect().len(), mail.take_dropped()), (1, 0));
    }
}
