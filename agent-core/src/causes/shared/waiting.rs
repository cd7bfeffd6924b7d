//! What is seen of a node through Kubernetes, while no call comes.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::api;
use crate::cause::Diagnosis;
use crate::causes::prelude::*;
use crate::input::workload::{Attachment, Inquiry, Pod, PodVolume};
use crate::output::Phase;
use crate::waits::drivers::Absence;
use crate::words::Text;

pub const QUOTE_BYTES: usize = 400;

pub struct Wait<'a> {
    pub volume: &'a PodVolume,
    /// The pod's other PVs with this driver and handle.
    pub twins: Vec<&'a str>,
    pub node: &'a str,
    pub age: Duration,
    pub absence: Option<Absence>,
    /// The driver's pod on the node.
    pub plugin: Option<&'a Pod>,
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
        let fails_to_attach =
            self.inquiry.is_some_and(|it| matches!(it.attachment, Attachment::Failed(_)));
        about(cause).phase.unwrap_or(match skips_stage {
            _ if fails_to_attach && !self.is_staged => Phase::Attach,
            true => Phase::Publish,
            false => Phase::Stage,
        })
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

/// A container that has crashed on a path in one of its volumes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Denial {
    pub pod_uid: String,
    pub container: String,
    /// It runs again, so its last words are in its previous log.
    pub has_restarted: bool,
    pub claim: String,
    pub mount_path: String,
    pub line: Text,
    /// `None` where the image decides.
    pub user: Option<i64>,
    pub fs_group: Option<i64>,
    /// The pod asks for it so.
    pub is_read_only: bool,
    /// The CSIDriver's `fsGroupPolicy`, if that could be read.
    pub policy: Option<String>,
    /// The PV has an `fsType`, and is not for many nodes.
    pub is_plain_disk: bool,
}

impl Denial {
    /// Whether a line of its container's log says that a path at or below its mount was refused.
    pub fn is_shown_by(&self, line: &str) -> bool {
        const REFUSALS: [&str; 6] = [
            "permission denied",
            "not permitted",
            "read-only file system",
            "eacces",
            "accessdenied",
            "not writable",
        ];
        let is_name = |letter: char| letter.is_alphanumeric() || "._-".contains(letter);
        let path = self.mount_path.trim_end_matches('/');
        let is_whole = |(at, _): (usize, &str)| {
            !line[..at].ends_with(is_name)
                && !line[at + path.len()..].trim_start_matches('.').starts_with(is_name)
        };
        let lower = line.to_ascii_lowercase();
        !path.is_empty()
            && REFUSALS.iter().any(|words| lower.contains(words))
            && line.match_indices(path).any(is_whole)
    }
}
