{{- if include "mountscope.isOn" (list . .Values.prometheus.podMonitor.enabled) }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "mountscope.metadata" (list . "scrape" (include "mountscope.monitoring" . | fromJson).scrape) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "mountscope.releaseLabels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.prometheus.podMonitor.interval }}
      relabelings:
        - action: replace
          targetLabel: job
          replacement: mountscope
        # Only for agents: the cluster's incidents are not about the node that their pod is on.
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_container_name, __meta_kubernetes_pod_node_name]
          regex: agent;(.+)
          targetLabel: node
        {{- with .Values.prometheus.podMonitor.relabelings }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with .Values.prometheus.podMonitor.metricRelabelings }}
      metricRelabelings:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
