//! What makes the lab a host of its own.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use nix::sched::{CloneFlags, unshare};
use nix::unistd::sethostname;
use rustix::mount::{MountFlags, mount_bind, mount_remount};

use super::STATE;
use crate::node::isolation::{mount_overlay, mount_tmpfs};
use crate::process::run;

pub const HOST_NAME: &str = "worker-1";
/// Reserved for documentation. No route leads out of the lab.
pub const ADDRESS: &str = "192.0.2.1";
pub const INTERFACE: &str = "lab0";

/// Kubelet does not start unless it can set these, and they hold for the whole machine.
const KUBELETS_SYSCTLS: [&str; 6] = [
    "vm/overcommit_memory",
    "vm/panic_on_oom",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/keys/root_maxkeys",
    "kernel/keys/root_maxbytes",
];

/// The runtimes' overlays cannot lie on the overlay that the node's `/var/lib` is, and the machine's
/// own orchestrators must not be found.
const EMPTY_FOLDERS: [&str; 8] = [
    "/etc/cni",
    "/etc/containerd",
    "/etc/docker",
    "/var/lib/cni",
    "/var/lib/containerd",
    "/var/lib/docker",
    "/var/lib/nomad",
    "/var/log",
];

pub(super) fn furnish() -> Result<()> {
    unshare(CloneFlags::CLONE_NEWUTS | CloneFlags::CLONE_NEWIPC)?;
    sethostname(HOST_NAME)?;
    fs::create_dir(STATE)?;
    replace_identity()?;
    for folder in EMPTY_FOLDERS {
        mount_tmpfs(folder.as_ref())?;
    }
    shield_sysctls()?;
    // A pair with both ends inside, because not every kernel has dummy interfaces.
    for request in [
        format!("link add {INTERFACE} type veth peer name lab1"),
        format!("address add {ADDRESS}/24 dev {INTERFACE}"),
        format!("link set {INTERFACE} up"),
        "link set lab1 up".into(),
    ] {
        run(Command::new("ip").args(request.split(' ')))?;
    }
    Ok(())
}

fn replace_identity() -> Result<()> {
    let etc = Path::new("/etc");
    mount_overlay(etc, &Path::new(STATE).join("etc"), etc)?;
    let machine_id = fs::read_to_string("/proc/sys/kernel/random/uuid")?.replace('-', "");
    for (name, text) in [
        ("hosts", format!("127.0.0.1 localhost\n{ADDRESS} {HOST_NAME}\n")),
        ("machine-id", machine_id),
        ("resolv.conf", "nameserver 127.0.0.1\n".into()),
    ] {
        // It may be a link that leads out of the overlay.
        let _ = fs::remove_file(etc.join(name));
        fs::write(etc.join(name), text)?;
    }
    Ok(())
}

fn shield_sysctls() -> Result<()> {
    let sysctls = Path::new("/proc/sys");
    for folder in ["fs", "kernel", "vm"].map(|name| sysctls.join(name)) {
        mount_bind(&folder, &folder)?;
        mount_remount(&folder, MountFlags::BIND | MountFlags::RDONLY, "")?;
    }
    for name in KUBELETS_SYSCTLS {
        let stand_in = Path::new(STATE).join(name.replace('/', "."));
        fs::write(&stand_in, fs::read(sysctls.join(name))?)?;
        mount_bind(&stand_in, sysctls.join(name))?;
    }
    Ok(())
}
