# For a Prometheus on the same machine as the daemon.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: cranker  # CrankerDown looks for this name
    static_configs:
      - targets: ["127.0.0.1:9464"]
