{{- if include "mountscope.isOn" (list . .Values.grafana.dashboard.enabled) }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "mountscope.metadata" (list . "dashboard") | nindent 2 }}
    {{- with .Values.grafana.dashboard.labels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  mountscope.json: |
    {{- .Files.Get "dashboard.json" | trim | nindent 4 }}
{{- end }}
