//! No provisioner works for a claim's class, and no PV fits it; or the PV that it names is missing, does not fit or is another's. The
//! summary says why each close PV does not fit. A `Released` PV is bound to no new claim, because it still has its data.
//!
//! - **Confirm:** `kubectl get pv`.
//! - **Fix:** Create a PV that fits, or [correct the claim](#correcting-a-pending-claim). Give a `Released` PV only to the owner of
//!   its data: keep the name and namespace in its `claimRef`, and remove only the UID.

use crate::causes::prelude::*;
use crate::causes::shared::claims::replace_claim;
use crate::cluster::{Lack, Unbound};
use crate::words::format_size;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Stuck(no_matching_volume))],
    is_ticket: true,
    reporter: Reporter::Cluster,
    ..DEFAULT
};

/// The claim was deleted and made again, so its old volume is probably what it is meant to have.
fn take_back(unbound: &Unbound) -> Option<Remedy> {
    let old = unbound.close.iter().find(|it| it.was_its_own && it.reasons.len() == 1)?;
    let step = change("A Released PV has the data of an earlier claim of this name. If this claim is to have that data, let the PV bind to it.").run(sh!(
        r#"kubectl patch pv {} -p '{{"spec":{{"claimRef":{{"uid":null,"resourceVersion":null}}}}}}'"#,
        argument(&old.pv, "OLD_PV")
    ));
    Some(step.into())
}

fn no_matching_volume(stuck: &Examined) -> Option<Finding> {
    let Stall::Unbound(unbound) = &stuck.stall else { return None };
    let Unbound { claim, class, needs, close, .. } = unbound;
    let mode = if needs.shape.is_block { " as a raw block volume" } else { "" };
    let class = if class.is_empty() { "no class".to_owned() } else { format!("the class {class}") };
    let wants = format!(
        "It asks for {} with {class}, {}{mode}.",
        format_size(needs.shape.bytes),
        listed(&needs.shape.access_modes)
    );
    let summary = match unbound.lack {
        Lack::Class(_) | Lack::DefaultClass => return None,
        Lack::NamedVolume { is_missing: true } if needs.is_lost => {
            let steps = change(
                "Do not delete the claim. Find the volume at the backend, and create the PV again with its name and its volumeHandle.",
            );
            return Some(Finding::confirmed(
                format!("The claim {claim} is Lost: its PV {} has been deleted.", needs.pv),
                steps,
            ));
        }
        Lack::NamedVolume { is_missing: true } => {
            format!("The claim {claim} names the PV {}, which does not exist.", needs.pv)
        }
        Lack::NamedVolume { .. } if close.is_empty() => {
            format!("The claim {claim} names the PV {}, which is bound to another claim.", needs.pv)
        }
        Lack::NamedVolume { .. } => format!(
            "The claim {claim} names the PV {}, which cannot be bound to it. {wants}",
            needs.pv
        ),
        Lack::Volume => {
            format!("No PV fits the claim {claim}, and no provisioner makes one for it. {wants}")
        }
    };
    let is_released = close.iter().any(|it| it.is_released);
    let usual = || {
        remedy![
        is_released.then(|| inspect("Leave a Released PV alone unless its owner agrees: it still has the data of its last claim.")),
        change("If the claim is right, create a PV that fits it and stop here."),
        replace_claim("correct what does not fit"),
    ]
    };
    Some(
        Finding::confirmed(summary, take_back(unbound).unwrap_or_else(usual))
            .detail(unbound.near_misses()),
    )
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.judge_stall(unbound(if hit { Lack::Volume } else { Lack::Class(None) }));
        Some(ClassMissing)
    }
}
