//! Searches the other mount namespaces for a volume's mount, or for its folder.

use std::collections::HashSet;

use super::mount_table::Entry;
use super::processes;
use super::propagation::Pair;
use super::view::{Tables, View, mount_namespace};
use crate::model::facts::{Holder, LeakSearch, Mount};
use crate::model::layout;
use crate::model::time::Moment;

const MAX_LEAKS: usize = 8;

/// One process of each other namespace in which the volume that was at `path` is still mounted.
pub fn find(
    tables: &Tables,
    asked: Moment,
    pair: &Pair,
    path: &str,
    search: &LeakSearch,
) -> Vec<Holder> {
    // A filesystem that the caller still has somewhere, as a staged one, is in use and not leaked.
    let is_released =
        |number| pair.caller.table.entries().iter().all(|mount| mount.device != number);
    let released = search.mount.as_ref().filter(|mount| is_released(mount.device_number));
    let plugins = pair.plugin.and_then(|plugin| mount_namespace(plugin.pid));
    let mut seen: HashSet<u32> = mount_namespace(pair.caller.pid).into_iter().collect();
    let mut leaks_among = |pids: &mut dyn Iterator<Item = u32>| -> Vec<Holder> {
        let holds = |pid: &u32| {
            let Some(namespace) = mount_namespace(*pid).filter(|namespace| seen.insert(*namespace))
            else {
                return false;
            };
            // A plugin may keep a share mounted for itself, and the number of a tmpfs soon goes to
            // one of the many that containers have.
            let is_copy = |entry: &Entry| {
                let is_same = |mount: &Mount| {
                    entry.device == mount.device_number
                        && *entry.fstype == *mount.fstype
                        && mount.fstype != "tmpfs"
                };
                entry.point.ends_with(path)
                    || (Some(namespace) != plugins && released.is_some_and(is_same))
            };
            tables.view(*pid, asked).is_some_and(|view| view.table.entries().iter().any(is_copy))
        };
        pids.filter(holds)
            .filter_map(processes::open)
            .map(|process| processes::holder(&process))
            .take(MAX_LEAKS)
            .collect()
    };
    let again = leaks_among(&mut search.suspects.iter().copied());
    if again.is_empty() { leaks_among(&mut processes::pids()) } else { again }
}

/// A process that has the folder at `path` itself, or one below it, mounted in its namespace.
pub fn find_bare_bind(tables: &Tables, asked: Moment, caller: &View, path: &str) -> Option<Holder> {
    let bare = caller.table.locate(path)?;
    let binds = |entry: &Entry| {
        entry.device == bare.device && layout::is_at_or_below(&entry.root, &bare.path)
    };
    let mut seen: HashSet<u32> = mount_namespace(caller.pid).into_iter().collect();
    processes::pids()
        .filter(|pid| mount_namespace(*pid).is_some_and(|namespace| seen.insert(namespace)))
        .filter_map(|pid| tables.view(pid, asked))
        .filter(|view| view.table.entries().iter().any(binds))
        .find_map(|view| processes::open(view.pid))
        .map(|process| processes::holder(&process))
}
