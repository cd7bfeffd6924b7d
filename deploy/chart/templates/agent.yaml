{{- $agent := list . "agent" -}}
{{- $extra := join " " .Values.agent.extraArgs -}}
{{- if and (contains "--socket" $extra) (not (contains "--kubelet-root" $extra)) -}}
  {{- fail "--socket in agent.extraArgs turns discovery off: use --extra-socket, or add --kubelet-root=DIR" -}}
{{- end -}}
{{- $stateDir := .Values.agent.stateDir -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "mountscope.metadata" $agent | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "mountscope.selector" $agent | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: {{ .Values.agent.maxUnavailable }}
  template:
    metadata:
      {{- include "mountscope.podMetadata" $agent | nindent 6 }}
    spec:
      {{- include "mountscope.pod" $agent | nindent 6 }}
      {{- if not .Values.agent.affinity }}
      # These nodes run no DaemonSet, and a pod that tolerates every taint would stay Pending there.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}
                  - {key: type, operator: NotIn, values: [virtual-kubelet]}
      {{- end }}
      # kubelet's directory and the plugins' mounts are reached through /proc. A hostPath for them
      # would copy each volume's mount, which can keep that volume from being detached.
      hostPID: true
      containers:
        - name: agent
          args:
            - run
            - --kubernetes=on
            - --stall-after={{ .Values.agent.stallAfter }}
            - --evidence={{ .Values.agent.evidence }}
            {{- if $stateDir }}
            - --state-dir=/var/lib/mountscope
            {{- end }}
            {{- range .Values.agent.excludeDrivers }}
            - {{ print "--exclude-driver=" . | quote }}
            {{- end }}
            {{- if .Values.agent.signatures }}
            - --signatures=/etc/mountscope/signatures.yaml
            {{- end }}
            {{- range .Values.agent.extraArgs }}
            - {{ quote . }}
            {{- end }}
          # Privileged, to load eBPF programs, mount tracefs for itself, look into other processes'
          # /proc, and read /dev/kmsg and /sys.
          {{- $context := dict "privileged" true "runAsUser" 0 "readOnlyRootFilesystem" true }}
          {{- include "mountscope.securityContext" (list $context .Values.agent.securityContext) | nindent 10 }}
          volumeMounts:
            - {name: api-socket, mountPath: /run/mountscope}
            {{- if $stateDir }}
            - {name: state, mountPath: /var/lib/mountscope}
            {{- end }}
            {{- with .Values.agent.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
            {{- if .Values.agent.signatures }}
            - {name: signatures, mountPath: /etc/mountscope, readOnly: true}
            {{- end }}
          {{- include "mountscope.container" $agent | nindent 10 }}
            - name: MOUNTSCOPE_NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            {{- with .Values.agent.env }}{{ include "mountscope.env" . | trim | nindent 12 }}{{ end }}
      volumes:
        - name: api-socket
          emptyDir: {}
        {{- with $stateDir }}
        - name: state
          hostPath: {path: {{ quote . }}, type: DirectoryOrCreate}
        {{- end }}
        {{- with .Values.agent.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
        {{- if .Values.agent.signatures }}
        - name: signatures
          downwardAPI:
            items:
              - path: signatures.yaml
                fieldRef: {fieldPath: "metadata.annotations['mountscope/signatures']"}
        {{- end }}
