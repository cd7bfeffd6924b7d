//! A mount table as long as that of a node which has leaked mounts for months.

use std::fs;
use std::path::Path;

use anyhow::Result;
use rustix::mount::{MountPropagationFlags, mount_bind, mount_bind_recursive, mount_change};

use super::Node;
use super::isolation::mount_tmpfs;

const FOLDER: &str = "/run/crowd";
/// One recursive bind adds this many, so that making them is no storm of syscalls.
const BATCH: usize = 100;

impl Node {
    /// Adds at least this many mounts to the node's table, and none to a container's.
    pub fn crowd_mount_table(&self, mounts: usize) -> Result<()> {
        let folder = Path::new(FOLDER);
        mount_tmpfs(folder)?;
        mount_change(folder, MountPropagationFlags::PRIVATE)?;
        let pattern = folder.join("pattern");
        for index in 1..BATCH {
            // As long as a path of kubelet's.
            let point = pattern.join(format!("{index:0>100}"));
            fs::create_dir_all(&point)?;
            mount_bind(&point, &point)?;
        }
        for index in 1..mounts.div_ceil(BATCH) {
            let copy = folder.join(index.to_string());
            fs::create_dir(&copy)?;
            mount_bind_recursive(&pattern, &copy)?;
        }
        Ok(())
    }
}
