//! iSCSI with open-iscsi, driven as csi-lib-iscsi drives it.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use test_node::kubelet::Volume;
use test_node::plugin::{Prelude, Quirks};

use crate::driver::{
    self, SHORT_TIMEOUT, ask, attaching, await_link, must, script, unless_present,
};
use crate::scene::Scene;
use crate::servers::tgt::{self, CHAP_SECRET, CHAP_USER, IQN, PORTAL, SECOND_PORTAL};
use crate::{host, remedy};

/// With the defaults, a login to a closed port takes two minutes.
const CONFIG: &str = "node.startup = manual\n\
                      node.session.initial_login_retry_max = 1\n\
                      node.conn[0].timeo.login_timeout = 5\n\
                      discovery.sendtargets.reopen_max = 1\n";

/// How the plugin reaches one LUN through one portal.
#[derive(Clone, Copy)]
pub struct Login {
    pub portal: &'static str,
    pub iqn: &'static str,
    pub lun: u32,
    pub discovers: bool,
    /// Of the node record.
    pub settings: &'static [(&'static str, &'static str)],
    pub timeout: Duration,
}

impl Login {
    pub fn at(portal: &'static str) -> Self {
        let timeout = driver::device_timeout();
        Self { portal, iqn: IQN, lun: 1, discovers: false, settings: &[], timeout }
    }

    fn with_chap() -> Self {
        let settings = &[
            ("node.session.auth.authmethod", "CHAP"),
            ("node.session.auth.username", CHAP_USER),
            ("node.session.auth.password", "{secret:node.session.auth.password}"),
        ];
        Self { settings, ..Self::at(PORTAL) }
    }

    pub fn link(self) -> String {
        format!("/dev/disk/by-path/ip-{}-iscsi-{}-lun-{}", self.portal, self.iqn, self.lun)
    }

    pub fn steps(self) -> Prelude {
        let Self { portal, iqn, .. } = self;
        let record = format!("iscsiadm -m node -T {iqn} -p {portal}");
        let create = match self.discovers {
            true => format!("iscsiadm -m discovery -t sendtargets -p {portal}"),
            false => format!("{record} -o new"),
        };
        let changes: String =
            self.settings.iter().map(|(name, value)| format!(" -n {name} -v {value}")).collect();
        let mut steps = vec![ask("iscsiadm -m session"), must(&create)];
        steps.extend((!changes.is_empty()).then(|| must(&format!("{record} -o update{changes}"))));
        steps.extend([must(&format!("{record} --login")), await_link(self.link(), self.timeout)]);
        unless_present(self.link(), steps)
    }

    pub fn logout(self) -> Prelude {
        must(&format!("iscsiadm -m node -T {} --logout", self.iqn))
    }

    pub fn quirks(self) -> Quirks {
        attaching(vec![self.steps()], self.link(), self.logout())
    }

    pub fn volume(self, name: &str) -> Result<Volume> {
        let lun = self.lun.to_string();
        let context = [("targetPortal", self.portal), ("iqn", self.iqn), ("lun", &lun)];
        let volume = driver::volume(name, &context)?;
        script(&volume, self.quirks())?;
        Ok(volume)
    }
}

fn configure(scene: &mut Scene) -> Result<()> {
    scene.defer("rm -rf /etc/iscsi/nodes /etc/iscsi/send_targets");
    host::write("/etc/iscsi/initiatorname.iscsi", "InitiatorName=iqn.2001-04.org.example:node\n")?;
    host::write("/etc/iscsi/iscsid.conf", CONFIG)
}

fn start_iscsid(scene: &mut Scene) -> Result<()> {
    let listens =
        || fs::read_to_string("/proc/net/unix").is_ok_and(|all| all.contains("@ISCSIADM"));
    // Its service's unit loads this, and iscsid does not start without.
    host::run("modprobe scsi_transport_iscsi")?;
    scene.daemon("iscsid --foreground", listens)?;
    scene.defer("iscsiadm -m node --logout");
    Ok(())
}

/// Starts the target and the initiator's daemon, and gives the image of LUN 1.
pub fn start(scene: &mut Scene, portals: &[&str]) -> Result<String> {
    configure(scene)?;
    let image = tgt::start(scene, portals)?;
    start_iscsid(scene)?;
    Ok(image)
}

fn with_chap_secret(volume: Volume, secret: &str) -> Volume {
    driver::with_secret(volume, "node.session.auth.password", secret)
}

pub fn a_healthy_life_with_chap(scene: &mut Scene) -> Result<()> {
    start(scene, &[PORTAL])?;
    tgt::require_chap()?;
    let volume = Login { discovers: true, ..Login::with_chap() }.volume("chap")?;
    scene.quiet_life(&with_chap_secret(volume, CHAP_SECRET))
}

pub fn no_iscsid(scene: &mut Scene) -> Result<()> {
    configure(scene)?;
    tgt::start(scene, &[PORTAL])?;
    let volume = Login::at(PORTAL).volume("no-iscsid")?;
    let event = scene.failed_mount(&volume, "node_service_down")?;
    scene.check_summary_names(&event, &["iscsid"]);
    start_iscsid(scene)?;
    scene.recovers(&volume, &event)
}

pub fn a_wrong_chap_secret(scene: &mut Scene) -> Result<()> {
    remedy::format(&start(scene, &[PORTAL])?)?;
    tgt::require_chap()?;
    let volume = with_chap_secret(Login::with_chap().volume("wrong-chap")?, "p3vn58ycj16sfa");
    let event = scene.failed_mount(&volume, "access_denied")?;
    scene.follow("access_denied", (volume, event), |reader, volume| {
        reader.does("CHAP user and secret", || driver::correct_secret(volume, CHAP_SECRET))
    })
}

fn a_portal_that_refuses(scene: &mut Scene, discovers: bool) -> Result<()> {
    remedy::format(&start(scene, &[PORTAL])?)?;
    let volume = Login { discovers, ..Login::at(SECOND_PORTAL) }.volume("refused")?;
    let event = scene.failed_mount(&volume, "server_unreachable")?;
    SECOND_PORTAL.split(':').for_each(|part| scene.check_summary_names(&event, &[part]));
    scene.follow("server_unreachable", (volume, event), |reader, _| {
        reader.does("the server is up", || tgt::add_portal(SECOND_PORTAL))
    })
}

pub fn a_portal_that_refuses_discovery(scene: &mut Scene) -> Result<()> {
    a_portal_that_refuses(scene, true)
}

pub fn a_portal_that_refuses_the_login(scene: &mut Scene) -> Result<()> {
    a_portal_that_refuses(scene, false)
}

pub fn an_unknown_target(scene: &mut Scene) -> Result<()> {
    start(scene, &[PORTAL])?;
    let login = Login { iqn: "iqn.2001-04.org.example:gone", ..Login::at(PORTAL) };
    let volume = login.volume("unknown-target")?;
    let event = scene.failed_mount(&volume, "session_failed")?;
    scene.follow("session_failed", (volume, event), |reader, _| {
        reader.does("the target exists", || {
            tgt::add_target(2, login.iqn)?;
            tgt::map_lun(2, 1, &tgt::spare_image()?)
        })
    })
}

pub fn no_transport_module(scene: &mut Scene) -> Result<()> {
    host::make_unloadable("iscsi_tcp")?;
    remedy::format(&start(scene, &[PORTAL])?)?;
    let volume = Login::at(PORTAL).volume("no-iscsi-tcp")?;
    let event = scene.failed_mount(&volume, "module_missing")?;
    scene.check_summary_names(&event, &["iscsi_tcp"]);
    scene.follow("module_missing", (volume, event), remedy::load_the_module)
}

pub fn a_lun_that_is_not_mapped(scene: &mut Scene) -> Result<()> {
    start(scene, &[PORTAL])?;
    let login = Login { lun: 2, timeout: SHORT_TIMEOUT, ..Login::at(PORTAL) };
    let volume = login.volume("unmapped")?;
    let event = scene.failed_mount(&volume, "device_missing")?;
    scene.follow("device_missing", (volume, event), |reader, _| {
        reader.does("attach or map", || tgt::map_lun(1, login.lun, &tgt::spare_image()?))?;
        reader.runs("Rescan")?;
        host::await_path(login.link())
    })
}

pub fn a_disk_without_its_link(scene: &mut Scene) -> Result<()> {
    remedy::format(&start(scene, &[PORTAL])?)?;
    let (record, link) = (
        format!("iscsiadm -m node -T {IQN} -p {PORTAL}"),
        format!("/dev/disk/by-id/scsi-{}", tgt::WWID),
    );
    host::run_all(&[&format!("{record} -o new"), &format!("{record} --login")])?;
    host::await_path(&link)?;
    host::run_all(&["udevadm settle", &format!("rm {link}")])?;
    let volume = driver::volume("unlinked", &[("wwid", tgt::WWID)])?.flag("ro");
    script(&volume, Quirks { device: Some(link.into()), ..Quirks::default() })?;
    let event = scene.failed_mount(&volume, "device_missing")?;
    scene.follow("device_missing", (volume, event), |reader, _| {
        reader.runs("make its links again")?;
        reader.skips("mount the node's /dev")
    })
}
