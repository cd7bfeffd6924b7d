//! Whose turn it is, for a subject that waits: what to fetch, and what that shows.

use std::time::Duration;

use super::binding::{Lack, Unbound};
use super::deployment::{Deployment, lease_name};
use super::stalls::{Examined, Goal, Held, Progress, Stall, Task};
use super::targets::MAX_BLOCKED;
use super::view::{View, get, namespace_of};
use super::waiting::Waiting;
use crate::api;
use crate::csi::OperationKind;
use crate::input::cluster::{
    Deletion, Details, Job, Needs, ObjectEvent, Reason, Request, SourceState, Stage, Subject,
    Table, Wanted, Work,
};
use crate::input::key::Key;
use crate::words::Text;

fn latest(events: &[ObjectEvent], reason: Reason) -> Option<&ObjectEvent> {
    events.iter().find(|event| event.reason == reason)
}

/// With the source of the Event that shows it.
fn progress(events: &[ObjectEvent], failing: Reason, working: Option<Reason>) -> (Progress, &str) {
    match (latest(events, failing), working.and_then(|reason| latest(events, reason))) {
        (Some(event), _) => (Progress::Failing(event.message.clone()), &event.source),
        (None, Some(event)) => (Progress::Working, &event.source),
        (None, None) => (Progress::Silent, ""),
    }
}

/// Before the controller's state is added.
struct Turn<'a>(Goal, (Progress, &'a str));

impl View {
    /// The driver, as far as the view knows it, and its sidecar whose turn it may be.
    fn whose_turn(&self, subject: &Subject, key: &Key) -> Option<(String, Job)> {
        let of_claim = |name: &str| {
            let claim = self.claim(name)?;
            let class = claim.request.as_ref().and_then(|request| self.class(&request.class));
            let names = [Some(&claim.provisioner), class.map(|class| &class.provisioner)];
            names.into_iter().flatten().find(|name| !name.is_empty()).cloned()
        };
        let (driver, job) = match (subject, key.operation) {
            (Subject::Claim(name), OperationKind::Provision) => (of_claim(name), Job::Provisioner),
            (Subject::Claim(name), OperationKind::Expand) => (of_claim(name), Job::Resizer),
            (Subject::Attachment { .. }, _) => (Some(key.driver.clone()), Job::Attacher),
            (Subject::Volume(_), _) => (Some(key.driver.clone()), Job::Provisioner),
            (Subject::Snapshot(name), OperationKind::Snapshot) => {
                let claim = format!("{}/{}", namespace_of(name), get(&self.snapshots, name)?.claim);
                (of_claim(&claim), Job::Snapshotter)
            }
            _ => return None,
        };
        Some((driver.unwrap_or_default(), job))
    }

    pub fn wanted(&self, subject: &Subject, waiting: &Waiting) -> Wanted {
        let mut wanted = Wanted::default();
        match subject {
            Subject::Claim(name) => {
                let Some(claim) = self.claim(name).filter(|claim| claim.deletion.is_none()) else {
                    return wanted;
                };
                (wanted.events_of, wanted.pv) = (Some(waiting.object.clone()), claim.pv.clone());
                match claim.request.as_ref().map(|request| &request.work) {
                    Some(Work::Bind(needs)) => wanted.pv.clone_from(&needs.pv),
                    Some(Work::Provision { source, .. }) => wanted.source.clone_from(source),
                    Some(Work::Populate { .. }) => return wanted,
                    _ => {}
                }
            }
            Subject::Pod(name) => {
                if let Some(Stage::Unscheduled { message, .. }) =
                    self.pod(name).map(|pod| &pod.stage)
                {
                    return self.wanted_for_scheduling(name, message);
                }
            }
            Subject::Volume(name) => {
                (wanted.events_of, wanted.pv) = (Some(waiting.object.clone()), name.clone())
            }
            Subject::Attachment { pv, .. } => wanted.pv.clone_from(pv),
            Subject::Snapshot(_) | Subject::Node(_) => {}
        }
        if let Some((driver, job)) =
            self.whose_turn(subject, &waiting.key).filter(|(driver, _)| !driver.is_empty())
        {
            (wanted.lease, wanted.rights) =
                (lease_name(&driver, job), self.rights_needed(&driver, job, waiting.key.operation));
        }
        wanted
    }

    /// `wall_clock` is the time since 1970.
    pub fn examine(
        &self,
        subject: Subject,
        waiting: Waiting,
        details: &Details,
        (age, wall_clock): (Duration, Duration),
    ) -> Examined {
        let (assumed, _) = self.whose_turn(&subject, &waiting.key).unzip();
        let assumed = assumed.unwrap_or_else(|| waiting.key.driver.clone());
        // A PV that was written by hand need not be of its class's driver.
        let is_other = waiting.key.operation == OperationKind::Expand
            && ![&*assumed, ""].contains(&&*details.names.driver);
        let driver = if is_other { details.names.driver.clone() } else { assumed };
        let stall = match self.turn(&subject, details, wall_clock.as_secs()) {
            Ok(Turn(goal, (progress, source))) => {
                let known = if is_other { &Details::default() } else { details };
                let deployment = match &*driver {
                    "" => Deployment::default(),
                    driver => {
                        self.deployment((driver, goal.job()), known, source, wall_clock.as_secs())
                    }
                };
                Stall::Controller(
                    Task {
                        goal,
                        driver: driver.clone(),
                        progress,
                        deployment,
                        log: Vec::new(),
                        is_standing: false,
                    }
                    .into(),
                )
            }
            Err(stall) => stall.map_or(Stall::Idle, |stall| *stall),
        };
        let targets = self.targets(
            &subject,
            waiting.object,
            &stall,
            api::Volume { driver, ..details.names.clone() },
            details,
        );
        Examined { key: waiting.key, subject, age, stall, targets }
    }

    /// The controller's turn, or else what stands before that, if anything does.
    fn turn<'a>(
        &self,
        subject: &Subject,
        details: &'a Details,
        now: u64,
    ) -> Result<Turn<'a>, Option<Box<Stall>>> {
        let other = |stall: Option<Stall>| Err(stall.map(Box::new));
        let by_status =
            |error: &Option<Text>| (error.clone().map_or(Progress::Silent, Progress::Failing), "");
        let held = |deletion: &Deletion| Held {
            finalizers: deletion.finalizers.clone(),
            ..Held::default()
        };
        match subject {
            Subject::Claim(name) => {
                let claim = self.claim(name).ok_or(None)?;
                let Some(deletion) = &claim.deletion else {
                    return self.claims_turn(name, claim.request.as_ref().ok_or(None)?, details);
                };
                let users = self.users_of(name).filter(|(_, pod)| !pod.node.is_empty());
                let pods: Vec<_> =
                    users.map(|(name, pod)| (name.to_owned(), pod.stage.clone())).collect();
                let is_about_to_go = |(_, stage): &(String, Stage)| matches!(stage, Stage::Terminating { deletion, .. } if deletion.since > now);
                let only_has_to_wait = !pods.is_empty() && pods.iter().all(is_about_to_go);
                other((!only_has_to_wait).then(|| Stall::Held(Held { pods, ..held(deletion) })))
            }
            Subject::Pod(name) => {
                let pod = self.pod(name).ok_or(None)?;
                other(match &pod.stage {
                    Stage::Unscheduled { message, .. } => {
                        self.obstacle(name, pod, message, details)
                    }
                    Stage::Refused { message, .. } => Some(Stall::Refused(message.clone())),
                    Stage::Terminating { deletion, has_stopped } if deletion.since <= now => {
                        let is_silent =
                            self.node(&pod.node).is_some_and(|node| node.lost.is_some());
                        let node = Some((pod.node.clone(), is_silent));
                        (is_silent || *has_stopped)
                            .then(|| Stall::Held(Held { node, ..held(deletion) }))
                    }
                    _ => None,
                })
            }
            Subject::Volume(name) => {
                let volume = get(&self.volumes, name).ok_or(None)?;
                let attached_to: Vec<_> =
                    self.attachments_of(name).map(|(_, it)| it.node.clone()).collect();
                // A provisioner deletes no volume that is attached.
                if volume.released.is_some() && !volume.deleter.is_empty() && attached_to.is_empty()
                {
                    return Ok(Turn(
                        Goal::Delete,
                        progress(&details.events, Reason::VolumeFailedDelete, None),
                    ));
                }
                let claim = Some(volume.claim.clone())
                    .filter(|claim| volume.released.is_none() && !claim.is_empty());
                other(Some(Stall::Held(Held {
                    claim,
                    attached_to,
                    ..volume.deletion.as_ref().map(held).unwrap_or_default()
                })))
            }
            Subject::Attachment { pv, name } => {
                let row = self.attachment(pv, name).ok_or(None)?;
                let (node, is_orphan) = (row.attachment.node.clone(), row.orphaned.is_some());
                // The node's own incident stands for all its volumes.
                if self.lost_since(&node).is_some() && row.attachment.error.is_none() {
                    return other(None);
                }
                let blocked = self
                    .blocked_by(pv)
                    .into_iter()
                    .take(MAX_BLOCKED)
                    .map(|(name, _)| name.to_owned());
                let goal = match row.attachment.deleted.is_some() || is_orphan {
                    true => Goal::Detach { node, is_orphan, blocked: blocked.collect() },
                    false => Goal::Attach { node },
                };
                Ok(Turn(goal, by_status(&row.attachment.error)))
            }
            Subject::Snapshot(name) => {
                let snapshot = get(&self.snapshots, name).ok_or(None)?;
                match &snapshot.deletion {
                    Some(deletion) => other(Some(Stall::Held(held(deletion)))),
                    None => Ok(Turn(
                        Goal::Snapshot { has_content: snapshot.has_content },
                        by_status(&snapshot.error),
                    )),
                }
            }
            Subject::Node(name) => {
                let pods = self
                    .stranded_by(name)
                    .into_iter()
                    .map(|(pod, _)| format!("{}/{}", pod.namespace, pod.name));
                let volumes = self.all_attachments().filter(|(.., it)| it.node == *name).count();
                other(Some(Stall::LostNode { volumes, pods: pods.collect() }))
            }
        }
    }

    fn claims_turn<'a>(
        &self,
        name: &str,
        request: &Request,
        details: &'a Details,
    ) -> Result<Turn<'a>, Option<Box<Stall>>> {
        use Reason::*;
        let (events, class) = (&details.events, self.class(&request.class));
        match &request.work {
            Work::Bind(needs) => Err(self
                .unbound(name, &request.class, needs, details)
                .map(|it| Stall::Unbound(it).into())),
            // The provisioner stands down for a populator, and the copy can take hours. The claim that a
            // populator makes for its own work is checked like any other.
            Work::Populate { kind } => {
                let is_unrecognised = latest(events, UnrecognizedDataSourceKind).is_some();
                Err(Some(Stall::Populator { kind: kind.clone(), is_unrecognised }.into()))
            }
            Work::Provision { has_node, source } => {
                let state = details.source.clone().filter(|state| *state != SourceState::Ready);
                if let Some((source, state)) = source.clone().zip(state) {
                    return Err(Some(Stall::Source(source, state).into()));
                }
                // Its class has been deleted since.
                if let Some(unbound) = self
                    .unbound(name, &request.class, &Needs::default(), details)
                    .filter(|it| matches!(it.lack, Lack::Class(_)))
                {
                    return Err(Some(
                        Stall::Unbound(Unbound { close: Vec::new(), ..unbound }).into(),
                    ));
                }
                let progress = progress(events, ProvisioningFailed, Some(Provisioning));
                // A provisioner can hand a claim back to the scheduler, which then waits for a consumer again.
                let needs_node = !has_node && class.is_some_and(|class| class.waits_for_consumer);
                if needs_node && progress.0 == Progress::Silent {
                    Err(None)
                } else {
                    Ok(Turn(Goal::Provision, progress))
                }
            }
            // The API would have refused to raise the request, so the claim was bound to a smaller PV by hand.
            Work::Resize { .. }
                if self.is_whole(Table::Classes)
                    && !class.is_some_and(|class| class.allows_expansion) =>
            {
                Err(None)
            }
            Work::Resize { capacity, asked } => {
                // An earlier expansion's Events are kept for an hour.
                let ends =
                    [VolumeResizeSuccessful, FileSystemResizeRequired, FileSystemResizeSuccessful];
                let current = events.split(|event| ends.contains(&event.reason)).next();
                let goal = Goal::Resize { capacity: capacity.clone(), asked: asked.clone() };
                Ok(Turn(
                    goal,
                    progress(current.unwrap_or_default(), VolumeResizeFailed, Some(Resizing)),
                ))
            }
        }
    }
}
