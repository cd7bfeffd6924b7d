{{/* The pieces of PromQL that rules/*.yaml share. */}}

{{- define "mountscope.dataCauses" -}}
format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device
{{- end -}}

{{- define "mountscope.ticketCauses" -}}
claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable
{{- end -}}

{{- define "mountscope.stuck" -}}
kind=~"failed|stalled", cause!~"{{ include "mountscope.dataCauses" . }}"
{{- end -}}

{{/* Of those, the ones whose cause can page. */}}
{{- define "mountscope.blocking" -}}
kind=~"failed|stalled", cause!~"{{ include "mountscope.dataCauses" . }}|{{ include "mountscope.ticketCauses" . }}"
{{- end -}}

{{/* A volume in use has a page of its own, and these other operations never page, whatever their cause. */}}
{{- define "mountscope.pagingOperations" -}}
operation!~"use|bind|schedule|delete|snapshot"
{{- end -}}

{{/* The driver's own word on a volume may be about lost redundancy, and so is only a ticket. */}}
{{- define "mountscope.down" -}}
kind=~"failed|stalled", cause!="volume_abnormal"
{{- end -}}

{{/*
The open incidents that fit MATCHERS, less those that the gauge PART counts. That gauge has no series
where it would be 0. Takes (list PART MATCHERS).
*/}}
{{- define "mountscope.openLess" -}}
{{- $open := printf "mountscope_incidents_open{%s}" (last .) -}}
{{- $part := printf "mountscope_incidents_%s{%s}" (first .) (last .) -}}
({{ $open }}
  - {{ $part }}) > 0
or {{ $open }}
  unless {{ $part }}
{{- end -}}

{{/* The count of QUERY for each driver. It is 0 while an alert waits out the grace. Takes (list $ QUERY). */}}
{{- define "mountscope.count" -}}
{{- $count := printf "sum by (cluster, namespace, driver) (%s\n)" (nindent 2 (last .)) -}}
(
  {{- printf "%s\nor 0 * max_over_time(%s%s)" $count $count (include "mountscope.lately" (first .)) | nindent 2 }}
)
{{- end -}}

{{/* Follows series of incident_age_seconds, and leaves out those that are not confirmed. */}}
{{- define "mountscope.ifConfirmed" -}}
unless on (instance, kind, driver, cause) (mountscope_incidents_open{} == mountscope_incidents_unconfirmed{})
{{- end -}}

{{/*
Follows series of incidents, and leaves out a few with a quiet cause. A resize that waits for its
controller, and so has no node, is as quiet under any cause as under resize_stalled.
*/}}
{{- define "mountscope.unlessQuiet" -}}
{{- with .Values.alerts.quietCauses -}}
unless on (cluster, namespace, driver, cause) sum by (cluster, namespace, driver, cause) (mountscope_incidents_open{cause=~"{{ join "|" . }}"}) < {{ int $.Values.alerts.quietBelow }}
{{- if has "resize_stalled" . }} unless on (cluster, namespace, driver, operation, node) count by (cluster, namespace, driver, operation) (mountscope_incident_age_seconds{operation="expand", node=""}) < {{ int $.Values.alerts.quietBelow }}{{ end -}}
{{- end -}}
{{- end -}}

{{/* Matchers, each after a comma, that leave out what has a longer hold. Takes (list $ HOLD). */}}
{{- define "mountscope.withinHold" -}}
{{- $holds := (first .).Values.alerts.hold -}}
{{- $hold := get $holds (last .) | include "mountscope.seconds" | int -}}
{{- $attach := `cause!~"attach_stalled|detach_stalled|attachment_orphaned|attach_limit_reached|node_lost", operation!~"attach|detach"` -}}
{{- $provision := `cause!~"provisioning_stalled|resize_stalled", operation!="provision"` -}}
{{- range $other, $exclusion := dict "attach" $attach "provision" $provision -}}
  {{- if gt (get $holds $other | include "mountscope.seconds" | int) $hold }}, {{ $exclusion }}{{ end -}}
{{- end -}}
{{- end -}}

{{/*
The incidents that have just outlasted their hold, behind a page that older ones keep firing. The
stragglers of an outage are not new: the failures must follow a gap, and either have another cause
or be as many as the older ones. Takes (list $ SECONDS PAGE_MATCHERS OWN_MATCHERS FILTER).
*/}}
{{- define "mountscope.new" -}}
{{- $settings := (first .).Values.alerts -}}
{{- $gap := include "mountscope.seconds" $settings.newFailureGap -}}
{{- $limit := add (index . 1) $gap -}}
{{- $ages := printf "max_over_time(mountscope_incident_age_seconds{%s%%s}[%s])" (index . 2) $settings.grace -}}
{{- $old := printf "%s >= %d" (printf $ages "") $limit -}}
{{- $young := printf "%s < %d" (printf $ages "") $limit -}}
{{- $driver := "(cluster, namespace, driver)" -}}
{{ printf $ages (index . 3) }} >= {{ index . 1 }} < {{ $limit }} {{- with last . }} {{ . }}{{ end }}
and on {{ $driver }}
  min by {{ $driver }} ({{ $old }} {{- with last . }} {{ . }}{{ end }})
  - max by {{ $driver }} ({{ $young }}) > {{ $gap }}
unless on (cluster, namespace, driver, cause) (
  {{ $old }}
  and on {{ $driver }}
    count by {{ $driver }} ({{ $old }})
    > count by {{ $driver }} ({{ $young }})
)
{{- end -}}

{{/* What a restart or a change of cause leaves the same. */}}
{{- define "mountscope.identity" -}}
cluster, namespace, node, driver, incident
{{- end -}}

{{/* A subquery's range that reaches back to whatever still has an alert. */}}
{{- define "mountscope.lately" -}}
[{{ .Values.alerts.grace }}:{{ .Values.alerts.interval }}]
{{- end -}}

{{/*
The series of QUERY that existed for HOLD out of the last HOLD + grace. Unlike `for`, a gap does not
start the wait again; unlike a smoothed series, a short problem is not made to look longer.
Takes (list $ HOLD QUERY).
*/}}
{{- define "mountscope.held" -}}
{{- $settings := (first .).Values.alerts -}}
{{- $hold := get $settings.hold (index . 1) | include "mountscope.seconds" -}}
count_over_time((
  {{- last . | nindent 2 }}
)[{{ include "mountscope.seconds" $settings.grace | add $hold }}s:{{ $settings.interval }}]) > {{ include "mountscope.seconds" $settings.interval | div $hold }}
{{- end -}}

{{/*
The stuck incidents that have outlasted their hold. Each is timed by itself, so that a run of short
ones never adds up. A hold also counts the time under causes with a shorter hold, so that a change
of cause does not start the wait again. Takes (list $ FOR_A_PAGE). For a page, the incidents
that the capped incident_age_seconds leaves out are timed as one for each node and driver. A few
with a quiet cause are left out, and so are those of volumes in use, which have a page of their own.
*/}}
{{- define "mountscope.overdue" -}}
{{- $root := first . -}}
{{- $by := include "mountscope.identity" . -}}
{{- $clauses := list -}}
{{- range $class := list "mount" "attach" "provision" -}}
  {{- $matchers := print (include (last $ | ternary "mountscope.blocking" "mountscope.stuck") .) (include "mountscope.withinHold" (list $root $class)) -}}
  {{- $series := printf "mountscope_incident_age_seconds{%s}" $matchers -}}
  {{- if last $ -}}
    {{- $series = printf "mountscope_incident_age_seconds{%[1]s, %[2]s}\nor mountscope_incidents_open{%[1]s}\n  unless on (instance, kind, driver, cause) (mountscope_incident_age_seconds or mountscope_incidents_in_use)" $matchers (include "mountscope.pagingOperations" .) -}}
    {{- $series = printf "(%s)\n%s" $series (include "mountscope.unlessQuiet" $root) -}}
  {{- end -}}
  {{- $query := printf "group by (%s) (%s\n)" $by (nindent 2 $series) -}}
  {{- $clauses = include "mountscope.held" (list $root $class $query) | append $clauses -}}
{{- end -}}
{{- join "\nor\n" $clauses -}}
{{- end -}}

{{/* One series for each recent incident, with the labels that it had last. Takes (list $ MATCHERS). */}}
{{- define "mountscope.latest" -}}
topk by ({{ include "mountscope.identity" . }}) (1,
  max by ({{ include "mountscope.identity" . }}, operation, volume, workload_namespace, workload_pvc, workload_pod, kind, cause, pod) (
    max_over_time(timestamp(mountscope_incident_age_seconds{ {{- last . -}} }){{ include "mountscope.lately" (first .) }})
  )
)
{{- end -}}

{{/* The incidents that have a MountscopeVolumeStuck alert. */}}
{{- define "mountscope.ticketed" -}}
{{ include "mountscope.overdue" (list . false) }}
or
{{ include "mountscope.held" (list . "use" (printf `group by (%s) (mountscope_incident_age_seconds{operation="use", %s})` (include "mountscope.identity" .) (include "mountscope.down" .))) }}
{{- end -}}
