//! Nomad's paths and habits. It gives a plugin paths in the plugin's own container.

use std::time::Duration;

use super::{Orchestrator, VolumePath};
use crate::paths::{ancestors, file_name, parent};

pub(super) static NOMAD: Orchestrator = Orchestrator {
    parse,
    name: |path, names| {
        (names.nomad_volume, names.allocation) = (path.name.into(), path.workload.into());
    },
    has_socket: |socket| socket.contains("/csi/plugins/"),
    // Its back-off grows to an hour, but nothing on the node shows that a job was stopped or has moved.
    // This covers a job's first four waits, and is shorter than the time after which a failure pages.
    no_retry_after: Duration::from_secs(270),
    replaces_workloads: true,
    mount_options_setting: "mount_flags of the volume",
    fs_type_setting: "fs_type of the volume",
    secrets_setting: "the secrets block of the volume",
    privileged_setting: "privileged = true in its task's config, which the client must allow",
    how_to_change_volume: "save the volume's specification and its external_id, and stop the jobs \
        that use it. Run nomad volume deregister (not delete, which destroys the data), and \
        register the volume again, corrected, in the same namespace and with the same \
        external_id.",
    how_to_share_directory: |_| {
        "Run the plugin's task as privileged, check stage_publish_base_dir in its csi_plugin block, and make \
         sure that the client's data directory is on a shared mount."
            .to_owned()
    },
    follow_mounts_setting: "the propagation rslave",
};

/// A mount point's last part is like `rw-file-system-single-node-writer`.
pub fn parse(path: &str) -> Option<VolumePath<'_>> {
    let is_usage = |directory: &&str| {
        let name = file_name(directory);
        name.strip_prefix("rw-").or(name.strip_prefix("ro-")).is_some_and(|mode| {
            mode.starts_with("file-system-") || mode.starts_with("block-device-")
        })
    };
    let mount_point = ancestors(path).filter(is_usage).last()?;
    let mut above = ancestors(mount_point).skip(1);
    let (name, middle) = (file_name(above.next()?), above.next()?);
    let below = |top| VolumePath { root: parent(top), mount_point, name, ..VolumePath::default() };
    match (above.next().map(|top| (top, file_name(top))), file_name(middle)) {
        (Some((top, "per-alloc")), workload) => Some(VolumePath { workload, ..below(top) }),
        (Some((top, "staging")), namespace) => Some(VolumePath { namespace, ..below(top) }),
        // Before Nomad 1.8 the namespace was not in the path.
        (_, "staging") => Some(below(middle)),
        _ => None,
    }
}
