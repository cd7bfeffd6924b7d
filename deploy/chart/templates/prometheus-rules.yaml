{{- if include "mountscope.isOn" (list . .Values.prometheus.rules.enabled) }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "mountscope.metadata" (list . "alerts" (include "mountscope.monitoring" . | fromJson).alerts) | nindent 2 }}
spec:
  groups:
    - name: mountscope
      interval: {{ .Values.alerts.interval }}
      rules:
        {{- range include "mountscope.alerts" . | fromJsonArray }}
        - alert: {{ .name }}
          expr: |
            {{- trim .expr | nindent 12 }}
          {{- with .for }}
          for: {{ . }}
          {{- end }}
          labels:
            {{- toYaml .labels | nindent 12 }}
            {{- if .changing }}
            # An empty label is dropped from the alert's identity. Annotations still get its value.
            {{- end }}
            {{- range .changing }}
            {{ . }}: ""
            {{- end }}
          annotations:
            {{- if .examples }}
            {{- $_ := set . "annotations" (include "mountscope.withDetails" . | fromJson) }}
            {{- end }}
            {{- include "mountscope.annotations" .annotations | trim | nindent 12 }}
        {{- end }}
{{- end }}
