//! Faults of NFS, between the guest's own client and server on the node's loopback.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use nix::mount::{MsFlags, mount};
use test_node::kubelet::Volume;
use test_node::node::{DriverSpec, Node};
use test_node::process::{Process, run};
use test_node::wait;
use tonic::Code;

use crate::hang::{abandoned_stage, something_waits_in};
use crate::harness::*;

const SERVER: &str = "127.0.0.1";
/// From the range for documentation. Nothing is sent to it.
const ANOTHER_CLIENT: &str = "192.0.2.7";
const EXPORT: &str = "/run/export";
const CONTROLS: &str = "/proc/fs/nfsd";
const CLOSED_PORT: &str = "port=2050";

/// The kernel's server, stopped on drop.
struct Server {
    _mountd: Process,
}

impl Server {
    /// Exports a folder `share` to one client.
    fn start(node: &Node, client: &str) -> Result<Self> {
        Self::start_at(node, SERVER, client)
    }

    fn start_at(node: &Node, address: &str, client: &str) -> Result<Self> {
        if !Path::new(EXPORT).exists() {
            for (fs_type, folder) in [("tmpfs", EXPORT), ("nfsd", CONTROLS)] {
                fs::create_dir_all(folder)?;
                mount(Some(fs_type), folder, Some(fs_type), MsFlags::empty(), None::<&str>)?;
            }
            fs::create_dir_all("/var/lib/nfs/v4recovery")?;
        }
        fs::create_dir_all(Path::new(EXPORT).join("share"))?;
        fs::write("/var/lib/nfs/etab", "")?;
        let options = "rw,fsid=0,no_root_squash,no_subtree_check";
        run(Command::new("exportfs").args(["-i", "-o", options, &format!("{client}:{EXPORT}")]))?;
        // With version 4 alone, nothing needs rpcbind.
        let mountd = ["--foreground", "--no-nfs-version", "2", "--no-nfs-version", "3"];
        let mountd = node.spawn("mountd", Command::new("rpc.mountd").args(mountd))?;
        // Until it listens, the kernel refuses every client.
        wait::until("mountd to listen to the kernel", || {
            let open = fs::read_dir(format!("/proc/{}/fd", mountd.pid()))?.flatten();
            let mut files = open.filter_map(|descriptor| fs::read_link(descriptor.path()).ok());
            Ok(files.any(|file| file.ends_with("nfsd.fh/channel")))
        })?;
        run(Command::new("rpc.nfsd").args(["--no-nfs-version", "3", "--host", address, "1"]))?;
        Ok(Self { _mountd: mountd })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = fs::write(Path::new(CONTROLS).join("threads"), "0\n");
    }
}

fn share(name: &str) -> Result<Volume> {
    Ok(sourced_volume(name, "nfs", &format!("{SERVER}:/share"))?.flag("vers=4.2"))
}

pub fn a_closed_port(_: &Node, rig: &mut Rig) -> Result<()> {
    let volume = share("refused")?.flag(CLOSED_PORT).flag("retry=0");
    let event = rig.failed_mount(&volume, "server_unreachable")?;
    assert_summary_names(&event, SERVER);
    assert!(event.exec("mount.nfs")?.output.contains("refused"), "{}", event.line);
    event.syscall("mount", Some("ECONNREFUSED")).map(drop)
}

/// Without `retry=0`, mount.nfs tries again for two minutes.
pub fn a_helper_that_retries_a_closed_port(_: &Node, rig: &mut Rig) -> Result<()> {
    let volume = share("retried")?.flag(CLOSED_PORT);
    let refusals = |rig: &Rig| {
        anyhow::Ok(rig.agent.metrics()?.sum("mount_syscalls_total", &[("errno", "ECONNREFUSED")]))
    };
    let before = refusals(rig)?;
    let has_retried = |rig: &Rig| Ok(refusals(rig)? >= before + 2.0);
    let event = abandoned_stage(rig, &volume, "server_unreachable", has_retried)?;
    assert_summary_names(&event, SERVER);
    assert!(event.exec("mount.nfs")?.running, "{}", event.line);
    Ok(())
}

pub fn an_export_for_another_client(node: &Node, rig: &mut Rig) -> Result<()> {
    let _server = Server::start(node, ANOTHER_CLIENT)?;
    let event = rig.failed_mount(&share("denied")?.flag("retry=0"), "access_denied")?;
    assert_summary_names(&event, SERVER);
    Ok(())
}

pub fn a_folder_removed_on_the_server(node: &Node, rig: &mut Rig) -> Result<()> {
    let _server = Server::start(node, SERVER)?;
    let volume = share("stale")?.flag("retry=0").flag("noac").flag("soft");
    rig.kubelet.stage(&volume)?;
    fs::remove_dir(Path::new(EXPORT).join("share"))?;
    let staging = rig.kubelet.staging_path(&volume);
    wait::until("the handle to go stale", || Ok(fs::metadata(&staging).is_err()))?;
    let status = refusal(rig.kubelet.publish(&volume), Code::Internal)?;
    assert!(status.message().contains("stale"), "{status}");
    let event = rig.first_event(&volume, "failed", "stale_mount")?;
    assert!(event.summary.starts_with(&format!("The mount of {} ", text(&staging))), "{event:?}");
    Ok(rig.kubelet.unstage(&volume)?)
}

pub fn a_share_whose_plugin_was_replaced_with_its_network(
    node: &Node,
    rig: &mut Rig,
) -> Result<()> {
    // From the range for documentation, on a link of the guest's own.
    const ENDS: [&str; 2] = ["198.51.100.1", "198.51.100.2"];
    let spec = DriverSpec { has_own_network: true, ..DriverSpec::new("podnet.example.org") };
    let plugin = spec.start(node)?;
    let (pid, [server, client]) = (plugin.process.pid(), ENDS);
    let link = format!(
        "ip link add node0 type veth peer name pod0 netns {pid} && ip addr add {server}/30 dev node0 && \
         ip link set node0 up && nsenter -t {pid} -n sh -c 'ip addr add {client}/30 dev pod0 && ip link set pod0 up'"
    );
    run(Command::new("sh").args(["-c", &link]))?;
    let _server = Server::start_at(node, server, client)?;
    let volume = sourced_volume("podnet", "nfs", &format!("{server}:/share"))?
        .flag("vers=4.2")
        .flag("soft")
        .flag("timeo=1")
        .flag("retrans=1");
    plugin.kubelet().stage(&volume)?;
    rig.await_verdict(&volume, "healthy")?;

    drop(plugin);
    run(Command::new("ip").args(["link", "delete", "node0"]))?;
    let _successor = spec.start(node)?;
    let event = rig.agent.await_event("the dead mount", |event| event.volume.id == volume.id)?;
    assert_verdict(&event, "failed", "stale_mount");
    assert_summary_names(&event, "network namespace");
    Ok(())
}

pub fn a_soft_mount_that_times_out_and_recovers(node: &Node, rig: &mut Rig) -> Result<()> {
    // Any other mount of the usual address would share its lines.
    const ADDRESS: &str = "127.0.0.2";
    let server = Server::start_at(node, ADDRESS, "127.0.0.0/8")?;
    let volume = sourced_volume("soft", "nfs", &format!("{ADDRESS}:/share"))?;
    let volume =
        ["vers=4.2", "soft", "timeo=5", "retrans=1"].into_iter().fold(volume, Volume::flag);
    rig.kubelet.mount(&volume)?;
    rig.await_verdict(&volume, "healthy")?;
    drop(server);
    assert!(fs::write(rig.kubelet.target_path(&volume).join("table"), "rows").is_err());
    let incident = rig.first_event(&volume, "failed", "server_unreachable")?;
    incident.kernel_line("timed out")?;
    let _server = Server::start_at(node, ADDRESS, "127.0.0.0/8")?;
    wait::until("statistics", || Ok(rig.kubelet.stats(&volume).is_ok()))?;
    rig.assert_resolved(&incident, "cleared")?;
    Ok(rig.kubelet.unmount(&volume)?)
}

pub fn a_server_that_never_answers(_: &Node, rig: &mut Rig) -> Result<()> {
    let silent = TcpListener::bind((SERVER, 0))?;
    let volume = share("hung")?.flag(&format!("port={}", silent.local_addr()?.port()));
    let event = abandoned_stage(rig, &volume, "mount_stalled", |_| something_waits_in("rpc_"))?;
    let mount = event.syscall("mount", None)?;
    assert!(mount.running && mount.source.starts_with(SERVER), "{mount:?}");
    assert!(mount.stack.iter().any(|function| function.contains("rpc")), "{mount:?}");
    assert!(event.names(&mount.source) || event.names(SERVER), "{}", event.line);
    Ok(())
}
