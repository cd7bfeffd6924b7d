{{- if .Values.cluster.enabled }}
{{- $cluster := list . "cluster" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "mountscope.metadata" $cluster | nindent 2 }}
spec:
  # A second would count every incident twice.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      {{- include "mountscope.labels" $cluster | nindent 6 }}
  template:
    metadata:
      {{- include "mountscope.podMetadata" $cluster | nindent 6 }}
    spec:
      {{- include "mountscope.pod" $cluster | nindent 6 }}
      containers:
        - name: cluster
          args:
            - cluster
            {{- with .Values.cluster.stallAfter }}
            - --stall-after={{ . }}
            {{- end }}
            {{- range .Values.cluster.extraArgs }}
            - {{ quote . }}
            {{- end }}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          {{- include "mountscope.container" $cluster | nindent 10 }}
{{- end }}
