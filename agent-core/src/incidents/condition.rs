//! What can be said of an incident's subject at one moment.

use std::time::Duration;

use crate::api;
use crate::cause::Diagnosis;
use crate::input::key::{Origin, Scope};
use crate::time::{Moment, Since};

pub enum Condition {
    /// A cause's test matches.
    Holds(Box<Report>),
    /// Calls have failed on it again, and show nothing new.
    StillHolds { attempts: u32, call: Option<Box<api::Call>> },
    /// A later look or reply shows the fault gone.
    Cleared(Box<Proof>),
    /// Its subject no longer exists, or is no longer wanted.
    Gone,
    /// Anything else. With `patience` it stops paging once it has not been seen for that long.
    NotKnown { why: &'static str, patience: Option<Duration> },
}

impl Condition {
    /// `by` is the evidence, as a clause.
    pub fn cleared(by: &'static str) -> Self {
        Self::Cleared(Proof { by, has_succeeded: false, call: None, attempts: 0 }.into())
    }

    /// The operation is seen to have done its work, though its reply was not.
    pub fn succeeded(by: &'static str) -> Self {
        Self::Cleared(Proof { by, has_succeeded: true, call: None, attempts: 0 }.into())
    }

    /// With the attempts that no line has counted.
    pub fn succeeded_in(call: Option<api::Call>, attempts: u32) -> Self {
        let by = "the operation has succeeded";
        Self::Cleared(Proof { by, has_succeeded: true, call, attempts }.into())
    }

    /// For as long as it takes.
    pub fn not_known(why: &'static str) -> Self {
        Self::NotKnown { why, patience: None }
    }
}

pub struct Proof {
    pub(super) by: &'static str,
    pub(super) has_succeeded: bool,
    pub(super) call: Option<api::Call>,
    pub(super) attempts: u32,
}

pub struct Report {
    pub diagnosis: Diagnosis,
    /// From [`Incidents::event`](super::Incidents::event), with the evidence added.
    pub event: api::Event,
    pub since: Since,
    /// When the fault was last known to be there, if that is earlier than its report.
    pub as_of: Option<Moment>,
    pub new_attempts: u32,
    /// Records were lost, or the node could not be looked at.
    pub lacks_evidence: bool,
    pub scope: Scope,
}

impl Report {
    pub fn new(diagnosis: Diagnosis, event: api::Event, since: Since, origin: Origin) -> Self {
        let scope = Scope { origin, ..Scope::default() };
        Self { diagnosis, event, since, as_of: None, new_attempts: 0, lacks_evidence: false, scope }
    }
}

impl From<Report> for Condition {
    fn from(report: Report) -> Self {
        Self::Holds(report.into())
    }
}
