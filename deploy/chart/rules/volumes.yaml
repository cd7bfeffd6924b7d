# One alert for each incident. None pages.
{{- $data := printf `cause=~"%s"` (include "mountscope.dataCauses" .) }}
{{- $identity := include "mountscope.identity" . }}

- name: MountscopeVolumeStuck
  expr: |
    {{- include "mountscope.latest" (list . (include "mountscope.stuck" .)) | nindent 4 }}
    and on ({{ $identity }}) (
      {{- include "mountscope.overdue" (list . false) | nindent 6 }}
    )
  <<: &volume
    urgency: ticket
    changing: [cause, kind, pod, workload_pod]
    runbook: "causes.md#[[ $labels.cause ]]"
    annotations:
      cause: "[[ $labels.cause ]]"
      summary: >-
        [[ $labels.cause ]]: [[ $labels.operation ]]
        [[- with $labels.volume ]] of volume [[ . ]][[ end ]]
        [[- with $labels.workload_pvc ]], claim [[ $labels.workload_namespace ]]/[[ . ]][[ end ]]
        [[- with $labels.workload_pod ]], pod [[ $labels.workload_namespace ]]/[[ . ]][[ end ]]
        [[- with $labels.node ]], on [[ . ]][[ end ]].
      # The cluster's checks have no agent to ask, so there `explain` reads the posted Events.
      description: >-
        For the evidence and the remedy, run:
        [[ if not $labels.node ]]mountscope explain
        [[ with $labels.workload_pvc ]][[ $labels.workload_namespace ]]/[[ . ]][[ else ]][[ $labels.volume ]][[ end ]]
        [[- else ]][[ with $labels.pod ]]kubectl -n [[ $labels.namespace ]] exec [[ . ]] -- [[ end ]]mountscope explain
        [[ $labels.incident ]][[ end ]]

- name: MountscopeVolumeUnsafe
  expr: |
    {{- include "mountscope.latest" (list . $data) | nindent 4 }}
    or on ({{ $identity }})
    {{- include "mountscope.latest" (list . `kind="warning"`) | nindent 4 }}
    and on ({{ $identity }})
    {{- include "mountscope.held" (list . "mount" (printf `group by (%s) (mountscope_incident_age_seconds{kind="warning"})` $identity)) | nindent 4 }}
  <<: *volume
