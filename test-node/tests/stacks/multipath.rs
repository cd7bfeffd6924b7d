//! dm-multipath over iSCSI.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use test_node::kubelet::Volume;
use test_node::plugin::{Prelude, Quirks};
use test_node::reader::Reader;
use test_node::wait;

use crate::driver::{self, SHORT_TIMEOUT, ask, attaching, nothing, script};
use crate::hang::abandon_stage;
use crate::iscsi::{self, Login};
use crate::scene::Scene;
use crate::servers::tgt::{IQN, PORTAL, SECOND_PORTAL, WWID};
use crate::{host, remedy};

pub const PORTALS: [&str; 2] = [PORTAL, SECOND_PORTAL];

fn map_link() -> String {
    format!("/dev/disk/by-id/dm-uuid-mpath-{WWID}")
}

fn configure(scene: &mut Scene, find_multipaths: &str) -> Result<()> {
    scene.defer("rm -rf /etc/multipath /etc/multipath.conf");
    let config = format!(
        "defaults {{\n find_multipaths {find_multipaths}\n user_friendly_names yes\n \
         polling_interval 1\n}}\n"
    );
    host::write("/etc/multipath.conf", &config)
}

fn start_multipathd(scene: &mut Scene) -> Result<()> {
    // As its service's unit does.
    host::run("modprobe dm_multipath")?;
    let is_idle = || host::run("multipathd show daemon").is_ok_and(|state| state.contains("idle"));
    scene.daemon("multipathd -d -s", is_idle)?;
    scene.defer("multipath -F");
    Ok(())
}

/// Starts iSCSI and multipathd, and gives the LUN's image.
pub fn start(scene: &mut Scene, portals: &[&str], find_multipaths: &str) -> Result<String> {
    let image = iscsi::start(scene, portals)?;
    configure(scene, find_multipaths)?;
    start_multipathd(scene)?;
    Ok(image)
}

/// Logs in to each portal that answers, and mounts the map.
pub fn through_the_map(logins: &[Login], timeout: Option<Duration>) -> Quirks {
    let tolerant = |login: &Login| Prelude::FirstOf(vec![login.steps(), nothing()]);
    let mut steps: Vec<_> = logins.iter().map(tolerant).collect();
    steps.push(Prelude::AwaitPath { path: map_link().into(), timeout });
    let detach = Prelude::Sequence(vec![ask("multipath -f mpatha"), logins[0].logout()]);
    attaching(steps, map_link(), detach)
}

pub fn volume(name: &str, quirks: Quirks) -> Result<Volume> {
    let context =
        [("targetPortal", PORTAL), ("portals", SECOND_PORTAL), ("iqn", IQN), ("lun", "1")];
    let volume = driver::volume(name, &context)?;
    script(&volume, quirks)?;
    Ok(volume)
}

fn patient() -> Quirks {
    through_the_map(&PORTALS.map(Login::at), Some(driver::device_timeout()))
}

fn impatient() -> Quirks {
    through_the_map(&PORTALS.map(Login::at), Some(SHORT_TIMEOUT))
}

fn add_the_disk(reader: &mut Reader) -> Result<()> {
    ensure!(reader.runs("why multipath skips")?.contains(WWID), "the WWID is not shown");
    reader.skips("If it is blacklisted")?;
    reader.runs("Add only that disk")?;
    host::await_path(map_link())
}

pub fn a_healthy_life(scene: &mut Scene) -> Result<()> {
    start(scene, &PORTALS, "yes")?;
    scene.quiet_life(&volume("two-paths", patient())?)
}

pub fn a_healthy_life_with_a_portal_down(scene: &mut Scene) -> Result<()> {
    start(scene, &[PORTAL], "no")?;
    scene.quiet_life(&volume("one-path", patient())?)
}

pub fn a_plugin_that_waits_for_a_map(scene: &mut Scene) -> Result<()> {
    remedy::format(&start(scene, &PORTALS, "strict")?)?;
    let logins = PORTALS.map(Login::at);
    let volume = volume("waiting", through_the_map(&logins, None))?;
    let has_paths = |_: &_| Ok(logins.iter().all(|login| Path::new(&login.link()).exists()));
    abandon_stage(&scene.rig, &volume, has_paths)?;
    let event = scene.first_event(&volume)?;
    scene.report.node_state("while the plugin waits");
    scene.check_verdict(&event, "stalled", &["multipath_missing"]);
    let kubelet = scene.rig.kubelet.clone();
    scene.follow("multipath_missing", (volume, event), |reader, volume| {
        add_the_disk(reader)?;
        // The abandoned call has the volume's lock until it ends.
        wait::until("a retry to succeed", || Ok(kubelet.stage(volume).is_ok()))
    })
}

pub fn a_plugin_that_gives_up_on_a_map(scene: &mut Scene) -> Result<()> {
    remedy::format(&start(scene, &PORTALS, "strict")?)?;
    let volume = volume("giving-up", impatient())?;
    let event = scene.failed_mount(&volume, "multipath_missing")?;
    scene.follow("multipath_missing", (volume, event), |reader, _| add_the_disk(reader))
}

pub fn no_multipathd(scene: &mut Scene) -> Result<()> {
    iscsi::start(scene, &PORTALS)?;
    configure(scene, "yes")?;
    let volume = volume("no-multipathd", impatient())?;
    let event = scene.failed_mount(&volume, "node_service_down")?;
    scene.check_summary_names(&event, &["multipathd"]);
    start_multipathd(scene)?;
    host::await_path(map_link())?;
    scene.recovers(&volume, &event)
}

pub fn a_mount_of_one_path(scene: &mut Scene) -> Result<()> {
    // With this setting the map appears only once it has both paths.
    let image = start(scene, &PORTALS, "yes")?;
    remedy::format(&image)?;
    let path = Some(Login::at(PORTAL).link().into());
    let volume = volume("bare-path", Quirks { device: path, ..patient() })?;
    let event = scene.failed_mount(&volume, "device_busy")?;
    scene.check(event.advice.contains("mpatha"), &format!("no map in: {}", event.advice));
    let blacklists = event.advice.to_lowercase().contains("blacklist");
    scene.check(!blacklists, &format!("blacklisting would end failover: {}", event.advice));
    scene.follow("device_busy", (volume, event), |reader, volume| {
        reader.does("Make the plugin mount /dev/mapper/mpatha", || script(volume, patient()))
    })
}

/// The driver knows nothing of multipath, as with Longhorn.
pub fn a_map_over_a_single_path(scene: &mut Scene) -> Result<()> {
    let image = start(scene, &[PORTAL], "no")?;
    remedy::format(&image)?;
    let login = Login::at(PORTAL);
    let volume = login.volume("claimed")?;
    // multipathd must win the race for the disk.
    let steps = vec![login.steps(), driver::await_link(map_link(), login.timeout)];
    script(&volume, attaching(steps, login.link(), login.logout()))?;
    let event = scene.failed_mount(&volume, "device_busy")?;
    scene.check_summary_names(&event, &["mpatha"]);
    script(&volume, login.quirks())?;
    scene.follow("device_busy", (volume, event), |reader, _| {
        ensure!(reader.runs("how many paths")?.contains(WWID), "the WWID is not shown");
        let blacklist = format!("blacklist {{\n wwid {WWID}\n}}\n");
        reader.does("blacklist this disk", || host::write("/etc/multipath.conf", &blacklist))
    })?;
    let is_heeded = host::run("multipathd show blacklist")?.contains(WWID);
    ensure!(is_heeded, "multipathd would claim the disk again at its next login");
    Ok(())
}
