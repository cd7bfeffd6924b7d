# One alert for each driver, however many volumes and nodes are affected. Only these page.
{{- $data := printf `cause=~"%s"` (include "mountscope.dataCauses" .) }}
{{- $stuck := include "mountscope.blocking" . }}
{{- $down := include "mountscope.down" . }}
{{- $atRisk := include "mountscope.openLess" (list "unconfirmed" $data) }}
{{- $inUse := printf "mountscope_incidents_in_use{%s}" $down }}
{{- $waiting := include "mountscope.openLess" (list "in_use" $stuck) }}
{{- $ifConfirmed := include "mountscope.ifConfirmed" . }}
{{- $clearing := printf "[[ else ]]The incidents of [[ $labels.driver ]] are no longer reported. This alert clears if that lasts %s.[[ end ]]" .Values.alerts.grace }}

- name: MountscopeDataAtRisk
  urgency: page
  expr: |
    {{- include "mountscope.count" (list . $atRisk) | nindent 4 }}
  runbook: alerts.md#mountscopedataatrisk
  counts: {{ quote $atRisk }}
  examples: mountscope_incident_age_seconds{ {{- $data -}} } {{ $ifConfirmed }}
  annotations:
    summary: '[[ if $value ]]Data is at risk on [[ $value | printf "%.0f" ]] volume(s) of [[ $labels.driver ]].{{ $clearing }}'
    description: >-
      A pod may be writing to its node's own disk or to another volume's, or the plugin ran mkfs
      on a volume that had data.

- name: MountscopeVolumesFailedInUse
  urgency: page
  expr: |
    {{- include "mountscope.count" (list . $inUse) | nindent 4 }}
    and on (cluster, namespace, driver)
    {{- include "mountscope.held" (list . "use" (printf `group by (cluster, namespace, node, driver) (%s)` $inUse)) | nindent 4 }}
  runbook: alerts.md#mountscopevolumesfailedinuse
  counts: {{ $inUse }}
  examples: mountscope_incident_age_seconds{operation="use", {{ $down -}} }
  annotations:
    summary: '[[ if $value ]][[ $value | printf "%.0f" ]] mounted volume(s) of [[ $labels.driver ]] no longer work.{{ $clearing }}'
    description: Their workloads may still look healthy.

- name: MountscopeDriverFailing
  urgency: page
  expr: |
    {{- include "mountscope.count" (list . $waiting) | nindent 4 }}
    and on (cluster, namespace, driver) (
      {{- include "mountscope.overdue" (list . true) | nindent 6 }}
    )
  runbook: alerts.md#mountscopedriverfailing
  counts: {{ quote $waiting }}
  examples: mountscope_incident_age_seconds{ {{- include "mountscope.pagingOperations" . }}, {{ $stuck -}} } {{ include "mountscope.unlessQuiet" . }}
  annotations:
    summary: '[[ if $value ]][[ $value | printf "%.0f" ]] volume operation(s) of [[ $labels.driver ]] are stuck.{{ $clearing }}'
    description: "`mountscope incidents` lists them all."

{{- $hold := dict }}
{{- range $class, $duration := .Values.alerts.hold }}{{ $_ := include "mountscope.seconds" $duration | set $hold $class }}{{ end }}
{{- $gap := include "mountscope.seconds" .Values.alerts.newFailureGap }}
{{- $ofUse := print `operation="use", ` $down }}
{{- $ofStuck := print (include "mountscope.pagingOperations" .) ", " $stuck }}
{{- $unlessQuiet := include "mountscope.unlessQuiet" . }}

- name: MountscopeNewFailure
  urgency: page
  expr: |
    count by (cluster, namespace, driver) (group by ({{ include "mountscope.identity" . }}) (
      {{- include "mountscope.new" (list . 0 $data "" $ifConfirmed) | nindent 6 }}
      or
      {{- include "mountscope.new" (list . $hold.use $ofUse "" "") | nindent 6 }}
      {{- range $class := list "mount" "attach" "provision" }}
      or
      {{- include "mountscope.new" (list $ (get $hold $class) $ofStuck (include "mountscope.withinHold" (list $ $class)) $unlessQuiet) | nindent 6 }}
      {{- end }}
    ))
  runbook: alerts.md#mountscopenewfailure
  examples: >-
    mountscope_incident_age_seconds{ {{- $data -}} } < {{ $gap }} {{ $ifConfirmed }}
    or mountscope_incident_age_seconds{ {{- $ofUse -}} } < {{ add $hold.use $gap }}
    or mountscope_incident_age_seconds{ {{- print $ofStuck (include "mountscope.withinHold" (list . "mount")) -}} } < {{ add $hold.mount $gap }} {{ $unlessQuiet }}
    or mountscope_incident_age_seconds{ {{- $ofStuck -}} } < {{ add $hold.provision $gap }}
      unless mountscope_incident_age_seconds{ {{- print $ofStuck (include "mountscope.withinHold" (list . "mount")) -}} }
  annotations:
    summary: '[[ $value | printf "%.0f" ]] more volume(s) of [[ $labels.driver ]] have failed.'
    description: The driver's own page was already firing for older incidents.

- name: MountscopeDriverNotRegistered
  urgency: ticket
  expr: |
    {{- include "mountscope.held" (list . "mount" `group by (cluster, namespace, node, driver) (
  mountscope_driver_registered == 0 or mountscope_incidents_open{cause="driver_not_registered"}
)`) | nindent 4 }}
  runbook: causes.md#driver_not_registered
  annotations:
    summary: "[[ $labels.driver ]] is not registered on [[ $labels.node ]]."
    description: None of its volumes can be mounted or unmounted there.

- name: MountscopeAttachmentsOrphaned
  urgency: ticket
  expr: |
    count by (cluster, namespace, driver) (
      {{- include "mountscope.held" (list . "attach" `group by (cluster, namespace, driver, volume) (
  mountscope_incident_age_seconds{cause="attachment_orphaned"}
)`) | nindent 6 }}
    )
  runbook: causes.md#attachment_orphaned
  annotations:
    summary: '[[ $value | printf "%.0f" ]] volume(s) of [[ $labels.driver ]] are attached to nodes that no longer exist.'
    description: Pods that need them cannot start. The MountscopeVolumeStuck alerts name each volume.
