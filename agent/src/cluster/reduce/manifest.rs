//! What a node plugin's manifest lets it see of kubelet's directories.

use k8s_openapi::api::core::v1::{Container, PodSpec};
use mountscope_core::input::survey::{Access, PluginView};
use mountscope_core::paths::is_at_or_below;

use super::drivers::is_plugin;
use super::short;

/// A directory of the node in a container. Neither path ends in a slash, so the root is "".
struct Mount<'a> {
    host: &'a str,
    inside: &'a str,
    propagates: bool,
}

fn mounts<'a>(spec: &'a PodSpec, container: &'a Container) -> Vec<Mount<'a>> {
    let of_node = container
        .volume_mounts
        .iter()
        .flatten()
        .filter(|mount| mount.sub_path.is_none())
        .filter_map(|mount| {
            let volume = spec.volumes.iter().flatten().find(|volume| volume.name == mount.name)?;
            Some(Mount {
                host: volume.host_path.as_ref()?.path.trim_end_matches('/'),
                inside: mount.mount_path.trim_end_matches('/'),
                propagates: mount.mount_propagation.as_deref() == Some("Bidirectional"),
            })
        });
    of_node.collect()
}

/// `part` is the word by which a mount that was meant for `directory` is known.
fn access(mounts: &[Mount], directory: &str, part: &str) -> Access {
    let covering = mounts
        .iter()
        .filter(|mount| is_at_or_below(directory, mount.inside))
        .max_by_key(|mount| mount.inside.len());
    let has_elsewhere = mounts.iter().any(|mount| {
        mount.propagates && (mount.host.is_empty() || is_at_or_below(directory, mount.host))
    });
    let meant = mounts
        .iter()
        .find(|mount| mount.inside.contains(part) || mount.inside.ends_with("/kubelet"));
    match covering {
        Some(mount) if mount.host == mount.inside && mount.propagates => Access::Shared,
        // Under a prefix such as /host, which it may mount through.
        _ if has_elsewhere => Access::NotKnown,
        Some(mount) if mount.host == mount.inside => Access::Private(short(mount.inside)),
        // The node can have one directory under both names.
        Some(_) => Access::NotKnown,
        None => Access::Hidden(meant.map(|mount| short(mount.inside))),
    }
}

/// `None` if it does not show kubelet's root, as one for Windows does not.
pub fn plugin_view(spec: &PodSpec) -> Option<PluginView> {
    let host_paths = || {
        spec.volumes
            .iter()
            .flatten()
            .filter_map(|volume| Some(volume.host_path.as_ref()?.path.trim_end_matches('/')))
    };
    let root = host_paths()
        .find_map(|path| path.strip_suffix("/plugins_registry"))
        .filter(|root| root.starts_with('/'))?;
    let of_container = |container: &Container| {
        let (mounts, context) =
            (mounts(spec, container), container.security_context.clone().unwrap_or_default());
        let mut added =
            context.capabilities.iter().flat_map(|capabilities| capabilities.add.iter().flatten());
        let staging = format!("{root}/plugins/kubernetes.io/csi");
        // Any driver's directory is there, and some mount only their own.
        let has_own = mounts.iter().any(|mount| {
            mount.inside.strip_prefix(&staging).is_some_and(|rest| rest.contains('.'))
        });
        PluginView {
            kubelet_root: short(root),
            pods: access(&mounts, &format!("{root}/pods"), "/pods"),
            staging: if has_own {
                Access::NotKnown
            } else {
                access(&mounts, &staging, "/plugins/kubernetes.io")
            },
            is_privileged: match context.privileged {
                Some(true) => Some(true),
                _ => (!added.any(|name| name.ends_with("SYS_ADMIN"))).then_some(false),
            },
            can_leave: spec.host_pid == Some(true)
                || host_paths().any(|path| ["", "/proc"].contains(&path)),
            ..PluginView::default()
        }
    };
    let views = spec.containers.iter().filter(|container| is_plugin(container)).map(of_container);
    views.max_by_key(|view| (view.is_privileged == Some(true), view.pods.clone()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each mount is `HOST:INSIDE`, with `:B` if it propagates.
    fn view(mounts: &[&str]) -> PluginView {
        let all = Vec::from_iter(
            mounts
                .iter()
                .chain([&"/k/plugins_registry/:/registration"])
                .map(|mount| Vec::from_iter(mount.split(':'))),
        );
        let volumes = Vec::from_iter(
            all.iter().map(|it| json!({"name": it[1], "hostPath": {"path": it[0]}})),
        );
        let mounts = Vec::from_iter(all.iter().map(|it| json!({"name": it[1], "mountPath": it[1], "mountPropagation": it.get(2).map(|_| "Bidirectional")})));
        let plugin = json!({"name": "plugin", "securityContext": {"privileged": true}, "volumeMounts": mounts});
        plugin_view(
            &serde_json::from_value(
                json!({"containers": [{"name": "metrics"}, plugin], "volumes": volumes}),
            )
            .unwrap(),
        )
        .unwrap()
    }

    #[test]
    fn only_what_surely_keeps_a_mount_from_a_pod_is_a_fault() {
        let hidden = |mount: &str| Access::Hidden(Some(mount.into()));
        for (mounts, pods, staging) in [
            (&["/k/:/k:B"][..], Access::Shared, Access::Shared),
            (&["/k:/k"], Access::Private("/k".into()), Access::Private("/k".into())),
            (&["/k/pods:/k/pods:B"], Access::Shared, Access::Hidden(None)),
            (
                &[
                    "/k/pods:/k/pods:B",
                    "/k/plugins/kubernetes.io/csi/pv:/k/plugins/kubernetes.io/csi/pv:B",
                ],
                Access::Shared,
                hidden("/k/plugins/kubernetes.io/csi/pv"),
            ),
            (
                &["/var/lib/kubelet:/var/lib/kubelet:B"],
                hidden("/var/lib/kubelet"),
                hidden("/var/lib/kubelet"),
            ),
            (&["/k:/k", "/:/host:B"], Access::NotKnown, Access::NotKnown),
        ] {
            let view = view(mounts);
            assert_eq!((view.pods, view.staging), (pods, staging), "{mounts:?}");
        }
    }
}
