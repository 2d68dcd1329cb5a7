# docker compose --profile live up -d                  a real cluster: see docs/deployment.md
# docker compose -p cranker-demo --profile demo up     the stand-in cluster: needs no settings
# The dashboard is then at http://127.0.0.1:3000
name: cranker

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local

x-cranker: &cranker
  <<: *confined
  build: .
  init: true
  read_only: true
  tmpfs: [/tmp]
  # UDP to the leaders is outbound, and needs no published port.
  ports: ["127.0.0.1:9464:9464"]
  stop_grace_period: 20s

services:
  cranker:
    <<: *cranker
    profiles: [live]
    env_file:
      - path: .env
        required: false
    # These win over .env, whose paths and address are the host's.
    environment:
      CRANKER_KEYPAIR: /run/secrets/wallet.json
      CRANKER_STATE_DIR: /var/lib/cranker
      CRANKER_METRICS_ADDR: 0.0.0.0:9464
    secrets:
      - source: wallet
        target: wallet.json
    volumes: ["state:/var/lib/cranker"]

  demo:
    <<: *cranker
    profiles: [demo]
    command: [demo, --forever]
    networks:
      default:
        aliases: [cranker]

  prometheus:
    <<: *confined
    image: docker.io/prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus/compose.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus

  alertmanager:
    <<: *confined
    profiles: [live]
    image: docker.io/prom/alertmanager:v0.28.1
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --cluster.listen-address=
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ./deploy/prometheus/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
      - alertmanager:/alertmanager

  grafana:
    <<: *confined
    image: docker.io/grafana/grafana:12.4.11
    depends_on: [prometheus]
    ports: ["127.0.0.1:3000:3000"]
    environment:
      # There is no admin, so there is no password. Whoever reaches the port may look.
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/cranker.json
      PROMETHEUS_URL: http://prometheus:9090
    volumes:
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro

secrets:
  wallet:
    file: ./deploy/secrets/wallet.json

volumes:
  state:
  prometheus:
  alertmanager:
