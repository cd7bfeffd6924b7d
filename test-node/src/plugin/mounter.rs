//! Mounting and unmounting, through each of the kernel's interfaces.

use std::path::Path;

use anyhow::Result;
use nix::mount::{MsFlags, mount, umount};
use rustix::fs::CWD;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, fsconfig_create,
    fsconfig_set_flag, fsconfig_set_string, fsmount, fsopen, move_mount, open_tree,
};

use super::{MountApi, Quirks};

pub(super) struct Mount<'a> {
    pub source: &'a str,
    pub target: &'a str,
    /// Empty for a bind mount.
    pub fs_type: &'a str,
    pub options: &'a [String],
}

impl Mount<'_> {
    pub(super) fn perform(&self, quirks: &Quirks) -> Result<()> {
        match (quirks.mount_api, self.fs_type) {
            (MountApi::Helper, "") => {
                let bind = |options| ["-o", options, self.source, self.target];
                quirks.launcher.check("mount", &bind("bind"))?;
                quirks.launcher.check("mount", &bind("bind,remount"))
            }
            (MountApi::Helper, fs_type) => {
                let options = [self.options, &["defaults".into()]].concat().join(",");
                let args = ["-t", fs_type, "-o", &options, self.source, self.target];
                quirks.launcher.check("mount", &args)
            }
            (MountApi::Classic, _) => self.classic(),
            (MountApi::New, _) => self.through_descriptors(),
        }
    }

    fn classic(&self) -> Result<()> {
        let mut flags = MsFlags::empty();
        flags.set(MsFlags::MS_BIND, self.fs_type.is_empty());
        flags.set(MsFlags::MS_RDONLY, self.options.iter().any(|option| option == "ro"));
        let data: Vec<_> = self.options.iter().filter(|option| *option != "ro").cloned().collect();
        let data = data.join(",");
        Ok(mount(Some(self.source), self.target, Some(self.fs_type), flags, Some(data.as_str()))?)
    }

    fn through_descriptors(&self) -> Result<()> {
        let tree = if self.fs_type.is_empty() {
            let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
            open_tree(CWD, self.source, flags)?
        } else {
            let context = fsopen(self.fs_type, FsOpenFlags::FSOPEN_CLOEXEC)?;
            fsconfig_set_string(&context, "source", self.source)?;
            for option in self.options {
                match option.split_once('=') {
                    Some((key, value)) => fsconfig_set_string(&context, key, value)?,
                    None => fsconfig_set_flag(&context, option)?,
                }
            }
            fsconfig_create(&context)?;
            fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?
        };
        Ok(move_mount(tree, "", CWD, self.target, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
    }
}

pub(super) fn unmount(path: &Path, quirks: &Quirks) -> Result<()> {
    match quirks.mount_api {
        MountApi::Helper if quirks.unmounts_lazily => {
            quirks.launcher.check("umount", &["-l".as_ref(), path])
        }
        MountApi::Helper => quirks.launcher.check("umount", &[path]),
        MountApi::Classic | MountApi::New => Ok(umount(path)?),
    }
}
