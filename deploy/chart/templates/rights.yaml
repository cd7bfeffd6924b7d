{{ include "mountscope.account" (list . "agent") }}
{{- if .Values.cluster.enabled }}
{{ include "mountscope.account" (list . "cluster") }}
{{- end }}
{{- if .Values.test.enabled }}
{{ include "mountscope.account" (list . "test") }}
{{- end }}
