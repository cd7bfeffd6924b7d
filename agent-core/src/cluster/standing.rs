//! A driver's controller, examined as if something waited for it.

use std::time::Duration;

use super::deployment::lease_name;
use super::stalls::{Examined, Goal, Progress, Stall, Task};
use super::view::View;
use super::waiting::object;
use crate::api;
use crate::csi::OperationKind;
use crate::input::cluster::{Details, Job, LogLine, Subject, Wanted};
use crate::input::key::Key;
use crate::input::workload::ObjectKind;

fn work_of(job: Job) -> (Goal, OperationKind) {
    match job {
        Job::Provisioner => (Goal::Provision, OperationKind::Provision),
        Job::Attacher => (Goal::Attach { node: String::new() }, OperationKind::Attach),
        Job::Resizer => {
            (Goal::Resize { capacity: String::new(), asked: String::new() }, OperationKind::Expand)
        }
        Job::Snapshotter => (Goal::Snapshot { has_content: true }, OperationKind::Snapshot),
    }
}

impl View {
    pub fn wanted_for_job(&self, driver: &str, job: Job) -> Wanted {
        Wanted {
            lease: lease_name(driver, job),
            rights: self.rights_needed(driver, job, work_of(job).1),
            ..Wanted::default()
        }
    }

    /// `now` is in seconds since 1970.
    pub fn examine_job(
        &self,
        (driver, job): (&str, Job),
        details: &Details,
        log: &[LogLine],
        now: u64,
    ) -> Examined {
        let (goal, operation) = work_of(job);
        let deployment = self.deployment((driver, job), details, "", now);
        let task = Task {
            goal,
            driver: driver.to_owned(),
            progress: Progress::Silent,
            deployment,
            log: log.to_vec(),
            is_standing: true,
        };
        Examined {
            key: Key {
                driver: driver.to_owned(),
                volume: String::new(),
                operation,
                workload: String::new(),
            },
            subject: Subject::Volume(String::new()),
            age: Duration::ZERO,
            stall: Stall::Controller(task.into()),
            targets: vec![(object(ObjectKind::VolumeAttachment, "", ""), api::Volume::default())],
        }
    }
}
