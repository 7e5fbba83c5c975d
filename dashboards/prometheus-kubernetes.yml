# An example for the DaemonSet. Prometheus needs the right to list and watch pods in its namespace.
rule_files: [recording.rules.yml, alerts.rules.yml]

scrape_configs:
  - job_name: retryscope
    kubernetes_sd_configs:
      - role: pod
        namespaces:
          names: [retryscope]
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_container_name, __meta_kubernetes_pod_container_port_name]
        regex: retryscope;metrics
        action: keep
      # Alerts name the node, which outlives the pod.
      - source_labels: [__meta_kubernetes_pod_node_name]
        target_label: instance
