# Only a confirmed incident pages as data at risk. One that is only likely is a ticket.
rule_files: [../rules.yaml]

tests:
  - name: an unconfirmed incident is a ticket, and pages once it is confirmed
    interval: 1m
    input_series:
      - series: 'up{job="mountscope", instance="a", node="a"}'
        values: 1+0x40
      - series: 'mountscope_incidents_open{instance="a", node="a", driver="disk", kind="failed", cause="mount_missing"}'
        values: _ 1+0x24 stale
      - series: 'mountscope_incidents_unconfirmed{instance="a", node="a", driver="disk", kind="failed", cause="mount_missing"}'
        values: _ 1+0x19 stale
      - series: 'mountscope_incident_age_seconds{instance="a", node="a", driver="disk", kind="failed", cause="mount_missing", operation="publish", incident="a1"}'
        values: _ 30+60x24 stale
    promql_expr_test:
      - expr: count by (alertname, severity) (ALERTS)
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="MountscopeVolumeUnsafe", severity="warning"}', value: 1}
      - expr: count by (alertname, severity) (ALERTS)
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="MountscopeVolumeUnsafe", severity="warning"}', value: 1}
      - expr: count by (alertname, severity) (ALERTS)
        eval_time: 21m
        exp_samples:
          - {labels: '{alertname="MountscopeDataAtRisk", severity="critical"}', value: 1}
          - {labels: '{alertname="MountscopeVolumeUnsafe", severity="warning"}', value: 1}
      - expr: ALERTS
        eval_time: 32m
        exp_samples: []

  - name: a page counts the confirmed incidents, also on a node that has no unconfirmed one
    interval: 1m
    input_series:
      - series: 'up{job="mountscope", instance="a", node="a"}'
        values: 1+0x10
      - series: 'mountscope_incidents_open{instance="a", node="a", driver="disk", kind="failed", cause="mount_missing"}'
        values: 3+0x10
      - series: 'mountscope_incidents_unconfirmed{instance="a", node="a", driver="disk", kind="failed", cause="mount_missing"}'
        values: 1+0x10
      - series: 'mountscope_incidents_open{instance="b", node="b", driver="disk", kind="warning", cause="formatted_after_failed_probe"}'
        values: 4+0x10
      - series: 'mountscope_incidents_unconfirmed{instance="b", node="b", driver="disk", kind="warning", cause="formatted_after_failed_probe"}'
        values: 4+0x10
      - series: 'mountscope_incidents_open{instance="c", node="c", driver="disk", kind="failed", cause="mount_missing"}'
        values: 1+0x10
      - series: 'mountscope_incidents_open{instance="a", node="a", driver="share", kind="failed", cause="mount_missing"}'
        values: 1+0x10
      - series: 'mountscope_incidents_unconfirmed{instance="a", node="a", driver="share", kind="failed", cause="mount_missing"}'
        values: 1+0x10
    alert_rule_test:
      - eval_time: 2m
        alertname: MountscopeDataAtRisk
        exp_alerts:
          - exp_labels: {severity: critical, driver: disk}
            exp_annotations:
              summary: "Data is at risk on 3 volume(s) of disk."
              description: "mount_missing: 3. Nodes: 2. A pod may be writing to its node's own disk or to another volume's, or the plugin ran mkfs on a volume that had data. For the evidence and the fix, run: mountscope incidents"
              command: "mountscope incidents"
              runbook: "docs/alerts.md#mountscopedataatrisk"

  - name: unconfirmed incidents beyond the agent's cap are one ticket for the node and driver
    interval: 1m
    input_series:
      - series: 'up{job="mountscope", instance="a", node="a"}'
        values: 1+0x40
      - series: 'mountscope_incidents_open{instance="a", node="a", driver="disk", kind="failed", cause="mount_missing", namespace="mountscope", pod="agent-1"}'
        values: 2+0x9 stale
      - series: 'mountscope_incidents_unconfirmed{instance="a", node="a", driver="disk", kind="failed", cause="mount_missing", namespace="mountscope", pod="agent-1"}'
        values: 2+0x9 stale
      - series: 'mountscope_incidents_open{instance="a", node="a", driver="disk", kind="failed", cause="publish_without_stage", namespace="mountscope", pod="agent-1"}'
        values: _x3 1+0x6 stale
      - series: 'mountscope_incidents_unconfirmed{instance="a", node="a", driver="disk", kind="failed", cause="publish_without_stage", namespace="mountscope", pod="agent-1"}'
        values: _x3 1+0x6 stale
    promql_expr_test:
      - expr: count by (alertname, severity) (ALERTS)
        eval_time: 9m
        exp_samples:
          - {labels: '{alertname="MountscopeVolumeUnsafe", severity="warning"}', value: 1}
      - expr: ALERTS
        eval_time: 15m
        exp_samples: []
    alert_rule_test:
      - eval_time: 1m
        alertname: MountscopeVolumeUnsafe
        exp_alerts:
          - exp_labels: {severity: warning, namespace: mountscope, node: a, driver: disk}
            exp_annotations:
              cause: "mount_missing"
              summary: "mount_missing: one or more volumes, on a."
              description: "For the evidence and the fix, run: mountscope incidents"
              command: "mountscope incidents"
              runbook: "docs/causes.md#mount_missing"
