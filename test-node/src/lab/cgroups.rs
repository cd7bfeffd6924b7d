//! A cgroup in each hierarchy, which the lab takes for the root. Cgroups outlive namespaces, so
//! they are made and removed from outside.

use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::{env, fs, io};

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, unshare};
use rustix::mount::{UnmountFlags, unmount};

use crate::node::isolation::{mount_new, mount_tmpfs};
use crate::wait;

const ROOT: &str = "/sys/fs/cgroup";
const PREFIX: &str = "test-lab-";
const VARIABLE: &str = "TEST_LAB_CGROUPS";

/// A line of `/proc/self/cgroup`.
struct Membership {
    /// Empty for version 2.
    controllers: String,
    path: PathBuf,
}

impl Membership {
    fn all() -> Result<Vec<Self>> {
        let parse = |line: &str| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            Some(Self { controllers: controllers.into(), path: path.into() })
        };
        Ok(fs::read_to_string("/proc/self/cgroup")?.lines().filter_map(parse).collect())
    }

    fn mount_point(&self, only_version_2: bool) -> PathBuf {
        Path::new(ROOT).join(match self.controllers.trim_start_matches("name=") {
            _ if only_version_2 => "",
            "" => "unified",
            name => name,
        })
    }
}

fn only_version_2() -> bool {
    Path::new(ROOT).join("cgroup.controllers").exists()
}

/// Removed on drop, with everything that the lab made in it.
pub(super) struct Subtree(Vec<PathBuf>);

impl Subtree {
    pub(super) fn create() -> Result<Self> {
        let mut subtree = Self(Vec::new());
        let only_version_2 = only_version_2();
        for membership in Membership::all()? {
            let own = membership.path.as_path();
            // In version 2, a cgroup that holds processes cannot give controllers to children.
            let below = own.parent().filter(|_| only_version_2).unwrap_or(own);
            let parent = membership.mount_point(only_version_2).join(below);
            if !parent.join("cgroup.procs").exists() {
                continue;
            }
            remove_abandoned(&parent)?;
            let cgroup = parent.join(format!("{PREFIX}{}", process::id()));
            fs::create_dir(&cgroup).with_context(|| format!("cannot make {}", cgroup.display()))?;
            subtree.0.push(cgroup.clone());
            if membership.controllers == "cpuset" {
                for file in ["cpuset.cpus", "cpuset.mems"] {
                    fs::write(cgroup.join(file), fs::read(parent.join(file))?)?;
                }
            }
        }
        Ok(subtree)
    }

    pub(super) fn offer_to(&self, command: &mut Command) {
        command.env(VARIABLE, serde_json::json!(self.0).to_string());
    }
}

impl Drop for Subtree {
    fn drop(&mut self) {
        for cgroup in &self.0 {
            if let Err(error) = wait::until("the cgroup to empty", || Ok(remove(cgroup).is_ok())) {
                eprintln!("{} is left behind: {error}", cgroup.display());
            }
        }
    }
}

/// A lab whose owner was killed leaves empty cgroups.
fn remove_abandoned(parent: &Path) -> io::Result<()> {
    for entry in fs::read_dir(parent)?.flatten() {
        let name = entry.file_name();
        let owner = name.to_str().and_then(|name| name.strip_prefix(PREFIX));
        if owner.is_some_and(|pid| !Path::new("/proc").join(pid).exists()) {
            let _ = remove(&entry.path());
        }
    }
    Ok(())
}

fn remove(cgroup: &Path) -> io::Result<()> {
    for entry in fs::read_dir(cgroup)? {
        let path = entry?.path();
        if path.is_dir() {
            remove(&path)?;
        }
    }
    fs::remove_dir(cgroup)
}

/// Joins the subtree, and mounts it in place of the machine's cgroups.
pub(super) fn enter() -> Result<()> {
    let join = |cgroup: &Path| fs::write(cgroup.join("cgroup.procs"), "0");
    for cgroup in serde_json::from_str::<Vec<PathBuf>>(&env::var(VARIABLE)?)? {
        join(&cgroup).with_context(|| format!("cannot join {}", cgroup.display()))?;
    }
    unshare(CloneFlags::CLONE_NEWCGROUP)?;
    let (root, only_version_2) = (Path::new(ROOT), only_version_2());
    unmount(root, UnmountFlags::DETACH)?;
    if only_version_2 {
        mount_new("cgroup2", root, "")?;
        // Leaves the root empty, so that it can pass its controllers on.
        fs::create_dir(root.join("init"))?;
        join(&root.join("init"))?;
        for controller in fs::read_to_string(root.join("cgroup.controllers"))?.split_whitespace() {
            fs::write(root.join("cgroup.subtree_control"), format!("+{controller}"))?;
        }
        return Ok(());
    }
    mount_tmpfs(root)?;
    for membership in Membership::all()? {
        let target = membership.mount_point(false);
        match membership.controllers.as_str() {
            "" => mount_new("cgroup2", &target, "")?,
            name if name.starts_with("name=") => {
                mount_new("cgroup", &target, &format!("none,{name}"))?
            }
            controllers => mount_new("cgroup", &target, controllers)?,
        }
    }
    Ok(())
}
