//! Words and steps for what waits for a driver's controller.

use crate::causes::prelude::*;
use crate::cluster::logs::{Complaint, complaint};
use crate::cluster::{Goal, Leadership, Progress, Replica, Task};
use crate::input::cluster::{Container, Job, LogLine, Trouble};

/// They say whose turn it is, so any cause that says why sets them aside.
pub const STALLS: &[Cause] = &[
    Cause::ProvisioningStalled,
    Cause::ResizeStalled,
    Cause::AttachStalled,
    Cause::DetachStalled,
    Cause::DeleteStalled,
    Cause::SnapshotStalled,
];

impl Examined {
    /// The task, if it is the driver's turn.
    pub(crate) fn drivers_task(&self) -> Option<&Task> {
        let is_anothers = |goal: &Goal| {
            matches!(
                goal,
                Goal::Detach { is_orphan: true, .. } | Goal::Snapshot { has_content: false }
            )
        };
        self.task().filter(|task| !is_anothers(&task.goal))
    }

    /// What waits for the task, as a sentence or two.
    pub(crate) fn describe(&self, task: &Task) -> String {
        let (age, volume, driver) = (format_duration(self.age), &self.key.volume, &task.driver);
        match &task.goal {
            _ if task.is_standing => match task.goal.job() {
                Job::Provisioner => "New claims would stay Pending.",
                Job::Attacher => "Its volumes would not be attached or detached.",
                Job::Resizer => "Its volumes would not grow.",
                Job::Snapshotter => "Its snapshots would not be taken.",
            }
            .to_owned(),
            Goal::Provision => format!("The claim has waited {age} for a volume of {driver}."),
            Goal::Resize { capacity, asked } => {
                format!("The claim has waited {age} to grow from {capacity} to {asked}.")
            }
            Goal::Attach { node } => format!("{volume} is not attached to {node} after {age}."),
            Goal::Detach { node, blocked, .. } => format!(
                "{volume} has not been detached from {node} after {age}.{}",
                blocks(blocked)
            ),
            Goal::Delete => format!(
                "{volume} has not been deleted {age} after its claim was, so its storage may still be paid for."
            ),
            Goal::Snapshot { .. } => {
                format!("The snapshot {} has not been taken after {age}.", self.object().name)
            }
        }
    }
}

pub fn blocks(pods: &[String]) -> String {
    if pods.is_empty() { String::new() } else { format!(" It blocks {}.", listed(pods)) }
}

impl Container {
    /// As a clause after its name.
    pub(crate) fn state(&self) -> String {
        let Some(Trouble { reason, last_end, .. }) = &self.trouble else {
            return "runs".to_owned();
        };
        let end = last_end
            .as_ref()
            .map(|(why, code)| format!(", and last ended with exit code {code} ({why})"));
        let restarts = (self.restarts > 0).then(|| format!(" after {} restart(s)", self.restarts));
        format!(
            "is not running ({reason}){}{}",
            restarts.unwrap_or_default(),
            end.unwrap_or_default()
        )
    }

    /// `pod` is `namespace/name`.
    pub(crate) fn read_log(&self, pod: &str) -> Inspection {
        let (namespace, pod) = pod.split_once('/').unwrap_or_default();
        let [namespace, pod, name] =
            [(namespace, "DRIVER_NAMESPACE"), (pod, "DRIVER_POD"), (&self.name, "CONTAINER")]
                .map(|(text, variable)| argument(text, variable));
        match &self.trouble {
            None => inspect("Read the sidecar's log.").run(sh!(
                "kubectl -n {} logs {} -c {}",
                namespace,
                pod,
                name
            )),
            Some(Trouble { last_end: Some(_), .. }) => inspect(
                "Read the log of the container's last run.",
            )
            .run(sh!("kubectl -n {} logs {} -c {} --tail=50", namespace, pod, name)),
            Some(_) => inspect("See the pod's state and Events.").run(sh!(
                "kubectl -n {} describe pod {}",
                namespace,
                pod
            )),
        }
    }
}

impl LogLine {
    pub(crate) fn quoted(&self) -> String {
        quote(&format!("{} logged", self.source.container), &self.text)
    }
}

impl Task {
    /// Such as `csi-provisioner`.
    pub(crate) fn sidecar_name(&self) -> String {
        format!("csi-{}", self.goal.job())
    }

    pub(crate) fn replica(&self) -> Option<&Replica> {
        self.deployment.replicas.first()
    }

    pub(crate) fn is_silent(&self) -> bool {
        self.progress == Progress::Silent
    }

    /// The last line with a complaint that `pick` takes.
    pub(crate) fn logged<T>(&self, pick: impl Fn(Complaint) -> Option<T>) -> Option<(T, &LogLine)> {
        self.log.iter().rev().find_map(|line| Some((pick(complaint(&line.text)?)?, line)))
    }

    /// Where the sidecar is, as a sentence.
    pub(crate) fn place(&self) -> String {
        let (deployment, sidecar) = (&self.deployment, self.sidecar_name());
        let has_spoken =
            |replica: &&Replica| self.log.iter().any(|line| line.source.pod == replica.pod);
        let Some(replica) = deployment.replicas.iter().find(has_spoken).or(self.replica()) else {
            return match deployment.leadership {
                _ if self.driver.contains('/') => {
                    "It is no CSI driver, so its pod is not known.".to_owned()
                }
                _ if !deployment.is_searched => {
                    format!("The pod with its {sidecar} sidecar could not be looked for.")
                }
                Leadership::Held => format!(
                    "Its {sidecar} sidecar holds its Lease. It has only just stopped, or runs outside the cluster or in a pod that was not recognised."
                ),
                _ => format!(
                    "No pod with its {sidecar} sidecar was found. It may be scaled down, or run outside as on a managed cluster."
                ),
            };
        };
        let Container { name, image, .. } = &replica.sidecar.container;
        let role = match deployment.replicas.len() {
            _ if replica.leads => ", which leads".to_owned(),
            1 => String::new(),
            count => format!(", one of {count} replicas"),
        };
        format!(
            "The sidecar is the container {name}, with the image {image}, in the pod {}{role}.",
            replica.pod
        )
    }

    /// For a cause that says only whose turn it is. `if_failing` is what to do about an error.
    pub(crate) fn stalled(&self, stuck: &Examined, if_failing: Remedy) -> Finding {
        let job = self.goal.job();
        let (state, advice) = match &self.progress {
            Progress::Silent if matches!(self.goal, Goal::Provision | Goal::Resize { .. }) => {
                (format!("The {job} has posted no event on the claim."), None)
            }
            Progress::Silent => (format!("The {job} has reported nothing."), None),
            Progress::Working => (
                format!("The {job} has started but not finished."),
                Some(
                    inspect(
                        "Some backends take minutes; check the volume's state at the provider.",
                    )
                    .into(),
                ),
            ),
            Progress::Failing(error) => (
                quote(&format!("The {job} is failing with"), error).replacen("with:", "with", 1),
                Some(if_failing),
            ),
        };
        let first = match self.replica() {
            Some(replica) => Some(replica.sidecar.container.read_log(&replica.pod)),
            // Its error shows that it runs.
            None if matches!(self.progress, Progress::Failing(_)) => None,
            None => Some(inspect(format!(
                "Check that the driver's controller runs and has the {} sidecar, and read that sidecar's log.",
                self.sidecar_name()
            ))),
        };
        let advice = advice.unwrap_or_else(|| change("Fix what keeps it from its work.").into());
        let summary = format!("{} {state} {}", stuck.describe(self), self.place());
        // A sidecar logs the error that it posts, and the summary has that already.
        let logged = self.log.last().filter(|_| !matches!(self.progress, Progress::Failing(_)));
        Finding::confirmed(summary, remedy![first, advice]).detail(logged.map(LogLine::quoted))
    }
}

pub fn put_out_of_service(node: &str) -> Irreversible {
    let node = argument(node, "OTHER_NODE");
    Irreversible {
        protect: change(
            "Go on only if that node is down. Make sure at the provider that it is powered off, so that it \
             cannot write again.",
        ),
        prepare: Remedy::default(),
        check: inspect("Go on only if it is NotReady.").run(sh!("kubectl get node {}", node)),
        text: "Put it out of service. That evicts its pods, and detaches all its volumes.".into(),
        command: Some(sh!(
            "kubectl taint node {} node.kubernetes.io/out-of-service=nodeshutdown:NoExecute",
            node
        )),
        afterwards: change(
            "Once the volumes have moved and the node is repaired, take the taint off.",
        )
        .run(sh!("kubectl taint node {} node.kubernetes.io/out-of-service-", node))
        .into(),
        otherwise: inspect("Otherwise find out why that node keeps it."),
    }
}

pub fn skip_attachment(driver: &str) -> Irreversible {
    let driver = argument(driver, "DRIVER");
    Irreversible {
        protect: change(
            "Go on only if the driver's manual says that it has no attach step: any other driver's \
             volumes would no longer mount. Its CSIDriver then needs attachRequired: false, which \
             cannot be edited. Keep a copy of that object.",
        )
        .run(sh!("kubectl get csidriver {} -o yaml > driver-before.yaml", driver)),
        prepare: inspect("Write the new one.")
            .run(sh!(
                r#"kubectl patch --dry-run=client -o yaml csidriver {} -p '{{"spec":{{"attachRequired":false}}}}' > driver.yaml"#,
                driver
            ))
            .into(),
        check: inspect("Check that nothing else changes.").run(sh!("diff driver-before.yaml driver.yaml")),
        text: "Replace it.".into(),
        command: Some(sh!("kubectl replace --force -f driver.yaml")),
        afterwards: Remedy::default(),
        otherwise: inspect("Check in the driver's manual whether it has an attach step."),
    }
}
