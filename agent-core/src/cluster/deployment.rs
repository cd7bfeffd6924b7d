//! A driver's controller as it is deployed. Kubernetes does not record which pods those are.

use std::collections::BTreeSet;

use super::view::{View, get, namespace_of};
use crate::csi::OperationKind;
use crate::input::cluster::{
    Container, ControllerPod, Details, Job, Lease, Right, STARTING, Sidecar, Table,
};
use crate::words::{mentions, nearest};

const MAX_REPLICAS: usize = 8;
/// A sidecar renews its Lease every few seconds, by a clock that may be off.
const CLOCK_SKEW: u64 = 10;
/// A sidecar's attempts to become the leader are up to 11 s apart.
const ELECTION: u64 = 15;

/// A pod that has the sidecar for a job.
#[derive(Clone, Debug)]
pub struct Replica {
    /// As `namespace/name`.
    pub pod: String,
    pub sidecar: Sidecar,
    pub plugins: Vec<Container>,
    pub leads: bool,
}

impl Replica {
    /// A sidecar exits when it loses its plugin, so the plugin comes first.
    pub fn broken(&self) -> Option<&Container> {
        self.plugins
            .iter()
            .chain([&self.sidecar.container])
            .find(|container| container.trouble.is_some())
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Leadership {
    #[default]
    NotKnown,
    NoLease,
    Held,
    /// A pod has only just been created, or its sidecar waits out an old Lease, however long ago that expired.
    Starting,
    /// With its namespace, and how many seconds ago.
    Expired(String, u64),
}

#[derive(Clone, Debug, Default)]
pub struct Deployment {
    /// Neither a CSIDriver, nor a pod, nor a Lease has its name.
    pub is_absent: bool,
    /// The installed driver whose name is closest to such a one.
    pub nearest: Option<String>,
    /// All the cluster's pods were searched.
    pub is_searched: bool,
    /// A pod that is surely its controller's, whatever sidecars that has.
    pub controller: Option<String>,
    /// The one that leads comes first, and then those that work.
    pub replicas: Vec<Replica>,
    pub leadership: Leadership,
    pub denied: Vec<Right>,
    /// The minor version, or 0.
    pub kubernetes: u32,
}

/// That a pod is a driver's, the weakest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tie {
    /// It is beside the driver's node plugin, or has the vendor in its name.
    Neighbour,
    SameImage,
    Named,
}

/// As the sidecars put a name into an object's.
fn dashed(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric(), "-")
}

pub(super) fn lease_name(driver: &str, job: Job) -> String {
    dashed(&match job {
        Job::Provisioner => driver.to_owned(),
        Job::Resizer => format!("external-resizer-{driver}"),
        Job::Attacher | Job::Snapshotter => format!("external-{job}-leader-{driver}"),
    })
}

/// Those without which no version of the sidecar starts its work.
fn rights_of(job: Job, operation: OperationKind) -> &'static [(&'static str, &'static str)] {
    const CLAIMS: &str = "persistentvolumeclaims";
    const VOLUMES: &str = "persistentvolumes";
    match job {
        Job::Provisioner if operation == OperationKind::Delete => {
            &[("list watch delete", VOLUMES), ("list watch", CLAIMS)]
        }
        Job::Provisioner => &[
            ("list watch create", VOLUMES),
            ("list watch", CLAIMS),
            ("list watch", "storageclasses.storage.k8s.io"),
        ],
        Job::Attacher => &[
            ("list watch", "volumeattachments.storage.k8s.io"),
            ("patch", "volumeattachments.storage.k8s.io/status"),
        ],
        Job::Resizer => &[("list watch", VOLUMES), ("list watch", CLAIMS)],
        Job::Snapshotter => &[("list watch", "volumesnapshotcontents.snapshot.storage.k8s.io")],
    }
}

fn sidecar_of(pod: &ControllerPod, job: Job) -> Option<&Sidecar> {
    pod.sidecars.iter().find(|sidecar| sidecar.job == job)
}

impl View {
    /// A tenant can make a pod and a Lease that look like the driver's, but not here.
    fn is_trusted(&self, namespace: &str) -> bool {
        namespace == "kube-system" || self.privileged.contains_key(namespace)
    }

    fn is_installed(&self, driver: &str) -> bool {
        let mut plugins = self.privileged.values().flat_map(|plugins| plugins.iter());
        self.drivers.contains_key(driver) || plugins.any(|plugin| plugin.names_driver(driver))
    }

    fn tie(&self, name: &str, pod: &ControllerPod, driver: &str) -> Option<Tie> {
        if pod.traits.names_driver(driver) || mentions(name.split_once('/')?.1, &dashed(driver)) {
            return Some(Tie::Named);
        }
        let plugins = get(&self.privileged, namespace_of(name)).into_iter().flatten();
        let mut plugins = plugins.filter(|plugin| plugin.names_driver(driver)).peekable();
        let is_beside = plugins.peek().is_some();
        if plugins.any(|plugin| !plugin.images.is_disjoint(&pod.traits.images)) {
            return Some(Tie::SameImage);
        }
        let vendor = driver.split('.').find(|label| !["csi", "com", "org", "io"].contains(label));
        let has_vendor = vendor.is_some_and(|vendor| vendor.len() >= 3 && mentions(name, vendor));
        (is_beside || (has_vendor && self.is_installed(driver))).then_some(Tie::Neighbour)
    }

    /// The pods that have no closer tie to another driver.
    fn controller_pods(&self, driver: &str) -> Vec<(Tie, &str, &ControllerPod)> {
        let mut pods = Vec::new();
        for (name, pod) in
            self.controllers.iter().filter(|(name, _)| self.is_trusted(namespace_of(name)))
        {
            let Some(tie) = self.tie(name, pod, driver) else { continue };
            if tie == Tie::Named
                || self.drivers.keys().all(|other| self.tie(name, pod, other) <= Some(tie))
            {
                pods.push((tie, &**name, &**pod));
            }
        }
        pods
    }

    /// Of those, the ones with the closest tie that have the job's sidecar.
    fn pods_for(&self, driver: &str, job: Job) -> Vec<(&str, &ControllerPod)> {
        let mut pods = self.controller_pods(driver);
        pods.retain(|(.., pod)| sidecar_of(pod, job).is_some());
        let rank = |(tie, _, pod): &(Tie, &str, &ControllerPod)| (*tie, !pod.is_leaving);
        let best = pods.iter().map(rank).max();
        pods.into_iter()
            .filter(|pod| Some(rank(pod)) == best)
            .map(|(_, name, pod)| (name, pod))
            .collect()
    }

    pub(super) fn rights_needed(
        &self,
        driver: &str,
        job: Job,
        operation: OperationKind,
    ) -> Vec<Right> {
        let mut rights = BTreeSet::new();
        for (name, pod) in self.pods_for(driver, job).into_iter().take(MAX_REPLICAS) {
            let lease = sidecar_of(pod, job).and_then(|sidecar| sidecar.elects_in.as_deref());
            let for_lease =
                lease.map(|namespace| ("get update", "leases.coordination.k8s.io", namespace));
            let everywhere =
                rights_of(job, operation).iter().map(|(verbs, resource)| (*verbs, *resource, ""));
            for (verbs, resource, namespace) in everywhere.chain(for_lease) {
                rights.extend(verbs.split(' ').map(|verb| Right {
                    account: format!("{}:{}", namespace_of(name), pod.account),
                    verb: verb.into(),
                    resource: resource.into(),
                    namespace: namespace.into(),
                    name: if namespace.is_empty() {
                        String::new()
                    } else {
                        lease_name(driver, job)
                    },
                }));
            }
        }
        rights.into_iter().collect()
    }

    /// The few that tell most, as each review is a request. A role that is not bound lacks any right,
    /// an outdated one most often the right to write, and a Lease that is held shows the rights to it.
    pub fn telling_rights(&self, rights: &[Right], details: &Details, now: u64) -> Vec<Right> {
        let (mut to_lease, of_role): (Vec<_>, Vec<_>) =
            rights.iter().cloned().partition(|right| !right.namespace.is_empty());
        if self.leadership(details, now).1 == Leadership::Held {
            to_lease.clear();
        }
        let writes = |right: &Right| !["get", "list", "watch"].contains(&&*right.verb);
        [to_lease, of_role]
            .into_iter()
            .filter_map(|all| all.into_iter().max_by_key(writes))
            .collect()
    }

    fn leadership<'a>(&self, details: &'a Details, now: u64) -> (Option<&'a Lease>, Leadership) {
        let trusted =
            details.leases.iter().flatten().filter(|lease| self.is_trusted(&lease.namespace));
        let lease = trusted.max_by_key(|lease| lease.expires);
        let leadership = match lease {
            Some(Lease { expires: Some(at), namespace, .. })
                if at.saturating_add(CLOCK_SKEW) < now =>
            {
                Leadership::Expired(namespace.clone(), now - at)
            }
            Some(Lease { expires: Some(_), .. }) => Leadership::Held,
            None if details.leases.is_some() => Leadership::NoLease,
            _ => Leadership::NotKnown,
        };
        (lease, leadership)
    }

    /// `source` is that of the subject's Events. A tenant can write those, so it only chooses among replicas.
    pub(super) fn deployment(
        &self,
        (driver, job): (&str, Job),
        details: &Details,
        source: &str,
        now: u64,
    ) -> Deployment {
        let (lease, mut leadership) = self.leadership(details, now);
        let is_held = !matches!(leadership, Leadership::Expired(..));
        let holder = lease.filter(|_| is_held).map_or("", |lease| &lease.holder);
        let holds = |name: &str, pod: &ControllerPod| {
            let names =
                [name.rsplit('/').next(), Some(&*pod.hostname), pod.hostname.split('.').next()];
            !holder.is_empty() && names.into_iter().flatten().any(|name| dashed(name) == holder)
        };
        let mut pods = self.pods_for(driver, job);
        if let Some(lease) = lease.filter(|_| pods.is_empty()) {
            let beside =
                self.controllers.iter().filter(|(name, _)| namespace_of(name) == lease.namespace);
            pods.extend(
                beside.filter(|(name, pod)| holds(name, pod)).map(|(name, pod)| (&**name, &**pod)),
            );
        }
        let (mut replicas, mut is_being_created) = (Vec::new(), false);
        for (name, pod) in pods {
            let has_posted = source.contains(&format!("_{}_", pod.hostname));
            let Some(sidecar) = sidecar_of(pod, job).cloned() else { continue };
            let replica = Replica {
                pod: name.to_owned(),
                sidecar,
                plugins: pod.plugins.clone(),
                leads: holds(name, pod),
            };
            is_being_created |= now.saturating_sub(pod.created) < STARTING
                && replica.broken().is_some_and(|container| !container.has_failed());
            replicas.push(((!replica.leads, replica.broken().is_some(), !has_posted), replica));
        }
        replicas.sort_by_key(|(rank, _)| *rank);
        let election = ELECTION.saturating_add(lease.map_or(0, |lease| lease.seconds));
        let is_new = |Sidecar { container, elects_in, .. }: &Sidecar| {
            elects_in.is_some() && now.saturating_sub(container.started) < election
        };
        if matches!(leadership, Leadership::Expired(..) | Leadership::NoLease)
            && replicas.iter().any(|(_, it)| is_new(&it.sidecar) && it.broken().is_none())
        {
            leadership = Leadership::Starting;
        }
        if is_being_created && replicas.iter().all(|(_, replica)| replica.broken().is_some()) {
            leadership = Leadership::Starting;
        }
        let pods = self.controller_pods(driver);
        let is_searched = self.is_whole(Table::Controllers);
        let has_trace = self.is_installed(driver) || !pods.is_empty() || lease.is_some();
        // A provisioner with a slash in its name is not CSI's, and need leave no trace.
        let is_absent =
            is_searched && self.is_whole(Table::Drivers) && !has_trace && !driver.contains('/');
        Deployment {
            is_absent,
            nearest: nearest(driver, self.drivers.keys().map(|name| &**name)).filter(|_| is_absent),
            is_searched,
            controller: pods
                .iter()
                .find(|(tie, ..)| *tie > Tie::Neighbour)
                .map(|(_, name, _)| name.to_string()),
            replicas: replicas.into_iter().take(MAX_REPLICAS).map(|(_, replica)| replica).collect(),
            leadership,
            denied: details.denied.clone(),
            kubernetes: details.kubernetes,
        }
    }
}
