# What happens in any cluster pages nobody.
# Samples and evaluations are a minute apart, so count_over_time(ALERTS[1h]) is the minutes fired.
rule_files: [../rules.yaml]

tests:
  - name: new nodes wait for their driver
    # Four minutes each, and for ten minutes there is always one.
    interval: 1m
    input_series:
      - series: 'up{job="mountscope", instance="a", node="a"}'
        values: 1+0x40
      - series: 'mountscope_driver_registered{instance="b", node="b", driver="disk"}'
        values: 0+0x3 1+0x36
      - series: 'mountscope_incidents_open{instance="b", node="b", driver="disk", kind="stalled", cause="driver_not_registered"}'
        values: 1+0x3 stale
      - series: 'mountscope_incident_age_seconds{instance="b", node="b", driver="disk", kind="stalled", cause="driver_not_registered", operation="publish", incident="b1"}'
        values: 30+60x3 stale
      - series: 'mountscope_driver_registered{instance="c", node="c", driver="disk"}'
        values: _x3 0+0x3 1+0x33
      - series: 'mountscope_incidents_open{instance="c", node="c", driver="disk", kind="stalled", cause="driver_not_registered"}'
        values: _x3 1+0x3 stale
      - series: 'mountscope_incident_age_seconds{instance="c", node="c", driver="disk", kind="stalled", cause="driver_not_registered", operation="publish", incident="c1"}'
        values: _x3 30+60x3 stale
      - series: 'mountscope_driver_registered{instance="d", node="d", driver="disk"}'
        values: _x6 0+0x3 1+0x30
      - series: 'mountscope_incidents_open{instance="d", node="d", driver="disk", kind="stalled", cause="driver_not_registered"}'
        values: _x6 1+0x3 stale
      - series: 'mountscope_incident_age_seconds{instance="d", node="d", driver="disk", kind="stalled", cause="driver_not_registered", operation="publish", incident="d1"}'
        values: _x6 30+60x3 stale
    promql_expr_test:
      - expr: sum by (alertname) (count_over_time(ALERTS[1h]))
        eval_time: 40m
        exp_samples: []

  - name: a drain moves one pod after another
    # For twelve minutes the new node always has a pod that waits, but never the same one.
    interval: 1m
    input_series:
      - series: 'up{job="mountscope", instance="a", node="a"}'
        values: 1+0x40
      - series: 'mountscope_incidents_open{instance="b", node="b", driver="disk", kind="failed", cause="target_busy"}'
        values: 1+0x1 stale
      - series: 'mountscope_incident_age_seconds{instance="b", node="b", driver="disk", kind="failed", cause="target_busy", operation="unstage", incident="b1"}'
        values: 30+60x1 stale
      - series: 'mountscope_incidents_open{instance="a", node="a", driver="disk", kind="stalled", cause="attach_stalled"}'
        values: 1+0x11 stale
      - series: 'mountscope_incident_age_seconds{instance="a", node="a", driver="disk", kind="stalled", cause="attach_stalled", operation="publish", incident="a1"}'
        values: 30+60x3 stale
      - series: 'mountscope_incident_age_seconds{instance="a", node="a", driver="disk", kind="stalled", cause="attach_stalled", operation="publish", incident="a2"}'
        values: _x4 30+60x3 stale
      - series: 'mountscope_incident_age_seconds{instance="a", node="a", driver="disk", kind="stalled", cause="attach_stalled", operation="publish", incident="a3"}'
        values: _x8 30+60x3 stale
      - series: 'mountscope_incidents_open{instance="cluster", driver="disk", kind="stalled", cause="detach_stalled"}'
        values: 1+0x3 stale
      - series: 'mountscope_incident_age_seconds{instance="cluster", driver="disk", kind="stalled", cause="detach_stalled", operation="detach", incident="c1"}'
        values: 30+60x3 stale
    promql_expr_test:
      - expr: sum by (alertname) (count_over_time(ALERTS[1h]))
        eval_time: 40m
        exp_samples: []

  - name: a spot node is lost
    # Kubernetes detaches after six minutes, and then the replacement's mount is slow.
    interval: 1m
    input_series:
      - series: 'up{job="mountscope", instance="a", node="a"}'
        values: 1+0x40
      - series: 'up{job="mountscope", instance="b", node="b"}'
        values: 1 0+0x6 stale
      - series: 'mountscope_incidents_open{instance="cluster", driver="disk", kind="failed", cause="attachment_orphaned"}'
        values: _x2 1+0x6 stale
      - series: 'mountscope_incident_age_seconds{instance="cluster", driver="disk", kind="failed", cause="attachment_orphaned", operation="detach", incident="c1"}'
        values: _x2 30+60x6 stale
      - series: 'mountscope_incidents_open{instance="a", node="a", driver="disk", kind="stalled", cause="attach_stalled"}'
        values: _x2 1+0x6 stale
      - series: 'mountscope_incident_age_seconds{instance="a", node="a", driver="disk", kind="stalled", cause="attach_stalled", operation="publish", incident="a1"}'
        values: _x2 30+60x6 stale
      - series: 'mountscope_incidents_open{instance="a", node="a", driver="disk", kind="stalled", cause="plugin_stalled"}'
        values: _x9 1 stale
      - series: 'mountscope_incident_age_seconds{instance="a", node="a", driver="disk", kind="stalled", cause="plugin_stalled", operation="publish", incident="a1"}'
        values: _x9 30 stale
    promql_expr_test:
      - expr: sum by (alertname) (count_over_time(ALERTS[1h]))
        eval_time: 40m
        exp_samples: []

  - name: a driver is upgraded
    interval: 1m
    input_series:
      - series: 'up{job="mountscope", instance="a", node="a"}'
        values: 1+0x40
      - series: 'mountscope_driver_registered{instance="a", node="a", driver="disk"}'
        values: 1 0+0x2 1+0x36
      - series: 'mountscope_incidents_open{instance="a", node="a", driver="disk", kind="failed", cause="plugin_died"}'
        values: _ 1 stale
      - series: 'mountscope_incident_age_seconds{instance="a", node="a", driver="disk", kind="failed", cause="plugin_died", operation="stage", incident="a1"}'
        values: _ 30 stale
      - series: 'mountscope_incidents_open{instance="a", node="a", driver="disk", kind="stalled", cause="driver_not_registered"}'
        values: _x2 1+0x2 stale
      - series: 'mountscope_incident_age_seconds{instance="a", node="a", driver="disk", kind="stalled", cause="driver_not_registered", operation="stage", incident="a1"}'
        values: _x2 30+60x2 stale
      - series: 'mountscope_incidents_open{instance="a", node="a", driver="disk", kind="warning", cause="volumes_outlive_driver"}'
        values: _x2 1+0x1 stale
      - series: 'mountscope_incident_age_seconds{instance="a", node="a", driver="disk", kind="warning", cause="volumes_outlive_driver", operation="register", incident="a2"}'
        values: _x2 30+60x1 stale
      - series: 'mountscope_driver_registered{instance="b", node="b", driver="disk"}'
        values: 1+0x3 0+0x2 1+0x33
      - series: 'mountscope_incidents_open{instance="b", node="b", driver="disk", kind="stalled", cause="driver_not_registered"}'
        values: _x4 1+0x3 stale
      - series: 'mountscope_incident_age_seconds{instance="b", node="b", driver="disk", kind="stalled", cause="driver_not_registered", operation="publish", incident="b1"}'
        values: _x4 30+60x3 stale
    promql_expr_test:
      - expr: sum by (alertname) (count_over_time(ALERTS[1h]))
        eval_time: 40m
        exp_samples: []

  - name: the agents are rolled out
    interval: 1m
    input_series:
      - series: 'up{job="mountscope", instance="old-a", node="a"}'
        values: 1 1 0 stale
      - series: 'up{job="mountscope", instance="new-a", node="a"}'
        values: _x4 0 0 1+0x34
      - series: 'up{job="mountscope", instance="old-b", node="b"}'
        values: 1+0x5 0 stale
      - series: 'up{job="mountscope", instance="new-b", node="b"}'
        values: _x8 0 0 1+0x30
      - series: 'up{job="mountscope", instance="cluster"}'
        values: 1 0 0 1+0x37
      - series: 'mountscope_blind_spots{instance="new-a", node="a", reason="kubernetes_api"}'
        values: _x6 1 0+0x33
      - series: 'mountscope_lost_total{instance="new-a", node="a", stage="connection"}'
        values: _x6 0 3+0x33
    promql_expr_test:
      - expr: sum by (alertname) (count_over_time(ALERTS[1h]))
        eval_time: 40m
        exp_samples: []

  - name: a job's mount is slow each time it runs
    # Each run has the same incident id.
    interval: 1m
    input_series:
      - series: 'up{job="mountscope", instance="a", node="a"}'
        values: 1+0x40
      - series: 'mountscope_incidents_open{instance="a", node="a", driver="disk", kind="stalled", cause="helper_stalled"}'
        values: 1 stale _ 1 stale _ 1 stale _ 1 stale _ 1 stale
      - series: 'mountscope_incident_age_seconds{instance="a", node="a", driver="disk", kind="stalled", cause="helper_stalled", operation="stage", incident="a1"}'
        values: 40 stale _ 40 stale _ 40 stale _ 40 stale _ 40 stale
    promql_expr_test:
      - expr: sum by (alertname) (count_over_time(ALERTS[1h]))
        eval_time: 40m
        exp_samples: []

  - name: another process storms the node with mounts
    interval: 1m
    input_series:
      - series: 'up{job="mountscope", instance="a", node="a"}'
        values: 1+0x40
      - series: 'mountscope_lost_total{instance="a", node="a", stage="node_quota"}'
        values: 0+1000x40
    promql_expr_test:
      - expr: sum by (alertname) (count_over_time(ALERTS[1h]))
        eval_time: 40m
        exp_samples: []
