//! Finds kubelet's and Nomad's folders when no flag gives them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;

use mountscope_core::input::orchestrator::kubelet;
use procfs::process::Process;

use super::{processes, view};

/// Upstream's, which most distributions keep, then k0s's and microk8s's.
const KUBELET_ROOTS: [&str; 3] =
    ["/var/lib/kubelet", "/var/lib/k0s/kubelet", "/var/snap/microk8s/common/var/lib/kubelet"];
/// Some distributions run kubelet inside a program of their own.
const KUBELET_NAMES: [&str; 6] =
    ["kubelet", "kubelite", "hyperkube", "k3s", "k3s-server", "k3s-agent"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Kubelet,
    Nomad,
}

#[derive(Default)]
pub struct Orchestrators {
    /// Processes that were something else at the last look.
    dismissed: HashSet<u32>,
    pub running: BTreeMap<u32, Kind>,
    /// kubelet's roots and Nomad's client folders. They are kept when their process restarts.
    folders: BTreeSet<(Kind, String)>,
    /// Those of them that a running process has named.
    given: HashSet<String>,
}

impl Orchestrators {
    /// A root can be bound at a second path too, as on Container-Optimized OS. Calls have the one
    /// that kubelet was given, and failing that the shorter is the likelier.
    pub fn by_preference(&self) -> Vec<(Kind, String)> {
        let mut folders: Vec<_> = self.folders.iter().cloned().collect();
        folders.sort_by_key(|(_, path)| (!self.given.contains(path), path.len()));
        folders
    }

    /// A quick look is at new processes only. It is left out while those that were found still
    /// run, since listing a busy node's processes each second is costly.
    pub fn look(&mut self, thorough: bool) {
        let still_runs = |pid: &u32| view::mount_namespace(*pid).is_some();
        if !thorough && !self.running.is_empty() && self.running.keys().all(still_runs) {
            return;
        }
        let pids: HashSet<u32> = processes::pids().collect();
        self.dismissed.retain(|pid| !thorough && pids.contains(pid));
        self.running.retain(|pid, _| !thorough && pids.contains(pid));
        for pid in pids {
            if self.dismissed.contains(&pid) || self.running.contains_key(&pid) {
                continue;
            }
            let Some((process, kind)) = recognise(pid) else {
                self.dismissed.insert(pid);
                continue;
            };
            let folder = match kind {
                Kind::Kubelet => Some(root_flag(&process).unwrap_or(KUBELET_ROOTS[0].to_owned())),
                // Until it has opened its state, it is looked at again each time.
                Kind::Nomad => nomad_client_folder(&process),
            };
            if let Some(folder) = folder {
                self.running.insert(pid, kind);
                self.given.insert(folder.clone());
                self.folders.insert((kind, folder));
            }
        }
        self.folders.extend(KUBELET_ROOTS.map(|root| (Kind::Kubelet, root.to_owned())));
    }

    /// For a root that no flag of kubelet's names.
    pub fn look_at_mounts(&mut self) {
        let kubelets =
            self.running.iter().filter(|(_, kind)| **kind == Kind::Kubelet).map(|(pid, _)| *pid);
        let roots = kubelets.chain([1]).flat_map(roots_in_mount_table);
        self.folders.extend(roots.map(|root| (Kind::Kubelet, root)));
    }
}

/// Anyone can name a process kubelet. The real one is root's, and not in a pod's PID namespace.
pub fn recognise(pid: u32) -> Option<(Process, Kind)> {
    let kind = match fs::read_to_string(format!("/proc/{pid}/comm")).ok()?.trim_end() {
        "nomad" => Kind::Nomad,
        name if KUBELET_NAMES.contains(&name) => Kind::Kubelet,
        _ => return None,
    };
    let process = processes::open(pid)?;
    let namespace =
        |pid: &str| fs::metadata(format!("/proc/{pid}/ns/pid")).ok().map(|file| file.ino());
    let is_real =
        process.status().ok()?.ruid == 0 && namespace(&pid.to_string()) == namespace("self");
    let is_agent =
        kind == Kind::Kubelet || process.cmdline().ok()?.iter().any(|word| word == "agent");
    (is_real && is_agent).then_some((process, kind))
}

fn root_flag(kubelet: &Process) -> Option<String> {
    let words = kubelet.cmdline().ok()?;
    let mut words = words.iter().flat_map(|word| word.splitn(2, '='));
    words.find(|word| *word == "--root-dir")?;
    Some(kubelet.cwd().ok()?.join(words.next()?).to_str()?.trim_end_matches('/').to_owned())
}

/// A client keeps its state open, which spares reading its configuration in all its forms.
fn nomad_client_folder(nomad: &Process) -> Option<String> {
    let (_, state) = processes::open_files(nomad).find(|(_, file)| file.ends_with("state.db"))?;
    Some(state.parent()?.to_str()?.to_owned())
}

/// Nearly every pod has its token on a tmpfs, which only root can mount, under kubelet's root.
fn roots_in_mount_table(pid: u32) -> BTreeSet<String> {
    let Some(table) = view::read_table(pid) else { return BTreeSet::new() };
    let tokens = table.entries().iter().filter(|mount| &*mount.fstype == "tmpfs");
    tokens
        .filter_map(|mount| kubelet::parse(&mount.point))
        .map(|volume| volume.root.to_owned())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kubelets_own_root_comes_before_a_second_bind_of_it() {
        let [bound, usual, long] = [
            "/home/kubernetes/containerized_mounter/rootfs/var/lib/kubelet",
            "/var/lib/kubelet",
            "/var/snap/k/var/lib/kubelet",
        ];
        let folders = [bound, usual, long].map(|own| (Kind::Kubelet, own.to_owned())).into();
        let mut found = Orchestrators { folders, ..Orchestrators::default() };
        assert_eq!(found.by_preference()[0].1, usual);
        found.given.insert(long.into());
        assert_eq!(found.by_preference()[0].1, long);
    }
}
