# For the Prometheus of docker-compose.yml.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: cranker  # CrankerDown looks for this name
    static_configs:
      - targets: ["cranker:9464"]
