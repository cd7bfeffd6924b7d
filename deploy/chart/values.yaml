# Replaces "mountscope" in the objects' names. The label app.kubernetes.io/name does not change.
nameOverride: ""
# Replaces the release's name too.
fullnameOverride: ""
# Added to every object and pod.
commonLabels: {}

global:
  # Replaces the registry in image.repository, as for a mirror.
  imageRegistry: ""
  imagePullSecrets: []

image:
  # The image's name, without a tag. A released chart has it set; from the source tree, you set it.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  # sha256:…, which wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# The DaemonSet. It finds kubelet's root by itself, wherever that is.
agent:
  # When an unfinished mount is reported.
  stallAfter: 30s
  # `minimal` leaves out argument values, option values, helpers' output and plugins' text.
  evidence: full
  # Nothing of these drivers is captured.
  excludeDrivers: []
  # Patterns that teach the agent a driver's own error texts, as docs/events.md describes:
  # [{cause: backend_error, pattern: 'array error E17\d+', driver: csi.example.org}]
  signatures: []
  # A directory on the node for the journal, which keeps incidents across restarts. "" turns it off.
  stateDir: /var/lib/mountscope
  # More flags for `mountscope run`, such as --extra-socket=GLOB for a controller's socket.
  extraArgs: []
  # As in a container, or a map from names to values.
  env: []
  # Do not mount kubelet's directory: that can keep volumes from being detached.
  extraVolumes: []
  extraVolumeMounts: []
  podSecurityContext: {}
  # Each field replaces the chart's own: privileged, runAsUser 0 and readOnlyRootFilesystem.
  securityContext: {}
  resources:
    requests: {cpu: 10m, memory: 48Mi}
    # No CPU limit: a throttled agent loses records just when there are most.
    limits: {memory: 256Mi}
  priorityClassName: system-node-critical
  maxUnavailable: 10%
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - operator: Exists
  # If empty, the agent stays off EKS Fargate and virtual-kubelet nodes.
  affinity: {}
  podLabels: {}
  podAnnotations: {}

# The Deployment that checks pending claims and attachments. It has no privileges.
cluster:
  enabled: true
  # When a pending claim or attachment is reported. The program's own default if empty.
  stallAfter: ""
  extraArgs: []
  env: []
  podSecurityContext: {}
  # Each field replaces the chart's own, which meet the `restricted` Pod Security level.
  securityContext: {}
  resources:
    requests: {cpu: 10m, memory: 48Mi}
    limits: {memory: 256Mi}
  priorityClassName: ""
  nodeSelector:
    kubernetes.io/os: linux
  # It leaves a node that is lost at once, so that it can report that node.
  tolerations:
    - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 5}
  affinity: {}
  podLabels: {}
  podAnnotations: {}

# The pod of `helm test`. It is scheduled and secured as `cluster` is.
test:
  enabled: true
  # How long the agents have to become ready.
  wait: 2m

serviceAccount:
  create: true
  # The agent's account. If `create` is false, every pod uses it, unless `clusterName` is set.
  name: ""
  # The account of `cluster`.
  clusterName: ""
  annotations: {}

rbac:
  # If false, grant the rules in the chart's rights/ directory yourself: *-snapshot.yaml in this namespace only.
  create: true

resourceQuota:
  # GKE admits pods of a system-* priority class only under a ResourceQuota.
  enabled: true

openshift:
  # Lets the agent use the privileged SCC, and leaves other pods' UIDs to OpenShift.
  # `auto` means: if the cluster has OpenShift's security API.
  enabled: auto

networkPolicy:
  # Lets in only the metrics port.
  enabled: false
  # Who may scrape, as NetworkPolicy peers. Anyone if empty.
  from: []
  # Egress rules, which must allow the Kubernetes API. Everything is allowed if empty.
  egress: []

# In `enabled` below, `auto` means: if the cluster has the Prometheus Operator's resources.
prometheus:
  # Read the selectors of the cluster's Prometheus objects, to add the labels that they ask for and
  # for `helm test` to check them. Turn it off if you may not list those objects.
  discover: true
  # For the PodMonitor and the PrometheusRule. kube-prometheus-stack takes only those whose
  # `release` is the name of its own Helm release. Labels that you set are kept, and with another
  # `release` than this one, none is added.
  labels:
    release: kube-prometheus-stack
  podMonitor:
    enabled: auto
    interval: 30s
    # These follow the chart's own, which set the labels `job` and `node` that the alerts need.
    relabelings: []
    metricRelabelings: []
  rules:
    enabled: auto

# ConfigMaps for Grafana's sidecars.
grafana:
  dashboard:
    enabled: auto
    labels:
      grafana_dashboard: "1"
    # Such as grafana_folder.
    annotations: {}
  # The same alerts, evaluated by Grafana. With prometheus.rules on too, each comes twice.
  rules:
    enabled: false
    labels:
      grafana_alert: "1"
    datasourceUid: prometheus
    folder: mountscope

alerts:
  # How long a problem must last before it alerts, like a rule's `for`. Data at risk alerts at once.
  hold:
    mount: 5m
    # Also detach. Kubernetes itself waits 6 minutes before it detaches from a lost node.
    # This and the next are raised to `mount` if they are shorter.
    attach: 8m
    # Also a claim that waits for its resizer.
    provision: 15m
    # A volume has failed while it is mounted.
    use: 1m
    # The agent is down, blind or losing records.
    agent: 10m
  # An alert survives a gap in its metrics of this length, as during a rollout of the agents. So it
  # also clears this long after its problem ends.
  grace: 4m
  # While a driver's page fires, a failure that begins this long after the last one pages again.
  newFailureGap: 10m
  # How often the rules are evaluated. Grafana takes only multiples of 10s.
  interval: 30s
  severity:
    page: critical
    ticket: warning
  # Causes that a tenant can bring about, as by naming a Secret that does not exist. Each raises only
  # tickets while it affects fewer than `quietBelow` of a driver's volumes.
  quietCauses: [kubelet_refused, resize_stalled]
  quietBelow: 5
  # Added to every alert.
  labels: {}
  # Names of alerts to leave out.
  disabled: []
  # The URL of your copy of the project's docs directory. With it, alerts carry a runbook_url.
  runbookBase: ""
