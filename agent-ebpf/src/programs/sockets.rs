//! Decides which connections are captured.
//!
//! A plugin's first call follows its bind within milliseconds, and its socket's bound name is a
//! path in its container. So the decision is made here, from the folders above the socket's file.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use bytemuck::Zeroable;
use mountscope_ebpf::field::Field;
use mountscope_ebpf::record::{CLIENT, Connected, Number, SERVER, Transfer, kind};
use mountscope_ebpf::state::{End, WATCH_NAME_BYTES, Watch, WatchKey, action, role};

use crate::emit::{Action, Copied};
use crate::kernel::{self, Address};
use crate::maps::{ENDS, IGNORED, WATCHES, count_if_full, value};
use crate::{processes, strangers};

const S_IFMT: u16 = 0o170_000;
const S_IFSOCK: u16 = 0o140_000;
const AF_UNIX: u16 = 1;
const SOCK_STREAM: u16 = 1;

/// How far below a watched folder a socket may be. Drivers keep tenants' data further down, so at
/// the last level only a name that starts with "csi" counts.
const MAX_DEPTH: u32 = 3;
/// The watched folders change, so a socket is not ignored for ever.
const IGNORE_NANOS: u64 = 1_000_000_000;

#[derive(Clone, Copy)]
pub struct UnixStream {
    pub inode: u64,
    sock: Address,
}

impl UnixStream {
    #[inline(always)]
    pub fn of(descriptor: u32) -> Option<Self> {
        let file = kernel::file(descriptor)?;
        let inode = file.follow(Field::FileInode)?;
        if inode.read::<u16>(Field::InodeMode)? & S_IFMT != S_IFSOCK {
            return None;
        }
        let socket = file.follow(Field::FilePrivate)?;
        let sock = socket.follow(Field::SocketSock)?;
        if sock.read::<u16>(Field::SockFamily)? != AF_UNIX
            || socket.read::<u16>(Field::SocketType)? != SOCK_STREAM
        {
            return None;
        }
        Some(Self { inode: inode.read(Field::InodeNumber)?, sock })
    }

    #[inline(always)]
    pub fn of_socket(socket: Address) -> Option<Self> {
        Self::of_both(socket, socket.follow(Field::SocketSock)?)
    }

    #[inline(always)]
    fn of_both(socket: Address, sock: Address) -> Option<Self> {
        if socket.read::<u16>(Field::SocketType)? != SOCK_STREAM {
            return None;
        }
        let inode = socket.follow(Field::SocketFile)?.follow(Field::FileInode)?;
        Some(Self { inode: inode.read(Field::InodeNumber)?, sock })
    }

    /// It leaves as soon as the socket is seen to have no file.
    #[inline(always)]
    pub fn named(sock: Address) -> Option<Self> {
        if sock.read::<u16>(Field::SockFamily)? != AF_UNIX {
            return None;
        }
        sock.follow(Field::UnixDentry)
            .or_else(|| sock.follow(Field::UnixPeer)?.follow(Field::UnixDentry))?;
        Self::of_both(sock.follow(Field::SockSocket)?, sock)
    }

    #[inline(always)]
    pub fn named_socket(socket: Address) -> Option<Self> {
        Self::named(socket.follow(Field::SocketSock)?)
    }

    #[inline(always)]
    pub fn forget_address(self) -> Option<()> {
        strangers::forget(self.sock)
    }

    #[inline(always)]
    pub fn is_captured(self) -> bool {
        ENDS.get_ptr(self.inode).is_some()
    }

    /// This end's state, if the connection is captured. `first_bytes` is asked for only when a
    /// plugin starts to write to some other socket.
    #[inline(always)]
    pub fn captured(self, first_bytes: impl FnOnce() -> Option<u32>) -> Option<&'static mut End> {
        if let Some(end) = value(ENDS.get_ptr_mut(self.inode)) {
            return Some(end);
        }
        let now = kernel::now();
        if value(IGNORED.get_ptr_mut(self.inode)).is_some_and(|until| now < *until) {
            return None;
        }
        if self.start_capture().is_none() {
            count_if_full(IGNORED.insert(self.inode, now + IGNORE_NANOS, 0));
            if processes::current()?.plugin == kernel::process_id()
                && first_bytes()? == u32::from_le_bytes(*b"PRI ")
            {
                self.report_relay();
            }
        }
        value(ENDS.get_ptr_mut(self.inode))
    }

    /// A plugin that speaks HTTP/2 to another process may be only a proxy for it.
    #[inline(always)]
    fn report_relay(self) -> Option<()> {
        let backend = kernel::pid_for_agent(self.sock.follow(Field::SockPeerPid)?)?;
        Action::new(kind::RELAYED).finish(Number { value: backend.into() })
    }

    #[inline(always)]
    fn start_capture(self) -> Option<()> {
        // An accepted socket has its listener's path.
        let peer = self.sock.follow(Field::UnixPeer)?;
        let (side, dentry, connection) = match peer.follow(Field::UnixDentry) {
            Some(dentry) => (CLIENT, dentry, self.inode),
            None => {
                let dentry = self.sock.follow(Field::UnixDentry)?;
                let file = peer.follow(Field::SockSocket)?.follow(Field::SocketFile)?;
                (SERVER, dentry, file.follow(Field::FileInode)?.read(Field::InodeNumber)?)
            }
        };
        let (watch, depth) = find_watch(dentry)?;
        let owner = kernel::process_id();
        let process = processes::current_or_new()?;
        match (side, watch.action) {
            (CLIENT, action::EXCLUDE) => return None,
            (CLIENT, _) => process.roles |= role::CALLER,
            (_, action::EXCLUDE) => {
                process.roles |= role::EXCLUDED;
                process.plugin = 0;
                return None;
            }
            (_, action::PLUGIN) => {
                process.plugin = owner;
                process.helper = 0;
                process.output_left = 0;
            }
            _ => {}
        }
        count_if_full(ENDS.insert(self.inode, End { connection, sent: 0, side, owner }, 0))?;
        announce(dentry, depth, Connected { connection, end: self.inode, side, watch: watch.id });
        Some(())
    }
}

#[inline(always)]
fn announce(mut dentry: Address, depth: u32, connected: Connected) -> Option<()> {
    let depth = kernel::untracked(depth);
    let mut action = Action::new(kind::CONNECTED);
    action.locate();
    for level in 0..MAX_DEPTH {
        if level >= depth {
            break;
        }
        if action.kernel_string(level, dentry.follow(Field::DentryName)?) != Copied::Done {
            return None;
        }
        dentry = dentry.follow(Field::DentryParent)?;
    }
    action.finish(connected)
}

/// The nearest watch at or above a socket's file, and how far above it is.
#[inline(always)]
fn find_watch(mut dentry: Address) -> Option<(Watch, u32)> {
    let inode_of = |dentry: Address| dentry.follow(Field::DentryInode);
    let superblock = inode_of(dentry)?.follow(Field::InodeSuperblock)?;
    let device = superblock.read::<u32>(Field::SuperblockDevice)?.into();
    let initial: u32 = dentry.follow(Field::DentryName)?.load()?;
    let named_csi = initial & 0xff_ffff == u32::from_le_bytes(*b"csi\0");
    for depth in 0..=MAX_DEPTH {
        if depth == MAX_DEPTH && !named_csi {
            break;
        }
        let mut key = WatchKey { device, ..WatchKey::zeroed() };
        key.inode = inode_of(dentry)?.read(Field::InodeNumber)?;
        if let Some(watch) = value(WATCHES.get_ptr_mut(&key)) {
            return Some((*watch, depth));
        }
        let name = dentry.follow(Field::DentryName)?;
        dentry = dentry.follow(Field::DentryParent)?;
        key.inode = inode_of(dentry)?.read(Field::InodeNumber)?;
        let to = key.name.as_mut_ptr().cast();
        // SAFETY: the size is that of the destination.
        unsafe { bpf_probe_read_kernel_str(to, WATCH_NAME_BYTES as u32, name.0 as _) };
        if let Some(watch) = value(WATCHES.get_ptr_mut(&key)) {
            return Some((*watch, depth));
        }
    }
    None
}

/// Marks a plugin as one before it can act on a call.
#[inline(always)]
pub fn accepted(stream: UnixStream) -> Option<()> {
    stream.captured(|| None).map(|_| ())
}

#[inline(always)]
pub fn closing(descriptor: u32) -> Option<()> {
    let stream = UnixStream::of(descriptor)?;
    (value(ENDS.get_ptr_mut(stream.inode))?.owner == kernel::process_id()).then_some(())?;
    released(stream)
}

#[inline(always)]
pub fn released(stream: UnixStream) -> Option<()> {
    let end = *value(ENDS.get_ptr_mut(stream.inode))?;
    ENDS.remove(stream.inode).ok()?;
    Action::new(kind::CLOSED).finish(transfer(&end, 0))
}

#[inline(always)]
pub fn transfer(end: &End, accepted: u32) -> Transfer {
    Transfer { connection: end.connection, offset: end.sent, accepted, side: end.side }
}
