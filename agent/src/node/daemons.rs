//! Notices when FUSE daemons exit. A pidfd holds no mount and no namespace.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

pub struct Daemons {
    epoll: Epoll,
    watched: HashMap<u32, OwnedFd>,
    gone_already: Vec<u32>,
}

impl Daemons {
    pub fn new() -> nix::Result<Self> {
        Ok(Self {
            epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            watched: HashMap::new(),
            gone_already: Vec::new(),
        })
    }

    pub fn watch(&mut self, pid: u32) {
        let Some(process) = Pid::from_raw(pid as i32).filter(|_| !self.watched.contains_key(&pid))
        else {
            return;
        };
        match pidfd_open(process, PidfdFlags::empty()) {
            Ok(descriptor)
                if self
                    .epoll
                    .add(&descriptor, EpollEvent::new(EpollFlags::EPOLLIN, pid.into()))
                    .is_ok() =>
            {
                self.watched.insert(pid, descriptor);
            }
            Err(rustix::io::Errno::SRCH) => self.gone_already.push(pid),
            _ => tracing::warn!(pid, "cannot follow a FUSE daemon"),
        }
    }

    pub fn exited(&mut self) -> Vec<u32> {
        let mut events = [EpollEvent::empty(); 16];
        let count = if self.watched.is_empty() {
            0
        } else {
            self.epoll.wait(&mut events, EpollTimeout::ZERO).unwrap_or(0)
        };
        let exited = events[..count]
            .iter()
            .map(|event| event.data() as u32)
            .filter(|pid| self.watched.remove(pid).is_some());
        exited.chain(self.gone_already.drain(..)).collect()
    }
}

impl AsFd for Daemons {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }
}
