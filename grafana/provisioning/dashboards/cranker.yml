apiVersion: 1
providers:
  - name: cranker
    type: file
    options:
      path: /etc/grafana/dashboards
