{{- if .Values.test.enabled }}
apiVersion: v1
kind: Pod
metadata:
  {{- include "mountscope.metadata" (list . "test" .Values.cluster.podLabels) | nindent 2 }}
  annotations:
    {{- merge (dict "helm.sh/hook" "test") (.Values.cluster.podAnnotations | default dict) | toYaml | nindent 4 }}
spec:
  {{- include "mountscope.pod" (list . "test") | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: test
      args:
        - agents
        - --agent-namespace={{ .Release.Namespace }}
        - --wait={{ .Values.test.wait }}
        {{- if include "mountscope.discovers" . }}
        - --check-alerts
        {{- /* Also under `auto`, which made nothing if the operator came later or Helm saw no cluster. */}}
        {{- if .Values.prometheus.podMonitor.enabled }}
        - --pod-monitor={{ include "mountscope.name" . }}-scrape
        {{- end }}
        {{- if .Values.prometheus.rules.enabled }}
        - --prometheus-rule={{ include "mountscope.name" . }}-alerts
        {{- end }}
        {{- end }}
      {{- include "mountscope.image" . | nindent 6 }}
      {{- include "mountscope.restricted" . | nindent 6 }}
      {{- with .Values.cluster.resources }}
      resources:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
