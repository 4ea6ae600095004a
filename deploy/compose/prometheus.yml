global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [rules.yml]

scrape_configs:
  - job_name: bloomgate
    static_configs:
      - targets: ["bloomgate:9464"]
