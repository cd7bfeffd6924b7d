//! A FUSE file system with one folder, and one file that cannot be read or written. The kernel may
//! cache nothing, so stopping the daemon hangs the next access.

use std::ffi::OsStr;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, bail};
use fuser::{
    Config, Errno, FileAttr, FileHandle, FileType, Filesystem, Generation, INodeNo, LockOwner,
    MountOption, OpenFlags, ReplyAttr, ReplyData, ReplyEntry, ReplyWrite, Request, Session,
    SessionACL, WriteFlags,
};
use rustix::mount::{MountFlags, mount};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

pub const FOLDER: &str = "folder";
pub const BROKEN_FILE: &str = "broken.img";

const FOLDER_INODE: INodeNo = INodeNo(2);
const FILE_INODE: INodeNo = INodeNo(3);

/// Mounts, and serves until the mount is gone.
pub fn serve(mount_point: &Path) -> Result<()> {
    let mut config = Config::default();
    config.mount_options = vec![MountOption::FSName("bucket".into())];
    config.acl = SessionACL::All;
    Ok(fuser::mount(Bucket, mount_point, &config)?)
}

/// Mounts, and passes the connection to [`serve_passed`], as the drivers for S3 and GCS do.
pub fn mount_and_pass(mount_point: &str, socket: &Path) -> Result<std::fs::File> {
    let device = std::fs::File::options().read(true).write(true).open("/dev/fuse")?;
    let options =
        format!("fd={},rootmode=40000,user_id=0,group_id=0,allow_other", device.as_raw_fd());
    mount("bucket", mount_point, "fuse", MountFlags::empty(), &*std::ffi::CString::new(options)?)?;
    let (mut space, passed) =
        ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [device.as_fd()]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&passed));
    sendmsg(UnixStream::connect(socket)?, &[IoSlice::new(b"x")], &mut control, SendFlags::empty())?;
    Ok(device)
}

pub fn serve_passed(socket: &Path) -> Result<()> {
    let (plugin, _) = UnixListener::bind(socket)?.accept()?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(&plugin, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::empty())?;
    let Some(RecvAncillaryMessage::ScmRights(mut passed)) = control.drain().next() else {
        bail!("no descriptor came")
    };
    Ok(passed.try_for_each(|device| {
        Session::from_fd(Bucket, device, SessionACL::All, Config::default())?.run()
    })?)
}

struct Bucket;

fn attributes(ino: INodeNo) -> FileAttr {
    let (kind, size) = match ino {
        FILE_INODE => (FileType::RegularFile, 32 << 20),
        _ => (FileType::Directory, 0),
    };
    FileAttr {
        ino,
        size,
        kind,
        perm: 0o755,
        nlink: 1,
        blksize: 4096,
        blocks: 0,
        atime: UNIX_EPOCH,
        mtime: UNIX_EPOCH,
        ctime: UNIX_EPOCH,
        crtime: UNIX_EPOCH,
        uid: 0,
        gid: 0,
        rdev: 0,
        flags: 0,
    }
}

impl Filesystem for Bucket {
    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let inode = match (parent, name.to_str()) {
            (INodeNo::ROOT, Some(FOLDER)) => FOLDER_INODE,
            (INodeNo::ROOT, Some(BROKEN_FILE)) => FILE_INODE,
            _ => return reply.error(Errno::ENOENT),
        };
        reply.entry(&Duration::ZERO, &attributes(inode), Generation(0));
    }

    fn getattr(&self, _: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        reply.attr(&Duration::ZERO, &attributes(inode));
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        _offset: u64,
        _size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        reply.error(Errno::EIO);
    }

    fn write(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        _offset: u64,
        _data: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        reply.error(Errno::EIO);
    }
}
