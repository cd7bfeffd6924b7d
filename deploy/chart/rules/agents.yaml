# The agent only observes, so its own troubles harm no workload, and none pages.
{{- $who := `[[ with $labels.node ]]The agent on [[ . ]][[ else ]]The pod of mountscope cluster[[ end ]]` }}

- name: MountscopeAgentDown
  urgency: ticket
  expr: |
    {{- include "mountscope.held" (list . "agent" `max by (cluster, namespace, node) (up{job="mountscope"}) == 0`) | nindent 4 }}
  runbook: alerts.md#mountscopeagentdown
  annotations:
    summary: "{{ $who }} cannot be scraped."
    description: Its volumes raise no alerts until it is back. See its pod's status and log.

- name: MountscopeAgentsAbsent
  urgency: ticket
  expr: |
    absent(up{job="mountscope", node!=""})
    {{- if .Values.cluster.enabled }}
    or label_replace(
      group by (cluster, namespace) (mountscope_kubernetes_requests_total{job="mountscope"})
      unless on (cluster, namespace) up{job="mountscope", node=""},
      "component", "cluster", "", ""
    )
    {{- end }}
  # Looking back instead would count the time before the install.
  for: {{ .Values.alerts.hold.agent }}
  runbook: alerts.md#mountscopeagentsabsent
  annotations:
    summary: Prometheus has no [[ if $labels.component ]]pod of mountscope cluster[[ else ]]mountscope agent[[ end ]] to scrape.
    description: Either no such pod is running, or the scrape targets lack the labels job="mountscope" and node.

- name: MountscopeAgentBlind
  urgency: ticket
  expr: |
    {{- include "mountscope.held" (list . "agent" `group by (cluster, namespace, node, reason) (mountscope_blind_spots == 1)`) | nindent 4 }}
  runbook: alerts.md#mountscopeagentblind
  annotations:
    summary: "{{ $who }} has a blind spot: [[ $labels.reason ]]."
    description: Some failures may go unreported. Its log says what it cannot see or write.

# node_quota is the agent shedding other processes' storms, as it should.
- name: MountscopeAgentLosingRecords
  urgency: ticket
  expr: |
    {{- include "mountscope.held" (list . "agent" (printf `group by (cluster, namespace, node, stage) (
  increase(mountscope_lost_total{stage!~"node_quota|plugin_log"}[%s]) > 0
)` .Values.alerts.grace)) | nindent 4 }}
  runbook: alerts.md#mountscopeagentlosingrecords
  annotations:
    summary: "{{ $who }} keeps losing records: [[ $labels.stage ]]."
    description: Its diagnoses may lack evidence. `mountscope status` says what was missed.
