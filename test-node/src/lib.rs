//! A throw-away node on which CSI mounts really happen, and really fail.
//!
//! [`node`] makes the namespaces, disks and containers, [`plugin`] is the driver that runs in them,
//! [`kubelet`] calls it, and [`agent`] runs mountscope beside them as a black box.
//! In a [`lab`], a real Kubernetes [`cluster`] or a real [`nomad`] does the calling.

pub mod agent;
pub mod cluster;
pub mod cost;
pub mod founding;
pub mod http2;
pub mod kubelet;
pub mod lab;
pub mod ledger;
pub mod mount_table;
pub mod node;
pub mod nomad;
pub mod plugin;
pub mod process;
pub mod reader;
pub mod services;
pub mod wait;

/// Messages and services generated from `proto/csi.proto`.
#[expect(unused_qualifications, clippy::allow_attributes_without_reason, reason = "generated")]
pub mod csi {
    tonic::include_proto!("csi.v1");
}

/// Whether `MOUNTSCOPE_GUEST_SCENARIOS`, if it is set, has a part of this name.
pub fn is_scenario_wanted(name: &str) -> bool {
    let wanted = std::env::var("MOUNTSCOPE_GUEST_SCENARIOS").unwrap_or_default();
    wanted.split(',').any(|part| name.contains(part))
}
