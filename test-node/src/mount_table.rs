//! What is mounted, learnt without touching the mount.

use std::path::Path;
use std::{fs, io, process};

/// How many mounts the process `pid` has on `path`, which must hold no white space.
pub fn count_for(pid: u32, path: &Path) -> io::Result<usize> {
    let table = fs::read_to_string(format!("/proc/{pid}/mountinfo"))?;
    let mount_points = table.lines().filter_map(|line| line.split(' ').nth(4));
    Ok(mount_points.filter(|point| path.as_os_str() == *point).count())
}

/// Whether this process has a mount on `path`.
pub fn is_mounted(path: &Path) -> io::Result<bool> {
    Ok(count_for(process::id(), path)? > 0)
}
