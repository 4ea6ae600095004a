apiVersion: 1
providers:
  - name: bloomgate
    type: file
    options:
      path: /etc/grafana/dashboards
