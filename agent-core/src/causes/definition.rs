//! What a cause's file declares.

use super::shared::failure::Failure;
use super::{Case, Denial, Departure, InUse, Standing, Wait};
use crate::cause::{Cause, Finding};
use crate::cluster::Examined;
use crate::input::facts::FactsRequest;
use crate::output::Phase;

pub struct Definition {
    /// The first that gives more than a possibility speaks for the cause.
    pub(super) rules: &'static [Rule],
    /// On equally good evidence these causes win, and so do those that they yield to.
    pub(super) yields_to: &'static [Cause],
    /// The same the other way round, so that a new cause needs no change in its rivals' files.
    pub(super) outranks: &'static [Cause],
    /// It says where the operation stopped and not why, so any other cause wins.
    pub is_fallback: bool,
    /// It pages at once, if it is confirmed.
    pub endangers_data: bool,
    /// The workload writes to the node's own disk.
    pub bypasses_volume: bool,
    /// By the chart's default, it pages only when it affects many volumes.
    pub is_quiet: bool,
    /// A tenant can bring it about, or it stops nobody, so it never pages.
    pub is_ticket: bool,
    /// A user's signature may give it.
    pub can_be_taught: bool,
    pub reporter: Reporter,
    /// For a volume in use.
    pub recovery: Recovery,
    /// For a pod that waits: where the volume is stopped, if that is always the same.
    pub phase: Option<Phase>,
}

pub const DEFAULT: Definition = Definition {
    rules: &[],
    yields_to: &[],
    outranks: &[],
    is_fallback: false,
    endangers_data: false,
    bypasses_volume: false,
    is_quiet: false,
    is_ticket: false,
    can_be_taught: false,
    reporter: Reporter::Node,
    recovery: Recovery::Activity,
    phase: None,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Reporter {
    Node,
    /// `mountscope cluster`.
    Cluster,
    /// Only `explain`.
    Command,
}

/// What shows that a volume has recovered, when the evidence for its fault went with an earlier run.
#[derive(Clone, Copy, PartialEq)]
pub enum Recovery {
    /// The fault is in the node's state, so a look that does not find it will do.
    Look,
    /// A statistics call succeeds.
    Statistics,
    /// The same, or its device completes requests.
    Activity,
    /// The filesystem is mounted anew.
    Remount,
}

/// What a verdict can be about.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// An operation that fails or hangs, or the mount that it has left.
    Call(&'a Case<'a>),
    /// Its runs of mkfs, which its success does not undo.
    Format(&'a Case<'a>),
    /// The volume's size, after an expansion was answered OK.
    Expansion(&'a Case<'a>),
    /// kubelet's changes of owner after a mount.
    Ownership(&'a Case<'a>),
    InUse(&'a InUse<'a>),
    Wait(&'a Wait<'a>),
    Departure(&'a Departure<'a>),
    /// An object that waits in the Kubernetes API.
    Stuck(&'a Examined),
    Denial(&'a Denial),
    Standing(&'a Standing<'a>),
}

/// A test of the evidence, by the [`Subject`] that it is for. The first five are for a call.
#[derive(Clone, Copy)]
pub enum Test {
    Failed(fn(&Case) -> Option<Finding>),
    Hanging(fn(&Case) -> Option<Finding>),
    FailedOrHanging(fn(&Case) -> Option<Finding>),
    /// A call polls if it hangs with no step that is stuck.
    FailedOrPolling(fn(&Case) -> Option<Finding>),
    Succeeded(fn(&Case) -> Option<Finding>),
    Format(fn(&Case) -> Option<Finding>),
    Expansion(fn(&Case) -> Option<Finding>),
    Ownership(fn(&Case) -> Option<Finding>),
    InUse(fn(&InUse) -> Option<Finding>),
    Wait(fn(&Wait) -> Option<Finding>),
    Departure(fn(&Departure) -> Option<Finding>),
    Stuck(fn(&Examined) -> Option<Finding>),
    /// For a controller's error, whether a `Wait` or what is `Stuck` has it.
    Failure(fn(&Failure) -> Option<Finding>),
    Denial(fn(&Denial) -> Option<Finding>),
    Standing(fn(&Standing) -> Option<Finding>),
}

pub struct Rule {
    pub test: Test,
    pub needs: fn(&Case, &mut FactsRequest),
    pub ruled_out_by: &'static [Cause],
    pub rules_out: &'static [Cause],
    pub doubted_by: &'static [Cause],
}

pub const fn rule(test: Test) -> Rule {
    Rule { test, needs: |_, _| {}, ruled_out_by: &[], rules_out: &[], doubted_by: &[] }
}

impl Rule {
    /// For a call: asks for the facts that are too costly to get for every one.
    pub const fn needs(self, needs: fn(&Case, &mut FactsRequest)) -> Self {
        Self { needs, ..self }
    }

    /// It does not count if one of these causes matches too, however sure it is.
    pub const fn ruled_out_by(self, ruled_out_by: &'static [Cause]) -> Self {
        Self { ruled_out_by, ..self }
    }

    /// The same the other way round.
    pub const fn rules_out(self, rules_out: &'static [Cause]) -> Self {
        Self { rules_out, ..self }
    }

    /// It is only a possibility if one of these causes matches too.
    pub const fn doubted_by(self, doubted_by: &'static [Cause]) -> Self {
        Self { doubted_by, ..self }
    }
}
