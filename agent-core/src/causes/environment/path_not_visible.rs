//! The directory that contains the staging or target path is not mounted into the plugin's container. Kubernetes 1.24 moved
//! staging out of `csi/pv`, so the directory that older charts mount no longer includes it.
//!
//! - **Confirm:** Compare the path with the `volumeMounts` of the plugin's container.
//! - **Fix:** This [changes the plugin](#changing-the-plugin). Mount kubelet's root directory into the container at the same
//!   path, with `mountPropagation: Bidirectional`.

use crate::causes::prelude::*;
use crate::input::orchestrator;
use crate::input::orchestrator::kubelet::{CSI_STAGING, KUBELET};
use crate::input::survey::Access;
use crate::paths::{is_at_or_below, parent};

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Standing(not_mounted)), rule(Test::Failed(path_not_visible))],
    yields_to: &[Cause::HelperMissing],
    can_be_taught: true,
    ..DEFAULT
};

fn path_not_visible(case: &Case) -> Option<Finding> {
    let hidden = case.facts.hidden.as_ref()?;
    let says_so = match case.fault {
        Some(fault) if fault.syscall().is_some() => case.failed_with(&[Errno::ENOENT]),
        Some(_) => case.printed(Sign::NoSuchFile).is_some(),
        None => case.error().has(Sign::NoSuchFile),
    };
    let did_nothing = case.fault.is_none() && case.steps.iter().all(|step| step.is(Role::Query));
    if !says_so && !did_nothing {
        return None;
    }
    let needed = orchestrator::kubelet::parse(&hidden.path)
        .map_or(parent(&hidden.path), |volume| volume.root);
    let reason = match &hidden.nearest {
        Some((mount, true)) => format!("Its container has that directory, but mounted at {mount}."),
        Some((mount, false)) => match is_at_or_below(&hidden.path, mount) {
            true => format!(
                "In its container that path is under {mount}, which is not the node's directory."
            ),
            false => format!("Its container mounts {mount}, which does not include that path."),
        },
        None => "That directory is not mounted into its container.".to_owned(),
    };
    let finding = Finding::new(
        format!("The plugin cannot see {}. {reason}", hidden.path),
        change_plugin((case.orchestrator().how_to_share_directory)(needed)),
    );
    Some(
        finding
            .confirmed_if(says_so && (case.fault.is_none() || case.is_sure()))
            .only_possible_if(!says_so && case.error_points_elsewhere()),
    )
}

fn not_mounted(standing: &Standing) -> Option<Finding> {
    let State::Plugin { view, is_seen } = standing.state else { return None };
    let root = &view.kubelet_root;
    let (directory, instead, effect) = match (&view.pods, &view.staging) {
        (Access::Hidden(None), _) if view.can_leave => return None,
        (Access::Hidden(instead), _) => (
            format!("{root}/pods"),
            instead,
            "Its mounts would fail, or leave a workload on the node's own disk.",
        ),
        (_, Access::Hidden(instead @ Some(_))) => (
            format!("{root}{CSI_STAGING}{}", standing.driver),
            instead,
            "It cannot stage a volume.",
        ),
        _ => return None,
    };
    let has = instead.as_ref().map(|mount| format!(" Its container mounts {mount} instead."));
    let finding = Finding::new(
        format!(
            "The plugin of {} cannot see kubelet's {directory}.{} {effect}",
            standing.driver,
            has.unwrap_or_default()
        ),
        change_plugin((KUBELET.how_to_share_directory)(root)),
    );
    // In a manifest, another root can be a symlink to the real one.
    let is_under_root = instead.as_ref().is_none_or(|mount| is_at_or_below(mount, root));
    Some(finding.confirmed_if(!view.can_leave && (is_seen || is_under_root)))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.facts.hidden = hit.then(|| Hidden { path: staging("v"), nearest: None });
        node.stage("v").reply(Code::INTERNAL, "mkdir: no such file or directory");
        Some(PluginError)
    }
}
