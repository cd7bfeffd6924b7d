{{/*
The labels by which the cluster's Prometheus selects the PodMonitor and the PrometheusRule.
What cannot be known here is checked by `helm test`.
*/}}

{{/* Not empty if the installer and the test's account may read Prometheus objects. */}}
{{- define "mountscope.discovers" -}}
{{- if dig "prometheus" "discover" true .Values.AsMap }}yes{{ end -}}
{{- end -}}

{{/* A refused lookup ends the render, and Helm's error then quotes this name. */}}
{{- define "set prometheus.discover=false if you may not read this" -}}
{{- lookup (index . 0) (index . 1) "" (index . 2) | toJson -}}
{{- end -}}

{{/* A label selector as a list of expressions. */}}
{{- define "mountscope.expressions" -}}
{{- $all := .matchExpressions | default list -}}
{{- range $key, $value := .matchLabels -}}
  {{- $all = append $all (dict "key" $key "operator" "In" "values" (list $value)) -}}
{{- end -}}
{{- toJson $all -}}
{{- end -}}

{{/* The expressions that the labels do not meet. Takes (list SELECTOR LABELS). */}}
{{- define "mountscope.unmet" -}}
{{- $labels := last . -}}
{{- $unmet := list -}}
{{- range include "mountscope.expressions" (first .) | fromJsonArray -}}
  {{- $exists := hasKey $labels .key -}}
  {{- $isIn := and $exists (has (get $labels .key) (.values | default list)) -}}
  {{- if not (get (dict "In" $isIn "NotIn" (not $isIn) "Exists" $exists "DoesNotExist" (not $exists)) .operator) -}}
    {{- $unmet = append $unmet . -}}
  {{- end -}}
{{- end -}}
{{- toJson $unmet -}}
{{- end -}}

{{/* Not empty if a Prometheus looks into the release's namespace. Takes (list $ PROMETHEUS FIELD). */}}
{{- define "mountscope.looksHere" -}}
{{- $namespace := (first .).Release.Namespace -}}
{{- $prometheus := index . 1 -}}
{{- $selector := get $prometheus.spec (last .) -}}
{{- if not (kindIs "map" $selector) -}}
  {{- if eq $prometheus.metadata.namespace $namespace }}yes{{ end -}}
{{- else if not $selector -}}
  yes
{{- else -}}
  {{- $found := include "set prometheus.discover=false if you may not read this" (list "v1" "Namespace" $namespace) | fromJson -}}
  {{- /* With --create-namespace it does not exist yet. */ -}}
  {{- $labels := dig "metadata" "labels" (dict "kubernetes.io/metadata.name" $namespace "name" $namespace) $found -}}
  {{- if eq "[]" (include "mountscope.unmet" (list $selector $labels)) }}yes{{ end -}}
{{- end -}}
{{- end -}}

{{/*
prometheus.labels as one Prometheus needs them, or nothing if it cannot be satisfied.
Takes (list $ PROMETHEUS COMPONENT).
*/}}
{{- define "mountscope.labelsFor" -}}
{{- $root := first . -}}
{{- $component := last . -}}
{{- $field := eq $component "scrape" | ternary "podMonitor" "rule" -}}
{{- $selector := get (index . 1).spec (print $field "Selector") -}}
{{- if and (kindIs "map" $selector) (include "mountscope.looksHere" (list $root (index . 1) (print $field "NamespaceSelector"))) -}}
  {{- $labels := deepCopy $root.Values.prometheus.labels -}}
  {{- $given := omit $labels "release" -}}
  {{- $before := include "mountscope.labels" (list $root $component $labels) | fromYaml -}}
  {{- range include "mountscope.unmet" (list $selector $before) | fromJsonArray -}}
    {{- if hasKey $given .key -}}
    {{- else if has .operator (list "In" "Exists") -}}
      {{- $_ := set $labels .key (.values | default (list "true") | first) -}}
    {{- else -}}
      {{- $_ := unset $labels .key -}}
    {{- end -}}
  {{- end -}}
  {{- $after := include "mountscope.labels" (list $root $component $labels) | fromYaml -}}
  {{- if eq "[]" (include "mountscope.unmet" (list $selector $after)) }}{{ toJson $labels }}{{ end -}}
{{- end -}}
{{- end -}}

{{/*
The labels for `scrape` and for `alerts`, and the `prometheus` that they were fitted to, if any.

Of several, one that takes both objects is preferred, then one that asks for the default label, and
then the oldest, so that a newcomer cannot draw the alerts away.
*/}}
{{- define "mountscope.monitoring" -}}
{{- $root := . -}}
{{- $default := "kube-prometheus-stack" -}}
{{- $labels := .Values.prometheus.labels | default dict -}}
{{- $candidates := dict "last" (dict "scrape" $labels "alerts" $labels) -}}
{{- if and (include "mountscope.discovers" .) (eq (get $labels "release") $default) (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/Prometheus") -}}
  {{- $found := include "set prometheus.discover=false if you may not read this" (list "monitoring.coreos.com/v1" "Prometheus" "") | fromJson -}}
  {{- range $found.items -}}
    {{- $_ := set . "spec" (.spec | default dict) -}}
    {{- $scrape := include "mountscope.labelsFor" (list $root . "scrape") -}}
    {{- $alerts := include "mountscope.labelsFor" (list $root . "alerts") -}}
    {{- if or $scrape $alerts -}}
      {{- $name := print .metadata.namespace "/" .metadata.name -}}
      {{- $asksForDefault := contains (quote $default) (toJson .spec.podMonitorSelector) -}}
      {{- $rank := print (empty $scrape | ternary 1 0) (empty $alerts | ternary 1 0) ($asksForDefault | ternary 0 1) .metadata.creationTimestamp $name -}}
      {{- $_ := set $candidates $rank (dict "prometheus" $name "scrape" ($scrape | default (toJson $labels) | fromJson) "alerts" ($alerts | default (toJson $labels) | fromJson)) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- keys $candidates | sortAlpha | first | get $candidates | toJson -}}
{{- end -}}
