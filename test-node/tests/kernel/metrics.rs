//! What a scrape shows.

use std::ffi::CStr;
use std::fs;

use nix::errno::Errno;
use nix::libc::{AT_FDCWD, MOUNT_ATTR_RDONLY, SYS_mount_setattr, syscall};
use nix::sys::signal::Signal;
use rustix::fs::CWD;
use rustix::mount::*;
use test_node::agent::Mountscope;
use test_node::csi::{Empty, PathRequest, Stats};
use test_node::founding;
use test_node::kubelet::Volume;
use test_node::node::DriverSpec;
use test_node::plugin::Lookup;
use test_node::wait;
use tonic::Code;

use crate::harness::*;

#[test]
fn calls_helpers_syscalls_and_incidents_are_counted() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        rig.kubelet.mount(&blank_volume(node, "healthy")?)?;
        rig.failed_mount(
            &founding::partitioned(node, "split", Lookup::Path)?,
            "partitioned_device",
        )?;

        rig.await_calls("NodeStageVolume", "OK", 1)?;
        rig.await_calls("NodeStageVolume", "Internal", 1)?;
        rig.await_calls("NodeGetCapabilities", "OK", 3)?;
        let (driver, cause) = (("driver", &*rig.driver.name), ("cause", "partitioned_device"));
        let agent = &rig.agent;
        agent.await_metric(
            "csi_call_duration_seconds_count",
            &[("method", "NodeStageVolume")],
            2,
        )?;
        agent.await_metric("csi_calls_in_flight", &[], 0)?;
        agent.await_metric("failures_total", &[driver, cause], 1)?;
        agent.await_metric("incidents_open", &[driver, cause, ("kind", "failed")], 1)?;
        agent.await_metric("volumes", &[driver, ("state", "published")], 1)?;
        agent.await_metric("build_info", &[], 1)?;

        // These cover the whole kernel, on which other tests run too.
        let (mount, ext4) = (("syscall", "mount"), ("fstype", "ext4"));
        let counted: [(&str, &[_]); 7] = [
            ("mount_syscalls_total", &[mount, ext4, ("errno", "OK")]),
            ("mount_syscalls_total", &[mount, ext4, ("errno", "EINVAL")]),
            ("mount_syscall_duration_seconds_count", &[mount, ext4]),
            ("helper_runs_total", &[("program", "mkfs.ext4"), ("outcome", "ok")]),
            ("helper_runs_total", &[("program", "mount"), ("outcome", "error")]),
            ("helper_duration_seconds_count", &[("program", "blkid")]),
            ("incident_age_seconds", &[driver, cause]),
        ];
        for (name, labels) in counted {
            let present = || Ok(agent.metrics()?.sum(name, labels) > 0.0);
            wait::until(&format!("{name}{labels:?}"), present)?;
        }
        assert_eq!(agent.metrics()?.sum("lost_total", &[]), 0.0);
        Ok(())
    });
}

#[test]
fn unknown_methods_and_failing_stats_are_counted_but_not_reported() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let polish = rig.kubelet.call::<_, Empty>("/csi.v1.Node/NodePolishVolume", Empty {});
        refusal(polish, Code::Unimplemented)?;
        refusal(rig.kubelet.stats(&Volume::new("absent")?), Code::Internal)?;
        rig.await_calls("NodePolishVolume", "Unimplemented", 1)?;
        rig.await_calls("NodeGetVolumeStats", "Internal", 1)?;
        rig.assert_quiet()
    });
}

#[test]
fn two_drivers_with_the_same_socket_name_are_told_apart() {
    isolated(|node| {
        let rig = Rig::start(node)?;
        let other = DriverSpec::new("files.example.org").start(node)?;
        for kubelet in [&rig.kubelet, &other.kubelet(), &rig.kubelet] {
            let Empty {} = kubelet.call("/csi.v1.Identity/Probe", Empty {})?;
        }
        rig.await_calls("Probe", "OK", 2)?;
        rig.agent.await_metric(
            "csi_calls_total",
            &[("driver", &other.name), ("method", "Probe")],
            1,
        )
    });
}

#[expect(unsafe_code, reason = "no crate in use wraps this syscall")]
fn make_read_only(path: &CStr) -> nix::Result<()> {
    let attributes: [u64; 4] = [MOUNT_ATTR_RDONLY, 0, 0, 0];
    let (pointer, size) = (attributes.as_ptr(), size_of_val(&attributes));
    // SAFETY: the kernel reads the string and `size` bytes, laid out as its `mount_attr`.
    let result = unsafe { syscall(SYS_mount_setattr, AT_FDCWD, path.as_ptr(), 0, pointer, size) };
    Errno::result(result).map(drop)
}

#[test]
fn every_mount_syscall_is_counted_whoever_makes_it() {
    isolated(|node| {
        let agent = Mountscope::locate(node, None)?.start(&[])?;
        let path = c"/run/scratch";
        fs::create_dir(path.to_str()?)?;
        let context = fsopen("tmpfs", FsOpenFlags::empty())?;
        fsconfig_create(&context)?;
        let tree = fsmount(&context, FsMountFlags::empty(), MountAttrFlags::empty())?;
        move_mount(tree, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
        fspick(CWD, path, FsPickFlags::empty())?;
        open_tree(CWD, path, OpenTreeFlags::OPEN_TREE_CLONE)?;
        make_read_only(path)?;
        mount_bind(path, path)?;
        unmount(path, UnmountFlags::empty())?;

        let names =
            "fsopen fsconfig fsmount move_mount fspick open_tree mount_setattr mount umount2";
        for name in names.split(' ') {
            let labels = [("syscall", name), ("errno", "OK")];
            wait::until(name, || Ok(agent.metrics()?.sum("mount_syscalls_total", &labels) > 0.0))?;
        }
        Ok(())
    });
}

#[test]
fn records_that_overflow_the_ring_are_counted_and_later_calls_are_still_explained() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let padding = PathRequest { volume_id: "x".repeat(1 << 20), path: "/".into() };
        rig.agent.process.freeze()?;
        for _ in 0..16 {
            let _: Stats = rig.kubelet.call("/csi.v1.Node/NodeGetVolumeStats", padding.clone())?;
        }
        rig.agent.process.signal(Signal::SIGCONT)?;
        wait::until("the loss", || Ok(rig.agent.metrics()?.sum("lost_total", &[]) > 0.0))?;

        rig.assert_quiet()?;
        let volume = founding::partitioned(node, "split", Lookup::Path)?;
        rig.failed_mount(&volume, "partitioned_device").map(drop)
    });
}
