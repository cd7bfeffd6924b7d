//! A memory cgroup for the node. Cgroups outlive namespaces, so it is named and removed from
//! outside, however the node ends.

use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, fs};

use anyhow::{Context, Result};

use super::Node;
use crate::wait;

const VARIABLE: &str = "TEST_NODE_CGROUP";

/// The path of a cgroup that the node may create. Removes it on drop.
pub(super) struct Reservation(Option<PathBuf>);

impl Reservation {
    pub(super) fn new() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let serial = NEXT.fetch_add(1, Ordering::Relaxed);
        Self(parent().map(|parent| parent.join(format!("test-node-{}-{serial}", process::id()))))
    }

    pub(super) fn offer_to(&self, command: &mut Command) {
        command.envs(self.0.iter().map(|path| (VARIABLE, path)));
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let Some(path) = &self.0 else { return };
        let removed = || Ok(fs::remove_dir(path).is_ok() || !path.exists());
        if let Err(error) = wait::until("the cgroup to empty", removed) {
            eprintln!("{} is left behind: {error}", path.display());
        }
    }
}

fn parent() -> Option<PathBuf> {
    let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = |marker| memberships.lines().find_map(|line| Some(line.split_once(marker)?.1));
    let root = Path::new("/sys/fs/cgroup");
    if let Some(own) = own(":memory:/") {
        return Some(root.join("memory").join(own));
    }
    // In version 2, a cgroup that holds processes cannot limit its children.
    let own = Path::new(own("0::/")?);
    Some(root.join(own.parent().unwrap_or(own)))
}

impl Node {
    /// Limits what `pid` and its future children may allocate from now on. Once per node.
    pub fn limit_memory(&self, pid: u32, mebibytes: u64) -> Result<()> {
        let cgroup = PathBuf::from(env::var_os(VARIABLE).context("no memory cgroup here")?);
        fs::create_dir(&cgroup).with_context(|| format!("cannot make {}", cgroup.display()))?;
        let (limit, swap) = if cgroup.join("memory.max").exists() {
            ("memory.max", "memory.swap.max")
        } else {
            ("memory.limit_in_bytes", "memory.swappiness")
        };
        fs::write(cgroup.join(limit), format!("{mebibytes}M"))?;
        if cgroup.join(swap).exists() {
            fs::write(cgroup.join(swap), "0")?;
        }
        Ok(fs::write(cgroup.join("cgroup.procs"), pid.to_string())?)
    }
}
