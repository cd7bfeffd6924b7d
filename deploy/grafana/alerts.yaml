# Made from deploy/chart by `cargo xtask render`. Do not edit.
apiVersion: 1
groups:
  - orgId: 1
    name: mountscope
    folder: "mountscope"
    interval: 30s
    rules:
      - uid: mountscope-agent-down
        title: MountscopeAgentDown
        condition: B
        data:
          - refId: A
            datasourceUid: "prometheus"
            relativeTimeRange: {from: 600, to: 0}
            model:
              refId: A
              instant: true
              range: false
              expr: |
                count_over_time((
                  max by (cluster, namespace, node) (up{job="mountscope"}) == 0
                )[840s:30s]) > 20
          - refId: B
            datasourceUid: __expr__
            relativeTimeRange: {from: 0, to: 0}
            model: {refId: B, type: math, expression: is_number($A)}
        for: 0s
        noDataState: OK
        execErrState: Error
        labels:
          severity: warning
        annotations:
          description: |-
            Its volumes raise no alerts until it is back. See its pod's status and log.
          runbook: |-
            docs/alerts.md#mountscopeagentdown
          summary: |-
            {{ with $labels.node }}The agent on {{ . }}{{ else }}The pod of mountscope cluster{{ end }} cannot be scraped.
      - uid: mountscope-agents-absent
        title: MountscopeAgentsAbsent
        condition: B
        data:
          - refId: A
            datasourceUid: "prometheus"
            relativeTimeRange: {from: 600, to: 0}
            model:
              refId: A
              instant: true
              range: false
              expr: |
                absent(up{job="mountscope", node!=""})
                or label_replace(
                  group by (cluster, namespace) (mountscope_kubernetes_requests_total{job="mountscope"})
                  unless on (cluster, namespace) up{job="mountscope", node=""},
                  "component", "cluster", "", ""
                )
          - refId: B
            datasourceUid: __expr__
            relativeTimeRange: {from: 0, to: 0}
            model: {refId: B, type: math, expression: is_number($A)}
        for: 10m
        noDataState: OK
        execErrState: Error
        labels:
          severity: warning
        annotations:
          description: |-
            Either no such pod is running, or the scrape targets lack the labels job="mountscope" and node.
          runbook: |-
            docs/alerts.md#mountscopeagentsabsent
          summary: |-
            Prometheus has no {{ if $labels.component }}pod of mountscope cluster{{ else }}mountscope agent{{ end }} to scrape.
      - uid: mountscope-agent-blind
        title: MountscopeAgentBlind
        condition: B
        data:
          - refId: A
            datasourceUid: "prometheus"
            relativeTimeRange: {from: 600, to: 0}
            model:
              refId: A
              instant: true
              range: false
              expr: |
                count_over_time((
                  group by (cluster, namespace, node, reason) (mountscope_blind_spots == 1)
                )[840s:30s]) > 20
          - refId: B
            datasourceUid: __expr__
            relativeTimeRange: {from: 0, to: 0}
            model: {refId: B, type: math, expression: is_number($A)}
        for: 0s
        noDataState: OK
        execErrState: Error
        labels:
          severity: warning
        annotations:
          description: |-
            Some failures may go unreported. Its log says what it cannot see or write.
          runbook: |-
            docs/alerts.md#mountscopeagentblind
          summary: |-
            {{ with $labels.node }}The agent on {{ . }}{{ else }}The pod of mountscope cluster{{ end }} has a blind spot: {{ $labels.reason }}.
      - uid: mountscope-agent-losing-records
        title: MountscopeAgentLosingRecords
        condition: B
        data:
          - refId: A
            datasourceUid: "prometheus"
            relativeTimeRange: {from: 600, to: 0}
            model:
              refId: A
              instant: true
              range: false
              expr: |
                count_over_time((
                  group by (cluster, namespace, node, stage) (
                    increase(mountscope_lost_total{stage!~"node_quota|plugin_log"}[4m]) > 0
                  )
                )[840s:30s]) > 20
          - refId: B
            datasourceUid: __expr__
            relativeTimeRange: {from: 0, to: 0}
            model: {refId: B, type: math, expression: is_number($A)}
        for: 0s
        noDataState: OK
        execErrState: Error
        labels:
          severity: warning
        annotations:
          description: |-
            Its diagnoses may lack evidence. `mountscope status` says what was missed.
          runbook: |-
            docs/alerts.md#mountscopeagentlosingrecords
          summary: |-
            {{ with $labels.node }}The agent on {{ . }}{{ else }}The pod of mountscope cluster{{ end }} keeps losing records: {{ $labels.stage }}.
      - uid: mountscope-data-at-risk
        title: MountscopeDataAtRisk
        condition: B
        data:
          - refId: A
            datasourceUid: "prometheus"
            relativeTimeRange: {from: 600, to: 0}
            model:
              refId: A
              instant: true
              range: false
              expr: |
                (
                  sum by (cluster, namespace, driver) (
                    (mountscope_incidents_open{cause=~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device"}
                      - mountscope_incidents_unconfirmed{cause=~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device"}) > 0
                    or mountscope_incidents_open{cause=~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device"}
                      unless mountscope_incidents_unconfirmed{cause=~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device"}
                  )
                  or 0 * max_over_time(sum by (cluster, namespace, driver) (
                    (mountscope_incidents_open{cause=~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device"}
                      - mountscope_incidents_unconfirmed{cause=~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device"}) > 0
                    or mountscope_incidents_open{cause=~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device"}
                      unless mountscope_incidents_unconfirmed{cause=~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device"}
                  )[4m:30s])
                )
          - refId: B
            datasourceUid: __expr__
            relativeTimeRange: {from: 0, to: 0}
            model: {refId: B, type: math, expression: is_number($A)}
        for: 0s
        noDataState: OK
        execErrState: Error
        labels:
          severity: critical
        annotations:
          command: |-
            mountscope incidents
          description: |-
            A pod may be writing to its node's own disk or to another volume's, or the plugin ran mkfs on a volume that had data. For the evidence and the fix, run: mountscope incidents
          runbook: |-
            docs/alerts.md#mountscopedataatrisk
          summary: |-
            {{ if $values.A.Value }}Data is at risk on {{ $values.A.Value | printf "%.0f" }} volume(s) of {{ $labels.driver }}.{{ else }}The incidents of {{ $labels.driver }} are no longer reported. This alert clears if that lasts 4m.{{ end }}
      - uid: mountscope-volumes-failed-in-use
        title: MountscopeVolumesFailedInUse
        condition: B
        data:
          - refId: A
            datasourceUid: "prometheus"
            relativeTimeRange: {from: 600, to: 0}
            model:
              refId: A
              instant: true
              range: false
              expr: |
                (
                  sum by (cluster, namespace, driver) (
                    mountscope_incidents_in_use{kind=~"failed|stalled", cause!="volume_abnormal"}
                  )
                  or 0 * max_over_time(sum by (cluster, namespace, driver) (
                    mountscope_incidents_in_use{kind=~"failed|stalled", cause!="volume_abnormal"}
                  )[4m:30s])
                )
                and on (cluster, namespace, driver)
                count_over_time((
                  group by (cluster, namespace, node, driver) (mountscope_incidents_in_use{kind=~"failed|stalled", cause!="volume_abnormal"})
                )[300s:30s]) > 2
          - refId: B
            datasourceUid: __expr__
            relativeTimeRange: {from: 0, to: 0}
            model: {refId: B, type: math, expression: is_number($A)}
        for: 0s
        noDataState: OK
        execErrState: Error
        labels:
          severity: critical
        annotations:
          command: |-
            mountscope incidents
          description: |-
            Their workloads may still look healthy. For the evidence and the fix, run: mountscope incidents
          runbook: |-
            docs/alerts.md#mountscopevolumesfailedinuse
          summary: |-
            {{ if $values.A.Value }}{{ $values.A.Value | printf "%.0f" }} mounted volume(s) of {{ $labels.driver }} no longer work.{{ else }}The incidents of {{ $labels.driver }} are no longer reported. This alert clears if that lasts 4m.{{ end }}
      - uid: mountscope-driver-failing
        title: MountscopeDriverFailing
        condition: B
        data:
          - refId: A
            datasourceUid: "prometheus"
            relativeTimeRange: {from: 600, to: 0}
            model:
              refId: A
              instant: true
              range: false
              expr: |
                (
                  sum by (cluster, namespace, driver) (
                    (mountscope_incidents_open{kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable"}
                      - mountscope_incidents_in_use{kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable"}) > 0
                    or mountscope_incidents_open{kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable"}
                      unless mountscope_incidents_in_use{kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable"}
                  )
                  or 0 * max_over_time(sum by (cluster, namespace, driver) (
                    (mountscope_incidents_open{kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable"}
                      - mountscope_incidents_in_use{kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable"}) > 0
                    or mountscope_incidents_open{kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable"}
                      unless mountscope_incidents_in_use{kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable"}
                  )[4m:30s])
                )
                and on (cluster, namespace, driver) (
                  count_over_time((
                    group by (cluster, namespace, node, driver, incident) (
                      (mountscope_incident_age_seconds{kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable", cause!~"attach_stalled|detach_stalled|attachment_orphaned|attach_limit_reached|node_lost", operation!~"attach|detach", cause!~"provisioning_stalled|resize_stalled", operation!="provision", operation!~"use|bind|schedule|delete|snapshot"}
                      or mountscope_incidents_open{kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable", cause!~"attach_stalled|detach_stalled|attachment_orphaned|attach_limit_reached|node_lost", operation!~"attach|detach", cause!~"provisioning_stalled|resize_stalled", operation!="provision"}
                        unless on (instance, kind, driver, cause) (mountscope_incident_age_seconds or mountscope_incidents_in_use))
                      unless on (cluster, namespace, driver, cause) sum by (cluster, namespace, driver, cause) (mountscope_incidents_open{cause=~"kubelet_refused|resize_stalled"}) < 5 unless on (cluster, namespace, driver, operation, node) count by (cluster, namespace, driver, operation) (mountscope_incident_age_seconds{operation="expand", node=""}) < 5
                    )
                  )[540s:30s]) > 10
                  or
                  count_over_time((
                    group by (cluster, namespace, node, driver, incident) (
                      (mountscope_incident_age_seconds{kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable", cause!~"provisioning_stalled|resize_stalled", operation!="provision", operation!~"use|bind|schedule|delete|snapshot"}
                      or mountscope_incidents_open{kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable", cause!~"provisioning_stalled|resize_stalled", operation!="provision"}
                        unless on (instance, kind, driver, cause) (mountscope_incident_age_seconds or mountscope_incidents_in_use))
                      unless on (cluster, namespace, driver, cause) sum by (cluster, namespace, driver, cause) (mountscope_incidents_open{cause=~"kubelet_refused|resize_stalled"}) < 5 unless on (cluster, namespace, driver, operation, node) count by (cluster, namespace, driver, operation) (mountscope_incident_age_seconds{operation="expand", node=""}) < 5
                    )
                  )[720s:30s]) > 16
                  or
                  count_over_time((
                    group by (cluster, namespace, node, driver, incident) (
                      (mountscope_incident_age_seconds{kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable", operation!~"use|bind|schedule|delete|snapshot"}
                      or mountscope_incidents_open{kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable"}
                        unless on (instance, kind, driver, cause) (mountscope_incident_age_seconds or mountscope_incidents_in_use))
                      unless on (cluster, namespace, driver, cause) sum by (cluster, namespace, driver, cause) (mountscope_incidents_open{cause=~"kubelet_refused|resize_stalled"}) < 5 unless on (cluster, namespace, driver, operation, node) count by (cluster, namespace, driver, operation) (mountscope_incident_age_seconds{operation="expand", node=""}) < 5
                    )
                  )[1140s:30s]) > 30
                )
          - refId: B
            datasourceUid: __expr__
            relativeTimeRange: {from: 0, to: 0}
            model: {refId: B, type: math, expression: is_number($A)}
        for: 0s
        noDataState: OK
        execErrState: Error
        labels:
          severity: critical
        annotations:
          command: |-
            mountscope incidents
          description: |-
            `mountscope incidents` lists them all. For the evidence and the fix, run: mountscope incidents
          runbook: |-
            docs/alerts.md#mountscopedriverfailing
          summary: |-
            {{ if $values.A.Value }}{{ $values.A.Value | printf "%.0f" }} volume operation(s) of {{ $labels.driver }} are stuck.{{ else }}The incidents of {{ $labels.driver }} are no longer reported. This alert clears if that lasts 4m.{{ end }}
      - uid: mountscope-new-failure
        title: MountscopeNewFailure
        condition: B
        data:
          - refId: A
            datasourceUid: "prometheus"
            relativeTimeRange: {from: 600, to: 0}
            model:
              refId: A
              instant: true
              range: false
              expr: |
                count by (cluster, namespace, driver) (group by (cluster, namespace, node, driver, incident) (
                  max_over_time(mountscope_incident_age_seconds{cause=~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device"}[4m]) >= 0 < 600 unless on (instance, kind, driver, cause) (mountscope_incidents_open{} == mountscope_incidents_unconfirmed{})
                  and on (cluster, namespace, driver)
                    min by (cluster, namespace, driver) (max_over_time(mountscope_incident_age_seconds{cause=~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device"}[4m]) >= 600 unless on (instance, kind, driver, cause) (mountscope_incidents_open{} == mountscope_incidents_unconfirmed{}))
                    - max by (cluster, namespace, driver) (max_over_time(mountscope_incident_age_seconds{cause=~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device"}[4m]) < 600) > 600
                  unless on (cluster, namespace, driver, cause) (
                    max_over_time(mountscope_incident_age_seconds{cause=~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device"}[4m]) >= 600
                    and on (cluster, namespace, driver)
                      count by (cluster, namespace, driver) (max_over_time(mountscope_incident_age_seconds{cause=~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device"}[4m]) >= 600)
                      > count by (cluster, namespace, driver) (max_over_time(mountscope_incident_age_seconds{cause=~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device"}[4m]) < 600)
                  )
                  or
                  max_over_time(mountscope_incident_age_seconds{operation="use", kind=~"failed|stalled", cause!="volume_abnormal"}[4m]) >= 60 < 660
                  and on (cluster, namespace, driver)
                    min by (cluster, namespace, driver) (max_over_time(mountscope_incident_age_seconds{operation="use", kind=~"failed|stalled", cause!="volume_abnormal"}[4m]) >= 660)
                    - max by (cluster, namespace, driver) (max_over_time(mountscope_incident_age_seconds{operation="use", kind=~"failed|stalled", cause!="volume_abnormal"}[4m]) < 660) > 600
                  unless on (cluster, namespace, driver, cause) (
                    max_over_time(mountscope_incident_age_seconds{operation="use", kind=~"failed|stalled", cause!="volume_abnormal"}[4m]) >= 660
                    and on (cluster, namespace, driver)
                      count by (cluster, namespace, driver) (max_over_time(mountscope_incident_age_seconds{operation="use", kind=~"failed|stalled", cause!="volume_abnormal"}[4m]) >= 660)
                      > count by (cluster, namespace, driver) (max_over_time(mountscope_incident_age_seconds{operation="use", kind=~"failed|stalled", cause!="volume_abnormal"}[4m]) < 660)
                  )
                  or
                  max_over_time(mountscope_incident_age_seconds{operation!~"use|bind|schedule|delete|snapshot", kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable", cause!~"attach_stalled|detach_stalled|attachment_orphaned|attach_limit_reached|node_lost", operation!~"attach|detach", cause!~"provisioning_stalled|resize_stalled", operation!="provision"}[4m]) >= 300 < 900 unless on (cluster, namespace, driver, cause) sum by (cluster, namespace, driver, cause) (mountscope_incidents_open{cause=~"kubelet_refused|resize_stalled"}) < 5 unless on (cluster, namespace, driver, operation, node) count by (cluster, namespace, driver, operation) (mountscope_incident_age_seconds{operation="expand", node=""}) < 5
                  and on (cluster, namespace, driver)
                    min by (cluster, namespace, driver) (max_over_time(mountscope_incident_age_seconds{operation!~"use|bind|schedule|delete|snapshot", kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable"}[4m]) >= 900 unless on (cluster, namespace, driver, cause) sum by (cluster, namespace, driver, cause) (mountscope_incidents_open{cause=~"kubelet_refused|resize_stalled"}) < 5 unless on (cluster, namespace, driver, operation, node) count by (cluster, namespace, driver, operation) (mountscope_incident_age_seconds{operation="expand", node=""}) < 5)
                    - max by (cluster, namespace, driver) (max_over_time(mountscope_incident_age_seconds{operation!~"use|bind|schedule|delete|snapshot", kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable"}[4m]) < 900) > 600
                  unless on (cluster, namespace, driver, cause) (
                    max_over_time(mountscope_incident_age_seconds{operation!~"use|bind|schedule|delete|snapshot", kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable"}[4m]) >= 900
                    and on (cluster, namespace, driver)
                      count by (cluster, namespace, driver) (max_over_time(mountscope_incident_age_seconds{operation!~"use|bind|schedule|delete|snapshot", kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable"}[4m]) >= 900)
                      > count by (cluster, namespace, driver) (max_over_time(mountscope_incident_age_seconds{operation!~"use|bind|schedule|delete|snapshot", kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable"}[4m]) < 900)
                  )
                  or
                  max_over_time(mountscope_incident_age_seconds{operation!~"use|bind|schedule|delete|snapshot", kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable", cause!~"provisioning_stalled|resize_stalled", operation!="provision"}[4m]) >= 480 < 1080 unless on (cluster, namespace, driver, cause) sum by (cluster, namespace, driver, cause) (mountscope_incidents_open{cause=~"kubelet_refused|resize_stalled"}) < 5 unless on (cluster, namespace, driver, operation, node) count by (cluster, namespace, driver, operation) (mountscope_incident_age_seconds{operation="expand", node=""}) < 5
                  and on (cluster, namespace, driver)
                    min by (cluster, namespace, driver) (max_over_time(mountscope_incident_age_seconds{operation!~"use|bind|schedule|delete|snapshot", kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable"}[4m]) >= 1080 unless on (cluster, namespace, driver, cause) sum by (cluster, namespace, driver, cause) (mountscope_incidents_open{cause=~"kubelet_refused|resize_stalled"}) < 5 unless on (cluster, namespace, driver, operation, node) count by (cluster, namespace, driver, operation) (mountscope_incident_age_seconds{operation="expand", node=""}) < 5)
                    - max by (cluster, namespace, driver) (max_over_time(mountscope_incident_age_seconds{operation!~"use|bind|schedule|delete|snapshot", kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable"}[4m]) < 1080) > 600
                  unless on (cluster, namespace, driver, cause) (
                    max_over_time(mountscope_incident_age_seconds{operation!~"use|bind|schedule|delete|snapshot", kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable"}[4m]) >= 1080
                    and on (cluster, namespace, driver)
                      count by (cluster, namespace, driver) (max_over_time(mountscope_incident_age_seconds{operation!~"use|bind|schedule|delete|snapshot", kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable"}[4m]) >= 1080)
                      > count by (cluster, namespace, driver) (max_over_time(mountscope_incident_age_seconds{operation!~"use|bind|schedule|delete|snapshot", kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable"}[4m]) < 1080)
                  )
                  or
                  max_over_time(mountscope_incident_age_seconds{operation!~"use|bind|schedule|delete|snapshot", kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable"}[4m]) >= 900 < 1500 unless on (cluster, namespace, driver, cause) sum by (cluster, namespace, driver, cause) (mountscope_incidents_open{cause=~"kubelet_refused|resize_stalled"}) < 5 unless on (cluster, namespace, driver, operation, node) count by (cluster, namespace, driver, operation) (mountscope_incident_age_seconds{operation="expand", node=""}) < 5
                  and on (cluster, namespace, driver)
                    min by (cluster, namespace, driver) (max_over_time(mountscope_incident_age_seconds{operation!~"use|bind|schedule|delete|snapshot", kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable"}[4m]) >= 1500 unless on (cluster, namespace, driver, cause) sum by (cluster, namespace, driver, cause) (mountscope_incidents_open{cause=~"kubelet_refused|resize_stalled"}) < 5 unless on (cluster, namespace, driver, operation, node) count by (cluster, namespace, driver, operation) (mountscope_incident_age_seconds{operation="expand", node=""}) < 5)
                    - max by (cluster, namespace, driver) (max_over_time(mountscope_incident_age_seconds{operation!~"use|bind|schedule|delete|snapshot", kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable"}[4m]) < 1500) > 600
                  unless on (cluster, namespace, driver, cause) (
                    max_over_time(mountscope_incident_age_seconds{operation!~"use|bind|schedule|delete|snapshot", kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable"}[4m]) >= 1500
                    and on (cluster, namespace, driver)
                      count by (cluster, namespace, driver) (max_over_time(mountscope_incident_age_seconds{operation!~"use|bind|schedule|delete|snapshot", kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable"}[4m]) >= 1500)
                      > count by (cluster, namespace, driver) (max_over_time(mountscope_incident_age_seconds{operation!~"use|bind|schedule|delete|snapshot", kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable"}[4m]) < 1500)
                  )
                ))
          - refId: B
            datasourceUid: __expr__
            relativeTimeRange: {from: 0, to: 0}
            model: {refId: B, type: math, expression: is_number($A)}
        for: 0s
        noDataState: OK
        execErrState: Error
        labels:
          severity: critical
        annotations:
          command: |-
            mountscope incidents
          description: |-
            The driver's own page was already firing for older incidents. For the evidence and the fix, run: mountscope incidents
          runbook: |-
            docs/alerts.md#mountscopenewfailure
          summary: |-
            {{ $values.A.Value | printf "%.0f" }} more volume(s) of {{ $labels.driver }} have failed.
      - uid: mountscope-driver-not-registered
        title: MountscopeDriverNotRegistered
        condition: B
        data:
          - refId: A
            datasourceUid: "prometheus"
            relativeTimeRange: {from: 600, to: 0}
            model:
              refId: A
              instant: true
              range: false
              expr: |
                count_over_time((
                  group by (cluster, namespace, node, driver) (
                    mountscope_driver_registered == 0 or mountscope_incidents_open{cause="driver_not_registered"}
                  )
                )[540s:30s]) > 10
          - refId: B
            datasourceUid: __expr__
            relativeTimeRange: {from: 0, to: 0}
            model: {refId: B, type: math, expression: is_number($A)}
        for: 0s
        noDataState: OK
        execErrState: Error
        labels:
          severity: warning
        annotations:
          description: |-
            None of its volumes can be mounted or unmounted there.
          runbook: |-
            docs/causes.md#driver_not_registered
          summary: |-
            {{ $labels.driver }} is not registered on {{ $labels.node }}.
      - uid: mountscope-attachments-orphaned
        title: MountscopeAttachmentsOrphaned
        condition: B
        data:
          - refId: A
            datasourceUid: "prometheus"
            relativeTimeRange: {from: 600, to: 0}
            model:
              refId: A
              instant: true
              range: false
              expr: |
                count by (cluster, namespace, driver) (
                  count_over_time((
                    group by (cluster, namespace, driver, volume) (
                      mountscope_incident_age_seconds{cause="attachment_orphaned"}
                    )
                  )[720s:30s]) > 16
                )
          - refId: B
            datasourceUid: __expr__
            relativeTimeRange: {from: 0, to: 0}
            model: {refId: B, type: math, expression: is_number($A)}
        for: 0s
        noDataState: OK
        execErrState: Error
        labels:
          severity: warning
        annotations:
          description: |-
            Pods that need them cannot start. The MountscopeVolumeStuck alerts name each volume.
          runbook: |-
            docs/causes.md#attachment_orphaned
          summary: |-
            {{ $values.A.Value | printf "%.0f" }} volume(s) of {{ $labels.driver }} are attached to nodes that no longer exist.
      - uid: mountscope-volume-stuck
        title: MountscopeVolumeStuck
        condition: B
        data:
          - refId: A
            datasourceUid: "prometheus"
            relativeTimeRange: {from: 600, to: 0}
            model:
              refId: A
              instant: true
              range: false
              expr: |
                topk by (cluster, namespace, node, driver, incident) (1,
                  max by (cluster, namespace, node, driver, incident, operation, volume, workload_namespace, workload_pvc, workload_pod, kind, cause, pod) (
                    max_over_time(timestamp(mountscope_incident_age_seconds{kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device"})[4m:30s])
                  )
                )
                and on (cluster, namespace, node, driver, incident) (
                  count_over_time((
                    group by (cluster, namespace, node, driver, incident) (
                      mountscope_incident_age_seconds{kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device", cause!~"attach_stalled|detach_stalled|attachment_orphaned|attach_limit_reached|node_lost", operation!~"attach|detach", cause!~"provisioning_stalled|resize_stalled", operation!="provision"}
                    )
                  )[540s:30s]) > 10
                  or
                  count_over_time((
                    group by (cluster, namespace, node, driver, incident) (
                      mountscope_incident_age_seconds{kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device", cause!~"provisioning_stalled|resize_stalled", operation!="provision"}
                    )
                  )[720s:30s]) > 16
                  or
                  count_over_time((
                    group by (cluster, namespace, node, driver, incident) (
                      mountscope_incident_age_seconds{kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device"}
                    )
                  )[1140s:30s]) > 30
                  or
                  count_over_time((
                    group by (cluster, namespace, node, driver, incident) (mountscope_incident_age_seconds{operation="use", kind=~"failed|stalled", cause!="volume_abnormal"})
                  )[300s:30s]) > 2
                )
          - refId: B
            datasourceUid: __expr__
            relativeTimeRange: {from: 0, to: 0}
            model: {refId: B, type: math, expression: is_number($A)}
        for: 0s
        noDataState: OK
        execErrState: Error
        labels:
          severity: warning
        annotations:
          cause: |-
            {{ $labels.cause }}
          command: |-
            {{ if $labels.incident }}mountscope explain {{ $labels.incident }}{{ with $labels.workload_namespace }} -n {{ . }}{{ end }}{{ with $labels.node }} --node {{ . }}{{ end }}{{ else }}mountscope incidents{{ end }}
          description: |-
            For the evidence and the fix, run: {{ if $labels.incident }}mountscope explain {{ $labels.incident }}{{ with $labels.workload_namespace }} -n {{ . }}{{ end }}{{ with $labels.node }} --node {{ . }}{{ end }}{{ else }}mountscope incidents{{ end }}
          runbook: |-
            docs/causes.md#{{ $labels.cause }}
          summary: |-
            {{ $labels.cause }}: {{ with $labels.operation }}{{ . }}{{ else }}one or more volumes{{ end }} {{- with $labels.volume }} of volume {{ . }}{{ end }} {{- with $labels.workload_pvc }}, claim {{ $labels.workload_namespace }}/{{ . }}{{ end }} {{- with $labels.workload_pod }}, pod {{ $labels.workload_namespace }}/{{ . }}{{ end }} {{- with $labels.node }}, on {{ . }}{{ end }}.
      - uid: mountscope-volume-unsafe
        title: MountscopeVolumeUnsafe
        condition: B
        data:
          - refId: A
            datasourceUid: "prometheus"
            relativeTimeRange: {from: 600, to: 0}
            model:
              refId: A
              instant: true
              range: false
              expr: |
                topk by (cluster, namespace, node, driver, incident) (1,
                  max by (cluster, namespace, node, driver, incident, operation, volume, workload_namespace, workload_pvc, workload_pod, kind, cause, pod) (
                    max_over_time(timestamp(mountscope_incident_age_seconds{cause=~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device"})[4m:30s])
                  )
                )
                or on (cluster, namespace, node, driver, incident)
                topk by (cluster, namespace, node, driver, incident) (1,
                  max by (cluster, namespace, node, driver, incident, operation, volume, workload_namespace, workload_pvc, workload_pod, kind, cause, pod) (
                    max_over_time(timestamp(mountscope_incident_age_seconds{kind="warning"})[4m:30s])
                  )
                )
                and on (cluster, namespace, node, driver, incident)
                count_over_time((
                  group by (cluster, namespace, node, driver, incident) (mountscope_incident_age_seconds{kind="warning"})
                )[540s:30s]) > 10
                or on (cluster, namespace, node, driver, incident)
                topk by (cluster, namespace, node, driver, incident) (1,
                  max by (cluster, namespace, node, driver, incident, kind, cause, pod) (
                    max_over_time((
                      timestamp(mountscope_incidents_unconfirmed{cause=~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device"})
                      unless on (instance, kind, driver, cause) mountscope_incident_age_seconds
                    )[4m:30s])
                  )
                )
          - refId: B
            datasourceUid: __expr__
            relativeTimeRange: {from: 0, to: 0}
            model: {refId: B, type: math, expression: is_number($A)}
        for: 0s
        noDataState: OK
        execErrState: Error
        labels:
          severity: warning
        annotations:
          cause: |-
            {{ $labels.cause }}
          command: |-
            {{ if $labels.incident }}mountscope explain {{ $labels.incident }}{{ with $labels.workload_namespace }} -n {{ . }}{{ end }}{{ with $labels.node }} --node {{ . }}{{ end }}{{ else }}mountscope incidents{{ end }}
          description: |-
            For the evidence and the fix, run: {{ if $labels.incident }}mountscope explain {{ $labels.incident }}{{ with $labels.workload_namespace }} -n {{ . }}{{ end }}{{ with $labels.node }} --node {{ . }}{{ end }}{{ else }}mountscope incidents{{ end }}
          runbook: |-
            docs/causes.md#{{ $labels.cause }}
          summary: |-
            {{ $labels.cause }}: {{ with $labels.operation }}{{ . }}{{ else }}one or more volumes{{ end }} {{- with $labels.volume }} of volume {{ . }}{{ end }} {{- with $labels.workload_pvc }}, claim {{ $labels.workload_namespace }}/{{ . }}{{ end }} {{- with $labels.workload_pod }}, pod {{ $labels.workload_namespace }}/{{ . }}{{ end }} {{- with $labels.node }}, on {{ . }}{{ end }}.
      - uid: mountscope-workloads-failing
        title: MountscopeWorkloadsFailing
        condition: B
        data:
          - refId: A
            datasourceUid: "prometheus"
            relativeTimeRange: {from: 600, to: 0}
            model:
              refId: A
              instant: true
              range: false
              expr: |
                label_replace(count by (cluster, workload_namespace) (
                  group by (cluster, namespace, node, driver, incident, workload_namespace) (max_over_time(mountscope_incident_age_seconds{workload_namespace!="", cause=~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device"}[4m]))
                  or group by (cluster, namespace, node, driver, incident, workload_namespace) (max_over_time(mountscope_incident_age_seconds{workload_namespace!="", kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device"}[4m]))
                  and on (cluster, namespace, node, driver, incident) (
                    count_over_time((
                      group by (cluster, namespace, node, driver, incident) (
                        mountscope_incident_age_seconds{kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device", cause!~"attach_stalled|detach_stalled|attachment_orphaned|attach_limit_reached|node_lost", operation!~"attach|detach", cause!~"provisioning_stalled|resize_stalled", operation!="provision"}
                      )
                    )[540s:30s]) > 10
                    or
                    count_over_time((
                      group by (cluster, namespace, node, driver, incident) (
                        mountscope_incident_age_seconds{kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device", cause!~"provisioning_stalled|resize_stalled", operation!="provision"}
                      )
                    )[720s:30s]) > 16
                    or
                    count_over_time((
                      group by (cluster, namespace, node, driver, incident) (
                        mountscope_incident_age_seconds{kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device"}
                      )
                    )[1140s:30s]) > 30
                    or
                    count_over_time((
                      group by (cluster, namespace, node, driver, incident) (mountscope_incident_age_seconds{operation="use", kind=~"failed|stalled", cause!="volume_abnormal"})
                    )[300s:30s]) > 2
                  )
                ), "namespace", "$1", "workload_namespace", "(.+)")
          - refId: B
            datasourceUid: __expr__
            relativeTimeRange: {from: 0, to: 0}
            model: {refId: B, type: math, expression: is_number($A)}
        for: 0s
        noDataState: OK
        execErrState: Error
        labels:
          severity: warning
        annotations:
          command: |-
            mountscope incidents
          description: |-
            `mountscope incidents -n {{ $labels.workload_namespace }}` lists them all. For the evidence and the fix, run: mountscope incidents
          runbook: |-
            docs/alerts.md#mountscopeworkloadsfailing
          summary: |-
            {{ $values.A.Value | printf "%.0f" }} volume(s) of the namespace {{ $labels.workload_namespace }} do not work.
