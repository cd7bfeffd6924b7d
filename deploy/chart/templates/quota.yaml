{{- /* Outside kube-system, GKE admits pods of the system's priority classes only under a quota. */}}
{{- $classes := list }}
{{- range list .Values.agent.priorityClassName .Values.cluster.priorityClassName | compact | uniq }}
  {{- if hasPrefix "system-" . }}{{ $classes = append $classes . }}{{ end }}
{{- end }}
{{- if and $classes (ne .Release.Namespace "kube-system") .Values.resourceQuota.enabled }}
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "mountscope.metadata" (list . "critical-pods") | nindent 2 }}
spec:
  # It is there to permit, not to limit.
  hard:
    pods: 1M
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: {{ toJson $classes }}}
{{- end }}
