//! A claim names a StorageClass that does not exist, or names none while the cluster has no default class. No free PV stands in for it.
//!
//! - **Confirm:** `kubectl get storageclasses`.
//! - **Fix:** Create the class, or [give the claim](#correcting-a-pending-claim) one that exists.

use crate::causes::prelude::*;
use crate::causes::shared::claims::replace_claim;
use crate::cluster::Lack;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Stuck(class_missing))],
    is_ticket: true,
    reporter: Reporter::Cluster,
    ..DEFAULT
};

fn class_missing(stuck: &Examined) -> Option<Finding> {
    let Stall::Unbound(unbound) = &stuck.stall else { return None };
    let (mut summary, fix) = match &unbound.lack {
        Lack::Class(_) => (
            format!("The claim names the StorageClass {}, which does not exist, and no free PV has that class.", unbound.class),
            remedy![
                change("If the name is right, create that class or a PV of it, and stop here."),
                replace_claim("set storageClassName to a class that exists"),
            ],
        ),
        Lack::DefaultClass => (
            "The claim names no StorageClass, the cluster has no default class, and no free PV is without a class.".to_owned(),
            change("Give the claim a class.")
                .run(sh!(r#"kubectl patch pvc -n {} {} -p '{{"spec":{{"storageClassName":"'{}'"}}}}'"#, NAMESPACE, CLAIM, variable("CLASS")))
                .into(),
        ),
        Lack::Volume | Lack::NamedVolume { .. } => return None,
    };
    match &unbound.lack {
        Lack::Class(Some(nearest)) => summary += &format!(" The nearest name is {nearest}."),
        _ if !unbound.classes.is_empty() => {
            summary += &format!(" The classes include {}.", listed(&unbound.classes))
        }
        _ => {}
    }
    let classes = inspect("See the classes.").run(sh!("kubectl get storageclasses"));
    Some(Finding::confirmed(summary, remedy![classes, fix]).detail(unbound.near_misses()))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.judge_stall(unbound(if hit { Lack::DefaultClass } else { Lack::Volume }));
        Some(NoMatchingVolume)
    }
}
