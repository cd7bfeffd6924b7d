# What a tenant brings about, and what stops nobody, is a ticket. A broken controller pages.
rule_files: [../rules.yaml]

tests:
  - name: a namespace's deletion, a scale-up and a tenant's mistakes page nobody
    interval: 1m
    input_series:
      - series: 'up{job="mountscope", instance="a", node="a"}'
        values: 1+0x40
      - series: 'mountscope_incidents_open{instance="cluster", driver="disk", kind="stalled", cause="deletion_blocked"}'
        values: 1+0x40
      - series: 'mountscope_incident_age_seconds{instance="cluster", driver="disk", kind="stalled", cause="deletion_blocked", operation="delete", incident="deletion_blocked0", workload_namespace="shop"}'
        values: 30+60x40
      - series: 'mountscope_incidents_open{instance="cluster", driver="disk", kind="stalled", cause="class_missing"}'
        values: 1+0x40
      - series: 'mountscope_incident_age_seconds{instance="cluster", driver="disk", kind="stalled", cause="class_missing", operation="bind", incident="class_missing0", workload_namespace="shop"}'
        values: 30+60x40
      - series: 'mountscope_incidents_open{instance="cluster", driver="disk", kind="stalled", cause="attach_limit_reached"}'
        values: 1+0x40
      - series: 'mountscope_incident_age_seconds{instance="cluster", driver="disk", kind="stalled", cause="attach_limit_reached", operation="schedule", incident="attach_limit_reached0", workload_namespace="shop"}'
        values: 30+60x40
      - series: 'mountscope_incidents_open{instance="cluster", driver="disk", kind="stalled", cause="source_not_ready"}'
        values: 1+0x40
      - series: 'mountscope_incident_age_seconds{instance="cluster", driver="disk", kind="stalled", cause="source_not_ready", operation="provision", incident="source_not_ready0", workload_namespace="shop"}'
        values: 30+60x40
      - series: 'mountscope_incidents_open{instance="cluster", driver="disk", kind="stalled", cause="access_denied"}'
        values: 1+0x40
      - series: 'mountscope_incident_age_seconds{instance="cluster", driver="disk", kind="stalled", cause="access_denied", operation="delete", incident="access_denied0", workload_namespace="shop"}'
        values: 30+60x40
      - series: 'mountscope_incidents_open{instance="cluster", driver="disk", kind="stalled", cause="sidecar_missing"}'
        values: 1+0x40
      - series: 'mountscope_incident_age_seconds{instance="cluster", driver="disk", kind="stalled", cause="sidecar_missing", operation="expand", incident="sidecar_missing0", workload_namespace="shop"}'
        values: 30+60x40
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="MountscopeVolumeStuck"}', value: 6}
          - {labels: '{alertname="MountscopeWorkloadsFailing"}', value: 1}

  - name: a claim keeps its page when its cause becomes more exact
    interval: 1m
    input_series:
      - series: 'up{job="mountscope", instance="a", node="a"}'
        values: 1+0x40
      - series: 'mountscope_incidents_open{instance="cluster", driver="disk", kind="stalled", cause="access_denied"}'
        values: 1+0x40
      - series: 'mountscope_incident_age_seconds{instance="cluster", driver="disk", kind="stalled", cause="access_denied", operation="provision", incident="access_denied0", workload_namespace="shop"}'
        values: 30+60x40
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="MountscopeVolumeStuck"}', value: 1}
          - {labels: '{alertname="MountscopeWorkloadsFailing"}', value: 1}
          - {labels: '{alertname="MountscopeDriverFailing"}', value: 1}

  - name: many resizes that fail page
    interval: 1m
    input_series:
      - series: 'up{job="mountscope", instance="a", node="a"}'
        values: 1+0x40
      - series: 'mountscope_incidents_open{instance="cluster", driver="disk", kind="stalled", cause="backend_error"}'
        values: 5+0x40
      - series: 'mountscope_incident_age_seconds{instance="cluster", driver="disk", kind="stalled", cause="backend_error", operation="expand", incident="backend_error0", workload_namespace="shop"}'
        values: 30+60x40
      - series: 'mountscope_incident_age_seconds{instance="cluster", driver="disk", kind="stalled", cause="backend_error", operation="expand", incident="backend_error1", workload_namespace="shop"}'
        values: 30+60x40
      - series: 'mountscope_incident_age_seconds{instance="cluster", driver="disk", kind="stalled", cause="backend_error", operation="expand", incident="backend_error2", workload_namespace="shop"}'
        values: 30+60x40
      - series: 'mountscope_incident_age_seconds{instance="cluster", driver="disk", kind="stalled", cause="backend_error", operation="expand", incident="backend_error3", workload_namespace="shop"}'
        values: 30+60x40
      - series: 'mountscope_incident_age_seconds{instance="cluster", driver="disk", kind="stalled", cause="backend_error", operation="expand", incident="backend_error4", workload_namespace="shop"}'
        values: 30+60x40
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="MountscopeVolumeStuck"}', value: 5}
          - {labels: '{alertname="MountscopeWorkloadsFailing"}', value: 1}
          - {labels: '{alertname="MountscopeDriverFailing"}', value: 1}
