//! What is unusual but allowed, and must give the right answer.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::Result;
use prost::Message;
use rustix::mount::{MountFlags, UnmountFlags, mount, mount_bind, unmount};
use test_node::agent::Mountscope;
use test_node::csi::{Empty, VolumeCapability};
use test_node::kubelet::Volume;
use test_node::node::{DriverSpec, KUBELET_ROOT};
use test_node::plugin::{MountApi, Prelude};
use tonic::Code;

use crate::support::*;

/// Publishes a volume that is mounted and one that is not. Only the second may be reported.
fn assert_tells_mounted_from_missing(rig: &mut Rig, name: &str) -> Result<Volume> {
    let healthy = memory_volume(name)?;
    let hollow = memory_volume(name)?.quirk(|q| q.publish_mounts_nothing = true);
    rig.kubelet.mount(&healthy)?;
    rig.kubelet.mount(&hollow)?;
    let event = rig.first_event(&hollow, "failed", "mount_missing")?;
    assert_eq!(event.call()?.path, text(&rig.kubelet.target_path(&hollow)));
    assert_eq!((&event.volume.pv, &event.volume.pod_uid), (&hollow.pv, &hollow.pod_uid));
    assert_eq!(rig.settled_events()?.len(), 1);
    Ok(healthy)
}

#[test]
fn paths_with_spaces_accents_and_backslashes() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        assert_tells_mounted_from_missing(&mut rig, r"données de l'été \040 数据").map(drop)
    });
}

#[test]
fn paths_and_output_that_are_not_utf8() {
    isolated_from_storms(|node| {
        let latin = OsStr::from_bytes(b"donn\xe9es");
        let script = r"printf 'acc\350s refus\351'; exit 3";
        let mut rig =
            Rig::with(node, &DriverSpec::default().with_program("arrayctl", script), &[])?;
        let unrelated = Path::new("/run").join(latin);
        fs::create_dir(&unrelated)?;
        mount_bind(&unrelated, &unrelated)?;
        assert_tells_mounted_from_missing(&mut rig, "plain")?;

        let event = rig.failed_mount(&volume_needing(node, &["arrayctl"])?, "helper_failed")?;
        assert_eq!(event.exec("arrayctl")?.output, "acc\u{fffd}s refus\u{fffd}");

        // A CSI request cannot hold such a path, but kubelet's own mounts can.
        let [good, bad] = [Volume::new("good")?, Volume::new("bad")?];
        for (pod, fs_type) in [(&good, "tmpfs"), (&bad, "moonfs")] {
            let folder = rig.kubelet.pod_folder(pod).join("volumes/kubernetes.io~nfs").join(latin);
            fs::create_dir_all(&folder)?;
            let mounted = mount("none", &folder, fs_type, MountFlags::empty(), None);
            assert_eq!(mounted.is_ok(), fs_type == "tmpfs");
        }
        let event = rig.agent.await_event("the mount", |e| e.volume.pod_uid == bad.pod_uid)?;
        assert_verdict(&event, "failed", "filesystem_unsupported");
        assert_eq!(rig.settled_events()?.len(), 3);
        Ok(())
    });
}

#[test]
fn a_kubelet_root_that_is_a_symlink() {
    isolated(|node| {
        let real = "/run/large-disk";
        fs::create_dir(real)?;
        mount_bind(KUBELET_ROOT, real)?;
        unmount(KUBELET_ROOT, UnmountFlags::empty())?;
        fs::remove_dir_all(KUBELET_ROOT)?;
        symlink(real, KUBELET_ROOT)?;

        let mut rig = Rig::start(node)?;
        let healthy = assert_tells_mounted_from_missing(&mut rig, "linked")?;
        rig.restart_agent(|_| Ok(()))?;
        let sticky = memory_volume("sticky")?.quirk(|q| q.never_unmounts = true);
        rig.kubelet.mount(&sticky)?;
        rig.kubelet.unmount(&healthy)?;
        rig.kubelet.unpublish(&sticky)?;
        rig.first_event(&sticky, "failed", "still_mounted")?;
        assert!(rig.settled_events()?.iter().all(|event| event.volume.id != healthy.id));
        Ok(())
    });
}

#[test]
fn four_kibibytes_of_options_with_quoted_commas() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        for mount_api in [MountApi::Classic, MountApi::Helper, MountApi::New] {
            let mut volume = memory_volume("wordy")?.quirk(|q| q.mount_api = mount_api);
            // Just short of the page that mount(2) takes.
            volume.mount_flags = vec!["nr_inodes=1000000".into(); 222];
            let volume = volume.flag(r#"turbo="c1,c2""#).flag(r#"password="Open,Sesame""#);
            let event = rig.failed_mount(&volume, "bad_mount_option")?;
            assert_summary_names(&event, "turbo");
            assert!(
                !event.line.contains("Sesame") && event.line.len() < 32 << 10,
                "{}",
                event.line
            );
        }
        Ok(())
    });
}

/// A stage request as a later version of CSI might send it.
#[derive(Clone, Message)]
struct LaterStageRequest {
    #[prost(string, tag = "1")]
    volume_id: String,
    #[prost(string, tag = "3")]
    staging_target_path: String,
    #[prost(message, optional, tag = "4")]
    volume_capability: Option<VolumeCapability>,
    #[prost(string, tag = "7")]
    text: String,
    #[prost(sint64, repeated, tag = "8")]
    numbers: Vec<i64>,
    #[prost(double, tag = "1000")]
    wide: f64,
    #[prost(float, tag = "536870911")]
    last_possible: f32,
}

#[test]
fn fields_that_a_later_version_of_csi_adds() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let volume = Volume::new("later")?;
        let staging = rig.kubelet.staging_path(&volume);
        fs::create_dir_all(&staging)?;
        let request = LaterStageRequest {
            volume_id: volume.id.clone(),
            staging_target_path: text(&staging),
            volume_capability: Some(volume.capability()),
            text: "unheard-of ".repeat(5000),
            numbers: vec![i64::MIN, 0, i64::MAX],
            wide: 1.5,
            last_possible: -1.5,
        };
        let reply = rig.kubelet.call::<_, Empty>("/csi.v1.Node/NodeStageVolume", request);
        refusal(reply, Code::Internal)?;
        let event = rig.first_event(&volume, "failed", "device_missing")?;
        assert_eq!(event.call()?.path, text(&staging));
        assert!(!event.line.contains("unheard-of"));
        assert_eq!(lost("message")?, 0.0);
        Ok(())
    });
}

#[test]
fn a_vol_data_json_that_is_empty_or_damaged() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let contents: [&[u8]; 4] = [b"", b"{\"volumeHandle\":", b"[]", &[0xff; 1 << 17]];
        let volumes = contents.iter().map(|_| memory_volume("torn")).collect::<Result<Vec<_>>>()?;
        rig.restart_agent(|rig| {
            for (volume, content) in volumes.iter().zip(contents) {
                rig.kubelet.mount(volume)?;
                for path in [rig.kubelet.staging_path(volume), rig.kubelet.target_path(volume)] {
                    fs::write(path.with_file_name("vol_data.json"), content)?;
                }
            }
            Ok(())
        })?;
        // They are mounted and in use, so nothing is wrong yet.
        rig.assert_quiet()?;
        assert!(rig.agent.metrics()?.sum("volumes", &[("state", "published")]) >= 1.0);
        volumes.iter().try_for_each(|volume| rig.kubelet.unmount(volume))?;
        rig.agent.await_metric("volumes", &[], 0)?;
        rig.assert_quiet()
    });
}

#[test]
fn flags_are_taken_as_people_type_them_or_refused_by_name() {
    isolated(|node| {
        let mountscope = Mountscope::locate(node, None)?;
        for (flag, value) in
            [("--stall-after", "soon"), ("--stall-after", "0"), ("--listen", "127.0.0.1:70000")]
        {
            let message = complaint(&mut mountscope.command(&["run", flag, value]), 2)?;
            assert!(message.contains(flag) && message.contains(value), "{message}");
        }

        let flags = ["--stall-after", "0.2", "--listen", "9847"];
        let mut rig = Rig::with(node, &DriverSpec::default(), &flags)?;
        let mut gate = node.gate("held")?;
        let held = memory_volume("held")?.quirk(|q| q.prelude = Some(Prelude::Wait(gate.path())));
        let _call = rig.stage_up_to(&mut gate, &held)?;
        rig.first_event(&held, "stalled", "plugin_stalled").map(drop)
    });
}
