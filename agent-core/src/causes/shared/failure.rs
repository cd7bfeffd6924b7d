//! The errors of a driver's controller, which go through the same signatures as a node's.

use super::waiting::Wait;
use crate::causes::prelude::*;
use crate::cluster::Progress;
use crate::csi::OperationKind;
use crate::evidence::Evidence;
use crate::input::cluster::LogLine;
use crate::input::workload::Attachment;
use crate::words::Text;

pub struct Failure<'a> {
    pub operation: OperationKind,
    /// What waits, as a sentence.
    wait: String,
    /// From an Event or a status, which the tenant can read too.
    error: Option<Evidence>,
    log: &'a [LogLine],
    place: Option<String>,
}

fn classified(text: &Text) -> Evidence {
    Evidence::new(text.clone(), None)
}

impl<'a> Failure<'a> {
    pub fn of_task(stuck: &'a Examined) -> Option<Self> {
        let task = stuck.drivers_task()?;
        let error = if let Progress::Failing(error) = &task.progress {
            Some(classified(error))
        } else {
            None
        };
        let place = task.replica().map(|_| task.place());
        Some(Self {
            operation: stuck.key.operation,
            wait: stuck.describe(task),
            error,
            log: &task.log,
            place,
        })
    }

    pub fn of_wait(wait: &Wait) -> Option<Self> {
        let Attachment::Failed(error) = &wait.inquiry.filter(|_| !wait.is_staged)?.attachment
        else {
            return None;
        };
        let sentence = format!(
            "{} is not attached to {} after {}.",
            wait.volume.name,
            wait.node,
            format_duration(wait.age)
        );
        Some(Self {
            operation: OperationKind::Attach,
            wait: sentence,
            error: Some(classified(error)),
            log: &[],
            place: None,
        })
    }

    /// If the error passes the test, or else gives no reason and a line of the log does.
    pub fn finding(
        &self,
        test: impl Fn(&Evidence) -> bool,
        verdict: &str,
        remedy: impl Into<Remedy>,
    ) -> Option<Finding> {
        let quoted = self
            .error
            .as_ref()
            .map(|error| format!(" {}", quote("The controller said", &error.text)));
        let finding =
            Finding::new(format!("{verdict} {}{}", self.wait, quoted.unwrap_or_default()), remedy);
        let logged = match &self.error {
            Some(error) if test(error) => None,
            Some(error) if error.signs().next().is_some() => return None,
            _ => Some(self.log.iter().rfind(|line| test(&classified(&line.text)))?.quoted()),
        };
        Some(finding.detail(logged).detail(self.place.clone()))
    }

    /// What the controller asks of its backend, after "to".
    pub fn action(&self) -> &'static str {
        match self.operation {
            OperationKind::Provision => "create the volume",
            OperationKind::Attach => "attach the volume",
            OperationKind::Detach => "detach the volume",
            OperationKind::Expand => "expand the volume",
            OperationKind::Snapshot => "take the snapshot",
            _ => "delete the volume",
        }
    }
}

/// As a sidecar passes a gRPC status on.
pub fn has_code(error: &Evidence, code: &str) -> bool {
    error.text.contains(&format!("code = {code}"))
}
