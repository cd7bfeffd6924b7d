# Made from deploy/chart by `cargo xtask render`. Do not edit.
# Replace localhost/mountscope with where you pushed the image.
apiVersion: v1
kind: Namespace
metadata:
  name: mountscope
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
# Source: mountscope/templates/quota.yaml
apiVersion: v1
kind: ResourceQuota
metadata:
  name: mountscope-critical-pods
  namespace: "mountscope"
  labels:
    app.kubernetes.io/component: critical-pods
    app.kubernetes.io/instance: mountscope
    app.kubernetes.io/name: mountscope
spec:
  # It is there to permit, not to limit.
  hard:
    pods: 1M
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: ["system-node-critical"]}
---
# Source: mountscope/templates/rights.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "mountscope-agent"
  namespace: "mountscope"
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: mountscope
    app.kubernetes.io/name: mountscope
---
# Source: mountscope/templates/rights.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "mountscope-cluster"
  namespace: "mountscope"
  labels:
    app.kubernetes.io/component: cluster
    app.kubernetes.io/instance: mountscope
    app.kubernetes.io/name: mountscope
---
# Source: mountscope/templates/rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mountscope-agent
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: mountscope
    app.kubernetes.io/name: mountscope
rules:
  # Which pods wait on this node. RBAC cannot limit that to one node; the agent's requests do.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  # Which drivers kubelet has registered.
  - apiGroups: [storage.k8s.io]
    resources: [csinodes]
    verbs: [list, watch]
  # From a waiting pod to its volumes, and whether the node has them attached.
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes, nodes]
    verbs: [get]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments, csidrivers]
    verbs: [get]
  # To quote kubelet's complaint, and to post the diagnosis.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, create, patch]
---
# Source: mountscope/templates/rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mountscope-cluster
  labels:
    app.kubernetes.io/component: cluster
    app.kubernetes.io/instance: mountscope
    app.kubernetes.io/name: mountscope
rules:
  # What waits, what holds it, and the drivers' pods.
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, storageclasses, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots]
    verbs: [get, list, watch]
  # How many volumes a node takes.
  - apiGroups: [storage.k8s.io]
    resources: [csinodes]
    verbs: [get]
  # Whether a sidecar has a leader, and its rights. A review only asks, and changes nothing.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  # To quote a sidecar's complaint, and to post the diagnosis.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, create, patch]
---
# Source: mountscope/templates/rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: mountscope-agent
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: mountscope
    app.kubernetes.io/name: mountscope
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mountscope-agent}
subjects:
  - {kind: ServiceAccount, name: "mountscope-agent", namespace: "mountscope"}
---
# Source: mountscope/templates/rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: mountscope-cluster
  labels:
    app.kubernetes.io/component: cluster
    app.kubernetes.io/instance: mountscope
    app.kubernetes.io/name: mountscope
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mountscope-cluster}
subjects:
  - {kind: ServiceAccount, name: "mountscope-cluster", namespace: "mountscope"}
---
# Source: mountscope/templates/snapshots.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mountscope-agent
  namespace: "mountscope"
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: mountscope
    app.kubernetes.io/name: mountscope
rules:
  # In mountscope's own namespace only. RBAC cannot match the start of a name, so an admission policy
  # keeps the agents from writing any ConfigMap but a snapshot.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, create, patch]
---
# Source: mountscope/templates/snapshots.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mountscope-cluster
  namespace: "mountscope"
  labels:
    app.kubernetes.io/component: cluster
    app.kubernetes.io/instance: mountscope
    app.kubernetes.io/name: mountscope
rules:
  # In mountscope's own namespace only.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [mountscope-snapshot-cluster]
    verbs: [create, patch]
---
# Source: mountscope/templates/snapshots.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mountscope-agent
  namespace: "mountscope"
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: mountscope
    app.kubernetes.io/name: mountscope
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: mountscope-agent}
subjects:
  - {kind: ServiceAccount, name: "mountscope-agent", namespace: "mountscope"}
---
# Source: mountscope/templates/snapshots.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mountscope-cluster
  namespace: "mountscope"
  labels:
    app.kubernetes.io/component: cluster
    app.kubernetes.io/instance: mountscope
    app.kubernetes.io/name: mountscope
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: mountscope-cluster}
subjects:
  - {kind: ServiceAccount, name: "mountscope-cluster", namespace: "mountscope"}
---
# Source: mountscope/templates/agent.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: mountscope-agent
  namespace: "mountscope"
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: mountscope
    app.kubernetes.io/name: mountscope
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: mountscope
      app.kubernetes.io/instance: "mountscope"
      app.kubernetes.io/component: agent
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/component: agent
        app.kubernetes.io/instance: mountscope
        app.kubernetes.io/name: mountscope
    spec:
      serviceAccountName: "mountscope-agent"
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-node-critical
      tolerations:
      - operator: Exists
      # These nodes run no DaemonSet, and a pod that tolerates every taint would stay Pending there.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}
                  - {key: type, operator: NotIn, values: [virtual-kubelet]}
      # kubelet's directory and the plugins' mounts are reached through /proc. A hostPath for them
      # would copy each volume's mount, which can keep that volume from being detached.
      hostPID: true
      containers:
        - name: agent
          args:
            - run
            - --kubernetes=on
            - --stall-after=30s
            - --evidence=full
            - --state-dir=/var/lib/mountscope
          # Privileged, to load eBPF programs, mount tracefs for itself, look into other processes'
          # /proc, and read /dev/kmsg and /sys.
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
            runAsUser: 0
          volumeMounts:
            - {name: api-socket, mountPath: /run/mountscope}
            - {name: state, mountPath: /var/lib/mountscope}
          image: "localhost/mountscope:0.3.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          ports:
            - {name: metrics, containerPort: 9847}
          # Five minutes, for a node that is busy starting everything else.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 10m
              memory: 48Mi
          env:
            # An address alone means port 9847, in an IPv4 cluster and an IPv6 one alike.
            - name: MOUNTSCOPE_LISTEN
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: MOUNTSCOPE_OWN_POD
              value: mountscope/$(POD_NAME)/$(POD_UID)
            - name: MOUNTSCOPE_NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
      volumes:
        - name: api-socket
          emptyDir: {}
        - name: state
          hostPath: {path: "/var/lib/mountscope", type: DirectoryOrCreate}
---
# Source: mountscope/templates/cluster.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mountscope-cluster
  namespace: "mountscope"
  labels:
    app.kubernetes.io/component: cluster
    app.kubernetes.io/instance: mountscope
    app.kubernetes.io/name: mountscope
spec:
  # A second would count every incident twice.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: mountscope
      app.kubernetes.io/instance: "mountscope"
      app.kubernetes.io/component: cluster
  template:
    metadata:
      labels:
        app.kubernetes.io/component: cluster
        app.kubernetes.io/instance: mountscope
        app.kubernetes.io/name: mountscope
    spec:
      serviceAccountName: "mountscope-cluster"
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - effect: NoExecute
        key: node.kubernetes.io/unreachable
        operator: Exists
        tolerationSeconds: 5
      containers:
        - name: cluster
          args:
            - cluster
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile:
              type: RuntimeDefault
          image: "localhost/mountscope:0.3.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          ports:
            - {name: metrics, containerPort: 9847}
          # Five minutes, for a node that is busy starting everything else.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 10m
              memory: 48Mi
          env:
            # An address alone means port 9847, in an IPv4 cluster and an IPv6 one alike.
            - name: MOUNTSCOPE_LISTEN
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: MOUNTSCOPE_OWN_POD
              value: mountscope/$(POD_NAME)/$(POD_UID)
