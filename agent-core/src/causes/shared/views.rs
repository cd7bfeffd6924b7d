//! How the plugin's view of a path or a device differs from the node's.

use crate::causes::prelude::*;
use crate::input::facts::{Barrier, Mount};

fn count(mounts: &[Mount]) -> String {
    match mounts.len() {
        0 => "nothing mounted".to_owned(),
        1 => "one mount".to_owned(),
        count => format!("{count} mounts"),
    }
}

/// Which of the plugin's mounts keeps its view of the call's path apart from the node's.
pub fn barrier(case: &Case) -> Option<String> {
    let Barrier { mount_point, same_directory, root } = case.facts.barrier.as_ref()?;
    let through =
        if root.is_empty() { String::new() } else { format!("The plugin works below {root}. ") };
    Some(match same_directory {
        true => format!(
            "{through}Mounts under {mount_point} do not propagate out of the plugin's container."
        ),
        false => format!(
            "{through}In the plugin's container that path is under {mount_point}, which is not the node's directory."
        ),
    })
}

/// `None` if both have the same at the call's path.
pub fn path_difference(case: &Case) -> Option<String> {
    let (nodes, plugins) = case.facts.for_caller.as_ref().zip(case.facts.for_plugin.as_ref())?;
    let is_other_directory =
        case.facts.barrier.as_ref().is_some_and(|barrier| !barrier.same_directory);
    if nodes.len() == plugins.len() && !is_other_directory {
        return None;
    }
    let reason = barrier(case).map(|reason| format!(" {reason}")).unwrap_or_default();
    let path = &case.request.path;
    Some(format!(
        "At {path} the plugin has {}, and the node {}.{reason}",
        count(plugins),
        count(nodes)
    ))
}

/// `None` unless the node has a device at this path, and the plugin none or another.
pub fn device_difference(case: &Case, path: &str) -> Option<String> {
    let device = case.facts.device(path)?;
    let (name, mount_point) = device.on_node.as_ref()?;
    let plugins = device.block.as_ref().map_or("nothing".to_owned(), |block| block.name.clone());
    Some(format!(
        "At {path} the node has {name}, and the plugin {plugins}: its mount at {mount_point} is not the node's."
    ))
}

pub fn says_not_mounted(error: &str) -> bool {
    let error = error.to_ascii_lowercase();
    ["not mounted", "n't mounted", "not a mount", "no mount", "unmounted"]
        .iter()
        .any(|words| error.contains(words))
}

/// For a plugin that takes the call's path for bare.
pub fn contradiction(case: &Case) -> Option<String> {
    let seen =
        case.facts.for_caller.as_ref()?.last().filter(|_| says_not_mounted(&case.error().text))?;
    Some(format!("But the agent sees a mount at {}, as {}.", case.path(), seen.fstype))
}
