# The demo, with Prometheus and Grafana: docker compose -f deploy/compose.yaml up --build
name: bloomgate

services:
  bloomgate:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [demo, --listen, "0.0.0.0:8080", --admin, "0.0.0.0:9464"]
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:9464:9464"]
    read_only: true
    tmpfs: [/tmp] # the demo's database
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 35s

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../dashboards/rules.yml:/etc/prometheus/rules.yml:ro

  grafana:
    image: grafana/grafana:12.1.0
    depends_on: [prometheus]
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/bloomgate.json
    volumes:
      - ./compose/grafana-datasource.yml:/etc/grafana/provisioning/datasources/bloomgate.yml:ro
      - ./compose/grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/bloomgate.yml:ro
      - ../dashboards/bloomgate.json:/etc/grafana/dashboards/bloomgate.json:ro
