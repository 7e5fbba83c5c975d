# An example. The daemon listens on loopback by default: start it with --listen 0.0.0.0:10066 to be scraped from afar.
global:
  scrape_interval: 30s
  evaluation_interval: 30s

rule_files: [recording.rules.yml, alerts.rules.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

scrape_configs:
  - job_name: retryscope
    static_configs:
      - targets: ["127.0.0.1:10066"]
