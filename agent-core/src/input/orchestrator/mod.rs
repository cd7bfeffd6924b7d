//! All that differs between orchestrators: what their paths mean, and how they retry.

pub mod kubelet;
pub mod nomad;

use std::time::Duration;

use crate::api;
use crate::csi::Request;
use crate::remedy::Remedy;

pub struct Orchestrator {
    /// Reads a path at or below a volume's mount point.
    parse: fn(&str) -> Option<VolumePath<'_>>,
    /// Enters the names that such a path gives.
    name: fn(&VolumePath, &mut api::Volume),
    /// Whether it runs the plugin on this socket. This decides for calls that have no path.
    has_socket: fn(&str) -> bool,
    /// A failure that is not tried again for this long is over.
    pub no_retry_after: Duration,
    /// After a failure it unmounts at once, and tries again with a new workload. So an unmount
    /// does not show that the volume is unwanted, and NotFound is a good answer to one.
    pub replaces_workloads: bool,
    /// Where a user sets these, for advice.
    pub fs_type_setting: &'static str,
    pub secrets_setting: &'static str,
    pub privileged_setting: &'static str,
    /// Gives a volume another type or parameter, as the words say, and keeps its data.
    pub(crate) redefine_volume: fn(&str) -> Remedy,
    /// Gives it other mount options, as the words say.
    pub(crate) change_mount_options: fn(&str) -> Remedy,
    /// How to give a plugin the orchestrator's directory, so that its mounts get out.
    pub how_to_share_directory: fn(&str) -> String,
    /// The setting by which any other container gets the node's later mounts and unmounts.
    pub follow_mounts_setting: &'static str,
}

/// The last one takes whatever no other claims.
static ALL: [&Orchestrator; 2] = [&nomad::NOMAD, &kubelet::KUBELET];

/// What a volume's path says. Parts that it does not give are empty.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct VolumePath<'a> {
    /// The orchestrator's directory, as the path spells it.
    pub root: &'a str,
    /// The path as far as the volume's mount point.
    pub mount_point: &'a str,
    /// The orchestrator's name for the volume. The request has the storage provider's.
    pub name: &'a str,
    pub namespace: &'a str,
    /// A pod's UID or an allocation's id. A staging path has none.
    pub workload: &'a str,
    /// The CSI driver, which only kubelet's staging paths give.
    pub driver: &'a str,
    /// kubelet's volume plugin, such as `kubernetes.io~nfs`, or `subPath`.
    pub plugin: &'a str,
}

/// Of two readings, the outer one counts: a tenant can make any path inside a volume.
fn read(path: &str) -> Option<(&'static Orchestrator, VolumePath<'_>)> {
    let readings = ALL.into_iter().filter_map(|own| Some((own, (own.parse)(path)?)));
    readings.min_by_key(|(_, volume)| volume.mount_point.len())
}

pub fn parse(path: &str) -> Option<VolumePath<'_>> {
    read(path).map(|(_, volume)| volume)
}

/// A path without kubelet's root, which may be reached by several names.
pub fn place(path: &str) -> &str {
    &path[kubelet::parse(path).map_or(0, |volume| volume.root.len())..]
}

/// A request's volume, as its orchestrator knows it.
#[derive(Clone)]
pub struct VolumeRef {
    pub orchestrator: &'static Orchestrator,
    pub names: api::Volume,
    /// What keeps the incidents of one volume apart: a pod's UID, or the node that it is attached to.
    pub workload: String,
    /// The directory that goes when the workload does.
    pub workload_directory: Option<String>,
}

impl VolumeRef {
    pub fn new(request: &Request, socket: &str) -> Self {
        let by_socket = || ALL.into_iter().find(|own| (own.has_socket)(socket));
        let reading = read(&request.path);
        let orchestrator = reading.map(|(own, _)| own).or_else(by_socket);
        let orchestrator = orchestrator.unwrap_or(&kubelet::KUBELET);
        let mut path = reading.map(|(_, path)| path).unwrap_or_default();
        let staging = parse(&request.staging).unwrap_or_default();
        let namespaces = [&request.namespace, path.namespace, staging.namespace];
        path.namespace = namespaces.into_iter().find(|name| !name.is_empty()).unwrap_or_default();
        let mut names = api::Volume {
            id: request.volume_id.clone(),
            pvc: request.claim.clone(),
            pod: request.pod.clone(),
            namespace: path.namespace.to_owned(),
            ..api::Volume::default()
        };
        (orchestrator.name)(&path, &mut names);
        let is_lasting = !path.workload.is_empty() && !orchestrator.replaces_workloads;
        let workload = if is_lasting { path.workload } else { &request.node }.to_owned();
        let workload_directory = is_lasting.then(|| kubelet::pod_directory(&path));
        Self { orchestrator, names, workload, workload_directory }
    }
}

#[cfg(test)]
mod tests {
    use super::kubelet::CSI_PLUGIN;
    use super::*;

    fn parts(path: &str) -> Option<[&str; 5]> {
        parse(path).map(|own| [own.root, own.workload, own.name, own.driver, own.plugin])
    }

    #[test]
    fn reads_both_staging_layouts_targets_and_block_paths() {
        let csi = CSI_PLUGIN;
        for (path, expected) in [
            ("/k/plugins/kubernetes.io/csi/d.io/ab12/globalmount", ["/k", "", "", "d.io", csi]),
            ("/k/plugins/kubernetes.io/csi/pv/pv-1/globalmount", ["/k", "", "pv-1", "", csi]),
            ("/k/plugins/kubernetes.io/csi/volumeDevices/publish/p/u", ["/k", "u", "p", "", csi]),
            ("/pods/k/pods/u/volumes/kubernetes.io~csi/p/mount", ["/pods/k", "u", "p", "", csi]),
            ("/k/pods/u/volumes/kubernetes.io~nfs/p", ["/k", "u", "p", "", "kubernetes.io~nfs"]),
            ("/k/pods/u/volume-subpaths/p/app/0", ["/k", "u", "p", "", "subPath"]),
        ] {
            assert_eq!(parts(path), Some(expected), "{path}");
            assert_eq!(parse(path).unwrap().mount_point, path);
        }
        assert_eq!(parts("/k/pods/u/volumes/kubernetes.io~csi/p"), None);
        assert_eq!(parts("/k/pods/u/volumes/kubernetes.io~nfs/"), None);
    }

    #[test]
    fn reads_nomads_paths_with_and_without_a_namespace() {
        for (directory, expected) in [
            ("/local/csi/staging/prod/db", ["/local/csi", "prod", "db", ""]),
            ("/csi/staging/db", ["/csi", "", "db", ""]),
            ("/local/csi/per-alloc/a1/db", ["/local/csi", "", "db", "a1"]),
        ] {
            let path = format!("{directory}/rw-file-system-single-node-writer");
            let read = parse(&path).map(|own| [own.root, own.namespace, own.name, own.workload]);
            assert_eq!(read, Some(expected));
            assert!(parse(directory).is_none());
        }
    }

    #[test]
    fn a_tenants_directories_do_not_pass_for_kubelets() {
        let mount = "/k/plugins/kubernetes.io/csi/d/h/globalmount";
        let inside = format!("{mount}/pods/x/volumes/kubernetes.io~nfs/y");
        assert_eq!(parse(&inside).unwrap().mount_point, mount);
    }
}
