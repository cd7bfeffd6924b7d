{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "mountscope.metadata" (list . "network") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "mountscope.releaseLabels" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - {port: 9847, protocol: TCP}
      {{- with .Values.networkPolicy.from }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
  # The pods talk only to the Kubernetes API, whose address and port differ from cluster to cluster.
  egress:
    {{- .Values.networkPolicy.egress | default (list dict) | toYaml | nindent 4 }}
{{- end }}
