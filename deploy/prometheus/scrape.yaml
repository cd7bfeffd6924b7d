# Made from deploy/chart by `cargo xtask render`. Do not edit.
scrape_configs:
- job_name: mountscope
  kubernetes_sd_configs:
  - namespaces:
      names:
      - mountscope
    role: pod
  relabel_configs:
  - action: keep
    regex: mountscope
    source_labels:
    - __meta_kubernetes_pod_label_app_kubernetes_io_instance
  - action: keep
    regex: mountscope
    source_labels:
    - __meta_kubernetes_pod_label_app_kubernetes_io_name
  - action: keep
    regex: metrics
    source_labels:
    - __meta_kubernetes_pod_container_port_name
  - source_labels:
    - __meta_kubernetes_namespace
    target_label: namespace
  - source_labels:
    - __meta_kubernetes_pod_name
    target_label: pod
  - action: replace
    replacement: mountscope
    target_label: job
  - action: replace
    regex: agent;(.+)
    source_labels:
    - __meta_kubernetes_pod_container_name
    - __meta_kubernetes_pod_node_name
    target_label: node
  scrape_interval: 30s
