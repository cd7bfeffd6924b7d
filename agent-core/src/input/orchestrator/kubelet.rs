//! kubelet's paths and habits.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Orchestrator, VolumePath};
use crate::remedy::{Irreversible, Remedy, change, inspect, remedy};
use crate::shell::{CLAIM, NAMESPACE, PV, sh};

const PODS: &str = "/pods/";
pub const CSI_STAGING: &str = "/plugins/kubernetes.io/csi/";
pub const CSI_PLUGIN: &str = "kubernetes.io~csi";
/// Somewhat more than kubelet's longest back-off.
pub const LONGEST_RETRY: Duration = Duration::from_secs(150);
/// The drivers that serve in-tree PVs of AWS, GCE, Azure, OpenStack, vSphere and Portworx.
pub const MIGRATION_DRIVERS: [&str; 7] = [
    "ebs.csi.aws.com",
    "pd.csi.storage.gke.io",
    "disk.csi.azure.com",
    "file.csi.azure.com",
    "cinder.csi.openstack.org",
    "csi.vsphere.vmware.com",
    "pxd.portworx.com",
];
const MAX_KNOWN: usize = 16;

/// A claim that is created with `bind-completed` is taken for bound, and so ends up Lost.
/// `--dry-run` comes first, so that a command that is pasted in part changes nothing. The files get a
/// new directory, or a second try after the deletion would empty the only copies.
fn recreate_pv(correction: &str) -> Remedy {
    let steps = Irreversible {
        protect: change(
            "A PV's source cannot be edited, so recreate the PV. First keep its data, with the \
             reclaim policy Retain.",
        )
        .run(sh!(r#"kubectl patch pv {} -p '{{"spec":{{"persistentVolumeReclaimPolicy":"Retain"}}}}'"#, PV)),
        prepare: remedy![
            change(
                "Stop the claim's pods so that nothing starts them again. Scaling a StatefulSet \
                 down can delete its other claims: save it, and remove it with --cascade=orphan \
                 instead.",
            ),
            inspect(
                "Save the PV with the claim's name and namespace still in claimRef, or another \
                 tenant's claim can take the data.",
            )
            .run(sh!(
                r#"cd "$(mktemp -d recreate.XXXXXX)" && kubectl patch --dry-run=client -o yaml pv {} -p '{{"spec":{{"claimRef":{{"uid":null,"resourceVersion":null}}}}}}' > pv.yaml"#,
                PV
            )),
            inspect("Save the claim.").run(sh!(
                "kubectl annotate --dry-run=client -o yaml -n {} pvc {} pv.kubernetes.io/bind-completed- > claim.yaml",
                NAMESPACE,
                CLAIM
            )),
            change(format!("In pv.yaml, {correction}. Change nothing else.")),
        ],
        check: inspect(
            "Check both files, and go on only if they are whole, the PV says Retain, and the claim is \
             used by <none>.",
        )
        .run(sh!(
            "kubectl create --dry-run=client -f pv.yaml -f claim.yaml && grep 'ReclaimPolicy: Retain' pv.yaml && kubectl describe -f claim.yaml | grep 'Used By: *<none>'"
        )),
        text: "Delete the claim and the PV.".into(),
        command: Some(sh!("kubectl delete -f claim.yaml -f pv.yaml")),
        afterwards: remedy![
            change("Create the PV again.").run(sh!("kubectl create -f pv.yaml")),
            change("Create the claim again.").run(sh!("kubectl create -f claim.yaml")),
            change("Start the workload. The PV stays on Retain until you change that."),
        ],
        otherwise: inspect(format!(
            "Only if you know the PV to be wrong, recreate it and {correction}. \"Recreating a \
             volume's definition\" in mountscope's manual has the steps that keep its data."
        ))
        .run(sh!("kubectl get pv {} -o yaml", PV)),
    };
    steps.into()
}

pub(crate) static KUBELET: Orchestrator = Orchestrator {
    parse,
    name: |path, names| (names.pv, names.pod_uid) = (path.name.into(), path.workload.into()),
    has_socket: |_| true,
    // The sidecars back off for five minutes.
    no_retry_after: Duration::from_mins(10),
    replaces_workloads: false,

    fs_type_setting: "fsType of the PV",
    secrets_setting: "the Secret that the PV names",
    privileged_setting: "privileged: true in its container's securityContext",
    redefine_volume: recreate_pv,
    change_mount_options: |correction| {
        remedy![
            change(format!("In the mountOptions of this volume's PV, {correction}."))
                .run(sh!("kubectl edit pv {}", PV)),
            change(
                "Replace the pod that waits, or kubelet goes on with the old options for minutes."
            ),
        ]
    },
    how_to_share_directory: |directory| {
        format!(
            "Mount the node's {directory} into the plugin's container at the same path, with \
             mountPropagation: Bidirectional."
        )
    },
    follow_mounts_setting: "mountPropagation: HostToContainer",
};

/// From the parts after a marker to the volume, and how many of them its mount point has.
type Reader<'r> = dyn for<'a> Fn(&[&'a str]) -> Option<(VolumePath<'a>, usize)> + 'r;

pub fn parse(path: &str) -> Option<VolumePath<'_>> {
    let csi = VolumePath { plugin: CSI_PLUGIN, ..VolumePath::default() };
    let found = |marker: &str, read: &Reader| {
        // Paths are short, and preparing a search for a substring would take most of the time.
        let mut starts = (0..path.len()).filter(|at| path.as_bytes()[*at] == b'/');
        starts.find_map(|at| {
            path[at..].strip_prefix(marker)?;
            let rest = at + marker.len();
            let parts: Vec<&str> = path[rest..].splitn(7, '/').collect();
            let (volume, depth) = read(&parts)?;
            let len = parts[..depth].iter().map(|part| part.len() + 1).sum::<usize>() - 1;
            let (root, mount_point) = (&path[..at], &path[..rest + len]);
            let is_whole = parts[..depth].iter().all(|part| !part.is_empty());
            is_whole.then_some(VolumePath { root, mount_point, ..volume })
        })
    };
    let of_pod = found(PODS, &|parts| match *parts {
        [workload, "volumes", CSI_PLUGIN, name, "mount", ..] => {
            Some((VolumePath { workload, name, ..csi }, 5))
        }
        [_, "volumes", CSI_PLUGIN, ..] => None,
        [workload, "volumes", plugin, name, ..] => {
            Some((VolumePath { workload, name, plugin, ..csi }, 4))
        }
        [workload, "volume-subpaths", name, _container, _index, ..] => {
            Some((VolumePath { workload, name, plugin: "subPath", ..csi }, 5))
        }
        _ => None,
    });
    let staged = found(CSI_STAGING, &|parts| match *parts {
        ["volumeDevices", "staging", name, ..] => Some((VolumePath { name, ..csi }, 3)),
        ["volumeDevices", "publish", name, workload, ..] => {
            Some((VolumePath { name, workload, ..csi }, 4))
        }
        // Before Kubernetes 1.24.
        ["pv", name, "globalmount", ..] => Some((VolumePath { name, ..csi }, 3)),
        [driver, _hash, "globalmount", ..] => Some((VolumePath { driver, ..csi }, 3)),
        _ => None,
    });
    // A tenant can make directories with these names inside a volume: the outer one counts.
    of_pod.into_iter().chain(staged).min_by_key(|volume| volume.root.len())
}

pub(super) fn pod_directory(path: &VolumePath) -> String {
    format!("{}{PODS}{}", path.root, path.workload)
}

/// Where a volume is published for a pod, as a filesystem or as a block device, without the root.
pub fn targets(pod_uid: &str, name: &str) -> [String; 2] {
    [
        format!("{PODS}{pod_uid}/volumes/{CSI_PLUGIN}/{name}/mount"),
        format!("{CSI_STAGING}volumeDevices/publish/{name}/{pod_uid}"),
    ]
}

/// Tells the mounts that kubelet makes by itself, for in-tree volumes and subPath. Root in a
/// container can make a path like kubelet's, but not in one of kubelet's mount namespaces.
#[derive(Default)]
pub(crate) struct InTreeMounts {
    roots: BTreeSet<String>,
    namespaces: BTreeSet<u32>,
}

impl InTreeMounts {
    pub fn found(&mut self, roots: Vec<String>, namespaces: Vec<u32>) {
        self.roots.extend(roots);
        self.namespaces.extend(namespaces);
    }

    /// A CSI call for one of kubelet's paths comes from kubelet.
    pub fn called(&mut self, path: &str, namespace: u32) {
        let has_room = self.roots.len().max(self.namespaces.len()) < MAX_KNOWN;
        if let Some(path) = parse(path).filter(|_| has_room) {
            self.found(vec![path.root.to_owned()], vec![namespace]);
        }
    }

    /// What stands for the driver, if a mount at `target` from this namespace is kubelet's own.
    pub fn plugin_at(&self, target: &str, namespace: u32) -> Option<String> {
        let path = parse(target).filter(|path| path.mount_point == target)?;
        let is_kubelets = self.namespaces.contains(&namespace) && self.roots.contains(path.root);
        (is_kubelets && !path.workload.is_empty()).then(|| path.plugin.replace('~', "/"))
    }
}
