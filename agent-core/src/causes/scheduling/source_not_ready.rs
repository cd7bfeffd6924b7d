//! A claim is to be restored from a snapshot or cloned from a claim, and that source is missing, is being deleted or is not ready. The
//! summary has a snapshot's own error.
//!
//! - **Confirm:** `kubectl describe volumesnapshot NAME`, or `kubectl get pvc NAME`.
//! - **Fix:** Wait for the source or mend it. If its name is wrong, [correct the claim](#correcting-a-pending-claim).

use crate::causes::prelude::*;
use crate::causes::shared::claims::replace_claim;
use crate::input::cluster::SourceState;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Stuck(source_not_ready))],
    is_ticket: true,
    reporter: Reporter::Cluster,
    ..DEFAULT
};

fn source_not_ready(stuck: &Examined) -> Option<Finding> {
    let Stall::Source(source, state) = &stuck.stall else { return None };
    let (verb, what, kind) = match source.is_snapshot {
        true => ("restored", "snapshot", "volumesnapshot"),
        false => ("cloned", "claim", "pvc"),
    };
    let (state, error, steps) = match state {
        SourceState::Ready => return None,
        SourceState::NotReady(error) => {
            let name = argument(&format!("{kind}/{}/{}", source.namespace, source.name), "SOURCE");
            let steps = remedy![
                inspect(format!("See why the {what} is not ready."))
                    .run(sh!("mountscope explain {}", name)),
                change("Mend that, or wait for it. The claim then gets its volume by itself."),
            ];
            (
                "is not ready",
                error.as_ref().map(|error| format!(" {}", quote("Its error is", error))),
                steps,
            )
        }
        gone => {
            let steps = remedy![
                change(format!("If the name is right, create that {what} and stop here.")),
                replace_claim("correct dataSource and dataSourceRef"),
            ];
            (
                if *gone == SourceState::Missing { "does not exist" } else { "is being deleted" },
                None,
                steps,
            )
        }
    };
    let (age, error) = (format_duration(stuck.age), error.unwrap_or_default());
    Some(Finding::confirmed(
        format!(
            "The claim has waited {age} to be {verb} from the {what} {}, which {state}.{error}",
            source.name
        ),
        steps,
    ))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        let source = Source { is_snapshot: true, namespace: "shop".into(), name: "nightly".into() };
        node.judge_stall(Stall::Source(
            source,
            if hit { SourceState::NotReady(None) } else { SourceState::Ready },
        ));
        None
    }
}
