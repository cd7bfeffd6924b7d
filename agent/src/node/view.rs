//! The file tree as another process sees it, reached through `/proc/<pid>/`.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::BufReader;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use mountscope_core::filesystems::is_network_filesystem;
use mountscope_core::ids::Process;
use mountscope_core::input::facts::{Content, Space};
use mountscope_core::input::orchestrator;
use mountscope_core::paths;
use mountscope_core::time::{Moment, nanos};
use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, open, openat2, readlinkat};
use nix::sys::stat::Mode;
use nix::sys::statvfs::{FsFlags, fstatvfs};

use super::mount_table::{Entry, MountTable};
use super::shared::Reading;
use super::{hangs, processes};

const MAX_SYMLINKS: usize = 40;

/// Opens a path as the process would. With `O_PATH` that opens no device and wakes no server.
pub fn open_as(pid: u32, path: &str, flags: OFlag) -> nix::Result<OwnedFd> {
    let root = open(
        format!("/proc/{pid}/root").as_str(),
        OFlag::O_PATH | OFlag::O_CLOEXEC,
        Mode::empty(),
    )?;
    openat2(
        root,
        path,
        OpenHow::new().flags(flags | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_IN_ROOT),
    )
}

/// Opens something in a folder, unless it is a symlink or has a volume mounted on it.
pub fn open_within(folder: &OwnedFd, path: &str, flags: OFlag) -> nix::Result<OwnedFd> {
    let resolve = ResolveFlag::RESOLVE_NO_XDEV
        | ResolveFlag::RESOLVE_NO_SYMLINKS
        | ResolveFlag::RESOLVE_BENEATH;
    openat2(folder, path, OpenHow::new().flags(flags | OFlag::O_CLOEXEC).resolve(resolve))
}

/// The entries of a folder that `open_within` can reach.
pub fn list(
    folder: &OwnedFd,
    path: &str,
) -> nix::Result<impl Iterator<Item = (String, nix::dir::Entry)> + use<>> {
    let entries = Dir::from_fd(open_within(folder, path, OFlag::O_DIRECTORY)?)?
        .into_iter()
        .map_while(Result::ok);
    let named = entries.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry));
    Ok(named.filter(|(name, _)| name != "." && name != ".."))
}

pub fn mount_namespace(pid: u32) -> Option<u32> {
    fs::metadata(format!("/proc/{pid}/ns/mnt")).ok().map(|namespace| namespace.ino() as u32)
}

pub fn network_namespace(pid: u32) -> Option<u64> {
    fs::metadata(format!("/proc/{pid}/ns/net")).ok().map(|namespace| namespace.ino())
}

pub fn open_table(pid: u32) -> Option<BufReader<File>> {
    File::open(format!("/proc/{pid}/mountinfo"))
        .ok()
        .map(|file| BufReader::with_capacity(16 << 10, file))
}

pub fn read_table(pid: u32) -> Option<MountTable> {
    MountTable::read(open_table(pid)?).ok()
}

/// The tables of callers and plugins.
#[derive(Default)]
pub struct Tables {
    by_pid: Mutex<HashMap<u32, Arc<Reading<MountTable>>>>,
    /// The time that reading has taken, in nanoseconds.
    cost: AtomicU64,
}

impl Tables {
    pub fn view(&self, pid: u32, asked: Moment) -> Option<View> {
        let reading = self
            .by_pid
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(pid)
            .or_default()
            .clone();
        let read = || {
            let (began, table) = (Instant::now(), read_table(pid));
            self.cost.fetch_add(nanos(began.elapsed()), Relaxed);
            table
        };
        Some(View { pid, table: reading.since(asked, read)? })
    }

    /// For a process that no other look is likely to ask about.
    pub fn unshared_view(&self, pid: u32) -> Option<View> {
        Some(View { pid, table: read_table(pid)?.into() })
    }

    /// Since the last time.
    pub fn take_cost(&self) -> Duration {
        Duration::from_nanos(self.cost.swap(0, Relaxed))
    }

    /// The process's own view, or if it has gone, that of another in its namespace.
    pub fn view_of(&self, process: Process, asked: Moment) -> Option<View> {
        let likely = [process.pid, std::process::id(), 1].into_iter();
        let all = std::iter::once_with(processes::pids).flatten();
        let mut sharing =
            likely.chain(all).filter(|pid| mount_namespace(*pid) == Some(process.mount_namespace));
        sharing.find_map(|pid| self.view(pid, asked))
    }

    pub fn clear(&self) {
        self.by_pid.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }
}

#[derive(Clone)]
pub struct View {
    pub pid: u32,
    pub table: Arc<MountTable>,
}

/// A path without its symlinks.
pub struct Resolved {
    pub path: String,
    /// `None` if it leads into a volume, where the agent does not look.
    pub exists: Option<bool>,
}

/// A lookup in a volume can hang for ever, and makes its unmount fail while it lasts.
fn is_volume(mount: &Entry) -> bool {
    let may_hang = mount.fstype.starts_with("fuse")
        || &*mount.fstype == "autofs"
        || is_network_filesystem(&mount.fstype);
    &*mount.point != "/" && (may_hang || orchestrator::parse(&mount.point).is_some())
}

impl View {
    /// Fails with EBUSY where an earlier lookup hangs.
    pub fn open(&self, path: &str, flags: OFlag) -> nix::Result<OwnedFd> {
        hangs::guarded(self.pid, path, || open_as(self.pid, path, flags))
            .unwrap_or(Err(Errno::EBUSY))
    }

    /// In one step, for the usual path with no symlink in it. `None` if that does not tell.
    fn exists_as_spelt(&self, path: &str) -> Option<bool> {
        let along = self.table.along(path);
        let is_plain = path.split('/').skip(1).all(|name| !["", ".", ".."].contains(&name))
            && !path.contains('\u{fffd}');
        let mount = along.last().filter(|_| is_plain && !along.iter().any(|own| is_volume(own)))?;
        let rest = path.strip_prefix(&*mount.point)?.trim_start_matches('/');
        let lookup =
            || open_within(&open_as(self.pid, &mount.point, OFlag::O_PATH)?, rest, OFlag::O_PATH);
        if rest.is_empty() {
            return Some(true);
        }
        match hangs::guarded(self.pid, path, lookup)? {
            Ok(_) => Some(true),
            Err(error) => (error == Errno::ENOENT && self.is_alive()).then_some(false),
        }
    }

    pub fn resolve(&self, path: &str) -> Resolved {
        if let Some(exists) = self.exists_as_spelt(path) {
            return Resolved { path: path.to_owned(), exists: Some(exists) };
        }
        let reversed = |path: &str| path.rsplit('/').map(str::to_owned).collect::<Vec<_>>();
        let (mut done, mut pending) = (String::new(), reversed(path));
        let (mut exists, mut links) = (Some(true), 0);
        // What the last step opened, if that is `done`.
        let mut reached: Option<OwnedFd> = None;
        while let Some(name) = pending.pop() {
            let opened = reached.take();
            match name.as_str() {
                "" | "." => continue,
                ".." => {
                    done.truncate(done.rfind('/').unwrap_or(0));
                    continue;
                }
                _ => {}
            }
            let folder = done.len();
            done.extend(["/", &name]);
            if exists != Some(true) {
                continue;
            }
            if let Some(mount) = self.table.at(&done).last() {
                exists = exists.filter(|_| !is_volume(mount));
                continue;
            }
            let lookup = || {
                let folder = opened
                    .map_or_else(|| open_as(self.pid, &done[..=folder], OFlag::O_PATH), Ok)?;
                let file = open_within(&folder, &name, OFlag::O_PATH | OFlag::O_NOFOLLOW)?;
                Ok(readlinkat(&file, "").map_err(|_| file))
            };
            match hangs::guarded(self.pid, &done, lookup).unwrap_or(Err(Errno::EBUSY)) {
                Ok(Ok(target)) if links < MAX_SYMLINKS => {
                    links += 1;
                    let target = target.to_string_lossy();
                    done.truncate(if target.starts_with('/') { 0 } else { folder });
                    pending.extend(reversed(&target));
                }
                Ok(Ok(_)) => exists = Some(false),
                Ok(Err(file)) => reached = Some(file),
                // A name that was not UTF-8 cannot be looked up by what is left of it.
                Err(Errno::ENOENT | Errno::ENOTDIR)
                    if !name.contains('\u{fffd}') && self.is_alive() =>
                {
                    exists = Some(false)
                }
                Err(_) => exists = None,
            }
        }
        Resolved { path: if done.is_empty() { "/".to_owned() } else { done }, exists }
    }

    fn is_alive(&self) -> bool {
        mount_namespace(self.pid).is_some()
    }

    /// What is at a path on which nothing is mounted. A symlink is content.
    pub fn content(&self, path: &str) -> Option<Content> {
        let folder = self.resolve(paths::parent(path));
        if !folder.exists? {
            return Some(Content::Missing);
        }
        let folder = self.open(&folder.path, OFlag::O_PATH).ok()?;
        match list(&folder, paths::file_name(path)) {
            Ok(mut entries) => Some(entries.next().map_or(Content::Empty, |_| Content::Present)),
            Err(Errno::ENOENT) if !path.contains('\u{fffd}') => Some(Content::Missing),
            Err(Errno::ELOOP) => Some(Content::Present),
            Err(Errno::ENOTDIR) => {
                let file =
                    File::from(open_within(&folder, paths::file_name(path), OFlag::O_PATH).ok()?)
                        .metadata()
                        .ok()?;
                Some(if file.is_file() && file.len() == 0 {
                    Content::Empty
                } else {
                    Content::Present
                })
            }
            Err(_) => None,
        }
    }

    /// The space on the filesystem that has this directory, or would have it, unless that is a volume.
    pub fn space(&self, directory: &str) -> Option<Space> {
        let resolved = paths::ancestors(directory).map(|own| self.resolve(own));
        let existing = resolved
            .into_iter()
            .find(|own| own.exists != Some(false))
            .filter(|own| own.exists.is_some())?;
        let space = fstatvfs(self.open(&existing.path, OFlag::O_PATH).ok()?).ok()?;
        Some(Space {
            free_bytes: space.blocks_available().saturating_mul(space.fragment_size()),
            free_inodes: (space.files() > 0).then(|| space.files_available()),
            read_only: space.flags().contains(FsFlags::ST_RDONLY),
        })
    }

    /// A volume's path with the symlinks above it resolved. Its last part is not touched.
    pub fn mount_point(&self, path: &str) -> String {
        let folder = self.resolve(paths::parent(path)).path;
        format!("{}/{}", folder.trim_end_matches('/'), paths::file_name(path))
    }
}
