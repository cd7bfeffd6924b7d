//! Searches the other mount namespaces for a volume's mount, or for its directory. One pass over
//! their tables answers for every volume.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use mountscope_core::input::facts::{Content, FactsRequest, Holder, Mount};
use mountscope_core::input::orchestrator;
use mountscope_core::paths;
use mountscope_core::time::Moment;

use super::mount_table::{self, Entry, Location};
use super::processes;
use super::propagation::Pair;
use super::shared::{Reading, Sought};
use super::superblocks::{self, Fate};
use super::view::{Tables, View, mount_namespace, open_table};

const MAX_LEAKS: usize = 8;
const MAX_KEPT: usize = 32768;

/// The last two parts of a path, which stay the same under any prefix.
fn tail(path: &str) -> &str {
    path.rmatch_indices('/').nth(1).map_or(path, |(at, _)| &path[at..])
}

/// A mount in another namespace, and one process there.
struct Sighting {
    pid: u32,
    namespace: u32,
    mount: Entry,
}

#[derive(Default)]
pub struct Namespaces {
    points: Sought<String>,
    roots: Sought<String>,
    devices: Sought<(u32, u32)>,
    found: Reading<Vec<Sighting>>,
}

impl Namespaces {
    pub fn expect(&self, request: &FactsRequest) {
        if let Some(search) = &request.find_leaks {
            self.points.add(tail(&request.path).to_owned());
            if let Some(mount) = &search.mount {
                self.devices.add(mount.device_number);
            }
        }
        if request.find_bare_binds || request.find_covered_binds {
            for path in [&request.path, &request.staging] {
                self.roots.add(tail(path).to_owned());
            }
        }
    }

    fn search(&self, asked: Moment) -> Arc<Vec<Sighting>> {
        let read = || {
            let (points, roots, devices) =
                (self.points.all(), self.roots.all(), self.devices.all());
            let is_sought = |device, root: &str, point: &str| {
                devices.contains(&device)
                    || points.contains(tail(point))
                    || (!roots.is_empty()
                        && paths::ancestors(root).any(|own| roots.contains(tail(own))))
            };
            let (mut seen, mut found) = (HashSet::new(), Vec::new());
            for pid in processes::pids() {
                let Some(namespace) = mount_namespace(pid).filter(|own| !seen.contains(own)) else {
                    continue;
                };
                // If the process has just gone, another of its namespace will do.
                let Some(mounts) =
                    open_table(pid).and_then(|own| mount_table::filter(own, is_sought).ok())
                else {
                    continue;
                };
                seen.insert(namespace);
                let room = MAX_KEPT.saturating_sub(found.len());
                found.extend(mounts.into_iter().take(room).map(|mount| Sighting {
                    pid,
                    namespace,
                    mount,
                }));
            }
            Some(found)
        };
        self.found.since(asked, read).unwrap_or_default()
    }

    /// One process of each other namespace in which the volume that was at `path` is still mounted.
    pub fn leaks(
        &self,
        tables: &Tables,
        asked: Moment,
        pair: &Pair,
        path: &str,
        mount: Option<&Mount>,
    ) -> Vec<Holder> {
        let Pair { caller, plugin } = pair;
        // A filesystem that the caller still has somewhere, as a staged one, is in use and not leaked.
        let is_released = |view: &View, mount: &Mount| {
            view.table.entries().iter().all(|own| own.device != mount.device_number)
        };
        let fate = mount.map(superblocks::fate);
        // The number of a tmpfs soon goes to one of the many that containers have.
        let released = mount.filter(|own| own.fstype != "tmpfs" && is_released(caller, own));
        // Removing a mount point detaches its mounts in every namespace.
        let has_point = caller.content(path) != Some(Content::Missing);
        if fate == Some(Fate::Gone) || (!has_point && released.is_none()) {
            return Vec::new();
        }
        let [callers, plugins] = [Some(*caller), *plugin].map(|view| mount_namespace(view?.pid));
        let found = self.search(asked);
        let holding = |has_point: bool, released: Option<&Mount>| -> BTreeSet<u32> {
            let is_copy = |own: &&Sighting| {
                // A plugin may keep a share mounted for itself.
                let is_same = |mount| {
                    Some(own.namespace) != plugins && superblocks::is_same(&own.mount, mount)
                };
                (has_point && own.mount.point.ends_with(orchestrator::place(path)))
                    || released.is_some_and(is_same)
            };
            found
                .iter()
                .filter(|own| Some(own.namespace) != callers)
                .filter(is_copy)
                .map(|own| own.pid)
                .collect()
        };
        if holding(has_point, released).is_empty() {
            return Vec::new();
        }
        // The caller may have mounted it again since its table was read.
        let Some(caller) = tables.view(caller.pid, crate::clock::now()) else { return Vec::new() };
        let pids = holding(
            has_point && caller.table.at(path).is_empty(),
            released.filter(|own| is_released(&caller, own)),
        );
        pids.into_iter()
            .filter_map(processes::open)
            .map(|own| processes::holder(&own))
            .take(MAX_LEAKS)
            .collect()
    }

    /// A process that has the node's own directory at one of the paths, or one below it, mounted in its
    /// namespace, with nothing mounted over that.
    pub fn bare_bind(
        &self,
        tables: &Tables,
        asked: Moment,
        caller: &View,
        paths: &[&str],
    ) -> Option<Holder> {
        let bare: Vec<Location> =
            paths.iter().filter_map(|path| caller.table.underneath(path)).collect();
        let callers = mount_namespace(caller.pid);
        let binds = |Sighting { pid, namespace, mount }: &&Sighting| {
            let shows = |own: &Location| {
                mount.device == own.device && paths::is_at_or_below(&mount.root, &own.path)
            };
            let is_on_top = |view: View| {
                view.table.at(&mount.point).last().is_some_and(|top| top.id == mount.id)
            };
            // Plugins and monitors have copies of the node's own mounts, at the node's paths.
            Some(*namespace) != callers
                && bare.iter().any(shows)
                && orchestrator::parse(&mount.point).is_none()
                && tables.unshared_view(*pid).is_some_and(is_on_top)
        };
        self.search(asked).iter().filter(binds).find_map(|sighting| {
            let holder = processes::holder(&processes::open(sighting.pid)?);
            Some(Holder { path: sighting.mount.point.to_string(), ..holder })
        })
    }
}
