//! The claim and the pods of a trial.

use anyhow::Result;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use serde_json::{Value, json};

use super::Plan;

/// Where the pods have the volume.
pub const MOUNT_PATH: &str = "/data";
const USER: u32 = 65532;

fn metadata(name: &str) -> Value {
    // A mesh's sidecar would keep the pod from ending.
    let labels = json!({"app.kubernetes.io/name": "mountscope", "app.kubernetes.io/component": "try", "sidecar.istio.io/inject": "false"});
    json!({"name": name, "labels": labels, "annotations": {"linkerd.io/inject": "disabled"}})
}

pub fn size(gibibytes: u32) -> Value {
    json!({"resources": {"requests": {"storage": format!("{gibibytes}Gi")}}})
}

pub fn claim(plan: &Plan, name: &str) -> Result<PersistentVolumeClaim> {
    let mut spec = size(plan.gibibytes);
    spec["accessModes"] = json!([plan.access_mode]);
    spec["storageClassName"] = plan.class.as_str().into();
    Ok(serde_json::from_value(json!({"metadata": metadata(name), "spec": spec}))?)
}

/// Where a pod is to run.
pub enum Place<'a> {
    Anywhere,
    On(&'a str),
    /// On another node, if the volume can go there.
    AwayFrom(&'a str),
}

/// It passes the restricted Pod Security level. If it fails it stays, with its volume, for `explain`.
pub fn pod(plan: &Plan, (name, claim): (&str, &str), action: &str, place: &Place) -> Result<Pod> {
    let term = |operator: &str, node: &str| json!({"matchFields": [{"key": "metadata.name", "operator": operator, "values": [node]}]});
    let (affinity, tolerations) = match place {
        Place::Anywhere => (Value::Null, Value::Null),
        Place::On(node) => (
            json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term("In", node)]}}),
            json!([{"operator": "Exists", "effect": "NoSchedule"}]),
        ),
        Place::AwayFrom(node) => (
            json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term("NotIn", node)}]}),
            Value::Null,
        ),
    };
    let amounts = json!({"cpu": "100m", "memory": "64Mi"});
    let container = json!({
        "name": "probe",
        "image": plan.image,
        "imagePullPolicy": "IfNotPresent",
        "args": ["probe", action, claim],
        "volumeMounts": [{"name": "data", "mountPath": MOUNT_PATH}],
        "resources": {"requests": amounts, "limits": amounts},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
    });
    let spec = json!({
        "containers": [container],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}],
        "restartPolicy": "OnFailure",
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "affinity": {"nodeAffinity": affinity},
        "tolerations": tolerations,
        "automountServiceAccountToken": false,
        "terminationGracePeriodSeconds": 1,
        "securityContext": {"runAsNonRoot": true, "runAsUser": USER, "runAsGroup": USER, "fsGroup": USER, "seccompProfile": {"type": "RuntimeDefault"}},
    });
    Ok(serde_json::from_value(json!({"metadata": metadata(name), "spec": spec}))?)
}
