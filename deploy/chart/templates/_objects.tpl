{{/*
What the Kubernetes objects share. Those that take a list want (list $ COMPONENT).
*/}}

{{- define "mountscope.name" -}}
{{- $chart := .Values.nameOverride | default "mountscope" -}}
{{- $name := contains $chart .Release.Name | ternary .Release.Name (print .Release.Name "-" $chart) -}}
{{- .Values.fullnameOverride | default $name | trunc 50 | trimSuffix "-" -}}
{{- end -}}

{{/* nameOverride leaves the first alone, because the laptop commands find the agents by it. */}}
{{- define "mountscope.releaseLabels" -}}
app.kubernetes.io/name: mountscope
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "mountscope.selector" -}}
{{ include "mountscope.releaseLabels" (first .) }}
app.kubernetes.io/component: {{ index . 1 }}
{{- end -}}

{{/* A third item of the list adds labels. */}}
{{- define "mountscope.labels" -}}
{{- $more := slice . 2 | first | default dict -}}
{{- merge (include "mountscope.selector" . | fromYaml) $more ((first .).Values.commonLabels | default dict) | toYaml -}}
{{- end -}}

{{- define "mountscope.metadata" -}}
name: {{ include "mountscope.name" (first .) }}-{{ index . 1 }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "mountscope.labels" . | nindent 2 }}
{{- end -}}

{{/* Not empty if an `enabled` is on. Takes (list $ ENABLED). */}}
{{- define "mountscope.isOn" -}}
{{- $hasOperator := (first .).Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PodMonitor" -}}
{{- if eq (toString (last .)) "auto" | ternary $hasOperator (last .) }}yes{{ end -}}
{{- end -}}

{{- define "mountscope.isOpenShift" -}}
{{- $enabled := .Values.openshift.enabled -}}
{{- if eq (toString $enabled) "auto" | ternary (.Capabilities.APIVersions.Has "security.openshift.io/v1") $enabled }}yes{{ end -}}
{{- end -}}

{{- define "mountscope.accountName" -}}
{{- $given := (first .).Values.serviceAccount -}}
{{- $own := eq (last .) "agent" | ternary $given.name (eq (last .) "cluster" | ternary $given.clusterName "") -}}
{{- if $given.create -}}
  {{- $own | default (printf "%s-%s" (include "mountscope.name" (first .)) (last .)) -}}
{{- else -}}
  {{- $own | default $given.name | default "default" -}}
{{- end -}}
{{- end -}}

{{/* A ServiceAccount and its ClusterRole. Takes (list $ COMPONENT), and reads rights/COMPONENT.yaml. */}}
{{- define "mountscope.account" -}}
{{- $root := first . -}}
{{- $name := printf "%s-%s" (include "mountscope.name" $root) (last .) -}}
{{- $account := include "mountscope.accountName" . | quote -}}
{{- if $root.Values.serviceAccount.create }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  namespace: {{ $root.Release.Namespace | quote }}
  labels:
    {{- include "mountscope.labels" . | nindent 4 }}
  {{- with $root.Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- if $root.Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "mountscope.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ $root.Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "mountscope.labels" . | nindent 4 }}
rules:
  {{- tpl ($root.Files.Get (printf "rights/%s.yaml" (last .))) $root | trim | nindent 2 }}
{{- end }}
{{- end -}}
