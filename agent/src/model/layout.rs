//! What the paths in kubelet's and Nomad's folders mean.

const PODS: &str = "/pods/";
pub const CSI_STAGING: &str = "/plugins/kubernetes.io/csi/";
pub const CSI_PLUGIN: &str = "kubernetes.io~csi";

/// A volume's folder or file under a kubelet root. Parts that the path does not give are empty.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct VolumePath<'a> {
    pub root: &'a str,
    /// The path as far as the volume's mount point.
    pub mount_point: &'a str,
    pub pod_uid: &'a str,
    /// The PV's name, or the pod's name for an inline volume.
    pub name: &'a str,
    /// The CSI driver, which only staging paths since Kubernetes 1.24 give.
    pub driver: &'a str,
    /// kubelet's volume plugin, such as `kubernetes.io~nfs`, or `subPath`.
    pub plugin: &'a str,
}

/// From the parts after a marker to the volume, and how many of them its mount point has.
type Reader<'r> = dyn for<'a> Fn(&[&'a str]) -> Option<(VolumePath<'a>, usize)> + 'r;

/// Reads a path at or below a volume's mount point.
pub fn parse(path: &str) -> Option<VolumePath<'_>> {
    let csi = VolumePath { plugin: CSI_PLUGIN, ..VolumePath::default() };
    let found = |marker, read: &Reader| {
        path.match_indices(marker).find_map(|(at, marker): (usize, &str)| {
            let rest = at + marker.len();
            let parts: Vec<&str> = path[rest..].splitn(7, '/').collect();
            let (volume, depth) = read(&parts)?;
            let len = parts[..depth].iter().map(|part| part.len() + 1).sum::<usize>() - 1;
            let whole = parts[..depth].iter().all(|part| !part.is_empty());
            whole.then(|| VolumePath {
                root: &path[..at],
                mount_point: &path[..rest + len],
                ..volume
            })
        })
    };
    let of_pod = found(PODS, &|parts| match *parts {
        [pod_uid, "volumes", CSI_PLUGIN, name, "mount", ..] => {
            Some((VolumePath { pod_uid, name, ..csi }, 5))
        }
        [_, "volumes", CSI_PLUGIN, ..] => None,
        [pod_uid, "volumes", plugin, name, ..] => {
            Some((VolumePath { pod_uid, name, plugin, ..csi }, 4))
        }
        [pod_uid, "volume-subpaths", name, _container, _index, ..] => {
            Some((VolumePath { pod_uid, name, plugin: "subPath", ..csi }, 5))
        }
        _ => None,
    });
    let staged = found(CSI_STAGING, &|parts| match *parts {
        ["volumeDevices", "staging", name, ..] => Some((VolumePath { name, ..csi }, 3)),
        ["volumeDevices", "publish", name, pod_uid, ..] => {
            Some((VolumePath { name, pod_uid, ..csi }, 4))
        }
        ["pv", name, "globalmount", ..] => Some((VolumePath { name, ..csi }, 3)),
        [driver, _hash, "globalmount", ..] => Some((VolumePath { driver, ..csi }, 3)),
        _ => None,
    });
    // A tenant can make folders with these names inside a volume: the outer one counts.
    of_pod.into_iter().chain(staged).min_by_key(|volume| volume.root.len())
}

/// A path that Nomad gives a plugin. Parts that it does not give are empty.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct NomadPath<'a> {
    pub base: &'a str,
    pub namespace: &'a str,
    /// Nomad's id for the volume. The request has the storage provider's.
    pub volume: &'a str,
    pub allocation: &'a str,
}

/// Reads a path at or below a volume's mount point, whose last part is like `rw-file-system-…`.
pub fn nomad(path: &str) -> Option<NomadPath<'_>> {
    let is_usage = |folder: &&str| {
        let mode = file_name(folder).strip_prefix("rw-").or(file_name(folder).strip_prefix("ro-"));
        mode.is_some_and(|mode| {
            mode.starts_with("file-system-") || mode.starts_with("block-device-")
        })
    };
    let mut above = ancestors(path).filter(is_usage).last().map(ancestors)?.skip(1);
    let (volume, middle) = (file_name(above.next()?), above.next()?);
    let found = |folder| NomadPath { base: parent(folder), volume, ..NomadPath::default() };
    match (above.next().map(|folder| (folder, file_name(folder))), file_name(middle)) {
        (Some((folder, "per-alloc")), allocation) => {
            Some(NomadPath { allocation, ..found(folder) })
        }
        (Some((folder, "staging")), namespace) => Some(NomadPath { namespace, ..found(folder) }),
        // Before Nomad 1.8 the namespace was not in the path.
        (_, "staging") => Some(found(middle)),
        _ => None,
    }
}

pub fn is_in_volume(path: &str) -> bool {
    parse(path).is_some() || nomad(path).is_some()
}

/// A path without kubelet's root, which may be reached by several names.
pub fn within_root(path: &str) -> &str {
    &path[parse(path).map_or(0, |volume| volume.root.len())..]
}

pub fn is_at_or_below(path: &str, folder: &str) -> bool {
    path.strip_prefix(folder.trim_end_matches('/'))
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// A path and the folders above it, longest first, without the root.
pub fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    let path = path.trim_end_matches('/');
    std::iter::successors(Some(path), |path| path.rsplit_once('/').map(|(parent, _)| parent))
        .take_while(|path| !path.is_empty())
}

pub fn parent(path: &str) -> &str {
    ancestors(path).nth(1).unwrap_or("/")
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Whether a path may name a volume's device.
pub fn is_device(path: &str) -> bool {
    const OTHER: [&str; 12] = [
        "null",
        "zero",
        "random",
        "urandom",
        "fuse",
        "shm",
        "fd",
        "stdin",
        "stdout",
        "stderr",
        "tty",
        "loop-control",
    ];
    path.strip_prefix("/dev/").is_some_and(|rest| {
        !rest.is_empty() && !OTHER.iter().any(|other| is_at_or_below(rest, other))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(path: &str) -> Option<[&str; 5]> {
        parse(path).map(|v| [v.root, v.pod_uid, v.name, v.driver, v.plugin])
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
        for (folder, expected) in [
            ("/local/csi/staging/prod/db", ["/local/csi", "prod", "db", ""]),
            ("/csi/staging/db", ["/csi", "", "db", ""]),
            ("/local/csi/per-alloc/a1/db", ["/local/csi", "", "db", "a1"]),
        ] {
            let path = format!("{folder}/rw-file-system-single-node-writer");
            assert_eq!(
                nomad(&path).map(|p| [p.base, p.namespace, p.volume, p.allocation]),
                Some(expected)
            );
            assert_eq!(nomad(folder), None);
        }
    }

    #[test]
    fn a_tenants_folders_do_not_pass_for_kubelets() {
        let mount = "/k/plugins/kubernetes.io/csi/d/h/globalmount";
        let inside = format!("{mount}/pods/x/volumes/kubernetes.io~nfs/y");
        assert_eq!(parse(&inside).unwrap().mount_point, mount);
    }
}
