//! NVMe over TCP, with nvme-cli.

use anyhow::Result;
use test_node::kubelet::Volume;

use crate::driver::{self, ask, attaching, await_link, must, script};
use crate::scene::Scene;
use crate::servers::nvmet::{self, ADDRESS, ALLOWED_HOST, NAMESPACE_UUID, NQN, PORT};
use crate::{host, remedy};

const STRANGER: &str = "nqn.2001-04.org.example:stranger";
const CLOSED_PORT: &str = "4421";

fn start(scene: &mut Scene) -> Result<()> {
    nvmet::start()?;
    remedy::format(nvmet::IMAGE)?;
    host::write("/etc/nvme/hostnqn", ALLOWED_HOST)?;
    host::write("/etc/nvme/hostid", "0b7e5c14-2f69-4d83-b1a0-93c4e6d8f725")?;
    scene.defer("nvme disconnect-all");
    host::run("modprobe nvme_tcp").map(drop)
}

fn connect(nqn: &str, port: &str) -> String {
    format!("nvme connect -t tcp -a {ADDRESS} -s {port} -n {nqn}")
}

fn link() -> String {
    format!("/dev/disk/by-id/nvme-uuid.{NAMESPACE_UUID}")
}

fn volume(name: &str, nqn: &str, port: &str) -> Result<Volume> {
    let context =
        [("targetTrType", "tcp"), ("targetTrAddr", ADDRESS), ("targetTrPort", port), ("nqn", nqn)];
    let volume = driver::volume(name, &context)?;
    let steps = vec![
        ask("nvme list-subsys -o json"),
        must(&connect(nqn, port)),
        await_link(link(), driver::device_timeout()),
    ];
    script(&volume, attaching(steps, link(), must(&format!("nvme disconnect -n {nqn}"))))?;
    Ok(volume)
}

pub fn a_healthy_life(scene: &mut Scene) -> Result<()> {
    start(scene)?;
    scene.quiet_life(&volume("nvme", NQN, PORT)?)
}

fn a_missing_module(scene: &mut Scene, names: &[&str]) -> Result<()> {
    let volume = volume("no-module", NQN, PORT)?;
    let event = scene.failed_mount(&volume, "module_missing")?;
    scene.check_summary_names(&event, names);
    scene.follow("module_missing", (volume, event), remedy::load_the_module)
}

/// Nothing loads it on demand.
pub fn no_fabrics_module(scene: &mut Scene) -> Result<()> {
    start(scene)?;
    host::unload("nvme_tcp nvme_fabrics")?;
    a_missing_module(scene, &["nvme-tcp", "nvme_tcp", "nvme-fabrics", "nvme_fabrics"])
}

pub fn no_transport_module(scene: &mut Scene) -> Result<()> {
    start(scene)?;
    host::make_unloadable("nvme_tcp")?;
    host::run("modprobe nvme_fabrics")?;
    a_missing_module(scene, &["nvme-tcp", "nvme_tcp"])
}

pub fn an_unknown_subsystem(scene: &mut Scene) -> Result<()> {
    start(scene)?;
    let volume = volume("unknown-nqn", "nqn.2001-04.org.example:gone", PORT)?;
    scene.failed_mount(&volume, "session_failed").map(drop)
}

pub fn a_host_that_is_not_allowed(scene: &mut Scene) -> Result<()> {
    start(scene)?;
    host::write("/etc/nvme/hostnqn", STRANGER)?;
    let volume = volume("stranger", NQN, PORT)?;
    let event = scene.failed_mount(&volume, "access_denied")?;
    scene.follow("access_denied", (volume, event), |reader, _| {
        reader.does("add this node's host NQN", || nvmet::allow(STRANGER))
    })
}

pub fn a_closed_port(scene: &mut Scene) -> Result<()> {
    start(scene)?;
    let event = scene.failed_mount(&volume("closed", NQN, CLOSED_PORT)?, "server_unreachable")?;
    scene.check_summary_names(&event, &[ADDRESS]);
    scene.check_summary_names(&event, &[CLOSED_PORT]);
    Ok(())
}

/// As after a plugin's restart between the connect and the mount.
pub fn a_second_connect(scene: &mut Scene) -> Result<()> {
    start(scene)?;
    host::run(&connect(NQN, PORT))?;
    host::await_path(link())?;
    let volume = volume("connected", NQN, PORT)?;
    let event = scene.failed_mount(&volume, "not_idempotent")?;
    scene.follow("not_idempotent", (volume, event), |reader, _| {
        let disconnect = format!("nvme disconnect -n {NQN}");
        reader.does("Close it", || host::run_all(&[&disconnect, "udevadm settle"]))
    })
}
