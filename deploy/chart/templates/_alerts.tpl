{{/* The one source of Prometheus' and Grafana's rules: reads rules/*.yaml and gives a JSON list. */}}
{{- define "mountscope.alerts" -}}
{{- $settings := .Values.alerts -}}
{{- $alerts := list -}}
{{- $names := list -}}
{{- if lt (include "mountscope.seconds" $settings.grace | int) (include "mountscope.seconds" $settings.interval | mul 2) -}}
  {{- fail "alerts.grace must be at least twice alerts.interval" -}}
{{- end -}}
{{- range $class := list "attach" "provision" -}}
  {{- if lt (get $settings.hold $class | include "mountscope.seconds" | int) (include "mountscope.seconds" $settings.hold.mount | int) -}}
    {{- $_ := set $settings.hold $class $settings.hold.mount -}}
  {{- end -}}
{{- end -}}
{{- range $path, $_ := .Files.Glob "rules/*.yaml" -}}
  {{- range tpl ($.Files.Get $path) $ | fromYamlArray -}}
    {{- if kindIs "string" . }}{{ fail (print $path ": " .) }}{{ end -}}
    {{- $names = append $names .name -}}
    {{- $_ := set . "labels" (merge (dict "severity" (get $settings.severity .urgency)) ($settings.labels | default dict)) -}}
    {{- if .examples }}{{ $_ := set .annotations "command" "mountscope incidents" }}{{ end -}}
    {{- if .annotations.command -}}
      {{- $_ := set .annotations "description" (print .annotations.description " For the evidence and the fix, run: " .annotations.command | trim) -}}
    {{- end -}}
    {{- $_ := set .annotations "runbook" (print "docs/" .runbook) -}}
    {{- if $settings.runbookBase -}}
      {{- $_ := set .annotations "runbook_url" (print (trimSuffix "/" $settings.runbookBase) "/" .runbook) -}}
    {{- end -}}
    {{- if not (has .name ($settings.disabled | default list)) }}{{ $alerts = append $alerts . }}{{ end -}}
  {{- end -}}
{{- end -}}
{{- range $settings.disabled -}}
  {{- if not (has . $names) }}{{ fail (printf "alerts.disabled: %s is none of %s" . (join ", " $names)) }}{{ end -}}
{{- end -}}
{{- /* The rules write an alert's own template as [[ … ]], which Helm leaves alone. */ -}}
{{- toJson $alerts | replace "[[" "{{" | replace "]]" "}}" -}}
{{- end -}}

{{/*
The annotations of an alert for many volumes, with the counts and the first few workloads that its
`counts` and `examples` give. Only Prometheus' templates can query.
*/}}
{{- define "mountscope.withDetails" -}}
{{- $scope := list -}}
{{- $values := list -}}
{{- range .scope | default (list "cluster" "namespace" "driver") -}}
  {{- $scope = append $scope (printf "%s=%%[%d]q" . (len $scope | add1)) -}}
  {{- $values = append $values (print "$labels." .) -}}
{{- end -}}
{{- $queries := dict -}}
{{- range $name, $query := pick . "counts" "examples" -}}
  {{- $scoped := regexReplaceAll `(mountscope_\w+\{)` (regexReplaceAll `\s+` (trim $query) " ") (print "${1}" (join ", " $scope) ", ") -}}
  {{- $_ := set $queries $name (printf "[[ $%s := printf `%s` %s ]]" $name $scoped (join " " $values)) -}}
{{- end -}}
{{- $counts := "" -}}
{{- with $queries.counts -}}
  {{- $counts = print . "[[ range printf `sort_desc(sum by (cause) (%s))` $counts | query ]][[ .Labels.cause ]]: [[ .Value ]]. [[ end ]][[ range printf `count(group by (node) (%s) unless on (node) vector(1))` $counts | query ]]Nodes: [[ .Value ]]. [[ end ]]" -}}
{{- end -}}
{{- $oldest := print $queries.examples "[[ $oldest := printf `sort_desc(topk(3, %s))` $examples | query ]]" -}}
{{- $names := "[[ range $oldest ]][[ with .Labels ]][[ with .workload_namespace ]][[ . ]]/[[ end ]][[ or .workload_pod .workload_pvc .volume .incident ]][[ with .node ]] on [[ . ]][[ end ]]: [[ .cause ]]. [[ end ]][[ end ]]" -}}
{{- $command := print "[[ if $oldest ]][[ with (first $oldest).Labels ]]" (include "mountscope.command" "") "[[ end ]][[ else ]]" .annotations.command "[[ end ]]" -}}
{{- $description := print $oldest $counts $names (trimSuffix .annotations.command .annotations.description) $command -}}
{{- merge (dict "description" $description "command" (print $oldest $command)) .annotations | toJson | replace "[[" "{{" | replace "]]" "}}" -}}
{{- end -}}

{{/* It names no pod of ours, so it still works after a rollout. Takes what has the labels. */}}
{{- define "mountscope.command" -}}
mountscope explain [[ {{ . }}.incident ]][[ with {{ . }}.workload_namespace ]] -n [[ . ]][[ end ]][[ with {{ . }}.node ]] --node [[ . ]][[ end ]]
{{- end -}}

{{- define "mountscope.annotations" -}}
{{- range $name, $text := . }}
{{ $name }}: |-
  {{- nindent 2 $text }}
{{- end }}
{{- end -}}

{{- define "mountscope.seconds" -}}
{{- $seconds := 0 -}}
{{- range $unit, $length := dict "h" 3600 "m" 60 "s" 1 -}}
  {{- $seconds = regexFind (print "[0-9]+" $unit) $ | trimSuffix $unit | atoi | mul $length | add $seconds -}}
{{- end -}}
{{- $seconds -}}
{{- end -}}
