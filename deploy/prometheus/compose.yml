# For the Prometheus of docker-compose.yml.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: cranker  # CrankerDown looks for this name
    static_configs:
      - targets: ["cranker:9464"]
