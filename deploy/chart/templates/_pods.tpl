{{/* What the pods share. Each takes (list $ COMPONENT), unless it says otherwise. */}}

{{- define "mountscope.podMetadata" -}}
{{- $values := index (first .).Values (last .) -}}
labels:
  {{- include "mountscope.labels" (append . $values.podLabels) | nindent 2 }}
{{- /* Signatures reach the agent as a file made from this annotation, so a change rolls the pods. */}}
{{- $own := empty $values.signatures | ternary dict (dict "mountscope/signatures" (toYaml $values.signatures)) }}
{{- with merge $own ($values.podAnnotations | default dict) }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end -}}

{{/* The test's pod runs where `cluster` does. */}}
{{- define "mountscope.pod" -}}
{{- $root := first . -}}
{{- $values := eq (last .) "agent" | ternary $root.Values.agent $root.Values.cluster -}}
serviceAccountName: {{ include "mountscope.accountName" . | quote }}
enableServiceLinks: false
{{- with concat ($root.Values.image.pullSecrets | default list) ($root.Values.global.imagePullSecrets | default list) }}
imagePullSecrets:
  {{- range . }}
  - name: {{ if kindIs "map" . }}{{ quote .name }}{{ else }}{{ quote . }}{{ end }}
  {{- end }}
{{- end }}
{{- with $values.podSecurityContext }}
securityContext:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- range $key, $value := pick $values "affinity" "nodeSelector" "priorityClassName" "tolerations" }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- end -}}

{{/* Takes (list DEFAULTS GIVEN). A field that is given replaces its default, and null removes it. */}}
{{- define "mountscope.securityContext" -}}
{{- $context := first . -}}
{{- range $field, $value := last . -}}
  {{- $context = kindIs "invalid" $value | ternary (omit $context $field) (set $context $field $value) -}}
{{- end -}}
securityContext:
  {{- toYaml $context | nindent 2 }}
{{- end -}}

{{/* Meets the `restricted` Pod Security level. Takes $. */}}
{{- define "mountscope.restricted" -}}
{{- $context := dict "runAsNonRoot" true "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true -}}
{{- $context = merge $context (dict "capabilities" (dict "drop" (list "ALL")) "seccompProfile" (dict "type" "RuntimeDefault")) -}}
{{- /* OpenShift assigns a UID from the namespace's range, and refuses any other. */ -}}
{{- if not (include "mountscope.isOpenShift" .) -}}
  {{- $context = merge $context (dict "runAsUser" 65532 "runAsGroup" 65532) -}}
{{- end -}}
{{- include "mountscope.securityContext" (list $context .Values.cluster.securityContext) -}}
{{- end -}}

{{/* Takes $. */}}
{{- define "mountscope.image" -}}
{{- $image := .Values.image -}}
{{- $repository := required "set image.repository to where you pushed the image: see docs/install.md" $image.repository -}}
{{- if regexMatch "@|:[^/]*$" $repository -}}
  {{- fail "image.repository takes no tag or digest: put that in image.tag or image.digest" -}}
{{- end -}}
{{- with .Values.global.imageRegistry -}}
  {{- $repository = print (trimSuffix "/" .) "/" (regexReplaceAll "^([^/]*[.:][^/]*|localhost)/" $repository "") -}}
{{- end -}}
{{- $version := empty $image.digest | ternary (print ":" ($image.tag | default .Chart.AppVersion)) (print "@" $image.digest) -}}
image: {{ print $repository $version | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end -}}

{{/* Ends with the variables, so that more can follow. */}}
{{- define "mountscope.container" -}}
{{- $root := first . -}}
{{ include "mountscope.image" $root }}
ports:
  - {name: metrics, containerPort: 9847}
# Five minutes, for a node that is busy starting everything else.
startupProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 150
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 20
  timeoutSeconds: 10
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 5
  timeoutSeconds: 5
{{- with (index $root.Values (last .)).resources }}
resources:
  {{- toYaml . | nindent 2 }}
{{- end }}
env:
  # An address alone means port 9847, in an IPv4 cluster and an IPv6 one alike.
  - name: MOUNTSCOPE_LISTEN
    valueFrom:
      fieldRef: {fieldPath: status.podIP}
  - name: POD_NAME
    valueFrom:
      fieldRef: {fieldPath: metadata.name}
  - name: POD_UID
    valueFrom:
      fieldRef: {fieldPath: metadata.uid}
  - name: MOUNTSCOPE_OWN_POD
    value: {{ $root.Release.Namespace }}/$(POD_NAME)/$(POD_UID)
{{- end -}}

{{/* Takes a list as in a container, or a map from names to values. */}}
{{- define "mountscope.env" -}}
{{- if kindIs "map" . }}
{{- range $name, $value := . }}
- {name: {{ quote $name }}, value: {{ toString $value | quote }}}
{{- end }}
{{- else if . }}
{{ toYaml . }}
{{- end }}
{{- end -}}
