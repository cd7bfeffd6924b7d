//! An iSCSI target. tgt runs in user space, so the kernel's log has only the initiator's lines.

use std::net::TcpStream;

use anyhow::Result;

use crate::scene::Scene;
use crate::{host, remedy};

pub const IQN: &str = "iqn.2001-04.org.example:array";
pub const PORTAL: &str = "127.0.0.2:3260";
pub const SECOND_PORTAL: &str = "127.0.0.3:3260";
pub const CHAP_USER: &str = "initiator-seven";
pub const CHAP_SECRET: &str = "kxq81mzt04vbw3";
/// tgt makes it from the numbers of the target and the LUN, both 1.
pub const WWID: &str = "360000000000000000e00000000010001";

const MEBIBYTES: u64 = 8;

fn admin(arguments: &str) -> Result<()> {
    host::run(&format!("tgtadm --lld iscsi {arguments}")).map(drop)
}

/// Serves one target with a blank LUN 1, and gives that LUN's image.
pub fn start(scene: &mut Scene, portals: &[&str]) -> Result<String> {
    let listen: Vec<_> = portals.iter().map(|portal| format!("portal={portal}")).collect();
    let line = format!("tgtd --foreground --nr_iothreads 1 --iscsi {}", listen.join(","));
    scene.daemon(&line, || {
        TcpStream::connect(portals[0]).is_ok() && admin("--op show --mode sys").is_ok()
    })?;
    add_target(1, IQN)?;
    let image = host::image("lun-1", MEBIBYTES)?;
    map_lun(1, 1, &image).map(|()| image)
}

pub fn add_target(target: u32, iqn: &str) -> Result<()> {
    admin(&format!("--op new --mode target --tid {target} --targetname {iqn}"))?;
    admin(&format!("--op bind --mode target --tid {target} --initiator-address ALL"))
}

pub fn map_lun(target: u32, lun: u32, image: &str) -> Result<()> {
    admin(&format!(
        "--op new --mode logicalunit --tid {target} --lun {lun} --backing-store {image}"
    ))
}

/// An image with data that is not mapped yet.
pub fn spare_image() -> Result<String> {
    let image = host::image("spare", MEBIBYTES)?;
    remedy::format(&image).map(|()| image)
}

/// Grows LUN 1. tgt reads an image's size only when it opens it.
pub fn grow(mebibytes: u64) -> Result<()> {
    let image = "/run/images/lun-1";
    host::run(&format!("truncate -s {mebibytes}M {image}"))?;
    admin(&format!("--op update --mode logicalunit --tid 1 --lun 1 --params online=0,path={image}"))
}

pub fn add_portal(portal: &str) -> Result<()> {
    admin(&format!("--op new --mode portal --param portal={portal}"))
}

pub fn require_chap() -> Result<()> {
    admin(&format!("--op new --mode account --user {CHAP_USER} --password {CHAP_SECRET}"))?;
    admin(&format!("--op bind --mode account --tid 1 --user {CHAP_USER}"))
}
