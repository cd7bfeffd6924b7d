//! The kernel's NVMe/TCP target, which stays once it is set up.

use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::Result;

use crate::host;

pub const ADDRESS: &str = "127.0.0.2";
pub const PORT: &str = "4420";
pub const NQN: &str = "nqn.2001-04.org.example:array";
pub const ALLOWED_HOST: &str = "nqn.2001-04.org.example:node";
pub const NAMESPACE_UUID: &str = "6f1d3a52-8c47-4e0b-9a36-5d2c7b91e408";

pub const IMAGE: &str = "/run/images/namespace";

const ROOT: &str = "/sys/kernel/config/nvmet";

pub fn start() -> Result<()> {
    let root = Path::new(ROOT);
    if root.exists() {
        return Ok(());
    }
    host::run_all(&["modprobe nvmet_tcp", "mount -t configfs config /sys/kernel/config"])?;
    let (subsystem, port) = (root.join("subsystems").join(NQN), root.join("ports/1"));
    let image = host::image("namespace", 8)?;
    // tmpfs may have no direct I/O.
    let namespace = [
        ("device_path", &*image),
        ("buffered_io", "1"),
        ("device_uuid", NAMESPACE_UUID),
        ("enable", "1"),
    ];
    for (name, value) in namespace {
        host::write(subsystem.join("namespaces/1").join(name), value)?;
    }
    for (name, value) in
        [("trtype", "tcp"), ("adrfam", "ipv4"), ("traddr", ADDRESS), ("trsvcid", PORT)]
    {
        host::write(port.join(format!("addr_{name}")), value)?;
    }
    allow(ALLOWED_HOST)?;
    Ok(symlink(subsystem, port.join("subsystems").join(NQN))?)
}

pub fn allow(host_nqn: &str) -> Result<()> {
    let allowed = format!("{ROOT}/hosts/{host_nqn}");
    std::fs::create_dir(&allowed)?;
    Ok(symlink(allowed, format!("{ROOT}/subsystems/{NQN}/allowed_hosts/{host_nqn}"))?)
}
