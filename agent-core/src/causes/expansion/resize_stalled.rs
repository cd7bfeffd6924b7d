//! A claim requests more than its current capacity, and its resizer has not responded, is still working, or is failing. A claim
//! that only waits for a pod to start, so that the node can grow the filesystem, is not reported.
//!
//! - **Confirm:** `kubectl describe pvc`: if the only event is `ExternalExpanding`, no resizer is handling the claim.
//! - **Fix:** Add the csi-resizer sidecar to the driver's controller, or fix what it reports. If the driver cannot expand a
//!   volume that is in use, the pod has to be down until the resizer has finished: choose a time with its owner.

use crate::causes::prelude::*;
use crate::causes::shared::cluster::{Sidecar, StuckResize};

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Resize(resize_stalled))],
    is_quiet: true,
    reporter: Reporter::Cluster,
    ..DEFAULT
};

fn resize_stalled(resize: &StuckResize) -> Option<Finding> {
    let StuckResize { driver, capacity, asked, is_allowed, age, progress, sidecar } = *resize;
    // The API would have refused to raise the request, so the claim was bound to a smaller PV by hand.
    if !is_allowed {
        return None;
    }
    let (state, hint) = progress.describe(
        "Check the backend's quota and its maximum volume size. If the driver cannot \
         expand a volume that is in use, the pod has to be down until the resizer has \
         finished: choose a time for that with its owner.",
    );
    let (place, step) = sidecar.map(Sidecar::describe).unwrap_or((
        "No pod with the driver's resizer sidecar was found.".to_owned(),
        inspect("Check that the driver supports expansion, and that its controller has the csi-resizer sidecar."),
    ));
    let summary = format!(
        "The claim has waited {} to grow from {capacity} to {asked}, and the resizer of {driver} {state}. {place}",
        format_duration(age)
    );
    Some(Finding::confirmed(
        summary,
        remedy![
            step,
            change(format!("{hint} Meanwhile the volume stays usable at its current size."))
        ],
    ))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        let age = Duration::from_mins(1);
        let (driver, capacity, asked, progress) = ("d", "1Gi", "2Gi", &Progress::Silent);
        let resize =
            StuckResize { driver, capacity, asked, is_allowed: hit, age, progress, sidecar: None };
        node.judge(Subject::Resize(&resize));
        None
    }
}
