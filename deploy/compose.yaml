# A server, a worker, Prometheus and Grafana on one machine. See docs/deployment.md.
name: topicserve

x-topicserve: &topicserve
  restart: unless-stopped
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

services:
  server:
    <<: *topicserve
    build: { context: .., target: cpu }
    environment:
      TOPICSERVE_READ_TOKENS: ${TOPICSERVE_READ_TOKENS:-}
      TOPICSERVE_ADMIN_TOKENS: ${TOPICSERVE_ADMIN_TOKENS:?Set it to a secret, such as the output of openssl rand -hex 24}
      TOPICSERVE_PROCESSES: ${TOPICSERVE_PROCESSES:-1}
    ports: ["127.0.0.1:50051:50051"]
    volumes: ["models:/models"]
    tmpfs: [/tmp]
    stop_grace_period: 30s
    # Compose only reports health, so one model that does not load may fail the check.
    healthcheck:
      test: [CMD, topicserve, health, --service, models]

  worker:
    <<: *topicserve
    build:
      context: ..
      target: worker
      args:
        TORCH_INDEX: ${TORCH_INDEX:-}
    # Where both want the CPU, the server gets it.
    cpu_shares: 64
    # A model is built in /tmp, which is on the disk since a large corpus would not fit in memory.
    volumes: ["models:/models", /tmp]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?Set it to a password for Grafana's user admin}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/topicserve.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

volumes:
  models:
  prometheus:
  grafana:
