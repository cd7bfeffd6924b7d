//! What is seen of a node through Kubernetes, while no call comes.

use std::time::Duration;

use crate::api;
use crate::cause::Diagnosis;
use crate::causes::prelude::*;
use crate::input::workload::{Inquiry, PodVolume};
use crate::output::Phase;
use crate::waits::drivers::Absence;

pub const QUOTE_BYTES: usize = 400;

pub struct Wait<'a> {
    pub volume: &'a PodVolume,
    /// The pod's other PVs with this driver and handle.
    pub twins: Vec<&'a str>,
    pub node: &'a str,
    pub age: Duration,
    pub absence: Option<Absence>,
    pub is_staged: bool,
    /// It is, and so are all the pod's other volumes.
    pub is_published: bool,
    /// Records were lost since the pod came.
    pub incomplete: bool,
    /// The driver's socket is known, so its calls would have been seen.
    pub is_watched: bool,
    /// `None` until the API has been asked.
    pub inquiry: Option<&'a Inquiry>,
}

impl Wait<'_> {
    /// Where this cause has stopped the volume.
    pub fn phase(&self, cause: Cause) -> Phase {
        let skips_stage = self.is_staged || self.volume.claim.is_empty();
        about(cause).phase.unwrap_or(if skips_stage { Phase::Publish } else { Phase::Stage })
    }
}

/// A driver whose plugin has left the node.
pub struct Departure<'a> {
    pub driver: &'a str,
    pub node: &'a str,
    pub away: Duration,
}

/// A failure that an earlier run of the agent left in its snapshot stays open until kubelet's next
/// attempt shows it again. The snapshot has no evidence, so only the name of the cause is taken.
pub fn posted_earlier(posted: &api::Event) -> Option<Diagnosis> {
    let kind =
        posted.kind.parse().ok().filter(|kind| matches!(kind, Kind::Failed | Kind::Stalled))?;
    let cause = posted.cause.parse().ok().filter(|cause: &Cause| !about(*cause).endangers_data)?;
    let finding = Finding::new(
        format!("Its last attempt, before the agent started, ended with the cause {cause}."),
        inspect(
            "kubelet tries again within two minutes, and the agent then reports the details and the fix.",
        ),
    );
    Some(Diagnosis::new(cause, kind, finding))
}
