{{- /* Who may write and read the snapshots, and how the laptop commands find them. */ -}}
{{- if .Values.rbac.create }}
{{- $name := include "mountscope.name" . }}
{{- range compact (list "agent" (ternary "cluster" "" .Values.cluster.enabled) (ternary "test" "" .Values.test.enabled)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "mountscope.metadata" (list $ .) | nindent 2 }}
rules:
  {{- $.Files.Get (printf "rights/%s-snapshot.yaml" .) | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "mountscope.metadata" (list $ .) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-{{ . }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "mountscope.accountName" (list $ .) | quote }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}

{{- /* An account that the chart did not make may have other work to do. */}}
{{- if and .Values.serviceAccount.create (.Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy") }}
{{- $user := printf "system:serviceaccount:%s:%s" .Release.Namespace (include "mountscope.accountName" (list . "agent")) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-agent
  labels:
    {{- include "mountscope.labels" (list . "agent") | nindent 4 }}
spec:
  matchConstraints:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: is-an-agent
      expression: request.userInfo.username == {{ quote $user }}
  validations:
    - expression: object.metadata.name.startsWith("mountscope-snapshot-node-")
      message: a mountscope agent may write only snapshots
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-agent
  labels:
    {{- include "mountscope.labels" (list . "agent") | nindent 4 }}
spec:
  policyName: {{ $name }}-agent
  validationActions: [Deny]
{{- end }}

{{- /* Its name is fixed, so of several releases the first keeps it. */}}
{{- if ne .Release.Namespace "mountscope" }}
{{- $taken := dig "metadata" "annotations" dict (lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" "mountscope-location") }}
{{- $owner := list (get $taken "meta.helm.sh/release-namespace") (get $taken "meta.helm.sh/release-name") }}
{{- if or (not $taken) (deepEqual $owner (list .Release.Namespace .Release.Name)) }}
---
# Tells the laptop commands where mountscope is. It lets the `view` role read only itself.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mountscope-location
  labels:
    {{- include "mountscope.labels" (list . "location" (dict "rbac.authorization.k8s.io/aggregate-to-view" "true")) | nindent 4 }}
  annotations:
    mountscope/namespace: {{ .Release.Namespace | quote }}
rules:
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [mountscope-location]
    verbs: [get]
{{- end }}
{{- end }}
{{- end }}
