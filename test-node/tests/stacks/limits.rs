//! Limits of the whole machine, which only a guest's may be changed.

use std::fs;

use anyhow::Result;

use crate::scene::Scene;
use crate::{driver, host, remedy};

pub fn no_more_mounts(scene: &mut Scene) -> Result<()> {
    let mut volume = driver::volume("last", &[])?;
    let device = scene.loop_device(8)?;
    remedy::format(&device)?;
    volume.publish_context.insert("devicePath".into(), device);
    scene.start_neighbour()?;
    let limit = fs::read_to_string("/proc/sys/fs/mount-max")?;
    scene.defer(&format!("sysctl -w fs.mount-max={limit}"));
    let mounts = fs::read_to_string("/proc/self/mountinfo")?.lines().count();
    host::run(&format!("sysctl -w fs.mount-max={mounts}"))?;
    let event = scene.failed_mount(&volume, "mount_limit_reached")?;
    scene.follow("mount_limit_reached", (volume, event), |reader, _| {
        reader.skips("fix what makes them")?;
        reader.skips("reboot it")
    })
}
