//! What waits in the Kubernetes API, for the causes' examples.

use std::time::Duration;

use super::Node;
use crate::api;
use crate::causes::Subject::Stuck;
use crate::cluster::{
    Deployment, Examined, Goal, Lack, Leadership, Progress, Replica, Stall, Task, Unbound,
};
use crate::csi::OperationKind;
use crate::input::cluster::{Container, Needs, Sidecar, Subject};
use crate::input::key::Key;
use crate::input::workload::{Object, ObjectKind};

pub fn unbound(lack: Lack) -> Stall {
    let (claim, class, needs) = ("data".into(), "fast".into(), Needs::default());
    Stall::Unbound(Unbound { claim, class, needs, lack, close: Vec::new(), classes: Vec::new() })
}

impl Node {
    pub fn judge_stall(&mut self, stall: Stall) -> &mut Self {
        let [namespace, name, uid] = ["shop", "data", "u"].map(String::from);
        let object = Object { kind: ObjectKind::PersistentVolumeClaim, namespace, name, uid };
        let key = Key {
            driver: "d".into(),
            volume: "v".into(),
            operation: OperationKind::Provision,
            workload: "u".into(),
        };
        let (subject, age) = (Subject::Claim("shop/data".into()), Duration::from_mins(1));
        self.judge(Stuck(&Examined {
            key,
            subject,
            age,
            stall,
            targets: vec![(object, api::Volume::default())],
        }))
    }

    /// A controller that is well has said nothing of the task, but for what `change` does.
    pub fn judge_task(&mut self, goal: Goal, change: impl FnOnce(&mut Task)) -> &mut Self {
        let container = Container {
            name: "sidecar".into(),
            image: "sidecar:v9".into(),
            ..Container::default()
        };
        let sidecar = Sidecar { job: goal.job(), container, elects_in: Some("storage".into()) };
        let pod = "storage/controller".to_owned();
        let deployment = Deployment {
            is_searched: true,
            controller: Some(pod.clone()),
            replicas: vec![Replica { pod, sidecar, plugins: Vec::new(), leads: true }],
            leadership: Leadership::Held,
            kubernetes: 34,
            ..Deployment::default()
        };
        let mut task = Task {
            goal,
            driver: "d".into(),
            progress: Progress::Silent,
            deployment,
            log: Vec::new(),
            is_standing: false,
        };
        change(&mut task);
        if task.deployment.replicas.is_empty() {
            task.deployment.leadership = Leadership::NoLease;
        }
        self.judge_stall(Stall::Controller(task.into()))
    }
}
