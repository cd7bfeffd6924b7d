//! Remedies for the plugin, its deployment and its backend.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::Signal;
use test_node::founding;
use test_node::kubelet::Kubelet;
use test_node::node::{DriverSpec, KUBELET_ROOT, Node, SHARED};
use test_node::plugin::{MountApi, Prelude, Source};
use test_node::process::run;

use super::drill::*;
use crate::harness::*;

/// A volume that a new deployment of the plugin fails to mount. The neighbour's was mounted before.
fn after_a_bad_rollout(node: &Node, spec: &DriverSpec, prelude: Option<Prelude>) -> Result<Drill> {
    let mut drill = Drill::new(node)?;
    drill.deploy(spec)?;
    drill.quirk(|q| q.prelude = prelude);
    drill.fail_to(Drill::start)?;
    Ok(drill)
}

fn mended() -> String {
    format!("{SHARED}/mended")
}

fn mend() -> Result<()> {
    Ok(fs::write(mended(), "")?)
}

/// A volume that the plugin refuses with this error, until [`mend`] is called.
fn refused_with(node: &Node, error: &str) -> Result<Drill> {
    let is_mended = Prelude::AwaitPath { path: mended().into(), timeout: Some(Duration::ZERO) };
    let mut drill = Drill::new(node)?;
    drill.quirk(|q| {
        q.prelude = Some(Prelude::FirstOf(vec![is_mended, Prelude::Fail(error.into())]))
    });
    drill.fail_to(Drill::start)?;
    Ok(drill)
}

#[test]
fn a_plugin_is_made_privileged() {
    isolated(|node| {
        let spec = DriverSpec { privileged: false, ..DriverSpec::default() };
        let drill = after_a_bad_rollout(node, &spec, None)?;
        drill.follow("plugin_unprivileged", Drill::start, |drill, reader| {
            reader.does("privileged: true", || drill.deploy(&DriverSpec::default()))
        })
    });
}

#[test]
fn a_plugin_is_given_kubelets_directory() {
    isolated(|node| {
        let drill = after_a_bad_rollout(node, &founding::outdated(DriverSpec::default()), None)?;
        drill.follow("path_not_visible", Drill::start, |drill, reader| {
            let words = format!("Mount the node's {KUBELET_ROOT} into");
            reader.does(&words, || drill.deploy(&DriverSpec::default()))
        })
    });
}

#[test]
fn a_missing_program_is_installed() {
    isolated(|node| {
        let spec = DriverSpec::default().with_program("attach-disk", "arrayctl connect");
        let drill =
            after_a_bad_rollout(node, &spec, Some(Prelude::Run(strings(&["attach-disk"]))))?;
        drill.follow("helper_missing", Drill::start, |drill, reader| {
            let install = || drill.deploy(&spec.with_program("arrayctl", "true"));
            reader.does("Install the program", install)
        })
    });
}

#[test]
fn a_helpers_error_is_fixed() {
    isolated(|node| {
        let script = format!("test -e {} && exit; echo 'pool gold is offline'; exit 7", mended());
        let spec = DriverSpec::default().with_program("arrayctl", &script);
        let drill = after_a_bad_rollout(node, &spec, Some(Prelude::Run(strings(&["arrayctl"]))))?;
        drill.follow("helper_failed", Drill::start, |_, reader| {
            reader.does("Fix the error that it reports", mend)
        })
    });
}

#[test]
fn a_plugin_is_given_more_memory() {
    isolated(|node| {
        let mut drill = Drill::new(node)?;
        node.limit_memory(drill.rig.driver.process.pid(), 32)?;
        let helper = strings(&["dd", "if=/dev/zero", "of=/dev/null", "bs=64M", "count=1"]);
        drill.quirk(|q| q.prelude = Some(Prelude::Run(helper)));
        drill.fail_to(Drill::start)?;
        drill.follow("out_of_memory", Drill::start, |drill, reader| {
            reader.does("Raise that limit", || drill.deploy(&DriverSpec::default()))
        })
    });
}

#[test]
fn a_plugin_that_was_being_restarted_comes_back() {
    isolated(|node| {
        let (mut drill, mut gate) = (Drill::new(node)?, node.gate("plugin")?);
        drill.quirk(|q| q.prelude = Some(Prelude::Wait(gate.path())));
        let call = drill.rig.stage_up_to(&mut gate, &drill.volume)?;
        drill.rig.driver.process.signal(Signal::SIGKILL)?;
        assert!(finish(call).is_err());
        gate.open()?;
        drill.follow("plugin_died", Drill::start, |drill, reader| {
            reader.does("being restarted", || drill.deploy(&DriverSpec::default()))
        })
    });
}

#[test]
fn room_is_made_on_the_nodes_disk() {
    isolated(|node| {
        let (mut drill, log) = (Drill::new(node)?, Path::new(KUBELET_ROOT).join("old.log"));
        run(Command::new("mount").args(["-o", "remount,size=2m", KUBELET_ROOT]))?;
        fs::write(&log, vec![1; 3 << 19])?;
        let cache = format!("of={KUBELET_ROOT}/plugins/cache");
        let write = strings(&["dd", "if=/dev/zero", &cache, "bs=1M", "count=1"]);
        drill.quirk(|q| q.prelude = Some(Prelude::Quote(write)));
        drill.fail_to(Drill::start)?;
        drill.follow("node_disk_full", Drill::start, |_, reader| {
            assert_shows(&reader.runs("bytes or inodes")?, "100%");
            reader.does("Prune images and logs", || Ok(fs::remove_file(log)?))
        })
    });
}

#[test]
fn what_a_fuse_daemon_reports_is_corrected() {
    isolated(|node| {
        let mut drill = Drill::new(node)?.of_a_bucket()?;
        let serve = format!(r#"test -e {} && exec /app/csi-plugin fuse "$3""#, mended());
        let script = format!("{serve}; echo 'the cache is locked' >&2; exit 1");
        drill.deploy(&DriverSpec::default().with_program("rclone", &script))?;
        drill.quirk(|q| q.source = Source::Daemon(strings(&["rclone", "mount", "s:", "{target}"])));
        drill.fail_to(Drill::start)?;
        drill.follow("daemon_failed", Drill::start, |_, reader| {
            reader.does("Correct what it reports", mend)
        })
    });
}

#[test]
fn a_server_is_brought_up() {
    isolated(|node| {
        // The node's network is its own, so the port is free.
        let (mut drill, address, mut server) = (Drill::new(node)?, "127.0.0.1:3260", None);
        drill.quirk(|q| q.prelude = Some(Prelude::Connect(address.into())));
        drill.fail_to(Drill::start)?;
        drill.follow("server_unreachable", Drill::start, |_, reader| {
            let listen = || end(server.replace(TcpListener::bind(address)?));
            reader.does("the server is up", listen)
        })
    });
}

#[test]
fn a_backend_is_repaired() {
    isolated(|node| {
        let drill = refused_with(node, "the array answered 503 Service Unavailable")?;
        drill.follow("backend_error", Drill::start, |_, reader| reader.does("Repair", mend))
    });
}

#[test]
fn a_deleted_volume_is_restored() {
    isolated(|node| {
        let drill = refused_with(node, "RBD image not found")?;
        drill.follow("volume_missing", Drill::start, |_, reader| {
            reader.does("restore it there", mend)
        })
    });
}

#[test]
fn another_clients_lock_is_broken() {
    isolated(|node| {
        let drill = refused_with(node, "rbd image replicapool/csi-vol-1 is still being used")?;
        drill.follow("volume_locked_elsewhere", Drill::start, |_, reader| {
            reader.does("break its lock", mend)
        })
    });
}

#[test]
fn a_slow_fsck_is_left_to_finish() {
    isolated(|node| {
        let (mut drill, mut gate) = (Drill::impatient(node)?, node.gate("fsck")?);
        let script = format!("{}\nexec e2fsck \"$@\"", gate.shell_wait());
        drill.deploy(&DriverSpec::default().with_program("fsck", &script))?;
        let call = drill.rig.stage_up_to(&mut gate, &drill.volume)?;
        drill.follow("helper_stalled", Drill::start, |_, reader| {
            reader.does("Let it finish", || gate.open())?;
            Ok(finish(call)?)
        })
    });
}

#[test]
fn what_a_mount_waits_for_is_restored() {
    isolated(|node| {
        let mut drill = Drill::impatient(node)?.of_a_bucket()?;
        let (daemon, folder) = frozen_folder(node)?;
        drill.volume.fs_type.clear();
        // The daemon is asked for the folder, and its root is mounted.
        let source = Source::Named(format!("{folder}/.."));
        drill.quirk(|q| (q.source, q.mount_api) = (source, MountApi::Classic));
        let call = drill.rig.kubelet.begin(Kubelet::stage, &drill.volume);
        drill.follow("mount_stalled", Drill::start, |_, reader| {
            reader.does("Restore what the syscall", || daemon.signal(Signal::SIGCONT))?;
            Ok(finish(call)?)
        })
    });
}
