# Made from deploy/chart by `cargo xtask render`. Do not edit.
groups:
  - name: mountscope
    interval: 30s
    rules:
      - alert: MountscopeAgentDown
        expr: |
          count_over_time((
            max by (cluster, namespace, node) (up{job="mountscope"}) == 0
          )[840s:30s]) > 20
        labels:
          severity: warning
        annotations:
          description: |-
            Its volumes raise no alerts until it is back. See its pod's status and log.
          runbook: |-
            docs/alerts.md#mountscopeagentdown
          summary: |-
            {{ with $labels.node }}The agent on {{ . }}{{ else }}The pod of mountscope cluster{{ end }} cannot be scraped.
      - alert: MountscopeAgentsAbsent
        expr: |
          absent(up{job="mountscope", node!=""})
          or label_replace(
            group by (cluster, namespace) (mountscope_kubernetes_requests_total{job="mountscope"})
            unless on (cluster, namespace) up{job="mountscope", node=""},
            "component", "cluster", "", ""
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          description: |-
            Either no such pod is running, or the scrape targets lack the labels job="mountscope" and node.
          runbook: |-
            docs/alerts.md#mountscopeagentsabsent
          summary: |-
            Prometheus has no {{ if $labels.component }}pod of mountscope cluster{{ else }}mountscope agent{{ end }} to scrape.
      - alert: MountscopeAgentBlind
        expr: |
          count_over_time((
            group by (cluster, namespace, node, reason) (mountscope_blind_spots == 1)
          )[840s:30s]) > 20
        labels:
          severity: warning
        annotations:
          description: |-
            Some failures may go unreported. Its log says what it cannot see or write.
          runbook: |-
            docs/alerts.md#mountscopeagentblind
          summary: |-
            {{ with $labels.node }}The agent on {{ . }}{{ else }}The pod of mountscope cluster{{ end }} has a blind spot: {{ $labels.reason }}.
      - alert: MountscopeAgentLosingRecords
        expr: |
          count_over_time((
            group by (cluster, namespace, node, stage) (
              increase(mountscope_lost_total{stage!~"node_quota|plugin_log"}[4m]) > 0
            )
          )[840s:30s]) > 20
        labels:
          severity: warning
        annotations:
          description: |-
            Its diagnoses may lack evidence. `mountscope status` says what was missed.
          runbook: |-
            docs/alerts.md#mountscopeagentlosingrecords
          summary: |-
            {{ with $labels.node }}The agent on {{ . }}{{ else }}The pod of mountscope cluster{{ end }} keeps losing records: {{ $labels.stage }}.
      - alert: MountscopeDataAtRisk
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
        labels:
          severity: critical
        annotations:
          command: |-
            {{ $examples := printf `mountscope_incident_age_seconds{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, cause=~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device"} unless on (instance, kind, driver, cause) (mountscope_incidents_open{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, } == mountscope_incidents_unconfirmed{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, })` $labels.cluster $labels.namespace $labels.driver }}{{ $oldest := printf `sort_desc(topk(3, %s))` $examples | query }}{{ if $oldest }}{{ with (first $oldest).Labels }}mountscope explain {{ .incident }}{{ with .workload_namespace }} -n {{ . }}{{ end }}{{ with .node }} --node {{ . }}{{ end }}{{ end }}{{ else }}mountscope incidents{{ end }}
          description: |-
            {{ $examples := printf `mountscope_incident_age_seconds{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, cause=~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device"} unless on (instance, kind, driver, cause) (mountscope_incidents_open{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, } == mountscope_incidents_unconfirmed{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, })` $labels.cluster $labels.namespace $labels.driver }}{{ $oldest := printf `sort_desc(topk(3, %s))` $examples | query }}{{ $counts := printf `(mountscope_incidents_open{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, cause=~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device"} - mountscope_incidents_unconfirmed{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, cause=~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device"}) > 0 or mountscope_incidents_open{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, cause=~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device"} unless mountscope_incidents_unconfirmed{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, cause=~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device"}` $labels.cluster $labels.namespace $labels.driver }}{{ range printf `sort_desc(sum by (cause) (%s))` $counts | query }}{{ .Labels.cause }}: {{ .Value }}. {{ end }}{{ range printf `count(group by (node) (%s) unless on (node) vector(1))` $counts | query }}Nodes: {{ .Value }}. {{ end }}{{ range $oldest }}{{ with .Labels }}{{ with .workload_namespace }}{{ . }}/{{ end }}{{ or .workload_pod .workload_pvc .volume .incident }}{{ with .node }} on {{ . }}{{ end }}: {{ .cause }}. {{ end }}{{ end }}A pod may be writing to its node's own disk or to another volume's, or the plugin ran mkfs on a volume that had data. For the evidence and the fix, run: {{ if $oldest }}{{ with (first $oldest).Labels }}mountscope explain {{ .incident }}{{ with .workload_namespace }} -n {{ . }}{{ end }}{{ with .node }} --node {{ . }}{{ end }}{{ end }}{{ else }}mountscope incidents{{ end }}
          runbook: |-
            docs/alerts.md#mountscopedataatrisk
          summary: |-
            {{ if $value }}Data is at risk on {{ $value | printf "%.0f" }} volume(s) of {{ $labels.driver }}.{{ else }}The incidents of {{ $labels.driver }} are no longer reported. This alert clears if that lasts 4m.{{ end }}
      - alert: MountscopeVolumesFailedInUse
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
        labels:
          severity: critical
        annotations:
          command: |-
            {{ $examples := printf `mountscope_incident_age_seconds{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, operation="use", kind=~"failed|stalled", cause!="volume_abnormal"}` $labels.cluster $labels.namespace $labels.driver }}{{ $oldest := printf `sort_desc(topk(3, %s))` $examples | query }}{{ if $oldest }}{{ with (first $oldest).Labels }}mountscope explain {{ .incident }}{{ with .workload_namespace }} -n {{ . }}{{ end }}{{ with .node }} --node {{ . }}{{ end }}{{ end }}{{ else }}mountscope incidents{{ end }}
          description: |-
            {{ $examples := printf `mountscope_incident_age_seconds{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, operation="use", kind=~"failed|stalled", cause!="volume_abnormal"}` $labels.cluster $labels.namespace $labels.driver }}{{ $oldest := printf `sort_desc(topk(3, %s))` $examples | query }}{{ $counts := printf `mountscope_incidents_in_use{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, kind=~"failed|stalled", cause!="volume_abnormal"}` $labels.cluster $labels.namespace $labels.driver }}{{ range printf `sort_desc(sum by (cause) (%s))` $counts | query }}{{ .Labels.cause }}: {{ .Value }}. {{ end }}{{ range printf `count(group by (node) (%s) unless on (node) vector(1))` $counts | query }}Nodes: {{ .Value }}. {{ end }}{{ range $oldest }}{{ with .Labels }}{{ with .workload_namespace }}{{ . }}/{{ end }}{{ or .workload_pod .workload_pvc .volume .incident }}{{ with .node }} on {{ . }}{{ end }}: {{ .cause }}. {{ end }}{{ end }}Their workloads may still look healthy. For the evidence and the fix, run: {{ if $oldest }}{{ with (first $oldest).Labels }}mountscope explain {{ .incident }}{{ with .workload_namespace }} -n {{ . }}{{ end }}{{ with .node }} --node {{ . }}{{ end }}{{ end }}{{ else }}mountscope incidents{{ end }}
          runbook: |-
            docs/alerts.md#mountscopevolumesfailedinuse
          summary: |-
            {{ if $value }}{{ $value | printf "%.0f" }} mounted volume(s) of {{ $labels.driver }} no longer work.{{ else }}The incidents of {{ $labels.driver }} are no longer reported. This alert clears if that lasts 4m.{{ end }}
      - alert: MountscopeDriverFailing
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
        labels:
          severity: critical
        annotations:
          command: |-
            {{ $examples := printf `mountscope_incident_age_seconds{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, operation!~"use|bind|schedule|delete|snapshot", kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable"} unless on (cluster, namespace, driver, cause) sum by (cluster, namespace, driver, cause) (mountscope_incidents_open{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, cause=~"kubelet_refused|resize_stalled"}) < 5 unless on (cluster, namespace, driver, operation, node) count by (cluster, namespace, driver, operation) (mountscope_incident_age_seconds{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, operation="expand", node=""}) < 5` $labels.cluster $labels.namespace $labels.driver }}{{ $oldest := printf `sort_desc(topk(3, %s))` $examples | query }}{{ if $oldest }}{{ with (first $oldest).Labels }}mountscope explain {{ .incident }}{{ with .workload_namespace }} -n {{ . }}{{ end }}{{ with .node }} --node {{ . }}{{ end }}{{ end }}{{ else }}mountscope incidents{{ end }}
          description: |-
            {{ $examples := printf `mountscope_incident_age_seconds{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, operation!~"use|bind|schedule|delete|snapshot", kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable"} unless on (cluster, namespace, driver, cause) sum by (cluster, namespace, driver, cause) (mountscope_incidents_open{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, cause=~"kubelet_refused|resize_stalled"}) < 5 unless on (cluster, namespace, driver, operation, node) count by (cluster, namespace, driver, operation) (mountscope_incident_age_seconds{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, operation="expand", node=""}) < 5` $labels.cluster $labels.namespace $labels.driver }}{{ $oldest := printf `sort_desc(topk(3, %s))` $examples | query }}{{ $counts := printf `(mountscope_incidents_open{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable"} - mountscope_incidents_in_use{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable"}) > 0 or mountscope_incidents_open{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable"} unless mountscope_incidents_in_use{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable"}` $labels.cluster $labels.namespace $labels.driver }}{{ range printf `sort_desc(sum by (cause) (%s))` $counts | query }}{{ .Labels.cause }}: {{ .Value }}. {{ end }}{{ range printf `count(group by (node) (%s) unless on (node) vector(1))` $counts | query }}Nodes: {{ .Value }}. {{ end }}{{ range $oldest }}{{ with .Labels }}{{ with .workload_namespace }}{{ . }}/{{ end }}{{ or .workload_pod .workload_pvc .volume .incident }}{{ with .node }} on {{ . }}{{ end }}: {{ .cause }}. {{ end }}{{ end }}`mountscope incidents` lists them all. For the evidence and the fix, run: {{ if $oldest }}{{ with (first $oldest).Labels }}mountscope explain {{ .incident }}{{ with .workload_namespace }} -n {{ . }}{{ end }}{{ with .node }} --node {{ . }}{{ end }}{{ end }}{{ else }}mountscope incidents{{ end }}
          runbook: |-
            docs/alerts.md#mountscopedriverfailing
          summary: |-
            {{ if $value }}{{ $value | printf "%.0f" }} volume operation(s) of {{ $labels.driver }} are stuck.{{ else }}The incidents of {{ $labels.driver }} are no longer reported. This alert clears if that lasts 4m.{{ end }}
      - alert: MountscopeNewFailure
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
        labels:
          severity: critical
        annotations:
          command: |-
            {{ $examples := printf `mountscope_incident_age_seconds{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, cause=~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device"} < 600 unless on (instance, kind, driver, cause) (mountscope_incidents_open{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, } == mountscope_incidents_unconfirmed{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, }) or mountscope_incident_age_seconds{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, operation="use", kind=~"failed|stalled", cause!="volume_abnormal"} < 660 or mountscope_incident_age_seconds{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, operation!~"use|bind|schedule|delete|snapshot", kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable", cause!~"attach_stalled|detach_stalled|attachment_orphaned|attach_limit_reached|node_lost", operation!~"attach|detach", cause!~"provisioning_stalled|resize_stalled", operation!="provision"} < 900 unless on (cluster, namespace, driver, cause) sum by (cluster, namespace, driver, cause) (mountscope_incidents_open{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, cause=~"kubelet_refused|resize_stalled"}) < 5 unless on (cluster, namespace, driver, operation, node) count by (cluster, namespace, driver, operation) (mountscope_incident_age_seconds{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, operation="expand", node=""}) < 5 or mountscope_incident_age_seconds{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, operation!~"use|bind|schedule|delete|snapshot", kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable"} < 1500 unless mountscope_incident_age_seconds{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, operation!~"use|bind|schedule|delete|snapshot", kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable", cause!~"attach_stalled|detach_stalled|attachment_orphaned|attach_limit_reached|node_lost", operation!~"attach|detach", cause!~"provisioning_stalled|resize_stalled", operation!="provision"}` $labels.cluster $labels.namespace $labels.driver }}{{ $oldest := printf `sort_desc(topk(3, %s))` $examples | query }}{{ if $oldest }}{{ with (first $oldest).Labels }}mountscope explain {{ .incident }}{{ with .workload_namespace }} -n {{ . }}{{ end }}{{ with .node }} --node {{ . }}{{ end }}{{ end }}{{ else }}mountscope incidents{{ end }}
          description: |-
            {{ $examples := printf `mountscope_incident_age_seconds{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, cause=~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device"} < 600 unless on (instance, kind, driver, cause) (mountscope_incidents_open{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, } == mountscope_incidents_unconfirmed{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, }) or mountscope_incident_age_seconds{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, operation="use", kind=~"failed|stalled", cause!="volume_abnormal"} < 660 or mountscope_incident_age_seconds{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, operation!~"use|bind|schedule|delete|snapshot", kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable", cause!~"attach_stalled|detach_stalled|attachment_orphaned|attach_limit_reached|node_lost", operation!~"attach|detach", cause!~"provisioning_stalled|resize_stalled", operation!="provision"} < 900 unless on (cluster, namespace, driver, cause) sum by (cluster, namespace, driver, cause) (mountscope_incidents_open{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, cause=~"kubelet_refused|resize_stalled"}) < 5 unless on (cluster, namespace, driver, operation, node) count by (cluster, namespace, driver, operation) (mountscope_incident_age_seconds{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, operation="expand", node=""}) < 5 or mountscope_incident_age_seconds{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, operation!~"use|bind|schedule|delete|snapshot", kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable"} < 1500 unless mountscope_incident_age_seconds{cluster=%[1]q, namespace=%[2]q, driver=%[3]q, operation!~"use|bind|schedule|delete|snapshot", kind=~"failed|stalled", cause!~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device|claim_missing|claim_named_twice|class_missing|delete_stalled|deletion_blocked|no_matching_volume|propagation_missing|snapshot_stalled|source_not_ready|subpath_failed|topology_conflict|volume_in_use|volume_not_writable", cause!~"attach_stalled|detach_stalled|attachment_orphaned|attach_limit_reached|node_lost", operation!~"attach|detach", cause!~"provisioning_stalled|resize_stalled", operation!="provision"}` $labels.cluster $labels.namespace $labels.driver }}{{ $oldest := printf `sort_desc(topk(3, %s))` $examples | query }}{{ range $oldest }}{{ with .Labels }}{{ with .workload_namespace }}{{ . }}/{{ end }}{{ or .workload_pod .workload_pvc .volume .incident }}{{ with .node }} on {{ . }}{{ end }}: {{ .cause }}. {{ end }}{{ end }}The driver's own page was already firing for older incidents. For the evidence and the fix, run: {{ if $oldest }}{{ with (first $oldest).Labels }}mountscope explain {{ .incident }}{{ with .workload_namespace }} -n {{ . }}{{ end }}{{ with .node }} --node {{ . }}{{ end }}{{ end }}{{ else }}mountscope incidents{{ end }}
          runbook: |-
            docs/alerts.md#mountscopenewfailure
          summary: |-
            {{ $value | printf "%.0f" }} more volume(s) of {{ $labels.driver }} have failed.
      - alert: MountscopeDriverNotRegistered
        expr: |
          count_over_time((
            group by (cluster, namespace, node, driver) (
              mountscope_driver_registered == 0 or mountscope_incidents_open{cause="driver_not_registered"}
            )
          )[540s:30s]) > 10
        labels:
          severity: warning
        annotations:
          description: |-
            None of its volumes can be mounted or unmounted there.
          runbook: |-
            docs/causes.md#driver_not_registered
          summary: |-
            {{ $labels.driver }} is not registered on {{ $labels.node }}.
      - alert: MountscopeAttachmentsOrphaned
        expr: |
          count by (cluster, namespace, driver) (
            count_over_time((
              group by (cluster, namespace, driver, volume) (
                mountscope_incident_age_seconds{cause="attachment_orphaned"}
              )
            )[720s:30s]) > 16
          )
        labels:
          severity: warning
        annotations:
          description: |-
            Pods that need them cannot start. The MountscopeVolumeStuck alerts name each volume.
          runbook: |-
            docs/causes.md#attachment_orphaned
          summary: |-
            {{ $value | printf "%.0f" }} volume(s) of {{ $labels.driver }} are attached to nodes that no longer exist.
      - alert: MountscopeVolumeStuck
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
        labels:
          severity: warning
          # An empty label is dropped from the alert's identity. Annotations still get its value.
          cause: ""
          kind: ""
          pod: ""
          workload_pod: ""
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
      - alert: MountscopeVolumeUnsafe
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
        labels:
          severity: warning
          # An empty label is dropped from the alert's identity. Annotations still get its value.
          cause: ""
          kind: ""
          pod: ""
          workload_pod: ""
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
      - alert: MountscopeWorkloadsFailing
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
        labels:
          severity: warning
        annotations:
          command: |-
            {{ $examples := printf `mountscope_incident_age_seconds{cluster=%[1]q, workload_namespace=%[2]q, kind=~"failed|stalled"} or mountscope_incident_age_seconds{cluster=%[1]q, workload_namespace=%[2]q, cause=~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device"}` $labels.cluster $labels.workload_namespace }}{{ $oldest := printf `sort_desc(topk(3, %s))` $examples | query }}{{ if $oldest }}{{ with (first $oldest).Labels }}mountscope explain {{ .incident }}{{ with .workload_namespace }} -n {{ . }}{{ end }}{{ with .node }} --node {{ . }}{{ end }}{{ end }}{{ else }}mountscope incidents{{ end }}
          description: |-
            {{ $examples := printf `mountscope_incident_age_seconds{cluster=%[1]q, workload_namespace=%[2]q, kind=~"failed|stalled"} or mountscope_incident_age_seconds{cluster=%[1]q, workload_namespace=%[2]q, cause=~"format_attempted|formatted_after_failed_probe|mount_missing|mount_not_propagated|publish_without_stage|wrong_device"}` $labels.cluster $labels.workload_namespace }}{{ $oldest := printf `sort_desc(topk(3, %s))` $examples | query }}{{ range $oldest }}{{ with .Labels }}{{ with .workload_namespace }}{{ . }}/{{ end }}{{ or .workload_pod .workload_pvc .volume .incident }}{{ with .node }} on {{ . }}{{ end }}: {{ .cause }}. {{ end }}{{ end }}`mountscope incidents -n {{ $labels.workload_namespace }}` lists them all. For the evidence and the fix, run: {{ if $oldest }}{{ with (first $oldest).Labels }}mountscope explain {{ .incident }}{{ with .workload_namespace }} -n {{ . }}{{ end }}{{ with .node }} --node {{ . }}{{ end }}{{ end }}{{ else }}mountscope incidents{{ end }}
          runbook: |-
            docs/alerts.md#mountscopeworkloadsfailing
          summary: |-
            {{ $value | printf "%.0f" }} volume(s) of the namespace {{ $labels.workload_namespace }} do not work.
