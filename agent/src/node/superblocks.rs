//! Tells a mounted filesystem from a later one that has its device number.
//!
//! Most filesystems have a directory in sysfs for as long as they are mounted anywhere, and sysfs
//! does not use an inode number twice.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;

use mountscope_core::input::facts::Mount;

use super::layers::Node;
use super::mount_table::Entry;

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Gone,
    Lives,
    NotKnown,
}

/// `None` for a type that has no such directory.
fn directory(fstype: &str, (major, minor): (u32, u32)) -> Option<String> {
    match fstype.split('.').next()? {
        "fuse" | "nfs" | "nfs4" => Some(format!("/sys/class/bdi/{major}:{minor}")),
        "ext2" | "ext3" | "ext4" => {
            Some(format!("/sys/fs/ext4/{}", Node::by_number((major, minor))?.name()))
        }
        "xfs" => Some(format!("/sys/fs/xfs/{}", Node::by_number((major, minor))?.name())),
        _ => None,
    }
}

/// Its low half is from the directory, or 0 without one. The high half is from the source of a
/// filesystem with no device: two mounts of one NFS export share a superblock.
pub fn instance(mount: &Entry) -> u32 {
    let mut source = DefaultHasher::new();
    (mount.device.0 == 0).then_some(&mount.source).hash(&mut source);
    (source.finish() as u32) << 16 | generation(&mount.fstype, mount.device)
}

fn generation(fstype: &str, device: (u32, u32)) -> u32 {
    let file = directory(fstype, device).and_then(|path| std::fs::metadata(path).ok());
    file.map_or(0, |file| (file.ino() % 0xffff) as u32 + 1)
}

pub fn fate(mount: &Mount) -> Fate {
    match mount.instance & 0xffff {
        0 => Fate::NotKnown,
        then if then == generation(&mount.fstype, mount.device_number) => Fate::Lives,
        _ => Fate::Gone,
    }
}

pub fn is_same(entry: &Entry, mount: &Mount) -> bool {
    entry.device == mount.device_number
        && *entry.fstype == *mount.fstype
        && instance(entry) == mount.instance
}
