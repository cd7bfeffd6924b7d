//! What the chart makes of its values.

use anyhow::{Result, ensure};
use xshell::Shell;

use super::helm;

const OPERATOR: &str = "--api-versions=monitoring.coreos.com/v1/PodMonitor";
const MONITORING: [&str; 3] = ["kind: PodMonitor", "kind: PrometheusRule", "grafana_dashboard: "];

/// A setting, and what it adds to the output.
const ADDS: &[(&str, &str)] = &[
    ("commonLabels.team=storage", "team: storage"),
    ("nameOverride=doctor", "name: mountscope-doctor-agent"),
    ("fullnameOverride=doctor", "name: doctor-agent"),
    ("global.imageRegistry=mirror.example.org", "image: \"mirror.example.org/mountscope:"),
    ("serviceAccount.name=tracer", "serviceAccountName: \"tracer\""),
    ("serviceAccount.annotations.role=reader", "role: reader"),
    ("agent.env.MOUNTSCOPE_LOG=debug", "{name: \"MOUNTSCOPE_LOG\", value: \"debug\"}"),
    ("agent.env[0].name=NO_COLOR", "- name: NO_COLOR"),
    ("agent.extraVolumes[0].name=scratch", "- name: scratch"),
    ("agent.extraVolumeMounts[0].mountPath=/scratch", "- mountPath: /scratch"),
    ("agent.securityContext.readOnlyRootFilesystem=false", "readOnlyRootFilesystem: false"),
    ("agent.stateDir=/data/state", "path: \"/data/state\""),
    ("cluster.podSecurityContext.fsGroup=7", "fsGroup: 7"),
    ("prometheus.podMonitor.relabelings[0].targetLabel=zone", "- targetLabel: zone"),
    ("prometheus.podMonitor.metricRelabelings[0].action=drop", "- action: drop"),
    ("grafana.dashboard.annotations.grafana_folder=Storage", "grafana_folder: Storage"),
    ("networkPolicy.enabled=true", "kind: NetworkPolicy"),
    ("alerts.newFailureGap=7m", "> 420"),
    ("image.repository=example.org:5000/a/b", "image: \"example.org:5000/a/b:"),
    ("image.pullSecrets={key}", "- name: \"key\""),
    ("agent.excludeDrivers={a.example.org}", "--exclude-driver=a.example.org"),
    ("agent.signatures[0].cause=backend_error,agent.signatures[0].pattern=E17", "pattern: E17"),
    ("alerts.hold.use=3m", "[420s:30s]) > 6"),
    ("agent.podLabels.team=storage", "team: storage"),
    ("agent.maxUnavailable=3", "maxUnavailable: 3"),
    ("cluster.stallAfter=2m", "--stall-after=2m"),
    ("prometheus.labels.release=metrics", "release: metrics"),
    ("alerts.hold.provision=1h30m", "[5640s:30s]) > 180"),
    ("alerts.hold.mount=20m", "[1440s:30s]) > 40"),
    ("alerts.quietCauses={bad_mount_option}", "bad_mount_option"),
    ("alerts.interval=15s", "interval: 20s"),
    ("alerts.labels.team=storage", "team: storage"),
    ("alerts.runbookBase=https://example.org/docs/", "https://example.org/docs/causes.md#{{"),
];

/// A setting, and what it takes away.
const REMOVES: &[(&str, &str)] = &[
    ("agent.priorityClassName=null", "kind: ResourceQuota"),
    ("agent.stateDir=", "hostPath:"),
    (
        "agent.affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution[0].weight=1",
        "fargate",
    ),
    ("rbac.create=false", "kind: ClusterRole"),
    ("rbac.create=false", "kind: Role"),
    ("cluster.enabled=false", "mountscope-snapshot-cluster"),
    ("serviceAccount.create=false", "\nkind: ServiceAccount"),
    ("test.enabled=false", "mountscope-test"),
    ("agent.priorityClassName=null", "priorityClassName"),
    ("cluster.enabled=false", "mountscope-cluster"),
    ("alerts.disabled={MountscopeAgentBlind}", "MountscopeAgentBlind"),
    ("prometheus.discover=false", "prometheuses"),
    ("prometheus.discover=false", "--check-alerts"),
    ("prometheus.rules.enabled=false", "--prometheus-rule"),
    ("prometheus.labels=null", "release: kube-prometheus-stack"),
];

/// A mistake, and what the complaint names.
const REFUSED: [(&str, &str); 11] = [
    ("image.repository=", "image.repository"),
    ("image.repository=example.org/mountscope:1.0", "image.tag"),
    ("agent.stalAfter=1m", "stalAfter"),
    ("agent.signatures[0].cause=backend_error", "pattern"),
    ("agent.evidence=none", "evidence"),
    ("prometheus.labels.release=metrics.", "release"),
    ("alerts.hold.mount=5", "mount"),
    ("alerts.hold.mount=5 minutes", "mount"),
    ("agent.extraArgs={--socket=/run/csi.sock}", "--kubelet-root"),
    ("alerts.grace=30s", "alerts.grace"),
    ("alerts.disabled={MountscopeTypo}", "MountscopeTypo"),
];

pub fn check(sh: &Shell) -> Result<()> {
    helm::command(sh, &["lint", "--strict", "--quiet", helm::EVERYTHING])?.run()?;
    let (plain, monitored) = (helm::template(sh, &[])?, helm::template(sh, &[OPERATOR])?);
    let version = env!("CARGO_PKG_VERSION");
    ensure!(plain.contains(&format!(":{version}\"")), "the chart's appVersion is not {version}");
    for part in MONITORING {
        let follows = monitored.contains(part) && !plain.contains(part);
        ensure!(follows, "{part} should come with the Prometheus Operator, and only with it");
    }

    let openshift = helm::template(sh, &["--api-versions=security.openshift.io/v1"])?;
    let (right, uid) = ("securitycontextconstraints", "runAsUser: 65532");
    ensure!(openshift.contains(right) && !plain.contains(right), "only OpenShift has an SCC");
    ensure!(plain.contains(uid) && !openshift.contains(uid), "only OpenShift assigns the UID");

    let usual = helm::template(sh, &[helm::EVERYTHING])?;
    let with = |setting| helm::template(sh, &[helm::EVERYTHING, "--set", setting]);
    for (setting, part) in ADDS.iter().copied() {
        ensure!(with(setting)?.contains(part) && !usual.contains(part), "{setting} adds no {part}");
    }
    for (setting, part) in REMOVES.iter().copied() {
        ensure!(usual.contains(part) && !with(setting)?.contains(part), "{setting} leaves {part}");
    }
    for (setting, named) in REFUSED {
        let complaint = with(setting).err().map(|error| error.to_string()).unwrap_or_default();
        ensure!(complaint.contains(named), "{setting} is not refused by name: {complaint}");
    }
    Ok(())
}
