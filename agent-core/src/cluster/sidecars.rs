//! Finds the pod that provisions or resizes for a driver. Kubernetes does not record which it is.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::input::cluster::{Candidate, Namespace, Question, Search};
use crate::time::Moment;
use crate::words::mentions;

/// A search can list every pod of the cluster, so one that found the driver's is kept for long.
const KEEP_FOUND: Duration = Duration::from_mins(10);
const KEEP_NOT_FOUND: Duration = Duration::from_mins(1);
/// A claim's owner can make up a provisioner's name.
const MAX_SEARCHES: usize = 64;

/// The container that provisions or resizes for a driver.
#[derive(Clone, Debug, PartialEq)]
pub struct Sidecar {
    pub namespace: String,
    pub pod: String,
    pub container: String,
    pub image: String,
    pub is_running: bool,
}

/// That a candidate is the driver's, the strongest first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Signs {
    leads: bool,
    names_driver: bool,
    is_named_after_driver: bool,
    has_brand: bool,
    is_alone_beside_lease: bool,
}

struct Found {
    candidates: Vec<(Sidecar, Signs)>,
    until: Moment,
}

impl Found {
    /// A tenant can write a claim's Events, so their `source` is not kept for any other claim.
    fn best(&self, source: &str) -> Option<&Sidecar> {
        let ranked = self.candidates.iter().map(|(sidecar, signs)| {
            let has_posted = source.contains(&format!("_{}_", sidecar.pod));
            (sidecar, Signs { leads: signs.leads || has_posted, ..*signs })
        });
        let likely = ranked.filter(|(_, signs)| *signs != Signs::default());
        let best = likely.max_by_key(|(sidecar, signs)| (*signs, sidecar.is_running));
        best.map(|(sidecar, _)| sidecar)
    }
}

#[derive(Default)]
struct Running {
    /// Each lease's holder, by its namespace.
    holders: BTreeMap<String, String>,
    is_in_one_namespace: bool,
}

#[derive(Default)]
pub(super) struct Sidecars {
    found: BTreeMap<Search, Found>,
    /// One at a time, as each is costly.
    running: Option<Running>,
}

impl Sidecars {
    /// The outer `None` is for a search that has yet to be made.
    pub fn get(&self, search: &Search, source: &str, now: Moment) -> Option<Option<&Sidecar>> {
        self.found.get(search).filter(|found| now <= found.until).map(|found| found.best(source))
    }

    pub fn begin(&mut self, search: Search) -> Option<Question> {
        if self.running.is_some() {
            return None;
        }
        self.running = Some(Running::default());
        Some(Question::Leases(search))
    }

    pub fn handle_leases(
        &mut self,
        search: Search,
        holders: Option<BTreeMap<String, String>>,
        now: Moment,
    ) -> Option<Question> {
        let Some(holders) = holders else { return self.handle_candidates(search, None, now) };
        let is_in_one_namespace = holders.len() == 1;
        let namespace = holders.keys().next().filter(|_| is_in_one_namespace).cloned();
        self.running = Some(Running { holders, is_in_one_namespace });
        Some(Question::Candidates(search, namespace))
    }

    pub fn handle_candidates(
        &mut self,
        search: Search,
        namespaces: Option<Vec<Namespace>>,
        now: Moment,
    ) -> Option<Question> {
        let Running { holders, is_in_one_namespace } = self.running.take().unwrap_or_default();
        // A failure serves only the claims that have waited for it.
        let mut found = Found { candidates: Vec::new(), until: now };
        if let Some(namespaces) = namespaces {
            found.candidates = weigh(&search, &holders, namespaces);
            if found.candidates.is_empty() && is_in_one_namespace {
                self.running = Some(Running { holders, is_in_one_namespace: false });
                return Some(Question::Candidates(search, None));
            }
            found.until = now + if found.best("").is_some() { KEEP_FOUND } else { KEEP_NOT_FOUND };
        }
        if self.found.len() >= MAX_SEARCHES {
            let soonest = self.found.values().map(|found| found.until).min();
            self.found.retain(|_, found| Some(found.until) > soonest);
        }
        self.found.insert(search, found);
        None
    }
}

/// The candidates of the trusted namespaces, with their signs.
fn weigh(
    search: &Search,
    holders: &BTreeMap<String, String>,
    mut namespaces: Vec<Namespace>,
) -> Vec<(Sidecar, Signs)> {
    namespaces.retain(Namespace::is_trusted);
    let mut labels = search.driver.split('.');
    let brand = labels.find(|label| !["csi", "com", "org", "io"].contains(label));
    let brand = brand.unwrap_or(&search.driver);
    let with_lease = namespaces.iter().filter(|namespace| holders.contains_key(&namespace.name));
    let beside_a_lease: usize = with_lease.map(|namespace| namespace.candidates.len()).sum();
    let mut weighed = Vec::new();
    for Namespace { name, candidates, .. } in namespaces {
        let holder = holders.get(&name);
        for Candidate { pod, container, image, is_running, names_driver } in candidates {
            let signs = Signs {
                leads: holder.is_some_and(|holder| mentions(holder, &pod)),
                names_driver,
                is_named_after_driver: pod.contains(&search.dashed_driver()),
                has_brand: brand.len() >= 3 && mentions(&pod, brand),
                is_alone_beside_lease: holder.is_some() && beside_a_lease == 1,
            };
            weighed.push((
                Sidecar { namespace: name.clone(), pod, container, image, is_running },
                signs,
            ));
        }
    }
    weighed
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::input::cluster::Job;

    const NOW: Moment = Moment(0);

    fn search() -> Search {
        Search { driver: "fsx.csi.aws.com".into(), job: Job::Provisioner }
    }

    fn namespace(name: &str, reaches_nodes: bool, pods: &[&str]) -> Namespace {
        let candidate = |pod: &&str| Candidate { pod: pod.to_string(), ..Candidate::default() };
        let candidates = pods.iter().map(candidate).collect();
        Namespace { name: name.into(), reaches_nodes, candidates }
    }

    /// With the number of lists of pods that it took.
    fn searched(leases: &[(&str, &str)], all: &[Namespace]) -> (Sidecars, usize) {
        let holders = leases.iter().map(|(at, holder)| (at.to_string(), holder.to_string()));
        let (mut sidecars, mut lists) = (Sidecars::default(), 0);
        let mut next = sidecars.handle_leases(search(), Some(holders.collect()), NOW);
        while let Some(Question::Candidates(search, only)) = next {
            let mut namespaces = all.to_vec();
            namespaces.retain(|it| only.as_ref().is_none_or(|only| *only == it.name));
            next = sidecars.handle_candidates(search, Some(namespaces), NOW);
            lists += 1;
        }
        (sidecars, lists)
    }

    fn chosen<'a>(sidecars: &'a Sidecars, source: &str) -> Option<&'a str> {
        sidecars.get(&search(), source, NOW).unwrap().map(|sidecar| &*sidecar.pod)
    }

    #[test]
    fn the_leases_holder_is_chosen_from_one_list_of_its_namespace() {
        let all = [namespace("storage", true, &["leader", "fsx-standby"])];
        let (sidecars, lists) = searched(&[("storage", "leader_1f")], &all);
        assert_eq!((chosen(&sidecars, ""), lists), (Some("leader"), 1));
    }

    #[test]
    fn a_tenants_pod_is_not_chosen_whatever_it_holds_or_posts() {
        let (lease, source) = ([("shop", "fsx-csi-aws-com")], "x_fsx-csi-aws-com_1");
        let impostor = namespace("shop", false, &["fsx-csi-aws-com"]);
        assert_eq!(chosen(&searched(&lease, std::slice::from_ref(&impostor)).0, source), None);
        let all = [impostor, namespace("kube-system", false, &["fsx-controller"])];
        let (sidecars, lists) = searched(&lease, &all);
        assert_eq!((chosen(&sidecars, source), lists), (Some("fsx-controller"), 2));
    }

    #[test]
    fn a_claims_events_count_for_that_claim_alone() {
        let (sidecars, _) = searched(&[], &[namespace("storage", true, &["fsx-0", "ebs-0"])]);
        assert_eq!(chosen(&sidecars, "fsx.csi.aws.com_ebs-0_1f"), Some("ebs-0"));
        assert_eq!(chosen(&sidecars, ""), Some("fsx-0"));
    }

    #[test]
    fn another_drivers_sidecar_is_not_chosen_and_the_search_is_soon_made_again() {
        let later = NOW + KEEP_NOT_FOUND * 2;
        let (sidecars, _) = searched(&[], &[namespace("storage", true, &["ebs-0"])]);
        assert_eq!((chosen(&sidecars, ""), sidecars.get(&search(), "", later)), (None, None));
        let (sidecars, _) = searched(&[], &[namespace("storage", true, &["fsx-0"])]);
        assert!(sidecars.get(&search(), "", later).is_some());
    }
}
