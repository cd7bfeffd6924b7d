//! Many calls in flight on one plugin.

use anyhow::Result;
use test_node::agent::Step;
use test_node::founding;
use test_node::kubelet::{Kubelet, Volume};
use test_node::node::Node;
use test_node::plugin::{Lookup, MountApi};

use crate::harness::*;

/// Cycles of 4, 3 and 5, so that causes, lookups and mount APIs meet in every pairing.
fn mixed_volume(node: &Node, index: usize) -> Result<(Volume, Option<&'static str>)> {
    let name = format!("data{index}");
    let lookup = [Lookup::Path, Lookup::ById, Lookup::Lun][index % 3];
    let (volume, cause) = match index % 4 {
        0 => (founding::blank_read_only(node, &name, lookup)?, Some("unformatted_read_only")),
        1 => (founding::partitioned(node, &name, lookup)?, Some("partitioned_device")),
        _ => (Volume::new(&name)?.on(node.image(16)?.attach()?, lookup)?, None),
    };
    let mount_api = if index % 5 < 2 { MountApi::New } else { MountApi::Helper };
    Ok((volume.quirk(|q| q.mount_api = mount_api), cause))
}

fn names_volume(step: &Step, volume: &Volume, kubelet: &Kubelet) -> bool {
    let Step { args, output, source, target, options, text: line, .. } = step;
    let words = format!("{args:?} {output} {source} {target} {options} {line}");
    let device = volume.device().trim_start_matches("/dev/");
    [device, &volume.id, &text(&kubelet.staging_path(volume))]
        .iter()
        .any(|name| mentions(&words, name))
}

#[test]
fn forty_volumes_staged_at_once_get_their_own_steps_and_cause() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let volumes = (0..40).map(|index| mixed_volume(node, index)).collect::<Result<Vec<_>>>()?;
        let calls: Vec<_> =
            volumes.iter().map(|(volume, _)| rig.kubelet.begin(Kubelet::stage, volume)).collect();
        for (call, (volume, cause)) in calls.into_iter().zip(&volumes) {
            assert_eq!(finish(call).is_err(), cause.is_some(), "{}", volume.pv);
        }

        for (volume, cause) in &volumes {
            let Some(cause) = cause else { continue };
            let event = rig.first_event(volume, "failed", cause)?;
            assert!(names_volume(event.exec("blkid")?, volume, &rig.kubelet), "{}", event.line);
            if *cause == "partitioned_device" {
                let is_new = volume.quirks.mount_api == MountApi::New;
                event.syscall(if is_new { "fsconfig" } else { "mount" }, Some("EINVAL"))?;
            }
            for (other, _) in volumes.iter().filter(|(other, _)| other.id != volume.id) {
                let stray = event.steps.iter().find(|step| names_volume(step, other, &rig.kubelet));
                assert!(stray.is_none(), "{} has {}'s {stray:?}", volume.pv, other.pv);
            }
        }
        rig.await_calls("NodeStageVolume", "OK", 20)?;
        assert_eq!(rig.settled_events()?.len(), 20);
        assert_eq!(rig.agent.metrics()?.sum("lost_total", &[]), 0.0);
        Ok(())
    });
}
