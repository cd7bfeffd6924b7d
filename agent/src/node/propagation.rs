//! Compares what a plugin sees with what its caller sees, from their mount tables.

use mountscope_core::input::facts::{Barrier, Content, Hidden};
use mountscope_core::input::orchestrator::{self, nomad};
use mountscope_core::input::survey::Access;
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
        // Nomad's directory can lie hidden under a later mount of the task's, such as /local.
        let is_nomads =
            |mount: &&Entry| &*mount.point == nomad.root && nomad::is_plugin_directory(&mount.root);
        let given = self.plugin?.table.entries().iter().find(is_nomads);
        let given = given.map(|mount| (mount, mount.locate(nomad.root)));
        let (own, location) = given.or_else(|| place(self.plugin?, nomad.root))?;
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

    /// The directory below which the plugin has a mount at `path`, if it has none at the path
    /// itself: it has run mount with chroot, or with a prefix. Else "".
    pub fn plugins_root(&self, path: &str) -> String {
        let Some(plugin) = self.plugin else { return String::new() };
        if !plugin.table.at(&plugin.mount_point(path)).is_empty() {
            return String::new();
        }
        let mut mounts = plugin.table.entries().iter();
        mounts.find_map(|mount| mount.point.strip_suffix(path)).unwrap_or_default().to_owned()
    }

    /// What keeps a mount that the plugin makes at `path`, below its `root`, from the caller.
    pub fn barrier(&self, root: &str, path: &str) -> Option<Barrier> {
        let (own, location) = place(self.plugin?, &format!("{root}{}", paths::parent(path)))?;
        let (callers, wanted) = place(self.caller, paths::parent(&self.on_host(path)?))?;
        let same_directory = location == wanted;
        let reaches = own.id == callers.id
            || (own.shared.is_some() && [callers.shared, callers.master].contains(&own.shared));
        (!same_directory || !reaches).then(|| Barrier {
            mount_point: own.point.to_string(),
            same_directory,
            root: root.to_owned(),
        })
    }

    /// How the plugin has one of the caller's directories, before any call has named it.
    pub fn access(&self, directory: &str) -> Option<Access> {
        let (plugin, inside) = (self.plugin?, format!("{directory}/any"));
        let (callers, wanted) = place(self.caller, directory)?;
        place(plugin, directory)?;
        let reaches = |mount: &Entry| {
            let is_peer =
                mount.shared.is_some() && [callers.shared, callers.master].contains(&mount.shared);
            is_peer && mount.path_to(&wanted).is_some()
        };
        Some(match self.barrier("", &inside) {
            None => Access::Shared,
            // Under a prefix such as /host, which it may mount through.
            Some(_) if plugin.table.entries().iter().any(reaches) => Access::NotKnown,
            Some(barrier) if barrier.same_directory => Access::Private(barrier.mount_point),
            Some(_) => {
                let part =
                    if directory.ends_with("/pods") { "/pods" } else { "/plugins/kubernetes.io" };
                let mut points = plugin.table.entries().iter().map(|mount| &*mount.point);
                let meant = points.find(|point| {
                    (point.contains(part) || point.ends_with("/kubelet"))
                        && orchestrator::parse(point).is_none()
                });
                Access::Hidden(meant.map(str::to_owned))
            }
        })
    }

    /// A path that the plugin lacks because its container has not been given the folder.
    pub fn hidden(&self, path: &str) -> Option<Hidden> {
        let plugin = self.plugin.filter(|_| path.starts_with('/'))?;
        let (_, location) = place(plugin, paths::parent(path))?;
        let (_, wanted) = place(self.caller, paths::parent(&self.on_host(path)?))?;
        if location == wanted || plugin.content(path)? != Content::Missing {
            return None;
        }
        let is_visible = |mount: &Entry| {
            plugin.table.covering(&mount.point).is_some_and(|top| top.id == mount.id)
        };
        let mounts = || {
            plugin.table.entries().iter().filter(|mount| &*mount.point != "/" && is_visible(mount))
        };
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
