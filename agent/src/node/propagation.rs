//! Compares what a plugin sees with what its caller sees, from their mount tables.

use mountscope_core::input::facts::{Barrier, Content, Hidden};
use mountscope_core::input::orchestrator::nomad;
use mountscope_core::paths;

use super::mount_table::{Entry, Location};
use super::view::View;

#[derive(Clone, Copy)]
pub struct Pair<'a> {
    pub caller: &'a View,
    pub plugin: Option<&'a View>,
}

fn place<'a>(view: &'a View, folder: &str) -> Option<(&'a Entry, Location)> {
    let folder = view.resolve(folder).path;
    let mount = view.table.covering(&folder)?;
    Some((mount, mount.locate(&folder)))
}

impl Pair<'_> {
    /// Where a request's path is for the caller. Nomad gives paths in the plugin's container.
    fn on_host(&self, path: &str) -> Option<String> {
        let Some(nomad) = nomad::parse(path) else { return Some(path.to_owned()) };
        let (own, location) = place(self.plugin?, nomad.root)?;
        let mounts = self.caller.table.entries().iter();
        let showing = mounts.filter_map(|mount| Some((mount, mount.path_to(&location)?)));
        let (_, base) = showing
            .filter(|(_, base)| self.caller.table.locate(base).as_ref() == Some(&location))
            .min_by_key(|(mount, base)| {
                (
                    mount.shared != own.shared.or(own.master),
                    !base.contains("/client/csi/"),
                    base.len(),
                )
            })?;
        Some(format!("{base}{}", &path[nomad.root.len()..]))
    }

    pub fn callers_path(&self, path: &str) -> Option<String> {
        self.on_host(path).map(|path| self.caller.mount_point(&path))
    }

    /// What keeps a mount that the plugin makes at `path` from the caller.
    pub fn barrier(&self, path: &str) -> Option<Barrier> {
        let (own, location) = place(self.plugin?, paths::parent(path))?;
        let (callers, wanted) = place(self.caller, paths::parent(&self.on_host(path)?))?;
        let same_directory = location == wanted;
        let reaches = own.id == callers.id
            || (own.shared.is_some() && [callers.shared, callers.master].contains(&own.shared));
        (!same_directory || !reaches)
            .then(|| Barrier { mount_point: own.point.to_string(), same_directory })
    }

    /// A path that the plugin lacks because its container has not been given the folder.
    pub fn hidden(&self, path: &str) -> Option<Hidden> {
        let plugin = self.plugin.filter(|_| path.starts_with('/'))?;
        let (_, location) = place(plugin, paths::parent(path))?;
        let (_, wanted) = place(self.caller, paths::parent(&self.on_host(path)?))?;
        if location == wanted || plugin.content(path)? != Content::Missing {
            return None;
        }
        let mounts = || plugin.table.entries().iter().filter(|mount| &*mount.point != "/");
        let misplaced = mounts()
            .filter(|mount| mount.path_to(&wanted).is_some())
            .max_by_key(|mount| mount.root.len());
        let in_common = |mount: &&Entry| {
            paths::ancestors(&mount.point)
                .find(|above| paths::is_at_or_below(path, above))
                .map(str::len)
        };
        let is_callers = |mount: &&Entry| mount.device == wanted.device;
        // One that holds the path is the wrong folder, and any other falls short of it.
        let nearest = mounts()
            .filter(is_callers)
            .filter(|mount| in_common(mount).is_some())
            .max_by_key(in_common);
        let nearest = misplaced.map(|mount| (mount, true)).or(nearest.map(|mount| (mount, false)));
        Some(Hidden {
            path: path.to_owned(),
            nearest: nearest.map(|(mount, right)| (mount.point.to_string(), right)),
        })
    }

    /// What is in the staging folder, if the mount at `target` shows that very folder of the node's
    /// own disk instead of a volume mounted on it.
    pub fn bound_staging(&self, target: &str, staging: &str) -> Option<Content> {
        let staging = self.callers_path(staging).filter(|_| staging.starts_with('/'))?;
        let bare = self.caller.table.underneath(&staging)?;
        let bound = self.caller.table.at(target).pop()?.locate(target);
        if bound.device != bare.device || !paths::is_at_or_below(&bound.path, &bare.path) {
            return None;
        }
        // If the stage came after the bind, the folder is covered, and what it holds is not the volume.
        let folder = format!("{staging}{}", &bound.path[bare.path.len()..]);
        self.caller.content(&folder).or(Some(Content::Empty))
    }
}
