//! Nomad's paths and habits. It gives a plugin paths in the plugin's own container.

use std::time::Duration;

use super::{Orchestrator, VolumePath};
use crate::paths::{ancestors, file_name, parent};
use crate::remedy::{Irreversible, Remedy, change, inspect, remedy};
use crate::shell::{NAMESPACE, NOMAD_VOLUME, sh};

fn register_again(correction: &str) -> Remedy {
    let steps = Irreversible {
        protect: change("Save the volume's definition, whose ExternalID is what finds its data.")
            .run(sh!(
                "nomad volume status -type csi -json -namespace {} {} > volume.json",
                NAMESPACE,
                NOMAD_VOLUME
            )),
        prepare: remedy![
            change(format!(
                "Have its specification ready as volume.hcl, with the same namespace, secrets and \
                 external_id. In it, {correction}."
            )),
            change("Stop the jobs that use the volume."),
        ],
        check: inspect("Go on only once no allocation uses it.").run(sh!(
            "nomad volume status -type csi -namespace {} {}",
            NAMESPACE,
            NOMAD_VOLUME
        )),
        text: "Deregister the volume. Do not delete it, which destroys the data.".into(),
        command: Some(sh!("nomad volume deregister -namespace {} {}", NAMESPACE, NOMAD_VOLUME)),
        afterwards: remedy![
            change("Register it again.").run(sh!("nomad volume register volume.hcl")),
            change("Start the jobs."),
        ],
        otherwise: inspect(format!(
            "Only if you know the volume's definition to be wrong, register it again and \
             {correction}. \"Recreating a volume's definition\" in mountscope's manual has the \
             steps that keep its data."
        )),
    };
    steps.into()
}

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

    fs_type_setting: "fs_type of the volume",
    secrets_setting: "the secrets block of the volume",
    privileged_setting: "privileged = true in its task's config, which the client must allow",
    redefine_volume: register_again,
    change_mount_options: |correction| {
        change(format!(
            "In the mount_flags of the job's volume block, or of the volume, {correction}."
        ))
        .into()
    },
    how_to_share_directory: |_| {
        "Run the plugin's task as privileged, check stage_publish_base_dir in its csi_plugin block, and make \
         sure that the client's data directory is on a shared mount."
            .to_owned()
    },
    follow_mounts_setting: "the propagation rslave",
};

/// Whether it is where a client keeps a plugin's mounts: `csi/TYPE/PLUGIN` in its state directory.
pub fn is_plugin_directory(path: &str) -> bool {
    let mut above = path.rsplit('/').skip(1);
    matches!((above.next(), above.next()), (Some("node" | "monolith"), Some("csi")))
}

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
