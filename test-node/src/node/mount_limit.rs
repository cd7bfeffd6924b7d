//! Reaching `fs.mount-max`. The setting is the whole machine's, but the count is each namespace's.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use rustix::io::Errno;
use rustix::mount::{MountPropagationFlags, mount_bind_recursive, mount_change};

use super::Node;
use super::isolation::mount_tmpfs;

const FILLER: &str = "/run/filler";
/// Ten times the default. More mounts than this would take gigabytes of the kernel's memory.
const HIGHEST_LIMIT: u32 = 1_000_000;

impl Node {
    /// Mounts until the node's namespace can take no more.
    pub fn fill_mount_table(&self) -> Result<()> {
        let limit: u32 = fs::read_to_string("/proc/sys/fs/mount-max")?.trim().parse()?;
        ensure!(limit <= HIGHEST_LIMIT, "fs.mount-max is too high to reach: {limit}");
        let root = Path::new(FILLER);
        mount_tmpfs(root)?;
        mount_change(root, MountPropagationFlags::PRIVATE)?;
        // Each copy doubles the tree, so that copy N holds 2^N mounts; those then make up the rest.
        let mut copies = 0;
        while copy_if_it_fits(root, &root.join(copies.to_string()))? {
            copies += 1;
        }
        for copy in (0..copies).rev() {
            copy_if_it_fits(&root.join(copy.to_string()), &root.join(format!("{copy}-again")))?;
        }
        Ok(())
    }
}

fn copy_if_it_fits(tree: &Path, target: &Path) -> Result<bool> {
    fs::create_dir(target)?;
    match mount_bind_recursive(tree, target) {
        Err(Errno::NOSPC) => Ok(false),
        copied => Ok(copied.map(|()| true)?),
    }
}
