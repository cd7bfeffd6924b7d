//! The objects of a cluster at Kubernetes' limits, made as they are asked for. No real API server fits beside them on a small machine.

use std::io::Write;
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

pub const NODES: usize = 5000;
pub const DRIVERS: usize = 10;
/// Each node has one of each driver, and a pod for it.
pub const VOLUMES: usize = NODES * DRIVERS;
const LONG_AGO: &str = "2020-01-01T00:00:00Z";

/// Objects that differ only in their numbers: `@N` for the node, `@D` for the driver, `@S` for the namespace and `@I` for all.
pub struct Kind {
    template: String,
    pub count: usize,
}

impl Kind {
    fn new(count: usize, namespace: &str, name: &str, mut object: Value) -> Self {
        let metadata = &mut object["metadata"];
        (metadata["name"], metadata["namespace"], metadata["uid"]) =
            (name.into(), namespace.into(), format!("{name}-0000-0000-0000-000000000000").into());
        metadata["creationTimestamp"] = LONG_AGO.into();
        let fields =
            Value::from_iter((0..25).map(|at| (format!("f:field-number-{at}"), json!({}))));
        metadata["managedFields"] =
            json!([{"manager": "kubelet", "fieldsType": "FieldsV1", "fieldsV1": fields}]);
        Self { template: object.to_string(), count }
    }

    pub fn keep_only_metadata(&mut self) {
        let object: Value = serde_json::from_str(&self.template).expect("it was made as JSON");
        self.template = json!({"metadata": object["metadata"]}).to_string();
    }

    pub fn object(&self, index: usize) -> String {
        let (node, driver) =
            if self.count == NODES { (index, 0) } else { (index / DRIVERS, index % DRIVERS) };
        let numbers = [("@N", node), ("@D", driver), ("@S", index / 100), ("@I", index)];
        let now = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
        numbers.iter().fold(self.template.replace("@T", &now), |text, (mark, number)| {
            text.replace(mark, &number.to_string())
        })
    }
}

fn container(name: &str, image: &str) -> Value {
    let variables = Value::from_iter(
        (0..8)
            .map(|at| json!({"name": format!("SETTING_{at}"), "value": "some value of a setting"})),
    );
    json!({"name": name, "image": image, "env": variables, "args": ["--csi-address=/csi/csi.sock", "--leader-election", "--driver=d@D.example.org"]})
}

fn pod(spec: Value) -> Value {
    let containers = spec["containers"].as_array().into_iter().flatten();
    let states = Value::from_iter(containers.map(|it| json!({"name": it["name"], "ready": true, "image": it["image"], "imageID": "", "restartCount": 0, "state": {"running": {}}})));
    json!({"spec": spec, "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}], "containerStatuses": states}})
}

fn plugin() -> Value {
    let mut plugin = container("plugin", "plugin-@D:v1");
    plugin["securityContext"] = json!({"privileged": true});
    plugin["volumeMounts"] = json!([{"name": "root", "mountPath": "/var/lib/kubelet", "mountPropagation": "Bidirectional"}]);
    let volumes = json!([{"name": "root", "hostPath": {"path": "/var/lib/kubelet"}}, {"name": "registry", "hostPath": {"path": "/var/lib/kubelet/plugins_registry"}}]);
    json!({"nodeName": "node-@N", "containers": [plugin, container("registrar", "csi-node-driver-registrar:v2.9.0")], "volumes": volumes})
}

/// Those with claims, the node plugins, the others, and the controllers.
pub fn pods() -> [Kind; 4] {
    let mut app = container("app", "app:v1");
    let other = json!({"nodeName": "node-@N", "containers": [app]});
    app["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
    let with_claim = json!({"nodeName": "node-@N", "containers": [app], "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data-@I"}}]});
    let sidecars =
        ["provisioner", "attacher"].map(|job| container(job, &format!("csi-{job}:v5.0.0")));
    let controller = json!({"nodeName": "node-0", "containers": [container("plugin", "plugin-@D:v1"), sidecars[0], sidecars[1]]});
    [
        Kind::new(VOLUMES, "team-@S", "app-@I", pod(with_claim)),
        Kind::new(VOLUMES, "kube-system", "plugin-@I", pod(plugin())),
        Kind::new(VOLUMES, "other-@S", "other-@I", pod(other)),
        Kind::new(DRIVERS, "kube-system", "controller-@D", pod(controller)),
    ]
}

pub fn kind(resource: &str) -> Option<Kind> {
    let driver = "d@D.example.org";
    Some(match resource {
        "nodes" => {
            let labels = Value::from_iter(
                (0..15).map(|at| (format!("example.org/label-{at}"), json!("value-of-node-@N"))),
            );
            let images = Value::from_iter((0..30).map(|at| json!({"names": [format!("localhost/image-{at}@sha256:{at:064}")], "sizeBytes": 1})));
            let status = json!({"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": LONG_AGO}], "images": images});
            Kind::new(
                NODES,
                "",
                "node-@N",
                json!({"metadata": {"labels": labels}, "status": status}),
            )
        }
        "csinodes" => {
            let drivers = Value::from_iter(
                (0..DRIVERS)
                    .map(|at| json!({"name": format!("d{at}.example.org"), "nodeID": "node-@N"})),
            );
            Kind::new(NODES, "", "node-@N", json!({"spec": {"drivers": drivers}}))
        }
        "csidrivers" => Kind::new(DRIVERS, "", driver, json!({"spec": {}})),
        "storageclasses" => Kind::new(DRIVERS, "", "class-@D", json!({"provisioner": driver})),
        "leases" => Kind::new(
            DRIVERS,
            "kube-system",
            "d@D-example-org",
            json!({"spec": {"holderIdentity": "controller-@D", "renewTime": "@T", "leaseDurationSeconds": 15}}),
        ),
        "daemonsets" => {
            let status = json!({"desiredNumberScheduled": NODES, "numberReady": NODES, "currentNumberScheduled": NODES, "numberMisscheduled": 0});
            Kind::new(
                DRIVERS,
                "kube-system",
                "plugin-@D",
                json!({"spec": {"selector": {"matchLabels": {"plugin": "@D"}}, "template": {"spec": plugin()}}, "status": status}),
            )
        }
        "persistentvolumes" => {
            let spec = json!({"accessModes": ["ReadWriteOnce"], "claimRef": {"namespace": "team-@S", "name": "data-@I"}, "csi": {"driver": driver, "volumeHandle": "volume-0123456789abcdef-@I"}});
            Kind::new(
                VOLUMES,
                "",
                "pvc-0123456789abcdef0123456789abcde-@I",
                json!({"spec": spec, "status": {"phase": "Bound"}}),
            )
        }
        "persistentvolumeclaims" => Kind::new(
            VOLUMES,
            "team-@S",
            "data-@I",
            json!({"spec": {"volumeName": "pvc-0123456789abcdef0123456789abcde-@I"}, "status": {"phase": "Bound"}}),
        ),
        "volumeattachments" => {
            let spec = json!({"attacher": driver, "nodeName": "node-@N", "source": {"persistentVolumeName": "pvc-0123456789abcdef0123456789abcde-@I"}});
            Kind::new(
                VOLUMES,
                "",
                &format!("csi-{:060}@I", 0),
                json!({"spec": spec, "status": {"attached": true}}),
            )
        }
        _ => return None,
    })
}

/// An agent's, with an incident on every tenth node.
pub fn snapshot(node: usize) -> String {
    let pack = |lines: Vec<Value>| {
        let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
        lines.iter().for_each(|line| writeln!(packer, "{line}").expect("it writes to memory"));
        BASE64_STANDARD.encode(packer.finish().expect("it writes to memory"))
    };
    let (name, indexes) = (format!("node-{node}"), node * DRIVERS..(node + 1) * DRIVERS);
    let names = |at: usize| {
        let (id, pv) = (
            format!("volume-0123456789abcdef-{at}"),
            format!("pvc-0123456789abcdef0123456789abcde-{at}"),
        );
        json!({"id": id, "pv": pv, "driver": format!("d{}.example.org", at % DRIVERS), "namespace": format!("team-{}", at / 100), "pvc": format!("data-{at}"), "pod": format!("app-{at}"), "pod_uid": format!("app-{at}-0000-0000-0000-000000000000")})
    };
    let start = json!(
        ["attaching", "kubelet", "stage", "publish"]
            .map(|text| json!({"type": "phase", "text": text, "at": 0.0, "seconds": 1.5}))
    );
    let paths = [
        format!("/var/lib/kubelet/plugins/{:0120}", 0),
        format!("/var/lib/kubelet/pods/{:0120}", 0),
    ];
    let rows = indexes.clone().map(|at| json!({"volume": names(at), "node": name, "state": "published", "paths": paths, "verdict": "healthy", "used_bytes": at, "total_bytes": VOLUMES, "start_seconds": 6.0, "start": start}));
    let incident = json!({"schema": 1, "time": LONG_AGO, "since": LONG_AGO, "node": name, "incident": format!("{node:016x}"), "kind": "failed", "cause": "device_io_error", "operation": "use", "summary": "It fails.", "volume": names(indexes.start)});
    let plugin = json!({"kubelet_root": "/var/lib/kubelet", "pods": "shared", "staging": "shared", "is_privileged": true, "lacks": ["cryptsetup", "iscsiadm", "mkfs.btrfs", "mount.cifs", "mount.nfs", "multipath", "nvme", "rbd", "zfs"]});
    let report = |at: usize| json!({"plugin": plugin, "release": {"pod": format!("kube-system/plugin-{at}"), "image": "localhost/vendor/plugin:v1.2.3", "revision": "0123456789"}, "used": [{"program": "blkid"}, {"filesystem": "ext4"}], "last_worked": 1, "is_registered": true});
    let drivers =
        Value::from_iter(indexes.map(|at| (format!("d{}.example.org", at % DRIVERS), report(at))));
    let lacks = Value::from_iter(
        ["zfs", "rbd", "nvme", "iscsiadm", "multipath", "cryptsetup", "mount.cifs", "mount.nfs"]
            .map(|name| json!({"node_program": name})),
    );
    let head = json!({"format": 1, "node": name, "written": "2999-01-01T00:00:00Z"});
    let report = json!({"machine": {"kernel": "6.12.0", "lacks": lacks}, "drivers": drivers});
    let data = json!({"incidents.jsonl.gz": pack(Vec::from_iter(node.is_multiple_of(10).then_some(incident))), "volumes.jsonl.gz": pack(rows.collect()), "report.json.gz": pack(vec![report])});
    json!({"metadata": {"name": format!("mountscope-snapshot-node-{name}")}, "data": {"snapshot.json": head.to_string()}, "binaryData": data}).to_string()
}
